"""What tenants cost, and how soon a quiet one is served behind a flood."""

import statistics
import time
from functools import partial
from typing import Any

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE, Stopwatch, payload, wait_for
from bench.trials.tables import Tables
from bench.trials.working import work_while

_QUIET_TENANTS = 20
_JOB_SECONDS = 0.05
_CLAIMS = 200


def behind_a_flood(url: str, count: int) -> Figures:
    """The slowest start among the quiet tenants, from when their messages were sent."""
    tables = Tables(url)
    tables.send(count, tenant="'flood'")
    tables.settle_down()
    started: dict[str | None, float] = {}

    def handle(delivery: rowq.Delivery[Any]) -> None:
        started.setdefault(delivery.tenant, time.monotonic())
        time.sleep(_JOB_SECONDS)

    def measure() -> Figures:
        wait_for(lambda: "flood" in started, "the flood to start")
        sent_at = time.monotonic()
        for n in range(_QUIET_TENANTS):
            queue.send(payload(n), tenant=f"quiet {n}")
        wait_for(lambda: len(started) > _QUIET_TENANTS, "every quiet tenant to start")
        return {"s": max(started.values()) - sent_at}

    with rowq.connect(url) as broker:
        queue = broker.queue(QUEUE)
        queue.handler(handle)
        return work_while(broker, measure)


def drain(url: str, count: int, tenants: int = 0, max_running: int | None = None) -> Figures:
    """Messages are dealt in turn among the tenants."""
    tables, watch = Tables(url), Stopwatch(count)
    with rowq.connect(url) as broker:
        queue = broker.queue(QUEUE)
        queue.configure(tenant_max_running=max_running)
        queue.send_many(
            rowq.Draft(payload(n), tenant=f"t{n % tenants}" if tenants else None)
            for n in range(count)
        )
        queue.handler(lambda delivery: watch.tick())
        tables.settle_down()
        broker.close()  # PostgreSQL counts the statements of new sessions only.
        finish = partial(watch.finish, lambda: not tables.last_live_id())
        figures = tables.with_costs(count, lambda: work_while(broker, finish))
    expect("Handler calls", watch.calls, count)
    tables.expect_done(count)
    return figures


def claim_beside_idle(url: str, count: int) -> Figures:
    """One tenant is claimed for. Of `count` others, a third each have only a future message, are
    paused, and are at their `max_running`. Claims are timed once they have met them all."""
    tables = Tables(url)
    third, seconds = count // 3, []
    with rowq.connect(url) as broker:
        queue = broker.queue(QUEUE)
        queue.configure(tenant_max_running=1)
        queue.send_many(rowq.Draft(n, tenant=f"{n} full") for n in range(third))
        while queue.receive(10_000, lease=3600):
            pass
        for name, delay in (("full", None), ("paused", None), ("future", 3600)):
            queue.send_many(rowq.Draft(n, tenant=f"{n} {name}", delay=delay) for n in range(third))
        for n in range(third):
            queue.tenant(f"{n} paused").pause()
        began = time.monotonic()
        expect("Messages of idle tenants that were claimed", queue.receive(), [])
        meeting = time.monotonic() - began
        queue.send_many(rowq.Draft(n, tenant="busy") for n in range(_CLAIMS))
        tables.settle_down()
        for n in range(_CLAIMS):
            began = time.monotonic()
            [delivery] = queue.receive()
            seconds.append(time.monotonic() - began)
            expect("The message", (delivery.tenant, delivery.payload), ("busy", n))
            delivery.ack()
    return {"ms p50": statistics.median(seconds) * 1000, "s to meet them all": meeting}
