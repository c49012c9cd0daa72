"""Folders of Parquet, with no JVM."""

import json
import os
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import types

import rowq
from rowq.spark.file_sink import folder_output
from rowq.spark.locations import located, reach
from rowq.spark.options import Options
from rowq.spark.replays import check_window
from tests.spark.driving import finish

COLUMNS = types.StructType().add("n", "long").add("country", "string")


@pytest.mark.parametrize("uri", ["file:/x", "file:///x", "dbfs:/x", "hdfs:/x", "s3a://bucket/x"])
def test_a_uri_is_no_relative_path(uri):
    assert located(uri) == uri


def test_a_path_is_made_absolute_and_a_local_uri_leads_to_the_same_folder():
    assert located("out/a:b") == os.path.abspath("out/a:b")
    assert located("~/out") == str(Path.home() / "out")
    assert {reach(name)[1] for name in ("/x y", "file:/x y/", "file:///x y")} == {"/x y"}


@pytest.mark.parametrize("name", ["", "file:out", "s3a:bucket", "Queue:next"])
def test_what_is_neither_path_nor_uri_is_refused(name):
    with pytest.raises(rowq.InvalidInput):
        located(name)


class Folder:
    """Writes files as Spark's file sink does, each at a given second."""

    def __init__(self, path):
        self.path = path
        self.write("_checkpoint/metadata", 10)

    def write(self, name, second, text=""):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (second, second))
        return path

    def data(self, second, folder="country=DE"):
        path = self.write(f"{folder}/part-00000-{uuid.uuid4()}.c000.snappy.parquet", second)
        pq.write_table(pa.table({"n": [0]}), path)
        os.utime(path, (second, second))
        return path

    def commit(self, entry, second, *files):
        lines = [json.dumps({"path": f"file:///before/a/move/{file.name}"}) for file in files]
        self.write(f"_spark_metadata/{entry}", second, "\n".join(["v1", *lines]))

    def opened(self, format_=None, partition_by="country"):
        output = folder_output(self.path, None, {"format": format_, "partition_by": partition_by})
        output.check(COLUMNS)
        return output

    def files(self):
        return set(self.path.rglob("*.parquet"))


def test_tidying_moves_only_what_no_run_can_commit_any_more(tmp_path, caplog):
    lake = Folder(tmp_path)
    other_table, first = lake.data(20, "compacted"), lake.data(20)
    lake.commit("9.compact", 21, first)
    killed = lake.data(99)
    output = lake.opened()
    lost_executors, second = lake.data(40), lake.data(41)
    lake.commit("10", 42, second)
    being_written = lake.data(43)
    output.tidy()
    assert lake.files() == {other_table, first, second, being_written}
    aside = {path.stem for path in (tmp_path / "_uncommitted").iterdir()}
    assert aside == {killed.name, lost_executors.name}
    assert "Moved 2" in caplog.text


def test_a_killed_runs_files_are_moved_though_only_spark_sees_the_checkpoint(tmp_path):
    lake = Folder(tmp_path)
    (tmp_path / "_checkpoint/metadata").unlink()
    lake.commit("0", 21, committed := lake.data(20))
    lake.data(22)
    lake.opened().tidy()
    assert lake.files() == {committed}


@pytest.mark.parametrize(
    ("entry", "unlisted_at", "advice"),
    [("1", 20, "batch 0 is missing"), ("0", 5, "is older than the checkpoint")],
)
def test_a_folder_whose_stray_files_could_not_be_moved_is_refused(
    tmp_path, entry, unlisted_at, advice
):
    lake = Folder(tmp_path)
    files = [lake.data(unlisted_at), lake.data(30)]
    lake.commit(entry, 31, files[1])
    with pytest.raises(rowq.InvalidInput, match=advice):
        lake.opened()
    assert lake.files() == set(files)


@pytest.mark.parametrize(
    ("format_", "partition_by", "advice"),
    [
        ("json", "country", "holds parquet files"),
        ("delta", "country", "holds plain files"),
        ("parquet", (), "is partitioned by country"),
        ("parquet", "contry", "the columns are n, country"),
        ("parquet", ("n", "COUNTRY"), "at least one column"),
        ("noop", (), "writes no folder"),
    ],
)
def test_a_layout_that_would_spoil_the_folder_is_refused(tmp_path, format_, partition_by, advice):
    lake = Folder(tmp_path)
    lake.commit("0", 21, lake.data(20))
    with pytest.raises(rowq.InvalidInput, match=advice):
        lake.opened(format_, partition_by)


def test_a_folder_that_cannot_be_tidied_is_refused():
    with pytest.raises(rowq.InvalidInput, match="count their rows twice"):
        folder_output("dbfs:/out", None, {})


def test_a_window_that_begins_before_what_history_has_kept_is_refused(broker, queue, query):
    def check(since):
        check_window(broker, Options({"queue": "jobs", "since": since}))

    finish(queue, [0])
    check("7 days ago")
    with pytest.raises(rowq.InvalidInput, match="is whole only from"):
        check("8 days ago")
    queue.configure(retention=None)
    check("8 days ago")
    query(table="history", stream="may prune").drain()
    with pytest.raises(rowq.InvalidInput, match="may have been pruned"):
        check("1h ago")
