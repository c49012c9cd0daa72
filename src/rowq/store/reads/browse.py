"""Tests rows in the order of an index, a stretch at a time, so that a search can stop anywhere.

A state is worked out from a row, so it has no index. But the claim index has three ranges, and each
can have only some of the states. A million ready messages all lie in one range of `due_at`, and a
search for the few running or held ones need not read that range.
"""

from typing import Literal, NamedTuple

from rowq.model.filters import Filter
from rowq.model.row import Row
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import Layout, LiveLayout
from rowq.store.layouts.dependents import head_of_group
from rowq.store.reads.filters import compile_filter
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey

LiveRange = Literal["due", "ahead", "parked"]

LIVE_RANGES: dict[LiveRange, tuple[str, ...]] = {
    "due": ("ready", "blocked"),
    "ahead": ("running", "retrying", "scheduled", "blocked"),
    "parked": ("ready", "running", "scheduled", "held", "assigned", "blocked"),
}


def in_range(
    dialect: Dialect,
    bind: Binder,
    layout: LiveLayout,
    queue: str,
    live_range: LiveRange,
    priority: int,
) -> str:
    """FROM and WHERE, for one priority."""
    test = {"due": f"<= {dialect.now}", "ahead": f"> {dialect.now}", "parked": "IS NULL"}[
        live_range
    ]
    return (
        f"{_in_queue(dialect, bind, layout, queue)} "
        f"AND {layout.column('priority')} = {bind(priority)} AND {layout.column('due_at')} {test}"
    )


def in_state(dialect: Dialect, bind: Binder, layout: LiveLayout, queue: str, state: str) -> str:
    """FROM and WHERE, for a final state."""
    finished = layout.finished
    table = finished.table.name
    # An attached table's index may hold its live rows only.
    source = f"{table} m" if layout.is_attached else dialect.using_index(table, f"{table}_finished")
    return (
        f"FROM {source} "
        f"WHERE {finished.scope(bind, queue)} AND {finished.state(dialect)} = {bind(state)}"
    )


def priorities(dialect: Dialect, layout: LiveLayout, queue: str) -> Op[list[int]]:
    """Those in use, highest first."""
    found: list[int] = []
    priority = layout.column("priority")
    while True:
        bind = Binder()
        lower = f"AND {priority} < {bind(found[-1])}" if found else ""
        rows = yield from bind.fetch(
            f"SELECT {priority} {_in_queue(dialect, bind, layout, queue)} {lower} "
            f"ORDER BY {priority} DESC LIMIT 1"
        )
        if not rows:
            return found
        found.append(rows[0][0])


def _in_queue(dialect: Dialect, bind: Binder, layout: LiveLayout, queue: str) -> str:
    source = dialect.using_index(layout.table.name, layout.claim_index)
    return f"FROM {source} WHERE {layout.scope(bind, queue)}"


_HEAD_CHARS = 1_000  # Enough for a line, even if each letter is written as an escape.


class Mark(NamedTuple):
    """A row's place in its range."""

    time: int | None
    key: PrimaryKey


class IndexRange(NamedTuple):
    """A live_range at one priority, in claim order; or a final state, latest first."""

    name: str
    priority: int
    test: Filter | None

    def layout_in(self, live: LiveLayout) -> Layout:
        return live if self.name in LIVE_RANGES else live.finished


def scan(
    tx: Tx, live: LiveLayout, queue: str, part: IndexRange, after: Mark | None, rows: int
) -> Op[list[tuple[Mark, bool]]]:
    """The next `rows` rows, each with whether it passes the range's test."""
    dialect, bind, layout = tx.dialect, Binder(), part.layout_in(live)
    keys = [f"m.{column}" for column in layout.table.key_columns]
    if part.name in LIVE_RANGES:
        time, direction = layout.column("due_at"), "ASC"
        source = in_range(dialect, bind, live, queue, part.name, part.priority)
    else:
        time, direction = layout.column("finished_at"), "DESC"
        source = in_state(dialect, bind, live, queue, part.name)
    is_timed = part.name in LIVE_RANGES or not live.is_attached  # Else only the key has an index.
    if after is not None:
        columns, values = keys, layout.table.bind_key(dialect, bind, after.key)
        if after.time is not None:
            marked = dialect.moment(bind(after.time))
            if dialect.keeps_times_as_written:
                # Plain SQL may have written more or fewer digits, and the index sorts by the text.
                marked = (
                    f"COALESCE((SELECT {time} FROM {layout.table.name} m "
                    f"WHERE ({', '.join(keys)}) = ({', '.join(values)}) "
                    f"AND {dialect.micros(time)} = {bind(after.time)}), {marked})"
                )
            columns, values = [time, *columns], [marked, *values]
        later, earlier = (columns, values) if direction == "ASC" else (values, columns)
        source += f" AND {dialect.beyond(later, earlier)}"
    passes = "TRUE" if part.test is None else compile_filter(dialect, bind, layout, part.test)
    order = ", ".join(f"{column} {direction}" for column in [time] * is_timed + keys)
    records = yield from bind.fetch(
        f"SELECT CASE WHEN {passes} THEN 1 END, {dialect.micros(time) if is_timed else 'NULL'}, "
        f"{layout.table.key_list(dialect)} {source} ORDER BY {order} LIMIT {bind(rows)}"
    )
    return [(Mark(record[1], tuple(record[2:])), bool(record[0])) for record in records]


def blocker(tx: Tx, row: Row) -> Op[int | None]:
    """The id of the message that a blocked one waits for."""
    bind, dialect = Binder(), tx.dialect
    records = yield from bind.fetch(
        "SELECT CASE WHEN m.holder = 'key' THEN (SELECT o.previous_id FROM rowq_keys o "
        "WHERE o.queue = m.queue AND o.tenant = COALESCE(m.tenant, '') "
        "AND o.kind = COALESCE(m.kind, '') AND o.dedupe_key = m.dedupe_key) "
        f"ELSE {head_of_group(dialect)} END FROM rowq_messages m WHERE m.id = {bind(row.id)}"
    )
    return records[0][0] if records else None


def load(tx: Tx, layout: Layout, keys: list[PrimaryKey]) -> Op[list[Row]]:
    """In the order given, and without rows that have gone. Of a large payload, only the start."""
    rows = yield from layout.load(tx.dialect, keys, content="small", state=True)
    by_key = {layout.key(row): row for row in rows}
    for row in rows:
        row.decode()
    if not layout.is_attached:
        large = [key for key, row in by_key.items() if row.payload is None]
        columns = f"substr(m.payload, 1, {_HEAD_CHARS}), {layout.table.key_list(tx.dialect)}"
        for head, *key in (yield from layout.table.select(tx.dialect, large, columns)):
            by_key[tuple(key)].payload_head = head
    return [by_key[key] for key in keys if key in by_key]
