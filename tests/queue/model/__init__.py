"""A plain Python model of rowq, and a state machine that holds the real one to it."""

import pytest

_ASSERTING = ("editing", "holding", "machine", "plain_claims", "reads", "sending", "workflows")
pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in _ASSERTING))
