"""Real AWS clients, which can reach nothing but the server under test."""

import os
from contextlib import contextmanager

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.support.waiting import wait_until

ISOLATED = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "*",
    "no_proxy": "*",
}
ARN = "arn:aws:sqs:us-east-1:000000000000:"
NO_QUEUE = "AWS.SimpleQueueService.NonExistentQueue"
UNSUPPORTED = "AWS.SimpleQueueService.UnsupportedOperation"


def connect(base_url, secret="test", region="us-east-1", **config):
    """It checks nothing itself and never retries, so that each answer is the server's first."""
    return boto3.client(
        "sqs",
        endpoint_url=base_url,
        region_name=region,
        aws_access_key_id="test",
        aws_secret_access_key=secret,
        config=Config(parameter_validation=False, retries={"total_max_attempts": 1}, **config),
    )


@contextmanager
def refused(code, match=None):
    with pytest.raises(ClientError, match=match) as raised:
        yield raised
    assert raised.value.response["Error"]["Code"] == code


class SqsQueue:
    """Calls on one queue, without its URL each time."""

    def __init__(self, sqs, name, **attributes):
        if name.endswith(".fifo"):
            attributes["FifoQueue"] = "true"
        texts = {key: str(value) for key, value in attributes.items()}
        self.sqs, self.arn = sqs, ARN + name
        self.url = sqs.create_queue(QueueName=name, Attributes=texts)["QueueUrl"]

    def __getattr__(self, action):
        return lambda **params: getattr(self.sqs, action)(QueueUrl=self.url, **params)

    def send(self, body="hello", **params):
        return self.send_message(MessageBody=body, **params)

    def receive(self, **params):
        everything = {"MessageSystemAttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        params = {"MaxNumberOfMessages": 10, **everything, **params}
        return self.receive_message(**params).get("Messages", [])

    def one(self, **params):
        [message] = wait_until(lambda: self.receive(MaxNumberOfMessages=1, **params))
        return message

    def delete(self, message):
        return self.delete_message(ReceiptHandle=message["ReceiptHandle"])

    def hide(self, message, seconds):
        handle = message["ReceiptHandle"]
        return self.change_message_visibility(ReceiptHandle=handle, VisibilityTimeout=seconds)

    def drain(self):
        bodies = []
        while messages := self.receive():
            for message in messages:
                bodies.append(message["Body"])
                self.delete(message)
        return bodies

    def attributes(self):
        return self.get_queue_attributes(AttributeNames=["All"])["Attributes"]

    def set(self, **attributes):
        self.set_queue_attributes(Attributes={key: str(value) for key, value in attributes.items()})

    def counts(self):
        """Visible, in flight and delayed."""
        found, kinds = self.attributes(), ("", "NotVisible", "Delayed")
        return tuple(int(found["ApproximateNumberOfMessages" + kind]) for kind in kinds)
