"""Workflows of a few steps, one wide fan-out, and many that sleep."""

import threading
import time

import rowq
from bench.child import Figures, expect
from bench.timing import QUEUE, WARM_UP, rate, wait_for
from bench.trials.costs import watch_idle_worker
from bench.trials.tables import Tables
from bench.trials.working import work_while

_DAY = 86_400


def five_steps(url: str, count: int) -> Figures:
    """They are sent one by one from the worker's process, and timed from the first send."""
    tables, finished, total = Tables(url), [], WARM_UP + count

    def nothing() -> None:
        pass

    def job(steps: rowq.Steps, n: int) -> None:
        for name in "abcde":
            steps.run(name, nothing)
        finished.append(n)

    def measure() -> Figures:
        for ticket in [workflow.send(n) for n in range(WARM_UP)]:
            ticket.wait(60)
        started = time.monotonic()
        for n in range(count):
            workflow.send(n)
        wait_for(lambda: len(finished) == total, "the last workflow", pause=0.005)
        wait_for(lambda: not tables.last_live_id(), "the last ack", pause=0.002)
        return rate(count, started)

    with rowq.connect(url) as broker:
        workflow = broker.queue(QUEUE).workflow(job)
        figures = work_while(broker, measure)
    tables.expect_done(total)
    expect("Steps", tables.count("rowq_steps"), 5 * total)
    return figures


def fan_out(url: str, count: int) -> Figures:
    """From the parent's send until it has the sum of its children's results."""
    tables, has_summed = Tables(url), threading.Event()
    with rowq.connect(url) as broker:

        @broker.queue(QUEUE).task
        def child(n: int) -> int:
            return n

        @broker.queue(QUEUE).workflow
        def parent(steps: rowq.Steps, children: int) -> int:
            total = int(sum(steps.gather("all", map(child.draft, range(children)))))
            has_summed.set()
            return total

        def measure() -> Figures:
            parent.send(WARM_UP).wait(60)
            has_summed.clear()
            started = time.monotonic()
            ticket = parent.send(count)
            has_summed.wait()
            wait_for(lambda: not tables.last_live_id(), "the parent's ack", pause=0.002)
            figures = rate(count, started) | {"s": time.monotonic() - started}
            expect("The sum of the results", ticket.wait(0), sum(range(count)))
            return figures

        figures = work_while(broker, measure)
    tables.expect_done(WARM_UP + count + 2)
    return figures


def sleeping(url: str, count: int, seconds: int) -> Figures:
    """One workflow really goes to sleep, and SQL makes the others as copies of it."""
    tables = Tables(url)
    tables.start_counting_statements()
    with rowq.connect(url) as broker:
        nap = broker.queue(QUEUE).workflow(kind="nap")(lambda steps: steps.sleep("nap", _DAY))
        first = nap.send().id
        rowq.testing.drain(broker)
        tables.copy_row("rowq_messages", "id", first, count - 1)
        tables.copy_row("rowq_steps", "workflow_id", first, count - 1)
        tables.settle_down()
        with rowq.Worker(broker):
            figures = watch_idle_worker(tables, seconds)
        expect("Sleeping workflows", broker.queue(QUEUE).find("scheduled").count(), count)
    return figures
