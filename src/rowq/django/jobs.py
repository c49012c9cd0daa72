"""Looks after Django's connections around each job, as Django does around each request.

A job starts with no connection, and reuse.py makes those that it opens cheap. They belong to the
job's thread. An async job reaches the ORM through `sync_to_async`, which would put every job of the
process on one thread and one connection, and so in each other's transactions. Each job therefore
gets a thread of its own for that, as a request does under ASGI.

Under `drain` none of this is done: jobs run on the test's connections, which must stay open.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from contextvars import ContextVar
from typing import Any, Literal

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django import db

from rowq.django.reuse import KeptConnections
from rowq.model.flow import Flow, step

Runner = Literal["worker", "drain"]

_runner: ContextVar[Runner | None] = ContextVar("rowq_django_runner", default=None)
kept = KeptConnections()


def is_in_worker() -> bool:
    return _runner.get() == "worker"


@contextmanager
def run_by(runner: Runner) -> Iterator[None]:
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def middleware(_: object) -> AbstractContextManager[None] | AbstractAsyncContextManager[None]:
    if _runner.get() is not None:
        return nullcontext()
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return _sync_job()
    return _async_job()


def begin_job() -> Flow[Callable[[], Flow[None]]]:
    """For an `exactly_once` handler, whose transaction begins ahead of any middleware."""
    is_begun = _runner.get() is not None
    in_thread: AbstractContextManager[None] = nullcontext() if is_begun else _sync_job()
    in_task: AbstractAsyncContextManager[None] = nullcontext() if is_begun else _async_job()
    yield from step(in_thread.__enter__, in_task.__aenter__)

    def end() -> Flow[None]:
        nothing = (None, None, None)
        yield from step(lambda: in_thread.__exit__(*nothing), lambda: in_task.__aexit__(*nothing))

    return end


@contextmanager
def _sync_job() -> Iterator[None]:
    earlier = db.connections.all(initialized_only=True)  # A job may run on the program's thread.
    for connection in earlier:
        del db.connections[connection.alias]
    # Async middleware, or an async function under a plain decorator, may use sync_to_async too.
    own_thread = SyncToAsync.thread_sensitive_context.set(context := ThreadSensitiveContext())
    try:
        with run_by("worker"):
            yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(own_thread)
        _end_job_on_thread()
        for connection in earlier:
            db.connections[connection.alias] = connection
        if executor := SyncToAsync.context_to_thread_executor.pop(context, None):
            executor.submit(_end_job_on_thread)
            executor.shutdown()


@asynccontextmanager
async def _async_job() -> AsyncIterator[None]:
    async with ThreadSensitiveContext():
        try:
            with run_by("worker"), on_event_loop(await sync_to_async(db.connections.all)()):
                yield
        finally:
            await sync_to_async(_end_job_on_thread)()


@contextmanager
def on_event_loop(connections: Sequence[Any]) -> Iterator[None]:
    """Let a coroutine see the objects that its queries will use. Django would give it others, and
    so a schema that its middleware chose would never reach a query."""
    for connection in connections:
        db.connections[connection.alias] = connection
    try:
        yield
    finally:
        for connection in connections:
            del db.connections[connection.alias]


def _end_job_on_thread() -> None:
    for connection in db.connections.all(initialized_only=True):
        del db.connections[connection.alias]
        kept.take_back(connection)


def _create_connection(alias: str) -> Any:
    connection = _djangos_create_connection(alias)
    if is_in_worker():
        kept.offer_to(connection)
    return connection


# No signal comes between the making of Django's object and its login.
_djangos_create_connection = db.connections.create_connection
db.connections.create_connection = _create_connection


class LikeAutocommit:
    """Under `drain` in a TestCase, a job's failed statement must not break the test's transaction.
    Under a worker it would fail alone, unless the job had opened a block of its own."""

    def __init__(self, connection: Any) -> None:
        self._connection, self._tests_blocks = connection, len(connection.savepoint_ids)

    def __call__(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        is_control = str(sql).startswith(("SAVEPOINT", "RELEASE", "ROLLBACK"))
        if is_control or not self.mend() or self._connection.vendor != "postgresql":
            return execute(sql, *rest)
        cursor = self._connection.connection.cursor()
        cursor.execute("SAVEPOINT rowq_statement")
        try:
            result = execute(sql, *rest)
        except db.Error:
            cursor.execute("ROLLBACK TO SAVEPOINT rowq_statement")
            raise
        cursor.execute("RELEASE SAVEPOINT rowq_statement")
        return result

    def mend(self) -> bool:
        """Returns False, and does nothing, inside a block of the job's own."""
        if any(self._connection.savepoint_ids[self._tests_blocks :]):
            return False
        self._connection.needs_rollback = False
        return True


@contextmanager
def draining() -> Iterator[None]:
    with run_by("drain"), ExitStack() as stack:
        for connection in db.connections.all(initialized_only=True):
            if connection.in_atomic_block and not connection.needs_rollback:
                stack.enter_context(connection.execute_wrapper(guard := LikeAutocommit(connection)))
                stack.callback(guard.mend)
        yield
