"""A merge into Delta beside deltalake's own, and what a mirror's triggers add to a write."""

import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa
from deltalake import DeltaTable, write_deltalake

import rowq
import rowq.spark
from bench.child import Figures, expect
from bench.timing import WARM_UP
from rowq import pipeline
from rowq.store.pipeline import mirrors
from tests.support.databases import autocommit

_CHANGES_PER_ROW = 0.02
_ROWS_A_FILE = 500_000


def merge(url: str, count: int, merger: str) -> Figures:
    """The changes are spread over every file, and a tenth of them are new keys.

    Each contestant is timed on its second merge, so that the JVM and Python's workers have started.
    """
    folder = Path(tempfile.mkdtemp())
    table, changes = folder / "table", round(count * _CHANGES_PER_ROW)
    marks = {"configuration": {"rowq.mergeKey": "id"}, "raise_if_key_not_exists": False}
    DeltaTable.create(table, _rows(pa.arange(0, 1), 0).schema, **marks)
    for start in range(0, count, _ROWS_A_FILE):
        ids = pa.arange(start, min(start + _ROWS_A_FILE, count))
        write_deltalake(table, _rows(ids, 0), mode="append")
    spark = rowq.spark.session("local[*]") if merger == "rowq" else None

    for version in (1, 2):
        old = pc.multiply(pa.arange(0, changes - changes // 10), count // (changes - changes // 10))
        new = pa.arange(count * version, count * version + changes // 10)
        pq.write_table(_rows(pa.concat_arrays([old, new]), version), file := folder / f"{version}")
        started = time.monotonic()
        if spark:
            writer = rowq.spark.delta_writer(table, merge_key="id", sequence_by="version")
            writer(spark.read.parquet(str(file)), version)
        else:
            merging = DeltaTable(table).merge(pq.read_table(file), "t.id = s.id", "s", "t")
            merging = merging.when_matched_update_all("s.version >= t.version")
            merging.when_not_matched_insert_all().execute()
        seconds = time.monotonic() - started

    found = pa.table(DeltaTable(table).scan(["id", "version"]))
    counts = len(found), len(pc.unique(found["id"])), len(found.filter(pc.field("version") == 2))
    expect("Rows, keys and changed rows", counts, (*[count + 2 * (changes // 10)] * 2, changes))
    return {"s": seconds}


def _rows(ids: pa.Array, version: int) -> pa.Table:
    text = pc.binary_join_element_wise("customer-", ids.cast(pa.string()), "@example.com", "")
    return pa.table(
        {
            "id": ids,
            "version": pa.repeat(version, len(ids)),
            "email": text,
            "balance": pc.random(len(ids), initializer=version),
            "region": pc.bit_wise_and(ids, 63).cast(pa.string()),
        }
    )


def single_writes(url: str, count: int, is_mirrored: bool) -> Figures:
    """Inserts and updates in turn, each of one row and with its own commit."""
    with autocommit(url) as conn, rowq.connect(url) as broker:
        broker.migrate()
        conn.exec_driver_sql("CREATE TABLE accounts (id INTEGER PRIMARY KEY, note VARCHAR(80))")
        if is_mirrored:
            described = pipeline.read(broker, mirrors.describe, "accounts", None)
            pipeline.install_triggers(broker, described)
        insert = sa.text("INSERT INTO accounts VALUES (:id, 'opened')")
        update = sa.text("UPDATE accounts SET note = 'changed' WHERE id = :id")
        for numbers in (range(2 * WARM_UP), range(2 * WARM_UP, 2 * WARM_UP + count)):
            started = time.monotonic()
            for number in numbers:
                conn.execute(update if number % 2 else insert, {"id": number // 2})
        seconds = time.monotonic() - started
        noted = conn.exec_driver_sql("SELECT count(row_keys) FROM rowq_changes").scalar()
    expect("Changes", noted, (2 * WARM_UP + count) * is_mirrored)
    return {"ms a write": seconds / count * 1000}
