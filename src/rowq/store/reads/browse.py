"""Tests rows in the order of an index, a stretch at a time, so that a search can stop anywhere.

A state is worked out from a row, so it has no index. But the claim index has three ranges, and each
can have only some of the states. A million ready messages all lie in one range of `due_at`, and a
search for the few running or held ones need not read that range.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from rowq.model.filters import Filter
from rowq.model.row import PERSON, Row
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import Layout, LiveLayout, head_of_group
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


# Who holds which cases. An index on the holder would slow every worker's claim on MySQL. But a case
# has no due time, so it lies in the parked range, with little else but held and blocked messages.

_RANGES_A_STATEMENT = 100
_COUNTING = "SELECT {n}, person, COUNT(*) FROM {rows} GROUP BY person"


class ParkedRange(NamedTuple):
    queue: str
    priority: int
    most: int  # How many of its rows are read.
    counts: Counter[str | None]  # By holder. None stands for the rows that are no cases.

    @property
    def is_capped(self) -> bool:
        return self.counts.total() >= self.most


def count_cases(
    tx: Tx, layout: LiveLayout, queues: Sequence[str], rows: int
) -> Op[list[ParkedRange]]:
    """Each range gets an equal share of `rows`. Those that fill theirs then share as many again."""
    places = yield from _parked_places(tx, layout, queues)
    found: dict[tuple[str, int], ParkedRange] = {}
    for _ in range(2):
        ranges = [ParkedRange(*one, max(rows // len(places), 1), Counter()) for one in places]
        for n, person, number in (yield from _select(tx, layout, ranges, lambda _: _COUNTING)):
            ranges[n].counts[person] = int(number)
        found.update(zip(places, ranges, strict=True))
        capped = [place for place in places if found[place].is_capped]
        places = capped if len(capped) < len(places) else []
    return [found[place] for place in sorted(found, key=lambda one: (one[0], -one[1]))]


def load_cases(
    tx: Tx, layout: LiveLayout, ranges: Sequence[ParkedRange], holder: str | None, most: int
) -> Op[list[Row]]:
    """The first cases of one person, or of everyone, in ranges that `count_cases` gave."""
    wanted, total = [], 0
    for one in ranges:
        number = one.counts[holder] if holder else one.counts.total() - one.counts[None]
        wanted += [one] if number and total < most else []
        total += number

    def listing(bind: Binder) -> str:
        whose = "IS NOT NULL" if holder is None else f"= {bind(holder)}"
        theirs = f"SELECT * FROM {{rows}} WHERE person {whose} LIMIT {most}"
        return f"SELECT {{n}}, theirs.* FROM ({theirs}) theirs"

    records = sorted((yield from _select(tx, layout, wanted, listing)), key=lambda one: one[0])
    return (yield from load(tx, layout, [tuple(one[2:]) for one in records[:most]]))


def _select(
    tx: Tx, layout: LiveLayout, ranges: Sequence[ParkedRange], query: Callable[[Binder], str]
) -> Op[list[Any]]:
    """Runs a query for each range. In it, {n} is the range's number, and {rows} its rows."""
    records: list[Any] = []
    person = (
        f"CASE WHEN {layout.column('holder')} = '{PERSON}' THEN {layout.column('holder_name')} END"
    )
    for first in range(0, len(ranges), _RANGES_A_STATEMENT):
        bind, selects = Binder(), []
        for n, one in enumerate(ranges[first : first + _RANGES_A_STATEMENT], first):
            source = in_range(tx.dialect, bind, layout, one.queue, "parked", one.priority)
            columns = f"{person} AS person, {layout.table.key_list(tx.dialect)}"
            rows = f"(SELECT {columns} {source} LIMIT {one.most}) parked"
            selects.append(query(bind).replace("{n}", str(n)).replace("{rows}", rows))
        records += yield from bind.fetch(" UNION ALL ".join(selects))
    return records


def _parked_places(tx: Tx, layout: LiveLayout, queues: Sequence[str]) -> Op[list[tuple[str, int]]]:
    """Each queue and priority that may have parked rows."""
    dialect, bind = tx.dialect, Binder()
    if layout.is_attached:
        levels = yield from priorities(dialect, layout, queues[0])
        return [(queues[0], level) for level in levels]
    own = (
        f"FROM {dialect.using_index(layout.table.name, layout.claim_index)} WHERE m.queue = g.name"
    )
    # MySQL would sort the queue unless the order names the index's first column too.
    bounds = yield from bind.fetch(
        f"SELECT g.name, (SELECT m.priority {own} ORDER BY m.queue DESC, m.priority LIMIT 1), "
        f"(SELECT m.priority {own} ORDER BY m.queue, m.priority DESC LIMIT 1) "
        f"FROM {dialect.given(bind, {'name': 'name'}, [(name,) for name in queues])}"
    )
    places = [(q, n) for q, low, high in bounds if low is not None for n in range(low, high + 1)]
    if not places:
        return []
    bind = Binder()
    records = yield from bind.fetch(
        f"SELECT g.name, g.place, (SELECT 1 {own} AND m.priority = g.place AND m.due_at IS NULL "
        f"LIMIT 1) FROM {dialect.given(bind, {'name': 'name', 'place': 'int'}, places)}"
    )
    return [(queue, int(priority)) for queue, priority, has_any in records if has_any]
