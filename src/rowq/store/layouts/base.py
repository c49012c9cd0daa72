"""How a table's columns map to a Row, and how it records that a message has ended."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any, Literal

from rowq.model.errors import InvalidInput
from rowq.model.filters import Exists, Field, Path, with_fields
from rowq.model.limits import MAX_ID, brief
from rowq.model.payload import encode_json
from rowq.model.row import DEPENDENT_COLUMNS, LEASED, Row
from rowq.model.settings import Settings
from rowq.store.dialects.base import Dialect, Lock, ValueType
from rowq.store.statement import Binder, Op
from rowq.store.table import PrimaryKey, Table

# `small` leaves out large payloads, so that the caller can bound what it holds in memory.
Content = Literal["none", "small", "all"]

SMALL_BYTES = 8 * 1024
_FIELDS = Row.__struct_fields__[: Row.__struct_fields__.index("value")]
CLAIMED_FIELDS = _FIELDS[: _FIELDS.index("state")]
COUNT_FIELDS = ("attempts", "crashes", "cancel_requested")
TIME_FIELDS = frozenset(name for name in _FIELDS if name.endswith("_at")) | {"now"}
HAS_NO_DEPENDENTS = " AND ".join(f"m.{column} IS NULL" for column in DEPENDENT_COLUMNS)
_LIFECYCLE: dict[str, ValueType] = {
    **dict.fromkeys(("queue", "moved_from", "died_in", "holder", "holder_name"), "name"),
    **dict.fromkeys(("workflow_state", "waits_for"), "name"),
    **dict.fromkeys(("priority", "due_at", "ready_at", "expires_at", "lease_token"), "int"),
    **dict.fromkeys(COUNT_FIELDS, "int"),
    **dict.fromkeys(("progress", "last_error", "trail"), "text"),
}


class Layout(ABC):
    """The defaults describe rowq's own tables."""

    table: Table
    is_attached = False
    _absent: Mapping[str, str]  # For each field that has no column, the constant to select.

    def __init__(self) -> None:
        self._select_lists: dict[tuple[str, Content, bool], str] = {}

    @abstractmethod
    def remove(self, dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
        """Make locked rows stop being messages, leaving no history."""

    def patch(self, row: Row, fields: Mapping[Path, Any]) -> bool:
        """Set fields of a locked row's payload, if it can take them."""
        if row.encoding != "json" or row.decode() is not None:
            return False
        try:
            row.payload = encode_json(with_fields(row.value, fields), "Payload")
        except InvalidInput:
            return False
        return True

    def save_patched(
        self, dialect: Dialect, rows: Sequence[Row], fields: Mapping[Path, Any]
    ) -> Op[None]:
        yield from self.save(dialect, rows, payload="text")

    def stored(self, field: str) -> str | None:
        """The column that stores a Row's field."""
        return None if field in self._absent else field

    def column(self, field: str) -> str:
        stored = self.stored(field)
        return f"m.{stored}" if stored else self._absent[field]

    def shown(self, field: str) -> str:
        """SQL for a field as a Row has it."""
        return self.column(field)

    def scope(self, bind: Binder, queue: str | None) -> str:
        """Which of the table's rows are messages, of one queue if named."""
        return "TRUE" if queue is None else f"m.queue = {bind(queue)}"

    def state(self, dialect: Dialect) -> str:
        holder, due_at = self.column("holder"), self.column("due_at")
        is_behind = f"m.group_key IS NOT NULL AND m.id <> {head_of_group(dialect)}"
        blocked = "FALSE" if self.is_attached else f"m.holder = 'key' OR ({is_behind})"
        return (
            f"CASE WHEN {holder} = 'stream' OR ({holder} IN {LEASED} "
            f"AND {due_at} > {dialect.now}) THEN 'running' "
            f"WHEN {holder} = 'person' THEN 'assigned' WHEN {holder} = 'hold' THEN 'held' "
            f"WHEN {blocked} THEN 'blocked' "
            f"WHEN COALESCE({due_at}, {self.column('ready_at')}) <= {dialect.now} THEN 'ready' "
            f"WHEN {self.column('attempts')} > 0 THEN 'retrying' ELSE 'scheduled' END"
        )

    def test_payload(self, dialect: Dialect, bind: Binder, test: Field | Exists) -> str:
        if isinstance(test, Exists):
            return dialect.json_exists(bind, "m.payload", test.path)
        return dialect.json_compare(bind, "m.payload", test.path, test.comparison, test.value)

    def filterable(self, row: Row) -> object:
        """The decoded payload as `filters.matches` takes it."""
        return row.value

    def test_id(self, dialect: Dialect, bind: Binder, message_id: object) -> str:
        return f"m.id = {bind(self.key_of(message_id)[0])}"

    def key_of(self, message_id: object) -> PrimaryKey:
        if type(message_id) is not int or not 0 <= message_id <= MAX_ID:
            raise InvalidInput(f"A message id is a 64-bit whole number, not {brief(message_id)}.")
        return (message_id,)

    def key(self, row: Row) -> PrimaryKey:
        return (row.id,)

    def page_order(self) -> list[str]:
        return [f"m.{column}" for column in self.table.key_columns]

    def page_position(self, row: Row) -> PrimaryKey:
        return self.key(row)

    def bind_position(self, dialect: Dialect, bind: Binder, position: PrimaryKey) -> list[str]:
        return self.table.bind_key(dialect, bind, position)

    def select_list(self, dialect: Dialect, content: Content, *, state: bool = True) -> str:
        """The columns of a Row. Without `state`, which costs a lookup for grouped messages."""
        cache_key = (dialect.name, content, state)
        if cache_key not in self._select_lists:
            self._select_lists[cache_key] = ", ".join(self.selected(dialect, content, state))
        return self._select_lists[cache_key]

    def selected(self, dialect: Dialect, content: Content, state: bool) -> list[str]:
        derived = {"now": dialect.now, "state": self.state(dialect)}
        derived |= self._content(dialect, content)
        names = _FIELDS if state else CLAIMED_FIELDS
        columns = {name: derived.get(name) or self.shown(name) for name in names}
        return [
            dialect.micros(sql) if name in TIME_FIELDS and sql != "NULL" else sql
            for name, sql in columns.items()
        ]

    def size(self, dialect: Dialect) -> str:
        """SQL for the bytes of a row's content."""
        payload, headers = map(dialect.byte_length, ("m.payload", "m.headers"))
        return "0" if self.is_attached else f"{payload} + COALESCE({headers}, 0)"

    def _content(self, dialect: Dialect, content: Content) -> dict[str, str]:
        size = self.size(dialect)
        shown = {
            "none": "NULL",
            "small": f"CASE WHEN {size} <= {SMALL_BYTES} THEN m.{{0}} END",
            "all": "m.{0}",
        }[content]
        return {"size": size, **{name: shown.format(name) for name in ("payload", "headers")}}

    def to_rows(self, records: Iterable[Sequence[Any]]) -> list[Row]:
        return list(starmap(Row, records))

    def load(
        self,
        dialect: Dialect,
        keys: Iterable[PrimaryKey],
        *,
        lock: Lock | None = None,
        skip: bool = False,
        content: Content = "none",
        state: bool = False,
        where: str | None = None,
        bind: Binder | None = None,
    ) -> Op[list[Row]]:
        bind = bind or Binder()
        columns = self.select_list(dialect, content, state=state)
        where = where or self.scope(bind, None)
        records = yield from self.table.select(
            dialect, keys, columns, lock=lock, skip=skip, where=where, bind=bind
        )
        return self.to_rows(records)

    def fill_content(self, dialect: Dialect, rows: Iterable[Row]) -> Op[None]:
        """Fetch the payloads that a `small` read left out."""
        lacking = {self.key(row): row for row in rows if row.payload is None and row.size}
        columns = f"{self.table.key_list(dialect)}, m.payload, m.headers"
        for *key, payload, headers in (yield from self.table.select(dialect, lacking, columns)):
            row = lacking[tuple(key)]
            row.payload, row.headers = payload, headers

    def changes(self, values: Mapping[str, str]) -> dict[str, str]:
        """Assignments by field, as assignments to the columns that this table has."""
        return {column: sql for name, sql in values.items() if (column := self.stored(name))}

    def save(self, dialect: Dialect, rows: Sequence[Row], **more: ValueType) -> Op[None]:
        """Write back what transitions change in locked rows, and any `more` fields."""
        fields = {name: kind for name, kind in (_LIFECYCLE | more).items() if self.stored(name)}
        values = {
            name: dialect.moment(f"g.{name}") if name in TIME_FIELDS else f"g.{name}"
            for name in fields
        }
        records = [(*self.key(row), *[getattr(row, name) for name in fields]) for row in rows]
        yield from self.table.update(dialect, records, self.changes(values), None, **fields)


class FinishedLayout(Layout):
    """Messages that have ended."""

    @abstractmethod
    def restore(self, dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
        """Make locked rows live again, with their fields as they now stand."""


class LiveLayout(Layout):
    """Messages that can be claimed."""

    claim_index: str
    finished: FinishedLayout

    @abstractmethod
    def archive(
        self, dialect: Dialect, rows: Sequence[Row], settings: Mapping[str, Settings]
    ) -> Op[None]:
        """Record that locked rows have ended, each with its `state` and `result`."""


def within_budget(rows: Sequence[Row], budget: int) -> Sequence[Row]:
    """The leading rows whose content fits `budget` bytes, and always the first."""
    if sum([row.size for row in rows]) <= budget:
        return rows
    for index, row in enumerate(rows):
        budget -= row.size
        if budget < 0:
            return rows[: max(index, 1)]
    return rows


def head_of_group(dialect: Dialect) -> str:
    return (
        "COALESCE((SELECT o.head_id FROM rowq_groups o "
        f"WHERE o.queue = m.queue AND o.group_key = m.group_key), {oldest_in_group(dialect)})"
    )


def oldest_in_group(dialect: Dialect, of: str = "m", test: str | None = None) -> str:
    """The lowest live id in the group of a row, among the messages `o` that pass `test`."""
    members = members_of(dialect, f"{of}.queue", f"{of}.group_key")
    passing = f"{members} AND {test}" if test else members
    return f"(SELECT o.id {passing} ORDER BY o.group_key, o.queue, o.id LIMIT 1)"


def members_of(dialect: Dialect, queue: str, group: str) -> str:
    """A FROM and a WHERE clause for a group's messages, as `o`."""
    return (
        f"FROM {dialect.using_index('rowq_messages', 'rowq_messages_group', 'o')} "
        f"WHERE {dialect.probe('o.group_key', group)} AND o.queue = {queue} "
        "AND o.group_key IS NOT NULL"
    )
