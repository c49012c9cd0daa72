"""Folders of Parquet and Delta tables, with no JVM."""

import json
import os
import uuid
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pyspark.sql import types
from pyspark.sql.pandas.types import from_arrow_schema

import rowq
from rowq.spark import delta_sink
from rowq.spark.folder_output import folder_output
from rowq.spark.locations import located, reach
from rowq.spark.streaming.queries import ColumnRecord

QUERY = str(uuid.uuid4())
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
        return self.write(f"{folder}/part-00000-{uuid.uuid4()}.c000.snappy.parquet", second)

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
    foreign, other_table, first = lake.data(5), lake.data(20, "compacted"), lake.data(20)
    lake.commit("9.compact", 21, first)
    killed = lake.data(99)
    output = lake.opened()
    lost_executors, second = lake.data(40), lake.data(41)
    lake.commit("10", 42, second)
    being_written = lake.data(43)
    output.tidy()
    assert lake.files() == {foreign, other_table, first, second, being_written}
    aside = {path.stem for path in (tmp_path / "_uncommitted").iterdir()}
    assert aside == {killed.name, lost_executors.name}
    assert ["Moved 2" in caplog.text, "holds 1 files that are older" in caplog.text] == [True] * 2


def test_nothing_is_moved_if_the_log_has_a_gap(tmp_path, caplog):
    lake = Folder(tmp_path)
    files = [lake.data(20), lake.data(30)]
    lake.commit("1", 31, files[1])
    lake.opened().tidy()
    assert lake.files() == set(files)
    assert "cannot be read whole" in caplog.text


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


def test_a_changed_schema_is_named_field_by_field(tmp_path, caplog):
    (tmp_path / "metadata").touch()
    ColumnRecord(str(tmp_path), COLUMNS).save()
    ColumnRecord(str(tmp_path), COLUMNS).warn_of_changes(None)
    assert caplog.messages == []
    changed = types.StructType().add("n", "double").add("a", types.StructType().add("b", "long"))
    ColumnRecord(str(tmp_path), changed).warn_of_changes(None)
    assert "a.b is new; country is gone; n was BIGINT and is now DOUBLE" in caplog.text


@pytest.fixture
def delta(tmp_path, monkeypatch):
    """Runs one micro-batch of one task."""

    def write(batch, rows, partition_by=(), commits=True, **options):
        monkeypatch.setattr(delta_sink, "current_micro_batch", lambda: (QUERY, batch))
        table = pa.Table.from_pylist(rows)
        schema = from_arrow_schema(table.schema)
        given = {"format": "delta", "partition_by": partition_by, "options": options}
        output = folder_output(tmp_path, None, given)
        output.check(schema)
        writer = delta_sink.DeltaWriter(schema, str(tmp_path), list(partition_by), options)
        written = writer.write(iter(table.to_batches()))
        if commits:
            writer.commit([written, writer.write(iter([]))], batch)
            output.tidy()

    return write


def rows_of(path):
    return DeltaTable(path).to_pyarrow_dataset().to_table().sort_by("n").to_pylist()


def test_delta_takes_a_batch_once_and_keeps_no_file_of_a_killed_run(delta, tmp_path):
    delta(0, [{"n": 0}], commits=False)
    delta(0, [{"n": 0}])
    delta(0, [{"n": 0}])
    delta(1, [{"n": 1}], commits=False)
    delta(1, [{"n": 1}])
    assert rows_of(tmp_path) == [{"n": 0}, {"n": 1}]
    assert len(list(tmp_path.glob("*.parquet"))) == 2


def test_delta_keeps_partition_values_that_a_path_cannot_hold(delta, tmp_path):
    names = ["a b/c=%20é", "../up", "00123", None]
    rows = [
        {"n": n, "A $": name, "on": date(2024, 1, 31), "ok": True} for n, name in enumerate(names)
    ]
    delta(0, rows, ["A $", "on", "ok"], compression="zstd", **{"delta.appendOnly": "true"})
    assert rows_of(tmp_path) == rows
    assert DeltaTable(tmp_path).metadata().configuration == {"delta.appendOnly": "true"}


def test_delta_gains_a_column_but_refuses_what_the_table_cannot_take(delta, tmp_path):
    delta(0, [{"n": 0}])
    delta(1, [{"n": 1, "more": "x"}])
    delta(2, [{"n": 2}])
    assert [row["more"] for row in rows_of(tmp_path)] == [None, "x", None]
    for rows, options, advice in (
        ([{"n": 0.5}], {}, "'n' bigint, and this run would write 'n' double"),
        ([{"n": 3, "nothing": None}], {}, "cannot store 'nothing'"),
        ([{"n": 3, "more": "x"}], {"partition_by": ["more"]}, "is not partitioned"),
        ([{"n": 3}], {"compresion": "zstd"}, "no option 'compresion'"),
    ):
        with pytest.raises(rowq.InvalidInput, match=advice):
            delta(3, rows, **options)
    DeltaTable(tmp_path).alter.add_constraint({"small": "n < 3"})
    with pytest.raises(rowq.InvalidInput, match="has constraints"):
        delta(3, [{"n": 3}])
