"""rowq's own connections, and one try at a transaction on them."""

import enum
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy.engine import URL, Engine
from sqlalchemy.pool import QueuePool

from rowq.model.errors import DatabaseError, DatabaseUnavailable
from rowq.model.flow import drive
from rowq.store.connections import engines
from rowq.store.connections.drivers import Driver, driver_of
from rowq.store.connections.tls import MysqlTls, is_encrypted
from rowq.store.connections.watch import MOST_ASKING_SECONDS, Server
from rowq.store.connections.writer_lock import WriterLock
from rowq.store.dialects.base import LONGEST_STALL, Dialect
from rowq.store.faults import Fault, NoTls, check_commit, fault_of, interruption_in, wrap
from rowq.store.statement import Op, Statement

T = TypeVar("T")

_SHORTEST_STALL = 2  # In seconds.
_INHERITED: list[object] = []
# Set while rowq, and not the application, takes a connection from a pool.
_taker: ContextVar["Pool | None"] = ContextVar("rowq_taker", default=None)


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
        self.family = dialect.family
        self._url, self._timeout = url, timeout
        self._application = engine and engines.ApplicationEngine(engine)
        self._server = Server(self.family, self._run_aside)
        self.has_connected = False
        self.login_arguments: Callable[[], Mapping[str, Any]] = (  # Beyond those in the URL.
            self._application.parameters if self._application else dict
        )
        shared = engine if engine and not engine.dialect.is_async else None
        self.is_shared = shared is not None  # It is the application's, so its settings are unknown.
        self.engine = shared or engines.create_engine(url, size)
        if self._application and not shared:
            self._application.lend_hooks(self.engine)
        if self.family != "sqlite" and shared:
            _watch_pings(shared)
        elif self.family != "sqlite":
            engines.manage_logins(self.engine, self.timeout, lambda: self.login_arguments())
            _watch_first_statements(self.engine, self.timeout)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._thread = _ThisThread()
        self.writer_lock = WriterLock(self._url.database) if self.family == "sqlite" else None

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
        stall = lease or (LONGEST_STALL if is_patient else self._timeout)
        with self.connection(is_patient=is_patient or mode is Mode.AUTOCOMMIT) as driver:
            driver.is_own = mode in (Mode.WRITE, Mode.ONE_WRITE) and not self.is_shared
            if self.family == "mysql":
                with driver.plain_modes():
                    return self._transact(driver, op, mode, stall)
            if self.family != "postgresql" or driver.autocommits():
                return self._transact(driver, op, mode, stall)
            driver.raw.autocommit = True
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

    def set_deadline(self, driver: Driver, *, is_patient: bool = False) -> Driver:
        """On each of its waits from now on. See watch.py."""
        if watch := driver.watch:
            watch.seconds, watch.is_patient, watch.server = self.timeout(), is_patient, self._server
        return driver

    def end_if_cut(self, driver: Driver) -> None:
        """For a connection that is about to take locks. If it goes silent the server never learns
        of its closing, and would keep them."""
        if (watch := driver.watch) and watch.mark is None:
            watch.mark = drive(self._server.mark_of(watch.session), driver.execute)

    def may_be_silent(self, driver: Driver) -> bool:
        """Connections tend to go silent together, and each would cost a whole timeout."""
        return driver.watch is not None and driver.watch.started_at < self._server.silence_found_at

    def create_async_engine(self) -> Any:
        """For async handlers, whose SQL must meet the same session as a blocking handler's."""
        engine = engines.create_async_engine(self._url, lambda: self.login_arguments())
        if self._application:
            self._application.lend_hooks(engine.sync_engine)
        return engine

    def close(self) -> None:
        if not self.is_shared:
            self.engine.dispose()

    def _transact(self, driver: Driver, op: Op[T], mode: Mode, stall: float) -> T:
        if self.family == "sqlite":
            if mode is Mode.READ:
                return drive(op, driver.execute)
        elif mode is not Mode.WRITE and driver.autocommits():
            running = partial(drive, op, driver.execute)
            return committing(running) if mode is Mode.ONE_WRITE else running()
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
            if self.dialect.after_transaction:
                driver.tidy(self.dialect.after_transaction)

    def _begin(self, driver: Driver, stall: float) -> None:
        if self.is_shared and self.family == "mysql":
            driver.execute(Statement("SET TRANSACTION ISOLATION LEVEL READ COMMITTED"))
        if self.family == "sqlite" and driver.in_transaction():  # As Python 3.12 can keep one.
            driver.execute(Statement("ROLLBACK"))
        for statement in _beginning(self.dialect, stall):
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
        driver = self.set_deadline(kept_driver(connection), is_patient=is_patient)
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
            driver = kept_driver(connection := _connect(source, self))
            if not (driver.hung_up() or self.may_be_silent(driver)):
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

    def _run_aside(self, build: Callable[[int], Op[T]]) -> T:
        connection = _connect(self.engine.pool.recreate())
        try:
            driver = kept_driver(connection)
            if watch := driver.watch:
                watch.seconds = MOST_ASKING_SECONDS
            return drive(build(watch.session if watch else 0), driver.execute)
        finally:
            connection.invalidate()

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


@lru_cache(maxsize=64)
def _beginning(dialect: Dialect, seconds: float) -> list[Statement]:
    stall = min(max(math.ceil(seconds), _SHORTEST_STALL), LONGEST_STALL)
    return [Statement(text.format(stall=stall), can_wait=True) for text in dialect.begin]


def _connect(source: sqlalchemy.Pool, taker: Pool | None = None) -> Any:
    taking = _taker.set(taker)
    try:
        return source.connect()
    except sqlalchemy.exc.TimeoutError:
        message = "Every pooled connection stayed in use. Raise pool_size."
        raise DatabaseUnavailable(message) from None
    except Exception as error:
        interruption = interruption_in(error)
        # An Engine's hook that cannot reach whatever issues its passwords has met an outage.
        if interruption and (type(interruption) is TimeoutError or not isinstance(error, OSError)):
            raise interruption from interruption.__cause__
        raise wrap(error) from getattr(error, "orig", error)
    finally:
        _taker.reset(taking)


def discard(connection: Any) -> None:
    """Close a connection for good. SQLAlchemy leaves a detached one to the garbage collector, and
    until then its session would keep its locks."""
    raw, is_detached = connection.dbapi_connection, connection.is_detached
    connection.invalidate()
    if is_detached:
        with suppress(Exception):  # It is broken, or closed already.
            raw.close()


def kept_driver(connection: Any) -> Driver:
    """The driver of a pooled connection, or of the pool's record of one."""
    driver: Driver | None = connection.info.get("rowq")
    if driver is None:
        driver = connection.info["rowq"] = driver_of(connection.dbapi_connection)
        driver.add_watch()
    return driver


def _watch_first_statements(engine: Engine, timeout: Callable[[], float]) -> None:
    """SQLAlchemy and the engine's hooks talk to the server before they hand a connection over."""

    def start(_connection: object, record: Any) -> None:
        if watch := kept_driver(record).watch:
            watch.seconds = max(timeout(), 2)
            watch.start()

    def stop(_connection: object, record: Any) -> None:
        if watch := kept_driver(record).watch:
            watch.stop()

    sqlalchemy.event.listen(engine, "connect", start, insert=True)
    sqlalchemy.event.listen(engine, "connect", stop)


def _watch_pings(engine: Engine) -> None:
    """With `pool_pre_ping`, an application's pool tests a connection before it hands it over, and
    would wait for ever on a silent one. No event comes before that, so the ping is wrapped."""
    dialect = engine.dialect
    if "do_ping" not in vars(dialect):
        dialect.do_ping = partial(_watched_ping, dialect.do_ping)  # type: ignore[method-assign]


def _watched_ping(ping: Callable[[Any], bool], raw: Any) -> bool:
    if (pool := _taker.get()) is None:
        return ping(raw)
    (driver := driver_of(raw)).add_watch()
    return pool.set_deadline(driver).watched(partial(ping, raw))
