"""How a call reaches its queue: blocking or awaited, on the database or through a server.

A method is written once, as a flow. If the broker has a server's URL, the call is forwarded.

Queues, tickets and searches are the same objects on either kind of broker, since `bind` and
$ROWQ_URL can choose the kind after they were made. So a call runs as usual, checking its arguments,
until it asks for the database. On a remote broker that raises NeedsDatabase. The nearest
forwardable call around it catches that, and has the server make the whole call. remote/ lists the
calls that a server makes; any other is refused by its name.
"""

from __future__ import annotations

import functools
import inspect
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow, run, run_async
from rowq.model.settings import Setup
from rowq.store import attach
from rowq.store.connections.database import Database
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Op, Tx

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")


class Remote(ABC):
    """What stands in a broker's database's place. Its text is its URL."""

    poll_interval: float
    schema_name = None

    def hosts_transaction(self) -> Flow[None]:
        """As a Database's: no framework's transaction is ever joined."""
        yield from ()

    @abstractmethod
    def forward(
        self, flow: Callable[..., Flow[T]], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Flow[T]: ...

    @abstractmethod
    def close(self) -> None: ...


class NeedsDatabase(InvalidInput):
    def __init__(self, remote: Remote) -> None:
        super().__init__(needs_database(remote, "This"))
        self.remote = remote


def needs_database(remote: Remote, what: str) -> str:
    return f"{what} needs the database itself, and {remote} is a server. Use the database's URL."


def is_server_url(target: object) -> bool:
    return isinstance(target, str) and target.strip().lower().startswith(("http://", "https://"))


def forwardable(flow: Callable[P, Flow[T]]) -> Callable[P, Flow[T]]:
    """The flow must change nothing before it first asks for the database."""

    @functools.wraps(flow)
    def here_or_there(*args: P.args, **kwargs: P.kwargs) -> Flow[T]:
        try:
            return (yield from flow(*args, **kwargs))
        except NeedsDatabase as need:
            remote = need.remote
        return (yield from remote.forward(flow, args, kwargs))

    return here_or_there


def blocking(flow: Callable[Concatenate[S, P], Flow[T]]) -> Callable[Concatenate[S, P], T]:
    flow = forwardable(flow)

    @functools.wraps(flow)
    def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(flow(self, *args, **kwargs))

    # `help()` should say what the call returns, and not that it is a flow.
    signature = inspect.signature(flow)
    result = str(signature.return_annotation).removeprefix("Flow[").removesuffix("]")
    call.__signature__ = signature.replace(return_annotation=result)  # type: ignore[attr-defined]
    return call


def steps(method: Callable[P, T]) -> Callable[P, Flow[T]]:
    """The flow behind a bound blocking method, for use inside another flow."""
    bound: Any = method
    return functools.partial(bound.__func__.__wrapped__, bound.__self__)


class Awaitables(Generic[S]):
    """The base of each `.aio`."""

    def __init__(self, owner: S) -> None:
        self._owner = owner


def awaitable(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    name = method.__name__

    @functools.wraps(method)
    async def call(self: Awaitables[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await run_async(steps(getattr(self._owner, name))(*args, **kwargs))
        return result

    return call


class DatabaseHandle:
    """A broker's database. It is looked up at each use, since it may be chosen late or changed."""

    def __init__(self, opener: Callable[[object], Database | Remote], target: object) -> None:
        self._opener, self._lock = opener, threading.Lock()
        self.setup = Setup()
        self.bound = None if target is None else opener(target)

    def __deepcopy__(self, _: object) -> DatabaseHandle:
        """A copy of a ticket is on the same database. Django copies a test's data in this way."""
        return self

    @property
    def database(self) -> Database:
        if isinstance(target := self.target, Remote):
            raise NeedsDatabase(target)
        return target

    @property
    def target(self) -> Database | Remote:
        if self.bound is None:
            if not (url := os.environ.get("ROWQ_URL")):
                raise InvalidInput("No database: pass a URL to rowq.connect, or set ROWQ_URL.")
            with self._lock:
                self.bound = self.bound or self._opener(url)
        return self.bound

    def postponed_setup(self) -> Setup | None:
        """Where to keep settings and subscriptions, if it is too early to store them."""
        return None

    def bind(self, target: object) -> None:
        previous, self.bound = self.bound, self._opener(target)
        if previous is not None:
            previous.close()


class Address:
    """Where a queue is: its database, its name, and the layout that stores it."""

    def __init__(self, handle: DatabaseHandle, queue: str) -> None:
        self.handle, self.queue = handle, queue
        is_attached = queue.startswith(ATTACHED_PREFIX)
        self.table = queue.removeprefix(ATTACHED_PREFIX) if is_attached else None
        self.delete_when_done = False
        self._described: tuple[Database, LiveLayout] | None = None

    def __deepcopy__(self, _: object) -> Address:
        return self

    @property
    def database(self) -> Database:
        return self.handle.database

    def layout(self, conn: Any = None) -> Flow[LiveLayout]:
        if (table := self.table) is None:
            return LIVE
        database = self.database
        if self._described is None or self._described[0] is not database:
            describing = functools.partial(attach.layout_of, delete_when_done=self.delete_when_done)
            layout = yield from database.read(lambda tx: describing(tx, self.queue, table), conn)
            self._described = (database, layout)
        return self._described[1]

    def read_by_index(
        self,
        op: Callable[Concatenate[Tx, LiveLayout, str, P], Op[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Flow[T]:
        """For the store's reads of one queue, which take its layout and its name first."""
        layout, read = (yield from self.layout()), self.database.read_by_index
        return (yield from read(lambda tx: op(tx, layout, self.queue, *args, **kwargs)))

    def forget_layout(self) -> None:
        self._described = None
