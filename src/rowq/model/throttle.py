"""The arithmetic of `max_running` and `rate`, which is the same for a queue and for a tenant.

A limit counts messages from their claim. That is exact for the starts of jobs as long as a claim
is a start, but a commit for each few jobs is slow. So a worker may prefetch from the first half
of a limit. The other half goes only to jobs that start at once, so no worker can hoard a limit
that binds. A prefetched job must start within `LATEST_START`, and `rate` counts it from then.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from rowq.model.limits import UNLIMITED
from rowq.model.settings import Rate
from rowq.model.time import SECOND

LATEST_START = 0.5  # Seconds after its claim.
_RATE_BUCKETS = 100


class Usage(msgspec.Struct, omit_defaults=True):
    """What is stored of a limit's use."""

    running: list[Any] = []  # Ids that were claimed. Some may have ended since.
    starts: list[tuple[int, int]] = []  # A time, and how many started by then; the oldest first.
    checked: int = 0  # How many were running when all of them were last looked up.


class Throttle:
    """One queue's or one tenant's limits, in the course of a claim. Times are microseconds."""

    def __init__(
        self,
        max_running: int | None,
        rate: Rate | None,
        usage: Usage,
        now: int,
        paused_until: int | None = None,
    ) -> None:
        self.max_running, self.rate, self.usage, self._now = max_running, rate, usage, now
        self._paused_until = paused_until if paused_until and paused_until > now else None
        self._span = round(rate.per * SECOND) if rate else 0
        # The usage of a limit that it lacks is kept, since that limit may have been set just now.
        if rate:
            usage.starts = [one for one in usage.starts if one[0] + self._span > now]
        self._started = sum([count for _, count in usage.starts])
        self.taken: list[Any] = []  # The ids that this claim has leased.

    @property
    def has_limits(self) -> bool:
        return self.max_running is not None or self.rate is not None

    @property
    def room(self) -> int:
        """How many more may be claimed."""
        if self._paused_until:
            return 0
        return self._left(self.max_running or 0, self.rate.limit if self.rate else 0)

    @property
    def spare(self) -> int:
        """How many more may be prefetched."""
        # They are counted for longer than others, so a rate over a short span can spare fewer.
        of_rate = int(self.rate.limit * min(self.rate.per, 1) / 2) if self.rate else 0
        return self._left((self.max_running or 0) // 2, of_rate)

    @property
    def closed_until(self) -> int | None:
        """When a pause or a spent rate next lets a message through; None if neither holds."""
        if self.rate is None or self._started + len(self.taken) < self.rate.limit:
            return self._paused_until
        oldest = self.usage.starts[0][0] if self.usage.starts else self._now
        return max(oldest + self._span, self._paused_until or 0)

    def lacks_slots(self, wanted: int, *, to_prefetch: bool = False) -> bool:
        """Whether it would help to find out which of the claimed messages have ended."""
        if self.max_running is None or self.closed_until:
            return False
        slots = self.max_running // 2 if to_prefetch else self.max_running
        return bool(self.usage.running) and len(self.usage.running) + wanted > slots

    def spend(self, prefetched: int, now: int) -> Usage:
        """The usage to store, with what this claim has taken."""
        usage = self.usage
        if self.max_running is not None:
            taken = set(self.taken)
            if _may_repeat(usage.running, taken):
                usage.running = [id_ for id_ in usage.running if _hashable(id_) not in taken]
            usage.running += self.taken
        if self.rate is not None:
            now = max(now, self._now)
            late = now + round(LATEST_START * SECOND)
            starts = [*usage.starts, (now, len(self.taken) - prefetched), (late, prefetched)]
            # Starts are counted as late as their bucket's last, which bounds the list and errs low.
            width, buckets = max(self._span // _RATE_BUCKETS, 1), dict[int, tuple[int, int]]()
            for at, count in sorted(starts):
                if count:
                    buckets[at // width] = (at, count + buckets.get(at // width, (0, 0))[1])
            usage.starts = list(buckets.values())
        return usage

    def _left(self, slots: int, starts: int) -> int:
        left = UNLIMITED
        if self.max_running is not None:
            left = slots - len(self.usage.running)
        if self.rate is not None:
            left = min(left, starts - self._started)
        return max(left - len(self.taken), 0)


def _may_repeat(running: Sequence[Any], taken: set[Any]) -> bool:
    """A message that came back may be claimed again while it is still listed."""
    return bool(running) and (type(running[0]) is list or not taken.isdisjoint(running))


def _hashable(id_: Any) -> Any:
    """An attached table's key of several columns comes out of JSON as a list."""
    return tuple(id_) if type(id_) is list else id_
