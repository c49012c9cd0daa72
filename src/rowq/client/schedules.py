"""Schedules as programs see and change them, and a worker's part in firing them."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from rowq.client.calls import Awaitables, DatabaseHandle, awaitable, blocking, forwardable
from rowq.client.sending import Ticket
from rowq.model.cron import Definition
from rowq.model.figures import ScheduleInfo
from rowq.model.flow import Flow, run
from rowq.model.limits import check_name
from rowq.store import schedules
from rowq.store.connections.database import Database

logger = logging.getLogger("rowq.worker")

_PAGE = 2_000
_POLL_SECONDS = 1.0  # How long a worker may take to notice a schedule that was just saved.
_LOOK_SECONDS = 30


@dataclass
class Schedules:
    """A database's schedules. A server gives a limited token only those that it `reaches`."""

    handle: DatabaseHandle
    reaches: Callable[[str], bool] = lambda queue: True

    @forwardable
    def listing(
        self,
        tests: dict[str, str | None],
        after: str = "",
        limit: int | None = None,
        awaited: bool = False,
    ) -> Flow[list[ScheduleInfo]]:
        """By name. With `awaited`, also the declared ones whose workers have lately gone."""
        tests = {column: tests[column] for column in ("name", "tenant") if column in tests}
        for column, value in tests.items():
            if value is not None:
                check_name(value, f"The schedule's {column}")
        within = schedules.AWAITED_SECONDS if awaited else schedules.LISTED_SECONDS
        found: list[ScheduleInfo] = []
        start: str | None = after and check_name(after, "after")
        while start is not None and len(found) < (limit or math.inf):
            reading = partial(
                schedules.page, tests=tests, after=start, limit=_PAGE, declared_within=within
            )
            page, start = yield from self.handle.database.read(reading)
            found += [one for one in page if self.reaches(one.queue)]
        return found[:limit]

    @forwardable
    def save(self, name: str, definition: Definition, conn: Any = None) -> Flow[ScheduleInfo]:
        return self._write(partial(schedules.save, definition=definition), name, conn)

    @forwardable
    def set_paused(self, name: str, is_paused: bool, conn: Any = None) -> Flow[ScheduleInfo]:
        return self._write(partial(schedules.set_paused, is_paused=bool(is_paused)), name, conn)

    @forwardable
    def run_now(self, name: str, conn: Any = None) -> Flow[tuple[int, bool]]:
        return tuple((yield from self._write(schedules.run_now, name, conn, repeatable=False)))

    @forwardable
    def delete(self, name: str, conn: Any = None) -> Flow[None]:
        return self._write(schedules.delete, name, conn, repeatable=False)

    def _write(
        self, change: Callable[..., Any], name: str, conn: Any, *, repeatable: bool = True
    ) -> Flow[Any]:
        build = partial(change, name=check_name(name, "The schedule's name"), reaches=self.reaches)
        return self.handle.database.transaction(build, conn=conn, repeatable=repeatable)


class Schedule(ScheduleInfo, dict=True):
    """A schedule as it stood when it was read, or was last paused or resumed through this object.

    With `conn`, a change commits or rolls back with the caller's transaction.
    """

    @property
    def aio(self) -> AsyncSchedule:
        return AsyncSchedule(self)

    @blocking
    def pause(self, conn: Any = None) -> Flow[None]:
        """Send nothing until `resume`. The ticks in between are not made up for."""
        return self._set_paused(True, conn)

    @blocking
    def resume(self, conn: Any = None) -> Flow[None]:
        return self._set_paused(False, conn)

    @blocking
    def run_now(self, conn: Any = None) -> Flow[Ticket]:
        """Send its message once more, even while it is paused. Its `overlap` applies."""
        return Ticket(self._all().handle, *(yield from self._all().run_now(self.name, conn)))

    @blocking
    def delete(self, conn: Any = None) -> Flow[None]:
        """The messages that it has sent stay."""
        return self._all().delete(self.name, conn)

    def _all(self) -> Schedules:
        return Schedules(vars(self)["handle"])

    def _set_paused(self, is_paused: bool, conn: Any) -> Flow[None]:
        info = yield from self._all().set_paused(self.name, is_paused, conn)
        for name, value in msgspec.structs.asdict(info).items():
            setattr(self, name, value)


class AsyncSchedule(Awaitables[Schedule]):
    pause = awaitable(Schedule.pause)
    resume = awaitable(Schedule.resume)
    run_now = awaitable(Schedule.run_now)
    delete = awaitable(Schedule.delete)


def schedule_on(handle: DatabaseHandle, info: ScheduleInfo) -> Schedule:
    schedule = Schedule(*msgspec.structs.astuple(info))
    vars(schedule)["handle"] = handle
    return schedule


class Scheduler:
    """A worker's chores. `declared` and `queues` are its own, and may grow while it runs. A server
    has none of either, and fires saved schedules for the consumers that reach only it."""

    def __init__(
        self, database: Database, declared: Mapping[str, Definition], queues: Collection[str]
    ) -> None:
        self._database, self._declared, self._queues = database, declared, queues
        self._declared_at: dict[str, float] = {}

    def fire(self) -> float:
        """Returns the seconds until it should be called again."""
        self.declare()
        return run(self.firing())

    def firing(self) -> Flow[float]:
        asking = partial(schedules.seconds_until_due, declared=list(self._declared_at))
        if (wait := (yield from self._database.read(asking))) is None or wait > 0:
            return min(wait or math.inf, _POLL_SECONDS)
        # If none could be fired, they are locked: by another worker, or by a caller's transaction.
        return 0 if (yield from self.firing_batch()) else _POLL_SECONDS / 4

    def firing_batch(self) -> Flow[int]:
        firing = partial(schedules.fire_due, declared=list(self._declared_at))
        return self._database.transaction(firing, repeatable=True)

    def declare(self) -> None:
        for name, definition in list(self._declared.items()):
            last = self._declared_at.get(name, -math.inf)
            if time.monotonic() - last < schedules.CHECK_SECONDS:
                continue
            declaring = partial(
                schedules.declare,
                name=name,
                definition=definition,
                worker_queues=list(self._queues),
                is_starting=name not in self._declared_at,
            )
            if not run(self._database.transaction(declaring, repeatable=True)):
                logger.error(
                    "The schedule %r that this code declares is not sent, since a saved one has "
                    "its name. Delete that one, or rename this.",
                    name,
                )
            self._declared_at[name] = time.monotonic()

    def note_removed(self) -> float:
        own, queues = set(self._declared), set(self._queues)
        if run(self._database.read(partial(schedules.undeclared, own=own, worker_queues=queues))):
            noting = partial(schedules.note_removed, own=own, worker_queues=queues)
            for name in run(self._database.transaction(noting, repeatable=True)):
                logger.info("No worker declares the schedule %r any more, so it is off.", name)
        return _LOOK_SECONDS

    def skip_ahead(self, span: int | None) -> int:
        """For tests. Returns how many schedules fired."""
        self.declare()
        run(self._database.transaction(partial(schedules.skip_ahead, span=span)))
        return sum(iter(lambda: run(self.firing_batch()), 0))
