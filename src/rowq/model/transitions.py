"""How a locked row changes. A transition that ends the message sets a final `state`."""

from rowq.model.backoff import exponential_delay
from rowq.model.outcome import Outcome
from rowq.model.row import BEHIND_KEY, LEASED, ONCE, PERSON, RECEIVER, WORKER, Row
from rowq.model.settings import Settings
from rowq.model.time import SECOND
from rowq.model.trail import record

EXPIRED = "Expired: not finished within its ttl"
CRASHED = "Crashed: its worker died or froze while holding it"
LAPSED = "Lease expired before the message was settled"
SPENT = "Not finished, and at_most_once forbids another run"


def settle(row: Row, outcome: Outcome, settings: Settings) -> None:
    match outcome.action:
        case "ack":
            row.state, row.result = "done", outcome.result
        case "fail":
            record(row, "failed", error=outcome.error, traceback=outcome.traceback)
            row.state = "dead"
        case "retry":
            _retry(row, outcome, settings)
        case "release":
            _release(row, outcome)
        case "cancel":
            cancel(row)
        case "spend":
            row.holder = ONCE
        case "move" if row.cancel_requested:
            cancel(row)
        case "move":
            assert outcome.destination is not None
            move(row, outcome.destination)


def recover(row: Row, settings: Settings) -> None:
    """Account for a lease that ran out, and fence out its holder."""
    if row.holder == WORKER:
        # What was prefetched beside a job that kills its process has made no attempt.
        row.crashes += 1
        record(row, "crashed", error=CRASHED)
        row.attempts = max(row.attempts - 1, 0)
        gives_up = row.crashes >= settings.max_crashes
    elif row.holder == RECEIVER:
        record(row, "lapsed", error=LAPSED)
        gives_up = row.attempts >= (row.max_attempts or settings.max_attempts)
    else:
        record(row, "crashed", error=SPENT)
        gives_up = True
    unhold(row, row.due_at)
    if row.cancel_requested:
        cancel(row)
    elif gives_up:
        row.state = "dead"


def has_lapsed(row: Row) -> bool:
    return row.holder in LEASED and not row.is_running


def reject(row: Row, reason: str) -> None:
    record(row, "failed", error=reason)
    row.state = "dead"


def expire(row: Row) -> None:
    record(row, "expired", error=EXPIRED)
    row.state = "dead"


def cancel(row: Row) -> None:
    record(row, "cancelled")
    row.state = "cancelled"


def move(row: Row, queue: str, event: str = "moved") -> None:
    """Start afresh in another queue, keeping the id and the trail."""
    record(row, event, note=f"from {row.queue} to {queue}")
    place = row.now if row.lease_token is not None else due_or_place(row)
    row.moved_from = row.departed = row.queue
    row.queue = queue
    row.attempts = row.crashes = 0
    row.progress = None
    unhold(row, place)


def dead_letter(row: Row, queue: str) -> None:
    move(row, queue, "dead-lettered")
    row.state, row.due_at, row.expires_at = "ready", row.now, None
    row.cancel_requested = 0  # Or else the first claim there would cancel it unseen.


def unhold(row: Row, due_at: int | None) -> None:
    row.holder = row.holder_name = row.lease_token = None
    row.due_at = row.now if due_at is None else due_at


def park(row: Row, holder: str, name: str | None = None, token: int | None = None) -> None:
    """Take a row out of every claim's sight, remembering its place."""
    row.ready_at, row.due_at = due_or_place(row), None
    row.holder, row.holder_name, row.lease_token = holder, name, token


def set_due(row: Row, due_at: int) -> None:
    if row.due_at is None:
        row.ready_at = due_at
    else:
        row.due_at = due_at


def due_or_place(row: Row) -> int | None:
    return row.ready_at if row.due_at is None else row.due_at


def waits_for_twin(row: Row) -> bool:
    return row.holder == BEHIND_KEY


def _retry(row: Row, outcome: Outcome, settings: Settings) -> None:
    record(row, "failed", error=outcome.error, traceback=outcome.traceback)
    allowed = row.max_attempts or outcome.max_attempts or settings.max_attempts
    if row.cancel_requested:
        cancel(row)
    elif row.attempts >= allowed or row.holder == ONCE:
        row.last_error = row.last_error or f"Gave up after {row.attempts} attempts"
        row.state = "dead"
    elif row.is_expired:
        expire(row)
    elif outcome.delay is None:
        unhold(row, row.now + round(exponential_delay(row.attempts) * SECOND))
    else:
        unhold(row, row.now + outcome.delay)


def _release(row: Row, outcome: Outcome) -> None:
    if row.cancel_requested:
        cancel(row)
        return
    if row.holder == ONCE:
        reject(row, SPENT)
        return
    if row.holder == PERSON:
        record(row, "unassigned" if outcome.at is None else "deferred", note=row.holder_name)
    else:
        row.attempts = max(row.attempts - 1, 0)
    if outcome.at is not None:
        unhold(row, outcome.at)
    else:
        unhold(row, row.now + outcome.delay if outcome.delay else row.ready_at)
