"""A broker whose database and connections belong to a framework. `rowq.django` is built on it.

Its calls run on the framework's connection (store/connections/borrowed.py). A worker still claims,
renews and listens on connections of rowq's own, which it opens as the framework would.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

from sqlalchemy import URL

from rowq.client.backend import WorkerBackend
from rowq.client.broker import Broker, apply_setup, database_of, handle_of
from rowq.client.calls import Address, DatabaseHandle, Remote
from rowq.client.queue import address_of
from rowq.client.sql_backend import SqlBackend
from rowq.model.flow import run
from rowq.model.settings import Setup, check_changes
from rowq.store import queues
from rowq.store.connections.borrowed import Host
from rowq.store.connections.database import Database
from rowq.store.schema import migrator


class Login(NamedTuple):
    url: URL
    arguments: Callable[[], Mapping[str, Any]]  # For the driver. A password may change over time.
    options: Mapping[str, Any]  # Those of `rowq.connect`.


class Framework(Host, Protocol):
    def identity(self) -> Hashable:
        """Changes when the framework turns to another database, as it does for tests."""

    def login(self) -> Login: ...

    def is_loading(self) -> bool:
        """Whether it is still importing the application, and may yet choose another database."""


class HostedHandle(DatabaseHandle):
    def __init__(self, framework: Framework) -> None:
        super().__init__(lambda _: _open(framework.login()), None)
        self.declared = Setup()  # Made while the application was loading.
        self._framework, self._following = framework, threading.Lock()
        self._identity: Hashable = None

    @property
    def target(self) -> Database | Remote:
        identity = self._framework.identity()
        with self._following:
            if self.bound is None or identity != self._identity:
                previous, opened = self.bound, _open(self._framework.login())
                opened.host = self._framework
                self.bound, self._identity = opened, identity
                if previous is not None:
                    previous.close()
            return super().target

    def postponed_setup(self) -> Setup | None:
        return self.declared if self._framework.is_loading() else None


class HostedBroker(Broker):
    def __init__(self, framework: Framework) -> None:
        super().__init__()
        self._framework = framework
        self._handle: HostedHandle = HostedHandle(framework)

    def _backend(self) -> WorkerBackend:
        login = self._framework.login()
        own = DatabaseHandle(lambda _: _open(login), login.url)

        def own_address(name: str) -> Address:
            address = Address(own, name)
            address.delete_when_done = address_of(self.queue(name)).delete_when_done
            return address

        return SqlBackend(own, own_address, self._application.schedules, self._handle.database)


def apply_changed_declarations(broker: Broker) -> None:
    """Store each declared setting and subscription that differs from its last declaration. So what
    somebody has set since, perhaps during an incident, lasts until the code says something new.

    Call it inside a transaction of the host's.
    """
    declared, changed = cast(HostedHandle, handle_of(broker)).declared, Setup()
    changed.limits = dict(declared.limits)  # Each queue that shares one remembers its declaration.
    for queue in sorted({*declared.settings, *(queue for _, queue in declared.subscriptions)}):
        settings = declared.settings.get(queue, {})
        topics = {topic: one for (topic, to), one in declared.subscriptions.items() if to == queue}
        values = {f"setting {name}": one for name, one in check_changes(queue, settings).items()}
        values |= {f"topic {topic}": list((one or {}).items()) for topic, one in topics.items()}
        shared = {n: one for n, one in declared.limits.items() if n == settings.get("limit")}
        values |= {f"limit {name}": one for name, one in shared.items()}
        noting = partial(queues.note_declared, queue=queue, values=values)
        new = run(database_of(broker).transaction(noting))
        if own := {name: one for name, one in settings.items() if f"setting {name}" in new}:
            changed.settings[queue] = own
        for name in shared:
            if f"limit {name}" not in new:
                changed.limits.pop(name, None)
        for topic in topics:
            if f"topic {topic}" in new:
                changed.subscriptions[topic, queue] = topics[topic]
    apply_setup(broker, changed)


def empty_tables(broker: Broker) -> None:
    """Delete every message, setting and record."""
    run(database_of(broker).transaction(lambda tx: migrator.empty_tables()))


def _open(login: Login) -> Database:
    database = database_of(Broker(login.url, **login.options))
    database.pool.login_arguments = login.arguments
    return database
