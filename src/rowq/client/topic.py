"""Publish and subscribe."""

from __future__ import annotations

from functools import partial
from typing import Any, Unpack

from msgspec.structs import replace

from rowq.client.calls import Awaitables, DatabaseHandle, awaitable, blocking, forwardable
from rowq.client.sending import Sender, Sent, Ticket
from rowq.model.draft import Prepared, SendOptions, check_destination, to_draft
from rowq.model.figures import Subscription
from rowq.model.filters import EVERY_PAYLOAD, Where, parse_where, refuse_none
from rowq.model.flow import Flow
from rowq.store import subscriptions


class Topic:
    """Copies what is published to each subscribed queue, whose consumers then compete for it."""

    def __init__(self, handle: DatabaseHandle, name: str) -> None:
        self._handle, self.name = handle, name

    def __repr__(self) -> str:
        return f"<Topic {self.name!r}>"

    @property
    def aio(self) -> AsyncTopic:
        return AsyncTopic(self)

    @blocking
    def subscribe(
        self, queue: str, where: Where = EVERY_PAYLOAD, *, conn: Any = None
    ) -> Flow[None]:
        """Subscribing again replaces the filter."""
        name = check_destination(queue)
        refuse_none(where=where)
        parse_where(where)
        self._handle.setup.subscriptions[self.name, name] = where
        if (postponed := self._handle.postponed_setup()) is not None:
            postponed.subscriptions[self.name, name] = where
            return
        subscribing = partial(subscriptions.subscribe, topic=self.name, queue=name, where=where)
        yield from self._handle.database.transaction(subscribing, conn=conn, repeatable=True)

    @blocking
    def unsubscribe(self, queue: str, *, conn: Any = None) -> Flow[bool]:
        """Returns whether it was subscribed. What it has been sent stays."""
        name = check_destination(queue)
        self._handle.setup.subscriptions.pop((self.name, name), None)
        return self._handle.database.transaction(
            lambda tx: subscriptions.unsubscribe(tx, self.name, name), conn=conn
        )

    @blocking
    def subscriptions(self) -> Flow[list[Subscription]]:
        return self._handle.database.read(lambda tx: subscriptions.of_topic(tx, self.name))

    @blocking
    def publish(
        self, payload: Any, *, conn: Any = None, **options: Unpack[SendOptions]
    ) -> Flow[dict[str, Ticket]]:
        """Send to every matching subscriber in one transaction. Returns a ticket by queue."""
        draft = Sender().prepare(replace(to_draft(payload, options), queue=None), self.name)
        sent = yield from publish_prepared(self._handle, draft, conn)
        return {queue: Ticket(self._handle, *one) for queue, one in sent.items()}


@forwardable
def publish_prepared(handle: DatabaseHandle, draft: Prepared, conn: Any) -> Flow[dict[str, Sent]]:
    """The draft has the topic's name for its queue."""
    return handle.database.transaction(
        lambda tx: subscriptions.publish(tx, draft.queue, draft), conn=conn, sends=True
    )


class AsyncTopic(Awaitables[Topic]):
    subscribe = awaitable(Topic.subscribe)
    unsubscribe = awaitable(Topic.unsubscribe)
    subscriptions = awaitable(Topic.subscriptions)
    publish = awaitable(Topic.publish)
