"""Ends the jobs that do not end by themselves: at a shutdown, and long after a timeout.

The watchdog enforces timeouts and the ends of leases by this process's clock. It never waits for
the database, which may be out of reach, or locked by a stuck handler.

Python cannot kill a thread. A handler that ignores being told to stop can only be *abandoned*: its
message is settled, and whatever it returns is ignored. A supervised process then exits, which does
end the thread.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rowq.model.errors import Interrupted
from rowq.model.time import SECOND
from rowq.worker.executor import failure
from rowq.worker.job import Job
from rowq.worker.loop import Loop
from rowq.worker.slots import Slots
from rowq.worker.supervision import Supervision

logger = logging.getLogger("rowq.worker")

_UNWIND_SECONDS = 0.5  # For handlers that were told to stop to clean up.
_LAST_SETTLE_SECONDS = 5
_TICK_SECONDS = 0.05
_SHORTEST_GRACE, _LONGEST_GRACE = 1.0, 5.0
_FROZEN_SECONDS = 0.5  # A tick that takes this long shows that the whole process stood still.


@dataclass(eq=False)
class Stopping:
    _loop: Loop
    _slots: Slots
    _lease: float
    _supervision: Supervision | None
    _stop_worker: Callable[[], None]
    _waiting: set[Job] = field(default_factory=set)  # For other messages, at the last look.
    _has_warned: bool = False

    def drain(self, is_in_grace: Callable[[], bool]) -> None:
        """Let jobs finish while the grace period lasts, and then release the rest."""
        loop, slots = self._loop, self._slots
        # A job that has ended is waited for too, if an outage keeps it from being settled.
        self._turn_while(lambda: is_in_grace() and any(not j.is_stuck for j in loop.leased()))
        for job in slots.running():
            job.interrupt("shutting down")
        self._turn_while(lambda: bool(slots.running()), _UNWIND_SECONDS)
        for job in (abandoned := slots.running()):
            self._abandon(job)
        if abandoned and self._supervision is not None:
            self._supervision.end_programs()  # Before another worker can take their messages.
        self._turn_while(lambda: not loop.is_idle, _LAST_SETTLE_SECONDS)
        if unsettled := loop.leased():
            logger.error(
                "The worker stops with %d of its jobs unsettled. Their leases will run out.",
                len(unsettled),
            )

    def watch(self, stopped: threading.Event) -> None:
        """The watchdog's thread."""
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
            if (deadline := job.time_out(now)) is None:
                continue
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

    def look_at_waits(self) -> float:
        """A chore. It warns when the same jobs fill every slot, and wait, at two looks in a row."""
        earlier, self._waiting = self._waiting, {job for job in self._slots.running() if job.waits}
        is_stuck = len(self._waiting) >= self._slots.concurrency and self._waiting == earlier
        if is_stuck and not self._has_warned:
            logger.warning(
                "All %d slots of this worker wait for other messages (in %s), which only another "
                "worker can run now. Give those a queue and a worker of their own, or do not wait.",
                self._slots.concurrency,
                ", ".join(sorted({job.handler.name for job in earlier})),
            )
        self._has_warned = is_stuck
        return 1

    def _on_stuck(self, job: Job) -> None:
        name = job.handler.name
        if self._supervision is not None:  # Only a new process is rid of it.
            logger.warning("%s ignores its timeout.", name)
            self._supervision.is_stuck = True
            self._stop_worker()
        elif job.keeps_others_waiting:
            logger.warning(
                "%s ignores its timeout. Message %r stays running until it returns, so that "
                "its group, max_running or its workflow waits for it.",
                *(name, job.attempts[0].id),
            )
            self._slots.free_slot(job)
        else:
            logger.warning("%s ignores its timeout, and its thread is abandoned.", name)
            self._abandon(job)

    def _turn_while(self, goes_on: Callable[[], bool], seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        self._slots.give_back(everything=True)
        while goes_on() and time.monotonic() < deadline:
            self._loop.turn(claims=False, longest_sleep=0.05)

    def _abandon(self, job: Job) -> None:
        """Settle a job whose handler still runs. A batch's uncalled messages are released."""
        # Ending its programs now could make it return as if its work were done.
        job.end_programs = None
        outcomes = {one.id: one.outcome("release") for one in job.attempts}
        for one in job.in_call:
            outcomes |= {o.id: o for o in failure(job, one, Interrupted("abandoned"))}
        for outcome in outcomes.values():
            if outcome.step and outcome.replay and outcome.replay.is_mid_step:
                # The failed step's thread ends with this process, and must before it is undone.
                outcome.delay = 2 * _LAST_SETTLE_SECONDS * SECOND
        outcomes |= {outcome.id: outcome for outcome in job.outcomes or ()}
        # As on an event loop that another job blocks. If it begins now, it sees that it must stop.
        is_told = all(one.interruption == "shutting down" for one in job.attempts)
        if is_told and job.outcomes is None:
            for outcome in outcomes.values():
                outcome.is_unstarted = True
        self._slots.abandon(job, list(outcomes.values()))
