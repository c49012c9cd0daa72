"""Workflows on the command line, over HTTP, on the dashboard and in traces."""

import html
import json
import re
import subprocess
import sys
import threading

import pytest

import rowq
from rowq.model.flow import run
from rowq.server.sqs.move_tasks import resend_waiting
from tests.cli.conftest import cli  # noqa: F401
from tests.server.conftest import http, serve  # noqa: F401
from tests.server.serving import client
from tests.sqs.clients import connect
from tests.sqs.conftest import isolated  # noqa: F401
from tests.support.waiting import wait_until
from tests.workflows.conftest import elsewhere

on_sqlite = pytest.mark.databases("sqlite")


@pytest.fixture
def waiting(queue, others, drain):
    """A workflow with 30 children: 24 have succeeded, one has failed, and five are ready."""

    @queue.workflow
    def job(steps):
        steps.run("<b>read</b>\x1b[2J", str, "<i>rows</i>")
        answers = steps.gather("all", elsewhere(30), timeout=600, return_exceptions=True)
        return [answers[-1], steps.wait_for("go")]

    ticket = job.send()
    drain()
    *good, bad = others.receive(25)
    rowq.connect().ack_many(good)
    bad.fail("broken")
    return ticket


def finish_children(others):
    for child in others.receive(30):
        child.ack("last")


def test_the_command_line_shows_the_steps_and_sends_a_signal(cli, waiting, others, drain):  # noqa: F811
    assert "since the workflow is waiting at 'all'" in cli("signal", waiting.id, "go", "[1]").stdout
    assert cli.one("signal", waiting.id, "go", "2") == {"created": False}
    shown = " ".join(cli("show", waiting.id).stdout.split())
    [failed] = cli.json("list", "others", "--state", "dead", "--parent", waiting.id)
    assert "waiting_for all" in shown
    assert "<b>read</b>\\x1b[2J run done" in shown
    assert all(f"{count}," in shown for count in ("24 done", "1 dead", "5 live"))
    assert f"{failed['id']} in others child dead broken" in shown
    assert "signal 'go', which no step has taken: [1]" in shown
    assert f"parent {waiting.id}" in " ".join(cli("show", failed["id"]).stdout.split())
    assert [step["state"] for step in cli.one("show", waiting.id)["steps"]] == ["done", "waiting"]
    found = [one["text"] for one in cli.json("doctor", status=None) if one["check"] == "workflows"]
    assert found == [f"others has no worker, and holds up workflow {waiting.id} with 5 ready."]
    finish_children(others)
    drain()
    assert waiting.wait(0) == ["last", [1]]
    assert "has ended" in cli("signal", waiting.id, "go", status=None).stderr


@on_sqlite
def test_http_shows_the_steps_ends_children_and_sends_a_signal(http, waiting, drain):  # noqa: F811
    path = f"/v1/messages/{waiting.id}"
    assert http.get(path).json()["waiting_for"] == "all"
    read, gather = http.get(f"{path}/steps?children=2").json()["steps"]
    assert (read["result"], gather["child_counts"]["live"]) == ("<i>rows</i>", 5)
    assert [child["state"] for child in gather["children"]] == ["dead", "live"]
    assert http.get(f"/v1/queues/others/count?parent={waiting.id}").json() == {"count": 5}
    for child in http.post("/v1/queues/others/receive", json={"limit": 5}).json()["messages"]:
        http.post(f"/v1/receipts/{child['receipt']}/ack", json={"result": 7}).raise_for_status()
    signal = {"name": "go", "value": {"by": "ann"}}
    answers = [http.post(f"{path}/signals", json=signal).json() for _ in range(2)]
    assert answers == [{"created": True}, {"created": False}]
    drain()
    assert waiting.wait(0) == [7, {"by": "ann"}]
    assert http.post(f"{path}/signals", json=signal).status_code == 404


@on_sqlite
def test_a_limited_token_is_not_shown_children_in_other_queues(serve, waiting):  # noqa: F811
    with client(serve(tokens={"t": {"scopes": "read", "queues": ["jobs"]}}), "t") as limited:
        assert limited.get(f"/v1/messages/{waiting.id}/steps").json()["steps"][1]["children"] == []


@on_sqlite
def test_an_sqs_client_ends_a_child(serve, queue, drain):  # noqa: F811
    ticket = queue.workflow(kind="ask")(lambda steps: steps.gather("all", elsewhere(1))).send()
    drain()
    sqs = connect(serve())
    url = sqs.get_queue_url(QueueName="others")["QueueUrl"]
    [message] = sqs.receive_message(QueueUrl=url)["Messages"]
    sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    drain()
    assert ticket.wait(0) == [None]


@on_sqlite
def test_the_dashboard_links_a_workflow_and_its_children(http, waiting, others):  # noqa: F811
    [failed] = others.find("dead")
    others.send("a stranger")
    page = http.get(f"/message?id={waiting.id}").raise_for_status().text
    assert "&lt;b&gt;read" in page
    assert "<i>" not in page
    assert f"queue=others&amp;id={failed.id}" in page
    assert f"state=all&amp;parent={waiting.id}" in page
    assert f"/message?id={waiting.id}" in http.get(f"/message?id={failed.id}").text
    listing = http.get(f"/queue?queue=others&state=all&parent={waiting.id}").text
    assert "broken" in listing
    assert "a stranger" not in listing


@on_sqlite
def test_the_page_shows_every_step_and_who_has_a_child_and_sends_a_signal(
    http,  # noqa: F811
    queue,
    others,
    drain,
    monkeypatch,
):
    monkeypatch.setattr("rowq.server.dashboard.queues._STEPS_A_PAGE", 2)

    @queue.workflow
    def job(steps):
        for n in range(3):
            steps.run(f"page {n}", int)
        steps.call("approve", elsewhere(1)[0])
        return steps.wait_for("first wait", signal="<paid>")

    ticket = job.send()
    drain()
    case, path = others.take("ann"), f"/message?id={ticket.id}"
    page = http.get(path).text
    assert all(text in page for text in ("3 to 4 of 4", "page 2", "to ann", "step=1"))
    assert ("page 1" in page, "page 1" in http.get(f"{path}&step=1").text) == (False, True)
    case.finish()
    drain()
    [action] = re.findall(r'action="(/signal[^"]+)"', page := http.get(path).text)
    [key] = set(re.findall(r'name="form_key" value="([^"]*)"', page))
    form = {"form_key": key, "value": '{"by": "card"}'}
    assert http.post(html.unescape(action), data=form).status_code == 303
    assert "which stands" in http.post(html.unescape(action), data=form).text
    drain()
    assert ticket.wait(0) == {"by": "card"}


@on_sqlite
def test_the_page_shows_the_step_that_is_running(http, broker, queue):  # noqa: F811
    seen = threading.Event()
    ticket = queue.workflow(kind="job")(lambda steps: steps.run("upload", seen.wait, 60)).send()
    with rowq.Worker(broker):
        wait_until(lambda: "upload" in http.get(f"/message?id={ticket.id}").text)
        seen.set()
        assert ticket.wait(60) is True


@on_sqlite
def test_an_sqs_redrive_moves_a_workflows_child_and_never_copies_it(broker, queue, others, drain):
    others.configure(dead_letter="letters")

    @queue.workflow
    def order(steps, goes_on: bool):
        return steps.gather("ship", elsewhere(1), return_exceptions=goes_on) and None

    stuck, refunded = order.send(False), order.send(True)
    drain()
    for child in others.receive(2):
        child.fail("no carrier")
    drain()
    assert run(resend_waiting(broker.queue("letters"), 10, str)) == 1
    assert [(one.parent, one.ack()) for one in others.receive(2)] == [(stuck.id, None)]
    drain()
    assert (stuck.get().state, refunded.get().state) == ("done", "done")


# In a process of its own, since a tracer provider is set once and for all.
TRACED = """
import json, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
import rowq

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
broker = rowq.connect(sys.argv[1])
child = broker.queue("children").task(kind="child")(lambda: 1)
broker.queue("jobs").workflow(kind="job")(lambda steps: steps.call("a", child.draft())).send()
rowq.Worker(broker).run(until_empty=True)
spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
assert all(span.status.is_ok for span in spans.values())
parents = [(one.name, one.parent and spans[one.parent.span_id].name) for one in spans.values()]
print(json.dumps(sorted(parents)))
"""


@on_sqlite
def test_a_childs_span_descends_from_its_workflows(url):
    done = subprocess.run([sys.executable, "-c", TRACED, url], capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == [
        ["create children", "process jobs"],
        ["create jobs", None],
        ["process children", "create children"],
        *[["process jobs", "create jobs"]] * 2,
    ], done.stderr


@on_sqlite
def test_a_wait_with_no_timeout_is_shown_without_a_time(cli, http, queue, drain):  # noqa: F811
    ticket = queue.workflow(kind="ask")(lambda steps: steps.wait_for("go")).send()
    drain()
    pages = ("/", "/queue?queue=jobs&state=scheduled", f"/message?id={ticket.id}")
    shown = [http.get(page).raise_for_status().text for page in pages]
    shown += [cli(*words).stdout for words in (["stats"], ["list", "jobs"], ["show", ticket.id])]
    assert f"id={ticket.id}" in shown[1]
    assert "no timeout" in shown[2]
    assert "with no timeout" in shown[5]
