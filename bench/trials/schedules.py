"""Saved schedules: many that are not due, and many that fall due together."""

import time

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE, payload, rate, wait_for
from bench.trials.costs import watch_idle_worker
from bench.trials.tables import Tables
from bench.trials.working import work_while


def _save(broker: rowq.Broker, tables: Tables, count: int) -> None:
    """One is saved, and the rest are copies of its row."""
    broker.save_schedule("0", "@yearly", payload(0), queue=QUEUE)
    same = ("cron", "time_zone", "queue", "draft", "is_saved", "counted_until", "next_at")
    columns = {name: f"(SELECT {name} FROM rowq_schedules WHERE name = '0')" for name in same}
    tables.fill("rowq_schedules", count - 1, name=tables.concat("'plan '", "n"), **columns)
    broker.queue("other").handler(print)


def waiting(url: str, count: int, seconds: int) -> Figures:
    tables = Tables(url)
    with rowq.connect(url) as broker:
        _save(broker, tables, count)
        tables.start_counting_statements()
        return work_while(broker, lambda: watch_idle_worker(tables, seconds))


def due_together(url: str, count: int) -> Figures:
    """From a worker's start until it has sent the last tick."""
    tables, past = Tables(url), "'2020-01-01 00:00:00'"

    def measure() -> Figures:
        wait_for(lambda: tables.last_live_id() >= count, "the last tick", pause=0.01)
        return rate(count, started)

    with rowq.connect(url) as broker:
        _save(broker, tables, count)
        tables.run(f"UPDATE rowq_schedules SET counted_until = {past}, next_at = {past}")
        started = time.monotonic()
        figures = work_while(broker, measure)
    expect("Messages", tables.count("rowq_messages"), count)
    return figures
