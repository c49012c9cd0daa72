"""The streaming source's protocol, step by step, on every database."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.sql import types

import rowq
from rowq.model.streaming import StreamError
from rowq.pipeline import list_streams, release
from tests.spark.driving import START, Query, count, ids, payloads, schema_of
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

NUMBERED = schema_of("id", payload=types.StructType().add("n", types.IntegerType()))


def numbers(rows):
    return [int(row["payload"]) for row in rows]


def test_a_stream_takes_each_message_once_and_leaves_the_queue_empty(queue, query):
    queue.send_many(range(25))
    batches, _ = query(maxRowsPerTrigger=10).drain()
    assert list(map(numbers, batches)) == [[*range(10)], [*range(10, 20)], [*range(20, 25)]]
    assert (queue.find().count(), queue.find("done").count()) == (0, 25)


def test_a_batch_is_held_until_spark_asks_for_the_next(broker, queue, query):
    queue.send_many(range(3))
    run = query(stream="etl")
    end = run.next(START)
    run.rows(START, end)
    assert queue.receive(10) == []
    assert queue.stats().running == 3
    assert [(s.name, s.queue, s.batch, s.held) for s in list_streams(broker)] == [
        ("etl", "jobs", 1, 3)
    ]
    assert run.next(end) == end
    assert queue.find("done").count() == 3


def test_a_big_batch_is_shared_among_partitions(queue, query):
    queue.send_many(range(4_500))
    run = query(numPartitions=2, schema=schema_of("payload"))
    partitions = run.reader.partitions(START, run.next(START))
    assert len(partitions) == 2
    assert numbers(run.read(partitions)) == list(range(4_500))


def test_a_driver_killed_before_it_logs_the_offset_is_offered_the_same_rows(queue, query):
    queue.send_many(range(5))
    unlogged = query(maxRowsPerTrigger=3).next(START)
    batches, _ = query(maxRowsPerTrigger=3).drain()
    assert list(map(numbers, batches)) == [[0, 1, 2], [3, 4]]
    with pytest.raises(StreamError, match="not its latest"):
        query().rows(START, unlogged)


@pytest.mark.parametrize("was_planned", [False, True])
def test_a_driver_killed_after_it_logs_the_offset_replays_that_batch(queue, query, was_planned):
    queue.send_many(range(3))
    killed = query()
    end = killed.next(START)
    if was_planned:
        killed.rows(START, end)
    queue.send(3, priority=100)
    restarted = query()
    assert numbers(restarted.rows(START, end)) == [0, 1, 2]
    assert list(map(numbers, restarted.drain(end)[0])) == [[3]]


def test_a_driver_killed_after_its_commit_has_the_batch_acknowledged_by_the_next(queue, query):
    queue.send_many(range(3))
    killed = query()
    end = killed.next(START)
    killed.rows(START, end)
    assert query().next(end) == end
    assert query().next(end) == end
    assert queue.find("done").count() == 3


@pytest.mark.databases("postgresql", "mysql", "mariadb")
@pytest.mark.parametrize("cut", ["cut_before_commit", "cut_after_commit"])
def test_a_commit_in_doubt_neither_loses_nor_doubles_a_batch(url, queue, cut):
    queue.send_many(range(4))
    with Proxy(url) as proxy:
        run = Query(proxy.url, queue="jobs", maxRowsPerTrigger=2)
        getattr(proxy, cut)(following=b"first_attempt_at")
        end = run.next(START)
        first = run.rows(START, end)
        getattr(proxy, cut)(following=b"INSERT INTO rowq_history")
        rest, _ = run.drain(end)
        run.reader.stop()
    assert proxy.commits_cut == 2
    assert list(map(numbers, [first, *rest])) == [[0, 1], [2, 3]]
    assert [message.attempts for message in queue.find("done")] == [1] * 4


@pytest.mark.slow
@pytest.mark.databases("postgresql", "mysql")
def test_a_running_query_sits_out_an_outage(url, queue):
    queue.send_many(range(2))
    with Proxy(url) as proxy:
        run = Query(proxy.url, queue="jobs", maxRowsPerTrigger=1)
        end = run.next(START)
        partitions = run.reader.partitions(START, end)

        def during_outage(step):
            proxy.refusing = True
            proxy.cut_all()
            # Longer than any other call waits.
            threading.Timer(3, setattr, (proxy, "refusing", False)).start()
            return step()

        first = during_outage(lambda: run.read(partitions))
        rest, _ = during_outage(lambda: run.drain(end))
        run.reader.stop()
    assert list(map(numbers, [first, *rest])) == [[0], [1]]


def test_a_batch_that_the_sink_skipped_is_never_acknowledged(queue, query):
    queue.send(1)
    run = query()
    end = run.next(START)
    with pytest.raises(StreamError, match="skipped a batch"):
        run.next(end)
    assert queue.stats().running == 1


def test_a_new_checkpoint_is_refused_and_leaves_the_live_query_alone(queue, query):
    queue.send_many(range(2))
    live = query(maxRowsPerTrigger=1)
    end = live.next(START)
    live.rows(START, end)
    with pytest.raises(StreamError, match="rowq pipeline release jobs"):
        query().next(START)
    assert list(map(numbers, live.drain(end)[0])) == [[1]]


def test_an_old_copy_of_the_checkpoint_is_refused(queue, query):
    queue.send(0)
    run = query()
    _, old = run.drain()
    queue.send(1)
    run.drain(old)
    with pytest.raises(StreamError, match="not its latest"):
        query().next(old)


def test_a_second_query_on_the_checkpoint_fences_out_the_first(queue, query):
    queue.send(0)
    first, second = query(), query()
    _, offset = first.drain()
    queue.send(1)
    end = second.next(offset)
    for late_step in (lambda: first.next(offset), lambda: first.rows(offset, end)):
        with pytest.raises(StreamError, match="taken over"):
            late_step()
    assert numbers(second.rows(offset, end)) == [1]


def test_a_stream_keeps_to_its_queue(query):
    query(stream="etl").next(START)
    with pytest.raises(StreamError, match="reads the queue 'jobs'"):
        query(stream="etl", queue="other").next(START)


def test_release_gives_messages_back_in_place_and_voids_the_checkpoint(broker, queue, query):
    queue.send_many(range(4))
    run = query(maxRowsPerTrigger=2)
    end = run.next(START)
    partitions = run.reader.partitions(START, end)
    assert release(broker, "jobs") == 2
    assert list_streams(broker) == []
    with pytest.raises(StreamError, match="no longer holds"):
        run.read(partitions)
    for late_step in (lambda: run.next(end), lambda: query().rows(START, end)):
        with pytest.raises(StreamError, match="was released"):
            late_step()
    [batch], _ = query().drain()
    assert [(row["payload"], row["attempts"]) for row in batch] == [(str(n), 1) for n in range(4)]
    with pytest.raises(StreamError, match="not its latest"):
        query().next(end)


def test_releasing_an_unknown_name_says_so(broker):
    with pytest.raises(rowq.NotFound, match="no stream or export named 'etl'"):
        release(broker, "etl")


def test_edits_replacement_and_expiry_leave_a_held_batch_as_it_was(broker, queue, query, engine):
    queue.send({"v": 1}, key="k", ttl=3600)
    run = query()
    end = run.next(START)
    before = [row["payload"] for row in run.rows(START, end)]
    with engine.begin() as conn:
        conn.exec_driver_sql("UPDATE rowq_messages SET expires_at = '2001-01-01 00:00:00'")
    broker.upkeep()
    found = queue.find()
    edits = [found.patch({"v": 2}), found.move("other"), found.delete(), queue.purge()]
    assert [edit.changed for edit in edits] == [0] * 4
    queue.send({"v": 3}, key="k", on_duplicate="replace")
    assert [row["payload"] for row in run.rows(START, end)] == before == ['{"v":1}']
    assert [row["payload"] for row in run.drain(end)[0][0]] == ['{"v":3}']


def test_a_replay_that_would_differ_fails(queue, query, engine):
    queue.send(0)
    gone = queue.send(1).id
    run = query()
    end = run.next(START)
    with engine.begin() as conn:
        conn.exec_driver_sql(f"DELETE FROM rowq_messages WHERE id = {gone}")
    with pytest.raises(StreamError, match="no longer holds"):
        run.rows(START, end)


def test_a_stream_honours_priority_delay_and_pause(queue, query):
    queue.send(0)
    queue.send(1, priority=5)
    queue.send(2, delay=3600)
    run = query(maxRowsPerTrigger=1)
    queue.pause()
    assert run.next(START) == START
    queue.resume()
    assert list(map(numbers, run.drain()[0])) == [[1], [0]]
    assert payloads(queue) == [2]


def test_kind_and_where_leave_other_messages_in_the_queue(queue, query):
    queue.send_many([rowq.Draft({"n": n}, kind=kind) for n in (1, 9) for kind in "ab"])
    [batch], _ = query(kind="a", where="n>5").drain()
    assert [(row["kind"], row["payload"]) for row in batch] == [("a", '{"n":9}')]
    assert queue.stats().ready == 3


def test_available_now_leaves_what_is_sent_after_it_began(queue, query):
    queue.send(0)
    run = query()
    run.reader.prepareForTriggerAvailableNow()
    queue.send(1)
    assert list(map(numbers, run.drain()[0])) == [[0]]


@pytest.mark.databases("postgresql", "mysql", "mariadb")
def test_a_message_that_commits_late_is_not_passed_over(queue, query, engine):
    run = query()
    with engine.begin() as conn:
        queue.send(0, conn=conn)
        queue.send(1)
        early, offset = run.drain()
    assert list(map(numbers, early + run.drain(offset)[0])) == [[1], [0]]


@pytest.mark.databases("postgresql", "mysql", "mariadb")
def test_an_open_duplicate_send_delays_the_ack_of_its_twin_alone(queue, query, engine):
    queue.send_many([rowq.Draft(n, key=str(n)) for n in range(3)])
    run = query()
    end = run.next(START)
    run.rows(START, end)
    with ThreadPoolExecutor(1) as pool:
        with engine.begin() as conn:
            queue.send(1, key="1", conn=conn)
            asked = pool.submit(run.next, end)
            wait_until(lambda: queue.find("done").count() == 2)
            assert not asked.done()
        assert asked.result() == end
    assert queue.find("done").count() == 3


def test_a_stream_and_a_worker_share_a_queue(broker, queue, query):
    queue.send_many(range(600))
    handled, streamed, may_go_on = [], [], threading.Event()

    @queue.handler
    def handle(delivery):
        handled.append(delivery.payload)
        may_go_on.wait(60)

    run, start = query(maxRowsPerTrigger=20), START
    with rowq.Worker(broker):
        wait_until(lambda: handled)
        while queue.find().count():
            end = run.next(start)
            streamed += numbers(run.rows(start, end))
            start = end
            may_go_on.set()
    assert streamed
    assert sorted(handled + streamed) == list(range(600))


def test_a_misfit_goes_dead_with_its_reason_only_once_the_batch_commits(
    broker, queue, query, engine
):
    queue.send_many([{"n": 1}, {"n": "x"}, {"n": "3"}])
    killed = query(schema=NUMBERED)
    end = killed.next(START)
    first = killed.rows(START, end)
    assert queue.find("dead").count() == 0
    assert query(schema=NUMBERED).rows(START, end) == first
    assert [row["payload"] for row in first] == [{"n": 1}, {"n": 3}]
    query(schema=NUMBERED).next(end)
    [dead] = queue.find("dead")
    assert dead.last_error == "Does not fit the schema: payload['n'] is 'x', which INT cannot hold"
    assert [message.id for message in queue.find("done")] == ids(first)
    assert (count(engine, "rowq_rejects"), list_streams(broker)[0].rejected) == (0, 1)


def test_a_batch_of_nothing_but_misfits_does_not_block_the_stream(queue, query):
    queue.send_many([b"bytes", {"other": 1}])
    assert query(schema=NUMBERED).drain()[0] == [[]]
    assert queue.stats().dead == 2


def test_a_stream_runs_upkeep(broker, query):
    other = broker.queue("other")
    other.send(1, ttl=0.001)
    wait_until(lambda: query().next(START) and other.stats().dead)


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"knd": "a"}, "no option 'knd'"),
        ({"maxRowsPerTrigger": "1e9"}, "from 1 to 200,000"),
        ({"queue": "table:invoices"}, "attached table"),
        ({"where": "total"}, "cannot be read"),
        ({"table": "history"}, "option stream"),
        ({"schema": types.StructType().add("total", "long")}, "payloadSchema"),
    ],
)
def test_a_wrong_option_is_refused_with_advice(query, options, advice):
    with pytest.raises(rowq.InvalidInput, match=advice):
        query(**options)
