"""The benchmark follows the store: its bare loop replays whatever SQL the worker sends today."""

import pytest

from bench.child import run_trial
from tests.support.databases import autocommit


@pytest.mark.parametrize(
    ("trial", "drained"),
    # The bare loop first records two batches of 2,000, and ends on a short one.
    [("drain:plain", 2_500), ("released:drain", 2_500), ("bare:drain", 6_500)],
)
def test_a_drain_moves_every_message_to_history_once(empty_url, trial, drained):
    figures = run_trial(f"bench.trials.{trial}", empty_url, timeout=150, count=2_500)

    with autocommit(empty_url) as conn:
        states = conn.exec_driver_sql(
            "SELECT state, count(*), count(DISTINCT id) FROM rowq_all GROUP BY state"
        ).all()
    assert states == [("done", drained, drained)]
    assert list(figures) == ["messages/s"]


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(("trial", "steps"), [("five_steps", 5 * 25), ("fan_out", 2)])
def test_a_trial_of_workflows_stores_every_step(empty_url, trial, steps):
    figures = run_trial(f"bench.trials.workflows:{trial}", empty_url, timeout=150, count=20)

    with autocommit(empty_url) as conn:
        assert conn.exec_driver_sql("SELECT count(*) FROM rowq_steps").scalar() == steps
    assert next(iter(figures)) == "messages/s"
