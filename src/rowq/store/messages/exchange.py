"""What a worker's loop asks of the store: to settle and claim at once, and when to claim next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from rowq.model.claims import Claim, Claimed
from rowq.model.limits import MAX_PRIORITY
from rowq.model.outcome import LeaseId, LeaseStatus, Outcome
from rowq.model.time import SECOND
from rowq.store import notes, queues
from rowq.store.gates import groups, lanes
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.messages import settle
from rowq.store.messages.archive import Freed
from rowq.store.messages.claim import claim
from rowq.store.statement import Binder, Op, Tx


def exchange(
    tx: Tx,
    layouts: Mapping[str, LiveLayout],
    outcomes: Mapping[str, Sequence[Outcome]],
    request: Claim | None,
    abandoned: Mapping[str, Sequence[int]],
    *,
    is_repeat: bool = False,
) -> Op[tuple[dict[str, dict[LeaseId, LeaseStatus]], Claimed | None]]:
    """A worker's commit: it settles what has ended, and claims what comes next.

    `abandoned` has the tokens of earlier claims whose answers never arrived, by queue.
    `is_repeat` says that another transaction may have settled these outcomes already.
    """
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


def seconds_until_due(tx: Tx, layouts: Mapping[str, LiveLayout]) -> Op[dict[str, float]]:
    """Zero where a claim should look now, and infinity where there is nothing to wait for.

    A worker with hundreds of queues would spend its time on claims that find nothing. So it asks
    about all of them at once, with no lock. Each statement reads one priority of every queue, from
    the highest down, and most queues have only one.
    """
    dialect = tx.dialect
    source = dialect.using_index(LIVE.table.name, LIVE.claim_index)
    in_queue = f"FROM {source} WHERE m.queue = g.name"
    highest = f"(SELECT m.priority {in_queue} AND m.priority < g.above ORDER BY 1 DESC LIMIT 1)"
    lowest = f"(SELECT m.priority {in_queue} ORDER BY 1 LIMIT 1)"
    first_due = (
        f"(SELECT {dialect.micros('m.due_at')} {in_queue} AND m.priority = g.priority "
        "AND m.due_at IS NOT NULL ORDER BY m.due_at LIMIT 1)"
    )
    # An attached table would need a statement of its own, which is no cheaper than its claim.
    waits = {name: 0 if layout.is_attached else math.inf for name, layout in layouts.items()}
    unread = [(name, MAX_PRIORITY + 1) for name, wait in waits.items() if wait]
    while unread:
        bind = Binder()
        given = dialect.given(bind, {"name": "name", "above": "int"}, unread)
        # The LIMIT keeps the inner query apart, so that `highest` is not run once for each use.
        records = yield from bind.fetch(
            f"SELECT g.name, g.priority, {lowest}, {first_due}, {dialect.micros(dialect.now)}, "
            "(SELECT q.settings FROM rowq_queues q WHERE q.name = g.name), "
            f"{groups.any_without_head('g.name')} OR {notes.any_for('g.name')}, "
            f"{lanes.first_opening(dialect, 'g.name')} "
            f"FROM (SELECT g.name, {highest} AS priority FROM {given} LIMIT {len(unread)}) g"
        )
        unread = []
        for name, priority, bottom, due_at, now, text, needs_claim, opens_at in records:
            settings = queues.parse_settings(text)
            if settings.idle is not None or needs_claim:  # Claims keep a temporary queue alive.
                waits[name] = 0
            elif priority is not None and not settings.paused:
                for time in (one for one in (due_at, opens_at) if one is not None):
                    waits[name] = min(waits[name], max(time - now, 0) / SECOND)
                if waits[name] and priority > bottom:
                    unread.append((name, priority))
    return waits
