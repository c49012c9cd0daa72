"""Each database's statements for adding tables, columns and indexes, and how to run them beside
other users of the tables."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType

from rowq.model.errors import DatabaseError
from rowq.store.dialects.base import Dialect
from rowq.store.faults import Fault, fault_of
from rowq.store.statement import Op, Statement

logger = logging.getLogger("rowq")


class Ddl:
    """SQLite's statements, which the other databases' classes adjust."""

    types: Mapping[str, str] = MappingProxyType(
        {"bigint": "BIGINT", "int": "INTEGER"}
        | dict.fromkeys(("word", "name", "key", "text", "time"), "TEXT")
    )
    # A query for the names of the indexes that are complete.
    index_names = "SELECT name FROM sqlite_master WHERE type = 'index'"
    # Statements for a connection that does nothing else. The last says whether it got the lock
    # that lets one process migrate at a time. Closing the connection frees the lock.
    migrator_lock: tuple[str, ...] = ()
    leaves_broken_indexes = False  # Whether an interrupted build leaves one, to be dropped first.
    versions_rows = False  # Whether each row must say which of the added columns it has.
    # Gives the table and name of each column that is stored as it is. None if all of them are.
    uncompressed_columns: str | None = None
    table_comments: str | None = None  # Gives each table's name and comment, if InnoDB reads them.
    # Follows a text column's type. Only SQLite would store bytes there as they are.
    text_only = " CONSTRAINT rowq_{0}_is_text CHECK (typeof({0}) <> 'blob')"
    _epoch = "'1970-01-01 00:00:00'"
    _table_options = _concurrently = ""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        # For the session that changes a table, before and after it does.
        self._set_up: tuple[str, ...] = ()
        self._restore: tuple[str, ...] = ()

    def script(self, steps: Sequence[str]) -> list[str]:
        """`steps`, with what a session needs around them."""
        qualified = map(self._dialect.qualify, steps)
        return [*self._set_up, *qualified, *self._restore] if steps else []

    def run(self, changes: Op[None]) -> Op[None]:
        """As `script`, and the session is restored even if a change fails."""
        for statement in self._set_up:
            yield Statement(statement)
        try:
            yield from changes
        finally:
            for statement in self._restore:
                yield Statement(statement)

    def column(self, name: str, spec: str) -> str:
        """`spec` is a key of `types`, then any constraints. A default may be NOW or EPOCH."""
        kind, _, constraints = spec.partition(" ")
        constraints = constraints.replace("NOW", f"({self._dialect.now})")
        return f"{name} {self.types[kind]} {constraints.replace('EPOCH', self._epoch)}".strip()

    def create_table(self, table: str, columns: Mapping[str, str], key: str) -> str:
        body = ",\n    ".join(
            [*map(self.column, columns, columns.values()), f"PRIMARY KEY ({key})"]
        )
        return f"CREATE TABLE IF NOT EXISTS {table} (\n    {body}\n){self._table_options}"

    def create_index(
        self, table: str, name: str, columns: str, where: str | None, *, online: bool
    ) -> str:
        """With `online`, writes go on meanwhile, and it must run outside a transaction."""
        return (
            f"CREATE INDEX {self._concurrently * online}IF NOT EXISTS {name} "
            f"ON {table} ({self._indexed(columns)}){f' WHERE {where}' if where else ''}"
        )

    def _indexed(self, columns: str) -> str:
        """NULLs come first here anyway, and there is no syntax for it."""
        return columns.replace(" NULLS FIRST", "")

    def drop_index(self, table: str, name: str) -> str:
        return f"DROP INDEX {self._concurrently}IF EXISTS {name}"

    def attach(
        self, table: str, columns: Mapping[str, str], index: str, key: Sequence[str]
    ) -> list[str]:
        """Adds the queue's columns to a user's table, and the index for claims."""
        order = f"rowq_priority DESC, rowq_due_at, {', '.join(key)}"
        return [
            *(f"ALTER TABLE {table} ADD COLUMN {self.column(*one)}" for one in columns.items()),
            self.create_index(table, index, order, "rowq_status = 'queued'", online=False),
        ]

    def alter(self, statement: str, lock_seconds: int) -> Op[None]:
        """Run one statement. While it waits for its table's lock every send and claim waits
        behind it, so it fails with a conflict after `lock_seconds`."""
        yield Statement(statement)


class PostgreSQLDdl(Ddl):
    types = MappingProxyType(
        {"bigint": "bigint", "int": "integer", "word": "text", "text": "text"}
        | {"name": 'text COLLATE "C"', "key": 'text COLLATE "C"', "time": "timestamptz"}
    )
    index_names = (
        "SELECT c.relname::text AS name FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid "
        "WHERE i.indisvalid AND starts_with(c.relname, 'rowq_') AND pg_table_is_visible(c.oid)"
    )
    # A transaction's lock, because a pooler would hand a session's lock to its next client. It is
    # polled: a statement that waited for it would hold a snapshot, which an index build waits for.
    migrator_lock = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0",
        "SELECT pg_try_advisory_xact_lock(hashtext('rowq revisions'), 0)",
    )
    _epoch = "'1970-01-01 00:00:00Z'"
    _concurrently = "CONCURRENTLY "
    leaves_broken_indexes = True
    uncompressed_columns = (
        "SELECT c.relname::text, a.attname::text FROM pg_attribute a "
        "JOIN pg_class c ON c.oid = a.attrelid WHERE a.attstorage = 'e' "
        "AND starts_with(c.relname, 'rowq_') AND pg_table_is_visible(c.oid)"
    )
    text_only = ""

    def _indexed(self, columns: str) -> str:
        return columns

    def alter(self, statement: str, lock_seconds: int) -> Op[None]:
        if f"INDEX {self._concurrently}" in statement:  # Nobody waits behind these.
            yield Statement(statement)
            return
        try:
            limit = f"SET LOCAL lock_timeout = '{lock_seconds}s'"
            for text in ("BEGIN", limit, statement, "COMMIT"):  # asyncpg takes one at a time.
                yield Statement(text)
        except DatabaseError:
            with suppress(DatabaseError):
                yield Statement("ROLLBACK")
            raise


class MySQLDdl(Ddl):
    """There are no partial indexes here, so an index covers every row."""

    types = MappingProxyType(
        {"bigint": "BIGINT", "int": "INT", "word": "VARCHAR(16)", "name": "VARCHAR(128)"}
        | {"key": "VARCHAR(255)", "text": "MEDIUMTEXT", "time": "DATETIME(6)"}
    )
    index_names = (
        "SELECT index_name AS name FROM information_schema.statistics "
        "WHERE table_schema = DATABASE() AND table_name LIKE 'rowq%'"
    )
    table_comments = (
        "SELECT table_name, table_comment FROM information_schema.tables "
        "WHERE table_schema = DATABASE() AND table_name LIKE 'rowq%'"
    )
    # A lock's name has at most 64 characters. MySQL 9.6 has no MD5.
    migrator_lock = (
        "SELECT GET_LOCK(CONCAT('rowq revisions.', LEFT(SHA2(DATABASE(), 0), 32)), 0)",
    )
    text_only = ""

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._table_options = f" ENGINE=InnoDB ROW_FORMAT=DYNAMIC {dialect.text_options}"
        if dialect.name == "mysql":
            self.versions_rows = True
            # MySQL 8.0.21 takes a default of UTC_TIMESTAMP(6) for a zero date, and under
            # NO_ZERO_DATE, which TRADITIONAL includes, refuses any change to such a table.
            lenient = "REPLACE(REPLACE(@@SESSION.sql_mode, 'NO_ZERO_DATE', ''), 'TRADITIONAL', '')"
            self._set_up = (f"SET @rowq_modes = @@SESSION.sql_mode, SESSION sql_mode = {lenient}",)
            self._restore = ("SET SESSION sql_mode = @rowq_modes",)

    def create_index(
        self, table: str, name: str, columns: str, where: str | None, *, online: bool
    ) -> str:
        return f"ALTER TABLE {table} ADD INDEX {name} ({self._indexed(columns)})"

    def drop_index(self, table: str, name: str) -> str:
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

    def alter(self, statement: str, lock_seconds: int) -> Op[None]:
        [(usual,)] = (yield Statement("SELECT @@SESSION.lock_wait_timeout")).rows
        yield Statement(f"SET SESSION lock_wait_timeout = {lock_seconds}")
        try:
            yield from self.run(_least_blocking(statement))
        finally:
            yield Statement(f"SET SESSION lock_wait_timeout = {int(usual)}")


def _least_blocking(statement: str) -> Op[None]:
    if not (statement.startswith("ALTER") and (yield from _without_blocking(statement))):
        yield Statement(statement)


def _without_blocking(alter: str) -> Op[bool]:
    """Run an ALTER in a way that lets writes go on. Returns False if the server has none."""
    for how in ("ALGORITHM=INSTANT", "LOCK=NONE"):
        try:
            yield Statement(f"{alter}, {how}")
            return True
        except DatabaseError as error:
            if fault_of(error) is not Fault.ALTER_UNSUPPORTED:
                raise
    logger.warning("The server must copy the table, and writes to it will wait for: %s", alter)
    return False


def ddl_of(dialect: Dialect) -> Ddl:
    return {"sqlite": Ddl, "postgresql": PostgreSQLDdl, "mysql": MySQLDdl}[dialect.family](dialect)
