"""A cancel or a ttl lets a workflow undo what it did, and a requeue never goes behind that."""

import asyncio
import contextlib
import threading

import pytest

import rowq
from rowq import pipeline
from rowq.model.streaming import Offset
from tests.support.staging import rows
from tests.support.waiting import wait_until
from tests.workflows.conftest import elsewhere, states, write


@pytest.mark.parametrize("ending", ["cancel", "ttl"])
def test_cleanup_runs_once_and_durably_and_then_the_run_ends(
    broker, queue, workflow, drain, effects, ending
):
    seen = []

    @workflow
    async def order(steps):
        await steps.transaction("charge", write, 1)
        try:
            await steps.wait_for("approved")
        except Exception:
            seen.append("caught")
        except rowq.Cancelled as stop:
            seen.append(stop.step)
            await steps.sleep("settle", 600)
            await steps.transaction("refund", write, -1)
        return "swallowed"

    ticket = order.using(ttl=60).send()
    drain()
    queue.find().hold()
    if ending == "cancel":
        assert ticket.cancel().changed == 1
    rowq.testing.skip_ahead(broker, 60)
    assert (drain(), ticket.get().waiting_for, ticket.cancel().changed) == (1, "settle", 0)
    drain(skip_ahead=True)
    assert (effects(), seen) == ([-1, 1], ["approved"] * 2)
    for _ in range(2):  # A requeue cannot take it past its refund.
        assert ticket.get().state == {"cancel": "cancelled", "ttl": "dead"}[ending]
        queue.find("finished").requeue()
        ticket.signal("approved")
        drain()
    assert effects() == [-1, 1]


@pytest.mark.parametrize("child", ["ack", "release"])
def test_a_cancel_waits_for_a_running_child_and_its_success_counts(queue, others, drain, child):
    seen = []

    @queue.workflow
    def order(steps):
        try:
            seen.append(steps.gather("charges", elsewhere(2)))
            steps.run("ship", seen.append, "shipped")
        except rowq.Cancelled as stop:
            seen.append((stop.step, stop.results[:1]))
            raise

    ticket = order.send()
    drain()
    first, second = others.receive(2)
    first.ack("paid")
    ticket.cancel()
    assert (drain(), seen, second.renew()) == (1, [], True)
    getattr(second, child)()
    drain()
    expected = [["paid", None], ("ship", [])] if child == "ack" else [("charges", ["paid"])]
    assert (seen, ticket.get().state) == (expected, "cancelled")


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("block", ["finally", "except"])
def test_a_cancel_never_skips_a_step_that_is_itself_cleanup(workflow, drain, block):
    calls = []

    def refuse():
        raise rowq.Fail("no")

    @workflow
    async def job(steps):
        try:
            await (steps.run("work", refuse) if block == "except" else steps.run("work", int))
        except rowq.StepFailed:
            await steps.run("first", lambda: ticket.cancel().changed)
            await steps.run("refund", calls.append, "refund")
        finally:
            await steps.transaction("second", lambda conn: ticket.cancel(conn=conn).changed)
            await steps.run("stop", calls.append, "stop")
        await steps.transaction("more", lambda conn: calls.append("more"))

    ticket = job.send()
    drain()
    assert calls == ["refund"] * (block == "except") + ["stop"]
    assert (ticket.get().state, states(ticket)[-1]) == ("cancelled", ("more", "interrupted"))


@pytest.mark.databases("sqlite")
def test_a_cancel_skips_no_cleanup_that_sleeps_first_or_that_a_with_block_does(
    queue, workflow, drain
):
    calls = []

    @workflow
    async def order(steps):
        async with contextlib.AsyncExitStack() as undo:
            undo.push_async_callback(steps.run, "release", calls.append, "release")
            try:
                await steps.wait_for("packed", timeout=0)
            except rowq.StepTimeout:
                await steps.sleep("settle", 600)
                await steps.run("refund", calls.append, "refund")

    ticket = order.send()
    drain()
    assert (ticket.get().waiting_for, ticket.cancel().changed) == ("settle", 1)
    assert (drain(), calls) == (1, [])
    drain(skip_ahead=True)
    assert calls == ["refund", "release"]


@pytest.mark.databases("sqlite")
def test_a_cancel_skips_no_cleanup_that_is_shielded_in_a_task_of_its_own(queue, drain):
    calls = []

    async def undo(steps):
        await steps.run("refund", calls.append, "refund")

    @queue.workflow
    async def order(steps):
        try:
            await steps.run("charge", lambda: ticket.cancel().changed)
        finally:
            await asyncio.shield(undo(steps))
        await steps.run("more", calls.append, "more")

    ticket = order.send()
    drain()
    assert (ticket.get().state, calls) == ("cancelled", ["refund"])


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("shape", ["while", "branch"])
def test_code_that_python_compiles_twice_is_not_taken_for_a_finally_block(queue, drain, shape):
    calls = []

    def ship():
        calls.append("ship")
        ticket.cancel()
        return len(calls) < 3

    @queue.workflow
    def order(steps):
        names = iter("abc")
        while shape == "while" and steps.run(next(names), ship):
            pass
        steps.run("d", ship)
        return steps.run("e", ship if calls else int)

    ticket = order.send()
    drain()
    assert (ticket.get().state, calls) == ("cancelled", ["ship"])


@pytest.mark.parametrize("trouble", ["crash", "error"])
def test_a_cancel_lets_a_step_finish_only_if_it_may_have_had_its_effect(
    queue, drain, engine, trouble
):
    calls = []

    def charge():
        calls.append("charge")
        if len(calls) == 1 and trouble == "error":
            raise OSError
        if len(calls) == 1:
            rows(engine, "UPDATE rowq_messages SET due_at = sent_at")
            ticket.cancel()

    @queue.workflow(backoff=rowq.fixed(3600))
    def order(steps):
        steps.run("charge", charge)
        try:
            steps.run("ship", calls.append, "ship")
        except rowq.Cancelled:
            steps.run("refund", calls.append, "refund")

    ticket = queue.send({}, kind="order")
    drain()
    ticket.cancel()
    drain()
    assert calls == (["charge", "charge", "refund"] if trouble == "crash" else ["charge"])
    assert ticket.get().state == "cancelled"


def test_force_ends_a_cleanup_and_a_requeue_waits_for_a_child_that_is_stopping(
    queue, others, drain
):
    ticket = queue.workflow(kind="ask")(lambda steps: steps.call("one", elsewhere(1)[0])).send()
    drain()
    [child] = others.receive()
    ticket.cancel()
    drain()
    assert (ticket.cancel(force=True).changed, ticket.get().state) == (1, "cancelled")
    queue.find("cancelled").requeue()
    assert (drain(), states(ticket)) == (1, [("one", "reopened")])
    child.release()
    drain()
    others.receive()[0].ack("yes")
    drain()
    assert ticket.wait(0) == "yes"


@pytest.mark.parametrize("way", ["requeue", "requeue a letter", "move", "consumer's move"])
@pytest.mark.parametrize("goes_on", [True, False])
def test_a_child_runs_again_only_if_its_workflow_will_hear_of_it(
    broker, queue, others, drain, way, goes_on
):
    letters = broker.queue("letters")
    others.configure(dead_letter="letters", history=False)
    queue.configure(dead_letter="graveyard")

    @queue.workflow
    def inner(steps):
        return steps.call("ship", elsewhere(1)[0])

    @queue.workflow
    def order(steps):
        try:
            return steps.call("inner", inner.draft())
        except rowq.StepFailed:
            if goes_on:
                steps.run("refund", int)
            raise

    ticket = order.send()
    drain()
    (child := others.receive()[0]).fail("no carrier")
    drain()
    if way == "requeue":
        letters.receive()[0].ack("logged")
        assert others.find("dead").requeue().skipped == goes_on
    elif way == "consumer's move":
        letters.receive()[0].move("others")
    else:
        result = letters.find().move("others") if way == "move" else letters.find().requeue()
        assert result.skipped == goes_on
    assert [one.ack("shipped") for one in others.receive()] == [None] * (not goes_on)
    drain()
    assert others.receive() == []
    if goes_on:
        assert "gone on without it" in broker.get(child.id).trail[-1].note
        assert ticket.get().died_in == "jobs"
    else:
        assert ticket.wait(0) == "shipped"


def test_one_requeue_takes_a_workflow_and_its_child_together(queue, drain):
    fails = [True]
    child = queue.task(kind="child", max_attempts=1)(lambda: 1 // (not fails[0]))
    ticket = queue.workflow(kind="job")(lambda steps: steps.call("one", child.draft())).send()
    drain()
    fails[0] = False
    assert queue.find("dead").requeue() == rowq.EditResult(2, 0)
    drain()
    assert ticket.wait(0) == 1


def test_a_failure_is_not_reopened_if_its_compensation_may_have_run(queue, drain, engine):
    queue.configure(max_crashes=1)
    calls = []

    def ship():
        calls.append("ship")
        raise rowq.Fail("no carrier")

    def refund():
        calls.append("refund")
        if len(calls) == 2:
            rows(engine, "UPDATE rowq_messages SET due_at = sent_at")
            queue.receive()

    @queue.workflow
    def order(steps):
        try:
            steps.run("ship", ship)
        except rowq.StepFailed:
            steps.run("refund", refund)

    ticket = order.send()
    drain()
    assert queue.find("dead").requeue().changed == 1
    drain()
    assert (calls, ticket.get().state) == (["ship", "refund", "refund"], "done")


@pytest.mark.databases("sqlite")
def test_an_erased_tenants_running_workflow_stops_with_no_cleanup(broker, queue):
    begun, calls = threading.Event(), []

    def work():
        begun.set()
        rowq.current_delivery().sleep(60)

    @queue.workflow
    def job(steps):
        try:
            steps.run("work", work)
        finally:
            steps.run("tidy", calls.append, 1)

    job.using(tenant="acme").send()
    with rowq.Worker(broker, lease=1):
        assert begun.wait(60)
        broker.tenant("acme").erase()
        wait_until(lambda: broker.upkeep() or not queue.find("all").count(), timeout=50)
    assert calls == []


def test_a_stream_of_dead_letters_leaves_them_failures(broker, queue, others, drain):
    others.configure(dead_letter="letters")
    ticket = queue.workflow(kind="ask")(lambda steps: steps.call("one", elsewhere(1)[0])).send()
    drain()
    others.receive()[0].fail("broken")
    drain()
    stream = pipeline.Stream(broker, "archive", "letters", 10)
    stream.plan(offset := stream.advance(Offset()))
    stream.advance(offset)
    assert (broker.queue("letters").find("all").count(), others.find("dead").count()) == (0, 1)
    queue.find("dead").requeue()
    drain()
    others.receive()[0].ack("at last")
    drain()
    assert ticket.wait(0) == "at last"


@pytest.mark.databases("sqlite")
def test_a_child_that_ignores_its_own_timeout_is_not_overtaken(broker, queue, caplog):
    free = threading.Event()
    charge = broker.queue("cards").task(kind="charge", timeout=0.01, max_attempts=1)(free.wait)
    ticket = queue.workflow(kind="order")(lambda steps: steps.call("a", charge.draft(60))).send()
    with rowq.Worker(broker):
        wait_until(lambda: "stays running" in caplog.text)
        assert states(ticket) == [("a", "waiting")]
        free.set()
        wait_until(lambda: ticket.get().state == "dead")


@pytest.mark.databases("sqlite")
def test_a_step_that_ignores_its_timeout_is_not_overtaken_and_its_result_counts(
    broker, workflow, caplog
):
    free = threading.Event()

    @workflow
    async def order(steps):
        try:
            return await steps.using(timeout=0.01, max_attempts=1).run("charge", free.wait, 60)
        except rowq.StepFailed:
            return "refunded"

    ticket = order.send()
    with rowq.Worker(broker):
        wait_until(lambda: "ignores its timeout" in caplog.text)
        free.set()
        assert ticket.wait(60) is True


@pytest.mark.databases("sqlite")
def test_a_worker_that_stops_beside_a_stuck_step_has_time_to_exit_before_that_is_undone(
    broker, queue, caplog
):
    free = threading.Event()

    @queue.workflow(max_attempts=1)
    def order(steps):
        steps.using(timeout=0.01).run("charge", free.wait, 60)

    ticket = order.send()
    with rowq.Worker(broker):
        wait_until(lambda: "stays running" in caplog.text)
    free.set()
    [step] = ticket.steps()
    assert step.state == "timed out"
    assert (ticket.get().due_at - step.finished_at).total_seconds() > 5
