"""A limit that several queues share."""

from __future__ import annotations

from typing import Unpack

from rowq.client.address import DatabaseHandle
from rowq.client.calls import Awaitables, awaitable, blocking
from rowq.client.settler import write_lasting
from rowq.model.errors import NotFound
from rowq.model.flow import Flow
from rowq.model.limits import brief, check_name
from rowq.model.tenants import LimitChanges, LimitSettings, check_overrides
from rowq.store.gates import limit_changes


class Limit:
    """Get one from `Broker.limit`. It counts the queues that have `configure(limit=name)`."""

    def __init__(self, handle: DatabaseHandle, name: str) -> None:
        self._handle, self.name = handle, check_name(name, "The limit's name")

    def __repr__(self) -> str:
        return f"<Limit {self.name!r}>"

    @property
    def aio(self) -> AsyncLimit:
        return AsyncLimit(self)

    @blocking
    def configure(self, **changes: Unpack[LimitChanges]) -> Flow[LimitSettings]:
        """Make it, or change the named settings, for every process. None lifts one."""
        checked, handle = check_overrides(changes, "A shared limit"), self._handle
        if (postponed := handle.postponed_setup()) is not None:
            postponed.limits.setdefault(self.name, {}).update(checked)
            return LimitSettings(self.name, **checked)
        settings = yield from write_lasting(
            handle.database, lambda tx: limit_changes.configure_shared(tx, self.name, checked)
        )
        handle.setup.limits.setdefault(self.name, {}).update(checked)
        return settings

    @blocking
    def settings(self) -> Flow[LimitSettings]:
        for found in (
            yield from self._handle.database.read(lambda tx: limit_changes.shared(tx, self.name))
        ):
            return found
        raise NotFound(f"There is no shared limit {brief(self.name)}. Configure it to make it.")


class AsyncLimit(Awaitables[Limit]):
    configure = awaitable(Limit.configure)
    settings = awaitable(Limit.settings)
