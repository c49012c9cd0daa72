"""Runs rowq's statements on the connections of a framework, such as Django.

Such a *host* keeps a connection for each thread, and knows whether a transaction is open on it. So
a call needs no `conn=`: it borrows that connection, and commits or rolls back with whatever else is
on it. Async code has its connection on another thread, to which the host takes the work.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol, TypeVar

from rowq.model.errors import CommitInDoubt, DatabaseError, DatabaseUnavailable, TransactionAborted
from rowq.model.flow import Flow, GrowingPause, pause
from rowq.store.connections.pool import committing
from rowq.store.connections.writer_lock import WriterLock
from rowq.store.faults import Fault, fault_of, wrap
from rowq.store.messages.settle import rolled_back
from rowq.store.statement import Op, Statement, Tx

T = TypeVar("T")
Build = Callable[[Tx], Op[T]]

_CONFLICT_TRIES = 6
_ENDED = "The handler's transaction ended before the handler did, so its writes may be lost."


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


class HostTransaction:
    """A HandlerTransaction on the host's connection. `write` runs an operation on a connection."""

    def __init__(
        self,
        host: Host,
        write: Callable[[Any, Build[Any]], object],
        writer_lock: WriterLock | None,
    ) -> None:
        self._host, self._write = host, write
        self._writer_lock, self._has_turn = writer_lock, False
        self._block: HostBlock | None = None
        self._end_job: Callable[[], Flow[None]] | None = None
        self.conn = host.conn

    def begin(self) -> Flow[None]:
        """On SQLite this waits its turn behind other handlers, for as long as they take."""
        self._end_job = yield from self._host.begin_job()
        try:
            while not (yield from self._host.call(self._try_to_begin)):
                pass
        except GeneratorExit:
            raise
        except BaseException:
            yield from self.abort(None)
            raise

    def commit(self, build: Build[None], *, another_follows: bool) -> Flow[None]:
        """Run the ack, and commit. If this raises, `abort` must follow."""

        def acked(tx: Tx) -> Op[None]:
            # The savepoint is gone if the handler swallowed a deadlock, or rolled back by SQL.
            try:
                yield Statement("RELEASE SAVEPOINT rowq_handler")
            except DatabaseError as error:
                raise TransactionAborted(f"{_ENDED} {error}") from error.__cause__
            yield from build(tx)

        def finish() -> None:
            try:
                self._run(acked)
            except DatabaseError as error:
                if fault_of(error) is Fault.LEASE_LOST:
                    raise rolled_back() from None
                raise
            committing(self._commit)

        yield from self._host.call(finish)
        yield from self._end()

    def abort(self, keep: Build[Any] | None) -> Flow[None]:
        """Undo the handler's writes, then commit `keep` while SQLite's turn is still ours."""

        def undo() -> None:
            if self._block is not None:
                self._block.roll_back()
            if keep is not None:
                with suppress(DatabaseError):
                    self._run(keep)

        try:
            yield from self._host.call(undo)
        finally:
            self._leave_turn()
        yield from self._end()

    def _try_to_begin(self) -> bool:
        try:
            if self._writer_lock is None:
                self._open()
            else:
                self._writer_lock.enter(self._open)
                self._has_turn = True
        except DatabaseError as error:
            if fault_of(error) is not Fault.CONFLICT:
                raise
            if self._block is not None:
                self._block.roll_back()
            return False
        return True

    def _open(self) -> None:
        def saving(_: Tx) -> Op[None]:
            yield Statement("SAVEPOINT rowq_handler")

        try:
            self._block = self._host.begin()
        except DatabaseError:
            raise
        except Exception as error:
            raise wrap(error) from error
        self._run(saving)  # As a write, this also takes SQLite's lock.

    def _commit(self) -> None:
        assert self._block is not None
        try:
            self._block.commit()
        except Exception as error:
            raise wrap(error) from error

    def _run(self, build: Build[Any]) -> None:
        with self._host.lend() as conn:
            self._write(conn, build)

    def _leave_turn(self) -> None:
        if self._has_turn and self._writer_lock:
            self._has_turn = False
            self._writer_lock.leave()

    def _end(self) -> Flow[None]:
        self._leave_turn()
        end_job, self._end_job = self._end_job, None
        if end_job is not None:
            yield from end_job()
