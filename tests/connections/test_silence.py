"""Connections that stop answering without closing, and processes that stall with locks held."""

import subprocess
import sys
import threading
import time

import pytest
import sqlalchemy as sa

import rowq
from rowq.client.broker import database_of
from rowq.store.connections import pool
from rowq.store.connections.pool import Mode
from rowq.store.messages import exchange as claims
from rowq.store.statement import Binder
from tests.support.databases import plain_engine
from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer
from tests.support.staging import SERVERS, rows
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases(*SERVERS)
HANGS_ONCE = """
import os, threading, rowq
from rowq.client.sql_backend import SqlBackend

if not os.path.exists("has_hung"):
    open("has_hung", "w").close()
    SqlBackend.exchange = lambda *_: threading.Event().wait()
broker = rowq.connect()
broker.queue("jobs").handler()(lambda delivery: "ran")
"""
IMPATIENT_SUPERVISOR = """
from rowq.cli.app import app
from rowq.worker.process import supervisor

supervisor._SHORTEST_SILENCE = 2
app()
"""


@pytest.fixture
def proxied(proxy):
    with rowq.connect(proxy.url, timeout=0.5) as broker:
        yield broker


def test_a_read_moves_to_a_new_connection_and_a_send_ends_in_doubt(proxy, proxied, caplog):
    queue = proxied.queue("jobs")
    queue.send(1)
    proxy.silence_open()
    assert queue.find().count() == 1
    assert "gave no answer" in caplog.text

    proxy.silence_open()
    with pytest.raises(rowq.CommitInDoubt, match="gave no answer"):
        queue.send(2)
    assert queue.send(3).is_new


def test_an_ack_is_not_held_up_by_the_locks_of_its_own_silent_first_try(
    proxy, proxied, monkeypatch
):
    begin = pool._beginning
    monkeypatch.setattr(pool, "_beginning", lambda dialect, _: begin(dialect, 60))
    queue = proxied.queue("jobs")
    ticket = queue.send(1, key="only")
    [delivery] = queue.receive(lease=600)
    proxy.silence_before_commit(b"rowq_history")
    acking = threading.Thread(target=delivery.ack, daemon=True)
    acking.start()
    acking.join(25)  # The server would end the first try by itself after 60 seconds.
    assert ticket.get().state == "done"


@pytest.mark.databases("postgresql")
def test_behind_a_pooler_a_silent_ack_keeps_its_locks_for_only_the_timeout(url, servers):
    with (
        PgBouncer(servers["postgresql"]) as pooler,
        Proxy(pooler.url_for(url)) as proxy,
        rowq.connect(proxy.url, timeout=3) as broker,
    ):
        ticket = broker.queue("jobs").send(1, key="only")
        [delivery] = broker.queue("jobs").receive(lease=600)
        proxy.silence_before_commit(b"rowq_history")
        acking = threading.Thread(target=delivery.ack, daemon=True)
        acking.start()
        acking.join(45)  # A transaction may idle for 60 seconds where the timeout is no shorter.
        assert (ticket.get().state, proxy.commits_cut) == ("done", 1)


@pytest.mark.slow
@pytest.mark.databases("postgresql")
def test_on_progress_may_take_longer_than_the_timeout(proxied):
    assert proxied.queue("jobs").send_many(range(3), on_progress=lambda _: time.sleep(2.5)) == 3


def test_an_engines_pre_ping_has_the_deadline_too(proxy):
    engine = plain_engine(proxy.url, pool_pre_ping=True)
    with rowq.connect(engine, timeout=0.5) as broker:
        broker.queue("jobs").send(1)
        assert proxy.silence_open() == 1
        assert broker.queue("jobs").send(2).is_new
    assert rows(engine, "SELECT count(*) FROM rowq_messages") == [(2,)]
    engine.dispose()


@pytest.mark.slow
def test_a_call_ends_when_new_connections_are_silent_too(proxy, proxied):
    proxied.queues()
    with proxy.partition(), pytest.raises(rowq.DatabaseUnavailable, match="did not work either"):
        proxied.queues()


def test_a_statement_that_is_running_may_outlast_the_timeout(proxied, database):
    sleep = "pg_sleep" if database == "postgresql" else "SLEEP"
    running = Binder().fetch(f"SELECT 7, {sleep}(1.2)")
    assert database_of(proxied).pool.run(running, Mode.READ)[0][0] == 7


@pytest.mark.slow
def test_handlers_whose_connections_go_silent_run_again_and_commit_once(proxy, proxied, engine):
    """Each second attempt needs a row that the server still has locked for the first."""
    rows(engine, "CREATE TABLE ledger (kind VARCHAR(9) PRIMARY KEY)")
    booking, queue = sa.text("INSERT INTO ledger VALUES (:kind)"), proxied.queue("jobs")
    both_have_written = threading.Barrier(2, action=proxy.silence_open)
    options = {"guarantee": "exactly_once", "backoff": rowq.fixed(0)}

    @queue.handler(kind="blocking", **options)
    def blocking(delivery):
        delivery.conn.execute(booking, {"kind": "blocking"})
        if delivery.attempts == 1:
            both_have_written.wait(30)
            delivery.conn.execute(sa.text("SELECT 1"))

    @queue.handler(kind="async", **options)
    async def awaiting(delivery):
        await delivery.conn.execute(booking, {"kind": "async"})
        if delivery.attempts == 1:
            both_have_written.wait(30)

    queue.send_many([rowq.Draft(0, kind=kind) for kind in ("blocking", "async")])
    worker = rowq.Worker(proxied, lease=4).start()
    try:
        wait_until(lambda: len(rows(engine, "SELECT id FROM rowq_history")) == 2, 60)
    finally:
        worker.stop(grace=0)
    assert rows(engine, "SELECT kind FROM ledger ORDER BY kind") == [("async",), ("blocking",)]
    assert rows(engine, "SELECT state, attempts > 1 FROM rowq_history") == [("done", True)] * 2


@pytest.mark.slow
def test_a_worker_that_stalls_in_a_claim_stops_a_limited_queue_for_about_a_lease(
    url, broker, queue, monkeypatch
):
    has_stalled, may_go_on, claim = threading.Event(), threading.Event(), claims.claim

    def stalling(*arguments):
        claimed = yield from claim(*arguments)
        has_stalled.set()
        may_go_on.wait()
        return claimed

    monkeypatch.setattr(claims, "claim", stalling)
    queue.configure(max_running=1)
    queue.handler()(lambda delivery: None)
    queue.send("first")
    worker = rowq.Worker(broker, lease=2).start()
    try:
        assert has_stalled.wait(30)
        with rowq.connect(url) as other:
            assert [one.payload for one in other.queue("jobs").receive(wait=30)] == ["first"]
    finally:
        may_go_on.set()
        worker.stop(grace=0)


@pytest.mark.slow
@pytest.mark.databases("postgresql")
def test_the_supervisor_replaces_a_process_whose_loop_has_stopped(url, queue, tmp_path):
    ticket = queue.send(1)
    (tmp_path / "app.py").write_text(HANGS_ONCE)
    arguments = ["worker", "app:broker", "--url", url, "--lease", "1", "--until-empty"]
    command = [sys.executable, "-c", IMPATIENT_SUPERVISOR, *arguments]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert "makes no progress" in ended.stderr
    assert ticket.wait(timeout=1) == "ran"


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_a_timeout_that_is_no_length_of_time_is_refused(monkeypatch, text):
    monkeypatch.setenv("ROWQ_DATABASE_TIMEOUT", text)
    with pytest.raises(rowq.InvalidInput, match="ROWQ_DATABASE_TIMEOUT"):
        rowq.connect("postgresql://user@127.0.0.1/app")
