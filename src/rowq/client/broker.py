"""The entry point: one database, its queues and the application's handlers."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

from msgspec import UNSET, UnsetType

from rowq.client import queue_admin
from rowq.client.application import Application
from rowq.client.backend import WorkerBackend
from rowq.client.calls import (
    Address,
    Awaitables,
    DatabaseHandle,
    Remote,
    awaitable,
    blocking,
    is_server_url,
    steps,
)
from rowq.client.delivery import Assignment, Lease, settler_of
from rowq.client.queue import AttachedTable, Queue, address_of
from rowq.client.queue_admin import AsyncLimit, Limit
from rowq.client.schedules import Schedule, Schedules, schedule_on
from rowq.client.sending import Sender, Ticket, look_up
from rowq.client.settler import lease_lost, settle_each, settler_for
from rowq.client.sql_backend import SqlBackend
from rowq.client.tenant import AsyncBrokerTenant, BrokerTenant
from rowq.client.topic import Topic
from rowq.client.upkeep import Upkeep
from rowq.model.cron import Definition, Overlap, define
from rowq.model.draft import ATTACHED_PREFIX, Draft, check_destination, prepare
from rowq.model.errors import InvalidInput
from rowq.model.figures import WorkerInfo
from rowq.model.flow import Flow
from rowq.model.limits import check_integer, check_name
from rowq.model.message import Message, row_of
from rowq.model.outcome import Receipt
from rowq.model.row import PERSON
from rowq.model.settings import LimitSettings, Setup, new_temporary_name
from rowq.model.time import Duration, to_seconds
from rowq.store import queues, subscriptions, workers
from rowq.store.connections.database import Database, default_timeout
from rowq.store.dialects import dialect_named
from rowq.store.gates import limit_changes
from rowq.store.layouts.own import LIVE
from rowq.store.schema import migrator
from rowq.store.schema.named_schema import check_schema_name, chosen_schema_name, in_schema

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

    from rowq.client.remote.server import RemoteServer

M = TypeVar("M", bound=Callable[..., Any])


class Inline(NamedTuple):
    """How `drain` runs jobs in a test's thread."""

    backend: WorkerBackend
    conn: Any  # The test's connection, which every call is to join.
    run_coroutine: Callable[[Coroutine[Any, Any, Any]], Any] | None  # None leaves it to asyncio.


class Broker:
    """A broker on a URL, on a SQLAlchemy Engine, or else on $ROWQ_URL. It connects at first use.
    It is safe to share between threads and tasks, and across a fork.

    `poll_interval` is the longest that an idle consumer sleeps: one second, or a quarter on MySQL
    and MariaDB. `notify=False` turns off the wake-ups that cut such a sleep short.
    `timeout` is how long a connection may stay silent: $ROWQ_DATABASE_TIMEOUT, or else 30 seconds.
    `schema_name` is the PostgreSQL schema for rowq's tables; by default, $ROWQ_SCHEMA_NAME.

    With the http or https URL of `rowq serve`, it needs no database access. `token` is then one of
    that server's; by default, $ROWQ_CLIENT_TOKEN.
    """

    def __init__(
        self,
        url: str | URL | Engine | None = None,
        *,
        pool_size: int = 10,
        poll_interval: Duration | None = None,
        notify: bool = True,
        timeout: Duration | None = None,
        schema_name: str | None = None,
        token: str | None = None,
    ) -> None:
        if poll_interval is not None:
            poll_interval = to_seconds(poll_interval, "poll_interval", positive=True)
        if timeout is not None:
            timeout = to_seconds(timeout, "timeout", positive=True)
        if schema_name is not None:
            check_schema_name(schema_name, "schema_name")
        self._schema_name = schema_name
        options = (check_integer(pool_size, "pool_size", 1, 1000), poll_interval, notify, timeout)

        def open_target(target: object) -> Database | Remote:
            if not is_server_url(target):
                return Database(target, *options, schema_name)
            from rowq.client.remote.server import RemoteServer

            return RemoteServer(str(target), token, *options[:3], timeout or default_timeout())

        self._handle = DatabaseHandle(open_target, url)
        self._application = Application()
        self._lock = threading.Lock()
        # Weak, so that a server which is asked about many names does not remember them all.
        self._queues: weakref.WeakValueDictionary[str, Queue] = weakref.WeakValueDictionary()
        self._attached: set[Queue] = set()  # Kept, since they remember `delete_when_done`.

    def __repr__(self) -> str:
        return f"<Broker on {self._handle.bound or 'no database yet'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def aio(self) -> AsyncBroker:
        return AsyncBroker(self)

    @property
    def url(self) -> str:
        """The database's URL, without its password, or the server's."""
        return str(self._handle.target)

    def bind(self, url: str | URL | Engine) -> None:
        """Point this broker, with its handlers and schedules, at another database."""
        self._handle.bind(url)

    def close(self) -> None:
        """Close its connections. Using it again opens new ones."""
        if self._handle.bound is not None:
            self._handle.bound.close()

    @blocking
    def migrate(self, conn: Any = None) -> Flow[bool]:
        """Create or upgrade rowq's tables. Returns whether there was anything to do.

        With `conn`, it runs on that connection, and in its transaction where the database can.
        """
        database = self._handle.database
        return database.migrate() if conn is None else database.migrate_on(conn)

    @blocking
    def migration_sql(self, dialect: str | None = None, *, pending: bool = False) -> Flow[str]:
        """The whole schema, for another migration tool. Given a dialect, it connects to nothing.

        With `pending`, only the statements that this broker's database lacks.
        """
        if dialect and pending:
            raise InvalidInput("pending asks the database what it lacks, so it takes no dialect.")
        if dialect:
            bound = self._handle.bound
            name = chosen_schema_name((bound and bound.schema_name) or self._schema_name)
            chosen = in_schema(dialect_named(dialect), name)
        else:
            chosen = yield from self._handle.database.identify()
        script, lacking = migrator.whole_script(chosen), partial(migrator.pending_script, chosen)
        if pending:
            script = yield from self._handle.database.inspect(lacking)
        return "".join(f"{statement};\n\n" for statement in script)

    def queue(self, name: str) -> Queue:
        """The queue of that name; `table:NAME` is an attached table."""
        name = check_name(name, "The queue's name")
        with self._lock:
            if (queue := self._queues.get(name)) is None:
                kind = AttachedTable if name.startswith(ATTACHED_PREFIX) else Queue
                queue = self._queues[name] = kind(Address(self._handle, name), self._application)
        return queue

    def attach(self, table: str, *, delete_when_done: bool = False) -> AttachedTable:
        """One of the application's own tables as a queue, once `rowq attach` has prepared it."""
        attached = cast(AttachedTable, self.queue(ATTACHED_PREFIX + check_name(table, "table")))
        address_of(attached).delete_when_done = delete_when_done
        address_of(attached).forget_layout()
        self._attached.add(attached)
        return attached

    @blocking
    def temporary_queue(self, idle: Duration = 60) -> Flow[Queue]:
        """A new queue, deleted once nobody has received from it for `idle`."""
        queue = self.queue(new_temporary_name())
        changes = {"idle": to_seconds(idle, "idle", positive=True)}
        yield from queue_admin.configure(address_of(queue), changes)
        return queue

    @blocking
    def queues(self) -> Flow[list[Queue]]:
        """Every queue that has messages, history, settings or a subscription."""
        return [self.queue(name) for name in (yield from self._handle.database.read(queues.names))]

    def tenant(self, name: str) -> BrokerTenant:
        """One tenant in every queue. For its limits and its pause, see `Queue.tenant`."""
        return BrokerTenant(self._handle, name)

    def limit(self, name: str) -> Limit:
        """A `max_running` and a `rate` for several queues together."""
        return Limit(self._handle, name)

    @blocking
    def limits(self) -> Flow[list[LimitSettings]]:
        return self._handle.database.read(limit_changes.shared)

    def topic(self, name: str) -> Topic:
        return Topic(self._handle, check_name(name, "The topic's name"))

    @blocking
    def topics(self) -> Flow[list[Topic]]:
        found = yield from self._handle.database.read(lambda tx: subscriptions.of_topic(tx, None))
        return [self.topic(name) for name in dict.fromkeys(one.topic for one in found)]

    @blocking
    def get(self, id: int, *, conn: Any = None) -> Flow[Message[Any] | None]:
        """A message of any queue, live or in history."""
        return look_up(self._handle, id, conn)

    def ticket(self, id: int) -> Ticket:
        return Ticket(self._handle, LIVE.key_of(id)[0])

    def lease(self, receipt: str) -> Lease:
        """The lease behind a delivery's receipt, from any process."""
        parsed = Receipt.parse(receipt)
        address = address_of(self.queue(parsed.queue))
        if address.table is None:
            LIVE.key_of(parsed.id)
        message_id = tuple(parsed.id) if type(parsed.id) is list else parsed.id
        return Lease(settler_for(address, message_id, parsed.token))

    @blocking
    def assignment(self, receipt: str) -> Flow[Assignment]:
        """The assignment behind a receipt, from any process."""
        lease = settler_of(self.lease(receipt))
        message = yield from steps(self.queue(lease.address.queue).get)(lease.id)
        row = message and row_of(message)
        if not row or row.is_final or (row.holder, row.lease_token) != (PERSON, lease.token):
            raise lease_lost(lease.id)
        return Assignment(lease.address, row)

    @blocking
    def ack_many(self, leases: Iterable[Lease], conn: Any = None) -> Flow[list[bool]]:
        """Ack deliveries or leases together. Returns whether each was still held."""
        settlers = list(map(settler_of, leases))
        return settle_each(settlers, [settler.outcome("ack") for settler in settlers], conn)

    def schedule(
        self,
        name: str,
        cron: str,
        draft: Any,
        tz: str = "UTC",
        *,
        queue: str | None = None,
        overlap: Overlap = "allow",
    ) -> None:
        """Declare a message to send at each tick. Workers on this broker send it, once in all.

        `draft` is a task's draft, or any Draft or payload together with `queue`. While the last
        tick's message is live, `overlap` may "skip" a tick, or have its message "wait".
        """
        self._application.add_schedule(name, _definition(name, cron, draft, tz, queue, overlap))

    @blocking
    def save_schedule(
        self,
        name: str,
        cron: str,
        draft: Any,
        tz: str = "UTC",
        *,
        queue: str | None = None,
        overlap: Overlap = "allow",
        conn: Any = None,
    ) -> Flow[Schedule]:
        """As `schedule`, but kept in the database, where any worker finds it. It replaces the
        saved schedule of that name."""
        definition = _definition(name, cron, draft, tz, queue, overlap)
        if name in self._application.schedules:
            raise InvalidInput(f"This program declares the schedule {name!r}. Use another name.")
        Sender().give_tenant(definition.draft, draft)
        saved = yield from Schedules(self._handle).save(name, definition, conn)
        return schedule_on(self._handle, saved)

    @blocking
    def get_schedule(self, name: str) -> Flow[Schedule | None]:
        found = yield from Schedules(self._handle).listing({"name": name}, awaited=True)
        return schedule_on(self._handle, found[0]) if found else None

    @blocking
    def schedules(self, *, tenant: str | UnsetType | None = UNSET) -> Flow[list[Schedule]]:
        """The saved schedules, and those that workers are running with."""
        tests = {} if tenant is UNSET else {"tenant": tenant}
        found = yield from Schedules(self._handle).listing(tests)
        return [schedule_on(self._handle, one) for one in found]

    @blocking
    def workers(self) -> Flow[list[WorkerInfo]]:
        """The workers that have reported within the last half minute."""
        return self._handle.database.read(workers.alive)

    def middleware(self, wrap: M) -> M:
        """Decorate a function that wraps every job: it takes the delivery and yields once.

        It may be async, or return a context manager. The first registered is outermost.
        """
        self._application.add_middleware(wrap)
        return wrap

    def lifespan(self, around: M) -> M:
        """Decorate a function, sync or async, that yields once. Each worker runs what comes before
        the yield ahead of its first job, and the rest after its last.

        A function that returns a context manager serves too. The first registered is outermost.
        """
        self._application.add_lifespan(around)
        return around

    @blocking
    def upkeep(self) -> Flow[None]:
        """Expire, prune and tidy now, as workers, servers and streams do by themselves."""
        return Upkeep(self._handle).run(math.inf, everything=True)

    def _backend(self) -> WorkerBackend:
        """A subclass can give its workers another backend, or other handler transactions."""

        def address(name: str) -> Address:
            return address_of(self.queue(name))

        if isinstance(target := self._handle.target, Remote):
            return cast("RemoteServer", target).backend(address, self._application)
        return SqlBackend(self._handle, address, self._application.schedules)

    def _inline(self, conn: Any) -> AbstractContextManager[Inline]:
        return nullcontext(Inline(self._backend(), conn, None))


connect = Broker


def _definition(
    name: str, cron: str, draft: Any, tz: str, queue: str | None, overlap: str
) -> Definition:
    destination = queue or (draft.queue if isinstance(draft, Draft) else None)
    if destination is None:
        raise InvalidInput("Give the schedule a task's draft, or name its queue=.")
    return define(name, cron, tz, prepare(draft, check_destination(destination)), overlap)


# For rowq's own modules. These are no attributes, since every public name is promised for good.


def handle_of(broker: Broker) -> DatabaseHandle:
    return broker._handle  # noqa: SLF001


def database_of(broker: Broker) -> Database:
    return handle_of(broker).database


def application_of(broker: Broker) -> Application:
    return broker._application  # noqa: SLF001


def backend_of(broker: Broker) -> WorkerBackend:
    return broker._backend()  # noqa: SLF001


def inline_of(broker: Broker, conn: Any) -> AbstractContextManager[Inline]:
    return broker._inline(conn)  # noqa: SLF001


def apply_setup(broker: Broker, setup: Setup) -> None:
    for name, changes in list(setup.limits.items()):
        broker.limit(name).configure(**changes)
    for name, changes in list(setup.settings.items()):
        broker.queue(name).configure(**changes)
    for (topic, queue), where in list(setup.subscriptions.items()):
        broker.topic(topic).subscribe(queue, where or {})


class AsyncBroker(Awaitables[Broker]):
    migrate = awaitable(Broker.migrate)
    migration_sql = awaitable(Broker.migration_sql)
    temporary_queue = awaitable(Broker.temporary_queue)
    queues = awaitable(Broker.queues)
    limits = awaitable(Broker.limits)
    topics = awaitable(Broker.topics)
    get = awaitable(Broker.get)
    assignment = awaitable(Broker.assignment)
    ack_many = awaitable(Broker.ack_many)
    schedules = awaitable(Broker.schedules)
    save_schedule = awaitable(Broker.save_schedule)
    get_schedule = awaitable(Broker.get_schedule)
    workers = awaitable(Broker.workers)
    upkeep = awaitable(Broker.upkeep)

    def limit(self, name: str) -> AsyncLimit:
        return self._owner.limit(name).aio

    def tenant(self, name: str) -> AsyncBrokerTenant:
        return self._owner.tenant(name).aio
