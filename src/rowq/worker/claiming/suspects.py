"""Makes room in a worker for messages that are suspected of crashing workers.

model/claims.py says which suspects a claim may take. When it stops at one that has to
wait, the worker either claims past the suspects until one of its own ends, or pauses its claims so
that the suspect can have the process to itself.
"""

import math
import time

from rowq.model.claims import SUSPECT_CRASHES, Capacity, Claimed
from rowq.model.row import TRIAL

# Claims pause this long for running jobs to finish. If they do not, the worker claims past suspects
# for a while before it tries again.
_CLEARING_SECONDS = 10
_SKIPPING_SECONDS = 60


class Suspects:
    def __init__(self) -> None:
        self._runs_alone = False
        self._clearing_until = -math.inf
        self._full_at = math.inf  # A suspect has to wait while this many others are running.

    def pauses_claims(self, capacity: Capacity) -> bool:
        if capacity.is_idle:
            self._runs_alone = False
            return False
        return self._runs_alone or time.monotonic() < self._clearing_until

    def are_skipped(self, capacity: Capacity) -> bool:
        is_skipping = time.monotonic() < self._clearing_until + _SKIPPING_SECONDS
        return capacity.suspects >= self._full_at or (is_skipping and not capacity.is_idle)

    def note(self, claimed: Claimed, capacity: Capacity, *, skipped: bool) -> bool:
        """Returns whether the claim left a suspect waiting, so that its queue is still due."""
        if not claimed.met_suspect:
            if not skipped:
                self._clearing_until, self._full_at = -math.inf, math.inf
            return False
        self._clearing_until, self._full_at = -math.inf, math.inf
        suspects = [row for row in claimed.rows if row.crashes >= SUSPECT_CRASHES]
        if suspects and suspects[0].holder != TRIAL:
            self._runs_alone = True
            return False
        if in_trial := capacity.suspects + len(suspects):
            self._full_at = in_trial
        else:
            self._clearing_until = time.monotonic() + _CLEARING_SECONDS
        return True
