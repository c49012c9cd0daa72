"""The records of a table: one object a row, keyed by the header's names.

The totals and notes under a table do not become records.
"""

import contextlib
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from rowq.files.cells import Converter, NumberSpelling, SchemaColumn, converter_for, parse_schema
from rowq.files.csv_layout import QUOTE_ADVICE, SIZE_ADVICE, Row, Rows, find_layout
from rowq.files.options import ReadOptions
from rowq.files.record import SURELY_FITS_CHARS, Guesses, Place, Record, check_record, refusal
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief


def csv_records(
    sample: str,
    suffix: str,
    chunks: Iterator[str],
    options: ReadOptions,
    guesses: Guesses,
    place: Place,
) -> Iterator[Record]:
    dialect, first_line = find_layout(sample, options, suffix)
    rows = iter(Rows(chunks if place.is_first else iter([sample]), dialect, first_line))
    first = next(rows, None)
    if options.header_line and (first is None or first[0] != first_line):
        raise refusal(first_line, "there is no header here. Check --header-line.")
    if not place.is_first and (first is None or not sample.endswith("\n")):
        raise InvalidInput("The header is not near enough to the start to read the file in pieces.")
    if first is None:
        return
    table = _Table(first, options, dialect.delimiter, guesses)
    if options.schema:
        table.learn_number_marks(Rows(iter([sample]), dialect, first_line))
    # Many programs write tab-separated files with no quoting, so that a quote is just text.
    doubts_quotes = dialect.delimiter == "\t" and options.quote is None
    if doubts_quotes:
        table.refuse_merged_rows(*first)
    if not place.is_first:
        rows = iter(Rows(chunks, dialect))
    elif not table.header:
        rows = itertools.chain([first], rows)
    for line, cells in without_footer(rows, options.footer_rows) if place.is_last else rows:
        if table.is_header_again(cells):
            continue
        text = "".join(cells)
        if doubts_quotes and "\n" in text:
            table.refuse_merged_rows(line, cells)
        record = Record(line, table.payload(line, cells))
        if len(text) + table.name_chars > SURELY_FITS_CHARS:
            check_record(record, SIZE_ADVICE)
        yield record


class _Table:
    def __init__(self, first: Row, options: ReadOptions, delimiter: str, guesses: Guesses) -> None:
        self._line, cells = first
        self._delimiter = delimiter
        columns = parse_schema(options.schema) if options.schema else []
        self.header = [] if options.header_line == 0 else cells
        given = [cell.strip() for cell in self.header] or [column.name for column in columns]
        self._names = [name or f"_c{at}" for at, name in enumerate(given or [""] * len(cells))]
        self._unnamed = [self._names[at] for at, name in enumerate(given) if not name]
        self._refuse_repeated_names()
        self._converters: dict[str, Converter] = {}
        for column in columns:
            name = self._name_of(column)
            guesses.spellings[name] = NumberSpelling(options.decimal, delimiter)
            self._converters[name] = converter_for(column, guesses.spellings[name])
        self.name_chars = sum(len(name) + 6 for name in self._names)

    def learn_number_marks(self, sample: Rows) -> None:
        """Let a 2,5 further down settle what a 1,234 in the first row means."""
        with contextlib.suppress(InvalidInput):
            for line, cells in itertools.islice(sample, 200):
                with contextlib.suppress(InvalidInput):
                    self.payload(line, cells)

    def is_header_again(self, cells: list[str]) -> bool:
        """Joined exports repeat their header. With one column, such a row is taken for data."""
        header = self.header
        return (
            len(header) > 1
            and cells[-1] == header[-1]
            and cells[1:] == header[1:]
            and cells[0].lstrip("\ufeff").strip('"') == header[0]
        )

    def refuse_merged_rows(self, line: int, cells: list[str]) -> None:
        """Refuse a row of several lines if each of them would also be a whole row by itself."""
        top, *rest = self._delimiter.join(cells).split("\n")
        lines = [top, *filter(str.strip, rest[:-1]), *rest[-1:]]
        least = len(self._names) - len(self._unnamed) - 1
        if rest and all(one.count(self._delimiter) >= least for one in lines):
            raise refusal(
                line,
                f"lines {line} to {line + len(rest)} could be one row with a quoted cell, or "
                f"several rows with stray quotes. {QUOTE_ADVICE} Otherwise pass --quote '\"'.",
            )

    def payload(self, line: int, cells: list[str]) -> dict[str, Any]:
        if len(cells) != len(self._names):
            cells = self._fitted(line, cells)
        payload: dict[str, Any] = dict(zip(self._names, cells, strict=False))
        for name in self._unnamed:
            if not payload[name].strip():
                del payload[name]
        for name, convert in self._converters.items():
            cell = payload.get(name, "")
            try:
                payload[name] = convert(cell)
            except ValueError as error:
                raise refusal(line, f"{brief(cell)} in column {brief(name)} {error}") from None
        return payload

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        """Only empty cells may be dropped, and only unnamed columns left out."""
        width = len(self._names)
        missing = self._names[len(cells) :]
        if "".join(cells[width:]).strip() or not set(missing) <= set(self._unnamed):
            raise refusal(
                line,
                f"cut at {self._delimiter!r}, the row has {len(cells)} "
                f"cell{'s' * (len(cells) > 1)} where the table has {width}. Correct or remove "
                "it; pass --footer-rows if it is a note under the table, or --delimiter, --quote "
                "or --header-line if the table was misjudged.",
            )
        return cells + [""] * len(missing)

    def _refuse_repeated_names(self) -> None:
        name, count = Counter(self._names).most_common(1)[0]
        if count > 1:
            raise refusal(
                self._line,
                f"{count} columns are named {brief(name)}. Rename them, or pass --header-line "
                "if this is not the header.",
            )

    def _name_of(self, column: SchemaColumn) -> str:
        if column.name in self._names:
            return column.name
        alike = [name for name in self._names if name.casefold() == column.name.casefold()]
        if len(alike) != 1:
            listed = ", ".join(map(brief, self._names[:20]))
            raise refusal(
                self._line, f"--schema names {brief(column.name)}, but the columns are {listed}."
            )
        return alike[0]


_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{2}")


def without_footer(rows: Iterator[Row], count: int | None) -> Iterator[Row]:
    return _refusing_totals(rows) if count is None else _all_but_last(rows, count)


def _all_but_last(rows: Iterator[Row], count: int) -> Iterator[Row]:
    held: deque[Row] = deque()
    for row in rows:
        held.append(row)
        if len(held) > count:
            yield held.popleft()


def _refusing_totals(rows: Iterator[Row]) -> Iterator[Row]:
    row = None
    for row in rows:
        yield row
    if row and _is_total(row[1]):
        raise refusal(
            row[0],
            "the last row looks like a total. Pass --footer-rows 1 to leave it out, "
            "or --footer-rows 0 to read it as a record.",
        )


def _is_total(cells: list[str]) -> bool:
    label, *figures = [cell.strip() for cell in cells if cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label) and figures) and not any(map(_WORD.search, figures))
