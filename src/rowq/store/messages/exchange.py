"""A worker's one commit: it settles what has ended, and claims what comes next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from rowq.model.claims import Claim, Claimed
from rowq.model.outcome import LeaseId, LeaseStatus, Outcome
from rowq.store.layouts.base import LiveLayout
from rowq.store.messages import settle
from rowq.store.messages.acks.postgresql_dependents import Freed
from rowq.store.messages.claim import claim as claim_rows
from rowq.store.statement import Op, Tx


def exchange(
    tx: Tx,
    layouts: Mapping[str, LiveLayout],
    outcomes: Mapping[str, Sequence[Outcome]],
    claim: Claim | None,
    with_new_heads: set[str],
    *,
    is_repeat: bool = False,
    before_wait: Callable[[float], None] = lambda share: None,
) -> Op[tuple[dict[str, dict[LeaseId, LeaseStatus]], Claimed | None]]:
    """A group's new head returns to its old place, which may lie behind a claim's floor. So
    `with_new_heads` keeps such queues until their next claim, which starts from the top.

    `is_repeat` says that another transaction may have settled these outcomes already. `before_wait`
    is what the worker gave to `Backend.before_long_wait`.
    """
    freed: Freed = {}
    settling = partial(settle.settle, freed=freed)
    settling_tx = replace(tx, repeated=True) if is_repeat else tx
    failed = yield from settle.by_queue(settling_tx, layouts, settling, outcomes)
    with_new_heads.update(freed.values())
    claimed = None
    if claim is not None:
        if claim.queue in with_new_heads:
            with_new_heads.discard(claim.queue)
            claim = structs.replace(claim, floor=None)
        heads = {id_ for id_, queue in freed.items() if queue == claim.queue}
        # SQLite takes about as long to commit as to write the leases. A server commits quickly.
        before_leases = partial(before_wait, 0.5 if tx.dialect.single_writer else 1)
        claimed = yield from claim_rows(tx, layouts[claim.queue], claim, heads, before_leases)
        before_wait(1)
    # Nobody is woken for a message that this same commit has taken.
    for row in claimed.rows if claimed and freed else ():
        if freed.get(row.id) == row.queue:
            del freed[row.id]
    tx.woken.update(freed.values())
    return failed, claimed
