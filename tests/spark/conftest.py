import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from pyspark.logger import PySparkLogger

import rowq.spark
from rowq.cli.app import app
from tests.spark.driving import Query

# These JVMs are short-lived: optimising their code would cost more than it saves, and Spark's
# classes need no verifying. Every JVM reads this variable, a cluster's daemons and executors too.
os.environ.setdefault(
    "JAVA_TOOL_OPTIONS",
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:MetaspaceSize=256m -Xverify:none",
)

# PySpark gives its JSON format to any handler that is added to its loggers. pytest adds its own
# handlers there, so every later test's log would be captured as JSON.
PySparkLogger.addHandler = logging.Logger.addHandler


@pytest.fixture
def query(url):
    """Starts a run of a query on the queue `jobs`, with no JVM."""
    started = []

    def start(**options):
        defaults = {} if options.get("table") == "history" else {"queue": "jobs"}
        started.append(Query(url, **defaults | options))
        return started[-1]

    yield start
    for one in started:
        one.reader.stop()


@pytest.fixture(scope="session")
def warm_python():
    """A program for PYSPARK_PYTHON that starts at once. warm_python.py says how."""
    script = Path(__file__).with_name("warm_python.py")
    # Not in pytest's folder, whose path may be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen(64)
        program = Path(folder, "python")
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" {address} "$@"\n')
        program.chmod(0o700)
        serving = [sys.executable, "-P", script, "--serve", str(listener.fileno())]
        with subprocess.Popen(serving, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            listener.close()
            yield str(program)


@pytest.fixture(scope="session")
def spark(warm_python):
    """A task may fail once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", warm_python)
        session = rowq.spark.session("local[2,2]")
    with session:
        yield session


@pytest.fixture
def cli(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        result = CliRunner().invoke(app, arguments, env={"ROWQ_URL": url}, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return call


@pytest.fixture
def pipeline(cli, spark, monkeypatch):
    monkeypatch.setattr(type(spark), "stop", lambda _: None)
    return lambda *arguments, **options: cli("pipeline", *arguments, **options)


class Job(subprocess.Popen):
    """A process group with a JVM of its own."""

    def __init__(self, command, folder, python):
        pythons = {"PYSPARK_PYTHON": python, "PYSPARK_DRIVER_PYTHON": sys.executable}
        self._logs = [folder / f"{uuid.uuid4()}.{name}" for name in ("out", "err")]
        with self._logs[0].open("w") as stdout, self._logs[1].open("w") as stderr:
            super().__init__(
                list(map(str, command)),
                cwd=folder,
                env=os.environ | pythons | {"SPARK_LOCAL_IP": "127.0.0.1"},
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def result(self):
        return subprocess.CompletedProcess(self.args, self.wait(), *map(Path.read_text, self._logs))


@pytest.fixture
def spawn(tmp_path, warm_python):
    started = []

    def start(*command):
        started.append(Job(command, tmp_path, warm_python))
        return started[-1]

    yield start
    for job in started:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()


@pytest.fixture
def run_alone(spawn):
    return lambda *command: spawn(*command).result()
