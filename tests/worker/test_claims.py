"""A worker that saves on claims and acks still finds every message, and endangers none."""

import threading

import pytest

import rowq
from rowq.client.broker import backend_of
from rowq.worker import consumer
from rowq.worker.consumer import Consumer
from rowq.worker.slots import Slots
from tests.support.staging import rows
from tests.support.waiting import wait_until


@pytest.fixture
def patient_acks(monkeypatch):
    """Every ack that may wait for others does, however busy the machine is."""
    for name in ("consumer.BRIEF_SECONDS", "slots.BRIEF_SECONDS", "loop._GATHER_SECONDS"):
        monkeypatch.setattr(f"rowq.worker.{name}", 60)


@pytest.mark.parametrize(("max_crashes", "crashes"), [(1, 0), (3, 2)])
def test_no_ack_waits_if_the_next_jobs_crash_would_kill_its_message(
    queue, drain, engine, patient_acks, max_crashes, crashes
):
    leased = []
    queue.handler()(lambda delivery: leased.append(queue.stats().running))
    queue.configure(max_crashes=max_crashes)
    queue.send_many(range(10))
    rows(engine, "UPDATE rowq_messages SET crashes = :n", n=crashes)
    drain(concurrency=1)
    assert leased == [1] * 10


def test_no_ack_waits_while_a_suspect_runs_alone(queue, drain, engine, patient_acks):
    leased = {}
    queue.handler()(lambda delivery: leased.update({delivery.id: queue.stats().running}))
    queue.send_many(range(20))
    suspect = queue.send(20)
    queue.send_many(range(20))
    rows(engine, "UPDATE rowq_messages SET crashes = 2 WHERE id = :id", id=suspect.id)
    drain()
    assert (len(leased), leased[suspect.id]) == (41, 1)


@pytest.mark.parametrize("next_claim", ["takes more", "finds nothing", "fails"])
def test_jobs_kept_for_the_next_claim_run_whatever_becomes_of_it(
    broker, queue, engine, monkeypatch, next_claim
):
    ran, kept = [], []
    request = Consumer.request

    def keeping(slots, jobs):
        if len(jobs) < 100:
            return False
        kept.extend(job.attempts[0].row.id for job in jobs)
        if next_claim == "finds nothing":
            rows(engine, "UPDATE rowq_messages SET queue = 'other' WHERE holder IS NULL")
        return True

    def requesting(consumer, *arguments, **options):
        if kept and next_claim == "fails":
            raise rowq.DatabaseError("refused")
        return request(consumer, *arguments, **options)

    monkeypatch.setattr(Slots, "_are_tiny", keeping)
    monkeypatch.setattr(Consumer, "request", requesting)
    monkeypatch.setattr(Consumer, "_quick_seconds", lambda consumer, handler: 1e-6)
    monkeypatch.setattr(consumer, "_LONGEST_WAIT", 600)
    monkeypatch.setattr("rowq.worker.slots._LONGEST_KEPT", 600)
    queue.handler(lambda delivery: ran.append(delivery.id))
    queue.send_many(range(700))
    with rowq.Worker(broker):
        wait_until(lambda: kept and set(kept) <= set(ran))
    assert len(ran) == len(set(ran))


def test_one_look_tells_when_each_queue_is_next_due(broker):
    broker.queue("due").send(1)
    broker.queue("later").send(1, delay=600)
    broker.queue("behind").send(1, delay=600, priority=5)
    broker.queue("behind").send(1, priority=-5)
    broker.queue("held").send(1)
    broker.queue("held").find().hold()
    broker.queue("paused").send(1)
    broker.queue("paused").pause()
    grouped = broker.queue("grouped")
    grouped.send_many(rowq.Draft(n, group="g") for n in range(2))
    grouped.receive()[0].fail("frees the next")
    backend, names = (
        backend_of(broker),
        ["due", "later", "behind", "held", "paused", "grouped", "empty"],
    )
    for name in names:
        backend.prepare(name, None)
    waits = backend.seconds_until_due(names)
    assert 500 < waits.pop("later") <= 600
    assert {name for name, wait in waits.items() if wait == 0} == {"due", "behind", "grouped"}
    assert {name for name, wait in waits.items() if wait > 1e9} == {"held", "paused", "empty"}


def test_a_worker_finds_the_few_of_many_queues_that_have_work(broker, engine):
    ran = threading.Semaphore(0)
    for n in range(30):
        broker.queue(f"q{n}").handler(lambda delivery: ran.release())
    with rowq.Worker(broker):
        broker.queue("q7").send(1)
        rows(engine, "INSERT INTO rowq_messages (queue, payload) VALUES ('q20', '1')")  # No signal.
        assert ran.acquire(timeout=30)
        assert ran.acquire(timeout=30)


class TestWhenWholeScansAreSlow:
    @pytest.fixture(autouse=True)
    def slow_scans(self, monkeypatch):
        monkeypatch.setattr(consumer.Floor, "_rest", 600)

    @pytest.fixture
    def ran(self, broker, queue):
        ran = []
        queue.handler(lambda delivery: ran.append(delivery.payload))
        with rowq.Worker(broker):
            for n in range(3):
                queue.send(n).wait(30)
            yield ran

    def test_a_new_message_of_any_priority_does_not_wait_for_a_whole_scan(self, queue, ran):
        for priority in (0, 7, -7, 3):
            queue.send("new", priority=priority).wait(30)
        assert ran[3:] == ["new"] * 4

    def test_a_message_that_was_due_long_ago_runs_when_the_rest_is_over(
        self, queue, ran, engine, monkeypatch
    ):
        old = "INSERT INTO rowq_messages (queue, payload, due_at) VALUES ('jobs', '9', :at)"
        rows(engine, old, at="2001-01-01 00:00:00.000")
        monkeypatch.setattr(consumer.Floor, "_rest", 0)
        wait_until(lambda: 9 in ran)

    def test_a_queue_with_a_limit_is_still_read_whole(self, queue, ran, engine):
        queue.configure(max_running=1)
        old = "INSERT INTO rowq_messages (queue, payload, due_at) VALUES ('jobs', '9', :at)"
        rows(engine, old, at="2001-01-01 00:00:00.000")
        queue.send("new").wait(30)
        assert ran[3:] == [9, "new"]

    def test_a_groups_next_message_does_not_wait_for_a_whole_scan(self, queue, ran, engine):
        queue.pause()
        queue.send_many(rowq.Draft(n, group="g") for n in (7, 8))
        parked = "UPDATE rowq_messages SET ready_at = :at WHERE holder = 'group'"
        rows(engine, parked, at="2001-01-01 00:00:00.000")
        rows(engine, "UPDATE rowq_messages SET priority = 9 WHERE holder IS NULL")
        queue.resume()
        wait_until(lambda: ran[3:] == [7, 8])
