"""A workflow's `transaction` step covers the ORM, under `drain` and on a real worker."""

import time

from django.test import TestCase, TransactionTestCase

import rowq
from rowq.django import broker
from rowq.testing import drain
from shop import tasks
from shop.cases_transactions import inbox
from shop.cases_workers import work
from shop.models import notes


@tasks.jobs.workflow
async def charge_slowly(steps):
    try:
        await steps.using(timeout=0.01, max_attempts=1).run("charge", time.sleep, 0.2)
    except rowq.StepFailed:
        return "refunded"
    return "charged"


def check_steps_run_by(run):
    slow = charge_slowly.send()
    tickets = [
        tasks.book.send("a"),
        tasks.book_async.send("b", is_step_async=True),
        tasks.book_async.send("c", is_step_async=False),
    ]
    run()
    assert slow.wait(0) == "charged"  # Its thread cannot be stopped, so it is waited for.
    assert [ticket.wait(0) for ticket in tickets] == ["a child", "b child", "c child"]
    assert notes() == [f"{name} {part}" for name in "abc" for part in ("child", "kept")], notes()
    assert sorted(inbox()) == ["a kept", "b kept", "c kept"], inbox()


class Drained(TestCase):
    def test_orm_writes_commit_with_their_step_or_not_at_all(self):
        check_steps_run_by(lambda: drain(broker))

    def test_a_step_inside_atomic_is_refused_before_it_runs(self):
        ticket = tasks.book_in_atomic.send("a")
        drain(broker)
        assert "Step 'a': it was called inside atomic()" in ticket.get().last_error
        assert (ticket.get().state, ticket.steps(), notes()) == ("dead", [], [])


class OnAWorker(TransactionTestCase):
    def test_orm_writes_commit_with_their_step_or_not_at_all(self):
        check_steps_run_by(work)
