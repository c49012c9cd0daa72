"""The arithmetic of `max_running` and `rate`, the same for a queue, a tenant and a shared limit.

A limit counts messages from their claim, but a commit for each few jobs is slow. So a worker may
prefetch from the first half of a limit. The other half goes only to jobs that start at once, so no
worker can hoard a limit that binds. Under a rate every job has a time by which it must start or be
given back, and counts from then: `LATEST_START` if it is prefetched, and else `start_within`.

A busy queue would take each slot of a shared limit as it came free. So queues that the limit has
refused stand in line, and only the first may claim. It then goes to the back.
"""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

import msgspec

from rowq.model.filters import Filter
from rowq.model.limits import UNLIMITED
from rowq.model.settings import Rate
from rowq.model.time import SECOND

LATEST_START = 0.5  # Seconds after its claim.
_LEEWAY = 0.05
_RATE_BUCKETS = 100
_PLACE_KEPT = 3 * SECOND  # For a queue in line whose consumers have stopped asking.


def start_within(rate: Rate, claim_seconds: float) -> float:
    """Seconds for a claim and for starting its jobs. Each of them slows a rate that binds."""
    return 2 * claim_seconds + min(rate.per / 20, _LEEWAY)


class Usage(msgspec.Struct, omit_defaults=True):
    """What is stored of a limit's use."""

    running: list[Any] = []  # Ids that were claimed. Some may have ended since.
    starts: list[tuple[int, int]] = []  # A time, and how many started by then; the oldest first.
    checked: int = 0  # How many were running when all of them were last looked up.
    # The queues that wait for a turn, in order: when each last asked, and with which filter.
    line: dict[str, tuple[int, int]] = {}

    def add_running(self, ids: Sequence[Any]) -> None:
        """A message that came back may be claimed again while it is still listed."""
        added = set(ids)
        if self.running and (type(self.running[0]) is list or not added.isdisjoint(self.running)):
            self.running = [id_ for id_ in self.running if _hashable(id_) not in added]
        self.running += ids


class Throttle:
    """One owner's limits, in the course of a claim. Times are microseconds."""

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
        self.first_lease_end: int | None = None  # Known once all that run have been looked up.
        usage.line = {queue: one for queue, one in usage.line.items() if one[0] + _PLACE_KEPT > now}

    @property
    def has_limits(self) -> bool:
        return self.max_running is not None or self.rate is not None

    @property
    def is_counting(self) -> bool:
        """Whether any start still counts against its rate."""
        return self.rate is not None and bool(self.usage.starts)

    @property
    def first_in_line(self) -> str | None:
        return next(iter(self.usage.line), None) if self.has_limits else None

    def share_of(self, queue: str) -> int:
        """How many one of the queues that share it may claim now."""
        if self.first_in_line not in (None, queue):
            return 0
        size = min(self.max_running or UNLIMITED, self.rate.limit if self.rate else UNLIMITED)
        return min(self.room, -(-size // max(len(self.usage.line), 1)))

    def line_up(self, queue: str, test: Filter | None, wants_more: bool) -> bool:
        """After a claim of one of those queues. Returns whether that has to be stored."""
        line, asker = self.usage.line, crc32(repr(test).encode())
        place = line.get(queue)
        if place and not self.taken:
            if wants_more:
                line[queue] = (self._now, asker)
                return self._now - place[0] > _PLACE_KEPT // 3
            if test is not None and asker != place[1]:  # It cannot see what the other waits for.
                return False
        line.pop(queue, None)
        if wants_more:
            line[queue] = (self._now, asker)
        return wants_more or place is not None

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

    def spend(self, prefetched: int, now: int, within: float) -> Usage:
        """The usage to store, with what this claim has taken. The others start `within` seconds."""
        usage = self.usage
        if self.max_running is not None:
            usage.add_running(self.taken)
        if self.rate is not None:
            now = max(now, self._now)
            soon, late = now + round(within * SECOND), now + round(LATEST_START * SECOND)
            starts = [*usage.starts, (soon, len(self.taken) - prefetched), (late, prefetched)]
            # Starts are counted as late as their bucket's last, which bounds the list and errs low.
            width, buckets = max(self._span // _RATE_BUCKETS, 1), dict[int, tuple[int, int]]()
            for at, count in sorted(starts):
                if count:
                    buckets[at // width] = (at, count + buckets.get(at // width, (0, 0))[1])
            usage.starts = list(buckets.values())
        return usage

    def refund(self, claim_times: Sequence[int]) -> Usage:
        """The usage to store, without the starts of messages that were claimed at those times."""
        counts = dict(self.usage.starts)
        for claimed_at in (one for one in claim_times if one + self._span > self._now):
            # Its own entry is no earlier than this one, so the rate errs low.
            if at := next((at for at, count in counts.items() if at >= claimed_at and count), None):
                counts[at] -= 1
        self.usage.starts = [(at, count) for at, count in counts.items() if count]
        return self.usage

    def _left(self, slots: int, starts: int) -> int:
        left = UNLIMITED
        if self.max_running is not None:
            left = slots - len(self.usage.running)
        if self.rate is not None:
            left = min(left, starts - self._started)
        return max(left - len(self.taken), 0)


def _hashable(id_: Any) -> Any:
    """An attached table's key of several columns comes out of JSON as a list."""
    return tuple(id_) if type(id_) is list else id_
