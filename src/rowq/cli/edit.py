"""Commands that change the messages that match a search."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

import rowq
from rowq.cli.filter_options import Filters
from rowq.cli.options import (
    Json,
    QueueName,
    Url,
    connected,
    count_option,
    duration_option,
    flag,
    grouped,
    moment_option,
    option,
)
from rowq.cli.output import WrongUsage, plural, printable, remark, report
from rowq.cli.people import Comment
from rowq.text.where import parse_value

if TYPE_CHECKING:
    from rowq import EditResult, Selection

_DESTRUCTIVE = ("cancel", "delete", "patch")
By = Annotated[str | None, option("--as", metavar="NAME", help="Who you are, for the trail.")]


@dataclass
class Edit(Filters):
    yes: Annotated[bool, flag("--yes", "Do not ask first.")] = False
    dry_run: Annotated[bool, flag("--dry-run", "Only count what matches.")] = False
    url: Url = None
    as_json: Json = False

    def apply(
        self,
        queue: str,
        verb: str,
        change: Callable[["Selection"], "EditResult"],
        default_state: str = "live",
        limit: int | None = None,
    ) -> None:
        from rowq.client.find.selection import so_far

        with connected(self.url) as broker:
            # What arrives while the question waits was not counted, so it is left alone.
            found = so_far(self.select(broker.queue(queue), default_state))
            if self.dry_run:
                matched = found.count(limit)
                text = f"Would {verb} {self._describe(matched, queue, default_state)}."
                report(text, {"matched": matched}, self.as_json)
                return
            if verb not in _DESTRUCTIVE or self.yes:
                result = change(found)
            elif matched := found.count():
                _ask(f"{verb} {self._describe(matched, queue, default_state)}")
                result = change(found)
            else:
                result = rowq.EditResult()
        report(_outcome(verb, result), result, self.as_json)

    def _describe(self, count: int, queue: str, default_state: str) -> str:
        return f"{plural(count)} of {queue} (state: {', '.join(self.states(default_state))})"


def _ask(action: str) -> None:
    if not sys.stdin.isatty():
        raise WrongUsage(f"This would {action}. Pass --yes to go ahead.")
    typer.confirm(printable(f"{action[0].upper()}{action[1:]}?"), abort=True, err=True)


def _outcome(verb: str, result: "EditResult") -> str:
    past = {"hold": "held", "cancel": "cancelled"}.get(verb, verb.removesuffix("e") + "ed")
    text = f"{past.capitalize()} {plural(result.changed)}."
    if not result.skipped:
        return text
    reasons = {
        "requeue": "still live, locked, or with a key that a live message has",
        "patch": "running, locked, or with a payload that cannot take the field",
        "move": "running, locked, ended, or with a key that is taken there",
    }
    reason = reasons.get(verb, f"running, locked, or in a state that cannot be {past}")
    if verb not in ("requeue", "cancel", "delete"):
        reason += ". One whose last lease had run out is now dead"
    return f"{text} Skipped {result.skipped:,}: {reason}."


@grouped
def requeue(
    queue: QueueName,
    *,
    limit: Annotated[int | None, count_option("--limit", "At most this many.", low=0)] = None,
    spread: Annotated[
        float | None, duration_option("--spread", "Space them over this long.")
    ] = None,
    edit: Edit,
) -> None:
    """Run dead messages, or other ended ones, again."""
    edit.apply(queue, "requeue", lambda found: found.requeue(limit, spread), "dead", limit)


@grouped
def patch(
    queue: QueueName,
    assignments: Annotated[
        list[str],
        option("--set", metavar="FIELD=VALUE", help="The value is JSON, or else text. Repeatable."),
    ],
    edit: Edit,
) -> None:
    """Set fields of payloads."""
    from rowq.text.where import split_assignment

    fields = {
        path: parse_value(text, "The value") for path, text in map(split_assignment, assignments)
    }
    edit.apply(queue, "patch", lambda found: found.patch(fields))


@grouped
def reschedule(
    queue: QueueName,
    *,
    at: Annotated[datetime | None, moment_option("--at", "Make them due at this time.")] = None,
    delay: Annotated[float | None, duration_option("--delay", "Or after this long.")] = None,
    edit: Edit,
) -> None:
    """Make messages due now, or at another time."""
    edit.apply(queue, "reschedule", lambda found: found.reschedule(at, delay=delay))


@grouped
def prioritize(
    queue: QueueName,
    priority: Annotated[int, option("--to", metavar="N", help="From -100 to 100.")],
    edit: Edit,
) -> None:
    """Change the priority of messages."""
    edit.apply(queue, "prioritize", lambda found: found.prioritize(priority))


@grouped
def hold(queue: QueueName, edit: Edit) -> None:
    """Keep messages from being claimed."""
    edit.apply(queue, "hold", lambda found: found.hold())


@grouped
def resume(queue: QueueName, edit: Edit) -> None:
    """Resume a paused queue or, given a filter, held messages."""
    if edit != Edit(yes=edit.yes, dry_run=edit.dry_run, url=edit.url, as_json=edit.as_json):
        edit.apply(queue, "resume", lambda found: found.resume(), "held")
        if edit.tenant is not None:
            remark("That is for held messages. To end a pause: rowq tenants QUEUE TENANT --resume")
        return
    with connected(edit.url) as broker:
        chosen = broker.queue(queue)
        stats = chosen.stats()
        if stats.paused and not edit.dry_run:
            chosen.resume()
    text = f"{'Would resume' if edit.dry_run else 'Resumed'} {queue}."
    data = {"queue": queue, "paused": stats.paused and edit.dry_run}
    report(text if stats.paused else f"{queue} is not paused.", data, edit.as_json)
    if stats.held:
        remark(f"It has {plural(stats.held, 'held message')}; to resume those, add --state held.")


@grouped
def cancel(queue: QueueName, edit: Edit) -> None:
    """Cancel messages, and tell the handlers of running ones."""
    edit.apply(queue, "cancel", lambda found: found.cancel())


@grouped
def delete(queue: QueueName, edit: Edit) -> None:
    """Delete messages for good."""
    edit.apply(queue, "delete", lambda found: found.delete())


@grouped
def move(
    queue: QueueName,
    destination: Annotated[str, option("--to", metavar="QUEUE", help="The other queue.")],
    edit: Edit,
    by: By = None,
    comment: Comment = None,
) -> None:
    """Move messages to another queue."""
    edit.apply(queue, "move", lambda found: found.move(destination, by=by, comment=comment))


@grouped
def assign(
    queue: QueueName,
    name: Annotated[str, option("--to", metavar="NAME", help="The person.")],
    edit: Edit,
    by: By = None,
    comment: Comment = None,
) -> None:
    """Give messages to a person."""
    edit.apply(queue, "assign", lambda found: found.assign(name, by=by, comment=comment))


@grouped
def unassign(queue: QueueName, edit: Edit, by: By = None, comment: Comment = None) -> None:
    """Take messages back from people."""
    edit.apply(queue, "unassign", lambda found: found.unassign(by=by, comment=comment), "assigned")
