import os

import pytest

from tests.server.conftest import serve  # noqa: F401
from tests.sqs.clients import ISOLATED, SqsQueue, connect


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in ISOLATED.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def endpoint(serve):  # noqa: F811
    return serve()


@pytest.fixture
def sqs(endpoint):
    client = connect(endpoint)
    yield client
    client.close()


@pytest.fixture
def jobs(sqs):
    """The queue that the `queue` fixture reaches from Python."""
    return SqsQueue(sqs, "jobs")


@pytest.fixture
def fifo(sqs):
    return SqsQueue(sqs, "jobs.fifo", ContentBasedDeduplication="true")
