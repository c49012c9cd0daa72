"""A message in SQS's forms: its body, attributes, ids and receipt handles.

Attributes are stored as its headers. Ids and handles are computed, so none is stored.
"""

import base64
import hashlib
import re
import uuid
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from rowq.client.broker import Broker
from rowq.client.delivery import Delivery, Lease
from rowq.model.errors import InvalidInput
from rowq.model.message import row_of
from rowq.model.payload import write_json
from rowq.server.sqs.call import Params
from rowq.server.sqs.errors import SqsError, invalid, shown

# Marks the headers of system attributes. SQS lets no user's attribute start with it.
SYSTEM_PREFIX = "AWS."

_FORBIDDEN = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_ALLOWED = "#x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF"
_NAME = re.compile(r"[\w-]+(\.[\w-]+)*", re.ASCII)
_TYPE = re.compile(r"(String|Number|Binary)(\..+)?")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_LONGEST_NAME = 256
_MOST_ATTRIBUTES = 10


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


def check_body(body: str) -> None:
    if found := _FORBIDDEN.search(body):
        raise SqsError(
            "InvalidMessageContents",
            f"Invalid binary character '#x{ord(found[0]):X}' was found in the message body, "
            f"the set of allowed characters is {_ALLOWED}",
        )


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


def size_of(attributes: Mapping[str, Attribute]) -> int:
    return sum(len(n) + len(a.data_type.encode()) + len(a.encoded) for n, a in attributes.items())


def read_attributes(entry: Params) -> dict[str, Attribute]:
    given = entry.structure_map("MessageAttributes")
    if len(given) > _MOST_ATTRIBUTES:
        raise invalid(
            f"Number of message attributes [{len(given)}] exceeds the allowed maximum "
            f"[{_MOST_ATTRIBUTES}]."
        )
    for name in given:
        if problem := _name_problem(name):
            raise invalid(f"Message (user) attribute name '{shown(name)}' {problem}")
    return {name: _read_attribute(name, fields) for name, fields in given.items()}


def read_system_attributes(entry: Params) -> dict[str, Attribute]:
    found = {}
    for name, fields in entry.structure_map("MessageSystemAttributes").items():
        if name != "AWSTraceHeader":
            raise invalid(f"Message system attribute name '{shown(name)}' is invalid.")
        found[name] = _read_attribute(name, fields)
        if found[name].data_type != "String":
            raise invalid(f"Message system attribute '{name}' must be of type 'String'.")
    return found


def from_headers(headers: Mapping[str, Any]) -> dict[str, Attribute]:
    """A message's headers as attributes. A header that SQS cannot express is left out."""
    found = {}
    for name, value in headers.items():
        if not _name_problem(name) and value != "":
            found[name] = _from_header(name, value)
    return found


def _from_header(name: str, value: object) -> Attribute:
    if isinstance(value, str):
        return Attribute("String", value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Attribute("Number", str(value))
    try:
        return _read_attribute(name, Params(value))
    except SqsError:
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


def _read_attribute(name: str, fields: Params) -> Attribute:
    what = f"Message (user) attribute '{name}'"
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


def message_id(account_id: str, rowq_id: int) -> str:
    """Its last twelve hex digits are rowq's id; the rest keeps prefixes and accounts apart."""
    digest = hashlib.sha256(f"{account_id}/{rowq_id}".encode()).digest()
    return str(uuid.UUID(bytes=digest[:10] + rowq_id.to_bytes(8, "big")[2:], version=4))


def sequence_number(rowq_id: int) -> str:
    """Always twenty digits, as on AWS, so that they also sort as text."""
    return str(10**19 + rowq_id)


def receipt_handle(delivery: Delivery[Any]) -> str:
    return f"{delivery.receipt}.{row_of(delivery).last_attempt_at}"


class Handle(NamedTuple):
    text: str
    lease: Lease
    received_at: int  # Microseconds.


def read_handle(broker: Broker, queue: str, text: str) -> Handle:
    receipt, _, time = text.partition(".")
    try:
        lease = broker.lease(receipt)
    except InvalidInput:
        lease = None
    if lease is None or not (len(time) == 16 and time.isascii() and time.isdecimal()):
        problem = "is not a valid receipt handle"
    elif lease.queue != queue:
        problem = "is not valid for this queue"
    else:
        return Handle(text, lease, int(time))
    raise SqsError("ReceiptHandleIsInvalid", f'The input receipt handle "{shown(text)}" {problem}.')
