"""A workflow is a task whose function is given `Steps`, before the arguments that are sent."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Concatenate, NoReturn, ParamSpec, Protocol, TypeVar, cast

from rowq.client.address import Address
from rowq.client.application import Handler, TaskOptions
from rowq.client.arguments import innermost, name_of_callable, return_type
from rowq.client.delivery import Delivery, settler_of
from rowq.client.replay import Replay
from rowq.client.step_calls import is_async
from rowq.client.task import Task
from rowq.model.draft import Draft
from rowq.model.errors import InvalidInput
from rowq.model.time import Duration

P = ParamSpec("P")
R = TypeVar("R")


class Steps:
    """Each step has a name of its own. Once it has finished, every later run of the workflow gets
    its stored result. In an async workflow, await each call."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    def run(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function at least once, and store its result."""
        calling = partial(self._replay.run, name, function, args, kwargs)
        return cast(R, self._replay.perform(name, calling))

    def transaction(
        self,
        name: str,
        function: Callable[Concatenate[Any, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call `function(conn, …)`. Its writes on `conn` commit with the step, so exactly once."""
        calling = partial(self._replay.transaction, name, function, args, kwargs)
        return cast(R, self._replay.perform(name, calling))

    def call(self, name: str, draft: Draft, *, timeout: Duration | None = None) -> Any:
        """Send a child, wait until it has ended, and give its result."""
        return self._replay.perform(name, partial(self._replay.call, name, draft, timeout))

    def gather(
        self,
        name: str,
        drafts: Iterable[Draft],
        *,
        timeout: Duration | None = None,
        return_exceptions: bool = False,
    ) -> Any:
        """Send children, wait until all have ended, and give the list of their results.

        If any did not succeed it raises StepFailed, or with `return_exceptions` lists that error
        in place of each missing result.
        """
        gathering = partial(self._replay.gather, name, drafts, timeout, return_exceptions)
        return self._replay.perform(name, gathering)

    def sleep(self, name: str, duration: Duration) -> Any:
        """Wait, holding no worker, until `duration` after this step was first reached."""
        return self._replay.perform(name, partial(self._replay.sleep, name, duration))

    def wait_for(self, name: str, *, timeout: Duration | None = None) -> Any:
        """Wait for the signal of this name, and give its value. See `Ticket.signal`."""
        return self._replay.perform(name, partial(self._replay.wait_for, name, timeout))


class _Attempt(Protocol):
    replay: Replay
    handler: Handler


class Workflow(Task[..., Any]):
    def __init__(
        self, address: Address, function: Callable[..., Any], options: TaskOptions
    ) -> None:
        name = getattr(function, "__name__", None) or name_of_callable(innermost(function))
        _check(address, function, name, options)
        _, *rest = (signature := inspect.signature(function)).parameters.values()
        awaits_steps = is_async(function)

        @functools.wraps(function)
        def without_steps(*args: Any, **kwargs: Any) -> NoReturn:
            raise InvalidInput(
                f"The workflow {name} needs a worker. Use {name}.send(…), with rowq.testing.drain "
                f"in a test, or steps.call(name, {name}.draft(…)) in another workflow."
            )

        def call(delivery: Delivery[Any]) -> Any:
            attempt, given = cast(_Attempt, settler_of(delivery)), delivery.payload
            replay, in_task = attempt.replay, attempt.handler.is_async
            body = functools.partial(function, Steps(replay), *given.args, **given.kwargs)
            return replay.play(body, awaits_steps=awaits_steps or in_task, is_async=in_task)

        without_steps.__name__ = name
        without_steps.__signature__ = signature.replace(parameters=rest)  # type: ignore[attr-defined]
        super().__init__(address, without_steps, options)
        self._handler = dataclasses.replace(
            self._handler,
            call=call,
            is_async=inspect.iscoroutinefunction(function),
            is_workflow=True,
            result_type=functools.cache(lambda: return_type(function)),
        )


def _check(address: Address, function: Any, name: str, options: TaskOptions) -> None:
    if address.table is not None:
        raise InvalidInput("An attached table has no room for workflows. Use a queue.")
    if "guarantee" in options or "batch" in options or "payload" in options:
        raise InvalidInput(
            f"The workflow {name} takes no guarantee, batch or payload. steps.run is at least "
            "once, and steps.transaction exactly once."
        )
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if not callable(function) or yields:
        raise InvalidInput("A workflow is a function, or an async function, that does not yield.")
    first = next(iter(inspect.signature(function).parameters.values()), None)
    is_positional = first and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
    if first is None or not is_positional or not _may_be_steps(first):
        raise InvalidInput(
            f"The first parameter of the workflow {name} must be `steps: rowq.Steps`."
        )


def _may_be_steps(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    return annotation in (parameter.empty, Any) or "Steps" in str(annotation)
