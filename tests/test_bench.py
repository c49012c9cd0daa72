"""The benchmark follows the store: its bare loop replays whatever SQL the worker sends today."""

import pytest

from bench.child import run_trial
from rowq.store.dialects import DIALECTS
from tests.support.databases import autocommit


@pytest.mark.parametrize(
    ("trial", "recorded_batches"), [("drain:plain", 0), ("released:drain", 0), ("bare:drain", 2)]
)
def test_a_drain_moves_every_message_to_history_once(empty_url, database, trial, recorded_batches):
    drained = 2_500 + recorded_batches * DIALECTS[database].largest_claim  # The last one is short.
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
