"""Runs an operation on the application's connection, inside the application's transaction.

A caller passes that connection as `conn=`, or a *host* lends it. A host is a framework, such as
Django, that keeps a connection for each thread and knows whether a transaction is open on it. Async
code has its connection on another thread, to which the host takes the work.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Protocol, TypeVar

from rowq.model.errors import (
    CommitInDoubt,
    DatabaseError,
    DatabaseUnavailable,
    InvalidInput,
    RowqError,
    TransactionAborted,
)
from rowq.model.flow import Flow, GrowingPause, drive, drive_async, pause
from rowq.store import faults
from rowq.store.connections import drivers
from rowq.store.faults import Fault, check_commit, fault_of, wrap
from rowq.store.statement import Op, Statement

T = TypeVar("T")

_CONFLICT_TRIES = 6


class HostBlock(Protocol):
    """A transaction of the host's, or a savepoint if one was open already."""

    def commit(self) -> None:
        """Raises the driver's own error, if any."""

    def roll_back(self) -> None:
        """Does nothing if it has ended."""


class Host(Protocol):
    @property
    def conn(self) -> Any:
        """What an application calls its connection."""

    def owns(self, conn: Any) -> bool: ...

    def call(self, work: Callable[[], T]) -> Flow[T]:
        """Do `work` on the thread that has the caller's connection. The next three need that."""

    def lend(self) -> AbstractContextManager[Any]:
        """The open connection."""

    def in_transaction(self) -> bool: ...

    def transaction_depth(self) -> int:
        """How many of the host's blocks are open on this thread."""

    def begin(self) -> HostBlock: ...

    def is_in_worker(self) -> bool:
        """Whether the caller is a job of a real worker."""

    def begin_job(self) -> Flow[Callable[[], Flow[None]]]:
        """Make the connections ready for a job. Returns what to call at its end."""

    def check_send(self) -> None:
        """Refuse a send from inside a transaction that it cannot commit with. As for `lend`."""


def on_host(host: Host, work: Callable[[Any], T]) -> Flow[T]:
    """Outside the host's transactions `work` has one of its own, which a deadlock only repeats."""

    def lent() -> T:
        with host.lend() as conn:
            is_alone = not host.in_transaction()
            try:
                return work(conn)
            except DatabaseError as error:
                is_outage = fault_of(error) in (Fault.DISCONNECT, Fault.OUTAGE)
                if is_alone and is_outage and not isinstance(error, CommitInDoubt):
                    cause = error.__cause__ or error
                    raise DatabaseUnavailable(str(wrap(cause))) from cause
                raise

    pauses = GrowingPause(0.25)
    for _ in range(_CONFLICT_TRIES - 1):
        try:
            return (yield from host.call(lent))
        except DatabaseError as error:
            if type(error) is not DatabaseError or fault_of(error) is not Fault.CONFLICT:
                raise
        yield from pause(pauses.next())
    return (yield from host.call(lent))


def run(conn: Any, family: str, op: Op[T], *, writes: bool) -> T:
    with _unusable_as_invalid():
        driver = drivers.driver_of(conn)
    return drive(_joined(driver, family, op, writes), driver.execute)


async def run_async(conn: Any, family: str, op: Op[T], *, writes: bool) -> T:
    if hasattr(conn, "registry") and hasattr(conn, "session_factory"):  # A scoped session.
        conn = conn()
    if hasattr(conn, "run_sync"):
        result: T = await conn.run_sync(run, family, op, writes=writes)
        return result
    package = drivers.package_of(conn)
    if package not in ("psycopg", "asyncpg") or not drivers.is_async(conn):
        raise drivers.not_a_connection(conn)
    driver = drivers.DRIVERS[package](conn)
    return await drive_async(_joined(driver, family, op, writes), driver.execute_async)


@contextmanager
def _unusable_as_invalid() -> Iterator[None]:
    try:
        yield
    except RowqError:
        raise
    except Exception as error:
        raise InvalidInput(f"conn cannot be used: {error}") from error


def _joined(driver: drivers.Driver, family: str, op: Op[T], writes: bool) -> Op[T]:
    if driver.family != family:
        raise InvalidInput(f"conn is a {driver.family} connection, but the broker is on {family}.")
    # In autocommit mode the caller has no transaction, so the operation gets one of its own.
    with _unusable_as_invalid():
        opens = writes and driver.autocommits() and not driver.in_transaction()
        is_begun = family == "sqlite" and driver.in_transaction()
    try:
        if writes and family == "sqlite":
            yield from _take_write_lock(is_begun)
        elif opens:
            yield Statement("BEGIN")
        result = yield from op
        if opens:
            try:
                yield Statement("COMMIT")
            except DatabaseError as error:
                check_commit(error)
                raise
        return result
    except GeneratorExit:
        raise
    except BaseException as error:
        if opens:
            with suppress(DatabaseError):
                yield Statement("ROLLBACK")
        elif type(error) is DatabaseError:
            # Even where the transaction survives, it may hold half of the operation.
            message = f"{error} Roll the transaction back, then run it again."
            if faults.is_snapshot_conflict(error):
                message += f" {faults.SNAPSHOT_REMEDY}"
            raise TransactionAborted(message) from error.__cause__
        raise


def _take_write_lock(is_begun: bool) -> Op[None]:
    """A write that follows a read fails without waiting if another writer came between. And
    sqlite3 opens no transaction for a statement that it does not take for a write."""
    if not is_begun:
        yield Statement("BEGIN IMMEDIATE")
        return
    try:
        yield Statement("DELETE FROM rowq_schema WHERE FALSE")
    except DatabaseError as error:
        if fault_of(error) is not Fault.NO_TABLE:
            raise
