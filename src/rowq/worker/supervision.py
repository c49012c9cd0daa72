"""What changes for a worker whose process will be replaced when it ends.

Limits say when a process makes way for a new one, for applications that leak. Tallies of
its jobs go to the supervisor, which keeps them beyond the process's life.
"""

import bisect
import logging
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief

if TYPE_CHECKING:
    from rowq.worker.job import Job

logger = logging.getLogger("rowq.worker")

_MEBIBYTE = 2**20


@dataclass(frozen=True)
class Limits:
    jobs: int | None = None
    memory: int | None = None  # Resident bytes.

    def reason_to_retire(self, started: int) -> str | None:
        if self.jobs is not None and started >= self.jobs:
            return f"has reached --max-jobs {self.jobs}"
        # One job always runs, or a limit below the application's own size would stop all work.
        if self.memory is not None and started:
            import psutil

            if (size := psutil.Process().memory_info().rss) > self.memory:
                return f"has passed --max-memory with {size // _MEBIBYTE} MiB"
        return None


def parse_size(text: str) -> int:
    """A bare number is refused, since other tools take it for bytes, kilobytes or megabytes."""
    found = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmgt])i?b?\s*", text, re.I | re.A)
    size = found and round(float(found[1]) * 1024 ** ("kmgt".index(found[2].lower()) + 1))
    if not size:
        raise InvalidInput(f"{brief(text)} is not a size. Give one with a unit, as in 512M or 2G.")
    return int(size)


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
            for job in (one for one in ended if one.has_ended):  # Others were given back.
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
    limits: Limits
    end_programs: Callable[[], None]  # Ends every program that its jobs have started.
    counter: JobCounter | None = None  # If anyone can ask for metrics.
    is_stuck: bool = False  # It stops because a handler would not.
    is_retiring: bool = False  # It takes no more jobs, and ends with its last.

    def should_retire(self, jobs_started: int) -> bool:
        if not self.is_retiring and (reason := self.limits.reason_to_retire(jobs_started)):
            logger.info("This process %s, so it takes no more jobs.", reason)
            self.is_retiring = True
        return self.is_retiring
