"""Works out what a database needs to have the current schema, and does it.

The plan comes from the database's catalogue, so whatever has been done stays done, also if someone
did it by hand. On PostgreSQL and SQLite a migration is one transaction. MySQL and MariaDB commit
each change of a table by itself, and there a migration that was killed goes on where it stopped.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rowq.model.errors import DatabaseError, SchemaError
from rowq.store import workers
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.ddl import ddl_of
from rowq.store.schema import tables
from rowq.store.schema.tables import INDEXES, TABLES, VIEW
from rowq.store.schema.upgrades import UPGRADES, VERSION, Change
from rowq.store.statement import Op, Statement

logger = logging.getLogger("rowq")

LOCK_SECONDS = 4  # How long one try waits for a table. Whoever else wants it waits behind.
PAGE_ROWS = 50_000
PROGRESS_SECONDS = 3.0
# Each kind of process that reports, and the seconds after which its silence means that it is gone.
_REPORTING = {
    "worker": ("rowq_workers", workers.SILENT_SECONDS),
    "stream": ("rowq_streams", 60),
    "export": ("rowq_exports", 60),
    "mirror": ("rowq_mirrors", 60),
}


def installed(dialect: Dialect) -> Op[int]:
    """The latest version whose migration has ended, or 0."""
    if not (yield from dialect.table_exists("rowq_schema")):
        return 0
    rows = (yield Statement("SELECT version, applied_at IS NOT NULL FROM rowq_schema")).rows
    if any(version < 0 for version, _ in rows):  # See store/copying.py.
        raise SchemaError(
            "The database holds a part of a copy that has not ended. Let `rowq copy` finish, or "
            "run it again."
        )
    if (newest := max((version for version, _ in rows), default=0)) > VERSION:
        raise SchemaError(
            f"The database has rowq schema version {newest}, newer than this rowq's "
            f"{VERSION}. Upgrade rowq."
        )
    return max((version for version, has_ended in rows if has_ended), default=0)


def shortfall(dialect: Dialect) -> Op[SchemaError | None]:
    """The error to raise if this release cannot run on the database as it is."""
    version = yield from installed(dialect)
    return None if version == VERSION else not_migrated(version)


def not_migrated(version: int = 0) -> SchemaError:
    if not version:
        return SchemaError(
            "The database has no rowq tables. Run `rowq migrate`, or call broker.migrate()."
        )
    return SchemaError(
        f"The database has rowq schema version {version}, and this rowq needs {VERSION}. Stop "
        "every process of the older rowq, then run `rowq migrate`, or call broker.migrate()."
    )


def missing(dialect: Dialect) -> Op[list[str]]:
    """The tables, columns, indexes and views that the database lacks."""
    present = yield from ddl_of(dialect).catalogue()
    columns = [
        f"{table}.{one}" for table in TABLES if table in present for one in TABLES[table].columns
    ]
    return [name for name in (*TABLES, *columns, *INDEXES, VIEW) if name not in present]


def whole_script(dialect: Dialect) -> list[str]:
    return _script(dialect, list(_changes(dialect, 0, set())))


def pending_script(dialect: Dialect) -> Op[list[str]]:
    """What `migrate` would do, for a person to run in one session."""
    return _script(dialect, (yield from pending(dialect)))


def pending(dialect: Dialect) -> Op[list[Change]]:
    version = yield from installed(dialect)
    return list(_changes(dialect, version, (yield from ddl_of(dialect).catalogue())))


def migrate(dialect: Dialect) -> Op[bool]:
    """Run it in a transaction. Returns whether there was anything to do."""
    ddl = ddl_of(dialect)
    yield from ddl.lock()
    try:
        version = yield from installed(dialect)
        # They check the schema only at their start, and would misread what the upgrade writes.
        if 0 < version < VERSION and (live := (yield from live_processes(dialect))):
            raise SchemaError(
                f"The database cannot be upgraded while an older rowq uses it: {live}"
            )
        changes = list(_changes(dialect, version, (yield from ddl.catalogue())))
        yield from ddl.changing(_apply(dialect, changes), LOCK_SECONDS)
    except GeneratorExit:
        raise
    except BaseException:
        with suppress(DatabaseError):
            yield from ddl.unlock()
        raise
    yield from ddl.unlock()
    return bool(changes)


def empty_tables() -> Op[None]:
    """Delete every row, except those that give the version."""
    for table in sorted(TABLES.keys() - {"rowq_schema"}):
        yield Statement(f"DELETE FROM {table}")


def _changes(dialect: Dialect, version: int, present: set[str]) -> Iterator[Change]:
    ddl = ddl_of(dialect)
    upgrades = [one for number, one in UPGRADES.items() if 0 < version < number]
    if not present:
        yield Change("creating the schema", dialect.schema_creation)
    if upgrades:
        # From this row on, no older process can start.
        yield Change("beginning", [_recording(dialect, "NULL")])
        yield Change("locking", ddl.before_upgrade([t for t in TABLES if t in present]))
    for name, new_name in (pair for upgrade in upgrades for pair in upgrade.renamed.items()):
        if name in present:
            table, _, column = name.partition(".")
            renaming = f"ALTER TABLE {table} RENAME COLUMN {column} TO {new_name}"
            yield Change(f"renaming {name}", [renaming])
            present = present | {f"{table}.{new_name}"}
    for table, spec in TABLES.items():
        if table not in present:
            yield Change(f"creating {table}", tables.table_creation(dialect, table))
        elif added := [one for one in spec.columns if f"{table}.{one}" not in present]:
            definitions = [tables.column_definition(dialect, table, one) for one in added]
            yield Change(f"adding columns to {table}", ddl.add_columns(table, definitions))
    for table in (table for upgrade in upgrades for table in upgrade.rekeyed if table in present):
        yield Change(f"changing the primary key of {table}", _key_change(dialect, table))
    for upgrade in upgrades:
        yield from upgrade.moves(dialect, present)
    for name, (table, columns, where) in INDEXES.items():
        if name not in present:
            yield Change(f"building {name}", [ddl.create_index(table, name, columns, where)])
    if upgrades or VIEW not in present:
        # SQLite cannot replace a view. Nor can it alter a table while a user's view of this one is
        # broken, so it is made again at once.
        dropping = [f"DROP VIEW {VIEW}"] * (dialect.family == "sqlite" and VIEW in present)
        yield Change(f"creating {VIEW}", [*dropping, tables.view_creation(dialect)])
    for name in (name for upgrade in upgrades for name in upgrade.dropped if name in present):
        yield Change(f"dropping {name}", [_removal(dialect, name, present)])
    if upgrades and dialect.name == "mysql":  # Dropping a column alters the types of a view.
        yield Change(f"creating {VIEW} again", [tables.view_creation(dialect)])
    if version < VERSION:
        yield Change("recording the version", [_recording(dialect, dialect.now)])


def _key_change(dialect: Dialect, table: str) -> list[str]:
    """It does no harm if the key is the declared one already."""
    key, columns = TABLES[table]
    if dialect.family != "sqlite":
        old = "PRIMARY KEY" if dialect.family == "mysql" else f"CONSTRAINT {table}_pkey"
        return [f"ALTER TABLE {table} DROP {old}, ADD PRIMARY KEY ({key})"]
    # SQLite must make the table again. Renaming the old one would take users' views along with it.
    names, indexes = ", ".join(columns), [one for one in INDEXES.items() if one[1].table == table]
    return [
        f"CREATE TABLE {table}_copy AS SELECT {names} FROM {table}",
        f"DROP TABLE {table}",
        *tables.table_creation(dialect, table),
        f"INSERT INTO {table} ({names}) SELECT {names} FROM {table}_copy",
        f"DROP TABLE {table}_copy",
        *(ddl_of(dialect).create_index(table, name, *spec[1:]) for name, spec in indexes),
    ]


def _removal(dialect: Dialect, name: str, present: set[str]) -> str:
    table, _, column = name.partition(".")
    if column:
        return f"ALTER TABLE {table} DROP COLUMN {column}"
    if any(one.startswith(f"{name}.") for one in present):
        return f"DROP TABLE {name}"
    # An index's name is its table's and one more word.
    return ddl_of(dialect).drop_index(name.rpartition("_")[0], name)


def _recording(dialect: Dialect, time: str) -> str:
    insert = f"INSERT INTO rowq_schema (version, applied_at) VALUES ({VERSION}, {time})"
    return f"{insert} {dialect.upsert('rowq_schema', ['version'], {'applied_at': time})}"


def _script(dialect: Dialect, changes: Sequence[Change]) -> list[str]:
    return ddl_of(dialect).script([one for change in changes for one in change.statements])


def live_processes(dialect: Dialect) -> Op[str]:
    """Those that have lately reported, and what to do about them. Empty if there are none."""
    live, longest = [], 0
    for kind, (table, seconds) in _REPORTING.items():
        if not (yield from dialect.table_exists(table)):
            continue
        lately = f"seen_at > {dialect.from_now(-seconds)}"
        names = (yield Statement(f"SELECT name FROM {table} WHERE {lately} ORDER BY name")).rows
        live += [f"{kind} {name!r}" for (name,) in names]
        longest = max(longest, seconds * bool(names))
    more = f" and {len(live) - 20:,} more" if len(live) > 20 else ""
    return bool(live) * (
        f"{', '.join(live[:20])}{more}. Stop every rowq process, then try again. A stream, an "
        f"export, a mirror or a killed worker counts for up to {longest} s after its last report."
    )


def _apply(dialect: Dialect, changes: Sequence[Change]) -> Op[None]:
    doing = ""
    with _reporting(lambda: doing):
        for number, (what, statements, paged) in enumerate(changes, 1):
            doing = step = f"step {number} of {len(changes)}, {what}"
            pages = (yield from _pages(paged)) if paged else [""]
            for done, page in enumerate(pages):
                if len(pages) > 1:
                    doing = f"{step}, {done / len(pages):.0%} done"
                for statement in statements:
                    yield Statement(statement + page)
                if dialect.family == "mysql":
                    yield Statement("COMMIT")


def _pages(table: str) -> Op[list[str]]:
    """Tests that divide the table's rows among them."""
    key, pages, after = f"{table}.{TABLES[table].key}", [], "TRUE"
    while ends := (
        yield Statement(
            f"SELECT {key} FROM {table} WHERE {after} ORDER BY {key} LIMIT 1 OFFSET {PAGE_ROWS - 1}"
        )
    ).rows:
        pages.append(f" AND {after} AND {key} <= {ends[0][0]:d}")
        after = f"{key} > {ends[0][0]:d}"
    return [*pages, f" AND {after}"]


@contextmanager
def _reporting(doing: Callable[[], str]) -> Iterator[None]:
    """Says every few seconds what a long migration is doing. A thread does, since one statement
    can take minutes. It logs warnings, which show under every migration tool's default settings."""
    ended, started = threading.Event(), time.monotonic()

    def report() -> None:
        while not ended.wait(PROGRESS_SECONDS):
            logger.warning("Migrating for %.0f s: %s.", time.monotonic() - started, doing())

    threading.Thread(target=report, name="rowq-migration", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
