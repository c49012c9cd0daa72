"""One attempt at a workflow: its function runs from the top, and finished steps are looked up.

An attempt often ends in the middle of the function: a step has to wait, or has raised an error that
will be retried. The function must not get past that step, nor handle the error, since it might undo
a step that a later attempt completes. So the reason is noted here, and the function is unwound by
an exception that `except Exception` does not catch. Whatever it does next, the noted reason decides
how the attempt ends, and every further step raises the same exception without running.
"""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from msgspec.structs import replace

from rowq.client import step_calls
from rowq.client.backend import HandlerTransaction, WorkflowStore
from rowq.client.settler import Settler
from rowq.model.draft import Prepared
from rowq.model.errors import (
    CommitInDoubt,
    DatabaseError,
    DatabaseUnavailable,
    Fail,
    InvalidInput,
    LeaseLost,
    StepFailed,
    StepTimeout,
)
from rowq.model.flow import Flow, run, run_async
from rowq.model.limits import brief, check_flag, check_name
from rowq.model.message_log import Subject
from rowq.model.outcome import Outcome
from rowq.model.payload import read_json
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.model.time import SECOND, to_micros
from rowq.model.workflows import (
    FINISHED,
    MAX_STEPS,
    MAX_STORED_BYTES,
    StepKind,
    StoredStep,
    Wait,
    too_much_stored,
)

logger = logging.getLogger("rowq.worker")

T = TypeVar("T")
Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_CALLS_A_FUNCTION = ("run", "transaction")


class Unwinding(BaseException):
    """Ends an attempt at a workflow. Let it pass."""


class Replay:
    def __init__(
        self,
        store: WorkflowStore,
        new_transaction: Callable[[], HandlerTransaction],
        settler: Settler,
        row: Row,
        settings: Settings,
        on_cancel: Callable[[], object],
    ) -> None:
        self._store, self._new_transaction, self._settler = store, new_transaction, settler
        self._row, self._settings, self._on_cancel = row, settings, on_cancel
        self._stored: dict[str, StoredStep] = {}
        self._reached: set[str] = set()
        self._size = 0
        self._awaits_steps = False
        self._current: str | None = None  # The step that has been called and has not returned.
        self._unawaited: Coroutine[Any, Any, Any] | None = None
        self._running: tuple[StoredStep, float] | None = None  # With the time that it began.
        self._error: BaseException | None = None
        self.outcome: Outcome | None = None  # Set if the attempt ends early, and has not failed.

    def load(self) -> Flow[None]:
        self._stored = {step.name: step for step in (yield from self._store.load(self._row))}
        self._size = sum([step.size for step in self._stored.values()])

    def failing_step(self) -> StoredStep | None:
        """The step whose function has raised an error, or has yet to return. It is a copy: after
        a timeout another thread stores it as failed, while the function may still finish it."""
        if (running := self._running) is None:
            return None
        return replace(running[0], took=_micros_since(running[1]))

    # The workflow's function.

    def play(self, body: Callable[[], Any], *, awaits_steps: bool, is_async: bool) -> Any:
        """Unless the job `is_async`, a coroutine is returned as it is, for the worker to close."""
        self._awaits_steps, result = awaits_steps, None
        with self._ending():
            result = body()
            if inspect.isawaitable(result):
                return self._play_async(result) if is_async else result
        return self._result(result)

    async def _play_async(self, body: Awaitable[Any]) -> Any:
        result = None
        with self._ending():
            result = await body
        return self._result(result)

    @contextmanager
    def _ending(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # An error in a `finally` block is a failure, even if the workflow was about to wait.
            is_unwinding = self.outcome is not None and not isinstance(error, Exception)
            if self._error is None and not is_unwinding:
                self._error, self.outcome = error, None

    def _result(self, result: Any) -> Any:
        if self._unawaited is not None:
            self._unawaited.close()
            if self._error is None and self.outcome is None:
                raise _misuse(self._current, "it was never awaited.")
        if self._error is not None:
            raise self._error
        return None if self.outcome else result

    # Its steps.

    def perform(self, name: str, start: Callable[[], Flow[Any]]) -> Any:
        """The step's value, or in an async workflow an awaitable of it."""
        if self._error is not None or self.outcome is not None:
            raise Unwinding
        with self._refusing(name):
            self._admit(name)
        self._current = name
        if not self._awaits_steps:
            return run(self._guarded(name, start))
        self._unawaited = run_async(self._guarded(name, start))
        return self._unawaited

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
        if name in self._reached:
            raise InvalidInput(
                "its name was used before in this workflow. In a loop, add the item to the name."
            )
        if name not in self._stored and len(self._stored) >= MAX_STEPS:
            raise InvalidInput(
                f"a workflow has at most {MAX_STEPS:,} steps. Use steps.gather, or end this "
                "workflow by sending its successor."
            )
        self._reached.add(name)

    def _guarded(self, name: str, start: Callable[[], Flow[T]]) -> Flow[T]:
        """Only the stored failure of this step may reach the workflow's function as an error."""
        self._unawaited = None
        try:
            if self._error is not None or self.outcome is not None:
                raise Unwinding
            return (yield from start())
        except (Unwinding, GeneratorExit):
            raise
        except BaseException as error:
            if isinstance(error, StepFailed) and error.step == name and self._running is None:
                raise
            self._error = self._error or error
            if not isinstance(error, Exception):  # As asyncio's cancellation, which must go on.
                raise
            raise Unwinding from None
        finally:
            self._current = None

    def run(self, name: str, *call: Any) -> Flow[Any]:
        with self._refusing(name):
            results = step_calls.Results(call[0])
        if (stored := self._look_up(name, "run")) is not None:
            return self._replayed(stored, results)
        step, value = yield from self._call_function(name, "run", call, results)
        self._running = None
        with self._storing():
            if (yield from self._store.record(self._row, step)):
                self._on_cancel()
        self._note_stored(step)
        return value

    def transaction(self, name: str, *call: Any) -> Flow[Any]:
        with self._refusing(name):
            results = step_calls.Results(call[0])
        if (stored := self._look_up(name, "transaction")) is not None:
            return self._replayed(stored, results)
        transaction = self._new_transaction()
        with self._storing(DatabaseError):
            conn = yield from transaction.begin()
        try:
            step, value = yield from self._call_function(name, "transaction", call, results, conn)
            checkpoint = self._settler.outcome("checkpoint", step=step)
            with self._storing():
                yield from transaction.commit(self._row.queue, [checkpoint], self._settings)
        except GeneratorExit:
            raise
        except BaseException:
            yield from transaction.abort()
            raise
        self._running = None
        self._note_stored(step)
        return value

    def call(self, name: str, draft: object, timeout: object) -> Flow[Any]:
        return step_calls.answers_of_children(
            (yield from self._wait(name, "call", timeout, [draft]))
        )[0]

    def gather(self, name: str, drafts: object, timeout: object, tolerant: bool) -> Flow[list[Any]]:
        with self._refusing(name):
            check_flag(tolerant, "return_exceptions")
        answers = step_calls.answers_of_children(
            (yield from self._wait(name, "gather", timeout, drafts, tolerant))
        )
        for answer in () if tolerant else answers:  # It may have finished under other code.
            if isinstance(answer, StepFailed):
                raise answer
        return answers

    def sleep(self, name: str, duration: object) -> Flow[None]:
        with self._refusing(name):
            to_micros(duration, "duration")
        yield from self._wait(name, "sleep", duration)

    def wait_for(self, name: str, timeout: object) -> Flow[Any]:
        return read_json((yield from self._wait(name, "wait_for", timeout)).result or "null")

    def _look_up(self, name: str, kind: StepKind) -> StoredStep | None:
        """The step, if it has finished. Otherwise it may now run."""
        stored = self._stored.get(name)
        if stored and kind != stored.kind and not {kind, stored.kind} <= {*_CALLS_A_FUNCTION}:
            self._refuse(
                name, f"it was stored as {stored.kind}, and is now {kind}. Give it a new name."
            )
        if stored is not None and stored.state in FINISHED:
            return _succeeded(stored)
        self._settler.check()
        return None

    def _replayed(self, step: StoredStep, results: step_calls.Results) -> Any:
        try:
            return results.decode(step.result)
        except InvalidInput as error:  # It is retried, since another release may be able to.
            raise InvalidInput(f"Step {step.name!r} was stored by other code: {error}") from None

    def _call_function(
        self, name: str, kind: StepKind, call: Call, results: step_calls.Results, *conn: Any
    ) -> Flow[tuple[StoredStep, Any]]:
        step, began = StoredStep(name, self._position(name), kind, "done"), time.monotonic()
        self._running = (step, began)
        try:
            result = yield from step_calls.call_step(
                *call, *conn, host=self._settler.address.database.host
            )
        except step_calls.NotAwaited as error:
            self._refuse(name, str(error))
        if self._error is not None:  # It called a step, and swallowed the refusal.
            raise Unwinding
        self._settler.check(only_if_seen=True)  # Then it may have returned with half its work done.
        with self._refusing(name):
            step.result = results.encode(result)
            value = results.decode(step.result)
            if self._size + step.size > MAX_STORED_BYTES:
                raise InvalidInput(too_much_stored())
        step.took = _micros_since(began)
        return step, value

    def _wait(
        self,
        name: str,
        kind: StepKind,
        timeout: object,
        drafts: object = (),
        tolerant: bool = False,
    ) -> Flow[StoredStep]:
        if (stored := self._look_up(name, kind)) is not None:
            return stored
        prepared: Sequence[Prepared] = ()
        with self._refusing(name):
            span = None if timeout is None else to_micros(timeout, "timeout")
            if name not in self._stored or self._stored[name].state != "waiting":
                prepared = step_calls.prepare_children(
                    step_calls.list_drafts(drafts), self._row.queue
                )
            room = MAX_STORED_BYTES - self._size
            wait = Wait(name, self._position(name), kind, span, room, tolerant)
            with self._storing():
                step = yield from self._store.advance(self._row, wait, prepared)
        self._settler.has_dependents = True
        if step.state == "waiting":
            self.outcome = self._settler.outcome("suspend", step=step)
            raise Unwinding
        self._note_stored(step)
        return _succeeded(step)

    def _position(self, name: str) -> int:
        return self._stored[name].position if name in self._stored else len(self._stored)

    def _note_stored(self, step: StoredStep) -> None:
        self._stored[step.name] = step
        self._size += step.size
        self._row.attempts, self._row.crashes = 1, 0
        self._settler.has_dependents = True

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
    def _refusing(self, name: str) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            self._refuse(name, str(error))

    def _refuse(self, name: str, reason: str) -> NoReturn:
        """A mistake in the workflow's code. No retry could help, so it is dead at once."""
        self._running, self._error = None, self._error or _misuse(name, reason)
        raise Unwinding from None


def _micros_since(began: float) -> int:
    return round((time.monotonic() - began) * SECOND)


def _misuse(name: object, reason: str) -> Fail:
    shown = repr(name) if isinstance(name, str) and len(name) <= 128 else brief(name)
    return Fail(f"Step {shown}: {reason}")


def _succeeded(step: StoredStep) -> StoredStep:
    if step.state != "done":
        kind = StepTimeout if step.state == "timed out" else StepFailed
        raise kind(step.name, step.error or "")
    return step
