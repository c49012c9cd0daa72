from contextlib import suppress

import pytest

import rowq
from tests.support.recording import recording
from tests.support.staging import (
    SERVERS,
    ack_all,
    in_thread,
    lapse,
    open_transaction,
    payloads,
    rows,
    take_all,
    together,
    wait_for_lock_waiters,
)
from tests.support.waiting import wait_until


def test_a_key_is_unique_among_live_messages_of_one_kind_and_queue(broker, queue):
    first = queue.send(1, key="k")
    twin = queue.send(2, key="k")
    assert (twin.id, twin.is_new) == (first.id, False)
    assert queue.send(3, key="k", kind="other").is_new
    assert broker.queue("other").send(4, key="k").is_new
    assert take_all(queue) == [1, 3]
    assert queue.send(5, key="k").is_new


def test_keys_that_differ_by_case_accent_or_trailing_space_are_different(queue):
    keys = ["a", "A", "á", "a ", "😀", "😁", "é" * 127]
    assert queue.send_many(rowq.Draft(key, key=key) for key in keys * 2) == len(keys)
    assert [payloads(queue.find(key=key)) for key in keys] == [[key] for key in keys]


def test_the_key_is_held_through_retries(queue):
    queue.send(1, key="k")
    queue.receive()[0].retry(delay=60)
    assert not queue.send(2, key="k").is_new


def test_replace_changes_a_waiting_message_in_place(queue):
    first = queue.send(1, key="k", delay=3600)
    second = queue.send(2, key="k", on_duplicate="replace", priority=5)
    assert (second.id, second.is_new) == (first.id, False)
    assert [(d.payload, d.priority) for d in queue.receive()] == [(2, 5)]


def test_a_replace_keeps_the_group_of_a_twin_in_the_same_batch(queue):
    replacement = rowq.Draft(2, key="k", group="h", on_duplicate="replace")
    assert queue.send_many([rowq.Draft(1, key="k", group="g"), replacement]) == 1
    assert [(message.payload, message.group) for message in queue.find()] == [(2, "g")]


def test_replacing_a_running_message_queues_the_newest_behind_it(queue):
    queue.send(1, key="k")
    [running] = queue.receive()
    behind = queue.send(2, key="k", on_duplicate="replace")
    assert queue.send(3, key="k", on_duplicate="replace").id == behind.id != running.id
    assert (queue.receive(), behind.get().state) == ([], "blocked")
    running.ack()
    assert not queue.send(4, key="k").is_new
    assert take_all(queue) == [3]
    assert queue.send(5, key="k").is_new


def test_a_late_ack_cannot_erase_a_replace(queue):
    queue.send(1, key="k")
    [late] = queue.receive()
    lapse(late)
    queue.send(2, key="k", on_duplicate="replace")
    with pytest.raises(rowq.LeaseLost):
        late.ack()
    assert take_all(queue) == [2]


def test_dedupe_window_keeps_the_key_after_its_message_ends(broker, queue, engine):
    queue.configure(dedupe_window=3600, history=False)
    first = queue.send(1, key="k")
    take_all(queue)
    assert queue.send(2, key="k").id == first.id
    queue.configure(dedupe_window=0.05)
    queue.send(3, key="brief")
    take_all(queue)
    wait_until(lambda: broker.upkeep() or rows(engine, "SELECT 1 FROM rowq_keys") == [(1,)])
    assert queue.send(4, key="brief").is_new


def test_deleting_an_ended_message_frees_the_key_that_is_kept_for_it(queue, engine):
    queue.configure(dedupe_window=3600)
    older = queue.send(1, key="k")
    take_all(queue)
    newer = queue.send(2, key="k", on_duplicate="replace")
    take_all(queue)
    assert queue.find("done", id=older.id).delete().changed == 1
    assert queue.send(3, key="k").id == newer.id
    assert queue.find("done").delete().changed == 1
    assert rows(engine, "SELECT 1 FROM rowq_keys") == []


def test_a_key_whose_message_plain_sql_deleted_is_free(broker, queue, engine):
    queue.send_many([rowq.Draft(1, key="k"), rowq.Draft(1, key="swept")])
    rows(engine, "DELETE FROM rowq_messages")
    assert queue.send(2, key="k").is_new
    broker.upkeep()
    assert rows(engine, "SELECT dedupe_key FROM rowq_keys") == [("k",)]


def test_racing_senders_in_opposite_orders_make_one_message_a_key(queue):
    drafts = [rowq.Draft(n, key=str(n)) for n in range(40)]
    new = together(lambda index: queue.send_many(drafts[:: 1 if index % 2 else -1]), 6)
    assert sum(new) == queue.find().count() == 40


@pytest.mark.databases(*SERVERS)
class TestBesideAnOpenTransaction:
    def test_if_the_first_sender_rolls_back_the_others_make_the_message(self, queue, engine):
        with open_transaction(engine) as first:
            queue.send("first", key="k", conn=first)
            others = [in_thread(queue.send, "other", key="k") for _ in range(2)]
            wait_for_lock_waiters(engine, 2)
        assert sorted(other.result(60).is_new for other in others) == [False, True]
        assert take_all(queue) == ["other"]

    def test_three_callers_on_one_key_make_one_message_when_the_first_rolls_back(
        self, queue, engine
    ):
        def send():
            with suppress(rowq.TransactionAborted), engine.begin() as conn:
                return queue.send("other", key="k", conn=conn).is_new

        with open_transaction(engine) as first:
            queue.send("first", key="k", conn=first)
            others = [in_thread(send) for _ in range(2)]
            wait_for_lock_waiters(engine, 2)
        assert [other.result(60) for other in others].count(True) == 1
        assert take_all(queue) == ["other"]

    def test_a_duplicate_whose_twin_ends_while_it_waits_is_sent_after_all(self, queue, engine):
        queue.send("twin", key="k")
        [twin] = queue.receive()
        with open_transaction(engine) as conn:
            twin.ack(conn=conn)
            duplicate = in_thread(queue.send, "duplicate", key="k")
            wait_for_lock_waiters(engine)
            conn.commit()
        assert duplicate.result(60).is_new
        assert take_all(queue) == ["duplicate"]

    def test_a_twin_does_not_run_before_the_duplicates_sender_commits(self, queue, engine):
        queue.send("twin", key="k")
        with open_transaction(engine) as conn:
            assert not queue.send("duplicate", key="k", conn=conn).is_new
            assert queue.receive() == []
            conn.commit()
        assert take_all(queue) == ["twin"]

    def test_a_duplicate_blocks_no_other_send_or_ack(self, queue, engine):
        queue.send_many(rowq.Draft(key, key=key) for key in "ac")
        queue.send("twin", key="b", delay=3600)
        with open_transaction(engine) as conn:
            queue.send("duplicate", key="b", conn=conn)
            queue.send("uncommitted", conn=conn)

            def others():
                queue.send_many(["plain", rowq.Draft("bb", key="bb"), rowq.Draft("ab", key="ab")])
                return take_all(queue)

            assert in_thread(others).result(20) == ["a", "c", "plain", "bb", "ab"]

    def test_an_ack_waits_for_the_duplicates_sender_and_then_goes_through(self, queue, engine):
        queue.send(1, key="k")
        [delivery] = queue.receive()
        with open_transaction(engine) as conn:
            queue.send(2, key="k", conn=conn)
            acking = in_thread(delivery.ack)
            conn.commit()
        acking.result(30)
        assert queue.find("all").count_by("state") == {"done": 1}

    @pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
    def test_a_twin_claimed_or_renewed_since_the_snapshot_is_no_error(
        self, queue, engine, isolation
    ):
        first = queue.send(1, key="k")
        with open_transaction(engine, isolation_level=isolation) as conn:
            conn.exec_driver_sql("SELECT count(*) FROM rowq_schema")
            queue.receive()[0].renew(60)
            assert queue.send(2, key="k", conn=conn).id == first.id
            conn.commit()

    def test_a_deadlock_between_callers_aborts_one_and_says_so(self, queue, engine):
        def send(conn, key):
            try:
                queue.send(key, key=key, conn=conn)
            except rowq.TransactionAborted:
                conn.rollback()
                return "aborted"
            conn.commit()
            return "sent"

        with open_transaction(engine) as one, open_transaction(engine) as two:
            queue.send("a", key="a", conn=one)
            queue.send("b", key="b", conn=two)
            sends = [in_thread(send, one, "b"), in_thread(send, two, "a")]
            assert sorted(future.result(60) for future in sends) == ["aborted", "sent"]
        assert sorted(take_all(queue)) == ["a", "b"]

    def test_a_late_ack_on_a_connection_blocks_no_sender(self, queue, engine):
        queue.send(1)
        [late] = queue.receive()
        lapse(late)
        take_all(queue)
        with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
            with pytest.raises(rowq.LeaseLost):
                late.ack(conn=conn)
            assert in_thread(queue.send, 2).result(20).is_new


def test_one_ack_frees_a_key_or_remembers_it_as_its_own_queue_says(broker):
    forgetful, mindful = broker.queue("forgetful"), broker.queue("mindful")
    mindful.configure(dedupe_window=60)
    sent = [queue.send(1, key="k") for queue in (forgetful, mindful)]
    for queue in (forgetful, mindful):
        queue.handler(lambda delivery: None)
    rowq.Worker(broker).run(until_empty=True)
    assert forgetful.send(2, key="k").id != sent[0].id
    assert mindful.send(2, key="k").id == sent[1].id


def test_acks_of_keys_and_groups_take_no_more_statements_for_more_messages(url):
    def statements_for(count):
        queue.send_many(rowq.Draft(n, key=str(n), group=f"g{n % count}") for n in range(2 * count))
        heads = queue.receive(1000)
        with recording() as statements:
            ack_all(heads)
        assert take_all(queue) == list(range(count, 2 * count))
        return len(statements)

    with rowq.connect(url, notify=False) as broker:  # Whether a NOTIFY follows depends on the time.
        queue = broker.queue("jobs")
        assert statements_for(2) >= statements_for(40)
