"""Calls a step's function, sync or async, and turns its result into JSON and back."""

import inspect
import types
import typing
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from rowq.client.arguments import innermost
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow, run_async, step
from rowq.model.limits import brief
from rowq.model.payload import encode_converted, encode_json, read_json
from rowq.model.values import to_typed
from rowq.store.connections.hosted import Host

_WHAT = "its result"
_UNREADABLE = object()


class NotAwaited(InvalidInput):
    """A sync workflow has a step whose function is async."""


def is_async(function: Callable[..., Any]) -> bool:
    """Also under a plain decorator."""
    faces = (function, innermost(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, faces))


def call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *conn: Any,
    host: Host | None,
) -> Flow[Any]:
    """`conn` is the first argument, if there is one. In an async workflow, a sync function is kept
    from blocking the event loop. A framework such as Django has a connection for each thread, so
    there the function must run on the thread that has the step's transaction."""

    def in_thread() -> Any:
        result = function(*conn, *args, **kwargs)
        if result is not None and inspect.isawaitable(result):
            if isinstance(result, Coroutine):
                result.close()
            raise NotAwaited("its function is async, so the workflow must be `async def` too.")
        return result

    async def in_task() -> Any:
        import asyncio

        if is_async(function):
            result = function(*conn, *args, **kwargs)
        elif host is not None:
            result = await run_async(host.call(partial(function, *conn, *args, **kwargs)))
        elif conn and hasattr(conn[0], "run_sync"):
            result = await conn[0].run_sync(function, *args, **kwargs)
        else:
            result = await asyncio.to_thread(function, *conn, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return step(in_thread, in_task)


class Results:
    """The results of one function, by its return annotation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            if isinstance(function, Coroutine):
                function.close()
            raise InvalidInput(
                f"it needs a function, and got {brief(function)}. Pass the function and then its "
                "arguments, without calling it."
            )
        self._expected = _return_type(function)

    def encode(self, result: object) -> str | None:
        if result is None:
            return None
        if self._expected is _UNREADABLE:  # A replay could not build anything but plain JSON.
            return encode_json(result, f"{_WHAT}, whose annotation cannot be read at run time,")
        return encode_converted(result, _WHAT)

    def decode(self, text: str | None) -> Any:
        value, expected = None if text is None else read_json(text), self._expected
        if expected is Any or expected is _UNREADABLE or type(value) is expected:
            return value
        return to_typed(value, expected, _WHAT)


def _return_type(function: Callable[..., Any]) -> Any:
    inner = innermost(function)
    if isinstance(inner, type):
        return inner
    if not inspect.isroutine(inner):
        inner = type(inner).__call__
    try:
        annotation = getattr(inner, "__annotations__", {}).get("return", Any)
        if annotation is Any or isinstance(annotation, type):
            return annotation
        holder = types.SimpleNamespace(__annotations__={"return": annotation})
        namespace = getattr(inner, "__globals__", {})
        return typing.get_type_hints(holder, namespace, include_extras=True)["return"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return _UNREADABLE
