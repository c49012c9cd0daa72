"""Runs one job under its guarantee, and turns its return or its exception into outcomes.

A job can hold several messages of one group, which must stay in order. When one of them goes back
to the queue, the store returns the later ones with it. A batch that fails is called again in parts,
so those must also be kept out of the calls that are still to come.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from types import AsyncGeneratorType, GeneratorType

from rowq.client.application import Middleware
from rowq.client.backend import HandlerTransaction, WorkerBackend
from rowq.client.delivery import Delivery
from rowq.client.replay import Replay
from rowq.client.settler import in_transaction, repeat_lasting_writes, running_job
from rowq.client.task import VersionSkew
from rowq.model.errors import (
    CommitInDoubt,
    DatabaseError,
    DatabaseUnavailable,
    Fail,
    Interrupted,
    InvalidInput,
    LeaseLost,
    Retry,
)
from rowq.model.flow import Flow
from rowq.model.outcome import RETURNING, Outcome
from rowq.model.payload import encode_job_result
from rowq.model.row import ONCE
from rowq.model.time import SECOND, to_micros
from rowq.worker.calling import Submit, call_within, finish
from rowq.worker.job import Attempt, Job, Unawaited, prepare_logging

logger = logging.getLogger("rowq.worker")

_COMMITTING = ("ack", "move")  # The outcomes that a handler's writes commit with.


class _WrongResults(Fail):
    """The handler's fault and no message's, so running the batch in parts would not help."""


class Executor:
    def __init__(
        self,
        backend: WorkerBackend,
        middleware: Sequence[Middleware],
        new_transaction: Callable[[], HandlerTransaction],
        submit: Submit,
        on_error: Callable[[BaseException], object] | None = None,
    ) -> None:
        self._backend, self._middleware, self._submit = backend, middleware, submit
        self._new_transaction, self._on_error = new_transaction, on_error
        prepare_logging()

    def execute(self, job: Job) -> Flow[list[Outcome]]:
        """Returns the outcomes that are still to be settled."""
        outcomes: list[Outcome] = []
        handler, parts, job.outcomes = job.handler, [job.attempts], outcomes
        token = running_job.set(job)
        try:
            if handler.guarantee == "at_most_once":
                parts = [(yield from self._spend(job, outcomes))]
            while parts and not job.is_abandoned:
                job.in_call = parts.pop()
                for attempt in job.in_call:
                    if (instead := _get_ready(job, attempt)) is not None:
                        outcomes += instead
                        job.in_call = [other for other in job.in_call if other is not attempt]
                if handler.group_runs:
                    outcomes += _release_behind_returned_members(job, outcomes)
                if not job.in_call:
                    continue
                try:
                    if handler.guarantee == "exactly_once":
                        outcomes += yield from self._call_in_transaction(job)
                    elif handler.is_workflow:
                        outcomes += yield from self._replay(job)
                    else:
                        outcomes += yield from self._call(job)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    on_main_thread = threading.current_thread() is threading.main_thread()
                    if isinstance(error, KeyboardInterrupt) and on_main_thread:
                        raise
                    parts += self._after_failure(job, error, outcomes)
            if job.to_repeat:
                try:
                    yield from repeat_lasting_writes()
                except DatabaseError as error:
                    logger.warning("A pause that %s set may be lost: %s", handler.name, error)
        finally:
            running_job.reset(token)
            job.argument = ()  # Each of these may refer back to the job.
            for attempt in job.attempts:
                attempt.given = attempt.replay = None
        if handler.guarantee == "at_most_once":
            # Messages that its handler never got may still run.
            uncalled = {one.id for one in job.attempts if one.called_at is None}
            for outcome in outcomes:
                outcome.is_unstarted = outcome.id in uncalled
        return outcomes

    def _after_failure(
        self, job: Job, error: BaseException, outcomes: list[Outcome]
    ) -> list[list[Attempt]]:
        """Returns the parts to call again, last first. A batch is halved until the bad message is
        alone, and only that one spends an attempt."""
        handler, attempts = job.handler, job.in_call
        is_final = isinstance(error, _WrongResults) or handler.guarantee == "at_most_once"
        if len(attempts) == 1 or is_final:
            failures = [one for attempt in attempts for one in failure(job, attempt, error)]
            outcomes += failures
            # A step's last error is for its workflow to handle.
            if self._on_error is not None and not any(one.step for one in failures):
                self._on_error(error)
            return []
        unsettled = [attempt for attempt in attempts if attempt.stored != "committed"]
        for attempt in unsettled:
            attempt.reset()
        half = (len(unsettled) + 1) // 2
        return [unsettled[half:], unsettled[:half]]

    def _spend(self, job: Job, outcomes: list[Outcome]) -> Flow[list[Attempt]]:
        """Commit that the messages will never run again, unless their claim has done so."""
        attempts = job.attempts
        try:
            spending = [one.outcome("spend") for one in attempts if one.row.holder != ONCE]
            lost = yield from self._backend.settle(job.queue, spending)
        except DatabaseError:
            outcomes += [attempt.outcome("release") for attempt in attempts]
            return []
        return [attempt for attempt in attempts if (attempt.id, attempt.token) not in lost]

    def _call_in_transaction(self, job: Job) -> Flow[list[Outcome]]:
        transaction, attempts = self._new_transaction(), job.in_call
        try:
            conn = yield from transaction.begin()
        except DatabaseError as error:  # The handler has not run, so no attempt is spent.
            logger.warning("No transaction could be opened for %s: %s", job.handler.name, error)
            return [attempt.outcome("release", delay=SECOND) for attempt in attempts]
        try:
            if all(attempt.read_interruption() for attempt in attempts):  # While it waited.
                raise Interrupted(attempts[0].interruption)
            for attempt in attempts:
                attempt.conn = conn
            in_transaction.update(attempts)
            outcomes = yield from self._call(job)
            if any(outcome.action not in _COMMITTING for outcome in outcomes):
                raise Interrupted("settled by its handler")
            return (yield from _commit(transaction, job, outcomes))
        except GeneratorExit:
            raise
        except BaseException:
            for attempt in attempts:
                if attempt.kept_outcome and attempt.kept_outcome.action in _COMMITTING:
                    attempt.kept_outcome = None
            yield from transaction.abort()
            raise
        finally:
            in_transaction.difference_update(attempts)
            for attempt in attempts:
                attempt.conn = None

    def _replay(self, job: Job) -> Flow[list[Outcome]]:
        [attempt] = job.in_call
        store = self._backend.workflows(job.queue)
        replay = Replay(store, self._new_transaction, attempt, attempt.row, job)
        try:
            yield from replay.load()
        except (DatabaseUnavailable, CommitInDoubt, LeaseLost) as error:  # No attempt is spent.
            logger.warning("The steps of %s could not be read: %s", job.handler.name, error)
            return [attempt.outcome("release", delay=SECOND)]
        attempt.replay = replay
        outcomes = yield from self._call(job)
        if self._on_error and replay.outcome and replay.outcome.action == "diverge":
            self._on_error(InvalidInput(replay.outcome.error))
        return outcomes if replay.outcome is None else [replay.outcome]

    def _call(self, job: Job) -> Flow[list[Outcome]]:
        handler, attempts = job.handler, job.in_call
        job.argument = list(map(Attempt.delivery, attempts)) if handler.batch else attempts[0].given
        if handler.timeout is not None:
            job.deadline = time.monotonic() + handler.timeout
        now = time.perf_counter_ns()
        for attempt in attempts:
            attempt.called_at = now
        try:
            if self._middleware:
                result = yield from call_within(job, self._middleware, self._submit)
            elif type(result := (yield job)) is Unawaited:
                result = finish(job, result, self._submit)
        finally:
            if job.deadline is not None:
                job.set_deadline(None)
        return _batch_success(job, result) if handler.batch else _success(job, attempts[0], result)


def _get_ready(job: Job, attempt: Attempt) -> list[Outcome] | None:
    """Make its delivery for the handler's next call, or else return what becomes of it instead."""
    row, decode = attempt.row, job.handler.decode
    try:
        if (reason := row.decode()) is not None:
            return [attempt.failure("fail", reason)]
    except MemoryError:  # Later, or in another process, there may be room.
        reason = "MemoryError: the worker ran out of memory while it decoded the message"
        return [attempt.failed("retry", reason, is_last=not attempt.has_attempts_left())]
    attempt.given = given = Delivery(row, row.value, attempt)
    if row.payload is not None:
        row.value = None
    elif job.handler.batch:  # A failed call may change it, and an attached row has no other copy.
        given.payload = deepcopy(row.value)
    try:
        if decode is not None:
            given.payload = decode(given.payload)
    except VersionSkew as error:  # Another release may run it, whatever the backoff makes of this.
        delay = None
        with suppress(Exception):
            delay = _delay(job, attempt, error)
        is_last = not attempt.has_attempts_left() or _has_expired(job, attempt)
        return [attempt.failed("retry", error, is_last=is_last, delay=delay)]
    except Exception as error:
        return [attempt.failure("fail", error)]
    # It may have been settled in an earlier call, or told to stop meanwhile.
    if attempt.kept_outcome or (attempt.interruption and attempt.read_interruption()):
        return failure(job, attempt, Interrupted(attempt.interruption))
    return None


def _batch_success(job: Job, results: object) -> list[Outcome]:
    attempts = job.in_call
    if results is None:
        results = [None] * len(attempts)
    elif not isinstance(results, list) or len(results) != len(attempts):
        raise _WrongResults(
            "A batch handler returns None, or a list with a result for each delivery."
        )
    return [one for pair in zip(attempts, results, strict=True) for one in _success(job, *pair)]


def _commit(transaction: HandlerTransaction, job: Job, acks: list[Outcome]) -> Flow[list[Outcome]]:
    try:
        yield from transaction.commit(job.queue, acks, job.settings)
    except CommitInDoubt:
        yield from transaction.abort()
    else:
        return []
    error = "The connection broke during COMMIT"
    logger.warning("%s; %s runs again only if that failed.", error, job.handler.name)
    for attempt in job.in_call:
        attempt.settles_itself = True
    # If the commit went through, the tokens are gone and these change nothing.
    return [attempt.retry(error=error, delay=0) for attempt in job.in_call]


def _release_behind_returned_members(job: Job, outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Take those messages out of the job's next call, and return their outcomes."""
    returned = {outcome.id for outcome in outcomes if outcome.action in RETURNING}
    broken: set[str | None] = set()
    behind: set[Attempt] = set()
    for attempt in job.attempts:  # Each run is in its order.
        if (group := attempt.row.group_key) in broken:
            behind.add(attempt)
        elif group is not None and (attempt.id in returned or attempt.own_action in RETURNING):
            broken.add(group)
    releases = [attempt.outcome("release") for attempt in job.in_call if attempt in behind]
    job.in_call = [attempt for attempt in job.in_call if attempt not in behind]
    return releases


def failure(job: Job, attempt: Attempt, error: BaseException) -> list[Outcome]:
    reason, handler = attempt.interruption, job.handler
    if reason is not None and job.end_programs is not None:  # Before its message can run again.
        job.end_programs()
    if attempt.stored == "committed":
        return []
    if reason == "lease lost":  # If nobody has taken it after all, this spares it a crash.
        return [attempt.outcome("release")]
    if attempt.kept_outcome is not None:
        return [attempt.kept_outcome]
    if reason == "cancelled":
        return [attempt.outcome("cancel")]
    if reason == "shutting down":
        return [attempt.outcome("release")]
    if reason == "timed out":
        if attempt.replay and attempt.replay.outcome:  # It got to a stop of its own.
            return [attempt.replay.outcome]
        limits = (handler.timeout, attempt.replay.options.timeout if attempt.replay else None)
        seconds = min(filter(None, limits), default=0)
        overdue = TimeoutError(f"{handler.name} ran for more than {seconds:g} s")
        error = overdue.with_traceback(error.__traceback__)
    delay, step = None, attempt.replay and attempt.replay.failing_step()
    try:
        if (delay := _delay(job, attempt, error)) is None:
            return [attempt.step_failed(step, error) if step else attempt.failure("fail", error)]
    except Exception:
        logger.warning(
            "The backoff of %s failed, so the default is used.", handler.name, exc_info=True
        )
    if step and not attempt.has_attempts_left():
        return [attempt.step_failed(step, error)]
    is_last = attempt.is_last_attempt(attempt.row) or _has_expired(job, attempt)
    return [attempt.failed("retry", error, is_last=is_last, delay=delay)]


def _has_expired(job: Job, attempt: Attempt) -> bool:
    row, since_claim = attempt.row, time.monotonic() - job.claimed_at
    if attempt.replay:  # A workflow goes on to its cleanup.
        return False
    return row.expires_at is not None and row.expires_at <= row.now + since_claim * SECOND


def _delay(job: Job, attempt: Attempt, error: BaseException) -> int | None:
    if isinstance(error, Fail):
        return None
    asked = error.delay if isinstance(error, Retry) else None
    backoff = (attempt.replay and attempt.replay.options.backoff) or job.handler.backoff
    delay = backoff(attempt.delivery(), error) if asked is None else asked
    return None if delay is None else to_micros(delay, "The delay")


def _success(job: Job, attempt: Attempt, result: object) -> list[Outcome]:
    if attempt.stored:
        # If the handler's own transaction committed, the token is gone and this changes nothing.
        error = "The handler settled it in a transaction that was rolled back"
        return [] if attempt.stored == "committed" else [attempt.retry(error=error)]
    if attempt.kept_outcome and attempt.interruption != "timed out":
        return [attempt.kept_outcome]
    if attempt.interruption:
        attempt.check_return()
    if result is None:
        return [attempt.outcome("ack")]
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise Fail("The handler returned a generator, whose code has not run. Return a list.")
    return [attempt.outcome("ack", encode_job_result(result, job.handler.result_type()))]
