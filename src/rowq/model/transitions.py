"""Every way in which a message's state changes, as a change to a row that is locked.

Nothing here is stored yet: store/messages/ending.py writes the rows afterwards. A transition that
ends the message sets a final `state`. docs/architecture.md has the diagram.
"""

from collections.abc import Iterable

from rowq.model import people, workflows
from rowq.model.claims import Claim
from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput
from rowq.model.outcome import Outcome, exponential_delay
from rowq.model.row import (
    BEHIND_GROUP,
    BEHIND_KEY,
    ONCE,
    PERSON,
    RECEIVER,
    STEP,
    STREAM,
    TRIAL,
    WORKER,
    Row,
)
from rowq.model.settings import Settings
from rowq.model.time import SECOND, moment_to_micros
from rowq.model.trail import NOBODY, Author, arrived_at, read_trail, record

EXPIRED = "Expired: not finished within its ttl"
CRASHED = "Crashed: its worker died or froze while holding it"
LAPSED = "Lease expired before the message was settled"
SPENT = "Not finished, and at_most_once forbids another run"
UNWANTED = "its workflow has ended, or gone on without it"
_NOT_ITS_CODE = "a workflow is done only when its own code has returned"


def lease(rows: Iterable[Row], claim: Claim, until: int | None) -> None:
    """Give rows to a claim's holder. A person's turn is no attempt, and has no time limit."""
    is_attempt = claim.holder != PERSON
    state = "running" if is_attempt else "assigned"
    holder, name, token = claim.holder, claim.holder_name, claim.token
    for row in rows:
        if row.due_at is not None:
            row.ready_at = row.due_at
        row.first_due_at = row.first_due_at or row.ready_at
        row.first_attempt_at = row.first_attempt_at or row.now
        row.due_at, row.last_attempt_at, row.state = until, row.now, state
        row.attempts += is_attempt
        row.holder, row.holder_name, row.lease_token = holder, name, token
        if not is_attempt:
            record(row, "taken", author=Author(name, None, claim.is_unverified))


def settle(row: Row, outcome: Outcome, settings: Settings) -> None:
    row.is_death_logged = outcome.is_death_logged
    if outcome.is_unstarted and row.holder == ONCE:
        row.holder = WORKER
    if settings.second_person and row.holder == PERSON and outcome.action in ("finish", "move"):
        people.check_second_person(row, _author(row, outcome))
    match outcome.action:
        case "ack" | "finish" if row.workflow_state and not (outcome.replay or row.died_in):
            if row.holder in (PERSON, RECEIVER):
                raise InvalidInput(
                    f"Message {row.id} cannot be finished: {_NOT_ITS_CODE}. Give it back, and then "
                    "signal or cancel it."
                )
            reject(row, f"Acked by a plain handler or a stream, but {_NOT_ITS_CODE}")
        case "ack":
            row.state, row.result, row.run_micros = "done", outcome.result, outcome.run_micros
        case "finish":
            row.result = people.result_of(settings.outcomes, outcome.choice, outcome.result)
            chosen = outcome.choice or people.outcome_of(settings.outcomes, row.result)
            record(row, "finished", note=chosen, author=_author(row, outcome))
            row.state = "done"
        case "fail":
            record(row, "failed", error=outcome.error, traceback=outcome.traceback)
            row.state = "dead"
        case "retry":
            _retry(row, outcome, settings)
        case "release":
            _release(row, outcome, settings)
        case "cancel" if row.cleans_up and outcome.replay is None:  # It has yet to run.
            _release(row, outcome, settings)
        case "cancel" if row.cleans_up and outcome.replay:
            end = _end_expired if outcome.replay.cancel_requested == workflows.EXPIRY else cancel
            end(row)
        case "cancel":
            cancel(row)
        case "diverge":
            _diverge(row, outcome)
        case "spend":
            row.holder = ONCE
        case "suspend":
            _suspend(row, outcome)
        case "move" if row.must_stop:
            cancel(row)
        case "move":
            assert outcome.destination is not None
            if row.holder == PERSON:
                people.check_stage(settings.stages, outcome.destination)
            move(row, outcome.destination, author=_author(row, outcome))
    if row.workflow_state:
        _after_replay(row, outcome)


def _after_replay(row: Row, outcome: Outcome) -> None:
    report = outcome.replay
    if report and row.has_diverged and outcome.action != "diverge":
        row.last_error = None
    if report and report.is_mid_step and outcome.action not in ("retry", "suspend"):
        row.workflow_state = workflows.IN_DOUBT
    if not row.cleans_up:
        return
    if row.is_final:
        may_reopen = report is not None and report.may_reopen
        if may_reopen and row.state != "done" and row.workflow_state == workflows.STARTED:
            row.workflow_state = workflows.STOPPED
    elif outcome.action in ("retry", "suspend"):
        if row.is_expired:
            expire(row)
        if row.cancel_requested and not (report and report.cancel_requested):
            _make_due(row)


def has_lapsed(row: Row) -> bool:
    """Whether its lease has run out. A holder with no time limit leaves `due_at` empty."""
    return row.holder is not None and row.due_at is not None and row.due_at <= row.now


def count_lapse(row: Row) -> None:
    """Note that a lease ran out, and fence out its holder. Call `lapse` instead, unless the
    message is about to end or to start afresh."""
    if row.holder in (WORKER, TRIAL):
        # It may only have been prefetched beside a job that killed the process, so this costs a
        # crash and not an attempt.
        row.crashes += 1
        if row.workflow_state in (workflows.NEW, workflows.STARTED) and not row.died_in:
            row.workflow_state = workflows.IN_DOUBT
        record(row, "crashed", error=CRASHED)
        row.attempts = max(row.attempts - 1, 0)
    elif row.holder == RECEIVER:
        record(row, "lapsed", error=LAPSED)
    else:
        record(row, "crashed", error=SPENT)
    make_claimable(row, row.due_at)


def lapse(row: Row, settings: Settings) -> None:
    """Count a lease that ran out, and end the message if it may not run again."""
    holder = row.holder
    count_lapse(row)
    may_run_again = {
        WORKER: row.crashes < settings.max_crashes,
        TRIAL: True,  # Another suspect may have caused the crash.
        RECEIVER: row.attempts < (row.max_attempts or settings.max_attempts),
    }
    if row.must_stop:
        cancel(row)
    elif not may_run_again.get(holder or ""):
        row.state = "dead"


def catch_up(row: Row, settings: Settings) -> None:
    """Apply what has come due for a message that nobody runs: a lapse, a cancel, or its ttl."""
    if has_lapsed(row):
        lapse(row, settings)
    elif row.must_stop:  # Its workflow cancelled it while a stream held it.
        cancel(row)
    if row.is_expired and not row.is_final:
        expire(row)


def requeue(row: Row, due_at: int, author: Author = NOBODY) -> None:
    """Make an ended message live again."""
    record(row, "requeued", note=f"was {row.state}", author=author)
    if row.workflow_state and row.state == "done":
        row.workflow_state = workflows.NEW
    _start_afresh(row)
    make_claimable(row, due_at)
    row.expires_at = row.first_due_at = row.first_attempt_at = None


def note_unwanted(row: Row) -> None:
    """Say why a child was not run again, once however often that is tried."""
    if [entry.event for entry in read_trail(row.trail)[-1:]] != ["not requeued"]:
        record(row, "not requeued", note=UNWANTED)


def replace(row: Row, draft: Prepared) -> None:
    """Give a waiting message a new send's content. It keeps its id, its group and any hold."""
    if has_lapsed(row):
        count_lapse(row)
    record(row, "replaced")
    _start_afresh(row)
    for name in ("payload", "encoding", "headers", "priority", "max_attempts", "reply_to"):
        setattr(row, name, getattr(draft, name))
    row.last_error = None
    row.expires_at = None if draft.ttl is None else row.now + draft.ttl
    set_due(row, row.now + draft.delay if draft.at is None else draft.at)


def reject(row: Row, reason: str) -> None:
    record(row, "failed", error=reason)
    row.state = "dead"


def expire(row: Row) -> None:
    if not row.cleans_up:
        _end_expired(row)
        return
    row.expires_at = None
    if not row.cancel_requested:
        record(row, "ttl passed")
        row.cancel_requested = workflows.EXPIRY
        _make_due(row)


def _end_expired(row: Row) -> None:
    record(row, "expired", error=EXPIRED)
    row.state = "dead"


def cancel(row: Row, author: Author = NOBODY) -> None:
    record(row, "cancelled", author=author)
    row.state = "cancelled"


def cancel_from_outside(row: Row, author: Author = NOBODY, *, force: bool = False) -> bool:
    """End it, or ask whoever must: its holder if it is running, or without `force` a workflow's own
    code. Returns whether that changed anything."""
    is_left_to_it = row.is_running or (row.cleans_up and not force)
    is_asked = row.must_stop if force else row.cancel_requested
    if row.is_final or row.holder == STREAM or (is_left_to_it and is_asked):
        return False
    if has_lapsed(row):
        count_lapse(row)
    if not is_left_to_it:
        row.lease_token = None
        cancel(row, author)
        return True
    record(row, "cancel requested", author=author)
    row.cancel_requested = workflows.FORCE if force and row.workflow_state else workflows.CANCEL
    if row.cleans_up:
        row.expires_at = None
    if not row.is_running:
        _make_due(row)
    return True


def move(row: Row, queue: str, event: str = "moved", author: Author = NOBODY) -> None:
    """Start afresh in another queue, keeping the id and the trail."""
    renew_if_overdue(row, None)
    record(row, event, note=f"from {row.queue} to {queue}", author=author)
    due_at = row.now if row.lease_token is not None else due_time(row)
    row.moved_from = row.departed = row.queue
    row.queue = queue
    owed = row.cancel_requested if row.cleans_up else 0
    _start_afresh(row)
    row.cancel_requested = owed
    put_back(row, due_at)


def renew_if_overdue(row: Row, max_age: float | None) -> None:
    """A case outlives its time limits while a person holds it. Handed on like that, it would be
    lost before the next person saw it. So its ttl is lifted, and its age counts anew."""
    if row.holder != PERSON or row.is_final:
        return
    if row.is_expired or (max_age is not None and arrived_at(row) + max_age * SECOND <= row.now):
        record(row, "renewed", note="it was held past its time limit")
        row.expires_at = None if row.is_expired else row.expires_at


def dead_letter(row: Row, queue: str) -> None:
    """It is a dead letter until it is back in its own queue, wherever it is moved meanwhile."""
    row.died_in, row.waits_for = row.died_in or row.queue, None
    move(row, queue, "dead-lettered")
    make_claimable(row, row.now)
    row.state, row.expires_at = "ready", None


def end_dead_letter(row: Row, *, has_queue: bool) -> None:
    """Its consumer's success is not the job's. It ends in its own queue, to be requeued there,
    unless that has been deleted."""
    assert row.died_in is not None
    if row.state == "done":
        record(row, "handled", note=f"as a dead letter, in {row.queue}")
        row.state, row.result, row.run_micros = "dead", None, None
    if has_queue:
        row.moved_from = row.departed = row.queue
        row.queue = row.died_in
    else:
        row.died_in = None


def make_claimable(row: Row, due_at: int | None) -> None:
    row.holder = row.holder_name = row.lease_token = None
    row.due_at = row.now if due_at is None else due_at


def put_back(row: Row, due_at: int | None) -> None:
    """Give a row the place that it had. A waiting workflow that had none goes on waiting."""
    make_claimable(row, due_at)
    if due_at is None and row.waits_for is not None:
        row.holder, row.due_at, row.ready_at = STEP, None, None


def park(row: Row, holder: str, name: str | None = None, token: int | None = None) -> None:
    """Hide a row from claims. Its due time is kept in `ready_at`, for when it comes back."""
    row.ready_at, row.due_at = due_time(row), None
    row.holder, row.holder_name, row.lease_token = holder, name, token


def set_due(row: Row, due_at: int) -> None:
    if row.holder == STEP:
        make_claimable(row, due_at)
    elif row.due_at is None:
        row.ready_at = due_at
    else:
        row.due_at = due_at


def _make_due(row: Row) -> None:
    """Whatever wait, hold or person keeps it. It still takes its turn in its group."""
    due_at = min(due_time(row) or row.now, row.now)
    if row.holder in (BEHIND_GROUP, BEHIND_KEY):
        set_due(row, due_at)
    else:
        make_claimable(row, due_at)


def due_time(row: Row) -> int | None:
    """When it is due, or would be if it were not parked."""
    return row.ready_at if row.due_at is None else row.due_at


def expires_first(row: Row) -> bool:
    """Whether its ttl ends before it can next be claimed."""
    if row.cleans_up:  # Its ttl would wake it.
        return False
    return row.expires_at is not None and row.expires_at <= max(due_time(row) or 0, row.now)


def waits_for_key(row: Row) -> bool:
    return row.holder == BEHIND_KEY


def _author(row: Row, outcome: Outcome) -> Author:
    author = Author(row.holder_name, outcome.comment, outcome.is_unverified)
    return author if row.holder == PERSON else NOBODY


def _start_afresh(row: Row) -> None:
    row.attempts = row.crashes = row.cancel_requested = 0
    row.progress = None


def _retry(row: Row, outcome: Outcome, settings: Settings) -> None:
    record(row, "failed", error=outcome.error, traceback=outcome.traceback)
    allowed = row.max_attempts or outcome.max_attempts or settings.max_attempts
    if outcome.replay:  # Its worker has found that this step has attempts left.
        row.waits_for = outcome.replay.retried_step
    if row.must_stop:
        cancel(row)
    elif (row.attempts >= allowed and not (outcome.replay and row.waits_for)) or row.holder == ONCE:
        row.last_error = row.last_error or f"Gave up after {row.attempts} attempts"
        row.state = "dead"
    elif row.is_expired and not row.cleans_up:
        expire(row)
    elif outcome.delay is None:
        make_claimable(row, row.now + round(exponential_delay(row.attempts) * SECOND))
    else:
        make_claimable(row, row.now + outcome.delay)


def _suspend(row: Row, outcome: Outcome) -> None:
    """After a step has failed for good, the workflow runs again at once, and may handle that."""
    step = outcome.step
    assert step is not None
    is_waiting = step.state not in workflows.UNSUCCESSFUL
    if not is_waiting:
        record(row, "step failed", error=outcome.error, traceback=outcome.traceback)
    if row.must_stop:
        cancel(row)
    else:
        row.attempts = row.crashes = 0
        row.waits_for = step.name if is_waiting else None
        put_back(row, step.deadline if is_waiting else row.now + (outcome.delay or 0))


def _diverge(row: Row, outcome: Outcome) -> None:
    """It is offered to workers again and again, ever less often, and spends no attempt."""
    if row.last_error != outcome.error:
        record(row, "diverged", error=outcome.error)
    since = next((one.at for one in read_trail(row.trail)[::-1] if one.event == "diverged"), None)
    waited = row.now - moment_to_micros(since, "A trail entry's time") if since else 0
    row.attempts = max(row.attempts - 1, 0)
    make_claimable(row, row.now + min(max(waited // 10, SECOND), 60 * SECOND))


def _release(row: Row, outcome: Outcome, settings: Settings) -> None:
    if row.must_stop:
        cancel(row)
        return
    if row.holder == ONCE:
        reject(row, SPENT)
        return
    if row.holder == PERSON:
        renew_if_overdue(row, settings.max_age)
        event = "unassigned" if outcome.at is None else "deferred"
        record(row, event, note=row.holder_name, author=_author(row, outcome))
    else:
        row.attempts = max(row.attempts - 1, 0)
    if outcome.at is not None:
        make_claimable(row, outcome.at)
    else:
        put_back(row, row.now + outcome.delay if outcome.delay else row.ready_at)
