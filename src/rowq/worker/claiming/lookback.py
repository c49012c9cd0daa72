"""A consumer's floor, which spares its claims from reading the same useless index entries.

In a backlog each claim starts where the last one stopped, for up to a second at a time. A claim
without a floor that finds less than it wants reads all of the due part of the index. That is
usually nothing. But it may hold a backlog that the claim's filter rejects, or the entries of
finished messages, which an old snapshot keeps alive. Then each claim pays for all of them.

So when whole scans prove slow, the next claims read only what has fallen due since. They would miss
a message that commits late, or that returns to an old place. A whole scan therefore follows after a
rest of fifty times its own length, which keeps its cost level however much there is to read.
One scan may be slow by chance, so it takes two in a row. One very slow scan gets a short rest.
"""

import math
import time

from rowq.model.claims import Claimed, Position

_SLOW_SECONDS, _VERY_SLOW_SECONDS = 0.002, 0.02
_ROW_SECONDS = 0.00002  # What reading a row that it takes may cost.
_REST_FACTOR, _LONGEST_REST = 50, 5.0
_FIRST_REST_FACTOR, _LONGEST_FIRST_REST = 10, 1.0
_PARTIAL_SCANS = 8
_BACKLOG_SECONDS = 1


class Lookback:
    """What one worker remembers of its scans of one queue."""

    def __init__(self) -> None:
        self._floor: Position | None = None
        self._had_floor = False  # The claim that is under way.
        self._rests_until = 0.0
        self._whole_seconds = (0.0, 0.0)  # Of the last two.
        self._partial_seconds: list[float] = []  # Of the quickest few.

    @property
    def are_scans_slow(self) -> bool:
        return self._rest > 0

    @property
    def _waste(self) -> float:
        return min(self._whole_seconds) - self._unavoidable

    @property
    def _unavoidable(self) -> float:
        """What even a partial scan takes, mostly on the network. The first few may be slow, as
        their statements are new to the server."""
        seconds = self._partial_seconds
        return seconds[0] if len(seconds) == _PARTIAL_SCANS else 0

    @property
    def _rest(self) -> float:
        if self._waste >= _SLOW_SECONDS:
            return min(self._waste * _REST_FACTOR, _LONGEST_REST)
        last = self._whole_seconds[1] - self._unavoidable
        if last >= _VERY_SLOW_SECONDS:
            return min(last * _FIRST_REST_FACTOR, _LONGEST_FIRST_REST)
        return 0

    def floor(self) -> Position | None:
        """For the next claim. None asks for a whole scan."""
        if time.monotonic() >= self._rests_until:
            self.forget()
        self._had_floor = self._floor is not None
        return self._floor

    def forget(self) -> None:
        self._floor = None

    def note(self, claimed: Claimed) -> float:
        """Returns the seconds until a whole scan is owed; infinity if none is."""
        now, rows = time.monotonic(), len(claimed.rows)
        seconds = max(claimed.scan_seconds - rows * _ROW_SECONDS, 0)
        if claimed.floor is None or claimed.has_more:
            self._floor = claimed.floor
            if not self._had_floor:
                self._rests_until = now + max(self._rest, _BACKLOG_SECONDS)
            return math.inf
        if not self._had_floor:
            self._whole_seconds = (self._whole_seconds[1], seconds)
            self._rests_until = now + self._rest
        elif not rows:
            self._partial_seconds = sorted([*self._partial_seconds, seconds])[:_PARTIAL_SCANS]
        self._floor = claimed.floor if self.are_scans_slow else None
        if not self._had_floor:
            return math.inf
        return max(self._rests_until - now, 0) if self.are_scans_slow else 0
