"""A caller's open transaction holds up only the messages that it has touched."""

import contextlib
import contextvars

import pytest

import rowq
from rowq.client.queue import address_of
from rowq.store import notes, upkeep
from rowq.store.gates import groups
from tests.support.staging import SERVERS, in_thread, open_transaction, payloads, rows, take_all
from tests.support.waiting import wait_until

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


def test_a_repeated_signal_of_a_workflow_that_ends_without_history(broker, queue, engine):
    queue.configure(history=False)
    ask = queue.workflow(kind="ask")(lambda steps: steps.wait_for("paid"))
    first, second = ask.send(), ask.send()
    rowq.testing.drain(broker)
    first.signal("paid")
    with open_transaction(engine) as conn:
        assert first.signal("paid", conn=conn) is False
        with rowq.Worker(broker):
            wait_until(lambda: queue.stats().live == 1)
            second.signal("paid")
            wait_until(lambda: not queue.stats().live)
    rowq.testing.drain(broker)
    assert rows(engine, "SELECT name FROM rowq_signals") == []


def test_an_open_edit_of_more_waiting_workflows_than_a_batch(broker, queue, engine, monkeypatch):
    monkeypatch.setattr(notes, "BATCH", 2)
    ask = queue.workflow(kind="ask")(lambda steps, n: steps.wait_for("go"))
    *edited, free = [ask.using(priority=int(n < 5)).send(n) for n in range(6)]
    rowq.testing.drain(broker)
    for ticket in [*edited, free]:
        ticket.signal("go")
    with open_transaction(engine) as conn:
        for ticket in edited:
            assert queue.find(id=ticket.id).prioritize(2, conn=conn).changed == 1
        with rowq.Worker(broker):
            free.wait(30)
    assert rowq.testing.drain(broker) == 5


def test_an_open_edit_of_the_next_messages_of_more_groups_than_a_batch(queue, engine, monkeypatch):
    monkeypatch.setattr(groups, "_BATCH", 2)
    for group in "abcdez":
        queue.send_many(rowq.Draft({"group": group, "n": n}, group=group) for n in range(2))
    heads = queue.receive(6)
    with open_transaction(engine) as conn:
        edited = queue.find(where={"n": 1, "group": {"$lt": "z"}}).prioritize(1, conn=conn)
        assert edited.changed == 5
        for head in heads:
            unblocked(head.ack)
        assert unblocked(take_all, queue) == [{"group": "z", "n": 1}]


def test_an_open_edit_of_more_expired_messages_than_a_batch(broker, queue, engine, monkeypatch):
    monkeypatch.setattr(upkeep, "BATCH", 2)
    queue.send_many(rowq.Draft({"n": n}, ttl=600) for n in range(5))
    last = queue.send("last", ttl=600)
    rows(engine, "UPDATE rowq_messages SET expires_at = sent_at")
    with open_transaction(engine) as conn:
        assert queue.find(where={"n": {"$lt": 5}}).prioritize(1, conn=conn).changed == 5
        unblocked(broker.upkeep)
        assert last.get().state == "dead"


@contextlib.contextmanager
def atomic(queue, engine):
    """As under Django's atomic(), this thread's calls join one transaction. It is rolled back."""
    with open_transaction(engine) as conn, address_of(queue).database.joining(conn):
        yield conn


def elsewhere(call, *args):
    """Outside this thread's transaction."""
    return unblocked(contextvars.Context().run, call, *args)


@pytest.mark.parametrize("change", ["pause", "configure", "erase"])
def test_an_open_change_of_a_tenant_that_no_claim_has_met(broker, queue, engine, change):
    queue.configure(tenant_max_running=5)
    with atomic(queue, engine):
        if change == "erase":
            broker.tenant("a").erase()
        elif change == "pause":
            queue.tenant("a").pause()
        else:
            queue.tenant("a").configure(max_running=1)
        elsewhere(queue.send_many, [rowq.Draft(name, tenant=name) for name in "abc"])
        assert {"b", "c"} <= set(taken := elsewhere(take_all, queue))
    assert sorted(taken + take_all(queue)) == ["a", "b", "c"]


@pytest.mark.parametrize("ttl", [None, 0.001])
def test_an_open_assignment_in_a_group_that_no_claim_has_met(queue, engine, ttl):
    first = queue.send(1, group="g")
    queue.send(2, group="g", ttl=ttl)
    queue.send_many([3, rowq.Draft(4, group="h")])
    with open_transaction(engine) as conn:
        assert queue.find(id=first.id).assign("ann", conn=conn).changed == 1
        assert unblocked(take_all, queue) == [3, 4]
    assert take_all(queue) + take_all(queue) == ([1] if ttl else [1, 2])


def test_an_open_claim_that_has_made_a_lane_stops_no_other_tenant(queue, engine):
    for n in range(3):
        queue.send(n, tenant="a")
    with atomic(queue, engine):
        queue.receive()
        for tenant in "aaab":
            elsewhere(lambda name: queue.send(name, tenant=name), tenant)
        assert payloads(elsewhere(queue.receive)) == ["b"]
    assert len(take_all(queue)) == 6


def test_an_open_claim_stops_no_ack_of_the_message_next_to_those_it_took(queue, engine):
    queue.send("running")
    [running] = queue.receive(lease=600)
    queue.send("due")
    with atomic(queue, engine):
        assert payloads(queue.receive(5, lease=900)) == ["due"]
        elsewhere(running.ack)
