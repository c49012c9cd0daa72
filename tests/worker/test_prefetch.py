"""Claiming jobs ahead of time breaks no promise of a pause, a cancel or a rate."""

import threading
import time

import pytest

import rowq
from rowq.worker import consumer
from tests.support.waiting import wait_until


@pytest.fixture
def prefetching(monkeypatch):
    """Handlers count as quick, and their jobs may wait, however busy the machine is."""
    monkeypatch.setattr(consumer.Consumer, "_quick_seconds", lambda consumer, handler: 1e-4)
    monkeypatch.setattr(consumer, "_LONGEST_WAIT", 600)


STOPS = {
    "queue": (lambda queue, ticket: queue.pause(), []),
    "tenant": (lambda queue, ticket: queue.tenant("acme").pause(), [3]),
    "ticket": (lambda queue, ticket: ticket.cancel(), [3, 4]),
    "search": (lambda queue, ticket: queue.find(kind="late").cancel(), [3]),
    "purge": (lambda queue, ticket: queue.purge(), []),
}


@pytest.mark.parametrize("way", STOPS)
def test_what_is_stopped_in_the_workers_process_does_not_start(broker, queue, prefetching, way):
    ran, (stop, expected) = [], STOPS[way]

    @queue.handler
    def handle(delivery):
        ran.append(delivery.payload)
        if delivery.payload == 1:
            ran.append(queue.find("running", kind="late").count())
            stop(queue, ticket)

    queue.send(0, priority=4)  # The claim after this one's takes all the rest.
    queue.send(1, priority=3)
    ticket = queue.send(2, priority=2, tenant="acme", kind="late")
    queue.send(3, priority=1, tenant="globex")
    queue.send(4, tenant="acme", kind="late")
    rowq.Worker(broker, concurrency=1).run(until_empty=True)
    assert ran == [0, 1, 2, *expected]  # The 2 is how many late ones had been prefetched.
    assert {one.attempts for one in queue.find("ready")} <= {0}
    assert queue.find("cancelled").count() == {"ticket": 1, "search": 2}.get(way, 0)


def test_a_pause_reaches_the_jobs_of_a_claim_that_is_on_its_way(queue, drain, monkeypatch):
    def pausing(self, claimed, *more):
        if claimed.rows:
            queue.pause()
        return original(self, claimed, *more)

    ran, original = [], consumer.Consumer.jobs
    monkeypatch.setattr(consumer.Consumer, "jobs", pausing)
    queue.handler(lambda delivery: ran.append(delivery.id))
    ticket = queue.send(1)
    drain()
    assert (ran, ticket.get().state, ticket.get().attempts) == ([], "ready", 0)


@pytest.mark.databases("sqlite")
def test_no_job_starts_long_after_its_claim_even_if_the_loop_is_held_up(
    broker, queue, gate, prefetching, monkeypatch
):
    def held_up(self, *arguments, **options):
        if len(ran) == 2:
            is_held.set()
            gate.wait(60)
        return original(self, *arguments, **options)

    ran, is_held, has_ended = [], threading.Event(), threading.Event()
    original = rowq.worker.loop.Loop.turn
    monkeypatch.setattr(rowq.worker.loop.Loop, "turn", held_up)
    monkeypatch.setattr(consumer, "_LONGEST_WAIT", 0.4)

    @queue.handler
    def handle(delivery):
        ran.append(delivery.payload)
        if delivery.payload == 1:
            is_held.wait(60)
            time.sleep(0.5)
            has_ended.set()

    queue.send_many(range(6))
    with rowq.Worker(broker, concurrency=1) as worker:
        assert has_ended.wait(60)
        wait_until(lambda: not rowq.worker.worker.runtime_of(worker).slots()[0])
        late = ran[2:]
        gate.set()
        wait_until(lambda: len(ran) == 6)
    assert late == []


@pytest.mark.parametrize("whose", ["rate", "tenant_rate"])
def test_a_rate_holds_for_starts_when_a_claims_answer_is_slow(queue, drain, monkeypatch, whose):
    def slow_once(self, claimed, *more):
        if claimed.rows:
            monkeypatch.undo()
            time.sleep(0.3)
        return original(self, claimed, *more)

    starts, original = [], consumer.Consumer.jobs
    monkeypatch.setattr(consumer.Consumer, "jobs", slow_once)
    queue.configure(**{whose: rowq.Rate(1, per=0.5)})
    queue.handler(lambda delivery: starts.append((time.monotonic(), delivery.attempts)))
    queue.send_many(rowq.Draft(n, tenant="acme") for n in range(2))
    drain()
    [(first, attempts), (second, _)] = starts
    assert second - first > 0.4 and attempts == 1  # Counted from its claim, it would be 0.2.
