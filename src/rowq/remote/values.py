"""Python values in a form that MessagePack carries without loss.

A scalar stands for itself. Anything else is a list whose first item names its type, and a record's
fields are packed by name, so a new field needs no code here. Only the types listed below can be
built, and building one runs nothing that the sender chose.
"""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from rowq.client.find.selection import Page
from rowq.model.errors import InvalidInput
from rowq.model.filters import Column, Typed
from rowq.model.limits import MAX_ID, brief
from rowq.model.settings import Rate, Settings
from rowq.model.tenants import TenantStats
from rowq.model.timeline import Child, Signal, Step, Timeline
from rowq.model.views import stats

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
_RECORDS: tuple[type, ...] = (
    *(Child, Column, Page, Rate, Settings, Signal, Step, TenantStats, Timeline, Typed),
    *(stats.EditResult, stats.ScheduleInfo, stats.Stats, stats.Subscription, stats.WorkerInfo),
)


def pack(value: Any, other: Packer) -> Any:
    kind = type(value)
    if kind in _SCALARS or (kind is int and abs(value) <= MAX_ID):
        return value
    if kind in _RECORDS:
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
    if type(packed) is not list:
        if type(packed) not in _SCALARS and type(packed) is not int:
            raise InvalidInput("A value of the request is not packed as rowq packs them.")
        return packed
    name = packed[0] if packed else None
    if not isinstance(name, str) or not (build := _BUILDERS.get(name) or builders.get(name)):
        raise InvalidInput(f"{brief(name)} is not a type that rowq packs.")
    parts = [unpack(part, builders) for part in packed[1:]]
    try:
        return build(*parts)
    except InvalidInput:
        raise
    except (TypeError, ValueError, ArithmeticError, AttributeError):
        raise InvalidInput(f"A {name} that was sent cannot be read.") from None


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, msgspec.Struct):
        return msgspec.structs.asdict(record)
    return record._asdict() if isinstance(record, tuple) else dataclasses.asdict(record)  # type: ignore[attr-defined]


def _record_builder(kind: Any) -> Callable[[dict[str, Any]], Any]:
    return lambda fields: kind(**fields)


def _sequence_builder(kind: type) -> Callable[..., Any]:
    return lambda *items: kind(items)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "timedelta": timedelta,
    "plain": lambda value: value,
    **{kind.__name__: parse for kind, parse in _AS_TEXT.items()},
    **{name: _sequence_builder(kind) for name, kind in _SEQUENCES.items()},
    **{kind.__name__: _record_builder(kind) for kind in _RECORDS},
}
