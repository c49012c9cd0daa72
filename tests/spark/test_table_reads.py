"""Batch reads of live messages and of history."""

import json
from datetime import UTC, datetime

import pytest
from pyspark.sql import types

import rowq
from rowq.spark.datasource import BackfillSource
from rowq.store.pipeline import scans
from tests.spark.driving import finish, ids, read_table, schema_of, source


def test_columns_equal_the_fields_of_a_message(url, queue):
    queue.send({"a": 1}, kind="k", key="x", group="g", priority=-3, headers={"h": 1}, ttl=3600)
    queue.receive()[0].retry("first", delay=0)
    queue.receive()[0].ack({"ok": True})
    [message], [row] = queue.find("done"), read_table(url, table="history")
    del row["history_id"], row["run_micros"]
    row |= {name: json.loads(row[name]) for name in ("payload", "headers", "result")}
    assert row == {name: getattr(message, name) for name in row}


@pytest.mark.parametrize(
    "text", ["\\.", "\\N", "NULL", '"', "a,b\r\nc\n\n", "\ufeffé😀", " ", "%s"]
)
def test_awkward_text_comes_back_exactly(url, queue, text):
    queue.send(rowq.Verbatim('{ "a" :\r\n"\\u00e9" }'), kind=text)
    queue.send("")
    assert read_table(url, schema_of("kind")) == [{"kind": text}, {"kind": None}]
    assert read_table(url, schema_of("payload"), kind=text) == [
        {"payload": '{ "a" :\r\n"\\u00e9" }'}
    ]


def test_options_choose_rows_and_nothing_is_consumed(url, broker, queue):
    finish(queue, [{"n": 0}])
    small, large = queue.send({"n": 1}).id, queue.send({"n": 9}, kind="a").id
    later = queue.send({"n": 9}, at=datetime(2999, 1, 1, tzinfo=UTC)).id
    other = broker.queue("other").send({"n": 9}).id

    def found(**options):
        return sorted(ids(read_table(url, **options)))

    assert found() == [small, large, later, other]
    assert found(queue="jobs", where="n>5") == [large, later]
    assert found(queue="jobs", state="ready") == [small, large]
    assert found(kind="a", since="1h ago") == [large]
    assert found(until="1h ago") == found(table="history", state="dead") == []
    assert len(found(table="history", state="done, dead")) == 1
    assert queue.stats().ready == 2


def test_partitions_cover_every_row_once(url, queue):
    queue.send_many(range(4_500))
    schema = schema_of("payload")
    assert len(source(url, numPartitions=2).reader(schema).partitions()) == 2
    rows = read_table(url, schema, numPartitions=2)
    assert sorted(int(row["payload"]) for row in rows) == list(range(4_500))


def test_large_payloads_come_in_pages_of_bounded_size(url, queue, monkeypatch):
    monkeypatch.setattr(scans, "PAGE_BYTES", 250_000)
    queue.send_many(["x" * 100_000] * 5 + ["y" * 1_000_000])
    reader = source(url).reader(schema_of("payload"))
    [partition] = reader.partitions()
    sizes = [len(batch) for batch in reader.read(partition)]
    assert sum(sizes) == 6
    assert max(sizes) <= 2


@pytest.mark.databases("sqlite")
def test_a_misfit_fails_a_batch_read_and_is_named(url, queue):
    bad = queue.send({"n": 1.5}).id
    schema = schema_of("kind", payload=types.StructType().add("n", "long"))
    with pytest.raises(rowq.InvalidInput, match=rf"Message {bad}: .* is 1\.5"):
        read_table(url, schema)


@pytest.mark.databases("sqlite")
def test_a_state_of_the_other_table_is_refused(url):
    with pytest.raises(rowq.InvalidInput, match="table=history"):
        read_table(url, state="dead")


@pytest.mark.databases("sqlite")
def test_an_executor_on_another_machine_refuses_sqlite(url, monkeypatch):
    reader = source(url).reader(schema_of())
    [partition] = reader.partitions()
    monkeypatch.setattr("socket.gethostname", lambda: "another-machine")
    with pytest.raises(rowq.InvalidInput, match="SQLite is a file on one machine"):
        list(reader.read(partition))


def test_a_backfill_reads_what_is_done_in_batches_and_stops_at_its_first_end(url, queue):
    finish(queue, range(3))
    given = {"url": url, "queue": "jobs", "maxRowsPerTrigger": "2"}
    reader = BackfillSource(given).streamReader(schema_of("payload"))
    start, batches = reader.initialOffset(), []
    while (end := reader.latestOffset(start, None)) != start:
        pages = [page for part in reader.partitions(start, end) for page in reader.read(part)]
        batches.append([text for page in pages for text in page["payload"].to_pylist()])
        finish(queue, ["later"])
        start = end
    assert batches == [["0", "1"], ["2"]]
