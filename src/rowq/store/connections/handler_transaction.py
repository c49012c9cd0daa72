"""The transaction that an `exactly_once` handler shares with its ack.

It runs on a host's connection: one of rowq's own (own_host.py), or a framework's (hosted.py).
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from rowq.model.errors import DatabaseError, RowqError, TransactionAborted
from rowq.model.flow import Flow, run_async, step
from rowq.store.connections.database import Build, Database
from rowq.store.connections.pool import committing
from rowq.store.connections.writer_lock import WriterLock
from rowq.store.faults import Fault, fault_of, wrap
from rowq.store.messages.settle import rolled_back
from rowq.store.statement import Op, Statement, Tx

T = TypeVar("T")

ENDED = "The handler's transaction ended before the handler did, so its writes may be lost."


class JobBlock(Protocol):
    """What a host does for one such transaction."""

    conn: Any  # The handler's `delivery.conn`.
    end_of_handler: str  # SQL that releases the savepoint.
    is_on_event_loop: bool  # Then what `call` runs may wait for nothing but the database.

    def connect(self) -> Flow[None]:
        """`release` must follow, also if this fails."""

    def call(self, work: Callable[[], T]) -> Flow[T]:
        """Do `work` where the connection can be used. The next four need that."""

    def open(self) -> None:
        """Begin, with SQLite's write lock, and set the savepoint `rowq_handler`."""

    def write(self, build: Build[None]) -> None: ...

    def commit(self, another_follows: bool) -> None: ...

    def roll_back(self, keep: Build[Any] | None) -> None:
        """Undo the handler's writes, and then commit `keep` if that can be done."""

    def release(self, *, is_broken: bool) -> Flow[None]: ...


class SharedTransaction:
    """`begin`, then `commit` or `abort`. On SQLite, `turns` says whose turn it is to write."""

    def __init__(
        self, block: JobBlock, database: Database, turns: WriterLock | None, line: asyncio.Lock
    ) -> None:
        self._block, self._database = block, database
        self._turns, self._line_of_tasks = turns, line
        self._has_turn = False

    @property
    def conn(self) -> Any:
        return self._block.conn

    def begin(self) -> Flow[None]:
        """On SQLite this waits its turn behind other handlers, for as long as they take."""
        may_be_stale = True
        while True:
            try:
                yield from self._block.connect()
                return (yield from self._open())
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
                yield Statement(self._block.end_of_handler, can_wait=True)
            except DatabaseError as error:
                raise TransactionAborted(f"{ENDED} {error}") from error.__cause__
            yield from build(tx)

        def finish() -> None:
            try:
                self._block.write(acked)
                committing(partial(self._block.commit, another_follows))
            except DatabaseError as error:
                raise _explained(error) from error.__cause__

        yield from self._block.call(finish)
        yield from self._end()

    def abort(self, keep: Build[Any] | None) -> Flow[None]:
        """Undo the handler's writes, then commit `keep` while SQLite's turn is still ours."""
        try:
            yield from self._block.call(partial(self._block.roll_back, keep))
        except GeneratorExit:
            raise
        except BaseException:
            yield from self._end(is_broken=True)
            raise
        yield from self._end()

    def _open(self) -> Flow[None]:
        block = self._block
        if (turns := self._turns) is None:
            return (yield from block.call(block.open))

        def open_in_turn() -> None:
            turns.enter(block.open)
            self._has_turn = True

        async def await_turn() -> None:
            async with self._line_of_tasks:  # So that only one of them occupies a thread.
                entering = partial(turns.enter, lambda: None)
                await run_async(self._database.in_thread(entering, lambda _: turns.leave()))
            self._has_turn = True

        if block.is_on_event_loop:
            yield from step(lambda: None, await_turn)
        yield from block.call(block.open if self._has_turn else open_in_turn)

    def _end(self, *, is_broken: bool = False) -> Flow[None]:
        try:
            yield from self._block.release(is_broken=is_broken)
        finally:
            if self._has_turn and self._turns:
                self._has_turn = False
                self._turns.leave()


def _explained(error: DatabaseError) -> RowqError:
    """The ack may be sent together with the COMMIT, so its failure can be reported there."""
    fault = fault_of(error)
    if fault is Fault.ENDED and not isinstance(error, TransactionAborted):
        return TransactionAborted(f"{ENDED} {error}")
    return rolled_back() if fault is Fault.LEASE_LOST else error
