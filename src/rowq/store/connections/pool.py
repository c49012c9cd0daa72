"""rowq's own connections, and one try at a transaction on them."""

import enum
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy.engine import URL, Engine
from sqlalchemy.pool import QueuePool

from rowq.model.errors import DatabaseError
from rowq.model.flow import drive
from rowq.store.connections import engines, opening
from rowq.store.connections.drivers import Driver
from rowq.store.connections.engines import ApplicationEngine
from rowq.store.connections.opening import (
    activity_of,
    connect,
    discard,
    end_session,
    kept_driver,
    watch_first_statements,
    watch_pings,
)
from rowq.store.connections.tls import MysqlTls, is_encrypted
from rowq.store.connections.watch import SessionState, Watch
from rowq.store.connections.writer_lock import WriterLock
from rowq.store.dialects import sessions
from rowq.store.dialects.base import Dialect
from rowq.store.faults import Fault, NoTls, check_commit, fault_of, wrap
from rowq.store.statement import Op, Statement

T = TypeVar("T")


class Mode(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    ONE_WRITE = enum.auto()  # Its only write is one statement, which needs no BEGIN or COMMIT.
    AUTOCOMMIT = enum.auto()  # Each statement commits by itself, as online DDL must.


class _ThisThread(threading.local):
    reserved: list[Any] | None = None  # Holds its reserved connection, while that is not in use.
    timeout: Callable[[], float] | None = None


class Pool:
    def __init__(
        self, url: URL, engine: Engine | None, size: int, timeout: float, dialect: Dialect
    ) -> None:
        self.dialect = dialect  # That of the family: it does not tell MariaDB from MySQL.
        self.family = url.get_backend_name()
        self._url = url
        self._application = engine and ApplicationEngine(engine)
        shared = engine if engine and not engine.dialect.is_async else None
        self.is_shared = shared is not None  # It is the application's, so its settings are unknown.
        self.engine = shared or engines.create_engine(url, size)
        self.has_connected = False
        self.login_arguments: Callable[[], Mapping[str, Any]] = dict  # Beyond those in the URL.
        if self._application:
            self.login_arguments = self._application.parameters
            if not self.is_shared:
                self._application.lend_pool_hooks(self.engine)
                self._application.lend_transaction_hooks(self.engine)
        self._path, self._timeout = url.database or "", timeout
        self._silence_found_at = -math.inf
        self._start_afresh()
        if not self.is_shared and self.family != "sqlite":
            engines.manage_logins(self.engine, self.timeout, lambda: self.login_arguments())
            watch_first_statements(self.engine, self.timeout)
        elif self.family != "sqlite":
            watch_pings(self.engine)
        _POOLS.add(self)

    def _start_afresh(self) -> None:
        self._thread = _ThisThread()
        self.writer_lock = WriterLock(self._path) if self.family == "sqlite" else None

    def timeout(self) -> float:
        """The seconds that this thread waits for an answer."""
        shorter = self._thread.timeout
        return min(shorter(), self._timeout) if shorter else self._timeout

    def run(
        self, op: Op[T], mode: Mode, *, lease: float | None = None, is_patient: bool = False
    ) -> T:
        """Raises CommitInDoubt if the write may have happened; any other error means it did not."""
        op = self.dialect.qualified(op)
        # Behind a pooler, nothing else frees the locks of a connection that rowq has given up on.
        stall = lease or (None if is_patient else self._timeout)
        with self.connection(is_patient=is_patient or mode is Mode.AUTOCOMMIT) as driver:
            driver.is_own = mode in (Mode.WRITE, Mode.ONE_WRITE) and not self.is_shared
            if self.family == "mysql":
                with opening.set_aside_modes(driver):
                    return self._transact(driver, op, mode, stall)
            if self.family != "postgresql" or driver.autocommits():
                return self._transact(driver, op, mode, stall)
            driver.use_autocommit()
            try:
                return self._transact(driver, op, mode, stall)
            finally:
                if self.is_shared:
                    with suppress(Exception):  # A broken connection is about to be closed.
                        driver.raw.autocommit = False

    @contextmanager
    def reserved(self, timeout: Callable[[], float] | None = None) -> Iterator[None]:
        """Give this thread a connection outside the pool, and perhaps a shorter timeout.

        It is opened now and kept, since later the server may have no room for another.
        """
        thread = self._thread
        reserved = thread.reserved = []
        thread.timeout = timeout
        try:
            with suppress(DatabaseError):  # Its first use tries again, and reports the error.
                reserved.append(self.detached())
            yield
        finally:
            thread.reserved = thread.timeout = None
            for connection in reserved:
                discard(connection)

    def detached(self) -> Any:
        """A connection that leaves the pool for good. It never waits for one that is in use."""
        pool = self.engine.pool
        has_idle = not isinstance(pool, QueuePool) or pool.checkedin()
        connection = self._checkout(pool if has_idle else pool.recreate())
        connection.detach()
        return connection

    def watched(self, connection: Any, *, is_patient: bool = False) -> Driver:
        """The connection's driver, with a deadline on each wait. See watch.py."""
        self.set_deadline(driver := kept_driver(connection), is_patient=is_patient)
        return driver

    def set_deadline(self, driver: Driver, *, is_patient: bool = False) -> None:
        if watch := driver.watch:
            watch.seconds, watch.is_patient = self.timeout(), is_patient
            watch.ask = partial(self._ask, driver.session)

    def end_if_cut(self, driver: Driver) -> None:
        """For a connection that is about to take locks. If it goes silent the server never learns
        of its closing, and would keep them."""
        if (watch := driver.watch) and not driver.is_marked:
            mark = drive(sessions.mark_of(self.family, driver.session), driver.execute)
            driver.is_marked = True
            if mark is not None:
                watch.end_session = partial(
                    end_session, self.engine, self.family, driver.session, mark
                )

    def may_be_silent(self, watch: Watch | None) -> bool:
        """Connections tend to go silent together, and each would cost a whole timeout."""
        return watch is not None and watch.started_at < self._silence_found_at

    def create_async_engine(self) -> Any:
        """For async handlers, whose SQL must meet the same session as a blocking handler's."""
        engine = engines.create_async_engine(self._url, lambda: self.login_arguments())
        if self._application:
            self._application.lend_pool_hooks(engine.sync_engine)
            self._application.lend_transaction_hooks(engine.sync_engine)
        return engine

    def close(self) -> None:
        if not self.is_shared:
            self.engine.dispose()

    def _transact(self, driver: Driver, op: Op[T], mode: Mode, stall: float | None) -> T:
        if mode is Mode.READ and (self.family == "sqlite" or driver.autocommits()):
            return drive(op, driver.execute)
        if mode is Mode.AUTOCOMMIT and self.family != "sqlite" and driver.autocommits():
            return drive(op, driver.execute)
        if mode is Mode.ONE_WRITE and self.family != "sqlite" and driver.autocommits():
            return committing(lambda: drive(op, driver.execute))
        if self.writer_lock:
            self.writer_lock.enter(lambda: self._begin(driver, stall))
        else:
            self._begin(driver, stall)
        try:
            self.end_if_cut(driver)
            result = drive(op, driver.execute)
            committing(lambda: driver.execute(Statement("COMMIT")))
            return result
        except Exception:
            if not driver.is_spoiled:
                with suppress(DatabaseError):
                    driver.execute(Statement("ROLLBACK"))
            raise
        finally:
            if self.writer_lock:
                self.writer_lock.leave()
            for statement in sessions.after_transaction(self.family):
                driver.tidy(statement)

    def _begin(self, driver: Driver, stall: float | None) -> None:
        if self.is_shared and self.family == "mysql":
            driver.execute(Statement("SET TRANSACTION ISOLATION LEVEL READ COMMITTED"))
        if self.family == "sqlite" and driver.in_transaction():  # As Python 3.12 can keep one.
            driver.execute(Statement("ROLLBACK"))
        for statement in sessions.begin(self.family, stall):
            driver.execute(statement)

    @contextmanager
    def connection(self, *, is_patient: bool = False) -> Iterator[Driver]:
        reserved = self._thread.reserved
        connection = reserved.pop() if reserved else None
        if connection is not None and kept_driver(connection).hung_up():
            discard(connection)
            connection = None
        if connection is None:
            connection = self._checkout(self.engine.pool) if reserved is None else self.detached()
        driver = self.watched(connection, is_patient=is_patient)
        try:
            yield driver
        except BaseException as error:
            # It may be in mid-statement, hold a session's lock, or lead to a demoted server.
            fault = fault_of(error) if type(error) is DatabaseError else None
            is_kept = reserved is not None and not is_patient and fault is Fault.OTHER
            driver.is_spoiled |= not (is_kept or fault is Fault.CONFLICT)
            raise
        finally:
            if driver.is_spoiled:
                discard(connection)
            if reserved is None or not connection.is_valid:
                connection.close()
            else:
                reserved.append(connection)

    def _checkout(self, source: sqlalchemy.Pool) -> Any:
        while True:
            driver = kept_driver(connection := connect(source, self.set_deadline))
            if not (driver.hung_up() or self.may_be_silent(driver.watch)):
                break
            discard(connection)
        try:
            if self.is_shared:
                self.check_applications(driver.raw)
        except BaseException:
            discard(connection)
            raise
        self.has_connected = True
        return connection

    def check_applications(self, raw: Any) -> None:
        """Refuse a connection that the application's driver made with less than it asked for."""
        if self.family == "mysql" and not is_encrypted(raw):
            try:
                self._asked_tls.check_outcome(raw)
            except NoTls as error:
                raise wrap(error) from error

    @cached_property
    def _asked_tls(self) -> MysqlTls:
        application = self._application
        given = application.parameters_if_shown() if application else self.login_arguments()
        return MysqlTls(given or self._url.query)

    def _ask(self, session: int, waited: float) -> SessionState:
        activity = activity_of(self.engine, self.family, session, waited)
        if activity in (SessionState.IDLE, SessionState.UNREACHABLE):
            self._silence_found_at = time.monotonic()
        return activity

    def before_fork(self) -> None:
        # SQLite tracks its file locks per process; a child that inherits them can corrupt the file.
        if self.family == "sqlite":
            self.engine.dispose()

    def after_fork(self) -> None:
        # Kept for ever: closing the parent's connections here would end its sessions.
        _INHERITED.append((self.engine.pool, self._thread))
        self.engine.dispose(close=False)
        self._start_afresh()


def committing(commit: Callable[[], T]) -> T:
    try:
        return commit()
    except DatabaseError as error:
        check_commit(error)
        raise


_POOLS: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_INHERITED: list[object] = []


def _each_pool(action: Callable[[Pool], None]) -> None:
    for pool in list(_POOLS):
        action(pool)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=partial(_each_pool, Pool.before_fork),
        after_in_child=partial(_each_pool, Pool.after_fork),
    )
