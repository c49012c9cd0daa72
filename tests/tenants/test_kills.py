"""Tenants' limits across three worker processes, some of which are killed in mid-job."""

import signal
import subprocess
import sys
from collections import defaultdict

import pytest

import rowq
from tests.support.waiting import wait_until
from tests.tenants.test_turns import send

MAX_RUNNING = {"one": 1, "three": 3, "rated": 3}
RATE = rowq.Rate(6, per=0.3)


def most_at_once(events):
    """By tenant. A job that was killed ran until the last event of its process."""
    last_events = {pid: n for n, (pid, *_) in enumerate(events)}
    running, most = set(), defaultdict(int)
    for n, (pid, event, tenant, id_, _) in enumerate(events):
        (running.add if event == "start" else running.remove)((pid, tenant, id_))
        most[tenant] = max(most[tenant], sum(job[1] == tenant for job in running))
        if n == last_events[pid]:
            running = {job for job in running if job[0] != pid}
    return most


@pytest.mark.slow
def test_limits_hold_across_three_processes_under_kills(url, broker, queue, tmp_path):
    def start():
        command = [sys.executable, "-m", "tests.tenants.doomed", url, log]
        processes.append(subprocess.Popen(command))

    def replace_the_dead():
        if sum(process.poll() is None for process in processes) < 3:
            start()
        return not queue.stats().live

    queue.configure(tenant_max_running=3, max_crashes=100)
    queue.tenant("one").configure(max_running=1)
    queue.tenant("rated").configure(rate=RATE)
    queue.pause()
    for tenant, before, after in (("one", 3, 5), ("three", 15, 45), ("rated", 40, 0)):
        send(queue, tenant, before)
        if after:
            queue.send("fatal", tenant=tenant)
            send(queue, tenant, after)
    log, processes = tmp_path / "events.log", []
    try:
        for _ in range(3):
            start()
        wait_until(lambda: len(broker.workers()) == 3, timeout=120)
        queue.resume()
        wait_until(replace_the_dead, timeout=120)
        endings = {process.poll() for process in processes}
    finally:
        for process in processes:
            process.kill()
            process.wait()

    assert endings == {None, -signal.SIGKILL}
    assert queue.find("done").count() == 110
    events = [line.split() for line in log.read_text().splitlines()]
    most = most_at_once(events)
    assert {tenant: most[tenant] for tenant in most if most[tenant] > MAX_RUNNING[tenant]} == {}
    assert most["three"] > 1
    starts = sorted(float(at) for _, *job, _, at in events if job == ["start", "rated"])
    gaps = [b - a for a, b in zip(starts, starts[RATE.limit :], strict=False)]
    assert round(min(gaps), 4) >= RATE.per
