"""The columns of `--schema auto`, found in the payloads themselves.

A column never changes its type, since the output has rows of it already. A field becomes a column
once some payload gives it a value that shows a type.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from pyspark.sql import types

RESCUED = "_rescued"
MOST_COLUMNS = 1_000  # Nested ones count. Further fields are rescued: ids may be used as names.

_NO_COLUMNS = ("", RESCUED, "_message")
_TYPES: dict[frozenset[type], types.DataType] = {
    frozenset({bool}): types.BooleanType(),
    frozenset({int}): types.LongType(),
    frozenset({Decimal}): types.DoubleType(),
    frozenset({int, Decimal}): types.DoubleType(),
}


def grown(schema: types.StructType, payloads: Iterable[Any]) -> types.StructType:
    """The schema with the payloads' new fields, and `_rescued` last. Fractions are Decimals."""
    seen = _Seen()
    for payload in payloads:
        if type(payload) is dict:
            seen.add(payload)
    for name in _NO_COLUMNS:
        seen.fields.pop(name, None)
    known = types.StructType([one for one in schema.toNullable() if one.name != RESCUED])
    fields = _Growth(MOST_COLUMNS - _size(known)).fields(known, seen)
    return types.StructType(fields).add(RESCUED, types.StringType())


class _Seen:
    """What payloads have had at one place."""

    def __init__(self, name: str = "") -> None:
        self.name = name  # As it was first spelt.
        self.kinds: set[type] = set()
        self.fields: dict[str, _Seen] = {}  # By lower-case name.
        self.items: _Seen | None = None

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is dict:
            for name, inner in value.items():
                if (seen := self.fields.get(name.lower())) is None:
                    if inner is None or not name or len(self.fields) == MOST_COLUMNS:
                        continue
                    seen = self.fields[name.lower()] = _Seen(name)
                seen.add(inner)
        elif kind is list:
            self.items = self.items or _Seen()
            for item in value:
                self.items.add(item)
        elif kind is int and not -(1 << 63) <= value < 1 << 63:
            kind = str  # Only text keeps all of its digits.
        if value is not None:
            self.kinds.add(kind)


class _Growth:
    def __init__(self, room: int) -> None:
        self._room = room

    def fields(self, known: types.StructType, seen: _Seen) -> list[types.StructField]:
        new, fields = dict(seen.fields), []
        for one in known.fields:
            kind = self._type(one.dataType, new.pop(one.name.lower(), None))
            fields.append(types.StructField(one.name, kind or one.dataType))
        for inner in new.values():
            if (kind := self._type(None, inner)) is not None:
                fields.append(types.StructField(inner.name, kind))
        return fields

    def _type(self, known: types.DataType | None, seen: _Seen | None) -> types.DataType | None:
        """None while the values show no type, as with empty lists."""
        if seen is None or not seen.kinds:
            return known
        if isinstance(known, types.StructType) or (known is None and seen.kinds == {dict}):
            fields = self.fields(known or types.StructType(), seen)
            return types.StructType(fields) if fields else known
        if isinstance(known, types.ArrayType) or (known is None and seen.kinds == {list}):
            item = self._type(None if known is None else known.elementType, seen.items)
            return None if item is None else types.ArrayType(item)
        if known is not None or self._room <= 0:
            return known
        self._room -= 1
        return _TYPES.get(frozenset(seen.kinds), types.StringType())  # Text can hold any JSON.


def _size(kind: types.DataType) -> int:
    if isinstance(kind, types.StructType):
        return sum(_size(one.dataType) for one in kind.fields)
    return _size(kind.elementType) if isinstance(kind, types.ArrayType) else 1
