"""A lease is the right to settle one message. A delivery is a message together with its lease."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Unpack

import msgspec

from rowq.client.address import Address
from rowq.client.calls import Awaitables, awaitable, blocking
from rowq.client.sending import send_one
from rowq.client.settler import Interruption, Settler, settle_one
from rowq.client.ticket import Ticket
from rowq.model.cron import tick_in
from rowq.model.draft import SendOptions, check_destination, to_draft
from rowq.model.errors import Interrupted, InvalidInput
from rowq.model.flow import Flow
from rowq.model.limits import brief, fit_text
from rowq.model.message import CORRELATION_HEADER, Message, PayloadT, encode_progress
from rowq.model.outcome import Action, Receipt
from rowq.model.payload import encode_job_result
from rowq.model.row import Row
from rowq.model.time import Duration, to_micros, to_seconds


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
        if draft.tenant is msgspec.UNSET:
            draft = msgspec.structs.replace(draft, tenant=self.tenant)
        return send_one(address, draft, conn)


def received(address: Address, rows: Iterable[Row]) -> list[Delivery[Any]]:
    """Deliveries for a caller of `receive`, who settles them directly."""
    return [
        Delivery(row, row.value, Settler(address, row.id, row.lease_token or 0, row.has_dependents))
        for row in rows
    ]


class AsyncDelivery(AsyncLease):
    reply = awaitable(Delivery.reply)
