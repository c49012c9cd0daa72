"""Checks what remote brokers ask: their drafts, claims, outcomes and reports.

Decoding checks their types, and the bounds that their fields declare. The store trusts the rest,
since a broker in its own process makes these from checked arguments. Some of their parts even
become the text of a statement, such as a filter's column names. So all else is checked here.
"""

import math
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from rowq.model.claims import Claim
from rowq.model.draft import ATTACHED_PREFIX, Draft, Prepared, Successor, check_destination, prepare
from rowq.model.error_text import TRACEBACK_CHARS
from rowq.model.errors import InvalidInput
from rowq.model.figures import WorkerReport
from rowq.model.filters import AllOf, AnyOf, Column, Exists, Field, Filter, Not, parse_where
from rowq.model.limits import MAX_ID, UNLIMITED, brief, check_integer, check_name, fit_text
from rowq.model.message import Progress, encode_progress
from rowq.model.outcome import Outcome
from rowq.model.payload import Verbatim, build, encode_json, encode_payload, read_json
from rowq.model.row import PERSON
from rowq.model.time import to_optional_moment
from rowq.model.trail import check_comment
from rowq.server.access import Access
from rowq.server.api.messages import read_payload

_MOST_CLAIMED_BYTES = 64 * 1024 * 1024
_MOST_TESTS = 20_000  # Of all a worker's handlers together.
_DEEPEST_FILTER = 12
_LONGEST_LOOK_AHEAD = 3_600
_OPERATORS = {"=": "$eq", ">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
_ACTIONS = ("ack", "retry", "release", "fail", "cancel", "move", "spend", "finish")
_REWRITTEN = ("payload", "headers", "delay", "ttl", "key_window")  # Equal in value, if not in form.


def decode(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError) as error:
        raise misfit(error) from None


def misfit(reason: object) -> InvalidInput:
    return InvalidInput(f"The request does not fit this server: {fit_text(str(reason), 300)}.")


def checked_draft(access: Access, fields: list[Any]) -> Prepared:
    """A client sends drafts as it has checked and encoded them. None is stored as it came: each is
    turned back into the arguments of a send and prepared here, and must come out the same."""
    try:
        given = msgspec.convert(fields, Prepared)
        draft = _as_draft(given)
    except InvalidInput:
        raise
    except (msgspec.MsgspecError, ValueError, OverflowError) as error:
        raise misfit(error) from None
    again = prepare(draft, given.queue)
    same = replace(given, **{name: getattr(again, name) for name in _REWRITTEN})
    if same != again or len(fields) > len(Prepared.__struct_fields__):
        raise misfit("a draft has something that no send option gives")
    access.check_draft(draft)
    return again


def _as_draft(given: Prepared) -> Draft:
    text = given.payload.encode()
    return Successor(
        Verbatim(msgspec.json.decode(text, type=str))
        if given.encoding == "text"
        else read_payload(text, given.encoding),
        kind=given.kind,
        key=given.dedupe_key,
        on_duplicate="replace" if given.replaces else "ignore",
        delay=_duration(given.delay or None),
        at=to_optional_moment(given.at),
        priority=given.priority,
        group=given.group_key,
        headers=None if given.headers is None else build(read_json, given.headers),
        max_attempts=given.max_attempts,
        ttl=_duration(given.ttl),
        reply_to=given.reply_to,
        key_window=_duration(given.key_window),
        tenant=given.tenant,
        follows=given.follows,
        is_workflow=given.workflow_state is not None,
    )


def _duration(micros: int | None) -> timedelta | None:
    return None if micros is None else timedelta(microseconds=micros)


def checked_claim(claim: Claim, holders: tuple[str, ...]) -> Claim:
    if claim.holder not in holders:
        raise InvalidInput(f"This claim cannot be made for {brief(claim.holder)}.")
    if claim.lease == 0 or (claim.lease is None) != (claim.holder == PERSON):
        raise InvalidInput("Every claim but a person's needs a lease.")
    if claim.holder_name is not None or claim.holder == PERSON:
        check_name(claim.holder_name, "The holder's name")
    check_filter(claim.test)
    if (capacity := claim.capacity) is not None:
        if not capacity.routes or not math.isfinite(capacity.prefetch_seconds):
            raise InvalidInput("A worker's claim needs its handlers, and a time to prefetch for.")
        wheres = tuple(route.where for route in capacity.routes if route.where is not None)
        check_filter(AnyOf(wheres), columns=False)
    if not claim.look_ahead >= 0:
        raise InvalidInput("look_ahead must be at least 0.")
    budget = min(claim.byte_budget, _MOST_CLAIMED_BYTES)
    return replace(claim, byte_budget=budget, look_ahead=min(claim.look_ahead, _LONGEST_LOOK_AHEAD))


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
            case Column("kind" | "tenant", "is none", None) if columns:
                pass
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
    # That it has no dependents is never believed; that it has some only picks the general way.
    outcome = Outcome(given.id, given.token, given.action, None, given.has_dependents or None)
    if given.result is not None and given.action in ("ack", "finish"):
        outcome.result = encode_payload(read_payload(given.result.encode(), "json", "Result"))[0]
    if given.action == "ack":  # By far the most, so the rest is not looked at.
        outcome.run_micros = given.run_micros and min(max(given.run_micros, 0), MAX_ID)
        return outcome
    outcome.delay, outcome.at, outcome.max_attempts = given.delay, given.at, given.max_attempts
    outcome.comment, outcome.is_unstarted = check_comment(given.comment), given.is_unstarted
    outcome.choice = None if given.choice is None else check_name(given.choice, "outcome")
    outcome.error = given.error and fit_text(given.error)
    outcome.traceback = given.traceback and fit_text(given.traceback, 2 * TRACEBACK_CHARS)
    if given.action == "move":
        outcome.destination = check_destination(given.destination)
        if queue.startswith(ATTACHED_PREFIX) or outcome.destination == queue:
            raise InvalidInput(f"A message of {brief(queue)} cannot move there.")
    return outcome


def checked_progress(text: str) -> str:
    with suppress(msgspec.MsgspecError):
        if 0 <= (progress := msgspec.json.decode(text, type=Progress)).fraction <= 1:
            return encode_progress(progress.fraction, progress.note and fit_text(progress.note))
    raise InvalidInput("Progress is a number from 0 to 1, and a note.")


def check_report(report: WorkerReport) -> None:
    check_name(report.name, "The worker's name")
    check_name(report.host, "The worker's host", 255)
    for name in ("pid", "concurrency", "running"):
        check_integer(getattr(report, name), name, 0, UNLIMITED)
    encode_json(report.queues, "The worker's queues")
    for test in report.tests.values():  # Other workers, and the doctor, search with these.
        check_filter(test)
