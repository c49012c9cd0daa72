"""Spark's types on their way into payloads, and out of them."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import types as T

import rowq
from rowq.spark.drafts import check_writable, payloads
from rowq.spark.typed import PayloadReader, Typing
from tests.files import reading

MOMENT = datetime(2024, 1, 31, 9, 30, 0, 123456)
IN_UTC = MOMENT.replace(tzinfo=UTC)
DIGITS = "12345678901234567890.123456789012345678"


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (pa.int64(), 2**63 - 1, 2**63 - 1),
        (pa.float32(), 0.1, 0.1),
        (pa.decimal128(38, 18), Decimal(DIGITS), DIGITS),
        (pa.decimal128(12, 10), Decimal(0), "0.0000000000"),
        (pa.timestamp("us", "Asia/Kathmandu"), IN_UTC, "2024-01-31T09:30:00.123456Z"),
        (pa.timestamp("us"), MOMENT, "2024-01-31T09:30:00.123456"),
        (pa.date32(), date(1, 1, 1), "0001-01-01"),
        (pa.binary(), b"\x00\xff", "AP8="),
        (pa.list_(pa.date32()), [None, date(2024, 1, 1)], [None, "2024-01-01"]),
        (pa.map_(pa.int32(), pa.list_(pa.bool_())), [(1, [True]), (2, [])], {"1": [True], "2": []}),
        (pa.struct([("a", pa.struct([("b", pa.string())]))]), {"a": None}, {"a": None}),
    ],
)
def test_a_value_and_its_null_reach_the_payload_without_loss(kind, value, expected):
    column = pa.array([value, None, value, None], kind)[1:]
    written = payloads(pa.record_batch({"v": column}))
    assert list(map(json.loads, written)) == [{"v": None}, {"v": expected}, {"v": None}]


@pytest.mark.parametrize("name", ["Cost $", 'a"b\\c', "line\nbreak", "é", ""])
def test_any_column_name_is_a_field_name(name):
    assert json.loads(payloads(pa.record_batch({name: [1]}))[0]) == {name: 1}


@pytest.mark.parametrize(
    ("schema", "advice"),
    [
        (T.StructType().add("a", "long").add("a", "long"), "Two columns are named 'a'"),
        (T.StructType().add("v", T.VariantType()), "'v' is VARIANT"),
        (T.StructType().add("m", T.MapType(T.DoubleType(), T.LongType())), "no JSON form"),
    ],
)
def test_a_type_with_no_json_form_is_refused(schema, advice):
    with pytest.raises(rowq.InvalidInput, match=advice):
        check_writable(schema)


def read(kind, text, nullable=True):
    reader = PayloadReader(T.StructType().add("v", kind, nullable), Typing(), set())
    return reader.read([f'{{"v": {text}}}'])


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (T.LongType(), '"00123"', 123),
        (T.LongType(), "12.0", 12),
        (T.LongType(), '""', None),
        (T.DoubleType(), "3", 3.0),
        (T.DecimalType(38, 18), DIGITS, Decimal(DIGITS)),
        (T.BooleanType(), '"TRUE"', True),
        (T.StringType(), '""', ""),
        (T.StringType(), '{"a": [1.10]}', '{"a":[1.10]}'),
        (T.BinaryType(), '"AP8="', b"\x00\xff"),
        (T.TimestampType(), '"2024-01-31T10:30:00.123456+01:00"', IN_UTC),
        (T.TimestampType(), '"2024-01-31 09:30:00.123456"', IN_UTC),
        (T.MapType(T.StringType(), T.DateType()), '{"a": "2024-01-31"}', [("a", MOMENT.date())]),
    ],
)
def test_a_field_that_fits_is_typed(kind, text, expected):
    assert read(kind, text) == ([{"v": expected}], {})


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        (T.ByteType(), "128", "['v'] is 128, which TINYINT cannot hold"),
        (T.LongType(), "1.5", "is 1.5"),
        (T.LongType(), "true", "is True"),
        (T.LongType(), '"1,234"', "is '1,234'"),
        (T.LongType(), "1e999999", "BIGINT"),
        (T.DoubleType(), '"NaN"', "DOUBLE"),
        (T.FloatType(), "1e39", "FLOAT"),
        (T.DecimalType(4, 2), "1.005", "DECIMAL(4,2)"),
        (T.DecimalType(4, 2), "100", "DECIMAL(4,2)"),
        (T.BooleanType(), "1", "BOOLEAN"),
        (T.DateType(), '"01/02/2024"', "DATE"),
        (T.TimestampType(), "1700000000", "TIMESTAMP"),
        (T.TimestampType(), '"0001-01-01T00:00+01:00"', "TIMESTAMP"),
        (T.TimestampNTZType(), '"2024-01-31T09:30Z"', "TIMESTAMP_NTZ"),
        (T.ArrayType(T.LongType()), '[1, "x"]', "['v'][1] is 'x'"),
        (T.StringType(), "null", "['v'] is missing"),
    ],
)
def test_a_field_that_does_not_fit_gives_a_reason_and_no_null(kind, text, reason):
    values, reasons = read(kind, text, nullable=False)
    assert values == []
    assert reason in reasons[0]


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        (T.LongType(), "NA", None),
        (T.LongType(), " ", None),
        (T.LongType(), "1,234,567", 1234567),
        (T.DoubleType(), "1.234,5", 1234.5),
        (T.DecimalType(6, 2), "−1 234.50", Decimal("-1234.5")),
        (T.BooleanType(), " t ", True),
        (T.BooleanType(), "0", False),
        (T.StringType(), "NA", "NA"),
        (T.DateType(), "31 Jan 2024", MOMENT.date()),
        (T.DateType(), "Jan 31 2024", MOMENT.date()),
        (T.DateType(), "31-jan-2024", MOMENT.date()),
        (T.DateType(), "2024/1/31 00:00", MOMENT.date()),
        (T.TimestampType(), "January 31st, 2024 9:30:00.123456 AM", IN_UTC),
        (T.TimestampType(), "Wed, 31 Jan 2024 10:30:00.123456 +0100", IN_UTC),
        (T.TimestampType(), "2024-01-31 10:30:00.123456 Europe/Berlin", IN_UTC),
        (T.TimestampNTZType(), "Sept 1 2024 12:05 am", datetime(2024, 9, 1, 0, 5)),
    ],
)
def test_a_cell_means_the_same_whether_load_or_run_types_it(kind, cell, expected):
    [loaded] = reading.payloads(f'id,v\n1,"{cell}"\n', schema=f"v {kind.simpleString()}")
    for value in (cell, loaded["v"]):
        assert read(kind, json.dumps(value)) == ([{"v": expected}], {})


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        (T.LongType(), "1,234"),
        (T.BooleanType(), "maybe"),
        (T.DateType(), "Feb 30 2024"),
        (T.DateType(), "Jan 1 24"),
        (T.DateType(), "2024-01-31 09:30"),
        (T.TimestampType(), "1701011200"),
        (T.TimestampType(), "Jan 1 2024 13:00 PM"),
        (T.TimestampType(), "2024-10-27 02:30 Europe/Berlin"),
        (T.TimestampType(), "yesterday"),
    ],
)
def test_a_cell_that_load_refuses_does_not_fit_in_run(kind, cell):
    assert repr(cell) in reading.refusal(f'id,v\n1,"{cell}"\n', schema=f"v {kind.simpleString()}")
    assert repr(cell) in read(kind, json.dumps(cell))[1][0]
