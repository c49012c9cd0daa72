"""A table of the user's as a queue: its rows are the messages, its columns the payload."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

import msgspec

from rowq.model.errors import InvalidInput
from rowq.model.filters import Exists, Field, Path, json_type
from rowq.model.limits import MAX_ID, brief, is_storable
from rowq.model.payload import write_json
from rowq.model.row import FINAL_STATES, TRIAL, WORKER, Row
from rowq.model.settings import Settings
from rowq.store.dialects.base import Dialect, UserColumn, ValueType
from rowq.store.layouts.base import Content, FinishedLayout, Layout, LiveLayout
from rowq.store.statement import Binder, Op
from rowq.store.table import PrimaryKey, Table

Kind = Literal["boolean", "number", "time", "bytes", "string"]

_INTEGER = re.compile(r"(tiny|small|medium|big)?int(eger|[248])?\b")
_KINDS: dict[Kind, re.Pattern[str]] = {
    "boolean": re.compile(r"bool|tinyint\(1\)"),
    "number": re.compile(rf"{_INTEGER.pattern}|numeric|decimal|real|double|float"),
    "time": re.compile(r"date(time)?\b|timestamp"),
    "bytes": re.compile(r"(var)?binary|\w*blob|bytea"),
}


class UserTable(Table):
    def __init__(self, dialect: Dialect, name: str, columns: Sequence[UserColumn]) -> None:
        self.columns = columns
        keyed = [column for column in columns if column.key_position is not None]
        self.key = sorted(keyed, key=lambda column: column.key_position or 0)
        if not self.key:
            raise InvalidInput(f"Table {brief(name)} has no primary key. Add one to attach it.")
        if not dialect.can_match_binary_keys and "bytes" in map(column_kind, self.key):
            raise InvalidInput(f"Table {brief(name)} has a BLOB key; use an integer or text.")
        self.key_types: list[ValueType] = [
            "int" if _INTEGER.match(column.type) else "text" for column in self.key
        ]
        names = [dialect.quote(column.name) for column in self.key]
        super().__init__(dialect.quote(name), **dict(zip(names, self.key_types, strict=True)))
        # Index names share one namespace, and are cut at 63 bytes.
        short = name if len(name.encode()) <= 50 else hashlib.sha256(name.encode()).hexdigest()[:16]
        self.index_name = f"{short}_rowq_due"

    def key_values(self, dialect: Dialect, values: Sequence[str]) -> list[str]:
        return [
            value if kind == "int" else dialect.as_column_type(value, column)
            for value, column, kind in zip(values, self.key, self.key_types, strict=True)
        ]

    def key_list(self, dialect: Dialect) -> str:
        def selected(name: str, column: UserColumn, kind: ValueType) -> str:
            if "binary" in column.type:
                return f"LOWER(HEX(m.{name}))"
            return f"m.{name}" if kind == "int" else dialect.exact_text(f"m.{name}")

        return ", ".join(map(selected, self.key_columns, self.key, self.key_types))

    def column_at(self, path: Path) -> UserColumn:
        for column in self.columns:
            if column.name == ".".join(path):
                return column
        names = ", ".join(column.name for column in self.columns)
        raise InvalidInput(f"{self.name} has no column {brief('.'.join(path))}; it has {names}.")


def column_kind(column: UserColumn) -> Kind:
    return next((kind for kind, names in _KINDS.items() if names.match(column.type)), "string")


def readable(dialect: Dialect, column: UserColumn) -> str:
    value = f"m.{dialect.quote(column.name)}"
    is_time = column_kind(column) == "time" and "[" not in column.type
    return dialect.readable_time(value) if is_time else value


def read_value(column: UserColumn, value: Any) -> Any:
    """SQLite and MySQL give booleans as integers. psycopg2 gives bytes as a memoryview, which
    cannot be copied."""
    if type(value) is memoryview:
        return bytes(value)
    if type(value) is list and column.type == "bytea[]":
        return [read_value(column, one) for one in value]
    return bool(value) if type(value) is int and column_kind(column) == "boolean" else value


def as_json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return msgspec.to_builtins(value, enc_hook=str)


def bind_value(dialect: Dialect, bind: Binder, column: UserColumn, value: Any) -> str:
    """A JSON value, as the column's type."""
    if value is None:
        return "NULL"
    if isinstance(value, dict | list):
        value = write_json(value)
    elif column_kind(column) == "time" and isinstance(value, str):
        value = _sql_time(value, column, zoned="with time zone" in column.type)
    return dialect.column_value(bind, value, column, column_kind(column) == "number")


def _sql_time(text: str, column: UserColumn, *, zoned: bool) -> str:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"{brief(text)} is not a time, as {column.name} needs.") from None
    if column.type == "date":
        return moment.date().isoformat()
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat(" ") + ("Z" if zoned else "")


PREFIX = "rowq_"
QUEUED = "queued"
ADDED_COLUMNS = {
    "status": "word",
    # In the past by default, so that setting the status alone is enough to queue a row.
    "due_at": "time DEFAULT EPOCH",
    "priority": "int NOT NULL DEFAULT 0",
    "attempts": "int NOT NULL DEFAULT 0",
    "last_attempt_at": "time",
    "last_error": "text",
    "result": "text",
    "progress": "text",
    "trail": "text",
    "crashes": "int NOT NULL DEFAULT 0",
    "cancel_requested": "int NOT NULL DEFAULT 0",
    "ready_at": "time",
    "holder": "word",
    "holder_name": "name",
    "lease_token": "bigint",
}
_STATUS = f"m.{PREFIX}status"
# Schema version 1 ended a worker's name with this. No upgrade writes to a user's table, which the
# migrator may not know of or have a right to, so it is read as the holder that it stood for.
_IN_TRIAL = " (shared trial)"


class _UserRows(Layout):
    is_attached = True
    table: UserTable

    def __init__(self, dialect: Dialect, queue: str, table: UserTable) -> None:
        super().__init__()
        self.table = table
        self._dialect = dialect
        self.queue = queue
        self._absent = dict.fromkeys(Row.__struct_fields__, "NULL")

    def stored(self, field: str) -> str | None:
        field = "status" if field == "state" else field
        return PREFIX + field if field in ADDED_COLUMNS else None

    def key_of(self, message_id: object) -> PrimaryKey:
        parts = tuple(message_id) if isinstance(message_id, tuple | list) else (message_id,)
        if len(parts) != len(self.table.key):
            names = ", ".join(column.name for column in self.table.key)
            raise InvalidInput(f"An id in {self.queue} is its primary key: {names}.")
        return tuple(map(_key_part, parts, self.table.key_types))

    def key(self, row: Row) -> PrimaryKey:
        return row.id if type(row.id) is tuple else (row.id,)

    def test_id(self, dialect: Dialect, bind: Binder, message_id: object) -> str:
        values = self.table.bind_key(dialect, bind, self.key_of(message_id))
        pairs = zip(self.table.key_columns, values, strict=True)
        return f"({' AND '.join(f'm.{column} = {value}' for column, value in pairs)})"

    def test_payload(self, dialect: Dialect, bind: Binder, test: Field | Exists) -> str:
        column = self.table.column_at(test.path)
        sql = f"m.{dialect.quote(column.name)}"
        if isinstance(test, Exists):
            return "TRUE"
        if test.value is None:
            return f"{sql} IS NULL"
        kind = column_kind(column)
        if json_type(test.value) != {"time": "string", "bytes": "string"}.get(kind, kind):
            return "FALSE"
        if kind == "string":
            return f"{dialect.exact_text(sql)} {test.comparison} {bind(test.value)}"
        return f"{sql} {test.comparison} {bind_value(dialect, bind, column, test.value)}"

    def filterable(self, row: Row) -> object:
        return {name: as_json_value(value) for name, value in row.value.items()}

    def _content(self, dialect: Dialect, content: Content) -> dict[str, str]:
        return {"size": "0"}

    def selected(self, dialect: Dialect, content: Content, state: bool) -> list[str]:
        own = [readable(dialect, column) for column in self.table.columns]
        return [*super().selected(dialect, content, state), self.table.key_list(dialect), *own]

    def to_rows(self, records: Iterable[Sequence[Any]]) -> list[Row]:
        rows = []
        columns = self.table.columns
        for record in records:
            own_start = len(record) - len(columns)
            key_start = own_start - len(self.table.key)
            row, key = Row(*record[:key_start]), tuple(record[key_start:own_start])
            row.id = key if len(key) > 1 else key[0]
            row.queue, row.encoding = self.queue, "json"
            if row.holder_name and row.holder_name.endswith(_IN_TRIAL) and row.holder == WORKER:
                row.holder, row.holder_name = TRIAL, row.holder_name.removesuffix(_IN_TRIAL)
            row.value = {
                column.name: read_value(column, value)
                for column, value in zip(columns, record[own_start:], strict=True)
            }
            rows.append(row)
        return rows

    def remove(self, dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
        """The row is the user's, so it only leaves the queue."""
        cleared = dict.fromkeys(("state", "holder", "holder_name", "lease_token"), "NULL")
        changes = self.changes(cleared | {"due_at": dialect.now})
        yield from self.table.update(dialect, [self.key(row) for row in rows], changes)

    def patch(self, row: Row, fields: Mapping[Path, Any]) -> bool:
        return True

    def save_patched(
        self, dialect: Dialect, rows: Sequence[Row], fields: Mapping[Path, Any]
    ) -> Op[None]:
        bind = Binder()
        changes = {}
        for path, value in fields.items():
            column = self.table.column_at(path)
            if column in self.table.key:
                raise InvalidInput(f"{brief(column.name)} is part of the id; it cannot be patched.")
            changes[dialect.quote(column.name)] = bind_value(dialect, bind, column, value)
        yield from self.save(dialect, rows)
        yield from self.table.update(dialect, [self.key(row) for row in rows], changes, bind)


class _FinishedRows(_UserRows, FinishedLayout):
    def scope(self, bind: Binder, queue: str | None) -> str:
        return f"{_STATUS} IN {FINAL_STATES}"

    def state(self, dialect: Dialect) -> str:
        return _STATUS

    def column(self, field: str) -> str:
        return super().column("due_at" if field == "finished_at" else field)

    def restore(self, dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
        for row in rows:
            row.state, row.result = QUEUED, None
        yield from self.save(dialect, rows, state="name", result="text")


class Attached(_UserRows, LiveLayout):
    def __init__(
        self, dialect: Dialect, queue: str, table: UserTable, *, delete_when_done: bool
    ) -> None:
        super().__init__(dialect, queue, table)
        self.claim_index = dialect.quote(table.index_name)
        self.finished = _FinishedRows(dialect, queue, table)
        self._delete_when_done = delete_when_done

    def scope(self, bind: Binder, queue: str | None) -> str:
        return f"{_STATUS} = '{QUEUED}'"

    def archive(
        self, dialect: Dialect, rows: Sequence[Row], settings: Mapping[str, Settings]
    ) -> Op[None]:
        deleted = {self.key(row) for row in rows if row.state == "done" and self._delete_when_done}
        yield from self.table.delete(dialect, deleted)
        kept = [row for row in rows if self.key(row) not in deleted]
        for row in kept:
            # With no holder and a past due time, the application can queue it by status alone.
            row.due_at, row.holder, row.cancel_requested = row.now, None, 0
        yield from self.save(dialect, kept, state="name", result="text")


def own_columns(columns: Iterable[UserColumn]) -> list[UserColumn]:
    added = {PREFIX + name for name in ADDED_COLUMNS}
    return [column for column in columns if column.name not in added]


def _key_part(part: object, kind: ValueType) -> object:
    if kind == "int" and type(part) is int and abs(part) <= MAX_ID:
        return part
    if kind != "int" and not isinstance(part, dict | list | None) and is_storable(str(part)):
        return str(part)
    raise InvalidInput(f"{brief(part)} does not fit the table's primary key.")
