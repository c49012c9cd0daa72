"""Runs in flight meet other code than they began with."""

import pytest

import rowq
from rowq.client import trouble
from rowq.client.broker import database_of
from rowq.model.flow import run
from tests.support.staging import rows
from tests.workflows.conftest import states


@pytest.fixture
def code(workflow):
    """Runs whichever steps `code.names` lists when the workflow is replayed."""

    class Code:
        names, calls = "", []

    @workflow(max_attempts=1)
    async def order(steps):
        for name in Code.names.split():
            if name == "wait":
                await steps.wait_for("wait")
            else:
                await steps.run(name, Code.calls.append, name)

    Code.send = order.send
    return Code


@pytest.mark.parametrize(
    ("other", "text"),
    [
        ("check pay wait ship", "reaches step 'pay', where the run went on to step 'charge'"),
        ("check new charge wait", "reaches step 'new', where the run went on to step 'charge'"),
        ("check charge", "ends, where the run went on to step 'wait'"),
    ],
)
def test_code_that_does_not_fit_runs_nothing_and_the_run_waits_for_code_that_does(
    broker, code, drain, caplog, other, text
):
    code.names, ticket = "check charge wait ship", code.send()
    drain()
    ticket.signal("wait")
    code.names = other
    drain(skip_ahead=True)
    message, database = ticket.get(), database_of(broker)
    assert (message.state, message.attempts, code.calls) == ("scheduled", 0, ["check", "charge"])
    [finding] = run(trouble.of_workflows(database, run(trouble.read_roll(database))))
    assert all(text in one for one in (message.last_error, finding.text))
    assert (caplog.text.count(text), len(message.trail)) == (1, 1)
    code.names = "check charge wait ship"
    drain(skip_ahead=True)
    assert (ticket.get().state, code.calls) == ("done", ["check", "charge", "ship"])


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("other", ["charge wait ship", "charge check wait ship"])
def test_finished_steps_may_be_removed_or_reordered(code, drain, other):
    code.names, ticket = "check charge wait", code.send()
    drain()
    ticket.signal("wait")
    code.names = other
    drain(raise_errors=True)
    assert (ticket.get().state, code.calls) == ("done", ["check", "charge", "ship"])


def test_changed_keeps_each_run_on_the_path_that_it_began(workflow, drain):
    calls, is_new = [], [False]

    @workflow
    async def order(steps, name: str):
        await steps.wait_for("placed")
        if is_new[0] and await steps.changed("provider"):
            await steps.run("provider", calls.append, f"{name} by the new")
        else:
            await steps.run("charge", calls.append, f"{name} by the old")
        await steps.wait_for("approved")
        return is_new[0] and bool(await steps.changed("provider"))

    past, before = order.send("past"), order.send("before")
    past.signal("placed")
    drain()
    is_new[0] = True
    before.signal("placed")
    drain()
    assert states(before)[1:3] == [("changed: provider", "done"), ("provider", "done")]
    before.signal("approved")
    is_new[0] = False
    with pytest.raises(rowq.InvalidInput, match="step 'charge', where the run went on to step 'ch"):
        drain(raise_errors=True)
    is_new[0] = True
    past.signal("approved")
    drain(skip_ahead=True)
    assert calls == ["past by the old", "before by the new"]
    assert (past.wait(0), before.wait(0)) == (False, True)


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("has_old_step", [False, True])
def test_changed_can_be_added_when_some_runs_have_the_new_step_already(queue, drain, has_old_step):
    code = {"test": lambda steps: False}

    @queue.workflow
    def order(steps):
        paid = None
        if code["test"](steps):
            paid = steps.run("new", lambda: "by the new")
        elif has_old_step:
            paid = steps.run("old", lambda: "by the old")
        steps.wait_for("approved")
        return paid

    old = order.send()
    drain()
    code["test"], new = lambda steps: True, order.send()
    drain()
    code["test"] = lambda steps: steps.changed("provider")
    assert old.signal("approved") and new.signal("approved")
    drain()
    assert old.wait(0) == ("by the old" if has_old_step else None)
    assert "Diverged: this code passes over step 'new'" in new.get().last_error
    code["test"] = lambda steps: steps.changed("provider", step="new")
    drain(skip_ahead=True)
    assert new.wait(0) == "by the new"


@pytest.mark.databases("sqlite")
def test_a_run_that_retries_the_new_step_never_turns_to_the_old_one(queue, drain):
    calls, code = [], {"test": lambda steps: True}

    def charge(provider):
        calls.append(provider)
        return 1 // (len(calls) - 1)

    @queue.workflow
    def order(steps):
        provider = "new" if code["test"](steps) else "old"
        steps.run(provider, charge, provider)

    ticket = order.send()
    drain()
    code["test"] = lambda steps: steps.changed("provider")
    drain(skip_ahead=True)
    assert "passes over step 'new'" in ticket.get().last_error
    code["test"] = lambda steps: steps.changed("provider", step="new")
    drain(skip_ahead=True)
    assert (ticket.get().state, calls) == ("done", ["new", "new"])


@pytest.mark.databases("sqlite")
def test_a_change_that_names_its_step_may_stand_where_one_was_removed(queue, drain):
    is_new = [False]

    @queue.workflow
    def order(steps):
        if not is_new[0]:
            steps.run("check", int)
        elif steps.changed("provider", step="new"):
            steps.run("new", int)
        steps.wait_for("approved")

    ticket = order.send()
    drain()
    is_new[0] = ticket.signal("approved")
    drain(raise_errors=True)
    assert states(ticket) == [("check", "done"), ("approved", "done")]


@pytest.mark.parametrize("trouble", ["crash", "error"])
def test_a_run_that_has_begun_the_old_step_is_past_the_change(queue, drain, engine, trouble):
    calls = []
    queue.configure(max_crashes=1)

    def charge(provider):
        calls.append(provider)
        if len(calls) == 1 and trouble == "error":
            raise OSError
        if len(calls) == 1:
            rows(engine, "UPDATE rowq_messages SET due_at = sent_at")
            queue.receive()

    @queue.workflow
    def order(steps):
        provider = "new" if calls and steps.changed("provider") else "old"
        steps.run(provider, charge, provider)

    order.send()
    drain()
    assert queue.find("dead").requeue().changed == (trouble == "crash")
    drain(skip_ahead=True)
    assert calls == ["old", "old"]


@pytest.mark.databases("sqlite")
def test_changed_may_be_deleted_while_a_run_retries_the_step_under_it(queue, drain):
    has_test = [True]

    @queue.workflow
    def order(steps):
        if has_test[0]:
            steps.changed("provider")
        return steps.run("charge", lambda: 1 // (not has_test[0]))

    ticket = order.send()
    drain()
    has_test[0] = False
    drain(skip_ahead=True)
    assert ticket.wait(0) == 1


def seven() -> int:
    return 7


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("other", "text"),
    [
        (lambda steps: steps.run("a", seven), "cannot read what step 'a' stored"),
        (
            lambda steps: steps.wait_for("a"),
            "has step 'a' as wait_for, which the run stored as run",
        ),
    ],
)
def test_a_step_that_other_code_stored_is_never_misread(queue, drain, other, text):
    release = [lambda steps: steps.run("a", lambda: "seven")]

    @queue.workflow
    def changing(steps):
        release[0](steps)
        steps.sleep("rest", 60)

    ticket = changing.send()
    drain()
    release[0] = other
    drain(skip_ahead=True)
    assert (ticket.get().state, text in ticket.get().last_error) == ("scheduled", True)
