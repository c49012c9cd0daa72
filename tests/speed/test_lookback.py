"""How long a worker leaves out whole scans, given how long its scans took."""

from types import SimpleNamespace

import pytest

from rowq.model.claiming.claims import Scan
from rowq.model.time import SECOND
from rowq.worker.claiming import lookback


@pytest.fixture
def rest_after(monkeypatch):
    monkeypatch.setattr(lookback, "time", SimpleNamespace(monotonic=lambda: 0))

    def rest_after(whole, partial=()):
        looking = lookback.Lookback()
        for seconds in partial:
            looking.note(Scan(SECOND, seconds, False), 0)
        for seconds in whole:
            looking.note(Scan(SECOND, seconds, True), 0)
        return 0 if looking.since() is None else looking.rest_left

    return rest_after


@pytest.mark.parametrize(
    ("whole", "rest"),
    [
        ([0.001, 0.001], 0),
        ([0.001, 0.01], 0),
        ([0.01, 0.01], 0.5),
        ([0.5, 0.5], 5),
        ([0.001, 0.03], 0.3),
        ([0.001, 3], 1),
        ([0.03, 0.001], 0),
    ],
)
def test_two_slow_scans_earn_a_long_rest_and_one_very_slow_scan_a_short_one(
    rest_after, whole, rest
):
    assert rest_after(whole) == pytest.approx(rest)


def test_a_slow_network_earns_no_rest(rest_after):
    assert rest_after([0.03, 0.03], partial=[0.03] * 8) == 0


def test_a_slow_first_partial_scan_is_not_taken_for_a_slow_network(rest_after):
    assert rest_after([0.03, 0.03], partial=[0.03]) == pytest.approx(1.5)
