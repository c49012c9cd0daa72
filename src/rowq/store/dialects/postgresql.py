"""PostgreSQL."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rowq.model.errors import DatabaseError
from rowq.model.filters import Comparison, Path, Scalar
from rowq.model.payload import write_json
from rowq.store.dialects.base import (
    LONGEST_STALL,
    Columns,
    Dialect,
    Lock,
    UserColumn,
    ValueType,
    assignments,
    both_cases,
)
from rowq.store.faults import is_lock_refused
from rowq.store.statement import Binder, Op, Statement

_LOCKS = {"update": "UPDATE", "renew": "NO KEY UPDATE", "share": "KEY SHARE"}
# A queue's statistics are stale by nature: after a burst into an empty table the planner would sort
# the whole queue for each claim. With seqscan off, a scan that cannot be avoided looks so costly
# that the JIT would compile it. All are LOCAL, so a transaction pooler is left with no state.
_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
_STALL_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = '{stall}s'"


class PostgreSQL(Dialect):
    name = family = "postgresql"
    now = "statement_timestamp()"
    begin = (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; {_BY_INDEX}; "
        f"SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; {_STALL_LIMIT}",
    )
    after_handler = f"; {_BY_INDEX}; {_STALL_LIMIT.format(stall=LONGEST_STALL)}"
    version_query = "SELECT current_setting('server_version')"
    oldest_version = (13,)

    has_notify = True
    has_writable_ctes = True
    error_aborts_transaction = True
    inserts_faster_from_json = True

    def micros(self, time: str) -> str:
        return f"(date_part('epoch', {time}) * 1e6::float8)::bigint"

    def moment(self, micros: str) -> str:
        return f"(timestamptz 'epoch' + {micros}::bigint * interval '1 microsecond')"

    def after(self, micros: str) -> str:
        return f"({self.now} + {micros}::bigint * interval '1 microsecond')"

    def byte_length(self, text: str) -> str:
        return f"octet_length({text})"

    def typed(self, placeholder: str, value_type: ValueType) -> str:
        return f"{placeholder}::{'bigint' if value_type == 'int' else 'text'}"

    def given(
        self, bind: Binder, columns: Mapping[str, ValueType], rows: Sequence[Sequence[Any]]
    ) -> str:
        if len(rows) == 1:  # The planner sees through this, to a lookup by key.
            pairs = zip(rows[0], columns.items(), strict=True)
            only = (f"{self.typed(bind(value), kind)} AS {name}" for value, (name, kind) in pairs)
            return f"(SELECT {', '.join(only)}) g"
        # Each test is always true, but the planner takes it to leave one row, and so probes by key.
        if list(columns.values()) == ["int"]:
            numbers = int_array(bind, [number for (number,) in rows])
            return f"(SELECT e AS {next(iter(columns))} FROM unnest({numbers}) e WHERE e * 0 = 0) g"
        values = ", ".join(
            f"{self.typed(f'(e->>{index})', value_type)} AS {name}"
            for index, (name, value_type) in enumerate(columns.items())
        )
        return (
            f"(SELECT {values} FROM jsonb_array_elements({bind(write_json(rows))}::text::jsonb) e "
            "WHERE jsonb_typeof(e) = 'array') g"
        )

    # A queue that was empty when it was last analysed looks like one row, however it has grown.
    # The next two leave the planner no way to scan it whole, once for each given row.

    def join(self, given: str, table: str, keys: Columns) -> str:
        on = " AND ".join(f"m.{column} = {value}" for column, value in keys.items())
        return f"{given} CROSS JOIN LATERAL (SELECT * FROM {table} m WHERE {on} OFFSET 0) m"

    def probe(self, column: str, value: str) -> str:
        return f"{column} = ANY (ARRAY[{value}])"

    def on(self, keys: Columns) -> str:
        # The planner may leave such a test of a later column out of the lookup, and filter by it.
        (first, value), *others = keys.items()
        return " AND ".join([self.probe(f"m.{first}", value), *(f"m.{c} = {v}" for c, v in others)])

    def json_exists(self, bind: Binder, document: str, path: Path) -> str:
        return f"{self._field(bind, document, path)} IS NOT NULL"

    def json_compare(
        self, bind: Binder, document: str, path: Path, comparison: Comparison, value: Scalar
    ) -> str:
        field = self._field(bind, document, path)
        if comparison != "=" and isinstance(value, str):
            text = self.exact_text(f"({field} #>> '{{}}')")
            return f"(jsonb_typeof({field}) = 'string' AND {text} {comparison} {bind(value)})"
        test = f"{field} {comparison} {bind(write_json(value))}::text::jsonb"
        return test if comparison == "=" else f"(jsonb_typeof({field}) = 'number' AND {test})"

    def _field(self, bind: Binder, document: str, path: Path) -> str:
        return f"({document}::jsonb{''.join(f' -> {bind(step)}::text' for step in path)})"

    def column_value(self, bind: Binder, value: Any, column: UserColumn, is_number: bool) -> str:
        text = self.typed(bind(value if isinstance(value, str) else write_json(value)), "text")
        return f"{text}::numeric" if is_number else self.as_column_type(text, column)

    def readable_time(self, column: str) -> str:
        # Python has no time for `infinity`, and one such row would fail every claim.
        limited = f"LEAST(GREATEST({column}, '0001-01-02'), '9999-12-30')"
        return f"CASE WHEN {column} IS NOT NULL THEN {limited} END"

    def lines_of(self, packed: str) -> tuple[str, str]:
        return f'unnest(string_to_array({packed} COLLATE "C", chr(10)))', ""

    def exact_text(self, expression: str) -> str:
        return f'{expression}::text COLLATE "C"'

    def as_column_type(self, value: str, column: UserColumn) -> str:
        return f"{value}::{column.type}"

    def position(self, text: str, part: str) -> str:
        return f"strpos({text}, {part}::text)"

    def contains_in_any_case(self, bind: Binder, text: str, part: str) -> str:
        pattern = "".join(both_cases(one) or re.escape(one) for one in part)
        return f"{text} ~ {bind(pattern)}::text"

    def lock(self, lock: Lock, *, skip: bool = False) -> str:
        return f"FOR {_LOCKS[lock]} OF m{' SKIP LOCKED' if skip else ''}"

    def delete(self, given: str, table: str, keys: Columns) -> str:
        if len(keys) == 1:
            return f"DELETE FROM {table} m WHERE {_among(given, keys)}"
        return f"DELETE FROM {table} m USING {given} WHERE {self.on(keys)}"

    def update_alike(self, given: str, table: str, keys: Columns, changes: Columns) -> str:
        if len(keys) > 1:
            return self.update(given, table, keys, changes)
        return f"UPDATE {table} AS m SET {assignments(changes)} WHERE {_among(given, keys)}"

    def limit(self, placeholder: str) -> str:
        # A plan for a known limit looks cheaper, so the server would make one for each execution.
        return f"(SELECT {placeholder}::bigint)"

    def earliest(self, time: str, source: str, priority: str, priorities: range) -> str:
        # Given a list of priorities, the planner may read the queue's whole index and filter that.
        first = f"(SELECT {time} {source} AND {priority} = level ORDER BY {time} LIMIT 1)"
        levels = f"generate_series({priorities[0]}, {priorities[-1]}, -1) level"
        return f"SELECT {self.micros('MIN(at)')} FROM (SELECT {first} AS at FROM {levels}) firsts"

    def in_claim_order(
        self, select: str, priority: str, priorities: range, order: str, limit: str, lock: str
    ) -> str:
        probe = f"ORDER BY {order} LIMIT {limit} {lock}"
        if len(priorities) == 1:
            return f"{select} AND {priority} = {priorities[0]} {probe}"
        # No outer sort: it would lock `limit` rows of every priority before giving any.
        return (
            f"SELECT due.* FROM generate_series({priorities[0]}, {priorities[-1]}, -1) level, "
            f"LATERAL ({select} AND {priority} = level {probe}) due LIMIT {limit}"
        )

    def describe(self, table: str) -> Op[list[UserColumn]]:
        bind = Binder()
        if table.startswith("rowq_"):
            found = f"SELECT oid FROM pg_class WHERE relname = {bind(table)} "
            found += "AND pg_table_is_visible(oid)"
        else:
            found = f"to_regclass({bind(self.quote(table))}::text)"
        rows = yield from bind.fetch(
            "SELECT a.attname::text, format_type(a.atttypid, -1), "
            "array_position(i.indkey::int2[], a.attnum) FROM pg_attribute a "
            "LEFT JOIN pg_index i ON i.indrelid = a.attrelid AND i.indisprimary "
            f"WHERE a.attrelid = ({found}) "
            "AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
        )
        return [UserColumn(*row) for row in rows]

    def insert_if_free(self, insert: Op[None], bind: Binder, rows: str) -> Op[bool]:
        yield Statement("SAVEPOINT rowq_insert; SET LOCAL lock_timeout = '5ms'")
        try:
            yield from insert
        except DatabaseError as error:
            if not is_lock_refused(error):
                raise
            yield Statement("ROLLBACK TO rowq_insert; RELEASE rowq_insert")
            return False
        yield Statement("RELEASE rowq_insert; SET LOCAL lock_timeout = DEFAULT", can_wait=True)
        return True

    def insert_with_ids(self, bind: Binder, insert: str, count: int) -> Op[list[int]]:
        bind.has_one_plan = count == 1
        return super().insert_with_ids(bind, insert, count)


def int_array(bind: Binder, numbers: Sequence[int | None]) -> str:
    """As a subquery it is parsed once, and not for each row."""
    return f"(SELECT {bind('{' + write_json(numbers)[1:-1] + '}')}::text::bigint[])::bigint[]"


def _among(given: str, keys: Columns) -> str:
    """For a key of one column. One index scan for all the rows is quicker than a join."""
    [(column, value)] = keys.items()
    return f"m.{column} = ANY (ARRAY(SELECT {value} FROM {given}))"
