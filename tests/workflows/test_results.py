"""Results arrive as their annotations say or are refused, and no read of them is unbounded."""

import asyncio
from dataclasses import dataclass
from datetime import date
from uuid import UUID, uuid4

import pytest

import rowq
from tests.workflows.conftest import elsewhere, states

on_sqlite = pytest.mark.databases("sqlite")


@dataclass
class Approved:
    reference: str


@dataclass
class Declined:
    reference: str


@dataclass
class Flagged(Approved):
    reason: str


def declined() -> Approved | Declined:
    return Declined("pay-7")


def text() -> UUID | str:
    return str(UUID(int=7))


async def days() -> list[date]:
    return [date(2030, 1, 2)]


@on_sqlite
def test_steps_children_and_tickets_give_the_very_value_that_was_returned(queue, workflow, drain):
    tasks, seen = [queue.task(function) for function in (declined, text, days)], []

    @workflow
    async def order(steps):
        seen.append(await steps.run("declined", declined))
        seen.append(await steps.run("text", text))
        seen.append(await steps.call("one", tasks[0].draft()))
        seen.append(await steps.gather("all", [task.draft() for task in tasks]))

    workflow_ticket, tickets = order.send(), [task.send() for task in tasks]
    drain(raise_errors=True)
    values = [Declined("pay-7"), text(), [date(2030, 1, 2)]]
    assert seen[-4:] == [*values[:2], values[0], values]
    assert [ticket.wait(0) for ticket in tickets] == values
    assert asyncio.run(tickets[0].aio.wait(0)) == values[0]
    plain = [{"reference": "pay-7"}, text(), ["2030-01-02"]]
    assert [ticket.get().result for ticket in tickets] == plain
    assert [step.result for step in workflow_ticket.steps()[:3]] == [*plain[:2], plain[0]]


def flagged() -> Approved:
    return Flagged("pay-7", "stolen")


@on_sqlite
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (flagged, "$.reason would be lost, since Flagged would arrive as Approved"),
        (lambda: Declined("pay-7"), "holds a value of type Declined"),
        (uuid4, "holds a value of type UUID"),
    ],
)
def test_a_result_that_would_come_back_changed_is_refused(queue, drain, function, reason):
    ticket = queue.workflow(kind="order")(lambda steps: steps.run("ask", function)).send()
    drain()
    assert (ticket.get().state, states(ticket)) == ("dead", [("ask", "done")])
    assert reason in ticket.get().last_error


@on_sqlite
@pytest.mark.parametrize(
    ("result", "annotation", "given"),
    [
        ((7, date(2030, 1, 2)), tuple[int, date], (7, date(2030, 1, 2))),
        ([Declined("pay-7")], list[Approved | Declined], [Declined("pay-7")]),
        (object(), None, None),
        ("x" * 2**21, None, None),
    ],
    ids=["tuple", "union", "object", "large"],
)
def test_a_step_whose_result_was_refused_never_runs_again_and_an_annotation_mends_it(
    queue, workflow, drain, result, annotation, given
):
    seen = []

    def charge():
        seen.append("charged")
        return result

    @workflow
    async def order(steps):
        try:
            seen.append(await steps.run("charge", charge))
        except rowq.StepFailed:
            seen.append("refunded")

    ticket = order.send()
    for _ in range(2):
        drain()
        assert "Step 'charge': its result cannot be given" in ticket.get().last_error
        assert queue.find("dead").requeue().changed == 1
    charge.__annotations__ = {"return": annotation}
    drain()
    assert (ticket.get().state, seen) == ("done", ["charged", given])


def test_a_read_fetches_results_and_lists_children_only_within_its_budget(
    queue, others, drain, monkeypatch
):
    monkeypatch.setattr("rowq.store.workflows.timeline._BUDGET_BYTES", 250)
    monkeypatch.setattr("rowq.store.workflows.timeline._MOST_CHILDREN", 3)

    @queue.workflow
    def job(steps):
        for name in "abc":
            steps.run(name, str, name * 100)
        steps.run("small", int)
        steps.gather("all", elsewhere(5))

    ticket = job.send()
    drain()
    others.receive()[0].fail("x" * 100)
    *_, cut, small, fan = steps = ticket.steps()
    assert [step.is_cut for step in steps] == [False, False, True, False, False]
    assert (cut.result, small.result, fan.child_counts) == (None, 0, {"dead": 1, "live": 4})
    assert [(one.state, one.is_cut) for one in fan.children[:2]] == [
        ("dead", True),
        ("live", False),
    ]
    assert len(fan.children) == 3
    later = ticket.steps(start=2)
    assert (later[0].result, later[-1].children[0].error) == ("c" * 100, "x" * 100)


def test_signals_have_a_total_limit(queue, monkeypatch):
    monkeypatch.setattr("rowq.store.messages.waiting_steps.MAX_STORED_BYTES", 250)
    monkeypatch.setattr("rowq.store.messages.waiting_steps.MAX_STEPS", 3)
    ticket = queue.send(1)
    assert [ticket.signal(name, "x" * 100) for name in "aba"] == [True, True, False]
    with pytest.raises(rowq.TooLarge, match="no room for this signal"):
        ticket.signal("c", "x" * 100)
    assert ticket.signal("c")
    with pytest.raises(rowq.TooLarge):
        ticket.signal("d")
