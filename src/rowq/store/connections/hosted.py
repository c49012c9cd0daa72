"""Runs rowq's statements on the connections of a framework, such as Django.

Such a *host* keeps a connection for each thread, and knows whether a transaction is open on it. So
a call needs no `conn=`: it borrows that connection, and commits or rolls back with whatever else is
on it. Async code has its connection on another thread, to which the host takes the work.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol, TypeVar

from rowq.model.errors import CommitInDoubt, DatabaseError, DatabaseUnavailable, RowqError
from rowq.model.flow import Flow, GrowingPause, pause
from rowq.store.faults import Fault, fault_of, wrap
from rowq.store.statement import Op, Statement, Tx

T = TypeVar("T")
Build = Callable[[Tx], Op[T]]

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


class FrameworkBlock:
    """A JobBlock, which handler_transaction.py explains. `run` writes on a lent connection."""

    end_of_handler = "RELEASE SAVEPOINT rowq_handler"
    is_on_event_loop = False

    def __init__(self, host: Host, run: Callable[[Any, Build[Any]], object]) -> None:
        self._host, self._run = host, run
        self._block: HostBlock | None = None
        self._end_job: Callable[[], Flow[None]] | None = None
        self.conn = host.conn

    def connect(self) -> Flow[None]:
        self._end_job = yield from self._host.begin_job()

    def call(self, work: Callable[[], T]) -> Flow[T]:
        return self._host.call(work)

    def open(self) -> None:
        def saving(_: Tx) -> Op[None]:
            yield Statement("SAVEPOINT rowq_handler")

        self._block = _wrapping_errors(self._host.begin)
        self.write(saving)  # As a write, this also takes SQLite's lock.

    def write(self, build: Build[Any]) -> None:
        with self._host.lend() as conn:
            self._run(conn, build)

    def commit(self, another_follows: bool) -> None:
        assert self._block is not None
        _wrapping_errors(self._block.commit)

    def roll_back(self, keep: Build[Any] | None = None) -> None:
        if self._block is not None:
            self._block.roll_back()
        if keep is not None:
            with suppress(DatabaseError):
                self.write(keep)

    def release(self, *, is_broken: bool) -> Flow[None]:
        end_job, self._end_job = self._end_job, None
        if end_job is not None:
            if is_broken:
                yield from self.call(self.roll_back)
            yield from end_job()


def _wrapping_errors(work: Callable[[], T]) -> T:
    try:
        return work()
    except RowqError:
        raise
    except Exception as error:
        raise wrap(error) from error
