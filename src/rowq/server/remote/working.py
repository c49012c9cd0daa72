"""Checks what remote workers and receivers ask, then claims, settles and renews for them.

Decoding checks only the types in a claim or an outcome. The store trusts the rest, since a worker
in its own process makes them from checked arguments. Some of their parts even become the text of a
statement, such as a filter's column names. So every part is checked here.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from rowq.client.broker import handle_of
from rowq.client.delivery import claim_within
from rowq.client.queue import address_of
from rowq.client.remote.protocol import (
    LONGEST_WAIT,
    MOST_QUEUES,
    ExchangeRequest,
    HasWorkRequest,
    ReceiveRequest,
    RenewRequest,
    Statuses,
)
from rowq.client.remote.values import as_id
from rowq.model.claims import LONGEST_CLAIM_SECONDS, Capacity, Claim
from rowq.model.draft import ATTACHED_PREFIX, check_destination
from rowq.model.error_text import TRACEBACK_CHARS
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.figures import WorkerReport
from rowq.model.filters import AllOf, AnyOf, Column, Exists, Field, Filter, Not, parse_where
from rowq.model.flow import run_async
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
from rowq.model.outcome import LeaseId, Outcome
from rowq.model.payload import build, check_size, encode_json, is_portable_json, read_json
from rowq.model.row import PERSON, RECEIVER, WORKER
from rowq.model.time import LONGEST_SECONDS, SECOND
from rowq.model.trail import check_comment
from rowq.server.database import remote_work
from rowq.server.remote.endpoint import RemoteOperation, with_rows
from rowq.server.service import BaseCall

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
    if claim.floor is not None:
        check_priority(claim.floor.priority)
        check_integer(claim.floor.due_at, "The floor's time", -_LATEST, _LATEST)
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
    if not 0 <= capacity.claim_seconds <= LONGEST_CLAIM_SECONDS:
        raise InvalidInput(f"claim_seconds is from 0 to {LONGEST_CLAIM_SECONDS}.")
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


_MOST_TOKENS = 1_000


async def exchange(call: BaseCall, given: ExchangeRequest) -> msgspec.Raw:
    claim = given.claim and checked_claim(given.claim, (WORKER,))
    names = [*given.outcomes, *given.abandoned, *([claim.queue] if claim else [])]
    queues = await _queues(call, names)
    outcomes = {
        queue: [checked_outcome(queue, one) for one in theirs]
        for queue, theirs in given.outcomes.items()
    }
    for queue, theirs in outcomes.items():
        for one in theirs:
            one.id = _checked_id(queues, queue, one.id)
            one.is_unverified = call.access.token.name is None
            call.access.check_queue(one.destination)
    await call.access.check_leases(
        {queue: ((one.id, one.token) for one in theirs) for queue, theirs in outcomes.items()}
    )
    _check_abandoned(given.abandoned)
    if claim and claim.floor and (key := claim.floor.key):
        queues.check_id(claim.queue, key[0] if len(key) == 1 else key)
    statuses, claimed = await run_async(
        queues.exchange(outcomes, claim, given.abandoned, is_repeat=given.is_repeat)
    )
    rows = claimed.rows if claimed else []
    if claim and rows and await call.request.is_disconnected():  # The worker has given up.
        await _abandon(queues, claim)
    if claimed:
        claimed.settings = call.access.settings(claimed.settings)
    return with_rows((statuses, claimed), list(map(call.access.hiding, rows)))


async def receive(call: BaseCall, given: ReceiveRequest) -> msgspec.Raw:
    claim = checked_claim(given.claim, (RECEIVER, PERSON))
    claim = replace(claim, capacity=None, floor=None)
    if claim.holder == PERSON:
        await call.access.check_person(claim.queue, claim.holder_name or "")
        claim = replace(claim, is_unverified=call.access.token.name is None)
    if not 0 <= given.wait <= LONGEST_WAIT:
        raise InvalidInput(f"wait is from 0 to {LONGEST_WAIT} seconds. Ask again when it ends.")
    queues = await _queues(call, [claim.queue])
    if given.abandoned:
        _check_abandoned({claim.queue: given.abandoned})
        await run_async(queues.abandon(claim.queue, given.abandoned))
    claiming = claim_within(address_of(call.access.queue(claim.queue)), claim, given.wait)
    rows = await call.service.while_connected(
        call.request,
        run_async(claiming),
        undo=lambda rows: _abandon(queues, claim if rows else None),
    )
    return with_rows(rows or [], list(map(call.access.hiding, rows or [])))


async def renew(call: BaseCall, given: RenewRequest) -> Statuses:
    check_micros(given.duration, "The lease")
    progress, queues = checked_progress(given.progress), await _queues(call, given.leases)
    leases: dict[str, list[LeaseId]] = {
        queue: [(_checked_id(queues, queue, id_), token) for id_, token in theirs]
        for queue, theirs in given.leases.items()
    }
    await call.access.check_leases(leases)
    if given.duration is None and progress is None:
        return await run_async(queues.check(leases))
    return await run_async(queues.renew(leases, given.duration, progress))


async def wait(call: BaseCall, given: list[str]) -> list[str]:
    names = {call.access.queue(name).name for name in given}
    waiting = remote_work.wait_for_work(handle_of(call.broker), names, LONGEST_WAIT)
    return await call.service.while_connected(call.request, run_async(waiting)) or []


async def has_work(call: BaseCall, given: HasWorkRequest) -> bool:
    check_filter(given.test)
    address = address_of(call.access.queue(given.queue))
    return await run_in_threadpool(remote_work.has_work, address, given.test)


async def seconds_until_due(call: BaseCall, given: list[str]) -> dict[str, float]:
    return await run_async((await _queues(call, given)).seconds_until_due())


async def report(call: BaseCall, given: WorkerReport) -> None:
    check_report(given)
    for name in (*given.queues, *given.tests):
        call.access.queue(name)
    await _check_worker(call, given.name)
    await run_async(remote_work.report(handle_of(call.broker), given))


async def sign_off(call: BaseCall, given: str) -> None:
    await _check_worker(call, check_name(given, "The worker's name"))
    await run_async(remote_work.sign_off(handle_of(call.broker), given))


async def _check_worker(call: BaseCall, name: str) -> None:
    """A limited token cannot speak for a worker that serves other queues."""
    for worker in await call.broker.aio.workers() if call.access.token.is_limited else ():
        for queue in worker.queues if worker.name == name else ():
            call.access.queue(queue)


async def _queues(call: BaseCall, names: Iterable[str]) -> remote_work.WorkedQueues:
    if len(distinct := set(names)) > MOST_QUEUES:
        raise InvalidInput(f"One request may name {MOST_QUEUES:,} queues.")
    addresses = [address_of(call.access.queue(name)) for name in distinct]
    return await run_async(remote_work.WorkedQueues.at(handle_of(call.broker), addresses))


def _checked_id(queues: remote_work.WorkedQueues, queue: str, message_id: Any) -> Any:
    queues.check_id(queue, message_id)
    return as_id(message_id)


def _check_abandoned(abandoned: Mapping[str, Sequence[int]]) -> None:
    for tokens in abandoned.values():
        if len(tokens) > _MOST_TOKENS:
            raise InvalidInput(f"One request may give back {_MOST_TOKENS:,} claims of a queue.")
        for token in tokens:
            check_token(token)


async def _abandon(queues: remote_work.WorkedQueues, claim: Claim | None) -> None:
    with suppress(RowqError):  # Then their leases run out.
        if claim is not None:
            await run_async(queues.abandon(claim.queue, [claim.token]))


_QueueNames = Annotated[list[str], msgspec.Meta(max_length=MOST_QUEUES)]

OPERATIONS = {
    handler.__name__: RemoteOperation("work", takes, handler, checks_reach=True)
    for handler, takes in (
        (exchange, ExchangeRequest),
        (receive, ReceiveRequest),
        (renew, RenewRequest),
        (wait, _QueueNames),
        (has_work, HasWorkRequest),
        (seconds_until_due, _QueueNames),
        (report, WorkerReport),
        (sign_off, str),
    )
}
