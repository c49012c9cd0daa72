"""A worker's life: it is assembled, it works inside the application's lifespans, and it stops.

Beside its loop it has three threads: the heartbeat, the watchdog, and one for chores, which reports
the worker as alive, fires schedules and runs upkeep.
"""

from __future__ import annotations

import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from rowq.client.backend import Chore
from rowq.client.broker import Broker, application_of, backend_of
from rowq.client.queue import Queue
from rowq.client.settler import running_job
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.figures import REPORT_SECONDS, WorkerReport
from rowq.model.limits import check_integer
from rowq.model.time import Duration, to_seconds
from rowq.worker.calling import EventLoop, living, tracing_middleware
from rowq.worker.consumer import Consumer, consumers_of
from rowq.worker.executor import Executor
from rowq.worker.heartbeat import Heartbeat
from rowq.worker.loop import Bell, Loop
from rowq.worker.own_process import handling_signals, sparing_old_objects
from rowq.worker.slots import Slots
from rowq.worker.stopping import Stopping
from rowq.worker.supervision import Supervision

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

logger = logging.getLogger("rowq.worker")

_WRITE_LOCK_SECONDS = 60  # A wait for SQLite's write lock is no stall, up to this long.
_BLIP_SECONDS = 2  # Errors that pass within this long leave it healthy.
_ADOPT_AGAIN_SECONDS = 10


class Worker:
    """Runs the broker's handlers and schedules in this process.

    `grace` is how long running jobs get to finish after `stop`; then their messages are released.
    """

    def __init__(
        self,
        broker: Broker,
        queues: Iterable[str | Queue] | None = None,
        concurrency: int = 8,
        lease: Duration = 30,
        *,
        grace: Duration = 25,
    ) -> None:
        self._runtime = Runtime(
            broker,
            queues,
            check_integer(concurrency, "concurrency", 1, 10_000),
            to_seconds(lease, "lease", positive=True),
            to_seconds(grace, "grace"),
        )

    @property
    def name(self) -> str:
        return self._runtime.name

    @property
    def healthy(self) -> bool:
        """Whether it is running, turns its loop, reaches its database and keeps its leases."""
        return self._runtime.healthy

    def run(self, until_empty: bool = False) -> None:
        """Work until `stop`, or on the main thread until SIGTERM or SIGINT.

        With `until_empty`, also end once nothing that it could handle is ready, running or
        retrying.
        """
        self._runtime.prepare()
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(handling_signals(self._runtime.on_signal))
                stack.enter_context(sparing_old_objects())
            self._runtime.serve(until_empty)

    def start(self, until_empty: bool = False) -> Worker:
        """Run in a background thread."""
        self._runtime.prepare()
        self._runtime.serve_in_thread(until_empty)
        return self

    def stop(self, grace: Duration | None = None, *, wait: bool = True) -> None:
        """Claim no more, let running jobs finish within the grace period, and release the rest."""
        self._runtime.stop(None if grace is None else to_seconds(grace, "grace"), wait=wait)

    def __enter__(self) -> Worker:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    async def __aenter__(self) -> Worker:
        """Like `start`, but async handlers run on this event loop, and can share its clients."""
        import asyncio

        def start(event_loop: AbstractEventLoop) -> None:
            self._runtime.prepare(event_loop)
            self._runtime.serve_in_thread(until_empty=False)

        starting = asyncio.ensure_future(asyncio.to_thread(start, asyncio.get_running_loop()))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:  # The thread cannot be, and would leave a worker running.
            await asyncio.wait([starting])
            if starting.exception() is None:
                await asyncio.to_thread(self.stop, 0)
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        import asyncio

        await asyncio.to_thread(self.stop)


def runtime_of(worker: Worker) -> Runtime:
    return worker._runtime  # noqa: SLF001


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
        self._excused_at = self._reported_at = -math.inf
        self._loop_thread: int | None = None  # Set while it serves.
        self.supervision: Supervision | None = None
        self.name = ""

    @property
    def healthy(self) -> bool:
        now = time.monotonic()
        return (
            self._loop_thread is not None
            and now - min(self._loop.turned_at, self._reported_at) < 3 * REPORT_SECONDS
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

    def prepare(self, event_loop: AbstractEventLoop | None = None) -> None:
        """Async jobs will run on `event_loop`, or else on a loop of the worker's own."""
        if not self._ended.is_set():
            raise InvalidInput("This worker is already running.")
        self._ended.clear()
        try:
            self._read_application()
            self._assemble(event_loop)
            self._report()
        except BaseException:
            self._ended.set()
            raise

    def _read_application(self) -> None:
        """`_adopt` changes the consumers and the middleware in place, so others may keep them."""
        self._backend, self._application = backend_of(self.broker), application_of(self.broker)
        self._changes_seen, self._adopt_at = self._application.changes, 0.0
        self.consumers = consumers_of(self.broker, self._backend, self._queues)
        if not self.consumers and not self._application.schedules:
            raise InvalidInput("The broker has no handlers. Import the modules that define them.")
        if self._application.schedules and not self._backend.fires_schedules:
            if not self._queues:
                raise InvalidInput(
                    f"Schedules need the database itself, and {self.broker.url} is a server. Leave "
                    "them to a worker with the database's URL, and name this one's queues with "
                    "--queue."
                )
            logger.info("Schedules are left to workers that have the database's URL.")
        self._middleware = [*tracing_middleware(), *self._application.middleware]

    def _assemble(self, event_loop: AbstractEventLoop | None) -> None:
        backend, bell, supervision = self._backend, self._bell, self.supervision
        self.name = f"{socket.gethostname()[:64]}-{os.getpid()}-{os.urandom(3).hex()}"
        self._heartbeat = heartbeat = Heartbeat(backend, self._lease, lambda: self._loop.leased())
        transactions = backend.transactions(heartbeat.overdue, lambda: self._slots.has_backlog)
        self._event_loop = EventLoop(transactions.close_for_tasks, event_loop)
        submit = self._event_loop.submit
        executor = Executor(backend, self._middleware, transactions.open, submit)
        self._slots: Slots = Slots(self._concurrency, executor, transactions, submit, bell.ring)
        if supervision and supervision.max_jobs:
            self._slots.most_started = supervision.max_jobs
        counter = supervision.counter if supervision else None
        self._loop: Loop = Loop(
            backend, self.consumers, self._slots, bell, self.name, heartbeat, counter
        )

    def serve(self, until_empty: bool, on_started: Callable[[], object] = lambda: None) -> None:
        """`on_started` is called once the lifespans have begun, and before the first claim."""
        self._loop_thread = threading.get_ident()
        stop = partial(self.stop, wait=False)
        stopping = Stopping(self._loop, self._slots, self._lease, self.supervision, stop)
        chores = {"The report": self._report, "The look at waiting jobs": stopping.look_at_waits}
        do_chores = partial(_do_chores, self._backend.chores() | chores)
        threads = _in_threads(
            heartbeat=self._heartbeat.run, chores=do_chores, watchdog=stopping.watch
        )
        try:
            with ExitStack() as stack:  # It unwinds from the bottom up.
                stack.callback(self._sign_off)
                stack.callback(self._loop.close)
                stack.callback(self._event_loop.close)
                stack.callback(self._slots.close)
                stack.enter_context(living(self._application.lifespans, self._event_loop.submit))
                stack.enter_context(self._backend.own_connection())
                self._watches = stack.enter_context(ExitStack())
                stack.enter_context(threads)
                stack.callback(stopping.drain, lambda: time.monotonic() < self._stop_by)
                stack.callback(stop)
                for consumer in self.consumers.values():
                    self._watch(consumer)
                self._loop.turned_at = time.monotonic()
                on_started()
                self._work(until_empty)
        finally:
            self._stop_by, self._loop_thread = math.inf, None
            self._ended.set()

    def serve_in_thread(
        self, until_empty: bool, on_started: Callable[[], object] = lambda: None
    ) -> Future[None]:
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
            if self._application.changes != self._changes_seen:
                self._adopt()
            elif until_empty and not worked and loop.is_idle and not loop.has_work():
                return

    def _watch(self, consumer: Consumer) -> None:
        waking = partial(self._loop.wake, consumer)
        self._watches.enter_context(self._backend.watching(consumer.queue, waking))

    def _adopt(self) -> None:
        """Take up what the application has declared since the worker started."""
        if time.monotonic() < self._adopt_at:
            return
        self._changes_seen = self._application.changes
        self._middleware[:] = [*tracing_middleware(), *self._application.middleware]
        for name, handlers in list(self._application.handlers.items()):
            try:
                if name in self.consumers:
                    self.consumers[name].set_handlers(handlers)
                elif not self._queues:
                    consumer = consumers_of(self.broker, self._backend, [name])[name]
                    self._watch(consumer)
                    self._loop.add(consumer)
            except RowqError as error:
                logger.warning("The handlers of %r will be tried again: %s", name, error)
                self._changes_seen, self._adopt_at = -1, time.monotonic() + _ADOPT_AGAIN_SECONDS

    def _report(self) -> float:
        tests = {queue: consumer.test for queue, consumer in list(self.consumers.items())}
        process, (running, slots) = (self.name, socket.gethostname(), os.getpid()), self.slots()
        self._backend.report(WorkerReport(*process, list(tests), slots, running, tests))
        self._reported_at = time.monotonic()
        return REPORT_SECONDS

    def _sign_off(self) -> None:
        with suppress(RowqError):  # A silent worker drops off the list by itself.
            self._backend.sign_off(self.name)


@contextmanager
def _in_threads(**services: Callable[[threading.Event], None]) -> Iterator[None]:
    """Each runs until the event that it is given is set."""
    stopped, threads = threading.Event(), []
    try:
        for name, service in services.items():
            thread = threading.Thread(None, service, f"rowq-{name}", [stopped], daemon=True)
            thread.start()
            threads.append(thread)
        yield
    finally:
        stopped.set()
        for thread in threads:
            thread.join(1)


def _do_chores(chores: dict[str, Chore], stopped: threading.Event) -> None:
    due = dict.fromkeys(chores, 0.0)
    while not stopped.wait(min(due.values()) - time.monotonic()):
        name = min(due, key=due.__getitem__)
        try:
            wait = chores[name]()
        except Exception as error:
            logger.warning("%s failed, and will be tried again: %s", name, error)
            wait = 1
        due[name] = time.monotonic() + wait
