"""The same calls give the same results, and the same errors, on either kind of broker."""

import asyncio
import enum
import threading
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import rowq
from rowq.client.broker import handle_of
from tests.server.serving import waiters
from tests.support.staging import rows
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.databases("sqlite")
SOON = datetime(2999, 1, 2, 3, 4, 5, 6000, tzinfo=UTC)


class Colour(enum.StrEnum):
    RED = "red"


def test_a_message_arrives_as_it_was_sent(queue, direct):
    options = {"kind": Colour.RED, "key": "k", "group": "g", "priority": 3, "max_attempts": 2}
    options |= {"headers": {"a": [1]}, "reply_to": "answers", "tenant": "acme", "at": SOON}
    payloads = [{"é": [1.5, None, 2**62]}, b"\0\xff", rowq.Verbatim("1.10"), rowq.Verbatim("{")]
    for payload in payloads:
        theirs = direct.queue("jobs").send(payload, ttl=timedelta(days=9), **options)
        expected = theirs.get()
        theirs.cancel()
        ticket = queue.send(payload, ttl=timedelta(days=9), **options)
        assert ticket.is_new and not queue.send(1, kind="red", key="k", tenant="acme").is_new
        found = ticket.get()
        assert found.to_dict() == direct.get(ticket.id).to_dict()
        own = ("id", "sent_at", "expires_at")
        assert found.to_dict() | dict.fromkeys(own) == expected.to_dict() | dict.fromkeys(own)
        assert (found.payload, found.body) == (expected.payload, expected.body)
        assert ticket.cancel() == rowq.EditResult(1)


def test_a_receiver_settles_in_every_way(broker, queue):
    tickets = [queue.send(n, kind="ab"[n % 2], reply_to="answers") for n in range(6)]
    done, again, dead, moved, *rest = queue.receive(9, kind=["a", "b"])
    assert (done.progress(0.5, "half"), done.renew(60), done.is_last_attempt) == (False,) * 3
    assert tickets[0].get().progress == rowq.Progress(0.5, "half")
    done.reply("pong")
    broker.lease(done.receipt).ack({"on": str(SOON.date())})
    again.retry(ValueError("later"), 60)
    dead.fail("never")
    moved.move("elsewhere")
    assert broker.ack_many([*rest, again]) == [True, True, False]
    assert tickets[0].wait(5) == {"on": "2999-01-02"}
    assert [one.get().state for one in tickets[1:4]] == ["retrying", "dead", "ready"]
    assert broker.queue("answers").receive()[0].correlation_id == done.id
    with pytest.raises(rowq.MessageFailed, match="never"):
        tickets[2].wait(5)
    with pytest.raises(rowq.WaitTimeout):
        tickets[1].wait(0.01)
    with pytest.raises(rowq.LeaseLost):
        again.renew()


@on_sqlite
def test_searches_and_edits_work_as_on_the_database(broker, direct):
    def story(queue):
        queue.send_many(
            rowq.Draft({"n": n, "a.b": n % 2, "on": str(SOON.date())}) for n in range(9)
        )
        odd, large = queue.find(where={("a.b",): 1}), queue.find(where={"n": {"$in": {7, 8}}})
        page = queue.find(where={"on": SOON.date()}, since=SOON - timedelta(400_000 - 40_000))
        first = page.page(4)
        return [
            [one.payload for one in (*first.messages, *page.page(9, first.next).messages)],
            *(odd.count(), odd.count(2), odd.hold(), odd.count_by("state"), odd.resume()),
            *(large.patch({"id": uuid.UUID(int=1), "colour": Colour.RED}), large.prioritize(5)),
            *(large.reschedule(delay=timedelta(hours=1)), large.reschedule(SOON), odd.cancel()),
            *(queue.find("cancelled").requeue(2, spread=60), large.assign("Ada")),
            *(len(queue.assignments("Ada")), large.unassign(), large.move(f"{queue.name}-2")),
            queue.take("Bo").finish("fine"),
            [(one.state, one.payload, one.result) for one in queue.find("all")],
            queue.configure(rate=rowq.Rate(5, 2), retention=timedelta(days=1), tags={"a": "b"}),
            *(queue.pause(), queue.settings(), queue.resume(), queue.stats().live),
            *(queue.find("done").delete(), queue.purge(), queue.get(10**9), queue.delete()),
        ]

    assert story(broker.queue("far")) == story(direct.queue("near"))
    assert [one.stats().live for one in broker.queues()] == [1, 1]


def test_tenants_take_turns_within_their_limits(queue, direct, drain):
    ran, acme = [], queue.tenant("acme")
    assert queue.configure(tenant_rate=rowq.Rate(900)).tenant_rate == rowq.Rate(900)
    acme.configure(max_running=1)
    for name in ("acme", "bolt", "idle"):
        queue.send_many([rowq.Draft(1, tenant=name)] * 3)
    queue.tenant("idle").pause(timedelta(hours=1))
    [held] = queue.receive(9, tenant="acme")
    assert (acme.stats().running, queue.find(tenant="bolt").count()) == (1, 3)
    assert [(one.tenant, one.rate, one.paused_until) for one in queue.tenants()] == [
        (one.tenant, one.rate, one.paused_until) for one in direct.queue("jobs").tenants()
    ]
    held.release()
    queue.tenant("idle").resume()
    queue.handler(lambda delivery: ran.append(delivery.tenant))
    drain(concurrency=1)
    # A job that holds a limited slot starts ahead of those that were prefetched with it.
    assert (len(ran), set(ran[:4])) == (9, {"acme", "bolt", "idle"})


@on_sqlite
def test_topics_and_temporary_queues(broker):
    topic, answers = broker.topic("orders"), broker.temporary_queue(timedelta(minutes=1))
    topic.subscribe(answers, {("a.b",): {"$gt": 1}})
    topic.subscribe("audit")
    assert [one.name for one in broker.topics()] == ["orders"]
    assert [one.where for one in topic.subscriptions()] == [None, {("a.b",): {"$gt": 1}}]
    assert list(topic.publish({"a.b": 1})) == ["audit"]
    assert topic.publish({"a.b": 2})[answers.name].id == answers.receive()[0].id
    assert (topic.unsubscribe("audit"), topic.unsubscribe("audit")) == (True, False)
    assert (broker.workers(), broker.schedules()) == ([], [])


@on_sqlite
@pytest.mark.parametrize(
    "call",
    [
        lambda broker, queue: queue.send({"n": float("nan")}),
        lambda broker, queue: queue.send("x" * 2**21),
        lambda broker, queue: queue.send_many([1, rowq.Draft(2, priority=999)]),
        lambda broker, queue: queue.find().page(after="nonsense"),
        lambda broker, queue: queue.get("seven"),
        lambda broker, queue: broker.ticket(7).wait(),
        lambda broker, queue: broker.queue("table:missing").stats(),
    ],
)
def test_an_error_is_the_same(broker, queue, direct, call):
    with pytest.raises(rowq.RowqError) as near:
        call(direct, direct.queue("jobs"))
    with pytest.raises(rowq.RowqError) as far:
        call(broker, queue)
    assert (type(far.value), str(far.value)) == (type(near.value), str(near.value))
    assert queue.stats().live == 0


@on_sqlite
def test_send_many_is_all_or_none_beyond_one_requests_limit(queue, monkeypatch):
    monkeypatch.setattr("rowq.server.remote.MAX_BODY_BYTES", 1_000)
    told = []
    drafts = (rowq.Draft("x" * 100, key=str(n % 2_500)) for n in range(3_000))
    assert (queue.send_many(drafts, on_progress=told.append), told) == (2_500, [3_000])
    assert queue.send_many([]) == 0
    monkeypatch.setattr("rowq.server.remote.operations.MAX_UPLOAD_BYTES", 300_000)
    with pytest.raises(rowq.TooLarge, match="Send less at a time"):
        queue.send_many(["x" * 100] * 3_000)
    assert queue.stats().ready == 2_500


def test_an_attached_tables_rows_keep_their_keys_and_types(broker, direct, engine, drain):
    columns = "a int, b varchar(9), price decimal(9, 2), day date, PRIMARY KEY (a, b)"
    rows(engine, f"CREATE TABLE far_items ({columns})")
    for n in range(3):
        rows(engine, f"INSERT INTO far_items VALUES ({n}, 'x', 1.25, '2999-01-02')")
    near, far = direct.attach("far_items"), broker.attach("far_items")
    near.migrate()
    near.enqueue()
    assert far.get((0, "x")).payload == near.get((0, "x")).payload
    assert far.get((0, "x")).payload["price"] == Decimal("1.25")
    [first] = far.receive()
    first.renew()
    first.ack()
    far.handler(lambda delivery: delivery.renew() or list(delivery.id))
    drain(concurrency=1)
    assert [one.id for one in far.find("done")] == [(0, "x"), (1, "x"), (2, "x")]
    with pytest.raises(rowq.InvalidInput, match="only the server may decide"):
        broker.attach("far_items", delete_when_done=True).receive()


@on_sqlite
def test_async_waits_hold_no_thread_and_a_cancelled_one_takes_nothing(serve, connect, direct):
    queue = connect(serve(), pool_size=1).queue("jobs")

    async def story():
        waits = [asyncio.create_task(queue.aio.receive(wait=60)) for _ in range(3)]
        await asyncio.to_thread(wait_until, lambda: waiters(direct) == 3)
        waits.pop().cancel()
        await asyncio.to_thread(wait_until, lambda: waiters(direct) == 2)
        tickets = [await queue.aio.send(n) for n in range(3)]
        for [delivery] in await asyncio.gather(*waits):
            await delivery.aio.ack(delivery.payload)
        assert [await one.aio.wait(5) for one in tickets[:2]] == [0, 1]
        return [(one.payload, one.attempts) async for one in queue.aio.find("ready")]

    assert asyncio.run(story()) == [(2, 0)]
    assert asyncio.run(queue.aio.stats()).ready == 1  # On another event loop.


@on_sqlite
def test_what_needs_the_database_is_refused_with_the_reason(broker, queue, engine):
    queue.send(1)
    [delivery] = queue.receive()
    with engine.connect() as conn:
        for what, call in [
            ("conn=", lambda: queue.send(1, conn=conn)),
            ("conn=", lambda: queue.send_many([1], conn)),
            ("conn=", lambda: delivery.ack(conn=conn)),
            ("conn=", lambda: queue.find().cancel(conn=conn)),
            ("conn=", lambda: broker.topic("t").publish(1, conn=conn)),
            ("Broker.migrate", broker.migrate),
            ("Broker.upkeep", broker.upkeep),
            ("Queue.index", lambda: queue.index("n")),
        ]:
            with pytest.raises(rowq.InvalidInput, match=f"^{what} needs the database itself"):
                call()
    assert queue.find().count_by("state") == {"running": 1}


@on_sqlite
def test_an_application_splits_its_queues_between_the_two_kinds_of_worker(broker, queue, drain):
    queue.handler(lambda delivery: [one.queues for one in broker.workers()])
    broker.queue("books").handler(guarantee="exactly_once")(lambda delivery: None)
    with pytest.raises(rowq.InvalidInput, match=r"exactly_once, needs the database.*--queue"):
        drain()
    broker.schedule("tick", "0 0 1 1 *", 1, queue="jobs")
    ticket = queue.send(1)
    drain(queues="jobs")
    assert (ticket.wait(0), broker.workers()) == ([["jobs"]], [])


@on_sqlite
def test_a_worker_that_would_leave_schedules_unsent_is_refused(broker, queue, drain):
    queue.handler(lambda delivery: None)
    broker.schedule("tick", "0 0 1 1 *", 1, queue="jobs")
    with pytest.raises(rowq.InvalidInput, match="Schedules need the database"):
        drain()


@pytest.mark.databases("postgresql")
def test_an_idle_worker_is_woken_by_a_send(serve, connect, direct, monkeypatch):
    monkeypatch.setattr("rowq.worker.consumer.GrowingPause.next", lambda self: 3_600)
    broker, ran = connect(serve()), threading.Event()
    broker.queue("jobs").handler(lambda delivery: ran.set())
    with rowq.Worker(broker):
        # The server also signals once as it starts to listen, so only the second turn is proof.
        for _ in range(2):
            wait_until(lambda: waiters(direct) == 1 and not direct.queue("jobs").stats().live)
            ran.clear()
            # A signal between two long polls is left to polling, which is switched off here.
            wait_until(lambda: direct.queue("jobs").send(1) and ran.wait(0.5))
    wait_until(lambda: waiters(direct) == 0, 10)


@on_sqlite
def test_a_broker_can_turn_from_a_database_to_a_server(url, serve, monkeypatch):
    monkeypatch.setenv("ROWQ_CLIENT_TOKEN", "a-long-s3cret\n")
    with rowq.connect(url) as broker:
        ticket = broker.queue("jobs").send(1)
        broker.bind((server := serve()) + "/")
        assert (broker.url, ticket.get().payload) == (server, 1)
        assert "s3cret" not in repr(broker) + repr(vars(handle_of(broker).target))
