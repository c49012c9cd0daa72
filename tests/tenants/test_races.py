"""Claims, endings, sends and changes of limits, all at once."""

import threading
from collections import Counter
from random import Random

import pytest

import rowq
from rowq.store.gates.tenants import shelves
from rowq.store.gates.throttles import Throttles
from tests.support.staging import SERVERS, payloads, together
from tests.support.waiting import wait_until

TENANTS = [f"t{n}" for n in range(12)]
MESSAGES = 120


@pytest.fixture
def send_during_claim(url, monkeypatch):
    """Has drafts sent in the next claim, after it has found no tenants and before its scan."""
    lock_queue, drafts = Throttles.lock_queue, []

    def sending_first(throttles):
        with rowq.connect(url) as other:
            other.queue("jobs").send_many(drafts)
        drafts.clear()
        return lock_queue(throttles)

    monkeypatch.setattr(Throttles, "lock_queue", sending_first)
    return drafts.extend


@pytest.mark.databases(*SERVERS)
def test_tenants_that_arrive_during_a_claim_keep_their_limits(queue, send_during_claim):
    queue.configure(tenant_max_running=2)
    queue.tenant("paused").pause()
    queue.send("nobody's")
    send_during_claim(rowq.Draft(name, tenant=name) for name in ["a", "paused"] * 20)
    assert sorted(payloads(queue.receive(30))) == ["a", "a", "nobody's"]
    assert queue.receive(30) == []


@pytest.mark.databases(*SERVERS)
def test_a_run_stops_at_a_paused_tenant_that_arrives_during_its_claim(
    broker, queue, send_during_claim
):
    runs = []
    queue.handler(batch=10, group_runs=True)(lambda run: runs.append(payloads(run)))
    queue.tenant("paused").pause()
    queue.send("first", group="g")
    send_during_claim([rowq.Draft("second", group="g", tenant="paused", priority=-1)])
    with rowq.Worker(broker):
        wait_until(lambda: runs)
    assert runs == [["first"]]


def test_no_race_leaves_a_tenant_asleep_or_over_its_limit(queue, monkeypatch):
    """Nothing here runs upkeep or lets a lease run out, so a missed wake-up is never made good."""
    monkeypatch.setattr(shelves, "MOST_IDLE", 0)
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
