"""What a server does for remote brokers and workers, once checks.py has passed their requests."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from typing import IO, Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from rowq.client.backend import Statuses
from rowq.client.broker import handle_of
from rowq.client.calls import Address
from rowq.client.delivery import claim_within
from rowq.client.queue import address_of
from rowq.client.remote.protocol import (
    LONGEST_WAIT,
    MOST_QUEUES,
    Exchanged,
    ExchangeRequest,
    QueueNames,
    ReceiveRequest,
    RenewRequest,
)
from rowq.client.remote.values import as_id, encode_with_rows, pack, pack_object
from rowq.client.sending import CHUNK_LENGTH, Sent, send_all, send_prepared
from rowq.client.sql_backend import SqlBackend
from rowq.client.topic import publish_prepared
from rowq.model.claims import Claim
from rowq.model.cron import define
from rowq.model.draft import Prepared, check_destination
from rowq.model.errors import InvalidInput, RowqError, TooLarge
from rowq.model.figures import ScheduleInfo, WorkerReport
from rowq.model.filters import Filter
from rowq.model.flow import run, run_async
from rowq.model.limits import check_name
from rowq.model.row import PERSON, RECEIVER, WORKER, Row
from rowq.model.time import SECOND
from rowq.server.remote import checks
from rowq.server.service import Call
from rowq.server.tokens import Scope
from rowq.store import workers
from rowq.store.connections.wakeups import Alarm
from rowq.store.layouts.base import LiveLayout
from rowq.store.messages import exchange as in_store, settle
from rowq.store.statement import Op, Tx

_Layouts = dict[str, LiveLayout]  # By queue.

MAX_UPLOAD_BYTES = 1024**3
_IN_MEMORY_BYTES = 8 * 1024 * 1024
_MAX_CHUNK_BYTES = 64 * 1024 * 1024


async def send(call: Call, given: list[Any]) -> Sent:
    draft = checks.checked_draft(call.access, given)
    return await run_async(send_prepared(_destination(call, draft), draft, None))


async def publish(call: Call, given: list[Any]) -> dict[str, Sent]:
    draft = checks.checked_draft(call.access, given)
    call.access.topic(draft.queue)
    sent = await run_async(publish_prepared(handle_of(call.broker), draft, None))
    return call.access.by_queue(sent)


async def save_schedule(call: Call, given: tuple[str, str, str, str, list[Any]]) -> ScheduleInfo:
    name, cron, tz, overlap, fields = given
    _destination(call, draft := checks.checked_draft(call.access, fields))
    return await run_async(call.access.schedules.save(name, define(name, cron, tz, draft, overlap)))


def _destination(call: Call, draft: Prepared) -> Address:
    return address_of(call.access.queue(check_destination(draft.queue)))


async def send_many(call: Call) -> tuple[int, int]:
    """The upload is whole before the transaction begins, so a slow client holds no lock."""
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as upload:
        async for part in call.request.stream():
            if upload.tell() + len(part) > MAX_UPLOAD_BYTES:
                raise TooLarge(
                    f"A server takes {MAX_UPLOAD_BYTES:,} bytes in one send_many. Send less at a "
                    "time, or use the database's URL."
                )
            upload.write(part)
        upload.seek(0)
        return await run_in_threadpool(_send_all, call, upload)


def _send_all(call: Call, upload: IO[bytes]) -> tuple[int, int]:
    """How many were new, and how many were written."""
    items = (
        checks.checked_draft(call.access, fields) for chunk in _chunks(upload) for fields in chunk
    )
    if (first := next(items, None)) is None:
        return 0, 0

    def drafts() -> Iterator[Prepared]:
        for draft in chain([first], items):
            if draft.queue != first.queue:
                raise checks.misfit("its drafts are for several queues")
            yield draft

    written = [0]
    new = run(send_all(_destination(call, first), drafts(), None, written.append))
    return new, written[-1]


def _chunks(upload: IO[bytes]) -> Iterator[list[list[Any]]]:
    while header := upload.read(CHUNK_LENGTH.size):
        if len(header) < CHUNK_LENGTH.size or CHUNK_LENGTH.unpack(header)[0] > _MAX_CHUNK_BYTES:
            raise checks.misfit("it is not a series of chunks")
        yield checks.decode(upload.read(CHUNK_LENGTH.unpack(header)[0]), list[list[Any]])


async def exchange(call: Call, given: ExchangeRequest) -> msgspec.Raw:
    access, claim = call.access, given.claim and checks.checked_claim(given.claim, (WORKER,))
    names = [*given.outcomes, *given.abandoned, *([claim.queue] if claim else [])]
    layouts = await _layouts(call, names)
    for queue, theirs in given.outcomes.items():
        theirs[:] = [checks.checked_outcome(queue, one) for one in theirs]
        for one in theirs:
            one.id, one.is_unverified = _checked_id(layouts[queue], one.id), not access.token.name
            access.check_queue(one.destination)
    await access.check_leases(
        {queue: ((o.id, o.token) for o in theirs) for queue, theirs in given.outcomes.items()}
    )
    if claim and claim.floor and (key := claim.floor.key):
        _checked_id(layouts[claim.queue], key[0] if len(key) == 1 else key)
    statuses, claimed = await _exchange(call, layouts, replace(given, claim=claim))
    rows = claimed.rows if claimed else []
    if claim and rows and await call.request.is_disconnected():  # The worker has given up.
        await _give_back(call, layouts, claim, rows)
    if claimed:
        claimed.settings = access.settings(claimed.settings)
    return encode_with_rows((statuses, claimed), list(map(access.hiding, rows)))


async def receive(call: Call, given: ReceiveRequest) -> msgspec.Raw:
    claim = replace(
        checks.checked_claim(given.claim, (RECEIVER, PERSON)), capacity=None, floor=None
    )
    if claim.holder == PERSON:
        await call.access.check_person(claim.queue, claim.holder_name or "")
        claim = replace(claim, is_unverified=call.access.token.name is None)
    layouts = await _layouts(call, [claim.queue])
    if given.abandoned:
        await _exchange(call, layouts, ExchangeRequest(abandoned={claim.queue: given.abandoned}))
    waiting = claim_within(address_of(call.access.queue(claim.queue)), claim, given.wait)
    undo = partial(_give_back, call, layouts, claim)
    rows = await call.while_connected(run_async(waiting), undo) or []
    return encode_with_rows(rows, list(map(call.access.hiding, rows)))


async def _exchange(call: Call, layouts: _Layouts, given: ExchangeRequest) -> Exchanged:
    def exchanging(tx: Tx) -> Op[Exchanged]:
        work = (given.outcomes, given.claim, given.abandoned)
        return in_store.exchange(tx, layouts, *work, is_repeat=given.is_repeat)

    lease = given.claim.lease / SECOND if given.claim and given.claim.lease else None
    writing = call.service.database.transaction(exchanging, repeatable=True, lease=lease)
    return await run_async(writing)


async def _give_back(call: Call, layouts: _Layouts, claim: Claim, rows: list[Row]) -> None:
    with suppress(RowqError):  # Then their leases run out.
        if rows:
            await _exchange(call, layouts, ExchangeRequest(abandoned={claim.queue: [claim.token]}))


async def renew(call: Call, given: RenewRequest) -> Statuses:
    progress = None if given.progress is None else checks.checked_progress(given.progress)
    layouts = await _layouts(call, given.leases)
    leases = {
        queue: [(_checked_id(layouts[queue], id_), token) for id_, token in theirs]
        for queue, theirs in given.leases.items()
    }
    await call.access.check_leases(leases)
    if given.duration is None and progress is None:
        return await call.service.read(settle.by_queue, layouts, settle.check, leases)
    renewing = partial(settle.renew, lease=given.duration, progress=progress)
    return await call.service.write(settle.by_queue, layouts, renewing, leases)


async def wait(call: Call, given: QueueNames) -> list[str]:
    """The queues that were signalled first, or none if the time runs out."""
    queues, signalled = {call.access.queue(name).name for name in given}, set[str]()
    database, alarm, deadline = call.service.database, Alarm(), time.monotonic() + LONGEST_WAIT

    def ring(queue: str) -> None:
        signalled.add(queue)
        alarm.ring()

    async def waiting() -> None:
        while not signalled and (left := deadline - time.monotonic()) > 0:
            for queue in queues:
                database.wakeups.expect(queue)
            await run_async(alarm.wait(min(left, database.poll_interval)))

    with ExitStack() as stack:
        for queue in queues:
            stack.enter_context(database.wakeups.waiting(queue, alarm, partial(ring, queue)))
        await call.while_connected(waiting())
    return sorted(signalled)


async def has_work(call: Call, given: tuple[str, Filter | None]) -> bool:
    address, test = address_of(call.access.queue(given[0])), given[1]
    checks.check_filter(test)

    def looking() -> bool:
        backend = SqlBackend(address.handle, lambda _: address, {})
        backend.prepare(address.queue, test)
        return backend.has_work(address.queue, test)

    return await run_in_threadpool(looking)


async def seconds_until_due(call: Call, given: QueueNames) -> dict[str, float]:
    return await call.service.read_by_index(in_store.seconds_until_due, await _layouts(call, given))


async def report(call: Call, given: WorkerReport) -> None:
    checks.check_report(given)
    for name in (*given.queues, *given.tests):
        call.access.queue(name)
    await _as_worker(call, given.name, partial(workers.report, worker=given))


async def sign_off(call: Call, given: str) -> None:
    name = check_name(given, "The worker's name")
    await _as_worker(call, name, partial(workers.sign_off, name=name))


async def _as_worker(call: Call, name: str, write: Callable[[Tx], Op[None]]) -> None:
    """A limited token cannot speak for a worker that serves other queues."""
    for worker in await call.broker.aio.workers() if call.access.token.is_limited else ():
        for queue in worker.queues if worker.name == name else ():
            call.access.queue(queue)
    await call.service.write(write)


async def _layouts(call: Call, names: Iterable[str]) -> _Layouts:
    if len(distinct := set(names)) > MOST_QUEUES:
        raise InvalidInput(f"One request may name {MOST_QUEUES:,} queues.")
    addresses = [address_of(call.access.queue(name)) for name in distinct]
    return {one.queue: await run_async(one.layout()) for one in addresses}


def _checked_id(layout: LiveLayout, message_id: Any) -> Any:
    layout.key_of(message_id)
    return as_id(message_id)


async def timeline(call: Call, given: tuple[int, Annotated[int, Meta(ge=0)] | None, int]) -> Any:
    return pack(await call.access.timeline(*given), pack_object)


# Each gets every queue, topic, message, lease and list through `call.access`.
BY_SCOPE: dict[Scope, list[Any]] = {
    "send": [send, publish, send_many],
    "work": [exchange, receive, renew, wait, has_work, seconds_until_due, report, sign_off],
    "read": [timeline],
    "admin": [save_schedule],
}
