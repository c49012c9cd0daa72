"""History is exported once, and is kept until it has been."""

from functools import partial
from operator import itemgetter

import pytest

from rowq.model.streaming import StreamError
from rowq.pipeline import list_exports, prune_exported, release
from rowq.store.pipeline import exports
from tests.spark.driving import START, count, finish, payloads


@pytest.fixture
def export(query):
    return partial(query, table="history", stream="lake")


def taken(batches):
    return sorted(int(row["payload"]) for batch in batches for row in batch)


def test_each_run_takes_only_what_is_new(broker, queue, export):
    finish(queue, [0, 1])
    first, offset = export().drain()
    finish(queue, [2])
    assert [(one.name, one.pending) for one in list_exports(broker)] == [("lake", 1)]
    second, _ = export().drain(offset)
    assert (taken(first), taken(second)) == ([0, 1], [2])
    assert list_exports(broker)[0].pending == 0


def test_the_count_of_pending_rows_can_be_capped(broker, queue, export):
    finish(queue, [0, 1])
    export().next(START)
    finish(queue, [2, 3])
    assert [list_exports(broker, most)[0].pending for most in (1, 3, 9)] == [1, 3, 4]


def test_a_long_history_comes_in_several_batches(queue, export, monkeypatch):
    monkeypatch.setattr(exports, "BATCH_ROWS", 2)
    finish(queue, range(9))
    run = export(maxRowsPerTrigger=4)
    run.reader.prepareForTriggerAvailableNow()
    finish(queue, [9])
    batches, _ = run.drain()
    assert (list(map(len, batches)), taken(batches)) == ([4, 4, 1], list(range(9)))


@pytest.mark.databases("postgresql", "mysql", "mariadb")
def test_a_row_that_commits_after_a_later_one_is_not_passed_over(queue, export, engine):
    queue.send_many([0, 1])
    slow, quick = queue.receive(2)
    run = export()
    with engine.begin() as conn:
        slow.ack(conn=conn)
        quick.ack()
        first, offset = run.drain()
    assert (taken(first), taken(run.drain(offset)[0])) == ([1], [0])


def test_a_replay_gives_the_same_rows_whatever_has_happened_since(broker, queue, export):
    queue.configure(retention=0)
    finish(queue, [0, 1])
    killed = export()
    end = killed.next(START)
    before = killed.rows(START, end)
    queue.find("done").requeue(limit=1)
    finish(queue, [2])
    broker.upkeep()
    by_id = itemgetter("history_id")  # Rows within a batch have no order.
    assert sorted(export().rows(START, end), key=by_id) == sorted(before, key=by_id)


def test_a_requeued_message_is_exported_once_for_each_ending(queue, export):
    run = export()
    run.next(START)
    queue.send(0)
    queue.receive()[0].fail("no")
    queue.find("dead").requeue()
    queue.receive()[0].ack()
    [rows], _ = run.drain()
    assert sorted(row["state"] for row in rows) == ["dead", "done"]
    assert len({row["history_id"] for row in rows}) == 2


def test_retention_waits_for_the_slowest_export(broker, queue, export, engine):
    queue.configure(retention=0)
    export(stream="slow").next(START)
    finish(queue, [0, 1])
    export().drain()
    broker.upkeep()
    assert prune_exported(broker, "lake") == 0
    assert taken(export(stream="slow").drain()[0]) == [0, 1]
    broker.upkeep()
    assert count(engine, "rowq_history") == 0


def test_prune_keeps_dead_messages_and_whatever_is_not_yet_safe(broker, queue, export):
    finish(queue, [0])
    queue.send(1)
    queue.receive()[0].fail("no")
    run = export()
    _, offset = run.drain()
    finish(queue, [2])
    run.rows(offset, run.next(offset))
    finish(queue, [3])
    assert prune_exported(broker, "lake") == 1
    assert sorted(payloads(queue, "finished")) == [1, 2, 3]


def test_a_batch_that_the_sink_skipped_is_not_counted_as_taken(broker, queue, export):
    finish(queue, [0])
    run = export()
    with pytest.raises(StreamError, match="skipped a batch"):
        run.next(run.next(START))
    assert prune_exported(broker, "lake") == 0


def test_a_new_checkpoint_is_refused_until_the_export_is_released(broker, queue, export):
    finish(queue, [0])
    _, old = export().drain()
    with pytest.raises(StreamError, match="checkpoint is new"):
        export().next(START)
    release(broker, "lake")
    assert taken(export().drain()[0]) == [0]
    with pytest.raises(StreamError, match="not its latest"):
        export().next(old)


def test_a_second_run_fences_out_the_first(export):
    first = export()
    first.next(START)
    export().next(START)
    with pytest.raises(StreamError, match="taken over"):
        first.next(START)
