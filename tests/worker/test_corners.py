"""Handlers, tables and shutdowns that do the unusual."""

import asyncio
import os
import sqlite3
import threading

import pytest
import sqlalchemy as sa

import rowq
from rowq.client import settler
from rowq.client.broker import database_of, handle_of
from rowq.client.delivery import settler_of
from rowq.client.queue import address_of
from rowq.client.upkeep import Upkeep
from rowq.model.flow import drive, run
from rowq.store.connections import writer_lock
from tests.support.staging import in_thread, lapse, open_transaction, payloads, rows, take_all
from tests.support.waiting import wait_until

INSERT = sa.text("INSERT INTO effects VALUES (:n)")
on_sqlite = pytest.mark.databases("sqlite")


def attach(broker, engine, columns="n int"):
    rows(engine, f"CREATE TABLE invoices (id int PRIMARY KEY, {columns})")
    invoices = broker.attach("invoices")
    invoices.migrate()
    return invoices


def test_an_exactly_once_handlers_own_verdict_decides_whether_its_writes_commit(
    queue, drain, effects
):
    verdicts = [lambda d: d.release(), lambda d: d.retry(delay=0), lambda d: d.ack("mine")]

    @queue.handler(guarantee="exactly_once")
    def handle(delivery):
        delivery.conn.execute(INSERT, {"n": len(verdicts)})
        with delivery.conn.begin_nested() as savepoint:
            verdicts.pop(0)(delivery)
            savepoint.rollback()

    ticket = queue.send(1)
    drain()
    assert (effects(), ticket.wait(0)) == ([1], "mine")


@pytest.mark.databases("mysql", "mariadb")
def test_a_handlers_connection_leaves_the_pools_settings_alone(url):
    with rowq.connect(url, pool_size=1) as broker:
        queue = broker.queue("jobs")
        queue.handler(guarantee="exactly_once")(lambda delivery: None)
        queue.send(1)
        rowq.testing.drain(broker)
        for _ in range(2):
            queue.stats()
        with database_of(broker).pool.engine.connect() as conn:
            assert conn.get_isolation_level() == "READ COMMITTED"
            assert conn.exec_driver_sql("SELECT @@autocommit").scalar() == 1


def test_no_edit_revives_an_at_most_once_message(queue):
    ticket = queue.send(1)
    [delivery] = queue.receive()
    run(settler.write_outcomes(address_of(queue), [settler_of(delivery).outcome("spend")]))
    lapse(delivery)
    assert queue.find().prioritize(5) == rowq.EditResult(0, 1)
    assert (queue.receive(), ticket.get().state) == ([], "dead")


@on_sqlite
def test_a_handlers_own_retry_obeys_its_max_attempts(queue, drain):
    queue.handler(max_attempts=2)(lambda delivery: delivery.retry(delay=0))
    ticket = queue.send(1)
    drain()
    assert (ticket.get().state, ticket.get().attempts) == ("dead", 2)


@on_sqlite
def test_the_halves_of_a_batch_get_fresh_payloads(queue, drain):
    queue.handler(batch=4, max_attempts=1)(lambda batch: [1 / d.payload.pop("n") for d in batch])
    queue.send_many({"n": n} for n in range(4))
    drain()
    assert payloads(queue.find("dead")) == [{"n": 0}]


@on_sqlite
def test_a_batch_with_the_wrong_results_is_not_run_again(queue, drain):
    seen = []
    queue.handler(batch=8)(lambda batch: seen.extend(payloads(batch)) or "one result")
    queue.send_many(range(8))
    drain()
    assert (seen, queue.stats().dead) == (list(range(8)), 8)


@on_sqlite
def test_a_half_that_is_abandoned_leaves_the_finished_half_acked(broker, queue, gate):
    stuck = threading.Event()

    @queue.handler(batch=4)
    def handle(batch):
        if len(batch) == 4:
            raise ValueError
        if 3 in payloads(batch):
            stuck.set()
            gate.wait()

    queue.send_many(range(4))
    with rowq.Worker(broker, grace=0):
        assert stuck.wait(60)
    assert queue.find("all").count_by("state") == {"done": 2, "ready": 2}


@on_sqlite
@pytest.mark.parametrize("style", ["sync", "async"])
def test_jobs_that_wait_for_sqlites_lock_do_not_start_after_a_stop(broker, queue, style):
    began = []

    def plain(delivery):
        began.append(delivery.id)
        delivery.sleep(600)

    async def awaits(delivery):
        await asyncio.to_thread(began.append, delivery.id)
        await asyncio.sleep(600)

    queue.handler(guarantee="exactly_once")(plain if style == "sync" else awaits)
    queue.send_many(range(40))
    with rowq.Worker(broker, concurrency=40, grace=0):
        wait_until(lambda: began)
    assert len(began) == 1
    assert in_thread(queue.send, "the lock is free again").result(25).is_new


@on_sqlite
def test_a_worker_runs_again_after_a_spare_stop(broker, queue):
    queue.handler(lambda delivery: "ran")
    worker = rowq.Worker(broker)
    worker.run(until_empty=True)
    worker.stop()
    ticket = queue.send(1)
    worker.run(until_empty=True)
    assert ticket.wait(0) == "ran"


def test_a_handler_that_has_locked_its_own_row_can_still_renew(broker, engine, drain):
    invoices = attach(broker, engine)
    rows(engine, "INSERT INTO invoices (id, rowq_status) VALUES (1, 'queued')")

    @invoices.handler(guarantee="exactly_once")
    def handle(delivery):
        delivery.conn.execute(sa.text("UPDATE invoices SET n = 1"))
        return delivery.renew(60)

    drain()
    assert invoices.get(1).result is False


@pytest.mark.databases("sqlite", "postgresql")
def test_a_worker_follows_an_attached_table_that_loses_a_column(broker, engine):
    invoices = attach(broker, engine)
    invoices.handler(lambda delivery: list(delivery.payload))
    with rowq.Worker(broker):
        rows(engine, "ALTER TABLE invoices DROP COLUMN n")
        rows(engine, "INSERT INTO invoices (id, rowq_status) VALUES (1, 'queued')")
        wait_until(lambda: rows(engine, "SELECT rowq_result FROM invoices") == [('["id"]',)])


@on_sqlite
def test_a_handler_whose_filter_names_no_column_is_refused_at_the_start(broker, engine):
    attach(broker, engine).handler(where={"typo": 1})(print)
    with pytest.raises(rowq.InvalidInput, match="no column 'typo'"):
        rowq.Worker(broker).start()


@pytest.mark.databases("postgresql")
def test_an_attached_row_with_an_infinite_time_stops_nothing(broker, engine):
    invoices = attach(broker, engine, "until timestamptz, day date")
    rows(engine, "INSERT INTO invoices VALUES (1, 'infinity', '-infinity'), (2, NULL, NULL)")
    invoices.enqueue()
    first, second = payloads(invoices.receive(2))
    assert (first["until"].year, first["day"].year, second["until"]) == (9999, 1, None)


@on_sqlite
def test_a_row_that_is_not_utf8_goes_dead_alone(queue, engine):
    rows(
        engine,
        "INSERT INTO rowq_messages (queue, payload) VALUES ('jobs', CAST(x'22e922' AS TEXT))",
    )
    queue.send("good")
    assert (take_all(queue), payloads(queue.find("dead"))) == (["good"], ['"?"'])


def test_upkeep_frees_followers_whose_unclaimed_head_plain_sql_deleted(broker, queue, engine):
    queue.send_many(rowq.Draft(n, group="g") for n in range(3))
    rows(engine, "DELETE FROM rowq_messages WHERE payload = '0'")
    broker.upkeep()
    assert take_all(queue) == [1]


@on_sqlite
def test_upkeep_that_outlasts_its_slice_goes_on_and_then_rests(broker):
    for name in "abcde":
        broker.queue(name).configure(retention=0)
        broker.queue(name).send(1)
        take_all(broker.queue(name))
    upkeep, steps = Upkeep(handle_of(broker)), []
    run(upkeep.run(0))
    assert upkeep.is_behind
    while upkeep.is_behind:
        run(upkeep.run(0))
    assert [queue.find("done").count() for queue in broker.queues()] == [0] * 5
    drive(upkeep.run(0), lambda step: steps.append(step) or step.run())
    assert len(steps) <= 2  # Expiry, at most, is due again.


@on_sqlite
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_does_not_keep_sqlites_gate(url, queue):
    path = url.removeprefix("sqlite:///")
    queue.send(0)

    def gate_is_free():
        with open(f"{path}-rowq") as gate:
            return writer_lock._try_lock(gate.fileno())

    writer = sqlite3.connect(path, isolation_level=None)
    writer.execute("BEGIN IMMEDIATE")
    waiting = in_thread(queue.send, 1)
    wait_until(lambda: not gate_is_free())
    hold, let_go = os.pipe()
    if (child := os.fork()) == 0:
        os.read(hold, 1)
        os._exit(0)
    try:
        writer.execute("COMMIT")
        waiting.result(25)
        assert gate_is_free()
    finally:
        os.write(let_go, b"!")
        os.waitpid(child, 0)


def test_a_send_can_be_cancelled_in_its_own_transaction(queue, engine):
    with open_transaction(engine) as conn:
        assert queue.send(1, conn=conn).cancel(conn=conn).changed == 1


def test_a_closed_connection_is_refused(queue, engine):
    conn = engine.connect()
    conn.close()
    with pytest.raises(rowq.InvalidInput, match="cannot be used"):
        queue.send(1, conn=conn)


@on_sqlite
def test_waiters_for_one_and_for_true_do_not_stand_in_one_line(broker, queue):
    def waiter(value, lines):
        waiting = in_thread(queue.receive, wait=60, where={"a": value})
        wait_until(lambda: len(database_of(broker).wakeups._lines.get("jobs", ())) == lines)
        return waiting

    for waiting, value in [(waiter(1, 1), 1), (waiter(True, 2), True)][::-1]:
        queue.send({"a": value})
        assert waiting.result(25)[0].payload["a"] is value


@pytest.mark.databases("postgresql")
def test_a_rollback_after_executemany_does_not_fail_the_next_ack(queue, drain, effects):
    @queue.handler(guarantee="exactly_once", max_attempts=1)
    def handle(delivery):
        delivery.conn.execute(INSERT, [{"n": delivery.payload}] * 2)
        return 1 / delivery.payload

    queue.send_many([1, 0, 2])
    drain(concurrency=1)
    assert effects() == [1, 1, 2, 2]
