import dataclasses
import datetime
import decimal
import functools

import pytest
import sqlalchemy as sa

import rowq
from tests.support.staging import payloads, rows, take_all

MIB = 1024 * 1024


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 1)


EXACT = [
    *(None, True, 0, -0.0, 1.0, 0.1, 1e308, 5e-324, 1.7976931348623157e308, "", [], {}),
    *(2**63, -(2**64), 10**300, "null", "\\u0000", "😀 é \u2028 \x1b \x7f \ufffe", "%s ? $1 :a '"),
    {"b": 1, "a": {"": [1, "1", None]}, 'q"\\': "\r\n\t"},
    nested(31),
    *(b"", b"\x00\xff\xfe"),
]


def test_payloads_come_back_exactly(queue):
    for payload in EXACT:
        queue.send(payload)
    queue.send_many(EXACT)
    assert repr(take_all(queue)) == repr(EXACT * 2)
    assert repr(payloads(queue.find("done"))) == repr(EXACT * 2)


def test_payloads_at_the_size_limit_are_split_into_statements_that_fit(queue):
    large = ['"' * (MIB // 2 - 1), "😀" * (MIB // 4 - 1), b"\xff" * MIB, *["x" * (MIB - 2)] * 18]
    assert queue.send_many(large) == len(large)
    assert take_all(queue) == large


circular = []
circular.append(circular)
bomb = functools.reduce(lambda inner, _: [inner] * 10, range(20), "x")


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        ({"a": [float("nan")]}, r"nan.*\$\['a'\]\[0\]"),
        (float("inf"), "inf"),
        ({"a": "\x00"}, "NUL"),
        ({"\ud800": 1}, "surrogate"),
        ({1: "a"}, "not a string"),
        ({"a": (1, 2)}, "tuple"),
        ({"a": b"x"}, "bytes"),
        ({"at": datetime.date(2020, 1, 1)}, "date"),
        (decimal.Decimal(1), "Decimal"),
        (10**400, "308 digits"),
        (nested(32), "deeper than 31"),
        (circular, "deeper than 31"),
        (bomb, "limit is 1 MiB"),
        ("x" * MIB, "limit is 1 MiB"),
        ("é" * (MIB // 2), "limit is 1 MiB"),
        (b"x" * (MIB + 1), "limit is 1 MiB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
@pytest.mark.databases("sqlite")  # Refused before any database is asked.
def test_what_would_not_come_back_equal_is_refused(queue, payload, reason):
    with pytest.raises(rowq.InvalidInput, match=reason):
        queue.send(payload)
    with pytest.raises(rowq.InvalidInput, match="Item 1"):
        queue.send_many([1, payload])
    assert queue.find().count() == 0


def test_a_dataclass_is_sent_as_its_fields(queue):
    @dataclasses.dataclass
    class Order:
        day: datetime.date
        lines: tuple[int, ...]

    queue.send(Order(datetime.date(2020, 1, 2), (1, 2)))
    assert take_all(queue) == [{"day": "2020-01-02", "lines": [1, 2]}]


def test_verbatim_text_comes_back_byte_for_byte_and_is_searchable_if_json(queue):
    texts = ['{ "a" :  1.50 }', "plain", '{"a": 1, "a": 2}', '{"a": 1e-99999}', '"\\u0000"', ""]
    queue.send_many(map(rowq.Verbatim, texts))
    assert [message.body for message in queue.find()] == texts
    assert payloads(queue.find(where={"a": {"$exists": True}})) == [{"a": 1.5}]
    assert take_all(queue) == [{"a": 1.5}, *texts[1:]]


def test_a_plain_sql_insert_is_a_send_that_rowq_all_shows(queue, engine):
    rows(engine, "INSERT INTO rowq_messages (queue, payload) VALUES ('jobs', :p)", p='{"n": 1}')
    rows(
        engine,
        "INSERT INTO rowq_messages (queue, payload, kind, priority, due_at) "
        "VALUES ('jobs', '2', 'k', 5, '2999-01-01 00:00:00')",
    )
    states = "SELECT state FROM rowq_all WHERE state <> 'x' ORDER BY id"
    assert rows(engine, states) == [("ready",), ("scheduled",)]
    assert take_all(queue) == [{"n": 1}]
    assert rows(engine, states) == [("done",), ("scheduled",)]


@pytest.mark.parametrize(
    "payload",
    ["{", "", '{"a": "\\u0000"}', '{"a": 1e999999}', '"\\ud800"', "[" * 5000 + "]" * 5000],
    ids=lambda text: text[:12],
)
def test_a_malformed_row_is_refused_or_harms_only_itself(queue, engine, payload):
    insert = "INSERT INTO rowq_messages (queue, payload) VALUES ('jobs', :p)"
    try:
        rows(engine, insert, p=payload)
        inserted = 1
    except sa.exc.DBAPIError:
        inserted = 0
    queue.send({"a": 1})
    assert payloads(queue.find(where={"a": 1})) == [{"a": 1}]
    received = take_all(queue)
    assert received[-1] == {"a": 1}
    assert len(received) - 1 + len(list(queue.find("dead"))) == inserted


@pytest.mark.parametrize("column", ["priority", "due_at"])
def test_the_table_refuses_a_row_that_no_claim_would_find(engine, column):
    for value in {"priority": ["101", "-101"], "due_at": ["NULL", "'tomorrow at noon'"]}[column]:
        with pytest.raises(sa.exc.DBAPIError):
            rows(
                engine,
                f"INSERT INTO rowq_messages (queue, payload, {column}) VALUES ('q', '1', {value})",
            )


def test_unreadable_headers_make_that_message_dead(queue, engine):
    rows(engine, "INSERT INTO rowq_messages (queue, payload, headers) VALUES ('jobs', '1', '[]')")
    queue.send(2)
    assert payloads(queue.receive()) == [2]
    [dead] = queue.find("dead")
    assert "cannot be decoded" in dead.last_error
