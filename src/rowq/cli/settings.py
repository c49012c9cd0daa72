"""Commands for the settings, limits and pauses of a queue and of its tenants."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rowq
from rowq.cli.options import (
    Json,
    QueueName,
    Url,
    absence_of_queue,
    connected,
    count_option,
    duration_option,
    flag,
    option,
    pairs_of,
)
from rowq.cli.output import WrongUsage, cell, remark, say, say_fields, say_json, say_table, span
from rowq.model.errors import NotFound
from rowq.text.where import parse_value

if TYPE_CHECKING:
    from rowq import Broker, Rate, Settings, TenantStats

MaxRunning = Annotated[
    str | None, option("--max-running", metavar="N", help="At once, over all workers; or none.")
]
RateText = Annotated[
    str | None, option("--rate", metavar="N/DURATION", help="Starts, as in 100/1m; or none.")
]

InAdvance = Annotated[bool, flag("--in-advance", "Pause it although it does not exist yet.")]

_NO_LIMIT = ("none", "forever", "unlimited")


def configure(
    queue: QueueName,
    max_attempts: Annotated[
        int | None, option("--max-attempts", metavar="N", help="Before a message goes dead.")
    ] = None,
    max_crashes: Annotated[
        int | None, option("--max-crashes", metavar="N", help="Workers lost before it goes dead.")
    ] = None,
    max_running: MaxRunning = None,
    rate: RateText = None,
    tenant_max_running: Annotated[
        str | None, option("--tenant-max-running", metavar="N", help="For each tenant; or none.")
    ] = None,
    tenant_rate: Annotated[
        str | None, option("--tenant-rate", metavar="N/DURATION", help="For each tenant; or none.")
    ] = None,
    limit: Annotated[
        str | None, option("--limit", metavar="NAME", help="Share this limit; see `rowq limits`.")
    ] = None,
    no_limit: Annotated[bool, flag("--no-limit", "Stop sharing a limit.")] = False,
    dead_letter: Annotated[
        str | None, option("--dead-letter", metavar="QUEUE", help="Receives what would go dead.")
    ] = None,
    no_dead_letter: Annotated[
        bool, flag("--no-dead-letter", "Let messages go dead here again.")
    ] = False,
    history: Annotated[
        bool | None, typer.Option("--history/--no-history", help="Keep done messages.")
    ] = None,
    retention: Annotated[
        str | None, option("--retention", metavar="DURATION", help="For how long; or forever.")
    ] = None,
    dedupe_window: Annotated[
        float | None, duration_option("--dedupe-window", "How long a key outlives its message.")
    ] = None,
    max_age: Annotated[
        str | None,
        option(
            "--max-age", metavar="DURATION", help="Delete live messages older than this; or none."
        ),
    ] = None,
    tag: Annotated[
        list[str] | None,
        option("--tag", metavar="NAME=TEXT", help="No text removes it. Repeatable."),
    ] = None,
    outcome: Annotated[
        list[str] | None,
        option("--outcome", metavar="NAME[=VALUE]", help="How people finish. Repeatable; or ''."),
    ] = None,
    stage: Annotated[
        list[str] | None,
        option("--stage", metavar="QUEUE", help="Where people move cases. Repeatable; or ''."),
    ] = None,
    second_person: Annotated[
        bool | None,
        typer.Option("--second-person/--no-second-person", help="Bar a case's earlier holders."),
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show a queue's settings, or change the named ones."""
    from rowq.text.times import parse_duration

    if dead_letter is not None and no_dead_letter:
        raise WrongUsage("Give --dead-letter or --no-dead-letter, not both.")
    if limit is not None and no_limit:
        raise WrongUsage("Give --limit or --no-limit, not both.")
    given = {
        "limit": limit,
        "max_attempts": max_attempts,
        "max_crashes": max_crashes,
        "dead_letter": dead_letter,
        "history": history,
        "second_person": second_person,
        "dedupe_window": dedupe_window,
    }
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if no_limit:
        changes["limit"] = None
    if no_dead_letter:
        changes["dead_letter"] = None
    changes |= limit_changes(
        {
            "max_running": (max_running, parse_count),
            "rate": (rate, parse_rate),
            "tenant_max_running": (tenant_max_running, parse_count),
            "tenant_rate": (tenant_rate, parse_rate),
            "retention": (retention, parse_duration),
            "max_age": (max_age, parse_duration),
        }
    )
    if outcome:
        changes["outcomes"] = dict(map(_parse_outcome, filter(None, outcome)))
    if stage:
        changes["stages"] = list(filter(None, stage))
    with connected(url, creates=bool(changes or tag)) as broker:
        chosen = broker.queue(queue)
        if tag:
            tags = chosen.settings().tags | pairs_of(tag, "--tag")
            changes["tags"] = {name: text for name, text in tags.items() if text}
        _say_settings(chosen.configure(**changes) if changes else chosen.settings(), as_json)


def pause(queue: QueueName, in_advance: InAdvance = False, url: Url = None) -> None:
    """Stop claims; sends go on, and running messages finish."""
    with connected(url) as broker:
        broker.queue(queue).pause(in_advance=in_advance)
    say(f"Paused {queue}.")


def limits(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="The one to show, make or change.")
    ] = None,
    max_running: MaxRunning = None,
    rate: RateText = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List the limits that queues share, or set one. `rowq configure --limit` adds a queue."""
    changes = limit_changes({"max_running": (max_running, parse_count), "rate": (rate, parse_rate)})
    if changes and name is None:
        raise WrongUsage("Name the limit to change.")
    with connected(url) as broker:
        if name is None:
            found = broker.limits()
        else:
            chosen = broker.limit(name)
            found = [chosen.configure(**changes) if changes else chosen.settings()]
    if not found:
        remark("There is no shared limit. Make one with `rowq limits NAME --rate 100/1m`.")
    elif as_json:
        for one in found:
            say_json(one)
    else:
        rows = [(o.name, o.max_running, rate_text(o.rate), ", ".join(o.queues)) for o in found]
        say_table(("limit", "max-running", "rate", "queues"), rows)


def _parse_outcome(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    return name, parse_value(value, "The outcome's value") if equals else name


def _say_settings(settings: "Settings", as_json: bool) -> None:
    from rowq.model.settings import PUBLIC_FIELDS

    fields = {name: getattr(settings, name) for name in PUBLIC_FIELDS}
    if as_json:
        say_json(fields)
        return
    retention = settings.retention
    fields["rate"] = rate_text(settings.rate)
    fields["tenant_rate"] = rate_text(settings.tenant_rate)
    fields["retention"] = "forever" if retention is None else span(retention)
    fields["dedupe_window"] = span(settings.dedupe_window)
    fields["max_age"] = settings.max_age and span(settings.max_age)
    if (idle := fields.pop("idle")) is not None:
        fields["idle"] = span(idle)
    say_fields({name.replace("_", "-"): value for name, value in fields.items()})


_SHOWN = 50
_HEADER = ("tenant", "live", "ready", "running", "oldest", "max-running", "rate", "paused")


def tenants(
    queue: QueueName,
    tenant: Annotated[
        str | None, typer.Argument(metavar="TENANT", help="The one to show or change.")
    ] = None,
    pause: Annotated[bool, flag("--pause", "Stop its claims until --resume.")] = False,
    pause_for: Annotated[
        float | None, duration_option("--pause-for", "Stop its claims for at least this long.")
    ] = None,
    in_advance: InAdvance = False,
    resume: Annotated[bool, flag("--resume", "End its pause.")] = False,
    max_running: MaxRunning = None,
    rate: RateText = None,
    limit: Annotated[
        int | None,
        count_option("--limit", f"List at most this many; else {_SHOWN}, or all with --json."),
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List tenants, the largest first, or pause or limit one.

    A tenant's own limit overrides the queue's --tenant-max-running or --tenant-rate, and the word
    none restores the queue's.
    """
    from rowq.model.tenants import check_overrides

    changes = limit_changes({"max_running": (max_running, parse_count), "rate": (rate, parse_rate)})
    pauses = pause or pause_for is not None
    if pause + (pause_for is not None) + resume > 1:
        raise WrongUsage("Give only one of --pause, --pause-for and --resume.")
    if tenant is None:
        if changes or pauses or resume:
            raise WrongUsage(
                "Name the tenant to change. To limit each tenant, use `rowq configure` with "
                "--tenant-max-running or --tenant-rate."
            )
        return _list(queue, limit or (None if as_json else _SHOWN), url, as_json)
    with connected(url) as broker:
        chosen = broker.queue(queue).tenant(tenant)
        check_overrides(changes)  # So that a bad limit pauses nothing.
        if pauses:
            chosen.pause(pause_for, in_advance=in_advance)
        if resume and not chosen.stats().paused:
            _check_tenant(broker, queue, tenant)
        if changes:
            chosen.configure(**changes)
        if resume:
            chosen.resume()
        return _say([chosen.stats()], as_json)


def _check_tenant(broker: "Broker", queue: str, tenant: str) -> None:
    from rowq.model.people import no_such

    chosen = broker.queue(queue)
    known = {one.tenant for one in chosen.tenants() if one.tenant is not None}
    if tenant not in known and not chosen.find("finished", tenant=tenant).count(1):
        known.update(filter(None, chosen.find("finished").count_by("tenant")))
        raise NotFound(absence_of_queue(broker, queue) or no_such("tenant", tenant, known))


def _list(queue: str, limit: int | None, url: str | None, as_json: bool) -> None:
    with connected(url) as broker:
        found = broker.queue(queue).tenants(limit and limit + 1)
    if not found:
        return remark(f"{queue} has no live message, and no tenant with a limit or a pause.")
    _say(found[:limit], as_json)
    if limit is not None and len(found) > limit:
        remark("There are more. Raise --limit to see them.")
    return None


def _say(found: Sequence["TenantStats"], as_json: bool) -> None:
    if as_json:
        for one in found:
            say_json(one)
    else:
        say_table(_HEADER, map(_row, found))


def _row(one: "TenantStats") -> Sequence[object]:
    oldest = None if one.oldest_ready_age is None else span(one.oldest_ready_age)
    paused = one.paused if one.paused_until is None else f"until {cell(one.paused_until)}"
    counts = (one.live, one.ready, one.running)
    return (one.tenant, *counts, oldest, one.max_running, rate_text(one.rate), paused)


# Takes an option's text and its flag.
Parser = Callable[[str, str], Any]


def limit_changes(given: Mapping[str, tuple[str | None, Parser]]) -> dict[str, Any]:
    """The settings whose options were given. The word none becomes None."""
    return {
        name: None if text.lower() in _NO_LIMIT else parse(text, f"--{name.replace('_', '-')}")
        for name, (text, parse) in given.items()
        if text is not None
    }


def parse_count(text: str, flag: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise WrongUsage(f"{flag} takes a whole number or none, not {text!r}.")
    return int(text)


def parse_rate(text: str, flag: str) -> "Rate":
    from rowq.text.times import parse_duration

    if not (found := re.fullmatch(r"([0-9]{1,18})\s*(?:/|per )\s*(.+)", text.strip())):
        raise WrongUsage(f"{flag} takes a count and a duration, as in 100/1m or 5/s, not {text!r}.")
    per = f"1{found[2]}" if found[2].isalpha() else found[2]
    return rowq.Rate(int(found[1]), parse_duration(per, flag))


def rate_text(rate: "Rate | None") -> str | None:
    return None if rate is None else f"{rate.limit}/{span(rate.per)}"
