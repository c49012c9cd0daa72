"""Resident memory, of a worker and of an edit, as the number or the size of messages grows."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import rowq
from bench.child import Figures, TrialFailed, alongside, expect
from bench.timing import QUEUE, wait_for
from bench.trials.drain import drain
from bench.trials.tables import Tables


class MemoryWatch:
    """Samples a process while the block runs."""

    def __init__(self, pid: int) -> None:
        self._statm = Path(f"/proc/{pid}/statm")
        self._megabytes: list[float] = []
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._thread.join()

    def figures(self) -> Figures:
        """Growth is how far the peak lies above that of the first fifth, when caches fill."""
        early = self._megabytes[: len(self._megabytes) // 5 + 1]
        peak = max(self._megabytes)
        return {"MB at peak": peak, "MB of growth": peak - max(early)}

    def _sample(self) -> None:
        with suppress(OSError):  # The process has ended.
            while True:
                pages = int(self._statm.read_text().split()[1])
                self._megabytes.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
                if self._stopped.wait(0.02):
                    return


def worker(url: str, count: int, payload_bytes: int | None = None) -> Figures:
    tables = Tables(url)
    payload = tables.padded_payload(payload_bytes) if payload_bytes else tables.payload
    tables.send(count, payload=payload)
    tables.settle_down()
    with MemoryWatch(os.getpid()) as watch:
        speed = drain(url, tables, count)
    return watch.figures() | speed


def delete_by_filter(url: str, count: int) -> Figures:
    """Every other message matches, and a worker in another process drains the same queue."""
    tables = Tables(url)
    tables.send(count, payload=tables.concat("""'{"n":'""", "n", """',"odd":'""", "n % 2", "'}'"))
    tables.settle_down()
    with rowq.connect(url) as broker:
        odd = broker.queue(QUEUE).find(where={"odd": 1})
        expect("Matching messages", odd.count(), (count + 1) // 2)
        with alongside(f"{__name__}:work_steadily", url=url):
            wait_for(lambda: tables.count("rowq_history"), "the worker's first ack")
            done_before, started = tables.count("rowq_history"), time.monotonic()
            with MemoryWatch(os.getpid()) as watch:
                result = odd.delete()
            seconds = time.monotonic() - started
            done_meanwhile = tables.count("rowq_history") - done_before
        if (left := odd.count()) > result.skipped:
            raise TrialFailed(f"{left} matches are left, but it skipped only {result.skipped}.")
    remaining = tables.count("rowq_messages") + tables.count("rowq_history")
    expect("Deleted, live and done messages together", result.changed + remaining, count)
    speeds = {"deleted/s": result.changed / seconds, "drained/s": done_meanwhile / seconds}
    return watch.figures() | speeds


def work_steadily(url: str) -> None:
    """At most 1,600 messages a second, so that the queue outlasts the edit."""
    broker = rowq.connect(url)
    broker.queue(QUEUE).handler(lambda delivery: time.sleep(0.005))
    rowq.Worker(broker).run()
