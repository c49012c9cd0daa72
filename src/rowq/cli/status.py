"""What queues, workers and schedules are doing."""

import sys
import time
from collections.abc import Sequence
from operator import attrgetter

import rowq
from rowq.cli.options import JSON, argument, command, connect, duration, flag, option
from rowq.cli.output import WrongUsage, remark, report, report_each, say, span, wants_json
from rowq.model.errors import DatabaseUnavailable, InvalidInput, NotFound, SchemaError

_COUNTS = ("ready", "running", "scheduled", "retrying", "blocked", "held", "assigned", "dead")
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


@command(
    argument("queue", "Else all.", required=False),
    flag("--watch", "Keep refreshing, until Ctrl-C."),
    duration("--interval", "Between refreshes.", default="2s"),
    JSON,
)
def stats(queue: str | None, watch: bool, interval: float) -> None:
    """Count each queue's messages by state."""
    if not interval:
        raise WrongUsage("--interval must be more than zero.")
    broker = connect()
    _say_stats(broker, queue, redraw=watch)
    while watch:
        time.sleep(interval)
        try:
            _say_stats(broker, queue, redraw=True)
        except DatabaseUnavailable as error:
            remark(f"Will try again: {error}")


def _say_stats(broker: "rowq.Broker", queue: str | None, *, redraw: bool) -> None:
    found = [] if queue is None else [broker.queue(queue).stats()]
    for one in broker.queues() if queue is None else ():
        try:
            found.append(one.stats())
        except (InvalidInput, SchemaError) as error:  # An attached table may have been dropped.
            remark(f"Left out {one.name}: {error}")
    if redraw and sys.stdout.isatty() and not wants_json():
        sys.stdout.write(_CLEAR_SCREEN)
    report_each(
        found,
        ("queue", *_COUNTS, "oldest", "paused"),
        lambda one: (one.queue, *attrgetter(*_COUNTS)(one), span(one.oldest_ready_age), one.paused),
    )


@command(JSON)
def workers() -> None:
    """List the workers that are running."""
    columns = ("name", "queues", "concurrency", "running", "started_at", "seen_at")
    _say_records(connect().workers(), columns, "No worker is running.")


@command(
    argument("name", "Else all.", required=False),
    option("--tenant", "NAME", "Only its own."),
    flag("--pause", "Send nothing until it is resumed."),
    flag("--resume", "Go on from its next tick."),
    flag("--run-now", "Send its message now."),
    flag("--delete", "Delete a saved schedule."),
    JSON,
)
def schedules(
    name: str | None, tenant: str | None, pause: bool, resume: bool, run_now: bool, delete: bool
) -> None:
    """List schedules, or pause, resume, run or delete one."""
    if sum((pause, resume, run_now, delete)) > (name is not None) or None not in (name, tenant):
        raise WrongUsage("Give a NAME with one of --pause, --resume, --run-now and --delete.")
    columns = ("name", "cron", "tz", "queue", "tenant", "paused", "fired_at", "next_at")
    broker = connect()
    if name is None:
        found = broker.schedules() if tenant is None else broker.schedules(tenant=tenant)
        _say_records(found, columns, "No schedule is saved, or run by a worker.")
    elif (schedule := broker.get_schedule(name)) is None:
        raise NotFound(f"There is no schedule named {name!r}. `rowq schedules` lists them.")
    elif run_now:
        ticket = schedule.run_now()
        done = "Sent message {}." if ticket.is_new else "Sent nothing: message {} is still live."
        report(done.format(ticket.id), {"id": ticket.id, "created": ticket.is_new})
    elif delete:
        schedule.delete()
        report(f"Deleted the schedule {name}.", {"deleted": name})
    else:
        if pause or resume:
            (schedule.pause if pause else schedule.resume)()
        _say_records([schedule], columns)


def _say_records(records: Sequence[object], columns: Sequence[str], none: str = "") -> None:
    header = [column.removesuffix("_at") for column in columns]
    report_each(records, header, attrgetter(*columns), none)


@command(
    duration("--older-than", "When a wait or a transaction counts as long.", default="5m"),
    flag("--strict", "Exit with 1 for a warning too."),
    JSON,
)
def doctor(older_than: float, strict: bool) -> None:
    """Look for trouble, and say what to do about it."""
    from rowq.client.doctor import examine

    findings = list(examine(connect(), older_than))
    for finding in findings:
        report(f"{finding.level:8} {finding.check:13} {finding.text}", finding)
        if finding.remedy and not wants_json():
            say(f"{'':22} {finding.remedy}")
    if any(one.level == "error" or (strict and one.level == "warning") for one in findings):
        raise SystemExit(1)
