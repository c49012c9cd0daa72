"""Runs of a group in a stream, and what a stream reports about itself."""

import pytest

import rowq
from rowq.model.streaming import StreamError
from rowq.pipeline.streams import export_lag, list_streams, stream_lag
from tests.spark.driving import START, finish, schema_of


def numbers(rows):
    return [int(row["payload"]) for row in rows]


def test_group_runs_take_an_outbox_in_the_order_that_it_was_sent(broker, queue, query):
    queue.send_many([rowq.Draft(n, group="busy" if n % 4 else f"g{n % 3}") for n in range(50)])
    batches, _ = query(groupRuns=True, maxRowsPerTrigger=20, schema=schema_of("payload")).drain()
    assert list(map(numbers, batches)) == [[*range(20)], [*range(20, 40)], [*range(40, 50)]]
    assert (queue.find("done").count(), list_streams(broker)[0].warning) == (50, None)


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(("options", "warnings"), [({}, 1), ({"groupRuns": "false"}, 0)])
def test_groups_with_no_choice_made_give_one_warning(
    broker, queue, query, caplog, options, warnings
):
    queue.send_many([rowq.Draft(n, group="g") for n in range(3)])
    run = query(**options)
    assert len(run.drain()[0]) == 3
    assert sum("groupRuns=true" in message for message in caplog.messages) == warnings
    assert ("warning" in run.reader.reportLatestOffset()) == warnings
    assert bool(list_streams(broker)[0].warning) == warnings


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


@pytest.mark.databases("sqlite")
def test_group_runs_pass_a_stuck_group_and_let_urgent_messages_in(queue, query):
    queue.send_many([rowq.Draft(n, group="stuck") for n in range(5)])
    queue.receive(1)
    queue.send_many([rowq.Draft(n, group="free") for n in range(5, 11)])
    queue.send(11, priority=1)
    batches, _ = query(groupRuns=True, maxRowsPerTrigger=3).drain()
    assert list(map(numbers, batches)) == [[5, 6, 11], [7, 8, 9], [10]]
