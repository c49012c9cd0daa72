"""Commands that send: a message, the records of a file, or a signal to a workflow."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer

from rowq.cli.filter_options import message_id
from rowq.cli.options import (
    Json,
    OptionGroup,
    QueueName,
    ReaderOptions,
    Url,
    connected,
    duration_option,
    grouped,
    moment_option,
    option,
    pairs_of,
)
from rowq.cli.output import WrongUsage, plural, report
from rowq.cli.read import MessageId
from rowq.files import ReadOptions, read_records
from rowq.files.record import Drafter
from rowq.model.draft import Draft, SendOptions
from rowq.model.errors import InvalidInput

if TYPE_CHECKING:
    from rowq.client.queue import Queue


@dataclass
class DraftOptions(OptionGroup):
    heading = "Send options"

    kind: Annotated[str | None, option("--kind", metavar="NAME", help="Chooses the handler.")] = (
        None
    )
    key: Annotated[
        str | None, option("--key", metavar="KEY", help="At most one live message has it.")
    ] = None
    key_window: Annotated[
        float | None, duration_option("--key-window", "Take the key for this long instead.")
    ] = None
    on_duplicate: Annotated[
        str, option("--on-duplicate", metavar="ACTION", help="ignore or replace.")
    ] = "ignore"
    delay: Annotated[float | None, duration_option("--delay", "Make it due after this long.")] = (
        None
    )
    at: Annotated[datetime | None, moment_option("--at", "Make it due at this time.")] = None
    priority: Annotated[
        int, option("--priority", metavar="N", help="From -100 to 100; higher goes first.")
    ] = 0
    group: Annotated[
        str | None, option("--group", metavar="KEY", help="A group runs one at a time, in order.")
    ] = None
    tenant: Annotated[
        str | None,
        option("--tenant", metavar="NAME", help="Whose it is. Tenants take equal turns."),
    ] = None
    header: Annotated[
        list[str] | None, option("--header", metavar="NAME=TEXT", help="Repeatable.")
    ] = None
    max_attempts: Annotated[
        int | None, option("--max-attempts", metavar="N", help="Overrides the queue's.")
    ] = None
    ttl: Annotated[
        float | None, duration_option("--ttl", "It goes dead unless finished within this.")
    ] = None
    reply_to: Annotated[
        str | None, option("--reply-to", metavar="QUEUE", help="Where replies go.")
    ] = None

    def keywords(self) -> SendOptions:
        return {
            "kind": self.kind,
            "key": self.key,
            "key_window": self.key_window,
            "on_duplicate": cast(Literal["ignore", "replace"], self.on_duplicate),
            "delay": self.delay,
            "at": self.at,
            "priority": self.priority,
            "group": self.group,
            "tenant": self.tenant,
            "headers": pairs_of(self.header, "--header") or None,
            "max_attempts": self.max_attempts,
            "ttl": self.ttl,
            "reply_to": self.reply_to,
        }


@dataclass
class FieldOptions(OptionGroup):
    heading = "Send options"

    key_field: Annotated[
        str | None, option("--key-field", metavar="FIELD", help="Take each key from this field.")
    ] = None
    group_field: Annotated[
        str | None,
        option("--group-field", metavar="FIELD", help="Take each group from this field."),
    ] = None
    tenant_field: Annotated[
        str | None,
        option("--tenant-field", metavar="FIELD", help="Take each tenant from this field."),
    ] = None

    def drafter(self, draft: DraftOptions) -> Drafter:
        fields = {"key": self.key_field, "group": self.group_field, "tenant": self.tenant_field}
        options = draft.keywords()
        for name, field in fields.items():
            if field is not None and options.get(name) is not None:
                raise WrongUsage(f"Give --{name} or --{name}-field, not both.")
        return Drafter(options, fields)


@grouped
def send(
    queue: QueueName,
    payload: Annotated[str | None, typer.Argument(metavar="JSON", help="One payload.")] = None,
    *,
    file: Annotated[
        str | None,
        option(
            "--file", metavar="PATH", help="CSV, JSON, JSON Lines or .xlsx; - is standard input."
        ),
    ] = None,
    fields: FieldOptions,
    draft: DraftOptions,
    reader: ReaderOptions,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Send one message, or a file's records, all or none."""
    drafter = fields.drafter(draft)
    if payload is not None:
        if file is not None or reader != ReaderOptions():
            raise WrongUsage("Give a JSON payload, or --file and its options, but not both.")
        one = drafter.draft(json_argument(payload, "The payload"))
        with connected(url, creates=True) as broker:
            ticket = broker.queue(queue).send(one)
        text = f"Sent message {ticket.id} to {queue}."
        if not ticket.is_new:
            text = f"The key was taken, by message {ticket.id} of {queue}."
        report(text, {"id": ticket.id, "is_new": ticket.is_new}, as_json)
        return
    if file is None and sys.stdin.isatty():
        raise WrongUsage("Give a JSON payload or --file PATH, or pipe records in.")
    if draft.key is not None:
        raise WrongUsage("With one --key, a file would give a single message. Use --key-field.")
    with connected(url, creates=True) as broker:
        read, sent = send_file(broker.queue(queue), file or "-", reader.read_options(), drafter)
    report(*sending_report(f"Sent {plural(sent)} to {queue}.", read, sent), as_json)


def sending_report(outcome: str, read: int, sent: int) -> tuple[str, dict[str, int]]:
    taken = f" {plural(read - sent, 'record')} had a key that was taken." if read > sent else ""
    return outcome + taken, {"records": read, "sent": sent, "duplicates": read - sent}


@grouped
def publish(
    topic: Annotated[str, typer.Argument(metavar="TOPIC")],
    payload: Annotated[str, typer.Argument(metavar="JSON")],
    draft: DraftOptions,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Send a message to each subscriber of a topic."""
    value = json_argument(payload, "The payload")
    with connected(url, creates=True) as broker:
        tickets = broker.topic(topic).publish(value, **draft.keywords())
    data = {queue: {"id": one.id, "is_new": one.is_new} for queue, one in tickets.items()}
    text = f"No subscription to {topic} matches, so nothing was sent."
    report(f"Published to {', '.join(tickets)}." if tickets else text, data, as_json)


def json_argument(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        advice = """Write it as in '{"id": 7}', or '"some text"'."""
        if text == "-" or os.path.isfile(text):
            advice = "To send a file's records, use `rowq send QUEUE --file PATH`."
        raise InvalidInput(f"{what} is not JSON: {error}. {advice}") from None


Meter = Callable[[str, int, int | None], None]


def send_file(queue: "Queue", path: str, options: ReadOptions, drafter: Drafter) -> tuple[int, int]:
    """Returns how many records there were, and how many of them were new."""
    queue.settings()  # Reach the database first: a pipe cannot be read twice.
    source = sys.stdin.buffer if path == "-" else path
    size = os.path.getsize(path) if path != "-" and os.path.isfile(path) else None
    count = line = 0

    def drafts(meter: Meter) -> Iterator[Draft]:
        nonlocal count, line
        records = read_records(source, options, on_progress=lambda at: meter("Reading", at, size))
        for line, payload in records:
            count += 1
            try:
                yield drafter.draft(payload)
            except InvalidInput as error:
                raise InvalidInput(f"Line {line}: {error}") from None

    try:
        with _meter() as meter:
            new = queue.send_many(drafts(meter), on_progress=lambda n: meter("Sending", n, count))
    except InvalidInput as error:
        # send_many checks each draft as it is yielded, so its item is the last one read.
        cause = re.sub(r"^Item \d+", f"Line {line}", str(error))
        raise InvalidInput(f"{cause} Nothing was sent.") from None
    return count, new


@contextmanager
def _meter() -> Iterator[Meter]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


def signal(
    id: MessageId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As in the workflow's wait_for.")],
    value: Annotated[str | None, typer.Argument(metavar="[JSON]", help="What that gives.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Send a signal to a workflow."""
    given = None if value is None else json_argument(value, "The signal's value")
    with connected(url) as broker:
        ticket = broker.ticket(message_id(id))
        is_first, waiting_for = ticket.signal(name, given), None
        if message := broker.get(ticket.id):
            waiting_for = message.waiting_for
    text = f"Sent the signal {name!r} to workflow {id}."
    if not is_first:
        text = f"Workflow {id} already has a signal {name!r}, which stands."
    elif waiting_for not in (None, name):
        text += f" It is kept, since the workflow is waiting at {waiting_for!r}."
    report(text, {"created": is_first}, as_json)
