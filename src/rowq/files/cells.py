"""Turns a cell into the JSON value of its column's type.

A converter raises ValueError with the rest of a sentence that starts by naming the cell.
"""

import contextlib
import math
import re
from collections.abc import Callable
from datetime import datetime, time
from decimal import Decimal

from rowq.files.numbers import NumberSpelling
from rowq.files.schema import Column

Converter = Callable[[str], object]

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INT": 32, "BIGINT": 64}
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
_ADVICE = "Correct it, or change the column's type in --schema."


def converter_for(column: Column, decimal_mark: str | None, delimiter: str) -> Converter:
    parse = _parser_for(column, NumberSpelling(decimal_mark, delimiter))

    def convert(cell: str) -> object:
        text = cell.strip()
        if text.lower() not in _MISSING:
            return parse(text)
        if column.is_required:
            raise ValueError("is a missing value, but --schema says NOT NULL.")
        return None

    return str if column.type == "STRING" else convert


def _parser_for(column: Column, spelling: NumberSpelling) -> Converter:
    match column.type:
        case "BOOLEAN":
            return _boolean
        case "DATE":
            return _date
        case "TIMESTAMP":
            return lambda text: _moment(text).isoformat()
        case "DOUBLE":
            return lambda text: _double(spelling.plain(text))
        case "DECIMAL":
            return lambda text: _decimal(spelling.plain(text), column)
        case _:
            return lambda text: _integer(spelling.plain(text), column)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"is not true or false. {_ADVICE}")
    return _BOOLEANS[text.lower()]


def _integer(text: str, column: Column) -> int:
    number = int(text) if len(text) < 20 and text.isdigit() else Decimal(text)
    bound = 1 << (_INTEGER_BITS[column.type] - 1)
    if not -bound <= number < bound or number != int(number):
        raise ValueError(f"is not a whole number that fits {column.type}. {_ADVICE}")
    return int(number)


def _double(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"is too large for DOUBLE. {_ADVICE}")
    return number


def _decimal(text: str, column: Column) -> int | float:
    number = Decimal(text)
    numerator, denominator = number.as_integer_ratio()
    scaled, remainder = divmod(abs(numerator) * 10**column.scale, denominator)
    if remainder or Decimal(scaled).adjusted() >= column.precision:
        raise ValueError(f"does not fit DECIMAL({column.precision}, {column.scale}). {_ADVICE}")
    if column.scale == 0:
        return numerator
    if Decimal(repr(float(number))) != number:
        raise ValueError("would lose digits as a JSON number. Make the column STRING in --schema.")
    return float(number)


def _date(text: str) -> str:
    moment = _moment(text)
    if moment.time() != time.min:
        raise ValueError("has a time of day. Make the column TIMESTAMP in --schema.")
    return moment.date().isoformat()


def _moment(text: str) -> datetime:
    if found := _YEAR_FIRST.match(text):
        text = f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}{text[found.end() :]}"
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text.replace(" UTC", "Z"))
    for form in _NAMED_MONTHS:
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, form)  # noqa: DTZ007 (the cell states no zone)
    raise ValueError(
        "is not a date that reads only one way, such as 2024-01-31 or 31 Jan 2024. "
        "Rewrite it, or leave the column out of --schema to keep it as text."
    )
