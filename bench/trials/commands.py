"""The command line, run as a user runs it."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE, payload, rate, wait_for
from bench.trials.memory import MemoryWatch
from bench.trials.tables import Tables


def send_file(url: str, count: int) -> Figures:
    """Timed whole, start-up included."""
    tables = Tables(url)
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(payload(number)) + "\n" for number in range(count))
        file.flush()
        started = time.monotonic()
        sender = _start(url, "rowq", "send", QUEUE, "--file", file.name)
        with MemoryWatch(sender.pid) as watch:
            expect("The exit status", sender.wait(), 0)
            figures = rate(count, started)
    expect("Messages", tables.count("rowq_messages"), count)
    return figures | {"MB at peak": watch.figures()["MB at peak"]}


def worker_processes(url: str, count: int, processes: int) -> Figures:
    """The queue stays paused until every process has reported."""
    tables = Tables(url)
    tables.send(count)
    tables.settle_down()
    with rowq.connect(url) as broker:
        queue = broker.queue(QUEUE)
        queue.pause()
        app = "bench.trials.app:broker"
        supervisor = _start(url, "rowq", "worker", app, "--processes", str(processes))

        def all_have_reported() -> bool:
            expect("The supervisor's exit status", supervisor.poll(), None)
            return len(broker.workers()) == processes

        wait_for(all_have_reported, f"{processes} workers", pause=0.2)
        queue.resume()
        while tables.last_live_id():
            expect("The supervisor's exit status", supervisor.poll(), None)
            time.sleep(0.25)
    supervisor.terminate()
    supervisor.wait()
    tables.expect_done(count)
    return {"messages/s": count / tables.seconds_worked()}


def start_up(url: str, count: int, command: list[str]) -> Figures:
    seconds = []
    for _ in range(1 + count):
        started = time.monotonic()
        expect("The exit status", _start(url, *command).wait(), 0)
        seconds.append(time.monotonic() - started)
    return {"ms p50": statistics.median(seconds[1:]) * 1000}  # The first may compile modules.


def _start(url: str, program: str, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [Path(sys.executable).with_name(program), *arguments],
        env={**os.environ, "ROWQ_URL": url},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
