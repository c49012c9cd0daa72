"""MySQL, and MariaDB where it differs."""

from collections.abc import Mapping, Sequence
from typing import Any

from rowq.model.errors import DatabaseError
from rowq.model.filters import Comparison, Path, Scalar
from rowq.model.payload import write_json
from rowq.store.dialects.base import Columns, Dialect, Lock, UserColumn, ValueType, assignments
from rowq.store.faults import is_lock_refused
from rowq.store.statement import Binder, Op, Statement

_EPOCH = "TIMESTAMP '1970-01-01 00:00:00.000000'"
_HARMFUL_MODES = frozenset(
    {"ORACLE", "MAXDB", "EMPTY_STRING_IS_NULL", "SIMULTANEOUS_ASSIGNMENT", "HIGH_NOT_PRECEDENCE"}
)
_NO_LIMIT = 2**64 - 1


class MySQL(Dialect):
    name = family = "mysql"
    now = "UTC_TIMESTAMP(6)"
    # There is no timeout for transactions alone, so the session's is shortened meanwhile.
    begin = (
        "SET @rowq_wait_timeout = @@SESSION.wait_timeout, SESSION wait_timeout = {stall}",
        "BEGIN",
    )
    after_transaction = Statement("SET SESSION wait_timeout = @rowq_wait_timeout")
    version_query = "SELECT VERSION()"
    oldest_version: tuple[int, ...] = (8, 0, 21)  # SKIP LOCKED, and nulls in JSON_TABLE.
    collation = "utf8mb4_0900_bin"  # Compares bytes, and counts trailing spaces.
    integer_division = "DIV"

    largest_claim = 1_000  # InnoDB drains no faster in larger transactions.
    has_gap_locks = True

    def __init__(self) -> None:
        self.text_options = f"CHARACTER SET utf8mb4 COLLATE {self.collation}"

    def micros(self, time: str) -> str:
        return f"TIMESTAMPDIFF(MICROSECOND, {_EPOCH}, {time})"

    def moment(self, micros: str) -> str:
        return f"({_EPOCH} + INTERVAL {micros} MICROSECOND)"

    def after(self, micros: str) -> str:
        return f"({self.now} + INTERVAL {micros} MICROSECOND)"

    def byte_length(self, text: str) -> str:
        return f"LENGTH({text})"

    def quote(self, identifier: str) -> str:
        return "`" + identifier.replace("`", "``") + "`"

    def each_value(self, bind: Binder, values: Sequence[Any], kind: ValueType) -> list[str]:
        # The drivers write values into the SQL anyway, and their escaping takes ten times as long.
        if kind == "int":
            return ["NULL" if one is None else f"{one:d}" for one in values]
        return ["NULL" if one is None else f"_utf8mb4 X'{one.encode().hex()}'" for one in values]

    def given(
        self, bind: Binder, columns: Mapping[str, ValueType], rows: Sequence[Sequence[Any]]
    ) -> str:
        types = {
            "int": "BIGINT",
            "name": f"VARCHAR(255) {self.text_options}",
            "text": f"MEDIUMTEXT {self.text_options}",
        }
        values = ", ".join(
            f"{name} {types[value_type]} PATH '$[{index}]'"
            for index, (name, value_type) in enumerate(columns.items())
        )
        return f"JSON_TABLE({bind(write_json(rows))}, '$[*]' COLUMNS ({values})) g"

    lines_format = "array"

    def pack_lines(self, text: str) -> str:
        """A JSON array of strings. Making it in SQL would take MariaDB's REPLACE quadratic time."""
        return write_json(text.split("\n"))

    def lines_of(self, packed: str) -> tuple[str, str]:
        line = f"line MEDIUMTEXT {self.text_options} PATH '$' ERROR ON ERROR"
        return "g.line", f", JSON_TABLE({packed}, '$[*]' COLUMNS ({line})) g"

    def json_exists(self, bind: Binder, document: str, path: Path) -> str:
        return f"{self._field(bind, document, path)} IS NOT NULL"

    def json_compare(
        self, bind: Binder, document: str, path: Path, comparison: Comparison, value: Scalar
    ) -> str:
        field = self._field(bind, document, path)
        if value is None:
            return f"JSON_TYPE({field}) = 'NULL'"
        text = self.exact_text(f"JSON_UNQUOTE({field})")
        if isinstance(value, bool):
            return f"(JSON_TYPE({field}) = 'BOOLEAN' AND {text} = '{write_json(value)}')"
        if isinstance(value, str):
            return f"(JSON_TYPE({field}) = 'STRING' AND {text} {comparison} {bind(value)})"
        return (
            f"CASE WHEN JSON_TYPE({field}) IN ('INTEGER', 'UNSIGNED INTEGER', 'DOUBLE', 'DECIMAL') "
            f"THEN {self._compare_number(bind, field, comparison, value)} END"
        )

    def _compare_number(self, bind: Binder, field: str, comparison: str, value: float) -> str:
        return f"{field} {comparison} CAST({bind(write_json(value))} AS JSON)"

    def _field(self, bind: Binder, document: str, path: Path) -> str:
        return f"JSON_EXTRACT({document}, {bind(_json_path(path))})"

    def exact_text(self, expression: str) -> str:
        return f"CONVERT({expression} USING utf8mb4) COLLATE {self.collation}"

    def as_column_type(self, value: str, column: UserColumn) -> str:
        if "binary" in column.type:
            return f"UNHEX({value})"
        if column.collation is None:
            return value
        charset = column.collation.partition("_")[0]
        return f"CONVERT({value} USING {charset}) COLLATE {column.collation}"

    def beyond(self, columns: Sequence[str], values: Sequence[str]) -> str:
        # The optimiser makes no index range of a row comparison.
        test = f"{columns[-1]} > {values[-1]}"
        for column, value in zip(columns[-2::-1], values[-2::-1], strict=True):
            test = f"({column} > {value} OR ({column} = {value} AND {test}))"
        return test

    def filtered_range(self, columns: str, source: str, test: str, size: int) -> str:
        return f"SELECT {columns} FROM {source} AND {test}"

    def lock(self, lock: Lock, *, skip: bool = False) -> str:
        return f"FOR {'SHARE' if lock == 'share' else 'UPDATE'} OF m{' SKIP LOCKED' * skip}"

    def using_index(self, table: str, index: str, alias: str = "m") -> str:
        return f"{table} {alias} FORCE INDEX ({index})"

    def join(self, given: str, table: str, keys: Columns) -> str:
        # Left to itself the optimiser scans a small table, and waits on each uncommitted send.
        return f"{given} STRAIGHT_JOIN {table} m FORCE INDEX (PRIMARY) ON {self.on(keys)}"

    def update(self, given: str, table: str, keys: Columns, changes: Columns) -> str:
        return f"UPDATE {self.join(given, table, keys)} SET {assignments(changes, 'm.')}"

    def delete(self, given: str, table: str, keys: Columns) -> str:
        return f"DELETE m FROM {self.join(given, table, keys)}"

    def upsert(self, table: str, keys: Sequence[str], changes: Columns) -> str:
        changes = changes or {keys[0]: f"{table}.{keys[0]}"}
        return f"ON DUPLICATE KEY UPDATE {assignments(changes, f'{table}.')}"

    def insert_if_free(self, insert: Op[None], bind: Binder, rows: str) -> Op[bool]:
        try:
            yield bind.statement(f"SELECT 1 FROM {rows} {self.lock('update')} NOWAIT")
        except DatabaseError as error:
            # Under that setting, MariaDB has just rolled back the whole transaction.
            setting = Statement("SELECT @@innodb_rollback_on_timeout")
            if not is_lock_refused(error) or (
                self.name == "mariadb" and (yield setting).rows[0][0]
            ):
                raise
            return False
        yield from insert
        return True

    def insert_with_ids(self, bind: Binder, insert: str, count: int) -> Op[list[int]]:
        # InnoDB reserves the ids of an INSERT … VALUES in one run.
        first = (yield bind.statement(insert)).last_id
        assert first is not None
        if count == 1:
            return [first]
        step = (yield Statement("SELECT @@auto_increment_increment")).rows[0][0]
        return list(range(first, first + count * step, step))

    def describe(self, table: str) -> Op[list[UserColumn]]:
        bind = Binder()
        here = f"table_schema = DATABASE() AND table_name = {bind(table)}"
        keys = yield from bind.fetch(
            "SELECT column_name, seq_in_index FROM information_schema.statistics "
            f"WHERE {here} AND index_name = 'PRIMARY'"
        )
        positions = {name: position for name, position in keys}  # noqa: C416
        rows = yield from bind.fetch(
            "SELECT column_name, CAST(column_type AS CHAR), collation_name "
            f"FROM information_schema.columns WHERE {here} ORDER BY ordinal_position"
        )
        return [UserColumn(name, kind, positions.get(name), by) for name, kind, by in rows]


class MariaDB(MySQL):
    name = "mariadb"
    oldest_version = (10, 6, 9)
    collation = "utf8mb4_nopad_bin"
    reads_faster_as_json = True

    def lock(self, lock: Lock, *, skip: bool = False) -> str:
        return ("LOCK IN SHARE MODE" if lock == "share" else "FOR UPDATE") + " SKIP LOCKED" * skip

    # Here JSON_EXTRACT gives NULL for a value that holds an emoji written as an escaped pair.

    def json_exists(self, bind: Binder, document: str, path: Path) -> str:
        return f"JSON_EXISTS({document}, {bind(_json_path(path))})"

    def json_compare(
        self, bind: Binder, document: str, path: Path, comparison: Comparison, value: Scalar
    ) -> str:
        if not isinstance(value, str):
            return super().json_compare(bind, document, path, comparison, value)
        text = self.exact_text(f"JSON_VALUE({document}, {bind(_json_path(path))})")
        field_type = f"COALESCE(JSON_TYPE({self._field(bind, document, path)}), 'STRING')"
        return f"({text} {comparison} {bind(value)} AND {field_type} = 'STRING')"

    def _compare_number(self, bind: Binder, field: str, comparison: str, value: float) -> str:
        # JSON is text here. Integers are compared as decimals, since a double has only 53 bits.
        return (
            f"CASE WHEN {field} REGEXP '^-?[0-9]{{1,20}}$' "
            f"THEN CAST({field} AS DECIMAL(20)) {comparison} {bind(value)} "
            f"ELSE CAST({field} AS DOUBLE) {comparison} {bind(value)} END"
        )


def mode_switch() -> Op[tuple[Statement, ...]]:
    """A statement that sets this session's harmful modes aside, and one that brings them back.
    None at all if it has no such modes."""
    reading = "SELECT @@sql_mode, @@sql_safe_updates, @@sql_select_limit, @@sql_big_selects LIMIT 1"
    [(text, safe_updates, select_limit, big_selects)] = (yield Statement(reading)).rows
    modes = set((text or "").split(","))
    usual = (",".join(sorted(modes)), int(safe_updates), int(select_limit), int(big_selects))
    plain = (",".join(sorted(modes - _HARMFUL_MODES)), 0, _NO_LIMIT, 1)
    # Under EMPTY_STRING_IS_NULL no modes cannot be written as '', but a comma means the same.
    setting = (
        "SET SESSION sql_mode = ',{}', sql_safe_updates = {}, sql_select_limit = {}, "
        "sql_big_selects = {}"
    )
    if plain == usual:
        return ()
    return Statement(setting.format(*plain)), Statement(setting.format(*usual))


def has_snapshot_checks() -> Op[bool]:
    """Whether this MariaDB has `innodb_snapshot_isolation`, which is on by default from 11.6.2."""
    return bool((yield Statement("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'")).rows)


def without_snapshot_check(text: str) -> str:
    """That setting refuses to lock a row that has changed since the transaction's snapshot, and a
    lease's renewal is such a change. The lease's token already guards rowq's statements, so it is
    turned off for them alone."""
    if text.lstrip("(").startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "WITH")):
        return f"SET STATEMENT innodb_snapshot_isolation = OFF FOR {text}"
    return text


def _json_path(path: Path) -> str:
    return "$" + "".join(f".{write_json(step)}" for step in path)
