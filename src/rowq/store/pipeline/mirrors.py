"""A mirror's side in the database: the triggers on a user's table, and reads of that table.

The triggers note only the primary key of each row that changes, in `rowq_changes`. The row is read
later, as it then stands. So a large row cannot fail the application's write, and a new column needs
no new trigger. A change that names no row asks for a copy of the whole table.

Keys and values leave the database as text that no session's settings affect, so a deleted row's key
is read exactly as a stored one is.
"""

import hashlib
import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief, check_name
from rowq.model.time import to_moment
from rowq.store.dialects.base import Dialect, UserColumn
from rowq.store.dialects.ddl import ddl_of
from rowq.store.layouts.attached import UserTable
from rowq.store.statement import Binder, Op, Statement, Tx
from rowq.store.table import PrimaryKey, Records, Table

MIRRORS = Table("rowq_mirrors", name="name")
CHANGES = Table("rowq_changes", id="int")

_LOCK_SECONDS = 2
_ROWS = {"insert": ("NEW",), "update": ("OLD", "NEW"), "delete": ("OLD",)}
# The lake's type for each of the database's, by the first pattern that matches. None is a refusal.
_DECIMAL = r"(?:numeric|decimal)\((\d+),(\d+)\)"
_TYPES: dict[str, dict[str, str | None]] = {
    "postgresql": {
        r".*\[\]": "string",
        "smallint$|integer$": "int",
        "bigint$": "bigint",
        "boolean$": "boolean",
        "real$": "float",
        "double precision": "double",
        "date$": "date",
        "timestamp.* with time zone": "timestamp",
        "timestamp.* without time zone": "timestamp_ntz",
        "bytea$": "binary",
        "": "string",
    },
    "mysql": {
        r"bigint.*unsigned|bit\b": "decimal(20,0)",
        r"bigint|int\b.*unsigned": "bigint",
        r"(tiny|small|medium)?int\b|year": "int",
        "float": "float",
        "double": "double",
        "datetime": "timestamp_ntz",
        "timestamp": "timestamp",
        "date": "date",
        r"(var)?binary|\w*blob": "binary",
        r"(var)?char|\w*text|enum|set|json|time|decimal|uuid|inet": "string",
    },
    # SQLite keeps a DECIMAL as a double, whatever its declared digits.
    "sqlite": {
        "bool": "boolean",
        "datetime|timestamp": "timestamp_ntz",
        "date": "date",
        r"(\w+ )*(tiny|small|medium|big)?int(eger|\d)?\b": "bigint",
        "real|float|double|numeric|decimal": "double",
        r"blob|(var)?binary": "binary",
        "$|any": None,
        "": "string",
    },
}
# Their text depends on the session, or they sort in another order than they compare.
_NO_KEYS = re.compile(r"(real|float|double|interval|money|enum|set|bit)\b|.*\[\]")


class MirrorInfo(NamedTuple):
    name: str  # The table's.
    location: str | None  # None, like `seen_at`, if it has never run.
    seen_at: datetime | None
    backlog: int  # Changes that have yet to reach the lake.
    oldest_age: float | None  # In seconds.


class MirroredColumn(NamedTuple):
    name: str
    type: str  # As the database spells it.
    kind: str  # As Spark does.


class _Rows(UserTable):
    def key_values(self, dialect: Dialect, values: Sequence[str]) -> list[str]:
        """MariaDB would compare a decimal with text as two doubles."""
        pairs = zip(super().key_values(dialect, values), self.key, strict=True)
        return [
            f"CAST({value} AS {column.type})" if column.type.startswith("decimal(") else value
            for value, column in pairs
        ]


class MirroredTable(NamedTuple):
    name: str
    columns: list[MirroredColumn]  # Those that the lake gets, in the table's order.
    key: list[MirroredColumn]
    rows: UserTable

    @property
    def trigger(self) -> str:
        """What the names of its triggers start with. Another primary key needs other triggers."""
        return f"{_prefix(self.name)}{_digest([column[:2] for column in self.key])}"


def describe(tx: Tx, name: str, chosen: Sequence[str] | None) -> Op[MirroredTable]:
    """Refuses a table that could not be kept equal."""
    dialect, name = tx.dialect, check_name(name, "The table's name")
    if name.startswith("rowq_") or "\\" in name:
        raise InvalidInput(f"{brief(name)} is one of rowq's own tables, or has a \\ in its name.")
    if not (found := (yield from dialect.describe(name))):
        raise InvalidInput(f"There is no table named {brief(name)}.")
    if all(column.key_position is None for column in found):
        raise InvalidInput(f"The table {brief(name)} has no primary key. Add one to mirror it.")
    if unknown := set(chosen or ()) - {column.name for column in found}:
        names = ", ".join(column.name for column in found)
        raise InvalidInput(f"{brief(name)} has no column {brief(min(unknown))}. It has {names}.")
    found = [
        one for one in found if not chosen or one.name in chosen or one.key_position is not None
    ]
    exact = (yield from _exact_types(dialect, name)) if dialect.family == "postgresql" else {}
    columns = {
        one.name: _mirrored(dialect, name, one._replace(type=exact.get(one.name, one.type)))
        for one in found
    }
    if dialect.family == "mysql":
        yield from _refuse_cascades(name, list(columns))
    # MySQL's greatest keys would not fit the BIGINT in which whole numbers travel.
    decimals = {one.name: one.kind for one in columns.values() if one.kind.startswith("decimal")}
    rows = _Rows(
        dialect, name, [one._replace(type=decimals.get(one.name, one.type)) for one in found]
    )
    return MirroredTable(name, [*columns.values()], [columns[one.name] for one in rows.key], rows)


def _exact_types(dialect: Dialect, table: str) -> Op[dict[str, str]]:
    """With their digits, and a domain as the type under it."""
    bind = Binder()
    records = yield from bind.fetch(
        "SELECT a.attname::text, CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, "
        "t.typtypmod) ELSE format_type(a.atttypid, a.atttypmod) END FROM pg_attribute a JOIN "
        f"pg_type t ON t.oid = a.atttypid WHERE a.attrelid = {_oid(dialect, bind, table)}"
    )
    return {name: kind for name, kind in records}  # noqa: C416


def _oid(dialect: Dialect, bind: Binder, table: str) -> str:
    return f"to_regclass({bind(dialect.quote(table))}::text)"


def _mirrored(dialect: Dialect, table: str, column: UserColumn) -> MirroredColumn:
    types = _TYPES[dialect.family].items()
    kind = next((kind for names, kind in types if re.match(names, column.type)), None)
    digits = re.match(rf"{_DECIMAL}(?!\[)", column.type)
    if digits and kind == "string" and int(digits[2]) <= int(digits[1]) <= 38:
        kind = f"decimal({digits[1]},{digits[2]})"
    what = f"The column {brief(column.name)} of {brief(table)} is {column.type or 'of no type'}"
    is_key = column.key_position is not None
    if is_key and (
        kind in (None, "double")
        or _NO_KEYS.match(column.type)
        or (kind == "binary" and not dialect.can_match_binary_keys)
    ):
        raise InvalidInput(f"{what}, by which a mirror cannot find rows. Use another primary key.")
    if kind is None:
        raise InvalidInput(f"{what}, which a mirror cannot carry. Leave it out with --columns.")
    return MirroredColumn(column.name, column.type, kind)


def _refuse_cascades(table: str, columns: Sequence[str]) -> Op[None]:
    bind = Binder()
    rules = yield from bind.fetch(
        "SELECT r.constraint_name, k.column_name, r.delete_rule, r.update_rule "
        "FROM information_schema.referential_constraints r "
        "JOIN information_schema.key_column_usage k ON k.constraint_name = r.constraint_name "
        f"WHERE r.constraint_schema = DATABASE() AND r.table_name = {bind(table)} "
        f"AND k.table_schema = DATABASE() AND k.table_name = {bind(table)}"
    )
    for name, column, on_delete, on_update in rules:
        changes = not {on_delete, on_update} <= {"RESTRICT", "NO ACTION"}
        if on_delete == "CASCADE" or (changes and column in columns):
            raise InvalidInput(
                f"The foreign key {brief(name)} of {brief(table)} cascades or sets null, and on "
                "this server that fires no trigger. Make it RESTRICT, and have the application "
                "change those rows."
            )


def _text(dialect: Dialect, row: str, column: MirroredColumn) -> str:
    value, kind = f"{row}.{dialect.quote(column.name)}", column.kind
    if dialect.family == "postgresql":
        if kind == "timestamp":
            return f"((to_jsonb({value} AT TIME ZONE 'UTC') #>> '{{}}') || 'Z')"
        if kind == "binary":
            return f"(chr(92) || 'x' || encode({value}, 'hex'))"
        is_json = kind in ("date", "timestamp_ntz") or column.type.endswith("[]")
        return f"(to_jsonb({value}) #>> '{{}}')" if is_json else f"{value}::text"
    if kind == "binary":
        return f"CASE WHEN {value} IS NOT NULL THEN hex({value}) END"
    if dialect.family == "sqlite":  # As text, a double would keep only 15 of its digits.
        return value if kind == "double" else f"CAST({value} AS TEXT)"
    if kind == "timestamp" and row != "m":  # A trigger runs in the application's time zone.
        value = dialect.moment(f"(UNIX_TIMESTAMP({value}) * 1000000)")
    elif kind == "float" or column.type.startswith("bit"):
        value = f"({value} + {'0e0' if kind == 'float' else '0'})"
    return f"CAST({value} AS CHAR CHARACTER SET utf8mb4)"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


def _prefix(table: str) -> str:
    return f"rowq_mirror_{_digest(table)}_"


def installation(tx: Tx, table: MirroredTable) -> Op[list[str]]:
    """The statements that make the triggers, and then ask for a copy."""
    dialect, trigger, target = tx.dialect, table.trigger, table.rows.name
    is_postgresql, changes = dialect.family == "postgresql", CHANGES.name
    if is_postgresql:
        [(schema,)] = yield from Binder().fetch(
            "SELECT relnamespace::regnamespace::text FROM pg_class "
            "WHERE relname = 'rowq_changes' AND pg_table_is_visible(oid)"
        )
        changes = f"{schema}.{changes}"
    name = "'" + table.name.replace("'", "''") + "'"
    array = "json_build_array" if is_postgresql else "json_array"
    notes = {
        event: f"INSERT INTO {changes} (mirror, row_keys) VALUES ({name}, {array}("
        + ", ".join(_text(dialect, row, column) for row in rows for column in table.key)
        + "))"
        for event, rows in _ROWS.items()
    }
    copy = f"INSERT INTO {changes} (mirror, names_rows) VALUES ({name}, 0)"
    if not is_postgresql:
        body = "BEGIN {}; END" if dialect.family == "sqlite" else "{}"
        triggers = [
            f"CREATE TRIGGER {trigger}_{event} AFTER {event.upper()} ON {target} FOR EACH ROW\n  "
            + body.format(note)
            for event, note in notes.items()
        ]
        return [*triggers, copy]
    cases = "".join(f"  WHEN '{event.upper()}' THEN {note};\n" for event, note in notes.items())
    function = f"{schema}.{trigger}()"
    # With its owner's rights, so that the application needs none on rowq's tables.
    return [
        f"CREATE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER\n"
        f"SET search_path = pg_catalog, pg_temp AS ${trigger}$ BEGIN CASE TG_OP\n"
        f"{cases}  ELSE {copy};\nEND CASE; RETURN NULL; END ${trigger}$",
        f"CREATE TRIGGER {trigger}_rows AFTER INSERT OR UPDATE OR DELETE ON {target}\n"
        f"  FOR EACH ROW EXECUTE FUNCTION {function}",
        f"CREATE TRIGGER {trigger}_truncate AFTER TRUNCATE ON {target} EXECUTE FUNCTION {function}",
        # Or logical replication, and a restore, would write without them.
        f"ALTER TABLE {target} ENABLE ALWAYS TRIGGER {trigger}_rows,\n"
        f"  ENABLE ALWAYS TRIGGER {trigger}_truncate",
        copy,
    ]


def is_installed(tx: Tx, table: MirroredTable) -> Op[bool]:
    bind, family = Binder(), tx.dialect.family
    if family == "postgresql":
        here = f"tgrelid = {_oid(tx.dialect, bind, table.name)} AND tgenabled <> 'D'"
        found = yield from bind.fetch(f"SELECT tgname::text FROM pg_trigger WHERE {here}")
    else:
        found = [one for one in (yield from _triggers(tx)) if one[1].lower() == table.name.lower()]
    events = ("rows", "truncate") if family == "postgresql" else _ROWS
    return {f"{table.trigger}_{event}" for event in events} <= {one[0] for one in found}


def _triggers(tx: Tx) -> Op[Records]:
    """Each one's name and its table's. On PostgreSQL a trigger goes with its function."""
    return Binder().fetch(
        {
            "sqlite": "SELECT name, tbl_name FROM sqlite_master WHERE type = 'trigger'",
            "mysql": "SELECT trigger_name, event_object_table FROM information_schema.triggers "
            "WHERE trigger_schema = DATABASE()",
            "postgresql": "SELECT proname::text, oid::regprocedure::text FROM pg_proc "
            "WHERE starts_with(proname, 'rowq_mirror_') AND pronamespace = (SELECT relnamespace "
            "FROM pg_class c WHERE relname = 'rowq_changes' AND pg_table_is_visible(c.oid))",
        }[tx.dialect.family]
    )


def install(tx: Tx, table: MirroredTable) -> Op[None]:
    yield from _change_tables(tx, (yield from installation(tx, table)))


def uninstall(tx: Tx, name: str) -> Op[bool]:
    """Drop a mirror's triggers, wherever they are by now. False if it has none."""
    drop = "FUNCTION {1} CASCADE" if tx.dialect.family == "postgresql" else "TRIGGER {0}"
    found = [one for one in (yield from _triggers(tx)) if one[0].startswith(_prefix(name))]
    yield from _change_tables(tx, [f"DROP {drop.format(*one)}" for one in found])
    return bool(found)


def _change_tables(tx: Tx, statements: Sequence[str]) -> Op[None]:
    def each() -> Op[None]:
        for statement in statements:
            yield Statement(statement)

    return ddl_of(tx.dialect).changing(each(), _LOCK_SECONDS)


def report_in(tx: Tx, name: str, location: str, is_start: bool = False) -> Op[None]:
    """Note that the mirror runs. Its changes can go to only one place."""
    if is_start:
        yield from MIRRORS.ensure(tx.dialect, [(name,)])
    found = yield from MIRRORS.select(tx.dialect, [(name,)], "m.location", lock="update")
    if not found:
        raise InvalidInput(f"The mirror of {brief(name)} was dropped while it ran.")
    if found[0][0] not in (None, location):
        raise InvalidInput(
            f"{brief(name)} is mirrored to {found[0][0]}, and a table has one mirror. Name that "
            "folder, or start afresh after `rowq pipeline mirror TABLE --drop`."
        )
    bind = Binder()
    changes = {"location": bind(location), "seen_at": tx.dialect.now}
    yield from MIRRORS.update(tx.dialect, [(name,)], changes, bind)


def forget(tx: Tx, name: str) -> Op[bool]:
    found = yield from MIRRORS.existing(tx.dialect, [(name,)])
    yield from MIRRORS.delete(tx.dialect, found)
    return bool(found)


def ask_for_copy(tx: Tx, name: str) -> Op[None]:
    """Not for a mirror that was dropped, since its request would wait for ever."""
    bind = Binder()
    yield bind.statement(
        "INSERT INTO rowq_changes (mirror, names_rows) "
        f"SELECT name, 0 FROM rowq_mirrors WHERE name = {bind(name)}"
    )


def first_changes(tx: Tx, name: str, most: int) -> Op[Records]:
    """Each one's id, and its keys' values in one JSON array. Requests for a copy come first."""
    bind = Binder()
    return bind.fetch(
        f"SELECT id, row_keys FROM rowq_changes WHERE mirror = {bind(name)} "
        f"ORDER BY names_rows, id LIMIT {int(most)}"
    )


def remove_changes(tx: Tx, changes: Records) -> Op[None]:
    return CHANGES.delete(tx.dialect, [(id_,) for id_, _ in changes])


def counts(tx: Tx, table: MirroredTable) -> Op[tuple[int, int]]:
    """The table's rows and the waiting changes, at one moment."""
    bind = Binder()
    [(rows, changes)] = yield from bind.fetch(
        f"SELECT (SELECT COUNT(*) FROM {table.rows.name}), "
        f"(SELECT COUNT(*) FROM rowq_changes WHERE mirror = {bind(table.name)})"
    )
    return int(rows), int(changes)


def listing(tx: Tx) -> Op[list[MirrorInfo]]:
    """Also those that have only triggers, which someone made from `--sql`."""
    micros = tx.dialect.micros
    records = yield from Binder().fetch(
        f"SELECT name, MAX(location), MAX(seen), SUM(backlog), {micros(tx.dialect.now)} - MIN(at) "
        f"FROM (SELECT name, location, {micros('seen_at')} AS seen, 0 AS backlog, NULL AS at "
        "FROM rowq_mirrors UNION ALL SELECT mirror, NULL, NULL, COUNT(*), "
        f"{micros('MIN(noted_at)')} FROM rowq_changes GROUP BY mirror) parts "
        "GROUP BY name ORDER BY name"
    )
    return [
        MirrorInfo(
            name,
            location,
            None if seen is None else to_moment(seen),
            int(backlog),
            None if age is None else max(int(age), 0) / 1e6,
        )
        for name, location, seen, backlog, age in records
    ]


def rows_by_key(tx: Tx, table: MirroredTable, keys: Sequence[PrimaryKey]) -> Op[Records]:
    """Here and below, a key is the text of each of its values."""
    yield from _read_in_utc(tx)
    typed = [_typed(table, key) for key in keys]
    return (yield from table.rows.select(tx.dialect, typed, _texts(tx, table.columns)))


def rows_between(
    tx: Tx, table: MirroredTable, after: PrimaryKey | None, last: PrimaryKey | None, most: int
) -> Op[Records]:
    """The first rows beyond one key, as far as another."""
    bind = Binder()
    # In the WHERE clause, PostgreSQL would go on past it to the table's end.
    is_past = "FALSE" if last is None else _beyond(tx, bind, table, last)
    select = f"{_texts(tx, table.columns)}, {is_past}"
    records = yield from _in_order(tx, bind, table, select, after, f"LIMIT {int(most)}")
    return [record[:-1] for record in records if not record[-1]]


def key_ahead(
    tx: Tx, table: MirroredTable, after: PrimaryKey | None, rows: int
) -> Op[PrimaryKey | None]:
    ending = f"LIMIT 1 OFFSET {int(rows) - 1}"
    records = yield from _in_order(tx, Binder(), table, _texts(tx, table.key), after, ending)
    return tuple(records[0]) if records else None


def _in_order(
    tx: Tx, bind: Binder, table: MirroredTable, select: str, after: PrimaryKey | None, ending: str
) -> Op[Records]:
    yield from _read_in_utc(tx)
    where = "TRUE" if after is None else _beyond(tx, bind, table, after)
    order = ", ".join(f"m.{name}" for name in table.rows.key_columns)
    query = f"SELECT {select} FROM {table.rows.name} m WHERE {where} ORDER BY {order} {ending}"
    return (yield from bind.fetch(query))


def _beyond(tx: Tx, bind: Binder, table: MirroredTable, key: PrimaryKey) -> str:
    values = table.rows.bind_key(tx.dialect, bind, _typed(table, key))
    return tx.dialect.beyond([f"m.{name}" for name in table.rows.key_columns], values)


def _texts(tx: Tx, columns: Sequence[MirroredColumn]) -> str:
    return ", ".join(_text(tx.dialect, "m", column) for column in columns)


def _typed(table: MirroredTable, key: PrimaryKey) -> PrimaryKey:
    pairs = zip(key, table.rows.key_types, strict=True)
    return tuple(int(text) if kind == "int" else text for text, kind in pairs)


def _read_in_utc(tx: Tx) -> Op[None]:
    """The connection is the mirror's own, and rowq's SQL does not depend on its time zone."""
    if tx.dialect.family == "mysql":
        yield Statement("SET time_zone = '+00:00'")
