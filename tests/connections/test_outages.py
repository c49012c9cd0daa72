"""A server that answers, but for a while turns work away."""

import threading

import pytest
import sqlalchemy as sa

import rowq
from rowq.worker import loop
from tests.support import outages
from tests.support.databases import autocommit, plain_engine
from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer
from tests.support.staging import SERVERS, rows
from tests.support.waiting import wait_until

RENEWED = "SELECT due_at FROM rowq_messages"


@pytest.fixture
def switchable_url(database, request):
    """On a server that may be made read-only."""
    if database == "postgresql":
        return request.getfixturevalue("empty_url")
    return request.getfixturevalue("own_servers")["mariadb"].create_database()


@pytest.mark.slow
@pytest.mark.databases("postgresql", "mariadb")
def test_an_ack_outlasts_a_read_only_spell(switchable_url, monkeypatch, caplog):
    monkeypatch.setattr(loop, "_MOST_REFUSALS", 1)
    with rowq.connect(switchable_url) as owner:
        owner.migrate()
    has_started, may_end = threading.Event(), threading.Event()
    with (
        outages.ordinary_user(switchable_url) as user_url,
        rowq.connect(user_url, timeout=0.5) as broker,
    ):
        queue = broker.queue("jobs")
        queue.handler()(lambda delivery: has_started.set() or may_end.wait(60))
        ticket = queue.send(1)
        worker = rowq.Worker(broker).start()
        try:
            assert has_started.wait(30)
            with outages.read_only(switchable_url):
                with pytest.raises(rowq.DatabaseUnavailable, match=r"read.only"):
                    queue.send(2)
                may_end.set()
                wait_until(lambda: caplog.text.count("The worker will try again") >= 2)
            ticket.wait(timeout=20)
        finally:
            worker.stop(grace=0)
        assert ticket.get().attempts == 1


@pytest.mark.slow
@pytest.mark.databases(*SERVERS)
def test_at_the_connection_limit_leases_are_renewed_and_new_callers_meet_an_outage(url, engine):
    may_end, runs = threading.Event(), []
    with outages.ordinary_user(url) as user_url, rowq.connect(user_url) as broker:
        queue = broker.queue("jobs")
        queue.handler(kind="long")(lambda delivery: runs.append(1) or may_end.wait(60))
        worker = rowq.Worker(broker, lease=2).start()
        try:
            wait_until(broker.workers)
            with outages.connection_limit(url, user_url, 1):
                broker.close()  # The pool has no connection left to give to the heartbeat.
                with pytest.raises(rowq.DatabaseUnavailable, match="connections"):
                    rowq.connect(user_url, timeout=0.1).queues()
                rows(
                    engine,
                    "INSERT INTO rowq_messages (queue, kind, payload) VALUES ('jobs', 'long', '0')",
                )
                wait_until(lambda: runs)
                first = rows(engine, RENEWED)
                wait_until(lambda: rows(engine, RENEWED) != first)
                may_end.set()
                wait_until(lambda: not rows(engine, RENEWED))
        finally:
            may_end.set()
            worker.stop(grace=0)
    assert rows(engine, "SELECT attempts, crashes FROM rowq_history") == [(1, 0)]


@pytest.mark.databases("sqlite")
def test_a_full_file_is_an_outage(url):
    engine = plain_engine(url)
    sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA max_page_count = 1"))
    with (
        rowq.connect(engine, timeout=0.1) as broker,
        pytest.raises(rowq.DatabaseUnavailable, match="full"),
    ):
        broker.queue("jobs").send("x" * 500_000)


@pytest.mark.databases(*SERVERS)
def test_a_servers_full_disk_is_an_outage(empty_url, database):
    engine = plain_engine(empty_url, poolclass=sa.NullPool)
    with rowq.connect(empty_url, timeout=0.1) as broker:
        broker.migrate()
        trigger = "CREATE TRIGGER no_room BEFORE INSERT ON rowq_messages FOR EACH ROW"
        if database == "postgresql":
            raising = "BEGIN RAISE disk_full; END"
            rows(engine, f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS '{raising}'")
            rows(engine, f"{trigger} EXECUTE FUNCTION f()")
        else:
            rows(engine, f"{trigger} SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114")
        with pytest.raises(rowq.DatabaseUnavailable):
            broker.queue("jobs").send(1)


@pytest.mark.databases(*SERVERS)
def test_a_lost_commit_on_a_callers_autocommit_connection_is_in_doubt(url, queue):
    with Proxy(url) as proxy, autocommit(proxy.url) as conn:
        proxy.cut_after_commit()
        with pytest.raises(rowq.CommitInDoubt):
            queue.send(1, conn=conn)
        conn.invalidate()
    assert queue.find().count() == 1


@pytest.mark.databases("postgresql")
def test_a_send_that_pgbouncer_never_passed_on_is_not_in_doubt(url, queue, servers):
    limits = {"default_pool_size": 1, "query_wait_timeout": 1}
    with (
        PgBouncer(servers["postgresql"], **limits) as pooler,
        rowq.connect(pooled := pooler.url_for(url), timeout=10) as broker,
    ):
        broker.queue("jobs").send(1)
        with plain_engine(pooled, poolclass=sa.NullPool).begin() as other:
            other.exec_driver_sql("SELECT 1")  # It now has the pool's only server connection.
            with pytest.raises(rowq.DatabaseUnavailable, match="query_wait_timeout"):
                broker.queue("jobs").send(2)
    assert queue.find().count() == 1


@pytest.mark.databases("postgresql")
def test_a_pooler_that_takes_no_transactions_is_no_outage(url, servers):
    with (
        PgBouncer(servers["postgresql"], pool_mode="statement") as pooler,
        rowq.connect(pooler.url_for(url)) as broker,
        pytest.raises(rowq.DatabaseError, match="statement pooling") as raised,
    ):
        broker.queue("jobs").receive()
    assert type(raised.value) is rowq.DatabaseError


@pytest.mark.databases("mysql", "mariadb")
def test_a_blocked_account_a_busy_server_and_a_changed_table_are_outages(empty_url, database):
    engine = plain_engine(empty_url, poolclass=sa.NullPool)
    with rowq.connect(empty_url, timeout=0.1) as broker:
        broker.migrate()
        for code in {"mysql": (3955, 3168, 4081, 1412), "mariadb": (4150, 4060, 1412)}[database]:
            trigger = "CREATE TRIGGER refuse BEFORE INSERT ON rowq_queues FOR EACH ROW"
            rows(engine, f"{trigger} SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {code}")
            with pytest.raises(rowq.DatabaseUnavailable, match=str(code)):
                broker.queue("jobs").pause()
            rows(engine, "DROP TRIGGER refuse")
