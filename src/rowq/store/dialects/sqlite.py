"""SQLite."""

import re
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from rowq.model.filters import Comparison, Path, Scalar
from rowq.model.payload import write_json
from rowq.store.dialects.base import (
    Columns,
    Dialect,
    UserColumn,
    ValueType,
    assignments,
    both_cases,
)
from rowq.store.statement import Binder, Op

_FORMAT = "'%Y-%m-%d %H:%M:%f'"
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_ $-]+")


class SQLite(Dialect):
    """Times are UTC text to the millisecond, as SQLite's own date functions write them."""

    name = family = "sqlite"
    now = f"strftime({_FORMAT}, 'now')"
    begin = ("BEGIN IMMEDIATE",)
    version_query = "SELECT sqlite_version()"
    oldest_version = (3, 35)

    single_writer = True
    can_match_binary_keys = False
    keeps_times_as_written = True

    def micros(self, time: str) -> str:
        if sqlite3.sqlite_version_info < (3, 40):
            # These versions read "01.001" as 1.000999… seconds and cut that to 1.000. One more
            # digit puts the time safely inside its millisecond.
            time = f"strftime({_FORMAT}, {time}) || '4'"
        return f"(CAST(round((julianday({time}) - 2440587.5) * 86400000) AS INTEGER) * 1000)"

    def moment(self, micros: str) -> str:
        return f"strftime({_FORMAT}, {micros} / 1e6, 'unixepoch')"

    def after(self, micros: str) -> str:
        return f"strftime({_FORMAT}, julianday('now') + {micros} / 864e8)"

    def contains_in_any_case(self, bind: Binder, text: str, part: str) -> str:
        letters = (both_cases(one) or (f"[{one}]" if one in "*?[" else one) for one in part)
        pattern = f"*{''.join(letters)}*"
        return f"{text} GLOB {bind(pattern)}"

    def byte_length(self, text: str) -> str:
        return f"length(CAST({text} AS BLOB))"

    def given(
        self, bind: Binder, columns: Mapping[str, ValueType], rows: Sequence[Sequence[Any]]
    ) -> str:
        if len(columns) == 1:
            values, rows = f"value AS {next(iter(columns))}", [row[0] for row in rows]
        else:
            values = ", ".join(
                f"json_extract(value, '$[{index}]') AS {name}" for index, name in enumerate(columns)
            )
        return f"(SELECT {values} FROM json_each({bind(write_json(rows))})) g"

    def json_exists(self, bind: Binder, document: str, path: Path) -> str:
        return f"{self._field(bind, document, path)[0]} IS NOT NULL"

    def json_compare(
        self, bind: Binder, document: str, path: Path, comparison: Comparison, value: Scalar
    ) -> str:
        field_type, field = self._field(bind, document, path)
        if value is None or isinstance(value, bool):
            return f"{field_type} = '{write_json(value)}'"
        types = "'text'" if isinstance(value, str) else "'integer', 'real'"
        # Both sides pass through one parser, which may round a decimal unlike Python's.
        operand = f"json_extract({bind(write_json(value))}, '$')"
        return f"({field} {comparison} {operand} AND {field_type} IN ({types}))"

    def _field(self, bind: Binder, document: str, path: Path) -> tuple[str, str]:
        """The field's JSON type and its value."""
        if all(map(_PLAIN_NAME.fullmatch, path)):
            where = bind("$" + "".join(f'."{step}"' for step in path))
            return f"json_type({document}, {where})", f"json_extract({document}, {where})"
        # A path cannot hold a quote, and before 3.45 misses names that were written with escapes.
        tables, tests = [], []
        for depth, step in enumerate(path):
            tables.append(f"json_each({document}) j{depth}")
            tests.append(f"j{depth}.key = {bind(step)}")
            document = f"CASE j{depth}.type WHEN 'object' THEN j{depth}.value END"
        walk = f"FROM {', '.join(tables)} WHERE {' AND '.join(tests)}"
        last = f"j{len(path) - 1}"
        return f"(SELECT {last}.type {walk})", f"(SELECT {last}.value {walk})"

    def exact_text(self, expression: str) -> str:
        return f"CAST({expression} AS TEXT) COLLATE BINARY"

    def using_index(self, table: str, index: str, alias: str = "m") -> str:
        return f"{table} {alias} INDEXED BY {index}"

    def join(self, given: str, table: str, keys: Columns) -> str:
        return f"{given} CROSS JOIN {table} m ON {self.on(keys)}"

    def update_alike(self, given: str, table: str, keys: Columns, changes: Columns) -> str:
        # UPDATE … FROM would first copy every row's new values to a temporary table.
        return f"UPDATE {table} AS m SET {assignments(changes)} WHERE {_among(given, keys)}"

    def delete(self, given: str, table: str, keys: Columns) -> str:
        return f"DELETE FROM {table} WHERE {_among(given, keys)}"

    def describe(self, table: str) -> Op[list[UserColumn]]:
        bind = Binder()
        rows = yield from bind.fetch(
            f"SELECT name, lower(type), nullif(pk, 0) FROM pragma_table_info({bind(table)})"
        )
        return [UserColumn(*row) for row in rows]


def _among(given: str, keys: Columns) -> str:
    return f"({', '.join(keys)}) IN (SELECT {', '.join(keys.values())} FROM {given})"
