"""When each of many queues next has something for a claim, found without locking anything.

A worker with hundreds of queues would spend its time on claims that find nothing. So it asks about
all of them at once. Each statement reads one priority of every queue, from the highest down, and
most queues have only one.
"""

import math
from collections.abc import Mapping

from rowq.model.limits import MAX_PRIORITY
from rowq.model.time import SECOND
from rowq.store import notes, queues
from rowq.store.gates import groups, lanes
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx


def seconds_until_due(tx: Tx, layouts: Mapping[str, LiveLayout]) -> Op[dict[str, float]]:
    """Zero where a claim should look now, and infinity where there is nothing to wait for."""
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
