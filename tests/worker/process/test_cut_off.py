"""A worker that cannot reach its database for longer than a lease."""

import asyncio
import contextlib

import pytest

import rowq
from tests.support.proxy import Proxy
from tests.support.staging import SERVERS
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def distant(proxy):
    with rowq.connect(proxy.url) as broker:
        yield broker


@contextlib.contextmanager
def refusal(proxy):
    proxy.refusing = True
    proxy.cut_all()
    try:
        yield
    finally:
        proxy.refusing = False


@pytest.mark.databases("postgresql")  # The clock is the same on every server.
@pytest.mark.parametrize("outage", [refusal, Proxy.partition], ids=["refused", "silent"])
def test_handlers_are_told_once_their_leases_cannot_be_valid(distant, proxy, queue, outage):
    started, told = [], []

    @distant.queue("jobs").handler("sync")
    def look(delivery):
        if not told:
            started.append("sync")
            try:
                delivery.sleep(600)
            finally:
                told.append(delivery.interruption)

    @distant.queue("jobs").handler("async")
    async def wait(delivery):
        if not told:
            started.append("async")
            try:
                await asyncio.sleep(600)
            finally:
                told.append(delivery.interruption)

    tickets = [queue.send(1, kind=kind) for kind in ("sync", "async")]
    with rowq.Worker(distant, lease=2) as worker:
        wait_until(lambda: len(started) == 2)
        with outage(proxy):
            wait_until(lambda: len(told) == 2 and not worker.healthy)
        for ticket in tickets:
            ticket.wait(60)
    assert told == ["lease lost"] * 2
    assert [(one.get().crashes, one.get().attempts) for one in tickets] == [(0, 1)] * 2


@pytest.mark.databases(*SERVERS)
def test_a_lone_worker_keeps_its_running_jobs_through_an_outage(
    distant, proxy, queue, gate, monkeypatch
):
    runs = []
    distant.queue("jobs").handler(lambda delivery: runs.append(delivery.payload) or gate.wait())
    first = queue.send("first")
    with rowq.Worker(distant, lease=1):
        wait_until(lambda: runs)
        # The claim must be the first to come back, so that it meets the lapsed lease.
        monkeypatch.setattr("rowq.worker.heartbeat.Heartbeat._beat", lambda self: None)
        with refusal(proxy):
            wait_until(lambda: first.get().state == "ready")
        queue.send("second")
        wait_until(lambda: "second" in runs)
        gate.set()
        first.wait(60)
    assert (runs, first.get().crashes) == (["first", "second"], 0)
