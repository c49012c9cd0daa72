"""A task whose function takes `Steps` before the arguments that are sent."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, cast

from rowq.client.address import Address
from rowq.client.arguments import innermost, name_of_callable
from rowq.client.delivery import Delivery, settler_of
from rowq.client.handlers import Handler, TaskOptions
from rowq.client.task import Task
from rowq.client.workflows.functions import is_async
from rowq.client.workflows.replay import Replay
from rowq.client.workflows.steps import Steps
from rowq.model.errors import InvalidInput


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
