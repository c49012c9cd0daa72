import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.databases("sqlite", "postgresql")]

PROGRAMS = Path(sys.executable).parent


@pytest.fixture
def endpoint(serve):
    return serve(tokens="test")


def test_the_aws_cli_works_unchanged(endpoint):
    def aws(*arguments):
        command = [PROGRAMS / "aws", "--endpoint-url", endpoint, "sqs", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    url = json.loads(aws("create-queue", "--queue-name", "jobs").stdout)["QueueUrl"]
    aws("send-message", "--queue-url", url, "--message-body", "hello")
    [message] = json.loads(aws("receive-message", "--queue-url", url).stdout)["Messages"]

    assert message["Body"] == "hello"
    assert "NonExistentQueue" in aws("get-queue-url", "--queue-name", "nowhere").stderr


def test_a_celery_worker_runs_and_retries_tasks(endpoint, broker, tmp_path, monkeypatch):
    monkeypatch.setenv("SQS_BROKER_URL", endpoint.replace("http://", "sqs://test:test@"))
    monkeypatch.chdir(Path(__file__).parent)
    notes, texts = tmp_path / "notes", ["a", "b", "flaky"]
    producer = f"from celery_app import note\nfor t in {texts}: note.delay({str(notes)!r}, t)"
    command = [PROGRAMS / "celery", "-A", "celery_app", "worker", "--concurrency", "1"]

    with subprocess.Popen(command) as worker:
        try:
            subprocess.run([sys.executable, "-c", producer], check=True, timeout=120)
            wait_until(lambda: broker.queue("celery").find("done").count() == 4, timeout=120)
        finally:
            worker.terminate()

    assert sorted(notes.read_text().split()) == texts
    assert broker.queue("celery").stats().live == 0
