"""What a stream reports about itself."""

import pytest

import rowq
from rowq.model.streaming import StreamError
from rowq.pipeline import export_lag, stream_lag
from tests.spark.driving import START, finish


def test_a_streams_lag_counts_what_is_due_and_passes_its_filter(broker, queue, query, engine):
    queue.send_many([rowq.Draft({"n": n}, kind="a", group="g") for n in range(6)])
    queue.send({"n": 9}, kind="b")
    queue.send({"n": 9}, kind="a", delay=3600)
    queue.send({"n": -1}, kind="a")
    run = query(kind="a", where="n>=0", maxRowsPerTrigger=1)
    end = run.next(START)
    with engine.begin() as conn:
        conn.exec_driver_sql(
            "UPDATE rowq_messages SET ready_at = '2001-01-01 00:00:00' WHERE due_at IS NULL"
        )
    report = run.reader.reportLatestOffset()
    assert (report["batch"], report["backlog"]) == (end["batch"], 5)
    assert report["oldest_age"] > 20 * 365 * 86_400
    run.rows(START, end)
    run.drain(end)
    assert stream_lag(broker, "jobs") == (0, None)


def test_an_exports_lag_is_the_history_that_it_has_yet_to_take(broker, queue, query):
    run = query(table="history", stream="lake")
    run.next(START)
    finish(queue, range(3))
    backlog, age = export_lag(broker, "lake")
    assert backlog == 3 and 0 <= age < 600
    run.drain()
    assert export_lag(broker, "lake") == (0, None)


@pytest.mark.databases("sqlite")
def test_a_second_query_on_one_source_is_told_how_to_get_every_row(queue, query):
    queue.send(0)
    first, second = query(), query()
    overtaken = first.next(START)
    second.drain()
    for late_step in (lambda: first.rows(START, overtaken), lambda: query().next(START)):
        with pytest.raises(StreamError, match=r"one DataFrame.*foreachBatch.*only a part"):
            late_step()
