"""Finds the messages without a tenant, where the index of tenants leaves them out.

They are read from the queue's own index, past the due messages of tenants. While those are few,
every claim reads from the start. Past a long backlog that would cost each claim dearly. So then a
claim notes how far there is nothing to find, and later claims start there. That would miss a
message that commits late or comes back to its old place, so the note runs out after a second, or
after twenty times as long as the whole read took.
"""

import time

import msgspec

from rowq.model.filters import Filter
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.own import LIVE
from rowq.store.reads.filters import where_clause
from rowq.store.statement import Binder, Op

LONG_BACKLOG = 500
_LATE_COMMIT = SECOND // 4  # A send's due time is a little before its commit.


class Bookmark(msgspec.Struct):
    """Times are microseconds."""

    clear_before: int | None = None  # No message without a tenant is due earlier than this.
    valid_until: int | None = None


def first_messages(
    dialect: Dialect,
    queue: str,
    priority: int,
    test: Filter | None,
    bookmark: Bookmark,
    now: int,
    after: tuple[int, int] | None,
    depth: int,
) -> Op[list[tuple[int, int]]]:
    """The due times and ids of the first that are due. It may move the bookmark."""
    bind = Binder(has_one_plan=depth == 1)
    source = dialect.using_index(LIVE.table.name, LIVE.claim_index)
    is_due = f"m.priority = {int(priority)} AND m.due_at <= {dialect.now}"
    start, is_valid = "", (bookmark.valid_until or 0) > now
    if after is not None:
        position = [dialect.moment(bind(after[0])), dialect.typed(bind(after[1]), "int")]
        start = f"AND {dialect.beyond(['m.due_at', 'm.id'], position)}"
    elif is_valid:
        start = f"AND m.due_at >= {dialect.moment(bind(bookmark.clear_before))}"
    columns = f"{dialect.micros('m.due_at')}, m.id"
    began = time.monotonic()
    records = yield from bind.fetch(
        f"SELECT {columns} FROM {source} WHERE {where_clause(dialect, bind, LIVE, queue, test)} "
        f"AND {is_due} AND m.tenant IS NULL {start} ORDER BY m.due_at, m.id LIMIT {int(depth)}"
    )
    found, seconds = [(due_at, id_) for due_at, id_ in records], time.monotonic() - began
    if after is not None or is_valid:
        return found
    bind = Binder(has_one_plan=True)
    far = yield from bind.fetch(
        f"SELECT {columns} FROM {source} WHERE m.queue = {bind(queue)} AND {is_due} "
        f"ORDER BY m.due_at, m.id LIMIT 1 OFFSET {LONG_BACKLOG}"
    )
    if far and (not found or tuple(far[0]) < found[0]):
        bookmark.clear_before = min([now - _LATE_COMMIT, *(due_at for due_at, _ in found)])
        bookmark.valid_until = now + round(max(1, 20 * seconds) * SECOND)
    return found
