"""Where a queue is: its database, its name, and the layout that stores it."""

import os
import threading
from collections.abc import Callable
from typing import Any

from rowq.client.calls import NeedsDatabase, Remote
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow
from rowq.model.settings import Setup
from rowq.store import attach
from rowq.store.connections.database import Database
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE


class DatabaseHandle:
    """A broker's database. It is looked up at each use, since it may be chosen late or changed."""

    def __init__(self, opener: Callable[[object], Database | Remote], target: object) -> None:
        self._opener, self._lock = opener, threading.Lock()
        self.setup = Setup()
        self.bound = None if target is None else opener(target)

    def __deepcopy__(self, _: object) -> "DatabaseHandle":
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
    def __init__(self, handle: DatabaseHandle, queue: str) -> None:
        self.handle, self.queue = handle, queue
        is_attached = queue.startswith(ATTACHED_PREFIX)
        self.table = queue.removeprefix(ATTACHED_PREFIX) if is_attached else None
        self.delete_when_done = False
        self._described: tuple[Database, LiveLayout] | None = None

    def __deepcopy__(self, _: object) -> "Address":
        return self

    @property
    def database(self) -> Database:
        return self.handle.database

    def layout(self, conn: Any = None) -> Flow[LiveLayout]:
        if (table := self.table) is None:
            return LIVE
        database = self.database
        if self._described is None or self._described[0] is not database:
            layout = yield from database.read(
                lambda tx: attach.layout_of(
                    tx, self.queue, table, delete_when_done=self.delete_when_done
                ),
                conn,
            )
            self._described = (database, layout)
        return self._described[1]

    def forget_layout(self) -> None:
        self._described = None
