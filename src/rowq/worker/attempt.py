"""One message in a worker's hands, from its claim until it is settled."""

import copy
import logging
import threading
from time import perf_counter_ns
from typing import Any, Literal

from msgspec.structs import replace

from rowq.client.application import Handler
from rowq.client.delivery import Delivery
from rowq.client.replay import Replay
from rowq.client.settler import Interruption, Settler
from rowq.model.errors import Interrupted, InvalidInput, Retry
from rowq.model.message_log import Subject, fate
from rowq.model.outcome import Action, Outcome, describe
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.model.workflows import StoredStep

logger = logging.getLogger("rowq.worker")

_TELLING = threading.Lock()  # An interruption is either seen or withdrawn, never both.


class Attempt(Settler, gc=False):
    row: Row
    payload: Any  # As the handler gets it, once it has been read.
    handler: Handler
    settings: Settings  # The queue's, as of the claim.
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
        return Delivery(self.row, self.payload, self)

    def late_delivery(self) -> Delivery[Any]:
        """For code that outlives its handler. The payload has been dropped, so it is read again."""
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
            text, level = f"and {fate(self.settings.dead_letter)}", logging.ERROR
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
        if self.interruption == "lease lost" and not (self._sleeper or self.is_task_cancelled):
            with _TELLING:
                if not self.has_seen_interruption:
                    self.interruption = None

    def read_payload(self) -> Outcome | None:
        """Decode it for the handler, or else return what becomes of the message."""
        try:
            reason = self.row.decode()
        except MemoryError:  # Later, or in another process, there may be room.
            reason = "MemoryError: the worker ran out of memory while it decoded the message"
            return self.failed("retry", reason, is_last=not self.has_attempts_left())
        self.payload = self.row.value
        return None if reason is None else self.failure("fail", reason)

    def keep_payload(self) -> None:
        """An attached row has no text to decode again, so a copy is kept from the handler."""
        if self.row.payload is None:
            self.row.value = copy.deepcopy(self.row.value)

    def reset(self) -> None:
        """Prepare for another call after its batch failed. That may have changed the payload."""
        self.row.decode()
        self.payload, self.stored, self.own_action = self.row.value, None, None
        self.keep_payload()
        if self.interruption == "timed out":
            self.interruption, self.has_seen_interruption, self._sleeper = None, False, None
