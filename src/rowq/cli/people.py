"""Work for people: take a message, then finish or defer it."""

from datetime import UTC, datetime

import rowq
from rowq.cli import options
from rowq.cli.options import JSON, QUEUE, WHERE, Given, OptionGroup, command, connect, option
from rowq.cli.output import cell, remark, report, say
from rowq.cli.read import KIND, TENANT, message_id, say_message
from rowq.cli.send import json_argument
from rowq.model.message import row_of
from rowq.model.people import fate

COMMENT = option("--comment", "TEXT", "For the next person, in the trail.")
_PERSON = option("--as", "NAME", "Who you are.", name="name", required=True)
_CASE = (QUEUE, options.argument("id"), _PERSON, COMMENT)


@command(QUEUE, _PERSON, JSON, OptionGroup("filters", "Which messages", KIND, TENANT, WHERE))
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
    say(f"Deferred message {id} until {cell(until)}.")
    if case.expires_at and datetime.now(UTC) < case.expires_at <= until:
        remark(f"It expires before then, at {cell(case.expires_at)}, and will go dead.")


def _assignment(queue: str, id: str, name: str) -> "rowq.Assignment":
    from rowq.client.queue import address_of

    chosen = connect().queue(queue)
    if (message := chosen.get(message_id(id))) is None:
        raise rowq.NotFound(f"{queue} has no message {id}.")
    if message.state != "assigned" or message.assignee != name:
        raise rowq.LeaseLost(
            f"Message {id} is not assigned to {name}, so nothing was changed. "
            + fate(row_of(message), name)
        )
    return rowq.Assignment(address_of(chosen), row_of(message))
