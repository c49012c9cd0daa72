import pytest
from hypothesis import given, strategies as st

from tests.files.reading import payloads, refusal


def column(*cells, delimiter=","):
    return f"id{delimiter}v\n" + "".join(f'1{delimiter}"{cell}"\n' for cell in cells)


def typed(text, type_name, **options):
    return [payload["v"] for payload in payloads(text, schema=f"v {type_name}", **options)]


def test_schema_types_the_columns_it_names_and_leaves_the_rest_text():
    text = "ID,zip,Cost Total $,a`b\n7,00123,1.5,yes\n"
    schema = "`Cost Total $` DECIMAL(10, 2), id bigint NOT NULL, `a``b`: BOOLEAN"
    assert payloads(text, schema=schema) == [
        {"ID": 7, "zip": "00123", "Cost Total $": 1.5, "a`b": True}
    ]


def test_schema_names_the_columns_of_a_file_without_a_header():
    assert payloads("1,x\n", schema="n INT, s STRING", header_line=0) == [{"n": 1, "s": "x"}]


@pytest.mark.parametrize(
    ("type_name", "cell", "value"),
    [
        ("INT", " 12.0 ", 12),
        ("INT", "1,234,567", 1234567),
        ("INT", "", None),
        ("BIGINT", "-9223372036854775808", -(2**63)),
        ("DOUBLE", "2", 2.0),
        ("DOUBLE", "1.234", 1.234),
        ("DOUBLE", "−1.234,5", -1234.5),
        ("DOUBLE", "1\xa0234,5", 1234.5),
        ("DOUBLE", "N/A", None),
        ("DECIMAL(38)", "9" * 38, 10**38 - 1),
        ("BOOLEAN", "FALSE", False),
        ("DATE", "2024/1/2", "2024-01-02"),
        ("DATE", "2 Jan 2024", "2024-01-02"),
        ("TIMESTAMP", "2024-01-02 03:04Z", "2024-01-02T03:04:00+00:00"),
        ("STRING", " N/A", " N/A"),
    ],
)
def test_cell_becomes_the_json_value_of_its_type(type_name, cell, value):
    assert repr(typed(column(cell), type_name)) == repr([value])


@pytest.mark.parametrize(
    ("type_name", "cell"),
    [
        ("INT", "1.5"),
        ("INT", "1_000"),
        ("INT", "2147483648"),
        ("INT NOT NULL", ""),
        ("DOUBLE", "1e999"),
        ("DOUBLE", "$5"),
        ("DECIMAL(4, 2)", "100"),
        ("DECIMAL(4, 2)", "0.125"),
        ("DECIMAL(38, 2)", "12345678901234567890.12"),
        ("BOOLEAN", "maybe"),
        ("DATE", "01/02/2024"),
        ("DATE", "2024-02-30"),
        ("DATE", "2024-01-02 10:00"),
    ],
)
def test_cell_that_does_not_fit_is_refused_with_its_line_and_column(type_name, cell):
    message = refusal(column(cell), schema=f"v {type_name}")
    assert message.startswith(f"Line 2: {cell!r} in column 'v'")
    assert "--schema" in message


def test_thousands_or_fraction_is_settled_by_the_column_or_the_option():
    alone = column("1.234", delimiter=";")
    assert "--decimal" in refusal(alone, schema="v DOUBLE")
    assert "--decimal" in refusal(column("1,234"), schema="v DOUBLE")
    assert typed(alone, "DOUBLE", decimal=",") == [1234]
    assert typed(column("1.234", "2,5", delimiter=";"), "DOUBLE") == [1234, 2.5]
    assert "decimal mark" in refusal(column("1.5", "2,5"), schema="v DOUBLE")


@pytest.mark.parametrize(
    "cells",
    [
        ("01.02.2024", "31.01.2024"),
        ("1. 2. 2024", "31. 1. 2024"),
        ("1/2/2024", "31/1/2024"),
        ("02/01/2024", "01/31/2024"),
        ("02-01-2024", "01-31-2024"),
    ],
)
def test_a_later_cell_shows_whether_the_day_or_the_month_comes_first(cells):
    days = typed(column(*[cells[0]] * 500, cells[1]), "DATE")
    assert days == ["2024-02-01"] * 500 + ["2024-01-31"]


def test_day_or_month_first_is_settled_by_the_option_and_never_changes_in_a_column():
    alone = column("1/2/2024 3:04 PM")
    assert "--date-order" in refusal(alone, schema="v TIMESTAMP")
    assert typed(alone, "TIMESTAMP", date_order="mdy") == ["2024-01-02T15:04:00"]
    assert typed(alone, "TIMESTAMP", date_order="DMY") == ["2024-02-01T15:04:00"]
    assert typed(column("03.03.2024"), "DATE") == ["2024-03-03"]
    assert refusal(column("31/1/2024", "1/31/2024"), schema="v DATE").startswith("Line 3:")
    assert "column's order" in refusal(column("1/31/2024"), schema="v DATE", date_order="dmy")
    assert "century" in refusal(column("31.01.24"), schema="v DATE", date_order="dmy")


def test_schema_naming_an_absent_column_lists_those_present():
    assert "the columns are 'id', 'v'" in refusal(column("1"), schema="w INT")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_doubles_come_back_exactly(numbers):
    assert repr(typed(column(*numbers), "DOUBLE")) == repr(numbers)
