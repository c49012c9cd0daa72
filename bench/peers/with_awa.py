"""awa-pg on its queue storage engine, which its COPY path needs."""

import asyncio
import time
from dataclasses import dataclass

import awa

from bench.child import Figures, expect
from bench.peers.loop import on_uvloop
from bench.peers.postgresql import Observer
from bench.timing import QUEUE, WARM_UP, Stopwatch, payload, rate

# Its views are slow to count, which would add to its time. It truncates finished segments as it
# goes and keeps their totals, so the acks are in three places.
_ACKED = (
    "SELECT (SELECT coalesce(sum(cardinality(job_ids)), 0) FROM awa.receipt_completion_batches)"
    " + (SELECT count(*) FROM awa.done_entries WHERE state = 'completed')"
    " + (SELECT coalesce(sum(pruned_completed_count), 0) FROM awa.queue_terminal_rollups)"
)


@dataclass
class Message:
    n: int
    to: str


@on_uvloop
async def drain(url: str, count: int, workers: int, batch: int) -> Figures:
    client, observer, watch = await _installed(url), Observer(url), Stopwatch(count)
    await client.enqueue_many_copy(_messages(count), queue=QUEUE)
    observer.settle_down()

    @client.task(Message, queue=QUEUE)
    async def handle(job: awa.Job) -> None:
        watch.tick()

    tuning = {"max_workers": workers, "claim_batch_size": batch}
    await client.start([{"name": QUEUE, **tuning}], poll_interval_ms=50)
    figures = await asyncio.to_thread(watch.finish, lambda: observer.number(_ACKED) >= count)
    expect("Done jobs", observer.number(_ACKED), count)
    return figures


@on_uvloop
async def bulk(url: str, count: int) -> Figures:
    client, messages = await _installed(url), _messages(count)
    await client.enqueue_many_copy(messages[:WARM_UP], queue=QUEUE)
    started = time.monotonic()
    await client.enqueue_many_copy(messages, queue=QUEUE)
    figures = rate(count, started)
    expect("Jobs", Observer(url).count("awa.ready_entries"), WARM_UP + count)
    return figures


async def _installed(url: str) -> awa.AsyncClient:
    client = awa.AsyncClient(url)
    await client.migrate()
    await client.install_queue_storage()
    return client


def _messages(count: int) -> list[Message]:
    return [Message(**payload(number)) for number in range(count)]
