"""The options that choose messages, and the commands that read them: list, count and show."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from rowq.cli import options, output
from rowq.cli.options import JSON, WHERE, Given, OptionGroup, command, connect, option
from rowq.cli.output import cell, cut, json_text, remark, say, say_json, wants_json
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.errors import NotFound
from rowq.model.flow import run
from rowq.model.people import describe
from rowq.text.where import read_id

if TYPE_CHECKING:
    from rowq import Broker, Message, Queue, Selection
    from rowq.model.workflows import Step, Timeline

_SHOWN = 100
_PAGE = 1_000
_ALWAYS_LISTED = ("id", "state", "attempts", "time", "payload")
_CHILDREN_SHOWN = 5
_DETAIL_CHARS = 100


def _states(texts: list[str]) -> list[str]:
    return [name.strip().lower() for text in texts for name in text.split(",")]


_ANY_QUEUE = options.argument("queue", "Leave it out for all.", required=False)
KIND = option("--kind", "NAME", "Of this kind.")
TENANT = option("--tenant", "NAME", "Of this tenant.")
FILTERS = OptionGroup(
    "filters",
    "Which messages",
    options.repeated("--state", "STATE", "A state, or live, finished or all. Repeatable.", _states),
    WHERE,
    options.repeated("--id", "ID", "With this id. Repeatable."),
    KIND,
    option("--key", "KEY", "With this key."),
    option("--group", "KEY", "In this group."),
    TENANT,
    option("--parent", "ID", "Children of this workflow.", type=int),
    option("--assignee", "NAME", "Assigned to this person."),
    option("--error", "TEXT", "Whose last error contains this."),
    option("--error-group", "GROUP", "As `count --by error_group` shows it."),
    options.integer("--min-attempts", "Tried at least this often."),
    options.moment("--since", "Sent, or in history ended, at or after this."),
    options.moment("--until", "Sent, or in history ended, before this."),
)


def select(queue: "Queue", filters: Given) -> "Selection":
    from rowq.client.find.selection import with_ids

    keywords: Given = {"state": "live"} | filters
    ids = list(map(read_id, keywords.pop("id", ())))
    found = queue.find(**keywords)
    return with_ids(found, ids) if ids else found


@command(
    _ANY_QUEUE,
    options.bounded("--limit", f"At most this many; else {_SHOWN}, or all with --json."),
    JSON,
    FILTERS,
    name="list",
)
def list_messages(queue: str | None, limit: int | None, filters: Given) -> None:
    """List messages; the live ones unless --state is given."""
    broker, most = connect(), limit or (None if wants_json() else _SHOWN)
    messages = _messages(_selections(broker, queue, filters), min(most or _PAGE, _PAGE) + 1)
    wanted = islice(messages, most)
    if wants_json():
        for message in wanted:
            say_json(message.to_dict())
    elif page := list(islice(wanted, _PAGE)):
        while page:
            _say_messages(page, queue is None)
            page = list(islice(wanted, _PAGE))
    else:
        states = " or ".join(filters.get("state", ["live"]))
        remark(f"No {states} message of {queue or 'any queue'} matches.")
        for state in ("live", "dead", "cancelled", "done"):
            others = _selections(broker, queue, filters | {"state": state})
            if any(one.count(1) for one in others.values()):
                remark(f"There are matches with --state {state}.")
    if limit is None and next(messages, None):
        remark("There are more. Raise --limit, or use --json for all.")


_COUNTED_BY = (
    "queue, error, error_group, state, kind, group, tenant, assignee, priority or attempts."
)


@command(_ANY_QUEUE, option("--by", "WHAT", _COUNTED_BY), JSON, FILTERS)
def count(queue: str | None, by: str | None, filters: Given) -> None:
    """Count messages; the live ones unless --state is given."""
    selections = _selections(connect(), queue, filters)
    if by is None:
        total = sum(found.count() for found in selections.values())
        output.report(str(total), {"count": total})
        return
    totals = Counter[Any]()
    for name, found in selections.items():
        totals += Counter({name: found.count()} if by == "queue" else found.count_by(by))
    counts = [{by: label, "count": total} for label, total in totals.most_common()]
    output.report_each(counts, ("count", by), lambda one: (one["count"], cut(cell(one[by]), 300)))


@command(options.argument("id"), option("--queue", "QUEUE", "Needed for table:NAME."), JSON)
def show(id: str, queue: str | None) -> None:
    """Show one message, with its trail and a workflow's steps."""
    broker = connect()
    message = (broker if queue is None else broker.queue(queue)).get(read_id(id))
    if message is None:
        raise NotFound(f"There is no message {id}, live or in history.")
    timeline = _timeline(broker, message)
    if timeline and wants_json():
        say_json(message.to_dict() | msgspec.to_builtins(timeline))
        return
    say_message(message)
    if timeline:
        _say_timeline(timeline)


def say_message(message: "Message[Any]") -> None:
    fields = message.to_dict()
    if wants_json():
        say_json(fields)
        return
    del fields["trail"], fields["payload"]
    times = {name: getattr(message, name) for name in fields if name.endswith("_at")}
    shown = {name: value for name, value in (fields | times).items() if value not in (None, {})}
    output.say_fields(shown | {"payload": message.body})
    for entry in message.trail:
        detail = entry.error or entry.note
        event = f"{entry.event}: {detail}" if detail else entry.event
        event = describe(entry) if entry.by else event
        say(f"{cell(entry.at)}  attempt {entry.attempt}  {event}")
        for line in entry.comment.splitlines() if entry.comment else ():
            say(f"    {line}")
        for line in entry.traceback.rstrip("\n").split("\n") if entry.traceback else ():
            say(f"    {line}")


def _selections(broker: "Broker", queue: str | None, filters: Given) -> dict[str, "Selection"]:
    """By queue. An attached table has ids and fields of its own, so it is searched only by name."""
    if queue is not None:
        return {queue: select(broker.queue(queue), filters)}
    own = [one for one in broker.queues() if not one.name.startswith(ATTACHED_PREFIX)]
    return {one.name: select(one, filters) for one in own}


def _messages(selections: dict[str, "Selection"], page_size: int) -> Iterator["Message[Any]"]:
    for found in selections.values():
        page = found.page(page_size)
        yield from page.messages
        while page.next is not None:
            page = found.page(page_size, page.next)
            yield from page.messages


def _say_messages(messages: list["Message[Any]"], names_queue: bool) -> None:
    rows = [
        {
            "id": one.id,
            "queue": names_queue and one.queue,
            "state": one.state,
            "kind": one.kind,
            "key": one.key,
            "tenant": one.tenant,
            "assignee": one.assignee,
            "priority": one.priority,
            "attempts": one.attempts,
            "time": one.finished_at or one.due_at,
            "error": one.last_error and cut(one.last_error, 40),
            "payload": cut(one.body, 60),
        }
        for one in messages
    ]
    names = [name for name in rows[0] if name in _ALWAYS_LISTED or any(row[name] for row in rows)]
    output.say_table(names, [[row[name] for name in names] for row in rows])


def _timeline(broker: "Broker", message: "Message[Any]") -> "Timeline | None":
    """None if it has neither steps nor signals."""
    from rowq.client.broker import handle_of
    from rowq.client.sending import timeline_of

    if message.queue.startswith(ATTACHED_PREFIX):
        return None
    timeline = run(timeline_of(handle_of(broker), message.id, _CHILDREN_SHOWN))
    return timeline if timeline.steps or timeline.unread_signals or timeline.running_step else None


def _say_timeline(timeline: "Timeline") -> None:
    rows: list[list[object]] = []
    for step in timeline.steps:
        duration = None
        if step.started_at and step.finished_at:
            duration = output.span((step.finished_at - step.started_at).total_seconds())
        rows.append([step.name, step.kind, step.state, step.started_at, duration, _detail(step)])
        for child in step.children:
            detail = _outcome(child.error, child.result)
            state = " to ".join(filter(None, [child.live_state or child.state, child.assignee]))
            rows.append([f"  {child.id} in {child.queue}", "child", state, "", "", detail])
    if timeline.running_step:
        rows.append([timeline.running_step, "", "begun", "", "", ""])
    if rows:
        say("")
        output.say_table(["step", "kind", "state", "started", "took", "detail"], rows)
    for one in timeline.unread_signals:
        value = cut(json_text(one.value), _DETAIL_CHARS)
        say(f"{cell(one.sent_at)}  signal {one.name!r}, which no step has taken: {value}")


def _detail(step: "Step") -> str:
    counts = [f"{count:,} {state}" for state, count in step.child_counts.items()]
    parts = counts if step.kind == "gather" else []
    if step.is_cut:
        parts.append("too large to show")
    if step.state == "waiting":
        parts += [f"for the signal {step.signal!r}"] if step.signal else []
        parts.append(f"until {cell(step.deadline)}" if step.deadline else "with no timeout")
    return ", ".join(filter(None, [*parts, _outcome(step.error, step.result)]))


def _outcome(error: str | None, result: object) -> str:
    return cut(error or ("" if result is None else json_text(result)), _DETAIL_CHARS)
