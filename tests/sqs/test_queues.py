import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import rowq
from tests.sqs.clients import ARN, NO_QUEUE, SqsQueue, connect, refused


def test_a_new_queue_has_the_default_attributes(jobs, endpoint):
    found = jobs.attributes()
    created = found.pop("CreatedTimestamp")

    assert jobs.url == f"{endpoint}/000000000000/jobs"
    assert abs(int(created) - time.time()) < 300
    assert found == {
        "QueueArn": ARN + "jobs",
        "LastModifiedTimestamp": created,
        "VisibilityTimeout": "30",
        "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600",
        "DelaySeconds": "0",
        "ReceiveMessageWaitTimeSeconds": "0",
        "SqsManagedSseEnabled": "false",
        "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesNotVisible": "0",
        "ApproximateNumberOfMessagesDelayed": "0",
    }


def test_creating_a_queue_again_fails_only_if_a_given_attribute_differs(sqs):
    first = SqsQueue(sqs, "jobs", VisibilityTimeout=5)

    assert SqsQueue(sqs, "jobs").url == first.url
    assert SqsQueue(sqs, "jobs", VisibilityTimeout=5, DelaySeconds=0).url == first.url
    with refused("QueueAlreadyExists", "VisibilityTimeout") as raised:
        SqsQueue(sqs, "jobs", VisibilityTimeout=6)
    assert raised.type is sqs.exceptions.QueueNameExists
    assert first.attributes()["VisibilityTimeout"] == "5"


def test_of_racing_creations_that_differ_one_wins(sqs):
    def create(timeout):
        try:
            SqsQueue(sqs, "jobs", VisibilityTimeout=timeout)
        except sqs.exceptions.QueueNameExists:
            return None
        return timeout

    with ThreadPoolExecutor(6) as pool:
        [winner] = filter(None, pool.map(create, range(1, 7)))

    assert SqsQueue(sqs, "jobs").attributes()["VisibilityTimeout"] == str(winner)


def test_racing_changes_to_one_queue_all_last(jobs):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda key: jobs.tag_queue(Tags={key: "x"}), "abcdef"))
    jobs.untag_queue(TagKeys=["a", "never-there"])
    jobs.tag_queue(Tags={"b": "ü"})

    assert jobs.list_queue_tags()["Tags"] == {"b": "ü", **dict.fromkeys("cdef", "x")}


def test_a_deleted_queue_is_gone_and_comes_back_empty(sqs, broker):
    old = SqsQueue(sqs, "jobs", VisibilityTimeout=5)
    old.send("done")
    old.drain()
    old.send("waiting")
    old.delete_queue()

    for call in (old.send, old.receive, old.delete_queue, old.attributes, old.list_queue_tags):
        with refused(NO_QUEUE) as raised:
            call()
        assert raised.type is sqs.exceptions.QueueDoesNotExist
    assert broker.queues() == []
    new = SqsQueue(sqs, "jobs")
    assert (new.attributes()["VisibilityTimeout"], new.counts()) == ("30", (0, 0, 0))


def test_a_deleted_queue_is_not_listed_while_its_history_awaits_an_export(sqs, jobs, engine):
    with engine.begin() as conn:
        conn.exec_driver_sql("INSERT INTO rowq_exports (name) VALUES ('lake')")
    jobs.send()
    jobs.drain()

    jobs.delete_queue()

    assert "QueueUrls" not in sqs.list_queues()


def test_queues_are_listed_by_prefix_in_pages(sqs):
    assert "QueueUrls" not in sqs.list_queues()
    urls = [SqsQueue(sqs, name).url for name in ("a-1", "a-2", "a-3", "A-4", "b")]

    pages = sqs.get_paginator("list_queues").paginate(QueueNamePrefix="a-", MaxResults=2)

    assert [page["QueueUrls"] for page in pages] == [urls[:2], urls[2:3]]
    assert sqs.list_queues()["QueueUrls"] == sorted(urls)


def test_counts_tell_visible_from_in_flight_and_delayed_until_a_purge(jobs):
    for _ in range(3):
        jobs.send()
    jobs.send(DelaySeconds=900)
    jobs.one(VisibilityTimeout=600)
    assert jobs.counts() == (2, 1, 1)

    jobs.purge_queue()

    assert jobs.counts() == (0, 0, 0)
    with refused("AWS.SimpleQueueService.PurgeQueueInProgress"):
        jobs.purge_queue()


def test_a_queue_made_in_python_is_reachable_under_any_name(sqs, broker):
    with refused(NO_QUEUE):
        sqs.get_queue_url(QueueName="orders/eu ü")
    broker.queue("orders/eu ü").send({"n": 1})

    url = sqs.get_queue_url(QueueName="orders/eu ü")["QueueUrl"]

    assert sqs.list_queues()["QueueUrls"] == [url]
    assert sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"] == '{"n":1}'


def test_creating_a_queue_that_python_made_gives_it_no_retention(sqs, broker, queue):
    queue.configure(max_attempts=4)

    adopted = SqsQueue(sqs, "jobs", VisibilityTimeout=5)

    assert adopted.attributes()["VisibilityTimeout"] == "5"
    assert (queue.settings().max_attempts, queue.settings().max_age) == (4, None)
    SqsQueue(sqs, "new")
    assert broker.queue("new").settings().max_attempts == rowq.UNLIMITED


@pytest.mark.databases("sqlite")
def test_arns_have_the_servers_account_and_the_requests_region(serve):
    sqs = connect(serve(account_id="123456789012"), region="eu-north-1")
    jobs = SqsQueue(sqs, "jobs")

    assert jobs.attributes()["QueueArn"] == "arn:aws:sqs:eu-north-1:123456789012:jobs"
    assert sqs.send_message(QueueUrl="jobs", MessageBody="by its bare name")["MessageId"]
    with refused(NO_QUEUE):
        sqs.send_message(QueueUrl=jobs.url.replace("123456789012", "0" * 12), MessageBody="x")
    with refused(NO_QUEUE):
        sqs.get_queue_url(QueueName="jobs", QueueOwnerAWSAccountId="0" * 12)
