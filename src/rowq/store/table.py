"""Reads and writes many rows of a table by primary key, in one statement each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from rowq.store.dialects.base import Dialect, Lock, ValueType
from rowq.store.statement import Binder, Op, Tx

S = TypeVar("S", bound=Struct)
PrimaryKey = tuple[Any, ...]
Records = Sequence[Sequence[Any]]
Values = Mapping[str, object]  # By column.

# Characters of text in one statement. At four bytes each, and escaped twice, they still fit
# MariaDB's default max_allowed_packet.
STATEMENT_CHARS = 1024 * 1024


class NotLocked(NamedTuple):
    busy: set[PrimaryKey]  # Another transaction has locked them.
    missing: set[PrimaryKey]


class Table:
    """Each row given to a method starts with the key; its other values are `g.<name>` in SQL."""

    def __init__(self, name: str, /, **key: ValueType) -> None:
        self.name = name
        self.typed_key, self.key_columns = key, tuple(key)
        self._given_key = {f"k{index}": kind for index, kind in enumerate(key.values())}

    def key_values(self, dialect: Dialect, values: Sequence[str]) -> list[str]:
        """SQL for a key's values in a form that can be compared with the key columns."""
        return list(values)

    def key_list(self, dialect: Dialect) -> str:
        """SQL that selects the key in the form that the methods take."""
        return ", ".join(f"m.{column}" for column in self.key_columns)

    def bind_key(self, dialect: Dialect, bind: Binder, key: PrimaryKey) -> list[str]:
        pairs = zip(key, self.typed_key.values(), strict=True)
        return self.key_values(dialect, [dialect.typed(bind(part), kind) for part, kind in pairs])

    def joined(self, dialect: Dialect, bind: Binder, rows: Records, **given: ValueType) -> str:
        return dialect.join(
            self._given(dialect, bind, rows, given), self.name, self._matches(dialect)
        )

    def select(
        self,
        dialect: Dialect,
        keys: Iterable[PrimaryKey],
        columns: str,
        *,
        lock: Lock | None = None,
        skip: bool = False,
        where: str = "TRUE",
        bind: Binder | None = None,
        first: int | None = None,
    ) -> Op[Records]:
        """Rows are visited in key order, so that two such statements cannot deadlock.

        With `first`, which needs `skip`, they are visited as given until that many are found.
        """
        if not (ordered := list(keys) if first else sorted(keys)):
            return []
        bind = bind or Binder()
        ending = f"LIMIT {first:d} " if first else ""
        ending += dialect.lock(lock, skip=skip) if lock else ""
        source = self.joined(dialect, bind, ordered)
        return (yield from bind.fetch(f"SELECT {columns} FROM {source} WHERE {where} {ending}"))

    def existing(self, dialect: Dialect, keys: Iterable[PrimaryKey]) -> Op[set[PrimaryKey]]:
        return set(map(tuple, (yield from self.select(dialect, keys, self.key_list(dialect)))))

    def lockable(self, tx: Tx, keys: set[PrimaryKey]) -> Op[set[PrimaryKey]]:
        """Under a caller's REPEATABLE READ, InnoDB's lock on a missing row would block inserts."""
        if tx.borrowed and tx.dialect.has_gap_locks:
            return (yield from self.existing(tx.dialect, keys))
        return keys

    def try_lock(self, tx: Tx, keys: Iterable[PrimaryKey]) -> Op[NotLocked]:
        """Lock the rows that are free, and tell of the others."""
        dialect, wanted = tx.dialect, set(keys)
        lockable = yield from self.lockable(tx, wanted)
        columns = self.key_list(dialect)
        locked = yield from self.select(dialect, lockable, columns, lock="update", skip=True)
        missed = wanted - set(map(tuple, locked))
        busy = yield from self.existing(dialect, missed)
        return NotLocked(busy, missed - busy)

    def lock_matching(
        self, dialect: Dialect, bind: Binder, where: str, rest: str, index: str | None = None
    ) -> Op[list[PrimaryKey]]:
        """Lock the free rows that match. `rest` is an ORDER BY and a LIMIT.

        They are found first and then locked by key, so that no other row is locked. If other
        transactions have them all, it looks further on.
        """
        columns, passed = self.key_list(dialect), 0
        source = dialect.using_index(self.name, index) if index else f"{self.name} m"
        query = f"SELECT {columns} FROM {source} WHERE {where} {rest}"
        while found := (yield from bind.fetch(f"{query} OFFSET {passed}")):
            locked = yield from self.select(
                dialect,
                map(tuple, found),
                columns,
                lock="update",
                skip=True,
                where=where,
                bind=bind,
            )
            if locked:
                return list(map(tuple, locked))
            passed, bind.has_one_plan = passed + len(found), False
        return []

    def lock_as(self, dialect: Dialect, key: PrimaryKey, kind: type[S]) -> Op[S | None]:
        """Lock one row, and give the columns that are named like the fields of `kind`."""
        columns = ", ".join(f"m.{field}" for field in kind.__struct_fields__)
        records = yield from self.select(dialect, [key], columns, lock="update")
        return kind(*records[0]) if records else None

    def save(
        self, dialect: Dialect, key: PrimaryKey, values: Struct | Values, /, **sql: str
    ) -> Op[None]:
        """Change one row. `sql` gives more columns, as expressions."""
        bind, plain = Binder(), asdict(values) if isinstance(values, Struct) else values
        return self.update(dialect, [key], {n: bind(one) for n, one in plain.items()} | sql, bind)

    def insert(
        self,
        dialect: Dialect,
        columns: Mapping[str, ValueType],
        rows: Records,
        *,
        sql: Mapping[str, str] | None = None,
        keeps_existing: bool = False,
        can_wait: bool = False,
    ) -> Op[None]:
        """`sql` is for columns that are not a given value as it stands. With `keeps_existing`, a
        row that is already there is only locked."""
        values = {name: f"g.{name}" for name in columns} | dict(sql or {})
        start = f"INSERT INTO {self.name} ({', '.join(values)}) SELECT {', '.join(values.values())}"
        conflict = dialect.upsert(self.name, self.key_columns, {}) if keeps_existing else ""
        for part in _parts(rows, columns):
            bind = Binder(has_one_plan=True, can_wait=can_wait)
            given = dialect.given(bind, columns, part)
            yield bind.statement(f"{start} FROM {given} WHERE TRUE {conflict}")

    def ensure(self, dialect: Dialect, keys: Iterable[PrimaryKey]) -> Op[None]:
        """Insert the rows that are missing, and lock them all."""
        return self.insert(dialect, self.typed_key, sorted(keys), keeps_existing=True)

    def ensure_if_free(self, tx: Tx, rows: Records, **given: ValueType) -> Op[list[PrimaryKey]]:
        """`ensure`, but it leaves out the rows that an open transaction is inserting, and returns
        their keys. Halving finds them. A caller's transaction waits for them instead."""
        dialect, bind, width = tx.dialect, Binder(), len(self.key_columns)
        rows = sorted(map(tuple, rows))
        inserting = self.insert(dialect, {**self.typed_key, **given}, rows, keeps_existing=True)
        if tx.borrowed or not rows:
            yield from inserting
            return []
        keys = [tuple(row[:width]) for row in rows]
        if (yield from dialect.insert_if_free(inserting, bind, self.joined(dialect, bind, keys))):
            return []
        if not (half := len(rows) // 2):
            return keys
        first = yield from self.ensure_if_free(tx, rows[:half], **given)
        return first + (yield from self.ensure_if_free(tx, rows[half:], **given))

    def put(self, dialect: Dialect, values: Values, /, **sql: str) -> Op[None]:
        """Insert one row, or overwrite the named columns of the row with its key."""
        bind = Binder()
        row = {name: bind(value) for name, value in values.items()} | sql
        changes = {name: value for name, value in row.items() if name not in self.key_columns}
        yield bind.statement(
            f"INSERT INTO {self.name} ({', '.join(row)}) VALUES ({', '.join(row.values())}) "
            + dialect.upsert(self.name, self.key_columns, changes)
        )

    def update(
        self,
        dialect: Dialect,
        rows: Records,
        changes: Mapping[str, str],
        bind: Binder | None = None,
        /,
        **given: ValueType,
    ) -> Op[None]:
        bind = bind or Binder()
        update = dialect.update if given else dialect.update_alike
        for part in _parts(rows, given):
            source = self._given(dialect, bind, part, given)
            yield bind.statement(update(source, self.name, self._matches(dialect), changes))

    def delete(self, dialect: Dialect, keys: Iterable[PrimaryKey]) -> Op[None]:
        if ordered := sorted(keys):
            bind = Binder()
            source = self._given(dialect, bind, ordered, {})
            yield bind.statement(dialect.delete(source, self.name, self._matches(dialect)))

    def _given(
        self, dialect: Dialect, bind: Binder, rows: Records, given: Mapping[str, ValueType]
    ) -> str:
        bind.has_one_plan = self.name.startswith("rowq_")
        return dialect.given(bind, {**self._given_key, **given}, rows)

    def _matches(self, dialect: Dialect) -> dict[str, str]:
        values = self.key_values(dialect, [f"g.{name}" for name in self._given_key])
        return dict(zip(self.key_columns, values, strict=True))


def _parts(rows: Records, columns: Mapping[str, ValueType]) -> Iterator[Records]:
    """The rows of each statement. Only text can be too long for one."""
    return split_by_size(rows) if "text" in columns.values() else filter(None, [rows])


def split_by_size(rows: Records) -> Iterator[Records]:
    texts = filter(str.__instancecheck__, chain.from_iterable(rows))
    if rows and sum(map(len, texts)) <= STATEMENT_CHARS:  # Nearly always, and quickly told.
        yield rows
        return
    start = size = 0
    for index, row in enumerate(rows):
        row_size = sum([len(value) for value in row if type(value) is str])
        if size + row_size > STATEMENT_CHARS and index > start:
            yield rows[start:index]
            start, size = index, 0
        size += row_size
    if start < len(rows):
        yield rows[start:]
