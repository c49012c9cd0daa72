"""Python values, the client's objects and rows, in a form that MessagePack carries without loss.

A scalar stands for itself. Anything else is a list whose first item names its type, and a record's
fields are packed by name, so a new field needs no code here. Only the types listed below can be
built, and building one runs nothing that the sender chose.

A row's payload travels once, as its stored text, and the client decodes it. An attached table's
row has no text, so its columns are packed instead.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from rowq.client.calls import Address
from rowq.client.find.search import Criteria, Search
from rowq.client.find.selection import Page, Selection, search_of
from rowq.client.queue import Queue
from rowq.client.queue_admin import Limit
from rowq.client.schedules import Schedules
from rowq.client.sending import Ticket
from rowq.client.tenant import BrokerTenant, Tenant
from rowq.client.topic import Topic
from rowq.model.errors import InvalidInput
from rowq.model.figures import (
    EditResult,
    Erasure,
    ScheduleInfo,
    Stats,
    Subscription,
    TenantStats,
    WorkerInfo,
)
from rowq.model.filters import Column, Typed
from rowq.model.limits import MAX_ID, brief, check_integer, is_storable
from rowq.model.message import Message
from rowq.model.payload import to_plain
from rowq.model.row import Row
from rowq.model.settings import LimitSettings, Rate, Settings
from rowq.model.workflows import Child, Signal, Step, Timeline

# Packs what is not plain data, as [its type's name, *its parts]. That name's builder undoes it.
Packer = Callable[[Any], list[Any]]
Builders = Mapping[str, Callable[..., Any]]

_SCALARS = (type(None), bool, float, str, bytes)
_SEQUENCES: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_AS_TEXT: dict[type, Callable[[str], Any]] = {
    int: int,
    Decimal: Decimal,
    UUID: UUID,
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
}
_RECORDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Child, Column, EditResult, Erasure, LimitSettings, Page, Rate, ScheduleInfo, Settings),
        *(Signal, Stats, Step, Subscription, TenantStats, Timeline, Typed, WorkerInfo),
    )
}
_BUILDERS: Builders = {
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "timedelta": timedelta,
    "plain": lambda value: value,
    **{kind.__name__: parse for kind, parse in _AS_TEXT.items()},
}


def pack(value: Any, other: Packer) -> Any:
    kind = type(value)
    if kind in _SCALARS or (kind is int and abs(value) <= MAX_ID):
        return value
    if kind in _RECORDS.values():
        return [kind.__name__, pack(_fields(value), other)]
    if kind in _SEQUENCES.values():
        return [kind.__name__, *[pack(item, other) for item in value]]
    if isinstance(value, Mapping):
        return ["dict", *[pack(part, other) for pair in value.items() for part in pair]]
    if isinstance(value, timedelta):
        return ["timedelta", value.days, value.seconds, value.microseconds]
    for base in () if isinstance(value, int) and kind is not int else _AS_TEXT:
        if isinstance(value, base):
            return [base.__name__, str(value)]
    name, *parts = other(value)
    return [name, *[pack(part, other) for part in parts]]


def unpack(packed: Any, builders: Builders) -> Any:
    if type(packed) in (*_SCALARS, int):
        return packed
    if not (type(packed) is list and packed and isinstance(name := packed[0], str)):
        raise InvalidInput("A value of the request is not packed as rowq packs them.")
    parts = [unpack(part, builders) for part in packed[1:]]
    try:
        if name in _RECORDS:
            return _RECORDS[name](**parts[0])
        if name in _SEQUENCES:
            return _SEQUENCES[name](parts)
        return (_BUILDERS.get(name) or builders[name])(*parts)
    except InvalidInput:
        raise
    except (TypeError, ValueError, ArithmeticError, AttributeError, LookupError):
        raise InvalidInput(f"A value that was sent as {brief(name)} cannot be read.") from None


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, msgspec.Struct):
        return msgspec.structs.asdict(record)
    return record._asdict() if isinstance(record, tuple) else dataclasses.asdict(record)  # type: ignore[attr-defined]


def pack_object(value: object) -> list[Any]:
    match value:
        case Queue():
            return ["Queue", value.name]
        case Schedules():
            return ["Schedules"]
        case Tenant():
            return ["Tenant", value.queue, value.name]
        case BrokerTenant():
            return ["BrokerTenant", value.name]
        case Limit():
            return ["Limit", value.name]
        case Topic():
            return ["Topic", value.name]
        case Ticket():
            return ["Ticket", value.id]
        case Selection():
            return ["Selection", search_of(value)]
        case Search(address, criteria, newest, ids):
            return ["Search", address.queue, criteria.states, criteria.options, ids, newest]
    return ["plain", to_plain(value, "An argument")]


def search_builder(address_of: Callable[[str], Address]) -> Callable[..., Search]:
    """The search is made again from `find`'s arguments, so no filter is taken on trust."""

    def build(queue: str, states: Any, options: Any, ids: Any, newest: Any) -> Search:
        search = Search(address_of(queue), Criteria(states, options))
        for test in filter(None, newest.values()):
            if test not in [Column(name, "<=", test.value) for name in ("id", "history_id")]:
                raise InvalidInput("A search can be cut off only at an id.")
            check_integer(test.value, "An id", 0, MAX_ID)
        return replace(search if ids is None else search.with_ids(ids), newest=newest)

    return build


_UNDECODABLE = "undecodable"  # Then its text stands for its value, as Row.decode has it.


def encode_with_rows(answer: object, rows: list[Row]) -> msgspec.Raw:
    """Encodes an answer that holds these rows, which it changes."""
    for row in rows:
        if row.payload is None:
            row.value = pack(row.value, _as_text)
        else:
            row.value = _UNDECODABLE if row.value is row.payload else None
    with suppress(UnicodeError):
        return msgspec.Raw(msgspec.msgpack.encode(answer))
    # SQLite can hold text that is not UTF-8. Escaped, such a payload is still refused as JSON.
    for row in rows:
        for name, value in msgspec.structs.asdict(row).items():
            if isinstance(value, str) and not is_storable(value):
                setattr(row, name, value.encode(errors="backslashreplace").decode())
    return msgspec.Raw(msgspec.msgpack.encode(answer))


def unpack_message(encoded: bytes) -> Message[Any]:
    unpack_rows([row := msgspec.msgpack.decode(encoded, type=Row)], decodes=True)
    return Message(row)


def unpack_rows(rows: Iterable[Row], *, decodes: bool) -> None:
    for row in rows:
        if row.payload is None:
            row.id, row.value = as_id(row.id), unpack(row.value, {})
        elif row.value == _UNDECODABLE:
            row.value = row.payload
        elif decodes:
            row.decode()


def as_id(message_id: Any) -> Any:
    """A key of several columns arrives as a list."""
    return tuple(message_id) if type(message_id) is list else message_id


def _as_text(value: object) -> list[Any]:
    """For a driver's own types, such as PostgreSQL's ranges."""
    is_bytes = isinstance(value, bytearray | memoryview)
    return ["plain", bytes(value) if is_bytes else str(value)]  # type: ignore[call-overload]
