"""What needs a JVM of its own: killed drivers, separate executors, Spark Connect, the demo."""

import signal
import socket
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pyspark
import pytest

import rowq
from tests.spark.driving import count, payloads
from tests.support.process import free_port
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.spark, pytest.mark.timeout(1800)]

HERE = Path(__file__).parent
SUBMIT = Path(pyspark.__file__).parent / "bin" / "spark-submit"
ROWQ = (sys.executable, "-m", "rowq")


@pytest.mark.databases("postgresql")
def test_output_is_exact_after_the_driver_is_killed_at_each_step(
    spark, run_alone, url, broker, queue, engine, tmp_path
):
    queue.send_many(range(90))
    submit = (SUBMIT, "--master", "local[1]", "--conf", "spark.ui.enabled=false")
    for step in ("assigned", "staged", "published", "committed"):
        killed = run_alone(*submit, HERE / "doomed_driver.py", url, tmp_path / "kept", step)
        assert killed.returncode == -signal.SIGKILL, killed.stdout + killed.stderr[-3000:]
        assert queue.stats().running == 10
    rowq.spark.run(spark, "jobs", "queue:copies", url=url, checkpoint=tmp_path / "kept", once=True)
    assert payloads(broker.queue("copies")) == list(range(90))
    assert (queue.find().count(), count(engine, "rowq_staged")) == (0, 0)


@pytest.mark.databases("mysql")
def test_separate_executors_read_and_write_quietly(run_alone, url, broker, queue):
    queue.send_many(range(4_200))
    ended = run_alone(
        *(*ROWQ, "pipeline", "run", "jobs", "--to", "queue:copies", "--checkpoint", "kept"),
        *("--once", "--master", "local-cluster[2,1,1024]", "--url", url),
    )
    assert (ended.stdout, ended.stderr) == (
        "Streamed 4,200 messages from jobs to queue:copies.\n",
        "",
    )
    assert payloads(broker.queue("copies")) == list(range(4_200))


@pytest.fixture
def connect_server(spawn):
    port = free_port()
    binding = "spark.connect.grpc.binding"
    server = spawn(
        *(SUBMIT, "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *("--master", "local[1]", "--conf", "spark.ui.enabled=false"),
        *("--conf", f"{binding}.address=127.0.0.1", "--conf", f"{binding}.port={port}"),
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(lambda: server.poll() is not None or is_listening(), 600)
    assert server.poll() is None, server.result()
    return f"sc://127.0.0.1:{port}"


@pytest.mark.databases("postgresql")
def test_the_pipeline_runs_through_spark_connect(run_alone, connect_server, url, tmp_path):
    (tmp_path / "in.jsonl").write_text("[1, 2, 3]")
    remote = ("--remote", connect_server, "--url", url)
    loaded = run_alone(*ROWQ, "pipeline", "load", "jobs", "in.jsonl", *remote)
    assert (loaded.stdout, loaded.stderr) == ("Loaded 3 messages into jobs.\n", "")
    ended = run_alone(*ROWQ, "pipeline", "run", "jobs", "--to", "out", "--once", *remote)
    assert (ended.stdout, ended.stderr) == ("Streamed 3 messages from jobs to out.\n", "")
    assert sorted(pq.read_table(tmp_path / "out")["payload"].to_pylist()) == ["1", "2", "3"]


def test_the_demo_accounts_for_every_record(run_alone, tmp_path):
    ended = run_alone(sys.executable, HERE.parents[1] / "examples" / "demo.py")
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "Every record is accounted for" in ended.stdout
    assert "Simulated: the record is invalid" in (tmp_path / "build/demo/report.html").read_text()
