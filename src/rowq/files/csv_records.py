"""The records of a table: one object a row, keyed by the header's names.

The totals and notes under a table do not become records.
"""

import contextlib
import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from rowq.files.cells import SchemaColumn, TypedColumn, parse_schema
from rowq.files.csv_layout import QUOTE_ADVICE, SIZE_ADVICE, Row, Rows, find_header, find_layout
from rowq.files.options import ReadOptions
from rowq.files.record import Place, Record, check_record, refusal
from rowq.files.source import with_line_feeds
from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_PAYLOAD_BYTES, brief

Columns = dict[str, TypedColumn]

_ROWS_LEARNT_FROM = 5_000


def csv_records(
    sample: str, suffix: str, chunks: Iterator[str], options: ReadOptions, place: Place
) -> Iterator[Record]:
    dialect, first_line = find_layout(sample, options, suffix)
    rows = iter(Rows(chunks if place.is_first else iter([sample]), dialect, first_line))
    first = _first_row(rows, options)
    if not place.is_first and (first is None or not sample.endswith(("\n", "\r"))):
        raise InvalidInput("The header is not near enough to the start to read the file in pieces.")
    if first is None:
        return
    table = _Table(first, options, dialect.delimiter)
    table.learn_spellings(Rows(iter([sample]), dialect, first_line))
    if not place.is_first:
        rows = iter(Rows(chunks, dialect))
    elif not table.header:
        rows = itertools.chain([first], rows)
    # Many programs write tab-separated files with no quoting, so that a quote is just text.
    doubts_quotes = dialect.delimiter == "\t" and options.quote is None
    if doubts_quotes:
        table.refuse_merged_rows(*first)
    rows = without_footer(rows, options.footer_rows) if place.is_last else rows
    records = table.records(rows, doubts_quotes)
    yield from records if place == Place() else as_a_piece(records, table.typed)


def as_a_piece(records: Iterable[Record], typed: Columns) -> Iterator[Record]:
    """Pieces must agree, so none may learn a column's spelling by itself, but for a point."""
    shared = [column.spelling or "." for column in typed.values()]
    yield from records
    if shared != [column.spelling or "." for column in typed.values()]:
        raise InvalidInput("A column's spelling shows too late to read the file in pieces.")


def sheet_records(
    rows_from: Callable[[int], Iterator[Row]], options: ReadOptions
) -> Iterator[Record]:
    """`rows_from` gives a sheet's rows from a line on, with numbers in the stated decimal mark."""
    first_line = find_header(rows_from(1)) if options.header_line is None else options.header_line
    rows = rows_from(first_line)
    if (first := _first_row(rows, options)) is None:
        return
    table = _Table(first, replace(options, decimal=options.decimal or "."), ",")
    table.learn_spellings(rows_from(first_line))
    rows = rows if table.header else itertools.chain([first], rows)
    yield from table.records(without_footer(rows, options.footer_rows), doubts_quotes=False)


def _first_row(rows: Iterator[Row], options: ReadOptions) -> Row | None:
    first = next(rows, None)
    if options.header_line and (first is None or first[0] != options.header_line):
        raise refusal(options.header_line, "there is no header here. Check --header-line.")
    return first


class _Table:
    def __init__(self, first: Row, options: ReadOptions, delimiter: str) -> None:
        self._line, cells = first
        self._delimiter = delimiter
        columns = parse_schema(options.schema) if options.schema else []
        self.header = [] if options.header_line == 0 else cells
        given = [cell.strip() for cell in self.header] or [column.name for column in columns]
        self._names = [name or f"_c{at}" for at, name in enumerate(given or [""] * len(cells))]
        self._unnamed = [self._names[at] for at, name in enumerate(given) if not name]
        self._refuse_repeated_names()
        self.typed = typed_columns(columns, self._names, self._line, options, delimiter)

    def learn_spellings(self, sample: Iterable[Row]) -> None:
        """Let a 2,5 or a 31/01/2024 further down settle what 1,234 or 01/02/2024 means."""
        typed = [(self._names.index(name), column) for name, column in self.typed.items()]
        with contextlib.suppress(InvalidInput):
            for _, cells in itertools.islice(sample, _ROWS_LEARNT_FROM if typed else 0):
                for at, column in typed:
                    if column.spelling is None and len(cells) > at:
                        with contextlib.suppress(ValueError):
                            column.convert(cells[at])

    def records(self, rows: Iterator[Row], doubts_quotes: bool) -> Iterator[Record]:
        # No character takes over six bytes as JSON. Measuring every row would slow a load.
        surely_fits = MAX_PAYLOAD_BYTES // 6 - sum(len(name) + 6 for name in self._names)
        for line, cells in rows:
            if self.is_header_again(cells):
                continue
            if doubts_quotes:
                self.refuse_merged_rows(line, cells)
            record = Record(line, self.payload(line, cells))
            yield record if len("".join(cells)) < surely_fits else check_record(record, SIZE_ADVICE)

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
        top, *rest = with_line_feeds(self._delimiter.join(cells)).split("\n")
        if not rest:
            return
        lines = [top, *filter(str.strip, rest[:-1]), *rest[-1:]]
        least = len(self._names) - len(self._unnamed) - 1
        if all(one.count(self._delimiter) >= least for one in lines):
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
        type_cells(line, payload, self.typed)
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


def typed_columns(
    columns: list[SchemaColumn], names: list[str], line: int, options: ReadOptions, delimiter: str
) -> Columns:
    spelt = options.decimal, options.date_order, delimiter
    return {_named(one, names, line): TypedColumn(one, *spelt) for one in columns}


def _named(column: SchemaColumn, names: list[str], line: int) -> str:
    if column.name in names:
        return column.name
    alike = [name for name in names if name.casefold() == column.name.casefold()]
    if len(alike) != 1:
        listed = ", ".join(map(brief, names[:20]))
        raise refusal(line, f"--schema names {brief(column.name)}, but the columns are {listed}.")
    return alike[0]


def type_cells(line: int, payload: dict[str, Any], typed: Columns) -> None:
    for name, column in typed.items():
        cell = payload.get(name, "")
        try:
            payload[name] = column.convert(cell)
        except ValueError as error:
            raise refusal(line, f"{brief(cell)} in column {brief(name)} {error}") from None


_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{2}")


def without_footer(rows: Iterator[Row], count: int | None) -> Iterator[Row]:
    """With no count each row waits for the next, so that a total is named before it is typed."""
    held: deque[Row] = deque()
    for row in rows:
        held.append(row)
        if len(held) > (1 if count is None else count):
            yield held.popleft()
    if count is None and held:
        if _is_total(held[0][1]):
            raise refusal(
                held[0][0],
                "the last row looks like a total. Pass --footer-rows 1 to leave it out, "
                "or --footer-rows 0 to read it as a record.",
            )
        yield held[0]


def _is_total(cells: list[str]) -> bool:
    label, *figures = [cell.strip() for cell in cells if cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label) and figures) and not any(map(_WORD.search, figures))
