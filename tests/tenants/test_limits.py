"""Each tenant's `max_running`, `rate` and pause."""

import threading
from collections import Counter

import pytest
import sqlalchemy as sa

import rowq
from rowq.client.broker import backend_of
from rowq.client.delivery import claim_now
from rowq.client.queue import address_of
from rowq.model.claims import Claim
from rowq.model.flow import run
from rowq.model.outcome import Outcome
from rowq.model.row import RECEIVER
from rowq.model.time import SECOND
from tests.support.staging import (
    SERVERS,
    ack_all,
    in_thread,
    lapse,
    open_transaction,
    payloads,
    rows,
    together,
)
from tests.support.waiting import wait_until
from tests.tenants.test_turns import send


def counts(deliveries):
    return dict(Counter(one.tenant for one in deliveries))


def test_each_tenant_has_its_own_slots_and_messages_without_one_need_none(queue):
    queue.configure(tenant_max_running=2)
    queue.tenant("big").configure(max_running=4)
    for tenant in ("a", "big", None):
        send(queue, tenant, 9)
    first = queue.receive(100)
    assert counts(first) == {"a": 2, "big": 4, None: 9}
    queue.send("keeps something due", tenant="z")
    assert counts(queue.receive(100)) == {"z": 1}
    first[0].ack()
    assert payloads(queue.receive(100)) == [["a", 2]]
    queue.tenant("big").configure(max_running=None)
    ack_all([one for one in first if one.tenant == "big"][:3])
    assert counts(queue.receive(100)) == {"big": 1}
    queue.configure(tenant_max_running=None)
    assert counts(queue.receive(100)) == {"a": 6, "big": 4}


@pytest.mark.parametrize("ending", ["ack", "fail", "retry", "release", "lapse", "purge"])
def test_every_ending_frees_the_slot_for_any_priority(queue, ending):
    queue.configure(tenant_max_running=1)
    queue.send("running", tenant="a", priority=-1, kind="first")
    [running] = queue.receive()
    queue.send("next", tenant="a", priority=0 if ending != "lapse" else -1)
    assert queue.receive() == queue.receive() == []
    {
        "ack": running.ack,
        "fail": lambda: running.fail("no"),
        "retry": lambda: running.retry(3600),
        "release": running.release,
        "lapse": lambda: lapse(running),
        "purge": lambda: (queue.purge(), queue.send("next", tenant="a")),
    }[ending]()
    assert payloads(queue.receive(5)) == ["next"]
    if ending == "lapse":
        with pytest.raises(rowq.LeaseLost):
            running.renew(60)


def test_a_dead_holders_slots_come_free_with_its_leases(queue):
    queue.configure(tenant_max_running=2)
    send(queue, "a", 5)
    assert len(queue.receive(5, lease=0.3)) == 2
    assert len(queue.receive(5, wait=30)) in (1, 2)
    assert queue.tenant("a").stats().running <= 2


def test_a_lease_that_is_cut_short_frees_its_slot_for_the_most_urgent_message(queue):
    queue.configure(tenant_max_running=1)
    queue.send("running", tenant="a")
    [running] = queue.receive(lease=3600)
    queue.send("urgent", tenant="a", priority=1)
    assert queue.receive() == []
    lapse(running)
    assert payloads(queue.receive()) == ["urgent"]


def test_a_workflow_that_waits_leaves_its_tenants_slot_to_its_children(broker, queue):
    @queue.task
    def whose() -> str:
        return rowq.current_delivery().tenant

    @queue.workflow
    def parent(steps: rowq.Steps) -> list[str]:
        return steps.gather("children", [whose.draft(), whose.draft()])

    queue.configure(tenant_max_running=1)
    tickets = [parent.using(tenant="a").send() for _ in range(2)]
    with rowq.Worker(broker, concurrency=2, lease=600):
        assert [ticket.wait(30) for ticket in tickets] == [["a", "a"]] * 2


def test_a_new_limit_counts_what_already_runs(queue):
    for tenant in "ab":
        send(queue, tenant, 9)
    assert counts(queue.receive(6)) == {"a": 3, "b": 3}
    queue.tenant("a").configure(max_running=4)
    queue.configure(tenant_max_running=5)
    assert counts(queue.receive(99)) == {"a": 1, "b": 2}


def test_a_rate_binds_each_tenant_and_opens_again(queue):
    queue.configure(tenant_rate=rowq.Rate(3, per=3600))
    queue.tenant("quick").configure(rate=rowq.Rate(2, per=0.4))
    for tenant in ("a", "quick"):
        send(queue, tenant, 4)
    first = queue.receive(99)
    assert counts(first) == {"a": 3, "quick": 2}
    ack_all(first)
    second = queue.receive(99, wait=30)
    assert counts(second) == {"quick": 2}
    assert (second[0].last_attempt_at - first[0].last_attempt_at).total_seconds() >= 0.398
    queue.configure(tenant_rate=rowq.Rate(4, per=3600))
    assert counts(queue.receive(99)) == {"a": 1}


def test_every_empty_claim_tells_its_consumer_when_a_rate_opens_again(queue):
    queue.configure(tenant_rate=rowq.Rate(1, per=600))
    send(queue, "a", 2)
    ack_all(queue.receive())
    for _ in range(3):  # After the first, its lane is closed.
        claimed = run(claim_now(address_of(queue), Claim("jobs", 1, RECEIVER, None, SECOND)))
        assert claimed.rows == []
        assert 300 < claimed.next_due_in <= 600


def test_the_queues_own_limits_hold_too_and_are_shared_in_turn(queue):
    queue.configure(max_running=5, tenant_max_running=2)
    for tenant in "abcd":
        send(queue, tenant, 5)
    first = queue.receive(99)
    assert counts(first) == {"a": 2, "b": 1, "c": 1, "d": 1}
    ack_all(first[:3])
    assert [one.tenant for one in queue.receive(99)] == ["b", "c", "d"]


def test_each_member_of_a_groups_run_counts_against_its_tenant(queue):
    queue.configure(tenant_max_running=3)
    send(queue, "a", 5, group="g")
    queue.tenant("paused").pause()
    for tenant in ("b", "paused", "b"):
        queue.send(tenant, tenant=tenant, group="h")
    assert payloads(queue.receive(99, group_runs=True)) == [["a", 0], ["a", 1], ["a", 2], "b"]


def test_a_pause_lasts_for_a_while_or_until_resumed_and_is_never_shortened(queue):
    for tenant in ("stopped", "resting", "free"):
        send(queue, tenant, 1)
    queue.tenant("stopped").pause()
    queue.tenant("stopped").pause(0.001)
    queue.tenant("resting").pause(3600)
    assert queue.take("ann", tenant="stopped") is None
    assert counts(queue.receive(9)) == {"free": 1}
    queue.tenant("resting").resume()
    queue.tenant("resting").pause(0.3)
    assert counts(queue.receive(9, wait=30)) == {"resting": 1}
    queue.tenant("stopped").resume()
    assert counts(queue.receive(9)) == {"stopped": 1}


def test_a_throttled_message_spends_no_attempt_and_costs_no_write(queue, engine):
    queue.configure(tenant_max_running=1)
    queue.tenant("paused").pause()
    queue.tenant("rated").configure(rate=rowq.Rate(1, per=3600))
    for tenant in ("paused", "rated", "full"):
        send(queue, tenant, 20)
    [_, rated] = queue.receive(99)
    rated.ack()
    assert queue.receive() == []  # This one closes their lanes.
    version = "xmin::text, xmax::text, " * (engine.dialect.name == "postgresql")
    tables = ("rowq_messages", "rowq_limits", "rowq_lanes")
    before = [rows(engine, f"SELECT {version}t.* FROM {table} t") for table in tables]
    assert [queue.receive(99) for _ in range(3)] == [[]] * 3
    assert [rows(engine, f"SELECT {version}t.* FROM {table} t") for table in tables] == before
    assert queue.find().count_by("attempts") == {0: 58, 1: 1}


def test_claims_at_once_keep_a_tenants_limits(url, queue):
    queue.configure(tenant_max_running=3)
    queue.tenant("rated").configure(max_running=50, rate=rowq.Rate(5, per=3600))
    for tenant in ("a", "b", "rated"):
        send(queue, tenant, 30)

    def claim(_):
        with rowq.connect(url, pool_size=1) as broker:
            return [one for _ in range(6) for one in broker.queue("jobs").receive(2, lease=600)]

    taken = [one for theirs in together(claim, 4) for one in theirs] + queue.receive(99)
    assert counts(taken) == {"a": 3, "b": 3, "rated": 5}


@pytest.mark.databases(*SERVERS)
def test_a_claim_for_one_tenant_does_not_wait_for_anothers_lock(queue, engine):
    queue.configure(tenant_max_running=5)
    for tenant in "ab":
        send(queue, tenant, 3)
    queue.receive(2)
    with open_transaction(engine) as conn:
        locking = "SELECT 1 FROM rowq_limits WHERE queue = 'jobs' AND tenant = 'a' FOR UPDATE"
        conn.execute(sa.text(locking))
        assert counts(in_thread(queue.receive, 9).result(30)) == {"b": 2}
    assert counts(queue.receive(9)) == {"a": 2}


@pytest.mark.databases(*SERVERS)
def test_an_exactly_once_job_frees_a_slot_of_a_limit_that_was_set_while_it_ran(broker, queue):
    started, may_end = [], threading.Event()

    @queue.handler(guarantee="exactly_once")
    def work(delivery):
        started.append(delivery.payload)
        may_end.wait(30)

    queue.send(0, tenant="a")
    with rowq.Worker(broker, concurrency=2, lease=600):
        wait_until(lambda: started)
        queue.configure(tenant_max_running=1)
        queue.send(1, tenant="a")
        assert queue.receive() == []
        may_end.set()
        wait_until(lambda: queue.find("done").count() == 2, timeout=30)


@pytest.mark.parametrize("whose", ["rate", "tenant_rate"])
def test_only_a_message_that_is_given_back_unstarted_gives_its_rate_back(broker, queue, whose):
    queue.configure(**{whose: rowq.Rate(5, per=3600)})
    send(queue, "a", 9)
    backend = backend_of(broker)
    backend.prepare("jobs", None)
    claim = Claim("jobs", 9, "worker", "w", 600 * SECOND)
    first, *others = backend.exchange({}, claim, {})[1].rows
    assert queue.receive() == []
    back = [Outcome(row.id, claim.token, "release", is_unstarted=True) for row in others[:3]]
    backend.exchange({"jobs": [Outcome(first.id, claim.token, "release"), *back]}, None, {})
    assert len(queue.receive(9)) == 3


def test_figures_list_the_largest_first_and_idle_tenants_with_settings(queue):
    queue.configure(tenant_max_running=2)
    for tenant, count in (("small", 1), ("large", 4), (None, 2)):
        send(queue, tenant, count)
    queue.send("later", tenant="large", delay=60)
    queue.receive(tenant="large")
    queue.tenant("idle").configure(rate=rowq.Rate(7, per=2))
    queue.tenant("small").pause(60)
    queue.tenant("gone").pause()
    large, none, small, gone, idle = queue.tenants()
    assert (large.tenant, large.ready, large.running, large.scheduled) == ("large", 3, 1, 1)
    assert (large.live, large.max_running, large.paused) == (5, 2, False)
    assert 0 <= large.oldest_ready_age < 60
    assert (none.tenant, none.ready, none.max_running) == (None, 2, None)
    assert small.paused and small.paused_until is not None
    assert (gone.tenant, gone.paused, gone.paused_until) == ("gone", True, None)
    assert idle == queue.tenant("idle").stats()
    assert (idle.rate, idle.live) == (rowq.Rate(7, per=2), 0)
    assert [one.tenant for one in queue.tenants(1)] == ["large"]
    queue.delete()
    assert queue.tenants() == []


@pytest.mark.databases("sqlite")
def test_a_bad_name_or_limit_is_refused_with_nothing_written(broker, queue, engine):
    acme = queue.tenant("acme")
    for refused in (
        lambda: queue.tenant(""),
        lambda: queue.tenant("x" * 129),
        lambda: queue.receive(tenant=3),
        lambda: queue.configure(max_attempts=2, tenant_max_running=0),
        lambda: queue.configure(tenant_rate=10),
        lambda: acme.configure(rate=rowq.Rate(1), max_running=10_001),
        lambda: acme.configure(paused=True),
        lambda: acme.pause(-1),
        lambda: broker.attach("orders").tenant("acme"),
        lambda: broker.attach("orders").configure(tenant_max_running=1),
    ):
        with pytest.raises(rowq.InvalidInput):
            refused()
    assert rows(engine, "SELECT queue FROM rowq_limits UNION SELECT name FROM rowq_queues") == []


def test_until_empty_waits_out_a_timed_pause_but_not_one_without_end(broker, queue):
    done = []
    queue.handler(lambda delivery: done.append(delivery.tenant))
    for tenant in ("stopped", "resting"):
        send(queue, tenant, 1)
    queue.tenant("stopped").pause()
    queue.tenant("resting").pause(0.3)
    in_thread(rowq.Worker(broker).run, until_empty=True).result(30)
    assert done == ["resting"]


def test_a_run_stops_at_a_paused_tenant_that_has_no_limits(queue):
    queue.tenant("paused").pause()
    queue.send("first", tenant="a", group="g")
    queue.send("second", tenant="paused", group="g")
    assert payloads(queue.receive(10, group_runs=True)) == ["first"]
