"""What is refused before the database is asked, so one database is enough."""

import httpx
import pytest

import rowq
from rowq.server import create_app
from rowq.server.sqs import ACTIONS
from tests.server.serving import client, serving
from tests.sqs.clients import NO_QUEUE, UNSUPPORTED, SqsQueue, connect, refused

pytestmark = pytest.mark.databases("sqlite")


def post(endpoint, action, content):
    with client(endpoint) as http:
        return http.post("/", content=content, headers={"x-amz-target": f"AmazonSQS.{action}"})


def test_every_action_in_the_service_model_is_answered(sqs):
    assert ACTIONS.keys() == set(sqs.meta.service_model.operation_names)


def test_a_queues_name_must_be_one_that_sqs_allows(sqs):
    for name in ("", "x" * 81, "a b", "a.b", "é", "a\n", "a.fifo", "table:a"):
        with refused("InvalidParameterValue", "1 to 80"):
            sqs.create_queue(QueueName=name)
    for name in ("a", ".fifo", "x" * 76 + ".fifo"):
        with refused("InvalidParameterValue", "must end with .fifo"):
            sqs.create_queue(QueueName=name, Attributes={"FifoQueue": "true"})
    for name in ("a\x00", "\ud800", "x" * 500, "table:a"):
        with refused(NO_QUEUE):
            sqs.get_queue_url(QueueName=name)

    assert SqsQueue(sqs, "x" * 80).url == sqs.list_queues()["QueueUrls"][0]


def test_numeric_attributes_keep_to_their_ranges(jobs):
    for name, (low, high) in {
        "DelaySeconds": (0, 900),
        "MaximumMessageSize": (1024, 1_048_576),
        "MessageRetentionPeriod": (60, 1_209_600),
        "ReceiveMessageWaitTimeSeconds": (0, 20),
        "VisibilityTimeout": (0, 43_200),
    }.items():
        for value in (low, high):
            jobs.set(**{name: value})
            assert jobs.attributes()[name] == str(value)
        for value in (low - 1, high + 1, "", "1.5", "٣", "9" * 5000, "0" * 30 + "99999999"):
            with refused("InvalidAttributeValue", name):
                jobs.set(**{name: value})


def test_unknown_and_read_only_attributes_are_refused(sqs, jobs, fifo):
    for name in ("Colour", "QueueArn", "ContentBasedDeduplication", "FifoQueue"):
        with refused("InvalidAttributeName", name):
            jobs.set(**{name: "true"})
    with refused("InvalidAttributeName", "Colour"):
        jobs.get_queue_attributes(AttributeNames=["All", "Colour"])
    for name, value in {
        "FifoQueue": "false",
        "DeduplicationScope": "world",
        "FifoThroughputLimit": "perMessageGroupId",
    }.items():
        with refused("InvalidAttributeValue", name):
            fifo.set(**{name: value})
    with refused("InvalidAttributeValue"):
        SqsQueue(sqs, "never.fifo", FifoThroughputLimit="perMessageGroupId")

    assert sqs.list_queues()["QueueUrls"] == [jobs.url, fifo.url]
    assert "Attributes" not in jobs.get_queue_attributes()


def test_what_is_unsupported_is_refused_by_name(jobs, endpoint):
    for name, value in {
        "Policy": "{}",
        "KmsMasterKeyId": "k",
        "SqsManagedSseEnabled": "true",
    }.items():
        with refused(UNSUPPORTED, name):
            jobs.set(**{name: value})
    with refused(UNSUPPORTED, "AddPermission"):
        jobs.add_permission(Label="l", AWSAccountIds=["1"], Actions=["*"])
    jobs.set(Policy="", KmsMasterKeyId="", SqsManagedSseEnabled="false")

    by_query = httpx.post(endpoint, data={"Action": "ListQueues"}, trust_env=False)
    assert (by_query.status_code, "query protocol" in by_query.text) == (400, True)


def test_a_body_must_be_allowed_text_that_fits_with_its_attributes(jobs):
    with refused("MissingParameter", "MessageBody"):
        jobs.send("")
    for character in "\x00\x08\x1f\ud800\ufffe":
        with refused("InvalidMessageContents", f"#x{ord(character):X}"):
            jobs.send(f"a{character}")
    jobs.set(MaximumMessageSize=1024)
    eight_bytes = {"a": {"DataType": "String", "StringValue": "b"}}
    with refused("InvalidParameterValue", "shorter than 1024 bytes"):
        jobs.send("é" * 508 + "x", MessageAttributes=eight_bytes)

    assert jobs.send("é" * 508, MessageAttributes=eight_bytes)["MessageId"]


def test_message_attributes_must_be_well_formed(jobs):
    good = {"DataType": "String", "StringValue": "x"}
    names = ("", ".a", "a.", "a..b", "a b", "aWs.a", "Amazon.a", "é", "x" * 257)
    values = [
        {"StringValue": "x"},
        {"DataType": "String"},
        {"DataType": "String", "StringValue": ""},
        {"DataType": "String", "StringValue": "\x00"},
        {"DataType": "Stringy", "StringValue": "x"},
        {"DataType": "Binary", "StringValue": "x"},
        {**good, "BinaryValue": b"x"},
        *({"DataType": "Number", "StringValue": n} for n in ("x", "NaN", "1e127", "1" * 39)),
    ]
    for attributes in (
        *({name: good} for name in names),
        *({"a": value} for value in values),
        dict.fromkeys("abcdefghijk", good),
    ):
        with refused("InvalidParameterValue"):
            jobs.send(MessageAttributes=attributes)
    with refused("InvalidParameterValue", "system attribute"):
        jobs.send(MessageSystemAttributes={"SenderId": good})
    with refused(UNSUPPORTED):
        jobs.send(MessageAttributes={"a": {"DataType": "String", "StringListValues": ["x"]}})
    assert jobs.counts() == (0, 0, 0)


def test_numeric_parameters_keep_to_their_ranges(sqs, jobs):
    for name, values in {
        "MaxNumberOfMessages": (0, 11),
        "WaitTimeSeconds": (-1, 21),
        "VisibilityTimeout": (-1, 43_201),
    }.items():
        for value in values:
            with refused("InvalidParameterValue", f"Value {value} for parameter {name}"):
                jobs.receive(**{name: value})
    with refused("InvalidParameterValue", "MaxResults"):
        sqs.list_queues(MaxResults=1001)
    with refused("InvalidParameterValue", "NextToken"):
        sqs.list_queues(NextToken="?")


def test_a_message_stays_hidden_for_twelve_hours_at_most(jobs):
    jobs.send()
    receipt, _, received_at = jobs.one()["ReceiptHandle"].partition(".")
    an_hour_old = {"ReceiptHandle": f"{receipt}.{int(received_at) - 3_600_000_000}"}

    jobs.hide(an_hour_old, 10 * 3600)
    with refused("InvalidParameterValue", "Total VisibilityTimeout"):
        jobs.hide(an_hour_old, 11 * 3600 + 1)


def test_a_handle_must_be_whole_and_of_its_own_queue(sqs, jobs):
    jobs.send()
    message = jobs.one(VisibilityTimeout=600)
    handle = message["ReceiptHandle"]

    for text in ("nonsense", handle[:-1], handle[1:], handle + "0", "\ud800"):
        with refused("ReceiptHandleIsInvalid") as raised:
            jobs.delete({"ReceiptHandle": text})
        assert raised.type is sqs.exceptions.ReceiptHandleIsInvalid
    with refused("ReceiptHandleIsInvalid", "for this queue"):
        SqsQueue(sqs, "other").delete(message)
    assert jobs.counts() == (0, 1, 0)


def test_a_batch_is_refused_whole_if_its_ids_or_size_are_wrong(sqs, jobs):
    for action in ("send_message", "delete_message", "change_message_visibility"):
        for shape, ids in {
            "EmptyBatchRequest": "",
            "TooManyEntriesInBatchRequest": "abcdefghijk",
            "BatchEntryIdsNotDistinct": "aa",
            "InvalidBatchEntryId": ["a.b"],
        }.items():
            with refused(f"AWS.SimpleQueueService.{shape}") as raised:
                getattr(jobs, f"{action}_batch")(Entries=[{"Id": id_} for id_ in ids])
            assert raised.type is getattr(sqs.exceptions, shape)
    with refused("AWS.SimpleQueueService.BatchRequestTooLong", "1048578"):
        jobs.send_message_batch(Entries=[{"Id": i, "MessageBody": "x" * 524_289} for i in "ab"])
    assert jobs.counts() == (0, 0, 0)


def test_tags_keep_to_their_limits(sqs, jobs):
    too_many = {str(n): "" for n in range(51)}
    for tags in ({"": "v"}, {"k" * 129: "v"}, {"k": "v" * 257}, {"aws:k": "v"}, too_many):
        with refused("InvalidParameterValue"):
            jobs.tag_queue(Tags=tags)

    url = sqs.create_queue(QueueName="tagged", tags={"team": ""})["QueueUrl"]
    assert sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"team": ""}
    with refused("QueueAlreadyExists", "tag team"):
        sqs.create_queue(QueueName="jobs", tags={"team": "a"})
    assert "Tags" not in jobs.list_queue_tags()


def test_an_error_has_its_shape_in_the_body_and_its_legacy_code_in_a_header(endpoint):
    response = post(endpoint, "GetQueueUrl", '{"QueueName": "nowhere"}')

    assert response.status_code == 400
    assert response.json()["__type"] == "com.amazonaws.sqs#QueueDoesNotExist"
    assert response.headers["x-amzn-query-error"] == f"{NO_QUEUE};Sender"
    assert response.headers["content-type"] == "application/x-amz-json-1.0"


def test_a_malformed_request_is_the_senders_fault(endpoint):
    for action, content, code in [
        ("Explode", "{}", "InvalidAction"),
        ("ListQueues", "[", "MalformedInput"),
        ("ListQueues", "[" * 100_000, "MalformedInput"),
        ("ListQueues", b"\xff", "MalformedInput"),
        ("ListQueues", '{"MaxResults": true}', "MalformedInput"),
        ("ListQueues", r'{"MaxResults": "\ud800"}', "MalformedInput"),
        ("CreateQueue", '{"QueueName": "a", "Attributes": {"DelaySeconds": 1}}', "MalformedInput"),
        ("SendMessage", "{}", "MissingParameter"),
        ("SendMessage", " " * 8_000_000, "RequestEntityTooLarge"),
    ]:
        assert post(endpoint, action, content).headers["x-amzn-query-error"] == f"{code};Sender"


def test_a_request_of_countless_values_is_refused_before_they_are_read(endpoint, jobs):
    for count, cause in ((1001, "more than 1,000 items"), (800_000, "too many values")):
        body = b'{"QueueUrl": "jobs", "Entries": [%s{}]}' % (b"{}," * (count - 1))
        assert cause in post(endpoint, "SendMessageBatch", body).text


def test_a_database_that_cannot_be_used_is_the_servers_fault(tmp_path):
    with (
        rowq.connect(f"sqlite:///{tmp_path}") as broker,
        serving(create_app(broker, tokens={})) as endpoint,
        pytest.raises(Exception, match="server's log") as raised,
    ):
        connect(endpoint).list_queues()

    assert raised.value.response["ResponseMetadata"]["HTTPStatusCode"] >= 500
    assert raised.value.response["Error"]["Type"] == "Receiver"
