"""The Django project's one broker, and its tables, which follow `migrate` and `flush`."""

from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

import django
from asgiref.sync import async_to_sync
from django.apps import apps
from django.db import connections, transaction

from rowq.client.backend import WorkerBackend
from rowq.client.broker import Broker, Inline, database_of
from rowq.client.hosted import HostedBroker, apply_changed_declarations, empty_tables
from rowq.django import jobs
from rowq.django.host import DjangoHost, current_connection, database_alias, is_in_memory
from rowq.model.errors import InvalidInput


class DjangoBroker(HostedBroker):
    def bind(self, url: object) -> None:
        raise InvalidInput(
            "This broker is on Django's database, and cannot be given another. Change DATABASES, "
            'or ROWQ["DATABASE"]. In tests it is on the test database already.'
        )

    def _backend(self) -> WorkerBackend:
        connection = current_connection()
        if connection.in_atomic_block:
            raise InvalidInput(
                "A worker started inside atomic() or a TestCase would not see its jobs. Use "
                "rowq.testing.drain, or a TransactionTestCase."
            )
        if is_in_memory(connection):
            raise InvalidInput(
                "A worker cannot share an in-memory SQLite database. Use rowq.testing.drain, or "
                'give the database a file, as in "TEST": {"NAME": "test.sqlite3"}.'
            )
        return super()._backend()

    @contextmanager
    def _inline(self, conn: Any) -> Iterator[Inline]:
        if conn is not None and not self._framework.owns(conn):
            raise InvalidInput("This broker drains on Django's connection. Leave conn out.")
        with jobs.draining():
            yield Inline(Broker._backend(self), None, _run_beside_test)  # noqa: SLF001


def _run_beside_test(work: Coroutine[Any, Any, Any]) -> Any:
    """The coroutine's ORM calls come back to this thread, and so into the test's transaction."""

    async def awaiting(started: Awaitable[Any], tests_connections: list[Any]) -> Any:
        with jobs.on_event_loop(tests_connections):
            return await started

    return async_to_sync(awaiting)(work, connections.all())


broker: Broker = DjangoBroker(DjangoHost())
broker.middleware(jobs.middleware)


def apply_declared_setup() -> None:
    """Store the settings and subscriptions that the apps made as they were imported."""
    with transaction.atomic(database_alias()):
        apply_changed_declarations(broker)


@broker.lifespan
def _with_declared_setup() -> Iterator[None]:
    connection = current_connection()
    was_open = connection.connection is not None
    apply_declared_setup()
    if not was_open:  # No job runs on this thread, so nothing else would close it.
        connection.close()
    try:
        yield
    finally:
        jobs.kept.close()


def loaded_broker() -> Broker:
    """For a worker's process, which starts without Django."""
    if not apps.ready:
        django.setup()
    database_of(broker)  # Chooses its database, so that the worker looks for no other.
    return broker


def migrate_tables(alias: str) -> None:
    if alias != database_alias():
        return
    try:
        connection = connections[alias]
        broker.migrate(conn=connection if is_in_memory(connection) else None)
        apply_declared_setup()
    finally:
        broker.close()  # A test's database cannot be cloned or dropped while it is in use.


def flush_tables(alias: str) -> None:
    if alias == database_alias():
        empty_tables(broker)
        apply_declared_setup()
