"""rowq pipeline, in the shared session."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import StreamingQueryException

import rowq
from rowq.spark.sessions import explained
from tests.spark.driving import START, count, finish, payloads

on_spark = pytest.mark.spark
pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.timeout(900)]


def bodies(queue):
    return [(message.body, message.key) for message in queue.find()]


@on_spark
def test_load_gives_what_send_gives(cli, pipeline, broker, tmp_path):
    files = {
        "a.CSV": 'Sales\r\n\r\nid;note\r\n00123;"two\r\nlines"\r\n7;é\r\n'.encode("utf-16"),
        "b.json.gz": gzip.compress(
            b'[{"id": 7}, {"id": 8, "x": [5e-324, 12345678901234567890123]}]'
        ),
        "more/c.txt": b'{"id": "z", "x": null}\n',
    }
    options = ("--key-field", "id", "--group-field", "id", "--kind", "row", "--priority", "5")
    (tmp_path / "in" / "more").mkdir(parents=True)
    (tmp_path / "in" / "_SUCCESS").write_text("not a record")
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(content)
        cli("send", "sent", "--file", f"in/{name}", *options)
    said = pipeline("load", "loaded", "in", *options, "--json")
    assert json.loads(said) == {"records": 5, "sent": 4, "duplicates": 1, "files": 3, "skipped": 0}
    assert bodies(broker.queue("loaded")) == bodies(broker.queue("sent"))
    marks = [(one.group, one.kind, one.priority) for one in broker.queue("loaded").find()]
    assert marks == [(group, "row", 5) for group in ("00123", "7", "8", "z")]
    assert "Skipped 3 files already loaded" in pipeline("load", "loaded", "in")


@on_spark
def test_load_names_a_bad_line_and_sends_nothing(pipeline, queue, engine, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("n,m\n1,2\n")
    (tmp_path / "in" / "b.csv").write_text("n,m\n1,2\nx,2\n")
    said = pipeline("load", "jobs", "in", "--schema", "n INT", status=1)
    assert "b.csv': Line 3" in said and said.count("\n") == 1
    assert (payloads(queue), count(engine, "rowq_staged")) == ([], 0)


@on_spark
def test_load_takes_parquet(pipeline, queue, tmp_path):
    rows = [{"a.b": 1, "c": {"d": [1.5]}}, {"a.b": 2, "c": None}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    pipeline("load", "jobs", "rows.parquet", "--key-field", '"a.b"')
    assert [(m.payload, m.key) for m in queue.find()] == list(zip(rows, "12", strict=True))


@on_spark
def test_run_transforms_into_another_queue_and_reports_misfits(pipeline, broker, queue):
    queue.send_many([{"n": "1"}, {"n": 2}, {"n": "many"}, {"n": 3, "skip": True}])
    said = pipeline(
        *("run", "jobs", "--to", "queue:doubled", "--checkpoint", "kept", "--once"),
        *("--schema", "n INT", "--query", "SELECT n * 2 AS twice FROM messages"),
        *("--where", "skip missing"),
    )
    assert "Streamed 2 messages" in said and "1 more did not fit" in said
    assert payloads(broker.queue("doubled")) == [{"twice": 2}, {"twice": 4}]
    assert (payloads(queue, "dead"), queue.stats().ready) == ([{"n": "many"}], 1)


@on_spark
def test_export_then_report_agree_with_plain_sql(pipeline, broker, queue, engine, tmp_path):
    for name in ("jobs", "mail"):
        broker.queue(name).configure(retention=None)
    finish(queue, range(5))
    queue.send_many([{}] * 4)
    broker.queue("mail").send(0, kind="welcome")
    broker.queue("mail").find().cancel()
    for delivery in queue.receive(3):
        delivery.retry("timeout", delay=0)
    for delivery in queue.receive(4):
        delivery.fail("timeout" if delivery.attempts > 1 else "bad")
    with engine.begin() as conn:
        conn.exec_driver_sql(
            "UPDATE rowq_history SET first_due_at = '2024-01-31 23:00:00', "
            "first_attempt_at = '2024-01-31 23:00:0' || id, "
            "last_attempt_at = '2024-01-31 23:59:55', "
            "finished_at = datetime('2024-01-31 23:59:55', id || ' seconds') WHERE queue = 'jobs'"
        )
        conn.exec_driver_sql("UPDATE rowq_history SET finished_at = '2024-02-01' WHERE id = 10")
        expected = conn.exec_driver_sql(
            "SELECT queue, kind, COUNT(*), SUM(state = 'done'), SUM(state = 'dead'), "
            "SUM(state = 'cancelled'), SUM(attempts > 1) FROM rowq_history GROUP BY 1, 2 ORDER BY 1"
        ).all()

    assert "Exported 10 rows" in pipeline("export", "--to", "lake")
    days = sorted(path.name for path in (tmp_path / "lake").glob("date=*"))
    assert days == ["date=2024-01-31", "date=2024-02-01"]
    figures = json.loads(pipeline("report", "lake", "--json", "--out", "report.html"))
    names = ("queue", "kind", "finished", "done", "dead", "cancelled", "retried")
    assert [tuple(group[name] for name in names) for group in figures["groups"]] == expected
    jobs = figures["groups"][0]
    assert (jobs["retry_rate"], jobs["dead_rate"]) == (3 / 9, 4 / 9)
    assert (jobs["wait"]["p50"], jobs["wait"]["p99"], jobs["run"]["p50"]) == (5, 9, 3)
    assert jobs["errors"] == {"timeout": 3, "bad": 1}
    assert jobs["throughput"]["dead"] == [0] * 5 + [1] * 4
    assert (tmp_path / "report.html").read_text().count("<svg") == 4

    finish(queue, [5])
    assert "Exported 1 row to lake. Pruned 7." in pipeline("export", "--to", "lake", "--prune")
    assert count(engine, "rowq_history") == count(engine, "rowq_history WHERE state = 'dead'") == 4


def test_streams_shows_what_is_held_and_release_gives_it_back(cli, queue, query):
    queue.send_many(range(3))
    query(stream="etl").next(START)
    query(stream="lake", table="history").next(START)
    stream, export = map(json.loads, cli("pipeline", "streams", "--json").splitlines())
    assert (stream["name"], stream["held"], export["type"]) == ("etl", 3, "export")
    assert cli("pipeline", "streams").splitlines()[1].split()[:4] == ["etl", "jobs", "1", "3"]
    assert "held 3 messages" in cli("pipeline", "release", "etl")
    cli("pipeline", "release", "lake")
    assert (cli("pipeline", "streams"), queue.stats().ready) == (
        "There is no stream or export.\n",
        3,
    )


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("export --to lake --master yarn", "SQLite is a file on one machine"),
        ("export --to lake --conf spark.master=yarn", "SQLite is a file on one machine"),
        ("load jobs missing.csv", "no file to load at 'missing.csv'"),
        ("load jobs rowq.db --format xml", "--format must be"),
        ("load jobs rowq.db --format parquet --delimiter ;", "--delimiter is not for Parquet"),
        ("export --to lake", "Spark needs Java 17 or later, and JAVA_HOME"),
    ],
)
def test_a_mistake_gets_one_line_before_spark_starts(cli, monkeypatch, tmp_path, arguments, advice):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    [line] = cli("pipeline", *arguments.split(), status=1).splitlines()
    assert advice in line


def test_a_python_that_starts_too_slowly_for_spark_gets_advice():
    said = "[STREAM_FAILED] Query terminated with exception: Python worker failed to connect back."
    with pytest.raises(rowq.RowqError, match="too busy"), explained():
        raise StreamingQueryException(said)
