"""Calls a handler inside its middleware, where each of them may be sync or async.

An async job runs on the worker's event loop, and can simply await. A sync job runs on a thread.
When it meets something async, it hands that to the same event loop and waits, so that clients and
pools which belong to that loop work there too.

rowq's own middleware puts an OpenTelemetry span around each job, in the trace of its send.
"""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import Any

from rowq.client.application import Middleware
from rowq.model.errors import Interrupted
from rowq.model.flow import Flow, run, run_async, step
from rowq.worker.job import Job, Unawaited

Submit = Callable[[Coroutine[Any, Any, None]], object]  # Starts a coroutine on the event loop.


class TimedOut(Interrupted, TimeoutError):
    """What middleware sees of a job that passed its timeout, however its handler ended."""


def call_within(job: Job, middleware: Sequence[Middleware], submit: Submit) -> Flow[Any]:
    """In a context of its own, so that no context variable is left for the next job."""
    flow = _within(job, middleware, submit)
    return step(lambda: copy_context().run(run, flow), lambda: _in_task(run_async(flow), None))


def finish(job: Job, returned: Unawaited, submit: Submit) -> Any:
    """Await what a sync handler returned, as an async function under a plain decorator does."""
    handler = job.handler
    if handler.guarantee != "exactly_once" and not handler.is_workflow:
        return _on_loop(job.await_handler(lambda: returned.awaitable), returned.context, submit)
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
            value = _on_loop(_awaited(start), context, submit)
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
        if not _has_timed_out(job):
            raise
        raise TimedOut("timed out").with_traceback(error.__traceback__) from None
    if _has_timed_out(job):
        raise TimedOut("timed out")
    return result


def _has_timed_out(job: Job) -> bool:
    return any(attempt.interruption == "timed out" for attempt in job.in_call)


async def _awaited(start: Callable[[], Awaitable[Any]]) -> Any:
    return await start()


def _on_loop(work: Coroutine[Any, Any, Any], context: Context, submit: Submit) -> Any:
    ending: Future[Any] = Future()

    async def deliver() -> None:
        try:
            ending.set_result(await _in_task(work, context))
        except BaseException as error:
            ending.set_exception(error)

    submit(deliver())
    return ending.result()


async def _in_task(work: Coroutine[Any, Any, Any], context: Context | None) -> Any:
    import asyncio

    async def caught() -> tuple[Any, BaseException | None]:
        try:
            return await work, None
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

    def context_of(delivery: Any) -> Any:
        return extract({k: v for k, v in delivery.headers.items() if isinstance(v, str)})

    @contextmanager
    def span(given: Any) -> Iterator[None]:
        first = given[0] if isinstance(given, list) else given
        attributes: dict[str, Any] = {
            "messaging.system": "rowq",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": first.queue,
        }
        contexts = [context_of(one) for one in (given if isinstance(given, list) else [given])]
        senders = [trace.get_current_span(context).get_span_context() for context in contexts]
        if isinstance(given, list):  # A span has one parent, so a batch only links to its senders.
            attributes["messaging.batch.message_count"] = len(given)
        else:
            attributes["messaging.message.id"] = str(first.id)
        with tracer.start_as_current_span(
            f"process {first.queue}",
            context=None if isinstance(given, list) else contexts[0],
            kind=trace.SpanKind.CONSUMER,
            attributes=attributes,
            links=[trace.Link(sender) for sender in senders if sender.is_valid],
        ) as opened:
            try:
                yield
            except Exception as error:
                opened.set_attribute("error.type", _error_type(error))
                raise

    return [span]


def _error_type(error: Exception) -> str:
    kind = TimeoutError if isinstance(error, TimedOut) else type(error)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
