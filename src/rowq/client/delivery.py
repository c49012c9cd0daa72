"""Claims messages for a caller, and gives the means to settle them.

A lease is the right to settle one message. A delivery is a message together with its lease, and an
assignment is a message that a person has taken.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, Unpack

from msgspec import UNSET
from msgspec.structs import replace

from rowq.client.calls import Address, Awaitables, awaitable, blocking, forwardable
from rowq.client.sending import Ticket, send_one
from rowq.client.settler import Interruption, Settler, settle_one
from rowq.model.claims import Claim, Claimed
from rowq.model.cron import tick_in
from rowq.model.draft import SendOptions, check_destination, to_draft
from rowq.model.errors import Interrupted, InvalidInput, LeaseLost, RowqError
from rowq.model.flow import Flow, GrowingPause, run
from rowq.model.limits import brief, check_name, fit_text
from rowq.model.message import CORRELATION_HEADER, Message, PayloadT, encode_progress
from rowq.model.outcome import Action, Receipt
from rowq.model.payload import encode_job_result, encode_result
from rowq.model.people import no_longer_held
from rowq.model.row import Row
from rowq.model.time import SECOND, Duration, moment_to_micros, to_micros, to_seconds
from rowq.model.trail import check_comment
from rowq.store.connections.wakeups import Alarm
from rowq.store.messages import settle
from rowq.store.messages.claim import claim
from rowq.store.reads import select


class Holder:
    """What a lease and an assignment have in common."""

    _settler: Settler

    @property
    def receipt(self) -> str:
        """Lets any process settle the message: see `Broker.lease`."""
        return str(Receipt(self._settler.address.queue, self._settler.id, self._settler.token))

    def _settle(self, action: Action, conn: Any, **details: Any) -> Flow[None]:
        return settle_one(self._settler, self._settler.outcome(action, **details), conn)

    @blocking
    def move(self, queue: str, *, conn: Any = None) -> Flow[None]:
        """Hand it to another queue, with its id and trail and fresh attempts."""
        return self._move(queue, conn)

    def _move(self, queue: str, conn: Any, **details: Any) -> Flow[None]:
        destination = check_destination(queue)
        if self._settler.address.table is not None:
            raise InvalidInput("A row of an attached table cannot move to another queue.")
        if destination == self._settler.address.queue:
            raise InvalidInput(f"The message is already in {brief(destination)}.")
        return self._settle("move", conn, destination=destination, **details)


class Lease(Holder):
    """Each call raises LeaseLost, and changes nothing, if the message is no longer held."""

    def __init__(self, settler: Settler) -> None:
        self._settler = settler

    @property
    def id(self) -> Any:
        return self._settler.id

    @property
    def queue(self) -> str:
        return self._settler.address.queue

    @property
    def aio(self) -> AsyncLease:
        return AsyncLease(self)

    @blocking
    def ack(self, result: Any = None, conn: Any = None) -> Flow[None]:
        """Finish it. With `conn`, that commits or rolls back with the caller's own writes."""
        return self._settle("ack", conn, result=encode_job_result(result, may_raise=True))

    @blocking
    def retry(
        self, error: object = None, delay: Duration | None = None, *, conn: Any = None
    ) -> Flow[None]:
        """Spend the attempt. Without a delay it backs off exponentially; at its last, it dies."""
        wait = None if delay is None else to_micros(delay, "delay")
        return settle_one(self._settler, self._settler.failure("retry", error, delay=wait), conn)

    @blocking
    def release(self, delay: Duration = 0, *, conn: Any = None) -> Flow[None]:
        """Give it back without spending the attempt. With no delay it keeps its place."""
        return self._settle("release", conn, delay=to_micros(delay, "delay"))

    @blocking
    def fail(self, error: object, *, conn: Any = None) -> Flow[None]:
        """Make it dead now, whatever attempts it has left."""
        return settle_one(self._settler, self._settler.failure("fail", error), conn)

    @blocking
    def renew(self, lease: Duration = 30) -> Flow[bool]:
        """Hold it until `lease` from now. Returns whether someone has asked to cancel it."""
        return self._settler.renew(duration=to_micros(lease, "lease"))

    @blocking
    def progress(self, fraction: float, note: str | None = None) -> Flow[bool]:
        """Tell watchers how far it is. Returns whether someone has asked to cancel it."""
        if not isinstance(fraction, int | float) or not 0 <= fraction <= 1:
            raise InvalidInput(f"Progress is a number from 0 to 1, not {brief(fraction)}.")
        progress = encode_progress(float(fraction), None if note is None else fit_text(str(note)))
        return self._settler.renew(progress=progress)


class AsyncLease(Awaitables[Lease]):
    ack = awaitable(Lease.ack)
    retry = awaitable(Lease.retry)
    release = awaitable(Lease.release)
    fail = awaitable(Lease.fail)
    renew = awaitable(Lease.renew)
    progress = awaitable(Lease.progress)
    move = awaitable(Lease.move)


def settler_of(holder: Holder) -> Settler:
    return holder._settler  # noqa: SLF001


class Delivery(Lease, Message[PayloadT]):
    """What `receive` returns and a handler gets."""

    def __init__(self, row: Row, payload: PayloadT, settler: Settler) -> None:
        self._row, self.payload, self._settler = row, payload, settler

    @property
    def aio(self) -> AsyncDelivery:
        return AsyncDelivery(self)

    @property
    def conn(self) -> Any:
        """The SQLAlchemy Connection, or AsyncConnection, whose writes commit with the ack."""
        if self._settler.handler_conn() is None:
            raise InvalidInput("delivery.conn is for handlers with guarantee='exactly_once'.")
        return self._settler.handler_conn()

    @property
    def is_last_attempt(self) -> bool:
        """Whether a failure now would leave it no attempt."""
        return self._settler.is_last_attempt(self._row)

    @property
    def tick(self) -> datetime | None:
        """The time that a schedule's message stands for, in the schedule's zone. Otherwise None."""
        return tick_in(self.headers)

    @property
    def interruption(self) -> Interruption | None:
        """Why the worker wants this handler to stop, if it does."""
        return self._settler.read_interruption()

    @property
    def cancelled(self) -> bool:
        """Whether this handler should stop, for any reason."""
        return self.interruption is not None

    def check(self) -> None:
        """Raise Interrupted if this handler should stop."""
        if reason := self.interruption:
            raise Interrupted(reason)

    def sleep(self, duration: Duration) -> None:
        """Like time.sleep, but raises Interrupted as soon as this handler should stop."""
        self.check()
        self._settler.sleep(to_seconds(duration, "duration"))
        self.check()

    @blocking
    def reply(
        self, payload: Any, *, conn: Any = None, **options: Unpack[SendOptions]
    ) -> Flow[Ticket]:
        """Send to the request's `reply_to` queue, with the request's id as `correlation_id`."""
        if self.reply_to is None:
            raise InvalidInput(f"Message {self.id!r} was sent without reply_to.")
        options["headers"] = {**(options.get("headers") or {}), CORRELATION_HEADER: self.id}
        address = Address(self._settler.address.handle, self.reply_to)
        conn = self._settler.handler_conn() if conn is None else conn
        draft = to_draft(payload, options)
        if draft.tenant is UNSET:
            draft = replace(draft, tenant=self.tenant)
        return send_one(address, draft, conn)


def received(address: Address, rows: Iterable[Row]) -> list[Delivery[Any]]:
    """Deliveries for a caller of `receive`, who settles them directly."""
    return [
        Delivery(row, row.value, Settler(address, row.id, row.lease_token or 0, row.has_dependents))
        for row in rows
    ]


class AsyncDelivery(AsyncLease):
    reply = awaitable(Delivery.reply)


class Assignment(Holder, Message[Any]):
    """Held with no time limit. Each call raises LeaseLost once it has been reassigned.

    The trail records each call under the assignee's name, with its `comment` for the next person.
    """

    def __init__(self, address: Address, row: Row) -> None:
        Message.__init__(self, row)
        self._settler = Settler(address, row.id, row.lease_token or 0, row.has_dependents)

    @property
    def aio(self) -> AsyncAssignment:
        return AsyncAssignment(self)

    @blocking
    def finish(
        self,
        result: Any = None,
        *,
        outcome: str | None = None,
        comment: str | None = None,
        conn: Any = None,
    ) -> Flow[None]:
        """If the queue declares outcomes, give the name of one, or the result that it has."""
        if outcome is not None and result is not None:
            raise InvalidInput("Give a result or an outcome, not both.")
        return self._settle(
            "finish",
            conn,
            result=encode_result(result),
            choice=None if outcome is None else check_name(outcome, "outcome"),
            comment=check_comment(comment),
        )

    @blocking
    def defer(self, until: datetime, *, comment: str | None = None, conn: Any = None) -> Flow[None]:
        """Put it back, for anyone to take from `until` on."""
        at = moment_to_micros(until, "until")
        return self._settle("release", conn, at=at, comment=check_comment(comment))

    @blocking
    def move(self, queue: str, *, comment: str | None = None, conn: Any = None) -> Flow[None]:
        """Hand it to another queue: to one of this queue's stages, if it declares any."""
        return self._move(queue, conn, comment=check_comment(comment))

    @blocking
    def unassign(self, *, comment: str | None = None, conn: Any = None) -> Flow[None]:
        """Put it back in its place."""
        return self._settle("release", conn, comment=check_comment(comment))

    def _settle(self, action: Action, conn: Any, **details: Any) -> Flow[None]:
        try:
            yield from super()._settle(action, conn, **details)
        except LeaseLost as lost:
            try:
                row = yield from read_case(self._settler.address, self.id)
            except RowqError:  # As on a remote broker. That the case is lost matters more than why.
                raise lost from None
            raise no_longer_held(self.id, row, self.assignee or "") from None


def read_case(address: Address, message_id: Any) -> Flow[Row | None]:
    """The message, in whichever queue it now is."""
    layout = yield from address.layout()
    return (yield from address.database.read(lambda tx: select.get(tx, layout, message_id)))


class AsyncAssignment(Awaitables[Assignment]):
    finish = awaitable(Assignment.finish)
    defer = awaitable(Assignment.defer)
    unassign = awaitable(Assignment.unassign)
    move = awaitable(Assignment.move)


def claim_now(address: Address, request: Claim) -> Flow[Claimed]:
    def abandon(claimed: Claimed) -> None:
        abandoning = partial(
            settle.abandon, layout=layout, queue=request.queue, tokens=[request.token]
        )
        with suppress(RowqError):  # Then their leases run out.
            if claimed.rows:
                run(address.database.transaction(abandoning, repeatable=True))

    layout = yield from address.layout()
    while True:
        claimed = yield from address.database.transaction(
            lambda tx: claim(tx, layout, request),
            repeatable=True,
            undo=abandon,
            lease=request.lease and request.lease / SECOND,
        )
        if claimed.rows or not claimed.has_more:
            for row in claimed.rows:
                row.queue_max_attempts = claimed.settings.max_attempts
            return claimed


@forwardable
def claim_within(address: Address, request: Claim, seconds: float) -> Flow[list[Row]]:
    """While it waits it holds no connection, and under aio no thread."""
    if seconds == 0:
        return (yield from claim_now(address, request)).rows
    database, deadline = address.database, time.monotonic() + seconds
    request = replace(request, look_ahead=database.poll_interval)
    wakeups, alarm, pauses = database.wakeups, Alarm(), GrowingPause(database.poll_interval)
    line = repr(request.test)  # As values, a filter on 1 would equal one on True.
    with wakeups.waiting(address.queue, line, alarm.ring) as is_first:
        while True:
            alarm.clear()
            claimed = yield from claim_now(address, request)
            left = deadline - time.monotonic()
            if claimed.rows or left <= 0:
                return claimed.rows
            wakeups.expect(address.queue)
            if not is_first():  # The first in line polls for all, and rings the next as it leaves.
                if not (yield from alarm.wait(left)):
                    return []
            elif (yield from alarm.wait(min(left, pauses.next(), claimed.next_due_in or left))):
                pauses.reset()
