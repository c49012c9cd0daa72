"""What becomes of a message, given how its handler ended."""

import logging
import time
from contextlib import suppress
from types import AsyncGeneratorType, GeneratorType

from rowq.client.arguments import VersionSkew
from rowq.model.errors import Fail, Retry
from rowq.model.outcome import Outcome
from rowq.model.payload import encode_job_result
from rowq.model.time import SECOND, to_micros
from rowq.worker.attempt import Attempt
from rowq.worker.job import Job

logger = logging.getLogger("rowq.worker")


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


def misfit(job: Job, attempt: Attempt, error: Exception) -> Outcome:
    """Its payload could not be decoded, so the handler has not run. If it only has other arguments,
    another release may run it, so it is retried whatever the backoff makes of such an error."""
    if not isinstance(error, VersionSkew):
        return attempt.failure("fail", error)
    delay = None
    with suppress(Exception):
        delay = _delay(job, attempt, error)
    is_last = not attempt.has_attempts_left() or _has_expired(job, attempt)
    return attempt.failed("retry", error, is_last=is_last, delay=delay)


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
    delay = backoff(job.delivery_of(attempt), error) if asked is None else asked
    return None if delay is None else to_micros(delay, "The delay")


def success(job: Job, attempt: Attempt, result: object) -> list[Outcome]:
    reason = attempt.interruption
    if attempt.stored == "committed":
        return []
    if attempt.kept_outcome is not None and reason != "timed out":
        return [attempt.kept_outcome]
    if attempt.stored:
        # If the handler's own transaction committed, the token is gone and this changes nothing.
        error = "The handler settled it in a transaction that was rolled back"
        return [attempt.retry(error=error)]
    if reason is not None:
        attempt.check_return()
    if result is None:
        return [attempt.outcome("ack")]
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise Fail("The handler returned a generator, whose code has not run. Return a list.")
    return [attempt.outcome("ack", encode_job_result(result, job.handler.result_type()))]
