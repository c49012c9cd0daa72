"""The report on history."""

import json
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import rowq.spark
from rowq.spark.reporting import Backlog, Group, Report, TenantFigures
from tests.spark.driving import finish

pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.timeout(900)]


@pytest.mark.spark
def test_a_report_groups_errors_and_marks_what_is_unhealthy(pipeline, broker, queue, engine):
    finish(broker.queue("other"), [0])
    finish(queue, ["old", 1, 2, 3])
    for n in range(37):
        queue.send(n, tenant="acme" if n < 33 else f"shop-{n}")
    for delivery in queue.receive(37):
        n = delivery.payload
        delivery.fail(TimeoutError(f"order {n} timed out") if n < 33 else "Card declined")
    queue.send("waiting")
    with engine.begin() as conn:
        conn.exec_driver_sql(
            "UPDATE rowq_history SET run_micros = (id - 2) * 1000, finished_at = CASE id "
            "WHEN 2 THEN '2024-01-30' WHEN 3 THEN '2024-01-31 00:00:00' "
            "ELSE '2024-01-31 00:00:02' END"
        )
        conn.exec_driver_sql("UPDATE rowq_messages SET due_at = datetime('now', '-1 hour')")

    arguments = ("report", "--queue", "jobs", "--since", "2024-01-30T12:00")
    figures = json.loads(pipeline(*arguments, "--json"))

    [jobs], [backlog] = figures["groups"], figures["backlog"]
    assert (jobs["done"], jobs["dead"], jobs["problems"]) == (3, 37, ["92.5% are dead"])
    timeouts = "TimeoutError: order * timed out"
    assert list(jobs["errors"].items()) == [(timeouts, 33), ("Card declined", 4)]
    assert jobs["error_examples"][timeouts] == "TimeoutError: order 0 timed out"
    assert jobs["run"] == {"p50": 0.002, "p95": 0.003, "p99": 0.003}
    assert [slot and slot["p95"] for slot in jobs["latency"]["run"]] == [0.001, None, 0.003]
    tenants = [(one["tenant"], one["dead"], bool(one["problems"])) for one in figures["tenants"]]
    assert tenants[:3] == [("acme", 33, True), (None, 0, False), ("shop-33", 1, True)]
    assert (backlog["ready"], len(backlog["problems"])) == (1, 1)
    assert "Unhealthy: jobs · tenant acme: 100.0% are dead." in pipeline(*arguments)


@pytest.mark.spark
def test_a_report_reads_delta_and_an_export_by_the_first_release(pipeline, spark, queue, tmp_path):
    finish(queue, range(3))
    pipeline("export", "--to", "lake", "--format", "delta", "--partition-by", "queue,date")
    table = DeltaTable(tmp_path / "lake")
    assert table.metadata().partition_columns == ["queue", "date"]
    assert sorted(table.to_pyarrow_table()["payload"].to_pylist()) == ["0", "1", "2"]
    assert json.loads(pipeline("report", "lake", "--json"))["groups"][0]["done"] == 3

    old = pq.read_table(tmp_path / "lake").drop_columns(["tenant", "run_micros"])
    pq.write_table(old, tmp_path / "old.parquet")
    figures = rowq.spark.report(spark, tmp_path / "old.parquet")
    assert (figures.groups[0].done, figures.tenants, figures.backlog) == (3, [], None)
    assert figures.groups[0].run is not None


def test_the_report_shows_users_text_as_text():
    text = "<script>\x1b"
    totals = (text, 1, 0, 1, 0, 0, 0, 1, None, None, ["dead"], text)
    group = Group(*totals, {"dead": [1]}, {text: 1}, {text: f"{text}1"})
    others = [TenantFigures(*totals)], [Backlog(text, ready=1, problems=["old"])]
    page = Report(60, [datetime(2024, 1, 31, tzinfo=UTC)], [group], *others).to_html()
    assert "&lt;script&gt;\\x1b" in page
    assert "<script" not in page
    assert "No message has finished" in Report(1, [], []).to_html()
