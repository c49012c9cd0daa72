"""A worker's background threads, and the chores that they do besides jobs.

They report the worker as alive, fire schedules, run upkeep, and point out work that is stuck.
"""

import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from rowq.client.backend import Chore, WorkerBackend
from rowq.model.errors import RowqError
from rowq.model.figures import REPORT_SECONDS, WorkerReport
from rowq.worker.consumer import Consumer
from rowq.worker.job import Job
from rowq.worker.slots import Slots

logger = logging.getLogger("rowq.worker")


Service = Callable[[threading.Event], None]  # Runs until the event is set.

_JOIN_SECONDS = 1


class Services:
    def __init__(self, backend: WorkerBackend, wake: Callable[[Consumer], None]) -> None:
        self._backend, self._wake = backend, wake
        self._watches = ExitStack()

    @contextmanager
    def running(self, **services: Service) -> Iterator[None]:
        """Enter it on the loop's thread, which gets a connection of its own meanwhile."""
        stopped, threads = threading.Event(), []
        with self._backend.own_connection(), self._watches:
            try:
                for name, service in services.items():
                    thread = threading.Thread(None, service, f"rowq-{name}", [stopped], daemon=True)
                    thread.start()
                    threads.append(thread)
                yield
            finally:
                stopped.set()
                for thread in threads:
                    thread.join(_JOIN_SECONDS)

    def watch(self, consumer: Consumer) -> None:
        waking = partial(self._wake, consumer)
        self._watches.enter_context(self._backend.watching(consumer.queue, waking))


_RETRY_SECONDS = 1


def run_chores(chores: Mapping[str, Chore], stopped: threading.Event) -> None:
    """Another thread may add to `chores`."""
    due = dict.fromkeys(list(chores), 0.0)
    while not stopped.wait(min(due.values()) - time.monotonic()):
        due = dict.fromkeys(list(chores), 0.0) | due
        name = min(due, key=due.__getitem__)
        try:
            wait = chores[name]()
        except Exception as error:
            logger.warning("%s failed, and will be tried again: %s", name, error)
            wait = _RETRY_SECONDS
        due[name] = time.monotonic() + wait


class Reporter:
    def __init__(
        self, backend: WorkerBackend, consumers: Mapping[str, Consumer], slots: Slots
    ) -> None:
        self._backend, self._consumers, self._slots = backend, consumers, slots
        self.name = f"{socket.gethostname()[:64]}-{os.getpid()}-{os.urandom(3).hex()}"
        self.reported_at = -math.inf

    def report(self) -> float:
        """A chore."""
        self._backend.report(
            WorkerReport(
                self.name,
                socket.gethostname(),
                os.getpid(),
                list(self._consumers),
                self._slots.concurrency,
                len(self._slots.running()),
                {queue: consumer.test for queue, consumer in list(self._consumers.items())},
            )
        )
        self.reported_at = time.monotonic()
        return REPORT_SECONDS

    def sign_off(self) -> None:
        with suppress(RowqError):  # A silent worker drops off the list by itself.
            self._backend.sign_off(self.name)


_LOOK_SECONDS = 1.0


class WaitingSlots:
    def __init__(self, running: Callable[[], list[Job]], concurrency: int) -> None:
        self._running, self._concurrency = running, concurrency
        self._waiting: set[Job] = set()
        self._has_warned = False

    def look(self) -> float:
        """It warns when the same jobs fill every slot, and wait, at two looks in a row."""
        earlier, self._waiting = self._waiting, {job for job in self._running() if job.waits}
        is_stuck = len(self._waiting) >= self._concurrency and self._waiting == earlier
        if is_stuck and not self._has_warned:
            logger.warning(
                "All %d slots of this worker wait for other messages (in %s), which only another "
                "worker can run now. Give those a queue and a worker of their own, or do not wait.",
                self._concurrency,
                ", ".join(sorted({job.handler.name for job in earlier})),
            )
        self._has_warned = is_stuck
        return _LOOK_SECONDS
