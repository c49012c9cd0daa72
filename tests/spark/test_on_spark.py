"""The data source under a real Spark session."""

import json
import shutil
import threading
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from pyspark import TaskContext
from pyspark.errors import PySparkException

import rowq
from rowq.model.streaming import StreamError
from rowq.pipeline import release
from tests.spark.driving import count, payloads, python_in
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.spark, pytest.mark.timeout(900)]


def written(spark, folder):
    return sorted(int(row.payload) for row in spark.read.parquet(str(folder)).collect())


@pytest.mark.databases("mariadb")  # Other tests here stream from the other three.
def test_rows_go_in_through_and_out_exactly_once(spark, url, broker, queue, tmp_path):
    spark.range(3_000, numPartitions=2).write.format("rowq").save(
        url=url, queue="jobs", mode="append"
    )
    streamed = rowq.spark.run(
        spark, "jobs", tmp_path / "out", url=url, schema="id BIGINT", once=True, max_rows=2_500
    )
    assert streamed == (3_000, 0)
    rows = spark.read.parquet(str(tmp_path / "out")).select("id").collect()
    assert sorted(row.id for row in rows) == list(range(3_000))
    assert queue.find().count() == 0


def test_the_manuals_python_runs_from_top_to_bottom(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(python_in("spark.md")), {})
    assert "|orders| done|  100|" in capsys.readouterr().out
    assert pq.read_table(tmp_path / "out" / "etl").num_rows == 100


@pytest.mark.databases("postgresql")
def test_every_task_failing_once_changes_nothing(spark, url, broker, queue, engine, tmp_path):
    def fail_once(batches):
        yield from batches
        if TaskContext.get().attemptNumber() == 0:
            raise RuntimeError("after the task has read its rows")

    def flaky(rows):
        return rows.mapInArrow(fail_once, rows.schema)

    flaky(spark.range(4_200, numPartitions=2)).write.format("rowq").save(
        url=url, queue="jobs", mode="append"
    )
    rows = flaky(spark.readStream.format("rowq").load(url=url, queue="jobs", numPartitions=2))
    rows.writeStream.format("rowq").trigger(availableNow=True).start(
        url=url, queue="copies", layout="messages", checkpointLocation=str(tmp_path / "kept")
    ).awaitTermination()
    assert payloads(broker.queue("copies")) == [{"id": n} for n in range(4_200)]
    assert (queue.find().count(), count(engine, "rowq_staged")) == (0, 0)


@pytest.mark.databases("mariadb")
def test_a_failed_job_publishes_nothing_and_leaves_no_staging(spark, url, queue, engine):
    rows = spark.range(20, numPartitions=2).selectExpr("IF(id = 19, double('NaN'), id) AS n")
    with pytest.raises(PySparkException, match="holds NaN"):
        rows.write.format("rowq").save(url=url, queue="jobs", mode="append")
    assert (queue.find().count(), count(engine, "rowq_staged")) == (0, 0)


@pytest.mark.databases("mysql")
def test_a_worker_and_a_running_query_share_a_queue(spark, url, broker, queue, tmp_path):
    queue.send_many(range(400))
    handled, may_go_on = [], threading.Event()

    @queue.handler
    def handle(delivery):
        handled.append(delivery.payload)
        may_go_on.wait(600)

    rows = spark.readStream.format("rowq").load(url=url, queue="jobs", maxRowsPerTrigger=100)
    with rowq.Worker(broker):
        query = rows.writeStream.start(
            str(tmp_path / "out"), checkpointLocation=str(tmp_path / "kept")
        )
        try:
            wait_until(lambda: query.exception() or queue.find("done").count(), 600)
            may_go_on.set()
            queue.send_many(range(400, 800))
            wait_until(lambda: query.exception() or not queue.find().count(), 600)
            assert query.exception() is None
        finally:
            may_go_on.set()
            query.stop()
    streamed = written(spark, tmp_path / "out")
    assert handled and streamed
    assert sorted(handled + streamed) == list(range(800))


@pytest.mark.databases("sqlite")
def test_a_deleted_checkpoint_loses_nothing(spark, url, broker, queue, tmp_path):
    def run(folder):
        return rowq.spark.run(spark, "jobs", tmp_path / folder, url=url, once=True)

    queue.send(0)
    run("old")
    queue.send(1)
    shutil.rmtree(tmp_path / "old" / "_checkpoint")
    with pytest.raises(StreamError, match="checkpoint is new"):
        run("old")
    release(broker, "jobs")
    shutil.rmtree(tmp_path / "old" / "_checkpoint")
    with pytest.raises(StreamError, match="skipped a batch"):
        run("old")
    assert release(broker, "jobs") == 1
    run("new")
    assert (written(spark, tmp_path / "old"), written(spark, tmp_path / "new")) == ([0], [1])


@pytest.mark.databases("sqlite")
def test_a_query_that_throws_says_why_and_a_mended_one_goes_on(spark, url, queue, tmp_path):
    def run(query):
        return rowq.spark.run(spark, "jobs", tmp_path / "out", url=url, query=query, once=True)

    queue.send_many([0, 1])
    with pytest.raises(rowq.RowqError, match=r"^Spark said: \[DIVIDE_BY_ZERO\][^\n]*$"):
        run("SELECT 1 / INT(payload) AS payload FROM messages")
    assert queue.stats().running == 2
    run("SELECT payload FROM messages")
    assert written(spark, tmp_path / "out") == [0, 1]


@pytest.mark.databases("sqlite")
def test_a_union_goes_on_while_one_of_its_queues_is_empty(spark, url, broker, tmp_path):
    broker.queue("a").send_many([0, 1])
    broker.queue("b").send(2)
    reader = spark.readStream.format("rowq").options(url=url, maxRowsPerTrigger=1)
    rows = reader.load(queue="a").union(reader.load(queue="b"))
    rows.writeStream.trigger(availableNow=True).start(
        str(tmp_path / "out"), checkpointLocation=str(tmp_path / "kept")
    ).awaitTermination()
    assert written(spark, tmp_path / "out") == [0, 1, 2]


@pytest.mark.databases("postgresql")
def test_typed_columns_survive_the_round_trip(spark, url, queue):
    rows = spark.sql(
        "SELECT TIMESTAMP'2024-01-31 09:30:00.123456Z' AS at, CAST(NULL AS INT) AS nothing, "
        "12345678901234567890.123456789BD AS exact, X'00FF' AS raw, DATE'2024-01-31' AS day, "
        "array(named_struct('tags', map('a', array(1, NULL)))) AS `nested $`"
    )
    rows.write.format("rowq").save(url=url, queue="jobs", mode="append")
    [payload] = payloads(queue)
    assert Decimal(payload["exact"]) == Decimal("12345678901234567890.123456789")
    assert datetime.fromisoformat(payload["at"]) == datetime(2024, 1, 31, 9, 30, 0, 123456, UTC)
    read = spark.read.format("rowq").load(url=url, payloadSchema=rows.schema.toDDL())
    assert read.select("payload.*").collect() == rows.collect()


@pytest.mark.databases("postgresql")
def test_no_password_reaches_a_plan_a_checkpoint_or_an_error(spark, url, queue, tmp_path, capsys):
    parsed = sa.make_url(url)
    password = parsed.password or "not-checked-by-the-server"
    url = parsed.set(password=password).render_as_string(hide_password=False)
    queue.send(0)
    spark.read.format("rowq").load(url=url).explain(True)
    rows = spark.readStream.format("rowq").load(url=url, queue="jobs")
    rows.explain(True)
    sink = {"url": url, "queue": "copies", "checkpointLocation": str(tmp_path / "kept")}
    failing = rows.selectExpr("1 / (id - id) AS n").writeStream.format("rowq")
    query = failing.trigger(availableNow=True).start(**sink)
    with pytest.raises(PySparkException, match="DIVIDE_BY_ZERO") as failure:
        query.awaitTermination()
    query.explain(True)
    files = [path for path in (tmp_path / "kept").rglob("*") if path.is_file()]
    shown = [*capsys.readouterr(), str(failure.value), str(query.exception())]
    shown += [json.dumps(query.status), *(path.read_text("latin-1") for path in files)]
    assert files and "Physical Plan" in shown[0]
    assert [text for text in shown if password in text] == []


@pytest.mark.databases("sqlite")
def test_a_running_session_keeps_its_settings(spark, url):
    zone, partitions = "spark.sql.session.timeZone", "spark.sql.shuffle.partitions"
    before = spark.conf.getAll
    try:
        spark.conf.set(zone, "Asia/Tokyo")
        spark.conf.set(partitions, "7")
        chosen = spark.conf.getAll
        assert rowq.spark.session().conf.getAll == chosen
        assert rowq.spark.session(conf={partitions: "3"}).conf.getAll == chosen | {partitions: "3"}
    finally:
        for name in (zone, partitions):
            spark.conf.set(name, before[name])
