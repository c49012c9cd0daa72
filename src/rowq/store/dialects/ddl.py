"""Each database's statements for changing tables, and how to run them beside other users."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType

from rowq.model.errors import DatabaseError, DatabaseUnavailable
from rowq.store.dialects.base import Dialect
from rowq.store.faults import Fault, fault_of
from rowq.store.statement import Binder, Op, Statement

logger = logging.getLogger("rowq")


class Ddl:
    """SQLite's statements, which the other databases' classes adjust."""

    types: Mapping[str, str] = MappingProxyType(
        {"serial": "INTEGER", "bigint": "BIGINT", "int": "INTEGER"}
        | dict.fromkeys(("word", "name", "key", "text", "time"), "TEXT")
    )
    leaves_broken_indexes = False  # Whether an interrupted build leaves one, to be dropped first.
    _index_query = "SELECT name FROM sqlite_master WHERE type = 'index'"
    _column_query = (
        "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
        "WHERE t.type = 'table' AND t.name LIKE 'rowq%' "
        "UNION ALL SELECT name, 'id' FROM sqlite_master WHERE type = 'view'"
    )
    _epoch = "'1970-01-01 00:00:00'"
    _table_options = _concurrently = ""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        # For the session that changes a table, before and after it does.
        self._set_up: tuple[str, ...] = ()
        self._restore: tuple[str, ...] = ()

    def index_names(self) -> Op[set[str]]:
        """Of the indexes that are complete."""
        return {name for (name,) in (yield Statement(self._index_query)).rows}

    def catalogue(self) -> Op[set[str]]:
        """The names of rowq's tables, views and indexes, and `table.column` for each column."""
        columns = (yield Statement(self._column_query)).rows
        names = {name for table, column in columns for name in (table, f"{table}.{column}")}
        return names | {one for one in (yield from self.index_names()) if one.startswith("rowq_")}

    def last_ids(self, columns: Mapping[str, str]) -> Op[dict[str, int]]:
        """The last id that each table has given out. `columns` names each one's column of ids."""
        given = dict(map(tuple, (yield Statement("SELECT name, seq FROM sqlite_sequence")).rows))
        return {table: given.get(table, 0) for table in columns}

    def continue_ids(self, columns: Mapping[str, str], last_ids: Mapping[str, int]) -> Op[None]:
        for table, last in last_ids.items():
            yield Statement(f"DELETE FROM sqlite_sequence WHERE name = '{table}'")
            yield Statement(f"INSERT INTO sqlite_sequence VALUES ('{table}', {last:d})")

    def lock(self) -> Op[None]:
        """Lets one process at a time change tables. On SQLite the transaction does that."""
        yield from ()

    def unlock(self) -> Op[None]:
        yield from ()

    def changing(self, changes: Op[None], lock_seconds: int) -> Op[None]:
        """Run changes of tables. While one waits for its table's lock, every send and claim waits
        behind it, so it fails with a conflict after `lock_seconds`."""
        return changes

    def alter_online(self, statement: str, lock_seconds: int) -> Op[None]:
        """Run one change outside a transaction, so that writes go on meanwhile."""
        yield Statement(statement)

    def script(self, steps: Sequence[str]) -> list[str]:
        """`steps`, with what a session needs around them."""
        qualified = map(self._dialect.qualify, steps)
        return [*self._set_up, *qualified, *self._restore] if steps else []

    def before_upgrade(self, tables: Sequence[str]) -> list[str]:
        return []

    def column(self, name: str, spec: str, sql_type: str | None = None) -> str:
        """`spec` is a key of `types`, then any constraints. A default may be NOW or EPOCH."""
        kind, _, constraints = spec.partition(" ")
        constraints = constraints.replace("NOW", f"({self._dialect.now})")
        constraints = constraints.replace("EPOCH", self._epoch)
        return f"{name} {sql_type or self.types[kind]} {constraints}".strip()

    def create_table(self, table: str, definitions: Sequence[str]) -> str:
        body = ",\n    ".join(definitions)
        return f"CREATE TABLE {table} (\n    {body}\n){self._table_options}"

    def add_columns(self, table: str, definitions: Sequence[str]) -> list[str]:
        return [f"ALTER TABLE {table} ADD COLUMN {one}" for one in definitions]

    def create_index(
        self, table: str, name: str, columns: str, where: str | None, *, online: bool = False
    ) -> str:
        """With `online` it is for `alter_online`."""
        return (
            f"CREATE INDEX {self._concurrently * online}IF NOT EXISTS {name} "
            f"ON {table} ({columns}){f' WHERE {where}' if where else ''}"
        )

    def drop_index(self, table: str, name: str, *, online: bool = False) -> str:
        return f"DROP INDEX {self._concurrently * online}IF EXISTS {name}"

    def attach(
        self, table: str, columns: Mapping[str, str], index: str, key: Sequence[str]
    ) -> list[str]:
        """Adds the queue's columns to a user's table, and the index for claims."""
        order = f"rowq_priority DESC, rowq_due_at, {', '.join(key)}"
        return [
            *self.add_columns(table, [self.column(*one) for one in columns.items()]),
            self.create_index(table, index, order, "rowq_status = 'queued'"),
        ]


class PostgreSQLDdl(Ddl):
    types = MappingProxyType(
        {"serial": "bigint GENERATED BY DEFAULT AS IDENTITY", "bigint": "bigint", "int": "integer"}
        | {"word": "text", "text": "text", "time": "timestamptz"}
        | dict.fromkeys(("name", "key"), 'text COLLATE "C"')
    )
    leaves_broken_indexes = True
    _index_query = (
        "SELECT c.relname::text AS name FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid "
        "WHERE i.indisvalid AND starts_with(c.relname, 'rowq_') AND pg_table_is_visible(c.oid)"
    )
    _column_query = (
        "SELECT c.relname::text, a.attname::text FROM pg_class c JOIN pg_attribute a "
        "ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped WHERE c.relkind IN "
        "('r', 'p', 'v') AND starts_with(c.relname, 'rowq_') AND pg_table_is_visible(c.oid)"
    )
    _epoch = "'1970-01-01 00:00:00Z'"
    _concurrently = "CONCURRENTLY "

    def last_ids(self, columns: Mapping[str, str]) -> Op[dict[str, int]]:
        found = {}
        for table, column in columns.items():
            query = _on_sequence("pg_sequence_last_value({})", table, column)
            found[table] = (yield Statement(query)).rows[0][0] or 0
        return found

    def continue_ids(self, columns: Mapping[str, str], last_ids: Mapping[str, int]) -> Op[None]:
        for table, last in last_ids.items():
            if last:
                yield Statement(_on_sequence(f"setval({{}}, {last:d})", table, columns[table]))

    def lock(self) -> Op[None]:
        # The transaction's, because a pooler would hand a session's lock to its next client.
        yield Statement(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'rowq')})")

    def changing(self, changes: Op[None], lock_seconds: int) -> Op[None]:
        [(usual,)] = (yield Statement("SELECT current_setting('lock_timeout')")).rows
        yield Statement(f"SET LOCAL lock_timeout = '{lock_seconds}s'")
        yield from changes
        bind = Binder()  # The transaction may be the caller's, and go on.
        yield bind.statement(f"SELECT set_config('lock_timeout', {bind(usual)}, TRUE)")

    def before_upgrade(self, tables: Sequence[str]) -> list[str]:
        """All locks first, so that an upgrade does not fail for one after most of its work."""
        return [f"DO $$ BEGIN LOCK TABLE {', '.join(tables)}; END $$"]

    def create_index(
        self, table: str, name: str, columns: str, where: str | None, *, online: bool = False
    ) -> str:
        # If a table is recorded as empty, all of its indexes look equally cheap. The planner may
        # then look up each id in one that merely ends in the id, and read all of that each time.
        # This condition is always true, but only a statement that names a queue can show it.
        if where is None and columns.startswith("queue,"):
            where = "queue IS NOT NULL"
        return super().create_index(table, name, columns, where, online=online)


class MySQLDdl(Ddl):
    types = MappingProxyType(
        {"serial": "BIGINT NOT NULL AUTO_INCREMENT", "bigint": "BIGINT", "int": "INT"}
        | {"word": "VARCHAR(16)", "name": "VARCHAR(128)", "key": "VARCHAR(255)"}
        | {"text": "MEDIUMTEXT", "time": "DATETIME(6)"}
    )
    _OWN = "WHERE table_schema = DATABASE() AND table_name LIKE 'rowq%'"
    _index_query = f"SELECT index_name AS name FROM information_schema.statistics {_OWN}"
    _column_query = f"SELECT table_name, column_name FROM information_schema.columns {_OWN}"
    _LOCK = "CONCAT('rowq.', LEFT(DATABASE(), 59))"  # A lock's name has at most 64 characters.

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._table_options = f" ENGINE=InnoDB ROW_FORMAT=DYNAMIC {dialect.text_options}"
        if dialect.name == "mysql":
            # MySQL 8.0.21 takes a default of UTC_TIMESTAMP(6) for a zero date, and under
            # NO_ZERO_DATE, which TRADITIONAL includes, refuses any change to such a table.
            lenient = "REPLACE(REPLACE(@@SESSION.sql_mode, 'NO_ZERO_DATE', ''), 'TRADITIONAL', '')"
            self._set_up = (f"SET @rowq_modes = @@SESSION.sql_mode, SESSION sql_mode = {lenient}",)
            self._restore = ("SET SESSION sql_mode = @rowq_modes",)

    def catalogue(self) -> Op[set[str]]:
        """Also `table: comment`, since InnoDB takes settings from a table's comment."""
        query = f"SELECT table_name, table_comment FROM information_schema.tables {self._OWN}"
        comments = {f"{table}: {text}" for table, text in (yield Statement(query)).rows}
        return comments | (yield from super().catalogue())

    def last_ids(self, columns: Mapping[str, str]) -> Op[dict[str, int]]:
        found = {}
        for table in columns:  # MySQL's information_schema may give a figure that is a day old.
            [(_, text)] = (yield Statement(f"SHOW CREATE TABLE {table}")).rows
            following = re.search(r"\bAUTO_INCREMENT=(\d+)", text)
            found[table] = int(following[1]) - 1 if following else 0
        return found

    def continue_ids(self, columns: Mapping[str, str], last_ids: Mapping[str, int]) -> Op[None]:
        steps = [f"ALTER TABLE {t} AUTO_INCREMENT = {last + 1:d}" for t, last in last_ids.items()]
        return _each(self.script(steps))

    def lock(self) -> Op[None]:
        if not (yield Statement(f"SELECT GET_LOCK({self._LOCK}, 600)")).rows[0][0]:
            raise DatabaseUnavailable("Another migration has been running for ten minutes.")
        yield Statement("COMMIT")  # An older snapshot would not show what the last holder wrote.

    def unlock(self) -> Op[None]:
        yield Statement("COMMIT")
        yield Statement(f"SELECT RELEASE_LOCK({self._LOCK})")

    def changing(self, changes: Op[None], lock_seconds: int) -> Op[None]:
        [(usual,)] = (yield Statement("SELECT @@SESSION.lock_wait_timeout")).rows
        for statement in (f"SET SESSION lock_wait_timeout = {lock_seconds}", *self._set_up):
            yield Statement(statement)
        restoring = (f"SET SESSION lock_wait_timeout = {int(usual)}", *self._restore)
        try:
            yield from changes
        except DatabaseError:
            with suppress(DatabaseError):
                yield from _each(restoring)
            raise
        yield from _each(restoring)

    def alter_online(self, statement: str, lock_seconds: int) -> Op[None]:
        return self.changing(_without_blocking(statement), lock_seconds)

    def add_columns(self, table: str, definitions: Sequence[str]) -> list[str]:
        """In one statement, since the server may have to copy the table for each."""
        return [f"ALTER TABLE {table} " + ", ".join(f"ADD COLUMN {one}" for one in definitions)]

    def create_index(
        self, table: str, name: str, columns: str, where: str | None, *, online: bool = False
    ) -> str:
        return f"ALTER TABLE {table} ADD INDEX {name} ({columns})"

    def drop_index(self, table: str, name: str, *, online: bool = False) -> str:
        return f"ALTER TABLE {table} DROP INDEX {name}"

    def attach(
        self, table: str, columns: Mapping[str, str], index: str, key: Sequence[str]
    ) -> list[str]:
        # The table's own character set may be unable to hold an error's text.
        unicode = " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
        additions = [
            f"ADD COLUMN {self.column(name, spec)}{unicode * (spec in ('word', 'name', 'text'))}"
            for name, spec in columns.items()
        ]
        # InnoDB ends every index with the primary key by itself.
        additions.append(f"ADD INDEX {index} (rowq_status, rowq_priority DESC, rowq_due_at)")
        return [f"ALTER TABLE {table}\n    " + ",\n    ".join(additions)]


def _on_sequence(call: str, table: str, column: str) -> str:
    sequence = f"pg_get_serial_sequence(c.oid::regclass::text, '{column}')"
    return (
        f"SELECT {call.format(sequence)} FROM pg_class c "
        f"WHERE c.relname = '{table}' AND pg_table_is_visible(c.oid)"
    )


def _each(statements: Sequence[str]) -> Op[None]:
    for statement in statements:
        yield Statement(statement)


def _without_blocking(alter: str) -> Op[None]:
    """Run an ALTER in a way that lets writes go on, if the server has one."""
    for how in ("ALGORITHM=INSTANT", "LOCK=NONE"):
        try:
            yield Statement(f"{alter}, {how}")
            return
        except DatabaseError as error:
            if fault_of(error) is not Fault.ALTER_UNSUPPORTED:
                raise
    logger.warning("The server must copy the table, and writes to it will wait for: %s", alter)
    yield Statement(alter)


def ddl_of(dialect: Dialect) -> Ddl:
    return {"sqlite": Ddl, "postgresql": PostgreSQLDdl, "mysql": MySQLDdl}[dialect.family](dialect)
