"""A claim's commit spends an at_most_once message. If its handler never gets it, that is undone."""

import threading
import time

import pytest

import rowq
from rowq.client.sql_backend import SqlBackend
from rowq.model.claims import Capacity
from rowq.model.message import row_of
from rowq.store.connections.database import Database
from rowq.worker.consumer import Consumer
from tests.support.proxy import Proxy
from tests.support.staging import SERVERS, rows
from tests.support.waiting import wait_until


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize(("stops", "state"), [(False, "done"), (True, "ready")])
def test_an_outage_begins_as_the_claim_commits(url, queue, monkeypatch, stops, state):
    def exchange(backend, outcomes, claim, abandoned):
        try:
            return original(backend, outcomes, claim, abandoned)
        except rowq.CommitInDoubt:
            doubts.append(claim.queue)
            if stops:
                worker.stop(wait=False)
            raise

    runs, doubts, original, ticket = [], [], SqlBackend.exchange, queue.send(1)
    monkeypatch.setattr(SqlBackend, "exchange", exchange)
    # It gives up at once, as it does after some seconds of an outage.
    monkeypatch.setattr(Database, "_patience", lambda database, fault: 0)
    with Proxy(url) as proxy, rowq.connect(proxy.url) as distant:
        for name in ("jobs", "quiet", "also_quiet"):
            distant.queue(name).handler(guarantee="at_most_once")(runs.append)
        proxy.cut_after_commit(b"first_attempt_at = COALESCE")  # Only a claim says this.
        worker = rowq.Worker(distant, lease=600)
        with worker:
            wait_until(lambda: doubts and ticket.get().state == state)
    assert (doubts, len(runs)) == (["jobs"], 0 if stops else 1)


def test_its_lease_is_in_doubt_before_it_starts(broker, queue, monkeypatch):
    def too_late(*arguments):
        for job in (jobs := original(*arguments)):
            monkeypatch.undo()
            job.doubt_lease()
        return jobs

    runs, ticket = [], queue.send(1)
    queue.handler(guarantee="at_most_once")(lambda delivery: runs.append(delivery.attempts))
    original = Consumer.jobs
    monkeypatch.setattr(Consumer, "jobs", too_late)
    rowq.Worker(broker).run(until_empty=True)
    assert (runs, ticket.get().state) == ([1], "done")


@pytest.mark.databases("sqlite")
def test_the_worker_stops_while_another_job_blocks_the_event_loop(broker, queue):
    runs, blocks, may_end = [], threading.Event(), threading.Event()

    @queue.handler("blocking")
    async def block(delivery):
        blocks.set()
        may_end.wait(60)

    @queue.handler("once", guarantee="at_most_once")
    async def once(delivery):
        runs.append(delivery.id)

    queue.send(1, kind="blocking")
    with rowq.Worker(broker, grace=0) as worker:
        assert blocks.wait(30)
        ticket = queue.send(2, kind="once")
        wait_until(lambda: ticket.get().state == "running")
        worker.stop(wait=False)
        wait_until(lambda: ticket.get().state != "running")
        may_end.set()
    assert (runs, ticket.get().state) == ([], "ready")


def test_it_is_spent_before_it_starts_and_never_prefetched(queue, drain, engine):
    held = []

    @queue.handler(guarantee="at_most_once")
    def handle(delivery):
        # Earlier messages may be waiting for their acks.
        leased = "SELECT holder FROM rowq_messages WHERE holder IS NOT NULL AND id >= :id"
        held.extend(rows(engine, leased, id=delivery.id))

    queue.send_many(range(5))
    drain(concurrency=1)
    assert held == [("once",)] * 5


def test_it_is_spent_before_it_starts_beside_prefetched_jobs(queue, drain):
    holders = []

    @queue.handler(kind="once", guarantee="at_most_once")
    def handle(delivery):
        holders.append(row_of(queue.get(delivery.id)).holder)

    queue.handler(kind="quick")(lambda delivery: time.sleep(0.001))
    queue.send_many(rowq.Draft(n, kind="quick" if n % 20 else "once") for n in range(400))
    drain(concurrency=2)
    assert holders == ["once"] * 20


def test_it_comes_back_if_no_thread_could_start_it(queue, drain, monkeypatch):
    def refuse_once(threads, work):
        monkeypatch.undo()
        raise RuntimeError("can't start new thread")

    runs = []
    queue.handler(guarantee="at_most_once")(lambda delivery: runs.append(delivery.attempts))
    ticket = queue.send(1)
    monkeypatch.setattr("rowq.worker.slots.Threads.submit", refuse_once)
    drain()
    assert (runs, ticket.get().state) == ([1], "done")


@pytest.mark.parametrize("is_spent_by_claim", [True, False])
def test_it_comes_back_if_its_arguments_are_another_releases(
    broker, queue, monkeypatch, is_spent_by_claim
):
    if not is_spent_by_claim:
        monkeypatch.setattr(Capacity, "spending_routes", [])
    queue.task(kind="pay", guarantee="at_most_once", backoff=rowq.fixed(600))(lambda cents: None)
    ticket = queue.send({"cents": 1, "currency": "EUR"}, kind="pay")
    with rowq.Worker(broker):
        wait_until(lambda: ticket.get().last_error)
    assert ticket.get().state == "retrying"
