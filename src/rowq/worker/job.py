"""One call of a handler: on one message or on a batch, with an attempt for each message.

While it runs, every log record names its message, whichever logger made the record.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from time import perf_counter_ns
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from rowq.client.application import Handler
from rowq.client.delivery import Delivery
from rowq.client.replay import Replay
from rowq.client.settler import Interruption, Settler, running_job
from rowq.model.error_text import Subject, death_text
from rowq.model.errors import Interrupted, InvalidInput, Retry
from rowq.model.flow import Flow
from rowq.model.outcome import Action, Outcome, describe
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.model.workflows import StoredStep
from rowq.worker.own_process import exit_forked_child

logger = logging.getLogger("rowq.worker")

# An interruption is seen or withdrawn, never both. It is seen only once the whole batch is told.
_TELLING = threading.RLock()


class Attempt(Settler, gc=False):
    """One message in a worker's hands, from its claim until it is settled."""

    row: Row
    handler: Handler
    settings: Settings  # The queue's, as of the claim.
    given: Delivery[Any] | None = None  # What the handler gets, until the job has ended.
    conn: Any = None
    interruption: Interruption | None = None
    has_seen_interruption: bool = False
    is_task_cancelled: bool = False
    kept_outcome: Outcome | None = None  # What an `exactly_once` handler chose by itself.
    # The handler has begun to settle it by itself, so if it is gone, that is no lost lease.
    settles_itself: bool = False
    own_action: Action | None = None  # How the handler settled it by itself.
    stored: Literal["committed", "on a connection"] | None = None
    called_at: int | None = None  # When its handler was last called, by perf_counter_ns.
    replay: Replay | None = None  # A workflow's.
    _sleeper: threading.Event | None = None

    def delivery(self) -> Delivery[Any]:
        """For code that outlives its handler, the payload is read again."""
        if (given := self.given) is not None:
            return given
        row, decode = replace(self.row), self.handler.decode
        row.decode()
        return Delivery(row, row.value if decode is None else decode(row.value), self)

    def outcome(self, action: Action, result: str | None = None, **details: Any) -> Outcome:
        outcome = Outcome(self.id, self.token, action, result, self.has_dependents)
        if details:
            outcome = replace(outcome, **details)
        if self.has_dependents is not False:
            outcome.may_have_key = self.row.dedupe_key is not None
            outcome.may_have_group = self.row.group_key is not None
        if self.replay is not None:
            outcome.replay = self.replay.report
        if self.called_at is not None:
            outcome.run_micros = (perf_counter_ns() - self.called_at) // 1000
        return outcome

    def retry(self, **details: Any) -> Outcome:
        return self.outcome("retry", max_attempts=self.handler.max_attempts, **details)

    def is_last_attempt(self, row: Row) -> bool:
        return self.handler.guarantee == "at_most_once" or not self.has_attempts_left()

    def failure(self, action: Action, error: object, **details: Any) -> Outcome:
        return self.failed(action, error, is_last=self.is_last_attempt(self.row), **details)

    def has_attempts_left(self) -> bool:
        return self.row.attempts < self._attempts_allowed()

    def failed(
        self, action: Action, error: object, *, is_last: bool, delay: int | None = None
    ) -> Outcome:
        """A failure, which is logged here since the store never sees the exception.

        The store logs any death that was not foreseen, as when a setting has changed meanwhile.
        """
        outcome = self.outcome(
            action, delay=delay, max_attempts=self.handler.max_attempts, **describe(error)
        )
        if self.replay and (step := self.replay.failing_step()):
            outcome.error = f"Step {step.name!r}: {outcome.error}"
            self.replay.report.retried_step = step.name if self.has_attempts_left() else None
        outcome.is_death_logged = action == "fail" or is_last
        text, level = "and will be retried", logging.WARNING
        if outcome.is_death_logged:
            text, level = f"and {death_text(self.settings.dead_letter)}", logging.ERROR
        elif isinstance(error, Retry):
            level = logging.INFO
        Subject.of(self.row).log(
            logger,
            level,
            "failed attempt %d of %d, %s: %r",
            *(self.row.attempts, self._attempts_allowed(), text, outcome.error),
            error=error if isinstance(error, BaseException) and level > logging.INFO else None,
        )
        return outcome

    def step_failed(self, step: StoredStep, error: BaseException) -> Outcome:
        """A workflow's step has no attempt left. The next replay gets that as StepFailed."""
        outcome = self.outcome("suspend", step=step, **describe(error))
        step.state = "timed out" if self.interruption == "timed out" else "failed"
        step.result, step.error = None, outcome.error
        outcome.error = f"Step {step.name!r}: {step.error}"
        text = "gave up on step %r at attempt %d: %r"
        Subject.of(self.row).log(
            logger, logging.WARNING, text, step.name, self.row.attempts, step.error, error=error
        )
        return outcome

    def _attempts_allowed(self) -> int:
        if self.replay and self.replay.options.max_attempts:
            return self.replay.options.max_attempts
        return self.row.max_attempts or self.handler.max_attempts or self.settings.max_attempts

    def handler_conn(self) -> Any:
        return self.conn

    def keep_back(self, outcome: Outcome, conn: Any) -> bool:
        outcome.max_attempts, self.own_action = self.handler.max_attempts, outcome.action
        if self.conn is None:
            self.settles_itself = True
            return False
        if conn is not None and conn is not self.conn:
            raise InvalidInput("An exactly_once handler settles only on delivery.conn.")
        self.kept_outcome = outcome  # The worker stores it, with or without the handler's writes.
        return True

    def note_stored(self, conn: Any) -> None:
        self.stored = "committed" if conn is None else "on a connection"

    def read_interruption(self) -> Interruption | None:
        if self.interruption is None:
            return None
        with _TELLING:
            reason = self.interruption
            self.has_seen_interruption |= reason is not None
        return reason

    def check(self, *, only_if_seen: bool = False) -> None:
        if (self.has_seen_interruption or not only_if_seen) and self.read_interruption():
            raise Interrupted(self.interruption)

    def check_return(self) -> None:
        """Raise Interrupted if the handler's return does not count as a success. One that saw it
        was told to stop may have returned with its work half done."""
        self.check(only_if_seen=self.interruption != "timed out")

    def sleep(self, seconds: float) -> None:
        sleeper = self._sleeper = self._sleeper or threading.Event()
        if self.interruption is None:
            sleeper.wait(seconds)

    def interrupt(self, reason: Interruption) -> None:
        self.interruption = reason
        if sleeper := self._sleeper:
            sleeper.set()

    def regain_lease(self) -> None:
        """Its lease was in doubt, and has been renewed. A handler that never noticed goes on."""
        with _TELLING:
            has_noticed = self.has_seen_interruption or self._sleeper or self.is_task_cancelled
            if self.interruption == "lease lost" and not has_noticed:
                self.interruption = None

    def reset(self) -> None:
        """Prepare for another call after its batch failed."""
        self.stored = self.own_action = None
        if self.interruption == "timed out":
            self.interruption, self.has_seen_interruption, self._sleeper = None, False, None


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
    outcomes: Sequence[Outcome] | None = None  # Those decided so far. None unless it runs.
    unsettled: Sequence[Outcome] = ()  # Those that are still to be stored, once it has ended.
    deadline: float | None = None  # Set while a handler with a timeout is being called.
    cancel_task: Callable[[], object] | None = None
    is_forked: bool = False  # This is its copy in a process that its handler has forked.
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
        try:
            result = context.run(self.handler.call, self.argument)
        except BaseException as error:
            self._leave_handler(error, GeneratorExit)  # That would close the flow that runs it.
            raise
        if self.is_forked:
            exit_forked_child(None)
        if result is not None and isinstance(result, Awaitable):
            return Unawaited(result, context)
        return result

    def _leave_handler(self, error: BaseException, *harmful: type[BaseException]) -> None:
        if self.is_forked:
            exit_forked_child(error)
        if isinstance(error, harmful):
            raise RuntimeError(f"The handler raised {error!r}") from error

    def run_async(self) -> Awaitable[Any]:
        return self.await_handler(lambda: self.handler.call(self.argument))

    async def await_handler(self, start: Callable[[], Awaitable[Any]]) -> Any:
        """In a task of its own, so that cancelling the handler cannot cancel its ack."""
        import asyncio

        async def guarded() -> Any:
            try:
                result = await start()
            except BaseException as error:  # The first two would stop the event loop.
                self._leave_handler(error, SystemExit, KeyboardInterrupt, GeneratorExit)
                raise
            if self.is_forked:
                exit_forked_child(None)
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
        with _TELLING:
            told = [one for one in ([only] if only else self.in_call) if one.interruption is None]
            for attempt in told:
                attempt.interrupt(reason)
            # One message of a batch is no reason to cancel the work on the others.
            all_told = all(attempt.interruption for attempt in self.in_call)
            if told and all_told and (cancel := self.cancel_task):
                for attempt in self.in_call:
                    attempt.is_task_cancelled = True
                cancel()

    def time_out(self, now: float) -> float | None:
        """Tell the call to stop if it is overdue, and then return its deadline."""
        with _TELLING:
            if self.deadline is None or now < self.deadline:
                return None
            self.interrupt("timed out")
            return self.deadline

    def set_deadline(self, deadline: float | None) -> None:
        """Once this returns, the earlier one can no longer stop a batch's next part or a step."""
        with _TELLING:
            self.deadline = deadline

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
            self.set_deadline(outer)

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
        """Whether other messages, or its workflow's next step, must not start while it runs."""
        is_awaited = any(
            one.row.group_key is not None
            or one.row.parent_id
            or (one.replay and one.replay.report.is_mid_step)
            for one in self.attempts
        )
        return is_awaited or self.settings.max_running is not None


def current_delivery() -> Delivery[Any]:
    """The delivery that this thread or task is handling, for tasks and the code they call."""
    job = running_job.get()
    if not isinstance(job, Job) or job.argument is None:
        raise InvalidInput("current_delivery() works only inside a handler or a task.")
    return job.in_call[0].delivery()


def _note_fork() -> None:
    if isinstance(job := running_job.get(), Job):
        job.is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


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
