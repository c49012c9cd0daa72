"""Help for testing an application's handlers, with no worker and no waiting.

In conftest.py:

    rowq_broker = rowq.testing.fixture(broker)
"""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rowq.client import queue_admin
from rowq.client.backend import WorkerBackend
from rowq.client.broker import (
    Broker,
    Inline,
    application_of,
    apply_setup,
    database_of,
    handle_of,
    inline_of,
)
from rowq.client.find.selection import search_of
from rowq.client.queue import Queue
from rowq.client.schedules import Scheduler
from rowq.client.settler import lease_lost
from rowq.model.claims import Capacity
from rowq.model.cron import tick_headers
from rowq.model.draft import Draft
from rowq.model.errors import Interrupted, InvalidInput, Retry, RowqError
from rowq.model.filters import Column, Filter, all_of
from rowq.model.flow import Flow, run, run_async
from rowq.model.message import row_of
from rowq.model.outcome import Outcome
from rowq.model.settings import Settings, Setup
from rowq.model.time import SECOND, Duration, to_micros
from rowq.model.transitions import due_time
from rowq.worker.consumer import Consumer, consumers_of
from rowq.worker.executor import Executor
from rowq.worker.job import Job

__all__ = ["call", "drain", "fixture", "scratch", "skip_ahead"]

_LEASE = 3_600 * SECOND  # Nothing renews it, and a debugger may pause for long.
_WAITING = ("scheduled", "retrying")


@contextmanager
def scratch(broker: Broker, url: str | None = None) -> Iterator[Broker]:
    """Bind the broker to a new SQLite file, or to the database at `url`, and afterwards back.

    The queues there get the settings and subscriptions that this program has made so far.
    """
    handle = handle_of(broker)
    previous, handle.bound = handle.bound, None
    setup, handle.setup = handle.setup, Setup()
    with tempfile.TemporaryDirectory(prefix="rowq-") as folder:
        try:
            broker.bind(url or f"sqlite:///{Path(folder, 'scratch.db')}")
            broker.migrate()
            apply_setup(broker, setup)
            yield broker
        finally:
            broker.close()
            handle.bound, handle.setup = previous, setup


def fixture(broker: Broker, url: str | None = None, *, autouse: bool = False) -> Any:
    """A pytest fixture that runs each test inside `scratch`."""
    import pytest

    @pytest.fixture(autouse=autouse)
    def scratch_broker() -> Iterator[Broker]:
        with scratch(broker, url):
            yield broker

    return scratch_broker


def drain(
    broker: Broker,
    queues: Iterable[str | Queue] | None = None,
    *,
    conn: Any = None,
    skip_ahead: bool = False,
    raise_errors: bool = False,
    max_jobs: int = 10_000,
) -> int:
    """Run handlers in this thread until nothing is ready, and return how many jobs ran.

    With `conn`, everything happens in that connection's transaction, so it sees uncommitted sends.
    `skip_ahead` also runs delayed messages and retries, in their order, and passes the sleeps and
    timeouts of workflows. `raise_errors` raises a
    handler's exception once its failure is recorded.
    """
    with _running(broker, conn) as runner:
        consumers, count = consumers_of(broker, runner.backend, queues), 0
        diverged: set[int] = set()
        while True:
            jobs = [job for one in consumers.values() for job in _claim_one(runner.backend, one)]
            if not jobs and not (skip_ahead and _skip_to_next(broker, consumers, diverged)):
                return count
            for job in jobs:
                runner.run(job)
            for error in runner.errors if raise_errors else ():
                if not isinstance(error, Retry | Interrupted):
                    raise error
            if (count := count + len(jobs)) > max_jobs:
                raise RowqError(f"Still draining after {max_jobs:,} jobs. Does a job send itself?")


def call(broker: Broker, draft: Draft, *, tick: datetime | None = None, conn: Any = None) -> Any:
    """Send a task's draft and run that one job in this thread, with a real delivery. Returns its
    result, or raises what it raised. With `tick`, it is as if a schedule had sent it."""
    if not isinstance(draft, Draft) or draft.queue is None:
        raise InvalidInput("call takes a task's draft, as in call(broker, greet.draft('Ada')).")
    headers = {**(draft.headers or {}), **(tick_headers(tick) if tick else {})}
    with _running(broker, conn) as runner:
        ticket = broker.queue(draft.queue).send(draft, headers=headers, delay=None, at=None)
        [consumer] = consumers_of(broker, runner.backend, [draft.queue]).values()
        for job in _claim_one(runner.backend, consumer, Column("id", "=", ticket.id)):
            runner.run(job)
        if runner.errors:
            raise runner.errors[0]
        return ticket.wait(0)


@contextmanager
def _running(broker: Broker, conn: Any) -> Iterator[_InlineRunner]:
    if asyncio._get_running_loop() is not None:  # noqa: SLF001 - the public one raises
        raise InvalidInput(
            "In an async test, use `await asyncio.to_thread(drain, broker)`, or with Django "
            "`await sync_to_async(drain)(broker)`."
        )
    with (
        _joining(broker, conn),
        inline_of(broker, conn) as inline,
        _InlineRunner(broker, inline) as runner,
    ):
        yield runner


def skip_ahead(broker: Broker, duration: Duration | None = None, *, conn: Any = None) -> int:
    """Bring delayed messages and retries closer by `duration`, or else make them all due now.

    Ttls run down alike, so a message may expire, and so do the sleeps and timeouts of workflows.
    Timed pauses and rates pass too. Each schedule fires if that passes a tick.
    Returns how many messages and ticks there were.
    """
    with _joining(broker, conn):
        span = None if duration is None else to_micros(duration, "duration")
        delayed = _pass_time(broker, [one.name for one in broker.queues()], span)
        scheduler = Scheduler(database_of(broker), application_of(broker).schedules, ())
        return delayed + scheduler.skip_ahead(span)


def _pass_time(broker: Broker, names: list[str], span: int | None) -> int:
    """Messages that are due already move too, so that they stay ahead of those that fall due."""
    delayed, moving = 0, _WAITING if span is None else (*_WAITING, "ready", "held", "blocked")
    for queue in map(broker.queue, names):
        delayed += queue.find(_WAITING).count()
        run(search_of(queue.find(moving)).bring_forward(span))
    run(queue_admin.pass_time(handle_of(broker), names, span))
    return delayed


def _joining(broker: Broker, conn: Any) -> AbstractContextManager[None]:
    return nullcontext() if conn is None else database_of(broker).joining(conn)


def _claim_one(backend: WorkerBackend, consumer: Consumer, only: Filter | None = None) -> list[Job]:
    capacity = Capacity(slots=1, prefetch_seconds=0, prefetch_count=0, bytes=2**26, is_idle=True)
    request = consumer.request(capacity, "rowq.testing", _LEASE, skip_suspects=False)
    request = replace(request, test=all_of(request.test, only))
    while True:
        _, claimed = backend.exchange({}, replace(request, floor=None, look_ahead=0), {})
        if claimed and (claimed.rows or not claimed.has_more):
            return consumer.jobs(claimed)


def _skip_to_next(broker: Broker, queues: Iterable[str], diverged: set[int]) -> bool:
    """A workflow that this code does not fit gets one turn, and is then noted in `diverged`."""
    waiting = [broker.queue(name).find(_WAITING) for name in queues]
    # A workflow that waits with no timeout has no due time.
    rows = [row_of(message) for found in waiting for message in found if message.due_at]
    rows = [row for row in rows if not (row.has_diverged and row.id in diverged)]
    throttled = [name for name in queues if broker.queue(name).find("ready").count()]
    spans = [(due_time(row) or 0) - row.now for row in rows]
    if (wait := run(queue_admin.shortest_wait(handle_of(broker), throttled))) is not None:
        spans.append(wait)
    if not spans:
        return False
    span = min(spans)
    due = [row for row in rows if (due_time(row) or 0) - row.now == span]
    diverged.update(row.id for row in due if row.has_diverged)
    _pass_time(broker, list(queues), span)
    return True


class _InlineRunner(ExitStack):
    def __init__(self, broker: Broker, inline: Inline) -> None:
        super().__init__()
        backend, conn, run_coroutine = inline
        self.backend = backend
        self.errors: list[BaseException] = []
        self._await = run_coroutine or (lambda work: self._event_loop().run(work))
        self._transactions = backend.transactions(dict, lambda: False)
        opening = self._transactions.open if conn is None else partial(_Savepoint, backend, conn)
        middleware = application_of(broker).middleware
        self._executor = Executor(backend, middleware, opening, self._await, self.errors.append)
        self._loop: asyncio.Runner | None = None
        self.callback(self._transactions.close_for_thread)

    def run(self, job: Job) -> None:
        flow = self._executor.execute(job)
        outcomes = self._await(run_async(flow)) if job.handler.is_async else run(flow)
        run(self.backend.settle(job.queue, outcomes))

    def _event_loop(self) -> asyncio.Runner:
        if self._loop is None:
            loop = self._loop = self.enter_context(asyncio.Runner())
            self.callback(lambda: loop.run(self._transactions.close_for_tasks()))
        return self._loop


class _Savepoint:
    """Stands for an `exactly_once` handler's transaction inside the test's own."""

    def __init__(self, backend: WorkerBackend, conn: Any) -> None:
        self._backend = backend
        self._conn = conn.connection() if hasattr(conn, "get_bind") else conn

    def begin(self) -> Flow[Any]:
        if not hasattr(self._conn, "begin_nested"):
            raise InvalidInput("exactly_once handlers need a SQLAlchemy Connection or Session.")
        self._savepoint = self._conn.begin_nested()
        yield from ()
        return self._conn

    def commit(self, queue: str, acks: Sequence[Outcome], settings: Settings) -> Flow[None]:
        for message_id, _ in (yield from self._backend.settle(queue, acks)):
            raise lease_lost(message_id)
        self._savepoint.commit()

    def abort(self) -> Flow[None]:
        self._savepoint.rollback()
        yield from ()
