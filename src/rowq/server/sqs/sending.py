"""SendMessage, and a message in SQS's forms: its body, its attributes and its ids.

Attributes are stored as its headers. Ids are computed, so none is stored.
"""

import base64
import hashlib
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec

from rowq.model.draft import Draft, Prepared, prepare
from rowq.model.errors import InvalidInput
from rowq.model.flow import run_async
from rowq.model.limits import MAX_PAYLOAD_BYTES
from rowq.model.payload import Verbatim, write_json
from rowq.server.sqs import queues
from rowq.server.sqs.call import (
    Params,
    Reply,
    SqsCall,
    SqsError,
    SqsQueue,
    invalid,
    invalid_value,
    shown,
)
from rowq.store.messages.send import send_all

# Marks the headers of system attributes. SQS lets no user's attribute start with it.
SYSTEM_PREFIX = "AWS."

_FORBIDDEN = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_ALLOWED = "#x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF"
_NAME = re.compile(r"[\w-]+(\.[\w-]+)*", re.ASCII)
_TYPE = re.compile(r"(String|Number|Binary)(\..+)?")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_LONGEST_NAME = 256
_MOST_ATTRIBUTES = 10
_DEDUPLICATION_SECONDS = 300
_PRINTABLE = re.compile("[!-~]{1,128}")
_WRONG_TYPE = "The request include parameter that is not valid for this queue type."


class Attribute(NamedTuple):
    data_type: str
    value: str | bytes

    @property
    def encoded(self) -> bytes:
        return self.value if isinstance(self.value, bytes) else self.value.encode()

    def to_wire(self) -> dict[str, str]:
        if isinstance(self.value, str):
            return {"DataType": self.data_type, "StringValue": self.value}
        return {"DataType": self.data_type, "BinaryValue": base64.b64encode(self.value).decode()}

    def to_header(self) -> object:
        return self.value if self.data_type == "String" else self.to_wire()


class Outgoing(NamedTuple):
    draft: Prepared
    size: int
    digests: dict[str, str]


async def send_message(call: SqsCall) -> Reply:
    target = await call.queue()
    if call.action == "SendMessageBatch":
        for entry in (entries := call.entries().values()):
            _check_fifo_fields(target, entry)  # Skipping one would break its group's order.
        bodies = "".join(entry.get("MessageBody", str) for entry in entries)
        _check_total(len(bodies.encode(errors="replace")))
    return await call.for_each(partial(_read, target), partial(_send, call, target))


async def _send(call: SqsCall, target: SqsQueue, outgoing: list[Outgoing]) -> list[Reply]:
    _check_total(sum(one.size for one in outgoing))
    drafts, replies = [one.draft for one in outgoing], []
    sent = await run_async(call.service.database.transaction(lambda tx: send_all(tx, drafts)))
    for (rowq_id, _), one in zip(sent, outgoing, strict=True):
        replies.append({"MessageId": message_id(call.account_id, rowq_id), **one.digests})
        if target.is_fifo:
            replies[-1]["SequenceNumber"] = sequence_number(rowq_id)
    return replies


def _read(target: SqsQueue, entry: Params) -> Outgoing:
    body = entry.text("MessageBody")
    if bad := _FORBIDDEN.search(body):
        raise SqsError(
            "InvalidMessageContents",
            f"Invalid binary character '#x{ord(bad[0]):X}' was bad in the message body, "
            f"the set of allowed characters is {_ALLOWED}",
        )
    encoded = body.encode()
    own, system = _read_attributes(entry), _read_system_attributes(entry)
    size = len(encoded)
    size += sum(len(n) + len(a.data_type.encode()) + len(a.encoded) for n, a in own.items())
    if size > (limit := queues.number(target.settings, "MaximumMessageSize")):
        raise invalid(
            "One or more parameters are invalid. "
            f"Reason: Message must be shorter than {limit} bytes."
        )
    _check_fifo_fields(target, entry)
    delay = entry.integer("DelaySeconds", 0, queues.RANGES["DelaySeconds"].high)
    if delay is None or target.is_fifo:
        delay = queues.number(target.settings, "DelaySeconds")

    headers = {name: attribute.to_header() for name, attribute in own.items()}
    headers |= {SYSTEM_PREFIX + name: one.value for name, one in system.items()}
    group, key, tenant = read_token(entry, "MessageGroupId"), None, None
    if target.is_fifo:
        chosen = read_token(entry, "MessageDeduplicationId") or hashlib.sha256(encoded).hexdigest()
        headers[SYSTEM_PREFIX + "MessageDeduplicationId"] = key = chosen
        if target.stored.attributes.get("DeduplicationScope") == "messageGroup":
            # Together they may be too long for a key.
            key = hashlib.sha256(f"{group} {chosen}".encode()).hexdigest()
    elif group is not None:  # In a standard queue it names a tenant, and orders nothing.
        headers[SYSTEM_PREFIX + "MessageGroupId"] = group
        tenant, group = group, None

    digests = {"MD5OfMessageBody": md5(encoded)}
    for name, found in (("MD5OfMessageAttributes", own), ("MD5OfMessageSystemAttributes", system)):
        if found:
            digests[name] = md5_of_attributes(found)
    draft = Draft(Verbatim(body), headers=headers, delay=delay, group=group, tenant=tenant)
    if key is not None:
        draft = msgspec.structs.replace(draft, key=key, key_window=_DEDUPLICATION_SECONDS)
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


def read_token(params: Params, name: str) -> str | None:
    """A group, deduplication or attempt id."""
    value = params.optional(name, str)
    if value is not None and not _PRINTABLE.fullmatch(value):
        reason = "can only include alphanumeric and punctuation characters. 1 to 128 in length."
        raise invalid_value(name, value, f"{name} {reason}")
    return value


def _read_attributes(entry: Params) -> dict[str, Attribute]:
    given = entry.get("MessageAttributes", dict[str, dict[str, Any]])
    if len(given) > _MOST_ATTRIBUTES:
        raise invalid(
            f"Number of message attributes [{len(given)}] exceeds the allowed maximum "
            f"[{_MOST_ATTRIBUTES}]."
        )
    for name in given:
        if problem := _name_problem(name):
            raise invalid(f"Message (user) attribute name '{shown(name)}' {problem}")
    return {name: _read_attribute(name, fields) for name, fields in given.items()}


def _read_system_attributes(entry: Params) -> dict[str, Attribute]:
    found = {}
    for name, fields in entry.get("MessageSystemAttributes", dict[str, dict[str, Any]]).items():
        if name != "AWSTraceHeader":
            raise invalid(f"Message system attribute name '{shown(name)}' is invalid.")
        found[name] = _read_attribute(name, fields)
        if found[name].data_type != "String":
            raise invalid(f"Message system attribute '{name}' must be of type 'String'.")
    return found


def from_headers(headers: Mapping[str, Any]) -> dict[str, Attribute]:
    """A message's headers as attributes. A header that SQS cannot express is left out."""
    fitting = [name for name, value in headers.items() if value != "" and not _name_problem(name)]
    return {name: _from_header(name, headers[name]) for name in fitting}


def _from_header(name: str, value: object) -> Attribute:
    if isinstance(value, str):
        return Attribute("String", value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Attribute("Number", str(value))
    with suppress(SqsError):
        if isinstance(value, dict):
            return _read_attribute(name, value)
    return Attribute("String.json", write_json(value))


def _name_problem(name: str) -> str | None:
    if len(name) > _LONGEST_NAME:
        return f"is longer than {_LONGEST_NAME} characters."
    if name.lower().startswith(("aws.", "amazon.")):
        return "starts with 'AWS.' or 'Amazon.', which are reserved for internal use."
    if not _NAME.fullmatch(name):
        return (
            "is invalid. Attribute name can contain A-Z, a-z, 0-9, underscore (_), hyphen (-), and "
            "period (.) characters, with no period at the start, at the end or after another."
        )
    return None


def _read_attribute(name: str, given: dict[str, Any]) -> Attribute:
    fields, what = Params(given), f"Message (user) attribute '{name}'"
    if not (data_type := fields.optional("DataType", str)):
        raise invalid(f"{what} must contain a non-empty attribute type.")
    typed = _TYPE.fullmatch(data_type)
    if not typed or len(data_type) > _LONGEST_NAME or _FORBIDDEN.search(data_type):
        raise invalid(
            f"The type of message (user) attribute '{name}' is invalid. You must use only the "
            "following supported type prefixes: Binary, Number, String."
        )
    if fields.optional("StringListValues", list) or fields.optional("BinaryListValues", list):
        message = "Message attribute list values in SendMessage operation are not supported."
        raise SqsError("UnsupportedOperation", message)
    text, binary = fields.optional("StringValue", str), fields.optional("BinaryValue", str)
    if text and binary:
        raise invalid(f"{what} has multiple values.")
    if not (value := binary if typed[1] == "Binary" else text):
        raise invalid(f"{what} must contain a non-empty value of type '{typed[1]}'.")
    if typed[1] == "Binary":
        try:
            return Attribute(data_type, base64.b64decode(value, validate=True))
        except ValueError:
            raise SqsError("SerializationException", f"{what} is not valid base64.") from None
    if _FORBIDDEN.search(value):
        raise invalid(f"{what} contains a character outside the allowed set: {_ALLOWED}")
    if typed[1] == "Number" and not _is_number(value):
        raise invalid(
            f"Can't cast the value of message (user) attribute '{name}' to a number. "
            "A number has up to 38 digits of precision, and lies between 10^-128 and 10^126."
        )
    return Attribute(data_type, value)


def _is_number(text: str) -> bool:
    if not (parts := _NUMBER.fullmatch(text)):
        return False
    size = Decimal(text).copy_abs()
    is_in_range = not size or Decimal("1e-128") <= size <= Decimal("1e126")
    return is_in_range and len(parts[1].replace(".", "").strip("0")) <= 38


def md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


def md5_of_attributes(attributes: Mapping[str, Attribute]) -> str:
    def counted(data: bytes) -> bytes:
        return len(data).to_bytes(4, "big") + data

    return md5(
        b"".join(
            counted(name.encode())
            + counted(attribute.data_type.encode())
            + (b"\x01" if isinstance(attribute.value, str) else b"\x02")
            + counted(attribute.encoded)
            for name, attribute in sorted(attributes.items())
        )
    )


def message_id(account_id: str, rowq_id: int) -> str:
    """Its last twelve hex digits are rowq's id; the rest keeps prefixes and accounts apart."""
    digest = hashlib.sha256(f"{account_id}/{rowq_id}".encode()).digest()
    return str(uuid.UUID(bytes=digest[:10] + rowq_id.to_bytes(8, "big")[2:], version=4))


def sequence_number(rowq_id: int) -> str:
    """Always twenty digits, as on AWS, so that they also sort as text."""
    return str(10**19 + rowq_id)
