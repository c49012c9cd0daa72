"""Reads many of rowq's own messages at once, in few columns.

Drivers pay for each column, and most messages are as they were sent. So the scan leaves out
attempts, errors and the like, and the few rows that have any are read again, whole. Where the
server builds JSON more cheaply than the driver reads columns, the rest come as one array.
"""

from collections.abc import Callable
from functools import cache

from rowq.model.payload import read_json
from rowq.model.row import Row
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import CLAIMED_FIELDS, COUNT_FIELDS, Content
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Op
from rowq.store.table import Records

_SINCE_SEND = CLAIMED_FIELDS[CLAIMED_FIELDS.index("attempts") :]
# Kept out of the array, since escaping them would cost more than their columns do.
_CONTENT = slice(CLAIMED_FIELDS.index("payload"), CLAIMED_FIELDS.index("headers") + 1)


def read_many(
    dialect: Dialect, content: Content, scan: Callable[[str], Op[Records]]
) -> Op[list[Row]]:
    """The rows that `scan` locks, given a select list."""
    rows = LIVE.to_rows(unpacked(dialect, (yield from scan(_select_list(dialect, content)))))
    if lacking := [LIVE.key(row) for row in rows if row.attempts]:
        again = LIVE.load(dialect, lacking, lock="update", content=content)
        whole = {row.id: row for row in (yield from again)}
        rows = [whole.get(row.id, row) for row in rows]
    return rows


def unpacked(dialect: Dialect, records: Records) -> Records:
    """The scan's records, with a value for each field."""
    if not dialect.reads_faster_as_json:
        return records
    arrays: list[list[object]] = read_json(f"[{','.join([record[0] for record in records])}]")
    for array, record in zip(arrays, records, strict=True):
        array[_CONTENT] = record[1:]
    return arrays


@cache
def _select_list(dialect: Dialect, content: Content) -> str:
    """The last field, which lands in `attempts`, is 1 if the row must be read again."""
    tests = {name: "= 0" if name in COUNT_FIELDS else "IS NULL" for name in _SINCE_SEND}
    del tests["ready_at"]  # Having been parked sets it, and a due row's place is its `due_at`.
    has_none = " AND ".join(f"m.{name} {test}" for name, test in tests.items())
    columns = LIVE.selected(dialect, content, state=False)[: -len(_SINCE_SEND)]
    columns.append(f"CASE WHEN {has_none} THEN 0 ELSE 1 END")
    if dialect.reads_faster_as_json:
        apart = columns[_CONTENT]
        columns[_CONTENT] = ["NULL"] * len(apart)
        columns = [f"JSON_ARRAY({', '.join(columns)})", *apart]
    return ", ".join(columns)
