"""How a handler is called: its context, its middleware, and what it may wait for."""

import asyncio
import contextvars
import functools
import time

import pytest
import sqlalchemy as sa

import rowq
import rowq.testing
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("sqlite")

customer = contextvars.ContextVar("customer", default=None)


@pytest.fixture(params=["worker", "testing"])
def work(request, broker, drain):
    if request.param == "worker":
        return lambda: drain(concurrency=1)
    return lambda: rowq.testing.drain(broker)


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_a_job_does_not_see_the_context_of_the_one_before(queue, work):
    queue.handler(lambda delivery: [customer.get(), customer.set(delivery.payload) and None][0])
    tickets = [queue.send(name) for name in "abcdef"]
    work()
    assert [ticket.wait(0) for ticket in tickets] == [None] * 6


@pytest.mark.parametrize("is_async_handler", [False, True])
@pytest.mark.parametrize("is_async_middleware", [False, True])
def test_any_middleware_wraps_any_handler_in_a_context_of_their_own(
    broker, queue, work, is_async_middleware, is_async_handler
):
    seen = []

    def plain(delivery):
        seen.append(customer.get())
        customer.set(delivery.payload)
        try:
            yield
        except ZeroDivisionError:
            seen.append("failed")
            raise

    async def awaiting(delivery):
        await asyncio.sleep(0)
        seen.append(customer.get())
        customer.set(delivery.payload)
        try:
            yield
        except ZeroDivisionError:
            await asyncio.sleep(0)
            seen.append("failed")
            raise

    async def divide(delivery):
        return 6 / customer.get()

    broker.middleware(awaiting if is_async_middleware else plain)
    queue.handler(max_attempts=1)(divide if is_async_handler else lambda _: 6 / customer.get())
    tickets = [queue.send(number) for number in (2, 0, 3)]
    work()
    assert [ticket.get().result for ticket in tickets] == [3, None, 2]
    assert seen == [None, None, "failed", None]


def test_middleware_that_never_yields_is_refused(broker):
    async def forgetful(delivery): ...

    with pytest.raises(rowq.InvalidInput, match="yields once"):
        broker.middleware(forgetful)


@pytest.mark.parametrize("style", ["async", "overruns", "wrapped"])
def test_middleware_sees_a_timeout_as_a_failure(broker, queue, drain, style):
    seen = []

    @broker.middleware
    def watch(delivery):
        try:
            yield
        except TimeoutError:
            seen.append("timeout")
            raise

    async def sleeps(delivery):
        await asyncio.sleep(600)

    handlers = {
        "async": sleeps,
        "wrapped": passing_through(sleeps),
        "overruns": lambda delivery: wait_until(lambda: delivery.cancelled),
    }
    queue.handler(timeout=0.1, max_attempts=1)(handlers[style])
    ticket = queue.send(1)
    drain()
    assert (seen, ticket.get().last_error[:12]) == (["timeout"], "TimeoutError")


def test_an_async_task_runs_under_a_plain_decorator_that_awaits_it_or_not(queue, work):
    loops = set()

    async def double(number: int):
        loops.add(asyncio.get_running_loop())
        return 2 * number * rowq.current_delivery().attempts

    @functools.wraps(double)
    def by_itself(number):
        return asyncio.run(double(number))

    tickets = [
        queue.task(kind=str(number))(function).send(number)
        for number, function in enumerate([double, passing_through(double), by_itself])
    ]
    work()
    assert [ticket.wait(0) for ticket in tickets] == [0, 2, 4]
    assert len(loops) == 2


def test_a_decorated_async_handler_gets_an_async_connection(queue, work, effects):
    @queue.handler(guarantee="exactly_once")
    @passing_through
    async def book(delivery):
        await delivery.conn.execute(sa.text("INSERT INTO effects VALUES (:n)"), delivery.payload)

    tickets = [queue.send({"n": number}) for number in (1, 2)]
    work()
    assert (effects(), [ticket.get().attempts for ticket in tickets]) == ([1, 2], [1, 1])


def test_a_wait_inside_a_job_ends_with_that_jobs_timeout_or_cancel(broker, queue, caplog):
    never = broker.queue("nobody").send(1)
    timed = queue.task(kind="timed", timeout=0.1, max_attempts=1)(lambda: never.wait()).send()
    cancelled = queue.task(kind="cancelled")(lambda: never.wait()).send()
    with rowq.Worker(broker):
        wait_until(lambda: cancelled.get().state == "running")
        cancelled.cancel()
        assert [one.watch(timeout=60).state for one in (timed, cancelled)] == ["dead", "cancelled"]
    assert "ignores its timeout" not in caplog.text


def test_a_worker_whose_slots_all_wait_says_so(broker, queue, caplog):
    child = queue.task(kind="child")(lambda: time.time())
    queue.task(kind="parent")(lambda: child.send().wait()).send()
    worker = rowq.Worker(broker, concurrency=1, grace=0).start()
    try:
        wait_until(lambda: "slots of this worker wait for other messages" in caplog.text)
    finally:
        worker.stop()


def test_a_tasks_draft_is_refused_by_another_queue(broker, queue):
    draft = broker.queue("mail").task(lambda: None).draft()
    for sending in (
        lambda: queue.send(draft),
        lambda: queue.send_many([1, draft]),
        lambda: broker.schedule("nightly", "@daily", draft, queue="jobs"),
    ):
        with pytest.raises(rowq.InvalidInput, match="is for the queue 'mail'"):
            sending()
    assert queue.find().count() == 0
