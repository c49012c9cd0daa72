import io
import zipfile
from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter

from rowq.files import workbook as reading
from tests.files.reading import payloads, records, refusal

_FORMATS = {date: "dd.mm.yyyy", datetime: "m/d/yy h:mm", time: "h:mm", timedelta: "[h]:mm:ss"}


def workbook(at=(0, 0), **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if name == "hidden":
                sheet.hide()
            for row, values in enumerate(rows, at[0]):
                for column, value in enumerate(values, at[1]):
                    style = book.add_format({"num_format": _FORMATS.get(type(value), "General")})
                    if value == "#DIV/0!":
                        sheet.write_formula(row, column, "=1/0", style, value)
                    else:
                        sheet.write(row, column, value, style)
    return file.getvalue()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("00123", "00123"),
        ("two\nlines", "two\nlines"),
        (4006381333931, "4006381333931"),
        (0.1 + 0.2, "0.3"),
        (-1.5e-7, "-0.00000015"),
        (True, "TRUE"),
        (None, ""),
        ("#DIV/0!", "#DIV/0!"),
        (date(2024, 2, 1), "2024-02-01"),
        (datetime(2024, 2, 1, 9, 30), "2024-02-01T09:30:00"),
        (time(9, 30), "09:30:00"),
        (timedelta(hours=36, seconds=5), "36:00:05"),
    ],
)
def test_a_cell_gives_the_text_that_csv_would_hold(value, text):
    assert payloads(workbook(a=[["id", "v"], [1, value]])) == [{"id": "1", "v": text}]


def test_a_sheet_is_laid_out_and_typed_as_csv_is_under_its_own_row_numbers():
    rows = [["Sales"], [], ["n", "total", "day"], [1, 1.234, date(2024, 2, 1)]]
    rows += [[2, "1.234,5", "31.01.2024"], ["Total", 9]]
    data, options = workbook((2, 1), a=rows), {"schema": "total DOUBLE, day DATE"}
    assert refusal(data, schema="n INT").startswith("Line 8: the last row looks like a total")
    assert "--decimal" in refusal(data, footer_rows=1, **options)
    assert records(data, footer_rows=1, decimal=",", **options) == [
        (6, {"n": "1", "total": 1.234, "day": "2024-02-01"}),
        (7, {"n": "2", "total": 1234.5, "day": "2024-01-31"}),
    ]
    assert payloads(data, header_line=5, footer_rows=2)[0]["n"] == "1"


def test_one_of_several_sheets_must_be_chosen_unless_the_others_are_empty_hidden_or_notes():
    first, second = [["a"], ["x"]], [["b"], ["y"]]
    assert payloads(workbook(empty=[], one=first, hidden=second, more=[])) == [{"a": "x"}]
    assert payloads(workbook(empty=[])) == []
    assert payloads(workbook(README=second, one=first)) == [{"a": "x"}]
    assert payloads(workbook(Notes=second)) == [{"b": "y"}]
    assert "--sheet" in refusal(workbook(Notes=[["id", "note"]], one=first))
    both = workbook(one=first, two=second)
    assert "--sheet: 'one', 'two'" in refusal(both)
    assert "--sheet: 'one', 'two'" in refusal(both, sheet="three")
    assert payloads(both, sheet="Two") == [{"b": "y"}]


def test_options_of_another_kind_of_file_are_refused():
    assert "--delimiter is not for a workbook" in refusal(workbook(a=[["a"]]), delimiter=";")
    assert "--sheet is not for CSV" in refusal("a,b\n", sheet="one")


def test_an_archive_and_an_oversized_workbook_are_refused(monkeypatch):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "a,b\n" * 10_000)
    assert "unpack it" in refusal(file.getvalue())
    monkeypatch.setattr(reading, "_MAX_BYTES", 10_000)
    assert "unpacks to over" in refusal(file.getvalue())
