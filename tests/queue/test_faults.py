"""Broken connections, poolers, restarts and forks."""

import asyncio
import contextlib
import multiprocessing

import pytest
import sqlalchemy as sa

import rowq
from rowq.client.broker import database_of
from rowq.client.queue import address_of
from tests.support import servers as test_servers
from tests.support.databases import answers, plain_engine
from tests.support.staging import SERVERS, in_thread, payloads, rows, take_all, together
from tests.support.waiting import wait_until


@pytest.fixture
def proxied_broker(proxy):
    with rowq.connect(proxy.url) as broker:
        yield broker


@pytest.fixture
def proxied(proxied_broker):
    return proxied_broker.queue("jobs")


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("cut", ["cut_before_commit", "cut_after_commit"])
class TestACutAroundCommit:
    def test_a_send_says_it_is_in_doubt_and_is_safe_to_repeat_with_a_key(self, proxy, proxied, cut):
        getattr(proxy, cut)()
        with pytest.raises(rowq.CommitInDoubt, match="safe to repeat"):
            proxied.send(1, key="k")
        assert proxied.send(1, key="k").is_new == (cut == "cut_before_commit")
        assert take_all(proxied) == [1]

    @pytest.mark.parametrize("history", [True, False])
    def test_an_ack_finds_out_and_reports_no_lost_lease(self, proxy, proxied, cut, history):
        proxied.configure(history=history)
        proxied.send(1)
        [delivery] = proxied.receive()
        getattr(proxy, cut)()
        delivery.ack()
        assert (proxy.commits_cut, proxied.find("all").count()) == (1, history)

    def test_a_receive_leaves_no_message_with_nobody(self, proxy, proxied, cut):
        proxied.send_many([1, 2])
        getattr(proxy, cut)()
        assert [(d.payload, d.attempts) for d in proxied.receive()] == [(1, 1)]
        assert (proxy.commits_cut, proxied.stats().ready) == (1, 1)


@pytest.mark.databases(*SERVERS)
def test_a_connection_dropped_while_idle_is_replaced_unnoticed(url, database, servers, queue):
    queue.send(1)
    [connection] = address_of(queue).database.pool.engine.pool._pool.queue
    servers[database].end_connections(url)
    wait_until(connection.info["rowq"].hung_up)
    queue.send(2)
    assert take_all(queue) == [1, 2]


@pytest.mark.databases(*SERVERS)
def test_an_unreachable_database_is_tried_with_backoff_and_named_as_such(proxy, proxied):
    proxy.refusing = True
    with pytest.raises(rowq.DatabaseUnavailable):
        proxied.send(1)
    assert 1 < proxy.refused < 100
    proxy.refusing = False
    assert proxied.find().count() == 0


@pytest.mark.databases(*SERVERS)
def test_a_worker_outlives_an_outage_and_acks_afterwards(
    proxy, proxied_broker, proxied, queue, caplog
):
    runs = []

    @proxied.handler
    def handle(delivery):
        runs.append(delivery.payload)
        if delivery.payload == 1:
            proxy.refusing = True
            proxy.cut_all()

    first = queue.send(1)
    with rowq.Worker(proxied_broker):
        wait_until(lambda: "will try again" in caplog.text)
        proxy.refusing = False
        first.wait(60)
        queue.send(2).wait(60)
    assert runs == [1, 2]


@pytest.mark.slow
@pytest.mark.databases(*SERVERS)
def test_a_worker_and_its_messages_outlive_a_crash_and_a_restart_of_the_database(database):
    with (
        test_servers.SERVERS[database](durable=True) as server,
        rowq.connect(url := server.create_database()) as broker,
    ):
        broker.migrate()
        queue = broker.queue("jobs")
        queue.handler(lambda delivery: delivery.payload)
        waiting = queue.send("from before", delay=3600)
        with rowq.Worker(broker):
            server.kill()
            assert not answers(url)
            server.start()
            server.restart()
            queue.find().reschedule()
            assert waiting.wait(60) == "from before"
    assert not server.folder.exists()


@pytest.mark.databases("postgresql")
def test_a_waiter_listens_again_after_its_connection_is_cut(proxy, queue, engine):
    def listeners():
        with engine.connect() as conn:
            return set(
                conn.exec_driver_sql(
                    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
                    "AND query LIKE 'INSERT INTO rowq_waiters%%'"
                ).scalars()
            )

    with rowq.connect(proxy.url, poll_interval=600) as broker:
        waiting = in_thread(broker.queue("jobs").receive, wait=600)
        before = wait_until(listeners)
        proxy.cut_all()
        wait_until(lambda: listeners() - before)
        queue.send(1)
        assert payloads(waiting.result(30)) == [1]


def session_states(pooled_url):
    """What each of a pooler's connections keeps between transactions."""
    engine = plain_engine(pooled_url, poolclass=sa.NullPool)
    backends = (
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND backend_type = 'client backend'"
    )
    state = (
        "SELECT current_setting('enable_seqscan'), "
        "current_setting('idle_in_transaction_session_timeout'), "
        "(SELECT count(*) FROM pg_prepared_statements), "
        "(SELECT count(*) FROM pg_listening_channels()), "
        "(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"
    )
    with contextlib.ExitStack() as stack:  # Each open transaction keeps another of them.
        conns = [stack.enter_context(engine.connect()) for _ in range(rows(engine, backends)[0][0])]
        return {tuple(conn.exec_driver_sql(state).one()) for conn in conns}


@pytest.mark.databases("postgresql")
def test_everything_works_behind_pgbouncer_in_transaction_mode(empty_url, servers):
    with (
        test_servers.PgBouncer(servers["postgresql"]) as pooler,
        rowq.connect(pooler.url_for(empty_url)) as broker,
    ):
        broker.migrate()
        queue = broker.queue("jobs")

        @queue.handler(guarantee="exactly_once")
        def double(delivery):
            return delivery.conn.exec_driver_sql("SELECT 2 * %s", (delivery.payload,)).scalar()

        with rowq.Worker(broker):
            doubled = together(
                lambda n: [queue.send(n, key=f"{n} {i}").wait(60) for i in range(8)], 4
            )
        assert session_states(pooler.url_for(empty_url)) == {("on", "0", 0, 0, 0)}
    assert doubled == [[2 * n] * 8 for n in range(4)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_opens_its_own_connections_and_leaves_the_parents_alone(
    broker, queue, engine
):
    def child():
        asyncio.run(queue.aio.send("child"))
        broker.close()

    asyncio.run(queue.aio.send("before"))
    process = multiprocessing.get_context("fork").Process(target=child)
    with engine.connect():
        pooled = list(database_of(broker).pool.engine.pool._pool.queue)
        process.start()
        process.join(60)
    assert process.exitcode == 0
    assert not any(one.info["rowq"].hung_up() for one in pooled if "rowq" in one.info)
    queue.send("after")
    assert take_all(queue) == ["before", "child", "after"]


def test_a_cancelled_receive_gives_back_what_it_had_claimed(queue):
    async def cancel_mid_claim():
        receiving = asyncio.create_task(queue.aio.receive(lease=3600))
        await asyncio.sleep(0)
        wait_until(lambda: queue.stats().running)  # Blocks the loop, so the task cannot go on.
        receiving.cancel()
        await asyncio.wait([receiving])

    queue.send(1)
    asyncio.run(cancel_mid_claim())
    assert [delivery.attempts for delivery in queue.receive(wait=30)] == [1]


@pytest.mark.databases("sqlite")
def test_a_send_outwaits_sqlites_busy_timeout(url, engine, caplog):
    caplog.set_level("DEBUG", "rowq")
    with rowq.connect(f"{url}?timeout=0.01") as broker, engine.connect() as writer:
        writer.exec_driver_sql("BEGIN IMMEDIATE")
        sending = in_thread(broker.queue("jobs").send, 1)
        wait_until(lambda: "database is locked" in caplog.text)
        writer.commit()
        assert sending.result(25).is_new
