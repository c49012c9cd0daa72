"""A named queue, and a table of the user's as one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack, cast, overload

from msgspec import UNSET, UnsetType

from rowq.client import queue_admin
from rowq.client.application import Application, Handler, HandlerOptions, TaskOptions
from rowq.client.calls import Address, Awaitables, awaitable, blocking, steps
from rowq.client.delivery import Assignment, Delivery, claim_within, read_case, received
from rowq.client.find.search import Criteria, FindOptions, Search, claim_filter
from rowq.client.find.selection import AsyncSelection, Selection
from rowq.client.sending import Ticket, prepare_many, send_all, send_one
from rowq.client.settler import Recall, recall_paused, write_lasting
from rowq.client.task import Task, handler_of
from rowq.client.tenant import AsyncTenant, Tenant
from rowq.client.workflow import AnySteps, Workflow
from rowq.model import limits
from rowq.model.claims import Claim
from rowq.model.draft import SendOptions, to_draft
from rowq.model.figures import EditResult, Stats, TenantStats
from rowq.model.filters import EVERY_PAYLOAD, Where, parse_where, refuse_none
from rowq.model.flow import Flow
from rowq.model.message import Message, row_of
from rowq.model.row import PERSON, RECEIVER
from rowq.model.settings import SettingChanges, Settings, check_changes
from rowq.model.time import Duration, to_micros, to_seconds
from rowq.store import attach, queues
from rowq.store.gates import tenant_stats
from rowq.store.layouts.attached import Attached
from rowq.store.reads import select

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")


class Queue:
    """Get one from `Broker.queue`. It exists from its first use."""

    def __init__(self, address: Address, application: Application) -> None:
        self._address, self._application = address, application

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @property
    def name(self) -> str:
        return self._address.queue

    @property
    def aio(self) -> AsyncQueue:
        return AsyncQueue(self)

    @blocking
    def send(
        self, payload: Any, *, conn: Any = None, **options: Unpack[SendOptions]
    ) -> Flow[Ticket]:
        """Send a payload or a Draft. With `conn`, it commits or rolls back with the caller."""
        return send_one(self._address, to_draft(payload, options) if options else payload, conn)

    @blocking
    def send_many(
        self,
        items: Iterable[Any],
        conn: Any = None,
        *,
        on_progress: Callable[[int], object] | None = None,
    ) -> Flow[int]:
        """Send payloads or Drafts, all or none, in flat memory. Returns how many were new.

        `on_progress` is told how many have been written so far.
        """
        return send_all(self._address, prepare_many(items, self._address), conn, on_progress)

    @blocking
    def receive(
        self,
        limit: int = 1,
        lease: Duration = 30,
        wait: Duration = 0,
        kind: str | Collection[str] | UnsetType | None = UNSET,
        where: Where = EVERY_PAYLOAD,
        *,
        group_runs: bool = False,
        tenant: str | UnsetType | None = UNSET,
    ) -> Flow[list[Delivery[Any]]]:
        """Lease up to `limit` messages, waiting up to `wait` for the first. `kind` may be a list.

        With `group_runs`, a group gives its next due messages together, in order, and not just one.
        """
        request = Claim(
            self.name,
            limits.check_integer(limit, "limit", 1, limits.MAX_RECEIVE),
            RECEIVER,
            lease=to_micros(lease, "lease", positive=True),
            test=claim_filter(kind, where, tenant),
            group_runs=limits.check_flag(group_runs, "group_runs"),
        )
        rows = yield from claim_within(self._address, request, to_seconds(wait, "wait"))
        return received(self._address, rows)

    @blocking
    def take(
        self,
        name: str,
        *,
        kind: str | UnsetType | None = UNSET,
        where: Where = EVERY_PAYLOAD,
        tenant: str | UnsetType | None = UNSET,
    ) -> Flow[Assignment | None]:
        """Assign the next ready message to a person."""
        name = limits.check_name(name, "The assignee's name")
        request = Claim(self.name, 1, PERSON, name, test=claim_filter(kind, where, tenant))
        rows = yield from claim_within(self._address, request, 0)
        return Assignment(self._address, rows[0]) if rows else None

    @blocking
    def assignments(self, name: str | UnsetType = UNSET) -> Flow[list[Assignment]]:
        """What one person has taken, or everyone."""
        refuse_none(name=name)
        found = self.find("assigned") if name is UNSET else self.find("assigned", assignee=name)
        after = None
        cases: list[Assignment] = []
        while True:
            messages, after = yield from steps(found.page)(limits.MAX_RECEIVE, after)
            cases += [Assignment(self._address, row_of(message)) for message in messages]
            if after is None:
                return cases

    @overload
    def handler(self, function: F, /) -> F: ...
    @overload
    def handler(self, kind: str, /, **options: Any) -> Callable[[F], F]: ...
    @overload
    def handler(self, /, **options: Unpack[HandlerOptions]) -> Callable[[F], F]: ...
    def handler(self, first: Any = None, /, **options: Any) -> Any:
        """Decorate a function that workers call with each delivery; it returns the result."""

        def register(function: F) -> F:
            self._application.add_handler(self.name, Handler(function, options))
            return function

        if isinstance(first, str):
            options["kind"], first = first, None
        return register if first is None else register(first)

    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> Callable[[Callable[P, R]], Task[P, R]]: ...
    def task(self, function: Any = None, /, **options: Any) -> Any:
        """Decorate a function so that `function.send(…)` has a worker call it."""
        return self._declare(Task, options, function)

    @overload
    def workflow(self, function: Callable[Concatenate[AnySteps, P], R], /) -> Task[P, R]: ...
    @overload
    def workflow(
        self, /, **options: Unpack[TaskOptions]
    ) -> Callable[[Callable[Concatenate[AnySteps, P], R]], Task[P, R]]: ...
    def workflow(self, function: Any = None, /, **options: Any) -> Any:
        """Like `task`, for a function that takes `Steps` first. After a crash or a wait it runs
        again from the top, and its finished steps give their stored results."""
        return self._declare(Workflow, options, function)

    def _declare(self, kind: type[Task[..., Any]], options: dict[str, Any], function: Any) -> Any:
        if function is None:
            return partial(self._declare, kind, options)
        task = kind(self._address, function, options)
        self._application.add_handler(self.name, handler_of(task))
        return task

    def find(
        self, state: str | Iterable[str] = "live", **options: Unpack[FindOptions]
    ) -> Selection:
        """Messages in a state, in several, or in `live` (the default), `finished` or `all`."""
        return Selection(Search(self._address, Criteria(state, options)))

    @blocking
    def get(self, id: Any) -> Flow[Message[Any] | None]:
        row = yield from read_case(self._address, id)
        return Message(row) if row and row.queue == self.name else None

    @blocking
    def stats(self) -> Flow[Stats]:
        layout, read = (yield from self._address.layout()), self._address.database.read
        return (yield from read(lambda tx: select.stats(tx, layout, self.name)))

    def tenant(self, name: str) -> Tenant:
        return Tenant(self._address, name)

    @blocking
    def tenants(self, limit: int | None = None) -> Flow[list[TenantStats]]:
        """The tenants with live messages, a setting or a pause: the largest first.

        This reads the whole queue.
        """
        most = None if limit is None else limits.check_integer(limit, "limit", 1, limits.MAX_ID)
        queue_admin.check_has_tenants(self._address)
        return self._address.database.read(lambda tx: tenant_stats.stats(tx, self.name, None, most))

    @blocking
    def settings(self) -> Flow[Settings]:
        read = self._address.database.read
        return (yield from read(lambda tx: queues.settings_of(tx.dialect, [self.name])))[self.name]

    @blocking
    def configure(self, **changes: Unpack[SettingChanges]) -> Flow[Settings]:
        """Change the named settings, for every process, and return them all."""
        checked = check_changes(self.name, changes)
        postponed = self._address.handle.postponed_setup()
        if postponed is not None and self._address.table is None:
            postponed.settings.setdefault(self.name, {}).update(changes)
            return Settings(**checked)
        settings = yield from queue_admin.configure(self._address, checked)
        if self._address.table is None and settings.idle is None:
            self._address.handle.setup.settings.setdefault(self.name, {}).update(changes)
        return settings

    @blocking
    def pause(self, *, in_advance: bool = True) -> Flow[None]:
        """Stop claims. Sends go on, and running messages finish.

        With `in_advance=False` it raises NotFound for a queue that has never been used.
        """
        if not limits.check_flag(in_advance, "in_advance"):
            yield from queue_admin.find_for_pause(self._address)
        yield from queue_admin.configure(self._address, {"paused": True}, write_lasting)
        recall_paused(Recall(self.name))

    @blocking
    def resume(self) -> Flow[None]:
        yield from queue_admin.configure(self._address, {"paused": False}, write_lasting)

    @blocking
    def index(self, field: str | tuple[str, ...]) -> Flow[bool]:
        """Make `find` fast for a payload field's values. Returns False if it already was."""
        return queue_admin.change_index(self._address, field)

    @blocking
    def drop_index(self, field: str | tuple[str, ...]) -> Flow[bool]:
        return queue_admin.change_index(self._address, field, drop=True)

    @blocking
    def purge(self) -> Flow[EditResult]:
        """Delete every live message, leased ones too, but for those that a stream holds."""
        return queue_admin.purge(self._address, "live")

    @blocking
    def delete(self) -> Flow[None]:
        """Delete the queue: its messages, history, settings and subscriptions."""
        self._address.handle.setup.forget_queue(self.name)
        return queue_admin.delete_queue(self._address)


def address_of(queue: Queue) -> Address:
    """For rowq's own modules. It is no attribute, since every public name is promised for good."""
    return queue._address  # noqa: SLF001


class AsyncQueue(Awaitables[Queue]):
    send = awaitable(Queue.send)
    send_many = awaitable(Queue.send_many)
    receive = awaitable(Queue.receive)
    take = awaitable(Queue.take)
    assignments = awaitable(Queue.assignments)
    get = awaitable(Queue.get)
    stats = awaitable(Queue.stats)
    tenants = awaitable(Queue.tenants)
    settings = awaitable(Queue.settings)
    configure = awaitable(Queue.configure)
    pause = awaitable(Queue.pause)
    resume = awaitable(Queue.resume)
    index = awaitable(Queue.index)
    drop_index = awaitable(Queue.drop_index)
    purge = awaitable(Queue.purge)
    delete = awaitable(Queue.delete)

    def find(
        self, state: str | Iterable[str] = "live", **options: Unpack[FindOptions]
    ) -> AsyncSelection:
        return self._owner.find(state, **options).aio

    def tenant(self, name: str) -> AsyncTenant:
        return self._owner.tenant(name).aio


class AttachedTable(Queue):
    """Get one from `Broker.attach`. A message's id is its row's key, and its payload the row."""

    @property
    def table(self) -> str:
        return self._address.table or ""

    @property
    def aio(self) -> AsyncAttachedTable:
        return AsyncAttachedTable(self)

    @blocking
    def migrate(self) -> Flow[None]:
        """Add the queue's columns and index to the table. That queues no row."""
        yield from self._address.database.transaction(lambda tx: attach.migrate(tx, self.table))
        self._address.forget_layout()
        yield from queue_admin.configure(self._address, {})  # Lists it among the queues.

    @blocking
    def migration_sql(self) -> Flow[str]:
        """What `migrate` would run."""
        steps = yield from self._address.database.read(lambda tx: attach.statements(tx, self.table))
        return "".join(f"{statement};\n" for statement in steps)

    @blocking
    def enqueue(
        self,
        where: Where = EVERY_PAYLOAD,
        conn: Any = None,
        *,
        delay: Duration = 0,
        priority: int = 0,
    ) -> Flow[int]:
        """Queue the matching rows that have no status yet, and return how many.

        To run a finished row again, requeue it.
        """
        refuse_none(where=where)
        queueing = partial(
            attach.enqueue_page,
            layout=cast(Attached, (yield from self._address.layout(conn))),
            test=parse_where(where),
            delay=to_micros(delay, "delay"),
            priority=limits.check_priority(priority),
        )
        database, total, after = self._address.database, 0, None
        while keys := (yield from database.transaction(partial(queueing, after=after), conn=conn)):
            total, after = total + len(keys), keys[-1]
        return total


class AsyncAttachedTable(AsyncQueue):
    migrate = awaitable(AttachedTable.migrate)
    migration_sql = awaitable(AttachedTable.migration_sql)
    enqueue = awaitable(AttachedTable.enqueue)
