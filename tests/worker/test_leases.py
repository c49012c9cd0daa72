"""Which leases a worker keeps, against what obstacles, and what it makes of earlier crashes."""

import contextlib
import threading
import time

import pytest

import rowq
from rowq.client.broker import database_of
from rowq.client.delivery import settler_of
from rowq.client.sql_backend import SqlBackend
from tests.support.staging import SERVERS, open_transaction, payloads, rows
from tests.support.waiting import wait_until


def wait_for_renewal(ticket):
    lease_end = ticket.get().due_at
    wait_until(lambda: ticket.get().due_at > lease_end)
    assert ticket.get().crashes == 0  # Or else it lapsed and was claimed again.


@contextlib.contextmanager
def refusing_acks(engine):
    rows(engine, "ALTER TABLE rowq_history RENAME COLUMN result TO away")
    try:
        yield
    finally:
        rows(engine, "ALTER TABLE rowq_history RENAME COLUMN away TO result")


def test_an_ack_that_the_database_refuses_for_a_moment_is_tried_again(
    broker, queue, engine, gate, caplog
):
    runs = []
    queue.handler(lambda delivery: runs.append(delivery.payload) or gate.wait())
    ticket = queue.send(1)
    with rowq.Worker(broker, lease=3600):
        wait_until(lambda: runs)
        with refusing_acks(engine):
            gate.set()
            wait_until(lambda: caplog.text.count("will try again") > 1)
        assert (ticket.wait(60), runs) == (True, [1])


@pytest.mark.databases("sqlite")
def test_a_message_whose_ack_is_given_up_is_renewed_no_longer(broker, queue, engine, monkeypatch):
    monkeypatch.setattr("rowq.model.flow.GrowingPause.next", lambda self: 0.01)
    crashes = []
    queue.handler(lambda delivery: crashes.append(delivery.crashes))
    queue.send(1)
    with refusing_acks(engine), rowq.Worker(broker, lease=0.5, grace=0):
        wait_until(lambda: len(crashes) > 1)
    assert crashes[:2] == [0, 1]


@pytest.mark.databases(*SERVERS)
def test_one_locked_message_holds_up_no_other_renewal(broker, queue, engine, gate):
    queue.handler(lambda delivery: gate.wait())
    locked, other = queue.send(1), queue.send(2)
    with rowq.Worker(broker, lease=1):
        wait_until(lambda: queue.stats().running == 2)
        with open_transaction(engine) as conn:
            conn.exec_driver_sql(f"SELECT id FROM rowq_messages WHERE id = {locked.id} FOR UPDATE")
            wait_for_renewal(other)
        gate.set()
    assert other.get().state == "done"


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("are_grouped", [False, True])
def test_acks_whose_messages_are_locked_are_tried_again_only_after_a_pause(
    broker, engine, gate, monkeypatch, are_grouped
):
    def counted(backend, outcomes, *others):
        if sum(map(len, outcomes.values())) == 120:
            tries.append(time.monotonic())
        return exchange(backend, outcomes, *others)

    tries, exchange = [], SqlBackend.exchange
    monkeypatch.setattr(SqlBackend, "exchange", counted)
    monkeypatch.setattr("rowq.worker.loop._GATHER_SECONDS", 0.2)
    queues = [broker.queue(name) for name in "ab"]
    for queue in queues:
        queue.handler(lambda delivery: gate.wait())
        queue.send_many(rowq.Draft(n, group=str(n) if are_grouped else None) for n in range(60))
    with rowq.Worker(broker, concurrency=120, lease=3600):
        wait_until(lambda: all(queue.stats().running == 60 for queue in queues))
        with open_transaction(engine) as conn:
            conn.exec_driver_sql("SELECT id FROM rowq_messages FOR UPDATE")
            gate.set()
            wait_until(lambda: len(tries) >= 20)
        wait_until(lambda: not any(queue.stats().live for queue in queues))
    assert tries[19] - tries[0] > 0.4


def test_leases_are_renewed_while_handlers_have_every_pooled_connection(url, queue, gate):
    has_it = threading.Event()
    ticket = queue.send(1)
    with rowq.connect(url, pool_size=1) as small:

        @small.queue("jobs").handler
        def hog(delivery):
            wait_for_renewal(ticket)
            with database_of(small).pool.engine.connect():
                has_it.set()
                gate.wait()

        with rowq.Worker(small, lease=1):
            assert has_it.wait(60)
            wait_for_renewal(ticket)
            gate.set()
    assert (ticket.get().state, ticket.get().crashes) == ("done", 0)


def send_with_one_that_crashed(queue, engine, crashes):
    """Message 20, among 40."""
    queue.send_many(range(40))
    suspect = list(queue.find())[20]
    rows(engine, "UPDATE rowq_messages SET crashes = :n WHERE id = :id", n=crashes, id=suspect.id)


def test_after_one_crash_a_message_joins_no_batch(queue, engine, drain):
    batches = []
    queue.handler(batch=8)(lambda batch: batches.append(payloads(batch)))
    send_with_one_that_crashed(queue, engine, crashes=1)
    drain()
    assert ([20] in batches, max(map(len, batches))) == (True, 8)


def test_after_one_crash_a_message_waits_behind_no_prefetched_job(queue, engine, drain):
    send_with_one_that_crashed(queue, engine, crashes=1)
    claims = {}  # In the order of running. Each claim has a token of its own.
    queue.handler(lambda delivery: claims.update({delivery.payload: settler_of(delivery).token}))
    drain(concurrency=1)
    assert len(set(claims.values())) < 40  # Others were prefetched.
    assert next(n for n, token in claims.items() if token == claims[20]) == 20


def test_after_two_crashes_a_message_runs_alone_in_its_process(queue, engine, drain):
    send_with_one_that_crashed(queue, engine, crashes=2)
    queue.handler(lambda delivery: delivery.payload == 20 and payloads(queue.find("running")))
    drain()
    assert [message.result for message in queue.find("done") if message.payload == 20] == [[20]]
