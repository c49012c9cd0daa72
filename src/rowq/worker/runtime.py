"""A worker's life: it is assembled, it works inside the application's lifespans, and it stops."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
)
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from rowq.client.application import Lifespan, Middleware
from rowq.client.backend import Chore, WorkerBackend
from rowq.client.broker import Broker, application_of, backend_of
from rowq.client.queue import Queue, address_of
from rowq.client.settler import running_job
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.figures import REPORT_SECONDS
from rowq.worker.background import Reporter, Services, WaitingSlots, run_chores
from rowq.worker.calling import Submit, tracing_middleware
from rowq.worker.consumer import Consumer, consumers_of
from rowq.worker.executor import Executor
from rowq.worker.heartbeat import Heartbeat
from rowq.worker.loop import Bell, Loop
from rowq.worker.slots import Slots
from rowq.worker.stopping import Stopping
from rowq.worker.supervision import Supervision
from rowq.worker.watchdog import Watchdog

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

logger = logging.getLogger("rowq.worker")


_WRITE_LOCK_SECONDS = 60  # A wait for SQLite's write lock is no stall, up to this long.
_BLIP_SECONDS = 2  # Errors that pass within this long leave it healthy.


@dataclass(eq=False)
class Runtime:
    """What is behind a Worker. `prepare` comes first, and `serve` may then run on any thread."""

    broker: Broker
    _queues: Iterable[str | Queue] | None
    _concurrency: int
    _lease: float
    _grace: float

    def __post_init__(self) -> None:
        self._bell = Bell()
        self._stop_by = math.inf
        self._ended = threading.Event()
        self._ended.set()
        self._is_prepared = False
        self._excused_at = -math.inf
        self._loop_thread: int | None = None
        self.supervision: Supervision | None = None
        self.name = ""

    @property
    def healthy(self) -> bool:
        now = time.monotonic()
        return (
            self._is_prepared
            and now - min(self._loop.turned_at, self._reporter.reported_at) < 3 * REPORT_SECONDS
            and now - self._loop.failing_since < _BLIP_SECONDS
            and not self._heartbeat.is_behind
        )

    def slots(self) -> tuple[int, int]:
        """How many are in use, and how many there are."""
        return len(self._slots.running()), self._concurrency

    def stalled_for(self) -> float:
        """How long it is since its loop last turned. A turn that fails counts as progress."""
        # On SQLite the loop rightly waits while an exactly_once handler has the write lock.
        if self._backend.has_one_writer and any(
            job.handler.guarantee == "exactly_once" or job.handler.is_workflow
            for job in self._slots.running()
        ):
            self._excused_at = time.monotonic()
        allowed = _WRITE_LOCK_SECONDS if self._backend.has_one_writer else 0
        return time.monotonic() - max(self._loop.turned_at, self._excused_at) - allowed

    def stop(self, grace: float | None = None, *, wait: bool = True) -> None:
        seconds = self._grace if grace is None else grace
        if self._ended.is_set() and self.name:  # It has run, and ended already.
            return
        self._stop_by = min(self._stop_by, time.monotonic() + seconds)
        self._bell.ring()
        if wait and running_job.get() is None and threading.get_ident() != self._loop_thread:
            self._ended.wait()

    def on_signal(self) -> None:
        """The first signal starts the grace period, and a second ends it."""
        self.stop(None if self._stop_by == math.inf else 0, wait=False)

    def prepare(self, event_loop: "AbstractEventLoop | None" = None) -> None:
        """Async jobs will run on `event_loop`, or else on a loop of the worker's own."""
        if not self._ended.is_set():
            raise InvalidInput("This worker is already running.")
        self._backend = backend_of(self.broker)
        self._declarations = Declarations(self.broker, self._backend, self._queues)
        self.consumers = self._declarations.consumers
        self._ended.clear()
        try:
            self._assemble(event_loop)
        except BaseException:
            self._ended.set()
            raise
        self._is_prepared = True

    def _assemble(self, event_loop: "AbstractEventLoop | None") -> None:
        backend, bell = self._backend, self._bell
        self._heartbeat = Heartbeat(backend, self._lease, lambda: self._loop.leased())
        transactions = backend.transactions(
            self._heartbeat.overdue_renewal, lambda: self._slots.has_backlog
        )
        executor = Executor(
            backend,
            self._declarations.middleware,
            transactions.open,
            lambda work: self._slots.submit_async(work),
            counter=self.supervision.counter if self.supervision else None,
        )
        self._slots: Slots = Slots(self._concurrency, executor, transactions, bell.ring, event_loop)
        if self.supervision is not None:
            self._slots.most_started = self.supervision.limits.jobs or math.inf
        self._reporter = Reporter(backend, self.consumers, self._slots)
        self.name = self._reporter.name
        self._loop: Loop = Loop(
            backend, self.consumers, self._slots, bell, self.name, self._heartbeat
        )
        self._services = Services(backend, self._loop.wake)
        self._declarations.chores |= {
            "The report": self._reporter.report,
            "The look at waiting jobs": WaitingSlots(self._slots.running, self._concurrency).look,
        }
        self._reporter.report()

    def serve(self, until_empty: bool, on_started: Callable[[], object] = lambda: None) -> None:
        """`on_started` is called once the lifespans have begun, and before the first claim."""
        self._loop_thread = threading.get_ident()
        stop = partial(self.stop, wait=False)
        stopping = Stopping(self._loop, self._slots, self.supervision, stop)
        lifespans = living(application_of(self.broker).lifespans, self._slots.submit_async)
        services = self._services.running(
            heartbeat=self._heartbeat.run,
            chores=partial(run_chores, self._declarations.chores),
            watchdog=Watchdog(self._slots, self._lease, stopping.on_stuck).run,
        )
        try:
            with ExitStack() as stack:  # It unwinds from the bottom up.
                stack.callback(self._reporter.sign_off)
                stack.callback(self._loop.close)
                stack.callback(self._slots.close)
                stack.enter_context(lifespans)
                stack.enter_context(services)
                stack.callback(stopping.drain, lambda: time.monotonic() < self._stop_by)
                stack.callback(stop)
                for consumer in self.consumers.values():
                    self._services.watch(consumer)
                self._loop.turned_at = time.monotonic()
                on_started()
                self._work(until_empty)
        finally:
            self._stop_by, self._loop_thread, self._is_prepared = math.inf, None, False
            self._ended.set()

    def serve_in_thread(self, until_empty: bool, on_started: Callable[[], object]) -> Future[None]:
        """Returns once it has started, or raises why it could not. The future tells of its end."""
        starting: Future[None] = Future()
        ending: Future[None] = Future()

        def started() -> None:
            on_started()
            starting.set_result(None)

        def serve() -> None:
            try:
                self.serve(until_empty, started)
                ending.set_result(None)
            except BaseException as error:
                if starting.done():
                    logger.exception("The worker failed.")
                (ending if starting.done() else starting).set_exception(error)

        threading.Thread(target=serve, name="rowq", daemon=True).start()
        starting.result()
        return ending

    def _work(self, until_empty: bool) -> None:
        loop, supervision = self._loop, self.supervision
        while self._stop_by == math.inf:
            # Its last jobs get as long as they need, or a long one could never end anywhere.
            is_retiring = supervision is not None and supervision.should_retire(self._slots.started)
            if is_retiring and loop.is_idle:
                return
            worked = loop.turn(claims=not is_retiring)
            if self._declarations.have_changed:
                self._declarations.adopt(self._add)
            elif until_empty and not worked and loop.is_idle and not loop.has_work():
                return

    def _add(self, consumer: Consumer) -> None:
        self._services.watch(consumer)
        self._loop.add(consumer)


_BLOCKED_SECONDS = 5


@contextmanager
def living(lifespans: Sequence[Lifespan], submit: Submit) -> Iterator[None]:
    """The first is outermost. If one fails to begin, those before it are ended."""
    with ExitStack() as stack:
        for lifespan in list(lifespans):
            manager = lifespan()
            if isinstance(manager, AbstractAsyncContextManager):
                manager = _on_loop(manager, submit)
            elif not isinstance(manager, AbstractContextManager):
                name = getattr(lifespan, "__qualname__", lifespan)
                raise InvalidInput(f"The lifespan {name} must yield once, and it did not.")
            manager.__enter__()
            # It is not shown errors, so that the code after a bare `yield` always runs.
            stack.callback(manager.__exit__, None, None, None)
        yield


@contextmanager
def _on_loop(manager: AbstractAsyncContextManager[Any], submit: Submit) -> Iterator[None]:
    """On the loop of the async handlers, so that they can use what it opens, and in one task from
    beginning to end, as task groups require."""
    import asyncio

    begun: Future[None] = Future()
    may_end: Future[None] = Future()
    ended: Future[None] = Future()
    is_ending = threading.Event()

    async def live() -> None:
        try:
            async with manager:
                begun.set_result(None)
                await asyncio.shield(asyncio.wrap_future(may_end))
                is_ending.set()
        except BaseException as error:
            (ended if begun.done() else begun).set_exception(error)
        else:
            ended.set_result(None)

    submit(live())
    begun.result()
    yield
    may_end.set_result(None)
    if ended.done() or is_ending.wait(_BLOCKED_SECONDS):
        ended.result()
    else:
        logger.error("A lifespan could not be ended, since a handler blocks the event loop.")


_RETRY_SECONDS = 10


class Declarations:
    """What a worker runs of its application, which may declare more after the worker has started.

    The loop's thread takes those up between two turns. `consumers`, `middleware` and `chores` are
    changed in place, so others may keep them.
    """

    def __init__(
        self, broker: Broker, backend: WorkerBackend, queues: Iterable[str | Queue] | None
    ) -> None:
        self._broker, self._backend, self._takes_any_queue = broker, backend, not queues
        self._application = application = application_of(broker)
        self._changes_seen, self._retry_at = application.changes, 0.0
        self.consumers = consumers_of(broker, backend, queues)
        if not self.consumers and not application.schedules:
            raise InvalidInput("The broker has no handlers. Import the modules that define them.")
        if application.schedules and not backend.fires_schedules:
            if not queues:
                raise InvalidInput(
                    f"Schedules need the database itself, and {broker.url} is a server. Leave them "
                    "to a worker with the database's URL, and name this one's queues with --queue."
                )
            logger.info("Schedules are left to workers that have the database's URL.")
        self.middleware: list[Middleware] = [*tracing_middleware(), *application.middleware]
        self.chores: dict[str, Chore] = backend.chores()

    @property
    def have_changed(self) -> bool:
        return self._application.changes != self._changes_seen

    def adopt(self, on_new_consumer: Callable[[Consumer], None]) -> None:
        if time.monotonic() < self._retry_at:
            return
        self._changes_seen = self._application.changes
        self.middleware[:] = [*tracing_middleware(), *self._application.middleware]
        for name, chore in self._backend.chores().items():
            self.chores.setdefault(name, chore)
        for name, handlers in list(self._application.handlers.items()):
            try:
                if name in self.consumers:
                    self.consumers[name].set_handlers(handlers)
                elif self._takes_any_queue:
                    address = address_of(self._broker.queue(name))
                    consumer = Consumer(self._backend, address, handlers)
                    on_new_consumer(consumer)
                    self.consumers[name] = consumer
            except RowqError as error:
                logger.warning("The handlers of %r will be tried again: %s", name, error)
                self._changes_seen, self._retry_at = -1, time.monotonic() + _RETRY_SECONDS
