"""Messages that do not fit a schema, across replays and under a limit."""

import pytest
from pyspark.sql import types

from rowq.model.streaming import StreamError
from rowq.pipeline import list_streams
from tests.spark.driving import START, count, payloads, schema_of

NARROW = schema_of("id", payload=types.StructType().add("n", types.IntegerType()))
WIDE = schema_of("id", payload=types.StructType().add("n", types.DoubleType()))


def numbers(rows):
    return [row["payload"]["n"] for row in rows]


def test_a_reject_that_fits_a_widened_schema_comes_in_the_next_batch(broker, queue, query, engine):
    queue.send_many([{"n": 1}, {"n": 2.5}, {"n": "x"}])
    failed = query(schema=NARROW)
    end = failed.next(START)
    assert numbers(failed.rows(START, end)) == [1]
    mended = query(schema=WIDE)
    # The sink may have committed the first read, and would then drop this one as a repeat.
    assert numbers(mended.rows(START, end)) == [1]
    assert list(map(numbers, mended.drain(end)[0])) == [[2.5]]
    assert (payloads(queue), payloads(queue, "dead")) == ([], [{"n": "x"}])
    assert (count(engine, "rowq_rejects"), list_streams(broker)[0].rejected) == (0, 1)


@pytest.mark.databases("sqlite")
def test_a_carried_message_survives_a_kill_before_spark_logs_its_batch(queue, query):
    queue.send_many([{"n": 2.5}])
    failed = query(schema=NARROW)
    end = failed.next(START)
    failed.rows(START, end)
    killed = query(schema=WIDE)
    killed.rows(START, end)
    killed.next(end)
    assert list(map(numbers, query(schema=WIDE).drain(end)[0])) == [[2.5]]
    assert payloads(queue, "done") == [{"n": 2.5}]


@pytest.mark.databases("sqlite")
def test_a_replay_that_is_planned_but_not_read_acknowledges_no_reject(queue, query):
    queue.send_many([{"n": 1}, {"n": "x"}])
    killed = query(schema=NARROW)
    end = killed.next(START)
    killed.rows(START, end)
    restarted = query(schema=NARROW)
    restarted.reader.partitions(START, end)
    assert restarted.drain(end)[0] == [[]]
    assert (payloads(queue, "done"), payloads(queue, "dead")) == ([{"n": 1}], [{"n": "x"}])


def test_max_rejects_counts_over_a_run_and_keeps_the_batch_that_passes_it(queue, query):
    queue.send_many([{"n": 0.5}, {"n": 1}, {"n": 1.5}, {"n": 2}])
    run = query(schema=NARROW, maxRejects=1, maxRowsPerTrigger=2)
    first = run.next(START)
    run.rows(START, first)
    second = run.next(first)
    with pytest.raises(StreamError, match=r"--max-rejects.*payload\['n'\] is 1.5"):
        run.rows(first, second)
    assert (queue.stats().dead, queue.stats().running) == (1, 2)
    mended = query(schema=WIDE, maxRejects=0)
    assert numbers(mended.rows(first, second)) == [1.5, 2]
    mended.drain(second)
    assert (queue.stats().dead, queue.stats().live) == (1, 0)
