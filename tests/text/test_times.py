from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, strategies as st

from rowq.model.errors import InvalidInput
from rowq.text.times import parse_duration, parse_moment

NOW = datetime(2024, 1, 31, 9, 30, tzinfo=UTC)
MIDNIGHT = datetime(2024, 1, 31, tzinfo=UTC)


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (0.25, ["250ms", ".25", "0,25 s", "PT0.25S"]),
        (90, ["90", " 90 Seconds ", "1m30s", "1.5 min", "0:01:30"]),
        (5400, ["1h30m", "1.5h", "1 hour and 30 minutes", "PT1H30M", "01:30:00"]),
        (172_800, ["2 days", "2d", "P2D", "P1DT24H", "2 days, 0:00:00"]),
    ],
)
def test_usual_spellings_of_a_duration_agree(seconds, spellings):
    assert [parse_duration(text) for text in spellings] == [seconds] * len(spellings)


@pytest.mark.parametrize(
    "text", ["", "-5", "nan", "1:30", "1h30", "1,500s", "P1M", "P", "2 months", "9999w", "1" * 999]
)
def test_unclear_or_impossible_duration_is_refused_by_the_name_given(text):
    with pytest.raises(InvalidInput, match=r"^--delay"):
        parse_duration(text, "--delay")


@given(st.timedeltas(timedelta(0), timedelta(days=9999)))
def test_printed_timedelta_reads_back(duration):
    assert parse_duration(str(duration)) == pytest.approx(duration.total_seconds(), abs=1e-6)


@pytest.mark.parametrize(
    ("moment", "spellings"),
    [
        (NOW, ["now", "2024-01-31t09:30z", "2024/1/31 9:30", "2024-01-31 10:30:00 +0100"]),
        (NOW, ["2024-01-31 09:30 UTC", "2024-01-31 10:30 Europe/Berlin", "31 Jan 2024 09:30"]),
        (NOW, ["2024-01-31 9.30", "2024.01.31 09.30.00", "today 9.30 am", "31 Jan 2024 9.30 UTC"]),
        (NOW, ["2024-01-31T04:30-05:00", "2024-01-31 04:30:00-05", "2024-01-31 04:30 -05:00"]),
        (MIDNIGHT, ["2024-01-31", "20240131", "today", "January 31, 2024"]),
        (NOW - timedelta(hours=2), ["2h ago", "2 hours ago", "-2h", "now-2h"]),
        (NOW + timedelta(minutes=5), ["in 5m", "+5m", "now + 5 min"]),
    ],
)
def test_usual_spellings_of_a_moment_agree_and_no_zone_means_utc(moment, spellings):
    assert [parse_moment(text, now=NOW) for text in spellings] == [moment] * len(spellings)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2024", "day or the month"),
        ("1.2.24", "day or the month"),
        ("2024-02-30", "cannot be read"),
        ("2h", "2h ago"),
        *[(f"2024-01-31 {clock}", "cannot be read") for clock in ("14.5", "14,30", "14:30.5")],
        *[(f"today {span}", "span of time") for span in ("10:00-11:00", "9:00-10", "10-11")],
        ("2024-01-31 10:00:00-11:00:00", "cannot be read"),
        ("2024-01-31T10:00-17:00", "cannot be read"),
        ("1701011200", "cannot be read"),
        ("2024-01-31 09:30 EST", "cannot be read"),
        ("2024-01-31 09:30 Mars/Olympus", "unknown time zone"),
        ("2024-10-27 02:30 Europe/Berlin", "clocks change"),
        ("0001-01-01T00:00+01:00", "1970"),
    ],
)
def test_unclear_or_impossible_moment_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_moment(text)


@given(st.datetimes(datetime(1971, 1, 1), datetime(9990, 1, 1)), st.integers(-720, 840))
def test_iso_moment_reads_back_in_any_offset(wall_time, minutes):
    moment = wall_time.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    assert parse_moment(moment.isoformat()) == parse_moment(str(moment)) == moment


@given(st.text("0123456789 -+:.,/TZPhmsdinago") | st.text())
def test_any_text_gives_a_moment_in_utc_or_a_printable_refusal(text):
    try:
        assert parse_moment(text).tzinfo == UTC
    except InvalidInput as error:
        assert str(error).isprintable()


def test_a_time_that_names_no_zone_is_read_in_the_one_given():
    zone, now = ZoneInfo("Pacific/Auckland"), datetime(2040, 1, 31, 20, tzinfo=UTC)  # 1 Feb there.
    for text, moment in {
        "tomorrow": datetime(2040, 2, 2, tzinfo=zone),
        "Tomorrow at 9:30 pm": datetime(2040, 2, 2, 21, 30, tzinfo=zone),
        "today 9:30": datetime(2040, 2, 1, 9, 30, tzinfo=zone),
        "2040-06-01 08:00": datetime(2040, 6, 1, 8, tzinfo=zone),
        "2040-06-01 08:00Z": datetime(2040, 6, 1, 8, tzinfo=UTC),
        "in 2h": datetime(2040, 1, 31, 22, tzinfo=UTC),
    }.items():
        assert parse_moment(text, now=now, zone=zone) == moment, text
    for skipped_or_repeated in ("2024-09-29 02:30", "2024-04-07 02:30"):
        with pytest.raises(InvalidInput, match="clocks change"):
            parse_moment(skipped_or_repeated, zone=zone)


def test_a_time_of_day_or_a_weekday_that_lies_ahead_is_the_next_such():
    for text, expected in {  # It is Wednesday, and 10:30 in Paris.
        "17:00": "01-31 17:00",
        "at 5 PM": "01-31 17:00",
        "10.15": "02-01 10:15",
        "monday": "02-05 00:00",
        "Fri at 9:00": "02-02 09:00",
        "wednesday 11:00": "01-31 11:00",
        "next wednesday 11:00": "02-07 11:00",
        "wednesday": "02-07 00:00",
        "now": "01-31 10:30",
    }.items():
        moment = parse_moment(text, now=NOW, zone=(paris := ZoneInfo("Europe/Paris")), ahead=True)
        assert f"{moment.astimezone(paris):%m-%d %H:%M}" == expected, text
    for text, ahead in (("17:00", False), ("25:00", True), ("someday", True), ("17", True)):
        with pytest.raises(InvalidInput):
            parse_moment(text, now=NOW, ahead=ahead)
