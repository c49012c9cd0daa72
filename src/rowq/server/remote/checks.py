"""Checks a remote worker's claims and outcomes. Decoding has checked their types.

The store trusts these structures, since a worker in its own process makes them from checked
arguments. Some of their parts even become the text of a statement, such as a filter's column names.
"""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from rowq.model.claims import Capacity, Claim
from rowq.model.draft import ATTACHED_PREFIX, check_destination
from rowq.model.error_text import TRACEBACK_CHARS
from rowq.model.errors import InvalidInput
from rowq.model.figures import WorkerReport
from rowq.model.filters import AllOf, AnyOf, Column, Exists, Field, Filter, Not, parse_where
from rowq.model.limits import (
    MAX_ID,
    MAX_RECEIVE,
    UNLIMITED,
    brief,
    check_integer,
    check_max_attempts,
    check_name,
    check_priority,
    fit_text,
)
from rowq.model.message import Progress, encode_progress
from rowq.model.outcome import Outcome
from rowq.model.payload import build, check_size, encode_json, is_portable_json, read_json
from rowq.model.row import PERSON
from rowq.model.time import LONGEST_SECONDS, SECOND
from rowq.model.trail import check_comment

_MOST_CLAIMED_BYTES = 64 * 1024 * 1024
_MOST_TESTS = 20_000  # Of all a worker's handlers together.
_DEEPEST_FILTER = 12
_LONGEST_LOOK_AHEAD = 3_600
_LATEST = 253_370_764_800 * SECOND  # The start of the year 9999.
_OPERATORS = {"=": "$eq", ">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
_ACTIONS = ("ack", "retry", "release", "fail", "cancel", "move", "spend", "finish")


def check_token(token: int) -> None:
    check_integer(token, "A lease's token", 0, MAX_ID)


def check_micros(micros: int | None, what: str, low: int = 0) -> None:
    if micros is not None:
        check_integer(micros, f"{what}, in microseconds,", low, LONGEST_SECONDS * SECOND)


def checked_claim(claim: Claim, holders: tuple[str, ...]) -> Claim:
    if claim.holder not in holders:
        raise InvalidInput(f"This claim cannot be made for {brief(claim.holder)}.")
    if (claim.lease is None) != (claim.holder == PERSON):
        raise InvalidInput("Every claim but a person's needs a lease.")
    if claim.holder_name is not None or claim.holder == PERSON:
        check_name(claim.holder_name, "The holder's name")
    check_integer(claim.limit, "limit", 1, MAX_RECEIVE)
    check_micros(claim.lease, "The lease", low=1)
    check_token(claim.token)
    check_filter(claim.test)
    if claim.cursor is not None:
        check_priority(claim.cursor.priority)
        check_integer(claim.cursor.due_at, "The cursor's time", -_LATEST, _LATEST)
    if claim.since is not None:
        check_integer(claim.since, "The time to read from", -_LATEST, _LATEST)
    if claim.capacity is not None:
        _check_capacity(claim.capacity)
    if not claim.look_ahead >= 0:
        raise InvalidInput("look_ahead must be at least 0.")
    return replace(
        claim,
        byte_budget=min(claim.byte_budget, _MOST_CLAIMED_BYTES),
        look_ahead=min(claim.look_ahead, _LONGEST_LOOK_AHEAD),
    )


def _check_capacity(capacity: Capacity) -> None:
    if not capacity.routes or not math.isfinite(capacity.prefetch_seconds):
        raise InvalidInput("A worker's claim needs its handlers, and a time to prefetch for.")
    check_integer(capacity.concurrency, "concurrency", 1, MAX_RECEIVE)
    check_integer(capacity.prefetched, "prefetched", 0, 10 * MAX_RECEIVE)
    for route in capacity.routes:
        if route.batch is not None:
            check_integer(route.batch, "batch", 1, MAX_RECEIVE)
    wheres = tuple(route.where for route in capacity.routes if route.where is not None)
    check_filter(AnyOf(wheres), columns=False)


def check_filter(test: Filter | None, *, columns: bool = True) -> None:
    """Only what handlers and `receive` ask: tests of the payload, kind, tenant and crashes."""
    waiting, seen = [] if test is None else [(test, 0)], 0
    while waiting:
        test, depth = waiting.pop()
        seen += 1
        match test:
            case AllOf(parts) | AnyOf(parts):
                waiting += [(part, depth + 1) for part in parts]
            case Not(part):
                waiting.append((part, depth + 1))
            case Field(path, comparison, value):
                parse_where({path: {_OPERATORS[comparison]: value}})
            case Exists(path):
                parse_where({path: {"$exists": True}})
            case Column("kind" | "tenant" as column, "=", name) if columns:
                check_name(name, column)
            case Column("kind", "in", [*kinds]) if columns:
                seen += len([check_name(kind, "kind") for kind in kinds])
            case Column("crashes", "<", most) if columns:
                check_integer(most, "crashes", 0, UNLIMITED)
            case _:
                raise InvalidInput("A claim can test only the payload, kind, tenant and crashes.")
        if seen > _MOST_TESTS or depth > _DEEPEST_FILTER:
            raise InvalidInput("The claim's filter is too large.")


def checked_outcome(queue: str, given: Outcome) -> Outcome:
    """It is made afresh, so that a field which is not checked here has no effect."""
    if given.action not in _ACTIONS:
        raise InvalidInput(f"A remote holder cannot {given.action}.")
    if not 0 <= given.token <= MAX_ID:
        check_token(given.token)
    # That it has no dependents is never believed; that it has some only picks the general way.
    outcome = Outcome(given.id, given.token, given.action, None, given.has_dependents or None)
    if given.result is not None and given.action in ("ack", "finish"):
        outcome.result = _checked_json(given.result, "Result")
    if given.action == "ack":  # By far the most, so the rest is not looked at.
        if given.run_micros is not None:
            outcome.run_micros = min(max(given.run_micros, 0), MAX_ID)
        return outcome
    check_micros(given.delay, "The delay")
    outcome.delay, outcome.comment = given.delay, check_comment(given.comment)
    if given.choice is not None:
        outcome.choice = check_name(given.choice, "outcome")
    outcome.is_unstarted = given.is_unstarted
    if given.at is not None:
        outcome.at = check_integer(given.at, "The time", 0, _LATEST - 1)
    if given.max_attempts is not None:
        outcome.max_attempts = check_max_attempts(given.max_attempts)
    if given.error is not None:
        outcome.error = fit_text(given.error)
    if given.traceback is not None:
        outcome.traceback = fit_text(given.traceback, 2 * TRACEBACK_CHARS)
    if given.action == "move":
        outcome.destination = check_destination(given.destination)
        if queue.startswith(ATTACHED_PREFIX) or outcome.destination == queue:
            raise InvalidInput(f"A message of {brief(queue)} cannot move there.")
    return outcome


def checked_progress(text: str | None) -> str | None:
    if text is None:
        return None
    try:
        progress = msgspec.json.decode(text, type=Progress)
    except msgspec.MsgspecError:
        progress = Progress(-1)
    if not 0 <= progress.fraction <= 1:
        raise InvalidInput("Progress is a number from 0 to 1, and a note.")
    return encode_progress(progress.fraction, progress.note and fit_text(progress.note))


def check_report(report: WorkerReport) -> None:
    check_name(report.name, "The worker's name")
    check_name(report.host, "The worker's host", 255)
    for name in ("pid", "concurrency", "running"):
        check_integer(getattr(report, name), name, 0, UNLIMITED)
    encode_json(report.queues, "The worker's queues")
    for test in report.tests.values():  # Other workers, and the doctor, search with these.
        check_filter(test)


def _checked_json(text: str, what: str) -> str:
    check_size(len(text.encode()), what)
    if is_portable_json(text):
        return text
    try:
        value: Any = build(read_json, text)
    except (msgspec.MsgspecError, ValueError) as error:
        raise InvalidInput(f"{what} is not JSON: {error}.") from None
    return encode_json(value, what)
