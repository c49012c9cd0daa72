"""Mistakes in a workflow's code get an error that names the step."""

import asyncio
import contextlib

import anyio
import pytest

import rowq
from tests.workflows.conftest import elsewhere

pytestmark = pytest.mark.databases("sqlite")


def nothing():
    pass


def wrongly_annotated() -> int:
    return "seven"


def swallows_the_refusal(steps):
    with contextlib.suppress(BaseException):
        steps.run("inner", nothing)


def catches_everything(steps):
    try:
        steps.run("a", object)
    except Exception:
        return "fine"


MISTAKES = {
    "Step 'a': its name was used before": lambda s: [s.run("a", nothing), s.sleep("a", 0)],
    "done. The result cannot be written as JSON": catches_everything,
    "done. The result does not fit int": lambda s: s.run("a", wrongly_annotated),
    "Step 'a': The result holds": lambda s: s.transaction("a", lambda conn: (1, 2)),
    "done. The result is over": lambda s: s.run("a", lambda: "x" * 2**21),
    "Step 'inner': it was called inside step 'a'": lambda s: s.run("a", swallows_the_refusal, s),
    "Step 'a': its function is async": lambda s: s.run("a", asyncio.sleep, 0),
    "Step 'a': it needs a function, and got None": lambda s: s.run("a", nothing()),
    "Step '': its name must be a non-empty string": lambda s: s.run("", nothing),
    "Step 'a': duration must be seconds": lambda s: s.sleep("a", None),
    "Step 'a': timeout must be at least 0": lambda s: s.wait_for("a", timeout=-1),
    "Step 'a': signal must be": lambda s: s.wait_for("a", signal=""),
    "Step 'using': max_attempts must": lambda s: s.using(max_attempts=0),
    "Step 'a': only run and transaction take": lambda s: s.using(max_attempts=2).sleep("a", 0),
    "Step 'a': a child is a task.draft": lambda s: s.call("a", {"n": 1}),
    "Step 'a': gather takes a list": lambda s: s.gather("a", rowq.Draft(1)),
    "Step 'a': draft 1: priority": lambda s: s.gather(
        "a", [rowq.Draft(1), rowq.Draft(1, priority=999)]
    ),
    "Step 'a': a child may have no key": lambda s: s.gather("a", elsewhere(1, key="k")),
    "Step 'a': a child in the group 'g'": lambda s: s.call("a", rowq.Draft(1, group="g")),
    "Step '3': a workflow has at most 3 steps": lambda s: [s.sleep(str(n), 0) for n in range(4)],
    "done. its results would take": lambda s: [s.run(n, lambda: "x" * 600) for n in "ab"],
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr("rowq.client.step_history.MAX_STEPS", 3)
    monkeypatch.setattr("rowq.client.replay.MAX_STORED_BYTES", 1000)


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_makes_the_workflow_dead_at_once(broker, queue, drain, text):
    body = MISTAKES[text]
    ticket = queue.workflow(kind="wrong")(lambda steps: body(steps)).using(group="g").send()
    assert drain() == 1
    assert ticket.get().state == "dead"
    assert text in ticket.get().last_error
    assert [one.name for one in broker.queues()] == ["jobs"]
    assert queue.find().count() == 0


def test_async_steps_must_be_awaited_one_at_a_time(queue, drain):
    @queue.workflow
    async def forgetful(steps):
        steps.run("a", nothing)

    @queue.workflow
    async def parallel(steps):
        await asyncio.gather(steps.run("a", nothing), steps.run("b", nothing))

    tickets = forgetful.send(), parallel.send()
    drain()
    assert "Step 'a': it was never awaited" in tickets[0].get().last_error
    assert "Step 'b': it was called before step 'a' was awaited" in tickets[1].get().last_error


def test_a_child_may_not_share_the_group_of_a_distant_ancestor(queue, drain):
    inner = queue.workflow(kind="inner")(lambda steps: steps.call("a", rowq.Draft(1, group="g")))
    outer = queue.workflow(kind="outer")(lambda steps: steps.call("b", inner.draft()))
    ticket = outer.using(group="g").send()
    drain()
    assert f"would wait for ever behind workflow {ticket.id}" in ticket.get().last_error


def test_children_whose_results_are_too_large_together_fail_their_step(queue, drain):
    large = queue.task(kind="large")(lambda: "x" * 600)
    ticket = queue.workflow(kind="fan")(lambda steps: steps.gather("a", [large.draft()] * 2)).send()
    drain()
    assert "Step 'a' failed: its results would take the workflow past" in ticket.get().last_error


async def price(calls):
    calls.append("price")
    await asyncio.sleep(30)


async def in_a_timeout(step):
    async with asyncio.timeout(0.01):
        await step()


async def in_wait_for(step):
    await asyncio.wait_for(step(), 10)


@pytest.mark.parametrize("limit", [in_a_timeout, in_wait_for])
@pytest.mark.parametrize("kind", ["run", "wait_for"])
def test_asyncios_timeout_around_a_step_is_refused_before_the_step_runs(queue, drain, limit, kind):
    calls = []

    @queue.workflow
    async def quote(steps):
        async with asyncio.timeout(10) as left:  # One that is over is no reason to refuse.
            pass
        await steps.run("first", calls.append, left.expired())
        with contextlib.suppress(TimeoutError):
            await limit(
                lambda: steps.run("a", price, calls) if kind == "run" else steps.wait_for("a")
            )

    ticket = quote.send()
    assert (drain(), calls, ticket.get().state) == (1, [False], "dead")
    assert "Step 'a': it was called inside a timeout of asyncio's" in ticket.get().last_error


def test_another_librarys_timeout_is_refused_once_it_has_cancelled_a_step(queue, drain):
    @queue.workflow
    async def quote(steps):
        with anyio.move_on_after(0.01):
            await steps.run("a", price, [])

    ticket = quote.send()
    assert (drain(), ticket.get().state) == (1, "dead")
    assert "Step 'a': it was called inside a timeout" in ticket.get().last_error


def test_a_workflow_is_refused_where_it_is_declared_or_called_wrongly(broker, queue):
    def without_steps(order_id: int):
        pass

    with pytest.raises(rowq.InvalidInput, match="first parameter of the workflow without_steps"):
        queue.workflow(without_steps)
    with pytest.raises(rowq.InvalidInput, match="takes no guarantee"):
        queue.workflow(guarantee="exactly_once")(catches_everything)
    with pytest.raises(rowq.InvalidInput, match="attached table"):
        broker.attach("orders").workflow(catches_everything)
    with pytest.raises(rowq.InvalidInput, match="needs a worker"):
        queue.workflow(catches_everything)()
