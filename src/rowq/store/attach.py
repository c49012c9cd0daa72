"""Adds the queue's columns to a user's table, and queues its rows."""

from collections.abc import Sequence

from rowq.model.errors import InvalidInput, SchemaError
from rowq.model.filters import Filter
from rowq.model.limits import brief
from rowq.store.dialects.base import Dialect, UserColumn
from rowq.store.dialects.ddl import ddl_of
from rowq.store.layouts.attached import (
    ADDED_COLUMNS,
    PREFIX,
    QUEUED,
    Attached,
    UserTable,
    own_columns,
)
from rowq.store.reads.filters import compile_filter
from rowq.store.statement import Binder, Op, Statement, Tx
from rowq.store.table import PrimaryKey


def layout_of(tx: Tx, queue: str, table: str, *, delete_when_done: bool) -> Op[Attached]:
    columns = yield from _describe(tx.dialect, table)
    if _missing(columns):
        raise SchemaError(
            f"Table {brief(table)} lacks the queue's columns. Run `rowq attach {table}`, "
            "or call migrate() on what broker.attach() returns."
        )
    user_table = UserTable(tx.dialect, table, own_columns(columns))
    return Attached(tx.dialect, queue, user_table, delete_when_done=delete_when_done)


def statements(tx: Tx, table: str) -> Op[list[str]]:
    """The DDL that the table still needs."""
    dialect = tx.dialect
    columns = yield from _describe(dialect, table)
    user_table = UserTable(dialect, table, own_columns(columns))
    missing = {PREFIX + name: spec for name, spec in _missing(columns).items()}
    index, key = dialect.quote(user_table.index_name), user_table.key_columns
    return ddl_of(dialect).attach(user_table.name, missing, index, key) if missing else []


def migrate(tx: Tx, table: str) -> Op[None]:
    yield from ddl_of(tx.dialect).lock()
    for step in (yield from statements(tx, table)):
        yield Statement(step)
    yield from ddl_of(tx.dialect).unlock()


def enqueue_page(
    tx: Tx,
    layout: Attached,
    test: Filter | None,
    after: PrimaryKey | None,
    delay: int,
    priority: int,
) -> Op[Sequence[PrimaryKey]]:
    """Queue the next rows that match and have never been queued, and give their keys."""
    dialect, table, bind = tx.dialect, layout.table, Binder()
    where = f"m.{PREFIX}status IS NULL"
    if test is not None:
        where += f" AND {compile_filter(dialect, bind, layout, test)}"
    order = layout.page_order()
    if after is not None:
        where += f" AND {dialect.beyond(order, table.bind_key(dialect, bind, after))}"
    records = yield from bind.fetch(
        f"SELECT {table.key_list(dialect)} FROM {table.name} m WHERE {where} "
        f"ORDER BY {', '.join(order)} LIMIT 1000 {dialect.lock('renew')}"
    )
    keys = [tuple(record) for record in records]
    fresh = {
        **dict.fromkeys(("attempts", "crashes", "cancel_requested"), "0"),
        **dict.fromkeys(("holder", "holder_name", "lease_token", "result", "progress"), "NULL"),
        "state": f"'{QUEUED}'",
        "priority": bind(priority),
        "due_at": dialect.after(bind(delay)),
    }
    yield from table.update(dialect, keys, layout.changes(fresh), bind)
    tx.woken.add(layout.queue)
    return keys


def _describe(dialect: Dialect, table: str) -> Op[list[UserColumn]]:
    if table.startswith(PREFIX):
        raise InvalidInput(f"{brief(table)} is one of rowq's own tables.")
    if not (columns := (yield from dialect.describe(table))):
        raise InvalidInput(f"There is no table named {brief(table)}.")
    return columns


def _missing(columns: Sequence[UserColumn]) -> dict[str, str]:
    present = {column.name for column in columns}
    return {name: spec for name, spec in ADDED_COLUMNS.items() if PREFIX + name not in present}
