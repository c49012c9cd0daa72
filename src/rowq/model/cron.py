"""Cron expressions in a time zone."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief, check_key, check_name
from rowq.model.time import SECOND, moment_to_micros, to_moment

TICK_HEADER = "rowq_tick"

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


def parse_cron(expression: str, tz: str) -> Cron:
    """For a schedule that is being declared. It spells out nicknames, and refuses a step that
    would not fire at the interval that it names."""
    text = check_key(expression, "The cron expression").strip()
    if text.startswith("@") and text.lower() not in _NICKNAMES:
        raise InvalidInput(f"{brief(text)} is not cron. The nicknames are {', '.join(_NICKNAMES)}.")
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
