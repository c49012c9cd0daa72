"""A caller's open transaction holds up only the messages that it has touched."""

import pytest

import rowq
from tests.support.staging import SERVERS, in_thread, open_transaction, payloads, rows, take_all

pytestmark = pytest.mark.databases(*SERVERS)


def unblocked(call, *args):
    return in_thread(call, *args).result(25)


def test_an_open_cancel_in_a_group_that_no_claim_has_met(queue, engine):
    queue.send_many([*(rowq.Draft({"n": n}, group="g") for n in range(3)), "other"])
    queue.send({"n": 3}, group="g")
    with open_transaction(engine) as conn:
        queue.find(where={"n": 0}).cancel(conn=conn)
        assert unblocked(take_all, queue) == ["other"]
        conn.commit()
    assert [take_all(queue) for _ in range(3)] == [[{"n": n}] for n in (1, 2, 3)]


def test_an_open_ack_locks_no_queues_settings(broker, queue, engine):
    limited = broker.queue("limited")
    limited.configure(max_running=5)
    limited.send("x")
    queue.send_many([1, rowq.Draft(2, key="k")])
    deliveries = queue.receive(2)
    with open_transaction(engine) as conn:
        broker.ack_many(deliveries, conn)
        assert unblocked(take_all, limited) == ["x"]
        unblocked(queue.pause)


def test_an_open_edit_of_a_replacement(broker, queue, engine):
    queue.send("old", key="k")
    [old] = queue.receive()
    new = queue.send("new", key="k", on_duplicate="replace")
    queue.send("other")
    with open_transaction(engine) as conn:
        queue.find(id=new.id).prioritize(1, conn=conn)
        old.renew(0)
        queue.configure(max_attempts=1)  # So that the next claim tries to end it.
        assert unblocked(take_all, queue) == ["other"]
    assert take_all(queue) == ["new"]


def test_an_open_send_of_a_dead_letters_key(broker, queue, engine):
    queue.configure(dead_letter="failed")
    queue.send("bad", key="k")
    with open_transaction(engine) as conn:
        broker.queue("failed").send("twin", key="k", conn=conn)
        unblocked(queue.receive()[0].fail, "no")
    assert take_all(broker.queue("failed")) == ["bad"]


@pytest.mark.parametrize("on_duplicate", ["ignore", "replace"])
def test_an_open_duplicate_lets_its_running_twin_be_renewed(queue, engine, on_duplicate):
    queue.send(1, key="k")
    [running] = queue.receive()
    with open_transaction(engine) as conn:
        queue.send(2, key="k", on_duplicate=on_duplicate, conn=conn)
        assert unblocked(running.renew, 3600) is False


@pytest.mark.databases("postgresql")
def test_an_open_ack_of_a_head_with_a_huge_backlog_that_is_yet_to_be_parked(queue, engine):
    queue.send("head", group="g")
    [head] = queue.receive()
    rows(
        engine,
        "INSERT INTO rowq_messages (queue, payload, group_key) "
        "SELECT 'jobs', '1', 'g' FROM generate_series(1, 9000)",
    )
    queue.send("other")
    with open_transaction(engine) as conn:
        head.ack(conn=conn)
        assert payloads(unblocked(queue.receive)) == ["other"]
