"""What a user can say about a file when its content does not settle it."""

import codecs
from dataclasses import dataclass

from rowq.files.cells import DATE_ORDERS, parse_schema
from rowq.model.errors import InvalidInput
from rowq.model.limits import UNLIMITED, brief, check_integer
from rowq.text.where import parse_field_text

FORMATS = ("csv", "json", "jsonl", "xlsx", "parquet")
DELIMITERS = ",;\t|"
NO_QUOTE = "none"

_MAX_FOOTER_ROWS = 20
_FORMAT_ALIASES = {"ndjson": "jsonl", "tsv": "csv"}
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_TYPING = ("schema", "decimal", "date_order")
_OPTIONS_OF = {
    "CSV": (*_TYPING, "header_line", "footer_rows", "encoding", "delimiter", "quote"),
    "JSON": ("encoding", "records"),
    "a workbook": (*_TYPING, "header_line", "footer_rows", "sheet"),
    "Parquet": ("schema", "date_order"),
}


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is None is worked out from the file."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None  # The line that names the columns, from 1; 0 when none does.
    schema: str | None = None
    decimal: str | None = None  # The decimal mark in columns that the schema types as numbers.
    footer_rows: int | None = None  # How many rows at the end are totals or notes.
    quote: str | None = None  # What encloses a cell, or "none" if quotes are ordinary text.
    records: str | None = None  # The field of a JSON object that holds the array of records.
    date_order: str | None = None  # Whether the day or the month is first, where the year is last.
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.format is not None:
            object.__setattr__(self, "format", _format_named(self.format))
        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", _delimiter_named(self.delimiter))
        if self.quote is not None:
            object.__setattr__(self, "quote", _quote_named(self.quote, self.delimiter))
        if self.records is not None:
            parse_field_text(self.records)
        if self.encoding is not None:
            _check_encoding(self.encoding)
        if self.header_line is not None:
            check_integer(self.header_line, "--header-line", 0, UNLIMITED)
        if self.footer_rows is not None:
            check_integer(self.footer_rows, "--footer-rows", 0, _MAX_FOOTER_ROWS)
        if self.schema is not None:
            parse_schema(self.schema)
        if self.decimal not in (None, ".", ","):
            raise InvalidInput(f"--decimal must be '.' or ',', not {brief(self.decimal)}.")
        if self.date_order is not None:
            object.__setattr__(self, "date_order", self.date_order.lower())
            if self.date_order not in DATE_ORDERS:
                raise InvalidInput(f"--date-order is dmy or mdy, not {brief(self.date_order)}.")

    def unfit_for(self, kind: str) -> list[str]:
        """The options given that this kind of file has no use for, as flags."""
        given = [name for name, value in vars(self).items() if value is not None]
        unfit = [name for name in given if name != "format" and name not in _OPTIONS_OF[kind]]
        return ["--" + name.replace("_", "-") for name in unfit]

    def check_fit(self, kind: str) -> None:
        if flags := self.unfit_for(kind):
            raise InvalidInput(
                f"{flags[0]} is not for {kind}, which this file is. Leave it out, or pass --format."
            )


def _format_named(name: str) -> str:
    found = _FORMAT_ALIASES.get(name.lower(), name.lower())
    if found not in FORMATS:
        raise InvalidInput(
            f"--format must be csv, json, jsonl, xlsx or parquet, not {brief(name)}."
        )
    return found


def _delimiter_named(name: str) -> str:
    found = _DELIMITER_NAMES.get(name.lower(), name)
    if len(found) != 1 or found in '"\r\n\x00':
        raise InvalidInput(
            f"--delimiter must be 'tab' or one character other than a quote, not {brief(name)}."
        )
    return found


def _quote_named(name: str, delimiter: str | None) -> str:
    if name.lower() == NO_QUOTE:
        return NO_QUOTE
    if len(name) != 1 or name in f"\r\n\x00 {delimiter or DELIMITERS}":
        raise InvalidInput(
            f"--quote must be 'none' or one character other than a delimiter, not {brief(name)}."
        )
    return name


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError):
        raise InvalidInput(
            f"--encoding {brief(name)} is not known. Try utf-8, utf-16 or windows-1252."
        ) from None
