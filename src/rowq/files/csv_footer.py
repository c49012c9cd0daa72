"""Keeps the totals and notes under a table from becoming messages."""

import re
from collections import deque
from collections.abc import Iterator

from rowq.files.csv_rows import Row
from rowq.files.record import refusal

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
