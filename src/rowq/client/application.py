"""What a program has declared on its broker, for workers to run: handlers, schedules and more."""

import copy
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal, TypedDict, get_args, get_origin

from rowq.model.cron import Definition
from rowq.model.errors import InvalidInput
from rowq.model.filters import Filter, Where, all_of, kind_filter, parse_where, refuse_none
from rowq.model.limits import (
    MAX_RECEIVE,
    brief,
    check_flag,
    check_integer,
    check_max_attempts,
    check_name,
)
from rowq.model.outcome import Backoff, exponential
from rowq.model.time import Duration, to_seconds
from rowq.model.values import can_be_built, to_typed, type_name

Guarantee = Literal["at_least_once", "at_most_once", "exactly_once"]
UNREADABLE = (NameError, AttributeError, TypeError, SyntaxError)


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


class Handler:
    """A function that workers call, with its checked options."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - HandlerOptions.__optional_keys__:
            known = ", ".join(sorted(HandlerOptions.__optional_keys__))
            raise InvalidInput(f"Unknown handler option {brief(min(unknown))}. Use {known}.")
        refuse_none(kind=options.get("kind", ""), where=options.get("where", {}))
        self.guarantee: Guarantee = options.get("guarantee", "at_least_once")
        if self.guarantee not in get_args(Guarantee):
            known = ", ".join(get_args(Guarantee))
            raise InvalidInput(f"guarantee must be one of {known}, not {brief(self.guarantee)}.")
        self.backoff = check_backoff(options.get("backoff", exponential()))
        faces = (function, type(function).__call__)
        if not callable(function) or any(map(is_generator, faces)):
            raise InvalidInput("A handler is a function, sync or async, that does not yield.")
        self.call: Callable[[Any], Any] = function  # Takes a delivery, or a list of them.
        # Under a plain decorator, a worker may find out only by calling it.
        self.is_async = any(map(inspect.iscoroutinefunction, faces))
        self.is_workflow = False
        inner = innermost(function)
        named = function if hasattr(function, "__qualname__") else inner
        self.name: str = getattr(named, "__qualname__", repr(inner))
        self.module: str = getattr(inner, "__module__", None) or ""

        self.kind = check_name(options["kind"], "kind") if "kind" in options else None
        self.aliases = _check_aliases(options.get("aliases", ()), self.kind)  # Former kinds.
        self.where = parse_where(options.get("where"))

        self.decode: Callable[[Any], Any] | None = None
        if (expected := options.get("payload")) is not None:
            if not can_be_built(expected):
                raise InvalidInput(f"payload={type_name(expected)} cannot be built from JSON.")
            self.decode = lambda value: to_typed(value, expected, "Payload")
        batch, attempts, limit = map(options.get, ("batch", "max_attempts", "timeout"))
        self.batch = None if batch is None else check_integer(batch, "batch", 1, MAX_RECEIVE)
        self.group_runs = check_flag(options.get("group_runs", False), "group_runs")
        if self.group_runs and batch is None:
            raise InvalidInput(
                "group_runs gives several messages to one call, so it needs batch= too."
            )
        self.max_attempts = None if attempts is None else check_max_attempts(attempts)
        self.timeout = None if limit is None else to_seconds(limit, "timeout", positive=True)
        # Read when it is needed, since it may be defined further down.
        self.result_type: Callable[[], Any] = cache(lambda: _result_type(function, batch))

    @property
    def test(self) -> Filter | None:
        return all_of(kind_filter(self.kind), self.where)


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


def _check_aliases(aliases: object, kind: str | None) -> tuple[str, ...]:
    if isinstance(aliases, str) or not isinstance(aliases, Iterable):
        raise InvalidInput(f"aliases must be a list of former kinds, not {brief(aliases)}.")
    names = dict.fromkeys(check_name(alias, "An alias") for alias in aliases)
    if names and kind is None:
        raise InvalidInput("aliases need a kind: a handler without one takes every kind already.")
    return tuple(name for name in names if name != kind)


def is_generator(function: object) -> bool:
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
            added.append(former := copy.copy(new))
            former.kind = alias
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
        rule = "A lifespan is a function, sync or async, that yields once."
        self.lifespans.append(_as_context(around, rule))

    def add_middleware(self, wrap: Callable[..., Any]) -> None:
        rule = "Middleware is a function, sync or async, that takes the delivery and yields once."
        self.middleware.append(_as_context(wrap, rule))
        self.changes += 1


def _as_context(function: Callable[..., Any], rule: str) -> Callable[..., Any]:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise InvalidInput(rule)
    if inspect.isasyncgenfunction(function):
        return asynccontextmanager(function)
    return contextmanager(function) if inspect.isgeneratorfunction(function) else function


def innermost(function: Any) -> Any:
    """The function inside any partials and decorators."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, partial) else function


def name_of_callable(function: object) -> str:
    inner = innermost(function)
    return getattr(function, "__name__", "") or getattr(inner, "__name__", type(inner).__name__)


def read_annotation(annotation: object, namespace: dict[str, Any]) -> Any:
    """Raises one of UNREADABLE for a name that is not defined, at least yet."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, namespace, include_extras=True)["value"]


def return_type(function: Callable[..., Any]) -> Any:
    """Its return annotation, or Any if that cannot be read at run time."""
    inner = innermost(function)
    if isinstance(inner, type):
        return inner
    if not inspect.isroutine(inner):
        inner = type(inner).__call__
    try:
        annotation = getattr(inner, "__annotations__", {}).get("return", Any)
        if annotation is Any or isinstance(annotation, type):
            return annotation
        return read_annotation(annotation, getattr(inner, "__globals__", {}))
    except UNREADABLE:
        return Any
