"""The traps of MySQL and MariaDB. Triggers make the server fail, or pause, inside a statement."""

from datetime import UTC, datetime, timedelta

import pytest

import rowq
import rowq.testing
from rowq.client.broker import database_of
from tests.support.databases import autocommit
from tests.support.staging import (
    in_thread,
    lapse,
    open_transaction,
    payloads,
    rows,
    take_all,
    wait_for_lock_waiters,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("mysql", "mariadb")

DROP_TRIGGER = "DROP TRIGGER IF EXISTS staged"


@pytest.fixture
def trigger(engine):
    yield lambda event, body: rows(engine, f"CREATE TRIGGER staged {event} FOR EACH ROW {body}")
    rows(engine, DROP_TRIGGER)


@pytest.mark.parametrize("pool", ["rowq's", "the application's"])
def test_a_claim_under_way_locks_no_gap_that_a_send_needs(url, queue, engine, trigger, pool):
    lock = "CONCAT(DATABASE(), '.pause')"
    paused = (
        "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock' AND db = DATABASE()"
    )
    queue.send(1)
    trigger("BEFORE UPDATE ON rowq_messages", f"SET @x = GET_LOCK({lock}, 60)")
    with rowq.connect(url if pool == "rowq's" else engine) as claimer:
        with autocommit(url) as pauser:
            pauser.exec_driver_sql(f"SELECT GET_LOCK({lock}, 0)")
            claim = in_thread(claimer.queue("jobs").receive, 10)
            wait_until(lambda: rows(engine, paused))
            assert in_thread(queue.send, 2).result(20).is_new
        assert payloads(claim.result(60))[0] == 1


@pytest.mark.parametrize("code", [1020, 1205, 1213])
def test_a_conflict_is_retried_on_rowqs_connection_and_never_on_a_callers(
    queue, engine, trigger, caplog, code
):
    caplog.set_level("DEBUG", "rowq")
    trigger("BEFORE INSERT ON rowq_messages", f"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {code}")
    with pytest.raises(rowq.TransactionAborted), engine.begin() as conn:
        queue.send("the caller's", conn=conn)
    sending = in_thread(queue.send, "rowq's", key="k")
    wait_until(lambda: str(code) in caplog.text or sending.done())
    rows(engine, DROP_TRIGGER)
    assert sending.result(60).is_new
    assert take_all(queue) == ["rowq's"]


@pytest.mark.parametrize("table", ["rowq_keys", "rowq_messages"])
def test_a_keyed_send_swallows_no_error_but_a_duplicate(queue, engine, trigger, table):
    trigger(f"BEFORE INSERT ON {table}", "SET NEW.queue = NULL")
    with pytest.raises(rowq.DatabaseError, match="cannot be null"):
        queue.send(1, key="k")
    assert rows(engine, "SELECT 1 FROM rowq_keys UNION SELECT 1 FROM rowq_messages") == []


def test_a_large_claim_waits_for_no_open_send_and_leases_only_its_own(queue, engine):
    queue.send_many(range(40))
    with engine.begin() as conn:
        queue.send("open", conn=conn)
        queue.send("later", delay=600)
        queue.send_many(range(40, 80))
        claimed = in_thread(queue.receive, 100, lease=600).result(20)
    assert payloads(claimed) == list(range(80))
    assert (queue.stats().running, take_all(queue)) == (80, ["open"])


def test_an_open_receive_that_makes_a_limits_row_blocks_no_other_queues_claim(broker, engine):
    first, second = broker.queue("first"), broker.queue("second")
    for queue in (first, second):
        queue.configure(rate=rowq.Rate(10, per=1))
        queue.send(queue.name)
    with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
        with database_of(broker).joining(conn):  # As inside Django's atomic().
            assert payloads(first.receive()) == ["first"]
        assert payloads(in_thread(second.receive).result(20)) == ["second"]


@pytest.mark.parametrize("edit", ["requeue", "cancel", "delete"])
def test_an_open_edit_of_a_grouped_dead_letter_blocks_no_claim_in_another_group(
    broker, queue, engine, edit
):
    queue.configure(dead_letter="failed")
    letter = queue.send("bad", group="a")
    queue.receive()[0].fail("no")
    failed = broker.queue("failed")
    failed.send("next", group="a")
    failed.send("other", group="b")
    with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
        assert getattr(failed.find(id=letter.id), edit)(conn=conn).changed == 1
        assert in_thread(take_all, failed).result(20) == ["other"]
        conn.commit()
    assert take_all(failed) == ["next"]


def test_an_edit_skips_a_dead_letter_whose_group_an_open_edit_has(broker, queue, engine):
    queue.configure(dead_letter="failed")
    for n in range(2):
        queue.send({"n": n}, group="a")
        queue.receive()[0].fail("no")
    first, second = (broker.queue("failed").find(where={"n": n}) for n in range(2))
    with open_transaction(engine) as one, open_transaction(engine) as other:
        assert first.cancel(conn=one).changed == 1
        assert in_thread(second.cancel, conn=other).result(20).skipped == 1


@pytest.mark.parametrize("was_moved", [False, True])
def test_a_move_frees_a_group_that_was_first_claimed_after_the_callers_snapshot(
    broker, queue, engine, was_moved
):
    sent = broker.queue("before" if was_moved else "jobs").send("head", group="g")
    broker.queue("before").find().move("jobs")
    queue.send("next", group="g")
    with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
        conn.exec_driver_sql("SELECT count(*) FROM rowq_messages")
        queue.receive(2)[0].release()
        assert queue.find(id=sent.id).move("other", conn=conn).changed == 1
        conn.commit()
    assert take_all(queue) == ["next"]


def test_a_cancel_frees_a_group_whose_head_was_assigned_after_the_callers_snapshot(
    broker, queue, engine
):
    broker.queue("before").configure(dead_letter="jobs")
    letter = broker.queue("before").send("head", group="g")
    broker.queue("before").receive()[0].fail("no")
    queue.send("next", group="g")
    with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
        conn.exec_driver_sql("SELECT count(*) FROM rowq_messages")
        assert queue.find(id=letter.id).assign("ann").changed == 1
        assert queue.find(id=letter.id).cancel(conn=conn).changed == 1
        conn.commit()
    assert take_all(queue) == ["next"]


def test_an_edit_does_not_wait_for_its_groups_oldest_message(queue, engine):
    queue.send_many(rowq.Draft({"n": n}, group="g") for n in range(3))
    with open_transaction(engine) as one, open_transaction(engine) as other:
        assert queue.find(where={"n": 0}).prioritize(1, conn=one).changed == 1
        assert in_thread(queue.find(where={"n": 1}).cancel, conn=other).result(20).changed == 1
        one.commit()
        other.commit()
    assert take_all(queue) == [{"n": 0}]


def test_open_sends_that_a_claim_has_passed_block_nobody_when_their_page_splits(queue, engine):
    start = datetime(2020, 1, 1, tzinfo=UTC)
    drafts = [rowq.Draft(n, at=start + timedelta(seconds=n)) for n in range(300)]
    queue.send("committed", delay=600)
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as conn:
        queue.send_many(drafts, conn=conn)
        assert queue.receive() == []
        for _ in range(3):  # In the index of due times these fall between the open ones.
            in_thread(queue.send_many, drafts).result(20)
        assert len(in_thread(queue.receive, 1_000).result(20)) == 900


@pytest.mark.parametrize("kind", [None, "hook"])
def test_a_claim_leaves_alone_what_another_has_parked_since_it_looked(broker, queue, engine, kind):
    for n in range(20):  # send_many would park them itself.
        queue.send(n, kind=kind, tenant="acme")
    ran = []
    queue.handler(**{"kind": kind} if kind else {})(lambda delivery: ran.append(delivery.payload))
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as conn:
        conn.exec_driver_sql("SELECT 1 FROM rowq_messages")  # Its scans see them all as due.
        ran += payloads(queue.receive())
        rowq.testing.drain(broker, conn=conn)
        conn.commit()
    assert sorted(ran + take_all(queue)) == list(range(20))


@pytest.mark.parametrize("limit", [9, 100])  # A large claim reads its rows in another way.
def test_text_that_is_sent_in_bulk_arrives_as_it_was(queue, limit):
    texts = ["it's \\' %s {0} \\", "é😀 \u2028", "X'00'", '["a", 1]', "null", "12", "\\u0041"]
    queue.send_many(rowq.Draft(text, kind=text, group=text, headers={"h": text}) for text in texts)
    got = [(one.payload, one.kind, one.group, one.headers["h"]) for one in queue.receive(limit)]
    assert got == [(text,) * 4 for text in texts]


def test_a_large_claim_keeps_control_characters(queue, engine):
    kind = "\0\x01\t\n\x1f\x7f"
    rows(engine, "INSERT INTO rowq_messages (queue, payload, kind) VALUES ('jobs', 1, :k)", k=kind)
    assert [one.kind for one in queue.receive(100)] == [kind]


@pytest.mark.parametrize("on_conn", [False, True])
def test_a_large_claim_and_its_acks_touch_no_row_beside_their_own(broker, queue, engine, on_conn):
    """Their ids are read as ranges, and another transaction has each row next to one."""
    other = broker.queue("other")
    for count in (1, 2, 70, 30):
        other.send("between")
        queue.send_many(range(count))
    other.send("last")
    with open_transaction(engine) as locker, open_transaction(engine) as conn:
        for (id_,) in rows(engine, "SELECT id FROM rowq_messages WHERE queue = 'other'"):
            locker.exec_driver_sql(f"SELECT 1 FROM rowq_messages WHERE id = {id_} FOR UPDATE")
        held = in_thread(queue.receive, 200).result(20)
        acking = in_thread(broker.ack_many, held, conn=conn if on_conn else None)
        assert acking.result(20) == [True] * 103
        in_thread(other.send, "meanwhile").result(20)
        conn.commit()
    assert rows(engine, "SELECT queue, attempts FROM rowq_messages") == [("other", 0)] * 6
    assert rows(engine, "SELECT queue, attempts FROM rowq_history") == [("jobs", 1)] * 103


def test_a_bulk_ack_that_waits_for_a_row_stops_no_other_queues_ack(broker, queue, engine):
    other = broker.queue("other")
    queue.send_many(range(60))
    other.send(1)
    held, [unrelated] = queue.receive(60, lease=600), other.receive(lease=600)
    with open_transaction(engine) as locker, open_transaction(engine) as conn:
        locker.exec_driver_sql(f"SELECT 1 FROM rowq_messages WHERE id = {held[-1].id} FOR UPDATE")
        bulk = in_thread(broker.ack_many, held, conn=conn)
        wait_for_lock_waiters(engine)
        in_thread(unrelated.ack).result(20)
        locker.rollback()
        assert all(bulk.result(20))


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("lost", [None, 0, 5])
def test_a_bulk_ack_stores_each_message_once(broker, queue, engine, history, lost):
    queue.configure(history=history)
    broker.queue("other").configure(history=not history)
    queue.send_many(range(60))
    held = queue.receive(60, lease=600)
    if lost is not None:
        lapse(held[lost])
        assert len(queue.receive(lease=600)) == 1
    assert broker.ack_many(held) == [n != lost for n in range(60)]
    kept = [(one.id,) for n, one in enumerate(held) if history and n != lost]
    assert rows(engine, "SELECT id FROM rowq_history ORDER BY id") == kept


def test_a_filtered_claim_that_passes_locked_rows_locks_only_what_it_takes(
    url, queue, engine, trigger
):
    lock = "CONCAT(DATABASE(), '.pause')"
    paused = (
        "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock' AND db = DATABASE()"
    )
    first = queue.send(0, kind="k", priority=1)
    queue.send_many(rowq.Draft(n, kind="k", priority=n % 2) for n in range(1, 5))
    pausing = f"SET @x = IF(NEW.payload = '1', GET_LOCK({lock}, 60), 0)"
    trigger("BEFORE UPDATE ON rowq_messages", pausing)
    with engine.begin() as other, autocommit(url) as pauser:
        other.exec_driver_sql(f"SELECT 1 FROM rowq_messages WHERE id = {first.id} FOR UPDATE")
        pauser.exec_driver_sql(f"SELECT GET_LOCK({lock}, 0)")
        claim = in_thread(queue.receive, kind="k")
        wait_until(lambda: rows(engine, paused))
        assert payloads(queue.receive(9, kind="k")) == [3, 2, 4]
    assert payloads(claim.result(60)) == [1]
