"""Reads messages, taking no lock."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rowq.model.figures import Stats
from rowq.model.filters import Column, Filter
from rowq.model.row import Row
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import Content, Layout, LiveLayout, within_budget
from rowq.store.reads.filters import where_clause
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey

_PAGE_BYTES = 16 * 1024 * 1024
# No index has a queue's messages in the order of their ids, so with stale statistics each listing
# may read them all. It takes so many keys that this stays a small part of an edit's work.
LISTED_KEYS = 50_000

Listing = tuple[list[tuple[PrimaryKey, Sequence[Any]]], PrimaryKey | None]


def page(
    tx: Tx,
    layout: Layout,
    queue: str | None,
    test: Filter | None,
    *,
    limit: int,
    after: PrimaryKey | None = None,
    content: Content = "small",
) -> Op[list[Row]]:
    """The next rows by key. Large payloads make a page short; only an empty one is the end."""
    dialect, bind = tx.dialect, Binder()
    rest = _next_rows(dialect, bind, layout, queue, test, limit, after)
    records = yield from bind.fetch(f"SELECT {layout.select_list(dialect, content)} {rest}")
    rows = layout.to_rows(records)
    if content == "none":
        return rows
    rows = list(within_budget(rows, _PAGE_BYTES))
    yield from layout.fill_content(dialect, rows)
    present = [row for row in rows if row.payload is not None or layout.is_attached]
    if rows and not present:  # All of them ended between the two reads.
        after = layout.page_position(rows[-1])
        return (yield from page(tx, layout, queue, test, limit=limit, after=after))
    for row in present:
        row.decode()
    return present


def keys(
    tx: Tx,
    layout: Layout,
    queue: str,
    test: Filter | None,
    *,
    limit: int,
    after: PrimaryKey | None,
    beside: Sequence[str],
) -> Op[Listing]:
    """The next keys in the order of `page`, and where to go on unless that is the end. Each comes
    with the values of `beside`."""
    dialect, bind, width = tx.dialect, Binder(), len(beside)
    rest = _next_rows(dialect, bind, layout, queue, test, limit, after)
    # History is in the order of its endings, and then of its key.
    ended = dialect.micros("m.finished_at") if layout.stored("finished_at") else "NULL"
    place = [ended, layout.table.key_list(dialect)]
    records = yield from bind.fetch(f"SELECT {', '.join([*beside, *place])} {rest}")
    end = tuple(records[-1][-len(layout.page_order()) :]) if len(records) == limit else None
    return [(tuple(one[width + 1 :]), one[:width]) for one in records], end


def _next_rows(
    dialect: Dialect,
    bind: Binder,
    layout: Layout,
    queue: str | None,
    test: Filter | None,
    limit: int,
    after: PrimaryKey | None,
) -> str:
    where, order = where_clause(dialect, bind, layout, queue, test), layout.page_order()
    if after is not None:
        where += f" AND {dialect.beyond(order, layout.bind_position(dialect, bind, after))}"
    return (
        f"FROM {layout.table.name} m WHERE {where} ORDER BY {', '.join(order)} LIMIT {bind(limit)}"
    )


def get(tx: Tx, layout: LiveLayout, message_id: object) -> Op[Row | None]:
    test = Column("id", "=", message_id)
    # Live once more at the end, in case it was requeued between the first two reads.
    for place in (layout, layout.finished, layout):
        if rows := (yield from page(tx, place, None, test, limit=1, content="all")):
            return rows[0]
    return None


def count(
    tx: Tx, layout: Layout, queue: str, test: Filter | None, most: int | None = None
) -> Op[int]:
    bind = Binder()
    where = where_clause(tx.dialect, bind, layout, queue, test)
    return bind.count(f"FROM {layout.table.name} m WHERE {where}", most)


def count_by(
    tx: Tx, layout: Layout, queue: str, test: Filter | None, field: str
) -> Op[Counter[object]]:
    dialect, bind = tx.dialect, Binder()
    value = layout.state(dialect) if field == "state" else layout.column(field)
    if field == "holder_name":
        value = f"CASE WHEN {layout.column('holder')} = 'person' THEN {value} END"
    where = where_clause(dialect, bind, layout, queue, test)
    return count_labels(bind, f"SELECT {value} AS label FROM {layout.table.name} m WHERE {where}")


def count_labels(bind: Binder, query: str) -> Op[Counter[Any]]:
    """How many of a query's rows have each value of its column `label`."""
    records = yield from bind.fetch(f"SELECT label, COUNT(*) FROM ({query}) listed GROUP BY label")
    return Counter({label: int(total) for label, total in records})


def newest_key(tx: Tx, layout: Layout) -> Op[Filter | None]:
    """A filter that leaves out whatever is written to the table from now on."""
    if layout.is_attached:
        return None
    [column] = layout.table.key_columns
    # For MAX, PostgreSQL reads all of a table that is recorded as empty.
    last = f"SELECT {column} FROM {layout.table.name} ORDER BY {column} DESC LIMIT 1"
    [(newest,)] = yield from Binder().fetch(f"SELECT ({last})")
    return Column(column, "<=", newest or 0)


def stats(tx: Tx, layout: LiveLayout, queue: str) -> Op[Stats]:
    dialect, bind = tx.dialect, Binder()
    due = f"COALESCE({layout.column('due_at')}, {layout.column('ready_at')})"
    due = f"NULLIF({due}, {dialect.moment('0')})"  # An attached table's default is no real time.
    records = yield from bind.fetch(
        f"SELECT state, COUNT(*), {dialect.micros(dialect.now)} - {dialect.micros('MIN(due)')} "
        f"FROM (SELECT {layout.state(dialect)} AS state, {due} AS due "
        f"FROM {layout.table.name} m WHERE {layout.scope(bind, queue)}) live GROUP BY state"
    )
    ages = [max(age or 0, 0) / SECOND for state, _, age in records if state == "ready"]
    return Stats(
        queue,
        **{state: int(total) for state, total, _ in records},
        dead=(yield from count(tx, layout.finished, queue, Column("state", "=", "dead"))),
        oldest_ready_age=min(ages, default=None),
        paused=(yield from queues.settings_of(dialect, [queue]))[queue].paused,
    )
