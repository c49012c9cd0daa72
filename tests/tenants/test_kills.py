"""Tenants' and shared limits across three worker processes, some of which are killed in mid-job."""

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


def work_under_kills(url, broker, queues, log):
    """Gives the events of the jobs. The queues must be paused."""

    def start():
        command = [sys.executable, "-m", "tests.tenants.doomed", url, log]
        processes.append(subprocess.Popen(command))

    def replace_the_dead():
        if sum(process.poll() is None for process in processes) < 3:
            start()
        return not any(queue.stats().live for queue in queues)

    processes = []
    try:
        for _ in range(3):
            start()
        wait_until(lambda: len(broker.workers()) == 3, timeout=120)
        for queue in queues:
            queue.resume()
        wait_until(replace_the_dead, timeout=120)
        assert {process.poll() for process in processes} == {None, -signal.SIGKILL}
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return [line.split() for line in log.read_text().splitlines()]


@pytest.mark.slow
def test_a_shared_limit_holds_across_three_processes_under_kills(url, broker, tmp_path):
    broker.limit("api").configure(max_running=3)
    queues = broker.queue("jobs"), broker.queue("others")
    for queue in queues:
        queue.configure(limit="api", max_crashes=100)
        queue.pause()
        queue.send_many([*range(10), "fatal", *range(20)])
    events = work_under_kills(url, broker, queues, tmp_path / "events.log")
    assert 1 < most_at_once(events)["None"] <= 3
    first_ids = {str(message.id) for message in queues[0].find("done")}
    starts = [id_ in first_ids for _, event, _, id_, _ in events if event == "start"]
    assert 5 < sum(starts[:31]) < 26  # Neither queue has had it to itself.


@pytest.mark.slow
def test_limits_hold_across_three_processes_under_kills(url, broker, queue, tmp_path):
    queue.configure(tenant_max_running=3, max_crashes=100)
    queue.tenant("one").configure(max_running=1)
    queue.tenant("rated").configure(rate=RATE)
    queue.pause()
    for tenant, before, after in (("one", 3, 5), ("three", 15, 45), ("rated", 40, 0)):
        send(queue, tenant, before)
        if after:
            queue.send("fatal", tenant=tenant)
            send(queue, tenant, after)
    events = work_under_kills(url, broker, [queue], tmp_path / "events.log")
    assert queue.find("done").count() == 110
    most = most_at_once(events)
    assert {tenant: most[tenant] for tenant in most if most[tenant] > MAX_RUNNING[tenant]} == {}
    assert most["three"] > 1
    starts = sorted(float(at) for _, *job, _, at in events if job == ["start", "rated"])
    gaps = [b - a for a, b in zip(starts, starts[RATE.limit :], strict=False)]
    assert round(min(gaps), 4) >= RATE.per
