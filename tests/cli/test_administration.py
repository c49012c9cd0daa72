import json
import signal

import pytest

import rowq
from tests.support.databases import autocommit
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.databases("sqlite")


def test_migrate_can_be_repeated_and_prints_the_same_sql_offline(bare_cli, database):
    offline = bare_cli("migrate", "--sql", "--dialect", database, "--url", "not a url").stdout
    assert offline == bare_cli("migrate", "--sql").stdout
    assert "CREATE TABLE rowq_messages" in offline
    if database != "sqlite":
        assert "Run `rowq migrate`" in bare_cli("stats", status=1).stderr
    assert bare_cli("migrate").stdout.startswith("Migrated")
    assert "is up to date" in bare_cli("migrate").stdout
    bare_cli("migrate", "--dialect", database, status=2)


def test_configure_changes_only_what_is_named(cli, queue):
    cli(
        *("configure", "jobs", "--max-attempts", 3, "--max-crashes", 2, "--max-running", 4),
        *("--rate", "100/min", "--dead-letter", "failed", "--no-history", "--retention", "2d"),
        *("--dedupe-window", "90", "--tag", "team=a", "--tag", "tier=1", "--max-age", "1h"),
    )
    kept = {"max_attempts": 3, "max_crashes": 2, "history": False, "dedupe_window": 90}
    limits = {"max_running": 4, "rate": rowq.Rate(100, 60), "retention": 172_800, "max_age": 3600}
    tags = {"team": "a", "tier": "1"}
    assert queue.settings() == rowq.Settings(**kept, **limits, dead_letter="failed", tags=tags)
    assert "100/1m" in cli("configure", "jobs").stdout
    cli(
        *("configure", "jobs", "--max-running", "none", "--rate", "none", "--no-dead-letter"),
        *("--retention", "forever", "--tag", "tier=", "--max-age", "none"),
    )
    assert queue.settings() == rowq.Settings(**kept, retention=None, tags={"team": "a"})
    assert "100/1m" in cli("configure", "jobs", "--rate", "fast", status=2).stderr


def test_resuming_a_queue_leaves_its_held_messages(cli, queue):
    queue.send(1)
    cli("hold", "jobs")
    cli("pause", "jobs")
    cli("resume", "jobs", "--dry-run")
    assert cli.one("stats")["paused"]
    assert "--state held" in cli("resume", "jobs").stderr
    assert (queue.stats().paused, queue.stats().held) == (False, 1)
    cli("resume", "jobs", "--state", "held")
    assert queue.stats().ready == 1


def test_subscription_keeps_the_meaning_of_its_typed_filter(cli):
    cli("subscribe", "events", "all")
    cli("subscribe", "events", "seven", "--where", "id=7")
    cli("subscribe", "events", "others", "--where", "id!=7")
    for value, queue in (("7", "seven"), ('"7"', "seven"), ("8", "others")):
        assert cli.one("publish", "events", f'{{"id": {value}}}').keys() == {"all", queue}
    cli("unsubscribe", "events", "others")
    assert cli.json("topics") == [
        {"topic": "events", "queue": "all", "where": None},
        {"topic": "events", "queue": "seven", "where": {"id": {"$in": [7, "7"]}}},
    ]
    assert "not subscribed" in cli("unsubscribe", "events", "others", status=1).stderr
    assert "nothing was sent" in cli("publish", "other", "{}").stdout


def test_attached_table_is_enqueued_found_and_edited_by_its_key(cli, url):
    with autocommit(url) as conn:
        conn.exec_driver_sql(
            "CREATE TABLE bills (shop VARCHAR(9), n INT, total INT, PRIMARY KEY (shop, n))"
        )
        conn.exec_driver_sql("INSERT INTO bills VALUES ('a', 1, 50), ('a', 2, 500), ('b', 1, 700)")
    assert "ALTER TABLE" in cli("attach", "bills", "--sql").stdout
    assert "rowq attach" in cli("enqueue", "bills", status=1).stderr
    cli("attach", "bills")
    assert cli.one("enqueue", "bills", "--where", "total>100") == {"enqueued": 2}
    assert cli.one("show", '["a", 2]', "--queue", "table:bills")["payload"]["total"] == 500
    cli("delete", "table:bills", "--id", '["b", 1]', "--yes")
    assert '["a",2]' in cli("list", "table:bills").stdout
    assert cli.one("stats")["ready"] == 1
    with autocommit(url) as conn:
        assert conn.exec_driver_sql("SELECT COUNT(*) FROM bills").scalar() == 3


def test_workers_and_their_schedules_are_listed(cli, broker, queue):
    assert "No worker" in cli("workers").stderr
    queue.handler(lambda delivery: None)
    broker.schedule("nightly", "0 3 * * *", {}, "Europe/Berlin", queue="jobs")
    with rowq.Worker(broker) as worker:
        assert wait_until(lambda: cli.json("schedules"))[0]["cron"] == "0 3 * * *"
        assert "Europe/Berlin" in cli("schedules").stdout
        assert cli.one("workers")["queues"] == ["jobs"]
        assert worker.name in cli("workers").stdout


@on_sqlite
def test_watch_follows_the_queue_until_interrupted(spawn, url, queue):
    process = spawn("stats", "jobs", "--watch", "--interval", "50ms", "--json", "--url", url)
    wait_until(lambda: '"ready":0' in process.log(), 60)
    queue.send(1)
    wait_until(lambda: '"ready":1' in process.log())
    process.send_signal(signal.SIGINT)
    process.wait(60)
    assert {json.loads(line)["ready"] for line in process.log().splitlines()} == {0, 1}
