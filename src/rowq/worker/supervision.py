"""What changes for a worker whose process will be replaced when it ends.

Limits say when a process makes way for a new one, for applications that leak. Tallies of
its jobs go to the supervisor, which keeps them beyond the process's life.
"""

import bisect
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rowq.worker.job import Job

logger = logging.getLogger("rowq.worker")

DURATION_BOUNDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)


@dataclass
class JobTally:
    outcomes: Counter[str] = field(default_factory=Counter)
    # How many jobs took up to each of the bounds, and then longer.
    durations: list[int] = field(default_factory=lambda: [0] * (len(DURATION_BOUNDS) + 1))
    seconds: float = 0

    def __add__(self, other: "JobTally") -> "JobTally":
        durations = [sum(pair) for pair in zip(self.durations, other.durations, strict=True)]
        return JobTally(self.outcomes + other.outcomes, durations, self.seconds + other.seconds)


Tallies = Mapping[tuple[str, str], JobTally]  # By queue and handler.


class JobCounter:
    """The loop's thread notes jobs, and the main thread takes them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tallies: defaultdict[tuple[str, str], JobTally] = defaultdict(JobTally)

    def note(self, ended: Iterable["Job"]) -> None:
        with self._lock:
            for job in (one for one in ended if one.outcomes is not None):  # Others never ran.
                tally = self._tallies[job.queue, job.handler.name]
                actions = {outcome.id: outcome.action for outcome in job.unsettled}
                for one in job.attempts:  # An ack in the handler's transaction leaves no outcome.
                    tally.outcomes[actions.get(one.id) or one.own_action or "ack"] += 1
                tally.durations[bisect.bisect_left(DURATION_BOUNDS, job.seconds)] += 1
                tally.seconds += job.seconds

    def take(self) -> Tallies:
        """What has been noted since the last call."""
        with self._lock:
            taken, self._tallies = self._tallies, defaultdict(JobTally)
        return taken


@dataclass
class Supervision:
    max_jobs: int | None
    max_memory: int | None  # Resident bytes.
    end_programs: Callable[[], None]  # Ends every program that its jobs have started.
    counter: JobCounter | None  # If anyone can ask for metrics.
    is_stuck: bool = False  # It stops because a handler would not.
    is_retiring: bool = False  # It takes no more jobs, and ends with its last.

    def should_retire(self, jobs_started: int) -> bool:
        # One job always runs, or a limit below the application's own size would stop all work.
        if jobs_started and not self.is_retiring and (reason := self._passed_limit(jobs_started)):
            logger.info("This process %s, so it takes no more jobs.", reason)
            self.is_retiring = True
        return self.is_retiring

    def _passed_limit(self, jobs_started: int) -> str | None:
        if self.max_jobs and jobs_started >= self.max_jobs:
            return f"has reached --max-jobs {self.max_jobs}"
        if self.max_memory:
            import psutil

            if (size := psutil.Process().memory_info().rss) > self.max_memory:
                return f"has passed --max-memory with {size // 2**20} MiB"
        return None
