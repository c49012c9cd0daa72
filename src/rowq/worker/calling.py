"""Runs what the application puts around its handlers, where each part may be sync or async.

An async job runs on the worker's event loop, and can simply await. A sync job runs on a thread.
When it meets something async, it hands that to the same event loop and waits, so that clients and
pools which belong to that loop work there too. Async lifespans run on that loop as well.

rowq's own middleware puts an OpenTelemetry span around each job, in the trace of its send.
asyncio is imported only where it is used, since many workers never need it.
"""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
)
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from rowq.client.application import Lifespan, Middleware
from rowq.client.sending import span_attributes
from rowq.model.errors import Interrupted, InvalidInput
from rowq.model.flow import Flow, run, run_async, step
from rowq.worker.job import Job, Unawaited

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

logger = logging.getLogger("rowq.worker")

Submit = Callable[[Coroutine[Any, Any, None]], object]  # Starts a coroutine on the event loop.

_CLOSING_SECONDS = 2
_BLOCKED_SECONDS = 5


class EventLoop:
    """The application's loop if it has `lent` one. Otherwise, started for the first async job."""

    def __init__(
        self, on_exit: Callable[[], Coroutine[Any, Any, object]], lent: AbstractEventLoop | None
    ) -> None:
        self._on_exit, self._loop, self._lock = on_exit, lent, threading.Lock()
        self._thread: threading.Thread | None = None
        self._tasks: set[Task[object]] = set()

    def submit(self, work: Coroutine[Any, Any, object]) -> None:
        import asyncio

        with self._lock:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                thread = threading.Thread(None, self._serve, "rowq-async", (loop,), daemon=True)
                try:
                    thread.start()
                except BaseException:
                    loop.close()
                    work.close()
                    raise
                self._loop, self._thread = loop, thread
        self._loop.call_soon_threadsafe(self._start, self._loop, work)

    def close(self) -> None:
        if self._loop is not None and self._thread is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(timeout=_CLOSING_SECONDS)
        elif self._loop is not None and self._loop.is_running():
            import asyncio

            wait([asyncio.run_coroutine_threadsafe(self._leave(), self._loop)], _CLOSING_SECONDS)

    async def _leave(self) -> None:
        """A lent loop runs on, so abandoned jobs are taken off it."""
        for task in self._tasks:
            task.cancel()
        await self._on_exit()

    def _start(self, loop: AbstractEventLoop, work: Coroutine[Any, Any, object]) -> None:
        task = loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _serve(self, loop: AbstractEventLoop) -> None:
        import asyncio

        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()
            runner.run(self._on_exit())


@contextmanager
def living(lifespans: Sequence[Lifespan], submit: Submit) -> Iterator[None]:
    """The first is outermost. If one fails to begin, those before it are ended."""
    with ExitStack() as stack:
        for lifespan in list(lifespans):
            manager = lifespan()
            if isinstance(manager, AbstractAsyncContextManager):
                manager = _living_on_loop(manager, submit)
            elif not isinstance(manager, AbstractContextManager):
                name = getattr(lifespan, "__qualname__", lifespan)
                raise InvalidInput(f"The lifespan {name} must yield once, and it did not.")
            manager.__enter__()
            # It is not shown errors, so that the code after a bare `yield` always runs.
            stack.callback(manager.__exit__, None, None, None)
        yield


@contextmanager
def _living_on_loop(manager: AbstractAsyncContextManager[Any], submit: Submit) -> Iterator[None]:
    """On the loop of the async handlers, so that they can use what it opens, and in one task from
    beginning to end, as task groups require."""
    import asyncio

    begun: Future[None] = Future()
    may_end: Future[None] = Future()
    ended: Future[None] = Future()
    is_ending = threading.Event()

    async def live() -> None:
        try:
            async with manager:
                begun.set_result(None)
                await asyncio.shield(asyncio.wrap_future(may_end))
                is_ending.set()
        except BaseException as error:
            (ended if begun.done() else begun).set_exception(error)
        else:
            ended.set_result(None)

    submit(live())
    begun.result()
    yield
    may_end.set_result(None)
    if ended.done() or is_ending.wait(_BLOCKED_SECONDS):
        ended.result()
    else:
        logger.error("A lifespan could not be ended, since a handler blocks the event loop.")


class TimedOut(Interrupted, TimeoutError):
    """What middleware sees of a job that passed its timeout, however its handler ended."""


def call_within(job: Job, middleware: Sequence[Middleware], submit: Submit) -> Flow[Any]:
    """In a context of its own, so that no context variable is left for the next job."""
    flow = _within(job, middleware, submit)
    return step(lambda: copy_context().run(run, flow), lambda: _in_task(lambda: run_async(flow)))


def finish(job: Job, returned: Unawaited, submit: Submit) -> Any:
    """Await what a sync handler returned, as an async function under a plain decorator does."""
    handler = job.handler
    if handler.guarantee != "exactly_once" and not handler.is_workflow:
        awaiting = partial(job.await_handler, lambda: returned.awaitable)
        return _on_loop(awaiting, returned.context, submit)
    # Its transactions must be those of an async job. Only a call could show that, since a
    # decorator may as well run the coroutine by itself. So it starts again as an async handler.
    if isinstance(returned.awaitable, Coroutine):
        returned.awaitable.close()
    handler.is_async = True
    for attempt in job.in_call:
        attempt.kept_outcome = attempt.outcome("release")
    raise Interrupted("starting again as an async handler")


def _within(job: Job, middleware: Sequence[Middleware], submit: Submit) -> Flow[Any]:
    if not middleware:
        return (yield from _innermost(job, submit))
    manager: Any = middleware[0](job.argument)
    inner, result = _within(job, middleware[1:], submit), None
    if hasattr(manager, "__enter__") or not hasattr(manager, "__aenter__"):
        with manager:
            result = yield from inner
        return result
    context = copy_context()

    def awaiting(start: Callable[[], Awaitable[Any]]) -> Flow[Any]:
        def from_thread() -> Any:
            value = _on_loop(start, context, submit)
            for variable, setting in context.items():  # What it has set is for the handler.
                variable.set(setting)
            return value

        return step(from_thread, start)

    yield from awaiting(manager.__aenter__)
    try:
        result = yield from inner
    except GeneratorExit:
        raise
    except BaseException as error:
        details = (type(error), error, error.__traceback__)
        if not (yield from awaiting(lambda: manager.__aexit__(*details))):
            raise
    else:
        yield from awaiting(lambda: manager.__aexit__(None, None, None))
    return result


def _innermost(job: Job, submit: Submit) -> Flow[Any]:
    try:
        job.check()  # It may have been told to stop while middleware was starting.
        result = yield job
        if type(result) is Unawaited:
            result = finish(job, result, submit)
    except GeneratorExit:
        raise
    except BaseException as error:
        if not job.has_timed_out:
            raise
        raise TimedOut("timed out").with_traceback(error.__traceback__) from None
    if job.has_timed_out:
        raise TimedOut("timed out")
    return result


def _on_loop(start: Callable[[], Awaitable[Any]], context: Context, submit: Submit) -> Any:
    ending: Future[Any] = Future()

    async def deliver() -> None:
        try:
            ending.set_result(await _in_task(start, context))
        except BaseException as error:
            ending.set_exception(error)

    submit(deliver())
    return ending.result()


async def _in_task(start: Callable[[], Awaitable[Any]], context: Context | None = None) -> Any:
    import asyncio

    async def caught() -> tuple[Any, BaseException | None]:
        try:
            return await start(), None
        except BaseException as error:  # SystemExit, if it left a task, would stop the event loop.
            return None, error

    result, error = await asyncio.get_running_loop().create_task(caught(), context=context)
    if error is not None:
        raise error
    return result


def tracing_middleware() -> list[Middleware]:
    """None unless the application has set up a tracer provider, so that others pay nothing."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return []
    from opentelemetry.propagate import extract

    tracer = trace.get_tracer("rowq")

    @contextmanager
    def span(given: Any) -> Iterator[None]:
        deliveries = given if (is_batch := isinstance(given, list)) else [given]
        headers = [{k: v for k, v in d.headers.items() if isinstance(v, str)} for d in deliveries]
        contexts = list(map(extract, headers))
        senders = [trace.get_current_span(context).get_span_context() for context in contexts]
        attributes = span_attributes("process", deliveries[0].queue)
        if is_batch:  # A span has one parent, so a batch only links to its senders.
            attributes["messaging.batch.message_count"] = len(given)
        else:
            attributes["messaging.message.id"] = str(given.id)
        with tracer.start_as_current_span(
            f"process {deliveries[0].queue}",
            context=None if is_batch else contexts[0],
            kind=trace.SpanKind.CONSUMER,
            attributes=attributes,
            links=[trace.Link(sender) for sender in senders if sender.is_valid],
        ) as opened:
            try:
                yield
            except Exception as error:
                kind = TimeoutError if isinstance(error, TimedOut) else type(error)
                name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
                opened.set_attribute("error.type", name)
                raise

    return [span]
