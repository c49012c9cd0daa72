"""What a sender gets back: a way to follow one message, wait for it or cancel it."""

from __future__ import annotations

import inspect
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from rowq.client.address import Address, DatabaseHandle
from rowq.client.calls import Awaitables, awaitable, blocking, forwardable, steps as flow_of
from rowq.client.find.criteria import Criteria
from rowq.client.find.search import Search
from rowq.client.settler import running_job
from rowq.model.errors import InvalidInput, NotFound, WaitTimeout
from rowq.model.figures import EditResult
from rowq.model.flow import Flow, GrowingPause, pause, step
from rowq.model.limits import check_flag, check_integer, check_name
from rowq.model.message import Message, MessageFailed, row_of
from rowq.model.outcome import new_token
from rowq.model.payload import decode_result, encode_result
from rowq.model.time import Duration, to_seconds
from rowq.model.timeline import Step, Timeline
from rowq.model.trail import TrailEntry
from rowq.model.workflows import MAX_STEPS
from rowq.store.layouts.own import LIVE
from rowq.store.messages import edit, waiting_steps
from rowq.store.reads import select
from rowq.store.statement import Tx
from rowq.store.workflows import timeline

if TYPE_CHECKING:  # So that a plain `Ticket` is one with any result.
    import typing_extensions

    R = typing_extensions.TypeVar("R", covariant=True, default=Any)
else:
    R = TypeVar("R", covariant=True)

Callback = Callable[[Message[Any]], object]

_LONGEST_POLL = 0.2
_FAILURES = ("failed", "lapsed", "crashed")


class Ticket(Generic[R]):
    def __init__(self, handle: DatabaseHandle, message_id: int, is_new: bool = False) -> None:
        self._handle = handle
        self.id = message_id
        self.is_new = is_new  # False when the key was taken: `id` is then that message's.
        self._result_type: Callable[[], Any] | None = None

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
        message = yield from flow_of(self.watch)(timeout=timeout)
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
                message = yield from flow_of(self.get)()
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
        is_first = yield from self._handle.database.transaction(
            lambda tx: waiting_steps.send_signal(tx, self.id, name, text, token),
            conn=conn,
            repeatable=True,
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


def expecting(ticket: Ticket, result_type: Callable[[], Any]) -> Ticket:
    ticket._result_type = result_type  # noqa: SLF001
    return ticket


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
