"""Short fault runs: one round of every fault, without Spark."""

import sys

import pytest

from tests.chaos.figures import complaints, traffic
from tests.chaos.run import run
from tests.chaos.stage import Plan

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1_200),
    pytest.mark.skipif(sys.platform != "linux", reason="Fault runs use prlimit and setpriv"),
]

# SQLite's short run takes only these faults. PostgreSQL's, and `make chaos`, have the others.
_OF_ONE_FILE = "^worker (killed|frozen)|paused|file quota|every process"


def short_plan(database, **options):
    """Its producers leave the processor to the tests that run beside it."""
    return Plan(database, seed=1, seconds=0, spark=False, pause=0.35, **options)


@pytest.mark.databases("sqlite", "postgresql")  # `make chaos` runs all four.
def test_every_promise_holds_under_every_kind_of_fault(database, tmp_path):
    only = _OF_ONE_FILE if database == "sqlite" else ""
    report = run(short_plan(database, slack=5, only=only), tmp_path)

    assert report.has_passed, f"{complaints(report)}\nThe records are in {tmp_path}"
    figures = traffic(report)
    assert figures["exactly_once effects"] > 0
    assert figures["Workflows"] > 0
    assert figures["Most jobs of one tenant at once"] > 0
    assert figures["Of those, dead with their worker's lease"] > 0
    assert figures["Messages taken over from a worker"] > 0
    if database != "sqlite":
        assert figures["Repeats that found the first try had committed"] > 0


@pytest.mark.databases("postgresql")
def test_checker_catches_workers_whose_fencing_was_taken_out(database, tmp_path):
    plan = short_plan(database, fencing=False, only="^worker frozen")

    report = run(plan, tmp_path)

    assert not report.has_passed
    assert not report.never_injected
    assert report.violations["an exactly_once effect happens once"]
    assert report.violations["only the last holder settles"]
    assert not report.violations["no confirmed send is lost"]
