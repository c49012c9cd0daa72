import datetime as dt
import time

import pytest

import rowq
from rowq.client.broker import database_of
from tests.support.staging import (
    SERVERS,
    in_thread,
    lapse,
    open_transaction,
    payloads,
    rows,
    take_all,
    together,
)
from tests.support.waiting import wait_until


def now():
    return dt.datetime.now(dt.UTC)


def test_order_is_priority_then_due_time_then_id(queue):
    queue.send("low", priority=-100)
    queue.send_many(["first", "second"])
    queue.send("overdue", at=now() - dt.timedelta(hours=1))
    queue.send("future", priority=100, delay=3600)
    queue.send("high", priority=7)
    assert payloads(queue.receive(2)) == ["high", "overdue"]
    assert payloads(queue.receive(10)) == ["first", "second", "low"]


def test_a_message_keeps_its_options_and_times_in_utc(broker, queue):
    at = dt.datetime(2031, 5, 6, 7, 8, 9, 123000, tzinfo=dt.timezone(dt.timedelta(hours=-7)))
    options = {"kind": "k", "key": "x", "group": "g", "priority": 3, "max_attempts": 2}
    options |= {"headers": {"h": [1]}, "reply_to": "back"}
    message = broker.get(queue.send(1, at=at, ttl=60, **options).id)
    assert {name: getattr(message, name) for name in options} == options
    assert (message.due_at, message.state) == (at, "scheduled")
    assert abs(message.sent_at - now()) < dt.timedelta(minutes=1)
    assert abs((message.expires_at - message.sent_at).total_seconds() - 60) < 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"priority": 101},
        {"priority": True},
        {"delay": -1},
        {"delay": float("nan")},
        {"delay": "5"},
        {"at": dt.datetime(2030, 1, 1)},
        {"delay": 1, "at": dt.datetime(2030, 1, 1, tzinfo=dt.UTC)},
        {"key": ""},
        {"key": "é" * 128},
        {"kind": "a\x00"},
        {"on_duplicate": "update", "key": "k"},
        {"on_duplicate": "replace"},
        {"headers": []},
        {"max_attempts": 0},
        {"ttl": 0},
        {"dealy": 1},
    ],
    ids=str,
)
@pytest.mark.databases("sqlite")
def test_bad_options_are_refused(queue, options):
    with pytest.raises(rowq.InvalidInput):
        queue.send(1, **options)
    assert queue.find().count() == 0


def test_send_many_is_all_or_none(queue):
    def items():
        yield from range(5000)
        raise OSError("the disk went away")

    with pytest.raises(OSError, match="went away"):
        queue.send_many(items())
    assert queue.find().count() == 0


def test_queue_names_compare_byte_for_byte(broker):
    names = ["Jobs", "jobs", "jobs ", "jóbs", "j'%s😀"]
    for name in names:
        broker.queue(name).send(name)
    assert [queue.name for queue in broker.queues()] == sorted(names)
    assert [take_all(broker.queue(name)) for name in names] == [[name] for name in names]


def test_ids_are_never_reused(queue):
    queue.configure(history=False)
    first = queue.send(1).id
    take_all(queue)
    assert queue.send(2).id > first


def test_retry_keeps_attempts_error_and_first_due_time(broker, queue):
    ticket = queue.send(1, max_attempts=2)
    first_due = broker.get(ticket.id).due_at
    queue.receive()[0].retry(ValueError("no"), delay=0)
    [second] = queue.receive()
    assert (second.attempts, second.last_error) == (2, "ValueError: no")
    second.retry("again")
    dead = broker.get(ticket.id)
    assert (dead.state, dead.attempts, dead.last_error) == ("dead", 2, "again")
    assert dead.first_due_at == first_due <= dead.last_attempt_at <= dead.finished_at
    assert [entry.error for entry in dead.trail] == ["ValueError: no", "again"]


def test_a_released_message_keeps_its_place_and_its_attempt(queue):
    queue.send_many([1, 2])
    queue.receive()[0].release()
    assert [(d.payload, d.attempts) for d in queue.receive(2)] == [(1, 1), (2, 1)]


def test_late_ack_after_reclaim_changes_nothing(broker, queue):
    ticket = queue.send(1)
    [late] = queue.receive()
    lapse(late)
    [holder] = queue.receive()
    for call in (late.ack, late.retry, late.release, late.renew, lambda: late.fail("x")):
        with pytest.raises(rowq.LeaseLost):
            call()
    assert (broker.get(ticket.id).state, holder.attempts) == ("running", 2)
    holder.ack("mine")
    with pytest.raises(rowq.LeaseLost):
        late.ack("late")
    assert [message.result for message in queue.find("done")] == ["mine"]


def test_a_lease_ends_by_itself_and_counts_as_an_attempt(broker, queue):
    ticket = queue.send(1, max_attempts=2)
    queue.receive(lease=0.05)
    [second] = queue.receive(wait=30)
    lapse(second)
    assert queue.receive() == []
    assert (broker.get(ticket.id).state, broker.get(ticket.id).attempts) == ("dead", 2)


def test_an_ack_may_be_repeated_but_not_contradicted(queue):
    queue.send(1)
    [delivery] = queue.receive()
    delivery.ack()
    delivery.ack()
    with pytest.raises(rowq.LeaseLost):
        delivery.fail("changed my mind")
    assert queue.find("finished").count_by("state") == {"done": 1}


def test_a_receipt_settles_from_another_broker(url, queue):
    ticket = queue.send(1)
    with rowq.connect(url) as other:
        other.lease(queue.receive()[0].receipt).ack(5)
        with pytest.raises(rowq.InvalidInput, match="not a receipt"):
            other.lease("nonsense")
    assert ticket.wait(0) == 5


def test_filters_leave_other_messages_untouched(queue):
    queue.send_many([rowq.Draft({"n": n}, kind="ab"[n % 2]) for n in range(6)])
    assert take_all(queue, kind="a", where={"n": {"$gt": 0}}) == [{"n": 2}, {"n": 4}]
    assert queue.find().count_by("attempts") == {0: 4}


def test_hostile_error_text_is_still_recorded(queue):
    queue.send(1)
    queue.receive()[0].fail(RuntimeError("a\x00b\ud800" + "x" * 5_000_000))
    [dead] = queue.find("dead")
    assert dead.last_error.startswith("RuntimeError: a\\x00b\\ud800x")
    assert len(dead.last_error) <= 2000


def test_attempt_one_thousand_overflows_nothing(broker, queue, engine):
    ticket = queue.send(1, max_attempts=rowq.UNLIMITED)
    rows(engine, "UPDATE rowq_messages SET attempts = 99999")
    for _ in range(25):
        queue.receive()[0].retry("no", delay=0)
    queue.receive()[0].retry("no")
    message = broker.get(ticket.id)
    assert (message.state, message.attempts, len(message.trail)) == ("retrying", 100_025, 20)
    assert dt.timedelta(minutes=29) < message.due_at - now() <= dt.timedelta(hours=1)


def test_a_message_past_its_ttl_goes_dead_at_a_claim_or_in_upkeep(broker, queue):
    due, future = queue.send(1, ttl=0.001), queue.send(2, ttl=0.001, delay=3600)
    wait_until(lambda: now() > future.get().expires_at + dt.timedelta(milliseconds=5))
    assert queue.receive() == []
    assert "Expired" in due.get().last_error
    broker.upkeep()
    assert queue.find("all").count_by("state") == {"dead": 2}


def test_a_dead_letter_queue_receives_what_would_go_dead(broker, queue):
    queue.configure(dead_letter="failed", max_attempts=1)
    ticket = queue.send(1, key="k")
    queue.receive()[0].retry("boom")
    [letter] = broker.queue("failed").receive()
    assert (letter.id, letter.moved_from, letter.last_error) == (ticket.id, "jobs", "boom")
    assert (letter.attempts, queue.stats().dead) == (1, 0)
    assert queue.send(2, key="k").is_new


@pytest.mark.parametrize("ending", ["ack", "fail", "finish"])
def test_a_dead_letter_stays_a_failure_until_it_is_requeued(broker, queue, ending):
    failed, triage = broker.queue("failed"), broker.queue("triage")
    queue.configure(dead_letter="failed")
    triage.configure(history=False)
    ticket = queue.send(1, key="k", group="g")
    queue.receive()[0].fail("boom")
    with pytest.raises(rowq.MessageFailed, match="is dead: boom"):
        ticket.wait(0)
    assert failed.find().requeue().changed == 1
    assert (ticket.get().queue, ticket.get().died_in) == ("jobs", None)
    queue.receive()[0].fail("boom")
    failed.receive()[0].move("triage")
    letter = triage.take("ann") if ending == "finish" else triage.receive()[0]
    assert letter.died_in == "jobs"
    getattr(letter, ending)("seen")
    assert (ticket.get().queue, ticket.get().state, ticket.get().result) == ("jobs", "dead", None)
    assert triage.send(2, key="k", group="g").get().state == "ready"
    assert queue.find("dead").requeue().changed == 1
    queue.receive()[0].ack("at last")
    assert ticket.wait(0) == "at last"


def test_a_dead_letter_does_not_bring_back_its_deleted_queue(broker, queue):
    queue.configure(dead_letter="failed")
    ticket = queue.send(1)
    queue.receive()[0].fail("boom")
    queue.delete()
    broker.queue("failed").receive()[0].ack()
    assert ([one.name for one in broker.queues()], ticket.get().state) == (["failed"], "dead")


def test_stats_count_every_state(queue):
    queue.send_many([rowq.Draft(n, group="g") for n in range(2)] + list(range(6)))
    _, retrying, dead = queue.receive(3)
    retrying.retry(delay=60)
    dead.fail("no")
    queue.take("ann")
    queue.find(id=queue.send("held").id).hold()
    queue.send("later", delay=60)
    stats = queue.stats()
    assert stats == rowq.Stats("jobs", 1, 3, 1, 1, 1, 1, 1, 1, stats.oldest_ready_age)
    assert 0 <= stats.oldest_ready_age < 60


@pytest.mark.slow
def test_eight_consumers_see_each_of_20000_messages_once(url, queue):
    queue.send_many(range(20_000))

    def consume(_):
        seen = []
        with rowq.connect(url) as broker:
            while batch := broker.queue("jobs").receive(200, lease=600):
                assert all(broker.ack_many(batch))
                seen += payloads(batch)
        return seen

    assert sorted(n for seen in together(consume, 8) for n in seen) == list(range(20_000))
    assert (queue.find().count(), queue.find("done").count()) == (0, 20_000)


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("filters", [{}, {"where": {"odd": True}}], ids=["plain", "filtered"])
def test_a_claim_locks_no_more_than_it_takes(broker, queue, engine, filters):
    queue.send_many(rowq.Draft({"odd": n % 2 == 1}, priority=n % 5) for n in range(200))
    with open_transaction(engine, isolation_level="READ COMMITTED") as conn:
        with database_of(broker).joining(conn):
            assert len(queue.receive(10, **filters)) == 10
        assert len(queue.receive(1000)) == 190


def test_racing_filtered_claims_take_each_message_once(queue):
    queue.send_many({"n": n, "odd": n % 2 == 1} for n in range(200))

    def consume(_):
        seen = []
        while batch := queue.receive(4, lease=600, where={"odd": True}):
            seen += [delivery.payload["n"] for delivery in batch]
        return seen

    assert sorted(n for seen in together(consume, 6) for n in seen) == list(range(1, 200, 2))


@pytest.mark.databases("sqlite", "postgresql")
def test_a_waiting_receiver_is_woken_by_another_process(url, queue):
    with rowq.connect(url, poll_interval=600) as waiter:
        waiting = in_thread(waiter.queue("jobs").receive, wait=600)
        wakeups = database_of(waiter).wakeups
        wait_until(lambda: wakeups._listener._expected)
        queue.send(1)
        assert payloads(waiting.result(30)) == [1]


def test_a_wait_ends_empty_at_its_deadline(queue):
    started = time.monotonic()
    assert queue.receive(wait=0.2) == []
    assert time.monotonic() - started >= 0.2


def test_every_waiter_in_line_gets_a_message(queue):
    waiters = [in_thread(queue.receive, wait=60) for _ in range(12)]
    queue.send_many(range(12))
    assert sorted(waiter.result(60)[0].payload for waiter in waiters) == list(range(12))


@pytest.mark.databases("postgresql")
def test_notify_is_empty_and_sent_only_for_awaited_queues(url, broker, engine):
    import psycopg

    from rowq.store.connections.wakeups import channel_of
    from rowq.store.dialects import DIALECTS

    def channel(queue):
        return channel_of(DIALECTS["postgresql"], queue)

    with psycopg.connect(url, autocommit=True) as ear, rowq.connect(url, notify=False) as quiet:
        for name in ("ignored", "muted", "awaited"):
            ear.execute(f"LISTEN {channel(name)}")
        for name in ("muted", "awaited"):
            in_thread(broker.queue(name).receive, wait=3, kind="none")
        wait_until(lambda: len(rows(engine, "SELECT 1 FROM rowq_waiters")) == 2)
        broker.queue("ignored").send(1)
        quiet.queue("muted").send(1)
        broker.queue("awaited").send(1)
        heard = list(ear.notifies(timeout=30, stop_after=1))
    # A sender that loses its core between the NOTIFY and its return gives the hint once more.
    assert {(note.channel, note.payload) for note in heard} == {(channel("awaited"), "")}
