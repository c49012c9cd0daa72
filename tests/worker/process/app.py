"""A worker process for tests to kill and freeze: python -m tests.worker.process.app URL LEASE."""

import os
import sys
import time

import sqlalchemy as sa

import rowq

broker = rowq.connect(sys.argv[1])


def note(event, delivery):
    """One append is one write, so the log's order is the order of events across processes."""
    with open(os.environ["EVENT_LOG"], "a") as log:
        log.write(f"{event} {delivery.group} {delivery.payload} {os.getpid()}\n")


@broker.queue("payments").handler(guarantee="exactly_once")
def pay(delivery):
    delivery.conn.execute(sa.text("INSERT INTO effects VALUES (:n)"), {"n": delivery.payload})
    note("paying", delivery)
    time.sleep(0.01)


@broker.queue("long").handler
def take_long(delivery):
    note("start", delivery)
    time.sleep(delivery.payload)
    note("end", delivery)
    return os.getpid()


@broker.queue("ordered").handler(backoff=rowq.fixed(0.01))
def keep_order(delivery):
    note("start", delivery)
    time.sleep(0.005)
    note("end", delivery)
    if delivery.payload % 7 == 0 and delivery.attempts == 1:
        raise ValueError


rowq.Worker(broker, lease=float(sys.argv[2]), concurrency=4).run()
