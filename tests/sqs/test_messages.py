import hashlib
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ReadTimeoutError

from tests.sqs.clients import SqsQueue, connect, refused
from tests.support.waiting import wait_until

BODIES = [
    "plain",
    " ",
    ' { "b" : 1.50,\r\n\t"a":[ 1e2 ] } ',
    '{"a":1,"a":2}',
    '"quoted"',
    "null",
    "NaN",
    '"\\u0000 \\ud800"',
    "1e999999",
    "[" * 200 + "]" * 200,
    "<x a='1'>&amp; %s \\ ü 😀</x>",
]
ATTRIBUTES = {
    "text": {"DataType": "String", "StringValue": "grüß"},
    "app.count": {"DataType": "Number", "StringValue": "1.50"},
    "app.blob": {"DataType": "Binary.gif", "BinaryValue": b"\x00\xff"},
}


def test_bodies_come_back_byte_for_byte_with_their_digests(jobs):
    for body in [*BODIES, "\n" * 2**20, "é" * 2**19]:
        sent = jobs.send(body)
        message = jobs.one()
        jobs.delete(message)

        assert message["Body"] == body
        digest = hashlib.md5(body.encode()).hexdigest()
        assert message["MD5OfBody"] == sent["MD5OfMessageBody"] == digest
        assert message["MessageId"] == sent["MessageId"] == str(uuid.UUID(sent["MessageId"]))


def test_attributes_come_back_by_name_or_wildcard(jobs):
    sent = jobs.send(MessageAttributes=ATTRIBUTES)

    def chosen(*names):
        return jobs.one(VisibilityTimeout=0, MessageAttributeNames=list(names))

    for everything in ("All", ".*", "*"):
        assert chosen(everything)["MessageAttributes"] == ATTRIBUTES
    assert chosen("All")["MD5OfMessageAttributes"] == sent["MD5OfMessageAttributes"]
    assert chosen("app.*")["MessageAttributes"].keys() == {"app.count", "app.blob"}
    assert chosen("text", "other")["MessageAttributes"].keys() == {"text"}
    assert chosen("text")["MD5OfMessageAttributes"] != sent["MD5OfMessageAttributes"]
    assert not {"MessageAttributes", "MD5OfMessageAttributes"} & chosen().keys()


@pytest.mark.databases("sqlite")
def test_the_digest_of_attributes_follows_the_documented_layout(jobs):
    layout = (
        b"\0\0\0\x08app.blob\0\0\0\x0aBinary.gif\x02\0\0\0\x02\x00\xff"
        b"\0\0\0\x09app.count\0\0\0\x06Number\x01\0\0\0\x041.50"
        b"\0\0\0\x04text\0\0\0\x06String\x01\0\0\0\x06gr\xc3\xbc\xc3\x9f"
    )
    sent = jobs.send(MessageAttributes=ATTRIBUTES)

    assert sent["MD5OfMessageAttributes"] == hashlib.md5(layout).hexdigest()


def test_system_attributes_count_receives_and_carry_the_trace(jobs):
    trace = {"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=1-abc"}}
    sent = jobs.send(MessageSystemAttributes=trace, MessageGroupId="tenant")
    first = jobs.one(VisibilityTimeout=0)
    second = jobs.one(VisibilityTimeout=0)
    found = first["Attributes"]

    assert "MD5OfMessageSystemAttributes" in sent
    assert "MessageAttributes" not in first
    assert first["ReceiptHandle"] != second["ReceiptHandle"]
    assert second["Attributes"] == {**found, "ApproximateReceiveCount": "2"}
    assert (found["AWSTraceHeader"], found["MessageGroupId"]) == ("Root=1-abc", "tenant")
    assert abs(int(found["SentTimestamp"]) / 1000 - time.time()) < 300
    assert int(found["SentTimestamp"]) <= int(found["ApproximateFirstReceiveTimestamp"])
    by_old_name = jobs.one(MessageSystemAttributeNames=[], AttributeNames=["SenderId"])
    assert by_old_name["Attributes"] == {"SenderId": "000000000000"}


def test_a_message_is_hidden_until_its_visibility_timeout_ends(sqs):
    jobs = SqsQueue(sqs, "jobs", VisibilityTimeout=600)
    jobs.send()
    message = jobs.one()
    assert jobs.receive() == []

    jobs.hide(message, 1)

    assert jobs.one(WaitTimeSeconds=20)["MessageId"] == message["MessageId"]


def test_a_message_with_no_redrive_policy_comes_back_without_end(jobs):
    jobs.send()

    counts = [jobs.one(VisibilityTimeout=0)["Attributes"] for _ in range(12)]

    assert counts[-1]["ApproximateReceiveCount"] == "12"


def test_only_the_latest_handle_deletes_and_it_may_do_so_twice(jobs):
    jobs.send()
    stale, latest = jobs.one(VisibilityTimeout=0), jobs.one(VisibilityTimeout=600)

    jobs.delete(stale)
    with refused("InvalidParameterValue", "not available for visibility timeout change"):
        jobs.hide(stale, 0)
    assert jobs.counts() == (0, 1, 0)

    jobs.hide(latest, 0)
    jobs.delete(latest)
    jobs.delete(latest)
    assert jobs.counts() == (0, 0, 0)
    with refused("InvalidParameterValue", "Message does not exist"):
        jobs.hide(latest, 5)


def test_visibility_of_a_message_that_was_put_back_cannot_be_changed(jobs, queue):
    jobs.send()
    message = jobs.one(VisibilityTimeout=0)
    wait_until(lambda: queue.find().reschedule().changed)

    with refused("AWS.SimpleQueueService.MessageNotInflight"):
        jobs.hide(message, 5)


def test_a_messages_delay_overrides_its_queues(sqs):
    jobs = SqsQueue(sqs, "jobs", DelaySeconds=900)
    jobs.send("late")
    jobs.send("now", DelaySeconds=0)

    assert jobs.drain() == ["now"]
    assert jobs.counts() == (0, 0, 1)


def test_batches_report_each_entry_by_itself(jobs):
    entries = [
        {"Id": "a", "MessageBody": "first"},
        {"Id": "nul", "MessageBody": "\x00"},
        {"Id": "late", "MessageBody": "x", "DelaySeconds": 901},
        {"Id": "b", "MessageBody": "second"},
    ]
    sent = jobs.send_message_batch(Entries=entries)
    first, second = jobs.receive(VisibilityTimeout=600)

    assert [(one["Id"], one["Code"], one["SenderFault"]) for one in sent["Failed"]] == [
        ("nul", "InvalidMessageContents", True),
        ("late", "InvalidParameterValue", True),
    ]
    assert [one["MessageId"] for one in sent["Successful"]] == [
        first["MessageId"],
        second["MessageId"],
    ]
    bad = {"Id": "bad", "ReceiptHandle": "nonsense", "VisibilityTimeout": 0}
    shown = jobs.change_message_visibility_batch(
        Entries=[{"Id": "a", "ReceiptHandle": first["ReceiptHandle"], "VisibilityTimeout": 0}, bad]
    )
    twice = [{"Id": id_, "ReceiptHandle": second["ReceiptHandle"]} for id_ in "ab"]
    deleted = jobs.delete_message_batch(Entries=[*twice, {"Id": "bad", "ReceiptHandle": "x"}])

    assert (shown["Successful"], len(deleted["Successful"])) == ([{"Id": "a"}], 2)
    assert shown["Failed"][0]["Code"] == deleted["Failed"][0]["Code"] == "ReceiptHandleIsInvalid"
    assert jobs.counts() == (1, 0, 0)


def test_long_polls_share_messages_without_a_duplicate(jobs):
    with ThreadPoolExecutor(8) as pool:
        options = {"MaxNumberOfMessages": 1, "WaitTimeSeconds": 20, "VisibilityTimeout": 600}
        polls = [pool.submit(jobs.receive, **options) for _ in range(8)]
        jobs.send_message_batch(Entries=[{"Id": n, "MessageBody": n} for n in "01234567"])

        assert sorted(poll.result()[0]["Body"] for poll in polls) == list("01234567")


@pytest.mark.databases("sqlite")
def test_an_empty_poll_waits_as_long_as_its_queue_says(sqs):
    jobs = SqsQueue(sqs, "jobs", ReceiveMessageWaitTimeSeconds=1)
    started = time.monotonic()

    assert "Messages" not in jobs.receive_message()
    assert time.monotonic() - started >= 1


def test_a_poll_whose_caller_hung_up_takes_no_message(jobs, endpoint):
    impatient = connect(endpoint, read_timeout=0.3)
    with pytest.raises(ReadTimeoutError):
        impatient.receive_message(QueueUrl=jobs.url, WaitTimeSeconds=20, VisibilityTimeout=600)

    jobs.send()

    assert jobs.one(WaitTimeSeconds=5)["Attributes"]["ApproximateReceiveCount"] == "1"


def test_a_message_past_retention_is_deleted_and_not_dead_lettered(sqs, broker, queue):
    jobs = SqsQueue(sqs, "jobs", MessageRetentionPeriod=60)
    assert queue.settings().max_age == 60
    jobs.send()
    queue.configure(max_age=0.000001, dead_letter="dead")  # SQS's shortest is too long to wait.

    wait_until(lambda: not jobs.receive(VisibilityTimeout=0))

    assert queue.find("all").count() == broker.queue("dead").find("all").count() == 0


def test_python_and_sqs_read_each_others_messages(jobs, queue):
    jobs.send('{"customer": {"id": 7}}', MessageAttributes={"text": ATTRIBUTES["text"]})
    [delivery] = queue.receive(where={"customer.id": 7})
    delivery.ack()
    assert (delivery.payload, delivery.headers) == ({"customer": {"id": 7}}, {"text": "grüß"})

    ticket = queue.send({"n": 1}, headers={"s": "x", "n": 2, "list": [1], "no good": "x"})
    message = jobs.one()
    jobs.delete(message)

    assert (message["Body"], ticket.get().state) == ('{"n":1}', "done")
    assert int(message["MessageId"][-12:], 16) == ticket.id
    assert message["MessageAttributes"] == {
        "s": {"DataType": "String", "StringValue": "x"},
        "n": {"DataType": "Number", "StringValue": "2"},
        "list": {"DataType": "String.json", "StringValue": "[1]"},
    }
