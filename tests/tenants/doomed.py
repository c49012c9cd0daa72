"""A worker that some of its jobs kill: python -m tests.tenants.doomed URL LOG."""

import os
import signal
import sys
import time

import rowq

url, log = sys.argv[1:]
broker = rowq.connect(url)


def note(*words):
    """One append is one write, so the log's order is the order of events across processes."""
    with open(log, "a") as file:
        file.write(" ".join(map(str, (os.getpid(), *words))) + "\n")


def work(delivery):
    job = (delivery.tenant, delivery.id, delivery.last_attempt_at.timestamp())
    note("start", *job)
    time.sleep(0.02)
    if delivery.payload == "fatal" and not delivery.crashes:
        os.kill(os.getpid(), signal.SIGKILL)
    note("end", *job)


for name in ("jobs", "others"):
    broker.queue(name).handler(work)
rowq.Worker(broker, lease=2, concurrency=4).run()
