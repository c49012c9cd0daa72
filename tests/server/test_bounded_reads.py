"""The reads behind the dashboard agree with the exact ones, and stop where they are told to."""

from datetime import UTC, datetime, timedelta

import pytest

import rowq
from rowq.client.forms import timed_search as search
from rowq.client.queue import address_of
from rowq.model.flow import run
from rowq.model.row import FINAL_STATES, LIVE_STATES
from rowq.store.reads import overview
from tests.support.staging import ack_all


def read(op, queue, **bounds):
    address = address_of(queue)
    layout = run(address.layout())
    return run(address.database.read_by_index(lambda tx: op(tx, layout, queue.name, **bounds)))


@pytest.fixture
def mixed(queue):
    """Messages in every state, at three priorities."""
    queue.send_many(rowq.Draft({"n": n}, priority=n % 3 - 1) for n in range(30))
    taken = queue.receive(12, lease=600)
    for delivery in taken[:3]:
        delivery.ack()
    for delivery in taken[3:5]:
        delivery.fail("no")
    taken[5].retry(delay=600)
    queue.take("Ada")
    queue.find(where={"n": {"$in": [0, 3, 6]}}).hold()
    queue.find(where={"n": 9}).cancel()
    queue.send_many(rowq.Draft({"n": n}, delay=600) for n in range(3))
    queue.send_many(rowq.Draft({"n": n}, group="g") for n in range(3))
    return queue


def everything(selection, limit, seconds):
    found, after = [], None
    while True:
        page = run(search(selection, limit, after, seconds))
        assert len(page.messages) <= limit
        found += [message.id for message in page.messages]
        if (after := page.next) is None:
            return found


def test_counts_within_the_bound_are_exact(mixed):
    depth, stats = read(overview.depth, mixed, rows=100, entries=100), mixed.stats()
    assert depth.counts == {one: (getattr(stats, one), False) for one in (*LIVE_STATES, "dead")}
    assert all(count.value for count in depth.counts.values())
    endings = read(overview.endings, mixed, seconds=3600, entries=100)
    assert [endings[state].count for state in FINAL_STATES] == [(3, False), (2, False), (1, False)]


def test_counts_past_the_bound_say_that_they_are_capped(queue):
    queue.send_many(rowq.Draft(n, priority=1) for n in range(30))
    queue.send(0, at=datetime.now(UTC) - timedelta(days=1))
    queue.send_many(rowq.Draft(n, delay=600) for n in range(10))
    assert read(overview.depth, queue, rows=5, entries=100).counts["ready"] == (
        31,
        False,
    )
    depth = read(overview.depth, queue, rows=5, entries=20)
    assert (depth.counts["ready"], depth.counts["scheduled"]) == ((20, True), (5, True))
    assert depth.counts["held"] == (0, False)
    assert depth.oldest_ready_age > 86_000

    ack_all(queue.receive(10))
    assert read(overview.endings, queue, seconds=600, entries=4)["done"].count == (
        4,
        True,
    )


def test_a_search_finds_each_match_once_however_it_is_cut_up(mixed):
    for state in (*LIVE_STATES, *FINAL_STATES):
        exact = sorted(message.id for message in mixed.find(state))
        assert sorted(everything(mixed.find(state), 50, 60)) == exact, state
    for where in ({}, {"n": {"$gt": 20}}):
        selection = mixed.find("all", where=where)
        exact = sorted(message.id for message in selection)
        assert sorted(everything(selection, 2, 60)) == exact
        assert sorted(everything(selection, 2, 0)) == exact


def test_a_search_that_runs_out_of_time_says_so(queue):
    queue.send_many({"n": n} for n in range(20))
    found = run(search(queue.find(where={"n": 19}), 1, None, 0))
    assert (found.messages, found.ran_out_of_time) == ([], True)
    assert 0 < found.looked_at < 20


@pytest.mark.databases("sqlite")
def test_a_search_by_an_indexed_field_needs_no_time(queue):
    queue.send_many({"n": n} for n in range(20))
    queue.index("n")
    assert len(run(search(queue.find(where={"n": 19}), 1, None, 0)).messages) == 1
