"""Sends one draft or many, all or none. The sender gets a ticket, by which to follow a message."""

from __future__ import annotations

import inspect
import math
import struct
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import msgspec

from rowq.client.calls import (
    Address,
    Awaitables,
    DatabaseHandle,
    awaitable,
    blocking,
    forwardable,
    steps,
)
from rowq.client.find.search import Criteria, Search
from rowq.client.settler import running_job
from rowq.model.claims import new_token
from rowq.model.draft import Draft, Prepared, check_destination, prepare, to_draft
from rowq.model.errors import InvalidInput, NotFound, WaitTimeout
from rowq.model.figures import EditResult
from rowq.model.flow import Flow, GrowingPause, pause, step
from rowq.model.limits import brief, check_flag, check_integer, check_name
from rowq.model.message import Message, MessageFailed, row_of
from rowq.model.payload import decode_result, encode_result
from rowq.model.row import Row
from rowq.model.time import Duration, to_seconds
from rowq.model.trail import TrailEntry
from rowq.model.workflows import MAX_STEPS, Step, Timeline
from rowq.store.connections.pool import Mode
from rowq.store.dialects.base import LONGEST_STALL
from rowq.store.layouts.own import LIVE
from rowq.store.messages import edit, waiting_steps
from rowq.store.messages.send import Groups, Sent as Sent, in_chunks, send
from rowq.store.reads import select
from rowq.store.statement import Op, Tx
from rowq.store.workflows import timeline

if TYPE_CHECKING:  # So that a plain `Ticket` is one with any result.
    import typing_extensions

    R = typing_extensions.TypeVar("R", covariant=True, default=Any)
else:
    R = TypeVar("R", covariant=True)

Callback = Callable[[Message[Any]], object]

_LONGEST_POLL = 0.2
_FAILURES = ("failed", "lapsed", "crashed")
_IN_MEMORY_BYTES = 8 * 1024 * 1024
CHUNK_LENGTH = struct.Struct("!I")
_read_chunk = msgspec.msgpack.Decoder(list[Prepared]).decode


class Ticket(Generic[R]):
    def __init__(
        self, handle: DatabaseHandle, id: int, is_new: bool = False, result_type: Any = None
    ) -> None:
        self._handle, self.id = handle, id
        self.is_new = is_new  # False when the key was taken: `id` is then that message's.
        self._result_type: Callable[[], Any] | None = result_type

    def __repr__(self) -> str:
        return f"Ticket(id={self.id}, is_new={self.is_new})"

    @property
    def aio(self) -> AsyncTicket[R]:
        return AsyncTicket(self)

    @blocking
    def get(self) -> Flow[Message[Any]]:
        """The message as it is now."""
        return self._look_up(None)

    def _look_up(self, conn: Any) -> Flow[Message[Any]]:
        message = yield from look_up(self._handle, self.id, conn)
        if message is None:
            raise NotFound(
                f"Message {self.id} is neither live nor in history, so it has no result to give: "
                "its queue has history=False, it was deleted or pruned, or its send has not "
                "committed."
            )
        return message

    @blocking
    def wait(self, timeout: Duration | None = None) -> Flow[R]:
        """The handler's result: as its return type, on a task's own ticket. Raises MessageFailed
        if it dies or is cancelled."""
        message = yield from steps(self.watch)(timeout=timeout)
        if message.state != "done":
            raise MessageFailed(message)
        expected = self._result_type() if self._result_type else Any
        what = f"The result of message {self.id}"
        return cast(R, decode_result(row_of(message).result, expected, what))

    @blocking
    def watch(
        self,
        on_status: Callback | None = None,
        on_retry: Callback | None = None,
        on_complete: Callback | None = None,
        on_fail: Callback | None = None,
        timeout: Duration | None = None,
    ) -> Flow[Message[Any]]:
        """Follow the message until it ends, and return it. Each callback gets the message.

        `on_status` is called for each change of state or progress that a poll sees, and `on_retry`
        once for each failed attempt that was followed by another. Inside a job, it raises
        Interrupted when that job should stop.
        """
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        deadline = time.monotonic() + seconds
        pauses = GrowingPause(min(self._handle.target.poll_interval, _LONGEST_POLL))
        status: object = None
        reported: list[TrailEntry] = []
        job, has_paused = running_job.get(), False
        with nullcontext() if job is None else job.waiting():
            while True:
                message = yield from steps(self.get)()
                retries = _retries(message) if on_retry else []
                for _ in (entry for entry in retries if entry not in reported):
                    yield from _call(on_retry, message)
                reported = retries
                if status != (status := (message.state, message.attempts, message.last_progress)):
                    pauses.reset()
                    yield from _call(on_status, message)
                if message.state == "done" or row_of(message).has_failed:
                    yield from _call(on_complete if message.state == "done" else on_fail, message)
                    return message
                if (left := deadline - time.monotonic()) <= 0:
                    raise WaitTimeout(
                        f"Message {self.id} is still {message.state} after {seconds:g} s."
                    )
                if job is not None:
                    job.check()
                if not has_paused:
                    yield from self._refuse_endless_wait()
                has_paused = True
                yield from pause(min(pauses.next(), left))

    def _refuse_endless_wait(self) -> Flow[None]:
        """Inside Django's `atomic()`, a ticket sees a message that no worker can."""
        if (yield from self._handle.target.hosts_transaction()) is None:
            return
        database = self._handle.database
        if database.family != "sqlite":  # There, the transaction may keep every worker waiting.
            tx = Tx((yield from database.identify()))
            if (yield from database.inspect(lambda: select.get(tx, LIVE, self.id))) is not None:
                return
            database.pool.close()  # Or a test's database could not be dropped.
        raise InvalidInput(
            f"No worker can run message {self.id} until the transaction commits. Wait for it "
            "after atomic(), or in a test call rowq.testing.drain first."
        )

    @blocking
    def cancel(self, *, force: bool = False, conn: Any = None) -> Flow[EditResult]:
        """Cancel it if it is waiting, or tell its handler if it is running. A workflow that has
        begun first runs its cleanup, unless you `force` it to end."""
        check_flag(force, "force")
        message = yield from self._look_up(conn)
        found = Search(Address(self._handle, message.queue), Criteria("live", {"id": self.id}))
        return (yield from found.edit(edit.cancel(force=force), conn))

    @blocking
    def signal(self, name: str, value: Any = None, *, conn: Any = None) -> Flow[bool]:
        """Give a workflow the value for its `wait_for(name)`, also before it has got there.

        Returns False, and changes nothing, if it already has a signal of that name.
        """
        name, token = check_name(name, "The signal's name"), new_token()
        text = encode_result(value, what="The signal's value")
        sending = partial(waiting_steps.send_signal, name=name, value=text, token=token)
        is_first = yield from self._handle.database.transaction(
            lambda tx: sending(tx, self.id), conn=conn, repeatable=True
        )
        if is_first is None:
            raise NotFound(
                f"Message {self.id} is not live, so no signal can reach it: it has ended, it was "
                "deleted, or its send has not committed."
            )
        return is_first

    @blocking
    def steps(self, *, start: int = 0, conn: Any = None) -> Flow[list[Step]]:
        """A workflow's stored steps, in the order that it reached them, from index `start` on."""
        return (yield from timeline_of(self._handle, self.id, None, start, conn)).steps


class AsyncTicket(Awaitables[Ticket[Any]], Generic[R]):
    if TYPE_CHECKING:

        async def wait(self, timeout: Duration | None = None) -> R: ...

    else:
        wait = awaitable(Ticket.wait)
    get = awaitable(Ticket.get)
    watch = awaitable(Ticket.watch)
    cancel = awaitable(Ticket.cancel)
    signal = awaitable(Ticket.signal)
    steps = awaitable(Ticket.steps)


@forwardable
def timeline_of(
    handle: DatabaseHandle,
    message_id: int,
    most_children: int | None,
    start: int = 0,
    conn: Any = None,
) -> Flow[Timeline]:
    """With `most_children`, each step lists only that many."""
    check_integer(start, "start", -MAX_STEPS, MAX_STEPS)
    if (yield from look_up(handle, message_id, conn)) is None:
        raise NotFound(f"Message {message_id} is neither live nor in history, so it has no steps.")
    reading = partial(
        timeline.read, workflow_id=message_id, most_children=most_children, start=start
    )
    return (yield from handle.database.read(reading, conn))


def look_up(handle: DatabaseHandle, message_id: int, conn: Any) -> Flow[Message[Any] | None]:
    LIVE.key_of(message_id)
    row = yield from handle.database.read(lambda tx: select.get(tx, LIVE, message_id), conn)
    return None if row is None else Message(row)


def _retries(message: Message[Any]) -> list[TrailEntry]:
    trail = message.trail
    if deaths := [n for n, entry in enumerate(trail) if entry.event == "dead-lettered"]:
        trail = trail[: deaths[-1]] if row_of(message).has_failed else trail
    if message.state == "dead" or message.died_in:
        trail = trail[:-1]
    return [entry for entry in trail if entry.event in _FAILURES]


def _call(callback: Callback | None, message: Message[Any]) -> Flow[None]:
    if callback is None:
        return

    async def call_async() -> None:
        if inspect.isawaitable(result := callback(message)):
            await result

    yield from step(lambda: callback(message), call_async)


def send_one(address: Address, item: object, conn: Any, result_type: Any = None) -> Flow[Ticket]:
    draft = Sender().prepare(item, check_destination(address.queue))
    return Ticket(address.handle, *(yield from send_prepared(address, draft, conn)), result_type)


@forwardable
def send_prepared(address: Address, draft: Prepared, conn: Any) -> Flow[Sent]:
    mode = Mode.ONE_WRITE if draft.dedupe_key is None else Mode.WRITE
    [sent] = yield from address.database.transaction(
        lambda tx: send(tx, [draft]), conn=conn, mode=mode, sends=True
    )
    return sent


def prepare_many(items: Iterable[object], address: Address) -> Iterator[Prepared]:
    queue = check_destination(address.queue)
    if isinstance(items, str | bytes | Mapping | Draft) or not isinstance(items, Iterable):
        raise InvalidInput(f"send_many takes a list or an iterator, not {brief(items)}.")
    return prepare_each(items, queue)


def send_all(
    address: Address,
    drafts: Iterable[Prepared],
    conn: Any,
    on_progress: Callable[[int], object] | None,
) -> Flow[int]:
    database = address.database
    with closing(Spool(drafts)) as spool:
        sending = partial(spool.send, on_progress=on_progress)
        lease = LONGEST_STALL if on_progress else None  # It runs in the transaction.
        return (yield from database.transaction(sending, conn=conn, sends=True, lease=lease))


class Sender:
    """Gives drafts what they take from the code that sends them: its trace, and its job's tenant.
    A draft that has the key of that job is marked as the job's successor."""

    def __init__(self) -> None:
        job = running_job.get()
        rows = [attempt.row for attempt in job.in_call] if job else []
        self._tenants = {row.tenant for row in rows}
        self._tokens = {_key(row): row.lease_token for row in rows if row.dedupe_key is not None}
        self._traces: dict[str, dict[str, str]] = {}

    def prepare(self, item: object, queue: str) -> Prepared:
        if sys.modules.get("opentelemetry.trace"):  # An application that traces has imported it.
            item = self._traced(item, queue)
        draft = prepare(item, queue)
        if self._tenants:
            self.give_tenant(draft, item)
        if self._tokens and not draft.key_window:
            draft.follows = self._tokens.get(_key(draft))
        return draft

    def give_tenant(self, draft: Prepared, item: object) -> None:
        """The job's, unless the item that the draft was prepared from names its own."""
        if not isinstance(item, Draft) or item.tenant is msgspec.UNSET:
            if len(self._tenants) > 1:
                raise InvalidInput(
                    "This batch has several tenants, so say whose message this is: "
                    "tenant=delivery.tenant, or tenant=None."
                )
            draft.tenant = next(iter(self._tenants), None)

    def _traced(self, item: object, queue: str) -> object:
        headers = item.headers if isinstance(item, Draft) and item.headers is not None else {}
        if not isinstance(headers, Mapping) or "traceparent" in headers:
            return item
        if queue not in self._traces:
            self._traces[queue] = _trace_headers(queue)
        if not (trace := self._traces[queue]):
            return item
        return to_draft(item, {"headers": {**trace, **headers}})


def _key(message: Row | Prepared) -> tuple[str | None, ...]:
    """Without the queue, since a topic's draft goes to several. The store compares the tokens."""
    return message.tenant, message.kind, message.dedupe_key


def prepare_each(items: Iterable[object], queue: str) -> Iterator[Prepared]:
    sender = Sender()
    for index, item in enumerate(items):
        try:
            yield sender.prepare(item, queue)
        except InvalidInput as error:
            raise type(error)(f"Item {index}: {error}") from None


class Spool:
    """Checked drafts, kept on disk once there are many.

    Reading the input first means that a bad item is refused before any write, that a slow source
    holds no lock, and that a deadlocked transaction can be run again.
    """

    def __init__(self, drafts: Iterable[Prepared]) -> None:
        import tempfile

        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        try:
            for chunk in in_chunks(drafts):
                encoded = msgspec.msgpack.encode(chunk)
                self._file.write(CHUNK_LENGTH.pack(len(encoded)) + encoded)
        except BaseException:
            self.close()
            raise

    def send(self, tx: Tx, on_progress: Callable[[int], object] | None) -> Op[int]:
        new = done = 0
        groups: Groups = set()
        self._file.seek(0)
        while header := self._file.read(CHUNK_LENGTH.size):
            chunk = _read_chunk(self._file.read(CHUNK_LENGTH.unpack(header)[0]))
            sent = yield from send(tx, chunk, groups)
            new += sum(one.is_new for one in sent)
            done += len(sent)
            if on_progress:
                on_progress(done)
        return new

    def contents(self) -> Iterator[bytes]:
        """Each chunk's length and then its drafts, for a server to send."""
        self._file.seek(0)
        while part := self._file.read(256 * 1024):
            yield part

    def close(self) -> None:
        self._file.close()


def span_attributes(operation: str, queue: str) -> dict[str, Any]:
    return {
        "messaging.system": "rowq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
    }


def _trace_headers(queue: str) -> dict[str, str]:
    """Names a new producer span."""
    trace = sys.modules["opentelemetry.trace"]
    carrier: dict[str, str] = {}
    span = trace.get_current_span()
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        span = trace.get_tracer("rowq").start_span(
            f"create {queue}",
            kind=trace.SpanKind.PRODUCER,
            attributes=span_attributes("create", queue),
        )
        span.end()
    if span.get_span_context().is_valid:
        from opentelemetry.propagate import inject

        inject(carrier, trace.set_span_in_context(span))
    return carrier
