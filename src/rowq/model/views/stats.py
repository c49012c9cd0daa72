"""Plain records that describe queues, workers, topics, schedules and edits."""

from datetime import datetime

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


class ScheduleInfo(msgspec.Struct, frozen=True):
    name: str
    cron: str
    tz: str
    queue: str
    fired_at: datetime | None
    next_at: datetime | None
