"""How long a queue's jobs have lately taken, which decides how many a worker prefetches.

An application with a queue for each customer gives hundreds of queues the same function. If each
had to learn by small claims that it is quick, a short backlog would be over before it had. So a
queue that has measured nothing yet goes by what the function took on the worker's other queues.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from rowq.client.application import Handler
from rowq.worker.job import Job

_MEMORY = 0.95  # How much of an estimate is left after one more job.


@dataclass
class SharedPace:
    """What all of a worker's queues have measured."""

    seconds: dict[int, float] = field(default_factory=dict)  # By the id of a handler's function.
    last_taken: int = 0  # By the last claim that took any.


class Pace:
    def __init__(self, shared: SharedPace) -> None:
        self._shared = shared
        self._seconds: dict[Handler, float] = {}
        self._last_taken: int | None = None

    @property
    def last_taken(self) -> int:
        return self._shared.last_taken if self._last_taken is None else self._last_taken

    def seconds(self, handler: Handler) -> float:
        """Infinity if that is unknown."""
        return self._seconds.get(handler, self._shared.seconds.get(id(handler.call), math.inf))

    def note_claim(self, taken: int) -> None:
        self._last_taken = taken
        self._shared.last_taken = taken or self._shared.last_taken

    def measure(self, ended: Iterable[Job]) -> bool:
        """Update the estimates, and return whether any job was given back. Means are used, since
        single jobs may have waited for the GIL."""
        gave_back = False
        for handler, jobs in groupby(ended, attrgetter("handler")):
            times = [job.seconds for job in jobs]
            estimate, earlier = sum(times) / len(times), self._seconds.get(handler, math.inf)
            if estimate == math.inf:  # The earlier one was wrong.
                gave_back = True
            elif earlier != math.inf:
                estimate += (earlier - estimate) * _MEMORY ** len(times)
            self._seconds[handler] = self._shared.seconds[id(handler.call)] = estimate
        return gave_back
