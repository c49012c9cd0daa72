"""Reads and writes whole tables in a form that is the same on every database, for `rowq copy`.

It knows the tables only from their declaration, so a new one needs nothing here.
"""

from collections.abc import Sequence

from rowq.store.dialects.base import Dialect
from rowq.store.schema.tables import TABLES, TRAVELS_AS, kinds_of, table_named
from rowq.store.statement import Binder, Op, Statement
from rowq.store.table import STATEMENT_CHARS, Records

# The others describe the database itself, or processes that have stopped.
COPIED = [name for name in TABLES if name not in ("rowq_schema", "rowq_workers", "rowq_waiters")]
# The tables that give out ids, each with that column.
NUMBERED = {
    name: spec.key for name, spec in TABLES.items() if spec.columns.get(spec.key) == "serial"
}
# An application's code fills these as it is deployed, as under Django's `migrate`.
SETTINGS = ("rowq_queues", "rowq_subscriptions", "rowq_limits")
MOST_ROWS = 5_000


def read_page(
    dialect: Dialect, table: str, after: Sequence[object] | None, most: int
) -> Op[Records]:
    """The rows that follow the row `after`: at most `most`, and no more than fit one statement."""
    kinds, bind, keyed = kinds_of(table), Binder(), table_named(table)
    rest, key = f"FROM {table} m", [f"m.{one}" for one in keyed.key_columns]
    if after is not None:
        last = tuple(after[list(kinds).index(one)] for one in keyed.key_columns)
        rest += f" WHERE {dialect.beyond(key, keyed.bind_key(dialect, bind, last))}"
    rest += f" ORDER BY {', '.join(key)}"
    texts = [f"m.{column}" for column, kind in kinds.items() if TRAVELS_AS[kind] != "int"]
    size = " + ".join(f"COALESCE({dialect.byte_length(one)}, 0)" for one in texts) or "0"
    count = total = 0
    for (length,) in (yield from bind.fetch(f"SELECT {size} {rest} LIMIT {most:d}")):
        if (total := total + length) > STATEMENT_CHARS and count:
            break
        count += 1
    columns = [dialect.micros(f"m.{c}") if k == "time" else f"m.{c}" for c, k in kinds.items()]
    rows = yield from bind.fetch(f"SELECT {', '.join(columns)} {rest} LIMIT {count:d}")
    return list(map(tuple, rows))


def write_page(dialect: Dialect, table: str, rows: Records) -> Op[None]:
    kinds = kinds_of(table)
    given = {name: TRAVELS_AS[kind] for name, kind in kinds.items()}
    times = {name: dialect.moment(f"g.{name}") for name, kind in kinds.items() if kind == "time"}
    return table_named(table).insert(dialect, given, rows, sql=times)


def counts() -> Op[dict[str, int]]:
    found = {}
    for table in COPIED:
        found[table] = int((yield Statement(f"SELECT COUNT(*) FROM {table}")).rows[0][0])
    return found


def tables_in_use() -> Op[list[str]]:
    found = []
    for table in (*COPIED, "rowq_workers"):
        found += [table] * len((yield Statement(f"SELECT 1 FROM {table} LIMIT 1")).rows)
    return found


def queue_names() -> Op[set[str]]:
    return {name for (name,) in (yield Statement("SELECT name FROM rowq_queues")).rows}


def mirrored_tables() -> Op[set[str]]:
    query = "SELECT name FROM rowq_mirrors UNION SELECT mirror FROM rowq_changes"
    return {name for (name,) in (yield Statement(query)).rows}


# A row of rowq_schema with a version below zero marks a copy that has not ended. The migrator lets
# no process use such a database. The number tells one copy from another.


def begin(mark: int, *, is_repeat: bool) -> Op[None]:
    """A repeat takes over from the earlier copy, and deletes what that left."""
    yield Statement(f"INSERT INTO rowq_schema (version) VALUES ({-mark:d})")
    yield Statement(f"DELETE FROM rowq_schema WHERE version < 0 AND version <> {-mark:d}")
    for table in COPIED if is_repeat else SETTINGS:
        yield Statement(f"DELETE FROM {table}")


def marks(dialect: Dialect) -> Op[list[int]]:
    if not (yield from dialect.table_exists("rowq_schema")):
        return []
    rows = (yield Statement("SELECT version FROM rowq_schema WHERE version < 0")).rows
    return [-version for (version,) in rows]


def end(mark: int) -> Op[None]:
    yield Statement(f"DELETE FROM rowq_schema WHERE version = {-mark:d}")
