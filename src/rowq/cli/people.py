"""Work for people: take a message, then finish or defer it."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import rowq
from rowq.cli.filter_options import Kind, Tenant, message_id
from rowq.cli.options import (
    Json,
    QueueName,
    Url,
    WhereTexts,
    connected,
    moment_option,
    option,
    where_of,
)
from rowq.cli.output import cell, remark, report, say
from rowq.cli.read import MessageId, say_message
from rowq.cli.send import json_argument
from rowq.model.errors import LeaseLost
from rowq.model.filters import only_given

if TYPE_CHECKING:
    from rowq import Assignment, Queue

Person = Annotated[str, option("--as", metavar="NAME", help="Who you are.")]
Comment = Annotated[
    str | None, option("--comment", metavar="TEXT", help="For the next person, in the trail.")
]


def take(
    queue: QueueName,
    name: Person,
    kind: Kind = None,
    tenant: Tenant = None,
    where: WhereTexts = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Assign the next ready message to yourself."""
    with connected(url) as broker:
        case = broker.queue(queue).take(
            name, **only_given(kind=kind, where=where_of(where), tenant=tenant)
        )
    if case is None:
        report(f"There is nothing to take in {queue}.", None, as_json)
    else:
        say_message(case, as_json)


def finish(
    queue: QueueName,
    id: MessageId,
    name: Person,
    result: Annotated[
        str | None, option("--result", metavar="JSON", help="Kept with the message.")
    ] = None,
    outcome: Annotated[
        str | None, option("--outcome", metavar="NAME", help="One that the queue declares.")
    ] = None,
    comment: Comment = None,
    url: Url = None,
) -> None:
    """Finish a message that is assigned to you."""
    value = None if result is None else json_argument(result, "The result")
    with connected(url) as broker:
        _assignment(broker.queue(queue), id, name).finish(value, outcome=outcome, comment=comment)
    say(f"Finished message {id}.")


def defer(
    queue: QueueName,
    id: MessageId,
    name: Person,
    until: Annotated[
        datetime, moment_option("--until", "When anyone may take it again.", ahead=True)
    ],
    comment: Comment = None,
    url: Url = None,
) -> None:
    """Put a message of yours back until later."""
    with connected(url) as broker:
        case = _assignment(broker.queue(queue), id, name)
        case.defer(until, comment=comment)
    say(f"Deferred message {id} until {cell(until)}.")
    if case.expires_at and datetime.now(UTC) < case.expires_at <= until:
        remark(f"It expires before then, at {cell(case.expires_at)}, and will go dead.")


def _assignment(queue: "Queue", id: str, name: str) -> "Assignment":
    from rowq.client.queue import address_of
    from rowq.model.message import row_of
    from rowq.model.people import fate

    message = queue.get(message_id(id))
    if message is None:
        raise rowq.NotFound(f"{queue.name} has no message {id}.")
    if message.state != "assigned" or message.assignee != name:
        raise LeaseLost(
            f"Message {id} is not assigned to {name}, so nothing was changed. "
            + fate(row_of(message), name)
        )
    return rowq.Assignment(address_of(queue), row_of(message))
