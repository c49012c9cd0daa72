"""Subscriptions."""

from typing import Annotated

import typer

from rowq.cli.options import Json, QueueName, Url, WhereTexts, connected, where_of
from rowq.cli.output import say, say_json, say_table
from rowq.model.errors import NotFound

TopicName = Annotated[str, typer.Argument(metavar="TOPIC")]


def subscribe(
    topic: TopicName, queue: QueueName, where: WhereTexts = None, url: Url = None
) -> None:
    """Have a queue receive what is published to a topic."""
    from rowq.text.where import untyped

    typed = where_of(where)
    with connected(url, creates=True) as broker:
        broker.topic(topic).subscribe(queue, untyped(typed) if typed else {})
    say(f"Subscribed {queue} to {topic}.")


def unsubscribe(topic: TopicName, queue: QueueName, url: Url = None) -> None:
    """End a subscription."""
    with connected(url) as broker:
        if not broker.topic(topic).unsubscribe(queue):
            raise NotFound(f"{queue} is not subscribed to {topic}. See `rowq topics`.")
    say(f"Unsubscribed {queue} from {topic}.")


def topics(
    topic: Annotated[str | None, typer.Argument(metavar="TOPIC")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List topics and their subscriptions."""
    from rowq.text.where import field_text

    with connected(url) as broker:
        chosen = broker.topics() if topic is None else [broker.topic(topic)]
        found = [one for each in chosen for one in each.subscriptions()]
    header = ("topic", "queue", "where")
    rows = [
        (
            one.topic,
            one.queue,
            {field_text(f): test for f, test in (one.where or {}).items()} or None,
        )
        for one in found
    ]
    if as_json:
        for row in rows:
            say_json(dict(zip(header, row, strict=True)))
    else:
        say_table(header, rows)
