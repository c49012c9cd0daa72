"""Steps that run in the workflow's own worker, and steps that wait for a time or a signal."""

import asyncio
import dataclasses
import functools
import logging
import threading
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa

import rowq
from tests.support.staging import rows
from tests.support.waiting import wait_until
from tests.workflows.conftest import states, write


@dataclasses.dataclass
class Charge:
    amount: Decimal
    at: datetime


@pytest.mark.databases("sqlite")
def test_a_failed_steps_traceback_leaves_out_the_replay(queue, drain):
    def charge():
        raise ValueError("declined")

    @queue.workflow(max_attempts=2)
    def order(steps):
        steps.run("charge", charge)

    ticket = order.send()
    drain()
    traceback = ticket.get().trail[0].traceback
    assert "in charge" in traceback
    assert traceback.count('File "') == 1


def test_a_step_runs_once_and_gives_the_same_value_on_every_replay(workflow, drain, effects):
    calls, seen = [], []

    def charge(amount) -> Charge:
        calls.append(amount)
        return Charge(Decimal(amount), datetime(2030, 1, 1, tzinfo=UTC))

    @workflow
    async def order(steps, amount: str):
        seen.append(
            (
                await steps.run("charge", charge, amount),
                await steps.run("pair", sorted, [3, 1], reverse=True),
            )
        )
        booked = await steps.transaction("book", write, n=5)
        await steps.sleep("rest", 3600)
        return booked + await steps.wait_for("more")

    ticket = order.send("1.10")
    assert drain() == 1
    waiting = ticket.get()
    assert (waiting.state, waiting.waiting_for, waiting.attempts) == ("scheduled", "rest", 0)
    assert waiting.due_at == ticket.steps()[-1].deadline > datetime.now(UTC) + timedelta(minutes=59)
    assert drain(skip_ahead=True) == 1
    assert (ticket.get().waiting_for, ticket.get().due_at) == ("more", None)
    assert ticket.signal("more", 2)
    assert not ticket.signal("more", 3)
    drain()
    assert ticket.wait(0) == 7
    assert (calls, effects()) == (["1.10"], [5])
    assert seen == [(Charge(Decimal("1.10"), datetime(2030, 1, 1, tzinfo=UTC)), [3, 1])] * 3
    assert [(step.name, step.kind, step.result) for step in ticket.steps()][1:] == [
        ("pair", "run", [3, 1]),
        ("book", "transaction", 5),
        ("rest", "sleep", None),
        ("more", "wait_for", 2),
    ]
    assert all(step.started_at <= step.finished_at for step in ticket.steps())
    with pytest.raises(rowq.NotFound, match="has ended"):
        ticket.signal("late")


def test_an_error_cannot_be_caught_until_it_is_the_steps_last(workflow, drain, effects):
    tries, caught = [], []

    def book(conn):
        tries.append(rowq.current_delivery().attempts)
        write(conn, 1)
        raise ValueError("no room")

    @workflow(max_attempts=3)
    async def trip(steps):
        try:
            await steps.transaction("book", book)
        except Exception as error:
            caught.append(error)
        await steps.sleep("rest", 60)
        return await steps.transaction("undo", write, 2)

    ticket = trip.send()
    drain()
    assert (ticket.get().state, caught, ticket.steps()) == ("retrying", [], [])
    assert ticket.get().last_error == "Step 'book': ValueError: no room"
    drain(skip_ahead=True)
    assert (ticket.wait(0), tries, effects()) == (2, [1, 2, 3], [2])
    assert [(type(one), one.step, one.error) for one in caught] == [
        (rowq.StepFailed, "book", "ValueError: no room")
    ] * 2


def test_failures_count_in_a_row_so_each_step_has_all_of_the_attempts(queue, drain):
    tries = []

    def flaky(name):
        tries.append(name)
        if tries.count(name) < 2:
            raise OSError

    @queue.workflow(max_attempts=2)
    def chain(steps):
        for name in "abc":
            steps.run(name, flaky, name)
            steps.sleep(f"after {name}", 10)

    ticket = chain.send()
    drain(skip_ahead=True)
    assert (ticket.get().state, tries) == ("done", list("aabbcc"))


def test_an_uncaught_failure_is_death_and_a_requeue_reopens_only_that_step(queue, drain):
    calls = []

    def ship():
        calls.append("ship")
        if len(calls) < 3:
            raise rowq.Fail("no address")

    @queue.workflow
    def order(steps):
        steps.run("charge", calls.append, "charge")
        steps.run("ship", ship)

    ticket = order.send()
    with pytest.raises(rowq.StepFailed, match="Step 'ship' failed: Fail: no address"):
        drain(raise_errors=True)
    assert (ticket.get().state, states(ticket)) == (
        "dead",
        [("charge", "done"), ("ship", "failed")],
    )
    queue.find("dead").requeue()
    drain()
    assert (ticket.get().state, calls) == ("done", ["charge", "ship", "ship"])
    queue.find("done").requeue()
    assert ticket.steps() == []
    drain()
    assert calls[3:] == ["charge", "ship"]


@pytest.mark.databases("sqlite")
def test_waiting_is_not_swallowed_and_is_no_failure(broker, workflow, drain, caplog):
    events = []

    @broker.middleware
    def watch(delivery):
        try:
            yield
        except BaseException as error:
            events.append(error)
            raise

    @workflow
    async def stubborn(steps):
        try:
            await steps.sleep("first", 60)
        except BaseException:
            events.append("swallowed")
        try:
            await steps.sleep("second", 60)
        except Exception:
            events.append("caught")
        finally:
            events.append("finally")
            await steps.run("tidy", events.append, "tidied")

    ticket = stubborn.send()
    with caplog.at_level(logging.INFO):
        drain()
        assert (ticket.get().waiting_for, states(ticket)) == ("first", [("first", "waiting")])
        drain(skip_ahead=True)
    assert events == ["swallowed", "finally", "finally", "finally", "tidied"]
    assert (ticket.get().state, ticket.get().trail, caplog.records) == ("done", [], [])


def test_a_signal_may_come_early_or_with_a_commit_or_never(broker, queue, drain, engine):
    @queue.workflow
    def ask(steps):
        try:
            return steps.wait_for("answer", timeout=timedelta(days=3))
        except rowq.StepTimeout as error:
            return str(error)

    with engine.begin() as conn:
        early = ask.using(conn=conn).send()
        assert early.signal("answer", {"ok": True}, conn=conn)
    undone, awaited = ask.send(), ask.send()
    drain()
    with engine.connect() as conn:
        undone.signal("answer", "rolled back", conn=conn)
    assert asyncio.run(awaited.aio.signal("answer"))
    assert rowq.testing.skip_ahead(broker, timedelta(days=2)) == 2
    drain()
    assert (early.wait(0), awaited.wait(0), undone.get().state) == ({"ok": True}, None, "scheduled")
    rowq.testing.skip_ahead(broker, timedelta(days=1))
    drain()
    assert undone.wait(0) == "Step 'answer' timed out: no signal came in time"


def test_a_sleep_ends_when_it_first_would_have_unless_it_is_rescheduled(queue, drain, engine):
    hours = [1]

    @queue.workflow
    def drip(steps):
        steps.sleep("rest", 3600 * hours[0])
        steps.wait_for("go", timeout=3600)

    ticket = drip.send()
    drain()
    due_at, hours[0] = ticket.get().due_at, 2
    rows(engine, "UPDATE rowq_messages SET due_at = sent_at")
    assert (drain(), ticket.get().due_at) == (1, due_at)
    queue.find().reschedule(delay=60)
    assert ticket.get().due_at == ticket.steps()[0].deadline < due_at
    queue.find().reschedule()
    drain()
    assert states(ticket) == [("rest", "done"), ("go", "waiting")]
    assert queue.find().reschedule() == rowq.EditResult(0, 1)


def test_an_async_workflow_awaits_async_steps_and_keeps_sync_ones_off_its_loop(
    broker, queue, effects
):
    async def book(conn, n: int) -> int:
        await conn.execute(sa.text("INSERT INTO effects VALUES (:n)"), {"n": n})
        return n

    async def thread() -> int:
        return threading.get_ident()

    @queue.workflow
    async def mixed(steps, n: int):
        await steps.transaction("book", book, n)
        await steps.sleep("blink", 0.01)
        return await steps.run("on", thread) != await steps.run("off", threading.get_ident)

    with rowq.Worker(broker):
        assert all(ticket.wait(30) for ticket in [mixed.send(n) for n in range(5)])
    assert effects() == [0, 1, 2, 3, 4]


@pytest.mark.databases("sqlite")
def test_a_step_that_times_out_on_its_last_attempt_can_be_compensated(broker, workflow):
    @workflow(timeout=0.05, max_attempts=1)
    async def slow(steps):
        try:
            await steps.run("hang", rowq.current_delivery().sleep, 30)
        except rowq.StepFailed as error:
            return error.error

    with rowq.Worker(broker):
        assert slow.send().wait(30).startswith("TimeoutError: ")


@pytest.mark.databases("sqlite")
def test_a_step_may_have_attempts_a_backoff_and_a_timeout_of_its_own(workflow, drain):
    tries = []

    def flaky(name):
        tries.append(name)
        raise OSError

    @workflow(max_attempts=2, backoff=rowq.fixed(3600))
    async def quote(steps):
        quick, errors = steps.using(backoff=rowq.fixed(0)), []
        for name, own, call in [
            ("more", quick.using(max_attempts=3), (flaky, "more")),
            ("fewer", quick.using(max_attempts=1), (flaky, "fewer")),
            ("slow", quick.using(timeout=0.02), (rowq.current_delivery().sleep, 30)),
        ]:
            try:
                await own.run(name, *call)
            except rowq.StepFailed as error:
                errors.append(type(error).__name__)
        late = await steps.using(timeout=0.01, max_attempts=1).run("late", time.sleep, 0.1)
        return [*errors, late, await steps.run("usual", flaky, "usual")]

    ticket = quote.send()
    drain()
    assert tries == ["more"] * 3 + ["fewer", "usual"]
    assert [state for _, state in states(ticket)] == ["failed", "failed", "timed out", "done"]
    assert "ran for more than 0.02 s" in ticket.steps()[2].error
    assert (ticket.get().state, ticket.get().attempts) == ("retrying", 1)


def test_a_signal_can_be_waited_for_again_after_a_reminder(broker, workflow, drain):
    @workflow
    async def chase(steps):
        for n in range(3):
            try:
                return [n, await steps.wait_for(f"wait {n}", signal="paid", timeout=3600)]
            except rowq.StepTimeout:
                await steps.run(f"remind {n}", int)
        return "written off"

    ticket = chase.send()
    drain()
    rowq.testing.skip_ahead(broker, 3600)
    drain()
    ticket.signal("paid", "by card")
    drain()
    assert ticket.wait(0) == [1, "by card"]


def test_only_its_own_code_ends_a_workflow_as_done(broker, queue, others, drain):
    ask = queue.workflow(kind="ask")(lambda steps: steps.wait_for("go"))
    begun = queue.send({}, kind="ask")
    drain()
    unbegun = ask.send()
    queue.find().assign("ann")
    for case in queue.assignments("ann"):
        with pytest.raises(rowq.InvalidInput, match="only when its own code has returned"):
            case.finish("paid")
        case.unassign()
    [delivery] = queue.receive()
    with pytest.raises(rowq.InvalidInput, match="cannot be finished"):
        delivery.ack()
    delivery.move("others")
    others.handler(lambda delivery: "handled")
    drain()
    assert (begun.get().waiting_for, unbegun.get().state) == ("go", "dead")


def test_a_cancel_stops_a_running_workflow_before_its_next_step(broker, queue, drain):
    calls = []

    @queue.workflow
    def order(steps):
        steps.run("first", lambda: ticket.cancel().changed)
        steps.run("second", calls.append, 1)

    ticket = order.send()
    drain()
    assert (ticket.get().state, calls) == ("cancelled", [])
    assert states(ticket) == [("first", "done"), ("second", "interrupted")]


def test_a_waiting_workflow_keeps_its_key_and_group_but_no_slot(queue, drain):
    queue.configure(max_running=1)

    @queue.workflow
    def sync(steps, n: int):
        steps.wait_for("go")
        return n

    first = sync.using(key="k", group="g").send(1)
    behind, free = sync.using(group="g").send(2), sync.send(3)
    drain()
    assert [one.get().state for one in (first, behind, free)] == [
        "scheduled",
        "blocked",
        "scheduled",
    ]
    assert sync.using(key="k").send(4).id == first.id
    successor = sync.using(key="k", on_duplicate="replace").send(5)
    assert (successor.is_new, successor.get().state) == (True, "blocked")
    assert queue.find(id=first.id).patch({"n": 6}).skipped == 1
    for ticket in (first, behind, successor):
        ticket.signal("go")
    drain()
    assert [one.wait(0) for one in (first, behind, successor)] == [1, 2, 5]


def test_a_held_workflow_keeps_the_wake_up_that_came_meanwhile(broker, queue, drain):
    ticket = queue.workflow(kind="ask")(lambda steps: steps.wait_for("go")).send()
    drain()
    queue.find().hold()
    ticket.signal("go", 1)
    assert drain() == 0
    queue.find("held").resume()
    with rowq.Worker(broker):
        wait_until(lambda: ticket.get().result == 1)


def test_a_wait_with_no_timeout_outlasts_edits_and_has_no_due_time(broker, queue, others, engine):
    ticket = queue.workflow(kind="ask")(lambda steps: steps.wait_for("go")).send()
    rowq.testing.drain(broker)

    def waits():
        message, stored = ticket.get(), rows(engine, "SELECT state, due_at FROM rowq_all")
        assert [tuple(one) for one in stored] == [("scheduled", None)]
        assert (message.waiting_for, message.due_at) == ("go", None)

    waits()
    assert queue.find().hold().changed == queue.find("held").resume().changed == 1
    waits()
    assert queue.find().assign("ann").changed == queue.find("assigned").unassign().changed == 1
    waits()
    assert queue.find().move(others).changed == others.find().move(queue).changed == 1
    waits()
    ticket.signal("go", 1)
    rowq.testing.drain(broker)
    assert ticket.wait(0) == 1


def test_a_wait_with_no_timeout_expires_into_the_dead_letter_queue(broker, queue, others, engine):
    queue.configure(dead_letter="others")
    queue.workflow(kind="ask")(lambda steps: steps.wait_for("go")).using(ttl=3600).send()
    rowq.testing.drain(broker)
    rows(engine, "UPDATE rowq_messages SET expires_at = sent_at")
    broker.upkeep()
    rowq.testing.drain(broker)
    assert [one.crashes for one in others.receive()] == [0]


def test_drain_runs_a_workflow_inside_the_tests_own_transaction(broker, queue, engine, effects):
    double = queue.task(kind="double")(lambda n: 2 * n)

    @queue.workflow
    def job(steps):
        steps.sleep("rest", 60)
        return steps.transaction("book", write, steps.call("double", double.draft(2)))

    with engine.connect() as conn:
        ticket = job.using(conn=conn).send()
        rowq.testing.drain(broker, conn=conn, skip_ahead=True, raise_errors=True)
        assert broker.get(ticket.id, conn=conn).result == 4
    assert effects() == []


@pytest.mark.filterwarnings("error")
def test_an_async_workflow_may_stand_under_a_plain_decorator(queue, drain, effects):
    async def body(steps):
        return await steps.transaction("book", write, 1)

    @queue.workflow(max_attempts=1)
    @functools.wraps(body)
    def decorated(steps):
        return body(steps)

    ticket = decorated.send()
    drain(raise_errors=True)
    assert (ticket.wait(0), effects()) == (1, [1])
