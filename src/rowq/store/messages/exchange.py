"""A worker's one commit: it settles what has ended, and claims what comes next."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from rowq.model.claims import Claim, Claimed
from rowq.model.outcome import LeaseId, LeaseStatus, Outcome
from rowq.store.layouts.base import LiveLayout
from rowq.store.messages import settle
from rowq.store.messages.acks.postgresql_dependents import Freed
from rowq.store.messages.claim import claim
from rowq.store.statement import Op, Tx


def exchange(
    tx: Tx,
    layouts: Mapping[str, LiveLayout],
    outcomes: Mapping[str, Sequence[Outcome]],
    request: Claim | None,
    abandoned: Mapping[str, Sequence[int]],
    *,
    is_repeat: bool = False,
) -> Op[tuple[dict[str, dict[LeaseId, LeaseStatus]], Claimed | None]]:
    """`abandoned` has the tokens of earlier claims whose answers never arrived, by queue.
    `is_repeat` says that another transaction may have settled these outcomes already."""
    for queue, tokens in abandoned.items():
        yield from settle.abandon(tx, layouts[queue], queue, tokens)
    freed: Freed = {}
    settling = partial(settle.settle, freed=freed)
    settling_tx = replace(tx, repeated=True) if is_repeat else tx
    failed = yield from settle.by_queue(settling_tx, layouts, settling, outcomes)
    claimed = None
    if request is not None:
        heads = {id_ for id_, queue in freed.items() if queue == request.queue}
        if heads or request.queue in abandoned:  # They return to old places, behind the floor.
            request = structs.replace(request, floor=None)
        claimed = yield from claim(tx, layouts[request.queue], request, heads)
        for row in claimed.rows if heads else ():  # Nobody is woken for what it has taken itself.
            if row.id in heads:
                del freed[row.id]
    tx.woken.update(freed.values())
    return failed, claimed
