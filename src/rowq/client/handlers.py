"""What a decorator records about a handler. The worker runs it."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from rowq.client.arguments import innermost
from rowq.client.find.criteria import message_filter
from rowq.model.errors import InvalidInput
from rowq.model.failures.backoff import Backoff, exponential
from rowq.model.filters import Filter, Where, parse_where
from rowq.model.limits import MAX_RECEIVE, brief, check_integer, check_max_attempts, check_name
from rowq.model.time import Duration, to_seconds
from rowq.model.values import can_be_built, expected_payloads, to_typed, type_name

Guarantee = Literal["at_least_once", "at_most_once", "exactly_once"]


class TaskOptions(TypedDict, total=False):
    kind: str | None
    aliases: Iterable[str]
    where: Where | None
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
    guarantee = options.get("guarantee", "at_least_once")
    if guarantee not in get_args(Guarantee):
        known = ", ".join(get_args(Guarantee))
        raise InvalidInput(f"guarantee must be one of {known}, not {brief(guarantee)}.")
    backoff = options.get("backoff", exponential())
    if not callable(backoff):
        raise InvalidInput(
            "backoff must be a function, such as rowq.exponential() or rowq.fixed(5)."
        )
    faces = (function, type(function).__call__)
    if not callable(function) or any(map(_is_generator, faces)):
        raise InvalidInput("A handler is a function, or an async function, that does not yield.")
    expected, batch = options.get("payload"), options.get("batch")
    attempts, timeout = options.get("max_attempts"), options.get("timeout")
    if expected is not None and not can_be_built(expected):
        raise InvalidInput(f"payload={type_name(expected)} cannot be built from JSON.")
    expected_payloads.update(
        one for one in (expected, *get_args(expected)) if isinstance(one, type)
    )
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
        guarantee=guarantee,
        batch=None if batch is None else check_integer(batch, "batch", 1, MAX_RECEIVE),
        group_runs=_check_group_runs(options.get("group_runs", False), batch),
        max_attempts=None if attempts is None else check_max_attempts(attempts),
        backoff=backoff,
        timeout=None if timeout is None else to_seconds(timeout, "timeout", positive=True),
    )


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
