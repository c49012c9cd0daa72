"""The sink's protocol, on every database."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import from_arrow_schema

import rowq
from rowq import pipeline
from rowq.model.streaming import StreamError
from rowq.store.pipeline import staging
from tests.spark.driving import count, payloads, read_table, source, task, write, writer_for
from tests.support.proxy import Proxy


def table(*numbers):
    return pa.table({"n": numbers})


def sent(queue):
    return [payload["n"] for payload in payloads(queue)]


def test_rows_appear_only_at_the_commit_and_in_order(url, queue, engine):
    writer = writer_for(url, table(0))
    second, first = task(writer, table(*range(2_500, 2_510))), task(writer, table(*range(2_500)))
    assert sent(queue) == []
    writer.commit([first, second])
    assert sent(queue) == list(range(2_510))
    assert count(engine, "rowq_staged") == 0


def test_only_the_attempts_that_spark_names_are_published(url, queue, engine):
    writer = writer_for(url, table(0))
    task(writer, table(0))
    writer.commit([task(writer, table(0))])
    task(writer, table(0))  # A speculative copy that ends late.
    assert (sent(queue), count(engine, "rowq_staged")) == ([0], 0)


def test_a_failed_job_publishes_nothing_and_leaves_nothing(url, queue, engine):
    writer = writer_for(url, table(0))
    task(writer, table(0))
    writer.abort([None, None])
    task(writer, table(1))  # Still running when the job failed.
    assert (sent(queue), count(engine, "rowq_staged")) == ([], 0)


def test_a_task_that_fails_takes_its_chunks_with_it(url, engine):
    rows = pa.concat_tables([table(1.0), table(float("nan"))])
    with pytest.raises(rowq.InvalidInput, match="'n' holds NaN"):
        task(writer_for(url, rows), rows)
    assert count(engine, "rowq_staged") == 0


def test_a_commit_with_a_chunk_missing_sends_nothing(url, queue, engine):
    writer = writer_for(url, table(0))
    messages = [task(writer, table(0)), task(writer, table(1))]
    with engine.begin() as conn:
        conn.exec_driver_sql(f"DELETE FROM rowq_staged WHERE attempt = {messages[1].attempt.id}")
    with pytest.raises(StreamError, match="none was sent"):
        writer.commit(messages)
    assert sent(queue) == []


def test_a_streaming_batch_that_runs_again_is_published_once(broker, queue, engine):
    def run(number, payload):
        batch = staging.StagedBatch("query", number, recurs=True)
        attempt = pipeline.stage(broker, batch, pipeline.chunks_of_lines([payload]))
        pipeline.publish(broker, staging.publish, batch, staging.Destination("jobs"), [attempt])

    for number, payload in [(0, b"0"), (0, b"0"), (1, b"1"), (0, b"0")]:
        run(number, payload)
    assert (payloads(queue), count(engine, "rowq_staged")) == ([0, 1], 0)


def test_a_job_repeated_under_its_txn_version_is_published_once(url, queue, engine):
    for version in (1, 1, 2, 0):
        write(url, table(version), txnAppId="nightly", txnVersion=version)
    assert (sent(queue), count(engine, "rowq_staged")) == ([1, 2], 0)


@pytest.mark.databases("postgresql", "mysql", "mariadb")
@pytest.mark.parametrize("cut", ["cut_before_commit", "cut_after_commit"])
@pytest.mark.parametrize("step", [b"INSERT INTO rowq_staged", b"INSERT INTO rowq_messages"])
def test_a_commit_in_doubt_sends_once(url, queue, cut, step):
    with Proxy(url) as proxy:
        getattr(proxy, cut)(following=step)
        write(proxy.url, table(0, 1))
    assert (sent(queue), proxy.commits_cut) == ([0, 1], 1)


def test_what_a_killed_job_left_is_swept_after_a_week(url, queue, engine):
    task(writer_for(url, table(0)), table(0))
    with engine.begin() as conn:
        conn.exec_driver_sql("UPDATE rowq_staged SET staged_at = '2001-01-01 00:00:00'")
        conn.exec_driver_sql("UPDATE rowq_writers SET keep_until = '2001-01-01 00:00:00'")
    running = writer_for(url, table(1))
    message = task(running, table(1))
    write(url, table(2))
    running.commit([message])
    assert sent(queue) == [2, 1]
    assert (count(engine, "rowq_staged"), count(engine, "rowq_writers")) == (0, 2)


def test_columns_give_send_options(url, queue):
    queue.send("old", key="7")
    noon = datetime(2999, 1, 1, 12, tzinfo=UTC)
    columns = ["payload", "key", "group", "priority", "delay", "at", "headers", "kind"]
    rows = [
        {"payload": '"twin"', "key": 7},
        {"payload": '"head"', "group": "g", "priority": 9, "headers": '{"h":1}', "kind": "k"},
        {"payload": '"follower"', "group": "g"},
        {"payload": '"soon"', "delay": timedelta(hours=1)},
        {"payload": '"late"', "at": noon},
    ]
    write(url, pa.table({c: [row.get(c) for row in rows] for c in columns}), layout="messages")
    found = {message.payload: message for message in queue.find()}
    assert {name: message.state for name, message in found.items()} == {
        "old": "ready",
        "head": "ready",
        "follower": "blocked",
        "soon": "scheduled",
        "late": "scheduled",
    }
    head = found["head"]
    assert (head.priority, head.headers, head.kind, found["late"].due_at) == (
        9,
        {"h": 1},
        "k",
        noon,
    )


def test_messages_that_were_read_can_be_written_as_they_are(url, broker, queue):
    originals = broker.queue("originals")
    awkward = {"tiny": 5e-324, "text": "\\ \n ' \" % 😀\u2028"}
    originals.send_many([awkward, b"\x00\xff", rowq.Verbatim("not json"), rowq.Verbatim("[1,\n2]")])
    write(url, pa.Table.from_pylist(read_table(url)), layout="messages")
    copies = [(message.body, message.encoding) for message in queue.find()]
    assert copies == [(message.body, message.encoding) for message in originals.find()]


def test_a_copy_of_a_scheduled_message_stays_scheduled(url, broker, queue):
    later = datetime(2999, 1, 1, tzinfo=UTC)
    broker.queue("originals").send_many([rowq.Draft(0, at=later), 1])
    write(url, pa.Table.from_pylist(read_table(url)), layout="messages")
    assert [message.due_at for message in queue.find("scheduled")] == [later]
    assert payloads(queue, "ready") == [1]


def test_payloads_keep_their_exact_spelling(broker, queue):
    lines = ['{"b":\t1.0,\r "a": "\\n\\\\n\\u00e9é😀\u2028"}', "null", '""', "1E2", '"\\",\\""']
    batch = staging.StagedBatch("job-1", 0, recurs=False)
    attempt = pipeline.stage(broker, batch, pipeline.chunks_of_lines([*map(str.encode, lines)]))
    pipeline.publish(broker, staging.publish, batch, staging.Destination("jobs"), [attempt])
    assert [message.body for message in queue.find()] == lines


def test_awkward_text_and_the_largest_payloads_arrive_equal(url, queue):
    texts = ["\\ \n\r ' \" % 😀 \\u0000", *["\\" * 524_000] * 20]
    write(url, table(*texts))
    assert sent(queue) == texts


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("columns", "layout", "advice"),
    [
        ({"n": ["x" * 2**20]}, "rows", "the limit is 1 MiB"),
        ({"n": ["a\x00"]}, "rows", "NUL"),
        ({"n": [[{"x": float("inf")}]]}, "rows", "'x' holds NaN or infinity"),
        ({"n": [1]}, "messages", "needs a column named payload"),
        ({"payload": ["1"], "prio": [1]}, "messages", "no column 'prio'"),
        ({"payload": ["1"], "priority": [101]}, "messages", "from -100 to 100"),
        ({"payload": ["1"], "key": ["k" * 256]}, "messages", "longer than 255 bytes"),
        ({"payload": ["1"], "at": [datetime(2030, 1, 1)]}, "messages", "no time zone"),
        ({"payload": ["plain"]}, "messages", "not valid JSON"),
        ({"payload": ["[" * 32 + "]" * 32]}, "messages", "nested deeper"),
        ({"payload": ["1"], "headers": ["[" + "[]," * 2**20]}, "messages", "the limit is 1 MiB"),
        ({"payload": ["1", None]}, "messages", "payload is null"),
    ],
)
def test_what_send_refuses_is_refused(url, queue, columns, layout, advice):
    with pytest.raises(rowq.InvalidInput, match=advice):
        write(url, pa.table(columns), layout=layout)
    assert payloads(queue) == []


def test_rows_of_one_write_that_share_a_key_are_refused_unless_that_is_meant(url, queue):
    def rows(*keys):
        return pa.table({"key": keys, "payload": [str(n) for n in range(len(keys))]})

    def job(*tasks, **options):
        writer = writer_for(url, tasks[0], layout="messages", **options)
        writer.commit([task(writer, one) for one in tasks])

    queue.send("earlier", key="old")
    for key in ("new", "old"):
        with pytest.raises(rowq.InvalidInput, match=f"its key '{key}'.*name the column group"):
            job(rows("a", key), rows("b", None, None, key))
    assert payloads(queue) == ["earlier"]
    job(rows("old", "a"))
    job(rows("b", "b", None), onDuplicate="replace")
    job(rows("c", "c").append_column("on_duplicate", [["ignore"] * 2]))
    assert payloads(queue) == ["earlier", 1, 1, 2, 0]


@pytest.mark.parametrize("layout", ["rows", "messages"])
def test_a_write_to_a_topic_reaches_each_subscriber_that_wants_it(url, broker, layout):
    rows = pa.table({"n": [1, 2, 3], "s": ["é\\\n"] * 3})
    expected = rows.to_pylist()
    if layout == "messages":
        rows = pa.table({"payload": rows.to_struct_array(), "key": list("abc")})
    sink = source(url, topic="events", layout=layout)
    with pytest.raises(rowq.InvalidInput, match="No queue subscribes"):
        sink.writer(from_arrow_schema(rows.schema), False)
    broker.topic("events").subscribe("all")
    broker.topic("events").subscribe("large", {"n": {"$gt": 1}})
    writer = sink.writer(from_arrow_schema(rows.schema), False)
    writer.commit([task(writer, rows)])
    assert payloads(broker.queue("all")) == expected
    assert payloads(broker.queue("large")) == expected[1:]
