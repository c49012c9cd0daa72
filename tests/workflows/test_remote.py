"""A remote broker follows and signals workflows, and its workers run their children."""

import json

import pytest
from click.testing import CliRunner

import rowq
from rowq.cli.app import app
from tests.remote.conftest import TOKEN, connect, direct, serve  # noqa: F401
from tests.workflows.conftest import elsewhere, states
from tests.workflows.test_results import Approved, Declined

pytestmark = pytest.mark.databases("sqlite")


def declare(broker):
    broker.queue("others").handler(lambda delivery: 10**30 + delivery.payload)

    @broker.queue("jobs").workflow
    def job(steps):
        return [*steps.gather("all", elsewhere(2)), steps.wait_for("go")]

    return job


def test_a_remote_worker_runs_the_children_and_is_refused_the_workflow(broker, serve, connect):  # noqa: F811
    remote = connect(url := serve())
    declare(broker)
    ticket = declare(remote).send()
    with pytest.raises(
        rowq.InvalidInput, match=r"A workflow of 'jobs' needs the database.*--queue"
    ):
        rowq.Worker(remote).run(until_empty=True)
    rowq.testing.drain(broker, ["jobs"])
    rowq.Worker(remote, ["others"]).run(until_empty=True)
    assert remote.queue("others").find("done", parent=ticket.id).count() == 2
    rowq.testing.drain(broker, ["jobs"])
    assert ticket.get().waiting_for == "go"
    assert states(ticket) == [("all", "done"), ("go", "waiting")]
    assert ticket.steps() == broker.ticket(ticket.id).steps()

    def command(*words):
        environment = {"ROWQ_URL": url, "ROWQ_CLIENT_TOKEN": TOKEN}
        return json.loads(CliRunner().invoke(app, [*words, "--json"], env=environment).stdout)

    assert command("signal", str(ticket.id), "go", "5") == {"created": True}
    assert not ticket.signal("go", 6)
    shown = command("show", str(ticket.id))
    assert (len(shown["steps"]), shown["unread_signals"][0]["value"]) == (2, 5)
    rowq.testing.drain(broker, ["jobs"])
    assert ticket.wait(0) == [10**30, 10**30 + 1, 5]
    with pytest.raises(rowq.NotFound, match="no steps"):
        remote.ticket(999).steps()


def test_a_remote_broker_cancels_and_its_workers_cannot_answer_for_a_dead_letter(
    broker,
    serve,  # noqa: F811
    connect,  # noqa: F811
):
    remote = connect(serve())
    broker.queue("cards").configure(dead_letter="letters")
    remote.queue("letters").handler(lambda delivery: delivery.died_in)

    def with_tasks(one):
        @one.queue("cards").task(max_attempts=1)
        def charge(cents: int) -> Approved | Declined:
            return Declined(str(100 // cents))

        @one.queue("jobs").workflow
        def order(steps, cents: int) -> str:
            answer = steps.call("charge", charge.draft(cents))
            steps.wait_for("go")
            return type(answer).__name__

        return order

    with_tasks(broker)
    order = with_tasks(remote)
    declined, broken, forced = order.send(1), order.send(0), order.send(1)
    with pytest.raises(rowq.InvalidInput, match="only when its own code has returned"):
        (case := remote.queue("jobs").take("ann")).finish()
    case.unassign()
    declined.signal("go")
    rowq.testing.drain(broker, ["jobs"])
    assert (forced.cancel(force=True).changed, forced.get().state) == (1, "cancelled")
    for name in ("cards", "letters"):
        rowq.Worker(remote, [name]).run(until_empty=True)
    rowq.testing.drain(broker, ["jobs"])
    assert (declined.wait(0), broken.get().state) == ("Declined", "dead")
    assert remote.queue("cards").find("dead").requeue().changed == 1
    assert (broken.get().state, broken.cancel().changed) == ("ready", 1)
    rowq.testing.drain(broker, ["jobs"])
    assert states(broken) == [("charge", "interrupted")]
