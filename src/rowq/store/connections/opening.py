"""Opens connections of rowq's own, each with a driver, a deadline and known session modes.

Some session modes of MySQL and MariaDB would change what rowq's SQL means, so they are set aside.
They are put back afterwards, since the connection may be an application's Engine's, or go on to run
a handler's SQL. A session without such modes costs one query in its life.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import sqlalchemy
from sqlalchemy.engine import Engine

from rowq.model.errors import DatabaseError, DatabaseUnavailable
from rowq.model.flow import drive
from rowq.store.connections.borrowed import driver_of
from rowq.store.connections.drivers import Driver
from rowq.store.connections.watch import SessionState
from rowq.store.dialects import sessions
from rowq.store.faults import Fault, fault_of, interruption_in, wrap

logger = logging.getLogger("rowq")


_ASKING_SECONDS = 10

SetDeadline = Callable[[Driver], None]
# Set while rowq, and not the application, takes a connection from a pool.
_set_ping_deadline: ContextVar[SetDeadline | None] = ContextVar("rowq_ping", default=None)


def connect(source: sqlalchemy.Pool, set_ping_deadline: SetDeadline | None = None) -> Any:
    taking = _set_ping_deadline.set(set_ping_deadline)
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
        _set_ping_deadline.reset(taking)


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


def watch_first_statements(engine: Engine, timeout: Callable[[], float]) -> None:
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


def watch_pings(engine: Engine) -> None:
    """With `pool_pre_ping`, an application's pool tests a connection before it hands it over, and
    would wait for ever on a silent one. No event comes before that, so the ping is wrapped."""
    dialect = engine.dialect
    if "do_ping" not in vars(dialect):
        dialect.do_ping = partial(_watched_ping, dialect.do_ping)  # type: ignore[method-assign]


def _watched_ping(ping: Callable[[Any], bool], raw: Any) -> bool:
    if (set_deadline := _set_ping_deadline.get()) is None:
        return ping(raw)
    (driver := driver_of(raw)).add_watch()
    if (watch := driver.watch) is None:
        return ping(raw)
    set_deadline(driver)
    watch.start()
    try:
        return ping(raw)
    finally:
        watch.stop()


def activity_of(engine: Engine, family: str, session: int, waited: float) -> SessionState:
    """Ask on a new connection what a session is doing, whose answer is `waited` seconds late."""
    try:
        with _new_connection(engine) as driver:
            found = drive(sessions.running(family, session, driver.session, waited), driver.execute)
    except Exception as error:
        is_full = isinstance(error, DatabaseError) and fault_of(error) is Fault.OUTAGE
        return SessionState.FULL if is_full else SessionState.UNREACHABLE
    if not found:
        return SessionState.IDLE
    return SessionState.BLOCKED if all(found) else SessionState.EXECUTING


def end_session(engine: Engine, family: str, session: int, mark: str) -> None:
    try:
        with _new_connection(engine) as driver:
            drive(sessions.end(family, session, mark), driver.execute)
    except Exception as error:
        logger.warning("Session %d may keep its locks until it is ended: %s", session, error)


@contextmanager
def _new_connection(engine: Engine) -> Iterator[Driver]:
    connection = connect(engine.pool.recreate())
    try:
        driver = kept_driver(connection)
        if driver.watch:
            driver.watch.seconds = _ASKING_SECONDS
        yield driver
    finally:
        connection.invalidate()


@contextmanager
def set_aside_modes(driver: Driver) -> Iterator[None]:
    if driver.mode_switch is None:
        driver.mode_switch = drive(sessions.mode_switch(driver.family), driver.execute)
    if not driver.mode_switch:
        yield
        return
    plain, usual = driver.mode_switch
    driver.execute(plain)
    try:
        yield
    finally:
        driver.tidy(usual)
