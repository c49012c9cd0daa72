"""Within a priority, tenants take equal turns."""

from collections import Counter

import pytest

import rowq
from rowq.client.queue import address_of
from rowq.model.figures import Count
from rowq.model.flow import run
from rowq.store.gates import lanes
from rowq.store.layouts.own import LIVE
from rowq.store.messages import turns
from rowq.store.reads import overview
from rowq.worker import consumer
from tests.support.staging import SERVERS, ack_all, in_thread, open_transaction, payloads, rows
from tests.support.waiting import wait_until


def send(queue, tenant, count, **options):
    queue.send_many(rowq.Draft([tenant, n], tenant=tenant, **options) for n in range(count))


def tenants_of(deliveries):
    return [one.tenant for one in deliveries]


def test_single_receives_go_round_the_tenants_whoever_makes_them(queue, url):
    for tenant, count in (("flood", 300), (None, 300), ("b", 2), ("a", 1)):
        send(queue, tenant, count)
    with rowq.connect(url) as other:
        got = [q.receive()[0] for _ in range(5) for q in (queue, other.queue("jobs"))]
    order = tenants_of(got[:4])
    assert set(order) == {"a", "b", "flood", None}
    assert tenants_of(got[4:7]) == [one for one in order if one != "a"]
    assert tenants_of(got[7:9]) == [one for one in order if one in ("flood", None)]
    assert [one.payload[1] for one in got if one.tenant == "flood"][:3] == [0, 1, 2]


@pytest.mark.parametrize("limit", [3, 7, 50])
def test_claims_of_any_size_give_the_same_turns(queue, limit):
    sizes = {None: 6} | {f"t{n:02}": 1 + n * 7 % 11 for n in range(20)}
    queue.send_many(rowq.Draft([t, n], tenant=t) for t, size in sizes.items() for n in range(size))
    got = []
    while deliveries := queue.receive(limit):
        got += payloads(deliveries)
    order = [tenant for tenant, _ in got[: len(sizes)]]
    assert got == [[t, n] for n in range(11) for t in order if n < sizes[t]]
    assert set(order) == set(sizes)


def test_names_that_a_collation_might_confuse_each_have_their_turn(queue):
    names = ["a", "A", "a ", "a\t", "é", "e", "ß", "ss", "😀", "\uffff", "%s", ":x", "'", "\\"]
    queue.send_many(rowq.Draft(n, tenant=name) for name in names for n in range(2))
    assert [queue.receive()[0].tenant for _ in range(len(names) + 1)] == [*sorted(names), "%s"]


def test_a_tenant_that_is_alone_gets_the_whole_claim(queue):
    send(queue, "alone", 200)
    assert payloads(queue.receive(150)) == [["alone", n] for n in range(150)]


def test_priority_goes_before_turns_and_each_priority_keeps_its_own(queue):
    for tenant in "ab":
        send(queue, tenant, 3, priority=-5)
    got = []
    for _ in range(4):
        send(queue, "a", 1, priority=9)
        got += [(one.tenant, one.priority) for one in queue.receive(2)]
    assert got == [one for tenant in "abab" for one in (("a", 9), (tenant, -5))]


def test_a_consumer_with_a_filter_does_not_move_the_turn_of_others(queue):
    send(queue, "a", 9, kind="other")
    for tenant in "bc":
        send(queue, tenant, 9, kind="mine")
    got = []
    for _ in range(4):
        assert tenants_of(queue.receive(kind="other")) == ["a"]
        got += tenants_of(queue.receive(kind="mine"))
    assert got == ["b", "c", "b", "c"]
    assert tenants_of(queue.receive(20, tenant="c")) == ["c"] * 7


def test_a_filter_whose_value_changes_starves_nobody(queue):
    queue.send_many(rowq.Draft({"n": 0}, tenant=tenant) for tenant in "abc" for _ in range(9))
    got = [queue.receive(where={"n": {"$lte": n}})[0] for n in range(6)]
    assert tenants_of(got) == list("abcabc")


def test_a_tenant_that_sends_one_at_a_time_starves_no_backlog(queue):
    send(queue, "backlog", 9)
    queue.send(0, tenant="chain")
    got = []
    for _ in range(6):
        [delivery] = queue.receive()
        delivery.ack()
        got.append(delivery.tenant)
        if delivery.tenant == "chain":
            queue.send(0, tenant="chain")
    assert got == ["backlog", "chain"] * 3


@pytest.mark.parametrize("flooder", ["flood", None])
def test_a_flood_by_plain_sql_is_parked_a_part_at_a_time(queue, engine, monkeypatch, flooder):
    monkeypatch.setattr(turns, "MOST_PARKED", 20)
    queue.send_many(range(50))
    rows(engine, "UPDATE rowq_messages SET tenant = :tenant", tenant=flooder)
    queue.send("quiet", tenant="quiet")
    got = payloads([queue.receive()[0] for _ in range(4)])
    assert "quiet" in got
    assert [one for one in got if one != "quiet"] == [0, 1, 2]


def test_parked_messages_are_ready_to_people_searches_and_edits(queue):
    queue.send_many(rowq.Draft(n, tenant="ab"[n // 4]) for n in range(8))
    assert payloads(queue.receive(2)) == [0, 4]
    assert (queue.stats().ready, queue.find("ready").count()) == (6, 6)
    assert queue.find("ready", tenant="a").hold().changed == 3
    assert queue.find("held").resume().changed == 3
    assert [queue.take("ann").payload for _ in range(4)] == [1, 2, 3, 5]
    assert payloads(queue.receive(9)) == [6, 7]


def test_upkeep_finds_parked_messages_that_plain_sql_has_changed(queue, engine):
    send(queue, "a", 3)
    queue.receive()
    rows(engine, "UPDATE rowq_messages SET priority = 5")
    run(address_of(queue).database.transaction(lanes.repair))
    assert len(queue.receive(9)) == 2
    assert rows(engine, "SELECT * FROM rowq_lanes") == []


def test_the_dashboard_counts_a_parked_backlog_and_upkeep_forgets_emptied_lanes(queue, engine):
    for tenant in ("a", None):
        send(queue, tenant, 30)
    queue.receive()
    database = address_of(queue).database
    depth = run(database.read(lambda tx: overview.depth(tx, LIVE, "jobs", rows=9, entries=99)))
    assert depth.counts["ready"] == Count(59, False)
    assert depth.oldest_ready_age > 0
    queue.find(tenant="a").cancel()
    run(database.transaction(lanes.forget_empty))
    assert rows(engine, "SELECT tenant FROM rowq_lanes") == [("",)]


def test_plain_sql_names_a_tenant_and_even_an_empty_one_is_served(queue, engine):
    send(queue, "flood", 50)
    for tenant in ("quiet", ""):
        insert = "INSERT INTO rowq_messages (queue, payload, tenant) VALUES ('jobs', '1', :t)"
        rows(engine, insert, t=tenant)
    assert tenants_of(queue.receive(4)) == ["flood", "", "quiet", "flood"]


def test_groups_hold_across_tenants_and_keys_within_one(queue):
    for n, tenant in enumerate("abab"):
        queue.send(n, tenant=tenant, group="shared")
    assert queue.send("keyed", tenant="b", key="k").is_new
    assert not queue.send("twin", tenant="b", key="k").is_new
    got = []
    while deliveries := queue.receive(10):
        got.append(payloads(deliveries))
        ack_all(deliveries)
    assert got == [[0, "keyed"], [1], [2], [3]]


@pytest.mark.databases(*SERVERS)
def test_a_senders_open_transaction_blocks_no_claim_and_no_other_sender(queue, engine):
    queue.configure(tenant_max_running=5, tenant_rate=rowq.Rate(100))
    queue.send("later", tenant="acme", delay=3600)
    with open_transaction(engine) as conn:
        queue.send("open", tenant="acme", conn=conn)
        in_thread(queue.send, "meanwhile", tenant="acme").result(30)
        assert payloads(in_thread(queue.receive, 5).result(30)) == ["meanwhile"]
        queue.send("other", tenant="other")
        assert payloads(in_thread(queue.receive, 5).result(30)) == ["other"]
        conn.commit()
    assert payloads(queue.receive(5)) == ["open"]


def test_messages_without_a_tenant_are_found_behind_a_long_paused_backlog(queue):
    queue.tenant("flood").pause()
    first = queue.send("first")
    [taken] = queue.receive()
    send(queue, "flood", 50)
    assert queue.receive() == []
    queue.send("new")
    assert payloads(queue.receive()) == ["new"]
    taken.release()  # To its old place, before all that a claim has already passed.
    assert [one.id for one in queue.receive()] == [first.id]


def test_a_worker_that_prefetches_gives_a_late_tenant_its_turn_at_once(broker, queue):
    started = []

    @queue.handler
    def work(delivery):
        started.append(delivery.tenant)
        if len(started) == 500:
            queue.send("late", tenant="quiet")

    for at in range(0, 8_000, 1_000):
        queue.send_many(rowq.Draft(at + n, tenant="flood") for n in range(1_000))
    with rowq.Worker(broker, concurrency=1):
        wait_until(lambda: "quiet" in started, timeout=90)
    # A worker holds at most 4,000, and may have been claiming 2,000 more at that moment.
    assert started.index("quiet") < 6_600


def test_a_new_tenant_gets_a_slow_handlers_slot_within_one_round(broker, queue):
    started = []

    @queue.handler
    def work(delivery):
        started.append(delivery.tenant)
        if len(started) == 3:
            queue.send("late", tenant="quiet")
        delivery.sleep(0.05)

    for n in range(30):
        queue.send(n, tenant="flood")
    with rowq.Worker(broker, concurrency=1):
        wait_until(lambda: len(started) >= 5)
    assert "quiet" in started[:5]


def test_a_worker_drains_many_tenants_each_in_its_order(broker, queue, monkeypatch):
    monkeypatch.setattr(consumer, "_LONGEST_WAIT", 600)  # Jobs that are given back run later.
    started = []
    queue.handler(lambda delivery: started.append(tuple(delivery.payload)))
    queue.send_many(rowq.Draft([t, n], tenant=f"t{t}") for t in range(300) for n in range(8))
    rowq.Worker(broker, concurrency=1).run(until_empty=True)
    assert sorted(started, key=lambda one: one[0]) == [(t, n) for t in range(300) for n in range(8)]
    assert len(Counter(t for t, _ in started[:1_800])) >= 225
