"""A table of the user's, as a queue."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

from rowq.client import queue_admin
from rowq.client.calls import awaitable, blocking
from rowq.client.queue import AsyncQueue, Queue
from rowq.model.filters import EVERY_PAYLOAD, Where, parse_where, refuse_none
from rowq.model.flow import Flow
from rowq.model.limits import check_priority
from rowq.model.time import Duration, to_micros
from rowq.store import attach
from rowq.store.layouts.attached import Attached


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
            priority=check_priority(priority),
        )
        database, total, after = self._address.database, 0, None
        while keys := (yield from database.transaction(partial(queueing, after=after), conn=conn)):
            total, after = total + len(keys), keys[-1]
        return total


class AsyncAttachedTable(AsyncQueue):
    migrate = awaitable(AttachedTable.migrate)
    migration_sql = awaitable(AttachedTable.migration_sql)
    enqueue = awaitable(AttachedTable.enqueue)
