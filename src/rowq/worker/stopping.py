"""Ends the jobs that do not end by themselves: at a shutdown, and long after a timeout.

Python cannot kill a thread. A handler that ignores being told to stop can only be *abandoned*: its
message is settled, and whatever it returns is ignored. A supervised process then exits, which does
end the thread.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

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


@dataclass(eq=False)
class Stopping:
    _loop: Loop
    _slots: Slots
    _supervision: Supervision | None
    _stop_worker: Callable[[], None]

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

    def on_stuck(self, job: Job) -> None:
        """The job has ignored its timeout. The watchdog calls this, on its own thread."""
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
        outcomes |= {outcome.id: outcome for outcome in job.outcomes}
        # As on an event loop that another job blocks. If it begins now, it sees that it must stop.
        if not job.has_begun and all(one.interruption == "shutting down" for one in job.attempts):
            for outcome in outcomes.values():
                outcome.is_unstarted = True
        self._slots.abandon(job, list(outcomes.values()))
