"""The broker as one token may see it.

A token can be limited to some queues and topics. A request names a queue in many ways: in its path,
as the place to move or reply to, by a message's id, or inside a receipt. So a handler asks an
Access for whatever a request names, and for every list. A route is closed to limited tokens until
it declares, with `checks_reach`, that it does so.

A message or a setting of its own queue may name another queue. An answer shows HIDDEN for that.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from rowq.client.broker import Broker, database_of, handle_of
from rowq.client.delivery import Lease, settler_of
from rowq.client.find.selection import Selection, search_of
from rowq.client.queue import Queue
from rowq.client.queue_admin import NothingToPause
from rowq.client.schedules import Schedules
from rowq.client.sending import timeline_of
from rowq.client.topic import Topic
from rowq.model.draft import ATTACHED_PREFIX, Draft
from rowq.model.errors import NotFound
from rowq.model.figures import EditResult, Subscription, WorkerInfo
from rowq.model.flow import run_async
from rowq.model.limits import brief, name_of
from rowq.model.message import Message, row_of
from rowq.model.outcome import LeaseId
from rowq.model.payload import write_json
from rowq.model.people import needs_sign_in
from rowq.model.row import Row
from rowq.model.settings import Settings, check_changes
from rowq.model.trail import ARRIVALS, Author, TrailEntry, check_author, read_trail
from rowq.model.workflows import Timeline
from rowq.server.problems import Forbidden, logger
from rowq.server.tokens import Scope, Token
from rowq.store.messages.leases import queues_of

T = TypeVar("T")
M = TypeVar("M", bound=Message[Any])

HIDDEN = "(hidden)"


@dataclass(slots=True)
class Access:
    broker: Broker
    token: Token

    def admit(self, *any_of: Scope, checks_reach: bool) -> None:
        if not self.token.allows(*any_of):
            raise Forbidden(f"This needs a token with the scope {' or '.join(any_of)}.")
        if self.token.is_limited and not checks_reach:
            raise Forbidden("This needs a token that is not limited to some queues and topics.")

    def queue(self, name: str) -> Queue:
        queue = self.broker.queue(name)
        if not self.token.reaches(queue.name):
            raise Forbidden(f"This token is not for the queue {brief(name)}.")
        return queue

    def topic(self, name: str) -> Topic:
        topic = self.broker.topic(name)
        if not self.token.reaches_topic(topic.name):
            raise Forbidden(f"This token is not for the topic {brief(name)}.")
        return topic

    def check_queue(self, name: Any) -> None:
        """For a queue that messages would go to, such as a dead-letter queue."""
        if name is not None and self.token.is_limited:
            self.queue(name)

    def check_draft(self, draft: Draft) -> Draft:
        """Whoever handles a message sends its reply, and may be allowed more than its sender."""
        self.check_queue(draft.reply_to)
        return draft

    async def check_person(self, queue: str, name: str) -> None:
        """For a request that acts in a person's name."""
        if self.token.name not in (None, name):
            raise Forbidden(
                f"This token is {self.token.name}'s, so it cannot act as {brief(name)}."
            )
        await self.check_verified(queue)

    async def check_verified(self, queue: str) -> None:
        """For whatever changes a queue's messages, or the rules that bind its people."""
        if self.token.name is None and (await self.queue(queue).aio.settings()).second_person:
            raise Forbidden(needs_sign_in(queue))

    async def author(self, queue: str, edit: str, by: object, comment: object) -> Author:
        """Who makes an edit. `by` is a typed name, which counts only if there is no verified one.

        The log gets it too, since a deletion leaves no trail.
        """
        author = check_author(self.token.name or by, comment)
        await self.check_person(queue, author.by or "")
        if author.by is not None:
            author = author._replace(unverified=self.token.name is None)
        logger.info("%r asks to %s messages of %r.", author.who or "A shared token", edit, queue)
        return author

    async def edit(self, found: Selection, edit: str, arguments: dict[str, Any]) -> EditResult:
        """Calls the method of that name. Among the arguments may be `by` and `comment`."""
        self.check_queue(name_of(arguments.get("queue")))
        typed = arguments.pop("by", None), arguments.pop("comment", None)
        author = await self.author(search_of(found).address.queue, edit, *typed)
        arguments |= {} if edit == "delete" else {"by": author}
        result: EditResult = await getattr(found.aio, edit)(**arguments)
        return result

    async def configure(self, queue: Queue, changes: dict[str, Any]) -> Settings:
        checked = check_changes(queue.name, changes)
        for destination in (checked.get("dead_letter"), *checked.get("stages", ())):
            self.check_queue(destination)
        self.admit("admin", checks_reach="limit" not in checked)  # That changes others' shares.
        if self.token.name is None:
            settings = await queue.aio.settings()
            if replace(settings, **checked) == settings and settings.second_person:
                return self.settings(settings)  # An application repeats them as it starts.
            await self.check_verified(queue.name)
            if not checked.get("second_person"):  # Someone may be turning it on just now.
                changes.pop("second_person", None)
        return self.settings(await queue.aio.configure(**changes))

    def name(self, queue: str) -> str:
        return queue if self.token.reaches(queue) else HIDDEN

    def hiding(self, row: Row) -> Row:
        """Changes the row, which must be the request's own."""
        if self.token.is_limited:
            row.reply_to = row.reply_to and self.name(row.reply_to)
            row.moved_from = row.moved_from and self.name(row.moved_from)
            row.died_in = row.died_in and self.name(row.died_in)
            row.trail = row.trail and write_json(list(map(self._entry, read_trail(row.trail))))
        return row

    def shown(self, message: M) -> M:
        self.hiding(row_of(message))
        return message

    def _entry(self, entry: TrailEntry) -> TrailEntry:
        note = entry.note or ""
        if entry.event == "handled":
            how, _, queue = note.partition(" in ")
            return replace(entry, note=f"{how} in {self.name(queue)}")
        if entry.event not in ARRIVALS or not note.startswith("from "):
            return entry
        names = note.removeprefix("from ").split(" to ")
        # There are more parts if a queue's name has the word "to" in it.
        old, new = map(self.name, names) if len(names) == 2 else (HIDDEN, HIDDEN)
        return replace(entry, note=f"from {old} to {new}")

    def settings(self, settings: Settings) -> Settings:
        if not self.token.is_limited:
            return settings
        dead_letter = settings.dead_letter and self.name(settings.dead_letter)
        stages = list(map(self.name, settings.stages))
        return replace(settings, dead_letter=dead_letter, stages=stages, sqs={})

    @contextmanager
    def suggesting_own_queues(self) -> Iterator[None]:
        try:
            yield
        except NothingToPause as error:
            if error.what == "queue":
                error.known = list(filter(self.token.reaches, error.known))
            raise

    def by_queue(self, answers: Mapping[str, T]) -> dict[str, T]:
        """A publisher learns how many queues got a copy, and the names of its own."""
        return {
            queue if self.token.reaches(queue) else f"{HIDDEN} {number}": answer
            for number, (queue, answer) in enumerate(answers.items(), 1)
        }

    async def queues(self) -> list[Queue]:
        return [one for one in await self.broker.aio.queues() if self.token.reaches(one.name)]

    async def topics(self) -> list[Topic]:
        return [one for one in await self.broker.aio.topics() if self.token.reaches_topic(one.name)]

    async def subscriptions(self, topic: Topic) -> list[Subscription]:
        return [one for one in await topic.aio.subscriptions() if self.token.reaches(one.queue)]

    @property
    def schedules(self) -> Schedules:
        return Schedules(handle_of(self.broker), self.token.reaches)

    async def workers(self) -> list[WorkerInfo]:
        everyone = await self.broker.aio.workers()
        if not self.token.is_limited:
            return everyone
        return [
            replace(worker, queues=theirs)
            for worker in everyone
            if (theirs := list(filter(self.token.reaches, worker.queues)))
        ]

    async def get(self, message_id: Any) -> Message[Any] | None:
        """A message of another queue looks like none, so that trying ids tells nothing."""
        message = await self.broker.aio.get(message_id)
        return message if message and self.token.reaches(message.queue) else None

    async def message(self, message_id: Any) -> Message[Any]:
        if not self.token.is_limited:
            return await self.broker.ticket(message_id).aio.get()
        if (message := await self.get(message_id)) is None:
            raise NotFound(f"No queue of this token has a message {brief(message_id)}.")
        return message

    async def check_message(self, message_id: Any) -> None:
        if self.token.is_limited:
            await self.message(message_id)

    async def timeline(self, message_id: Any, most_children: int | None, start: int) -> Timeline:
        """A workflow's steps. Children in other queues are counted, and not shown."""
        await self.check_message(message_id)
        timeline = await run_async(
            timeline_of(handle_of(self.broker), message_id, most_children, start)
        )
        return timeline.within(self.token.reaches) if self.token.is_limited else timeline

    async def leases(self, receipts: Iterable[str]) -> list[Lease]:
        leases = list(map(self.broker.lease, receipts))
        by_queue: dict[str, list[LeaseId]] = {}
        for settler in map(settler_of, leases) if self.token.is_limited else ():
            by_queue.setdefault(settler.address.queue, []).append((settler.id, settler.token))
        await self.check_leases(by_queue)
        return leases

    async def check_leases(self, by_queue: Mapping[str, Iterable[LeaseId]]) -> None:
        """Anyone can rewrite the queue in a receipt, so the database is asked where each is."""
        if not self.token.is_limited:
            return
        in_own_tables: set[LeaseId] = set()
        for name, leases in by_queue.items():
            if not self.queue(name).name.startswith(ATTACHED_PREFIX):
                in_own_tables.update(leases)
        if in_own_tables:
            reading = database_of(self.broker).read(lambda tx: queues_of(tx, in_own_tables))
            if not all(map(self.token.reaches, await run_async(reading))):
                raise Forbidden("That receipt is for a queue that this token is not for.")
