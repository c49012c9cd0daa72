"""The benchmark's trials run, on today's source and on another commit's."""

import json
import subprocess
import sys

import pytest
import sqlalchemy as sa

from bench import report
from bench.child import ROOT, run_trial
from bench.results import Result
from tests.support import release
from tests.support.databases import autocommit

pytestmark = pytest.mark.slow


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_a_drain_moves_every_message_to_history_once(empty_url):
    figures = run_trial("bench.trials.drain:plain", empty_url, timeout=150, count=2_500)

    with autocommit(empty_url) as conn:
        states = conn.exec_driver_sql(
            "SELECT state, count(*), count(DISTINCT id) FROM rowq_all GROUP BY state"
        ).all()
    assert states == [("done", 2_500, 2_500)]
    assert next(iter(figures)) == "messages/s" and min(figures.values()) > 0


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(("trial", "steps"), [("five_steps", 5 * 25), ("fan_out", 2)])
def test_a_trial_of_workflows_stores_every_step(empty_url, trial, steps):
    figures = run_trial(f"bench.trials.workflows:{trial}", empty_url, timeout=150, count=20)

    with autocommit(empty_url) as conn:
        assert conn.exec_driver_sql("SELECT count(*) FROM rowq_steps").scalar() == steps
    assert next(iter(figures)) == "messages/s"


@pytest.mark.databases("sqlite")
def test_a_trial_runs_the_source_that_it_is_given(empty_url, tmp_path):
    before_workflows = release.install("e3d718c", tmp_path)
    run_trial(
        "bench.trials.send:bulk", empty_url, rowq_folder=before_workflows, timeout=150, count=10
    )

    with autocommit(empty_url) as conn:
        assert conn.exec_driver_sql("SELECT count(*) FROM rowq_messages").scalar() > 10
        assert not sa.inspect(conn).has_table("rowq_steps")


def test_another_commit_takes_turns_with_the_working_tree(tmp_path):
    small = ("--only", "bulk-send", "--databases", "sqlite", "--scale", 0.001, "--rounds", 2)
    done = bench(*small, "--against", "5bcb1b5", "--output", output := tmp_path / "results")

    assert done.returncode == 0, done.stderr
    commits = [json.loads(line)["commit"] for line in output.read_text().splitlines()]
    assert [commit and commit[:7] for commit in commits] == [None, "5bcb1b5", "5bcb1b5", None]
    assert f"| rowq | {commits[1]} | messages/s |" in done.stdout


def test_the_ratio_to_another_commit_is_that_of_the_medians():
    results = [
        Result("2027-01-01", "drain", "sqlite", "rowq", {}, {"messages/s": rate}, commit=commit)
        for commit, rates in {None: (100, 300, 900), "abc": (150, 200, 250)}.items()
        for rate in rates
    ]
    assert "| abc | messages/s | 300 | 200 | 1.50× | more |" in report.markdown(results)


def test_an_unknown_ref_is_refused_before_anything_runs():
    done = bench("--against", "no-such-ref")
    assert (done.returncode, done.stdout) == (2, "")
    assert "'no-such-ref' is no commit, branch or tag" in done.stderr
