"""rowq's tables in a PostgreSQL schema of their own."""

import asyncio
import json
import os
import subprocess
import sys

import psycopg
import pytest
import sqlalchemy as sa
from click.testing import CliRunner

import rowq
from rowq.cli.app import app
from rowq.client.broker import database_of
from rowq.spark.options import Options
from rowq.store.connections.wakeups import channel_of
from tests.released import dump
from tests.support.databases import plain_engine
from tests.support.staging import in_thread, rows, take_all
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("postgresql")
APP = """
import rowq
broker = rowq.connect({options})
broker.queue("jobs").handler()(lambda delivery: "ran")
"""


@pytest.fixture
def url(empty_url):
    return empty_url


@pytest.fixture
def broker(url):
    with rowq.connect(url, schema_name="My-jobs") as broker:
        assert broker.migrate()
        yield broker


def schemas_of_rowq(engine):
    return rows(
        engine,
        "SELECT relnamespace::regnamespace::text FROM pg_class WHERE relname ~ '^rowq_' "
        "UNION SELECT typnamespace::regnamespace::text FROM pg_type WHERE typname ~ '^rowq_'",
    )


def test_everything_is_made_and_used_in_the_schema(broker, queue, engine):
    assert schemas_of_rowq(engine) == [('"My-jobs"',)]
    assert not broker.migrate()
    queue.configure(max_running=5)
    broker.topic("news").subscribe("jobs")
    broker.topic("news").publish({"n": 0})
    queue.send_many([rowq.Draft({"n": n}, key=str(n), group="g") for n in (1, 2)])
    queue.handler()(lambda delivery: delivery.payload["n"])
    rowq.Worker(broker).run(until_empty=True)
    broker.upkeep()

    assert sorted(one.result for one in queue.find(state="done")) == [0, 1, 2]
    assert rows(engine, 'SELECT count(*) FROM "My-jobs".rowq_all') == [(3,)]


def test_a_field_index_is_made_found_and_dropped_there(url, broker, engine):
    def run(*arguments):
        arguments = ["index", "rowq_messages", "n", *arguments, "--schema-name", "My-jobs"]
        result = CliRunner().invoke(app, [*arguments, "--url", url])
        assert result.exit_code == 0, result.output
        return result.output

    indexes = "SELECT indexdef FROM pg_indexes WHERE indexname ~ '_by_n_'"
    assert 'ON "My-jobs".rowq_history' in run("--sql")
    run()
    assert ["'rowq_messages'" in text for (text,) in rows(engine, indexes)] == [True, True]
    run("--drop")
    assert rows(engine, indexes) == []


@pytest.mark.parametrize("is_async", [False, True])
def test_callers_and_handlers_keep_their_own_search_path(broker, queue, engine, is_async):
    rows(engine, "CREATE TABLE ledger (path text)")
    booking = sa.text("INSERT INTO ledger SELECT current_setting('search_path')")

    async def book(delivery):
        await delivery.conn.execute(booking)

    queue.handler(guarantee="exactly_once")(
        book if is_async else lambda delivery: delivery.conn.execute(booking).close()
    )
    with engine.begin() as conn:
        ticket = queue.send(1, conn=conn)
        conn.execute(booking)
    rowq.Worker(broker).run(until_empty=True)

    assert ticket.get().state == "done"
    assert rows(engine, "SELECT path FROM public.ledger") == [('"$user", public',)] * 2


def test_an_attached_table_stays_where_it_is(broker, engine):
    rows(engine, "CREATE TABLE orders (id int PRIMARY KEY)")
    orders = broker.attach("orders")
    orders.migrate()
    rows(engine, "INSERT INTO orders (id) VALUES (7)")
    orders.enqueue()
    assert take_all(orders) == [{"id": 7}]


def test_two_schemas_and_the_default_are_independent_even_on_one_engine(url, engine):
    brokers = [rowq.connect(engine, schema_name=name) for name in (None, "a", "b")]
    assert [broker.migrate() for broker in brokers] == [True] * 3
    for number, broker in enumerate(brokers):
        assert broker.queue("jobs").send(number, key="same").is_new
    brokers[1].queue("jobs").pause()
    assert [take_all(broker.queue("jobs")) for broker in brokers] == [[0], [], [2]]


def test_a_send_wakes_only_the_waiters_of_its_schema(url, broker, queue, engine):
    with (
        rowq.connect(url, schema_name="other", poll_interval=60) as other,
        rowq.connect(url, schema_name="My-jobs", poll_interval=60) as same,
        psycopg.connect(url, autocommit=True) as listener,
    ):
        other.migrate()
        channels = [channel_of(database_of(b).pool.dialect, "jobs") for b in (same, other)]
        for channel in channels:
            listener.execute(f"LISTEN {channel}")
        waiting = in_thread(same.queue("jobs").receive, wait=30)
        wait_until(lambda: rows(engine, 'SELECT 1 FROM "My-jobs".rowq_waiters'))
        queue.send("hello")

        assert [one.payload for one in waiting.result(30)] == ["hello"]
        [note] = listener.notifies(timeout=30, stop_after=1)
        assert note.channel == channels[0] != channels[1]


def test_the_printed_schema_makes_the_same(url):
    dump.load(url, rowq.connect(schema_name="jobs").migration_sql("postgresql"))
    with rowq.connect(url, schema_name="jobs") as broker:
        assert not broker.migrate()
    assert schemas_of_rowq(plain_engine(url, poolclass=sa.NullPool)) == [("jobs",)]


def test_the_argument_comes_before_the_url_and_that_before_the_environment(url, monkeypatch):
    monkeypatch.setenv("ROWQ_SCHEMA_NAME", "third")
    assert rowq.connect(url).url.endswith("?schema_name=third")
    assert rowq.connect(f"{url}?schema_name=second").url.endswith("=second")
    assert rowq.connect(f"{url}?schema_name=second", schema_name="first").url.endswith("=first")


def test_sparks_executors_learn_the_schema_from_the_driver(url, broker, queue, monkeypatch):
    queue.send("hello")
    targets = [Options({"url": url, "schemaName": "My-jobs"}).target()]
    monkeypatch.setenv("ROWQ_SCHEMA_NAME", "My-jobs")
    targets.append(Options({"url": url}).target())
    monkeypatch.delenv("ROWQ_SCHEMA_NAME")
    for target in targets:
        with target.connect() as executor:
            assert executor.queue("jobs").find().count() == 1


@pytest.mark.slow
def test_the_flag_reaches_commands_and_a_workers_processes(url, tmp_path):
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, [*arguments, "--url", url, "--schema-name", "jobs"])
        assert result.exit_code == status, result.output
        return result.stdout

    def work(options):
        (tmp_path / "app.py").write_text(APP.format(options=options))
        command = ["worker", "app:broker", "--until-empty", "--url", url, "--schema-name", "jobs"]
        return subprocess.run(
            [sys.executable, "-B", "-m", "rowq", *command],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    run("migrate")
    run("send", "jobs", "1")
    assert "names the schema 'other'" in work("schema_name='other'").stderr
    assert work("").returncode == 0
    assert json.loads(run("list", "jobs", "--state", "done", "--json"))["result"] == "ran"
    run("doctor")
    assert "ROWQ_SCHEMA_NAME" not in os.environ


def test_an_async_caller_joins_with_the_schema(url, broker, queue):
    async def send():
        async with await psycopg.AsyncConnection.connect(url) as conn:
            await queue.aio.send("hello", conn=conn)

    asyncio.run(send())
    assert take_all(queue) == ["hello"]


@pytest.mark.parametrize("name", ["", 'a"b', "a.b", "a%s", "pg_jobs", "x" * 64, 7])
def test_a_name_that_cannot_be_a_schemas_is_refused(name):
    with pytest.raises(rowq.InvalidInput, match="letters, digits"):
        rowq.connect(schema_name=name)


def test_mysql_refuses_a_schema_and_sqlite_ignores_it(tmp_path):
    with pytest.raises(rowq.InvalidInput, match="a schema is a database"):
        rowq.connect("mysql://user@127.0.0.1/app", schema_name="jobs")
    with rowq.connect(f"sqlite:///{tmp_path / 'a.db'}", schema_name="jobs") as broker:
        assert broker.queue("jobs").send(1).is_new
