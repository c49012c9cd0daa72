"""procrastinate on psycopg and uvloop. It claims and finishes one job at a time."""

import asyncio

import procrastinate

from bench.child import Figures, expect
from bench.peers.loop import on_uvloop
from bench.peers.postgresql import Observer
from bench.timing import Stopwatch, payload


@on_uvloop
async def drain(url: str, count: int, concurrency: int) -> Figures:
    observer, watch = Observer(url), Stopwatch(count)
    connector = procrastinate.PsycopgConnector(conninfo=url, min_size=8, max_size=8)
    app = procrastinate.App(connector=connector)

    @app.task(name="handle")
    async def handle(n: int, to: str) -> None:
        watch.tick()

    def is_settled() -> bool:
        return observer.count("procrastinate_jobs WHERE status = 'succeeded'") == count

    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        await handle.batch_defer_async(*map(payload, range(count)))
        observer.settle_down()
        working = app.run_worker_async(concurrency=concurrency, wait=False, listen_notify=False)
        figures, _ = await asyncio.gather(asyncio.to_thread(watch.finish, is_settled), working)
    expect("Jobs", observer.count("procrastinate_jobs"), count)
    return figures
