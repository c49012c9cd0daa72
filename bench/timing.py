"""The payload and the clocks that every contestant shares."""

import itertools
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from bench.child import Figures, TrialFailed

QUEUE = "jobs"
WARM_UP = 5  # Sends that open connections and fill caches, and are not timed.
_STALL_SECONDS = 60


def payload(number: int) -> dict[str, Any]:
    return {"n": number, "to": "ada@example.com"}


def rate(count: int, started: float) -> Figures:
    return {"messages/s": count / (time.monotonic() - started)}


def wait_for(condition: Callable[[], object], what: str, *, pause: float = 0.02) -> None:
    deadline = time.monotonic() + _STALL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TrialFailed(f"Waited {_STALL_SECONDS} seconds for {what}.")
        time.sleep(pause)


class Stopwatch:
    """Times a drain from the first handler call until the last ack is seen to have committed."""

    def __init__(self, count: int) -> None:
        self.calls = 0
        self._count = count
        self._numbers = itertools.count(1)
        self._started = 0.0
        self._all_called = threading.Event()

    def tick(self) -> None:
        self.calls = number = next(self._numbers)
        if number == 1:
            self._started = time.monotonic()
        if number == self._count:
            self._all_called.set()

    def finish(self, is_settled: Callable[[], bool]) -> Figures:
        """The database is left alone until the last call, so that watching it costs nothing."""
        seen = 0
        while not self._all_called.wait(_STALL_SECONDS):
            if self.calls == seen:
                raise TrialFailed(f"It stalled after {seen} of {self._count} messages.")
            seen = self.calls
        asked_at = 0.0

        def ask() -> bool:
            nonlocal asked_at
            asked_at = time.monotonic()  # A query sees what had committed when it began.
            return is_settled()

        wait_for(ask, "the last ack", pause=0.002)
        return {"messages/s": self._count / (asked_at - self._started)}


class Latencies:
    """From just before a send in one process to the handler in another, on the machine's clock."""

    def __init__(self, count: int) -> None:
        self._wanted = WARM_UP + count
        self._seconds: list[float] = []

    def note(self, message: dict[str, Any]) -> None:
        self._seconds.append(time.monotonic() - message["sent_at"])

    def finish(self) -> Figures:
        while (seen := len(self._seconds)) < self._wanted:
            wait_for(lambda: len(self._seconds) > seen, "the next message", pause=0.25)
        timed = self._seconds[WARM_UP:]
        return {"ms p50": statistics.median(timed) * 1000, "ms at worst": max(timed) * 1000}


def stamped_payloads(count: int) -> Iterator[dict[str, Any]]:
    """Spaced so that the worker falls idle, and unevenly so that no poll keeps step."""
    gaps = random.Random(0)
    for number in range(WARM_UP + count):
        time.sleep(gaps.uniform(0.05, 0.15))
        yield {**payload(number), "sent_at": time.monotonic()}
