"""What people can see of a failure: in the log, in the trail, in Sentry and in spans."""

import asyncio
import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

import rowq
import rowq.testing
from rowq.model.outcome import describe
from tests.support.databases import plain_engine
from tests.support.staging import rows

on_sqlite = pytest.mark.databases("sqlite")


def errors(caplog):
    return [record for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.mark.slow
@on_sqlite
def test_sentry_gets_one_event_for_each_way_to_die(url, queue, tmp_path):
    program = [
        sys.executable,
        Path(__file__).with_name("sentry_app.py"),
        str(plain_engine(url).url),
    ]
    events = json.loads(subprocess.run(program, capture_output=True, check=True).stdout)
    dead = [message.kind for message in queue.find("dead")]
    assert len(dead) == 15
    assert sorted(event["extra"]["rowq_kind"] for event in events) == sorted([*dead, "dead letter"])
    raised_in = {}
    for event in events:
        for error in event.get("exception", {}).get("values", [])[-1:]:
            functions = [one["function"] for one in error.get("stacktrace", {}).get("frames", [])]
            raised_in[event["extra"]["rowq_kind"]] = (error["type"], functions)
    for kind in ("last attempt", "backoff gives up", "at most once", "exactly once", "dead letter"):
        assert raised_in[kind] == ("ValueError", ["explode"])
    assert raised_in["fail by hand"] == ("ValueError", ["fail_by_hand", "explode"])
    assert raised_in["batch"][1][-1] == "explode"
    assert raised_in["Fail"] == ("Fail", ["raise_fail"])
    assert raised_in["Retry"] == ("Retry", ["ask_for_retry"])
    assert raised_in["timeout"] == ("TimeoutError", ["sleep_async", "sleep"])


@on_sqlite
def test_each_attempt_is_logged_with_its_traceback_and_the_last_as_a_death(queue, drain, caplog):
    is_last = []

    @queue.task(max_attempts=2, backoff=rowq.fixed(0))
    def flaky():
        is_last.append(rowq.current_delivery().is_last_attempt)
        logging.getLogger("shop").warning("trying", extra={"queue": "its own"})
        raise ValueError("no")

    ticket = flaky.send()
    drain()
    logging.getLogger("shop").warning("afterwards")
    *during, after = caplog.records
    assert [(record.levelname, record.getMessage()) for record in during] == [
        ("WARNING", "trying"),
        (
            "WARNING",
            "Message 1 in 'jobs' failed attempt 1 of 2, and will be retried: 'ValueError: no'",
        ),
        ("WARNING", "trying"),
        ("ERROR", "Message 1 in 'jobs' failed attempt 2 of 2, and is dead: 'ValueError: no'"),
    ]
    assert [(r.rowq_id, r.rowq_queue, r.rowq_kind, r.rowq_attempt) for r in during] == [
        (ticket.id, "jobs", "flaky", attempt) for attempt in (1, 1, 2, 2)
    ]
    assert (is_last, hasattr(after, "rowq_id")) == ([False, True], False)
    assert caplog.text.count("in flaky") == 2
    assert ticket.get().trail[0].traceback.count('File "') == 1


def test_a_death_that_no_handler_saw_is_logged_once(broker, queue, engine, caplog):
    queue.configure(max_attempts=1, dead_letter="failed")
    expired, retried = queue.send(1, kind="late"), queue.send(2)
    rows(engine, "UPDATE rowq_messages SET expires_at = '2020-01-01 00:00:00' WHERE kind = 'late'")
    [delivery] = queue.receive(2)
    assert delivery.is_last_attempt
    delivery.retry("no luck")
    broker.upkeep()
    assert [(record.rowq_id, record.rowq_queue) for record in errors(caplog)] == [
        (expired.id, "jobs"),
        (retried.id, "jobs"),
    ]
    assert "is dead, and moves to 'failed': 'no luck'" in caplog.text


@on_sqlite
def test_a_death_that_the_worker_could_not_foresee_is_logged(broker, queue, caplog):
    @queue.handler
    def handle(delivery):
        queue.configure(max_attempts=1)
        raise ValueError

    queue.send(1)
    rowq.testing.drain(broker)
    assert [record.getMessage() for record in errors(caplog)] == [
        "Message 1 in 'jobs' is dead: 'ValueError'"
    ]


@on_sqlite
def test_causes_and_members_of_groups_are_kept_however_long_the_error(queue, drain):
    async def part():
        raise RuntimeError("x" * 5_000) from OSError("disk " + "full")

    @queue.task(max_attempts=1)
    async def export():
        async with asyncio.TaskGroup() as group:
            group.create_task(part())

    ticket = export.send()
    drain()
    dead = ticket.get()
    assert "; including RuntimeError: xxx" in dead.last_error
    assert dead.last_error.endswith("; caused by OSError: disk full")
    assert all(text in dead.trail[0].traceback for text in ("disk full", "in part", "in export"))


@on_sqlite
@pytest.mark.parametrize("text", ["\udc80", "x" * 1_000_000], ids=["surrogate", "huge"])
def test_any_error_can_be_written_to_a_log_file(queue, drain, caplog, text):
    @queue.task(max_attempts=1)
    def fail():
        raise RuntimeError("outer") from ValueError(text)

    fail.send()
    drain()
    assert "in fail" in caplog.text
    assert len(caplog.text.encode()) < 10_000


def test_an_error_that_causes_itself_is_described_once():
    error = ValueError("loop")
    error.__cause__ = error
    assert describe(error) == {"error": "ValueError: loop", "traceback": None}


SPANS = """
import json, sys, rowq
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
broker = rowq.connect("sqlite:///spans.db")
broker.queue("jobs").handler(max_attempts=1)(lambda delivery: json.loads("{"))
broker.save_schedule("sends nothing now", "@yearly", 1, queue="jobs")
broker.queue("jobs").send(1)
rowq.Worker(broker).run(until_empty=True)
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


def test_spans_name_their_operation_their_sender_and_their_error(tmp_path):
    done = subprocess.run([sys.executable, "-c", SPANS], cwd=tmp_path, capture_output=True)
    create, process = json.loads(done.stdout)
    assert create["attributes"]["messaging.operation.name"] == "create"
    assert process["attributes"]["messaging.operation.name"] == "process"
    assert process["attributes"]["error.type"] == "json.decoder.JSONDecodeError"
    assert process["status"]["status_code"] == "ERROR"
    assert [link["context"]["span_id"] for link in process["links"]] == [
        create["context"]["span_id"]
    ]


CONFIGURED = """
import logging.config, rowq
logging.config.dictConfig({
    "version": 1,
    "handlers": {
        "file": {"class": "logging.FileHandler", "filename": "own.log"},
        "console": {"class": "logging.StreamHandler"},
    },
    "root": {"handlers": ["file", "console"], "level": "INFO"},
})
logging.getLogger("rowq").setLevel("WARNING")
broker = rowq.connect("sqlite:///logs.db")

@broker.queue("jobs").task(max_attempts=1)
def divide():
    logging.getLogger("shop").info("dividing")
    return 1 / 0

divide.send()
"""


@pytest.mark.slow
def test_an_applications_logging_neither_silences_the_worker_nor_is_overwritten(tmp_path):
    (tmp_path / "app.py").write_text(CONFIGURED)
    command = [sys.executable, "-m", "rowq", "worker", "app", "--until-empty", "--log-json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    own, death = [line for line in map(json.loads, done.stderr.splitlines()) if "id" in line]
    assert (own["message"], own["id"], own["queue"]) == ("dividing", 1, "jobs")
    assert (death["level"], death["kind"], death["attempt"]) == ("error", "divide", 1)
    assert "in divide" in death["traceback"]
    assert "Working on" not in done.stderr
    assert "ZeroDivisionError" in (tmp_path / "own.log").read_text()
