"""Merges and replays on Spark, in the shared session."""

import re
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyspark.sql import functions as F

import rowq
import rowq.spark
from rowq.pipeline import Stream
from rowq.spark import replays
from rowq.spark.delta import frames
from rowq.spark.delta.table import Snapshot
from rowq.spark.file_sink import folder_output
from rowq.spark.options import Options
from rowq.spark.reporting import read_folder
from rowq.spark.runs import Run
from tests.spark.driving import START, finish, lake_rows, python_in

pytestmark = [pytest.mark.spark, pytest.mark.databases("sqlite"), pytest.mark.timeout(900)]


def test_a_stream_keeps_each_keys_latest_change(spark, url, queue, tmp_path):
    def run(*changes, version="INT"):
        queue.send_many([dict(zip(("id", "v", "op"), one, strict=True)) for one in changes])
        options = {"merge_key": "ID", "sequence_by": "v", "delete_when": "op = 'd'"}
        options |= {"schema": f"id INT NOT NULL, v {version}, op STRING", "format": "delta"}
        rowq.spark.run(spark, "jobs", tmp_path / "out", url=url, once=True, **options)
        return [(row["id"], row["v"], row["op"]) for row in lake_rows(tmp_path / "out", "id")]

    first = (1, 2, "u"), (1, 1, "c"), (2, 1, "c"), (2, 1, "d"), (3, 1, "c"), (3, 1, None)
    assert run(*first, (None, 1, "c")) == [(1, 2, "u"), (3, 1, None)]
    assert queue.stats().dead == 1
    wider = run((1, 1, "late"), (2, 0, "late"), (3, 2**40, "u"), version="BIGINT")
    assert wider == [(1, 2, "u"), (3, 2**40, "u")]


def test_a_merged_table_gains_a_column_while_its_stream_runs(spark, url, queue, tmp_path):
    later = [{"id": 1, "more": "x"}]

    def go_on(read):
        if read == 1 and later:
            queue.send(later.pop())
        if read == 2:
            raise KeyboardInterrupt

    queue.send({"id": 1})
    options = {"format": "delta", "schema": "auto", "merge_key": "id", "on_progress": go_on}
    with pytest.raises(KeyboardInterrupt):
        rowq.spark.run(spark, "jobs", tmp_path / "out", url=url, **options)
    assert [(row["id"], row["more"]) for row in lake_rows(tmp_path / "out", "id")] == [(1, "x")]


def test_the_manuals_writer_merges_counts(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rowq.connect("sqlite:///shop.db") as shop:
        shop.queue("orders").send_many(range(3))
    exec(*python_in("spark-changes.md"), {})
    assert lake_rows(tmp_path / "out/counts", "queue") == [{"queue": "orders", "count": 3}]


def test_any_dataframe_is_merged_by_its_window(spark, url, queue, tmp_path):
    writer, refusals = rowq.spark.delta_writer(tmp_path / "out", merge_key=["window"]), []

    def write_twice(rows, number):
        writer(rows, number)
        with pytest.raises(rowq.InvalidInput, match="dropped as a repeat"):
            writer(rows, number)
        refusals.append(number)

    queue.send_many([{"at": f"2024-01-31T{hour}:30:00Z"} for hour in (10, 11, 10)])
    source = {"url": url, "queue": "jobs", "payloadSchema": "at TIMESTAMP", "maxRowsPerTrigger": 2}
    rows = spark.readStream.format("rowq").load(**source)
    counts = rows.groupBy(F.window("payload.at", "1 hour")).count().writeStream.outputMode("update")
    query = counts.foreachBatch(write_twice).trigger(availableNow=True)
    query.start(checkpointLocation=str(tmp_path / "kept")).awaitTermination()
    found = [
        (row["window"]["start"].hour, row["count"]) for row in lake_rows(tmp_path / "out", "count")
    ]
    assert (found, refusals) == ([(11, 1), (10, 2)], [0, 1])

    twice = spark.createDataFrame([(1, datetime(2024, 1, 1))] * 2, "n INT, at TIMESTAMP")
    with pytest.raises(Exception, match=r'{"n":1} is in the batch twice'):
        rowq.spark.delta_writer(tmp_path / "other", merge_key="n")(twice, 0)


def test_a_partitions_text_is_never_changed_in_silence(spark, tmp_path):
    output = folder_output(tmp_path, None, {"partition_by": "c"})
    rows = [("007", None), ("", None), ("", '{"x":1}')]
    rows = spark.createDataFrame(rows, "c STRING, _rescued STRING").coalesce(1)
    output.shaped(rows).write.parquet(str(tmp_path), "append", "c")
    assert set(map(tuple, read_folder(spark, tmp_path).collect())) == {
        (None, "007"),
        ('{"c":""}', None),
        ('{"c":"","x":1}', None),
    }
    with pytest.raises(Exception, match="holds empty text"):
        output.shaped(rows.drop("_rescued")).collect()


def test_a_replay_replaces_rows_and_never_loses_or_doubles_any(
    pipeline, queue, query, tmp_path, monkeypatch
):
    def totals():
        return [(row["day"], row["total"]) for row in lake_rows(tmp_path / "out", "day")]

    run = ("run", "jobs", "--to", "out", "--format", "delta", "--schema", "day INT, total INT")
    backfill = (*run, "--from-history", "--since", "1h ago")
    replay = (*backfill, "--replace-where", "day >= 2")
    queue.send_many([{"day": day, "total": 1} for day in (1, 2, 3)])
    pipeline(*run, "--once", "--query", "SELECT day, total * 100 AS total FROM messages")
    assert "could get their rows twice" in pipeline(*backfill, status=1)
    assert "Streamed 3" in pipeline(
        *replay, "--query", "SELECT day, total FROM messages WHERE day < 3"
    )
    assert totals() == [(1, 100), (2, 1)]
    now = datetime.now(UTC).isoformat()
    assert "had such rows before --since" in pipeline(*replay, "--since", now, status=1)
    assert "passes over some messages" in pipeline(*replay, "--where", "day=3", status=1)
    assert "another queue or program" in pipeline("run", "other", *replay[2:], status=1)
    assert "takes no --until" in pipeline(*replay, "--until", now, status=1)

    committing = Snapshot.commit

    def after_another_writer(*arguments):
        again = pa.table([[2], [1]], schema=pa.schema({"day": pa.int32(), "total": pa.int32()}))
        write_deltalake(tmp_path / "out", again, mode="append", schema_mode="merge")
        return committing(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "commit", after_another_writer)
        assert "Another writer has changed such rows" in pipeline(*replay, status=1)
    assert totals() == [(1, 100), (2, 1), (2, 1)]

    queue.send({"day": 4, "total": 1})
    query(stream="stopped").next(START)
    monkeypatch.setattr(replays, "_SECONDS_FOR_A_STREAM", 0)
    assert "holds messages that history lacks" in pipeline(*replay, status=1)


def test_a_replay_removes_no_row_whose_message_it_passes_over(pipeline, queue, tmp_path):
    _, other = (queue.send({"day": 1, "n": n}, tenant=f"t{n}") for n in (1, 2))
    run = ("run", "jobs", "--to", "out", "--format", "delta", "--schema", "day INT")
    pipeline(*run, "--once")
    replay = (*run, "--from-history", "--since", "1h ago", "--where", "n=1", "--replace-where")
    assert f"does not read message {other.id}," in pipeline(*replay, "day = 1", status=1)
    pipeline(*replay, "day = 1 AND _message.tenant = 't1'")
    assert len(lake_rows(tmp_path / "out", "day")) == 2


@pytest.mark.parametrize(
    "how", [("--checkpoint", "elsewhere"), ("--since", "1h ago", "--replace-where", "day = 1")]
)
def test_a_replay_keeps_rows_that_a_backfill_made_of_older_messages(pipeline, queue, tmp_path, how):
    finish(queue, [{"day": 1}, {"day": 2}])
    since = datetime.now(UTC).isoformat()
    run = ("run", "jobs", "--to", "out", "--format", "delta", "--schema", "day INT")
    run += ("--from-history", "--query", "SELECT 1 AS day FROM messages")
    pipeline(*run, *how)
    refusal = pipeline(*run, "--since", since, "--replace-where", "day = 1", status=1)
    assert "may have added older" in refusal
    replay = (
        *run,
        "--since",
        re.search(r"--since (\S+Z)", refusal)[1],
        "--replace-where",
        "day = 1",
    )
    assert "passes over some messages" in pipeline(*replay, "--where", "day=2", status=1)
    pipeline(*replay)
    queue.find(state="done", where={"day": 2}).delete()
    assert "lost messages that a backfill added" in pipeline(*replay, status=1)
    assert lake_rows(tmp_path / "out", "day") == [{"day": 1}] * 2


STREAM_DAYS = ("run", "jobs", "--to", "out", "--format", "delta", "--schema", "day INT")
STREAM_DAYS += ("--query", "SELECT day FROM messages")
REPLAY_DAYS = (*STREAM_DAYS, "--from-history", "--since", "1h ago", "--replace-where")


def test_a_replay_keeps_streamed_rows_whose_messages_history_lacks(
    pipeline, broker, queue, tmp_path, monkeypatch
):
    def stream(*days):
        queue.send_many({"day": day} for day in days)
        pipeline(*STREAM_DAYS, "--once")

    first = queue.send({"day": 1})
    stream(1)
    queue.configure(history=False)
    stream(2)
    queue.configure(history=True)
    orders = broker.queue("orders")
    orders.configure(dead_letter="jobs")
    orders.send({"day": 3})
    orders.receive()[0].fail("no")
    orders.configure(dead_letter=None)
    stream()
    assert "history lacks 2 of" in pipeline(*REPLAY_DAYS, "day > 0", status=1)

    writing = frames._written

    def after_pruning(*arguments):
        queue.find(state="done", id=first.id).delete()
        return writing(*arguments)

    monkeypatch.setattr(frames, "_written", after_pruning)
    assert "history lacks 1 of" in pipeline(*REPLAY_DAYS, "day = 1", status=1)
    assert [row["day"] for row in lake_rows(tmp_path / "out", "day")] == [1, 1, 2, 3]


def test_a_replay_keeps_the_row_of_a_message_that_was_done_as_a_backfill_began(
    pipeline, queue, monkeypatch
):
    noting = replays.note_backfills_origin
    with monkeypatch.context() as patch:
        patch.setattr(
            replays,
            "note_backfills_origin",
            lambda *given: (noting(*given), finish(queue, [{"day": 1}])),
        )
        pipeline(*STREAM_DAYS, "--from-history")
    queue.find(state="done").delete()
    assert "lost messages that a backfill added" in pipeline(*REPLAY_DAYS, "day = 1", status=1)


def test_a_resumed_backfill_can_be_replayed_from_its_own_start(
    pipeline, queue, tmp_path, monkeypatch
):
    def fail(*_):
        raise rowq.InvalidInput("Stopped.")

    finish(queue, [{"day": 0}])
    backfill = (*STREAM_DAYS, "--from-history", "--since", datetime.now(UTC).isoformat())
    finish(queue, [{"day": 1}])
    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "commit", fail)
        pipeline(*backfill, status=1)
    pipeline(*backfill)
    pipeline(*backfill, "--replace-where", "day = 1")
    assert lake_rows(tmp_path / "out", "day") == [{"day": 1}]


def test_a_filtered_stream_with_rejects_can_be_replayed_twice(pipeline, queue, tmp_path):
    queue.send_many([{"day": 1, "n": 1}, {"day": "no", "n": 1}])
    pipeline(*STREAM_DAYS, "--once", "--where", "n=1")
    finish(queue, [{"day": 1, "n": 2}])
    for _ in range(2):
        pipeline(*REPLAY_DAYS, "day = 1", "--where", "n=1")
    assert lake_rows(tmp_path / "out", "day") == [{"day": 1}]


def test_a_replay_waits_for_acks_that_a_stream_has_begun(pipeline, queue, query, monkeypatch):
    queue.send({"day": 1})
    stream = query()
    batch = stream.next(START)
    stream.rows(START, batch)
    monkeypatch.setattr(Stream, "_finish", lambda *_: None)  # As if it were killed there.
    stream.next(batch)
    monkeypatch.setattr(replays, "_SECONDS_FOR_A_STREAM", 0)
    assert "holds messages that history lacks" in pipeline(*REPLAY_DAYS, "day = 1", status=1)


def test_a_replay_keeps_rows_that_a_streams_state_made_of_older_messages(pipeline, queue, tmp_path):
    def stream(*hours):
        queue.send_many({"at": f"2024-01-01T{hour}:00:00Z"} for hour in hours)
        pipeline(*run, "--once")

    windows = (
        "SELECT count(*) AS n FROM messages WATERMARK at DELAY OF INTERVAL 1 SECOND "
        "GROUP BY window(at, '12 hours')"
    )
    run = (*STREAM_DAYS, "--schema", "at TIMESTAMP", "--query", windows)
    stream("01")
    since = datetime.now(UTC).isoformat()
    stream("02", "13")
    replay = (*run, "--from-history", "--since", since, "--replace-where", "n > 0")
    assert "keeps state" in pipeline(*replay, status=1)
    assert lake_rows(tmp_path / "out", "n") == [{"n": 2}]


def test_a_replays_window_stays_where_it_began(url, tmp_path):
    options = {"format": "delta", "from_history": True, "replace_where": "TRUE"}
    source = Run("jobs", tmp_path, url, since="1h ago", **options)._source
    first, second = (Options(source.options()).criteria()["since"] for _ in range(2))
    assert first == second < datetime.now(UTC) - timedelta(minutes=59)


def test_a_backfill_merges_history_and_mends_it_when_run_again(pipeline, queue, tmp_path):
    finish(queue, [{"id": 1, "n": 1}, {"id": 1, "n": 2}, {"id": 2, "n": 3}])
    run = ("run", "jobs", "--to", "out", "--format", "delta", "--schema", "auto")
    run += ("--from-history", "--merge-key", "id")
    assert "Select _message" in pipeline(*run, "--query", "SELECT id FROM messages", status=1)
    pipeline(*run, "--delete-when", "n = 2")
    assert [row["n"] for row in lake_rows(tmp_path / "out", "id")] == [3]
    pipeline(*run)
    assert [row["n"] for row in lake_rows(tmp_path / "out", "id")] == [2, 3]
