"""A function that can be sent: its arguments are the payload."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Coroutine
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from rowq.client.address import Address
from rowq.client.application import Handler, HandlerOptions, TaskOptions, make_handler
from rowq.client.arguments import Arguments
from rowq.client.sending import send_one
from rowq.client.ticket import Ticket, expecting
from rowq.model.draft import SendOptions, TaskDraft, to_draft
from rowq.model.flow import Flow, run, run_async

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Task(Generic[P, R]):
    def __init__(self, address: Address, function: Callable[P, R], options: TaskOptions) -> None:
        functools.update_wrapper(self, function)
        self._address = address
        self._function = function
        self._arguments = Arguments(function)
        self._options: SendOptions = {"kind": options.get("kind") or self._arguments.name}
        self._conn: Any = None
        self._handler: Handler = dataclasses.replace(
            make_handler(function, cast(HandlerOptions, {**options, **self._options})),
            call=lambda delivery: function(*delivery.payload.args, **delivery.payload.kwargs),
            decode=self._arguments.decode,
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it here and now, as the plain function."""
        return self._function(*args, **kwargs)

    @property
    def aio(self) -> AsyncTask[P, R]:
        return AsyncTask(self._sending)

    def using(self, *, conn: Any = None, **options: Unpack[SendOptions]) -> Task[P, R]:
        """The same task with send options, or a connection to send on."""
        configured = copy.copy(self)
        configured._options = {**self._options, **options}  # noqa: SLF001
        configured._conn = self._conn if conn is None else conn  # noqa: SLF001
        return configured

    # The result of an async function is what its coroutine returns.

    @overload
    def draft(
        self: Task[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> TaskDraft[T]: ...
    @overload
    def draft(self, *args: P.args, **kwargs: P.kwargs) -> TaskDraft[R]: ...
    def draft(self, *args: Any, **kwargs: Any) -> Any:
        """The call as a message, for `send_many`, `schedule`, or a workflow's child."""
        draft: TaskDraft[R] = TaskDraft(
            self._arguments.encode(args, kwargs),
            queue=self._address.queue,
            result_type=self._handler.result_type,
            is_workflow=self._handler.is_workflow,
        )
        return to_draft(draft, self._options)

    @overload
    def send(
        self: Task[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> Ticket[T]: ...
    @overload
    def send(self, *args: P.args, **kwargs: P.kwargs) -> Ticket[R]: ...
    def send(self, *args: Any, **kwargs: Any) -> Any:
        return run(self._sending(*args, **kwargs))

    def _sending(self, /, *args: P.args, **kwargs: P.kwargs) -> Flow[Ticket]:
        ticket = yield from send_one(self._address, self.draft(*args, **kwargs), self._conn)
        return expecting(ticket, self._handler.result_type)


class AsyncTask(Generic[P, R]):
    def __init__(self, sending: Callable[P, Flow[Ticket]]) -> None:
        self._sending = sending

    @overload
    async def send(
        self: AsyncTask[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> Ticket[T]: ...
    @overload
    async def send(self, *args: P.args, **kwargs: P.kwargs) -> Ticket[R]: ...
    async def send(self, *args: Any, **kwargs: Any) -> Any:
        return await run_async(self._sending(*args, **kwargs))


def handler_of(task: Task[Any, Any]) -> Handler:
    return task._handler  # noqa: SLF001
