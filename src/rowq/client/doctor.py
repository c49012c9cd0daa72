"""`rowq doctor` checks the database, its schema, the queues and the streams. It changes nothing."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import psutil

from rowq.client import trouble
from rowq.client.broker import Broker, database_of
from rowq.client.queue import address_of
from rowq.client.trouble import Finding
from rowq.model.errors import DatabaseError, RowqError, SchemaError
from rowq.model.figures import Count, Depth
from rowq.model.flow import run
from rowq.model.row import LIVE_STATES
from rowq.store.connections.database import Database
from rowq.store.connections.pool import Mode
from rowq.store.dialects import diagnostics
from rowq.store.faults import SNAPSHOT_REMEDY
from rowq.store.reads import overview
from rowq.store.schema import migrator
from rowq.store.schema.upgrades import VERSION
from rowq.store.statement import Op

T = TypeVar("T")


_MIB = 1024 * 1024
_ENDINGS_SECONDS, _MOST_ENDINGS = 3_600, 100_000
_MANY_DEAD_ROWS = 10_000
_LONG_HISTORY_LIST = 1_000_000
_LARGE_FILE_BYTES = 256 * _MIB
_SMALLEST_PACKET = 16 * _MIB
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs\d?|cifs|smb\w*|9p|afs|ceph|lustre|.*(ssh|gluster|s3)fs")
_LOSES_COMMITS = "A crash can lose messages whose send had committed."
# A setting, its harmful values, the harm, and the value to give it.
_UNSAFE = (
    ("fsync", ("off",), _LOSES_COMMITS, "on"),
    ("synchronous_commit", ("off",), _LOSES_COMMITS, "on"),
    ("autovacuum", ("off",), "Dead rows pile up and slow every claim.", "on"),
    ("innodb_flush_log_at_trx_commit", ("0", "2"), _LOSES_COMMITS, "1"),
)


def examine(broker: Broker, patience: float) -> Iterator[Finding]:
    """`patience` is the seconds after which a wait or a transaction counts as long."""
    database = database_of(broker)
    path = database.url.database or ""
    if database.family == "sqlite" and "uri" not in database.url.query and not os.path.exists(path):
        remedy = "Check --url, or run `rowq migrate`."
        yield Finding("error", "database", f"{path} does not exist.", remedy)
        return
    try:
        checks = _DatabaseChecks(database, patience)
        own = f"rowq {importlib.metadata.version('rowq')}, Python {platform.python_version()}"
        text = f"{own}, {checks.dialect.name} {checks.version}, at {broker.url}"
        yield Finding("ok", "versions", text)
        yield (schema := checks.schema())
        yield from checks.findings()
        if schema.level == "ok":
            yield from _of_work(broker, database, run(trouble.read_roll(database, patience)))
    except SchemaError as error:
        yield Finding("error", "schema", str(error))
    except DatabaseError as error:
        remedy = "Check the URL and the user's rights, and that the database is up."
        yield Finding("error", "database", str(error), remedy)


def slower_checks(broker: Broker) -> list[Finding]:
    """What is wrong with workflows and with the database itself. The dashboard makes the other
    checks from figures that it has already."""
    database = database_of(broker)
    checks = _DatabaseChecks(database, trouble.PATIENCE_SECONDS)
    workflows = run(trouble.of_workflows(database, run(trouble.read_roll(database))))
    return [one for one in (*workflows, *checks.findings()) if one.level != "ok"]


def _of_work(broker: Broker, database: Database, roll: trouble.Roll) -> Iterator[Finding]:
    yield from trouble.of_workers(roll)
    found = []
    for queue in broker.queues():
        try:
            stats, address = queue.stats(), address_of(queue)
            counts = {state: Count(getattr(stats, state)) for state in (*LIVE_STATES, "dead")}
            depth = Depth(counts, stats.oldest_ready_age, stats.paused)
            counting = partial(overview.endings, seconds=_ENDINGS_SECONDS, entries=_MOST_ENDINGS)
            endings = run(address.read_by_index(counting))
            found += run(trouble.of_queue(address, depth, endings, roll))
        except RowqError as error:
            found.append(trouble.unreadable(queue.name, error))
    stuck = [one for one in (*found, *trouble.of_exports(roll)) if one.check == "streams"]
    fine = "Nothing else is wrong." if stuck else "No work is left waiting."
    yield from [one for one in found if one not in stuck] or [Finding("ok", "queues", fine)]
    yield from run(trouble.of_workflows(database, roll))
    yield from trouble.of_schedules(roll)
    yield from stuck or [Finding("ok", "streams", "None is stuck.")]
    yield from run(trouble.of_mirrors(database, roll))


def _warning_if(is_wrong: bool, check: str, text: str, remedy: str) -> Finding:
    return Finding("warning", check, text, remedy) if is_wrong else Finding("ok", check, text)


class _DatabaseChecks:
    def __init__(self, database: Database, patience: float) -> None:
        self._database, self.dialect, self._patience = database, run(database.identify()), patience
        self.version = self._ask(diagnostics.version(self.dialect))

    def _ask(self, op: Op[T]) -> T:
        """Not by `Database.read`, which would refuse an old schema, or on SQLite migrate it."""
        return self._database.pool.run(op, Mode.READ)

    def schema(self) -> Finding:
        if error := self._ask(migrator.shortfall(self.dialect)):
            cause, _, remedy = str(error).partition(". ")
            return Finding("error", "schema", f"{cause}.", remedy)
        if missing := self._ask(migrator.missing(self.dialect)):
            text = f"These are missing: {', '.join(missing)}."
            return Finding("error", "schema", text, "Run `rowq migrate`.")
        return Finding("ok", "schema", f"Version {VERSION}.")

    def findings(self) -> Iterator[Finding]:
        settings = self._ask(diagnostics.settings(self.dialect))
        if self.dialect.family == "sqlite":
            yield from sqlite_findings(self._database.url.database or "", self.version, settings)
            return
        unsafe = list(setting_findings(settings))
        yield from unsafe or [Finding("ok", "settings", "Commits are durable.")]
        bloat = self._dead_rows if self.dialect.family == "postgresql" else self._history_list
        for name, check in (("transactions", self._transactions), ("bloat", bloat)):
            try:
                yield from check()
            except DatabaseError as error:
                remedy = "Run it as a user who may see other sessions (PROCESS, pg_monitor)."
                yield Finding("note", name, f"Not checked. {error}", remedy)

    def _transactions(self) -> Iterator[Finding]:
        if (oldest := self._ask(diagnostics.oldest_transaction(self.dialect))) is None:
            yield Finding("ok", "transactions", "None that this user can see is open.")
            return
        who, age = oldest
        text = f"The oldest ({who}) has been open for {age:,.0f} s."
        ending = f"SELECT pg_terminate_backend({who})" if who.isdigit() else f"ROLLBACK {who}"
        ending = f"KILL {who}" if self.dialect.family == "mysql" else ending
        remedy = f"Dead rows stay, and claims slow, until it ends. If it is abandoned: {ending}"
        yield _warning_if(age >= self._patience, "transactions", text, remedy)

    def _dead_rows(self) -> Iterator[Finding]:
        tables = self._ask(diagnostics.dead_rows())
        bloated = [row for row in tables if row[2] > max(row[1], _MANY_DEAD_ROWS)]
        for table, live, dead in bloated:
            text = f"{table} has about {dead:,} dead rows and {live:,} live ones."
            remedy = f"If that lasts, end long transactions and run: VACUUM (ANALYZE) {table}"
            yield Finding("warning", "bloat", text, remedy)
        if not bloated:
            yield Finding("ok", "bloat", f"About {sum(row[2] for row in tables):,} dead rows.")

    def _history_list(self) -> Iterator[Finding]:
        length = self._ask(diagnostics.unpurged_transactions())
        text = f"InnoDB has {length:,} transactions to purge."
        remedy = "End long transactions, or raise innodb_purge_threads."
        yield _warning_if(length >= _LONG_HISTORY_LIST, "bloat", text, remedy)


def setting_findings(settings: dict[str, str]) -> Iterator[Finding]:
    for name, harmful, harm, better in _UNSAFE:
        if settings.get(name) in harmful:
            text = f"{name} is {settings[name]}. {harm}"
            yield Finding("warning", "settings", text, f"Set it to {better}.")
    if (encoding := settings.get("server_encoding", "UTF8")) != "UTF8":
        text = f"The database's encoding is {encoding}, so some payloads will be refused."
        yield Finding("warning", "settings", text, "Use a database created with ENCODING 'UTF8'.")
    level = settings.get("default_transaction_isolation")
    if level in ("repeatable read", "serializable"):
        text = f"default_transaction_isolation is {level}, so a long job's ack(conn=...) can fail."
        yield Finding("warning", "settings", text, SNAPSHOT_REMEDY)
    if int(settings.get("max_allowed_packet", _SMALLEST_PACKET)) < _SMALLEST_PACKET:
        text = f"max_allowed_packet is {settings['max_allowed_packet']}; large sends can fail."
        yield Finding("warning", "settings", text, "Set it to 16M or more.")


def sqlite_findings(path: str, version: str, settings: dict[str, str]) -> Iterator[Finding]:
    if has_wal_reset_bug(version):
        text = f"In SQLite {version}, a rare race between writers can corrupt a WAL database."
        remedy = "Use a Python with SQLite 3.51.3 or later; 3.50.7 and 3.44.6 have the fix too."
        yield Finding("warning", "versions", text, remedy)
    if _NETWORK_FILE_SYSTEMS.fullmatch(kind := file_system_of(Path(path).resolve())):
        text = f"The file is on a network file system ({kind}), where WAL's locks do not hold."
        yield Finding("warning", "file", text, "Move it to a local disk, or use a database server.")
    elif settings["journal_mode"] != "wal":
        text = f"The journal mode is {settings['journal_mode']}, so readers block writers."
        yield Finding("warning", "file", text, "Move it to a disk on which WAL works.")
    else:
        yield Finding("ok", "file", f"In WAL mode{f', on {kind}' if kind else ''}.")
    yield _sqlite_bloat(Path(f"{path}-wal"), settings)


def has_wal_reset_bug(version: str) -> bool:
    number = tuple(map(int, version.split(".")[:3]))
    fixed = {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}.get((number[0], number[1]), (3, 51, 3))
    return number < fixed


def file_system_of(path: Path) -> str:
    """The type of the innermost mount that holds the path; of two on one folder, the later."""
    try:
        kinds = {Path(one.mountpoint): one.fstype for one in psutil.disk_partitions(all=True)}
    except OSError:
        return ""
    return next((kinds[folder] for folder in (path, *path.parents) if folder in kinds), "")


def _sqlite_bloat(log: Path, settings: dict[str, str]) -> Finding:
    total, free = (
        int(settings[n]) * int(settings["page_size"]) for n in ("page_count", "freelist_count")
    )
    if log.exists() and (size := log.stat().st_size) > _LARGE_FILE_BYTES:
        remedy = "End long read transactions, then run: PRAGMA wal_checkpoint(TRUNCATE)"
        return Finding("warning", "bloat", f"The log has grown to {size // _MIB:,} MiB.", remedy)
    text = f"{free / _MIB:,.1f} of {total / _MIB:,.1f} MiB are free."
    if free > max(total // 2, _LARGE_FILE_BYTES):
        return Finding("note", "bloat", text, "They will be reused; VACUUM gives them back.")
    return Finding("ok", "bloat", text)
