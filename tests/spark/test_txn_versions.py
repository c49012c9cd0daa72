"""A txnAppId skips a repeated write, but never the writes of a new checkpoint."""

from dataclasses import replace

import pyarrow as pa
import pytest

from rowq.model.streaming import StreamError
from rowq.pipeline import release
from tests.spark.driving import START, payloads, task, writer_for


def write(url, n, version, query_id):
    rows = pa.table({"n": [n]})
    writer = writer_for(url, rows, txnAppId="etl", txnVersion=version)
    writer.commit([replace(task(writer, rows), query_id=query_id)])


def test_a_version_that_another_query_has_used_is_refused(url, queue):
    for n, version in enumerate((0, 1, 1)):
        write(url, n, version, "first")
    for version in (0, 1):
        with pytest.raises(StreamError, match="new txnAppId"):
            write(url, 9, version, "second")
    write(url, 3, 2, "second")
    write(url, 4, 2, "second")
    assert payloads(queue) == [{"n": 0}, {"n": 1}, {"n": 3}]


@pytest.mark.databases("sqlite")
def test_with_no_stored_origin_only_the_last_version_is_a_repeat(url, queue, engine):
    write(url, 0, 5, None)
    with engine.begin() as conn:
        conn.exec_driver_sql("UPDATE rowq_writers SET origin = NULL")
    write(url, 1, 5, "upgraded")
    with pytest.raises(StreamError, match="new txnAppId"):
        write(url, 2, 0, "new")
    assert payloads(queue) == [{"n": 0}]


@pytest.mark.databases("sqlite", "mysql")
def test_with_no_query_id_a_new_stream_gives_a_new_checkpoint_away(url, broker, queue, query):
    def read_first_batch():
        run = query(queue="raw")
        run.rows(START, run.next(START))

    broker.queue("raw").send(0)
    read_first_batch()
    write(url, 0, 0, None)
    write(url, 1, 0, None)
    release(broker, "raw")
    read_first_batch()
    with pytest.raises(StreamError, match="new txnAppId"):
        write(url, 2, 0, None)
    assert payloads(queue) == [{"n": 0}]
