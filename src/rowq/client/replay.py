"""One attempt at a workflow: its function runs from the top, and finished steps are looked up.

An attempt often ends in the middle of the function: a step has to wait, or has raised an error that
will be retried. The function must not get past that step, nor handle the error, since it might undo
a step that a later attempt completes. So the reason is noted here, and the function is unwound by
an exception that `except Exception` does not catch. Whatever it does next, the noted reason decides
how the attempt ends, and every further step raises the same exception without running.

A cancel is different: the function must see it, once, and at the same step in every replay. So it
is stored as the answer of one step, which is never one that may have had its effect already.
"""

import inspect
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeVar

from msgspec.structs import replace

from rowq.client import step_calls
from rowq.client.backend import HandlerTransaction
from rowq.client.settler import RunningJob, Settler
from rowq.client.step_calls import Surroundings
from rowq.client.step_history import History, WorkflowStore
from rowq.model.error_text import Subject
from rowq.model.errors import (
    Cancelled,
    CommitInDoubt,
    DatabaseError,
    DatabaseUnavailable,
    Fail,
    InvalidInput,
    LeaseLost,
    StepFailed,
    TooLarge,
)
from rowq.model.flow import Flow, run, run_async
from rowq.model.limits import brief, check_flag, check_name
from rowq.model.outcome import Backoff, Outcome
from rowq.model.payload import RefusedResult, decode_result, encode_refused, encode_result
from rowq.model.row import Row
from rowq.model.time import SECOND, to_micros
from rowq.model.workflows import (
    DIVERGED,
    FINISHED,
    FORCE,
    MAX_STORED_BYTES,
    StepKind,
    StoredStep,
    Wait,
    too_much_stored,
)

logger = logging.getLogger("rowq.worker")

T = TypeVar("T")
Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class Unwinding(BaseException):
    """Ends an attempt at a workflow. Let it pass."""


@dataclass
class StepOptions:
    """Where one is None, the workflow's own applies."""

    max_attempts: int | None = None
    backoff: Backoff | None = None
    timeout: float | None = None


_NO_OPTIONS = StepOptions()


class Replay:
    """`History` (step_history.py) knows the stored steps, and whether this code fits them."""

    def __init__(
        self,
        store: WorkflowStore,
        new_transaction: Callable[[], HandlerTransaction],
        settler: Settler,
        row: Row,
        job: RunningJob,
    ) -> None:
        self._store, self._new_transaction, self._settler = store, new_transaction, settler
        self._row, self._job, self._history = row, job, History(row)
        self._awaits_steps = False
        self._stop = 0  # Why the current step is to raise Cancelled.
        self._current: str | None = None  # The step that has been called and has not returned.
        self._unawaited: Coroutine[Any, Any, Any] | None = None
        self._running: tuple[StoredStep, float] | None = None  # With the time that it began.
        self._error: BaseException | None = None
        self.options = _NO_OPTIONS  # Those of the step whose function is running, or has failed.
        self.report = self._history.report
        self.outcome: Outcome | None = None  # Set if the attempt ends early, and has not failed.

    def load(self) -> Flow[None]:
        for step in (yield from self._store.load(self._row)):
            self._history.add(step, is_reached=False)
        self._settler.has_dependents = True

    def failing_step(self) -> StoredStep | None:
        """The step whose function has raised an error, or has yet to return. It is a copy: after
        a timeout another thread stores it as failed, while the function may still finish it."""
        if (running := self._running) is None:
            return None
        return replace(running[0], took=_micros_since(running[1]))

    # The workflow's function.

    def play(self, body: Callable[[], Any], *, awaits_steps: bool, is_async: bool) -> Any:
        """Unless the job `is_async`, a coroutine is returned as it is, for the worker to close."""
        self._awaits_steps = awaits_steps
        self._surroundings = Surroundings(None if awaits_steps else self._host())
        result = ended_by = None
        try:
            result = body()
        except BaseException as error:
            ended_by = error
        if inspect.isawaitable(result):
            return self._play_async(result) if is_async else result
        return self._end(result, ended_by)

    async def _play_async(self, body: Awaitable[Any]) -> Any:
        self._surroundings = Surroundings(None, body)
        result = ended_by = None
        try:
            result = await body
        except BaseException as error:
            ended_by = error
        return self._end(result, ended_by)

    def _end(self, result: Any, ended_by: BaseException | None) -> Any:
        # Another library's timeout has cancelled a step, and would do so in every attempt.
        is_swallowed = step_calls.is_task_cancellation(self._error) and ended_by is not self._error
        if is_swallowed and self._settler.read_interruption() is None:
            name = self._running[0].name if self._running else self._last_called
            self._running, self._error = None, _misuse(name, Surroundings.TIMEOUT)
        # An error in a `finally` block is a failure, even if the workflow was about to wait.
        is_unwinding = self.outcome is not None and not isinstance(ended_by, Exception)
        if self._error is None and not is_unwinding:
            self._judge_own_ending(ended_by)
        if self._unawaited is not None:
            self._unawaited.close()
            if self._error is None:
                self.outcome = None
                raise _misuse(self._current, "it was never awaited.")
        if self._error is not None:
            raise self._error
        return None if self.outcome else result

    def _judge_own_ending(self, ended_by: BaseException | None) -> None:
        self.report.may_reopen, self.outcome = self.outcome is None, None
        is_early = isinstance(ended_by, StepFailed | Cancelled)
        if (is_early or ended_by is None) and (how := self._history.reach_end(is_early)):
            self._note_divergence(how)
        elif isinstance(ended_by, Cancelled) or (ended_by is None and self._history.is_interrupted):
            self.outcome = self._settler.outcome("cancel")
        else:
            self._error = ended_by

    # Its steps.

    def changed(self, name: str, step: str | None) -> bool:
        self._unwind_if_ended()
        with self.refusing(name):
            marker = f"changed: {check_name(name, 'its name', 100)}"
            first = None if step is None else check_name(step, "step")
            return self._history.changed(marker, first, self._admit)

    def perform(
        self, name: str, start: Callable[[], Flow[Any]], *, may_be_cleanup: bool = True
    ) -> Any:
        """The step's value, or in an async workflow an awaitable of it."""
        self._unwind_if_ended()
        with self.refusing(name):
            self._admit(name)
        self._current = self._last_called = name
        self._stop = 0 if self._history.is_interrupted else self.report.cancel_requested
        if self._stop and may_be_cleanup and not self._history.finished(name):
            is_cleanup = self._surroundings.is_cleaning_up(sys._getframe(1))  # noqa: SLF001
            self._stop = 0 if is_cleanup else self._stop
        if not self._awaits_steps:
            return run(self._guarded(name, start))
        self._unawaited = run_async(self._guarded(name, start))
        return self._unawaited

    def _unwind_if_ended(self) -> None:
        if self._error is not None or self.outcome is not None:
            raise Unwinding

    def _admit(self, name: str) -> None:
        check_name(name, "its name")
        if self._unawaited is not None:
            raise InvalidInput(
                f"it was called before step {brief(self._current)} was awaited. Steps run one at a "
                "time: await each, and use steps.gather for work in parallel."
            )
        if self._current is not None:
            raise InvalidInput(
                f"it was called inside step {brief(self._current)}, or beside it. Call steps one "
                "at a time, from the workflow's own function."
            )
        self._history.admit(name)

    def _guarded(self, name: str, start: Callable[[], Flow[T]]) -> Flow[T]:
        """Only the stored failure of this step may reach the workflow's function as an error."""
        self._unawaited = None
        try:
            self._unwind_if_ended()
            return (yield from start())
        except (Unwinding, GeneratorExit):
            raise
        except BaseException as error:
            is_own = isinstance(error, StepFailed | Cancelled) and error.step == name
            if is_own and self._running is None:
                raise
            self._error = self._error or error
            if not isinstance(error, Exception):  # As asyncio's cancellation, which must go on.
                raise
            raise Unwinding from None
        finally:
            self._current = None

    def run(self, name: str, kind: StepKind, options: StepOptions, call: Call) -> Flow[Any]:
        with self.refusing(name):
            expected = step_calls.result_type(call[0])
        stored = yield from self._look_up(name, kind)
        if stored is None and self._stop and not (kind == "run" and self._history.is_in_doubt()):
            stored = yield from self._advance(name, kind)
        if stored is None:
            calling = partial(self._call_function, name, kind, options, call, expected)
            if kind == "run":
                self.report.is_mid_step = True
                stored = yield from calling()
                self._running, self.options = None, _NO_OPTIONS
                yield from self._record(stored)
                self.report.is_mid_step = False
            else:
                stored = yield from self._in_transaction(calling)
            self._note_finished(stored)
            if self._job.has_timed_out:  # It finished all the same, so the next starts afresh.
                self.outcome = self._settler.outcome("release")
                raise Unwinding
        step_calls.raise_failure(stored)
        return self._decoded(name, partial(decode_result, stored.result, expected, "its result"))

    def gather(
        self, name: str, kind: StepKind, drafts: object, timeout: object, tolerant: bool
    ) -> Flow[Any]:
        with self.refusing(name):
            check_flag(tolerant, "return_exceptions")
        step = yield from self._look_up(name, kind)
        with self.refusing(name):
            listed = step_calls.list_drafts(drafts)
        step = step or (yield from self._advance(name, kind, timeout, listed, tolerant))
        answers = self._decoded(name, partial(step_calls.answers_of_children, step, listed))
        step_calls.raise_failure(step, answers)
        for child, answer in () if tolerant else zip(step.children, answers, strict=True):
            if child.state == "deleted":  # As a StepFailed, it would contradict earlier replays.
                self.refuse(name, f"the result of message {child.id} was erased with its tenant.")
            if isinstance(answer, StepFailed):  # It may have finished under other code.
                raise answer
        return answers[0] if kind == "call" else answers

    def wait(self, name: str, kind: StepKind, timeout: object, signal: str | None) -> Flow[Any]:
        with self.refusing(name):
            if kind == "sleep":
                to_micros(timeout, "duration")
            else:
                check_name(signal, "signal")
        step = yield from self._look_up(name, kind)
        step = step or (yield from self._advance(name, kind, timeout, signal=signal))
        step_calls.raise_failure(step)
        return decode_result(step.result)

    def refuse(self, name: str, reason: str) -> NoReturn:
        """A mistake in the workflow's code. No retry could help, so it is dead at once."""
        self._running, self._error = None, self._error or _misuse(name, reason)
        raise Unwinding from None

    def _look_up(self, name: str, kind: StepKind) -> Flow[StoredStep | None]:
        """The step, if it has finished. Otherwise it may now run."""
        history = self._history
        if how := history.reach(name, kind):
            self._diverge(how)
        if step := history.finished(name):
            return step
        self._settler.check()
        with self.refusing(name):
            yield from self._surroundings.check()
        while history.unstored_changes:
            marker = history.unstored_changes.pop(0)
            mark = StoredStep(marker, history.next_position, "changed", "done")
            mark.result = encode_result(name)  # The step that it leads to.
            yield from self._record(mark)
            history.add(mark)
        return None

    def _in_transaction(self, calling: Callable[[Any], Flow[StoredStep]]) -> Flow[StoredStep]:
        transaction = self._new_transaction()
        with self._storing(DatabaseError):
            conn = yield from transaction.begin()
        try:
            step = yield from calling(conn)
            checkpoint = self._settler.outcome("checkpoint", step=step)
            with self._storing():
                yield from transaction.commit(self._row.queue, [checkpoint], self._job.settings)
        except GeneratorExit:
            raise
        except BaseException:
            yield from transaction.abort()
            raise
        self._running, self.options = None, _NO_OPTIONS
        return step

    def _call_function(
        self, name: str, kind: StepKind, options: StepOptions, call: Call, expected: Any, *conn: Any
    ) -> Flow[StoredStep]:
        step, began = StoredStep(name, self._history.next_position, kind, "done"), time.monotonic()
        self._running, self.options = (step, began), options
        limit = self._job.time_limit(options.timeout) if options.timeout else nullcontext()
        try:
            with limit, self._store.running(self._row, step):
                result = yield from step_calls.call_step(*call, *conn, host=self._host())
        except step_calls.NotAwaited as error:
            self.refuse(name, str(error))
        if self._error is not None:  # It called a step, and swallowed the refusal.
            raise Unwinding
        self._settler.check(only_if_seen=True)  # Then it may have returned with half its work done.
        try:
            step.result = encode_result(result, expected, "The result", is_strict=True)
            if self._history.size + step.size > MAX_STORED_BYTES:
                raise TooLarge(too_much_stored())
        except InvalidInput as error:
            if kind == "transaction":  # Its writes roll back, so it may run again.
                self.refuse(name, str(error))
            step.result = encode_refused(result, expected, error)
        step.took = _micros_since(began)
        return step

    def _record(self, step: StoredStep) -> Flow[None]:
        with self._storing():
            if cancel_requested := (yield from self._store.record(self._row, step)):
                self.report.cancel_requested = cancel_requested

    def _advance(
        self,
        name: str,
        kind: StepKind,
        timeout: object = None,
        drafts: list[object] | None = None,
        tolerant: bool = False,
        signal: str | None = None,
    ) -> Flow[StoredStep]:
        stored, room = self._history.steps.get(name), MAX_STORED_BYTES - self._history.size
        has_sent = stored is not None and stored.state in ("waiting", "stopping")
        position = stored.position if stored else self._history.next_position
        with self.refusing(name):
            span = None if timeout is None else to_micros(timeout, "timeout")
            unsent = [] if has_sent or self._stop else drafts or []
            children = step_calls.prepare_children(unsent, self._row.queue)
            wait = Wait(name, position, kind, span, room, tolerant, signal, self._stop)
            with self._storing():
                step = yield from self._store.advance(self._row, wait, children)
        if step.state not in FINISHED:
            self.outcome = self._settler.outcome("suspend", step=step)
            raise Unwinding
        self._note_finished(step)
        return step

    def _note_finished(self, step: StoredStep) -> None:
        if self.report.cancel_requested == FORCE:
            self._job.interrupt("cancelled")
        self._history.note_finished(step)

    # Code that does not fit the stored steps.

    def _decoded(self, name: str, decode: Callable[[], T]) -> T:
        try:
            return decode()
        except RefusedResult as error:  # Not a StepFailed, or work that is done might be undone.
            self.refuse(name, str(error))
        except InvalidInput as error:
            self._diverge(f"cannot read what step {name!r} stored ({error})")

    def _diverge(self, how: str) -> NoReturn:
        self._note_divergence(how)
        raise Unwinding from None

    def _note_divergence(self, how: str) -> None:
        text = (
            f"{DIVERGED} this code {how}. The run waits for a worker whose code fits. Finish the "
            "deploy, or keep the old steps for such runs with steps.changed."
        )
        if text != self._row.last_error:
            Subject.of(self._row).log(logger, logging.WARNING, "was not run. %s", text)
        self.outcome = self._settler.outcome("diverge", error=text)

    @contextmanager
    def _storing(self, trouble: type[DatabaseError] = DatabaseUnavailable) -> Iterator[None]:
        """Trouble that is not the workflow's spends no attempt. The next replay finds out whether
        the write happened."""
        try:
            yield
        except (LeaseLost, CommitInDoubt, trouble) as error:
            text = "could not store step %r, and will be replayed: %s"
            Subject.of(self._row).log(logger, logging.WARNING, text, self._current, str(error))
            delay = 0 if isinstance(error, LeaseLost | CommitInDoubt) else SECOND
            self._running, self.outcome = None, self._settler.outcome("release", delay=delay)
            raise Unwinding from None

    @contextmanager
    def refusing(self, name: str) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            self.refuse(name, str(error))

    def _host(self) -> Any:
        return self._settler.address.database.host


def _micros_since(began: float) -> int:
    return round((time.monotonic() - began) * SECOND)


def _misuse(name: object, reason: str) -> Fail:
    shown = repr(name) if isinstance(name, str) and len(name) <= 128 else brief(name)
    return Fail(f"Step {shown}: {reason}")
