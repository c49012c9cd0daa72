"""pgqueuer on asyncpg and uvloop, with its default, durable tables."""

import asyncio
import json
import time

import asyncpg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager

from bench.child import Figures, alongside, expect
from bench.peers.loop import on_uvloop
from bench.peers.postgresql import Observer
from bench.timing import QUEUE, WARM_UP, Latencies, Stopwatch, payload, rate, stamped_payloads

_LAST_ID = "SELECT coalesce(max(id), 0) FROM pgqueuer"


@on_uvloop
async def drain(url: str, count: int, batch: int, pool: int) -> Figures:
    observer, watch = Observer(url), Stopwatch(count)
    await _send_many(await _installed(url), [payload(number) for number in range(count)])
    observer.settle_down()
    manager = await _manager(url, pool)

    @manager.entrypoint(QUEUE)
    async def handle(job: Job) -> None:
        watch.tick()

    running = asyncio.create_task(manager.run(batch_size=batch))
    figures = await asyncio.to_thread(watch.finish, lambda: not observer.number(_LAST_ID))
    manager.shutdown.set()
    await running
    expect("Done jobs", observer.count("pgqueuer_log WHERE status = 'successful'"), count)
    return figures


@on_uvloop
async def bulk(url: str, count: int) -> Figures:
    queries, payloads = await _installed(url), [payload(number) for number in range(count)]
    await _send_many(queries, payloads[:WARM_UP])
    started = time.monotonic()
    await _send_many(queries, payloads)
    figures = rate(count, started)
    expect("Jobs", Observer(url).count("pgqueuer"), WARM_UP + count)
    return figures


@on_uvloop
async def single(url: str, count: int) -> Figures:
    queries = await _installed(url)
    for number in range(WARM_UP):
        await queries.enqueue(QUEUE, _encode(payload(number)))
    started = time.monotonic()
    for number in range(count):
        await queries.enqueue(QUEUE, _encode(payload(number)))
    figures = rate(count, started)
    expect("Jobs", Observer(url).count("pgqueuer"), WARM_UP + count)
    return figures


@on_uvloop
async def latency(url: str, count: int) -> Figures:
    """On one connection: a pool resets each connection that it takes back, a further round trip."""
    manager, latencies = QueueManager(await _installed(url)), Latencies(count)

    @manager.entrypoint(QUEUE)
    async def handle(job: Job) -> None:
        latencies.note(json.loads(job.payload))

    running = asyncio.create_task(manager.run())
    with alongside(f"{__name__}:send_stamped", url=url, count=count):
        figures = await asyncio.to_thread(latencies.finish)
    manager.shutdown.set()
    await running
    done = Observer(url).count("pgqueuer_log WHERE status = 'successful'")
    expect("Done jobs", done, WARM_UP + count)
    return figures


@on_uvloop
async def send_stamped(url: str, count: int) -> None:
    queries = await _connected(url)
    for message in stamped_payloads(count):
        await queries.enqueue(QUEUE, _encode(message))


async def _connected(url: str) -> Queries:
    return Queries(AsyncpgDriver(await asyncpg.connect(url)))


async def _installed(url: str) -> Queries:
    queries = await _connected(url)
    await queries.install()
    return queries


async def _manager(url: str, size: int) -> QueueManager:
    pool = await asyncpg.create_pool(url, min_size=size, max_size=size)
    return QueueManager(Queries(AsyncpgPoolDriver(pool)))


async def _send_many(queries: Queries, payloads: list[dict[str, object]]) -> None:
    count = len(payloads)
    await queries.enqueue([QUEUE] * count, list(map(_encode, payloads)), [0] * count)


def _encode(message: object) -> bytes:
    return json.dumps(message).encode()
