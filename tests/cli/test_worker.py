"""`rowq worker`, as real processes."""

import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
on_sqlite = pytest.mark.databases("sqlite")

PATIENCE = 90
APP = """
import ctypes, os, pathlib, signal, time
import rowq

if os.path.exists("broken"):
    raise RuntimeError("a bad deploy")

broker = rowq.connect("sqlite:///the-application's-own.db")
jobs = broker.queue("jobs")


@jobs.handler
def quick(delivery):
    return os.getpid()


@jobs.handler(kind="poison")
def poison(delivery):
    os.kill(os.getpid(), signal.SIGKILL)


@jobs.handler(kind="deaf", timeout=0.2)
def deaf(delivery):
    pathlib.Path("deaf").write_text(str(os.getpid()))
    time.sleep(600)


@jobs.handler(kind="gated")
def gated(delivery):
    pathlib.Path("entered").touch()
    while not os.path.exists("gate"):
        time.sleep(0.02)


@jobs.handler(kind="hog")
def hog(delivery):
    pathlib.Path("entered").touch()
    ctypes.PyDLL(None).sleep(600)  # Keeps the interpreter's lock.


@jobs.handler(kind="noisy")
def noisy(delivery):
    raise ValueError("\\x1b[2J\\udc80 postgresql://me:hunter2@db/app")
"""


@pytest.fixture
def start(spawn, url, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return lambda *options: spawn("worker", "app:broker", "--url", url, *options)


def soon(condition):
    return wait_until(condition, PATIENCE)


def pids(broker):
    return {worker.pid for worker in broker.workers() if is_alive(worker.pid)}


def is_alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_job_that_kills_its_process_goes_dead_while_500_beside_it_finish(start, queue):
    queue.configure(max_attempts=1)
    queue.send_many(range(250))
    poison = queue.send({}, kind="poison")
    queue.send_many(range(250))
    worker = start("--processes", 2, "--lease", 2, "--until-empty")
    assert worker.wait(150) == 0, worker.log()
    assert queue.find("all").count_by("state") == {"done": 500, "dead": 1}
    assert poison.get().last_error.startswith("Crashed")
    assert "was ended by signal 9" in worker.log()


def test_handler_that_ignores_its_timeout_has_its_process_replaced(start, queue, tmp_path):
    deaf = queue.send({}, kind="deaf", max_attempts=1)
    worker = start()
    soon(lambda: "would not stop, and is replaced" in worker.log())
    stuck = int((tmp_path / "deaf").read_text())
    assert not is_alive(stuck)
    assert queue.send({}).wait(PATIENCE) != stuck
    assert deaf.get().state == "dead"
    assert "time" in deaf.get().last_error.lower()


def test_sigterm_lets_running_jobs_finish_and_takes_no_more(start, queue, tmp_path):
    running = queue.send({}, kind="gated")
    worker = start("--grace", "2m", "--concurrency", 1)
    soon((tmp_path / "entered").exists)
    os.killpg(worker.pid, signal.SIGTERM)  # As systemd does; the child then hears of it twice.
    soon(lambda: "Stopping" in worker.log())
    later = queue.send({})
    with pytest.raises(subprocess.TimeoutExpired):
        worker.wait(1)
    (tmp_path / "gate").touch()
    assert worker.wait(PATIENCE) == 0
    assert (running.get().state, later.get().state) == ("done", "ready")


def test_unfinished_jobs_are_released_when_the_grace_period_ends(start, broker, queue, tmp_path):
    ticket = queue.send({}, kind="gated")
    worker = start("--grace", "200ms", "--lease", "10m")
    soon((tmp_path / "entered").exists)
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    message = ticket.get()
    assert (message.state, message.attempts, message.crashes) == ("ready", 0, 0)
    assert broker.workers() == []


@on_sqlite
def test_second_interrupt_ends_the_grace_period(start, queue, tmp_path):
    ticket = queue.send({}, kind="gated")
    worker = start("--grace", "10m")
    soon((tmp_path / "entered").exists)
    os.killpg(worker.pid, signal.SIGINT)
    soon(lambda: "Stopping" in worker.log())
    os.killpg(worker.pid, signal.SIGINT)
    assert worker.wait(PATIENCE) == 0
    assert ticket.get().state == "ready"
    assert "Traceback" not in worker.log()


@on_sqlite
def test_children_die_with_the_supervisor_even_if_no_thread_can_run(start, broker, queue, tmp_path):
    worker = start("--processes", 2)
    soon(lambda: len(pids(broker)) == 2)
    children = pids(broker)
    queue.send({}, kind="hog")
    soon((tmp_path / "entered").exists)
    worker.kill()
    assert soon(lambda: not any(map(is_alive, children)))


@on_sqlite
def test_frozen_process_is_killed_and_replaced(start, broker, queue):
    worker = start("--lease", 1)
    [frozen] = soon(lambda: "Working on" in worker.log() and pids(broker))
    os.kill(frozen, signal.SIGSTOP)
    soon(lambda: not is_alive(frozen))
    assert queue.send({}).wait(PATIENCE) != frozen


@on_sqlite
def test_health_fails_while_a_replacement_cannot_start_and_recovers(start, broker, tmp_path):
    worker = start("--health-port", 0)
    port = soon(lambda: re.search(r"port (\d+)", worker.log()))[1]

    def status(path="health"):
        try:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"http://127.0.0.1:{port}/{path}") as response:
                assert json.load(response) == {"healthy": path != "live", "processes": 1}
                return response.status
        except urllib.error.HTTPError as error:
            return error.code

    soon(lambda: status() == 200)
    assert status("other") == 404
    (tmp_path / "broken").touch()
    os.kill(*pids(broker), signal.SIGKILL)
    soon(lambda: "next try in 1 s. Cannot import 'app': RuntimeError" in worker.log())
    assert [status(path) for path in ("health", "ready", "live")] == [503, 503, 200]
    (tmp_path / "broken").unlink()
    soon(lambda: status() == 200)


@on_sqlite
def test_metrics_count_slots_and_jobs_beyond_the_life_of_a_process(start, queue, tmp_path):
    worker = start("--health-port", 0, "--max-jobs", 2, "--concurrency", 3)
    port = soon(lambda: re.search(r"port (\d+)", worker.log()))[1]

    def shows(*lines):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
            return set(lines) <= set(response.read().decode().splitlines())

    for _ in range(2):
        queue.send({}).wait(PATIENCE)
    queue.send({}, kind="gated")
    labels = 'handler="quick",{}queue="jobs"'
    soon(
        lambda: shows(
            "rowq_worker_slots 3.0",
            "rowq_worker_slots_in_use 1.0",
            "rowq_worker_messages_total{" + labels.format('outcome="ack",') + "} 2.0",
            "rowq_worker_job_seconds_bucket{" + labels.format('le="+Inf",') + "} 2.0",
        )
    )


@on_sqlite
def test_health_port_that_is_taken_is_explained(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = start("--health-port", taken.getsockname()[1])
        assert worker.wait(PATIENCE) == 1
    assert "Choose another --health-port" in worker.log()


@on_sqlite
@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        ("", ["nowhere:broker"], "No module named 'nowhere'"),
        ("\n1 / 0", ["app"], r"ZeroDivisionError: division by zero \(.*app.py, line 2\)"),
        ("import rowq; mine = rowq.connect()", ["app.py:broker"], "Try app.py:mine"),
        ("import os; os._exit(3)", ["app"], "exited with status 3 while it was starting"),
        (APP, ["app:broker", "--queue", "other"], "'other' has no handler"),
    ],
    ids=["no module", "raises", "no broker", "exits", "no handler"],
)
def test_mistake_at_start_gives_one_line(spawn, url, tmp_path, source, arguments, cause):
    (tmp_path / "app.py").write_text(source)
    worker = spawn("worker", *arguments, "--processes", 3, "--url", url)
    assert worker.wait(PATIENCE) == 1
    [line] = worker.log().splitlines()
    assert re.search(cause, line)


@on_sqlite
@pytest.mark.parametrize("flags", [[], ["--log-json"]], ids=["text", "json"])
def test_logs_carry_no_control_character_or_password(start, queue, flags):
    queue.send({}, kind="noisy", max_attempts=1)
    worker = start("--until-empty", "--log-level", "WARNING", *flags)
    assert worker.wait(PATIENCE) == 0
    log = worker.log()
    assert "postgresql://me:***@db" in log
    assert not re.search("\x1b|hunter2|Working on", log)
    if flags:
        assert {json.loads(line)["level"] for line in log.splitlines()} <= {"warning", "error"}


@on_sqlite
def test_environment_gives_a_url_only_to_a_broker_with_none(spawn, url, queue, tmp_path):
    ticket = queue.send({})
    (tmp_path / "own.py").write_text(APP)
    (tmp_path / "bare.py").write_text(re.sub(r"connect\(.*\)", "connect()", APP))
    for module, state in (("own", "ready"), ("bare", "done")):
        assert spawn("worker", module, "--until-empty", env={"ROWQ_URL": url}).wait(PATIENCE) == 0
        assert ticket.get().state == state


@on_sqlite
def test_a_frameworks_log_is_printed_once_and_not_below_the_level(spawn, url, tmp_path):
    (tmp_path / "app.py").write_text(f"""{APP}
import logging
framework, console = logging.getLogger("framework"), logging.StreamHandler()
framework.setLevel("INFO")
console.setLevel("ERROR")
framework.addHandler(console)

@broker.lifespan
def saying():
    for level in (logging.INFO, logging.WARNING, logging.ERROR):
        logging.getLogger("framework.part").log(level, "said at %d", level)
    yield
""")
    worker = spawn("worker", "app", "--until-empty", "--log-level", "warning", "--url", url)
    assert worker.wait(PATIENCE) == 0
    assert re.findall(r"said at (\d+)", worker.log()) == ["30", "40"]
