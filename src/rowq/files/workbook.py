"""The rows of a workbook's sheet, as the text that a CSV file of it would hold."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from rowq.files.csv_layout import Row
from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.limits import brief

# A sheet can only be read whole, into memory.
_MAX_BYTES = 256 * 1024 * 1024
_NOTES = re.compile(r"read ?me|notes?|info|about|instructions", re.IGNORECASE)


def open_sheet(chunks: Iterator[bytes], name: str | None) -> CalamineSheet:
    file = io.BytesIO()
    for chunk in chunks:
        _check_size(file.tell() + file.write(chunk))
    try:
        if zipfile.is_zipfile(file):
            _check_size(sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        file.seek(0)
        return _choose(CalamineWorkbook.from_filelike(file), name)
    except PasswordError:
        raise InvalidInput("The workbook has a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidInput(
            f"The file cannot be read as a workbook: {str(error)[:200]!r}. "
            "Save the sheet as CSV or, if the file is a zip archive, unpack it."
        ) from None


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise TooLarge(
            "The workbook or archive unpacks to over 256 MiB. Save the sheet as CSV, or unpack it."
        )


def _choose(book: CalamineWorkbook, name: str | None) -> CalamineSheet:
    """The sheet of that name, or else the only one that shows anything but notes."""
    listed = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    if name is None:
        names = [one.name for one in listed if one.visible == SheetVisibleEnum.Visible]
    else:
        names = [one.name for one in listed if one.name.casefold() == name.casefold()]
    sheets = [book.get_sheet_by_name(each, load_merged_cells=False) for each in names]
    filled = [one for one in sheets if one.height]
    tables = [one for one in filled if one.width > 1 or not _NOTES.fullmatch(one.name)]
    if len(candidates := tables or filled or sheets[:1]) != 1:
        choices = ", ".join(brief(one.name) for one in listed[:20])
        raise InvalidInput(f"Choose one of the workbook's sheets with --sheet: {choices}.")
    return candidates[0]


def sheet_rows(sheet: CalamineSheet, decimal: str, first_line: int) -> Iterator[Row]:
    """The rows that are not blank, under the numbers that the sheet shows."""
    if not sheet.height:
        return
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for line, values in enumerate(rows, 1):
        cells = [_text(value, decimal) for value in values]
        if line >= first_line and "".join(cells).strip():
            yield line, cells


def _text(value: object, decimal: str) -> str:
    match value:
        case bool():
            return "TRUE" if value else "FALSE"
        case float() if value.is_integer() and abs(value) <= 2**53:
            return str(int(value))
        case float():  # A spreadsheet works to 15 digits, so its 0.1 + 0.2 is 0.3.
            return f"{Decimal(f'{value:.15g}'):f}".replace(".", decimal)
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, rest = divmod(abs(value), timedelta(minutes=1))
            seconds = f"{rest.total_seconds():06.3f}".removesuffix(".000")
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds}"
        case CellError():
            return value.value
    return str(value)
