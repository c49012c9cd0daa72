"""Enforces timeouts and the ends of leases by this process's clock.

It never waits for the database, which may be out of reach, or locked by a stuck handler.
"""

import logging
import threading
import time
from collections.abc import Callable

from rowq.worker.job import Job
from rowq.worker.slots import Slots

logger = logging.getLogger("rowq.worker")

_TICK_SECONDS = 0.05
_SHORTEST_GRACE, _LONGEST_GRACE = 1.0, 5.0
_FROZEN_SECONDS = 0.5  # A tick that takes this long shows that the whole process stood still.


class Watchdog:
    def __init__(self, slots: Slots, lease: float, on_stuck: Callable[[Job], None]) -> None:
        self._slots, self._lease, self._on_stuck = slots, lease, on_stuck

    def run(self, stopped: threading.Event) -> None:
        leases_due = now = time.monotonic()
        was_frozen = False
        while not stopped.wait(_TICK_SECONDS):
            before, now = now, time.monotonic()
            if now - before > _FROZEN_SECONDS and not was_frozen:
                # The heartbeat stood still too. It gets a moment to learn what is really lost.
                leases_due, was_frozen = now + _FROZEN_SECONDS, True
            try:
                self._enforce_timeouts(now)
                if now >= leases_due:
                    leases_due, was_frozen = self._enforce_leases(now), False
            except Exception:
                logger.exception("The watchdog will try again.")

    def _enforce_timeouts(self, now: float) -> None:
        """Tell an overdue handler to stop. If it still runs after a short grace, it may only be
        waiting for a program, so its programs are ended. After a second grace it is stuck."""
        for job in self._slots.running():
            deadline = job.deadline
            if deadline is None or now < deadline:
                continue
            job.interrupt("timed out")
            grace = min(max(job.handler.timeout or 0, _SHORTEST_GRACE), _LONGEST_GRACE)
            if job.is_stuck or now - deadline <= grace * (1 + job.were_programs_ended):
                continue
            if (end_programs := job.end_programs) and not job.were_programs_ended:
                job.were_programs_ended = True
                end_programs()
            else:
                job.is_stuck = True
                self._on_stuck(job)

    def _enforce_leases(self, now: float) -> float:
        """Returns when to look again."""
        jobs = self._slots.unfinished()
        if told := sum(job.doubt_lease() for job in jobs if job.held_until <= now):
            logger.warning(
                "Leases have not been renewed for %g s, so %d of this worker's jobs are told to "
                "stop. Another worker may take their messages.",
                *(self._lease, told),
            )
        ends = [job.held_until for job in jobs if job.held_until > now]
        return min([*ends, now + self._lease / 4])
