"""Reads payloads into the types of a payloadSchema. No value is nulled in silence.

A payload with a value that does not fit is refused. Fields that the schema does not name go into
its field `_rescued`, if it has one, as JSON of the payload's own shape. Under `--schema auto` a
value that does not fit goes there too.

Text may stand for a number, a boolean or a time, since CSV cells are sent as text. It is read as
`--schema` reads the cells of a file, by `rowq.files.cells`. A text such as 1.234 or 01/02/2024
reads in two ways, and then the other payloads have to show which is meant.

The columns of `--schema auto` are found in the payloads themselves. A field becomes a column once
some payload gives it a value that shows a type, and never changes its type, since the output has
rows of it already.
"""

import base64
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
from pyspark.sql import types

from rowq.files import cells
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.model.streaming import SchemaOutgrown
from rowq.spark.options import Options

Convert = Callable[[Any], Any]

RESCUED = "_rescued"
MOST_COLUMNS = 1_000  # Nested ones count. Further fields are rescued: ids may be used as names.
UNREADABLE = (msgspec.MsgspecError, RecursionError, ArithmeticError)
read_exactly = msgspec.json.Decoder(float_hook=Decimal).decode

_NO_COLUMNS = ("", RESCUED, "_message")
_TYPES: dict[frozenset[type], types.DataType] = {
    frozenset({bool}): types.BooleanType(),
    frozenset({int}): types.LongType(),
    frozenset({Decimal}): types.DoubleType(),
    frozenset({int, Decimal}): types.DoubleType(),
}
_MARKS = (".", ",")
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
_LARGEST_FLOAT = {"float": 3.4028235e38, "double": math.inf}
_DIGITS_OF_A_DOUBLE = 17
_write_json = msgspec.json.Encoder(decimal_format="number").encode


class Typing(NamedTuple):
    marks: Sequence[str] = _MARKS  # The decimal marks that text may have.
    orders: Sequence[str] = cells.DATE_ORDERS
    is_auto: bool = False

    @classmethod
    def of(cls, options: Options) -> Self:
        def ways(name: str, choices: Sequence[str]) -> Sequence[str]:
            return choices if options.text(name) is None else [options.choice(name, choices)]

        is_auto = bool(options.boolean("autoSchema"))
        return cls(ways("decimal", _MARKS), ways("dateOrder", cells.DATE_ORDERS), is_auto)


class _Misfit(Exception):
    path = ""


class _Doubtful(ValueError):
    """Text that reads in two ways. It says what to do about that."""


class PayloadReader:
    """It refuses a wrong schema when it is made. It cannot be pickled."""

    def __init__(self, schema: types.StructType, typing: Typing, shown: set[str]) -> None:
        """`shown` collects the decimal marks and date orders that texts have shown."""
        if RESCUED in schema.names and schema[RESCUED].dataType != types.StringType():
            raise InvalidInput(f"The field {RESCUED} holds JSON text. Make it STRING.")
        self._schema, self._typing, self._shown = schema, typing, shown
        # The first pass over a page guesses at doubtful text, to see what the rest of it shows.
        self._may_guess, self._has_guessed = True, False
        self._rest: Any = None  # What the latest struct, array or map has left out.
        fields = types.StructType([one for one in schema.fields if one.name != RESCUED])
        self._names = {name.lower() for name in fields.names}
        self._convert = self._converter(fields, nullable=False)

    def read(self, texts: Sequence[str]) -> tuple[list[Any], dict[int, str]]:
        """The payloads that fit, and by position the reason for each of the others."""
        rescues = RESCUED in self._schema.names
        values: dict[int, dict[str, Any]] = {}
        reasons: dict[int, str] = {}
        rests: list[Any] = []

        def read_at(position: int) -> None:
            try:
                values[position], rest = self._payload(read_exactly(texts[position]))
                if rescues:
                    values[position][RESCUED] = rest and _write_json(rest[0]).decode()
                    rests.extend(rest or ())
            except _Misfit as misfit:
                reasons[position] = f"Does not fit the schema: payload{misfit.path} {misfit}"
            except UNREADABLE as error:
                reasons[position] = f"The message cannot be decoded: {error}"

        doubtful, self._may_guess = [], True
        for position in range(len(texts)):
            self._has_guessed = False
            read_at(position)
            if self._has_guessed:
                doubtful.append(position)
        self._may_guess = False
        for position in doubtful:
            reasons.pop(position, None)
            read_at(position)
        if self._typing.is_auto and rests and grown(self._schema, rests) != grown(self._schema, ()):
            raise SchemaOutgrown("A message has a field that has yet to become a column.")
        return [values[at] for at in range(len(texts)) if at not in reasons], reasons

    def _payload(self, value: Any) -> tuple[dict[str, Any], tuple[Any] | None]:
        """The typed fields, and what they leave out, if anything."""
        self._rest = None
        if self._typing.is_auto:
            if type(value) is not dict:
                return self._convert({}), (value,)
        elif type(value) is dict and self._names.isdisjoint(map(str.lower, value)):
            raise _Misfit("has none of its fields")
        return self._convert(value), None if self._rest is None else (self._rest,)

    def _converter(self, kind: types.DataType, nullable: bool) -> Convert:
        parse, is_auto = self._parser(kind), self._typing.is_auto
        wanted = kind.simpleString().upper().partition("<")[0]
        has_blanks = not is_auto and wanted not in ("STRING", "BINARY")
        keeps_text = is_auto and wanted in ("BIGINT", "DOUBLE", "BOOLEAN")

        def convert(value: Any) -> Any:
            if value is None or (has_blanks and type(value) is str and cells.is_missing(value)):
                if nullable:
                    return None
                written = f" ({brief(value)}), which {wanted} NOT NULL cannot be" if value else ""
                raise _Misfit(f"is missing{written}")
            try:
                if keeps_text and type(value) is str:
                    raise TypeError
                return parse(value)
            except _Doubtful as doubt:
                raise _Misfit(f"is {brief(value)}, which as {wanted} {doubt}") from None
            except (ValueError, TypeError, ArithmeticError):
                shown = str(value)[:40] if type(value) is Decimal else brief(value)
                raise _Misfit(f"is {shown}, which {wanted} cannot hold") from None

        return convert

    def _parser(self, kind: types.DataType) -> Convert:
        match kind:
            case types.StructType():
                fields = {f.name: self._converter(f.dataType, f.nullable) for f in kind.fields}
                return partial(self._struct, fields, _spellings(kind.names))
            case types.ArrayType():
                return partial(self._array, self._converter(kind.elementType, kind.containsNull))
            case types.MapType() if isinstance(kind.keyType, types.StringType):
                return partial(self._map, self._converter(kind.valueType, kind.valueContainsNull))
            case types.DecimalType():
                context = Context(prec=kind.precision, traps=[Inexact, InvalidOperation])
                step = Decimal(1).scaleb(-kind.scale)
                # With three places, 1.234 is what the column expects, and what the sink writes.
                number = partial(self._number, usual="." if kind.scale == 3 else None)
                return lambda value: context.quantize(Decimal(number(value)), step)
        name = kind.simpleString()
        if name in _INTEGER_BITS:
            return partial(self._integer, 1 << (_INTEGER_BITS[name] - 1))
        if name in _LARGEST_FLOAT:
            return partial(self._float, _LARGEST_FLOAT[name])
        if name in _TIMES:
            return lambda value: _TIMES[name](self._year_first(value))
        if name not in _SCALARS:
            raise InvalidInput(
                f"payloadSchema cannot read {name.upper()}. Read the field as STRING."
            )
        return _SCALARS[name]

    def _part(self, step: str | int, convert: Convert, value: Any, rest: dict[Any, Any]) -> Any:
        try:
            typed = convert(value)
        except _Misfit as misfit:
            if not self._typing.is_auto:
                misfit.path = f"[{brief(step)}]{misfit.path}"
                raise
            typed, self._rest = None, value
        if self._rest is not None:
            rest[step], self._rest = self._rest, None
        return typed

    def _struct(self, fields: dict[str, Convert], spelt: dict[str, str], value: Any) -> Any:
        given: dict[str, Any] = _of_type(dict, value)
        rest: dict[str, Any] = {}
        if not given.keys() <= fields.keys():
            given = {name: item for name, item in value.items() if name in fields}
            for other in [name for name in value if name not in fields]:
                name = spelt.get(other.lower())
                if name is not None and name not in given:
                    given[name] = value[other]
                elif name is not None and not self._typing.is_auto:
                    raise _Misfit(f"has {brief(name)} twice, once as {brief(other)}")
                elif value[other] is not None or not self._typing.is_auto:
                    rest[other] = value[other]
        get, part = given.get, self._part
        typed = {name: part(name, convert, get(name), rest) for name, convert in fields.items()}
        self._rest = rest or None
        return typed

    def _array(self, convert: Convert, value: Any) -> list[Any]:
        rest: dict[int, Any] = {}
        items = enumerate(_of_type(list, value))
        typed = [self._part(at, convert, item, rest) for at, item in items]
        self._rest = [rest.get(at) for at in range(len(typed))] if rest else None
        return typed

    def _map(self, convert: Convert, value: Any) -> list[tuple[str, Any]]:
        rest: dict[str, Any] = {}
        items = _of_type(dict, value).items()
        typed = [(name, self._part(name, convert, item, rest)) for name, item in items]
        self._rest = rest or None
        return typed

    def _integer(self, bound: int, value: Any) -> int:
        number = self._number(value)
        if not -bound <= number < bound or number != int(number):
            raise ValueError
        return int(number)

    def _float(self, bound: float, value: Any) -> float:
        exact = self._number(value)
        if not abs(number := float(exact)) < bound:
            raise ValueError
        if self._typing.is_auto and _is_rounded(exact, number):
            raise ValueError
        return number

    def _number(self, value: Any, usual: str | None = None) -> int | Decimal:
        if type(value) is int or type(value) is Decimal:
            return value
        if (text := _text(value)).isascii() and text.isdigit():
            return Decimal(text)
        advice = "could be thousands or a fraction. Pass --decimal . or --decimal ,"
        return Decimal(self._read(text, _plain_number, self._typing.marks, advice, usual))

    def _year_first(self, value: Any) -> str:
        advice = "could have the day or the month first. Pass --date-order"
        return self._read(_text(value), _plain_date, self._typing.orders, advice, None)

    def _read(
        self,
        text: str,
        plain: Callable[[str, str], str],
        ways: Sequence[str],
        advice: str,
        usual: str | None,
    ) -> str:
        """Its plain spelling, by the one way that fits it or that other texts have shown."""
        readings = {}
        for way in ways:
            with suppress(ValueError):
                readings[way] = plain(text, way)
        if not readings:
            raise ValueError
        if len(readings) == 1:
            self._shown.update(readings)
        elif len(set(readings.values())) > 1:
            self._has_guessed = True
            shown = self._shown.intersection(ways) or ({usual} if usual else set())
            if len(shown) == 1:
                return readings[shown.pop()]
            if not self._may_guess:
                raise _Doubtful(advice)
        return readings.popitem()[1]


def _plain_number(text: str, mark: str) -> str:
    return cells.NumberSpelling(mark, ",").plain(text)


def _plain_date(text: str, order: str) -> str:
    return cells.DateSpelling(order).plain(text)


def _spellings(names: Sequence[str]) -> dict[str, str]:
    """Each name by its lower case."""
    spelt: dict[str, str] = {}
    for name in names:
        if name.lower() in spelt:
            raise InvalidInput(
                f"The schema has both {brief(spelt[name.lower()])} and {brief(name)}, which are "
                "one name to Spark. Leave one out."
            )
        spelt[name.lower()] = name
    return spelt


def _is_rounded(exact: int | Decimal, number: float) -> bool:
    """A fraction with no more digits than a double has was most likely printed from one."""
    if isinstance(exact, Decimal):
        return len(bytes(exact.as_tuple().digits).rstrip(b"\0")) > _DIGITS_OF_A_DOUBLE
    return number != exact


def _of_type(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _text(value: Any) -> str:
    return str.strip(value)  # Raises TypeError for any other value.


def _boolean(value: Any) -> bool:
    return value if type(value) is bool else cells.read_boolean(_text(value))


def _instant(text: str) -> datetime:
    moment = cells.read_time(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _wall_clock(text: str) -> datetime:
    if (moment := cells.read_time(text)).tzinfo:
        raise ValueError
    return moment


_TIMES: dict[str, Convert] = {
    "date": cells.read_date,
    "timestamp": _instant,
    "timestamp_ntz": _wall_clock,
}
_SCALARS: dict[str, Convert] = {
    "string": lambda value: value if type(value) is str else _write_json(value).decode(),
    "boolean": _boolean,
    "binary": partial(base64.b64decode, validate=True),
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
