"""Cron expressions in a time zone, and what a schedule is made of."""

import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from msgspec.structs import replace

from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief, check_key, check_name
from rowq.model.payload import read_json, write_json
from rowq.model.time import SECOND, moment_to_micros, to_moment

Overlap = Literal["allow", "skip", "wait"]

_TICK_HEADER, _ZONE_HEADER = "rowq_tick", "rowq_tick_zone"

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELD_SIZES = {"second": 60, "minute": 60, "hour": 24, "day": 31, "month": 12, "weekday": 7}


@dataclass(frozen=True)
class Cron:
    """Five fields, or six with the seconds first.

    A fixed time that a clock change skips fires when the change ends; one that it repeats fires
    the first time only.
    """

    expression: str
    tz: str = "UTC"

    def __post_init__(self) -> None:
        try:
            zone = ZoneInfo(check_name(self.tz, "tz"))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InvalidInput(
                f"Unknown time zone {brief(self.tz)}. Use a name such as 'Europe/Berlin'."
            ) from None
        try:
            CronSim(check_key(self.expression, "The cron expression"), datetime.now(zone))
        except CronSimError as error:
            raise InvalidInput(f"{brief(self.expression)} is not cron: {error}.") from None

    def tick_after(self, micros: int) -> int | None:
        return _tick_after(self, micros - micros % SECOND)

    def uncached_tick_after(self, micros: int) -> int | None:
        start = to_moment(micros).astimezone(ZoneInfo(self.tz))
        # In a repeated hour, a tick that is later on the wall clock may already have passed.
        ticks = (moment_to_micros(tick.astimezone(UTC), "A tick") for tick in self._ticks(start))
        return next((tick for tick in ticks if tick > micros), None)

    def latest_tick(self, known: int, now: int) -> int:
        """The last tick up to `now`, given one that has passed. There may be millions between."""

        def is_past_last(micros: int) -> bool:
            return (self.tick_after(micros) or now + 1) > now

        if is_past_last(known):
            return known
        seconds = range(known, now + 1, SECOND)
        return seconds[bisect.bisect_left(seconds, True, key=is_past_last)]

    def _ticks(self, start: datetime) -> Iterator[datetime]:
        minute, hour = self.expression.split()[-5:-3]
        if minute.startswith("*") or hour.startswith("*"):  # An interval, which keeps its pace.
            yield from CronSim(self.expression, start)
            return
        for wall_time in CronSim(self.expression, start.replace(tzinfo=None)):
            tick = wall_time.replace(tzinfo=start.tzinfo, fold=0)
            while tick != tick.astimezone(UTC).astimezone(start.tzinfo):  # The clock skips it.
                tick = tick.replace(second=0) + timedelta(minutes=1)
            yield tick


# Thousands of schedules may share an expression, and fall due in the same second.
cron_of = lru_cache(maxsize=4096)(Cron)
_tick_after = lru_cache(maxsize=4096)(Cron.uncached_tick_after)


def parse_cron(expression: str, tz: str) -> Cron:
    """For a new schedule. It spells out nicknames, and refuses a step that
    would not fire at the interval that it names."""
    text = check_key(expression, "The cron expression").strip()
    if text.startswith("@") and text.lower() not in _NICKNAMES:
        raise InvalidInput(f"{brief(text)} is not cron. The nicknames are {', '.join(_NICKNAMES)}.")
    if tz == "localtime":  # Some systems have this name, for a zone that differs between machines.
        raise InvalidInput("Name the schedule's time zone, such as 'Europe/Berlin'.")
    cron = Cron(_NICKNAMES.get(text.lower(), expression), tz)
    fields = zip(reversed(cron.expression.split()), reversed(_FIELD_SIZES.items()), strict=False)
    for field, (unit, size) in fields:
        for step in (int(one) for term in field.split(",") for one in term.split("/")[1:]):
            if step > size:
                raise InvalidInput(
                    f"{brief(expression)} does not fire every {step} {unit}s: a step starts again "
                    f"after {size} of them. List the times, in several schedules if need be."
                )
    return cron


class Definition(NamedTuple):
    """When a schedule fires, and what it sends."""

    cron: Cron
    draft: Prepared
    overlap: str


def define(name: str, cron: str, tz: str, draft: Prepared, overlap: str) -> Definition:
    """With "wait" the messages form a group, so each starts when the one before has ended."""
    check_name(name, "The schedule's name")
    if overlap not in get_args(Overlap):
        raise InvalidInput(f"overlap is 'allow', 'skip' or 'wait', not {brief(overlap)}.")
    if overlap == "wait" and draft.group_key is None:
        draft = replace(draft, group_key=f"schedule:{name}")
    return Definition(parse_cron(cron, tz), draft, overlap)


def with_tick(draft: Prepared, tick: int, tz: str) -> Prepared:
    added = tick_headers(to_moment(tick).astimezone(UTC if tz == "UTC" else ZoneInfo(tz)))
    return replace(draft, headers=write_json(read_json(draft.headers or "{}") | added))


def tick_in(headers: Mapping[str, Any]) -> datetime | None:
    if (text := headers.get(_TICK_HEADER)) is None:
        return None
    tick, zone = datetime.fromisoformat(text), headers.get(_ZONE_HEADER)
    return tick.astimezone(ZoneInfo(zone)) if zone else tick


def tick_headers(tick: datetime) -> dict[str, str]:
    moment_to_micros(tick, "tick")  # Refuses one without a zone.
    zone = {_ZONE_HEADER: tick.tzinfo.key} if isinstance(tick.tzinfo, ZoneInfo) else {}
    return {_TICK_HEADER: tick.isoformat(), **zone}
