"""Sending: in bulk, one at a time, and to a worker that is waiting."""

import time
from collections.abc import Callable
from typing import Any

import rowq
from bench.child import Figures, alongside, expect
from bench.timing import QUEUE, WARM_UP, Latencies, payload, rate, stamped_payloads
from bench.trials.tables import Tables


def bulk(url: str, count: int) -> Figures:
    return _timed(url, count, lambda queue, payloads: queue.send_many(payloads))


def single(url: str, count: int) -> Figures:
    return _timed(url, count, lambda queue, payloads: [queue.send(one).id for one in payloads])


def _timed(url: str, count: int, send: Callable[[rowq.Queue, list[Any]], object]) -> Figures:
    tables, payloads = Tables(url), [payload(number) for number in range(count)]

    def sending() -> Figures:
        with rowq.connect(url) as broker:
            queue = broker.queue(QUEUE)
            send(queue, payloads[:WARM_UP])
            started = time.monotonic()
            send(queue, payloads)
            return rate(count, started)

    figures = tables.with_costs(count, sending)
    expect("Messages", tables.count("rowq_messages"), WARM_UP + count)
    return figures


def latency(url: str, count: int) -> Figures:
    tables, latencies = Tables(url), Latencies(count)
    with rowq.connect(url) as broker:

        @broker.queue(QUEUE).handler
        def handle(delivery: rowq.Delivery[Any]) -> None:
            latencies.note(delivery.payload)

        with rowq.Worker(broker), alongside(f"{__name__}:send_stamped", url=url, count=count):
            figures = latencies.finish()
    tables.expect_done(WARM_UP + count)
    return figures


def send_stamped(url: str, count: int) -> None:
    with rowq.connect(url) as broker:
        queue = broker.queue(QUEUE)
        for message in stamped_payloads(count):
            queue.send(message)
