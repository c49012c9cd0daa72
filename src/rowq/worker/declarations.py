"""What a worker runs of its application: handlers, schedules and middleware.

An application may declare more after the worker has started, as when it imports a module late. The
loop's thread takes those up between two turns.
"""

import logging
import time
from collections.abc import Callable, Iterable

from rowq.client.application import Middleware
from rowq.client.backend import Chore, WorkerBackend
from rowq.client.broker import Broker, application_of
from rowq.client.queue import Queue, address_of
from rowq.model.errors import InvalidInput, RowqError
from rowq.worker.calling import tracing_middleware
from rowq.worker.consumer import Consumer, consumers_of

logger = logging.getLogger("rowq.worker")

_RETRY_SECONDS = 10


class Declarations:
    """`consumers`, `middleware` and `chores` are changed in place, so others may keep them."""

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
