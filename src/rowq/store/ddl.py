"""Describes a table once, and writes its DDL for each dialect. Every statement can be repeated."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rowq.store.dialects.base import Dialect


class Index(NamedTuple):
    columns: str
    only_where: str | None = None  # Where there are no partial indexes, it covers every row.


@dataclass(frozen=True)
class TableDefinition:
    name: str
    columns: dict[str, str]  # A key of `Dialect.types`, then any constraints; NOW is the time.
    primary_key: str | None = None
    indexes: dict[str, Index] = field(default_factory=dict)
    checks: dict[str, str | None] = field(default_factory=dict)

    def statements(self, dialect: Dialect) -> list[str]:
        lines = [column_ddl(dialect, name, spec) for name, spec in self.columns.items()]
        if self.primary_key:
            lines.append(f"PRIMARY KEY ({self.primary_key})")
        lines += [
            f"CONSTRAINT {self.name}_{name} CHECK ({test})"
            for name, test in self.checks.items()
            if test
        ]
        separate = []
        for name, (columns, only_where) in self.indexes.items():
            if dialect.has_partial_indexes:
                where = f" WHERE {only_where}" if only_where else ""
                separate.append(
                    f"CREATE INDEX IF NOT EXISTS {self.name}_{name} "
                    f"ON {self.name} ({columns}){where}"
                )
            else:  # MySQL has no CREATE INDEX IF NOT EXISTS either.
                lines.append(f"INDEX {self.name}_{name} ({columns})")
        body = ",\n    ".join(lines)
        create = f"CREATE TABLE IF NOT EXISTS {self.name} (\n    {body}\n){dialect.table_options}"
        return [create, *separate]


def column_ddl(dialect: Dialect, name: str, spec: str) -> str:
    kind, _, constraints = spec.partition(" ")
    return f"{name} {dialect.types[kind]} {constraints.replace('NOW', f'({dialect.now})')}".strip()
