"""ReceiveMessage, and then DeleteMessage (an ack) or ChangeMessageVisibility (a renewal)."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rowq.client import queue_admin
from rowq.client.delivery import Delivery
from rowq.client.queue import address_of
from rowq.model.errors import LeaseLost
from rowq.model.flow import run_async
from rowq.model.message import row_of
from rowq.model.time import SECOND
from rowq.server.database import on_behalf
from rowq.server.sqs import attributes, content
from rowq.server.sqs.call import EntryBatch, Params, Reply, SqsCall, SqsQueue
from rowq.server.sqs.content import Handle, read_handle
from rowq.server.sqs.errors import SqsError, invalid_value, missing
from rowq.server.sqs.sending import read_token

_MOST_MESSAGES = 10
_BRIEF_LEASE = 5  # For a visibility timeout of 0, or one receive could get a message twice.


async def receive_message(call: SqsCall) -> Reply:
    target, params = await call.queue(), call.params
    limit = params.integer("MaxNumberOfMessages", 1, _MOST_MESSAGES) or 1
    lease = _or_queue_default(call, target, "VisibilityTimeout", "VisibilityTimeout")
    wait = _or_queue_default(call, target, "WaitTimeSeconds", "ReceiveMessageWaitTimeSeconds")
    system_names = {*params.texts("AttributeNames"), *params.texts("MessageSystemAttributeNames")}
    patterns = params.texts("MessageAttributeNames")
    receiving = _receive(target, limit, lease, wait, _attempt_token(call, target))
    deliveries = await call.while_connected(receiving, _give_back) or []
    messages = [_to_wire(call, target, one, system_names, patterns) for one in deliveries]
    return {"Messages": messages} if messages else {}


def _or_queue_default(call: SqsCall, target: SqsQueue, name: str, attribute: str) -> int:
    given = call.params.integer(name, 0, attributes.RANGES[attribute].high)
    return attributes.number(target.settings, attribute) if given is None else given


def _attempt_token(call: SqsCall, target: SqsQueue) -> int | None:
    """A lease token that the same ReceiveRequestAttemptId gives again, on any server."""
    attempt = read_token(call.params, "ReceiveRequestAttemptId") if target.is_fifo else None
    if attempt is None:
        return None
    return int.from_bytes(hashlib.sha256(attempt.encode()).digest()[:8], "big") >> 1


async def _receive(
    target: SqsQueue, limit: int, lease: int, wait: int, token: int | None
) -> list[Delivery[Any]]:
    deadline = time.monotonic() + wait
    while True:
        left = max(deadline - time.monotonic(), 0)
        held_for = lease or _BRIEF_LEASE
        if target.is_fifo:
            found = await run_async(
                on_behalf.receive_runs(target.queue, limit, held_for, left, token)
            )
        else:
            found = await target.queue.aio.receive(limit, held_for, left)
        old = [one for one in found if queue_admin.is_too_old(one, target.settings.max_age)]
        await _end_leases(old if lease else found)
        if old:
            await run_async(queue_admin.delete_old(address_of(target.queue)))
        if len(old) < len(found) or not old:
            return [one for one in found if one not in old]


async def _give_back(deliveries: list[Delivery[Any]]) -> None:
    for delivery in reversed(deliveries):  # The head goes last, so its group returns at once.
        with suppress(LeaseLost):
            await delivery.aio.release()


async def _end_leases(deliveries: list[Delivery[Any]]) -> None:
    """Unlike a release, this counts the receive and leaves its receipt good."""
    for delivery in deliveries:
        with suppress(LeaseLost):
            await delivery.aio.renew(0)


def _to_wire(
    call: SqsCall,
    target: SqsQueue,
    delivery: Delivery[Any],
    system_names: set[str],
    patterns: list[str],
) -> Reply:
    body = delivery.body
    message: Reply = {
        "MessageId": content.message_id(call.account_id, delivery.id),
        "ReceiptHandle": content.receipt_handle(delivery),
        "MD5OfBody": content.md5(body.encode()),
        "Body": body,
    }
    system = _system_attributes(call, target, delivery) if system_names else {}
    if chosen := {n: v for n, v in system.items() if not system_names.isdisjoint((n, "All"))}:
        message["Attributes"] = chosen
    own = content.from_headers(delivery.headers) if patterns else {}
    if own := {n: a for n, a in own.items() if any(_matches(n, pattern) for pattern in patterns)}:
        message["MessageAttributes"] = {name: one.to_wire() for name, one in own.items()}
        message["MD5OfMessageAttributes"] = content.md5_of_attributes(own)
    return message


def _matches(name: str, pattern: str) -> bool:
    if pattern in ("All", "*", name):
        return True
    return pattern.endswith(".*") and name.startswith(pattern[:-2])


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
        if value := headers.get(content.SYSTEM_PREFIX + name):
            found[name] = value
    if delivery.tenant is not None and not target.is_fifo:
        found["MessageGroupId"] = delivery.tenant
    if delivery.group is not None:
        found["MessageGroupId"] = delivery.group
    if target.is_fifo:
        found["SequenceNumber"] = content.sequence_number(delivery.id)
    if target.is_fifo and earlier:  # As on AWS: two dead letters may have had the same id.
        found["MessageDeduplicationId"] = content.message_id(call.account_id, delivery.id)
    if delivery.moved_from is not None:
        found["DeadLetterQueueSourceArn"] = call.arn_of(delivery.moved_from)
    return {name: str(value) for name, value in found.items()}


_LONGEST = attributes.RANGES["VisibilityTimeout"].high


async def delete_message(call: SqsCall) -> Reply:
    target = await call.queue()
    [outcome] = await _delete(call, target, [_handle(call, target, call.params)])
    return _or_raise(outcome)


async def delete_message_batch(call: SqsCall) -> Reply:
    target = await call.queue()
    batch = EntryBatch(call.params, "DeleteMessageBatch")
    handles = batch.read(lambda entry: _handle(call, target, entry))
    outcomes = await _delete(call, target, list(handles.values()))
    return batch.reply(dict(zip(handles, outcomes, strict=True)))


async def change_message_visibility(call: SqsCall) -> Reply:
    target = await call.queue()
    return _or_raise(await _renew(call, target, *_read_change(call, target, call.params)))


async def change_message_visibility_batch(call: SqsCall) -> Reply:
    target = await call.queue()
    batch = EntryBatch(call.params, "ChangeMessageVisibilityBatch")
    changes = batch.read(lambda entry: _read_change(call, target, entry))
    return batch.reply(
        {id_: await _renew(call, target, *change) for id_, change in changes.items()}
    )


async def _delete(
    call: SqsCall, target: SqsQueue, handles: Sequence[Handle]
) -> list[Reply | SqsError]:
    """A stale handle deletes nothing. Only a FIFO queue says so, as on AWS."""
    leases = {handle.lease.receipt: handle.lease for handle in handles}
    await call.access.leases(leases)
    held = dict(zip(leases, await call.broker.aio.ack_many(leases.values()), strict=True))
    outcomes: list[Reply | SqsError] = []
    for handle in handles:
        is_refused = target.is_fifo and not held[handle.lease.receipt]
        if is_refused and await _state(target, handle) is not None:
            outcomes.append(_stale(handle, "The receipt handle has expired."))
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
        return _stale(handle, reason)
    return {}


async def _state(target: SqsQueue, handle: Handle) -> str | None:
    """None once the message has left the queue."""
    return next(iter(await target.queue.aio.find(id=handle.lease.id).count_by("state")), None)


def _handle(call: SqsCall, target: SqsQueue, entry: Params) -> Handle:
    return read_handle(call.broker, target.name, entry.text("ReceiptHandle"))


def _read_change(call: SqsCall, target: SqsQueue, entry: Params) -> tuple[Handle, int]:
    if (seconds := entry.integer("VisibilityTimeout", 0, _LONGEST)) is None:
        raise missing("VisibilityTimeout")
    handle = _handle(call, target, entry)
    if (target.described.now - handle.received_at) // SECOND + seconds > _LONGEST:
        reason = f"Total VisibilityTimeout for the message is beyond the limit [{_LONGEST} seconds]"
        raise invalid_value("VisibilityTimeout", seconds, reason)
    return handle, seconds


def _stale(handle: Handle, reason: str) -> SqsError:
    return invalid_value("ReceiptHandle", handle.text, reason)


def _or_raise(outcome: Reply | SqsError) -> Reply:
    if isinstance(outcome, SqsError):
        raise outcome
    return outcome
