"""firm-queue on MySQL and MariaDB, with no pause between polls and no ping before each query."""

from concurrent.futures import ThreadPoolExecutor

import firm.queue
import sqlalchemy as sa
from firm.queue import schema
from firm.queue.worker import Worker

from bench.child import Figures, expect
from bench.timing import Stopwatch, payload


def drain(url: str, count: int, threads: int) -> Figures:
    watch = Stopwatch(count)
    address = sa.make_url(url).set(drivername="mysql+pymysql")
    engine = sa.create_engine(address, pool_size=threads + 8, isolation_level="READ COMMITTED")
    runtime = firm.queue.configure(engine=engine)
    schema.create_all(engine)

    @firm.queue.job()
    def handle(message: dict[str, object]) -> None:
        watch.tick()

    # As many senders as threads, so that the worker finds its connections open.
    with ThreadPoolExecutor(threads) as senders:
        list(senders.map(handle.enqueue, map(payload, range(count))))
    observer = sa.create_engine(address, isolation_level="AUTOCOMMIT").connect()
    observer.exec_driver_sql("ANALYZE TABLE firm_queue_jobs, firm_queue_ready_executions").all()

    def rows(source: str) -> int:
        return int(observer.exec_driver_sql(f"SELECT count(*) FROM {source}").scalar_one())

    worker = Worker(runtime, threads=threads, poll_interval=0)
    worker.start()
    figures = watch.finish(lambda: rows("firm_queue_jobs WHERE finished_at IS NOT NULL") == count)
    worker.stop()
    expect("Failed jobs", rows("firm_queue_failed_executions"), 0)
    return figures
