"""A request for messages, how many of the due ones it takes, and its answer.

The request and the answer are plain data, so they can cross a network.

A commit for each job would make quick jobs slow, so a worker prefetches: it claims more than it has
free slots for. But a prefetched message waits while another worker may be idle. So only handlers
that have lately been quick are prefetched for, and only a fraction of a second's work. The worker
says what it has room for, and the claim counts that down row by row, before it writes any lease.

A message whose worker crashed may be the cause. It is never prefetched or batched, and after
`SUSPECT_CRASHES` it is a *suspect*. A lone suspect runs alone in its process, so that the next
crash can only be its own. But two kills from outside make a suspect of every job that was running,
and running each alone would take very long. So several suspects run together, among other jobs, in
a *shared trial*. A crash there ends no suspect. It only allows fewer beside it the next time, until
it is alone.
"""

import os
from collections.abc import Callable, Container, Sequence
from itertools import groupby
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from rowq.model.filters import Filter, matches
from rowq.model.limits import MAX_ID, MAX_PRIORITY, MAX_RECEIVE
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.model.time import LONGEST_SECONDS, SECOND

SUSPECT_CRASHES = 2
LARGEST_CLAIM = 2_000  # Messages, for a worker.
LONGEST_CLAIM_SECONDS = 30
LATEST = 253_370_764_800 * SECOND  # The start of the year 9999.

# A server checks these bounds as it decodes a request. Nothing else does.
LeaseToken = Annotated[int, Meta(ge=0, le=MAX_ID)]
Micros = Annotated[int, Meta(ge=0, le=LONGEST_SECONDS * SECOND)]
_Count = Annotated[int, Meta(ge=1, le=MAX_RECEIVE)]


class Route(msgspec.Struct, frozen=True):
    """One handler: the messages that it takes, and what they cost it."""

    kind: str | None
    where: Filter | None
    batch: _Count | None
    seconds: float | None  # What a job takes. None if it is not to be prefetched for.
    group_runs: bool = False
    is_at_most_once: bool = False


class Capacity(msgspec.Struct, frozen=True):
    slots: int
    prefetch_seconds: float
    prefetch_count: int
    bytes: int
    is_idle: bool
    routes: tuple[Route, ...] = ()  # A message goes to the first that it matches.
    concurrency: _Count = 1
    suspects: int = 0  # How many it is running in a shared trial.
    tokens: frozenset[int] = frozenset()  # Of the leases that it is keeping.
    has_empty_slots: bool = False  # No quick job still runs in any of `slots`, or waits for one.
    # How long its claims have lately taken.
    claim_seconds: Annotated[float, Meta(ge=0, le=LONGEST_CLAIM_SECONDS)] = 0

    @property
    def prefetches(self) -> bool:
        return any(route.seconds is not None for route in self.routes)

    @property
    def at_once(self) -> int:
        """The most messages that it could start without waiting."""
        return self.slots * max((route.batch or 1 for route in self.routes), default=1)

    @property
    def spending_routes(self) -> list[int]:
        """An at_most_once job that starts straight after its claim is spent by the claim's own
        commit. Any other commits that by itself, when its turn comes."""
        routes = self.routes if self.has_empty_slots else ()
        return [index for index, route in enumerate(routes) if route.is_at_most_once]

    @property
    def longest_run(self) -> int:
        """A run of a group goes to one call of a handler, or its messages could run at once."""
        return max((route.batch or 1 for route in self.routes if route.group_runs), default=1)


def allows_prefetch(settings: Settings) -> bool:
    """With `max_crashes=1`, one crash would kill every message that was prefetched."""
    return settings.max_crashes > 1


class Intake:
    """Uses up a worker's capacity in the course of one claim."""

    def __init__(
        self, capacity: Capacity, settings: Settings, payload_of: Callable[[Row], object]
    ) -> None:
        self._routes, self._payload_of = capacity.routes, payload_of
        self._slots, self._is_idle = capacity.slots, capacity.is_idle
        self._seconds = capacity.prefetch_seconds
        self._count = capacity.prefetch_count if allows_prefetch(settings) else 0
        self._batches: list[list[Any]] = [[] for _ in capacity.routes]  # The ids in each open one.
        self._by_kind: dict[str | None, list[int]] = {}
        self._concurrency, self._suspects = capacity.concurrency, capacity.suspects
        self.met_suspect = False  # One that runs alone, or that has to wait.
        self.has_shared_trial = False
        self.needing_slots: Container[Any] = ()  # The ids of rows that may not be prefetched.
        self.at_once: set[Any] = set()  # The ids of those that were not.

    def take(self, rows: Sequence[Row], among: Sequence[Row] = ()) -> list[int]:
        """The routes of the leading rows that fit. They may be a part of `among`."""
        taken: list[int] = []
        has_choice, needing_slots = len(self._routes) > 1, self.needing_slots
        for row in () if self.met_suspect else rows:
            index = self._route(row) if has_choice else 0
            route, has_crashed = self._routes[index], row.crashes
            if has_crashed >= SUSPECT_CRASHES and not self._joins_trial(row, among or rows):
                self.met_suspect = True
                self.at_once.add(row.id)
                return [index] if self._is_idle else taken
            if self._batches[index] and not has_crashed:
                if not self._joins_batch(row, index):
                    break
            else:
                has_room = self._seconds > 0 and self._count > 0 and row.id not in needing_slots
                if has_room and route.seconds is not None and not has_crashed:
                    self._seconds -= route.seconds
                    self._count -= route.batch or 1
                elif self._slots > 0:
                    self._slots -= 1
                    self.at_once.add(row.id)
                else:
                    break
                if route.batch and route.batch > 1 and not has_crashed:
                    self._batches[index].append(row.id)
            self._is_idle = False
            taken.append(index)
        return taken

    def take_runs(self, rows: Sequence[Row]) -> tuple[list[Row], list[int]]:
        """The rows that fit, and their routes. Each run is cut to what fits in its head's batch."""
        taken: list[Row] = []
        routes: list[int] = []
        for _, (head, *followers) in groupby(rows, lambda row: row.group_key or row.id):
            if not (fitting := self.take([head], rows)):
                break
            [index], run = fitting, [head]
            for row in followers if self._routes[index].group_runs and not head.crashes else ():
                fits = self._batches[index] and not row.crashes and self._route(row) == index
                if not (fits and self._joins_batch(row, index)):
                    break
                run.append(row)
            taken += run
            routes += [index] * len(run)
        return taken, routes

    def _joins_batch(self, row: Row, index: int) -> bool:
        """A batch starts as one, so it needs a slot if any row of it may not be prefetched."""
        batch = self._batches[index]
        if batch[0] in self.at_once:
            self.at_once.add(row.id)
        elif row.id in self.needing_slots:
            if self._slots <= 0:
                return False
            self._slots -= 1
            self.at_once.update(batch, [row.id])
        batch.append(row.id)
        if len(batch) == self._routes[index].batch:
            batch.clear()
        return True

    def _joins_trial(self, row: Row, due: Sequence[Row]) -> bool:
        """Suspects get half of the slots, and a quarter of that after each further crash."""
        most = self._concurrency >> min(1 + 2 * (row.crashes - SUSPECT_CRASHES), 63)
        if most < 2 or self._suspects >= most:
            return False
        if not self._suspects and sum(one.crashes >= SUSPECT_CRASHES for one in due) < 2:
            return False
        self._suspects += 1
        self.has_shared_trial = True
        return True

    def _route(self, row: Row) -> int:
        if (candidates := self._by_kind.get(row.kind)) is None:
            candidates = [n for n, one in enumerate(self._routes) if one.kind in (None, row.kind)]
            self._by_kind[row.kind] = candidates
        # The database has said that one of them matches, so the last needs no test.
        for index in candidates[:-1]:
            if matches(self._routes[index].where, self._payload_of(row)):
                return index
        return candidates[-1]


def new_token() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


class Position(NamedTuple):
    """A message's place in the claim order. With no key, the start of that due time."""

    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
    due_at: Annotated[int, Meta(ge=-LATEST, le=LATEST)]
    key: tuple[Any, ...]


class Claim(msgspec.Struct, frozen=True):
    queue: str
    limit: _Count
    holder: str
    holder_name: str | None = None
    lease: Micros | None = None  # Streams and people keep messages without one.
    token: LeaseToken = msgspec.field(default_factory=new_token)
    test: Filter | None = None
    # It may skip the messages of that priority which lie before this. That skips the dead index
    # entries that an old snapshot keeps alive, but also rows that commit late or come back.
    floor: Position | None = None
    byte_budget: int = 64 * 1024 * 1024
    look_ahead: float = 0  # If nothing is due, find the next due time within this many seconds.
    waits_for_limits: bool = True
    capacity: Capacity | None = None  # A worker's. It may then take fewer than `limit`.
    group_runs: bool = False  # Take the due messages behind each group's head too, in order.
    is_unverified: bool = False  # A person's, whose name was only typed.


class Claimed(msgspec.Struct):
    settings: Settings
    rows: list[Row] = []
    floor: Position | None = None  # For the next claim: up to here it has left nothing behind.
    has_more: bool = False  # It stopped before the end of what is due.
    next_due_in: float | None = None
    routes: list[int] = []  # For each row, the index of its route in the claim's capacity.
    met_suspect: bool = False  # It stopped at a suspect that runs alone, or has to wait.
    # Under a rate, the seconds from the request within which those of `at_once` must start.
    start_within: float | None = None
    # Under limits, the ids of the rows that must start at once. The others were prefetched.
    at_once: list[Any] | None = None
    scan_seconds: float = 0  # How long it took to find and lock rows.
