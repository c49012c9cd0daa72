import functools
import gc
import json

import pytest
from hypothesis import given, strategies as st

from rowq.model import payload
from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.filters import parse_where
from rowq.model.payload import encode_json, encode_result

# It shares its parts, so it is small in memory, and whatever copies it never ends.
BOMB = functools.reduce(lambda inner, _: [inner] * 10, range(20), "x")

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text("aé"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner),
    max_leaves=8,
)


@given(values)
def test_value_is_refused_only_when_its_text_is_over_the_limit(value):
    text = encode_json(value, "It")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(payload, "MAX_PAYLOAD_BYTES", len(text.encode()))
        assert encode_json(value, "It") == text
        assert not payload.is_surely_too_large(json.dumps(value, indent=4))
        patch.setattr(payload, "MAX_PAYLOAD_BYTES", len(text.encode()) - 1)
        with pytest.raises(TooLarge):
            encode_json(value, "It")


def test_refusal_gives_the_path_past_earlier_branches():
    value = {"a": [[1, 2], {}], "b": "text", "c": [{"d": 1}, {"e": 2, "f": [0, float("inf")]}]}
    with pytest.raises(InvalidInput) as caught:
        encode_json(value, "It")
    assert str(caught.value).endswith("(at $['c'][1]['f'][1]).")


def test_huge_result_or_filter_is_refused_without_being_copied():
    with pytest.raises(TooLarge):
        encode_result(BOMB)
    with pytest.raises(InvalidInput, match="compares with a string"):
        parse_where({"a": {"$in": [BOMB]}})


def test_empty_lists_count_as_conditions():
    with pytest.raises(InvalidInput, match="1,000 conditions"):
        parse_where({f"field {n}": {"$in": []} for n in range(1001)})


@pytest.mark.parametrize("was_on", [True, False])
def test_long_text_is_parsed_without_the_collector_which_is_left_as_it_was(was_on):
    text = " " * 100_000
    gc.enable() if was_on else gc.disable()
    try:
        assert payload.build(lambda _: gc.isenabled(), text) is False
        with pytest.raises(json.JSONDecodeError):
            payload.build(json.loads, text)
        assert gc.isenabled() is was_on
    finally:
        gc.enable()
