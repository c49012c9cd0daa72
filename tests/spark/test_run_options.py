"""What `rowq pipeline run` and `export` add to the data source, in the shared session."""

import csv
import json
import re
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow.dataset as ds
import pytest
from deltalake import DeltaTable

import rowq
import rowq.spark
from rowq.pipeline import list_streams, release
from rowq.spark.reporting import read_folder
from tests.spark.driving import finish, payloads, python_in

pytestmark = [pytest.mark.spark, pytest.mark.databases("sqlite"), pytest.mark.timeout(900)]


def run_recipe(first_words):
    [recipe] = [code for code in python_in("spark-lake.md") if code.startswith(first_words)]
    exec(recipe, {})


def values(dataset, column="n"):
    return sorted(dataset.to_table()[column].to_pylist())


def test_a_dry_run_shows_mistakes_and_a_hopeless_schema_is_refused(pipeline, broker, queue):
    queue.send_many([{"total": f"{n}.5", "country": "DE"} for n in range(12)] + [{"total": "1"}])
    said = pipeline("run", "jobs", "--dry-run", "--schema", "total INT, contry STRING")
    assert "would be refused. No message has the field 'contry'. Did you mean 'country'?" in said
    assert re.search(r"^INT +STRING +STRING\n1 +null +null$", said, re.M)
    assert "Message 1: Does not fit" in said and "Would read 1 message and reject 12." in said
    said = pipeline("run", "jobs", "--dry-run", "--where", "total>5", "--json")
    assert "hold it as text" in said
    assert json.loads(said.splitlines()[-1])["read"] == 0
    said = pipeline("run", "jobs", "--to", "out", "--once", "--schema", "total DATE", status=1)
    assert "None of the first 13 messages fits" in said
    assert (queue.stats().ready, list_streams(broker)) == (13, [])


def test_a_rerun_leaves_only_committed_rows_and_may_add_a_column(pipeline, queue, tmp_path):
    lake = tmp_path / "out"
    run = ("run", "jobs", "--to", f"file:{lake}", "--once", "--partition-by", "c")
    queue.send_many([{"n": 0, "c": "a b"}, {"n": 1, "c": "d"}])
    pipeline(*run, "--schema", "n INT, c STRING", "--option", "compression=zstd")
    [written] = (lake / "c=d").glob("*.zstd.parquet")
    shutil.copy(written, written.with_name(f"part-00000-{uuid.uuid4()}.c000.zstd.parquet"))
    written.with_name(f"part-00001-{uuid.uuid4()}.c000.zstd.parquet").write_bytes(b"PAR1")
    (lake / "_checkpoint" / "rowq-columns.json").unlink()  # A stored checkpoint may lack it.
    queue.send({"n": 2, "c": "d", "more": 1}, group="g")
    said = pipeline(*run, "--schema", "n INT, c STRING, more INT")
    assert "Moved 2 uncommitted files" in said
    assert values(ds.dataset(lake)) == values(ds.dataset([*lake.rglob("*.parquet")])) == [0, 1, 2]


def test_a_stream_and_a_backfill_share_a_delta_table_that_is_then_compacted(
    pipeline, spark, queue, tmp_path
):
    finish(queue, [{"n": 0, "c": "a b"}, {"n": 1, "c": "a b"}, {"n": "x"}])
    common = ("run", "jobs", "--to", "out/sales", "--format", "delta", "--partition-by", "c")
    common += ("--schema", "n INT, c STRING")
    backfill = (*common, "--from-history", "--max-rejects", "1", "--max-rows", "1")
    said = pipeline(*backfill, "--since", "1h ago")
    assert "Streamed 2 messages from the history" in said and "Left out 1" in said
    assert "its own --checkpoint" in pipeline(*backfill, "--since", "2h ago", status=1)
    queue.send({"n": 2, "c": "a b"})
    pipeline(*common, "--once")
    run_recipe("from deltalake")
    table = DeltaTable(tmp_path / "out/sales")
    assert (values(table.to_pyarrow_dataset()), len(table.file_uris())) == ([0, 1, 2], 1)
    rows = read_folder(spark, tmp_path / "out/sales").select("n", "c").collect()
    assert sorted(map(tuple, rows)) == [(n, "a b") for n in range(3)]
    queue.send({"n": 3, "c": "a b"})
    pipeline(*common, "--once")
    assert values(DeltaTable(tmp_path / "out/sales").to_pyarrow_dataset()) == [0, 1, 2, 3]


def test_the_manuals_recipe_compacts_parquet(pipeline, queue, tmp_path):
    queue.send_many([{"n": n, "country": "DE"} for n in range(2)])
    pipeline(
        *("run", "jobs", "--to", "out/orders", "--once", "--max-rows", "1"),
        *("--schema", "n INT, country STRING"),
    )
    run_recipe("import rowq.spark")
    [file] = (tmp_path / "out/compact/country=DE").glob("*.parquet")
    assert values(ds.dataset(file)) == [0, 1]


def test_csv_is_written_as_other_programs_read_it(pipeline, queue, tmp_path):
    note = ' say "hi", C:\\dir\n'
    queue.send({"note": note}, headers={"h": "x"})
    pipeline("run", "jobs", "--to", "out", "--once", "--format", "csv", "--schema", "note STRING")
    [file] = (tmp_path / "out").glob("*.csv")
    with file.open(newline="") as lines:
        [row] = csv.DictReader(lines)
    assert row["note"] == note
    assert json.loads(json.loads(row["_message"])["headers"]) == {"h": "x"}


def test_a_query_that_has_no_envelope_to_lose_runs_even_from_a_thread(
    spark, url, broker, queue, tmp_path
):
    queue.send({"n": "1", "more": 2})
    options = {"url": url, "checkpoint": tmp_path, "once": True, "schema": "n INT"}
    options["query"] = "SELECT n FROM messages"
    with pytest.raises(rowq.InvalidInput, match="Select it in the query"):
        rowq.spark.run(spark, "jobs", "queue:next", envelope=True, **options)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(rowq.spark.run, spark, "jobs", "queue:next", **options).result()
    assert payloads(broker.queue("next")) == [{"n": 1}]


def test_foreach_batch_with_a_new_checkpoint_loses_nothing(spark, url, broker, queue, tmp_path):
    def forward(rows, number):
        sink = {"url": url, "queue": "next", "txnAppId": "etl", "txnVersion": number + 5}
        rows.select("payload").write.format("rowq").save(mode="append", layout="messages", **sink)

    def drain(checkpoint):
        rows = spark.readStream.format("rowq").load(url=url, queue="jobs")
        writer = rows.writeStream.foreachBatch(forward).trigger(availableNow=True)
        writer.start(checkpointLocation=str(tmp_path / checkpoint)).awaitTermination()

    queue.send(0)
    drain("first")
    release(broker, "jobs")
    queue.send(1)
    with pytest.raises(Exception, match="new txnAppId"):
        drain("second")
    assert (payloads(broker.queue("next")), payloads(queue)) == ([0], [1])
