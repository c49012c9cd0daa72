"""Durations and moments. Below the public API both are whole microseconds."""

from datetime import UTC, datetime, timedelta

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief

Duration = float | timedelta

SECOND = 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LONGEST_SECONDS = 100 * 365 * 86_400
_LATEST = datetime(9999, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_seconds(duration: object, what: str, *, positive: bool = False) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidInput(f"{what} must be seconds or a timedelta, not {brief(duration)}.")
    if not 0 <= seconds <= LONGEST_SECONDS or (positive and seconds == 0):
        low = "more than 0" if positive else "at least 0"
        raise InvalidInput(
            f"{what} must be {low} seconds and at most 100 years, not {brief(seconds)}."
        )
    return float(seconds)


def to_micros(duration: object, what: str, *, positive: bool = False) -> int:
    return round(to_seconds(duration, what, positive=positive) * SECOND)


def moment_to_micros(moment: object, what: str) -> int:
    if not isinstance(moment, datetime):
        raise InvalidInput(f"{what} must be a datetime, not {brief(moment)}.")
    if moment.utcoffset() is None:
        raise InvalidInput(f"{what} has no time zone. Give it one, such as datetime.UTC.")
    if not EPOCH <= moment < _LATEST:
        raise InvalidInput(f"{what} must lie in the years 1970 to 9998, not {moment.year}.")
    return (moment - EPOCH) // _MICROSECOND


def to_moment(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)


def to_optional_moment(micros: int | None) -> datetime | None:
    return None if micros is None else to_moment(micros)
