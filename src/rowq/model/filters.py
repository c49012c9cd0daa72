"""The filter tree that find, receive, subscriptions, HTTP and Spark share."""

from __future__ import annotations

import copy
import json
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, cast

import msgspec

from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_ID, MAX_NESTING, brief, check_name, is_storable
from rowq.model.payload import to_plain

Path = tuple[str, ...]
Scalar = str | int | float | bool | None
Comparison = Literal["=", ">", ">=", "<", "<="]
Where = Mapping[Any, Any]

EVERY_PAYLOAD: Where = MappingProxyType({})
MAX_CONDITIONS = 1_000
_MAX_TEXT = 65_536
_ORDERINGS: dict[str, Comparison] = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_OPERATORS = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$exists")
_COMPARE: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}
_MISSING = object()


class Field(msgspec.Struct, frozen=True, tag=True):
    """A payload field has the JSON type of `value`, and compares to it so."""

    path: Path
    comparison: Comparison
    value: Scalar


class Exists(msgspec.Struct, frozen=True, tag=True):
    path: Path


class Column(msgspec.Struct, frozen=True, tag=True):
    """A test of one of the message's own columns, or of its `state`. Times are microseconds."""

    name: str
    comparison: Comparison | Literal["in", "is none", "contains", "contains in any case"]
    value: Any


class Indexed(msgspec.Struct, frozen=True, tag=True):
    """Leads the database to an index on a field. It stands beside the field's real test."""

    queue: str
    path: Path
    values: tuple[Scalar, ...]


class Not(msgspec.Struct, frozen=True, tag=True):
    part: Filter


class AllOf(msgspec.Struct, frozen=True, tag=True):
    parts: tuple[Filter, ...]


class AnyOf(msgspec.Struct, frozen=True, tag=True):
    parts: tuple[Filter, ...]


Filter = Field | Exists | Column | Indexed | Not | AllOf | AnyOf

TENANT_IS_PAUSED = Column("tenant_pause", "=", "any")
TENANT_AWAITS_RESUME = Column("tenant_pause", "=", "until resumed")


@dataclass(frozen=True)
class Typed:
    """A value that a person typed: `3345` stands for the number and for the string."""

    text: str

    def readings(self) -> list[Scalar]:
        try:
            value = json.loads(self.text)
            return [value] if isinstance(value, str) else [_check_scalar(value), self.text]
        except (ValueError, RecursionError):
            return [self.text]

    def ordered(self) -> Scalar:
        """As text, '20' > '100'; whoever types total>100 means the number alone."""
        return next(value for value in self.readings() if json_type(value) in ("number", "string"))


def all_of(*parts: Filter | None) -> Filter | None:
    given = tuple(part for part in parts if part is not None)
    return AllOf(given) if len(given) > 1 else next(iter(given), None)


def kind_filter(kind: str | None) -> Column | None:
    """Here and below, None stands for a filter that was left out."""
    return None if kind is None else Column("kind", "=", check_name(kind, "kind"))


def tenant_filter(tenant: str | None) -> Column | None:
    return None if tenant is None else Column("tenant", "=", check_name(tenant, "tenant"))


def equalities(test: Filter | None) -> dict[Path, tuple[Scalar, ...]]:
    """The fields that can pass only by having one of a few values."""
    if isinstance(test, AllOf):
        return {path: values for part in test.parts for path, values in equalities(part).items()}
    choices = test.parts if isinstance(test, AnyOf) else (test,)
    fields = [one for one in choices if isinstance(one, Field) and one.comparison == "="]
    if len(fields) < len(choices) or len({field.path for field in fields}) != 1:
        return {}
    return {fields[0].path: tuple(field.value for field in fields)}


def without_indexes(test: Filter | None) -> Filter | None:
    """For statements that reach rows by key, and must not be led elsewhere."""
    if isinstance(test, AllOf):
        return all_of(*map(without_indexes, test.parts))
    return None if isinstance(test, Indexed) else test


def refuse_none(**filters: object) -> None:
    """For filters where None cannot mean "has none". Were it to mean "all", a variable that is
    empty by mistake would select everything."""
    for name, value in filters.items():
        if value is None:
            raise InvalidInput(f"{name} cannot be None. To have no such filter, leave it out.")


def only_given(**filters: Any) -> dict[str, Any]:
    """For options and forms, where None stands for a filter that was left out."""
    return {name: value for name, value in filters.items() if value is not None}


def parse_where(where: Where | None) -> Filter | None:
    if where is None:
        return None
    if not isinstance(where, Mapping):
        raise InvalidInput(f"where must be a dict of fields, not {brief(where)}.")
    parts = []
    conditions = 0
    for name, wanted in where.items():
        tests = wanted if isinstance(wanted, Mapping) else {"$eq": wanted}
        if not tests:
            raise InvalidInput(f"The filter on {brief(name)} names no operator.")
        for symbol, operand in tests.items():
            conditions += max(len(operand), 1) if isinstance(operand, list | tuple | set) else 1
            if conditions > MAX_CONDITIONS:
                raise InvalidInput(f"A filter may hold at most {MAX_CONDITIONS:,} conditions.")
            parts.append(_parse_test(parse_path(name), symbol, operand))
    return all_of(*parts)


def parse_path(name: object) -> Path:
    path = tuple(name.split(".", MAX_NESTING)) if isinstance(name, str) else name
    if not isinstance(path, tuple) or not all(isinstance(step, str) for step in path):
        raise InvalidInput(f"A field is a string or a tuple of strings, not {brief(name)}.")
    if not 1 <= len(path) <= MAX_NESTING:
        raise InvalidInput(f"A field's path has from 1 to {MAX_NESTING} names.")
    for step in path:
        _check_scalar(step)
    return path


def matches(test: Filter | None, payload: object) -> bool:
    """Whether a decoded payload passes a filter made by `parse_where`."""
    match test:
        case None:
            return True
        case Field(path, comparison, value):
            found = _look_up(payload, path)
            return json_type(found) == json_type(value) and _COMPARE[comparison](found, value)
        case Exists(path):
            return _look_up(payload, path) is not _MISSING
        case Not(part):
            return not matches(part, payload)
        case AllOf(parts):
            return all(matches(part, payload) for part in parts)
        case AnyOf(parts):
            return any(matches(part, payload) for part in parts)
    raise TypeError(f"{test} does not test a payload")


def with_fields(payload: Any, fields: Mapping[Path, Any]) -> Any:
    """Set fields in a decoded payload, making the objects on their way."""
    for path, value in fields.items():
        parent = payload
        for step in path[:-1]:
            parent = parent.setdefault(step, {}) if isinstance(parent, dict) else None
        if not isinstance(parent, dict):
            raise InvalidInput(f"{brief('.'.join(path))} does not lie in an object.")
        parent[path[-1]] = copy.deepcopy(value)
    return payload


def json_type(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    return "string" if isinstance(value, str) else "other"


def _look_up(value: object, path: Path) -> object:
    for step in path:
        value = value.get(step, _MISSING) if isinstance(value, dict) else _MISSING
    return value


def _parse_test(path: Path, symbol: object, operand: object) -> Filter:
    if symbol == "$eq":
        return _compare(path, "=", [operand])
    if symbol == "$ne":
        return Not(_compare(path, "=", [operand]))
    if symbol in ("$in", "$nin"):
        if not isinstance(operand, list | tuple | set):
            raise InvalidInput(f"{symbol} takes a list, not {brief(operand)}.")
        among = _compare(path, "=", list(operand))
        return among if symbol == "$in" else Not(among)
    if symbol == "$exists":
        if not isinstance(operand, bool):
            raise InvalidInput(f"$exists takes True or False, not {brief(operand)}.")
        return Exists(path) if operand else Not(Exists(path))
    if isinstance(symbol, str) and symbol in _ORDERINGS:
        return _compare(path, _ORDERINGS[symbol], [operand])
    raise InvalidInput(
        f"Unknown filter operator {brief(symbol)}. Use {', '.join(_OPERATORS)}; "
        "name a nested field with dots, as in 'customer.id'."
    )


def _compare(path: Path, comparison: Comparison, operands: list[Any]) -> Filter:
    values: list[Scalar] = []
    for operand in operands:
        readings = [operand]
        if isinstance(operand, Typed):
            readings = operand.readings() if comparison == "=" else [operand.ordered()]
        values += map(_check_scalar, readings)
    if comparison != "=" and json_type(values[0]) not in ("number", "string"):
        raise InvalidInput(f"Only numbers and strings have an order, not {brief(values[0])}.")
    tests = tuple(Field(path, comparison, value) for value in values)
    return tests[0] if len(tests) == 1 else AnyOf(tests)


def _check_scalar(operand: object) -> Scalar:
    is_plain = type(operand) in (str, int, float, list, tuple, set, dict)
    value: Any = operand if is_plain else to_plain(operand, "A filter value")
    if isinstance(value, str):
        if len(value) > _MAX_TEXT or not is_storable(value):
            raise InvalidInput("Text in a filter has at most 65,536 characters, and no NUL.")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInput(f"A filter cannot compare with {value}.")
    elif isinstance(value, int):
        if not -MAX_ID - 1 <= value <= MAX_ID:
            raise InvalidInput("Integers in a filter must fit 64 bits; databases round the rest.")
    elif value is not None:
        raise InvalidInput(
            f"A filter compares with a string, number, boolean or None, not {brief(operand)}. "
            "Use $in for several values."
        )
    return cast(Scalar, value)
