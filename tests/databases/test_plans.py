"""The work of a claim and an ack does not grow with the queue, whatever the planner believes."""

import pytest

import rowq
from rowq.client.broker import backend_of
from rowq.model.claims import Claim
from tests.support.databases import autocommit, plain_engine
from tests.support.staging import open_transaction, rows
from tests.support.waiting import wait_until

BACKLOG = 20_000
ROWS_READ = (
    "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i "
    "WHERE i.relid = t.relid), n_tup_del FROM pg_stat_user_tables t WHERE relname = 'rowq_messages'"
)


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("batch", [1, 8, 50])
def test_a_burst_into_a_table_that_was_analysed_empty_is_never_scanned(empty_url, batch):
    def round_trip(queue):
        queue.send_many(rowq.Draft(n, key=str(n), group=f"g{n}", priority=1) for n in range(batch))
        for _ in range(3):
            broker.ack_many(queue.receive(batch))

    with rowq.connect(empty_url) as broker, autocommit(empty_url) as conn:
        broker.migrate()
        queue = broker.queue("jobs")
        conn.exec_driver_sql("ALTER TABLE rowq_messages SET (autovacuum_enabled = false)")
        queue.send_many(range(500))
        conn.exec_driver_sql("DELETE FROM rowq_messages")
        conn.exec_driver_sql("VACUUM ANALYZE")
        for _ in range(8):  # Enough for prepared statements to settle on a generic plan.
            round_trip(queue)
        queue.send_many(range(BACKLOG))
        round_trip(queue)
        engine = conn.engine
    # A backend reports its counts when it exits, at the latest.
    wait_until(lambda: rows(engine, ROWS_READ)[0][1] == 500 + 11 * batch)
    assert rows(engine, ROWS_READ)[0][0] < BACKLOG


@pytest.mark.databases("postgresql")
def test_nothing_is_scanned_in_large_tables_that_are_recorded_as_empty(empty_url):
    """Autovacuum records that if it meets a drained table during a bulk send."""
    with rowq.connect(empty_url) as broker, autocommit(empty_url) as conn:
        broker.migrate()
        queue, engine = broker.queue("jobs"), conn.engine
        conn.exec_driver_sql("ALTER TABLE rowq_messages SET (autovacuum_enabled = false)")
        queue.send_many(range(BACKLOG))
        conn.exec_driver_sql("ANALYZE rowq_messages")
        conn.exec_driver_sql("UPDATE pg_class SET reltuples = 0 WHERE relname ~ '^rowq_messages'")
        first = queue.send(0, priority=1)
        queue.send_many(rowq.Draft(n, key=str(n), group=f"g{n}", priority=1) for n in range(9))
        broker.queue("others").send_many(rowq.Draft(n, tenant=f"t{n % 3}") for n in range(30))
        assert queue.find(id=first.id).prioritize(2).changed == 1
        deliveries = queue.receive(100) + broker.queue("others").receive(20)
        for delivery in deliveries[:3]:
            delivery.renew(60)
        deliveries.pop().retry(60)
        with open_transaction(plain := plain_engine(empty_url)) as callers:
            broker.ack_many(deliveries[:40], callers)
            callers.commit()
        plain.dispose()
        broker.ack_many(deliveries[40:])
    wait_until(lambda: rows(engine, ROWS_READ)[0][1] == len(deliveries))
    assert rows(engine, ROWS_READ)[0][0] < BACKLOG / 2


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("is_recorded_as_empty", [True, False])
def test_an_edit_reads_a_queue_twice_whatever_is_recorded_of_it(empty_url, is_recorded_as_empty):
    """Once to list the messages, and once to lock them."""
    with rowq.connect(empty_url) as broker, autocommit(empty_url) as conn:
        broker.migrate()
        queue, engine = broker.queue("jobs"), conn.engine
        conn.exec_driver_sql("ALTER TABLE rowq_messages SET (autovacuum_enabled = false)")
        queue.send_many(range(BACKLOG - 1))
        last = queue.send("last")
        if is_recorded_as_empty:
            conn.exec_driver_sql("ANALYZE rowq_messages")
            conn.exec_driver_sql("UPDATE pg_class SET reltuples = 0 WHERE relname ~ '^rowq_mess'")
        assert queue.find(state="ready").resume().skipped == BACKLOG
        queue.find(id=last.id).delete()
    wait_until(lambda: rows(engine, ROWS_READ)[0][1] == 1)
    assert rows(engine, ROWS_READ)[0][0] < 3 * BACKLOG


@pytest.mark.databases("postgresql")
def test_rows_are_reached_by_their_whole_key_in_a_table_that_is_recorded_as_empty(empty_url):
    tenants, lanes_read = 1_000, ROWS_READ.replace("rowq_messages", "rowq_lanes")
    with rowq.connect(empty_url) as broker, autocommit(empty_url) as conn:
        broker.migrate()
        queue, engine = broker.queue("jobs"), conn.engine
        conn.exec_driver_sql("ALTER TABLE rowq_lanes SET (autovacuum_enabled = false)")
        for _ in range(2):
            queue.send_many(rowq.Draft(n, tenant=f"t{n % tenants}") for n in range(2 * tenants))
            assert len(queue.receive(tenants) + queue.receive(2 * tenants)) == 2 * tenants
            conn.exec_driver_sql("VACUUM ANALYZE rowq_lanes")
    wait_until(lambda: rows(engine, lanes_read)[0][1] == 2 * tenants)
    assert rows(engine, lanes_read)[0][0] < 100 * tenants


def test_a_claim_finds_the_next_due_time_among_all_priorities(broker, queue):
    for priority, delay in ((100, 50), (-100, 30), (0, 40), (5, 600)):
        queue.send(1, delay=delay, priority=priority)
    backend = backend_of(broker)
    backend.prepare("jobs", None)
    claim = Claim("jobs", 8, "worker", "w", 10**6, look_ahead=60)
    assert 0 < backend.exchange({}, claim, {})[1].next_due_in <= 30.001
