"""Real processes that die in the course of a workflow."""

import itertools
import signal
import subprocess
import sys

import pytest

import rowq
from tests.support.staging import rows
from tests.support.waiting import wait_until
from tests.workflows import doomed

pytestmark = pytest.mark.slow


def test_a_kill_at_every_boundary_leaves_each_effect_once_and_each_child_once(
    url, broker, queue, engine, effects
):
    kill_at_every_boundary(url, broker, queue, engine, effects, "sync")


@pytest.mark.databases("postgresql")
def test_an_async_workflow_survives_the_same_kills(url, broker, queue, engine, effects):
    kill_at_every_boundary(url, broker, queue, engine, effects, "async")


def kill_at_every_boundary(url, broker, queue, engine, effects, flavour):
    order, tickets = doomed.declare(broker, flavour), []

    def has_finished():
        """The dead process's leases run out at once, and this one takes over."""
        rows(engine, "UPDATE rowq_messages SET due_at = sent_at WHERE lease_token IS NOT NULL")
        rowq.testing.drain(broker)
        return not queue.find().count()

    command = [sys.executable, "-m", doomed.__name__, url, flavour]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as forks:
        assert forks.stdout.readline()
        for boundary in itertools.count():
            tickets.append(order.send(boundary))
            tickets[-1].signal("go", boundary)
            forks.stdin.write(b"%d\n" % boundary)
            forks.stdin.flush()
            if (status := int(forks.stdout.readline())) == 0:
                break
            assert status == -signal.SIGKILL
            wait_until(has_finished)
    assert len(tickets) > 30
    assert [ticket.wait(0) for ticket in tickets] == [[1, n] for n in range(len(tickets))]
    assert effects() == [10 * n + step for n in range(len(tickets)) for step in (1, 2)]
    children = [(one.parent, one.payload["n"]) for one in queue.find("all", kind="child")]
    assert sorted(children) == [(ticket.id, n) for ticket in tickets for n in range(2)]
