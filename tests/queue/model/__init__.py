"""A plain Python model of rowq, and a state machine that holds the real one to it."""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{one}" for one in ("machine", "plain_claims", "reads"))
)
