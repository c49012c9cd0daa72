"""Schedules that calls save, overlap, and time in tests."""

import asyncio
import datetime as dt
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner

import rowq
from rowq.cli.app import app
from rowq.client.broker import database_of
from rowq.client.schedules import Scheduler
from rowq.model.flow import run
from rowq.server import create_app
from rowq.testing import call, drain, skip_ahead
from tests.server.pages import text_of
from tests.server.serving import client, serving
from tests.support.staging import SERVERS, open_transaction, rows, together
from tests.support.waiting import wait_until

DAY = 86_400
PAST = "'2020-01-01 00:00:00'"
on_sqlite = pytest.mark.databases("sqlite")


def make_due(engine):
    rows(engine, f"UPDATE rowq_schedules SET counted_until = {PAST}, next_at = {PAST}")


def test_a_running_worker_fires_what_another_program_commits(url, broker, queue, engine):
    queue.handler(lambda delivery: delivery.payload)
    with rowq.Worker(broker), rowq.connect(url) as web:
        with open_transaction(engine) as conn:
            web.save_schedule("undone", "* * * * * *", "undone", queue="jobs", conn=conn)
        with engine.begin() as conn:
            web.save_schedule("kept", "* * * * * *", "kept", queue="jobs", conn=conn)
        wait_until(lambda: queue.find("done").count() >= 2)
    assert {one.payload for one in queue.find("all")} == {"kept"}
    assert [one.name for one in broker.schedules()] == ["kept"]


def test_ticks_are_in_the_schedules_zone_and_follow_a_tests_clock(broker, queue):
    ticks = []
    report = queue.task(lambda: ticks.append(rowq.current_delivery().tick))
    broker.schedule("evening", "0 22 * * *", report.draft(), "America/Los_Angeles")
    for _ in range(3):
        assert skip_ahead(broker) == 1
        drain(broker)
    assert {(tick.hour, tick.tzinfo) for tick in ticks} == {(22, ZoneInfo("America/Los_Angeles"))}
    assert [(tick.date() - ticks[0].date()).days for tick in ticks] == [0, 1, 2]
    assert [skip_ahead(broker, 10 * 3600) for _ in range(3)] == [0, 0, 1]


def test_it_can_be_replaced_paused_run_and_deleted(broker, queue):
    plan = broker.save_schedule("report", "@daily", rowq.Draft(1, tenant="acme"), queue="jobs")
    plan.pause()
    assert (plan.paused, plan.next_at, skip_ahead(broker, 2 * DAY)) == (True, None, 0)
    broker.save_schedule("report", "@hourly", rowq.Draft(2, tenant="acme"), queue="jobs")
    [plan] = broker.schedules(tenant="acme")
    assert (plan.cron, plan.paused, broker.schedules(tenant=None)) == ("0 * * * *", True, [])
    assert plan.run_now().get().payload == 2
    asyncio.run(plan.aio.resume())
    assert skip_ahead(broker, 3600) == 1
    assert [(one.payload, one.tenant) for one in queue.find()] == [(2, "acme")] * 2
    plan.delete()
    assert (broker.get_schedule("report"), skip_ahead(broker)) == (None, 0)
    with pytest.raises(rowq.NotFound):
        plan.pause()


@pytest.mark.parametrize("declares", [False, True])
def test_overlap_skips_a_tick_or_makes_it_wait(broker, declares):
    for overlap in ("allow", "skip", "wait"):
        making = broker.schedule if declares else broker.save_schedule
        making(overlap, "@daily", 1, queue=overlap, overlap=overlap)
    skip_ahead(broker)
    first = [broker.queue(name).receive()[0] for name in ("allow", "skip", "wait")]
    skip_ahead(broker)
    states = [[one.state for one in broker.queue(held.queue).find()] for held in first]
    assert states == [["running", "ready"], ["running"], ["running", "blocked"]]
    assert not broker.get_schedule("skip").run_now().is_new
    first[1].fail("no")
    skip_ahead(broker)
    assert broker.queue("skip").stats().ready == 1


def test_a_bad_schedule_or_a_name_that_is_taken_writes_nothing(url, broker):
    broker.save_schedule("theirs", "@daily", rowq.Draft(1, tenant="acme"), queue="jobs")
    with rowq.connect(url) as other:
        other.schedule("in code", "@daily", 1, queue="jobs")
        skip_ahead(other, 0)
    before = broker.schedules()
    for name, cron, options in [
        ("new", "61 * * * *", {}),
        ("new", "@daily", {"tz": "Mars/Base"}),
        ("new", "@daily", {"overlap": "queue"}),
        ("theirs", "@hourly", {}),
        ("in code", "@hourly", {}),
    ]:
        with pytest.raises(rowq.InvalidInput):
            broker.save_schedule(name, cron, 1, queue="jobs", **options)
    with pytest.raises(rowq.InvalidInput, match="would bring it back"):
        broker.get_schedule("in code").delete()
    assert broker.schedules() == before


def test_many_that_fall_due_together_are_each_sent_once(broker, queue, engine, monkeypatch):
    monkeypatch.setattr("rowq.store.schedules._FIRED_AT_ONCE", 7)
    for n in range(40):
        broker.save_schedule(f"plan {n}", "@yearly", n, queue="jobs")
    make_due(engine)
    schedulers = [Scheduler(database_of(broker), {}, ()) for _ in range(3)]
    assert sum(together(lambda n: sum(iter(lambda: run(schedulers[n].firing_batch()), 0)), 3)) == 40
    assert sorted(one.payload for one in queue.find()) == list(range(40))


@pytest.mark.databases(*SERVERS)
def test_an_open_transaction_holds_up_only_its_own_schedule(broker, queue, engine, monkeypatch):
    monkeypatch.setattr("rowq.store.schedules._FIRED_AT_ONCE", 1)
    for name in "ab":
        broker.save_schedule(name, "@yearly", name, queue="jobs")
    make_due(engine)
    with open_transaction(engine) as conn:
        broker.save_schedule("a", "@yearly", "a", queue="jobs", conn=conn)
        assert run(Scheduler(database_of(broker), {}, ()).firing_batch()) == 1
    assert [one.payload for one in queue.find()] == ["b"]


@on_sqlite
def test_one_line_runs_a_task_with_a_delivery_and_what_it_saves_is_its_tenants(broker, queue):
    @queue.task
    def report(day: int) -> str:
        delivery = rowq.current_delivery()
        broker.save_schedule("follow-up", "@daily", report.draft(day + 1))
        return f"{delivery.tenant} {delivery.tick:%A} {1 / day}"

    other, monday = report.send(5), dt.datetime(2030, 1, 7, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert call(broker, report.using(tenant="acme").draft(2), tick=monday) == "acme Monday 0.5"
    assert (other.get().state, broker.get_schedule("follow-up").tenant) == ("ready", "acme")
    with pytest.raises(ZeroDivisionError):
        call(broker, report.using(tenant="acme").draft(0), tick=monday)


@on_sqlite
def test_the_command_lists_pauses_runs_and_deletes(url, broker, queue):
    def schedules(*arguments, status=0):
        result = CliRunner().invoke(app, ["schedules", *arguments, "--url", url])
        assert result.exit_code == status, result.output
        return result.output

    broker.save_schedule("report", "@daily", rowq.Draft(1, tenant="acme"), queue="jobs")
    assert "report" in schedules("--tenant", "acme") and "report" not in schedules("--tenant", "b")
    assert '"paused":true' in schedules("report", "--pause", "--json")
    assert "Sent message" in schedules("report", "--run-now") and queue.stats().ready == 1
    schedules("--delete", status=2)
    schedules("report", "--delete")
    assert "no schedule named" in schedules("report", "--resume", status=1)


@on_sqlite
def test_http_the_dashboard_and_a_remote_broker_change_them(broker, queue):
    body = {"cron": "@daily", "queue": "jobs", "message": {"payload": 1, "tenant": "acme"}}
    with serving(create_app(broker, tokens={})) as base, client(base) as http:
        assert http.put("/v1/schedules/a%2Fb", json=body).json()["name"] == "a/b"
        assert http.put("/v1/schedules/c", json=body | {"tz": "Mars"}).status_code == 400
        assert http.post("/v1/schedules/a%2Fb/pause").json()["paused"]
        assert "a/b paused" in text_of(http.get("/schedules?tenant=acme"))
        http.post("/schedules?name=a/b", data={"action": "resume"})
        assert not http.get("/v1/schedules/a%2Fb").json()["paused"]
        assert http.post("/v1/schedules/a%2Fb/run").json()["created"]
        with rowq.connect(base) as remote:
            remote.save_schedule("d", "@daily", b"\xff", queue="jobs", overlap="wait").pause()
            assert remote.get_schedule("d").run_now().get().payload == b"\xff"
            assert [one.paused for one in remote.schedules()] == [False, True]
            remote.get_schedule("d").delete()
        http.put("/v1/schedules/a%2Fb", json=body | {"cron": "* * * * * *", "queue": "ticks"})
        wait_until(lambda: broker.queue("ticks").stats().ready)  # With no worker at all.
        assert http.delete("/v1/schedules/a%2Fb").status_code == 204
        assert http.get("/v1/schedules").json() == {"schedules": []}


@on_sqlite
def test_a_limited_token_neither_sees_nor_replaces_another_queues_schedule(broker):
    broker.save_schedule("secret", "@daily", 1, queue="payroll")
    tokens = {"a-long-s3cret": {"scopes": ["admin"], "queues": ["jobs"]}}
    with (
        serving(create_app(broker, tokens=tokens)) as base,
        rowq.connect(base, token="a-long-s3cret") as remote,
    ):
        assert (remote.schedules(), remote.get_schedule("secret")) == ([], None)
        for name, queue in [("secret", "jobs"), ("new", "payroll")]:
            with pytest.raises(rowq.RowqError, match="token"):
                remote.save_schedule(name, "@daily", 2, queue=queue)
    assert [(one.name, one.queue) for one in broker.schedules()] == [("secret", "payroll")]


def test_a_zone_that_a_worker_lacks_holds_up_no_other_schedule(broker, queue, engine, caplog):
    for name in ("odd", "plain"):
        broker.save_schedule(name, "@daily", name, queue="jobs")
    rows(engine, "UPDATE rowq_schedules SET time_zone = 'Mars/Olympus' WHERE name = 'odd'")
    make_due(engine)
    scheduler = Scheduler(database_of(broker), {}, ())
    assert [run(scheduler.firing_batch()) for _ in range(2)] == [1, 0]
    assert caplog.text.count("'odd' cannot be sent") == 1
    rows(engine, f"UPDATE rowq_schedules SET time_zone = 'UTC', next_at = {PAST}")
    run(scheduler.firing_batch())
    assert [one.payload for one in queue.find()] == ["plain", "odd"]


@on_sqlite
def test_a_declared_schedule_is_not_taken_over_while_its_workers_are_down(url, broker, engine):
    broker.schedule("billing", "@daily", 1, queue="jobs")
    skip_ahead(broker, 0)
    rows(engine, "UPDATE rowq_schedules SET seen_at = datetime('now', '-1 hour')")
    with rowq.connect(url) as web:
        with pytest.raises(rowq.InvalidInput, match="code declares"):
            web.save_schedule("billing", "@hourly", 2, queue="other")
        web.get_schedule("billing").delete()
        assert web.save_schedule("billing", "@hourly", 2, queue="other").saved
