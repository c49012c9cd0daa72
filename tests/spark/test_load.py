"""What `load` reads: large files in pieces, folders, Parquet and Delta. None of it needs a JVM."""

import base64
import json
import struct
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import rowq
from rowq.files import read_records
from tests.spark.driving import count, payloads
from tests.spark.loading import in_process, load

pytestmark = pytest.mark.databases("sqlite")

ROWS = 3_300
PAD = "x" * 1000


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def put(folder):
    def write(name, content, **options):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            pq.write_table(pa.table(content), path, **options)
        return path

    return write


def tasks_of(url, path, **options):
    """How many tasks each round of reading had."""
    sizes = []

    def counting(work, items):
        sizes.append(len(items))
        return in_process(work, items)

    load(url, path, executors=counting, **options)
    return list(filter(None, sizes[1:]))  # The first round takes the digests.


@pytest.mark.databases("sqlite", "mariadb")
def test_json_lines_are_spread_over_tasks_and_keep_their_order(url, put, queue):
    records = [{"n": n, "pad": PAD} for n in range(ROWS)]
    assert tasks_of(url, put("in.jsonl", "\n".join(map(json.dumps, records)))) == [3]
    assert payloads(queue) == records


def test_csv_with_line_breaks_in_its_cells_gives_what_one_reader_gives(url, put, queue):
    rows = "".join(f'{n % 3_000},"{PAD}\r\nand, é, more"\r\n' for n in range(ROWS))
    path = put("in.csv", f"Title\r\n\r\nn,note\r\n{rows}")
    assert tasks_of(url, path, fields={"key": "n"}) == [3]
    assert payloads(queue) == [record.payload for record in read_records(path)][:3_000]


def test_a_cut_inside_a_cell_is_found_out_and_the_file_is_read_whole(url, put, queue, engine):
    cell = f"1,{PAD}\n" * 600
    text = "n,note\n" + "".join(f'{n},"{cell}"\n' for n in range(5))
    assert tasks_of(url, put("in.csv", text)) == [2, 1]
    assert payloads(queue) == [{"n": str(n), "note": cell} for n in range(5)]
    assert count(engine, "rowq_staged") == 0


def test_a_mistake_in_a_later_piece_is_named_by_its_true_line(url, put, queue, engine):
    path = put("in.csv", "n,note\n" + f"1,{PAD}\n" * ROWS + "many,\n2,\n")
    with pytest.raises(rowq.InvalidInput, match=f"Line {ROWS + 2}"):
        load(url, path, schema="n INT")
    assert (payloads(queue), count(engine, "rowq_staged")) == ([], 0)


def test_row_groups_are_spread_over_tasks_and_keep_their_order(url, put, queue):
    columns = {"n": range(ROWS), "pad": [PAD] * ROWS}
    path = put("in.parquet", columns, row_group_size=250, compression="none", use_dictionary=False)
    assert tasks_of(url, path) == [3]
    assert [one["n"] for one in payloads(queue)] == list(range(ROWS))


def test_a_folder_of_any_formats_is_sent_in_the_order_of_its_names(url, put, folder, queue):
    put("day1.parquet", {"n": [1]})
    put("day2", {"n": [2] * 50})
    put("day3/late.jsonl", '{"n": 3}')
    put("day10.csv", "n\n10\n")
    (folder / "latest.csv").symlink_to("day10.csv")
    for name in ("_SUCCESS", ".day1.crc", "~$a.xlsx", "day4.csv.part", "_temporary/0/a.csv"):
        put(name, "n\n99\n")
    assert load(url, folder).files == 4
    assert [one["n"] for one in payloads(queue)] == [1, *[2] * 50, 3, "10"]


@pytest.mark.parametrize("name", ["sales[1].parquet", "sales?.parquet", "{sales1}*", "sales%31"])
def test_a_name_is_no_pattern(url, put, queue, name):
    put("sales1.parquet", {"n": [999]})
    load(url, put(name, {"n": [1]}))
    assert payloads(queue) == [{"n": 1}]


def test_folders_give_columns_that_are_text_unless_the_schema_types_them(url, put, folder, queue):
    put("year=2024/zip=00501/a.parquet", {"n": [1]})
    put("year=2024/zip=A%2FB/a.csv", "n\n2\n")
    put("year=2025/zip=__HIVE_DEFAULT_PARTITION__/a.csv", "n\n3\n")
    load(url, folder, schema="Year INT, n INT", fields={"group": "year"})
    assert [(one.payload, one.group) for one in queue.find()] == [
        ({"n": 1, "year": 2024, "zip": "00501"}, "2024"),
        ({"n": 2, "year": 2024, "zip": "A/B"}, "2024"),
        ({"n": 3, "year": 2025, "zip": None}, "2025"),
    ]
    put("year=2026/a.json", "[7]")
    with pytest.raises(rowq.InvalidInput, match="no object"):
        load(url, folder)


def test_parquet_values_keep_their_meaning(url, put, queue):
    moment, some_id = datetime(2024, 1, 31, 9, 30, tzinfo=UTC), uuid.UUID(int=7)
    cases = [
        (1_700_000_000_123_456_789, pa.timestamp("ns", "UTC"), "2023-11-14T22:13:20.123456789Z"),
        (moment, pa.timestamp("ms", "Asia/Tokyo"), "2024-01-31T09:30:00.000000Z"),
        (moment.replace(tzinfo=None), pa.timestamp("us"), "2024-01-31T09:30:00.000000"),
        (date(2024, 1, 31), pa.date32(), "2024-01-31"),
        (time(9, 30), pa.time64("ns"), "09:30:00.000000000"),
        (timedelta(seconds=90), pa.duration("ns"), "PT90S"),
        ("red", pa.dictionary(pa.int8(), pa.string()), "red"),
        ([0.1, 2], pa.list_(pa.float32(), 2), [0.1, 2]),
        ([("a", Decimal("1.50"))], pa.map_(pa.string(), pa.decimal128(5, 2)), {"a": 1.5}),
        (Decimal(10**30 + 1), pa.decimal128(38, 0), 10**30 + 1),
        (2**64 - 1, pa.uint64(), 2**64 - 1),
        (b"ab", pa.binary(2), "YWI="),
        (some_id.bytes, pa.uuid(), str(some_id)),
        (None, pa.null(), None),
    ]
    columns = {f"c{at}": pa.array([value], kind) for at, (value, kind, _) in enumerate(cases)}
    load(url, put("a.parquet", columns))
    load(url, put("b.parquet", {"at": [{"in": [moment]}]}, flavor="spark", store_schema=False))
    first, second = payloads(queue)
    assert list(first.values()) == [expected for *_, expected in cases]
    assert second == {"at": {"in": ["2024-01-31T09:30:00.000000Z"]}}


def test_a_decimal_filters_as_a_number_from_every_format(url, put, folder, queue):
    totals = pa.array([Decimal("99.50"), Decimal("250.00")], pa.decimal128(10, 2))
    load(url, put("a.parquet", {"total": totals}))
    load(url, put("a.csv", "total\n99.50\n250.00\n"), schema="total DECIMAL(10, 2)")
    write_deltalake(folder / "table", pa.table({"total": totals}))
    load(url, folder / "table")
    large = queue.find(where={"total": {"$gt": 100}})
    assert [one.payload for one in large] == [{"total": 250}] * 3


@pytest.mark.parametrize(
    ("value", "schema", "sent"),
    [
        (Decimal("12345678901234567890.12"), "v STRING", "12345678901234567890.12"),
        (float("nan"), "v DOUBLE", None),
    ],
)
def test_a_number_that_json_cannot_carry_waits_for_a_schema(url, put, queue, value, schema, sent):
    path = put("a.parquet", {"v": [value, None]})
    with pytest.raises(rowq.InvalidInput, match=r"column 'v'.*--schema"):
        load(url, path)
    load(url, path, schema=schema)
    assert payloads(queue) == [{"v": sent}, {"v": None}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [({"v": ["a", "\x00"]}, "Row 2: .*NUL"), ({"v": [PAD * 1100]}, "1 MiB"), ("PAR", "as Parquet")],
)
def test_bad_parquet_is_refused_by_name(url, put, queue, content, cause):
    with pytest.raises(rowq.InvalidInput, match=f"a.parquet': .*{cause}"):
        load(url, put("a.parquet", content))
    assert payloads(queue) == []


def test_the_output_of_a_stream_is_read_by_its_log(url, put, folder, queue):
    put("day=1/part-0.parquet", {"n": [1]})
    put("day=1/part-1.parquet", {"n": [2]})
    put("_spark_metadata/0", 'v1\n{"path": "file:///moved/day=1/part-0.parquet"}')
    load(url, folder)
    assert payloads(queue) == [{"n": 1, "day": "1"}]


def test_a_delta_table_gives_its_current_rows_with_their_typed_partitions(url, folder, queue):
    table, rows = folder / "table", {"n": [1, 2, 3], "zip": ["005 /%"] * 3, "year": [2024] * 3}
    write_deltalake(table, pa.table(rows), partition_by=["zip", "year"])
    DeltaTable(table).delete("n = 2")
    later = pa.table({"n": [4], "zip": pa.array([None], pa.string()), "year": [1999], "x": [True]})
    write_deltalake(table, later, mode="append", schema_mode="merge")
    load(url, folder)
    assert payloads(queue) == [
        *({"n": n, "zip": "005 /%", "year": 2024, "x": None} for n in (1, 3)),
        *later.to_pylist(),
    ]
    with pytest.raises(rowq.InvalidInput, match="partition of the Delta table"):
        load(url, next(table.glob("zip=*")))


def test_a_delta_table_with_a_time_beyond_pythons_is_loaded(url, folder, queue):
    year_10000 = pa.array([253_402_300_800_000_000], pa.timestamp("us", "UTC"))
    write_deltalake(
        folder, pa.table({"until": year_10000, "day": [date(2024, 1, 31)]}), partition_by=["day"]
    )
    load(url, folder)
    assert [one["day"] for one in payloads(queue)] == ["2024-01-31"]


def test_a_delta_table_is_loaded_as_it_grows_but_not_after_it_is_rewritten(url, folder, queue):
    for n in (1, 2):
        write_deltalake(folder, pa.table({"n": [n]}), mode="append")
        load(url, folder)
    DeltaTable(folder).optimize.compact()
    with pytest.raises(rowq.InvalidInput, match="--again"):
        load(url, folder)
    assert payloads(queue) == [{"n": 1}, {"n": 2}]
    assert load(url, folder, again=True).sent == 2
    write_deltalake(folder, pa.table({"n": [3]}), mode="append")
    assert load(url, folder) == (1, 1, 1, 1)


def test_rows_that_a_deletion_vector_hides_are_not_sent(url, folder, queue):
    rows = pa.table({"n": range(5), "p": ["a %"] * 5})
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake(folder, rows, partition_by=["p"], configuration=settings)
    log = (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    [add] = [action["add"] for action in map(json.loads, log) if "add" in action]
    # The Delta protocol's inline form: a roaring bitmap of the rows 1 and 3, in Z85.
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 3)
    z85 = bytes.maketrans(
        base64._b85alphabet,
        b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    )
    vector = {"storageType": "i", "sizeInBytes": len(bitmap), "cardinality": 2}
    vector["pathOrInlineDv"] = base64.b85encode(bitmap).translate(z85).decode()
    actions = [{"remove": {"path": add["path"], "dataChange": True}}]
    actions += [{"add": add | {"deletionVector": vector}}]
    (folder / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    load(url, folder)
    assert [one["n"] for one in payloads(queue)] == [0, 2, 4]
