import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

import rowq
from rowq.server import create_app
from tests.server.serving import client, serving

TRACEPARENT = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"


def scrape(http):
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_give_depth_age_and_outcomes(http, broker):
    name = 'odd "name"\n'
    queue = broker.queue(name)
    queue.send_many(rowq.Draft(n, at=datetime.now(UTC) - timedelta(hours=1)) for n in range(6))
    done, dead, _running = queue.receive(3, lease=600)
    done.ack()
    dead.fail("no")
    figures = scrape(http)
    assert [figures["rowq_messages", name, one] for one in ("ready", "running", "dead")] == [
        3,
        1,
        1,
    ]
    assert figures["rowq_finished_last_minute", "done", name] == 1
    assert 3599 < figures["rowq_oldest_ready_age_seconds", name] < 4000
    assert figures["rowq_counts_capped", name] == figures["rowq_paused", name] == 0


def test_the_claimable_gauge_leaves_out_what_pauses_and_limits_hold_back(http, broker, queue):
    def claimable():
        return scrape(http)["rowq_claimable", "jobs"]

    queue.send_many(rowq.Draft(n, tenant=one) for one in ("a", "b", "c", None) for n in range(5))
    assert claimable() == 20
    queue.tenant("a").pause()
    queue.configure(tenant_max_running=2)
    assert claimable() == 2 + 2 + 5
    held = queue.receive(2, tenant="b", lease=600)
    assert claimable() == 2 + 5
    held[0].ack()
    assert claimable() == 1 + 2 + 5
    broker.limit("api").configure(rate=rowq.Rate(4, per=600))
    queue.configure(limit="api")
    assert claimable() == len(queue.receive(20, lease=600)) == 4
    assert claimable() == 0
    queue.configure(limit=None)
    assert claimable() == 4
    queue.pause()
    assert claimable() == 0


def test_a_dropped_attached_table_hides_no_other_queue(http, broker, queue, engine):
    queue.send(1)
    with engine.begin() as conn:
        conn.exec_driver_sql("CREATE TABLE bills (id INT PRIMARY KEY)")
    broker.attach("bills").migrate()
    with engine.begin() as conn:
        conn.exec_driver_sql("DROP TABLE bills")
    figures = scrape(http)
    assert (figures["rowq_readable", "table:bills"], figures["rowq_readable", "jobs"]) == (0, 1)
    for page in ("/", "/inbox"):
        assert http.get(page, headers={"cookie": "rowq_name=Ada"}).status_code == 200


@pytest.mark.databases("postgresql")
def test_health_follows_the_database(empty_url):
    with (
        rowq.connect(empty_url) as broker,
        serving(create_app(broker, tokens={})) as base,
        client(base) as http,
    ):
        assert [http.get(path).status_code for path in ("/live", "/ready")] == [200, 503]
        assert "migrate" in http.get("/v1/queues").json()["detail"]
        broker.migrate()
        assert http.get("/healthz").json() == {"status": "ok"}


@pytest.mark.databases("sqlite")
def test_a_traceparent_goes_from_the_senders_request_to_the_receiver(http):
    for headers in ({"traceparent": TRACEPARENT, "tracestate": "a=b"}, {"traceparent": "junk"}):
        body = {"payload": 1, "headers": {"own": 1}}
        http.post("/v1/queues/jobs/messages", json=body, headers=headers)
    messages = http.post("/v1/queues/jobs/receive", json={"limit": 2}).json()["messages"]
    assert [message["headers"] for message in messages] == [
        {"traceparent": TRACEPARENT, "tracestate": "a=b", "own": 1},
        {"own": 1},
    ]


# In a process of its own, since a tracer provider is set once and for all.
TRACED_APPLICATION = """
import json, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
import rowq

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer, broker = trace.get_tracer("app"), rowq.connect(sys.argv[1])

@broker.queue("plain").handler
def plain(delivery):
    tracer.start_span("within plain").end()

@broker.queue("awaited").handler
async def awaited(delivery):
    tracer.start_span("within awaited").end()

@broker.queue("batched").handler(batch=10)
def batched(deliveries): ...

@broker.queue("jobs").handler
def failing(delivery):
    raise rowq.Fail("no")

with tracer.start_as_current_span("request"):
    broker.queue("plain").send(1)
    broker.queue("awaited").send(1)
    broker.queue("batched").send_many([1])
rowq.Worker(broker).run(until_empty=True)
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


@pytest.mark.slow
@pytest.mark.databases("sqlite")
def test_a_trace_runs_from_the_send_into_the_handler(http, url):
    http.post("/v1/queues/jobs/messages", json={"payload": 1}, headers={"traceparent": TRACEPARENT})
    printed = subprocess.check_output([sys.executable, "-c", TRACED_APPLICATION, url])
    spans = {span["name"]: span for span in json.loads(printed)}
    names = {span["context"]["span_id"]: name for name, span in spans.items()}
    parents = {name: names.get(span["parent_id"]) for name, span in spans.items()}
    for queue in ("plain", "awaited"):
        assert parents[f"within {queue}"] == f"process {queue}"
        assert parents[f"process {queue}"] == f"create {queue}"
        assert parents[f"create {queue}"] == "request"
    [link] = spans["process batched"]["links"]
    assert names[link["context"]["span_id"]] == "create batched"
    assert spans["process jobs"]["context"]["trace_id"][2:] in TRACEPARENT
    assert spans["process jobs"]["status"]["status_code"] == "ERROR"
