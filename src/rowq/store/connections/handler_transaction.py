"""The transaction that an `exactly_once` handler shares with its ack.

It runs on a connection of rowq's own, or on one that a host lends. The handler works inside a
savepoint, whose release shows that the transaction is still the one that rowq began.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, NoReturn, TypeVar

from sqlalchemy.engine import Connection, RootTransaction
from sqlalchemy.exc import SQLAlchemyError

from rowq.model.errors import DatabaseError, InvalidInput, RowqError, TransactionAborted
from rowq.model.flow import Flow, drive, run_async, step
from rowq.store.connections.borrowed import Host, HostBlock
from rowq.store.connections.database import Build, Database
from rowq.store.connections.drivers import AsyncSqlAlchemy, Driver, Psycopg
from rowq.store.connections.engines import LONGEST_LOGIN_SECONDS
from rowq.store.connections.pool import committing, kept_driver
from rowq.store.connections.writer_lock import WriterLock
from rowq.store.dialects.base import Dialect
from rowq.store.faults import Fault, fault_of, wrap
from rowq.store.messages.settle import rolled_back
from rowq.store.statement import Op, Statement, Tx

T = TypeVar("T")

_ENDED = "The handler's transaction ended before the handler did, so its writes may be lost."
_SAVE = "SAVEPOINT rowq_handler"
_BEGIN = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_SAVE}"


class SharedTransaction(ABC):
    """`begin`, then `commit` or `abort`. On SQLite, `turns` says whose turn it is to write."""

    conn: Any = None  # The handler's `delivery.conn`.
    _end_of_handler = f"RELEASE {_SAVE}"

    def __init__(self, database: Database, turns: WriterLock | None) -> None:
        self._database, self._turns, self._has_turn = database, turns, False

    def begin(self) -> Flow[None]:
        """On SQLite this waits its turn behind other handlers, for as long as they take."""
        may_be_stale = True
        while True:
            try:
                yield from self._connect()
                return (yield from self._call(self._open_in_turn))
            except (DatabaseError, SQLAlchemyError, OSError) as raised:
                error = raised if isinstance(raised, DatabaseError) else wrap(raised)
            except GeneratorExit:
                raise
            except BaseException:
                yield from self._end(is_broken=True)
                raise
            yield from self._end(is_broken=True)
            fault = fault_of(error)
            if fault is Fault.DISCONNECT and may_be_stale:  # Dropped while it lay idle.
                may_be_stale = False
            elif fault is not Fault.CONFLICT:
                raise error

    def commit(self, build: Build[None], *, another_follows: bool) -> Flow[None]:
        """Run the ack, and commit. If this raises, `abort` must follow.

        With `another_follows`, the thread's next job must `begin`, or its connections `rest`.
        """

        def acked(tx: Tx) -> Op[None]:
            # The savepoint is gone if the handler swallowed a deadlock, or rolled back by SQL.
            try:
                yield Statement(self._end_of_handler, can_wait=True)
            except DatabaseError as error:
                raise TransactionAborted(f"{_ENDED} {error}") from error.__cause__
            yield from build(tx)

        def finish() -> None:
            try:
                self._write(acked)
                committing(partial(self._commit, another_follows))
            except DatabaseError as error:
                # The ack may be sent together with the COMMIT, and its failure be reported there.
                fault = fault_of(error)
                if fault is Fault.ENDED and not isinstance(error, TransactionAborted):
                    raise TransactionAborted(f"{_ENDED} {error}") from error.__cause__
                raise (rolled_back() if fault is Fault.LEASE_LOST else error) from error.__cause__

        yield from self._call(finish)
        yield from self._end()

    def abort(self, keep: Build[Any] | None) -> Flow[None]:
        """Undo the handler's writes, then commit `keep` while SQLite's turn is still ours."""
        try:
            yield from self._call(partial(self._roll_back, keep))
        except GeneratorExit:
            raise
        except BaseException:
            yield from self._end(is_broken=True)
            raise
        yield from self._end()

    def _open_in_turn(self) -> None:
        if self._turns is None or self._has_turn:
            self._open()
        else:
            self._turns.enter(self._open)
            self._has_turn = True

    def _end(self, *, is_broken: bool = False) -> Flow[None]:
        try:
            yield from self._release(is_broken=is_broken)
        finally:
            if self._has_turn and self._turns:
                self._has_turn = False
                self._turns.leave()

    @abstractmethod
    def _connect(self) -> Flow[None]:
        """`_release` must follow, also if this fails."""

    @abstractmethod
    def _release(self, *, is_broken: bool) -> Flow[None]: ...

    @abstractmethod
    def _call(self, work: Callable[[], T]) -> Flow[T]:
        """Do `work` where the connection can be used. The next four need that."""

    @abstractmethod
    def _open(self) -> None:
        """Begin, with SQLite's write lock, and set the savepoint."""

    @abstractmethod
    def _write(self, build: Build[Any]) -> None: ...

    @abstractmethod
    def _commit(self, another_follows: bool) -> None: ...

    @abstractmethod
    def _roll_back(self, keep: Build[Any] | None) -> None: ...


class HostedTransaction(SharedTransaction):
    def __init__(self, database: Database, host: Host, turns: WriterLock | None) -> None:
        super().__init__(database, turns)
        self._host, self.conn = host, host.conn
        self._block: HostBlock | None = None
        self._end_job: Callable[[], Flow[None]] | None = None

    def _connect(self) -> Flow[None]:
        self._end_job = yield from self._host.begin_job()

    def _release(self, *, is_broken: bool) -> Flow[None]:
        end_job, self._end_job = self._end_job, None
        if end_job is not None:
            if is_broken:
                yield from self._call(partial(self._roll_back, None))
            yield from end_job()

    def _call(self, work: Callable[[], T]) -> Flow[T]:
        return self._host.call(work)

    def _open(self) -> None:
        def saving(_: Tx) -> Op[None]:
            yield Statement(_SAVE)

        self._block = _wrapping_errors(self._host.begin)
        self._write(saving)  # As a write, this also takes SQLite's lock.

    def _write(self, build: Build[Any]) -> None:
        with self._host.lend() as conn:
            self._database.run_on_host(conn, build)

    def _commit(self, another_follows: bool) -> None:
        assert self._block is not None
        _wrapping_errors(self._block.commit)

    def _roll_back(self, keep: Build[Any] | None) -> None:
        if self._block is not None:
            self._block.roll_back()
        if keep is not None:
            with suppress(DatabaseError):
                self._write(keep)


def _wrapping_errors(work: Callable[[], T]) -> T:
    try:
        return work()
    except RowqError:
        raise
    except Exception as error:
        raise wrap(error) from error


class OwnTransaction(SharedTransaction):
    """The same code serves threads and, through `run_sync`, tasks."""

    def __init__(self, connections: "HandlerConnections", dialect: Dialect) -> None:
        super().__init__(connections.database, connections.database.pool.writer_lock)
        self._connections, self._tx = connections, Tx(dialect, borrowed=True)
        self._end_of_handler += dialect.after_handler
        self._can_chain = False

    def _connect(self) -> Flow[None]:
        self.conn = yield from step(self._connections.for_thread, self._connections.for_task)
        self._connection: HandlerConnection = getattr(self.conn, "sync_connection", self.conn)
        self._driver, self._is_task = self._connection.driver, self.conn is not self._connection
        if self._is_task and self._turns:  # The event loop must not wait for that.
            yield from step(lambda: None, partial(self._await_turn, self._turns))

    async def _await_turn(self, turns: WriterLock) -> None:
        async with self._connections.line_of_tasks:  # So that only one of them occupies a thread.
            entering = partial(turns.enter, lambda: None)
            await run_async(self._database.in_thread(entering, lambda _: turns.leave()))
        self._has_turn = True

    def _release(self, *, is_broken: bool) -> Flow[None]:
        if self.conn is None or self.conn.closed:
            return
        if is_broken:
            yield from self._call(self._connection.invalidate)
        if self._is_task:  # A thread keeps its connection.
            yield from step(lambda: None, self.conn.close)

    def _call(self, work: Callable[[], T]) -> Flow[T]:
        return step(work, lambda: self.conn.run_sync(lambda _: work()))

    def _open(self) -> None:
        begun = self._connection.take_begun()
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
        self._driver.execute(Statement(_SAVE))

    def _write(self, build: Build[Any]) -> None:
        if self._connection.closed or not self._transaction.is_active:
            raise TransactionAborted(_ENDED)
        with self._driver.plain_modes():
            for op in (build(self._tx), self._database.wakeups.notify_inside(self._tx)):
                drive(self._tx.dialect.qualified(op), self._driver.execute)

    def _commit(self, another_follows: bool) -> None:
        if another_follows and self._can_chain and not self._connection.in_nested_transaction():
            self._driver.execute(Statement(f"COMMIT; {_BEGIN}"))  # One round trip less.
            self._connection.begun = self._transaction
        else:
            if self._driver.is_own:  # This also sends the statements that were kept for it.
                self._driver.execute(Statement("COMMIT"))
            self._driver.call(self._transaction.commit_with_ack)
        if self._tx.woken:
            self._database.wakeups.ring(self._tx.woken)

    def _roll_back(self, keep: Build[Any] | None) -> None:
        if self._connection.closed:
            return
        with suppress(Exception):
            if keep is not None and self._transaction.is_active:
                self._driver.execute(Statement(f"ROLLBACK TO {_SAVE}"))
                drive(keep(Tx(self._tx.dialect, borrowed=True)), self._driver.execute)
                self._transaction.commit_with_ack()
        self._connection.roll_back_or_invalidate()


def _refuse_commit(*_: object) -> NoReturn:
    raise InvalidInput("Do not commit delivery.conn: rowq commits it together with the ack.")


def _watched(method: Callable[..., T]) -> Callable[..., T]:
    """A handler's statement may run or wait for locks as long as it needs, but not go unheard."""

    @wraps(method)
    def call(self: "HandlerConnection", /, *arguments: Any, **options: Any) -> T:
        return self.driver.watched(partial(method, self, *arguments, **options))

    return call


class AckTransaction(RootTransaction):
    """Only rowq commits it, though a handler or its Session can get hold of it."""

    commit = _refuse_commit
    commit_with_ack = RootTransaction.commit


class HandlerConnection(Connection):
    """An async handler's connection wraps one of these too."""

    driver = Driver(None)  # With no deadline, until it gets its own.
    begun: AckTransaction | None = None  # An empty one that the last commit opened for a next job.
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

    def take_begun(self) -> AckTransaction | None:
        begun, self.begun = self.begun, None
        return begun

    def roll_back_or_invalidate(self) -> None:
        try:
            self.rollback()
        except Exception:
            self.invalidate()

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
        pool = self.database.pool
        connection: HandlerConnection | None = getattr(self._local, "connection", None)
        if connection and not connection.closed and pool.may_be_silent(connection.driver):
            connection.invalidate()
        if connection is None or connection.closed or connection.invalidated:
            detached = pool.detached()
            connection = self._local.connection = HandlerConnection(pool.engine, detached)
            self._prepare(connection, kept_driver(detached))
        return connection

    async def for_task(self) -> Any:
        pool = self.database.pool
        self._async_engine = self._async_engine or pool.create_async_engine()
        from sqlalchemy.util import greenlet_spawn

        async with asyncio.timeout(LONGEST_LOGIN_SECONDS + pool.timeout()):
            connection = await greenlet_spawn(self._from_async_pool)
        return _async_connection_class()(self._async_engine, connection)

    def _from_async_pool(self) -> HandlerConnection:
        while True:
            connection = HandlerConnection(self._async_engine.sync_engine)
            if (driver := connection.info.get("rowq")) is None:
                driver = connection.info["rowq"] = AsyncSqlAlchemy(connection)
                driver.add_watch()
                self._prepare(connection, driver)
            elif self.database.pool.may_be_silent(driver):
                connection.invalidate()
                connection.close()
                continue
            driver.raw, connection.driver = connection, driver
            return connection

    def _prepare(self, connection: HandlerConnection, driver: Driver) -> None:
        connection.driver = self.database.pool.set_deadline(driver, is_patient=True)
        if self.database.family == "sqlite":
            return
        try:
            driver.is_own = False
            self.database.pool.end_if_cut(driver)
            driver.call(driver.raw.rollback)
            # A heartbeat changes the message's row, which a snapshot could then not ack. Not by
            # execution_options: the pool would undo those on the next connection in this slot.
            if not connection.dialect.is_async:  # That engine has the level already.
                driver.call(connection.dialect.set_isolation_level, driver.raw, "READ COMMITTED")
        except BaseException:
            connection.invalidate()
            raise

    def rest(self) -> None:
        """Roll back a transaction that was opened for a next job, if no such job came."""
        if (connection := getattr(self._local, "connection", None)) and connection.take_begun():
            connection.roll_back_or_invalidate()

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
