"""Appends and merges on real Delta tables. Tasks run in this process, with no JVM."""

import json
import random
import struct
import uuid
import zlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, convert_to_deltalake, write_deltalake
from pyspark.sql.pandas.types import from_arrow_schema

import rowq
from rowq.spark.delta import merge as merging
from rowq.spark.delta.files import read_all
from rowq.spark.delta.merge import DELETES, Merge
from rowq.spark.delta.table import Batch, DeltaFolder, Origin, Snapshot
from rowq.spark.delta.writer import DeltaWriter
from tests.spark.driving import in_process, lake_rows
from tests.support.waiting import wait_until

ONE, OTHER = str(uuid.uuid4()), str(uuid.uuid4())
BY_VERSION = Merge(["n"], ["v"], is_sequence_unique=False)


class Killed(Exception):
    pass


def write(path, number, rows, query=ONE, writer=None, queue=None, **options):
    """One micro-batch of one task. A merge's rows say with `gone` whether they delete."""
    writer = writer or DeltaWriter(str(path), **options)
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
    columns = table.select([name for name in table.column_names if name != "gone"])

    def produce(files):
        if writer.merge is None:
            return files.write([table])
        return writer.merge.stage(files, [columns.append_column(DELETES, table["gone"])])

    schema = from_arrow_schema(columns.schema, prefer_timestamp_ntz=True)
    return writer.write(in_process, schema, Batch(query, number, lambda: Origin(queue)), produce)


def merge(path, number, *changes, query=ONE, how=BY_VERSION, **options):
    rows = [{"n": n, "v": v, "text": text or "", "gone": text is None} for n, v, text in changes]
    return write(path, number, rows, query, merge=how, **options)


def texts(path):
    return [(row["n"], row["text"]) for row in lake_rows(path, "n")]


@pytest.fixture
def before_commit(monkeypatch):
    """Has something happen once, just before the next commit but `skip`."""
    committing = Snapshot.commit

    def arrange(event, skip=0):
        events = [*[None] * skip, event]

        def commit(self, *arguments, **options):
            if events and (due := events.pop(0)):
                due()
            return committing(self, *arguments, **options)

        monkeypatch.setattr(Snapshot, "commit", commit)

    return arrange


def kill():
    raise Killed


def logged(path, kind):
    lines = [
        line for one in path.glob("_delta_log/*.json") for line in one.read_text().splitlines()
    ]
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def assert_holds_just_what_was_committed(path):
    assert {one.name for one in path.glob("*.parquet")} == {
        add["path"] for add in logged(path, "add")
    }


def test_a_batch_is_taken_once_and_no_file_of_a_killed_run_stays(tmp_path, before_commit):
    for number in range(2):
        before_commit(kill)
        with pytest.raises(Killed):
            write(tmp_path, number, [{"n": number}])
        assert [write(tmp_path, number, [{"n": number}]) for _ in range(2)] == [True, False]
    assert lake_rows(tmp_path, "n") == [{"n": 0}, {"n": 1}]
    assert_holds_just_what_was_committed(tmp_path)
    assert [txn["lastUpdated"] > 0 for txn in logged(tmp_path, "txn")] == [True, True]


@pytest.mark.parametrize("is_compacted", [False, True])
def test_tidying_keeps_what_another_writer_has_committed_since_it_looked(
    tmp_path, before_commit, is_compacted
):
    late = DeltaWriter(str(tmp_path))
    before_commit(lambda: write(tmp_path, 0, [{"n": 1}], OTHER, late))  # It sees a's files.
    write(tmp_path, 0, [{"n": 0}])
    if is_compacted:
        DeltaTable(tmp_path).optimize.compact()
    write(tmp_path, 1, [{"n": 2}], OTHER, late)
    assert lake_rows(tmp_path, "n") == [{"n": n} for n in range(3)]
    assert_holds_just_what_was_committed(tmp_path)


def test_an_append_outlives_another_writers_new_or_wider_column(tmp_path, before_commit):
    small = pa.table({"n": pa.array([1], pa.int32())})
    before_commit(lambda: DeltaTable(tmp_path).alter.add_columns([Field("more", "string")]))
    write(tmp_path, 0, small)
    before_commit(lambda: write(tmp_path, 0, [{"n": 2**40}], OTHER))
    write(tmp_path, 1, small)
    write(tmp_path, 2, small)
    assert lake_rows(tmp_path, "n") == [{"n": n, "more": None} for n in (1, 1, 1, 2**40)]
    assert_holds_just_what_was_committed(tmp_path)


def test_partition_values_that_a_path_cannot_hold_are_kept(tmp_path):
    names = ["a b/c=%20é", "../up", "00123", None, "учреждение " * 40, "учреждение " * 41]
    rows = [
        {"n": n, "A $": name, "on": date(2024, 1, 31), "ok": True} for n, name in enumerate(names)
    ]
    options = {"compression": "zstd", "delta.appendOnly": "true"}
    write(tmp_path, 0, rows, partition_by=["A $", "on", "ok"], options=options)
    assert lake_rows(tmp_path, "n") == rows
    assert DeltaTable(tmp_path).metadata().configuration == {"delta.appendOnly": "true"}
    with pytest.raises(rowq.InvalidInput, match="would read as null"):
        write(tmp_path, 1, [rows[0] | {"A $": ""}], partition_by=["A $", "on", "ok"])


def test_a_table_that_rowq_made_is_written_again(tmp_path):
    for number in range(2):
        rows = [{"n": number, "at": datetime(2024, 1, 31)}]
        write(tmp_path, number, rows, options={"delta.enableChangeDataFeed": "true"})
    assert len(lake_rows(tmp_path, "n")) == 2


def test_columns_are_added_and_widened_at_any_depth(tmp_path, before_commit):
    inner = pa.struct({"a": pa.int32()})
    first = pa.table({"n": pa.array([0], pa.int32()), "s": pa.array([{"a": 1}], inner)})
    write(tmp_path, 0, first, options={"delta.checkpointInterval": "2"})
    write(tmp_path, 1, pa.table({"n": first["n"], "s": [{"b": "x"}], "at": [datetime(2024, 1, 1)]}))
    assert not logged(tmp_path, "remove")
    before_commit(lambda: write(tmp_path, 0, first, OTHER))
    write(tmp_path, 2, [{"n": Decimal("10000000000.5"), "s": {"a": 2**40}}])
    assert sorted((row["n"], str(row["s"])) for row in lake_rows(tmp_path, "n")) == [
        *[(0, "{'a': 1, 'b': None}")] * 2,
        (0, "{'a': None, 'b': 'x'}"),
        (Decimal("10000000000.5"), f"{{'a': {2**40}, 'b': None}}"),
    ]
    assert DeltaTable(tmp_path).metadata().configuration == {"delta.checkpointInterval": "2"}
    assert not write(tmp_path, 2, first)


@pytest.mark.parametrize(
    ("row", "options", "advice"),
    [
        ({"n": 0.5}, {}, "'n' bigint, and this run would write 'n' double"),
        ({"N": 1}, {}, "would write 'N'"),
        ({"n": 1, "nothing": None}, {}, "cannot store 'nothing'"),
        ({"n": 1, "c": "x"}, {"partition_by": ["c"]}, "is not partitioned"),
        ({"n": 1, "v": 1}, {"merge": BY_VERSION}, "is appended to, and with this run"),
        ({"n": 1, "v": "9"}, {"merge": BY_VERSION}, "9 would come after 10"),
        ({"n": [1], "v": 1}, {"merge": BY_VERSION}, "holds an array"),
        ({"n": 1}, {"options": {"compresion": "zstd"}}, "no option 'compresion'"),
        ({"n": 1}, {"options": {"delta.apendOnly": "true"}}, "Check its spelling"),
        ({"n": 1}, {"options": {"delta.appendOnly": "yes"}}, "true or false"),
        ({"n": 1}, {"options": {"delta.logRetentionDuration": "3d"}}, "interval 30 days"),
        ({"n": 1}, {"options": {"delta.columnMapping.mode": "name"}}, "cannot write a Delta"),
        ({"n": 1}, {"options": {"delta.appendOnly": "true"}}, "is for a new table"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, row, options, advice):
    write(tmp_path, 0, [{"n": 0}])
    with pytest.raises(rowq.InvalidInput, match=advice):
        DeltaWriter(str(tmp_path), **options).check(
            from_arrow_schema(pa.Table.from_pylist([row]).schema)
        )


def test_a_compaction_does_not_hide_who_has_fed_a_table(tmp_path):
    def origins(since, of=""):
        table = Snapshot(str(tmp_path))
        return set(table.origins([file for file in table.files if of in file.path], since))

    began, small = datetime.now(UTC) - timedelta(seconds=1), pa.array([0], pa.int32())
    write(tmp_path, 0, pa.table({"n": small}), queue="jobs")
    write(tmp_path, 0, pa.table({"n": small, "more": [1]}), OTHER, queue="other")
    own, others = Origin("jobs"), Origin("other")
    assert (origins(began, of=ONE), origins(began)) == ({own}, {own, others})
    write(tmp_path, 1, [{"n": 2**40}], queue="jobs")  # This widens the table.
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert origins(began) == {own, others}
    assert origins(datetime.now(UTC) + timedelta(seconds=1)) == set()


def test_rows_that_a_table_was_converted_from_are_of_unknown_origin(tmp_path):
    began = datetime.now(UTC) - timedelta(seconds=1)
    pq.write_table(pa.table({"n": [1]}), tmp_path / "theirs.parquet")
    convert_to_deltalake(tmp_path)
    table = Snapshot(str(tmp_path))
    assert table.origins(table.files, began) == [Origin()]


def test_what_a_table_once_had_is_known_until_it_is_vacuumed(tmp_path):
    began = datetime.now(UTC) - timedelta(seconds=1)
    for query in (ONE, OTHER):
        write(tmp_path, 0, [{"n": 0}], query)
    table = Snapshot(str(tmp_path))
    then = datetime.now(UTC) + timedelta(milliseconds=1)
    assert (table.files_before(began), table.files_before(then)) == ([], table.files)
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert Snapshot(str(tmp_path)).files_before(then) is None
    DeltaTable(tmp_path).create_checkpoint()
    (tmp_path / f"_delta_log/{0:020}.json").unlink()
    assert Snapshot(str(tmp_path)).files_before(began) is None


def test_a_snapshots_past_stays_as_it_was_when_the_table_moves_on(tmp_path):
    write(tmp_path, 0, [{"n": 0}])
    table, then = Snapshot(str(tmp_path)), datetime.now(UTC) + timedelta(milliseconds=1)
    wait_until(lambda: datetime.now(UTC) > then + timedelta(milliseconds=1))
    write(tmp_path, 1, [{"n": 1}])
    assert table.files_before(then) == table.files


def test_rows_that_a_restore_brought_back_keep_their_origin_or_have_none(tmp_path):
    write(tmp_path, 0, [{"n": 0}], queue="jobs")
    write(tmp_path, 1, [{"n": 1}], queue="jobs")
    version = Snapshot(str(tmp_path)).version
    DeltaTable(tmp_path).delete()
    since = datetime.now(UTC)
    DeltaTable(tmp_path).restore(version)
    table = Snapshot(str(tmp_path))
    assert table.origins(table.files, since) == [Origin("jobs")] * 2
    DeltaTable(tmp_path).optimize.compact()
    table = Snapshot(str(tmp_path))
    assert table.origins(table.files, since) == [Origin()]


def test_a_tables_own_rules_are_never_bypassed(tmp_path):
    write(tmp_path, 0, [{"n": 0}])
    DeltaTable(tmp_path).alter.add_constraint({"small": "n < 3"})
    with pytest.raises(rowq.InvalidInput, match="has constraints"):
        write(tmp_path, 1, [{"n": 3}])
    with pytest.raises(rowq.InvalidInput, match="replaces no rows"):
        merge(tmp_path / "new", 0, (1, 1, "a"), options={"delta.appendOnly": "true"})


def test_rows_that_a_deletion_vector_marks_are_not_read(tmp_path):
    rows = pa.table({"n": range(70_000)})
    write_deltalake(tmp_path, rows, configuration={"delta.enableDeletionVectors": "true"})
    # One portable Roaring bitmap of rows 1 and 3, framed as Delta's protocol says.
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 3)
    framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (stored := tmp_path / "vector.bin").write_bytes(framed)
    vector = {"storageType": "p", "pathOrInlineDv": stored.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 2}
    [add] = logged(tmp_path, "add")
    remove = {"path": add["path"], "dataChange": True}
    actions = [{"remove": remove}, {"add": add | {"deletionVector": vector}}]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    read = pa.concat_tables(read_all(Snapshot(str(tmp_path)).files, rows.schema))
    assert read["n"].to_pylist() == [0, 2, *range(4, 70_000)]


def test_an_older_change_neither_overwrites_nor_revives_a_row(tmp_path):
    merge(tmp_path, 0, (1, 5, "new"), (2, 5, "doomed"), (3, 5, None), (4, 5, "kept"))
    merge(tmp_path, 1, (1, 4, "old"), (2, 5, None), (3, 4, "old"), (4, 4, None))
    merge(tmp_path, 2, (2, 5, "requeued"))
    assert texts(tmp_path) == [(1, "new"), (4, "kept")]
    merge(tmp_path, 3, (2, 6, "made again"))
    assert texts(tmp_path) == [(1, "new"), (2, "made again"), (4, "kept")]
    assert_holds_just_what_was_committed(tmp_path)


def test_a_replay_of_the_same_messages_mends_rows_and_deletes(tmp_path):
    by_id = Merge(["n"], ["v"], is_sequence_unique=True)
    merge(tmp_path, 0, (1, 1, "wrong"), (2, 2, None), how=by_id)
    merge(tmp_path, 0, (1, 1, "right"), (2, 2, "no delete"), how=by_id, query=OTHER)
    assert texts(tmp_path) == [(1, "right"), (2, "no delete")]


@pytest.mark.parametrize("skip", [0, 1], ids=["before the tombstones", "after them"])
def test_a_merge_that_is_killed_is_finished_by_the_next_run(tmp_path, before_commit, skip):
    merge(tmp_path, 0, (1, 1, "a"), (2, 1, "b"))
    changes = (1, 2, None), (2, 2, "c"), (3, 2, "d")
    before_commit(kill, skip)
    with pytest.raises(Killed):
        merge(tmp_path, 1, *changes)
    assert texts(tmp_path) == [(1, "a"), (2, "b")]
    assert [merge(tmp_path, 1, *changes) for _ in range(2)] == [True, False]
    assert texts(tmp_path) == [(2, "c"), (3, "d")]
    for folder in (tmp_path, tmp_path / "_deleted"):
        assert_holds_just_what_was_committed(folder)


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        ((3, 9, "theirs"), [(1, "ours"), (2, "b"), (3, "theirs")]),
        ((3, 9, None), [(1, "ours"), (2, "b")]),
        ("compaction", [(1, "ours"), (2, "b"), (3, "ours")]),
    ],
)
def test_a_commit_between_reading_and_committing_leaves_every_key_once(
    tmp_path, before_commit, theirs, expected
):
    merge(tmp_path, 0, (1, 1, "a"))
    merge(tmp_path, 1, (2, 1, "b"))
    if theirs == "compaction":
        before_commit(lambda: DeltaTable(tmp_path).optimize.compact())
    else:
        before_commit(lambda: merge(tmp_path, 0, theirs, query=OTHER))
    merge(tmp_path, 2, (1, 2, "ours"), (3, 2, "ours"))
    assert texts(tmp_path) == expected
    assert_holds_just_what_was_committed(tmp_path)


def test_changes_in_any_order_leave_each_keys_latest_in_few_files(tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "_MOST_SMALL_FILES", 2)
    chance, latest = random.Random(1), {}
    writer = DeltaWriter(str(tmp_path), ["part"], merge=Merge(["k", "n"], ["v"], False))
    versions = chance.sample(range(1_000), 1_000)
    for number in range(12):
        rows = [
            {"k": {"odd": n % 2}, "n": n, "v": versions.pop(), "part": chance.choice("ab")}
            | {"gone": chance.random() < 0.3}
            for n in chance.sample(range(3 * number, 3 * number + 12), 6)
        ]
        write(tmp_path, number, rows, writer=writer)
        latest |= {row["n"]: row for row in rows if row["v"] > latest.get(row["n"], {"v": -1})["v"]}
    expected = [row for _, row in sorted(latest.items()) if not row.pop("gone")]
    assert lake_rows(tmp_path, "n") == expected
    assert len(DeltaFolder(str(tmp_path)).snapshot().files) <= 8


def test_a_change_with_no_key_or_sequence_is_refused(tmp_path):
    for change, name in (((None, 1, "x"), "n"), ((2, None, "x"), "v")):
        with pytest.raises(rowq.InvalidInput, match=f"has no '{name}'"):
            merge(tmp_path, 0, (1, 1, "a"), change)
