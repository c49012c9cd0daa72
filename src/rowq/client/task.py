"""A task is a function that can be sent: its arguments are the payload.

Arguments travel by name, so that they can be searched and survive a reordering. The send decodes
each one just as a worker will, and compares the result with what it was given. It refuses what
would not arrive equal.
"""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

from rowq.client.application import (
    UNREADABLE,
    Handler,
    innermost,
    name_of_callable,
    read_annotation,
)
from rowq.client.calls import Address
from rowq.client.sending import Ticket, send_one
from rowq.model import values
from rowq.model.draft import SendOptions, TaskDraft, to_draft
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow, run, run_async
from rowq.model.payload import check_value

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Task(Generic[P, R]):
    def __init__(
        self, address: Address, function: Callable[P, R], options: Mapping[str, Any]
    ) -> None:
        if misplaced := options.keys() & {"batch", "group_runs", "payload"}:
            raise InvalidInput(
                f"{name_of_callable(function)} is called with one message's arguments, so it takes "
                f"no {min(misplaced)}. Use @queue.handler for that."
            )
        functools.update_wrapper(self, function)
        self._address, self._function, self._arguments = address, function, Arguments(function)
        self._options: SendOptions = {"kind": options.get("kind") or self._arguments.name}
        self._conn: Any = None
        self._handler = handler = Handler(function, {**options, **self._options})
        handler.call = lambda delivery: function(*delivery.payload.args, **delivery.payload.kwargs)
        handler.decode = self._arguments.decode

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
        draft = self.draft(*args, **kwargs)
        return send_one(self._address, draft, self._conn, self._handler.result_type)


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


# Where a value's JSON fits an earlier member of its union too, this field names the right one, by
# the value's path. No parameter can have such a name.
_MEMBERS = "$types"
_SIMPLE = (str, int, float, bool)


class VersionSkew(InvalidInput):
    """The call names other arguments than the task has. Another release may be able to run it."""


class Arguments:
    def __init__(self, function: Callable[..., Any]) -> None:
        inner, self.name = innermost(function), name_of_callable(function)
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise InvalidInput(f"A task is a function with a signature, not {self.name}.") from None
        module = sys.modules.get(getattr(inner, "__module__", ""))
        self._namespace = getattr(inner, "__globals__", None) or (vars(module) if module else {})
        self._read_annotations()
        self._refuse_what_cannot_be_sent(inner)

    def _read_annotations(self) -> None:
        """A parameter whose annotation cannot be read yet counts as having none. The name may be
        defined further down the module, or imported only for type checkers."""
        found: dict[str, Any] = {}
        unread: dict[str, str] = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.annotation is parameter.empty:
                continue
            try:
                hint = read_annotation(parameter.annotation, self._namespace)
            except UNREADABLE as error:
                unread[name] = str(error)
                continue
            if hint is Any:
                continue
            if parameter.kind is parameter.VAR_POSITIONAL:
                hint = tuple[hint, ...]  # type: ignore[valid-type]
            elif parameter.kind is parameter.VAR_KEYWORD:
                hint = dict[str, hint]  # type: ignore[valid-type]
            found[name] = typing.Optional[hint] if parameter.default is None else hint  # noqa: UP045
        self._types, self._unread = found, unread
        self._names_when_read = len(self._namespace)

    def _current_types(self) -> dict[str, Any]:
        if self._unread and len(self._namespace) != self._names_when_read:
            self._read_annotations()
        return self._types

    def _refuse_what_cannot_be_sent(self, inner: object) -> None:
        parameters = self._signature.parameters
        owner = getattr(inner, "__qualname__", "").rpartition(".")[0]
        is_in_class = owner and not owner.endswith("<locals>")
        if is_in_class and next(iter(parameters), None) == "self" and "self" not in self._types:
            raise InvalidInput(
                f"{self.name} is a method, and its object cannot be sent. Make the task from a "
                "function, or from the bound method of one object."
            )
        for name, expected in self._types.items():
            is_required = parameters[name].default is inspect.Parameter.empty
            if is_required and not values.can_be_built(expected):
                raise InvalidInput(
                    f"{self._what(name)} is {values.type_name(expected)}, which cannot be built "
                    "from JSON. Take its id, or a dataclass."
                )

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            given = dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise InvalidInput(f"{self.name}: {error}.") from None
        expected = self._current_types()
        members: dict[str, str] = {}
        for name, value in given.items():
            if name in expected:
                if type(value) is not expected[name] or type(value) not in _SIMPLE:
                    what = self._what(name)
                    check_value(plain := values.to_plain(value, what), what)
                    values.check_faithful(value, plain, expected[name], what, name, members)
                    given[name] = plain
                continue
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                given[name] = list(value)
            if name in self._unread:
                why = f"{self._what(name)}, whose annotation cannot be read ({self._unread[name]}),"
                check_value(given[name], why)
        return {**given, _MEMBERS: members} if members else given

    def decode(self, payload: object) -> inspect.BoundArguments:
        parameters, expected = self._signature.parameters, self._current_types()
        if not isinstance(payload, dict):
            raise InvalidInput(f"The payload of {self.name} must be an object of its arguments.")
        choose: values.Chooser = values.first_member
        if unknown := payload.keys() - parameters.keys():
            if unknown := unknown - {_MEMBERS}:
                raise VersionSkew(f"{self.name} has no argument {min(unknown)!r}.")
            payload = dict(payload)
            members = values.to_typed(payload.pop(_MEMBERS), dict[str, str], _MEMBERS)
            choose = values.named_members(members)
        bound = inspect.BoundArguments(self._signature, payload.copy())
        bound.apply_defaults()
        if len(bound.arguments) < len(parameters):
            missing = parameters.keys() - bound.arguments.keys()
            raise VersionSkew(f"{self.name} lacks its argument {min(missing)!r}.")
        for name, value in payload.items():
            kind = expected.get(name)
            if kind is not None and not (type(value) is kind and kind in _SIMPLE):
                bound.arguments[name] = values.to_typed(value, kind, self._what(name), name, choose)
        return bound

    def _what(self, name: str) -> str:
        return f"Argument {name!r} of {self.name}"
