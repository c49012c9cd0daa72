"""Which messages enter a stream's next batch: by default, the oldest.

A claim lets tenants take turns, and fills itself group by group. It would thus take one sender's
newest messages before another's oldest, and a watermark would drop the older ones as late. So a
stream first finds a *window*, the next ids that would fill a batch, and claims up to its end.

The stream remembers where its last window ended, so that it looks at no row twice. A message before
that point, which was not due or not committed then, is still claimed as soon as it can be.
"""

from typing import NamedTuple

from rowq.model.claims import Claim
from rowq.model.filters import Column, Filter, all_of
from rowq.model.row import STREAM, Row
from rowq.model.settings import is_limited
from rowq.store import queues
from rowq.store.layouts.own import LIVE
from rowq.store.messages.claim import claim
from rowq.store.pipeline.scans import WAITING
from rowq.store.reads.filters import where_clause
from rowq.store.statement import Binder, Op, Tx

_NARROWEST_LOOK, _WIDEST_LOOK = 2_000, 200_000  # In rows of the table, whatever their queue.


class Window(NamedTuple):
    """The waiting messages with an id above `after`, up to `last`."""

    after: int
    last: int
    size: int
    is_full: bool  # More may be waiting beyond it.
    usual_priority: int


class Taken(NamedTuple):
    rows: list[Row]
    has_more: bool  # Another try may find more.
    after: int = 0  # Where the next window begins.


class WindowTooLate(Exception):
    """Most of the claim lay before its window, as after a tenant's pause, so it is out of order."""

    def __init__(self, after: int) -> None:
        self.after = after


class StreamIntake(NamedTuple):
    queue: str
    limit: int
    test: Filter | None = None
    group_runs: bool = True

    def window(self, tx: Tx, after: int) -> Op[Window]:
        settings = (yield from queues.settings_of(tx.dialect, [self.queue]))[self.queue]
        rate = settings.rate.limit if settings.rate else None
        wanted = min(self.limit, settings.max_running or self.limit, rate or self.limit)
        counts: dict[int, int] = {}
        last, width = after, max(wanted, _NARROWEST_LOOK)
        while (room := wanted - sum(counts.values())) and not settings.paused:
            # No index has a queue's messages by id, and the range keeps the database from sorting
            # all of them.
            bind = Binder()
            [(reach,)] = yield from bind.fetch(
                "SELECT MAX(id) FROM (SELECT id FROM rowq_messages "
                f"WHERE id > {bind(last)} ORDER BY id LIMIT {width}) ahead"
            )
            if reach is None:
                break
            bind = Binder()
            where = where_clause(tx.dialect, bind, LIVE, self.queue, all_of(WAITING, self.test))
            found = yield from bind.fetch(
                "SELECT priority, COUNT(*), MAX(id) FROM (SELECT m.id, m.priority "
                f"FROM rowq_messages m WHERE m.id > {int(last)} AND m.id <= {int(reach)} "
                f"AND ({where}) IS TRUE ORDER BY m.id LIMIT {room}) oldest GROUP BY priority"
            )
            for priority, count, _ in found:
                counts[priority] = counts.get(priority, 0) + count
            is_full = sum(counts.values()) == wanted
            last = max(id_ for _, _, id_ in found) if is_full else reach
            width = min(4 * width, _WIDEST_LOOK)
        usual = max(counts, key=counts.__getitem__, default=0)
        return Window(after, last, sum(counts.values()), not room, usual)

    def claim(self, tx: Tx, stream: str, token: int, window: Window | None) -> Op[Taken]:
        """With no window, tenants take turns."""
        bounds: list[Filter | None] = [window and Column("id", "<=", window.last)]
        if window and window.is_full:  # Urgent messages go first, wherever they are.
            bounds.insert(0, Column("priority", ">", window.usual_priority))
        rows: list[Row] = []
        for bound in bounds:
            if room := self.limit - len(rows):
                test, runs = all_of(self.test, bound), self.group_runs
                request = Claim(
                    self.queue, room, STREAM, stream, token=token, test=test, group_runs=runs
                )
                claimed = yield from claim(tx, LIVE, request)
                rows += claimed.rows
        if window is None:
            return Taken(rows, claimed.has_more)
        earlier = [row for row in rows if row.id <= window.after]
        is_mostly_earlier = claimed.has_more and 2 * len(earlier) > len(rows)
        if is_mostly_earlier and any(row.tenant or row.group_key for row in earlier):
            raise WindowTooLate(min(row.id for row in earlier) - 1)
        # What is left in the window either found no room, and must be next, or cannot run now.
        is_limit_spent = is_limited(claimed.settings) and claimed.next_due_in is not None
        has_left_some = sum(window.after < row.id <= window.last for row in rows) < window.size
        if has_left_some and (claimed.has_more or is_limit_spent):
            return Taken(rows, claimed.has_more, window.after)
        return Taken(rows, claimed.has_more or window.is_full, window.last)
