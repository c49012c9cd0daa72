"""Durations and moments as people type them, in options and in the cells of files."""

import contextlib
import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.model.time import moment_to_micros, to_seconds

_LONGEST_TEXT = 100
_LARGEST_OFFSET = timedelta(hours=14)
_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
# A comma before exactly three digits could group thousands, so it is not taken for a fraction.
_NUMBER = r"(?:\d+(?:\.\d*|,(?!\d{3}(?!\d))\d+)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+)")
_PARTS = re.compile(rf"{_PART.pattern}(?:,? ?(?:and )?{_PART.pattern})*")
_ISO_DURATION = re.compile(rf"p(?:{_NUMBER}[wd])*(?:t(?:{_NUMBER}[hms])+)?")
_CLOCK = re.compile(r"(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")

_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NEAR_DAY = re.compile(rf"({'|'.join(_DAYS_FROM_TODAY)})(?:,? (?:at )?(.+))?", re.IGNORECASE)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAY_OR_CLOCK = re.compile(
    r"(?:(?:on |(?P<next>next ))?(?P<weekday>[a-z]{3,9})\.?,? ?)?"
    r"(?:(?:at )?(?P<clock>\d\d?(?:[:.]\d\d(?![./])| ?[ap]m\b).*))?",
    re.IGNORECASE,
)
_RELATIVE = re.compile(r"(?:in |(?:now ?)?\+ ?)(?P<ahead>.+)|(?:now ?)?- ?(?P<back>.+)")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T](\d\d?)(?=:))?(?!\d)")
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}\b")
_ZONE_NAME = re.compile(r"(.+?)[ \[](UTC|GMT|[A-Za-z]+/[\w/+-]+)\]?", re.IGNORECASE)
_PLAIN_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?)?"
)
_DOTTED_CLOCK = re.compile(r"(?<=[ T])\d\d?\.\d\d(?:\.\d\d)?(?![\d.])")
# Python would drop the fraction of an hour or a minute, and takes seconds in an offset.
_MISREAD = re.compile(r".{8,10}[ T](?:\d\d(?::?\d\d)?[.,]|[^-+]*[-+]\d\d:?\d\d:?\d)")
_RANGE = re.compile(r"(?<= )\d\d?(?::\d\d)?-\d\d?(?::\d\d)?$")
_MONTH_NAMES = (
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
)
_MONTHS = {"SEPT": 9} | {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
}
_WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
_DAY, _MONTH = r"(?P<day>\d\d?)(?:ST|ND|RD|TH|\.)?", r"(?P<month>[A-Z]{3,9})\.?"
_NAMED_MONTH_DATES = [
    re.compile(rf"{_WEEKDAY}{first}(?:,? |-){second}(?:,? |-)(?P<year>\d{{4}})(?!\d),?")
    for first, second in ((_DAY, _MONTH), (_MONTH, _DAY))
]
_TWELVE_HOURS = re.compile(r"(?<=[ T])(0?[1-9]|1[0-2])(:[\d:.]+)? ?([AP])M\b")


def parse_duration(text: str, what: str = "The duration") -> float:
    """Seconds, from 90, 5m, 1h30m, "2 days", 1.5h, 250ms, PT5M or 01:30:00."""
    seconds = _seconds(_tidy(text, what).lower())
    if seconds is None:
        raise InvalidInput(
            f"{what} cannot be read from {brief(text)}. Write seconds, or 5m, 1h30m, '2 days' or "
            "01:30:00; the units are ms, s, m, h, d and w."
        )
    return to_seconds(seconds, what)


def parse_moment(
    text: str,
    what: str = "The time",
    *,
    now: datetime | None = None,
    zone: tzinfo = UTC,
    ahead: bool = False,
) -> datetime:
    """A moment in UTC, from an ISO date or time, "now", "today 9:30", "2h ago" or "in 5m".

    A time that names no zone is in `zone`. That is UTC unless given, so that a command means the
    same on every machine. Where the moment lies `ahead`, "17:00" and "monday" mean the next such.
    """
    tidy = _tidy(text, what)
    if _YEAR_LAST.match(tidy):
        raise InvalidInput(
            f"{what} {brief(text)} could have the day or the month first. "
            "Put the year first, as in 2024-01-31."
        )
    now = now or datetime.now(UTC)
    if near := _NEAR_DAY.fullmatch(tidy):
        day = now.astimezone(zone).date() + timedelta(days=_DAYS_FROM_TODAY[near[1].lower()])
        tidy = f"{day} {near[2] or ''}"
    elif ahead:
        tidy = _with_next_date(tidy, now.astimezone(zone), what)
    moment = _relative(tidy.lower(), now, what) or parse_calendar_time(tidy, what)
    if moment is None:
        raise InvalidInput(
            f"{what} cannot be read from {brief(text)}. Write 2024-01-31, '2024-01-31 09:30' "
            f"({zone}), 2024-01-31T09:30+01:00, now, '2h ago' or 'in 5m'."
        )
    if moment.tzinfo is None:
        # A day begins once, even where the clocks change at midnight.
        is_day = moment.time() == time.min
        moment = moment.replace(tzinfo=zone) if is_day else _placed(moment, zone, what)
    moment_to_micros(moment, what)
    return moment.astimezone(UTC)


def _with_next_date(text: str, now: datetime, what: str) -> str:
    """For a time of day, a weekday, or both. Any other text comes back as it is."""
    if not (found := _WEEKDAY_OR_CLOCK.fullmatch(text)) or not text:
        return text
    name, clock = (found["weekday"] or "").lower(), found["clock"] or ""
    for days in range(bool(found["next"]), 8):
        day = now.date() + timedelta(days)
        if _WEEKDAYS[day.weekday()].startswith(name):
            moment = parse_calendar_time(dated := f"{day} {clock}", what)
            if moment and moment.replace(tzinfo=moment.tzinfo or now.tzinfo) > now:
                return dated
    return text


def parse_calendar_time(text: str, what: str) -> datetime | None:
    """A date that has its year first or its month by name, with any time of day and zone.

    The result has a zone only if the text states one. It is None if the text is no such date.
    """
    if _PLAIN_ISO.fullmatch(text):  # Nearly every cell of a large file, and quickly read.
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text)
    text = _tidy(text, what)
    zoned = _ZONE_NAME.fullmatch(text)
    local = _DOTTED_CLOCK.sub(lambda found: found[0].replace(".", ":"), zoned[1] if zoned else text)
    moment = _date_and_time(local)
    if moment and _RANGE.search(local):
        raise InvalidInput(
            f"{what} {brief(text)} could be a span of time, or a time with an offset. Give one "
            "time, and with an offset write its seconds, as in 10:00:00-05:00."
        )
    return _in_zone(moment, zoned[2], what) if moment and zoned and not moment.tzinfo else moment


def _tidy(text: str, what: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise InvalidInput(f"{what} is longer than {_LONGEST_TEXT} characters: {brief(text)}.")
    return " ".join(text.split())


def _seconds(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text.replace(",", "."))
    if clock := _CLOCK.fullmatch(text):
        parts = list(zip(clock.groups("0"), "dhms", strict=True))
    elif _PARTS.fullmatch(text) or _ISO_DURATION.fullmatch(text):
        parts = _PART.findall(text.replace("t", " ") if text[0] == "p" else text)
    else:
        return None
    if not parts or any(unit not in _UNITS for _, unit in parts):
        return None
    return round(sum(float(count.replace(",", ".")) * _UNITS[unit] for count, unit in parts), 6)


def _relative(text: str, now: datetime, what: str) -> datetime | None:
    if text == "now":
        return now
    found = _RELATIVE.fullmatch(f"-{text.removesuffix(' ago')}" if text.endswith(" ago") else text)
    if found is None:
        return None
    distance = timedelta(seconds=parse_duration(found["ahead"] or found["back"], what))
    return now + distance if found["ahead"] else now - distance


def _date_and_time(text: str) -> datetime | None:
    # Python would read a Unix time such as 1701011200 as a date in the year 1701.
    if text.isdigit() and len(text) != 8:
        return None
    text = _TWELVE_HOURS.sub(_as_24_hours, _with_month_as_number(text.upper()))
    if found := _YEAR_FIRST.match(text):
        hour = f"T{found[4]:0>2}" if found[4] else ""
        text = f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}{hour}{text[found.end() :]}"
        # Python takes any character after the date for the T, so +01:00 would be one o'clock.
        text = re.sub(r"^(.{10})(?=[-+Z])", r"\1T00:00", text)
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(re.sub(r" (?=[-+]\d)", "", text))
        if not _MISREAD.match(text) and abs(moment.utcoffset() or timedelta()) <= _LARGEST_OFFSET:
            return moment
    return None


def _with_month_as_number(text: str) -> str:
    for form in _NAMED_MONTH_DATES:
        if (found := form.match(text)) and found["month"] in _MONTHS:
            return f"{found['year']}-{_MONTHS[found['month']]}-{found['day']}{text[found.end() :]}"
    return text


def _as_24_hours(found: re.Match[str]) -> str:
    return f"{int(found[1]) % 12 + 12 * (found[3] == 'P')}{found[2] or ':00'}"


def _in_zone(moment: datetime, name: str, what: str) -> datetime:
    try:
        zone = ZoneInfo(name) if "/" in name else UTC
    except (LookupError, ValueError, OSError):
        raise InvalidInput(f"{what} names an unknown time zone, {brief(name)}.") from None
    return _placed(moment, zone, what)


def _placed(moment: datetime, zone: tzinfo, what: str) -> datetime:
    zoned = moment.replace(tzinfo=zone)
    if zoned.utcoffset() != zoned.replace(fold=1).utcoffset():
        raise InvalidInput(
            f"{what} falls where the clocks change in {zone}. Give an offset, such as +01:00."
        )
    return zoned
