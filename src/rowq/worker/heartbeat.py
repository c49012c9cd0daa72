"""Renews leases on a connection of its own, and tells handlers of cancels and lost leases.

A worker that is cut off gets no answer, so it cannot be told that its leases have gone to another.
Each job therefore carries `held_until`: a lease's length after its last good renewal was asked for,
on this process's clock. Up to then nobody else can have its messages. The heartbeat moves that time
forward, and the watchdog, which never waits for the database, interrupts a job that passes it.
"""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from rowq.client.backend import Leases, Statuses, WorkerBackend
from rowq.model.errors import RowqError
from rowq.model.outcome import LeaseId, LeaseStatus
from rowq.model.time import SECOND
from rowq.worker.job import Job

logger = logging.getLogger("rowq.worker")

_LOOK_SECONDS = 0.5  # How soon a cancel reaches its handler.


class Heartbeat:
    def __init__(
        self, backend: WorkerBackend, lease: float, leased: Callable[[], list[Job]]
    ) -> None:
        self._backend, self.lease, self._leased = backend, lease, leased
        self._tick = min(lease / 8, _LOOK_SECONDS)
        # Whatever keeps SQLite's one write lock from the heartbeat keeps it from every claim too.
        self.safe_for = math.inf if backend.has_one_writer else lease

    @property
    def is_behind(self) -> bool:
        """Whether some lease may have run out."""
        now = time.monotonic()
        return any(job.held_until < now for job in self._leased())

    def run(self, stopped: threading.Event) -> None:
        with self._backend.own_connection():
            while not stopped.wait(self._tick):
                try:
                    self._beat()
                except Exception as error:
                    logger.warning("Leases could not be renewed: %s", error)

    def confirm(self, jobs: Sequence[Job]) -> None:
        """For the jobs of a claim whose answer was so slow that it may be out of date."""
        try:
            self.renew(jobs)
        except RowqError:
            for job in jobs:
                job.doubt_lease()

    def renew(self, jobs: Sequence[Job]) -> None:
        asked_at = time.monotonic()
        statuses = self._backend.renew(_leases(jobs), round(self.lease * SECOND))
        for job in jobs:
            found = _tell(job, statuses)
            if LeaseStatus.BUSY in found:
                # No claim can take a locked row either. It is tried again at the next tick.
                job.held_until = max(job.held_until, asked_at + self.safe_for * 0.75)
                continue
            job.renewed_at, job.held_until = asked_at, asked_at + self.safe_for
            is_in_time = time.monotonic() < job.held_until  # The answer may have taken a lease.
            for attempt, status in zip(job.attempts, found, strict=True):
                if is_in_time and status is not LeaseStatus.LOST:
                    attempt.regain_lease()

    def overdue(self) -> Leases:
        return _leases(self._older_than(self.lease / 4))

    def _beat(self) -> None:
        due = time.monotonic() - self.lease / 4
        jobs = self._older_than(self._tick)
        if any(job.renewed_at < due for job in jobs):
            self.renew(jobs)
            return
        jobs = [job for job in jobs if not job.has_ended]
        # With no jobs this runs no statement, but it opens a connection that was dropped.
        statuses = self._backend.renew(_leases(jobs), None)
        for job in jobs:
            _tell(job, statuses)

    def _older_than(self, seconds: float) -> list[Job]:
        since = time.monotonic() - seconds
        return [job for job in self._leased() if job.renewed_at < since]


def _leases(jobs: Sequence[Job]) -> Leases:
    leases: dict[str, list[LeaseId]] = defaultdict(list)
    for job in jobs:
        leases[job.queue] += [(one.id, one.token) for one in job.attempts]
    return leases


def _tell(job: Job, statuses: Statuses) -> list[LeaseStatus | None]:
    found = [statuses.get(job.queue, {}).get((one.id, one.token)) for one in job.attempts]
    for attempt, status in zip(job.attempts, found, strict=True):
        if status is LeaseStatus.CANCEL_REQUESTED:
            job.interrupt("cancelled", attempt)
        elif status is LeaseStatus.LOST and not attempt.settles_itself:
            job.interrupt("lease lost", attempt)
    return found
