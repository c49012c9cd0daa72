from datetime import UTC, datetime, timedelta

import botocore
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from rowq.server import create_app
from tests.server.serving import serving
from tests.sqs.clients import SqsQueue, connect, refused

pytestmark = pytest.mark.databases("sqlite")

TOKENS = {f"{scope}-secret": scope for scope in ("admin", "send", "work", "read")}


@pytest.fixture
def endpoint(serve):
    return serve(tokens=TOKENS)


def test_a_request_must_be_signed_with_a_token(endpoint):
    with refused("SignatureDoesNotMatch"):
        connect(endpoint, "guess").list_queues()
    with refused("MissingAuthenticationToken"):
        connect(endpoint, signature_version=botocore.UNSIGNED).list_queues()

    assert SqsQueue(connect(endpoint, "admin-secret", "eu-west-3"), "jobs").send("ü")["MessageId"]


@pytest.mark.parametrize("scope", ["send", "work", "read"])
def test_a_token_can_do_only_what_its_scope_allows(endpoint, scope):
    jobs = SqsQueue(connect(endpoint, "admin-secret"), "jobs")
    jobs.sqs = connect(endpoint, f"{scope}-secret")
    calls = {"send": jobs.send, "work": jobs.receive, "read": jobs.list_queue_tags}

    calls.pop(scope)()

    assert jobs.sqs.get_queue_url(QueueName="jobs")["QueueUrl"] == jobs.url
    for call in (*calls.values(), jobs.purge_queue, jobs.delete_queue):
        with refused("AccessDenied", "needs a token with the scope"):
            call()


def test_a_request_that_was_changed_after_signing_is_refused(endpoint):
    def other_body(request, **_):
        request.body = request.body.replace(b"jobs", b"JOBS")

    def other_action(request, **_):
        request.headers["X-Amz-Target"] = "AmazonSQS.DeleteQueue"

    for change in (other_body, other_action):
        jobs = SqsQueue(connect(endpoint, "admin-secret"), "jobs")
        jobs.sqs.meta.events.register("before-send", change)
        with refused("SignatureDoesNotMatch"):
            jobs.attributes()


def test_an_old_signature_is_refused(endpoint, monkeypatch):
    an_hour_ago = datetime.now(UTC) - timedelta(hours=1)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: an_hour_ago)

    with refused("SignatureDoesNotMatch", "Signature expired"):
        connect(endpoint, "admin-secret").list_queues()


def test_a_mounted_server_checks_signatures_and_gives_urls_under_its_path(broker):
    app = Starlette(routes=[Mount("/my queues", create_app(broker, tokens=TOKENS))])
    with serving(app) as base:
        jobs = SqsQueue(connect(f"{base}/my%20queues/", "admin-secret"), "jobs")

        assert jobs.url == f"{base}/my%20queues/000000000000/jobs"
        assert jobs.send()["MessageId"] == jobs.one()["MessageId"]
