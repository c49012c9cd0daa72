"""What a worker's claims cost, in statements, and what they must still find."""

import threading
import time
from types import SimpleNamespace

import pytest

import rowq
from bench.trials.recording import recording
from rowq.client.broker import backend_of
from rowq.model.claiming.capacity import Capacity
from rowq.model.message import row_of
from rowq.worker.claiming import lookback
from rowq.worker.claiming.consumer import Consumer, consumers_of
from rowq.worker.claiming.pace import Pace, SharedPace
from rowq.worker.job import Job
from rowq.worker.slots import Slots
from tests.support.staging import rows
from tests.support.waiting import wait_until


def drain(broker, **options):
    rowq.Worker(broker, **options).run(until_empty=True)


def claims_among(statements):
    return sum("WHERE head_id IS NULL AND queue" in one.text for one in statements)


def test_an_at_most_once_message_is_spent_by_the_commit_that_claims_it(broker, queue, engine):
    held = []

    @queue.handler(guarantee="at_most_once")
    def handle(delivery):
        # Earlier messages may be waiting for their acks.
        leased = "SELECT holder FROM rowq_messages WHERE holder IS NOT NULL AND id >= :id"
        held.extend(rows(engine, leased, id=delivery.id))

    queue.send_many(range(5))
    with recording() as statements:
        drain(broker, concurrency=1)
    assert held == [("once",)] * 5  # One at a time, so none was prefetched.
    assert sum(one.text.startswith("UPDATE") and "holder" in one.text for one in statements) == 5


def test_an_at_most_once_message_is_spent_before_it_starts_beside_prefetched_jobs(broker, queue):
    holders = []

    @queue.handler(kind="once", guarantee="at_most_once")
    def handle(delivery):
        holders.append(row_of(queue.get(delivery.id)).holder)

    queue.handler(kind="quick")(lambda delivery: time.sleep(0.001))
    queue.send_many(rowq.Draft(n, kind="quick" if n % 20 else "once") for n in range(400))
    drain(broker, concurrency=2)
    assert holders == ["once"] * 20


def test_brief_jobs_that_are_not_prefetched_share_their_claims_and_acks(broker, queue, monkeypatch):
    for name in ("claiming.consumer.BRIEF_SECONDS", "slots.BRIEF_SECONDS", "loop._GATHER_SECONDS"):
        monkeypatch.setattr(f"rowq.worker.{name}", 60)
    queue.handler(guarantee="at_most_once")(lambda delivery: None)
    queue.send_many(range(160))
    with recording() as statements:
        drain(broker, concurrency=8)
    assert queue.find("done").count() == 160
    # The first eight are not yet known to be brief, and may each cause a claim.
    assert sum(one.text.startswith("UPDATE") and "holder" in one.text for one in statements) < 40
    commits = " ".join(one.text for one in statements).split("COMMIT")
    assert sum("INSERT INTO rowq_history" in text for text in commits) < 20


@pytest.mark.parametrize(("max_crashes", "crashes"), [(1, 0), (3, 2)])
def test_no_ack_waits_if_the_next_jobs_crash_would_kill_its_message(
    broker, queue, engine, monkeypatch, max_crashes, crashes
):
    for name in ("claiming.consumer.BRIEF_SECONDS", "slots.BRIEF_SECONDS", "loop._GATHER_SECONDS"):
        monkeypatch.setattr(f"rowq.worker.{name}", 60)
    leased = []
    queue.handler()(lambda delivery: leased.append(queue.stats().running))
    queue.configure(max_crashes=max_crashes)
    queue.send_many(range(10))
    rows(engine, "UPDATE rowq_messages SET crashes = :n", n=crashes)
    drain(broker, concurrency=1)
    assert leased == [1] * 10


def test_no_ack_waits_while_a_suspect_runs_alone(broker, queue, engine, monkeypatch):
    for name in ("claiming.consumer.BRIEF_SECONDS", "slots.BRIEF_SECONDS", "loop._GATHER_SECONDS"):
        monkeypatch.setattr(f"rowq.worker.{name}", 60)
    leased = {}
    queue.handler()(lambda delivery: leased.update({delivery.id: queue.stats().running}))
    queue.send_many(range(20))
    suspect = queue.send(20)
    queue.send_many(range(20))
    rows(engine, "UPDATE rowq_messages SET crashes = 2 WHERE id = :id", id=suspect.id)
    drain(broker)
    assert (len(leased), leased[suspect.id]) == (41, 1)


def test_a_queue_is_prefetched_from_at_once_if_its_function_was_quick_on_another(broker):
    def consumer(name, function):
        broker.queue(name).handler(function)
        broker.queue(name).send_many(range(100))
        return consumers_of(broker, backend, name, shared)[name]

    def claim(consumer):
        capacity = Capacity(2, prefetch_seconds=1, prefetch_count=100, bytes=10**6, is_idle=True)
        request = consumer.request(capacity, "worker", 60_000_000, skip_suspects=False)
        return consumer.jobs(backend.exchange({}, request)[1])

    backend, shared = backend_of(broker), SharedPace()
    first, same, other = consumer("a", repr), consumer("b", repr), consumer("c", str)
    jobs = claim(first)
    for job in jobs:
        job.seconds = 0.0001
    first.note_ended(jobs)
    assert [len(jobs), len(claim(same)), len(claim(other))] == [2, 16, 2]


@pytest.mark.parametrize("group", [None, "run"])
@pytest.mark.parametrize("limit", [{"rate": rowq.Rate(20, per=60)}, {"max_running": 20}])
@pytest.mark.parametrize(("size", "is_prefetched"), [(10, True), (11, False)])
def test_a_batch_is_prefetched_only_if_a_limit_can_spare_all_of_it(
    broker, queue, limit, group, size, is_prefetched
):
    queue.configure(**limit)
    queue.handler(batch=50, group_runs=bool(group))(repr)
    queue.send_many(rowq.Draft(n, group=group) for n in range(size))
    backend, shared = backend_of(broker), SharedPace()
    consumer = consumers_of(broker, backend, queue, shared)[queue.name]
    shared.seconds[id(consumer.handlers[0].call)] = 0.0001
    capacity = Capacity(1, prefetch_seconds=1, prefetch_count=100, bytes=10**6, is_idle=True)
    request = consumer.request(capacity, "worker", 60_000_000, skip_suspects=False)
    claimed = backend.exchange({}, request)[1]
    [job] = consumer.jobs(claimed)
    assert (len(job.attempts), job.expected_seconds is not None) == (size, is_prefetched)
    assert len(claimed.at_once) == (0 if is_prefetched else size)


def test_an_at_most_once_message_comes_back_if_no_thread_could_start_it(broker, queue, monkeypatch):
    def refuse_once(threads, work):
        monkeypatch.undo()
        raise RuntimeError("can't start new thread")

    runs = []
    queue.handler(guarantee="at_most_once")(lambda delivery: runs.append(delivery.attempts))
    ticket = queue.send(1)
    monkeypatch.setattr("rowq.worker.runners.Threads.submit", refuse_once)
    drain(broker)
    assert (runs, ticket.get().state) == ([1], "done")


@pytest.mark.parametrize("next_claim", ["takes more", "finds nothing", "fails"])
def test_jobs_kept_for_the_next_claim_run_whatever_becomes_of_it(
    broker, queue, monkeypatch, next_claim
):
    ran, kept = [], []
    keep, request = Slots.keep_for_next_claim, Consumer.request

    def keeping(slots, jobs):
        if is_kept := keep(slots, jobs):
            kept.extend(job.attempts[0].row.id for job in jobs)
            if next_claim == "finds nothing":
                queue.pause()
        return is_kept

    def requesting(consumer, *arguments, **options):
        if kept and next_claim == "fails":
            raise rowq.DatabaseError("refused")
        return request(consumer, *arguments, **options)

    monkeypatch.setattr(Slots, "keep_for_next_claim", keeping)
    monkeypatch.setattr(Consumer, "request", requesting)
    monkeypatch.setattr(Pace, "seconds", lambda pace, handler: 1e-6)
    monkeypatch.setattr("rowq.worker.slots._LONGEST_WAIT", 600)
    queue.handler(lambda delivery: ran.append(delivery.id))
    queue.send_many(range(700))
    monkeypatch.setattr(Pace, "last_taken", 20)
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


def test_a_worker_claims_only_from_those_of_many_queues_that_have_work(broker, engine):
    ran = threading.Semaphore(0)
    for n in range(30):
        broker.queue(f"q{n}").handler(lambda delivery: ran.release())
    with recording() as statements, rowq.Worker(broker):
        broker.queue("q7").send(1)
        rows(engine, "INSERT INTO rowq_messages (queue, payload) VALUES ('q20', '1')")  # No signal.
        assert ran.acquire(timeout=30)
        assert ran.acquire(timeout=30)
    assert 2 <= claims_among(statements) < 30


class TestWhenWholeScansAreSlow:
    @pytest.fixture(autouse=True)
    def slow_scans(self, monkeypatch):
        monkeypatch.setattr(lookback.Lookback, "_waste", 100)
        monkeypatch.setattr(lookback, "_LONGEST_REST", 600)

    @pytest.fixture
    def ran(self, broker, queue):
        ran = []
        queue.handler(lambda delivery: ran.append(delivery.payload))
        with rowq.Worker(broker):
            for n in range(3):
                queue.send(n).wait(30)
            yield ran

    def test_claims_read_only_what_has_lately_fallen_due_at_any_priority(self, queue, ran, engine):
        old = "INSERT INTO rowq_messages (queue, payload, due_at) VALUES ('jobs', '9', :at)"
        rows(engine, old, at="2001-01-01 00:00:00.000")
        for priority in (0, 7, -7, 3):
            queue.send("new", priority=priority).wait(30)
        assert ran[3:] == ["new"] * 4

    def test_a_message_behind_that_runs_when_the_rest_is_over(
        self, queue, ran, engine, monkeypatch
    ):
        old = "INSERT INTO rowq_messages (queue, payload, due_at) VALUES ('jobs', '9', :at)"
        rows(engine, old, at="2001-01-01 00:00:00.000")
        later = type("Clock", (), {"monotonic": lambda: time.monotonic() + 600})
        monkeypatch.setattr(lookback, "time", later)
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


def test_kept_jobs_start_in_shares():
    """SQLite waits twice in a claim, for its update and for its commit."""
    ran = []

    def execute(job):
        ran.append(job)
        return []
        yield

    handler = SimpleNamespace(is_async=False)
    jobs = [Job("jobs", None, handler, [], [], 0, time.monotonic(), 0) for _ in range(200)]
    idle = SimpleNamespace(**dict.fromkeys(("close_for_thread", "close_for_tasks", "rest"), int))
    slots = Slots(4, SimpleNamespace(execute=execute), idle, lambda: None)
    assert slots.keep_for_next_claim(jobs)
    for share, started in ((0.5, 100), (1, 200)):
        slots.start_waiting(share)
        wait_until(lambda: not slots.running())
        assert set(ran) == set(jobs[:started])
    slots.close()
