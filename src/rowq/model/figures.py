"""Plain records that describe queues, workers, topics, schedules and edits."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from rowq.model.filters import Filter, Where
from rowq.model.row import LIVE_STATES

REPORT_SECONDS = 10


class Stats(msgspec.Struct, frozen=True):
    queue: str
    scheduled: int = 0
    ready: int = 0
    running: int = 0
    retrying: int = 0
    held: int = 0
    assigned: int = 0
    blocked: int = 0
    dead: int = 0
    oldest_ready_age: float | None = None  # Seconds; None when nothing is ready.
    paused: bool = False

    @property
    def live(self) -> int:
        return sum(getattr(self, state) for state in LIVE_STATES)


class EditResult(msgspec.Struct, frozen=True):
    changed: int = 0
    skipped: int = 0


class WorkerReport(msgspec.Struct, frozen=True):
    """What a worker says of itself every `REPORT_SECONDS`."""

    name: str
    host: str
    pid: int
    queues: list[str]
    concurrency: int
    running: int
    tests: dict[str, Filter | None] = {}  # What its handlers take of each queue. None is all.


class Declared(msgspec.Struct, frozen=True):
    """What one worker's code runs."""

    tests: dict[str, Filter | None]
    schedules: list[str]


class WorkerInfo(msgspec.Struct, frozen=True):
    name: str
    host: str
    pid: int
    queues: list[str]
    concurrency: int
    running: int
    started_at: datetime
    seen_at: datetime


class Subscription(msgspec.Struct, frozen=True):
    topic: str
    queue: str
    where: Where | None = None


class ScheduleInfo(msgspec.Struct):
    name: str
    cron: str
    tz: str
    queue: str
    fired_at: datetime | None
    next_at: datetime | None
    tenant: str | None
    overlap: str
    paused: bool
    saved: bool  # Otherwise code declares it.


TICK_SECONDS = 5


class Count(NamedTuple):
    value: int = 0
    is_capped: bool = False  # Counting stopped there, so there may be more.


class Depth(msgspec.Struct, frozen=True):
    counts: dict[str, Count]  # Of each live state, and of dead.
    oldest_ready_age: float | None
    paused: bool


class Endings(msgspec.Struct, frozen=True):
    """How many messages reached one final state lately, by ticks before now."""

    ticks: dict[int, int]
    is_capped: bool  # Only the latest were counted.

    @property
    def count(self) -> Count:
        return Count(sum(self.ticks.values()), self.is_capped)


class Activity(NamedTuple):
    """What a few probes of its indexes tell about a queue."""

    died_lately: bool = False
    has_dead: bool = False
    is_live: bool = False
    ended_lately: bool = False


class ErrorGroups(NamedTuple):
    counts: list[tuple[str | None, int]]  # The largest first. None stands for having no error.
    is_capped: bool  # Only some of the messages were read.
