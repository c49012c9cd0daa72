import contextlib
import datetime as dt

import pytest

import rowq
from rowq.model.cron import Cron
from rowq.model.time import moment_to_micros, to_moment
from tests.support.staging import rows
from tests.support.waiting import wait_until


def ticks(expression, start, count):
    cron, at = (
        Cron(expression, "Europe/Berlin"),
        moment_to_micros(dt.datetime.fromisoformat(start), "start"),
    )
    return [f"{to_moment(at := cron.tick_after(at)):%d %H:%M}" for _ in range(count)]


def test_a_time_in_a_skipped_hour_fires_when_the_gap_ends():
    assert ticks("30 2 * * *", "2027-03-27T00:00Z", 3) == ["27 01:30", "28 01:00", "29 00:30"]


def test_a_time_in_a_repeated_hour_fires_once():
    assert ticks("30 2 * * *", "2027-10-31T00:00Z", 2) == ["31 00:30", "01 01:30"]
    assert ticks("30 2 * * *", "2027-10-31T01:10Z", 1) == ["01 01:30"]


def test_each_tick_fires_once_however_many_workers_run(broker, queue):
    @queue.task
    def tick(): ...

    broker.schedule("each second", "* * * * * *", tick.draft())
    with contextlib.ExitStack() as workers:
        for _ in range(3):
            workers.enter_context(rowq.Worker(broker))
        wait_until(lambda: queue.find("done").count() >= 3)
    seconds = [message.sent_at.replace(microsecond=0) for message in queue.find("all")]
    # A send lands a moment after its tick was read, so only the total can be exact.
    assert len(seconds) <= (max(seconds) - min(seconds)).total_seconds() + 2
    assert [(one.name, one.queue) for one in broker.schedules()] == [("each second", "jobs")]


def test_missed_ticks_fire_once_and_a_removed_schedule_never(url, broker, queue, engine):
    for name in ("kept", "removed"):
        rows(
            engine,
            "INSERT INTO rowq_schedules (name, counted_until) VALUES (:n, '2020-01-01 00:00:00')",
            n=name,
        )
    broker.schedule("kept", "0 0 29 2 *", "leap day", queue="jobs")
    broker.schedule("new", "0 0 29 2 *", "never missed", queue="jobs")
    with rowq.Worker(broker):
        wait_until(lambda: len(broker.schedules()) == 2)
    assert [message.payload for message in queue.find()] == ["leap day"]


@pytest.mark.parametrize(
    ("cron", "tz"), [("61 * * * *", "UTC"), ("daily", "UTC"), ("* * * * *", "Mars/Base")]
)
def test_a_bad_schedule_is_refused_where_it_is_declared(cron, tz):
    with pytest.raises(rowq.InvalidInput):
        rowq.connect().schedule("name", cron, 1, tz, queue="jobs")
