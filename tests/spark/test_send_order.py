"""Which messages a stream takes next: the oldest, whoever sent them."""

import pytest

import rowq
from rowq import pipeline
from tests.spark.driving import START


def numbers(batches):
    return [[int(row["payload"]) for row in rows] for rows in batches]


def in_batches(count, size, first=0):
    return [[*range(n, min(n + size, count))] for n in range(first, count, size)]


def events(count, **options):
    """A busy sender and a quiet one."""
    return [
        rowq.Draft(n, **dict.fromkeys(options, "quiet" if n % 7 == 6 else "busy"))
        for n in range(count)
    ]


@pytest.mark.parametrize("names", [["tenant"], ["group"], ["tenant", "group"]], ids=" ".join)
def test_a_stream_takes_messages_in_the_order_that_they_were_sent(broker, queue, query, names):
    for at in range(0, 50, 25):
        queue.send_many(events(50, **dict.fromkeys(names))[at : at + 25])
        broker.queue("other").send_many(range(3))
    assert numbers(query(maxRowsPerTrigger=20).drain()[0]) == in_batches(50, 20)
    assert queue.find("done").count() == 50


def test_a_queues_limit_and_pause_keep_the_order(queue, query):
    queue.send_many(events(15, tenant=None))
    queue.configure(max_running=4)
    queue.pause()
    run = query()
    assert run.next(START) == START
    queue.resume()
    assert numbers(run.drain()[0]) == in_batches(15, 4)


def test_messages_that_the_stream_has_passed_come_in_order_too(queue, query):
    queue.send_many(events(21, tenant=None))
    queue.send(21)
    for name in ("busy", "quiet"):
        queue.tenant(name).pause()
    run = query(maxRowsPerTrigger=5)
    batches, end = run.drain()
    assert numbers(batches) == [[21]]
    for name in ("busy", "quiet"):
        queue.tenant(name).resume()
    assert numbers(run.drain(end)[0]) == in_batches(21, 5)


def test_a_stuck_group_is_passed_and_an_urgent_message_goes_first(queue, query):
    queue.send_many([rowq.Draft(n, group="stuck") for n in range(7)])
    queue.receive(1)
    queue.send_many([rowq.Draft(n, group="free") for n in range(7, 13)])
    queue.send(13, priority=1)
    batches, _ = query(maxRowsPerTrigger=3).drain()
    assert numbers(batches) == [[13], [7, 8, 9], [10, 11, 12]]


@pytest.mark.databases("sqlite")
def test_without_group_runs_a_batch_has_one_message_of_each_group(queue, query):
    queue.send_many([rowq.Draft(n, group=f"g{n % 2}") for n in range(5)])
    assert numbers(query(groupRuns=False).drain()[0]) == in_batches(5, 2)


@pytest.mark.databases("postgresql")
def test_batches_grow_while_there_is_a_backlog(queue, query, monkeypatch):
    monkeypatch.setattr("rowq.pipeline.USUAL_BATCH", 3)
    queue.send_many(range(20))
    assert numbers(query().drain()[0]) == [[0, 1, 2], [*range(3, 20)]]
    assert queue.find("done").count() == 20


@pytest.mark.parametrize("then", ["run", "release"])
def test_a_committed_batch_is_acked_after_a_kill_and_never_comes_again(
    broker, queue, query, monkeypatch, then
):
    queue.send_many(range(5))
    killed = query(maxRowsPerTrigger=2)
    killed.rows(START, first := killed.next(START))
    with monkeypatch.context() as patch:
        patch.setattr(pipeline.Stream, "_finish", lambda *_: None)
        killed.next(first)
        killed.reader._run._await_acks()
    assert queue.stats().running == 4
    if then == "release":
        assert pipeline.release(broker, "jobs") == 2
    batches, _ = query().drain(first if then == "run" else START)
    assert [n for batch in numbers(batches) for n in batch] == [2, 3, 4]
    assert queue.find("done").count() == 5
