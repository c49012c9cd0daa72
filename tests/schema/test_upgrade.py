"""Databases of each release reach the current schema. tests/released checks their data."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

import rowq
import rowq.testing
from rowq.store.dialects import DIALECTS
from rowq.store.schema import migrator, upgrades
from rowq.store.statement import Result, rewritten
from tests.released import dump
from tests.released.catalogue import catalogue
from tests.released.dump import RELEASES
from tests.support import release
from tests.support.databases import autocommit, plain_engine
from tests.support.staging import SERVERS, open_transaction, rows, together
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def old_url(empty_url, database):
    dump.load_release(empty_url, RELEASES[-1], database)
    return empty_url


def migrate(url, **options):
    with rowq.connect(url, **options) as broker:
        return broker.migrate()


def stored_ids(url):
    with autocommit(url) as conn:
        query = "SELECT id, payload FROM rowq_messages UNION SELECT id, payload FROM rowq_history"
        return sorted(conn.exec_driver_sql(query))


def test_a_job_that_ran_for_hours_can_end_after_an_upgrade(old_url, monkeypatch):
    later = time.perf_counter_ns() + 3 * 3_600 * 10**9
    monkeypatch.setattr("rowq.worker.job.perf_counter_ns", lambda: later)
    with rowq.connect(old_url) as broker:
        broker.migrate()
        broker.queue("long").handler(lambda delivery: "ended")
        ticket = broker.queue("long").send(1)
        rowq.testing.drain(broker)
        assert ticket.wait(0) == "ended"


@pytest.mark.parametrize("commit", RELEASES)
def test_an_upgrade_that_is_cut_off_after_each_statement_ends_in_the_schema_of_a_new_database(
    empty_url, url, database, commit
):
    dump.load_release(empty_url, commit, database)
    before, tried = stored_ids(empty_url), set()

    def run_until_something_new():
        with autocommit(empty_url) as conn:
            conn.exec_driver_sql("BEGIN")
            op, result = migrator.migrate(DIALECTS[database]), None
            while True:
                text, values = op.send(result).render("?" if database == "sqlite" else "%s")
                ran = conn.exec_driver_sql(text, values, {"no_parameters": not values})
                result = Result(ran.all() if ran.returns_rows else [])
                if text not in tried and not text.startswith("SELECT"):
                    return tried.add(text)

    with pytest.raises(StopIteration):
        while True:
            run_until_something_new()
    assert any(text.startswith("INSERT INTO rowq_schema") for text in tried)
    # Only MySQL and MariaDB keep what a connection that was cut off has changed.
    assert migrate(empty_url) == (database in ("sqlite", "postgresql"))
    assert catalogue(empty_url) == catalogue(url)
    assert stored_ids(empty_url) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "commit"), [("command", "e3d718c"), ("django", "5bcb1b5"), ("alembic", "5bcb1b5")]
)
def test_an_upgrade_that_is_killed_midway_is_finished_by_the_same_command(
    empty_url, url, database, route, commit
):
    def run(*arguments):
        command = [sys.executable, "-m", "tests.schema.migrating", route, *arguments]
        return subprocess.run(command, cwd=ROOT, env=os.environ | {"ROWQ_URL": empty_url})

    dump.load_release(empty_url, commit, database)
    assert run("die").returncode == -signal.SIGKILL
    if database != "sqlite":
        with rowq.connect(empty_url) as broker, pytest.raises(rowq.SchemaError, match="version 1"):
            broker.queue("jobs").send(1)
    assert run().returncode == 0
    assert catalogue(empty_url) == catalogue(url)


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("holder IS NOT NULL)", "holder IS NULL)"),
        (" m.crashes,", ""),
        ("NOT NULL DEFAULT -1", "NOT NULL DEFAULT -2"),
    ],
    ids=["check", "view", "default"],
)
def test_comparing_schemas_notices_each_kind_of_difference(empty_url, url, text, changed):
    with rowq.connect(empty_url) as broker:
        sql = broker.migration_sql()
    assert text in sql
    dump.load(empty_url, sql.replace(text, changed))
    assert catalogue(empty_url) != catalogue(url)


def test_the_printed_statements_upgrade_a_database_too(old_url, url):
    with rowq.connect(old_url) as broker:
        dump.load(old_url, broker.migration_sql(pending=True))
        assert broker.migration_sql(pending=True) == ""
    assert catalogue(old_url) == catalogue(url)


def test_many_processes_upgrade_once(old_url):
    assert together(lambda _: migrate(old_url, pool_size=1), 4).count(True) == 1


def test_an_upgrade_runs_on_the_applications_own_engine(old_url, url):
    engine = plain_engine(old_url)
    assert migrate(engine)
    engine.dispose()
    assert catalogue(old_url) == catalogue(url)


@pytest.mark.databases("postgresql")
def test_an_upgrade_finds_its_tables_in_a_named_schema(empty_url):
    with autocommit(empty_url) as conn:
        conn.exec_driver_sql("CREATE SCHEMA jobs")
    inside = f"{empty_url}?options=-csearch_path%3Djobs"
    dump.load_release(inside, RELEASES[-1], "postgresql")
    with rowq.connect(empty_url, schema_name="jobs") as broker:
        assert broker.migrate()
        assert broker.migration_sql(pending=True) == ""
        assert broker.queue("orders").find("dead").count() == 1


def test_a_view_of_the_users_own_survives_an_upgrade(old_url):
    with autocommit(old_url) as conn:
        conn.exec_driver_sql("CREATE VIEW states AS SELECT state FROM rowq_all")
        assert migrate(old_url)
        assert "dead" in conn.exec_driver_sql("SELECT * FROM states").scalars().all()


@pytest.mark.databases(*SERVERS)
def test_an_upgrade_that_cannot_get_a_table_names_the_blocker(old_url, database, monkeypatch):
    monkeypatch.setattr(migrator, "LOCK_SECONDS", 1)
    engine = plain_engine(old_url)
    with open_transaction(engine) as conn:
        own_id = "pg_backend_pid()" if database == "postgresql" else "CONNECTION_ID()"
        who = conn.execute(sa.text(f"SELECT {own_id} FROM rowq_messages")).scalar()
        with pytest.raises(rowq.DatabaseUnavailable, match=f"connection {who}, open for"):
            migrate(old_url, timeout=2)
    engine.dispose()
    assert migrate(old_url)


def test_a_long_upgrade_says_how_far_it_is(old_url, monkeypatch, caplog):
    def moves(dialect, present):
        yield from upgrade.moves(dialect, present)
        marking = "UPDATE rowq_messages SET crashes = crashes + 100 WHERE TRUE"
        yield upgrades.Change("marking messages", [marking], paged="rowq_messages")

    def after_a_report(text):
        said = len(caplog.records)
        wait_until(lambda: "+ 100" not in text or len(caplog.records) > said + 1)
        return text

    def slowly(dialect, changes, apply=migrator._apply):
        return rewritten(apply(dialect, changes), after_a_report)

    upgrade = upgrades.UPGRADES[2]
    monkeypatch.setitem(upgrades.UPGRADES, 2, upgrade._replace(moves=moves))
    engine = plain_engine(old_url)
    [(count,)] = rows(engine, "SELECT COUNT(*) FROM rowq_messages")
    monkeypatch.setattr(migrator, "PAGE_ROWS", count // 2 + 1)
    monkeypatch.setattr(migrator, "PROGRESS_SECONDS", 0.01)
    monkeypatch.setattr(migrator, "_apply", slowly)
    migrate(old_url)
    assert "marking messages, 0% done" in caplog.text and "messages, 50% done" in caplog.text
    marked = "SELECT COUNT(*) FROM rowq_messages WHERE crashes BETWEEN 100 AND 199"
    assert rows(engine, marked) == [(count,)]
    engine.dispose()


@pytest.mark.parametrize("table", ["stream", "export"])
def test_an_upgrade_beside_a_stream_or_an_export_is_refused(old_url, database, table):
    with autocommit(old_url) as conn:
        conn.exec_driver_sql(f"UPDATE rowq_{table}s SET seen_at = {DIALECTS[database].now}")
    before = catalogue(old_url)
    with pytest.raises(rowq.SchemaError, match=f"{table} '(etl|archive)'"):
        migrate(old_url)
    assert catalogue(old_url) == before


OLDER_PROGRAM = """
import json, sys, rowq
broker = rowq.connect()
broker.migrate()
jobs = broker.queue("jobs")
broker.queue("idle").handler(print)
with rowq.Worker(broker) as worker:
    while not broker.workers():
        pass
    print(worker.name, flush=True)
    input()
jobs.send("before", key="kept")
print("stopped", flush=True)
for line in sys.stdin:
    try:
        print(jobs.send("after", **json.loads(line)).is_new, flush=True)
    except rowq.RowqError:
        print("refused", flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_an_older_worker_stops_an_upgrade_and_an_older_sender_loses_nothing(
    empty_url, tmp_path, commit
):
    with subprocess.Popen(
        [sys.executable, "-c", OLDER_PROGRAM],
        env=release.environment(release.install(commit, tmp_path), empty_url),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as older:

        def ask(line):
            print(line, file=older.stdin, flush=True)
            return older.stdout.readline().strip()

        name = older.stdout.readline().strip()
        with pytest.raises(rowq.SchemaError) as refusal:
            migrate(empty_url)
        assert f"worker {name!r}" in str(refusal.value)
        assert ask("") == "stopped"
        assert migrate(empty_url)

        sends = [{}, {"group": "g"}, {"key": "new"}, {"delay": 60}]
        sends += [{"tenant": "acme"}, {"tenant": "acme", "key": "theirs"}] * (commit != RELEASES[0])
        answers = [ask(json.dumps(options)) for options in sends]
        assert answers == ["refused" if "key" in one else "True" for one in sends]
        older.stdin.close()

    with rowq.connect(empty_url) as broker:
        jobs = broker.queue("jobs")
        sent = [one for one, answer in zip(sends, answers, strict=True) if answer == "True"]
        assert jobs.find().count() == 1 + len(sent)
        assert not jobs.send("again", key="kept").is_new
        assert len(jobs.receive(10)) == 1 + sum("delay" not in one for one in sent)


def test_each_key_goes_to_its_messages_tenant_however_often_that_is_done(old_url):
    migrate(old_url)
    with autocommit(old_url) as conn:
        for _ in range(2):
            query = "SELECT dedupe_key, tenant, previous_id IS NULL FROM rowq_keys WHERE queue = "
            assert sorted(map(tuple, conn.exec_driver_sql(f"{query} 'keyed'"))) == [
                ("ended", "acme", True),
                ("live", "acme", True),
                ("replaced", "acme", True),
                ("running", "acme", False),
                ("shared", "acme", True),
                ("shared", "globex", True),
                ("window", "globex", True),
            ]
            for statement in upgrades._give_keys_to_tenants():
                conn.exec_driver_sql(statement)


def test_settings_keep_their_text_and_order_however_often_they_are_moved(old_url, database):
    tags = {"extensions": "é😀"}
    outcomes = {"zebra": 1.0, "extensions": {"b": 1, "a": 2}, "a": None}
    stored = {
        "both": {"tags": tags, "extensions": {"outcomes": outcomes}},
        "only extensions": {"extensions": {"stages": ["legal"]}},
        "neither": {"tags": tags},
    }
    with autocommit(old_url) as conn:
        for name, settings in stored.items():
            text = json.dumps(settings, separators=(",", ":"), ensure_ascii=False)
            insert = sa.text("INSERT INTO rowq_queues (name, settings) VALUES (:name, :text)")
            conn.execute(insert, {"name": name, "text": text})
        lifting = upgrades._lift_extensions(DIALECTS[database])
        conn.exec_driver_sql(lifting, execution_options={"no_parameters": True})
    with rowq.connect(old_url) as broker:
        broker.migrate()
        both, only, neither = (broker.queue(name).settings() for name in stored)
    assert (both.tags, json.dumps(both.outcomes)) == (tags, json.dumps(outcomes))
    assert (only, neither) == (rowq.Settings(stages=["legal"]), rowq.Settings(tags=tags))


def test_waiting_workflows_and_shared_trials_get_holders_of_their_own(old_url):
    migrate(old_url)
    with autocommit(old_url) as conn:
        waiting = "SELECT holder, due_at, ready_at FROM rowq_messages WHERE id IN (1, 3, 7)"
        assert set(map(tuple, conn.exec_driver_sql(waiting))) == {("step", None, None)}
        in_trial = "SELECT holder_name FROM rowq_messages WHERE holder = 'trial'"
        assert ["trial" in name for (name,) in conn.exec_driver_sql(in_trial)] == [False] * 2


def test_an_attached_row_that_crashed_in_a_shared_trial_runs_again(old_url):
    """Its third crash would make it dead, had it been running alone."""
    with autocommit(old_url) as conn:
        suspect = "SELECT holder, holder_name FROM rowq_messages WHERE queue = 'suspects'"
        holder, name = conn.exec_driver_sql(suspect).first()
        copying = "rowq_holder = :holder, rowq_holder_name = :name, rowq_lease_token = 7"
        counts = "rowq_attempts = 1, rowq_crashes = 2"
        update = sa.text(f"UPDATE invoices SET {copying}, {counts} WHERE id = 2")
        conn.execute(update, {"holder": holder, "name": name})
    with rowq.connect(old_url) as broker:
        broker.migrate()
        invoices = broker.attach("invoices")
        invoices.handler(lambda delivery: "innocent")
        rowq.testing.drain(broker)
        assert [(one.result, one.crashes) for one in invoices.find("done")] == [("innocent", 3)]


def test_an_upgrade_tells_dead_letters_from_messages_that_were_moved(broker, engine, database):
    jobs, failed = broker.queue("jobs"), broker.queue("failed")
    jobs.configure(dead_letter="failed")
    once, twice, back, moved = [jobs.send(n) for n in range(4)]
    for delivery in jobs.receive(3):
        delivery.fail("no")
    for ticket in (twice, back):
        failed.find(id=ticket.id).move("jobs")
    jobs.find(id=back.id).hold()
    jobs.find(id=moved.id).move("failed")
    jobs.receive()[0].fail("no")
    rows(engine, "UPDATE rowq_messages SET died_in = NULL")
    with engine.begin() as conn:
        conn.exec_driver_sql(upgrades._mark_dead_letters(DIALECTS[database]))
    assert [one.get().died_in for one in (once, twice, back, moved)] == ["jobs", "jobs", None, None]
