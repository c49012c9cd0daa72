"""What a program has declared on its broker, for workers to run: handlers, schedules and more."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, TypedDict, get_args, get_origin

from rowq.client.find.search import message_filter
from rowq.model.backoff import Backoff, exponential
from rowq.model.cron import Definition
from rowq.model.errors import InvalidInput
from rowq.model.filters import Filter, Where, all_of, parse_where, refuse_none
from rowq.model.limits import MAX_RECEIVE, brief, check_integer, check_max_attempts, check_name
from rowq.model.time import Duration, to_seconds
from rowq.model.values import can_be_built, to_typed, type_name

Guarantee = Literal["at_least_once", "at_most_once", "exactly_once"]


class TaskOptions(TypedDict, total=False):
    kind: str
    aliases: Iterable[str]
    where: Where
    guarantee: Guarantee
    max_attempts: int | None
    backoff: Backoff
    timeout: Duration | None


class HandlerOptions(TaskOptions, total=False):
    payload: Any
    batch: int | None
    group_runs: bool


@dataclass(eq=False)
class Handler:
    name: str
    call: Callable[[Any], Any]  # Takes a delivery, or a list of them.
    is_async: bool  # Under a plain decorator, a worker may find out only by calling it.
    kind: str | None
    where: Filter | None
    test: Filter | None  # Its kind and its `where` together.
    decode: Callable[[Any], Any] | None
    result_type: Callable[[], Any]  # Read when it is needed, since it may be defined further down.
    guarantee: Guarantee
    batch: int | None
    group_runs: bool
    max_attempts: int | None
    backoff: Backoff
    timeout: float | None
    module: str = ""
    aliases: tuple[str, ...] = ()  # Former kinds, which it runs too.
    is_workflow: bool = False


def make_handler(function: Callable[..., Any], options: HandlerOptions) -> Handler:
    if unknown := options.keys() - HandlerOptions.__optional_keys__:
        known = ", ".join(sorted(HandlerOptions.__optional_keys__))
        raise InvalidInput(f"Unknown handler option {brief(min(unknown))}. Use {known}.")
    refuse_none(kind=options.get("kind", ""), where=options.get("where", {}))
    guarantee = options.get("guarantee", "at_least_once")
    if guarantee not in get_args(Guarantee):
        known = ", ".join(get_args(Guarantee))
        raise InvalidInput(f"guarantee must be one of {known}, not {brief(guarantee)}.")
    backoff = check_backoff(options.get("backoff", exponential()))
    faces = (function, type(function).__call__)
    if not callable(function) or any(map(_is_generator, faces)):
        raise InvalidInput("A handler is a function, or an async function, that does not yield.")
    expected, batch = options.get("payload"), options.get("batch")
    attempts, timeout = options.get("max_attempts"), options.get("timeout")
    if expected is not None and not can_be_built(expected):
        raise InvalidInput(f"payload={type_name(expected)} cannot be built from JSON.")
    inner = innermost(function)
    return Handler(
        name=getattr(function, "__qualname__", None) or getattr(inner, "__qualname__", repr(inner)),
        module=getattr(inner, "__module__", None) or "",
        aliases=_check_aliases(options.get("aliases", ()), options.get("kind")),
        call=function,
        is_async=any(map(inspect.iscoroutinefunction, faces)),
        kind=options.get("kind"),
        where=parse_where(options.get("where")),
        test=message_filter(options.get("kind"), options.get("where")),
        decode=None if expected is None else lambda value: to_typed(value, expected, "Payload"),
        result_type=cache(lambda: _result_type(function, batch)),
        guarantee=guarantee,
        batch=None if batch is None else check_integer(batch, "batch", 1, MAX_RECEIVE),
        group_runs=_check_group_runs(options.get("group_runs", False), batch),
        max_attempts=None if attempts is None else check_max_attempts(attempts),
        backoff=backoff,
        timeout=None if timeout is None else to_seconds(timeout, "timeout", positive=True),
    )


def check_backoff(backoff: Backoff) -> Backoff:
    if not callable(backoff):
        raise InvalidInput(
            "backoff must be a function, such as rowq.exponential() or rowq.fixed(5)."
        )
    return backoff


def _result_type(function: Callable[..., Any], batch: int | None) -> Any:
    """A batch's handler returns a list of results."""
    returned = return_type(function)
    if batch is None:
        return returned
    lists = (one for one in (returned, *get_args(returned)) if get_origin(one) in (list, Sequence))
    return next((item for one in lists for item in get_args(one)), Any)


def _check_group_runs(group_runs: object, batch: int | None) -> bool:
    if not isinstance(group_runs, bool):
        raise InvalidInput(f"group_runs must be True or False, not {brief(group_runs)}.")
    if group_runs and batch is None:
        raise InvalidInput("group_runs gives several messages to one call, so it needs batch= too.")
    return group_runs


def _check_aliases(aliases: object, kind: str | None) -> tuple[str, ...]:
    if isinstance(aliases, str) or not isinstance(aliases, Iterable):
        raise InvalidInput(f"aliases must be a list of former kinds, not {brief(aliases)}.")
    names = dict.fromkeys(check_name(alias, "An alias") for alias in aliases)
    if names and kind is None:
        raise InvalidInput("aliases need a kind: a handler without one takes every kind already.")
    return tuple(name for name in names if name != kind)


def _is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


# Takes a delivery, or a batch of them.
Middleware = Callable[[Any], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
Lifespan = Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]


@dataclass
class Application:
    handlers: dict[str, list[Handler]] = field(default_factory=dict)  # By queue.
    schedules: dict[str, Definition] = field(default_factory=dict)
    middleware: list[Middleware] = field(default_factory=list)
    lifespans: list[Lifespan] = field(default_factory=list)
    changes: int = 0  # Counts declarations, so that a running worker can notice a new one.

    def __deepcopy__(self, _: object) -> "Application":
        """A copy of a queue belongs to the same program."""
        return self

    def add_handler(self, queue: str, new: Handler) -> None:
        """The most specific come first, since a message goes to the first that matches."""
        handlers, added = self.handlers.get(queue, []), [new]
        for alias in new.aliases:
            added.append(
                replace(new, kind=alias, test=all_of(message_filter(alias, None), new.where))
            )
        # By their text, since as values a filter on 1 would equal one on True.
        taken = {repr((one.kind, one.where)): one for one in handlers}
        for one in added:
            if other := taken.get(repr((one.kind, one.where))):
                which = "these messages" if one.kind is None else f"the kind {brief(one.kind)}"
                raise InvalidInput(
                    f"{other.module}.{other.name} already handles {which} of {brief(queue)}. "
                    f"Give {new.module}.{new.name} another kind or where."
                )
        self.handlers[queue] = sorted(
            [*handlers, *added], key=lambda one: (one.where is None, one.kind is None)
        )
        self.changes += 1

    def add_schedule(self, name: str, schedule: Definition) -> None:
        if name in self.schedules:
            raise InvalidInput(f"There is already a schedule named {brief(name)}.")
        self.schedules[name] = schedule
        self.changes += 1

    def add_lifespan(self, around: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(around):
            self.lifespans.append(contextmanager(around))
        elif inspect.isasyncgenfunction(around):
            self.lifespans.append(asynccontextmanager(around))
        elif callable(around) and not inspect.iscoroutinefunction(around):
            self.lifespans.append(around)
        else:
            raise InvalidInput("A lifespan is a function, sync or async, that yields once.")

    def add_middleware(self, wrap: Callable[..., Any]) -> None:
        if not callable(wrap) or inspect.iscoroutinefunction(wrap):
            raise InvalidInput(
                "Middleware is a function, sync or async, that takes the delivery and yields once."
            )
        if inspect.isgeneratorfunction(wrap):
            wrap = contextmanager(wrap)
        elif inspect.isasyncgenfunction(wrap):
            wrap = asynccontextmanager(wrap)
        self.middleware.append(wrap)
        self.changes += 1


def innermost(function: Any) -> Any:
    """The function inside any partials and decorators."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, functools.partial) else function


def return_type(function: Callable[..., Any], unreadable: object = Any) -> Any:
    """Its return annotation, or `unreadable` if that cannot be read at run time."""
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
        return unreadable


def name_of_callable(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
