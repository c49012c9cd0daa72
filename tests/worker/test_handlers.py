import asyncio
import dataclasses
import datetime as dt
import decimal
import sys
import uuid

import msgspec
import pydantic
import pytest

import rowq
from tests.support.staging import in_thread, payloads
from tests.support.waiting import wait_until

AT_ONCE = rowq.fixed(0)


def test_a_failure_is_retried_and_kept_in_the_trail_with_its_traceback(queue, drain):
    @queue.handler(backoff=AT_ONCE, max_attempts=3)
    def flaky(delivery):
        if delivery.attempts < delivery.payload:
            raise ValueError(f"attempt {delivery.attempts}")
        return {"after": delivery.attempts}

    recovers, dies, own_limit = queue.send(3), queue.send(9), queue.send(5, max_attempts=5)
    drain()
    assert (recovers.wait(0), own_limit.wait(0)) == ({"after": 3}, {"after": 5})
    with pytest.raises(rowq.MessageFailed, match="dead: ValueError: attempt 3") as failure:
        dies.wait(0)
    trail = failure.value.message.trail
    assert [entry.attempt for entry in trail] == [1, 2, 3]
    assert "in flaky" in trail[0].traceback


def test_retry_fail_and_a_backoff_that_gives_up(broker, queue):
    errors = {
        "retry": rowq.Retry(3600),
        "fail": rowq.Fail("no"),
        "give up": KeyError(),
        "exit": SystemExit(1),
    }

    @queue.handler(backoff=lambda message, error: 1 / 0 if isinstance(error, SystemExit) else None)
    def handle(delivery):
        raise errors[delivery.payload]

    queue.send_many(errors.keys())
    rowq.testing.drain(broker)
    assert {m.payload: m.state for m in queue.find("all")} == {
        "retry": "retrying",
        "fail": "dead",
        "give up": "dead",
        "exit": "retrying",
    }


def test_exponential_backoff_doubles_to_its_cap_with_jitter():
    def delays(backoff, attempts):
        return [backoff(dataclasses.make_dataclass("M", ["attempts"])(n), None) for n in attempts]

    assert delays(rowq.exponential(2, 10, jitter=False), [1, 2, 3, 4, 10**9]) == [2, 4, 8, 10, 10]
    jittered = delays(rowq.exponential(8), [1] * 50)
    assert 4 <= min(jittered) < max(jittered) <= 8


def test_an_exception_with_nul_a_surrogate_and_megabytes_of_text_is_recorded(queue, drain):
    @queue.handler(max_attempts=1)
    def handle(delivery):
        raise RuntimeError("a\x00b\ud800" + "x" * 5_000_000)

    ticket = queue.send(1)
    drain()
    dead = ticket.get()
    assert (dead.state, dead.crashes) == ("dead", 0)
    assert dead.last_error.startswith("RuntimeError: a\\x00b\\ud800x")
    assert 0 < len(dead.trail[0].traceback) < 100_000


@pytest.mark.databases("mariadb")  # Its max_allowed_packet is 16 MiB.
def test_results_that_together_exceed_a_packet_are_split(queue, drain):
    result = "x" * (2**20 - 2)
    queue.handler(batch=17)(lambda batch: [result] * len(batch))
    queue.send_many(range(17))
    drain()
    done = list(queue.find("done"))
    assert [(message.result == result, message.crashes) for message in done] == [(True, 0)] * 17
    assert len({message.last_attempt_at for message in done}) == 1


def test_a_result_that_cannot_be_encoded_is_not_run_again(queue, drain):
    queue.handler(lambda delivery: object())
    ticket = queue.send(1)
    drain()
    message = ticket.get()
    assert (message.state, message.attempts) == ("done", 1)
    with pytest.raises(rowq.InvalidInput, match=r"done\. Result holds a value of type object"):
        ticket.wait(0)


@pytest.mark.databases("sqlite")
def test_a_job_that_returns_a_generator_is_not_done(queue, drain):
    queue.handler(lambda delivery: (print(n) for n in range(3)))
    ticket = queue.send(1)
    drain()
    assert ticket.get().state == "dead" and "has not run" in ticket.get().last_error


@dataclasses.dataclass
class PlainOrder:
    total: int


class StructOrder(msgspec.Struct):
    total: int


class PydanticOrder(pydantic.BaseModel):
    total: int


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("order", [PlainOrder, StructOrder, PydanticOrder])
def test_a_payload_that_does_not_fit_goes_dead_naming_the_field(queue, drain, order):
    queue.handler(payload=order)(lambda delivery: delivery.payload == order(total=5))
    good, bad = queue.send(order(total=5)), queue.send({"total": "five"})
    drain()
    assert good.wait(0) is True
    assert (bad.get().state, bad.get().attempts) == ("dead", 1)
    assert "total" in bad.get().last_error


def test_task_arguments_are_checked_at_send_and_arrive_typed(queue, drain):
    arrived = []

    @queue.task
    def refund(
        day: dt.date, /, order: PydanticOrder, *ids: uuid.UUID, amount: decimal.Decimal, note="-"
    ) -> decimal.Decimal:
        arrived.append((day, order, ids, amount, note, rowq.current_delivery().kind))
        return amount

    day, order, one = dt.date(2020, 1, 2), PydanticOrder(total=1), uuid.uuid4()
    ticket = refund.using(priority=1).send(day, order, one, amount=decimal.Decimal("1.10"))
    for bad in ({"amount": "much"}, {}, {"amount": 1, "note": day}, {"amount": 1, "nope": 1}):
        with pytest.raises(rowq.InvalidInput):
            refund.send(day, order, **bad)
    stale = queue.send({"day": "2020-01-02"}, kind="refund", max_attempts=1)
    drain()
    assert arrived == [(day, order, (one,), decimal.Decimal("1.10"), "-", "refund")]
    assert ticket.wait(0) == decimal.Decimal("1.10")
    assert "lacks its argument" in stale.get().last_error


def test_each_message_goes_to_its_most_specific_handler_and_others_stay_untouched(queue, drain):
    queue.handler(kind="a")(lambda delivery: "any a")
    queue.handler(kind="a", where={"n": 1})(lambda delivery: "a one")
    queue.handler(where={"n": {"$gt": 5}})(lambda delivery: "large")
    sent = [queue.send({"n": n}, kind=kind) for kind, n in (("a", 0), ("a", 1), ("b", 9))]
    new_kind = queue.send({"n": 1}, kind="from a newer release")
    drain()
    assert [ticket.wait(0) for ticket in sent] == ["any a", "a one", "large"]
    assert (new_kind.get().state, new_kind.get().attempts) == ("ready", 0)
    with pytest.raises(rowq.InvalidInput, match="already handles"):
        queue.handler(kind="a")(print)


def test_async_handlers_run_beside_sync_ones_and_share_the_concurrency(broker, queue, drain):
    running, most = set(), []

    @queue.task
    async def slow(n):
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.03)
        running.remove(n)
        await plain.aio.send(n)
        if n == 0:
            sys.exit(3)

    @queue.task
    def plain(n):
        return n

    queue.send_many(slow.using(max_attempts=1).draft(n) for n in range(9))
    drain(concurrency=3)
    assert 1 < max(most) <= 3
    assert queue.find("finished").count_by("state") == {"done": 17, "dead": 1}


def test_a_handler_may_settle_its_delivery_itself(broker, queue, drain, engine):
    @queue.handler(backoff=AT_ONCE)
    def handle(delivery):
        if delivery.payload == "move":
            return delivery.move("people")
        with engine.connect() as conn:
            delivery.ack("mine", conn=conn)
            conn.commit() if delivery.attempts > 1 else conn.rollback()
        return "ignored"

    moved, acked = queue.send("move"), queue.send("ack")
    drain()
    assert (moved.get().queue, moved.get().state) == ("people", "ready")
    assert (acked.wait(0), acked.get().attempts) == ("mine", 2)


def test_middleware_wraps_every_job_and_sees_its_error(broker, queue, drain):
    log = []

    @broker.middleware
    def report(delivery):
        log.append(f"before {delivery.payload}")
        try:
            yield
        except ZeroDivisionError:
            log.append("reported")
            raise

    queue.handler(max_attempts=1)(lambda delivery: 1 / delivery.payload)
    queue.send_many([1, 0])
    drain(concurrency=1)
    assert (log, payloads(queue.find("dead"))) == (["before 1", "before 0", "reported"], [0])


def test_watch_follows_progress_retries_and_the_end_from_another_broker(url, broker, queue, gate):
    @queue.handler(backoff=AT_ONCE)
    def handle(delivery):
        if delivery.attempts < 3:
            raise ValueError
        delivery.progress(0.5, "half")
        gate.wait()
        return "result"

    first, second = queue.send(1, key="k"), queue.send(2, key="k")
    with pytest.raises(rowq.WaitTimeout):
        first.wait(0.01)
    calls = []
    with rowq.connect(url) as other, rowq.Worker(broker):
        other.ticket(first.id).watch(
            on_status=lambda message: message.progress == rowq.Progress(0.5, "half") and gate.set(),
            on_retry=lambda message: calls.append("retry"),
            on_complete=lambda message: calls.append(message.result),
            on_fail=calls.append,
            timeout=60,
        )
    assert calls == ["retry", "retry", "result"]
    assert asyncio.run(second.aio.wait(5)) == "result"


def test_waiting_without_history_says_why_it_cannot(queue, drain):
    queue.configure(history=False)
    queue.handler(lambda delivery: "gone")
    ticket = queue.send(1)
    waiting = in_thread(ticket.wait, 60)
    drain()
    with pytest.raises(rowq.NotFound, match="history=False"):
        waiting.result(60)


@pytest.mark.parametrize("style", ["sleeps", "polls", "async"])
def test_cancelling_a_running_job_reaches_its_handler(broker, queue, style):
    async def awaits(delivery):
        await asyncio.sleep(600)

    handlers = {
        "sleeps": lambda delivery: delivery.sleep(600),
        "polls": lambda delivery: wait_until(lambda: delivery.cancelled),
        "async": awaits,
    }
    queue.handler(handlers[style])
    ticket, failed = queue.send(1), []
    with rowq.Worker(broker, lease=2):
        wait_until(lambda: queue.stats().running)
        ticket.cancel()
        ticket.watch(on_fail=failed.append, timeout=60)
    assert [message.state for message in failed] == ["cancelled"]


@pytest.mark.parametrize("style", ["sync", "async", "deaf"])
def test_a_timeout_fails_the_attempt_and_frees_the_slot(queue, drain, gate, style):
    async def awaits(delivery):
        await asyncio.sleep(600)

    handlers = {"sync": lambda d: d.sleep(600), "async": awaits, "deaf": lambda d: gate.wait()}
    queue.handler(kind="slow", timeout=0.1, max_attempts=1)(handlers[style])
    queue.handler(kind="next")(lambda delivery: "ran")
    slow, following = queue.send(1, kind="slow"), queue.send(2, kind="next")
    drain(concurrency=1)
    assert slow.get().last_error.startswith("TimeoutError")
    assert following.wait(0) == "ran"


@pytest.mark.databases("sqlite")
def test_a_worker_with_nothing_to_run_says_so(broker, queue):
    with pytest.raises(rowq.InvalidInput, match="no handlers"):
        rowq.Worker(broker).run()
    queue.handler(print)
    with pytest.raises(rowq.InvalidInput, match="'jbos' has no handler"):
        rowq.Worker(broker, ["jbos"]).run()
