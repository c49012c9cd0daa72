"""Cron expressions in a time zone."""

from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief, check_key, check_name
from rowq.model.time import moment_to_micros, to_moment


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
        ticks = (
            moment_to_micros(tick.astimezone(UTC), "A tick")
            for tick in CronSim(self.expression, start)
        )
        return next((tick for tick in ticks if tick > micros), None)
