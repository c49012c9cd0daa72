"""A job that pauses its tenant or its queue, and then gives its message back."""

import pytest

import rowq
from tests.support.waiting import wait_until


@pytest.mark.databases("sqlite", "postgresql")
def test_a_pause_holds_although_the_jobs_transaction_rolls_back(broker):
    hooks, exports, calls = broker.queue("hooks"), broker.queue("exports"), []

    @hooks.handler(guarantee="exactly_once")
    def post(delivery):
        calls.append(delivery.tenant)
        hooks.tenant(delivery.tenant).pause(120)
        hooks.tenant("resumed").pause()
        hooks.tenant("resumed").resume()
        delivery.release()

    @exports.handler(guarantee="exactly_once", backoff=rowq.fixed(0))
    async def export(delivery):
        calls.append("export")
        await exports.aio.pause()
        raise ConnectionError

    tickets = [hooks.send(1, tenant="acme"), exports.send(1)]
    with rowq.Worker(broker):
        wait_until(lambda: len(calls) >= 2 and all(one.get().state != "running" for one in tickets))
    assert sorted(calls) == ["acme", "export"]
    assert [hooks.tenant(one).stats().paused for one in ("acme", "resumed")] == [True, False]
    assert exports.settings().paused
