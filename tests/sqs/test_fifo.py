import hashlib

import pytest

from rowq.server.sqs import sending
from tests.sqs.clients import SqsQueue, refused
from tests.support.waiting import wait_until


def test_a_group_is_delivered_in_order_and_one_at_a_time(fifo):
    entries = [{"Id": n, "MessageBody": n, "MessageGroupId": n[0]} for n in ("a1", "a2", "b1")]
    sent = [*fifo.send_message_batch(Entries=entries)["Successful"]]
    sent.append(fifo.send("a3", MessageGroupId="a"))
    a1, b1 = fifo.receive(VisibilityTimeout=600)

    assert (a1["Body"], b1["Body"], fifo.receive()) == ("a1", "b1", [])
    assert fifo.counts() == (2, 2, 0)
    numbers = [one["SequenceNumber"] for one in sent]
    assert numbers == sorted(set(numbers))
    assert a1["Attributes"]["SequenceNumber"] == numbers[0]
    assert a1["Attributes"]["MessageGroupId"] == "a"
    assert a1["Attributes"]["MessageDeduplicationId"] == hashlib.sha256(b"a1").hexdigest()
    fifo.hide(a1, 0)
    assert wait_until(fifo.drain) == ["a1", "a2", "a3"]


def test_a_duplicate_is_accepted_but_not_delivered_even_after_a_delete(fifo):
    first = fifo.send("one", MessageGroupId="a", MessageDeduplicationId="same")
    assert fifo.drain() == ["one"]

    again = fifo.send("two", MessageGroupId="b", MessageDeduplicationId="same")
    entries = [{"Id": id_, "MessageBody": "twice", "MessageGroupId": "a"} for id_ in "xy"]
    fifo.send_message_batch(Entries=entries)

    assert again["MessageId"] == first["MessageId"]
    assert again["MD5OfMessageBody"] == hashlib.md5(b"two").hexdigest()
    assert fifo.drain() == ["twice"]


def test_the_deduplication_window_runs_from_the_send(fifo, monkeypatch):
    monkeypatch.setattr(sending, "_DEDUPLICATION_SECONDS", 0.05)
    first = fifo.send(MessageGroupId="a")["MessageId"]

    wait_until(lambda: fifo.send(MessageGroupId="a")["MessageId"] != first)

    assert fifo.drain() == ["hello", "hello"]


def test_deduplication_can_be_scoped_to_the_group(fifo):
    fifo.set(DeduplicationScope="messageGroup", FifoThroughputLimit="perMessageGroupId")

    for group in "aab":
        fifo.send(group, MessageGroupId=group * 128, MessageDeduplicationId="d" * 128)

    assert fifo.drain() == ["a", "b"]


def test_a_delayed_queue_counts_a_whole_group_as_delayed(fifo):
    fifo.set(DelaySeconds=900)

    for body in "abc":
        fifo.send(body, MessageGroupId="g", DelaySeconds=0)

    assert (fifo.counts(), fifo.receive()) == ((0, 0, 3), [])


def test_a_repeated_receive_attempt_gets_the_same_messages(fifo):
    fifo.send(MessageGroupId="a")
    first = fifo.one(ReceiveRequestAttemptId="try-1", VisibilityTimeout=600)

    assert fifo.receive(ReceiveRequestAttemptId="try-2") == []
    assert fifo.receive(ReceiveRequestAttemptId="try-1") == [first]


def test_a_stale_handle_is_refused(fifo):
    fifo.send(MessageGroupId="a")
    stale, latest = fifo.one(VisibilityTimeout=0), fifo.one()

    with refused("InvalidParameterValue", "The receipt handle has expired"):
        fifo.delete(stale)
    fifo.delete(latest)
    fifo.delete(latest)
    assert fifo.counts() == (0, 0, 0)


@pytest.mark.databases("sqlite")
def test_a_send_must_fit_its_type_of_queue(sqs, jobs):
    fifo = SqsQueue(sqs, "strict.fifo")
    good = {"MessageGroupId": "g", "MessageDeduplicationId": "d"}

    with refused("MissingParameter", "MessageGroupId"):
        fifo.send(MessageDeduplicationId="d")
    with refused("InvalidParameterValue", "ContentBasedDeduplication"):
        fifo.send_message_batch(Entries=[{"Id": "a", "MessageBody": "x", "MessageGroupId": "g"}])
    with refused("InvalidParameterValue", "not valid for this queue type"):
        fifo.send(DelaySeconds=1, **good)
    with refused("InvalidParameterValue", "not valid for this queue type"):
        jobs.send(MessageDeduplicationId="d")
    for name in good:
        for value in ("x" * 129, "two words", "é"):
            with refused("InvalidParameterValue", name):
                fifo.send(**{**good, name: value})
    assert fifo.counts() == jobs.counts() == (0, 0, 0)
