"""Indexes on a payload field of one queue, live and in history.

An index holds a short token of the field, which any JSON value has and equal values share. A search
adds a test of the token to its real test, so the index changes its speed and never its answer.
The database's catalogue is the only record of them, so DDL that was run by hand counts too.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from rowq.model.filters import Indexed, Path, Scalar
from rowq.model.payload import write_json
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.ddl import ddl_of
from rowq.store.dialects.field_tokens import field_tokens_of
from rowq.store.statement import Binder, Op, Tx

# What follows the token lets a page be read in order.
_COLUMNS = {
    "rowq_messages": "{token}, id",
    "rowq_history": "{token}, state, withdrawn, finished_at, history_id",
}
_SIMPLE_NAME = re.compile(r"[A-Za-z0-9_ $-]{1,64}")
_LOCK_SECONDS = 1


def can_index(path: Path) -> bool:
    """These names are written into DDL, and mean the same in every database's JSON paths."""
    return all(map(_SIMPLE_NAME.fullmatch, path))


@dataclass(frozen=True)
class FieldIndex:
    table: str
    queue: str
    path: Path

    @property
    def name(self) -> str:
        """Also that of its virtual column, on MySQL and MariaDB."""
        hint = re.sub(r"\W", "_", "_".join(self.path).lower())[:24]
        digest = hashlib.sha256(write_json([self.queue, self.path]).encode()).hexdigest()
        return f"{self.table}_by_{hint}_{digest[:12]}"

    def creation(self, dialect: Dialect) -> list[str]:
        return ddl_of(dialect).script([add for add, _ in self.parts(dialect).values()])

    def removal(self, dialect: Dialect) -> list[str]:
        return ddl_of(dialect).script([drop for _, drop in reversed(self.parts(dialect).values())])

    def parts(self, dialect: Dialect) -> dict[str, tuple[str, str]]:
        """The statements that add and drop each part, by its name in the catalogue."""
        ddl, tokens, table, name = ddl_of(dialect), field_tokens_of(dialect), self.table, self.name
        parts, where = {}, None
        if column := tokens.virtual_column(self.queue, self.path):
            # Apart from the index, since one statement would copy the table and block its writers.
            [adding], token = ddl.add_columns(table, [f"{name} {column}"]), name
            parts[f"{table}.{name}"] = adding, f"ALTER TABLE {table} DROP COLUMN {name}"
        else:
            token = f"({tokens.token('payload', self.path)})"
            where = tokens.is_of_queue("queue", self.queue)
        columns = _COLUMNS[table].format(token=token)
        building = ddl.create_index(table, name, columns, where, online=True)
        return parts | {name: (building, ddl.drop_index(table, name, online=True))}


def usable(tx: Tx, queue: str, paths: Iterable[Path]) -> Op[list[FieldIndex]]:
    present = yield from ddl_of(tx.dialect).index_names()
    return [index for path in paths for index in indexes_on(queue, path) if index.name in present]


def indexes_on(queue: str, path: Path) -> list[FieldIndex]:
    return [FieldIndex(table, queue, path) for table in _COLUMNS]


def create(tx: Tx, index: FieldIndex) -> Op[bool]:
    """Run this outside a transaction, except on SQLite. It finishes an interrupted run."""
    ddl = ddl_of(tx.dialect)
    present = yield from ddl.catalogue()
    for name, (adding, dropping) in index.parts(tx.dialect).items():
        if name not in present:
            for statement in [dropping] * ddl.leaves_broken_indexes + [adding]:
                yield from ddl.alter_online(statement, _LOCK_SECONDS)
    return index.name not in present


def drop(tx: Tx, index: FieldIndex) -> Op[bool]:
    ddl = ddl_of(tx.dialect)
    present = yield from ddl.catalogue()
    for name, (_, dropping) in reversed(index.parts(tx.dialect).items()):
        if name in present or ddl.leaves_broken_indexes:
            yield from ddl.alter_online(dropping, _LOCK_SECONDS)
    return index.name in present


def compile_indexed(dialect: Dialect, bind: Binder, table: str, test: Indexed) -> str:
    """True of no other queue's rows, since the index holds none."""
    tokens = field_tokens_of(dialect)
    if (others := tokens.other_tokens(test.values)) is None:
        return f"m.queue = {bind(test.queue)}"
    values = [write_json(one) for one in test.values if not _is_also_text(one, test.values)]
    own = [tokens.token(dialect.typed(bind(value), "text"), ()) for value in values]
    wanted = ", ".join(own + others)
    if tokens.virtual_column(test.queue, test.path):
        return f"m.{FieldIndex(table, test.queue, test.path).name} IN ({wanted})"
    # Spelled as in the index, so that the planner can tell that the partial index applies.
    return (
        f"({tokens.is_of_queue('m.queue', test.queue)} "
        f"AND {tokens.token('m.payload', test.path)} IN ({wanted}))"
    )


def _is_also_text(value: Scalar, values: Iterable[Scalar]) -> bool:
    """A person's 7 is searched for as 7 and as "7", which share a token. Leaving one out lets the
    index give the rows in order."""
    is_exact = isinstance(value, int) and abs(value) < 10**15
    return is_exact and write_json(value) in values
