"""Commands that change the messages that match a search, or erase a tenant."""

import getpass
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rowq
from rowq.cli.filter_options import Filters
from rowq.cli.options import (
    Json,
    QueueName,
    Url,
    absence_of_queue,
    connected,
    count_option,
    duration_option,
    flag,
    grouped,
    moment_option,
    option,
)
from rowq.cli.output import WrongUsage, plural, printable, remark, report, say, say_json, say_table
from rowq.cli.people import Comment
from rowq.model.errors import NotFound
from rowq.text.where import parse_value

if TYPE_CHECKING:
    from rowq import EditResult, Queue, Selection

_DESTRUCTIVE = ("cancel", "delete", "patch")
_IDS_AT_ONCE = 500


@dataclass
class Edit(Filters):
    yes: Annotated[bool, flag("--yes", "Do not ask first.")] = False
    dry_run: Annotated[bool, flag("--dry-run", "Only count what matches.")] = False
    by: Annotated[
        str | None, option("--as", metavar="NAME", help="For the trail; else your login name.")
    ] = None
    comment: Comment = None
    url: Url = None
    as_json: Json = False

    @property
    def author(self) -> dict[str, Any]:
        name = self.by
        with suppress(OSError, KeyError):  # A container's user may have no name.
            name = getpass.getuser() if name is None else name
        return {"by": name, "comment": self.comment}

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
            if verb == "requeue" and not self.yes:
                self._ask_about_done(found, queue, limit)
            if verb not in _DESTRUCTIVE or self.yes:
                result = change(found)
            elif matched := found.count():
                parts = self._as_counted(broker.queue(queue), found, default_state)
                _ask(f"{verb} {self._describe(matched, queue, default_state)}")
                results = list(map(change, parts))
                changed = sum(one.changed for one in results)
                result = rowq.EditResult(changed, sum(one.skipped for one in results))
            else:
                result = rowq.EditResult()
            # A running message is only asked to stop, and a blocked one goes on waiting.
            state, unmoved = {"cancel": "running", "reschedule": "blocked"}.get(verb), 0
            if state and not self.as_json and {state, "live", "all"} & {*self.states("live")}:
                left = replace(self, state=[state]).select(broker.queue(queue))
                unmoved = left.count(result.changed)
        report(_outcome(verb, result, unmoved), result, self.as_json)

    def _ask_about_done(self, found: "Selection", queue: str, limit: int | None) -> None:
        may_match = limit != 0 and {"done", "finished", "all"} & set(self.states("dead"))
        if may_match and (done := found.count_by("state").get("done")):
            _ask(f"run {plural(min(done, limit or done), 'done message')} of {queue} again")

    def _as_counted(
        self, queue: "Queue", found: "Selection", default_state: str
    ) -> list["Selection"]:
        """Messages may fall due while the question waits. They are still those that were meant."""
        from rowq.client.find.selection import with_ids

        states = self.states(default_state)
        if not sys.stdin.isatty() or not {"retrying", "scheduled"} & set(states):
            return [found]
        ids, wider = [one.id for one in found], replace(self, state=[*states, "ready"])
        starts = range(0, len(ids), _IDS_AT_ONCE)
        return [with_ids(wider.select(queue), ids[n : n + _IDS_AT_ONCE]) for n in starts]

    def _describe(self, count: int, queue: str, default_state: str) -> str:
        return f"{plural(count)} of {queue} (state: {', '.join(self.states(default_state))})"


def _ask(action: str) -> None:
    if not sys.stdin.isatty():
        raise WrongUsage(f"This would {action}. Pass --yes to go ahead.")
    typer.confirm(printable(f"{action[0].upper()}{action[1:]}?"), abort=True, err=True)


def _outcome(verb: str, result: "EditResult", unmoved: int) -> str:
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
    edit.apply(
        queue, "requeue", lambda found: found.requeue(limit, spread, **edit.author), "dead", limit
    )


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

    values = {
        path: parse_value(text, "The value") for path, text in map(split_assignment, assignments)
    }
    edit.apply(queue, "patch", lambda found: found.patch(values, **edit.author))


@grouped
def reschedule(
    queue: QueueName,
    *,
    at: Annotated[
        datetime | None, moment_option("--at", "Make them due at this time.", ahead=True)
    ] = None,
    delay: Annotated[float | None, duration_option("--delay", "Or after this long.")] = None,
    edit: Edit,
) -> None:
    """Make messages due now, or at another time."""
    edit.apply(queue, "reschedule", lambda found: found.reschedule(at, delay=delay, **edit.author))


@grouped
def prioritize(
    queue: QueueName,
    priority: Annotated[int, option("--to", metavar="N", help="From -100 to 100.")],
    edit: Edit,
) -> None:
    """Change the priority of messages."""
    edit.apply(queue, "prioritize", lambda found: found.prioritize(priority, **edit.author))


@grouped
def hold(queue: QueueName, edit: Edit) -> None:
    """Keep messages from being claimed."""
    edit.apply(queue, "hold", lambda found: found.hold(**edit.author))


@grouped
def resume(queue: QueueName, edit: Edit) -> None:
    """Resume a paused queue or, given a filter, held messages."""
    if any(getattr(edit, one.name) is not None for one in fields(Filters)):
        edit.apply(queue, "resume", lambda found: found.resume(**edit.author), "held")
        if edit.tenant is not None:
            remark("That is for held messages. To end a pause: rowq tenants QUEUE TENANT --resume")
        return
    with connected(edit.url) as broker:
        chosen = broker.queue(queue)
        stats = chosen.stats()
        if not stats.paused and (absence := absence_of_queue(broker, queue)):
            raise NotFound(absence)
        if stats.paused and not edit.dry_run:
            chosen.resume()
    text = f"{'Would resume' if edit.dry_run else 'Resumed'} {queue}."
    data = {"queue": queue, "paused": stats.paused and edit.dry_run}
    report(text if stats.paused else f"{queue} is not paused.", data, edit.as_json)
    if stats.held:
        remark(f"It has {plural(stats.held, 'held message')}; to resume those, add --state held.")


@grouped
def cancel(
    queue: QueueName,
    edit: Edit,
    force: Annotated[bool, flag("--force", "End workflows with no cleanup.")] = False,
) -> None:
    """Cancel messages, and tell the handlers of running ones."""
    edit.apply(queue, "cancel", lambda found: found.cancel(force=force, **edit.author))


@grouped
def delete(queue: QueueName, edit: Edit) -> None:
    """Delete messages for good."""
    edit.apply(queue, "delete", lambda found: found.delete())


@grouped
def move(
    queue: QueueName,
    destination: Annotated[str, option("--to", metavar="QUEUE", help="The other queue.")],
    edit: Edit,
) -> None:
    """Move messages to another queue."""
    if not (edit.yes or edit.dry_run):
        with connected(edit.url) as broker:
            if absence := absence_of_queue(broker, destination):
                remark(absence)
                _ask(f"make a new queue, {destination!r}, for the messages")
    edit.apply(queue, "move", lambda found: found.move(destination, **edit.author))


@grouped
def assign(
    queue: QueueName,
    name: Annotated[str, option("--to", metavar="NAME", help="The person.")],
    edit: Edit,
) -> None:
    """Give messages to a person."""
    from rowq.model.people import similar_name

    if not (edit.yes or edit.dry_run):
        with connected(edit.url) as broker:
            holders = filter(None, broker.queue(queue).find("assigned").count_by("assignee"))
        if meant := similar_name(name, list(holders)):
            _ask(f"assign to {name!r}, who holds nothing in {queue}, and not to {meant!r}")
    edit.apply(queue, "assign", lambda found: found.assign(name, **edit.author))


@grouped
def unassign(queue: QueueName, edit: Edit) -> None:
    """Take messages back from people."""
    edit.apply(queue, "unassign", lambda found: found.unassign(**edit.author), "assigned")


def erase(
    tenant: Annotated[str, typer.Argument(metavar="TENANT")],
    wait: Annotated[
        float, duration_option("--wait", "How long to wait for its running jobs.")
    ] = 20,
    yes: Annotated[bool, flag("--yes", "Do not ask first.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Remove all that is stored of a tenant, in every queue."""
    with connected(url) as broker:
        chosen = broker.tenant(tenant)
        if not yes:
            _ask(f"erase the tenant {tenant!r} from every queue, for good")
        erased = chosen.erase(wait)
    if as_json:
        say_json(erased)
    elif erased.removed:
        say_table(("table", "removed"), sorted(erased.removed.items()))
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
        raise typer.Exit(1)
