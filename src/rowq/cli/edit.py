"""Commands that change messages: those that match a search, a person's own, or a tenant's."""

import getpass
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import click

import rowq
from rowq.cli import options, output
from rowq.cli.options import JSON, QUEUE, Given, absence_of_queue, command, connect, flag, option
from rowq.cli.output import WrongUsage, plural, remark, report, say, wants_json
from rowq.cli.read import FILTERS, KIND, TENANT, say_message, select
from rowq.cli.send import json_argument
from rowq.model.errors import NotFound
from rowq.model.message import row_of
from rowq.model.people import fate, similar_name
from rowq.text.where import parse_value, read_id, split_assignment

_DESTRUCTIVE = ("cancel", "delete", "patch")
_DEFAULT_STATES = {"requeue": "dead", "resume": "held", "unassign": "assigned"}
_IDS_AT_ONCE = 500

_YES = flag("--yes", "Do not ask first.")
_DRY_RUN = flag("--dry-run", "Only count what matches.")
_BY = option("--as", "NAME", "For the trail; else your login name.", name="by")
_COMMENT = option("--comment", "TEXT", "For the next person, in the trail.")
_PERSON = option("--as", "NAME", "Who you are.", name="name", required=True)
_CASE = (QUEUE, options.argument("id"), _PERSON, _COMMENT)
_TAKEN = options.OptionGroup("filters", "Which messages", KIND, TENANT, options.WHERE)
_EDIT = (QUEUE, _YES, _DRY_RUN, _BY, _COMMENT, JSON, FILTERS)


class Edit:
    """What every edit does with the options in `_EDIT`: it counts, asks, changes and reports."""

    def __init__(
        self, verb: str, queue: str, filters: Given, yes: bool, dry_run: bool, **author: Any
    ) -> None:
        self.verb, self.yes, self.dry_run = verb, yes, dry_run
        self.states: list[str] = filters.get("state") or [_DEFAULT_STATES.get(verb, "live")]
        self.filters, self.author = filters, author
        if author.get("by") is None:
            with suppress(OSError, KeyError):  # A container's user may have no name.
                author["by"] = getpass.getuser()
        self.broker = connect()
        self.queue = self.broker.queue(queue)

    def apply(
        self, change: Callable[["rowq.Selection"], "rowq.EditResult"], limit: int | None = None
    ) -> None:
        from rowq.client.find.selection import so_far

        # What arrives while the question waits was not counted, so it is left alone.
        verb, found = self.verb, so_far(self._select(self.states))
        if self.dry_run:
            matched = found.count(limit)
            report(f"Would {self._describe(matched)}.", {"matched": matched})
            return
        if verb == "requeue" and not self.yes:
            self._ask_about_done(found, limit)
        results = []
        if verb not in _DESTRUCTIVE or self.yes:
            results = [change(found)]
        elif matched := found.count():
            parts = self._as_counted(found)
            _ask(self._describe(matched))
            results = list(map(change, parts))
        changed = sum(one.changed for one in results)
        result = rowq.EditResult(changed, sum(one.skipped for one in results))
        # A running message is only asked to stop, and a blocked one goes on waiting.
        state, unmoved = {"cancel": "running", "reschedule": "blocked"}.get(verb), 0
        if state and not wants_json() and {state, "live", "all"} & set(self.states):
            unmoved = self._select([state]).count(changed)
        report(_outcome(verb, result, unmoved), result)

    def _select(self, states: list[str]) -> "rowq.Selection":
        return select(self.queue, self.filters | {"state": states})

    def _ask_about_done(self, found: "rowq.Selection", limit: int | None) -> None:
        may_match = limit != 0 and {"done", "finished", "all"} & set(self.states)
        if may_match and (done := found.count_by("state").get("done")):
            _ask(
                f"run {plural(min(done, limit or done), 'done message')} of {self.queue.name} again"
            )

    def _as_counted(self, found: "rowq.Selection") -> list["rowq.Selection"]:
        """Messages may fall due while the question waits. They are still those that were meant."""
        from rowq.client.find.selection import with_ids

        if not sys.stdin.isatty() or not {"retrying", "scheduled"} & set(self.states):
            return [found]
        ids, wider = [one.id for one in found], self._select([*self.states, "ready"])
        starts = range(0, len(ids), _IDS_AT_ONCE)
        return [with_ids(wider, ids[n : n + _IDS_AT_ONCE]) for n in starts]

    def _describe(self, count: int) -> str:
        return f"{self.verb} {plural(count)} of {self.queue.name} (state: {', '.join(self.states)})"


def _ask(action: str) -> None:
    if not sys.stdin.isatty():
        raise WrongUsage(f"This would {action}. Pass --yes to go ahead.")
    click.confirm(output.printable(f"{action[0].upper()}{action[1:]}?"), abort=True, err=True)


def _outcome(verb: str, result: "rowq.EditResult", unmoved: int) -> str:
    past = {"hold": "held", "cancel": "cancelled"}.get(verb, verb.removesuffix("e") + "ed")
    text = f"{past.capitalize()} {plural(result.changed)}."
    if unmoved and verb == "cancel":
        others = result.changed - unmoved
        text = f"Cancelled {plural(others)}. " * bool(others) + f"Asked {unmoved:,} to stop."
    elif unmoved:
        text += f" Still blocked by an earlier message of their group or key: {unmoved:,}."
    if not result.skipped:
        return text
    reasons = {
        "requeue": "still live, locked, with a key that a live message has, or the child of a "
        "workflow that has ended or gone on without it",
        "reschedule": "running, locked, ended, assigned, or a workflow that waits for a signal or "
        "for children",
        "cancel": "locked, ended, or asked to stop already. --force ends a workflow's cleanup",
        "patch": "running, locked, or with a payload that cannot take the field",
        "move": "running, locked, ended, with a key that is taken there, or the dead letter of a "
        "workflow that has gone on without it",
        "assign": "running, locked, blocked, ended, or in need of a second person",
    }
    reason = reasons.get(verb, f"running, locked, or in a state that cannot be {past}")
    if verb not in ("requeue", "cancel", "delete"):
        reason += ". One whose last lease had run out is now dead"
    return f"{text} Skipped {result.skipped:,}: {reason}."


@command(
    options.bounded("--limit", "At most this many.", low=0),
    options.duration("--spread", "Space them over this long."),
    *_EDIT,
)
def requeue(limit: int | None, spread: float | None, **given: Any) -> None:
    """Run dead messages, or other ended ones, again."""
    edit = Edit("requeue", **given)
    edit.apply(lambda found: found.requeue(limit, spread, **edit.author), limit)


@command(
    options.repeated(
        "--set", "FIELD=VALUE", "The value is JSON, or else text. Repeatable.", required=True
    ),
    *_EDIT,
)
def patch(set: list[str], **given: Any) -> None:
    """Set fields of payloads."""
    values = {path: parse_value(text, "The value") for path, text in map(split_assignment, set)}
    edit = Edit("patch", **given)
    edit.apply(lambda found: found.patch(values, **edit.author))


@command(
    options.moment("--at", "Make them due at this time.", ahead=True),
    options.duration("--delay", "Or after this long."),
    *_EDIT,
)
def reschedule(at: datetime | None, delay: float | None, **given: Any) -> None:
    """Make messages due now, or at another time."""
    edit = Edit("reschedule", **given)
    edit.apply(lambda found: found.reschedule(at, delay=delay, **edit.author))


@command(options.integer("--to", "From -100 to 100.", required=True), *_EDIT)
def prioritize(to: int, **given: Any) -> None:
    """Change the priority of messages."""
    edit = Edit("prioritize", **given)
    edit.apply(lambda found: found.prioritize(to, **edit.author))


@command(*_EDIT)
def hold(**given: Any) -> None:
    """Keep messages from being claimed."""
    edit = Edit("hold", **given)
    edit.apply(lambda found: found.hold(**edit.author))


@command(*_EDIT)
def resume(**given: Any) -> None:
    """Resume a paused queue or, given a filter, held messages."""
    edit = Edit("resume", **given)
    if edit.filters:
        edit.apply(lambda found: found.resume(**edit.author))
        if "tenant" in edit.filters:
            remark("That is for held messages. To end a pause: rowq tenants QUEUE TENANT --resume")
        return
    queue, stats = edit.queue.name, edit.queue.stats()
    if not stats.paused and (absence := absence_of_queue(edit.broker, queue)):
        raise NotFound(absence)
    if stats.paused and not edit.dry_run:
        edit.queue.resume()
    text = f"{'Would resume' if edit.dry_run else 'Resumed'} {queue}."
    data = {"queue": queue, "paused": stats.paused and edit.dry_run}
    report(text if stats.paused else f"{queue} is not paused.", data)
    if stats.held:
        remark(f"It has {plural(stats.held, 'held message')}; to resume those, add --state held.")


@command(flag("--force", "End workflows with no cleanup."), *_EDIT)
def cancel(force: bool, **given: Any) -> None:
    """Cancel messages, and tell the handlers of running ones."""
    edit = Edit("cancel", **given)
    edit.apply(lambda found: found.cancel(force=force, **edit.author))


@command(QUEUE, _YES, _DRY_RUN, JSON, FILTERS)  # It leaves no trail to name anyone in.
def delete(**given: Any) -> None:
    """Delete messages for good."""
    Edit("delete", **given).apply(lambda found: found.delete())


@command(option("--to", "QUEUE", "The other queue.", required=True), *_EDIT)
def move(to: str, **given: Any) -> None:
    """Move messages to another queue."""
    edit = Edit("move", **given)
    if not (edit.yes or edit.dry_run) and (absence := absence_of_queue(edit.broker, to)):
        remark(absence)
        _ask(f"make a new queue, {to!r}, for the messages")
    edit.apply(lambda found: found.move(to, **edit.author))


@command(option("--to", "NAME", "The person.", required=True), *_EDIT)
def assign(to: str, **given: Any) -> None:
    """Give messages to a person."""
    edit = Edit("assign", **given)
    if not (edit.yes or edit.dry_run):
        holders = filter(None, edit.queue.find("assigned").count_by("assignee"))
        if meant := similar_name(to, list(holders)):
            _ask(f"assign to {to!r}, who holds nothing in {edit.queue.name}, and not to {meant!r}")
    edit.apply(lambda found: found.assign(to, **edit.author))


@command(*_EDIT)
def unassign(**given: Any) -> None:
    """Take messages back from people."""
    edit = Edit("unassign", **given)
    edit.apply(lambda found: found.unassign(**edit.author))


@command(QUEUE, _PERSON, JSON, _TAKEN)
def take(queue: str, name: str, filters: Given) -> None:
    """Assign the next ready message to yourself."""
    if (case := connect().queue(queue).take(name, **filters)) is None:
        report(f"There is nothing to take in {queue}.", None)
    else:
        say_message(case)


@command(
    *_CASE,
    option("--result", "JSON", "Kept with the message."),
    option("--outcome", "NAME", "One that the queue declares."),
)
def finish(
    queue: str, id: str, name: str, comment: str | None, result: str | None, outcome: str | None
) -> None:
    """Finish a message that is assigned to you."""
    value = None if result is None else json_argument(result, "The result")
    _assignment(queue, id, name).finish(value, outcome=outcome, comment=comment)
    say(f"Finished message {id}.")


@command(
    *_CASE, options.moment("--until", "When anyone may take it again.", ahead=True, required=True)
)
def defer(queue: str, id: str, name: str, comment: str | None, until: datetime) -> None:
    """Put a message of yours back until later."""
    case = _assignment(queue, id, name)
    case.defer(until, comment=comment)
    say(f"Deferred message {id} until {output.cell(until)}.")
    if case.expires_at and datetime.now(UTC) < case.expires_at <= until:
        remark(f"It expires before then, at {output.cell(case.expires_at)}, and will go dead.")


def _assignment(queue: str, id: str, name: str) -> "rowq.Assignment":
    from rowq.client.queue import address_of

    chosen = connect().queue(queue)
    if (message := chosen.get(read_id(id))) is None:
        raise rowq.NotFound(f"{queue} has no message {id}.")
    if message.state != "assigned" or message.assignee != name:
        raise rowq.LeaseLost(
            f"Message {id} is not assigned to {name}, so nothing was changed. "
            + fate(row_of(message), name)
        )
    return rowq.Assignment(address_of(chosen), row_of(message))


@command(
    options.argument("tenant"),
    options.duration("--wait", "How long to wait for its running jobs.", default="20s"),
    _YES,
    JSON,
)
def erase(tenant: str, wait: float, yes: bool) -> None:
    """Remove all that is stored of a tenant, in every queue."""
    chosen = connect().tenant(tenant)
    if not yes:
        _ask(f"erase the tenant {tenant!r} from every queue, for good")
    erased = chosen.erase(wait)
    if wants_json():
        output.say_json(erased)
    elif erased.removed:
        output.say_table(("table", "removed"), sorted(erased.removed.items()))
    elif erased.is_complete:
        say(f"Found nothing of the tenant {tenant!r}.")
    for what, names in (("exports", erased.exports), ("streams", erased.streams)):
        if names:
            remark(f"What these {what} have written is out of rowq's reach: {', '.join(names)}.")
    if not erased.is_complete:
        why = "Its rows are locked, or messages are still being sent for it."
        if erased.running:
            why = f"A job or a stream still holds {plural(erased.running)}."
        remark(f"Not finished. {why} Run this again, or leave the rest to a worker or a server.")
        raise SystemExit(1)
