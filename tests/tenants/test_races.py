"""Claims, endings, sends and changes of limits, all at once."""

import threading
from collections import Counter
from random import Random

import pytest

import rowq
import rowq.testing
from rowq.client.broker import database_of
from rowq.model.flow import run
from rowq.model.outcome import LeaseStatus, Outcome
from rowq.store import queues
from rowq.store.gates.limits import Limits
from rowq.store.layouts.own import LIVE
from rowq.store.messages.settle import abandon, settle
from rowq.store.messages.turns import Turns
from rowq.store.workflows.tables import awaited_queues
from tests.support.staging import (
    SERVERS,
    in_thread,
    lapse,
    open_transaction,
    payloads,
    rows,
    together,
)
from tests.support.waiting import wait_until

TENANTS = [f"t{n}" for n in range(12)]
MESSAGES = 120


@pytest.fixture
def during_claim(url, monkeypatch):
    """Has another broker act on the queue in the next claim, after that has read the settings and
    looked for tenants, and before its scan."""
    lock_queue, actions = Limits.lock_queue, []

    def acting_first(limits):
        while actions:
            with rowq.connect(url) as other:
                actions.pop()(other.queue("jobs"))
        return lock_queue(limits)

    monkeypatch.setattr(Limits, "lock_queue", acting_first)
    return actions.append


@pytest.mark.databases(*SERVERS)
def test_tenants_that_arrive_during_a_claim_keep_their_limits(queue, during_claim):
    queue.configure(tenant_max_running=2)
    queue.tenant("paused").pause()
    queue.send("nobody's")
    drafts = [rowq.Draft(name, tenant=name) for name in ["a", "paused"] * 20]
    during_claim(lambda other: other.send_many(drafts))
    assert sorted(payloads(queue.receive(30))) == ["a", "a", "nobody's"]
    assert queue.receive(30) == []


@pytest.mark.databases(*SERVERS)
def test_a_run_stops_at_a_paused_tenant_that_arrives_during_its_claim(broker, queue, during_claim):
    runs = []
    queue.handler(batch=10, group_runs=True)(lambda run: runs.append(payloads(run)))
    queue.tenant("paused").pause()
    queue.send("first", group="g")
    during_claim(lambda other: other.send("second", group="g", tenant="paused", priority=-1))
    with rowq.Worker(broker):
        wait_until(lambda: runs)
    assert runs == [["first"]]


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("whose", ["tenant_", ""], ids=["tenant's", "queue's"])
def test_a_claim_under_way_does_not_erase_a_new_limits_count(queue, during_claim, whose):
    queue.configure(**{f"{whose}rate": rowq.Rate(1000, per=1)})
    queue.send_many(rowq.Draft(n, tenant="a") for n in range(20))
    assert len(queue.receive(5, lease=3600)) == 5
    during_claim(lambda other: other.configure(**{f"{whose}max_running": 5}))
    queue.receive(1, lease=3600)  # It may use the old limits.
    assert queue.receive(20) == []


@pytest.mark.databases(*SERVERS)
def test_an_ack_wakes_a_tenant_whose_lane_was_closed_after_the_callers_snapshot(queue, engine):
    queue.configure(tenant_max_running=1)
    queue.send_many(rowq.Draft(n, tenant="a") for n in range(2))
    [running] = queue.receive(lease=3600)
    with open_transaction(engine) as conn:
        conn.exec_driver_sql("SELECT COUNT(*) FROM rowq_schema")
        assert queue.receive() == []
        running.ack(conn=conn)
        conn.commit()
    assert payloads(queue.receive()) == [1]
    assert rows(engine, "SELECT * FROM rowq_notes") == []


@pytest.mark.databases(*SERVERS)
def test_an_ack_wakes_its_tenant_although_another_ack_rolls_back(queue, engine):
    queue.configure(tenant_max_running=2)
    queue.send_many(rowq.Draft(n, tenant="a") for n in range(3))
    first, second = queue.receive(2, lease=3600)
    assert queue.receive() == []
    with open_transaction(engine) as conn:
        first.ack(conn=conn)
        second.ack()
        conn.rollback()
    assert payloads(queue.receive()) == [2]


@pytest.mark.databases(*SERVERS)
def test_an_ack_between_two_passes_of_one_claim_wakes_its_tenant(queue, monkeypatch):
    queue.configure(tenant_max_running=1)
    queue.send_many(rowq.Draft(n, tenant="a") for n in range(2))
    running, finish = queue.receive(lease=3600), Turns.finish
    for name in ("head", "behind"):  # Parking the second makes the claim look again.
        queue.send(name, group="g")
    queue.send("later", delay=600)  # MariaDB's scan locks the first row that is not due.

    def acking_first(turns):
        while running:
            in_thread(running.pop().ack).result(60)
        return finish(turns)

    monkeypatch.setattr(Turns, "finish", acking_first)
    assert set(payloads(queue.receive(9) + queue.receive(9))) == {"head", 1}


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("limit", [{"tenant_max_running": 2}, {"tenant_rate": rowq.Rate(2, 3600)}])
def test_abandoning_a_claim_does_not_wait_for_a_caller_that_stops_its_tenant(
    broker, queue, engine, limit
):
    queue.configure(**limit)
    queue.send(0, tenant="a")
    queue.receive(lease=3600)
    [tokens] = rows(engine, "SELECT lease_token FROM rowq_messages")
    giving_back = database_of(broker).transaction(lambda tx: abandon(tx, LIVE, "jobs", tokens))
    with open_transaction(engine) as conn:
        conn.exec_driver_sql("SELECT * FROM rowq_limits FOR UPDATE")
        in_thread(run, giving_back).result(20)
    assert payloads(queue.receive()) == [0]


@pytest.mark.databases(*SERVERS)
def test_a_job_whose_rate_is_locked_is_given_back_later_and_holds_up_no_ack(broker, queue, engine):
    queue.configure(tenant_rate=rowq.Rate(1, per=3600))
    queue.send_many(rowq.Draft(name, tenant=name) for name in "ab")
    queue.receive(2, lease=3600)
    first, second = rows(engine, "SELECT id, lease_token FROM rowq_messages ORDER BY id")
    outcomes = [Outcome(*first, "release", is_unstarted=True), Outcome(*second, "ack")]

    def settling(outcomes):
        return run(database_of(broker).transaction(lambda tx: settle(tx, LIVE, outcomes)))

    with open_transaction(engine) as conn:
        conn.exec_driver_sql("SELECT * FROM rowq_limits FOR UPDATE")
        assert in_thread(settling, outcomes).result(20) == {tuple(first): LeaseStatus.BUSY}
    assert settling(outcomes[:1]) == {}
    assert payloads(queue.receive(2)) == ["a"]  # Its start was refunded.


def test_what_is_sent_while_its_queue_is_deleted_can_be_received(broker, queue):
    queue.configure(tenant_max_running=1)
    queue.send_many(rowq.Draft(n, tenant="a") for n in range(3))  # After the purge.
    assert (payloads(queue.receive(9, lease=3600)), queue.receive()) == ([0], [])
    run(database_of(broker).transaction(lambda tx: queues.forget(tx, "jobs")))
    assert payloads(queue.receive(9)) == [1, 2]


def test_children_that_wait_in_their_tenants_lane_count_as_awaited(broker, queue):
    @queue.workflow
    def fan_out(steps):
        steps.gather("all", [rowq.Draft(n, queue="unserved") for n in range(5)])

    fan_out.using(tenant="a").send()
    rowq.testing.drain(broker)
    [(_, children, _, _)] = run(database_of(broker).read(awaited_queues))
    assert children == 5


@pytest.mark.parametrize("limit", ["tenant_max_running", "max_running"])
def test_a_worker_does_not_start_its_own_lapsed_job_again(broker, queue, limit):
    starts, may_end = [], threading.Event()
    queue.configure(**{limit: 2})

    @queue.handler
    def handle(delivery):
        starts.append(delivery.payload)
        if starts == ["lapses"]:
            lapse(delivery)  # As after an outage.
            queue.send("later", tenant="a")
        may_end.wait(30)

    queue.send("lapses", tenant="a")
    with rowq.Worker(broker, concurrency=4, lease=600):
        wait_until(lambda: "later" in starts)
        may_end.set()
    assert starts == ["lapses", "later"]


def test_no_race_leaves_a_tenant_asleep_or_over_its_limit(queue):
    """Nothing here runs upkeep or lets a lease run out, so a missed wake-up is never made good."""
    queue.configure(tenant_max_running=1)
    lock, running, done, too_many = threading.Lock(), Counter(), [], []

    def send_and_administer(chance):
        for n in range(0, MESSAGES, 10):
            tenant = queue.tenant(chance.choice(TENANTS))
            tenant.pause()
            tenant.configure(max_running=chance.choice([2, None]))
            queue.send_many(
                rowq.Draft(n + k, tenant=chance.choice(TENANTS), priority=k % 2) for k in range(10)
            )
            tenant.resume()

    def consume(chance):
        deliveries = queue.receive(chance.choice([1, 5]), lease=3600)
        with lock:
            running.update(one.tenant for one in deliveries)
            too_many.extend(tenant for tenant, count in running.items() if count > 2)
        for delivery in deliveries:
            with lock:
                running[delivery.tenant] -= 1
            if chance.random() < 0.1:
                delivery.release()
            else:
                delivery.ack()
                done.append(delivery.payload)
        return len(done) == MESSAGES

    def play(index):
        chance = Random(index)
        if index == 0:
            return send_and_administer(chance)
        return wait_until(lambda: consume(chance), timeout=120)

    together(play, 5)
    assert (sorted(done), too_many) == (list(range(MESSAGES)), [])
