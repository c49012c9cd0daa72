"""Commands that read messages: list, count, and show with a workflow's steps."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowq.cli.filter_options import Filters, message_id
from rowq.cli.options import Json, Url, connected, count_option, grouped, option
from rowq.cli.output import (
    cell,
    cut,
    json_text,
    remark,
    report,
    say,
    say_fields,
    say_json,
    say_table,
    span,
)
from rowq.model.errors import NotFound

if TYPE_CHECKING:
    from rowq import Broker, Message, Selection
    from rowq.model.timeline import Step, Timeline

MessageId = Annotated[str, typer.Argument(metavar="ID")]
AnyQueue = Annotated[str | None, typer.Argument(metavar="[QUEUE]", help="Leave it out for all.")]

_SHOWN = 100
_PAGE = 1_000
_ALWAYS_LISTED = ("id", "state", "attempts", "time", "payload")


@grouped
def list_messages(
    queue: AnyQueue = None,
    *,
    filters: Filters,
    limit: Annotated[
        int | None,
        count_option("--limit", f"At most this many; else {_SHOWN}, or all with --json."),
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List messages; the live ones unless --state is given."""
    most = limit or (None if as_json else _SHOWN)
    with connected(url) as broker:
        messages = _messages(_selections(broker, queue, filters), min(most or _PAGE, _PAGE) + 1)
        wanted = islice(messages, most)
        if as_json:
            for message in wanted:
                say_json(message.to_dict())
        elif page := list(islice(wanted, _PAGE)):
            while page:
                _say_messages(page, queue is None)
                page = list(islice(wanted, _PAGE))
        else:
            states = " or ".join(filters.states("live"))
            remark(f"No {states} message of {queue or 'any queue'} matches.")
            for state in ("live", "dead", "cancelled", "done"):
                others = _selections(broker, queue, replace(filters, state=[state]))
                if any(one.count(1) for one in others.values()):
                    remark(f"There are matches with --state {state}.")
        if limit is None and next(messages, None):
            remark("There are more. Raise --limit, or use --json for all.")


def show(
    id: MessageId,
    queue: Annotated[
        str | None, option("--queue", metavar="QUEUE", help="Needed for table:NAME.")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show one message, with its trail and a workflow's steps."""
    with connected(url) as broker:
        message = (broker if queue is None else broker.queue(queue)).get(message_id(id))
        if message is None:
            raise NotFound(f"There is no message {id}, live or in history.")
        timeline = timeline_of_message(broker, message)
    if timeline and as_json:
        import msgspec

        say_json(message.to_dict() | msgspec.to_builtins(timeline))
        return
    say_message(message, as_json)
    if timeline:
        say_timeline(timeline)


@grouped
def count(
    queue: AnyQueue = None,
    *,
    filters: Filters,
    by: Annotated[
        str | None,
        option(
            "--by",
            metavar="WHAT",
            help="queue, error, error_group, state, kind, group, tenant, assignee, priority or "
            "attempts.",
        ),
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Count messages; the live ones unless --state is given."""
    with connected(url) as broker:
        selections = _selections(broker, queue, filters)
        if by is None:
            total = sum(found.count() for found in selections.values())
            report(str(total), {"count": total}, as_json)
            return
        totals = Counter[Any]()
        for name, found in selections.items():
            totals += Counter({name: found.count()} if by == "queue" else found.count_by(by))
    counts = dict(totals.most_common())
    if as_json:
        for label, total in counts.items():
            say_json({by: label, "count": total})
    else:
        say_table(
            ["count", by], [(total, cut(cell(label), 300)) for label, total in counts.items()]
        )


def say_message(message: "Message[Any]", as_json: bool) -> None:
    from rowq.model.people import describe

    fields = message.to_dict()
    if as_json:
        say_json(fields)
        return
    del fields["trail"], fields["payload"]
    times = {name: getattr(message, name) for name in fields if name.endswith("_at")}
    shown = {name: value for name, value in (fields | times).items() if value not in (None, {})}
    say_fields(shown | {"payload": message.body})
    for entry in message.trail:
        detail = entry.error or entry.note
        event = f"{entry.event}: {detail}" if detail else entry.event
        event = describe(entry) if entry.by else event
        say(f"{cell(entry.at)}  attempt {entry.attempt}  {event}")
        for line in entry.comment.splitlines() if entry.comment else ():
            say(f"    {line}")
        for line in entry.traceback.rstrip("\n").split("\n") if entry.traceback else ():
            say(f"    {line}")


def _selections(broker: "Broker", queue: str | None, filters: Filters) -> dict[str, "Selection"]:
    """By queue. An attached table has ids and fields of its own, so it is searched only by name."""
    from rowq.model.draft import ATTACHED_PREFIX

    if queue is not None:
        return {queue: filters.select(broker.queue(queue))}
    own = [one for one in broker.queues() if not one.name.startswith(ATTACHED_PREFIX)]
    return {one.name: filters.select(one) for one in own}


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
    say_table(names, [[row[name] for name in names] for row in rows])


_CHILDREN_SHOWN = 5
_DETAIL_CHARS = 100


def timeline_of_message(broker: "Broker", message: "Message[Any]") -> "Timeline | None":
    """None if it has neither steps nor signals."""
    from rowq.client.broker import handle_of
    from rowq.client.ticket import timeline_of
    from rowq.model.draft import ATTACHED_PREFIX
    from rowq.model.flow import run

    if message.queue.startswith(ATTACHED_PREFIX):
        return None
    timeline = run(timeline_of(handle_of(broker), message.id, _CHILDREN_SHOWN))
    return timeline if timeline.steps or timeline.unread_signals or timeline.running_step else None


def say_timeline(timeline: "Timeline") -> None:
    rows: list[list[object]] = []
    for step in timeline.steps:
        duration = None
        if step.started_at and step.finished_at:
            duration = span((step.finished_at - step.started_at).total_seconds())
        rows.append([step.name, step.kind, step.state, step.started_at, duration, _detail(step)])
        for child in step.children:
            detail = _outcome(child.error, child.result)
            state = " to ".join(filter(None, [child.live_state or child.state, child.assignee]))
            rows.append([f"  {child.id} in {child.queue}", "child", state, "", "", detail])
    if timeline.running_step:
        rows.append([timeline.running_step, "", "begun", "", "", ""])
    if rows:
        say("")
        say_table(["step", "kind", "state", "started", "took", "detail"], rows)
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
