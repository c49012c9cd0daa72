"""ReceiveMessage, and then DeleteMessage (an ack) or ChangeMessageVisibility (a renewal)."""

import hashlib
import re
import time
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from rowq.client import queue_admin
from rowq.client.calls import Address
from rowq.client.delivery import Delivery, Lease, claim_within, received
from rowq.client.queue import Queue, address_of
from rowq.client.settler import Settler
from rowq.model.claims import Claim
from rowq.model.errors import InvalidInput, LeaseLost
from rowq.model.filters import Column, all_of
from rowq.model.flow import Flow, run_async
from rowq.model.message import row_of
from rowq.model.row import RECEIVER, Row
from rowq.model.time import SECOND
from rowq.server.shared_transactions import give_back
from rowq.server.sqs import queues, sending
from rowq.server.sqs.call import (
    Params,
    Reply,
    SqsCall,
    SqsError,
    SqsQueue,
    invalid_value,
    missing,
    shown,
)
from rowq.store.layouts.own import LIVE
from rowq.store.messages import group_runs
from rowq.store.messages.claim import claim
from rowq.store.reads import select
from rowq.store.statement import Op, Tx

_MOST_MESSAGES = 10
_BRIEF_LEASE = 5  # For a visibility timeout of 0, or one receive could get a message twice.
_LONGEST = queues.RANGES["VisibilityTimeout"].high


async def receive_message(call: SqsCall) -> Reply:
    target, params = await call.queue(), call.params
    limit = params.integer("MaxNumberOfMessages", 1, _MOST_MESSAGES) or 1
    lease = _or_queue_default(call, target, "VisibilityTimeout", "VisibilityTimeout")
    wait = _or_queue_default(call, target, "WaitTimeSeconds", "ReceiveMessageWaitTimeSeconds")
    system_names = {
        *params.get("AttributeNames", list[str]),
        *params.get("MessageSystemAttributeNames", list[str]),
    }
    patterns = params.get("MessageAttributeNames", list[str])
    receiving = _receive(target, limit, lease, wait, _attempt_token(call, target))
    deliveries = await call.while_connected(receiving, give_back) or []
    messages = [_to_wire(call, target, one, system_names, patterns) for one in deliveries]
    return {"Messages": messages} if messages else {}


def _or_queue_default(call: SqsCall, target: SqsQueue, name: str, attribute: str) -> int:
    given = call.params.integer(name, 0, queues.RANGES[attribute].high)
    return queues.number(target.settings, attribute) if given is None else given


def _attempt_token(call: SqsCall, target: SqsQueue) -> int | None:
    """A lease token that the same ReceiveRequestAttemptId gives again, on any server."""
    attempt = target.is_fifo and sending.read_token(call.params, "ReceiveRequestAttemptId")
    if not attempt:
        return None
    return int.from_bytes(hashlib.sha256(attempt.encode()).digest()[:8], "big") >> 1


async def _receive(
    target: SqsQueue, limit: int, lease: int, wait: int, token: int | None
) -> list[Delivery[Any]]:
    deadline, held_for = time.monotonic() + wait, lease or _BRIEF_LEASE
    while True:
        left = max(deadline - time.monotonic(), 0)
        if target.is_fifo:
            found = await run_async(_receive_runs(target.queue, limit, held_for, left, token))
        else:
            found = await target.queue.aio.receive(limit, held_for, left)
        old = [one for one in found if queue_admin.is_too_old(one, target.settings.max_age)]
        for delivery in old if lease else found:
            # Unlike a release, this counts the receive and leaves its receipt good.
            with suppress(LeaseLost):
                await delivery.aio.renew(0)
        if old:
            await run_async(queue_admin.delete_old(address_of(target.queue)))
        if len(old) < len(found) or not old:
            return [one for one in found if one not in old]


def _receive_runs(
    queue: Queue, limit: int, lease: int, wait: float, token: int | None
) -> Flow[list[Delivery[Any]]]:
    """Receive as much of the first group as fits, then other groups, each in its order.

    It can be repeated: what is still held under `token` is leased afresh, and given again.
    """
    address, rows = address_of(queue), []
    first = Claim(queue.name, 1, RECEIVER, lease=lease * SECOND)
    if token is not None:
        first = replace(first, token=token)
        rows = yield from _renew_held(address, first, limit)
    if not rows:
        rows = yield from claim_within(address, first, wait)
        if rows and limit > 1:
            filling = partial(_fill, first=first, head=rows, limit=limit)
            rows = yield from address.database.transaction(filling, lease=lease)
    groups = [row.group_key for row in rows]
    return received(address, sorted(rows, key=lambda row: groups.index(row.group_key)))


def _fill(tx: Tx, first: Claim, head: list[Row], limit: int) -> Op[list[Row]]:
    rows = head + (yield from group_runs.lease_behind(tx, first, head, limit - 1))
    if len(rows) < limit:
        heads = (yield from claim(tx, LIVE, replace(first, limit=limit - len(rows)))).rows
        rows += heads
        rows += yield from group_runs.lease_behind(tx, first, heads, limit - len(rows))
    return list({row.id: row for row in rows}.values())  # A very short lease may have ended.


def _renew_held(address: Address, request: Claim, limit: int) -> Flow[list[Row]]:
    held = all_of(Column("lease_token", "=", request.token), Column("state", "=", "running"))
    reading = partial(select.page, layout=LIVE, queue=address.queue, test=held, limit=limit)
    renewed = []
    for row in (yield from address.database.read(reading)):
        with suppress(LeaseLost):
            yield from Settler(address, row.id, request.token, None).renew(duration=request.lease)
            renewed.append(row)
    return renewed


def _to_wire(
    call: SqsCall,
    target: SqsQueue,
    delivery: Delivery[Any],
    system_names: set[str],
    patterns: list[str],
) -> Reply:
    body = delivery.body
    message: Reply = {
        "MessageId": sending.message_id(call.account_id, delivery.id),
        "ReceiptHandle": f"{delivery.receipt}.{row_of(delivery).last_attempt_at}",
        "MD5OfBody": sending.md5(body.encode()),
        "Body": body,
    }
    system = _system_attributes(call, target, delivery) if system_names else {}
    if chosen := {n: v for n, v in system.items() if not system_names.isdisjoint((n, "All"))}:
        message["Attributes"] = chosen
    own = sending.from_headers(delivery.headers) if patterns else {}
    if own := {n: a for n, a in own.items() if any(_matches(n, pattern) for pattern in patterns)}:
        message["MessageAttributes"] = {name: one.to_wire() for name, one in own.items()}
        message["MD5OfMessageAttributes"] = sending.md5_of_attributes(own)
    return message


def _matches(name: str, pattern: str) -> bool:
    is_prefix = pattern.endswith(".*") and name.startswith(pattern[:-2])
    return is_prefix or pattern in ("All", "*", name)


def _system_attributes(call: SqsCall, target: SqsQueue, delivery: Delivery[Any]) -> dict[str, str]:
    row, headers = row_of(delivery), delivery.headers
    earlier = [entry.attempt for entry in delivery.trail if entry.event == "dead-lettered"]
    found = {
        "SenderId": call.account_id,
        "SentTimestamp": (row.sent_at or 0) // 1000,
        "ApproximateReceiveCount": delivery.attempts + sum(earlier),
        "ApproximateFirstReceiveTimestamp": (row.first_attempt_at or 0) // 1000,
    }
    for name in ("AWSTraceHeader", "MessageDeduplicationId", "MessageGroupId"):
        if value := headers.get(sending.SYSTEM_PREFIX + name):
            found[name] = value
    if delivery.tenant is not None and not target.is_fifo:
        found["MessageGroupId"] = delivery.tenant
    if delivery.group is not None:
        found["MessageGroupId"] = delivery.group
    if target.is_fifo:
        found["SequenceNumber"] = sending.sequence_number(delivery.id)
    if target.is_fifo and earlier:  # As on AWS: two dead letters may have had the same id.
        found["MessageDeduplicationId"] = sending.message_id(call.account_id, delivery.id)
    if delivery.moved_from is not None:
        found["DeadLetterQueueSourceArn"] = call.arn_of(delivery.moved_from)
    return {name: str(value) for name, value in found.items()}


class Handle(NamedTuple):
    text: str
    lease: Lease
    received_at: int  # Microseconds.


async def delete_message(call: SqsCall) -> Reply:
    target = await call.queue()
    return await call.for_each(partial(_handle, call, target), partial(_delete, call, target))


async def change_message_visibility(call: SqsCall) -> Reply:
    target = await call.queue()

    async def renew(changes: list[tuple[Handle, int]]) -> list[Reply | SqsError]:
        return [await _renew(call, target, *change) for change in changes]

    return await call.for_each(partial(_read_change, call, target), renew)


async def _delete(call: SqsCall, target: SqsQueue, handles: list[Handle]) -> list[Reply | SqsError]:
    """A stale handle deletes nothing. Only a FIFO queue says so, as on AWS."""
    leases = {handle.lease.receipt: handle.lease for handle in handles}
    await call.access.leases(leases)
    held = dict(zip(leases, await call.broker.aio.ack_many(leases.values()), strict=True))
    outcomes: list[Reply | SqsError] = []
    for handle in handles:
        is_refused = target.is_fifo and not held[handle.lease.receipt]
        if is_refused and await _state(target, handle) is not None:
            outcomes.append(
                invalid_value("ReceiptHandle", handle.text, "The receipt handle has expired.")
            )
        else:
            outcomes.append({})
    return outcomes


async def _renew(call: SqsCall, target: SqsQueue, handle: Handle, seconds: int) -> Reply | SqsError:
    await call.access.leases([handle.lease.receipt])
    try:
        await handle.lease.aio.renew(seconds)
    except LeaseLost:
        if await _state(target, handle) not in (None, "running"):
            return SqsError("MessageNotInflight", "The specified message isn't in flight.")
        reason = "Message does not exist or is not available for visibility timeout change."
        return invalid_value("ReceiptHandle", handle.text, reason)
    return {}


async def _state(target: SqsQueue, handle: Handle) -> str | None:
    """None once the message has left the queue."""
    return next(iter(await target.queue.aio.find(id=handle.lease.id).count_by("state")), None)


def _handle(call: SqsCall, target: SqsQueue, entry: Params) -> Handle:
    receipt, _, micros = (text := entry.text("ReceiptHandle")).partition(".")
    problem = "is not a valid receipt handle"
    with suppress(InvalidInput):
        if re.fullmatch("[0-9]{16}", micros):
            if (lease := call.broker.lease(receipt)).queue == target.name:
                return Handle(text, lease, int(micros))
            problem = "is not valid for this queue"
    raise SqsError("ReceiptHandleIsInvalid", f'The input receipt handle "{shown(text)}" {problem}.')


def _read_change(call: SqsCall, target: SqsQueue, entry: Params) -> tuple[Handle, int]:
    if (seconds := entry.integer("VisibilityTimeout", 0, _LONGEST)) is None:
        raise missing("VisibilityTimeout")
    handle = _handle(call, target, entry)
    if (target.described.now - handle.received_at) // SECOND + seconds > _LONGEST:
        reason = f"Total VisibilityTimeout for the message is beyond the limit [{_LONGEST} seconds]"
        raise invalid_value("VisibilityTimeout", seconds, reason)
    return handle, seconds
