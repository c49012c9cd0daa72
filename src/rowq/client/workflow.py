"""A workflow is a task whose function is given `Steps`, before the arguments that are sent."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any, Concatenate, Literal, NoReturn, ParamSpec, Protocol, TypeVar, cast, overload

from rowq.client import application
from rowq.client.calls import Address
from rowq.client.delivery import Delivery, settler_of
from rowq.client.replay import Call, Replay, StepOptions
from rowq.client.step_calls import is_async
from rowq.client.task import Task
from rowq.model.draft import Draft, TaskDraft
from rowq.model.errors import InvalidInput, StepFailed
from rowq.model.limits import check_max_attempts
from rowq.model.outcome import Backoff
from rowq.model.time import Duration, to_seconds
from rowq.model.workflows import StepKind

P = ParamSpec("P")
R = TypeVar("R")
Timeout = Duration | None
Calls = Iterable[TaskDraft[R]]
Drafts = Iterable[Draft]


class _Answer(int):
    """A truth that needs no `await`, and bears one."""

    def __await__(self) -> Generator[Any, None, bool]:
        yield from ()
        return bool(self)


class Steps:
    """Each step has a name of its own. Once it has finished, every later run of the workflow gets
    its stored result."""

    def __init__(self, replay: Replay, is_async: bool, options: StepOptions | None = None) -> None:
        self._replay, self._is_async, self._options = replay, is_async, options or StepOptions()

    def using(
        self,
        *,
        max_attempts: int | None = None,
        backoff: Backoff | None = None,
        timeout: Timeout = None,
    ) -> Steps:
        """The same steps, with these options in place of the workflow's."""
        options = copy.copy(self._options)
        with self._replay.refusing("using"):
            if max_attempts is not None:
                options.max_attempts = check_max_attempts(max_attempts)
            if backoff is not None:
                options.backoff = application.check_backoff(backoff)
            if timeout is not None:
                options.timeout = to_seconds(timeout, "timeout", positive=True)
        return Steps(self._replay, self._is_async, options)

    def changed(self, name: str, *, step: str | None = None) -> bool:
        """True for a run that first gets here under this code, and False for one that is past.

        It is also True for a run that has begun `step`, the change's first, without this test.
        """
        answer = self._replay.changed(name, step)
        return cast(bool, _Answer(answer)) if self._is_async else answer

    def run(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function at least once, and store its result."""
        return cast(R, self._calling(name, "run", (function, args, kwargs)))

    def transaction(
        self,
        name: str,
        function: Callable[Concatenate[Any, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call `function(conn, …)`. Its writes on `conn` commit with the step, so exactly once."""
        return cast(R, self._calling(name, "transaction", (function, args, kwargs)))

    @overload
    def call(self, name: str, draft: TaskDraft[R], *, timeout: Timeout = None) -> R: ...
    @overload
    def call(self, name: str, draft: Draft, *, timeout: Timeout = None) -> Any: ...
    def call(self, name: str, draft: Draft, *, timeout: Timeout = None) -> Any:
        """Send a child, wait until it has ended, and give its result."""
        return self._gathering(name, "call", [draft], timeout, False)

    @overload
    def gather(
        self,
        name: str,
        drafts: Calls[R],
        *,
        timeout: Timeout = None,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    def gather(
        self, name: str, drafts: Calls[R], *, timeout: Timeout = None, return_exceptions: bool
    ) -> list[R | StepFailed]: ...
    @overload
    def gather(
        self, name: str, drafts: Drafts, *, timeout: Timeout = None, return_exceptions: bool = False
    ) -> Any: ...
    def gather(
        self, name: str, drafts: Drafts, *, timeout: Timeout = None, return_exceptions: bool = False
    ) -> Any:
        """Send children, wait until all have ended, and give the list of their results.

        If any did not succeed it raises StepFailed, or with `return_exceptions` lists that error
        in place of each missing result.
        """
        return self._gathering(name, "gather", drafts, timeout, return_exceptions)

    def sleep(self, name: str, duration: Duration) -> Any:
        """Wait, holding no worker, until `duration` after this step was first reached."""
        self._timeout_of_wait(name, None)
        waiting = partial(self._replay.wait, name, "sleep", duration, None)
        return self._replay.perform(name, waiting)

    def wait_for(self, name: str, *, signal: str | None = None, timeout: Timeout = None) -> Any:
        """Wait for a signal, by default of the step's name, and give its value."""
        timeout, signal = self._timeout_of_wait(name, timeout), name if signal is None else signal
        waiting = partial(self._replay.wait, name, "wait_for", timeout, signal)
        return self._replay.perform(name, waiting, may_be_cleanup=False)

    def _calling(self, name: str, kind: StepKind, call: Call) -> Any:
        calling = partial(self._replay.run, name, kind, self._options, call)
        return self._replay.perform(name, calling)

    def _gathering(
        self, name: str, kind: StepKind, drafts: object, timeout: Timeout, tolerant: bool
    ) -> Any:
        timeout = self._timeout_of_wait(name, timeout)
        gathering = partial(self._replay.gather, name, kind, drafts, timeout, tolerant)
        return self._replay.perform(name, gathering)

    def _timeout_of_wait(self, name: str, timeout: Timeout) -> Timeout:
        if self._options.max_attempts or self._options.backoff:
            self._replay.refuse(
                name, "only run and transaction take max_attempts or backoff. A child has its own."
            )
        return self._options.timeout if timeout is None else timeout


class AsyncSteps(Protocol):
    """`Steps` in an async workflow, as a type checker should see them."""

    def using(
        self,
        *,
        max_attempts: int | None = None,
        backoff: Backoff | None = None,
        timeout: Timeout = None,
    ) -> AsyncSteps: ...

    def changed(self, name: str, *, step: str | None = None) -> bool: ...

    @overload
    async def run(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def run(
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...

    @overload
    async def transaction(
        self,
        name: str,
        function: Callable[Concatenate[Any, P], Awaitable[R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R: ...
    @overload
    async def transaction(
        self,
        name: str,
        function: Callable[Concatenate[Any, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R: ...

    @overload
    async def call(self, name: str, draft: TaskDraft[R], *, timeout: Timeout = ...) -> R: ...
    @overload
    async def call(self, name: str, draft: Draft, *, timeout: Timeout = ...) -> Any: ...

    @overload
    async def gather(self, name: str, drafts: Calls[R], *, timeout: Timeout = ...) -> list[R]: ...
    @overload
    async def gather(
        self, name: str, drafts: Calls[R], *, timeout: Timeout = ..., return_exceptions: bool
    ) -> list[R | StepFailed]: ...
    @overload
    async def gather(
        self, name: str, drafts: Drafts, *, timeout: Timeout = ..., return_exceptions: bool = ...
    ) -> Any: ...

    async def sleep(self, name: str, duration: Duration) -> None: ...

    async def wait_for(
        self, name: str, *, signal: str | None = None, timeout: Timeout = None
    ) -> Any: ...


AnySteps = TypeVar("AnySteps", bound=Steps | AsyncSteps)


class _Attempt(Protocol):
    replay: Replay
    handler: application.Handler


class Workflow(Task[..., Any]):
    def __init__(
        self, address: Address, function: Callable[..., Any], options: Mapping[str, Any]
    ) -> None:
        name = application.name_of_callable(function)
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
            steps = Steps(replay, awaits_steps or in_task)
            body = functools.partial(function, steps, *given.args, **given.kwargs)
            return replay.play(body, awaits_steps=awaits_steps or in_task, is_async=in_task)

        without_steps.__name__ = name
        without_steps.__signature__ = signature.replace(parameters=rest)  # type: ignore[attr-defined]
        super().__init__(address, without_steps, options)
        self._handler.call, self._handler.is_workflow = call, True
        self._handler.is_async = inspect.iscoroutinefunction(function)
        self._handler.result_type = functools.cache(lambda: application.return_type(function))


def _check(address: Address, function: Any, name: str, options: Mapping[str, Any]) -> None:
    if address.table is not None:
        raise InvalidInput("An attached table has no room for workflows. Use a queue.")
    if "guarantee" in options:
        raise InvalidInput(
            f"The workflow {name} takes no guarantee. steps.run is at least once, and "
            "steps.transaction exactly once."
        )
    if not callable(function) or application.is_generator(function):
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
