"""Children: who may end them, and what becomes of them when their workflow ends."""

import pytest

import rowq
from tests.cli.test_index import plans_of
from tests.support.staging import rows
from tests.workflows.conftest import elsewhere, states, stored_rows


def texts(answers):
    return [one.error if isinstance(one, rowq.StepFailed) else one for one in answers]


def test_gather_gives_results_in_order_and_replays_its_parent_once(broker, workflow, drain):
    replays = []

    @broker.queue("squares").task
    def square(n: int):
        return n * n

    @workflow
    async def inner(steps):
        return await steps.call("one", square.draft(12))

    @workflow
    async def outer(steps):
        replays.append(await steps.gather("none", []))
        drafts = [square.using(priority=n % 3).draft(n) for n in range(6)]
        return await steps.gather("all", [*drafts, inner.draft()])

    ticket = outer.using(tenant="acme").send()
    drain()
    assert (ticket.wait(0), replays) == ([0, 1, 4, 9, 16, 25, 144], [[], []])
    children = list(broker.queue("squares").find("done", parent=ticket.id))
    assert {(one.parent, one.tenant) for one in children} == {(ticket.id, "acme")}
    step = ticket.steps()[1]
    assert [one.id for one in step.children[:6]] == sorted(one.id for one in children)
    assert (step.children[3].result, step.child_counts) == (9, {"done": 7})


def test_however_a_child_ends_its_parent_gets_an_answer_that_lasts(broker, queue, others, drain):
    others.configure(history=False, retention=0)
    broker.queue("letters").configure(dead_letter="graveyard")

    @queue.workflow
    def fan(steps):
        more = [rowq.Draft(0, queue=name) for name in ("letters", "purged")]
        more.append(rowq.Draft(0, queue="others", delay=60, ttl=30))
        answers = steps.gather("all", elsewhere(6) + more, return_exceptions=True)
        steps.sleep("rest", 600)
        return texts(answers)

    ticket = fan.send()
    drain()
    ids = [child.id for child in ticket.steps()[0].children]
    acked, failed, moved = others.receive(3)
    acked.ack("fine")
    failed.fail("broken")
    moved.move("second stage")
    others.take("ann").finish("approved")
    others.find(id=ids[4]).cancel()
    others.find(id=ids[5]).delete()
    broker.queue("letters").receive()[0].fail("bounced")
    broker.queue("purged").purge()
    rowq.testing.skip_ahead(broker, 45)
    assert drain() == 0
    assert ticket.steps()[0].children[2].queue == "second stage"
    broker.lease(broker.queue("second stage").receive()[0].receipt).ack("staged")
    broker.queue("graveyard").receive()[0].ack("too late to matter")
    drain()
    others.delete()
    broker.upkeep()
    drain(skip_ahead=True)
    assert ticket.wait(0) == [
        "fine",
        f"Message {ids[1]} is dead: broken",
        "staged",
        "approved",
        f"Message {ids[4]} was cancelled",
        f"Message {ids[5]} was deleted",
        f"Message {ids[6]} is dead: bounced",
        f"Message {ids[7]} was deleted",
        f"Message {ids[8]} is dead: Expired: not finished within its ttl",
    ]


@pytest.mark.parametrize("tolerant", [False, True])
def test_a_timeout_cancels_the_children_and_returns_only_when_they_have_ended(
    broker, queue, others, drain, engine, tolerant
):
    @queue.workflow
    def fan(steps):
        try:
            return texts(steps.gather("all", elsewhere(4), timeout=60, return_exceptions=tolerant))
        except rowq.StepTimeout as error:
            return error.error

    ticket = fan.send()
    drain()
    prompt, late, silent = others.receive(3, lease=600)
    prompt.ack("in time")
    drain(skip_ahead=True)
    assert others.find("all").count_by("state") == {"done": 1, "running": 2, "cancelled": 1}
    assert (states(ticket), late.renew()) == ([("all", "stopping")], True)
    assert others.find("cancelled").requeue().changed == 0
    late.ack("all the same")
    assert drain() == 0
    silent.renew(0)  # Its holder has died, and nobody claims from its queue.
    broker.upkeep()
    drain()
    missing = [f"message {id_} did not end in time" for id_ in (silent.id, silent.id + 1)]
    listed = ["in time", "all the same", *missing]
    assert ticket.wait(0) == (listed if tolerant else "2 of 4 children did not end in time")


@pytest.mark.parametrize("ending", ["cancel", "expire", "force", "delete"])
def test_a_workflows_ending_reaches_its_descendants_which_clean_up_first(
    broker, queue, others, drain, engine, ending
):
    undone = []

    @queue.workflow
    def tree(steps, depth: int):
        try:
            steps.gather("below", elsewhere(1) + [tree.draft(depth - 1)] * (depth > 0))
        finally:
            steps.run("undo", undone.append, depth)

    ticket = tree.using(ttl=60).send(2)
    drain()
    others.take("ann")
    if ending == "expire":
        rowq.testing.skip_ahead(broker, 60)
    elif ending == "delete":
        queue.find(id=ticket.id).delete()
    else:
        ticket.cancel(force=ending == "force")
    drain()
    assert (others.find("cancelled").count(), queue.find().count()) == (3, 0)
    assert undone == ([0, 1, 2] if ending in ("cancel", "expire") else [0, 1])
    assert queue.find("dead", error="Expired").count() == (ending == "expire")
    queue.configure(retention=0)
    queue.find("dead").delete()
    broker.upkeep()
    assert stored_rows(engine) == 0


def test_descendants_beyond_one_transactions_share_are_cancelled_by_upkeep(
    broker, queue, others, drain, monkeypatch
):
    monkeypatch.setattr("rowq.store.workflows.endings._CANCELLED_AT_ONCE", 2)
    ticket = queue.workflow(kind="fan")(lambda steps: steps.gather("all", elsewhere(7))).send()
    drain()
    ticket.cancel(force=True)
    assert others.find().count() == 5
    broker.upkeep()
    assert (others.find().count(), states(ticket)) == (0, [("all", "cancelled")])


def test_requeueing_a_child_reopens_its_workflow_which_runs_only_the_children_that_did_not_succeed(
    broker, queue, others, drain
):
    broker.queue("letters").configure(dead_letter="graveyard")
    others.configure(history=False)

    @queue.workflow
    def fan(steps):
        drafts = [rowq.Draft({"n": n}, queue="others") for n in range(4)]
        return steps.gather("all", [*drafts, rowq.Draft({"n": 4}, queue="letters")])

    ticket = fan.send()
    drain()
    good, patched, deleted, mended = others.receive(4)
    good.ack("good")
    for child in (patched, deleted, mended, *broker.queue("letters").receive()):
        child.fail("broken")
    drain()
    assert "4 of 5 children did not succeed" in ticket.get().last_error
    others.find("dead", id=patched.id).patch({"n": 10})
    others.find("dead", id=deleted.id).delete()
    others.find("dead", id=mended.id).requeue()
    others.receive()[0].ack("by hand")
    drain()
    for child in others.receive(9) + broker.queue("letters").receive():
        child.ack(child.payload["n"])
    drain()
    assert ticket.wait(0) == ["good", 10, 2, "by hand", 4]


def test_a_child_that_is_requeued_while_its_step_waits_is_waited_for_again(queue, others, drain):
    ticket = queue.workflow(kind="fan")(lambda steps: steps.gather("all", elsewhere(2))).send()
    drain()
    first, second = others.receive(2)
    first.fail("broken")
    others.find("dead").requeue()
    second.ack(2)
    assert drain() == 0
    others.receive()[0].ack(1)
    drain()
    assert ticket.wait(0) == [1, 2]


def test_a_dead_lettered_workflow_that_is_moved_back_goes_on(broker, queue, others, drain):
    queue.configure(dead_letter="graveyard")
    ask = queue.workflow(kind="ask")(lambda steps: steps.call("one", elsewhere(1)[0]))
    ticket = ask.using(ttl=60).send()
    drain()
    rowq.testing.skip_ahead(broker, 60)
    drain()
    assert (ticket.get().queue, others.find("cancelled").count()) == ("graveyard", 1)
    broker.queue("graveyard").find().move("jobs")
    drain()
    others.receive()[0].ack("yes")
    drain()
    assert ticket.wait(0) == "yes"


def test_upkeep_reconciles_what_plain_sql_has_removed(broker, queue, others, drain, engine):
    fan = queue.workflow(kind="fan")(lambda steps: steps.gather("all", elsewhere(1)))
    bereaved, removed = fan.send(), fan.send()
    drain()
    child = bereaved.steps()[0].children[0].id
    rows(engine, f"DELETE FROM rowq_messages WHERE id IN ({child}, {removed.id})")
    broker.upkeep()
    drain()
    assert f"Message {child} was deleted" in bereaved.get().last_error
    assert others.find("all").count_by("state") == {"cancelled": 1}
    rows(engine, "DELETE FROM rowq_history")
    broker.upkeep()
    assert stored_rows(engine) == 0


def test_a_workflow_on_a_queue_without_history_leaves_nothing(queue, drain, engine):
    queue.configure(history=False)
    child = queue.task(kind="child")(lambda: 1)
    queue.workflow(kind="job")(lambda steps: steps.call("one", child.draft())).send()
    assert (drain(), queue.find("all").count(), stored_rows(engine)) == (3, 0, 0)


def test_one_round_of_upkeep_cancels_however_many_batches_of_children(
    broker, queue, others, drain, monkeypatch
):
    monkeypatch.setattr("rowq.store.workflows.endings._CANCELLED_AT_ONCE", 2)
    ticket = queue.workflow(kind="fan")(lambda steps: steps.gather("all", elsewhere(15))).send()
    drain()
    ticket.cancel(force=True)
    broker.upkeep()
    assert others.find("all").count_by("state") == {"cancelled": 15}


def test_a_waiting_workflow_leaves_its_tenants_slot_to_its_children(broker, queue):
    queue.tenant("acme").configure(max_running=1)
    tenant_of = queue.task(kind="tenant_of")(lambda: rowq.current_delivery().tenant)

    @queue.workflow
    def fan(steps):
        return steps.gather("all", [tenant_of.draft() for _ in range(3)])

    tickets = [fan.using(tenant=name).send() for name in ("acme", "acme", "zed")]
    with rowq.Worker(broker):
        assert [one.wait(60) for one in tickets] == [["acme"] * 3, ["acme"] * 3, ["zed"] * 3]


def test_finding_the_children_of_a_workflow_reads_an_index(
    url, broker, others, engine, monkeypatch
):
    others.send_many(range(2000))
    broker.ack_many(others.receive(1000))
    if not url.startswith("sqlite"):
        for table in ("rowq_messages", "rowq_history"):
            rows(engine, f"ANALYZE {'' if url.startswith('postgres') else 'TABLE'} {table}")
    found = others.find(["live", "done"], parent=7)
    plans = " ".join(plans_of(url, found.page, monkeypatch))
    assert all(f"rowq_{table}_parent" in plans for table in ("messages", "history")), plans
