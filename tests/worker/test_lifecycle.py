"""Leases, shutdown and self-tuning, in one process."""

import threading
import time

import pytest

import rowq
from rowq.client.delivery import settler_of
from rowq.worker import slots
from tests.support.staging import SERVERS, in_thread, lapse, open_transaction, take_all
from tests.support.waiting import wait_until


def test_stop_lets_running_jobs_finish_and_renews_them_meanwhile(broker, queue, gate):
    queue.handler(lambda delivery: gate.wait())
    running, waiting = queue.send(1), queue.send(2)
    worker = rowq.Worker(broker, concurrency=1, lease=2).start()
    wait_until(lambda: queue.stats().running)
    assert ([info.name for info in broker.workers()], worker.healthy) == ([worker.name], True)
    worker.stop(wait=False)
    lease_end = running.get().due_at
    wait_until(lambda: running.get().due_at > lease_end)
    gate.set()
    worker.stop()
    assert (running.get().state, waiting.get().state, waiting.get().attempts) == (
        "done",
        "ready",
        0,
    )
    assert (broker.workers(), worker.healthy) == ([], False)


def test_when_the_grace_period_ends_unfinished_messages_are_released_at_once(broker, queue, gate):
    queue.handler(lambda delivery: gate.wait())
    ticket = queue.send(1)
    with rowq.Worker(broker, lease=3600, grace=0.1):
        wait_until(lambda: queue.stats().running)
    assert (ticket.get().state, ticket.get().attempts) == ("ready", 0)


def test_a_cancel_during_shutdown_is_still_delivered(broker, queue):
    queue.handler(lambda delivery: delivery.sleep(600))
    ticket = queue.send(1)
    worker = rowq.Worker(broker, lease=1, grace=600).start()
    wait_until(lambda: queue.stats().running)
    worker.stop(wait=False)
    lease_end = ticket.get().due_at
    wait_until(lambda: ticket.get().due_at > lease_end)  # By now it is surely shutting down.
    ticket.cancel()
    in_thread(worker.stop).result(60)
    assert ticket.get().state == "cancelled"


def test_a_handler_that_lost_its_lease_is_told(queue, drain):
    reasons = []

    @queue.handler
    def handle(delivery):
        wait_until(lambda: lapse(delivery) or take_all(queue))
        reasons.append(wait_until(lambda: delivery.interruption))

    queue.send(1)
    drain(concurrency=1)
    assert (reasons, queue.find("finished").count()) == (["lease lost"], 1)


@pytest.mark.databases(*SERVERS)
def test_one_locked_message_holds_up_no_other_ack(broker, queue, engine, gate):
    queue.handler(lambda delivery: gate.wait())
    locked, *others = (queue.send(n, key=str(n)) for n in range(4))
    with rowq.Worker(broker):
        wait_until(lambda: queue.stats().running == 4)
        with open_transaction(engine) as conn:
            queue.send(0, key="0", conn=conn)
            gate.set()
            assert [ticket.wait(60) for ticket in [*others, queue.send("later")]] == [True] * 4
            assert locked.get().state == "running"
        assert (locked.wait(60), locked.get().attempts) == (True, 1)


def test_until_empty_waits_for_retries_and_groups_but_not_for_delayed_messages(queue, drain):
    queue.handler(backoff=rowq.fixed(0.2))(lambda delivery: 1 / (delivery.attempts - 1))
    queue.send_many([rowq.Draft(1, group="g"), rowq.Draft(2, group="g"), rowq.Draft(3, delay=3600)])
    drain()
    assert queue.find("all").count_by("state") == {"done": 2, "scheduled": 1}


def test_quick_jobs_are_claimed_in_large_batches(queue, drain):
    tokens = set()
    queue.handler(lambda delivery: tokens.add(settler_of(delivery).token))
    queue.send_many(range(3000))
    drain()
    assert queue.find("done").count() == 3000
    assert len(tokens) < 3000 / 20


def test_nothing_waits_behind_a_slow_job_while_another_worker_is_idle(broker, queue, gate):
    started = threading.Event()

    @queue.handler
    def handle(delivery):
        if delivery.payload == 100:
            started.set()
            gate.wait()

    queue.send_many(range(300))
    with rowq.Worker(broker, concurrency=1, lease=3600):
        assert started.wait(60)
        with rowq.Worker(broker, lease=3600):
            wait_until(lambda: queue.find("done").count() == 299)
        gate.set()
    assert queue.find("done").count_by("attempts") == {1: 300}


def test_a_busy_queue_cannot_starve_another(broker, queue):
    queue.handler(lambda delivery: queue.send(1) and None)
    quiet = broker.queue("quiet")
    quiet.handler(lambda delivery: time.sleep(0.03) or "served")
    queue.send_many(range(200))
    with rowq.Worker(broker, concurrency=2):
        assert [quiet.send(n).wait(60) for n in range(3)] == ["served"] * 3


def test_a_higher_priority_overtakes_a_backlog_that_is_being_drained(queue, drain):
    order = []

    @queue.handler
    def handle(delivery):
        order.append(delivery.payload)
        time.sleep(0.03)  # Too slow to be prefetched.
        if delivery.payload == 2:
            queue.send("urgent", priority=1)

    queue.send_many(range(6))
    drain(concurrency=1)
    assert order == [0, 1, 2, "urgent", 3, 4, 5]


@pytest.mark.databases("sqlite")
def test_threads_grow_with_load_and_shrink_when_idle(broker, queue, gate, monkeypatch):
    monkeypatch.setattr(slots, "IDLE_SECONDS", 0.1)
    used = set()
    queue.handler(lambda delivery: used.add(threading.current_thread()) or gate.wait())
    with rowq.Worker(broker, concurrency=5):
        queue.send_many(range(20))
        wait_until(lambda: len(used) == 5)
        assert queue.stats().running == 5
        gate.set()
        wait_until(lambda: not any(thread.is_alive() for thread in used))
        assert queue.send(1).wait(60) is True


def test_an_idle_worker_wakes_for_a_delayed_message_without_polling(url, monkeypatch):
    monkeypatch.setattr("rowq.model.flow.GrowingPause.next", lambda self: 600)
    with rowq.connect(url, poll_interval=600, notify=False) as broker:
        queue = broker.queue("jobs")
        queue.handler(lambda delivery: "on time")
        ticket = queue.send(1, delay=0.5)
        with rowq.Worker(broker):
            wait_until(lambda: ticket.get().state == "done")
        assert ticket.get().last_attempt_at >= ticket.get().first_due_at


@pytest.mark.databases(*SERVERS)
def test_a_send_that_commits_behind_the_cursor_is_found_while_the_queue_stays_busy(
    broker, queue, engine
):
    queue.handler(lambda delivery: time.sleep(0.03) or queue.send("refill").id)
    with open_transaction(engine) as conn, rowq.Worker(broker, concurrency=1):
        late = queue.send("late", conn=conn)
        queue.send_many(range(5))
        wait_until(lambda: queue.find("done").count() >= 3)
        conn.commit()
        assert late.wait(60) > late.id


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("max_running", [None, 1])
def test_a_late_commit_is_run_before_the_queue_counts_as_empty_and_next_if_it_is_serial(
    queue, engine, drain, max_running
):
    order = []

    @queue.handler
    def handle(delivery):
        order.append(delivery.payload)
        if delivery.payload == 1:
            conn.commit()

    queue.configure(max_running=max_running)
    with open_transaction(engine) as conn:
        queue.send("late", conn=conn)
        queue.send_many(range(4))
        drain(concurrency=1)
    assert "late" in (order[2:3] if max_running else order)


def test_a_host_whose_clock_is_a_year_out_changes_nothing(queue, drain, monkeypatch):
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + 365 * 86_400)
    queue.handler(lambda delivery: None)
    queue.send_many([rowq.Draft("now", ttl=3600), rowq.Draft("later", delay=3600)])
    drain()
    assert {m.payload: m.state for m in queue.find("all")} == {"now": "done", "later": "scheduled"}
