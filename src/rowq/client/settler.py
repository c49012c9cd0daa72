"""The one way to settle a lease.

A lease is settled by `ack` and its like, by `ack_many`, over HTTP or SQS, or by a handler's return.
In a process, each lease has one Settler, and all of these go through it. A plain Settler has
outcomes written at once. A worker's Attempt is a Settler that may keep one back, to commit with the
handler's writes.
"""

import os
import time
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import msgspec

from rowq.client.calls import Address, forwardable
from rowq.model.errors import InvalidInput, LeaseLost
from rowq.model.flow import Flow, GrowingPause, pause
from rowq.model.outcome import Action, LeaseId, LeaseStatus, Outcome, describe
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.store.connections.database import Build, Database
from rowq.store.messages import settle
from rowq.store.statement import Op, Tx

T = TypeVar("T")
Interruption = Literal["cancelled", "timed out", "lease lost", "shutting down"]

_HEARTBEAT_SECONDS = 0.1  # A heartbeat keeps a row locked for less than this.


class Settler(msgspec.Struct, eq=False, gc=False):
    address: Address
    id: Any
    token: int
    has_dependents: bool | None  # None if it is unknown, as from a bare receipt.

    def handler_conn(self) -> Any:
        """The connection of an `exactly_once` handler, while that runs."""
        return None

    def outcome(self, action: Action, result: str | None = None, **details: Any) -> Outcome:
        return Outcome(self.id, self.token, action, result, self.has_dependents, **details)

    def failure(self, action: Action, error: object, **details: Any) -> Outcome:
        """The outcome of a call to `retry` or `fail`."""
        return self.outcome(action, **details, **describe(error))

    def is_last_attempt(self, row: Row) -> bool:
        return row.attempts >= (row.max_attempts or row.queue_max_attempts)

    def keep_back(self, outcome: Outcome, conn: Any) -> bool:
        """Returns True if this Settler will have the outcome stored later."""
        return False

    def note_stored(self, conn: Any) -> None:
        """An outcome has been written: on `conn`, or else committed."""

    def read_interruption(self) -> Interruption | None:
        return None

    def check(self, *, only_if_seen: bool = False) -> None:
        """Raise Interrupted if its handler should stop, or only if it has also noticed that."""

    def sleep(self, seconds: float) -> None:
        """Wakes early at an interruption."""
        time.sleep(seconds)

    def renew(self, *, duration: int | None = None, progress: str | None = None) -> Flow[bool]:
        """Returns whether someone has asked to cancel the message."""
        lease = (self.id, self.token)
        # Progress is not worth a wait, and in a handler's transaction the lock may be its own.
        waits = duration is not None and self.handler_conn() is None
        pauses, gives_up_at = GrowingPause(0.1), time.monotonic() + _HEARTBEAT_SECONDS
        while True:
            status = yield from _renew_once(self.address, lease, duration, progress)
            if status is LeaseStatus.LOST:
                raise lease_lost(self.id)
            if status is not LeaseStatus.BUSY or not (waits or time.monotonic() < gives_up_at):
                return status is LeaseStatus.CANCEL_REQUESTED
            yield from pause(pauses.next())


class _WithRow(Protocol):
    @property
    def row(self) -> Row: ...


class RunningJob(Protocol):
    """What the client needs of a worker's Job."""

    settings: Settings
    to_repeat: list[Callable[[], Flow[Any]]]  # See `write_lasting`.

    @property
    def attempts(self) -> Sequence[Settler]: ...

    @property
    def in_call(self) -> Sequence[_WithRow]:
        """The attempts that the handler was last called with."""

    @property
    def has_timed_out(self) -> bool: ...

    def interrupt(self, reason: Interruption) -> None: ...

    def time_limit(self, seconds: float) -> AbstractContextManager[None]: ...

    def waiting(self) -> AbstractContextManager[object]:
        """Within it, the job is waiting for another message."""

    def check(self) -> None:
        """Raise Interrupted if the job should stop."""


running_job: ContextVar[RunningJob | None] = ContextVar("rowq_job", default=None)
# The leases of this process's `exactly_once` handlers, for threads that such a handler starts.
in_transaction: set[Settler] = set()


class Recall(NamedTuple):
    """Messages that must not start now, although a worker may have claimed them already."""

    queue: str | None  # Here and below, None stands for any.
    tenant: str | None = None
    ids: Container[Any] | None = None

    def covers(self, row: Row) -> bool:
        is_listed = self.ids is None or row.id in self.ids
        return is_listed and self.queue in (None, row.queue) and self.tenant in (None, row.tenant)


recall_listeners: set[Callable[[Recall], None]] = set()  # One for each worker in this process.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=recall_listeners.clear)


def recall(messages: Recall) -> None:
    """After a pause or a cancel. This process's workers give those back unstarted, so a recall
    that was not needed loses nothing."""
    for listener in list(recall_listeners):
        listener(messages)


def recall_paused(messages: Recall) -> None:
    """A pause that is repeated after its job's rollback has let claims through meanwhile."""

    def again() -> Flow[None]:
        recall(messages)
        yield from ()

    recall(messages)
    if (job := running_job.get()) and job.to_repeat:
        job.to_repeat.append(again)


def write_lasting(database: Database, build: Build[T]) -> Flow[T]:
    """For a pause or a limit. A job often sets one just before it gives up, and so rolls back."""
    if (job := running_job.get()) is None:
        return database.transaction(build, repeatable=True)
    return database.beyond_rollback(build, job.to_repeat)


def repeat_lasting_writes() -> Flow[None]:
    """Before a job's message goes back, so that a pause is in force when it does."""
    for write in list(job.to_repeat) if (job := running_job.get()) else ():
        yield from write()


def settler_for(address: Address, message_id: Any, token: int) -> Settler:
    """A handler that rebuilds its own lease from a receipt gets the Settler that it already has."""
    job = running_job.get()
    for settler in [*(job.attempts if job else ()), *in_transaction]:
        if (settler.id, settler.token) == (message_id, token):
            return settler
    return Settler(address, message_id, token, None)


def settle_each(
    settlers: Sequence[Settler], outcomes: Sequence[Outcome], conn: Any, *, waits: bool = True
) -> Flow[list[bool]]:
    """Whether each outcome went through. There is one transaction for each queue."""
    by_queue: dict[object, list[tuple[Settler, Outcome]]] = {}
    for settler, outcome in zip(settlers, outcomes, strict=True):
        if not settler.keep_back(outcome, conn):
            address = settler.address
            by_queue.setdefault((address.handle, address.queue), []).append((settler, outcome))
    if by_queue and conn is None:
        yield from repeat_lasting_writes()
    failed: set[LeaseId] = set()
    for pairs in by_queue.values():
        theirs = [outcome for _, outcome in pairs]
        failed |= yield from write_outcomes(pairs[0][0].address, theirs, conn, waits=waits)
        target = pairs[0][0].address.handle.target
        stored_on = (yield from target.hosts_transaction()) if conn is None else conn
        for settler, _ in pairs:
            if (settler.id, settler.token) not in failed:
                settler.note_stored(stored_on)
    return [(outcome.id, outcome.token) not in failed for outcome in outcomes]


def settle_one(settler: Settler, outcome: Outcome, conn: Any) -> Flow[None]:
    if not all((yield from settle_each([settler], [outcome], conn))):
        raise lease_lost(settler.id)


def write_outcomes(
    address: Address, outcomes: Sequence[Outcome], conn: Any = None, *, waits: bool = True
) -> Flow[set[LeaseId]]:
    """Returns the leases that were lost. Unless it `waits`, also those that are locked now."""
    lost: set[LeaseId] = set()
    pauses = GrowingPause(0.1)
    while outcomes:
        failed = yield from _settle_once(address, outcomes, conn)
        if LeaseStatus.KEY_TAKEN in failed.values():
            raise key_taken()
        lost.update(key for key, why in failed.items() if why is LeaseStatus.LOST or not waits)
        busy = failed.keys() - lost
        if outcomes := [o for o in outcomes if (o.id, o.token) in busy]:
            yield from pause(pauses.next())
    return lost


@forwardable
def _settle_once(
    address: Address, outcomes: Sequence[Outcome], conn: Any
) -> Flow[dict[LeaseId, LeaseStatus]]:
    database = address.database
    layout = yield from address.layout(conn)
    lost: dict[LeaseId, LeaseStatus] = {}
    if conn is not None and database.has_gap_locks and conn is not database.joined():
        # Under REPEATABLE READ, locking a row that is gone locks the gap that senders insert into.
        leases = [(outcome.id, outcome.token) for outcome in outcomes]
        found = yield from database.read(lambda tx: settle.check(tx, layout, leases))
        lost = {lease: status for lease, status in found.items() if status is LeaseStatus.LOST}
        if not (outcomes := [one for one in outcomes if (one.id, one.token) not in lost]):
            return lost

    def settling(tx: Tx) -> Op[dict[LeaseId, LeaseStatus]]:
        # A caller's transaction cannot give back a lock to try later, so it waits in the database.
        return settle.settle(tx, layout, outcomes, skip=not tx.borrowed)

    return lost | (yield from database.transaction(settling, conn=conn, repeatable=True))


@forwardable
def _renew_once(
    address: Address, lease: LeaseId, duration: int | None, progress: str | None
) -> Flow[LeaseStatus | None]:
    layout = yield from address.layout()
    statuses = yield from address.database.renewal(
        lambda tx: settle.renew(tx, layout, [lease], lease=duration, progress=progress)
    )
    return statuses.get(lease)


def key_taken() -> InvalidInput:
    return InvalidInput("The queue to move it to has a live message with the same key.")


def lease_lost(message_id: object) -> LeaseLost:
    return LeaseLost(
        f"Message {message_id!r} is no longer yours: it was settled, edited or claimed again. "
        "Nothing was changed."
    )
