"""What a dialect provides. Defaults are the SQL that most of the databases share.

In every statement `m` is the table at hand, and `g` the rows given to the statement.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from rowq.model.claims import LARGEST_CLAIM
from rowq.model.filters import Comparison, Path, Scalar
from rowq.model.time import SECOND
from rowq.store.statement import Binder, Op, Statement, rewritten

ValueType = Literal["int", "name", "text"]
T = TypeVar("T")
Columns = Mapping[str, str]  # SQL for the value of each.
Lock = Literal["update", "renew", "share"]

LONGEST_STALL = 60  # In seconds.


class UserColumn(NamedTuple):
    """A column of a table that the user attaches."""

    name: str
    type: str  # As the database spells it.
    key_position: int | None
    collation: str | None = None


class Dialect(ABC):
    name: str
    family: str  # MySQL and MariaDB share their drivers.
    now: str  # The statement's time, in UTC; never the transaction's.
    # Opens one of rowq's own transactions. If its client then stalls for {stall} seconds, the
    # server ends it, so that a frozen or cut-off process keeps no row locked.
    begin: tuple[str, ...]
    after_transaction: Statement | None = None  # Undoes what `begin` did to the session.
    after_handler = ""  # More statements, which make a handler's transaction like one of rowq's.
    version_query: str
    oldest_version: tuple[int, ...]
    text_options = ""  # Follows a text type, where the default would not compare bytes.
    integer_division = "/"
    schema_name: str | None = None  # See schema/named_schema.py.
    schema_creation: tuple[str, ...] = ()

    largest_claim = LARGEST_CLAIM
    single_writer = False
    has_notify = False
    has_writable_ctes = False
    has_gap_locks = False  # It locks more than a statement returns: gaps, and rows that it passes.
    error_aborts_transaction = False
    inserts_faster_from_json = False
    reads_faster_as_json = False
    can_match_binary_keys = True
    keeps_times_as_written = False  # As text, so that one time can be written in several ways.

    def qualify(self, text: str) -> str:
        """The SQL, with `schema_name` before the names of rowq's tables."""
        return text

    def qualified(self, op: Op[T]) -> Op[T]:
        return rewritten(op, self.qualify) if self.schema_name else op

    @abstractmethod
    def micros(self, time: str) -> str:
        """A time as microseconds since 1970, which every driver and time zone reads alike."""

    @abstractmethod
    def moment(self, micros: str) -> str: ...

    @abstractmethod
    def after(self, micros: str) -> str:
        """Now, plus some microseconds."""

    def from_now(self, seconds: float) -> str:
        return self.after(f"({round(seconds * SECOND)})")

    @abstractmethod
    def byte_length(self, text: str) -> str: ...

    def each_value(self, bind: Binder, values: Sequence[Any], kind: ValueType) -> list[str]:
        """SQL for each of a column's values, in an INSERT of many rows."""
        return list(map(bind, values))

    @abstractmethod
    def given(
        self, bind: Binder, columns: Mapping[str, ValueType], rows: Sequence[Sequence[Any]]
    ) -> str:
        """The table `g` of any number of rows, passed as one JSON value."""

    @abstractmethod
    def json_exists(self, bind: Binder, document: str, path: Path) -> str: ...

    @abstractmethod
    def json_compare(
        self, bind: Binder, document: str, path: Path, comparison: Comparison, value: Scalar
    ) -> str:
        """True where the field has the value's JSON type and compares so; else false or NULL."""

    def table_exists(self, name: str) -> Op[bool]:
        return bool((yield from self.describe(name)))

    @abstractmethod
    def describe(self, table: str) -> Op[list[UserColumn]]:
        """A table's columns; none if there is no such table."""

    @abstractmethod
    def exact_text(self, expression: str) -> str:
        """Any value as text that compares byte for byte."""

    def as_column_type(self, value: str, column: UserColumn) -> str:
        """Text or an integer in a form that can use the index of a user's column."""
        return value

    def quote(self, identifier: str) -> str:
        return '"' + identifier.replace('"', '""') + '"'

    def typed(self, placeholder: str, value_type: ValueType) -> str:
        """A bound value where the database could not infer its type."""
        return placeholder

    def column_value(self, bind: Binder, value: Any, column: UserColumn, is_number: bool) -> str:
        """A JSON scalar, bound so that it can be stored in a user's column or compared with it."""
        return self.as_column_type(bind(value), column) if "binary" in column.type else bind(value)

    def readable_time(self, column: str) -> str:
        """A user's column of times, limited to what Python can hold."""
        return column

    lines_format = "lines"  # What a staged chunk calls the form that `pack_lines` gives.

    def pack_lines(self, text: str) -> str:
        """Lines in the form that `lines_of` reads."""
        return text

    def lines_of(self, packed: str) -> tuple[str, str] | None:
        """Gives a row for each line, in order, where the database can do that: an item for the
        select list, and what to put after the table that holds the lines."""
        return None

    def filtered_range(self, columns: str, source: str, test: str, size: int) -> str:
        """A SELECT that applies `test` to `source`, which is `size` keys of a table at most."""
        # The LIMIT keeps the planner off the queue's index, all of which it would read.
        return f"SELECT {columns} FROM (SELECT * FROM {source} LIMIT {size}) m WHERE {test}"

    def position(self, text: str, part: str) -> str:
        """Where `part` first occurs, counting characters from 1. It is 0 if it does not."""
        return f"instr({text}, {part})"

    def contains(self, text: str, part: str) -> str:
        return f"{self.position(text, part)} > 0"

    def contains_in_any_case(self, bind: Binder, text: str, part: str) -> str:
        return self.contains(f"LOWER({text})", f"LOWER({bind(part)})")

    def beyond(self, columns: Sequence[str], values: Sequence[str]) -> str:
        """Rows after a position in an index."""
        return f"({', '.join(columns)}) > ({', '.join(values)})"

    def lock(self, lock: Lock, *, skip: bool = False) -> str:
        return ""

    def using_index(self, table: str, index: str, alias: str = "m") -> str:
        return f"{table} {alias}"

    def probe(self, column: str, value: str) -> str:
        """Equality, in a form that is met by looking the value up in an index."""
        return f"{column} = {value}"

    def on(self, keys: Columns) -> str:
        """Here and below, `keys` maps each primary key column to its value in `g`."""
        return " AND ".join(self.probe(f"m.{column}", value) for column, value in keys.items())

    @abstractmethod
    def join(self, given: str, table: str, keys: Columns) -> str:
        """A FROM clause that reaches `m` for each row of `g` in turn.

        A locking read through it may also lock the rows that its WHERE clause rejects.
        """

    def update(self, given: str, table: str, keys: Columns, changes: Columns) -> str:
        return f"UPDATE {table} AS m SET {assignments(changes)} FROM {given} WHERE {self.on(keys)}"

    def limit(self, placeholder: str) -> str:
        """A LIMIT's value, such that one plan serves for all values."""
        return placeholder

    def update_alike(self, given: str, table: str, keys: Columns, changes: Columns) -> str:
        """An update whose changes take nothing from `g`."""
        return self.update(given, table, keys, changes)

    @abstractmethod
    def delete(self, given: str, table: str, keys: Columns) -> str: ...

    def upsert(self, table: str, keys: Sequence[str], changes: Columns) -> str:
        """Follows an INSERT. A row that is already there is locked, and changed if asked."""
        action = assignments(changes) or f"{keys[0]} = {table}.{keys[0]} WHERE FALSE"
        return f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {action}"

    def insert_if_free(self, insert: Op[None], bind: Binder, rows: str) -> Op[bool]:
        """Run `insert`, unless it would wait for another transaction that inserts one of its rows.
        SKIP LOCKED cannot tell that. `rows` is a FROM clause that reaches them by their keys."""
        yield from insert
        return True

    def insert_with_ids(self, bind: Binder, insert: str, count: int) -> Op[list[int]]:
        """Run an INSERT into rowq_messages, and give the new ids in the order of its rows."""
        rows = yield from bind.fetch(f"{insert} RETURNING id")
        return sorted(row[0] for row in rows)

    def earliest(self, time: str, source: str, priority: str, priorities: range) -> str:
        """A SELECT of the least `time`, in microseconds. `source` is a FROM and a WHERE clause."""
        listed = ", ".join(map(str, priorities))
        return f"SELECT {self.micros(f'MIN({time})')} {source} AND {priority} IN ({listed})"

    def in_claim_order(
        self, select: str, priority: str, priorities: range, order: str, limit: str, lock: str
    ) -> str:
        """Finish a SELECT that ends in a WHERE clause, probing the index once per priority."""
        return (
            f"{select} AND {priority} IN ({', '.join(map(str, priorities))}) "
            f"ORDER BY {priority} DESC, {order} LIMIT {limit} {lock}"
        )


def assignments(changes: Columns, prefix: str = "") -> str:
    """On MySQL one may see those before it, so callers list a column after its readers."""
    return ", ".join(f"{prefix}{column} = {value}" for column, value in changes.items())


def both_cases(letter: str) -> str | None:
    """A pattern such as `[Éé]`, for databases whose `lower` may know only English letters."""
    forms = {one for one in (letter, letter.lower(), letter.upper()) if len(one) == 1}
    return f"[{''.join(sorted(forms))}]" if len(forms) > 1 else None
