"""`run` loses nothing by default, and refuses what would. In the shared session."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyspark.errors import StreamingQueryException

import rowq
import rowq.spark
from rowq.pipeline import list_streams
from rowq.spark import file_sink
from rowq.spark.locations import reach
from tests.spark.driving import finish, payloads

pytestmark = [pytest.mark.spark, pytest.mark.databases("sqlite"), pytest.mark.timeout(900)]


@pytest.fixture
def run(spark, url, tmp_path):
    def call(to="out", **options):
        to = to if ":" in to else tmp_path / to
        return rowq.spark.run(spark, "jobs", to, url=url, once=True, **options)

    return call


def rows_in(spark, folder, *names):
    rows = spark.read.option("mergeSchema", True).parquet(str(folder))
    return list(map(tuple, rows.orderBy("_message.id").select(*names).collect()))


def test_a_look_through_the_console_consumes_nothing(spark, url, broker, queue):
    queue.send_many(range(3))
    rows = spark.readStream.format("rowq").load(url=url, queue="jobs")
    with pytest.raises(StreamingQueryException, match="no checkpoint that lasts"):
        rows.writeStream.format("console").trigger(availableNow=True).start().awaitTermination()
    assert (queue.stats().ready, list_streams(broker)) == (3, [])


def test_a_run_that_would_lose_messages_is_refused_before_it_takes_one(
    run, broker, queue, tmp_path
):
    queue.send_many([{"total": "7", "country": "DE"}] * 3)
    broker.topic("loop").subscribe("jobs")
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "old.parquet").touch()
    kept = {"checkpoint": tmp_path / "kept"}
    for advice, options in {
        "With a LIMIT": {"query": "SELECT id FROM (SELECT * FROM messages LIMIT 2)"},
        "Did you mean 'country'": {"schema": "total INT, contry STRING"},
        "hold it as text": {"where": "total>5"},
        "No queue subscribes": {"to": "topic:events", **kept},
        "would never end": {"to": "topic:loop", **kept},
        "neither a path nor a URI": {"to": "kafka:events"},
        "holds old.parquet": {"to": "used"},
        "no jar for s3a://, which the checkpoint": {"checkpoint": "s3a://bucket/kept"},
    }.items():
        with pytest.raises(rowq.InvalidInput, match=advice):
            run(**options)
    assert (queue.stats().ready, list_streams(broker)) == (3, [])


def test_a_folder_on_a_slow_mount_is_awaited_and_one_on_another_machine_is_refused(
    run, spark, queue, tmp_path, monkeypatch
):
    queue.send(0)
    here = tmp_path / "here"
    monkeypatch.setattr("rowq.spark.outputs.reach", lambda path: reach(f"{here}/{Path(path).name}"))
    monkeypatch.setattr(file_sink, "_SECONDS_FOR_A_MOUNT", 0)
    with pytest.raises(rowq.InvalidInput, match="This machine does not see"):
        run()
    assert payloads(queue) == [0]

    monkeypatch.setattr(file_sink, "_SECONDS_FOR_A_MOUNT", 60)
    mounting = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: here.symlink_to(tmp_path))
    monkeypatch.setattr(file_sink, "time", mounting)
    run()
    assert (payloads(queue), spark.read.parquet(str(tmp_path / "out")).count()) == ([], 1)


def test_a_renamed_field_is_rescued_and_a_wider_column_needs_a_new_folder(
    spark, run, cli, queue, tmp_path
):
    queue.send_many([{"n": 0, "Total": 5}, {"n": 1, "amount": 7}, {"n": 2**40}])
    assert run(schema="n INT, total INT") == (2, 1)
    assert rows_in(spark, tmp_path / "out", "total", "_rescued") == [
        (5, None),
        (None, '{"amount":7}'),
    ]
    cli("requeue", "jobs", "--state", "dead", "--yes")
    with pytest.raises(rowq.InvalidInput, match="column n INT, and this run would write n BIGINT"):
        run(schema="n BIGINT, total INT")
    with pytest.raises(rowq.InvalidInput, match="has written to another folder"):
        run("wide", schema="n BIGINT, total INT", checkpoint=tmp_path / "out/_checkpoint")
    cli("pipeline", "release", "jobs")
    run("wide", schema="n BIGINT, total INT")
    old, new = (spark.read.parquet(str(tmp_path / name)) for name in ("out", "wide"))
    assert sorted(row.n for row in old.unionByName(new).collect()) == [0, 1, 2**40]


def test_a_stream_from_before_rescue_keeps_its_columns(spark, url, run, queue, engine, tmp_path):
    queue.send({"n": 0})
    run(schema="n INT", rescue=False)
    with engine.begin() as conn:
        conn.exec_driver_sql("UPDATE rowq_streams SET payload_schema = NULL")
    for options, last in (({}, ["n"]), ({"rescue": True}, ["n", "_rescued"])):
        preview = rowq.spark.preview(spark, "jobs", url=url, schema="n INT", **options)
        assert list(preview.columns) == [*last, "_message"]


def test_messages_keep_their_envelope_and_fields_on_the_way_to_a_topic(
    run, broker, queue, tmp_path
):
    broker.topic("events").subscribe("next")
    options = {"kind": "k", "key": "a", "group": "g", "priority": 3, "headers": {"h": 1}}
    options |= {"max_attempts": 7, "reply_to": "replies", "tenant": "acme"}
    sent = queue.get(queue.send({"n": "1", "more": [1]}, ttl=3600, **options).id)
    queue.send({"n": "2"}, group="g")
    common = {"to": "topic:events", "checkpoint": tmp_path, "schema": "n INT"}
    with pytest.raises(rowq.RowqError, match=r"would lose its kind, key,.*Select _message"):
        run(query="SELECT n FROM messages", **common)
    run(**common)
    first, second = broker.queue("next").find()
    assert (first.payload, second.payload) == ({"n": 1, "more": [1]}, {"n": 2})
    assert {name: getattr(first, name) for name in options} == options
    assert abs((first.expires_at - sent.expires_at).total_seconds()) < 300
    queue.send({"n": 3}, key="a", kind="k", tenant="acme")
    with pytest.raises(rowq.InvalidInput, match="has its key 'a'"):
        run(**common)
    run(on_duplicate="replace", **common)
    assert sorted(one["n"] for one in payloads(broker.queue("next"))) == [2, 3]


def test_a_backfill_that_has_written_rows_is_refused_another_query(spark, run, queue, tmp_path):
    finish(queue, [{"n": 0}, {"n": 1}])
    common = {"from_history": True, "schema": "n INT"}
    with pytest.raises(rowq.RowqError, match="DIVIDE_BY_ZERO"):
        run(query="SELECT 1 DIV n AS n, _message FROM messages", **common)
    mended = "SELECT n + 10 AS n, _message FROM messages"
    assert [run(query=mended, **common).read for _ in range(2)] == [2, 0]
    with pytest.raises(rowq.RowqError, match="has run with another --query"):
        run(query="SELECT n, _message FROM messages", **common)
    assert rows_in(spark, tmp_path / "out", "n") == [(10,), (11,)]


@pytest.mark.databases("postgresql")
def test_auto_adds_columns_while_the_stream_runs(
    spark, run, pipeline, queue, tmp_path, monkeypatch
):
    assert run(schema="auto") == (0, 0)
    queue.send_many([{"n": 0, "a": {"x y": "007"}}, {"n": 0.5, "a": {"z": True}, "new": [1]}])
    said = json.loads(pipeline("run", "jobs", "--schema", "auto", "--dry-run", "--json"))
    assert said["schema"] == "n DOUBLE,a STRUCT<`x y`: STRING, z: BOOLEAN>,new ARRAY<BIGINT>"
    monkeypatch.setattr("rowq.spark.runs._ROWS_TO_INFER_FROM", 1)
    assert run(schema="auto", max_rows=1) == (2, 0)
    queue.send({"n": "2"})
    run(schema="auto")
    assert rows_in(spark, tmp_path / "out", "n", "a.`x y`", "a.z", "new", "_rescued") == [
        (0, "007", None, None, None),
        (None, None, True, [1], '{"n":0.5}'),
        (None, None, None, None, '{"n":"2"}'),
    ]
