"""One call of a handler: on one message, or on a batch.

While it runs, every log record names its message, whichever logger made the record.
"""

import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import Any, NamedTuple

import msgspec

from rowq.client.application import Handler
from rowq.client.delivery import Delivery
from rowq.client.settler import Interruption, running_job
from rowq.model.errors import Interrupted, InvalidInput
from rowq.model.flow import Flow
from rowq.model.message_log import Subject
from rowq.model.outcome import Outcome
from rowq.model.settings import Settings
from rowq.worker import forks
from rowq.worker.attempt import Attempt


class Unawaited(NamedTuple):
    """What a handler that was taken for sync has returned, and the context that it left."""

    awaitable: Awaitable[Any]
    context: Context


class Job(msgspec.Struct, eq=False, gc=False):
    """As a step of a flow, it calls its handler. Times are those of time.monotonic.

    Thousands may be waiting, so the garbage collector does not look inside a job or an attempt.
    Whatever could refer back to one must therefore be dropped when the job ends.
    """

    queue: str
    settings: Settings  # The queue's, as of the claim.
    handler: Handler
    attempts: list[Attempt]
    in_call: list[Attempt]  # A failed batch is called again in parts.
    expected_seconds: float | None  # Set if it is prefetched, rather than claimed for a free slot.
    claimed_at: float
    renewed_at: float
    held_until: float = math.inf  # Nobody else can have its messages before then.
    start_by: float = math.inf  # Or else it is given back.
    started_at: float = 0.0
    seconds: float = math.inf  # How long it ran, once it has.
    argument: Any = None  # The handler's delivery, or its list of them. Empty once it has ended.
    outcomes: Sequence[Outcome] = ()  # Those decided so far, in case it is abandoned.
    deadline: float | None = None  # Set while a handler with a timeout is being called.
    cancel_task: Callable[[], object] | None = None
    has_begun: bool = False  # Its thread or task has taken it up.
    is_stuck: bool = False
    is_abandoned: bool = False
    was_busy: bool = False  # Another transaction had its message locked when it was to be settled.
    refusals: int = 0
    end_programs: Callable[[], object] | None = None  # Set once it has started a program.
    were_programs_ended: bool = False  # For ignoring its timeout.
    to_repeat: list[Callable[[], Flow[Any]]] = []
    waits: int = 0  # How many of its calls are waiting for another message.

    def run(self) -> Any:
        context = copy_context()  # So that no context variable is left for the thread's next job.
        depth = forks.depth
        try:
            result = context.run(self.handler.call, self.argument)
        except BaseException as error:
            if forks.depth != depth:
                forks.exit_child(error)
            if isinstance(error, GeneratorExit):  # It would close the flow that runs the job.
                raise RuntimeError(f"The handler raised {error!r}") from error
            raise
        if forks.depth != depth:
            forks.exit_child(None)
        if result is not None and isinstance(result, Awaitable):
            return Unawaited(result, context)
        return result

    def run_async(self) -> Awaitable[Any]:
        return self.await_handler(lambda: self.handler.call(self.argument))

    async def await_handler(self, start: Callable[[], Awaitable[Any]]) -> Any:
        """In a task of its own, so that cancelling the handler cannot cancel its ack."""
        import asyncio

        async def guarded() -> Any:
            depth = forks.depth
            try:
                result = await start()
            except BaseException as error:
                if forks.depth != depth:
                    forks.exit_child(error)
                # These would stop the event loop, or close the flow that runs the job.
                if isinstance(error, SystemExit | KeyboardInterrupt | GeneratorExit):
                    raise RuntimeError(f"The handler raised {error!r}") from error
                raise
            if forks.depth != depth:
                forks.exit_child(None)
            return result

        loop = asyncio.get_running_loop()
        task = loop.create_task(guarded())
        self.cancel_task = lambda: loop.call_soon_threadsafe(task.cancel)
        if self.in_call[0].interruption and all(one.read_interruption() for one in self.in_call):
            self.cancel_task()  # It was told to stop before it had a task.
        try:
            return await task
        finally:
            self.cancel_task = None

    def delivery_of(self, attempt: Attempt) -> Delivery[Any]:
        """The very object that the handler was given, which may have set attributes on it."""
        given = self.argument if isinstance(self.argument, list) else [self.argument]
        return next((d for d in given if d and d.id == attempt.id), None) or attempt.delivery()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.waits += 1
        try:
            yield
        finally:
            self.waits -= 1

    def check(self) -> None:
        if self.in_call and all(attempt.read_interruption() for attempt in self.in_call):
            raise Interrupted(self.in_call[0].interruption)

    def interrupt(self, reason: Interruption, only: Attempt | None = None) -> None:
        told = [one for one in ([only] if only else self.in_call) if one.interruption is None]
        for attempt in told:
            attempt.interrupt(reason)
        # One message of a batch is no reason to cancel the work on the others.
        all_told = all(attempt.interruption for attempt in self.in_call)
        if told and all_told and (cancel := self.cancel_task):
            for attempt in self.in_call:
                attempt.is_task_cancelled = True
            cancel()

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        """For one step of a workflow. It has a timer of its own, since `drain` has no watchdog."""
        outer, timer = self.deadline, threading.Timer(seconds, self.interrupt, ["timed out"])
        self.deadline, timer.daemon = min(outer or math.inf, time.monotonic() + seconds), True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            self.deadline = outer

    @property
    def has_timed_out(self) -> bool:
        return any(attempt.interruption == "timed out" for attempt in self.in_call)

    def doubt_lease(self) -> bool:
        """Its lease may have run out. Returns whether that is news."""
        untold = [one for one in self.attempts if not (one.interruption or one.settles_itself)]
        for attempt in untold:
            self.interrupt("lease lost", attempt)
        return bool(untold)

    @property
    def has_ended(self) -> bool:
        return self.seconds != math.inf

    @property
    def keeps_others_waiting(self) -> bool:
        """Whether other messages must not start while its handler runs."""
        is_awaited = any(
            one.row.group_key is not None or one.row.parent_id for one in self.attempts
        )
        return is_awaited or self.settings.max_running is not None


def current_delivery() -> Delivery[Any]:
    """The delivery that this thread or task is handling, for tasks and the code they call."""
    job = running_job.get()
    if not isinstance(job, Job) or job.argument is None:
        raise InvalidInput("current_delivery() works only inside a handler or a task.")
    if job.argument == ():
        return job.in_call[0].late_delivery()
    return job.delivery_of(job.in_call[0])


def prepare_logging() -> None:
    if not isinstance(factory := logging.getLogRecordFactory(), _MarkingFactory):
        logging.setLogRecordFactory(_MarkingFactory(factory))
    # By default `dictConfig` disables each logger that exists already and that it does not name.
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.partition(".")[0] == "rowq" and isinstance(logger, logging.Logger):
            logger.disabled = False


class _MarkingFactory:
    def __init__(self, inner: Callable[..., logging.LogRecord]) -> None:
        self._inner = inner

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._inner(*args, **kwargs)
        # `makeLogRecord` asks for a nameless record, to fill with one from elsewhere.
        if isinstance(job := running_job.get(), Job) and record.name is not None:
            attempts = job.in_call or job.attempts
            subject = Subject.of(attempts[0].row)
            if len(attempts) > 1:
                most = max(attempt.row.attempts for attempt in attempts)
                subject = subject._replace(id=[attempt.id for attempt in attempts], attempt=most)
            subject.mark(record)
        return record
