import itertools

import pytest

import rowq
from tests.support.staging import (
    SERVERS,
    in_thread,
    lapse,
    open_transaction,
    payloads,
    rows,
    take_all,
    together,
)
from tests.support.waiting import wait_until


def test_a_group_runs_one_at_a_time_in_send_order_through_retries(queue):
    for payload, priority in (("a1", 0), ("b1", 0), ("a2", 9), ("a3", 0)):
        queue.send(payload, group=payload[0], priority=priority)
    a1, b1 = queue.receive(10)
    assert (a1.payload, b1.payload, queue.stats().blocked) == ("a1", "b1", 2)
    a1.retry(delay=3600)
    assert queue.receive(10) == []
    queue.find("retrying").reschedule()
    assert take_all(queue) == ["a1"]
    [a2] = queue.receive(10)
    a2.fail("a dead message frees its group")
    assert take_all(queue) == ["a3"]


@pytest.mark.parametrize("edit", ["cancel", "delete"])
def test_ending_a_head_that_was_never_claimed_frees_its_followers(queue, edit):
    queue.send_many(rowq.Draft({"n": n}, group="g") for n in range(3))
    getattr(queue.find(where={"n": 0}), edit)()
    assert [take_all(queue) for _ in range(3)] == [[{"n": 1}], [{"n": 2}], []]


def test_a_finished_group_leaves_no_row_behind(queue, engine):
    queue.send(1, group="g")
    take_all(queue)
    queue.receive()
    assert rows(engine, "SELECT * FROM rowq_groups") == []


@pytest.mark.parametrize(
    "sql", ["DELETE FROM rowq_messages", "UPDATE rowq_messages SET queue = 'other'"]
)
def test_upkeep_frees_a_group_whose_head_has_gone_unnoticed(broker, queue, engine, sql):
    queue.send_many(rowq.Draft(n, group="g") for n in range(2))
    rows(engine, f"{sql} WHERE id = :id", id=queue.receive()[0].id)
    broker.upkeep()
    assert take_all(queue) == [1]


@pytest.mark.parametrize("sent_by", ["rowq", "sql"])
def test_a_huge_group_is_out_of_the_claims_way_and_others_flow(queue, engine, sent_by):
    if sent_by == "rowq":
        queue.send_many(rowq.Draft(n, group="huge") for n in range(3000))
    else:
        values = ", ".join(f"('jobs', '{n}', 'huge')" for n in range(3000))
        rows(engine, f"INSERT INTO rowq_messages (queue, payload, group_key) VALUES {values}")
    queue.send("other", group="small")
    assert payloads(queue.receive() + queue.receive()) == [0, "other"]
    assert rows(engine, "SELECT count(*) FROM rowq_messages WHERE due_at IS NOT NULL") == [(2,)]


@pytest.mark.databases(*SERVERS)
class TestGroupsBesideAnOpenTransaction:
    def test_a_follower_that_commits_after_its_head_ended_still_runs(self, queue, engine):
        queue.send("head", group="g")
        with open_transaction(engine) as conn:
            queue.send("follower", group="g", conn=conn)
            assert take_all(queue) == ["head"]
            assert queue.receive() == []
            conn.commit()
        assert take_all(queue) == ["follower"]

    def test_a_lower_id_that_commits_late_waits_for_the_running_head(self, queue, engine):
        with open_transaction(engine) as conn:
            queue.send("late", group="g", conn=conn)
            queue.send("head", group="g")
            [head] = queue.receive()
            conn.commit()
        assert queue.receive() == []
        head.ack()
        assert take_all(queue) == ["late"]

    def test_an_ack_from_an_old_snapshot_frees_followers_that_it_cannot_see(self, queue, engine):
        queue.send("head", group="g")
        [head] = queue.receive()
        with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
            conn.exec_driver_sql("SELECT count(*) FROM rowq_messages")
            queue.send("follower", group="g")
            assert queue.receive() == []
            head.ack(conn=conn)
            queue.send_many([rowq.Draft("third", group="g"), "other"])
            assert in_thread(take_all, queue).result(20) == ["other"]
            conn.commit()
        assert [take_all(queue), take_all(queue)] == [["follower"], ["third"]]


def test_racing_claims_never_run_two_of_a_group(queue):
    for n in range(60):
        queue.send(n, group=str(n % 3))
    log = []

    def consume(_):
        while len(log) < 120:
            for delivery in queue.receive(2, wait=0.05):
                log.append((delivery.group, "start", delivery.payload))
                log.append((delivery.group, "end", delivery.payload))
                delivery.ack()

    together(consume, 5)
    for group in range(3):
        events = [entry[1:] for entry in log if entry[0] == str(group)]
        assert events == [
            (e, n) for n, e in itertools.product(range(group, 60, 3), ("start", "end"))
        ]


def test_of_racing_claims_only_one_wins_the_last_slot(queue):
    queue.send_many(range(20))
    [running] = queue.receive()
    queue.configure(max_running=2)
    assert sum(map(len, together(lambda _: queue.receive(5), 6))) == 1
    running.ack()
    assert len(queue.receive(5)) == 1


def test_an_expired_lease_holds_no_slot_and_cannot_be_renewed(queue):
    queue.configure(max_running=1)
    queue.send_many([1, 2])
    [dead_workers] = queue.receive()
    lapse(dead_workers)
    assert payloads(queue.receive(5)) == [2]
    with pytest.raises(rowq.LeaseLost):
        dead_workers.renew(60)


def test_a_lease_that_expired_before_the_limit_was_set_cannot_be_renewed_past_it(queue):
    queue.send(1)
    [frozen] = queue.receive()
    lapse(frozen)
    queue.configure(max_running=1)
    queue.send(2, priority=1)
    assert payloads(queue.receive(5)) == [2]
    with pytest.raises(rowq.LeaseLost):
        frozen.renew(60)


def test_no_span_of_the_rates_length_holds_more_than_its_limit(queue):
    queue.configure(rate=rowq.Rate(3, per=0.3))
    queue.send_many(range(9))
    starts = []
    wait_until(
        lambda: (
            starts.extend(d.last_attempt_at for d in queue.receive(2, wait=5)) or len(starts) == 9
        )
    )
    assert min((b - a).total_seconds() for a, b in zip(starts, starts[3:], strict=False)) >= 0.299


def test_a_paused_queue_takes_sends_and_gives_nothing(queue):
    queue.pause()
    queue.send(1)
    assert (queue.receive(), queue.take("ann"), queue.stats().paused) == ([], None, True)
    queue.resume()
    assert take_all(queue) == [1]


def test_configure_changes_only_what_is_named(queue):
    queue.configure(max_attempts=3, rate=rowq.Rate(5, per=60))
    queue.configure(retention=None)
    assert queue.settings() == rowq.Settings(max_attempts=3, rate=rowq.Rate(5, 60), retention=None)
    for bad in ({"max_running": 0}, {"dead_letter": "jobs"}, {"rate": 5}, {"colour": 1}):
        with pytest.raises(rowq.InvalidInput):
            queue.configure(**bad)


def in_one_group(queue):
    queue.send_many(rowq.Draft(n, group="g") for n in range(3))
    return [message.id for message in queue.find()]


def test_a_next_message_that_is_held_still_keeps_its_turn(queue):
    _, second, _ = in_one_group(queue)
    queue.find(id=second).hold()
    assert take_all(queue) == [0]
    assert queue.receive() == []
    queue.find(id=second).resume()
    assert [take_all(queue), take_all(queue)] == [[1], [2]]


@pytest.mark.databases(*SERVERS)
def test_a_next_message_that_is_locked_at_the_ack_runs_once_it_is_free(queue, engine):
    _, second, _ = in_one_group(queue)
    [head] = queue.receive()
    with open_transaction(engine) as conn:
        conn.exec_driver_sql(f"SELECT id FROM rowq_messages WHERE id = {second} FOR UPDATE")
        head.ack()
        assert queue.receive() == []
    assert payloads(queue.receive(5)) == [1]


def test_a_long_send_leaves_only_each_groups_first_message_for_claims_to_meet(queue, engine):
    queue.send_many(rowq.Draft(n, group=f"g{n % 10}") for n in range(2_100))
    assert rows(engine, "SELECT count(*) FROM rowq_messages WHERE holder IS NULL") == [(10,)]
    assert take_all(queue) == list(range(10))
