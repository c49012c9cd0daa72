"""What a claim asks of the database. The benchmark has the times."""

import re

import pytest

import rowq
from rowq.client.queue import address_of
from rowq.client.receiving import claim_now
from rowq.model.claims import Capacity, Claim, Route
from rowq.model.flow import run
from rowq.model.row import RECEIVER, WORKER
from rowq.model.time import SECOND
from rowq.store.layouts.own import LIVE
from rowq.store.messages.claim import claim
from tests.support.staging import rows
from tests.tenants.test_turns import send, tenants_of


def traced_claim(queue):
    """Claim one message. Gives its tenant, and each statement with how many rows it returned."""
    trace = []

    def tracing(tx):
        claiming, result = claim(tx, LIVE, Claim(queue.name, 1, RECEIVER, None, 600 * SECOND)), None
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
            "INSERT INTO rowq_tenants (queue, tenant, paused_until) "
            "SELECT queue, tenant, '9000-01-01 00:00:00' FROM rowq_messages "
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

    # The larger is more than one claim shelves.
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


@pytest.mark.parametrize(("prefetched", "shelved"), [(0, 50), (50, 0)])
def test_a_worker_does_not_shelve_tenants_for_its_own_quick_jobs(
    queue, engine, prefetched, shelved
):
    queue.send_many(rowq.Draft(n, tenant=f"t{n}") for n in range(50))
    assert len(queue.receive(50, lease=600)) == 50
    queue.send("due", tenant="z")
    room = Capacity(4, 1, 9, 2**20, False, (Route(None, None, None, 1e-6),), prefetched=prefetched)
    run(claim_now(address_of(queue), Claim(queue.name, 9, WORKER, "w", SECOND, capacity=room)))
    assert rows(engine, "SELECT COUNT(*) FROM rowq_shelves") == [(shelved,)]


def test_a_queue_without_tenants_touches_none_of_their_tables(broker, queue):
    send(broker.queue("other"), "acme", 1)
    send(queue, None, 2)
    _, trace = traced_claim(queue)
    assert [sql for sql, _ in trace if re.search("rowq_(tenants|turns|shelves)", sql)] == []
