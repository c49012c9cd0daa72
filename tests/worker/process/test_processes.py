"""Real worker processes, killed and frozen."""

import itertools
import os
import signal
import subprocess
import sys

import pytest

import rowq
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


class Workers:
    def __init__(self, url, log):
        self._url, self._log = url, log
        self.processes = []
        log.touch()

    def start(self, lease=30):
        command = [sys.executable, "-m", "tests.worker.process.app", self._url, str(lease)]
        self.processes.append(
            subprocess.Popen(command, env={**os.environ, "EVENT_LOG": str(self._log)})
        )
        return self.processes[-1]

    def events(self):
        return [line.split() for line in self._log.read_text().splitlines()]

    def events_of(self, process):
        return [event for event in self.events() if event[-1] == str(process.pid)]


@pytest.fixture
def workers(url, tmp_path):
    started = Workers(url, tmp_path / "events.log")
    yield started
    for process in started.processes:
        process.kill()
        process.wait()


def test_repeated_kills_leave_every_exactly_once_effect_exactly_once(broker, workers, effects):
    payments = broker.queue("payments")
    payments.configure(max_crashes=100)
    payments.send_many(range(300))
    for _ in range(4):
        process = workers.start(lease=1)
        wait_until(lambda p=process: len(workers.events_of(p)) >= 10, timeout=60)
        process.kill()
    workers.start(lease=30)
    wait_until(lambda: not payments.stats().live, timeout=120)
    assert effects() == list(range(300))
    assert any(message.crashes for message in payments.find("done"))


def test_a_job_four_times_longer_than_its_lease_runs_once(broker, workers):
    for _ in range(2):
        workers.start(lease=1)
    wait_until(lambda: len(broker.workers()) == 2, timeout=60)
    ticket = broker.queue("long").send(4)
    ticket.wait(120)
    assert ([event[0] for event in workers.events()], ticket.get().crashes) == (["start", "end"], 0)


@pytest.mark.databases("postgresql", "mysql", "mariadb")  # On SQLite it may freeze as the writer.
def test_a_frozen_worker_that_wakes_cannot_ack(broker, workers):
    queue = broker.queue("long")
    ticket = queue.send(2)
    frozen = workers.start(lease=1)
    wait_until(workers.events, timeout=60)

    def taken_over():
        # It may freeze in mid-heartbeat with the row locked; then it is thawed, to try again.
        frozen.send_signal(signal.SIGCONT)
        frozen.send_signal(signal.SIGSTOP)
        return queue.receive(wait=1.5)

    [successor] = wait_until(taken_over)
    frozen.send_signal(signal.SIGCONT)
    frozen.terminate()
    assert frozen.wait(60) == 0
    successor.ack("the successor's")
    assert [message.result for message in queue.find("finished")] == ["the successor's"]
    assert (ticket.get().crashes, ticket.get().attempts) == (1, 1)


def test_group_order_and_max_running_hold_across_three_processes(broker, workers):
    queue = broker.queue("ordered")
    queue.configure(max_running=3)
    for _ in range(3):
        workers.start()
    wait_until(lambda: len(broker.workers()) == 3, timeout=60)
    queue.send_many(rowq.Draft(n, group=str(n % 5)) for n in range(150))
    wait_until(lambda: not queue.stats().live, timeout=120)
    events = workers.events()
    assert max(itertools.accumulate(1 if event[0] == "start" else -1 for event in events)) <= 3
    for group in range(5):
        runs = [n for n in range(group, 150, 5) for _ in range(2 if n % 7 == 0 else 1)]
        theirs = [(event, int(n)) for event, name, n, _ in events if name == str(group)]
        assert theirs == [(event, n) for n in runs for event in ("start", "end")]
