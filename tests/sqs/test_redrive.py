import json

import pytest

from rowq.server import create_app
from rowq.server.sqs import move_tasks
from tests.server.serving import serving
from tests.sqs.clients import ARN, SqsQueue, connect, refused
from tests.support.waiting import wait_until


def policy(target, count=1):
    return json.dumps({"deadLetterTargetArn": target, "maxReceiveCount": count})


@pytest.fixture
def dead(sqs):
    return SqsQueue(sqs, "dead")


@pytest.fixture
def source(sqs, dead):
    return SqsQueue(sqs, "source", RedrivePolicy=policy(dead.arn))


def dead_letter(source, dead, bodies, **params):
    expected = dead.counts()[0] + len(bodies)
    for body in bodies:
        source.send(body, **params)
    wait_until(lambda: not source.receive(VisibilityTimeout=0) and dead.counts()[0] == expected)


def latest_task(dead):
    return dead.sqs.list_message_move_tasks(SourceArn=dead.arn)["Results"][0]


def ended_task(dead):
    wait_until(lambda: latest_task(dead)["Status"] not in ("RUNNING", "CANCELLING"))
    return latest_task(dead)


def test_a_message_is_dead_lettered_after_its_last_receive(source, dead):
    source.set(RedrivePolicy=policy(dead.arn, "2"))
    sent = source.send()
    first, _ = source.one(VisibilityTimeout=0), source.one(VisibilityTimeout=0)

    assert source.receive() == []

    message = dead.one()
    assert message["MessageId"] == sent["MessageId"]
    assert message["Attributes"] == {
        **first["Attributes"],
        "ApproximateReceiveCount": "3",
        "DeadLetterQueueSourceArn": source.arn,
    }


def test_a_redrive_policy_can_be_read_and_removed(sqs, source, dead):
    assert json.loads(source.attributes()["RedrivePolicy"]) == json.loads(policy(dead.arn))
    assert SqsQueue(sqs, "source", RedrivePolicy=policy(dead.arn, "1")).url == source.url
    assert dead.list_dead_letter_source_queues()["queueUrls"] == [source.url]

    source.set(RedrivePolicy="")

    assert "RedrivePolicy" not in source.attributes()
    assert dead.list_dead_letter_source_queues()["queueUrls"] == []
    source.send()
    assert source.one(VisibilityTimeout=0)["MessageId"] == source.one()["MessageId"]


def test_a_move_task_returns_each_message_to_its_source_as_a_new_one(sqs, source, dead):
    other = SqsQueue(sqs, "other", RedrivePolicy=policy(dead.arn))
    attributes = {"a": {"DataType": "String", "StringValue": "b"}}
    dead_letter(source, dead, ["x" * 100_000], MessageAttributes=attributes)
    dead_letter(other, dead, ["1", "2"])

    sqs.start_message_move_task(SourceArn=dead.arn)

    task = ended_task(dead)
    assert (task["Status"], task["ApproximateNumberOfMessagesMoved"]) == ("COMPLETED", 3)
    assert "TaskHandle" not in task
    message = source.one()
    assert (message["Body"], message["MessageAttributes"]) == ("x" * 100_000, attributes)
    assert message["Attributes"]["ApproximateReceiveCount"] == "1"
    assert "DeadLetterQueueSourceArn" not in message["Attributes"]
    assert (other.drain(), dead.counts()) == (["1", "2"], (0, 0, 0))


def test_fifo_messages_keep_their_order_through_a_dead_letter_queue(sqs, fifo):
    dead = SqsQueue(sqs, "dead.fifo")
    fifo.set(RedrivePolicy=policy(dead.arn))
    dead_letter(fifo, dead, "abc", MessageGroupId="g")
    first = dead.one(VisibilityTimeout=0)
    assert first["Attributes"]["MessageDeduplicationId"] == first["MessageId"]

    sqs.start_message_move_task(SourceArn=dead.arn)

    assert ended_task(dead)["Status"] == "COMPLETED"
    assert (fifo.drain(), dead.drain()) == (["a", "b", "c"], [])


def test_a_slow_move_task_runs_alone_and_can_be_cancelled(sqs, broker, source, dead, jobs):
    broker.queue("dead").send_many(range(100))
    start = {"SourceArn": dead.arn, "DestinationArn": jobs.arn, "MaxNumberOfMessagesPerSecond": 1}
    handle = sqs.start_message_move_task(**start)["TaskHandle"]

    assert latest_task(dead).items() >= {**start, "TaskHandle": handle}.items()
    with refused("InvalidParameterValue", "already a task running"):
        sqs.start_message_move_task(**start)
    sqs.cancel_message_move_task(TaskHandle=handle)

    task = ended_task(dead)
    moved = task["ApproximateNumberOfMessagesMoved"]
    assert (task["Status"], task["ApproximateNumberOfMessagesToMove"]) == ("CANCELLED", 100)
    assert (jobs.counts()[0], dead.counts()[0]) == (moved, 100 - moved)
    with refused("InvalidParameterValue", "Only active"):
        sqs.cancel_message_move_task(TaskHandle=handle)


def test_a_move_task_with_nowhere_to_send_fails_and_loses_nothing(sqs, source, dead):
    dead.send("sent directly")

    sqs.start_message_move_task(SourceArn=dead.arn)

    assert ended_task(dead)["FailureReason"] == "CouldNotDetermineMessageSource"
    assert dead.drain() == ["sent directly"]


@pytest.mark.databases("sqlite")
def test_a_task_whose_server_stopped_fails_and_makes_way(broker, monkeypatch):
    broker.queue("source").configure(dead_letter="dead")
    broker.queue("dead").send_many(range(100))
    start = {"SourceArn": ARN + "dead", "DestinationArn": ARN + "source"}
    with serving(create_app(broker, tokens={})) as first:
        connect(first).start_message_move_task(**start, MaxNumberOfMessagesPerSecond=1)

    with serving(create_app(broker, tokens={})) as second:
        dead = SqsQueue(connect(second), "dead")
        monkeypatch.setattr(move_tasks, "_ABANDONED_AFTER", 0)
        assert "server that ran it stopped" in ended_task(dead)["FailureReason"]
        dead.sqs.start_message_move_task(**start)
        wait_until(lambda: broker.queue("source").stats().ready == 100)


@pytest.mark.databases("sqlite")
def test_a_redrive_policy_needs_a_target_that_admits_it(sqs, jobs, dead, fifo):
    for text, reason in {
        "[": "not a valid JSON map",
        "{}": "deadLetterTargetArn",
        policy("dead"): "Invalid value for deadLetterTargetArn",
        policy(ARN + "nowhere"): "does not exist",
        policy(jobs.arn): "its own",
        policy(fifo.arn): "same type",
        policy(dead.arn, 0): "1 to 1000",
        policy(dead.arn, 1001): "1 to 1000",
    }.items():
        with refused("InvalidParameterValue", reason):
            jobs.set(RedrivePolicy=text)
    with refused("InvalidParameterValue", "sourceQueueArns"):
        dead.set(RedriveAllowPolicy='{"redrivePermission": "byQueue"}')

    allowed = {"redrivePermission": "byQueue", "sourceQueueArns": [jobs.arn]}
    dead.set(RedriveAllowPolicy=json.dumps(allowed))

    jobs.set(RedrivePolicy=policy(dead.arn))
    with refused("InvalidParameterValue", "RedriveAllowPolicy"):
        SqsQueue(sqs, "other", RedrivePolicy=policy(dead.arn))


@pytest.mark.databases("sqlite")
def test_a_move_task_needs_a_dead_letter_queue_and_a_destination(sqs, source, dead, fifo):
    with refused("InvalidParameterValue", "Dead Letter Queue"):
        sqs.start_message_move_task(SourceArn=source.arn)
    with refused("InvalidParameterValue", "same type"):
        sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=fifo.arn)
    with refused("ResourceNotFoundException", "DestinationArn"):
        sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=ARN + "nowhere")
    with refused("InvalidParameterValue", "TaskHandle"):
        sqs.cancel_message_move_task(TaskHandle="nonsense")
    assert sqs.list_message_move_tasks(SourceArn=dead.arn)["Results"] == []
