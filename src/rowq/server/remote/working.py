"""Claims, settles and renews for remote workers and receivers."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from rowq.client import receiving
from rowq.client.broker import handle_of
from rowq.client.queue import address_of
from rowq.client.remote.protocol import (
    LONGEST_WAIT,
    ExchangeRequest,
    HasWorkRequest,
    ReceiveRequest,
    RenewRequest,
    Statuses,
)
from rowq.client.remote.values import as_id
from rowq.model.claims import Claim
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.figures import WorkerReport
from rowq.model.flow import run_async
from rowq.model.limits import check_name
from rowq.model.outcome import LeaseId, Outcome
from rowq.model.row import PERSON, RECEIVER, WORKER, Row
from rowq.server.database import remote_work
from rowq.server.remote import checks
from rowq.server.remote.endpoint import RemoteOperation, with_rows
from rowq.server.service import BaseCall

_MOST_QUEUES = 1_000
_MOST_TOKENS = 1_000


async def exchange(call: BaseCall, given: ExchangeRequest) -> msgspec.Raw:
    claim = given.claim and checks.checked_claim(given.claim, (WORKER,))
    names = [*given.outcomes, *given.abandoned, *([claim.queue] if claim else [])]
    queues = await _queues(call, names)
    outcomes = {
        queue: [checks.checked_outcome(queue, one) for one in theirs]
        for queue, theirs in given.outcomes.items()
    }
    for queue, theirs in outcomes.items():
        for one in theirs:
            one.id = _checked_id(queues, queue, one.id)
            call.access.check_queue(one.destination)
    await call.access.check_leases(
        {queue: ((one.id, one.token) for one in theirs) for queue, theirs in outcomes.items()}
    )
    _check_abandoned(given.abandoned)
    if claim and claim.cursor:
        _check_cursor(queues, claim)
    statuses, claimed = await run_async(
        queues.exchange(outcomes, claim, is_repeat=given.is_repeat, abandoned=given.abandoned)
    )
    rows = claimed.rows if claimed else []
    if rows and await call.request.is_disconnected():  # The worker has given up on this request.
        await _give_back(queues, rows)
    return with_rows((statuses, claimed), rows)


async def receive(call: BaseCall, given: ReceiveRequest) -> msgspec.Raw:
    claim = checks.checked_claim(given.claim, (RECEIVER, PERSON))
    claim = replace(claim, capacity=None, cursor=None, since=None)
    if not 0 <= given.wait <= LONGEST_WAIT:
        raise InvalidInput(f"wait is from 0 to {LONGEST_WAIT} seconds. Ask again when it ends.")
    queues, abandoned = await _queues(call, [claim.queue]), {claim.queue: given.abandoned}
    if given.abandoned:
        _check_abandoned(abandoned)
        await run_async(queues.exchange({}, None, abandoned=abandoned))
    claiming = receiving.claim_within(address_of(call.access.queue(claim.queue)), claim, given.wait)
    rows = await call.service.while_connected(
        call.request, run_async(claiming), undo=lambda rows: _give_back(queues, rows)
    )
    return with_rows(rows or [], rows or [])


async def renew(call: BaseCall, given: RenewRequest) -> Statuses:
    checks.check_micros(given.duration, "The lease")
    progress, queues = checks.checked_progress(given.progress), await _queues(call, given.leases)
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
    checks.check_filter(given.test)
    address = address_of(call.access.queue(given.queue))
    return await run_in_threadpool(remote_work.has_work, address, given.test)


async def seconds_until_due(call: BaseCall, given: list[str]) -> dict[str, float]:
    return await run_async((await _queues(call, given)).seconds_until_due())


async def report(call: BaseCall, given: WorkerReport) -> None:
    checks.check_report(given)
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
    if len(distinct := set(names)) > _MOST_QUEUES:
        raise InvalidInput(f"One request may name {_MOST_QUEUES:,} queues.")
    addresses = [address_of(call.access.queue(name)) for name in distinct]
    return await run_async(remote_work.WorkedQueues.at(handle_of(call.broker), addresses))


def _checked_id(queues: remote_work.WorkedQueues, queue: str, message_id: Any) -> Any:
    queues.check_id(queue, message_id)
    return as_id(message_id)


def _check_cursor(queues: remote_work.WorkedQueues, claim: Claim) -> None:
    key = claim.cursor.key if claim.cursor else ()
    queues.check_id(claim.queue, key[0] if len(key) == 1 else key)


def _check_abandoned(abandoned: Mapping[str, Sequence[int]]) -> None:
    for tokens in abandoned.values():
        if len(tokens) > _MOST_TOKENS:
            raise InvalidInput(f"One request may give back {_MOST_TOKENS:,} claims of a queue.")
        for token in tokens:
            checks.check_token(token)


async def _give_back(queues: remote_work.WorkedQueues, rows: list[Row]) -> None:
    releases = [Outcome(row.id, row.lease_token or 0, "release", is_unstarted=True) for row in rows]
    with suppress(RowqError):  # Then their leases run out.
        await run_async(queues.exchange({rows[0].queue: releases} if rows else {}, None))


_QueueNames = Annotated[list[str], msgspec.Meta(max_length=_MOST_QUEUES)]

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
