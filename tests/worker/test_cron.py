import contextlib
import datetime as dt

import pytest

import rowq
from rowq.model.cron import Cron, parse_cron
from rowq.model.time import moment_to_micros, to_moment
from rowq.worker.worker import Runtime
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
    ("cron", "tz"),
    [("61 * * * *", "UTC"), ("daily", "UTC"), ("* * * * *", "Mars/Base"), ("@daily", "localtime")],
)
def test_a_bad_schedule_is_refused_where_it_is_declared(cron, tz):
    with pytest.raises(rowq.InvalidInput):
        rowq.connect().schedule("name", cron, 1, tz, queue="jobs")


def test_a_time_with_seconds_follows_clock_changes_as_one_without():
    assert ticks("15 30 2 * * *", "2027-03-27T00:00Z", 3) == ["27 01:30", "28 01:00", "29 00:30"]
    assert ticks("15 30 2 * * *", "2027-10-31T00:00Z", 2) == ["31 00:30", "01 01:30"]
    assert ticks("0 30 * * * *", "2027-10-31T00:00Z", 2) == ["31 00:30", "31 01:30"]


@pytest.mark.parametrize(
    "cron", ["*/90 * * * *", "0 1,*/36 * * *", "*/61 * * * * *", "0 0 * * */14", "@reboot"]
)
def test_an_expression_that_cannot_mean_what_it_says_is_refused(cron):
    with pytest.raises(rowq.InvalidInput, match=r"does not fire every|nicknames"):
        rowq.connect().schedule("name", cron, 1, queue="jobs")


def test_nicknames_and_a_step_of_a_whole_field_are_accepted():
    given = ["@daily", "@WEEKLY", "*/60 */24 * * *"]
    expected = ["0 0 * * *", "0 0 * * 0", "*/60 */24 * * *"]
    assert [parse_cron(cron, "UTC").expression for cron in given] == expected


@pytest.mark.parametrize(
    ("served_meanwhile", "fires"), [("mail", False), ("another application's", True)]
)
def test_a_restored_schedule_skips_the_ticks_for_which_it_was_off(
    url, queue, engine, served_meanwhile, fires, monkeypatch
):
    reports, report = [], Runtime._report
    monkeypatch.setattr(Runtime, "_report", lambda self: reports.append(report(self)) or 0.02)

    def run(served, *, has_schedule):
        with rowq.connect(url) as release:
            release.queue(served).handler(print)
            if has_schedule:
                release.schedule(
                    "invoices", "@yearly", rowq.Draft(1, headers={"a": 1}), queue="jobs"
                )
            with rowq.Worker(release):
                if has_schedule:
                    wait_until(release.schedules)
                elif not fires:
                    wait_until(lambda: rows(engine, "SELECT removed_at FROM rowq_schedules")[0][0])
                else:  # Chores take turns, so by its second report the worker has looked.
                    wait_until(lambda: len(reports) > 2)

    run("mail", has_schedule=True)
    past = "'2020-01-01 00:00:00'"
    rows(engine, f"UPDATE rowq_schedules SET counted_until = {past}, seen_at = {past}")
    reports.clear()
    run(served_meanwhile, has_schedule=False)
    run("mail", has_schedule=True)
    new_year = dt.datetime(dt.datetime.now(dt.UTC).year, 1, 1, tzinfo=dt.UTC)
    assert [(one.tick, one.headers["a"]) for one in queue.receive(5)] == [(new_year, 1)] * fires
    queue.send(2)
    assert queue.receive()[0].tick is None
