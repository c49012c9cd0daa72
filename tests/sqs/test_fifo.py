import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from rowq import Draft, Verbatim
from rowq.server.shared_transactions import give_back
from rowq.server.sqs import sending
from tests.sqs.clients import SqsQueue, refused
from tests.support.waiting import wait_until


def send_all(fifo, names):
    """Each name is a body, and its first letter the group."""
    entries = [{"Id": n, "MessageBody": n, "MessageGroupId": n[0]} for n in names.split()]
    return fifo.send_message_batch(Entries=entries)["Successful"]


def bodies(messages):
    return " ".join(message["Body"] for message in messages)


def test_a_receive_takes_all_it_can_of_one_group_before_the_next(fifo):
    sent = [*send_all(fifo, "a1 b1 a2 b2 c1"), *send_all(fifo, "a3"), *send_all(fifo, "b3")]

    first = fifo.receive(MaxNumberOfMessages=2, VisibilityTimeout=600)
    second = fifo.receive(VisibilityTimeout=600)

    assert (bodies(first), bodies(second), fifo.receive()) == ("a1 a2", "b1 b2 b3 c1", [])
    assert fifo.counts() == (1, 6, 0)
    numbers, found = [one["SequenceNumber"] for one in sent], first[1]["Attributes"]
    assert numbers == sorted(set(numbers))
    assert (found["SequenceNumber"], found["MessageGroupId"]) == (numbers[2], "a")
    assert found["MessageDeduplicationId"] == hashlib.sha256(b"a2").hexdigest()


def test_a_run_that_is_given_back_for_a_caller_who_hung_up_returns_whole(fifo, broker):
    send_all(fifo, "a1 a2 a3")
    handles = [one["ReceiptHandle"] for one in fifo.receive(VisibilityTimeout=600)]

    asyncio.run(give_back([broker.lease(one.partition(".")[0]) for one in handles]))

    assert (len(handles), bodies(fifo.receive())) == (3, "a1 a2 a3")


def test_a_group_waits_for_its_earliest_message_in_flight(fifo):
    send_all(fifo, "a1 a2 a3 a4")
    a1, a2, a3 = fifo.receive(MaxNumberOfMessages=3, VisibilityTimeout=600)

    fifo.hide(a3, 0)
    assert fifo.receive() == []
    fifo.delete(a1)
    assert fifo.receive() == []
    fifo.hide(a2, 0)

    again = fifo.receive()
    assert bodies(again) == "a2 a3 a4"
    assert [one["Attributes"]["ApproximateReceiveCount"] for one in again] == ["2", "2", "1"]


def test_a_run_that_comes_back_stops_at_a_message_still_in_flight(fifo):
    send_all(fifo, "a1 a2 a3")
    a1, _, a3 = fifo.receive(VisibilityTimeout=600)

    fifo.hide(a3, 0)
    fifo.hide(a1, 0)

    assert bodies(fifo.receive()) == "a1"


def test_a_queues_limits_hold_within_a_group(fifo, broker):
    broker.queue("jobs.fifo").configure(max_running=1)
    send_all(fifo, "a1 a2 b1")

    assert bodies(fifo.receive()) == "a1"


def test_racing_consumers_that_give_up_midway_keep_each_groups_order(fifo, broker):
    queue = broker.queue("jobs.fifo")
    expected = {group: [f"{group}{n}" for n in range(20)] for group in "abc"}
    queue.send_many(Draft(Verbatim(n), group=n[0]) for run in expected.values() for n in run)
    done = {group: [] for group in expected}

    def work():
        messages = fifo.receive(MaxNumberOfMessages=4, VisibilityTimeout=600)
        for message in messages[:3]:
            done[message["Body"][0]].append(message["Body"])
            fifo.delete(message)
        for message in messages[3:]:
            fifo.hide(message, 0)
        return queue.stats().live == 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: wait_until(work, timeout=120), range(4)))

    assert done == expected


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
    send_all(fifo, "a1 b1 a2")
    first = fifo.receive(ReceiveRequestAttemptId="try-1", VisibilityTimeout=600)

    assert bodies(first) == "a1 a2 b1"
    assert fifo.receive(ReceiveRequestAttemptId="try-2") == []
    assert fifo.receive(ReceiveRequestAttemptId="try-1") == first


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
