"""Endings, signals and workers that meet at the worst moment."""

import threading
from contextlib import ExitStack

import pytest

import rowq
from rowq.client.delivery import settler_of
from rowq.client.upkeep import Upkeep
from tests.support.proxy import Proxy
from tests.support.staging import rows
from tests.support.waiting import wait_until
from tests.workflows.conftest import elsewhere, states, write

on_servers = pytest.mark.databases("postgresql", "mysql", "mariadb")


@on_servers
def test_the_last_children_end_in_open_transactions_that_see_nothing_of_each_other(
    queue, others, drain, engine
):
    ticket = queue.workflow(kind="fan")(lambda steps: steps.gather("all", elsewhere(3))).send()
    drain()
    with ExitStack() as stack:
        conns = []
        # One thread holds them all open, so this would hang if they took turns on any row.
        for child in others.receive(3):
            conn = stack.enter_context(engine.connect())
            conns.append(conn.execution_options(isolation_level="REPEATABLE READ"))
            child.ack(child.payload, conn=conn)
        for conn in reversed(conns):
            assert drain() == 0
            conn.commit()
    assert drain() == 1
    assert ticket.wait(0) == [0, 1, 2]


def test_a_child_or_signal_that_lands_while_the_parent_is_parking_wakes_it(
    broker, queue, others, drain
):
    @queue.workflow
    def racing(steps):
        try:
            return [steps.call("child", elsewhere(1)[0]), steps.wait_for("go")]
        finally:  # It has looked and found nothing, and is still running.
            if children := others.receive():
                children[0].ack(1)
            else:
                ticket.signal("go", 2)
            broker.upkeep()  # This uses up their wake-ups.

    ticket = racing.send()
    assert drain() == 3
    assert ticket.wait(0) == [1, 2]


@on_servers
def test_a_wake_up_outlasts_a_lock_on_its_workflow(queue, drain, engine):
    ticket = queue.workflow(kind="ask")(lambda steps: steps.wait_for("go")).send()
    drain()
    with engine.connect() as conn:
        queue.find().prioritize(1, conn=conn)
        ticket.signal("go", 1)
        assert drain() == 0
    assert drain() == 1


@pytest.mark.databases("mysql", "mariadb")
def test_a_cancel_from_an_old_snapshot_reaches_the_newer_children(
    broker, queue, others, drain, engine
):
    ticket = queue.workflow(kind="fan")(lambda steps: steps.gather("all", elsewhere(2))).send()
    with engine.begin() as conn:
        broker.get(ticket.id, conn=conn)
        drain()
        ticket.cancel(force=True, conn=conn)
    broker.upkeep()
    assert (others.find("cancelled").count(), states(ticket)) == (2, [("all", "cancelled")])


@pytest.mark.parametrize("kind", ["run", "transaction", "gather"])
def test_a_worker_that_wakes_after_its_lease_has_gone_stores_nothing(
    broker, workflow, queue, others, drain, engine, effects, kind
):
    turns = iter([1, 2])

    @workflow
    async def job(steps):
        if (turn := next(turns)) == 1:  # It freezes, and another worker does it all.
            rows(engine, "UPDATE rowq_messages SET due_at = sent_at")
            (successor := threading.Thread(target=drain)).start()
            successor.join()
        if kind == "gather":
            await steps.gather("step", [rowq.Draft(turn, queue="others")])
        elif kind == "run":
            await steps.run("step", int, turn)
        else:
            await steps.transaction("step", write, turn)
        await steps.wait_for("never")

    ticket = job.send()
    drain()
    assert (ticket.get().state, ticket.get().crashes) == ("scheduled", 0)
    assert ticket.steps()[0].result == (None if kind == "gather" else 2)
    assert effects() == [2] * (kind == "transaction")
    assert [child.payload for child in others.find()] == [2] * (kind == "gather")


@on_servers
@pytest.mark.parametrize("cut", ["cut_before_commit", "cut_after_commit"])
def test_a_commit_in_doubt_repeats_no_effect_and_no_child(url, effects, cut):
    with Proxy(url) as proxy, rowq.connect(proxy.url) as broker:
        queue, replays = broker.queue("jobs"), []

        @queue.workflow(max_attempts=1)
        def job(steps):
            replays.append(None)
            if len(replays) == 1:
                getattr(proxy, cut)(b"INSERT INTO effects")
            steps.transaction("book", write, 1)
            if len(replays) == 2:
                getattr(proxy, cut)()
            steps.gather("all", elsewhere(2))

        ticket = job.send()
        rowq.testing.drain(broker)
        assert (states(ticket), len(replays)) == ([("book", "done"), ("all", "waiting")], 2)
        assert (effects(), broker.queue("others").find().count()) == ([1], 2)


def test_many_workers_finish_many_fan_outs_and_replay_each_parent_once(broker, queue):
    replays = []
    echo = broker.queue("echoes").task(kind="echo")(lambda n: n)

    @queue.workflow
    def fan(steps, count: int):
        replays.append(count)
        return sum(steps.gather("all", (echo.draft(n) for n in range(count))))

    counts = [300, *range(1, 12)]
    with rowq.Worker(broker), rowq.Worker(broker):
        tickets = [fan.send(count) for count in counts]
        wait_until(lambda: not queue.find().count(), timeout=90)
    assert [ticket.wait(0) for ticket in tickets] == [sum(range(count)) for count in counts]
    assert sorted(replays) == sorted(counts * 2)


def test_until_empty_finishes_what_can_finish_and_leaves_what_sleeps(broker, queue):
    echo = queue.task(kind="echo")(lambda n: n)

    @queue.workflow
    def job(steps):
        for n in range(3):
            steps.call(f"echo {n}", echo.draft(n))
        steps.sleep("rest", 3600)

    ticket = job.send()
    rowq.Worker(broker).run(until_empty=True)
    assert ticket.get().waiting_for == "rest"


@pytest.mark.databases("postgresql")
def test_a_step_that_commits_just_as_it_times_out_is_done_and_not_compensated(
    queue, drain, effects
):
    def book(conn):
        # What the watchdog does at a timeout. Its outcome has yet to reach the database.
        attempt = settler_of(rowq.current_delivery())
        attempt.step_failed(attempt.replay.failing_step(), TimeoutError())
        return write(conn, 1)

    @queue.workflow
    def job(steps):
        booked = steps.transaction("book", book)
        steps.wait_for("go")
        return booked

    ticket = job.send()
    drain()
    ticket.signal("go")
    drain()
    assert (ticket.wait(0), effects()) == (1, [1])


def test_a_workflow_that_expires_as_its_step_fails_runs_that_step_when_moved_back(
    broker, queue, drain, engine
):
    queue.configure(dead_letter="dead")
    turns = iter([True, False])

    def charge():
        if next(turns):
            rows(engine, "UPDATE rowq_messages SET expires_at = sent_at")
            raise rowq.Fail("declined")
        return "paid"

    ticket = queue.workflow(kind="job")(lambda steps: steps.run("charge", charge)).send()
    drain()
    assert broker.queue("dead").find().move(queue).changed == 1
    drain()
    assert ticket.wait(0) == "paid"


def test_a_wake_up_is_found_behind_a_full_batch_that_wakes_nobody(queue, drain, monkeypatch):
    monkeypatch.setattr("rowq.store.notes.BATCH", 2)
    ask = queue.workflow(kind="ask")(lambda steps: steps.wait_for("go"))
    first, second = ask.send(), ask.send()
    drain()
    for name in "abcde":
        first.signal(name)
    second.signal("go")
    assert drain() == 1


def test_a_worker_that_only_polls_finds_a_signal_from_another_process(url, broker, monkeypatch):
    monkeypatch.setattr(Upkeep, "_wake_workflows", lambda _: iter(()))  # It must not be needed.
    with rowq.connect(url, notify=False, poll_interval=0.02) as polling:
        for name in ("idle", "also idle"):
            polling.queue(name).handler(lambda delivery: None)
        ask = polling.queue("jobs").workflow(kind="ask")(lambda steps: steps.wait_for("go"))
        ticket = broker.ticket(ask.send().id)
        rowq.testing.drain(polling)
        with rowq.Worker(polling):
            for name in ("idle", "also idle"):
                broker.queue(name).send(1).wait(60)
            ticket.signal("go", 1)
            assert ticket.wait(60) == 1
