from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

import rowq
from rowq.client.doctor import file_system_of, has_wal_reset_bug, setting_findings
from rowq.model.streaming import Offset
from rowq.pipeline import Export, Stream
from tests.support.databases import autocommit
from tests.support.waiting import wait_until

on_servers = pytest.mark.databases("postgresql", "mysql", "mariadb")


def trouble(cli, check, *options, status=0):
    """What it finds wrong under one heading, each with its remedy."""
    findings = cli.json("doctor", *options, status=status)
    wrong = [one for one in findings if one["check"] == check and one["level"] != "ok"]
    return " | ".join(f"{one['text']} {one['remedy']}" for one in wrong)


def test_sound_database_passes_every_check(cli, database):
    levels = {one["check"]: one["level"] for one in cli.json("doctor")}
    assert {levels[check] for check in ("schema", "queues", "streams")} == {"ok"}
    assert levels.get("transactions", "ok") == "ok"
    assert "bloat" in levels
    assert database in cli("doctor").stdout


def test_schema_that_is_absent_damaged_or_newer_is_an_error_and_is_left_alone(bare_cli, database):
    for _ in range(2):
        assert "rowq migrate" in bare_cli("doctor", status=1).stdout
    bare_cli("migrate")
    with autocommit(bare_cli.url) as conn:
        on_table = " ON rowq_messages" if database in ("mysql", "mariadb") else ""
        if database == "mysql":  # Under its default modes, 8.0.21 refuses any change to this table.
            conn.exec_driver_sql("SET sql_mode = ''")
        conn.exec_driver_sql(f"DROP INDEX rowq_messages_due{on_table}")
        conn.exec_driver_sql("DROP VIEW rowq_all")
        assert "missing: rowq_messages_due, rowq_all." in trouble(bare_cli, "schema", status=1)
        conn.exec_driver_sql("INSERT INTO rowq_schema (version) VALUES (99)")
        assert "Upgrade rowq" in trouble(bare_cli, "schema", status=1)


def test_work_that_nobody_takes_is_reported_with_its_reason(cli, broker, queue):
    queue.send({}, kind="new")
    assert "jobs has 1 ready, and no worker" in trouble(cli, "queues", "--strict", status=1)
    queue.handler(kind="old")(lambda delivery: None)
    with rowq.Worker(broker):
        assert trouble(cli, "queues").startswith("No live worker of jobs takes")
        assert "--by kind" in trouble(cli, "queues", "--older-than", 0)
    queue.pause()
    assert "rowq resume jobs" in trouble(cli, "queues")
    queue.resume()
    queue.receive()[0].fail("no")
    assert "jobs has 1 dead" in trouble(cli, "queues")


def test_silent_streams_and_exports_are_reported(cli, broker, queue):
    queue.send_many([1, 2, 3])
    queue.receive()[0].ack()
    Stream(broker, "lake", "jobs", 10).advance(Offset())
    Export(broker, "audit", 10).advance(Offset())
    assert trouble(cli, "streams") == ""
    found = trouble(cli, "streams", "--older-than", 0)
    assert "lake holds 2" in found
    assert "rowq pipeline release audit" in found


@pytest.mark.databases("sqlite")
def test_attached_table_that_was_dropped_is_reported(cli):
    with autocommit(cli.url) as conn:
        conn.exec_driver_sql("CREATE TABLE bills (id INTEGER PRIMARY KEY)")
        cli("attach", "bills")
        conn.exec_driver_sql("DROP TABLE bills")
    assert "table:bills cannot be read" in trouble(cli, "queues")
    assert "Left out table:bills" in cli("stats").stderr


@on_servers
def test_long_transaction_is_reported_with_the_way_to_end_it(cli, engine, database):
    with engine.begin() as conn:
        conn.exec_driver_sql("INSERT INTO rowq_messages (queue, payload) VALUES ('jobs', '1')")
        found = wait_until(lambda: trouble(cli, "transactions", "--older-than", 0))
        assert ("pg_terminate_backend" if database == "postgresql" else "KILL") in found
        # The servers are not on UTC, so a wrong zone would make it hours old.
        assert trouble(cli, "transactions", "--older-than", "1h") == ""


@pytest.mark.slow
@pytest.mark.databases("postgresql")
def test_dead_rows_are_reported(bare_cli):
    bare_cli("migrate")
    with autocommit(bare_cli.url) as conn:
        conn.exec_driver_sql("ALTER TABLE rowq_messages SET (autovacuum_enabled = false)")
        conn.exec_driver_sql(
            "INSERT INTO rowq_messages (queue, payload) "
            "SELECT 'jobs', '1' FROM generate_series(1, 11000)"
        )
        conn.exec_driver_sql("DELETE FROM rowq_messages")
    assert "VACUUM (ANALYZE) rowq_messages" in wait_until(lambda: trouble(bare_cli, "bloat"))


@pytest.mark.databases("postgresql")
def test_database_that_does_not_exist_is_an_error(cli):
    url = sa.make_url(cli.url).set(database="absent").render_as_string(hide_password=False)
    assert "Check the URL" in trouble(cli, "database", "--url", url, status=1)


def test_settings_that_can_lose_commits_are_named():
    unsafe = {"fsync": "off", "innodb_flush_log_at_trx_commit": "2", "max_allowed_packet": "1024"}
    named = [finding.text.split()[0] for finding in setting_findings(unsafe)]
    assert named == list(unsafe)
    assert not list(setting_findings({"fsync": "on", "synchronous_commit": "local"}))


def test_wal_reset_bug_is_known_by_version():
    assert all(map(has_wal_reset_bug, ("3.40.1", "3.44.5", "3.45.9", "3.50.6", "3.51.2")))
    assert not any(map(has_wal_reset_bug, ("3.44.6", "3.50.7", "3.51.3", "3.53.0")))


def test_file_system_is_that_of_the_innermost_mount(monkeypatch):
    kinds = {"/": "ext4", "/mnt/my share": "nfs4", "/mnt": "xfs"}
    mounts = [SimpleNamespace(mountpoint=folder, fstype=kind) for folder, kind in kinds.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    assert file_system_of(Path("/mnt/my share/app.db")) == "nfs4"
    assert file_system_of(Path("/mnt/my share2/app.db")) == "xfs"
