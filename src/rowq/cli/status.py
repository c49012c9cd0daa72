"""What queues, workers and schedules are doing."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowq.cli.options import Json, Url, connected, duration_option, flag, option
from rowq.cli.output import WrongUsage, remark, report, say, say_json, say_table, span
from rowq.model.errors import DatabaseUnavailable, InvalidInput, NotFound, SchemaError

if TYPE_CHECKING:
    from rowq import Broker, Stats

_COUNTS = ("ready", "running", "scheduled", "retrying", "blocked", "held", "assigned", "dead")
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def stats(
    queue: Annotated[str | None, typer.Argument(metavar="QUEUE", help="Else all.")] = None,
    watch: Annotated[bool, flag("--watch", "Keep refreshing, until Ctrl-C.")] = False,
    interval: Annotated[float, duration_option("--interval", "Between refreshes.")] = 2,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Count each queue's messages by state."""
    if not interval:
        raise WrongUsage("--interval must be more than zero.")
    with connected(url) as broker:
        _say_stats(_read_stats(broker, queue), as_json, redraw=watch)
        while watch:
            time.sleep(interval)
            try:
                _say_stats(_read_stats(broker, queue), as_json, redraw=True)
            except DatabaseUnavailable as error:
                remark(f"Will try again: {error}")


def workers(url: Url = None, as_json: Json = False) -> None:
    """List the workers that are running."""
    with connected(url) as broker:
        columns = ("name", "queues", "concurrency", "running", "started_at", "seen_at")
        _say_records(broker.workers(), columns, as_json, "No worker is running.")


def schedules(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Else all.")] = None,
    tenant: Annotated[str | None, option("--tenant", metavar="NAME", help="Only its own.")] = None,
    pause: Annotated[bool, flag("--pause", "Send nothing until it is resumed.")] = False,
    resume: Annotated[bool, flag("--resume", "Go on from its next tick.")] = False,
    run_now: Annotated[bool, flag("--run-now", "Send its message now.")] = False,
    delete: Annotated[bool, flag("--delete", "Delete a saved schedule.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List schedules, or pause, resume, run or delete one."""
    if sum((pause, resume, run_now, delete)) > (name is not None) or None not in (name, tenant):
        raise WrongUsage("Give a NAME with one of --pause, --resume, --run-now and --delete.")
    columns = ("name", "cron", "tz", "queue", "tenant", "paused", "fired_at", "next_at")
    with connected(url) as broker:
        if name is None:
            found = broker.schedules() if tenant is None else broker.schedules(tenant=tenant)
            _say_records(found, columns, as_json, "No schedule is saved, or run by a worker.")
        elif (schedule := broker.get_schedule(name)) is None:
            raise NotFound(f"There is no schedule named {name!r}. `rowq schedules` lists them.")
        elif run_now:
            ticket = schedule.run_now()
            done = (
                "Sent message {}." if ticket.is_new else "Sent nothing: message {} is still live."
            )
            report(done.format(ticket.id), {"id": ticket.id, "created": ticket.is_new}, as_json)
        elif delete:
            schedule.delete()
            report(f"Deleted the schedule {name}.", {"deleted": name}, as_json)
        else:
            if pause or resume:
                (schedule.pause if pause else schedule.resume)()
            _say_records([schedule], columns, as_json, "")


def doctor(
    patience: Annotated[
        float, duration_option("--older-than", "When a wait or a transaction counts as long.")
    ] = 300,
    strict: Annotated[bool, flag("--strict", "Exit with 1 for a warning too.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Look for trouble, and say what to do about it."""
    from rowq.client.doctor import examine

    with connected(url) as broker:
        findings = list(examine(broker, patience))
    for finding in findings:
        if as_json:
            say_json(finding)
            continue
        say(f"{finding.level:8} {finding.check:13} {finding.text}")
        if finding.remedy:
            say(f"{'':22} {finding.remedy}")
    if any(one.level == "error" or (strict and one.level == "warning") for one in findings):
        raise typer.Exit(1)


def _read_stats(broker: "Broker", queue: str | None) -> list["Stats"]:
    if queue is not None:
        return [broker.queue(queue).stats()]
    found = []
    for one in broker.queues():
        try:
            found.append(one.stats())
        except (InvalidInput, SchemaError) as error:  # An attached table may have been dropped.
            remark(f"Left out {one.name}: {error}")
    return found


def _say_stats(found: list["Stats"], as_json: bool, *, redraw: bool) -> None:
    if as_json:
        for one in found:
            say_json(one)
        return
    if redraw and sys.stdout.isatty():
        sys.stdout.write(_CLEAR_SCREEN)
    rows = [
        (
            one.queue,
            *(getattr(one, state) for state in _COUNTS),
            None if one.oldest_ready_age is None else span(one.oldest_ready_age),
            one.paused,
        )
        for one in found
    ]
    say_table(("queue", *_COUNTS, "oldest", "paused"), rows)


def _say_records(records: Sequence[Any], columns: Sequence[str], as_json: bool, none: str) -> None:
    if as_json:
        for record in records:
            say_json(record)
    elif records:
        rows = [[getattr(record, column) for column in columns] for record in records]
        say_table([column.removesuffix("_at") for column in columns], rows)
    else:
        remark(none)
