"""Commands for the settings, limits, pauses and subscriptions of queues, and for their tenants."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

import rowq
from rowq.cli import options, output
from rowq.cli.options import JSON, QUEUE, WHERE, Given, OptionGroup, command, connect, flag, option
from rowq.cli.output import WrongUsage, remark, report_each, say, span, wants_json
from rowq.model.errors import InvalidInput, NotFound
from rowq.model.people import no_such
from rowq.model.settings import PUBLIC_FIELDS, check_overrides
from rowq.text.times import parse_duration
from rowq.text.where import field_text, parse_value, untyped

_TENANTS_SHOWN = 50


def _limit(flag: str, metavar: str, help: str, parse: Callable[[str], Any]) -> click.Option:
    """An option for which the word none gives None."""

    def parse_or_none(text: str) -> Any:
        return None if text.lower() in ("none", "forever", "unlimited") else parse(text)

    return option(flag, metavar, help, type=parse_or_none)


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise InvalidInput(f"It takes a whole number or none, not {text!r}.")
    return int(text)


def _rate(text: str) -> "rowq.Rate":
    if not (found := re.fullmatch(r"([0-9]{1,18})\s*(?:/|per )\s*(.+)", text.strip())):
        raise InvalidInput(f"It takes a count and a duration, as in 100/1m or 5/s, not {text!r}.")
    per = f"1{found[2]}" if found[2].isalpha() else found[2]
    return rowq.Rate(int(found[1]), parse_duration(per))


def _rate_text(rate: "rowq.Rate | None") -> str | None:
    return None if rate is None else f"{rate.limit}/{span(rate.per)}"


def _outcomes(texts: list[str]) -> dict[str, Any]:
    parts = (text.partition("=") for text in texts if text)
    return {name: parse_value(value, "The value") if sign else name for name, sign, value in parts}


def _stages(texts: list[str]) -> list[str]:
    return list(filter(None, texts))


_IN_ADVANCE = flag("--in-advance", "Pause it although it does not exist yet.")
_LIMITS = OptionGroup(
    "changes",
    "Limits",
    _limit("--max-running", "N", "At once, over all workers; or none.", _count),
    _limit("--rate", "N/DURATION", "Starts, as in 100/1m; or none.", _rate),
)
_SETTINGS = OptionGroup(
    "changes",
    "Settings",
    options.integer("--max-attempts", "Before a message goes dead."),
    options.integer("--max-crashes", "Workers lost before it goes dead."),
    _limit("--tenant-max-running", "N", "For each tenant; or none.", _count),
    _limit("--tenant-rate", "N/DURATION", "For each tenant; or none.", _rate),
    option("--limit", "NAME", "Share this limit; see `rowq limits`."),
    flag("--no-limit", "Stop sharing a limit."),
    option("--dead-letter", "QUEUE", "Receives what would go dead."),
    flag("--no-dead-letter", "Let messages go dead here again."),
    options.switch("--history", "Keep done messages."),
    _limit("--retention", "DURATION", "For how long; or forever.", parse_duration),
    options.duration("--dedupe-window", "How long a key outlives its message."),
    _limit(
        "--max-age", "DURATION", "Delete live messages older than this; or none.", parse_duration
    ),
    options.repeated(
        "--tag", "NAME=TEXT", "No text removes it. Repeatable.", options.pairs, name="tags"
    ),
    options.repeated(
        "--outcome",
        "NAME[=VALUE]",
        "How people finish. Repeatable; or ''.",
        _outcomes,
        name="outcomes",
    ),
    options.repeated(
        "--stage", "QUEUE", "Where people move cases. Repeatable; or ''.", _stages, name="stages"
    ),
    options.switch("--second-person", "Bar a case's earlier holders."),
)


@command(QUEUE, _SETTINGS, _LIMITS, JSON)
def configure(queue: str, changes: Given) -> None:
    """Show a queue's settings, or change the named ones."""
    for name, spelling in (("dead_letter", "dead-letter"), ("limit", "limit")):
        if changes.pop(f"no_{name}", False):
            if name in changes:
                raise WrongUsage(f"Give --{spelling} or --no-{spelling}, not both.")
            changes[name] = None
    chosen = connect(creates=bool(changes)).queue(queue)
    if "tags" in changes:
        tags = chosen.settings().tags | changes["tags"]
        changes["tags"] = {name: text for name, text in tags.items() if text}
    settings = chosen.configure(**changes) if changes else chosen.settings()
    fields = {name: getattr(settings, name) for name in PUBLIC_FIELDS}
    if wants_json():
        output.say_json(fields)
        return
    fields |= {name: _rate_text(fields[name]) for name in ("rate", "tenant_rate")}
    fields |= {name: span(fields[name]) for name in ("dedupe_window", "max_age", "idle")}
    fields["retention"] = span(settings.retention) or "forever"
    if settings.idle is None:
        del fields["idle"]
    output.say_fields({name.replace("_", "-"): value for name, value in fields.items()})


@command(QUEUE, _IN_ADVANCE)
def pause(queue: str, in_advance: bool) -> None:
    """Stop claims; sends go on, and running messages finish."""
    connect().queue(queue).pause(in_advance=in_advance)
    say(f"Paused {queue}.")


@command(
    options.argument("name", "The one to show, make or change.", required=False), _LIMITS, JSON
)
def limits(name: str | None, changes: Given) -> None:
    """List the limits that queues share, or set one. `rowq configure --limit` adds a queue."""
    if name is not None:
        chosen = connect().limit(name)
        found = [chosen.configure(**changes) if changes else chosen.settings()]
    elif changes:
        raise WrongUsage("Name the limit to change.")
    else:
        found = connect().limits()
    report_each(
        found,
        ("limit", "max-running", "rate", "queues"),
        lambda one: (one.name, one.max_running, _rate_text(one.rate), ", ".join(one.queues)),
        "There is no shared limit. Make one with `rowq limits NAME --rate 100/1m`.",
    )


@command(
    QUEUE,
    options.argument("tenant", "The one to show or change.", required=False),
    flag("--pause", "Stop its claims until --resume."),
    options.duration("--pause-for", "Stop its claims for at least this long."),
    _IN_ADVANCE,
    flag("--resume", "End its pause."),
    options.bounded(
        "--limit", f"List at most this many; else {_TENANTS_SHOWN}, or all with --json."
    ),
    _LIMITS,
    JSON,
)
def tenants(
    queue: str,
    tenant: str | None,
    pause: bool,
    pause_for: float | None,
    in_advance: bool,
    resume: bool,
    limit: int | None,
    changes: Given,
) -> None:
    """List tenants, the largest first, or pause or limit one.

    A tenant's own limit overrides the queue's --tenant-max-running or --tenant-rate, and the word
    none restores the queue's.
    """
    pauses = pause or pause_for is not None
    if pause + (pause_for is not None) + resume > 1:
        raise WrongUsage("Give only one of --pause, --pause-for and --resume.")
    if tenant is None and (changes or pauses or resume):
        raise WrongUsage(
            "Name the tenant to change. To limit each tenant, use `rowq configure` with "
            "--tenant-max-running or --tenant-rate."
        )
    broker, most = connect(), limit or (None if wants_json() else _TENANTS_SHOWN)
    if tenant is None:
        found = broker.queue(queue).tenants(most and most + 1)
    else:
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
        found = [chosen.stats()]
    header = ("tenant", "live", "ready", "running", "oldest", "max-running", "rate", "paused")
    none = f"{queue} has no live message, and no tenant with a limit or a pause."
    report_each(found[:most], header, _tenant_row, none)
    if most and len(found) > most:
        remark("There are more. Raise --limit to see them.")


def _check_tenant(broker: "rowq.Broker", queue: str, tenant: str) -> None:
    chosen = broker.queue(queue)
    known = {one.tenant for one in chosen.tenants() if one.tenant is not None}
    if tenant not in known and not chosen.find("finished", tenant=tenant).count(1):
        known.update(filter(None, chosen.find("finished").count_by("tenant")))
        raise NotFound(options.absence_of_queue(broker, queue) or no_such("tenant", tenant, known))


def _tenant_row(one: "rowq.TenantStats") -> Sequence[object]:
    paused = one.paused if one.paused_until is None else f"until {output.cell(one.paused_until)}"
    counts = (one.live, one.ready, one.running, span(one.oldest_ready_age))
    return (one.tenant, *counts, one.max_running, _rate_text(one.rate), paused)


@command(options.argument("topic"), QUEUE, WHERE)
def subscribe(topic: str, queue: str, where: Given | None) -> None:
    """Have a queue receive what is published to a topic."""
    connect(creates=True).topic(topic).subscribe(queue, untyped(where or {}))
    say(f"Subscribed {queue} to {topic}.")


@command(options.argument("topic"), QUEUE)
def unsubscribe(topic: str, queue: str) -> None:
    """End a subscription."""
    if not connect().topic(topic).unsubscribe(queue):
        raise NotFound(f"{queue} is not subscribed to {topic}. See `rowq topics`.")
    say(f"Unsubscribed {queue} from {topic}.")


@command(options.argument("topic", required=False), JSON)
def topics(topic: str | None) -> None:
    """List topics and their subscriptions."""
    broker, found = connect(), []
    for chosen in broker.topics() if topic is None else [broker.topic(topic)]:
        for one in chosen.subscriptions():
            where = {field_text(field): test for field, test in (one.where or {}).items()}
            found.append({"topic": one.topic, "queue": one.queue, "where": where or None})
    report_each(found, ("topic", "queue", "where"), lambda one: list(one.values()))
