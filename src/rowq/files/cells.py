"""Column types, and the text that stands for a number, a boolean, a time or a missing value.

Types have Spark's DDL spelling: "id BIGINT, `Cost $` DECIMAL(10, 2), day DATE". Numbers may be
written as spreadsheets write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5.

One grammar reads both a file's cells and the text in payloads that Spark types. What does not fit
raises ValueError, with the rest of a sentence that starts by naming the cell.
"""

import math
import re
from datetime import date, datetime, time
from decimal import Decimal
from typing import NamedTuple

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.text.times import parse_calendar_time

_SPELLINGS = {
    "STRING": ("VARCHAR", "CHAR"),
    "BOOLEAN": (),
    "TINYINT": ("BYTE",),
    "SMALLINT": ("SHORT",),
    "INT": ("INTEGER",),
    "BIGINT": ("LONG",),
    "DOUBLE": ("FLOAT", "REAL"),
    "DECIMAL": ("DEC", "NUMERIC"),
    "DATE": (),
    "TIMESTAMP": ("TIMESTAMP_NTZ", "TIMESTAMP_LTZ"),
}
_TYPES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
_COLUMN = re.compile(
    r"""\s*+ (?: `(?P<quoted>(?>(?:[^`]|``)+))` | (?P<bare>[^\s`,:]++) ) \s*+ :? \s*+
        (?P<type>\w++) (?: \s*\( \s*(?P<precision>\d{1,9})\s* (?:,\s*(?P<scale>\d{1,2})\s*)? \) )?
        (?P<required>\s+NOT\s+NULL)? \s*+ (?:,\s*+|\Z)""",
    re.VERBOSE | re.IGNORECASE,
)


class SchemaColumn(NamedTuple):
    name: str
    type: str
    precision: int
    scale: int
    is_required: bool


def parse_schema(ddl: str) -> list[SchemaColumn]:
    columns: dict[str, SchemaColumn] = {}
    at = 0
    while at < len(ddl) or not columns:
        found = _COLUMN.match(ddl, at)
        if found is None or found["type"].upper() not in _TYPES:
            raise InvalidInput(
                f"--schema cannot be read from {brief(ddl[at:])}. Write it like "
                f"'id BIGINT, `unit price` DOUBLE'; the types are {', '.join(_SPELLINGS)}."
            )
        name = found["bare"] or found["quoted"].replace("``", "`")
        if name in columns:
            raise InvalidInput(f"--schema names {brief(name)} twice.")
        columns[name] = SchemaColumn(
            name,
            _TYPES[found["type"].upper()],
            precision=int(found["precision"] or 10),
            scale=int(found["scale"] or 0),
            is_required=bool(found["required"]),
        )
        at = found.end()
    return list(columns.values())


_SPACES = " '\u2019\xa0\u202f"


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    group = f"[{grouping}{_SPACES}]"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    number = rf"(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+\u2212]?(?:{number})(?:[eE][-+]?\d{{1,3}})?", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans("\u2212", "-", "," + _SPACES),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACES),
}


class NumberSpelling:
    """One column's decimal mark: as stated, or else from its first unambiguous cell."""

    def __init__(self, mark: str | None, delimiter: str) -> None:
        self.mark = mark
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        self._trusts_point = delimiter != ";"

    def plain(self, cell: str) -> str:
        """The cell as Python spells a number."""
        if cell.isascii() and cell.isdigit():
            return cell
        if self.mark and _PATTERNS[self.mark].fullmatch(cell):
            return cell.translate(_TO_PLAIN[self.mark])
        marks = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)]
        if not marks:
            raise ValueError("is not a number. Correct it, or leave the column out of --schema.")
        if self.mark:
            raise ValueError(
                f"does not have the column's decimal mark, {self.mark!r}. "
                "Correct it, or pass --decimal."
            )
        if "." in cell or "," in cell:
            self.mark = self._choose(marks, cell)
        return cell.translate(_TO_PLAIN[marks[0]])

    def _choose(self, marks: list[str], cell: str) -> str:
        if len(marks) > 1 and not ("." in cell and self._trusts_point):
            raise ValueError("could be thousands or a fraction. Pass --decimal . or --decimal ,")
        return marks[0]


_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d),?", re.ASCII)
DATE_ORDERS = ("dmy", "mdy")


class DateSpelling:
    """One column's order of day and month: as stated, or else from its first unambiguous cell."""

    def __init__(self, order: str | None) -> None:
        self.order = order

    def plain(self, cell: str) -> str:
        """The cell with its year first."""
        if not (found := _YEAR_LAST.match(cell)):
            return cell
        first, second, year = int(found[1]), int(found[3]), found[4]
        if len(year) == 2:
            raise ValueError("has a year of two digits, which leaves the century open. Write four.")
        if (first > 12) != (second > 12):
            shown = "dmy" if first > 12 else "mdy"
            if self.order not in (None, shown):
                raise ValueError(
                    f"does not have the column's order, {self.order}. "
                    "Correct it, or pass --date-order."
                )
            self.order = shown
        elif self.order is None and first != second and first <= 12:
            raise ValueError(
                "could have the day or the month first. Pass --date-order dmy or --date-order mdy, "
                "or leave the column out of --schema."
            )
        day, month = (second, first) if self.order == "mdy" else (first, second)
        return f"{year}-{month:02}-{day:02}{cell[found.end() :]}"


_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_TIMES = ("DATE", "TIMESTAMP")
_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INT": 32, "BIGINT": 64}
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_ADVICE = "Correct it, or change the column's type in --schema."


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def read_boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.lower())) is None:
        raise ValueError(f"is not true or false. {_ADVICE}")
    return value


def read_date(text: str) -> date:
    moment = read_time(text)
    if moment.time() != time.min:
        raise ValueError("has a time of day. Make the column TIMESTAMP in --schema.")
    return moment.date()


def read_time(text: str) -> datetime:
    """It has a zone only if the text states one."""
    try:
        moment = parse_calendar_time(text, "It")
    except InvalidInput as error:
        raise ValueError(f"is not a definite time. {error}") from None
    if moment is None:
        raise ValueError(
            "is not a date that reads only one way, such as 2024-01-31 or 31 Jan 2024. "
            "Rewrite it, or leave the column out of --schema to keep it as text."
        )
    return moment


class TypedColumn:
    """Turns a column's cells into JSON values, and learns from them how the column is spelt."""

    def __init__(
        self, column: SchemaColumn, decimal: str | None, date_order: str | None, delimiter: str
    ) -> None:
        self._column = column
        self._numbers, self._dates = NumberSpelling(decimal, delimiter), DateSpelling(date_order)

    @property
    def spelling(self) -> str | None:
        """Its decimal mark or its order of day and month, once that is known."""
        return self._dates.order if self._column.type in _TIMES else self._numbers.mark

    def convert(self, cell: str | None) -> object:
        if cell is not None and self._column.type == "STRING":
            return cell
        if cell is not None and not is_missing(cell):
            return self._parse(cell.strip())
        if self._column.is_required:
            raise ValueError("is a missing value, but --schema says NOT NULL.")
        return None

    def _parse(self, text: str) -> object:
        match self._column.type:
            case "BOOLEAN":
                return read_boolean(text)
            case "DATE":
                return read_date(self._dates.plain(text)).isoformat()
            case "TIMESTAMP":
                return read_time(self._dates.plain(text)).isoformat()
            case "DOUBLE":
                return _double(self._numbers.plain(text))
            case "DECIMAL":
                return _decimal(self._numbers.plain(text), self._column)
        return _integer(self._numbers.plain(text), self._column)


def _integer(text: str, column: SchemaColumn) -> int:
    number = int(text) if len(text) < 20 and text.isdigit() else Decimal(text)
    bound = 1 << (_INTEGER_BITS[column.type] - 1)
    if not -bound <= number < bound or number != int(number):
        raise ValueError(f"is not a whole number that fits {column.type}. {_ADVICE}")
    return int(number)


def _double(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"is too large for DOUBLE. {_ADVICE}")
    return number


def _decimal(text: str, column: SchemaColumn) -> int | float:
    number = Decimal(text)
    numerator, denominator = number.as_integer_ratio()
    scaled, remainder = divmod(abs(numerator) * 10**column.scale, denominator)
    if remainder or Decimal(scaled).adjusted() >= column.precision:
        raise ValueError(f"does not fit DECIMAL({column.precision}, {column.scale}). {_ADVICE}")
    return _exact_float(number) if column.scale else numerator


def exact_number(number: Decimal) -> int | float:
    """The number that JSON spells with the same digits."""
    return int(number) if number.as_tuple().exponent == 0 else _exact_float(number)


def _exact_float(number: Decimal) -> float:
    if Decimal(repr(float(number))) != number:
        raise ValueError("would lose digits as a JSON number. Make the column STRING in --schema.")
    return float(number)
