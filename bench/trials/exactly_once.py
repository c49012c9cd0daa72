"""A handler inserts a row for each message, in the transaction that removes the message."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE, Stopwatch
from bench.trials.tables import Tables
from bench.trials.working import work_while
from tests.support.databases import plain_engine

_THREADS = 8  # A worker's default concurrency.
_INSERT = "INSERT INTO effects (n) VALUES (%s)"


def worker(url: str, count: int, batch: int | None = None) -> Figures:
    tables, watch = _with_effects(url), Stopwatch(count)
    tables.send(count)
    tables.settle_down()

    def one(delivery: rowq.Delivery[Any]) -> None:
        watch.tick()
        delivery.conn.exec_driver_sql(_INSERT, (delivery.payload["n"],))

    def many(deliveries: list[rowq.Delivery[Any]]) -> None:
        for _ in deliveries:
            watch.tick()
        numbers = tuple(each.payload["n"] for each in deliveries)
        deliveries[0].conn.exec_driver_sql(_INSERT + ", (%s)" * (len(numbers) - 1), numbers)

    with rowq.connect(url) as broker:
        broker.queue(QUEUE).handler(guarantee="exactly_once", batch=batch)(many if batch else one)
        figures = work_while(broker, lambda: watch.finish(lambda: not tables.last_live_id()))
    tables.expect_done(count)
    _expect_effects(tables, count)
    return figures


def textbook_loop(url: str, count: int) -> Figures:
    tables, watch = _with_effects(url), Stopwatch(count)
    tables.run("CREATE TABLE textbook (id bigint PRIMARY KEY, payload text NOT NULL)")
    tables.fill("textbook", count, id="n", payload=tables.payload)
    tables.settle_down("textbook")
    engine = plain_engine(url, pool_size=_THREADS, isolation_level="READ COMMITTED")
    connections = [engine.raw_connection() for _ in range(_THREADS)]

    def work(connection: Any) -> None:
        cursor = connection.cursor()
        while True:
            cursor.execute(
                "SELECT id, payload FROM textbook ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED"
            )
            if (row := cursor.fetchone()) is None:
                connection.rollback()
                return
            watch.tick()
            cursor.execute(_INSERT, [json.loads(row[1])["n"]])
            cursor.execute("DELETE FROM textbook WHERE id = %s", [row[0]])
            connection.commit()

    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(work, [pooled.dbapi_connection for pooled in connections]))
    figures = watch.finish(lambda: not tables.count("textbook"))
    _expect_effects(tables, count)
    return figures


def _with_effects(url: str) -> Tables:
    tables = Tables(url)
    tables.run("CREATE TABLE effects (n bigint NOT NULL)")
    return tables


def _expect_effects(tables: Tables, count: int) -> None:
    found = tables.row("SELECT count(*), count(DISTINCT n) FROM effects")
    expect("Inserted rows, and distinct ones", found, (count, count))
