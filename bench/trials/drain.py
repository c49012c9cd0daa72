"""One worker with its defaults drains a queue, plainly and where a queue in SQL tends to slow."""

import time
from collections.abc import Callable

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE, Stopwatch
from bench.trials.tables import Tables
from bench.trials.working import work_while
from tests.support.databases import plain_engine


def plain(url: str, count: int) -> Figures:
    return _send_and_drain(url, Tables(url), count)


def behind_future_messages(url: str, count: int, future: int) -> Figures:
    """The due messages have the lowest of the five priorities, so a claim must pass the rest."""
    tables = Tables(url)
    tables.send(future, priority="n % 5", due_at="'2999-01-01 00:00:00'")
    return _send_and_drain(url, tables, count)


def with_history(url: str, count: int, history: int) -> Figures:
    tables = Tables(url)
    tables.add_history(history)
    return _send_and_drain(url, tables, count)


def under_a_snapshot(url: str, count: int) -> Figures:
    tables = Tables(url)
    tables.send(count)
    tables.settle_down()
    isolation = "AUTOCOMMIT" if tables.database == "sqlite" else "REPEATABLE READ"
    with plain_engine(url, isolation_level=isolation).connect() as reader:
        if tables.database == "sqlite":
            reader.exec_driver_sql("BEGIN")
        counting = "SELECT count(*) FROM rowq_messages"
        reader.exec_driver_sql(counting).scalar()
        figures = tables.with_costs(count, lambda: drain(url, tables, count))
        expect("Messages in the snapshot", reader.exec_driver_sql(counting).scalar(), count)
    return figures


def after_a_burst(url: str, count: int) -> Figures:
    """The statistics, and any plan that the worker has made, are those of an empty table."""
    tables = Tables(url)
    tables.settle_down()

    def burst() -> None:
        time.sleep(2)
        tables.send(count)

    return drain(url, tables, count, once_started=burst)


def drain(
    url: str,
    tables: Tables,
    count: int,
    *,
    last_staying_id: int = 0,
    once_started: Callable[[], None] = lambda: None,
) -> Figures:
    watch = Stopwatch(count)
    with rowq.connect(url) as broker:

        @broker.queue(QUEUE).handler
        def handle(delivery: rowq.Delivery[object]) -> None:
            watch.tick()

        def measure() -> Figures:
            once_started()
            return watch.finish(lambda: tables.last_live_id() == last_staying_id)

        figures = work_while(broker, measure)
    tables.expect_done(count)
    return figures


def _send_and_drain(url: str, tables: Tables, count: int) -> Figures:
    last_staying_id = tables.last_live_id()
    tables.send(count)
    tables.settle_down()
    return tables.with_costs(
        count, lambda: drain(url, tables, count, last_staying_id=last_staying_id)
    )
