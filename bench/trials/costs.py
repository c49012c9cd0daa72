"""What a claim costs among groups, and what a worker costs when there is nothing to do."""

import statistics
import time

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE, wait_for
from bench.trials.tables import Tables

_CLAIMS = 200
_WINDING_DOWN_SECONDS = 3  # A worker polls more often just after it starts.


def claim(url: str, count: int, group: str | None = None) -> Figures:
    """`group` is SQL for a message's group. The rows are as sends of one message leave them."""
    tables = Tables(url)
    tables.send(count, **({"group_key": tables.concat("'g'", group)} if group else {}))
    tables.settle_down()
    claims = min(_CLAIMS, count)
    seconds, numbers = [], []
    with rowq.connect(url) as broker:
        queue = broker.queue(QUEUE)
        broker.queue("warm-up").receive()
        for _ in range(claims):
            started = time.monotonic()
            [delivery] = queue.receive(wait=30)
            seconds.append(time.monotonic() - started)
            numbers.append(delivery.payload["n"])
            delivery.ack()
    expect("The order of messages", numbers, list(range(1, claims + 1)))
    tables.expect_done(claims)
    return {"ms p50": statistics.median(seconds) * 1000, "ms at worst": max(seconds) * 1000}


def limited_claim(url: str, running: int) -> Figures:
    """The queue's `max_running` is never reached, and `running` messages stay leased."""
    tables = Tables(url)
    tables.send(running + _CLAIMS)
    tables.settle_down()
    seconds = []
    with rowq.connect(url) as broker:
        queue = broker.queue(QUEUE)
        queue.configure(max_running=10_000)
        expect("Running messages", len(queue.receive(running, 3600)) if running else 0, running)
        for _ in range(_CLAIMS):
            started = time.monotonic()
            [delivery] = queue.receive()
            seconds.append(time.monotonic() - started)
            delivery.ack()
    tables.expect_done(_CLAIMS)
    return {"ms p50": statistics.median(seconds) * 1000, "ms at worst": max(seconds) * 1000}


def idle_worker(url: str, count: int, queues: int = 1) -> Figures:
    """Watched for `count` seconds, then sent a message to show that it was awake."""
    tables = Tables(url)
    tables.start_counting_statements()
    with rowq.connect(url) as broker:
        for name in [QUEUE, *(f"{QUEUE}-{index}" for index in range(1, queues))]:
            broker.queue(name).handler(lambda delivery: None)
        with rowq.Worker(broker):
            figures = watch_idle_worker(tables, count)
            tables.send(1)
            wait_for(lambda: not tables.last_live_id(), "the worker to wake")
    tables.expect_done(1)
    return figures


def watch_idle_worker(tables: Tables, seconds: int) -> Figures:
    """What a worker costs that has just been started in this process."""
    time.sleep(_WINDING_DOWN_SECONDS)
    before, cpu_before = tables.statements(), time.process_time()
    time.sleep(seconds)
    cpu = {"% of a core": 100 * (time.process_time() - cpu_before) / seconds}
    return (
        cpu if before is None else {"statements/s": (tables.statements() - before) / seconds} | cpu
    )
