"""rowq's own connections as the host of `exactly_once` handlers. See handler_transaction.py."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, NoReturn, TypeVar

from sqlalchemy.engine import Connection, RootTransaction
from sqlalchemy.exc import SQLAlchemyError

from rowq.model.errors import InvalidInput, TransactionAborted
from rowq.model.flow import Flow, drive, step
from rowq.store import awaited_queues
from rowq.store.connections import opening
from rowq.store.connections.database import Build, Database
from rowq.store.connections.drivers import AsyncSqlAlchemy, Driver, Psycopg
from rowq.store.connections.engines import LONGEST_LOGIN_SECONDS
from rowq.store.connections.handler_transaction import ENDED
from rowq.store.dialects.base import Dialect
from rowq.store.statement import Op, Statement, Tx

T = TypeVar("T")


def _refuse_commit(*_: object) -> NoReturn:
    raise InvalidInput("Do not commit delivery.conn: rowq commits it together with the ack.")


def _watched(method: Callable[..., T]) -> Callable[..., T]:
    """A handler's statement may run or wait for locks as long as it needs, but not go unheard."""

    @wraps(method)
    def call(self: "HandlerConnection", /, *arguments: Any, **options: Any) -> T:
        if (watch := self.driver and self.driver.watch) is None:
            return method(self, *arguments, **options)
        watch.start()
        try:
            return method(self, *arguments, **options)
        finally:
            watch.stop()

    return call


class AckTransaction(RootTransaction):
    """Only rowq commits it, though a handler or its Session can get hold of it."""

    commit = _refuse_commit
    commit_with_ack = RootTransaction.commit


class HandlerConnection(Connection):
    """An async handler's connection wraps one of these too."""

    driver: Any = None
    _is_lent = False
    commit = _refuse_commit
    execute = _watched(Connection.execute)
    exec_driver_sql = _watched(Connection.exec_driver_sql)
    scalar = _watched(Connection.scalar)
    rollback = _watched(Connection.rollback)
    close = _watched(Connection.close)

    def begin_for_handler(self) -> AckTransaction:
        self._is_lent = True
        return AckTransaction(self)

    def begin(self) -> RootTransaction:
        """After a rollback, SQLAlchemy calls this by itself. A Session would commit that new
        transaction without the ack, and so once for each attempt."""
        if self._is_lent and not self.in_transaction():
            raise TransactionAborted(
                "The handler's transaction has ended, so delivery.conn takes no more statements. "
                "To undo only a part of it, use begin_nested() in place of rollback()."
            )
        return super().begin()

    def invalidate(self, exception: BaseException | None = None) -> None:
        pooled = None if self.closed or self.invalidated else self.connection
        raw = pooled.dbapi_connection if pooled and pooled.is_detached else None
        super().invalidate(exception)
        if raw is not None:  # SQLAlchemy leaves a detached connection open.
            with suppress(Exception):
                raw.close()


class HandlerConnections:
    """One connection for each handler thread, and a pool for the handlers' event loop."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._local = threading.local()
        self._async_engine: Any = None
        self.line_of_tasks = asyncio.Lock()

    def for_thread(self) -> HandlerConnection:
        connection: HandlerConnection | None = getattr(self._local, "connection", None)
        pool = self.database.pool
        if connection and not connection.closed and pool.may_be_silent(connection.driver.watch):
            connection.invalidate()
        if connection is None or connection.closed or connection.invalidated:
            self.take_begun()
            detached = pool.detached()
            driver = pool.watched(detached, is_patient=True)
            connection = HandlerConnection(pool.engine, detached)
            self._local.connection, connection.driver = connection, driver
            if self.database.family != "sqlite":
                try:
                    self._prepare(connection, driver)
                except BaseException:
                    connection.invalidate()
                    raise
        return connection

    async def for_task(self) -> Any:
        pool = self.database.pool
        if self._async_engine is None:
            self._async_engine = pool.create_async_engine()
        from sqlalchemy.util import greenlet_spawn

        async with asyncio.timeout(LONGEST_LOGIN_SECONDS + pool.timeout()):
            connection = await greenlet_spawn(self._from_async_pool)
        return _async_connection_class()(self._async_engine, connection)

    def _from_async_pool(self) -> HandlerConnection:
        pool = self.database.pool
        while True:
            connection = HandlerConnection(self._async_engine.sync_engine)
            driver: AsyncSqlAlchemy | None = connection.info.get("rowq")
            if driver is None or not pool.may_be_silent(driver.watch):
                break
            connection.invalidate()
            connection.close()
        if driver is None:
            driver = connection.info["rowq"] = AsyncSqlAlchemy(connection)
            driver.add_watch()
            pool.set_deadline(driver, is_patient=True)
            try:
                pool.end_if_cut(driver)
                driver.call(connection.rollback)
            except BaseException:
                connection.invalidate()
                raise
        driver.raw, connection.driver = connection, driver
        return connection

    def _prepare(self, connection: Connection, driver: Driver) -> None:
        driver.is_own = False
        self.database.pool.end_if_cut(driver)
        driver.call(driver.raw.rollback)
        # A heartbeat changes the message's row, which a snapshot could then not ack. Not by
        # execution_options: the pool would undo those on the next connection in this slot.
        driver.call(connection.dialect.set_isolation_level, driver.raw, "READ COMMITTED")

    def keep_begun(self, transaction: AckTransaction) -> None:
        self._local.begun = transaction

    def take_begun(self) -> AckTransaction | None:
        """The empty transaction that this thread's last commit opened for its next job."""
        return self._local.__dict__.pop("begun", None)  # type: ignore[no-any-return]

    def rest(self) -> None:
        """Roll back a transaction that was opened for a next job, if no such job came."""
        if transaction := self.take_begun():
            try:
                transaction.connection.rollback()
            except SQLAlchemyError:
                transaction.connection.invalidate()

    def close_for_thread(self) -> None:
        if connection := self._local.__dict__.pop("connection", None):
            with suppress(Exception):
                connection.close()

    async def close_for_tasks(self) -> None:
        if self._async_engine is not None:
            await self._async_engine.dispose()


@cache
def _async_connection_class() -> type[Any]:
    from sqlalchemy.ext.asyncio import AsyncConnection

    class AsyncHandlerConnection(AsyncConnection):
        commit = _refuse_commit

    return AsyncHandlerConnection


_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SAVEPOINT rowq_handler"


class OwnBlock:
    """A JobBlock. The same code serves tasks, through `run_sync`."""

    def __init__(self, connections: HandlerConnections, dialect: Dialect) -> None:
        self._connections, self._database = connections, connections.database
        self._tx = Tx(dialect, borrowed=True)
        self._can_chain = self.is_on_event_loop = False
        self.end_of_handler = dialect.end_of_handler
        self.conn: Any = None

    def connect(self) -> Flow[None]:
        self.conn = yield from step(self._connections.for_thread, self._connections.for_task)
        self.is_on_event_loop = not isinstance(self.conn, Connection)
        self._connection: HandlerConnection = getattr(self.conn, "sync_connection", self.conn)
        self._driver: Driver = self._connection.driver

    def call(self, work: Callable[[], T]) -> Flow[T]:
        return step(work, lambda: self.conn.run_sync(lambda _: work()))

    def open(self) -> None:
        begun = None if self.is_on_event_loop else self._connections.take_begun()
        self._transaction = begun or self._connection.begin_for_handler()
        if isinstance(self._driver, Psycopg) and not self._database.pool.is_shared:
            self._driver.is_own = True
            # Behind a pooler, a chain of transactions would keep a server connection from others.
            self._can_chain = self._driver.raw.rowq_is_direct
            if begun is None:
                self._driver.execute(Statement(_BEGIN))
            return
        if self._database.family == "sqlite" and not self._driver.in_transaction():
            self._driver.execute(Statement("BEGIN IMMEDIATE"))
        self._driver.execute(Statement("SAVEPOINT rowq_handler"))

    def write(self, build: Build[None]) -> None:
        if self._connection.closed or not self._transaction.is_active:
            raise TransactionAborted(ENDED)
        with opening.set_aside_modes(self._driver):
            drive(self._tx.dialect.qualified(self._notifying(build)), self._driver.execute)

    def commit(self, another_follows: bool) -> None:
        if another_follows and self._can_chain and not self._connection.in_nested_transaction():
            self._driver.execute(Statement(f"COMMIT; {_BEGIN}"))  # One round trip less.
            self._connections.keep_begun(self._transaction)
        else:
            if self._driver.is_own:  # This also sends the statements that were kept for it.
                self._driver.execute(Statement("COMMIT"))
            self._driver.call(self._transaction.commit_with_ack)
        if self._tx.woken:
            self._database.wakeups.ring(self._tx.woken)

    def roll_back(self, keep: Build[Any] | None) -> None:
        if self._connection.closed:
            return
        with suppress(Exception):
            if keep is not None and self._transaction.is_active:
                self._driver.execute(Statement("ROLLBACK TO SAVEPOINT rowq_handler"))
                drive(keep(Tx(self._tx.dialect, borrowed=True)), self._driver.execute)
                self._transaction.commit_with_ack()
        try:
            self._connection.rollback()
        except Exception:
            self._connection.invalidate()

    def release(self, *, is_broken: bool) -> Flow[None]:
        if self.conn is None or self.conn.closed:
            return
        if is_broken:
            yield from self.call(self._connection.invalidate)
        if self.is_on_event_loop:  # A thread keeps its connection.
            yield from step(lambda: None, self.conn.close)

    def _notifying(self, build: Build[None]) -> Op[None]:
        tx = self._tx
        yield from build(tx)
        if tx.woken and tx.dialect.has_notify and self._database.notify:
            yield from awaited_queues.notify(tx.dialect, tx.woken)
