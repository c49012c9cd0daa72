"""SendMessage and its batch form."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from rowq.model.draft import Draft, Prepared, prepare
from rowq.model.errors import InvalidInput
from rowq.model.flow import run_async
from rowq.model.limits import MAX_PAYLOAD_BYTES
from rowq.model.payload import Verbatim
from rowq.server.database import on_behalf
from rowq.server.sqs import attributes, content
from rowq.server.sqs.call import EntryBatch, Params, Reply, SqsCall, SqsQueue
from rowq.server.sqs.errors import SqsError, invalid, invalid_value

_DEDUPLICATION_SECONDS = 300
_PRINTABLE = re.compile("[!-~]{1,128}")
_WRONG_TYPE = "The request include parameter that is not valid for this queue type."


class Outgoing(NamedTuple):
    draft: Prepared
    size: int
    digests: dict[str, str]


async def send_message(call: SqsCall) -> Reply:
    target = await call.queue()
    [reply] = await _send(call, target, [_read(target, call.params)])
    return reply


async def send_message_batch(call: SqsCall) -> Reply:
    target = await call.queue()
    batch = EntryBatch(call.params, "SendMessageBatch")
    for entry in batch.entries:
        _check_fifo_fields(target, entry)  # Skipping such an entry would break its group's order.
    bodies = "".join(entry.optional("MessageBody", str) or "" for entry in batch.entries)
    _check_total(len(bodies.encode(errors="replace")))
    outgoing = batch.read(lambda entry: _read(target, entry))
    _check_total(sum(one.size for one in outgoing.values()))
    replies = await _send(call, target, list(outgoing.values()))
    return batch.reply(dict(zip(outgoing, replies, strict=True)))


def read_token(params: Params, name: str) -> str | None:
    """A group, deduplication or attempt id."""
    value = params.optional(name, str)
    if value is not None and not _PRINTABLE.fullmatch(value):
        reason = "can only include alphanumeric and punctuation characters. 1 to 128 in length."
        raise invalid_value(name, value, f"{name} {reason}")
    return value


async def _send(call: SqsCall, target: SqsQueue, outgoing: Sequence[Outgoing]) -> list[Reply]:
    sent = await run_async(on_behalf.send_each(target.queue, [one.draft for one in outgoing]))
    replies = []
    for (rowq_id, _), one in zip(sent, outgoing, strict=True):
        replies.append({"MessageId": content.message_id(call.account_id, rowq_id), **one.digests})
        if target.is_fifo:
            replies[-1]["SequenceNumber"] = content.sequence_number(rowq_id)
    return replies


def _read(target: SqsQueue, entry: Params) -> Outgoing:
    body = entry.text("MessageBody")
    content.check_body(body)
    encoded = body.encode()
    own, system = content.read_attributes(entry), content.read_system_attributes(entry)
    size = len(encoded) + content.size_of(own)
    if size > (limit := attributes.number(target.settings, "MaximumMessageSize")):
        raise invalid(
            "One or more parameters are invalid. "
            f"Reason: Message must be shorter than {limit} bytes."
        )
    _check_fifo_fields(target, entry)
    delay = entry.integer("DelaySeconds", 0, attributes.RANGES["DelaySeconds"].high)
    if delay is None or target.is_fifo:
        delay = attributes.number(target.settings, "DelaySeconds")

    headers = {name: attribute.to_header() for name, attribute in own.items()}
    headers |= {content.SYSTEM_PREFIX + name: one.value for name, one in system.items()}
    group, key, tenant = read_token(entry, "MessageGroupId"), None, None
    if target.is_fifo:
        chosen = read_token(entry, "MessageDeduplicationId") or hashlib.sha256(encoded).hexdigest()
        headers[content.SYSTEM_PREFIX + "MessageDeduplicationId"] = key = chosen
        if target.stored.attributes.get("DeduplicationScope") == "messageGroup":
            key = hashlib.sha256(
                f"{group} {chosen}".encode()
            ).hexdigest()  # Together they may be too long for a key.
    elif group is not None:  # In a standard queue it names a tenant, and orders nothing.
        headers[content.SYSTEM_PREFIX + "MessageGroupId"] = group
        tenant, group = group, None

    digests = {"MD5OfMessageBody": content.md5(encoded)}
    for name, found in (("MD5OfMessageAttributes", own), ("MD5OfMessageSystemAttributes", system)):
        if found:
            digests[name] = content.md5_of_attributes(found)
    window = _DEDUPLICATION_SECONDS if key else None
    draft = Draft(
        Verbatim(body),
        headers=headers,
        delay=delay,
        group=group,
        key=key,
        key_window=window,
        tenant=tenant,
    )
    try:
        return Outgoing(prepare(draft, target.name), size, digests)
    except InvalidInput as error:
        raise invalid(str(error)) from None


def _check_fifo_fields(target: SqsQueue, entry: Params) -> None:
    deduplication_id = entry.optional("MessageDeduplicationId", str)
    if not target.is_fifo:
        if deduplication_id is not None:
            raise invalid_value("MessageDeduplicationId", deduplication_id, _WRONG_TYPE)
        return
    entry.text("MessageGroupId")
    is_by_content = target.stored.attributes.get("ContentBasedDeduplication") == "true"
    if deduplication_id is None and not is_by_content:
        raise invalid(
            "The queue should either have ContentBasedDeduplication enabled or "
            "MessageDeduplicationId provided explicitly"
        )
    if delay := entry.optional("DelaySeconds", int):
        raise invalid_value("DelaySeconds", delay, _WRONG_TYPE)


def _check_total(size: int) -> None:
    if size > MAX_PAYLOAD_BYTES:
        raise SqsError(
            "BatchRequestTooLong",
            f"Batch requests cannot be longer than {MAX_PAYLOAD_BYTES} bytes. "
            f"You have sent {size} bytes.",
        )
