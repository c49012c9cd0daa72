"""Splits text into rows, and finds a table's delimiter and header line, or refuses to guess."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rowq.files.options import DELIMITERS, NO_QUOTE, ReadOptions
from rowq.files.record import refusal, too_large
from rowq.files.source import with_line_feeds
from rowq.model.limits import MAX_PAYLOAD_BYTES

if TYPE_CHECKING:
    from _csv import Reader

QUOTE_ADVICE = "If quotes are ordinary text in this file, pass --quote none."
SIZE_ADVICE = (
    "Look for a quote that is never closed, or pass --format if the file is not CSV. "
    + QUOTE_ADVICE
)
# Empty cells and padding make a row longer than the payload that it becomes.
_MAX_ROW_CHARS = 2 * MAX_PAYLOAD_BYTES

Row = tuple[int, list[str]]


class CsvDialect(NamedTuple):
    delimiter: str
    quote: str | None
    is_spaced: bool = False
    """A space follows each delimiter, and is not part of the cell."""

    def reader(self, lines: Iterable[str], *, strict: bool) -> "Reader":
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=strict,
        )


class Rows:
    """The rows that are not blank, from `first_line` on."""

    def __init__(self, chunks: Iterator[str], dialect: CsvDialect, first_line: int = 1) -> None:
        self._chunks = chunks
        self._dialect = dialect
        self._first_line = first_line
        self._line = 1

    def __iter__(self) -> Iterator[Row]:
        # The csv module has only this process-wide setting, and its default is below our limit.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * _MAX_ROW_CHARS))
        lines = itertools.chain.from_iterable(
            io.StringIO(text, newline="") for text in self._whole_lines()
        )
        # Lines above the table are skipped unparsed: a title may have a stray quote.
        for _ in itertools.islice(lines, self._first_line - 1):
            self._line += 1
        reader = self._dialect.reader(lines, strict=True)
        try:
            for cells in reader:
                if cells and (cells[0].strip(" \x1a").strip() or "".join(cells[1:]).strip()):
                    yield self._line, cells
                self._line = self._first_line + reader.line_num
        except csv.Error as error:
            raise refusal(self._line, _explain(error)) from None

    def _whole_lines(self) -> Iterator[str]:
        unfinished: list[str] = []
        row_before = previous_size = held = 0
        for chunk in self._chunks:
            # A row that has begun since the last chunk came lies within that chunk.
            carried = held if self._line == row_before else previous_size
            if carried > _MAX_ROW_CHARS:
                raise too_large(self._line, SIZE_ADVICE)
            held = carried + len(chunk)
            row_before, previous_size = self._line, len(chunk)
            if end := after_last_line(chunk):
                yield "".join([*unfinished, chunk[:end]])
                unfinished.clear()
            unfinished.append(chunk[end:])
        yield "".join(unfinished)


def after_last_line(text: str) -> int:
    return max(text.rfind("\n"), text.rfind("\r")) + 1


def _explain(error: csv.Error) -> str:
    if "end of data" in str(error):
        return f"a quote opens in this row and is never closed. Close it. {QUOTE_ADVICE}"
    return (
        "text follows a closing quote. Write a quote inside a quoted cell twice, or pass "
        f"--delimiter or --header-line if the table was misjudged. {QUOTE_ADVICE}"
    )


_SAMPLE_ROWS = 200
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"\s*[-+$€£]?\d[\d.,:/TZ+ -]*%?\s*")
_YEAR_OR_MONTH = re.compile(r"\s*(?:19|20)\d\d(?:-\d\d)?\s*")


def find_layout(sample: str, options: ReadOptions, suffix: str) -> tuple[CsvDialect, int]:
    """With the header's line or, if there is no header, the first row's."""
    sample = with_line_feeds(sample)
    hint = _EXCEL_HINT.match(sample)
    start = options.header_line or (2 if hint else 1)
    stated = options.delimiter or (hint[1] if hint else None)
    quote = None if options.quote == NO_QUOTE else options.quote or '"'
    delimiter = stated or _find_delimiter(sample, quote, start, suffix)
    if delimiter == quote:
        raise refusal(1, f"{quote!r} cannot be both the delimiter and --quote.")
    if options.header_line is None and (rows := _sample_rows(sample, delimiter, quote, start)):
        start = find_header(rows, delimiter)
    first = "".join(itertools.islice(io.StringIO(sample), start - 1, start))
    is_spaced = first.count(delimiter) == first.count(delimiter + " ") > 0
    return CsvDialect(delimiter, quote, is_spaced), start


def _sample_rows(sample: str, delimiter: str, quote: str | None, start: int) -> list[Row]:
    lines = itertools.islice(io.StringIO(sample), start - 1, None)
    reader = CsvDialect(delimiter, quote, is_spaced=delimiter != " ").reader(lines, strict=False)
    rows: list[Row] = []
    line = start
    try:
        for cells in itertools.islice(reader, _SAMPLE_ROWS):
            if _extent(cells):
                rows.append((line, cells))
            line = start + reader.line_num
    except csv.Error:
        pass  # The real reading reports it, with its line.
    return rows


def _find_delimiter(sample: str, quote: str | None, start: int, suffix: str) -> str:
    """The one that cuts the most rows into the same number of cells."""
    cuts = {each: _sample_rows(sample, each, quote, start) for each in DELIMITERS}
    scores = {each: _evenness(rows) for each, rows in cuts.items()}
    best = [each for each in DELIMITERS if scores[each] == max(scores.values())]
    if suffix in (".tsv", ".tab") and "\t" in best:
        return "\t"
    if suffix in (".tsv", ".tab") and not scores["\t"][0]:
        if scores[best[0]][0] < len(cuts[best[0]]):
            return "\t"
        best = ["\t", best[0]]  # One column, as the name says, or a table with the wrong name.
    if len(best) > 1 and scores[best[-1]][0]:
        choices = " or ".join(map(repr, best))
        raise refusal(start, f"the delimiter could be {choices}. Choose one with --delimiter.")
    return best[0]


def _evenness(rows: list[Row]) -> tuple[int, bool]:
    widths = Counter(len(cells) for _, cells in rows)
    splits_first_row = bool(rows) and len(rows[0][1]) > 1
    if not splits_first_row and widths[1] > len(rows) - widths[1] and _is_one_column(rows):
        return 0, False
    del widths[1]
    # A cell that still ends in its closing quote was cut at the wrong places.
    is_clean = not any(cell.endswith('"') for _, cells in rows[:2] for cell in cells)
    return max(widths.values(), default=0), is_clean and bool(widths)


def _is_one_column(rows: list[Row]) -> bool:
    """Rows of one cell are titles if they stand above the wider rows, but data if among them."""
    below_titles = itertools.dropwhile(lambda row: len(row[1]) == 1, rows)
    widths = [len(cells) for _, cells in below_titles]
    return len(widths) < 2 or 1 in widths


def find_header(from_the_top: Iterable[Row], delimiter: str | None = None) -> int:
    if not (rows := list(itertools.islice(from_the_top, _SAMPLE_ROWS))):
        return 1
    usual = _commonest(_extent(cells) for _, cells in rows)
    index = next(index for index, (_, cells) in enumerate(rows) if _spans(cells, usual))
    if index and not _follows_titles(rows, index):
        cut = f" when cut at {delimiter!r}" if delimiter else ""
        raise refusal(
            rows[0][0],
            f"this row has {_extent(rows[0][1])} of the {usual} cells that line {rows[index][0]} "
            f"has{cut}, so it could be a title or the header. Pass the header's line with "
            f"--header-line{', or another --delimiter' if delimiter else ''}.",
        )
    _check_is_header(rows[index:])
    _check_for_units(rows[index:])
    return rows[index][0]


def _spans(cells: list[str], usual: int) -> bool:
    """Whether the row is as wide as the table. A spreadsheet pads its titles with empty cells."""
    filled = sum(1 for cell in cells if cell.strip())
    if _extent(cells) >= usual:
        return filled > 1 or usual <= 2
    return len(cells) >= usual and filled > max(usual / 2, 2)


def _follows_titles(rows: list[Row], index: int) -> bool:
    (line, cells), (line_above, above) = rows[index], rows[index - 1]
    is_set_apart = (
        line > line_above + 1 and index + 1 < len(rows) and rows[index + 1][0] == line + 1
    )
    is_padded = len(above) == len(cells) and sum(1 for cell in above if cell.strip()) == 1
    is_marked = is_padded or above[0].startswith("#")
    return _are_names(cells) and (is_set_apart or is_marked or _heads_numbers(rows[index:]))


def _check_is_header(rows: list[Row]) -> None:
    line, cells = rows[0]
    is_set_apart = len(rows) > 1 and rows[1][0] > line + 1
    has_values = any(map(_NUMBER_OR_DATE.fullmatch, cells))
    if (is_set_apart or has_values) and _heads_numbers(rows[1:]) and _are_names(rows[1][1]):
        raise refusal(
            line, f"the header could be this line or line {rows[1][0]}. Say which: --header-line."
        )
    if any(map(_is_value, cells)) or (has_values and _YEAR_OR_MONTH.fullmatch(cells[0])):
        raise refusal(
            line,
            f"this row looks like data, not column names. Pass --header-line {line} if it is "
            "the header, or --header-line 0 if there is none.",
        )


def _check_for_units(rows: list[Row]) -> None:
    if len(rows) < 4 or len(rows[1][1]) < 2:
        return
    columns = itertools.zip_longest(*(cells for _, cells in rows[1:]), fillvalue="")
    if all(_is_word_over_numbers(column) for column in columns if column[0].strip()):
        raise refusal(
            rows[1][0],
            "this row has only words above columns of numbers, like a row of units. "
            f"Remove it, or pass --header-line {rows[0][0]} to read it as a record.",
        )


def _are_names(cells: list[str]) -> bool:
    names = [cell.strip() for cell in cells if cell.strip()]
    return len(set(names)) == len(names) and not any(map(_is_value, names))


def _is_value(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell)) and not _YEAR_OR_MONTH.fullmatch(cell)


def _heads_numbers(rows: list[Row]) -> bool:
    columns = itertools.zip_longest(*(cells for _, cells in rows), fillvalue="")
    return any(map(_is_word_over_numbers, columns))


def _is_word_over_numbers(column: tuple[str, ...]) -> bool:
    top, below = column[0].strip(), [cell for cell in column[1:] if cell.strip()]
    if not top or not below or _NUMBER_OR_DATE.fullmatch(top):
        return False
    return all(map(_NUMBER_OR_DATE.fullmatch, below))


def _extent(cells: list[str]) -> int:
    return next((size for size in range(len(cells), 0, -1) if cells[size - 1].strip()), 0)


def _commonest(extents: Iterable[int]) -> int:
    """The commonest width of over one cell, since there may be more titles than rows."""
    counts = Counter(extent for extent in extents if extent > 1)
    return max(counts, key=lambda extent: (counts[extent], extent), default=1)
