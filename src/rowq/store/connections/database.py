"""Runs operations as transactions, and retries those that are rowq's own."""

from __future__ import annotations

import asyncio
import logging
import os
import random
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from sqlalchemy.engine import Engine

from rowq.model.errors import (
    CommitInDoubt,
    DatabaseError,
    DatabaseUnavailable,
    InvalidInput,
    RowqError,
)
from rowq.model.flow import Flow, step
from rowq.model.time import to_seconds
from rowq.store.connections import borrowed, urls
from rowq.store.connections.borrowed import Host, on_host
from rowq.store.connections.drivers import Psycopg, driver_of, is_async
from rowq.store.connections.pool import Mode, Pool
from rowq.store.connections.wakeups import Wakeups
from rowq.store.dialects import DIALECTS, diagnostics, identify, mysql
from rowq.store.dialects.base import Dialect
from rowq.store.faults import Fault, NoAnswer, fault_of
from rowq.store.schema import migrator
from rowq.store.schema.named_schema import chosen_schema_name, in_schema
from rowq.store.statement import Op, Statement, Tx, rewritten
from rowq.store.table import Records

T = TypeVar("T")
Build = Callable[[Tx], Op[T]]

logger = logging.getLogger("rowq")

_TIMEOUT_SECONDS = 30.0
_PATIENCE_SECONDS = {Fault.CONFLICT: 30.0, Fault.DISCONNECT: 2.0, Fault.OUTAGE: 2.0}
_ambient: ContextVar[tuple[Database, Any] | None] = ContextVar("rowq_ambient", default=None)
_DATABASES: weakref.WeakSet[Database] = weakref.WeakSet()


class Database:
    def __init__(
        self,
        target: object,
        pool_size: int,
        poll_interval: float | None,
        notify: bool,
        timeout: float | None = None,
        schema_name: str | None = None,
    ) -> None:
        url = urls.parse_url(target)
        self.url = url.difference_update_query(["schema_name"])
        chosen = chosen_schema_name(schema_name, url.query.get("schema_name"))
        dialect = in_schema(DIALECTS[url.get_backend_name()], chosen)
        self.schema_name = dialect.schema_name
        given = getattr(target, "sync_engine", target)
        engine = given if isinstance(given, Engine) else None
        self._timeout = timeout or default_timeout()
        self.pool = Pool(self.url, engine, pool_size, self._timeout, dialect)
        self.family = self.pool.family
        self.has_gap_locks = dialect.has_gap_locks
        self.poll_interval = poll_interval or (0.25 if self.family == "mysql" else 1.0)
        self.host: Host | None = None  # If set, calls borrow its connections.
        self._pool_size, self._notify = pool_size, notify
        self._dialect: Dialect | None = None
        self._has_snapshot_checks: bool | None = None
        self.start_afresh()
        _DATABASES.add(self)

    def start_afresh(self) -> None:
        """With no threads, as after a fork."""
        self.wakeups = Wakeups(self.pool, self._notify)
        self._threads = ThreadPoolExecutor(self._pool_size, "rowq-aio")

    def __str__(self) -> str:
        return urls.printable(self.url) + (
            f"?schema_name={self.schema_name}" if self.schema_name else ""
        )

    def transaction(
        self,
        build: Build[T],
        *,
        conn: Any = None,
        mode: Mode = Mode.WRITE,
        repeatable: bool = False,
        undo: Callable[[T], object] | None = None,
        lease: float | None = None,
        sends: bool = False,
    ) -> Flow[T]:
        """`repeatable` says that it is safe to run again after a commit in doubt. `undo` gets the
        result of a transaction that went through although its awaiter was cancelled. If this
        process stalls in it for about `lease` seconds, or else the timeout, the server ends it."""
        joins, writes = conn is None, mode is not Mode.READ
        conn = self.joined() if joins else conn
        host = None if mode is Mode.AUTOCOMMIT else self.host
        if host and (conn is None or host.owns(conn)):

            def run_lent(lent: Any) -> T:
                if sends and joins:
                    host.check_send()
                return self.run_on_host(lent, build, writes=writes)

            return on_host(host, run_lent)
        if conn is None:
            return self.in_thread(lambda: self._run_own(build, mode, repeatable, lease), undo)

        def run() -> T:
            if joins and is_async(conn):
                raise InvalidInput(
                    "This async handler holds SQLite's write lock, so a blocking call would wait "
                    "for ever. Await the same call under .aio."
                )
            return borrowed.run(conn, self.family, self._borrowing(build), writes=writes)

        async def run_async() -> T:
            if joins and not is_async(conn):
                return run()
            op = self._borrowing(build)
            return await borrowed.run_async(conn, self.family, op, writes=writes)

        return step(run, run_async)

    def run_on_host(self, conn: Any, build: Build[T], *, writes: bool = True) -> T:
        if self.family == "mysql":
            self.pool.check_applications(driver_of(conn).raw)
        return borrowed.run(conn, self.family, self._borrowing(build), writes=writes)

    def renewal(self, build: Build[T]) -> Flow[T]:
        """A job's progress must show at once, so it stays out of a host's transaction if it can."""
        if self._is_beside_host():
            return self.in_thread(lambda: self._run_own(build, Mode.WRITE, True, None))
        return self.transaction(build, repeatable=True)

    def _is_beside_host(self) -> bool:
        """Whether a job can write on rowq's own connection, outside its host's transaction."""
        return self.host is not None and self.family != "sqlite" and self.host.is_in_worker()

    def beyond_rollback(self, build: Build[T], to_repeat: list[Callable[[], Flow[Any]]]) -> Flow[T]:
        """For a job's write that must stand even if the job's transaction rolls back. Where it has
        to join that transaction, it is added to what the job repeats before it settles."""
        result = yield from self.renewal(build)
        if self._is_beside_host():
            return result
        is_joined = self.joined() is not None or (yield from self.hosts_transaction()) is not None
        if is_joined or to_repeat:  # Or a repeated pause would undo a later resume.
            to_repeat.append(partial(self.transaction, build, repeatable=True))
        return result

    def hosts_transaction(self) -> Flow[Any]:
        """The host's connection, if the caller has a transaction open on it. Otherwise None."""
        if self.host and (yield from self.host.call(self.host.in_transaction)):
            return self.host.conn
        return None

    def read(self, build: Build[T], conn: Any = None) -> Flow[T]:
        return self.transaction(build, conn=conn, mode=Mode.READ)

    def read_by_index(self, build: Build[T]) -> Flow[T]:
        """PostgreSQL takes no index hints, but rowq's writing transactions turn other plans off."""
        mode = Mode.WRITE if self.family == "postgresql" else Mode.READ
        return self.transaction(build, mode=mode, repeatable=True)

    def read_bulk(self, build: Callable[[Dialect], Statement]) -> Flow[bytearray | Records]:
        """The rows, or from psycopg their CSV, which needs no Python object for each value. That
        has one header line, and NULL as an unquoted blank."""

        def fetch(tx: Tx) -> Op[Records]:
            return (yield build(tx.dialect)).rows

        def copy(_: bool) -> bytearray:
            from rowq.store.connections.libpq import Libpq

            with self.pool.connection() as driver:
                qualified = self.pool.dialect.qualify(text)
                return driver.call(lambda: Libpq(driver.raw).read_csv(qualified, values))

        if self.url.get_driver_name() != "psycopg":
            return (yield from self.read(fetch))
        text, values = build((yield from self.identify())).render(Psycopg.style)
        return (yield from self.in_thread(lambda: self.retrying(copy)))

    def migrate(self) -> Flow[bool]:
        try:
            return (yield from self.in_thread(lambda: self.retrying(self._migrate, True)))
        except DatabaseUnavailable as error:
            blockers = ""
            if fault_of(error) is Fault.CONFLICT:
                with suppress(DatabaseError):  # The user may have no right to see other sessions.
                    blockers = yield from self.inspect(lambda: diagnostics.blockers(self.family))
            if not blockers:
                raise
            raise DatabaseUnavailable(
                f"{error} These transactions may be in the way: {blockers}. End them, and "
                "migrate again."
            ) from error

    def migrate_on(self, conn: Any) -> Flow[bool]:
        """In the caller's transaction, where the database can change tables in one."""

        def on_conn(op: Op[T], *, writes: bool = False) -> Flow[T]:
            op = self.pool.dialect.qualified(op)
            return step(
                lambda: borrowed.run(conn, self.family, op, writes=writes),
                lambda: borrowed.run_async(conn, self.family, op, writes=writes),
            )

        dialect = yield from on_conn(self._identified())
        if self._may_lack_wal() and (yield from on_conn(_pragma("journal_mode"))) != "wal":
            logger.warning(
                "The file needs WAL mode, which cannot be turned on inside a transaction. "
                "Afterwards, run `rowq migrate` or broker.migrate() once."
            )
        if not (yield from on_conn(migrator.pending(dialect))):
            return False
        if self.family == "mysql":
            logger.warning(
                "rowq's tables are changed outside the caller's transaction: this server commits "
                "that transaction before it changes a table, and a rollback undoes neither."
            )
        return (yield from on_conn(migrator.migrate(dialect), writes=True))

    def _may_lack_wal(self) -> bool:
        return self.family == "sqlite" and self.pool.is_shared

    def identify(self) -> Flow[Dialect]:
        """The dialect, whether or not the database is migrated."""

        def ask(conn: Any) -> Dialect:
            return borrowed.run(conn, self.family, self._identified(), writes=False)

        if self.host and not self._dialect:  # rowq's own connections may be unable to reach it.
            return (yield from on_host(self.host, ask))
        return self._dialect or (yield from self.inspect(self._identified))

    def inspect(self, build: Callable[[], Op[T]]) -> Flow[T]:
        """Like `read`, but it neither refuses an old schema nor, on SQLite, migrates it."""
        return self.in_thread(lambda: self.retrying(lambda _: self.pool.run(build(), Mode.READ)))

    def in_thread(
        self, work: Callable[[], T], undo: Callable[[T], object] | None = None
    ) -> Flow[T]:
        """A blocking caller does the work itself, and an async one borrows a thread."""

        def give_back(future: Future[T]) -> None:
            if undo and not future.cancelled() and not future.exception():
                self._threads.submit(undo, future.result())

        async def run_async() -> T:
            future = self._threads.submit(work)
            try:
                return await asyncio.wrap_future(future)
            except asyncio.CancelledError:
                future.add_done_callback(give_back)
                raise

        return step(work, run_async)

    @contextmanager
    def joining(self, conn: Any) -> Iterator[None]:
        """Within it, this thread's or task's calls run on `conn` unless they name another."""
        token = _ambient.set((self, conn))
        try:
            yield
        finally:
            _ambient.reset(token)

    def joined(self) -> Any:
        ambient = _ambient.get()
        return ambient[1] if ambient and ambient[0] is self else None

    def close(self) -> None:
        self.wakeups.close()
        self._threads.shutdown(wait=False)
        self.pool.close()
        self.start_afresh()

    def _run_own(self, build: Build[T], mode: Mode, repeatable: bool, lease: float | None) -> T:
        def attempt(repeated: bool) -> T:
            tx = Tx(self._dialect or self._handshake(), repeated=repeated)
            op = build(tx)
            if mode is Mode.ONE_WRITE and tx.dialect.has_notify:
                op = self.wakeups.notify_behind(tx, op)
            result = self.pool.run(op, mode, lease=lease)
            for death in tx.deaths:
                death.log()
            if tx.woken:
                self.wakeups.wake_after(tx)
            return result

        return self.retrying(attempt, repeatable)

    def retrying(self, attempt: Callable[[bool], T], repeatable: bool = False) -> T:
        started, pause, may_excuse = time.monotonic(), 0.002, True
        in_doubt: CommitInDoubt | None = None
        while True:
            try:
                return attempt(in_doubt is not None)
            except DatabaseError as error:
                # One connection had gone silent while the server works. That wait is not counted.
                cause, fault = error.__cause__, fault_of(error)
                is_excused = isinstance(cause, NoAnswer) and cause.others_work and may_excuse
                if is_excused:
                    started, may_excuse = time.monotonic(), False
                waited = time.monotonic() - started
                if isinstance(error, CommitInDoubt):
                    if not repeatable or waited > self._patience(Fault.CONFLICT):
                        raise
                    in_doubt = error
                elif not is_excused and waited >= self._patience(fault):
                    raise in_doubt or self._explain(error, fault) from cause
                logger.debug("Retrying a transaction: %s", error)
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.25)

    def _patience(self, fault: Fault) -> float:
        return min(_PATIENCE_SECONDS.get(fault, 0), self._timeout)

    def _explain(self, error: DatabaseError, fault: Fault) -> RowqError:
        if fault is Fault.NO_TABLE and "rowq_" in str(error):
            self._dialect = None
            return migrator.not_migrated()
        if fault in (Fault.LOGIN, Fault.SETUP):
            # If the login has worked before, it may again: a password is being changed, perhaps.
            refusal = DatabaseUnavailable if self.pool.has_connected else DatabaseError
            what = "the file's folder" if self.family == "sqlite" else "its user and password"
            what = f"the database's name in the URL, and {what}"
            if fault is Fault.SETUP:
                what = "the URL's parameters against the settings of the server and of any pooler"
            return refusal(f"{error} (on {self}). Check {what}.")
        kind = DatabaseUnavailable if fault in _PATIENCE_SECONDS else type(error)
        return kind(f"{error} (on {self})")

    def _identified(self) -> Op[Dialect]:
        return in_schema((yield from identify(self.family)), self.schema_name)

    def _handshake(self) -> Dialect:
        dialect = self.pool.run(self._identified(), Mode.READ)
        if error := self.pool.run(migrator.shortfall(dialect), Mode.READ):
            if self.family != "sqlite":
                raise error
            self._migrate()
        self._dialect = dialect
        return dialect

    def _migrate(self, is_repeated: bool = False) -> bool:
        dialect = self.pool.run(self._identified(), Mode.READ)
        if self._may_lack_wal():
            self.pool.run(_pragma("journal_mode = WAL"), Mode.READ)
        if not self.pool.run(migrator.pending(dialect), Mode.READ):
            return is_repeated
        return self.pool.run(migrator.migrate(dialect), Mode.WRITE, is_patient=True)

    def _borrowing(self, build: Build[T]) -> Op[T]:
        return self.pool.dialect.qualified(self._checked_and_built(build))

    def _checked_and_built(self, build: Build[T]) -> Op[T]:
        """The schema is checked on this same connection: on SQLite another would wait for it."""
        dialect = self._dialect
        if dialect is None:
            dialect = yield from self._identified()
            if error := (yield from migrator.shortfall(dialect)):
                if self.family != "sqlite":
                    raise error
                yield from migrator.migrate(dialect)
            if self.family != "sqlite":  # There, the caller may yet roll the new tables back.
                self._dialect = dialect
        tx = Tx(dialect, borrowed=True)
        op = build(tx)
        if dialect.name == "mariadb":
            if self._has_snapshot_checks is None:
                self._has_snapshot_checks = yield from mysql.has_snapshot_checks()
            if self._has_snapshot_checks:
                op = rewritten(op, mysql.without_snapshot_check)
        result = yield from op
        for death in tx.deaths:  # Now, since rowq never learns whether the caller commits.
            death.log()
        yield from self.wakeups.notify_inside(tx)
        return result


def _pragma(text: str) -> Op[object]:
    return (yield Statement(f"PRAGMA {text}")).rows[0][0]


def default_timeout() -> float:
    name = "ROWQ_DATABASE_TIMEOUT"
    if not (text := os.environ.get(name)):
        return _TIMEOUT_SECONDS
    try:
        seconds = float(text)
    except ValueError:
        raise InvalidInput(f"{name} is a number of seconds, not {text!r}.") from None
    return to_seconds(seconds, name, positive=True)


def _before_fork() -> None:
    for database in list(_DATABASES):
        database.pool.before_fork()


def _after_fork() -> None:
    for database in list(_DATABASES):
        database.pool.after_fork()
        database.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
