"""Plain records that describe queues, tenants, workers, topics, schedules and edits."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple, Self

import msgspec

from rowq.model.filters import Filter, Where
from rowq.model.row import LIVE_STATES
from rowq.model.settings import Rate
from rowq.model.trail import NOBODY, Author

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


class TenantStats(msgspec.Struct, frozen=True):
    """A tenant's live messages in one queue, and the limits in force for it."""

    queue: str
    tenant: str | None  # None stands for the messages that have no tenant.
    scheduled: int = 0
    ready: int = 0
    running: int = 0
    retrying: int = 0
    held: int = 0
    assigned: int = 0
    blocked: int = 0
    oldest_ready_age: float | None = None  # Seconds; None when nothing is ready.
    max_running: int | None = None
    rate: Rate | None = None
    paused: bool = False
    paused_until: datetime | None = None  # None too if it is paused until resumed.

    @property
    def live(self) -> int:
        return sum(getattr(self, state) for state in LIVE_STATES)


class Erasure(msgspec.Struct, frozen=True):
    """What `erase` has done. Unless it is complete, a worker's or a server's upkeep finishes it."""

    tenant: str
    is_complete: bool
    removed: dict[str, int]  # Rows by table, with those of earlier tries.
    running: int  # Messages that a job or a stream still holds.
    # These may have written the tenant's messages outside the database, where rowq cannot reach.
    exports: list[str]
    streams: list[str]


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


# How long after its count an edit may be confirmed, or taken up again after a failure.
VALID_SECONDS = 3_600
KEPT_SECONDS = 86_400  # How long its page goes on telling what was changed.
# A count that has stored nothing for this long has probably lost its server.
SILENT_SECONDS = 60
_EXAMPLES = 5


class EditResult(msgspec.Struct, frozen=True):
    changed: int = 0
    skipped: int = 0


class EditRequest(msgspec.Struct, frozen=True):
    queue: str
    action: str
    criteria: dict[str, str]  # The search, as it was typed.


class Answer(msgspec.Struct, frozen=True):
    """What an edit is confirmed with."""

    value: str = ""  # Such as the queue to move to. Empty for an edit that asks nothing.
    author: Author = NOBODY


class Aftermath(msgspec.Struct, frozen=True):
    """Of the messages that were changed, those for which the edit is not the whole truth."""

    asked: int = 0  # They run on, and were only asked to stop.
    stuck: int = 0  # They will not run when they fall due.
    examples: list[Any] = []  # The ids of the first few of those.

    def __add__(self, other: "Aftermath") -> "Aftermath":
        examples = [*self.examples, *other.examples][:_EXAMPLES]
        return Aftermath(self.asked + other.asked, self.stuck + other.stuck, examples)


class Tally(msgspec.Struct):
    changed: int = 0
    skipped: int = 0
    aftermath: Aftermath = msgspec.field(default_factory=Aftermath)

    def become_sum_of(self, parts: Collection["Tally"]) -> Self:
        self.changed = sum(one.changed for one in parts)
        self.skipped = sum(one.skipped for one in parts)
        self.aftermath = sum((one.aftermath for one in parts), Aftermath())
        return self


class Confirmation(msgspec.Struct, frozen=True):
    """An edit whose messages have been counted, and what has become of it."""

    name: str  # Random, and so hard to guess.
    request: EditRequest
    counts: dict[str, int]  # By state.
    is_counted: bool
    error: str | None  # Why the count failed.
    answer: Answer | None  # None until it is confirmed.
    age: float  # Seconds since the count last stored anything.
    tally: Tally

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def remaining(self) -> int:
        return self.total - self.tally.changed - self.tally.skipped

    @property
    def is_expired(self) -> bool:
        return self.age > VALID_SECONDS

    @property
    def is_counting(self) -> bool:
        return not self.is_counted and self.error is None and self.age < SILENT_SECONDS
