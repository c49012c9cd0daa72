"""`async with Worker(broker)`, as in an ASGI application's lifespan."""

import asyncio

import pytest

import rowq


def test_async_handlers_run_on_the_applications_loop_and_finish_at_its_end(broker, queue):
    loops, started, may_end = [], asyncio.Event(), asyncio.Event()

    @queue.task(guarantee="exactly_once")
    async def slow():
        loops.append(asyncio.get_running_loop())
        started.set()
        await may_end.wait()
        return "finished"

    @broker.lifespan
    async def around():
        loops.append(asyncio.get_running_loop())
        yield

    async def application():
        ticket = await slow.aio.send()
        async with rowq.Worker(broker) as worker:
            await started.wait()
            # This can happen only if the loop turns while the worker stops.
            asyncio.get_running_loop().call_soon(may_end.set)
        assert (await ticket.aio.wait(0), worker.healthy) == ("finished", False)
        assert loops == [asyncio.get_running_loop()] * 2
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(application())


@pytest.mark.databases("sqlite")
def test_a_job_that_outlasts_the_grace_period_is_released(broker, queue):
    started = asyncio.Event()

    @queue.task
    async def endless():
        started.set()
        await asyncio.Event().wait()

    async def application():
        async with rowq.Worker(broker, grace=0):
            await started.wait()

    ticket = endless.send()
    asyncio.run(application())
    assert (ticket.get().state, ticket.get().attempts) == ("ready", 0)


@pytest.mark.databases("sqlite")
def test_a_start_that_fails_or_is_cancelled_leaves_no_worker(broker, queue):
    async def application():
        async with rowq.Worker(broker):
            raise AssertionError("It started.")

    async def cancelling():
        starting = asyncio.create_task(application())
        await asyncio.sleep(0)
        starting.cancel()
        await starting

    with pytest.raises(rowq.InvalidInput, match="no handlers"):
        asyncio.run(application())
    queue.handler(print)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelling())
    assert broker.workers() == []
