"""The transaction that an `exactly_once` handler shares with its ack, and its connection."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from operator import methodcaller
from typing import Any, NoReturn, TypeVar

from sqlalchemy.engine import Connection, RootTransaction
from sqlalchemy.exc import SQLAlchemyError

from rowq.model.errors import DatabaseError, InvalidInput, RowqError, TransactionAborted
from rowq.model.flow import Flow, drive, run_async, step
from rowq.store import awaited_queues
from rowq.store.connections import opening
from rowq.store.connections.database import Build, Database
from rowq.store.connections.drivers import AsyncSqlAlchemy, Driver, Psycopg
from rowq.store.connections.engines import LONGEST_LOGIN_SECONDS
from rowq.store.connections.pool import committing
from rowq.store.dialects.base import Dialect
from rowq.store.faults import Fault, fault_of, wrap
from rowq.store.messages.settle import rolled_back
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
_ENDED = "The handler's transaction ended before the handler did, so its writes may be lost."


def _explained(error: DatabaseError) -> RowqError:
    """The ack is sent together with the COMMIT, so its failure is reported there."""
    fault = fault_of(error)
    if fault is Fault.ENDED and not isinstance(error, TransactionAborted):
        return TransactionAborted(f"{_ENDED} {error}")
    return rolled_back() if fault is Fault.LEASE_LOST else error


class SharedTransaction:
    """`begin`, then `commit` or `abort`. The same code serves tasks, through `run_sync`."""

    def __init__(self, connections: HandlerConnections, dialect: Dialect) -> None:
        self._connections = connections
        self._database = connections.database
        self._writer_lock = self._database.pool.writer_lock
        self._dialect = dialect
        self._has_turn = self._can_chain = False
        self.conn: Any = None

    def begin(self) -> Flow[None]:
        """On SQLite this waits its turn behind other handlers, for as long as they take."""
        may_be_stale = True
        while True:
            try:
                return (yield from step(self._begin_in_thread, self._begin_in_task))
            except (DatabaseError, SQLAlchemyError, OSError) as raised:
                error = raised if isinstance(raised, DatabaseError) else wrap(raised)
            except GeneratorExit:
                raise
            except BaseException:
                yield from self._on_connection(methodcaller("invalidate"), closes=True)
                raise
            yield from self._on_connection(methodcaller("invalidate"), closes=True)
            fault = fault_of(error)
            if fault is Fault.DISCONNECT and may_be_stale:  # Dropped while it lay idle.
                may_be_stale = False
            elif fault is not Fault.CONFLICT:
                raise error

    def commit(self, build: Build[None], *, another_follows: bool) -> Flow[None]:
        """Run the ack, and commit. If this raises, `abort` must follow.

        With `another_follows`, the thread's next job must `begin`, or its connections `rest`.
        """

        def finish(connection: Connection) -> None:
            if not self._transaction.is_active:
                raise TransactionAborted(_ENDED)
            tx = Tx(self._dialect, borrowed=True)
            try:
                with opening.set_aside_modes(self._driver):
                    drive(self._dialect.qualified(self._acked(tx, build)), self._driver.execute)
                committing(partial(self._send_commit, connection, another_follows))
            except DatabaseError as error:
                raise _explained(error) from error.__cause__
            if tx.woken:
                self._database.wakeups.ring(tx.woken)

        yield from self._on_connection(finish, closes=False)
        if self._has_turn or not isinstance(self.conn, Connection):
            yield from self._on_connection(lambda _: None, closes=True)

    def abort(self, keep: Build[Any] | None) -> Flow[None]:
        """Undo the handler's writes, then commit `keep` while SQLite's lock is still ours."""

        def undo(connection: Connection) -> None:
            with suppress(Exception):
                if keep is not None and self._transaction.is_active:
                    self._driver.execute(Statement("ROLLBACK TO SAVEPOINT rowq_handler"))
                    drive(keep(Tx(self._dialect, borrowed=True)), self._driver.execute)
                    self._transaction.commit_with_ack()
            try:
                connection.rollback()
            except Exception:
                connection.invalidate()

        return self._on_connection(undo, closes=True)

    def _acked(self, tx: Tx, build: Build[None]) -> Op[None]:
        # The savepoint is gone if the handler swallowed a deadlock, or rolled back by SQL.
        try:
            yield Statement(self._dialect.end_of_handler, can_wait=True)
        except DatabaseError as error:
            raise TransactionAborted(f"{_ENDED} {error}") from error.__cause__
        yield from build(tx)
        if tx.woken and self._dialect.has_notify and self._database.notify:
            yield from awaited_queues.notify(self._dialect, tx.woken)

    def _send_commit(self, connection: Connection, another_follows: bool) -> None:
        if another_follows and self._can_chain and not connection.in_nested_transaction():
            self._driver.execute(Statement(f"COMMIT; {_BEGIN}"))  # One round trip less.
            self._connections.keep_begun(self._transaction)
            return
        if self._driver.is_own:  # This also sends the statements that were kept for it.
            self._driver.execute(Statement("COMMIT"))
        self._driver.call(self._transaction.commit_with_ack)

    def _begin_in_thread(self) -> None:
        self.conn = self._connections.for_thread()
        if self._writer_lock:
            self._writer_lock.enter(lambda: self._open(self.conn))
            self._has_turn = True
        else:
            self._open(self.conn)

    async def _begin_in_task(self) -> None:
        self.conn = await self._connections.for_task()
        if writer_lock := self._writer_lock:
            async with (
                self._connections.line_of_tasks
            ):  # So that only one of them occupies a thread.
                entering = partial(writer_lock.enter, lambda: None)
                await run_async(self._database.in_thread(entering, lambda _: writer_lock.leave()))
            self._has_turn = True
        await self.conn.run_sync(self._open)

    def _open(self, connection: HandlerConnection) -> None:
        is_async = connection.dialect.is_async
        begun = None if is_async else self._connections.take_begun()
        self._transaction = begun or connection.begin_for_handler()
        self._driver: Driver = connection.driver
        if isinstance(self._driver, Psycopg) and not self._database.pool.is_shared:
            self._driver.is_own = True
            # Behind a pooler, a chain of transactions would keep a server connection from others.
            self._can_chain = self._driver.raw.rowq_is_direct
            if begun is None:
                self._driver.execute(Statement(_BEGIN))
            return
        if self._writer_lock and not self._driver.in_transaction():
            self._driver.execute(Statement("BEGIN IMMEDIATE"))
        self._driver.execute(Statement("SAVEPOINT rowq_handler"))

    def _on_connection(self, work: Callable[[Connection], T], *, closes: bool) -> Flow[T]:
        async def in_task() -> T:
            try:
                return await self.conn.run_sync(work)  # type: ignore[no-any-return]
            finally:
                if closes:
                    await self.conn.close()

        try:
            if self.conn is None or self.conn.closed:
                if not closes:
                    raise TransactionAborted(_ENDED)
                return None  # type: ignore[return-value]
            return (yield from step(lambda: work(self.conn), in_task))
        finally:
            if closes and self._has_turn and self._writer_lock:
                self._has_turn = False
                self._writer_lock.leave()
