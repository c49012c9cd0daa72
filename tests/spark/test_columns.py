"""Payloads become columns, and nothing of them is lost or misread on the way."""

import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import types as T

import rowq
from rowq.model.streaming import SchemaOutgrown
from rowq.spark import columns, drafts, typed
from rowq.spark.typed import PayloadReader, Typing, read_exactly
from rowq.spark.versions import arrow_schema
from tests.spark.driving import START, payloads, schema_of

AUTO = Typing(is_auto=True)


def struct(**fields):
    schema = T.StructType()
    for name, kind in fields.items():
        schema.add(name, kind)
    return schema


def read(schema, items, typing=None):
    return PayloadReader(schema, typing or Typing(), set()).read(list(map(json.dumps, items)))


def grown(schema, *items):
    return typed.grown(schema, [read_exactly(json.dumps(item)) for item in items])


def sent_again(schema, rows):
    batch = pa.RecordBatch.from_pylist(rows, arrow_schema(schema))
    return list(map(json.loads, drafts.payloads(batch)))


def test_what_the_schema_does_not_name_is_rescued_and_goes_back_into_a_payload():
    schema = struct(n="long", items=T.ArrayType(struct(sku="string")), _rescued="string")
    whole = {"n": 1, "items": [{"sku": "a"}, {"sku": "b", "qty": 2}], "x": None, "_rescued": 0}
    rows, _ = read(schema, [whole, {"n": 2, "items": []}])
    assert [row["_rescued"] for row in rows] == [
        '{"x":null,"_rescued":0,"items":[null,{"qty":2}]}',
        None,
    ]
    assert sent_again(schema, rows) == [whole, {"n": 2, "items": []}]


def test_names_match_in_any_case_and_a_clash_is_refused():
    schema = struct(userid="string", a=struct(b="long"), _rescued="string")
    rows, reasons = read(schema, [{"UserId": "bob", "A": {"B": 1}}, {"userid": "a", "userId": "b"}])
    assert rows == [{"userid": "bob", "a": {"b": 1}, "_rescued": None}]
    assert "has 'userid' twice, once as 'userId'" in reasons[1]
    with pytest.raises(rowq.InvalidInput, match="both 'n' and 'N'"):
        read(struct(n="long", N="long"), [])


@pytest.mark.parametrize(
    ("kind", "texts", "typing", "expected"),
    [
        ("double", ["1.234", "1.234,50", "12,00"], None, [1234, 1234.5, 12]),
        ("double", ["1.234", "1,234", "0.5"], None, [1.234, 1234, 0.5]),
        ("double", ["1.234", "7"], None, [7]),
        ("double", ["1.234", "0.5", "0,5"], None, [0.5, 0.5]),
        ("double", ["1.234", "0.5"], Typing(marks=[","]), [1234]),
        ("long", ["2.000"], None, []),
        (T.DecimalType(6, 3), ["1.234"], None, [Decimal("1.234")]),
        ("date", ["01.02.2024", "31.01.2024"], None, [date(2024, 2, 1), date(2024, 1, 31)]),
        ("date", ["01/02/2024"], Typing(orders=["mdy"]), [date(2024, 1, 2)]),
    ],
)
def test_text_that_reads_in_two_ways_follows_the_other_texts(kind, texts, typing, expected):
    rows, reasons = read(struct(v=kind), [{"v": text} for text in texts], typing)
    assert [row["v"] for row in rows] == expected
    assert len(reasons) == len(texts) - len(expected)
    assert typing or all("Pass --decimal" in reason for reason in reasons.values())


@pytest.mark.databases("sqlite")
def test_a_stream_learns_the_decimal_mark_beyond_its_batch(queue, query):
    queue.send_many([{"v": text} for text in ("1.234", "2.500", "12,00")])
    run = query(schema=schema_of("id", payload=struct(v="double")), maxRowsPerTrigger=1)
    assert [row["payload"]["v"] for [row] in run.drain()[0]] == [1234, 2500, 12]


@pytest.mark.databases("sqlite")
def test_a_misspelt_field_stops_a_stream_that_began_on_an_empty_queue(queue, query):
    run = query(schema=schema_of("id", payload=struct(n="long", contry="string")))
    assert run.next(START) == START
    queue.send({"n": 1, "Country": "DE", "line1": ""})
    end = run.next(START)
    with pytest.raises(rowq.InvalidInput, match=r"field 'contry'. Did you mean 'Country'"):
        run.rows(START, end)
    mended = query(schema=schema_of("id", payload=struct(country="string", line2="string")))
    assert [row["payload"]["country"] for row in mended.rows(START, end)] == ["DE"]
    assert payloads(queue, "done") == []


def test_a_numeric_filter_that_meets_only_text_is_refused(queue, query):
    queue.send({"total": "7"})
    with pytest.raises(rowq.InvalidInput, match="hold it as text"):
        query(where="total>5").next(START)
    queue.send({"total": 1})
    assert query(where="total>5").next(START) == START


def test_auto_finds_each_fields_type_and_never_changes_one():
    first = {"id": 1, "zip": "00123", "price": 2, "ok": True, "none": None, "empty": [], "mix": 1}
    second = {"ID": 2, "price": 2.5, "mix": "a", "big": 2**63, "a": {"b": [{"c": 1}]}, "": 1}
    schema = grown(T.StructType(), first, second, 5)
    assert schema.simpleString() == (
        "struct<id:bigint,zip:string,price:double,ok:boolean,mix:string,big:string,"
        "a:struct<b:array<struct<c:bigint>>>,_rescued:string>"
    )
    later = grown(schema, {"id": 1.5, "none": "x", "a": {"b": [{"d": True}]}, "_message": 1})
    assert later.simpleString() == schema.simpleString().replace(
        "c:bigint>>>", "c:bigint,d:boolean>>>,none:string"
    )


def test_auto_rescues_a_value_that_does_not_fit_and_stops_at_a_new_field():
    schema = grown(T.StructType(), {"n": 1, "x": 0.5, "a": {"b": 1}})
    items = [
        {"n": "007", "x": 2**53 + 1, "a": {"b": 1.5}},
        {"n": 1, "N": 2, "x": 0.1 + 0.2, "a": [1], "tags": []},
        "no object",
    ]
    rows, reasons = read(schema, items, AUTO)
    assert ([row["n"] for row in rows], rows[1]["x"], reasons) == ([None, 1, None], 0.1 + 0.2, {})
    assert sent_again(schema, rows) == items
    for item in ({"new": 1}, {"a": {"new": 1}}):
        with pytest.raises(SchemaOutgrown):
            read(schema, [item], AUTO)


def test_auto_rescues_the_fields_beyond_its_last_column(monkeypatch):
    monkeypatch.setattr(typed, "MOST_COLUMNS", 2)
    schema = grown(T.StructType(), {"a": {"x": 1, "y": 2}, "b": 3})
    assert read(schema, [{"b": 3}], AUTO) == ([{"a": None, "_rescued": '{"b":3}'}], {})


_VALUES = """null true 0 -0 -7 128 2147483648 9007199254740993 9223372036854775808 0.1 12.0 12.50
    1.005 99.99 100 1e2 1E-2 1e999 1e40 0.12345678901234567890123 "" "NA" "7" "2.500" "12.50" "1e1"
    340282366920938463463374607431768211457 "." "é\\n" "true" "2024-01-31" "2024-02-30"
    "0000-01-01" "2024-01-31T09:30:00" "2024-01-31T24:00:00" "2024-01-31T09:30:60"
    "2024-01-31T09:30:00.5Z" "2024-01-31T09:30:00.1234567Z" "2024-01-31T09:30:00-01:30" [] [1,null]
    [1.5] ["2024-01-31"] {} {"a":1} {"a":null} {"A":1} {"a":1,"a":2} {"a":1,"b":2}"""


@pytest.mark.parametrize(
    "kind",
    [
        *("boolean", "byte", "integer", "long", "double", "string", "date", "timestamp"),
        *(T.TimestampNTZType(), T.DecimalType(4, 2), struct(a="long")),
        *(T.ArrayType(T.LongType(), False), T.ArrayType(T.DateType())),
        T.StructType().add("a", "long", False),
    ],
    ids=str,
)
@pytest.mark.parametrize("typing", [Typing(), AUTO], ids=["stated", "auto"])
def test_a_page_that_arrow_types_is_typed_as_the_rules_say(kind, typing):
    schema = struct(_rescued="string", v=kind)
    arrow, taken = pa.struct(arrow_schema(schema)), 0
    fields = [f'{{"v":\n{value}}}' for value in _VALUES.split()]
    for text in [*fields, *_VALUES.split(), '{"_rescued":"x"}', '{"v":null,"w":1}']:
        quick = columns._read_plain(pa.chunked_array([[text, text]]), arrow, typing.is_auto)
        if quick is not None:
            rows, _ = PayloadReader(schema, typing, set()).read([text, text])
            assert quick.to_pylist() == pa.array(rows, arrow).to_pylist(), text
            taken += 1
    assert taken
