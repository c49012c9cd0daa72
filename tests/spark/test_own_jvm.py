"""What needs a JVM of its own: killed drivers, a cluster, Spark Connect, the demo."""

import os
import runpy
import signal
import socket
import sys
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pyspark
import pytest
from deltalake import DeltaTable

import rowq
from tests.spark.driving import count, lake_rows, payloads
from tests.support.process import free_port
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.spark, pytest.mark.timeout(1800)]

HERE = Path(__file__).parent
SUBMIT = Path(pyspark.__file__).parent / "bin" / "spark-submit"
ROWQ = (sys.executable, "-m", "rowq")
DEPLOY = "org.apache.spark.deploy"
PLAIN_PATH = os.pathsep.join(one for one in os.get_exec_path() if not one.startswith(sys.prefix))


@pytest.mark.databases("postgresql")
def test_output_is_exact_after_the_driver_is_killed_at_each_step(
    spark, run_alone, url, broker, engine, tmp_path
):
    published_by = {"assigned": 10, "staged": 10, "published": 20, "committed": 10}
    for step in published_by:
        broker.queue(step).send_many(range(30))
    submit = (SUBMIT, "--master", "local[2]", "--conf", "spark.ui.enabled=false")
    killed = run_alone(*submit, HERE / "doomed_driver.py", url, *published_by)
    assert killed.returncode == -signal.SIGKILL, killed.stdout + killed.stderr[-3000:]
    for step, published in published_by.items():
        source, copies = broker.queue(step), broker.queue(f"{step}-copies")
        assert (source.stats().running, copies.find().count()) == (10, published), step
        to = f"queue:{step}-copies"
        rowq.spark.run(spark, step, to, url=url, checkpoint=tmp_path / step, once=True)
        assert (payloads(copies), source.find().count()) == (list(range(30)), 0), step
    assert count(engine, "rowq_staged") == 0


def remarks(ended):
    """Without the warning of a slow first task, which depends on how busy the machine is."""
    return [line for line in ended.stderr.splitlines() if "Waiting up to" not in line]


def await_port(server, port):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(lambda: server.poll() is not None or is_listening(), 600)
    assert server.poll() is None, server.result()


@pytest.mark.databases("mysql")
def test_a_standalone_cluster_is_used_quietly_once_it_has_a_worker_and_outlives_a_killed_merge(
    spark, engine, capsys, spawn, run_alone, url, broker, queue, tmp_path
):
    # As when a virtual environment is not activated: the python3 on PATH has no rowq.
    plain = ("env", "-u", "PYSPARK_PYTHON", "-u", "PYSPARK_DRIVER_PYTHON", f"PATH={PLAIN_PATH}")
    daemon = (*plain, f"SPARK_HOME={SUBMIT.parents[1]}", SUBMIT.with_name("spark-class"))
    here, port = ("--host", "127.0.0.1", "--webui-port", "0"), free_port()
    address = f"spark://127.0.0.1:{port}"
    (tmp_path / "master.conf").write_text("spark.master.rest.enabled false")
    master = (f"{DEPLOY}.master.Master", "--port", port, "--properties-file", "master.conf")
    await_port(spawn(*daemon, *master, *here), port)
    queue.send_many(range(4_200))
    run = (
        *(*plain, *ROWQ, "pipeline", "run", "jobs", "--to", "queue:copies", "--checkpoint", "kept"),
        *("--once", "--master", address, "--url", url, "--conf", "spark.ui.enabled=false"),
    )

    refused = run_alone(*run, "--conf", "spark.rowq.executorWait=1s")
    assert refused.returncode == 1
    assert "The cluster granted no executor in 1 s" in refused.stderr

    worker = (f"{DEPLOY}.worker.Worker", "--cores", "2", "--memory", "1g", "--work-dir", "work")
    spawn(*daemon, *worker, *here, address)
    ended = run_alone(*run, "--conf", "spark.rowq.executorWait=15m")
    assert ended.stdout == "Streamed 4,200 messages from jobs to queue:copies.\n", ended.stderr
    assert remarks(ended) == []
    assert payloads(broker.queue("copies")) == list(range(4_200))

    # The examples are killed on this cluster, and finished in the shared session.
    examples, for_sqlalchemy = HERE.parents[1] / "examples", engine.url.render_as_string(False)
    killed = run_alone(
        sys.executable, HERE / "doomed_examples.py", for_sqlalchemy, address, examples
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr[-3000:]
    assert broker.queue("customer-changes").stats().running == 100
    for name, table in (("outbox_to_lake", "customers"), ("mirrored_table", "products")):
        runpy.run_path(f"{examples}/{name}.py")["main"](for_sqlalchemy, str(tmp_path / name))
        lake = duckdb.connect().from_arrow(DeltaTable(tmp_path / name).to_pyarrow_dataset())
        with engine.connect() as conn:
            rows = conn.exec_driver_sql(f"SELECT * FROM {table} ORDER BY id").all()
        assert [row[:2] for row in lake.order("id").fetchall()] == rows != []
    assert f"{len(rows)} products" in capsys.readouterr().out


@pytest.fixture
def connect_server(spawn):
    port = free_port()
    binding = "spark.connect.grpc.binding"
    server = spawn(
        *(SUBMIT, "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *("--master", "local[1]", "--conf", "spark.ui.enabled=false"),
        *("--conf", f"{binding}.address=127.0.0.1", "--conf", f"{binding}.port={port}"),
    )
    await_port(server, port)
    return f"sc://127.0.0.1:{port}"


@pytest.mark.databases("postgresql")
def test_the_pipeline_runs_through_spark_connect(run_alone, connect_server, url, queue, tmp_path):
    (tmp_path / "in.jsonl").write_text("[1, 2, 3]")
    remote = ("--remote", connect_server, "--url", url)
    loaded = run_alone(*ROWQ, "pipeline", "load", "jobs", "in.jsonl", *remote)
    assert (loaded.stdout, remarks(loaded)) == ("Loaded 3 messages into jobs.\n", [])
    queue.send(4, group="g")
    ended = run_alone(*ROWQ, "pipeline", "run", "jobs", "--to", "out", "--once", *remote)
    assert ended.stdout == "Streamed 4 messages from jobs to out.\n", ended.stderr
    assert remarks(ended) == []
    assert sorted(pq.read_table(tmp_path / "out")["payload"].to_pylist()) == list("1234")
    queue.send(5)
    to_delta = ("--to", "lake", "--format", "delta", "--stream", "lake", "--once")
    ended = run_alone(*ROWQ, "pipeline", "run", "jobs", *to_delta, *remote)
    assert ended.returncode == 0, ended.stderr
    assert [row["payload"] for row in lake_rows(tmp_path / "lake", "id")] == ["5"]


@pytest.mark.databases("sqlite")
def test_a_jvm_that_cannot_start_says_why(run_alone, url):
    ended = run_alone("env", "JAVA_TOOL_OPTIONS=-Xmx1q", *ROWQ, "pipeline", "report", "--url", url)
    assert ended.returncode == 1
    assert "Spark did not start" in ended.stderr and "Invalid maximum heap size" in ended.stderr


def test_the_demo_accounts_for_every_record(run_alone, tmp_path):
    demo = HERE.parents[1] / "examples" / "demo.py"
    ended = run_alone("env", "-u", "PYSPARK_PYTHON", sys.executable, demo)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "Every record is accounted for" in ended.stdout
    assert "Simulated: the record is invalid" in (tmp_path / "build/demo/report.html").read_text()
