"""Things that can be added to a schema. Each can tell from the catalogue whether it is there.

Whoever adds them runs only the statements of those that are missing. So a run can be killed at any
point and started again, and DDL that someone ran by hand counts too.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rowq.store.dialects.base import Dialect
from rowq.store.dialects.ddl import ddl_of
from rowq.store.schema.frozen import version_1
from rowq.store.statement import Op, Statement


class Part(ABC):
    @abstractmethod
    def is_present(self, dialect: Dialect) -> Op[bool]: ...

    @abstractmethod
    def creation(self, dialect: Dialect, *, online: bool) -> str:
        """With `online` it stops no worker for long, and must run outside a transaction."""

    def cleanup(self, dialect: Dialect) -> list[str]:
        """Removes what an interrupted online creation may have left."""
        return []

    def steps(self, dialect: Dialect, *, online: bool) -> list[str]:
        return [*self.cleanup(dialect) * online, self.creation(dialect, online=online)]


@dataclass(frozen=True)
class NewTable(Part):
    name: str
    columns: Mapping[str, str]  # As `Ddl.column` takes them.
    primary_key: str

    def is_present(self, dialect: Dialect) -> Op[bool]:
        return dialect.table_exists(self.name)

    def creation(self, dialect: Dialect, *, online: bool) -> str:
        return ddl_of(dialect).create_table(self.name, self.columns, self.primary_key)


@dataclass(frozen=True)
class NewColumn(Part):
    """Give it no constraint. Older releases leave it NULL, PostgreSQL rewrites the table for a
    domain, and MariaDB blocks writes to add a CHECK."""

    table: str
    name: str
    type: str  # A key of `Ddl.types`, unless `is_literal`.
    is_literal: bool = False
    refuses_bytes: bool = False  # For text that plain SQL sets, and that claims must compare.

    def is_present(self, dialect: Dialect) -> Op[bool]:
        return any(column.name == self.name for column in (yield from dialect.describe(self.table)))

    def creation(self, dialect: Dialect, *, online: bool) -> str:
        sql_type = self.type if self.is_literal else ddl_of(dialect).types[self.type]
        if self.refuses_bytes:
            sql_type += ddl_of(dialect).text_only.format(self.name)
        return f"ALTER TABLE {self.table} ADD COLUMN {self.name} {sql_type}"

    def removal(self, dialect: Dialect) -> str:
        return f"ALTER TABLE {self.table} DROP COLUMN {self.name}"


@dataclass(frozen=True)
class NewIndex(Part):
    table: str
    name: str
    columns: str
    where: str | None = None

    def is_present(self, dialect: Dialect) -> Op[bool]:
        return self.name in (yield from index_names(dialect))

    def creation(self, dialect: Dialect, *, online: bool) -> str:
        ddl = ddl_of(dialect)
        return ddl.create_index(self.table, self.name, self.columns, self.where, online=online)

    def removal(self, dialect: Dialect) -> str:
        return ddl_of(dialect).drop_index(self.table, self.name)

    def cleanup(self, dialect: Dialect) -> list[str]:
        return [self.removal(dialect)] if ddl_of(dialect).leaves_broken_indexes else []


@dataclass(frozen=True)
class Uncompressed(Part):
    """A long text that is written so often that compressing it would cost more than it saves."""

    table: str
    name: str

    def is_present(self, dialect: Dialect) -> Op[bool]:
        if (query := ddl_of(dialect).uncompressed_columns) is None:
            return True
        return (self.table, self.name) in map(tuple, (yield Statement(query)).rows)

    def creation(self, dialect: Dialect, *, online: bool) -> str:
        return f"ALTER TABLE {self.table} ALTER COLUMN {self.name} SET STORAGE EXTERNAL"

    def steps(self, dialect: Dialect, *, online: bool) -> list[str]:
        return super().steps(dialect, online=online) if ddl_of(dialect).uncompressed_columns else []


@dataclass(frozen=True)
class MergedLate(Part):
    """InnoDB tries to merge a page at each delete that leaves it less than half full. A queue
    empties whole pages in order, so those tries fail, and they take a tenth of a drain's time. This
    puts them off until a page is a tenth full. A comment that someone else has set stays."""

    table: str

    def is_present(self, dialect: Dialect) -> Op[bool]:
        if (query := ddl_of(dialect).table_comments) is None:
            return True
        return any(name == self.table and text for name, text in (yield Statement(query)).rows)

    def creation(self, dialect: Dialect, *, online: bool) -> str:
        return f"ALTER TABLE {self.table} COMMENT = 'MERGE_THRESHOLD=10'"

    def steps(self, dialect: Dialect, *, online: bool) -> list[str]:
        return super().steps(dialect, online=online) if ddl_of(dialect).table_comments else []


@dataclass(frozen=True)
class RebuiltIfNew(Part):
    """MySQL writes more slowly to a table that has had columns added, until it is rebuilt. That is
    done only in the migration that creates the table, while it is empty."""

    table: str

    def is_present(self, dialect: Dialect) -> Op[bool]:
        return dialect.table_exists(self.table)

    def creation(self, dialect: Dialect, *, online: bool) -> str:
        return f"ALTER TABLE {self.table} FORCE"

    def steps(self, dialect: Dialect, *, online: bool) -> list[str]:
        return super().steps(dialect, online=online) if ddl_of(dialect).versions_rows else []


@dataclass(frozen=True)
class ViewColumns(Part):
    """Shows new columns of rowq_messages and rowq_history at the end of the view rowq_all.

    The view is written whole, so a later revision repeats the earlier ones' columns, in order.
    """

    columns: tuple[str, ...]

    def is_present(self, dialect: Dialect) -> Op[bool]:
        return {one.name for one in (yield from dialect.describe("rowq_all"))} >= set(self.columns)

    def creation(self, dialect: Dialect, *, online: bool) -> str:
        [view] = [step for step in version_1(dialect) if " rowq_all AS\n" in step]
        added = "".join(f", m.{column}" for column in self.columns)
        return view.replace("\nFROM ", f"{added}\nFROM ")

    def steps(self, dialect: Dialect, *, online: bool) -> list[str]:
        creation = self.creation(dialect, online=online)
        return (
            [creation] if "OR REPLACE" in creation else ["DROP VIEW IF EXISTS rowq_all", creation]
        )


def lacking(dialect: Dialect, parts: Iterable[Part], *, online: bool) -> Op[list[str]]:
    """The statements that add the parts which the database does not have."""
    steps = []
    for part in parts:
        if not (yield from part.is_present(dialect)):
            steps += part.steps(dialect, online=online)
    return steps


def index_names(dialect: Dialect) -> Op[set[str]]:
    return {name for (name,) in (yield Statement(ddl_of(dialect).index_names)).rows}
