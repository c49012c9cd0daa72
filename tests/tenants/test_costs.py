"""What a claim asks of the database. The benchmark has the times."""

import pytest

import rowq
from rowq.client.delivery import claim_now
from rowq.client.queue import address_of
from rowq.model.claims import Capacity, Claim, Route
from rowq.model.filters import Column
from rowq.model.flow import run
from rowq.model.row import RECEIVER, WORKER
from rowq.model.time import SECOND
from rowq.store.layouts.own import LIVE
from rowq.store.messages.claim import claim
from tests.support.staging import SERVERS, open_transaction, rows
from tests.tenants.test_turns import send, tenants_of


def traced_claim(queue, test=None):
    """Claim one message. Gives its tenant, and each statement with how many rows it returned."""
    trace = []

    def tracing(tx):
        request = Claim(queue.name, 1, RECEIVER, None, 600 * SECOND, test=test)
        claiming, result = claim(tx, LIVE, request), None
        while True:
            try:
                statement = claiming.send(result)
            except StopIteration as end:
                return end.value
            result = yield statement
            trace.append((statement.text, len(result.rows) if result else 0))

    [row] = run(address_of(queue).database.transaction(tracing)).rows
    return row.tenant, trace


def test_a_claim_reads_no_more_beside_many_idle_tenants_than_beside_few(broker, engine):
    def cost(count):
        queue = broker.queue(f"beside-{count}")
        queue.configure(tenant_max_running=1)
        queue.tenant("busy").configure(max_running=9)
        queue.send_many(rowq.Draft(n, tenant=f"{n} full") for n in range(count))
        assert len(queue.receive(count, lease=600)) == count
        for name, delay in (("full", None), ("paused", None), ("future", 600)):
            queue.send_many(rowq.Draft(n, tenant=f"{n} {name}", delay=delay) for n in range(count))
        pausing = (
            "INSERT INTO rowq_limits (queue, tenant, name, paused_until) "
            "SELECT queue, tenant, '', '9000-01-01 00:00:00' FROM rowq_messages "
            "WHERE queue = :queue AND tenant LIKE :names"
        )
        rows(engine, pausing, queue=queue.name, names="%paused")
        send(queue, "busy", 1)
        assert tenants_of(queue.receive(9)) == ["busy"]
        assert queue.receive() == []  # Now every idle tenant has been met.
        send(queue, "busy", 1)
        tenant, trace = traced_claim(queue)
        assert tenant == "busy"
        return len(trace), sum(returned for _, returned in trace)

    (few_statements, few_rows), (statements, returned) = cost(20), cost(350)
    assert statements <= few_statements
    assert returned <= few_rows


@pytest.mark.parametrize("limit", [{"tenant_max_running": 2}, {"tenant_rate": rowq.Rate(2)}])
def test_a_worker_prefetches_from_every_tenant_however_low_their_limits(queue, limit):
    queue.configure(**limit)
    queue.send_many(rowq.Draft(n, tenant=f"t{n % 50}") for n in range(500))
    room = Capacity(4, 1, 1_000, 2**20, True, (Route(None, None, None, 1e-6),))
    request = Claim(queue.name, 1_000, WORKER, "quick", 600 * SECOND, capacity=room)
    claimed = run(claim_now(address_of(queue), request))
    assert len({row.tenant for row in claimed.rows}) == 50


def test_tenants_with_nothing_due_cost_even_the_first_claim_nothing(queue, engine):
    queue.send_many(rowq.Draft(n, tenant=f"t{n}", delay=600) for n in range(300))
    send(queue, "busy", 1)
    tenant, trace = traced_claim(queue)
    assert tenant == "busy"
    assert sum(returned for _, returned in trace) < 9
    assert rows(engine, "SELECT * FROM rowq_lanes") == []


def test_a_filter_passes_other_tenants_lanes_inside_the_database(queue):
    queue.send_many(rowq.Draft(n, kind="sms", tenant=f"t{n // 2}") for n in range(600))
    queue.receive()
    send(queue, "z", 3, kind="mail")
    queue.receive(kind="mail")
    tenant, trace = traced_claim(queue, Column("kind", "=", "mail"))
    assert tenant == "z"
    assert len(trace) < 25
    assert sum(returned for _, returned in trace) < 40


@pytest.mark.databases(*SERVERS)
def test_a_locked_backlog_of_a_limited_tenant_is_passed_in_few_statements(queue, engine):
    queue.tenant("acme").configure(max_running=1)
    send(queue, "acme", 500)
    queue.receive()[0].release()
    queue.receive(tenant="acme")[0].ack()
    with open_transaction(engine) as conn:
        assert queue.find().prioritize(0, conn=conn).changed == 499
        queue.send("hello", tenant="globex", priority=-1)
        tenant, trace = traced_claim(queue)
    assert tenant == "globex"
    assert len(trace) < 50


def test_a_queue_without_tenants_or_limits_is_claimed_in_three_or_four_statements(broker, queue):
    send(broker.queue("other"), "acme", 1)
    send(queue, None, 2)
    _, trace = traced_claim(queue)
    reads_before_it_locks = broker.url.startswith(("mysql", "mariadb"))
    assert len(trace) == (4 if reads_before_it_locks else 3)
