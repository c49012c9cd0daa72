import json

import pytest
from hypothesis import given, strategies as st

from rowq.files.json_records import json_records
from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES
from tests.files.reading import payloads, records, refusal

texts = st.text(st.characters(codec="utf-8", exclude_characters="\x00"))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e308, 1e308) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@given(st.lists(values), st.sampled_from([None, 2]), st.booleans(), st.integers(1, 40))
def test_values_come_back_exactly_wherever_the_chunks_are_cut(sent, indent, is_ascii, size):
    def spelled(value):
        return json.dumps(value, indent=indent, ensure_ascii=is_ascii)

    for stated, text in {"json": spelled(sent), "jsonl": "\n".join(map(spelled, sent))}.items():
        chunks = (text[at : at + size] for at in range(0, len(text), size))
        assert repr([record.payload for record in json_records(chunks, stated)]) == repr(sent)


def test_big_integers_and_floats_keep_their_type_and_digits():
    text = '[123456789012345678901234567890, 1.0, -0.0, 1e2, 0.1, "\\ud83d\\ude00"]'
    assert repr(payloads(text)) == repr(json.loads(text))


def test_object_spread_over_lines_is_one_record_at_its_first_line():
    assert records('\n{\n "a": [\n1]\n}\n\n{"b": 2}') == [(2, {"a": [1]}), (7, {"b": 2})]


def test_lines_of_arrays_or_numbers_are_one_record_each():
    assert payloads("[1, 2]\n[3, 4]\n") == [[1, 2], [3, 4]]
    assert payloads("1\n2\n") == [1, 2]


def test_several_arrays_of_objects_need_the_format():
    text = '[{"a": 1}]\n[{"a": 2}]\n'
    assert "--format jsonl" in refusal(text)
    assert payloads(text, format="json") == [{"a": 1}, {"a": 2}]
    assert payloads(text, format="jsonl") == [[{"a": 1}], [{"a": 2}]]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("{'a': 1}", "invalid JSON"),
        ('{"a": NaN}', "finite"),
        ('{"a": 1e999}', "finite"),
        ('{"a": "\\u0000"}', "NUL"),
        ('{"\\ud800": 1}', "surrogate"),
        ('{"a": 1', "ends inside"),
        ("2024-01-02", "--format csv"),
        pytest.param("9" * 5000, "digits", id="huge integer"),
        pytest.param('{"a": -%s}' % ("9" * 309), "308 digits", id="long integer"),
        pytest.param("[" * 100_000, "deeper than 31", id="endless nesting"),
    ],
)
def test_bad_record_is_refused_with_its_line_and_cause(bad, cause):
    message = refusal('{"ok": 1}\n\n' + bad)
    assert message.startswith("Line 3:")
    assert cause in message


@pytest.mark.parametrize("text", ['[{"a": 1},\n', '[{"a": 1}\n{"a": 2}]', '[{"a": 1}\n] x'])
def test_broken_array_is_refused(text):
    assert refusal(text).startswith("Line 2:")


def test_limits_are_those_of_a_payload_to_the_byte_and_the_level():
    deepest = "[" * MAX_NESTING + "{}]" + "]" * (MAX_NESTING - 1)
    assert len(payloads(deepest, format="json")) == 1
    assert "deeper than 31" in refusal(deepest, format="jsonl")
    largest = "é" * (MAX_PAYLOAD_BYTES // 2 - 1)
    assert payloads(json.dumps([largest])) == [largest]
    assert "1 MiB" in refusal(json.dumps([largest + "x"]))


def test_digits_in_a_string_or_a_fraction_are_no_integer():
    digits = "9" * 400
    assert payloads(f'["{digits}", 0.{digits}, {digits[:308]}]') == [digits, 1.0, 10**308 - 1]


def test_csv_option_on_json_is_refused_rather_than_ignored():
    assert "--schema is not for JSON" in refusal('{"a": 1}', schema="a INT")


def test_records_names_an_array_inside_an_object_however_large_the_rest_is():
    features = [{"id": n, "pad": "x" * 1000} for n in range(1500)]
    whole = {"before": {"large": features}, "data": {"features": features}, "after": [None]}
    assert "--records" in refusal(json.dumps(whole))
    assert payloads(json.dumps(whole, indent=1), records="data.features") == features


def test_records_takes_the_array_of_each_object_in_turn():
    assert records('{"a": [1,\n2]}\n{"a": []}\n{"a": [3]}', records="a") == [(1, 1), (2, 2), (4, 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"b": [], "c": 1}', "finds no 'a'. The fields there: 'b', 'c'"),
        ('{"a": {}}', "needs an array"),
        ('[{"a": []}]', "no object"),
        ('{"a": [1], "a": [2]}', "twice"),
        ('{"a": [1]', "ends inside the object"),
        ('{"a": [1], "b":', "ends inside"),
        ('{"a" [1]}', "invalid JSON"),
        ("a,b\nx,y\n", "--records is not for CSV"),
    ],
)
def test_records_refuses_what_does_not_hold_that_array(text, cause):
    assert cause in refusal(text, records="a")


@pytest.mark.parametrize(
    "line",
    [
        *("-0", "-0.0", "1E2", "1e-999", "0.1234567890123456789012", str(2**64), str(-(2**63) - 1)),
        *('{"a": 1, "b": 2, "a": 3}', '"\\ud83d\\ude00\x7f"', '{"a": 1} {"a": 2}', "1e999", "01"),
        *('"\\u0000"', '"\\ud800"', '"\t"', "9" * 309, "9" * 5000, "[" * 40 + "]" * 40, "NaN"),
    ],
    ids=lambda line: line[:20],
)
def test_a_later_line_is_read_or_refused_as_a_first_one_is(line):
    def outcome(first):
        try:
            return repr(
                [one for one in records(f"{first}\n{line}\n", format="jsonl") if one.line > 1]
            )
        except InvalidInput as error:
            return str(error)

    assert outcome("") == outcome("{}")
