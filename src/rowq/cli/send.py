"""Commands that send: a message, the records of a file, or a signal to a workflow."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import rowq
from rowq.cli import options
from rowq.cli.options import JSON, QUEUE, Given, OptionGroup, argument, command, connect, option
from rowq.cli.output import WrongUsage, plural, progress, report
from rowq.files import ReadOptions, read_records
from rowq.files.record import Drafter
from rowq.model.draft import Draft, SendOptions
from rowq.model.errors import InvalidInput
from rowq.text.where import read_id

DRAFT = OptionGroup(
    "draft",
    "Send options",
    option("--kind", "NAME", "Chooses the handler."),
    option("--key", "KEY", "At most one live message has it."),
    options.duration("--key-window", "Take the key for this long instead."),
    option("--on-duplicate", "ACTION", "ignore, which is the default, or replace."),
    options.duration("--delay", "Make it due after this long."),
    options.moment("--at", "Make it due at this time.", ahead=True),
    options.integer("--priority", "From -100 to 100; higher goes first. The default is 0."),
    option("--group", "KEY", "A group runs one at a time, in order."),
    option("--tenant", "NAME", "Whose it is. Tenants take equal turns."),
    options.repeated("--header", "NAME=TEXT", "Repeatable.", options.pairs, name="headers"),
    options.integer("--max-attempts", "Overrides the queue's."),
    options.duration("--ttl", "It goes dead unless finished within this."),
    option("--reply-to", "QUEUE", "Where replies go."),
)
FIELDS = OptionGroup(
    "fields",
    "Send options from each record",
    option("--key-field", "FIELD", "Take each key from this field."),
    option("--group-field", "FIELD", "Take each group from this field."),
    option("--tenant-field", "FIELD", "Take each tenant from this field."),
)
READING = OptionGroup(
    "reading",
    "Reading files",
    option("--format", "NAME", "csv, json, jsonl, xlsx or parquet."),
    option("--encoding", "NAME", "The file's encoding."),
    option("--delimiter", "CHAR", "What separates CSV cells, or 'tab'."),
    options.integer("--header-line", "The line that names the columns; 0 for none."),
    options.integer("--footer-rows", "How many last rows are totals or notes."),
    option("--schema", "DDL", "Column types, as in 'id BIGINT, day DATE'."),
    option("--decimal", "MARK", "The decimal mark: '.' or ','."),
    option("--date-order", "dmy|mdy", "Whether the day or the month is first."),
    option("--sheet", "NAME", "Which sheet of a workbook."),
    option("--quote", "CHAR|none", "What encloses a CSV cell, if anything does."),
    option("--records", "FIELD", "The array of records in a JSON object."),
)


def drafter_of(draft: SendOptions, fields: Given) -> Drafter:
    paths = {name.removesuffix("_field"): text for name, text in fields.items()}
    for name in paths:
        if name in draft:
            raise WrongUsage(f"Give --{name} or --{name}-field, not both.")
    return Drafter(draft, paths)


@command(
    QUEUE,
    argument("payload", "One payload.", metavar="[JSON]", required=False),
    option("--file", "PATH", "CSV, JSON, JSON Lines or .xlsx; - is standard input."),
    *(JSON, DRAFT, FIELDS, READING),
)
def send(
    queue: str,
    payload: str | None,
    file: str | None,
    draft: SendOptions,
    fields: Given,
    reading: Given,
) -> None:
    """Send one message, or a file's records, all or none."""
    drafter = drafter_of(draft, fields)
    if payload is not None:
        if file is not None or reading:
            raise WrongUsage("Give a JSON payload, or --file and its options, but not both.")
        one = drafter.draft(json_argument(payload, "The payload"))
        ticket = connect(creates=True).queue(queue).send(one)
        text = f"Sent message {ticket.id} to {queue}."
        if not ticket.is_new:
            text = f"The key was taken, by message {ticket.id} of {queue}."
        report(text, {"id": ticket.id, "is_new": ticket.is_new})
        return
    if file is None and sys.stdin.isatty():
        raise WrongUsage("Give a JSON payload or --file PATH, or pipe records in.")
    if "key" in draft:
        raise WrongUsage("With one --key, a file would give a single message. Use --key-field.")
    chosen = connect(creates=True).queue(queue)
    read, sent = _send_file(chosen, file or "-", ReadOptions(**reading), drafter)
    report(*sending_report(f"Sent {plural(sent)} to {queue}.", read, sent))


def _send_file(
    queue: "rowq.Queue", path: str, reading: ReadOptions, drafter: Drafter
) -> tuple[int, int]:
    """Returns how many records there were, and how many of them were new."""
    queue.settings()  # Reach the database first: a pipe cannot be read twice.
    source = sys.stdin.buffer if path == "-" else path
    size = os.path.getsize(path) if path != "-" and os.path.isfile(path) else None
    count = line = 0

    def drafts(meter: Callable[[str, int, int | None], None]) -> Iterator[Draft]:
        nonlocal count, line
        records = read_records(source, reading, on_progress=lambda at: meter("Reading", at, size))
        for line, payload in records:
            count += 1
            try:
                yield drafter.draft(payload)
            except InvalidInput as error:
                raise InvalidInput(f"Line {line}: {error}") from None

    try:
        with progress("Reading") as meter:
            new = queue.send_many(drafts(meter), on_progress=lambda n: meter("Sending", n, count))
    except InvalidInput as error:
        # send_many checks each draft as it is yielded, so its item is the last one read.
        cause = re.sub(r"^Item \d+", f"Line {line}", str(error))
        raise InvalidInput(f"{cause} Nothing was sent.") from None
    return count, new


def sending_report(outcome: str, read: int, sent: int) -> tuple[str, dict[str, int]]:
    taken = f" {plural(read - sent, 'record')} had a key that was taken." if read > sent else ""
    return outcome + taken, {"records": read, "sent": sent, "duplicates": read - sent}


def json_argument(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        advice = """Write it as in '{"id": 7}', or '"some text"'."""
        if text == "-" or os.path.isfile(text):
            advice = "To send a file's records, use `rowq send QUEUE --file PATH`."
        raise InvalidInput(f"{what} is not JSON: {error}. {advice}") from None


@command(argument("topic"), argument("payload", metavar="JSON"), JSON, DRAFT)
def publish(topic: str, payload: str, draft: SendOptions) -> None:
    """Send a message to each subscriber of a topic."""
    value = json_argument(payload, "The payload")
    tickets = connect(creates=True).topic(topic).publish(value, **draft)
    data = {queue: {"id": one.id, "is_new": one.is_new} for queue, one in tickets.items()}
    text = f"No subscription to {topic} matches, so nothing was sent."
    report(f"Published to {', '.join(tickets)}." if tickets else text, data)


@command(
    argument("id"),
    argument("name", "As in the workflow's wait_for."),
    argument("value", "What that gives.", metavar="[JSON]", required=False),
    JSON,
)
def signal(id: str, name: str, value: str | None) -> None:
    """Send a signal to a workflow."""
    given = None if value is None else json_argument(value, "The signal's value")
    broker = connect()
    ticket = broker.ticket(read_id(id))
    is_first, message = ticket.signal(name, given), broker.get(ticket.id)
    text = f"Sent the signal {name!r} to workflow {id}."
    if not is_first:
        text = f"Workflow {id} already has a signal {name!r}, which stands."
    elif message and message.waiting_for not in (None, name):
        text += f" It is kept, since the workflow is waiting at {message.waiting_for!r}."
    report(text, {"created": is_first})
