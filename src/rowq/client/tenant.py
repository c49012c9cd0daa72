"""One tenant of one queue."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from rowq.client.address import Address
from rowq.client.calls import Awaitables, awaitable, blocking
from rowq.client.queue_admin import find_for_pause
from rowq.client.settler import Recall, recall_paused, write_lasting
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow
from rowq.model.limits import check_flag, check_name
from rowq.model.tenants import UNTIL_RESUMED, LimitChanges, TenantStats, check_overrides
from rowq.model.time import Duration, to_micros
from rowq.store.gates import limit_changes, tenant_stats
from rowq.store.statement import Op, Tx


class Tenant:
    """Get one from `Queue.tenant`. It needs no registration."""

    def __init__(self, address: Address, name: str) -> None:
        self._address, self._name = address, check_name(name, "tenant")
        _refuse_table(address)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} of {self.queue!r}>"

    @property
    def name(self) -> str:
        return self._name

    @property
    def queue(self) -> str:
        return self._address.queue

    @property
    def aio(self) -> AsyncTenant:
        return AsyncTenant(self)

    @blocking
    def configure(self, **changes: Unpack[LimitChanges]) -> Flow[None]:
        """Override the queue's `tenant_max_running` or `tenant_rate`. None restores the queue's."""
        checked = check_overrides(changes)
        return self._write(
            lambda tx: limit_changes.configure_tenant(tx, self.queue, self.name, checked)
        )

    @blocking
    def pause(self, duration: Duration | None = None, *, in_advance: bool = True) -> Flow[None]:
        """Stop its claims for a while, or until `resume`. This never shortens a pause.

        With `in_advance=False` it raises NotFound for a tenant that the queue does not have.
        """
        span = None if duration is None else to_micros(duration, "duration")
        if not check_flag(in_advance, "in_advance"):
            yield from find_for_pause(self._address, self.name)
        yield from self._write(
            lambda tx: limit_changes.pause_tenant(tx, self.queue, self.name, span, UNTIL_RESUMED)
        )
        recall_paused(Recall(self.queue, self.name))

    @blocking
    def resume(self) -> Flow[None]:
        return self._write(lambda tx: limit_changes.resume_tenant(tx, self.queue, self.name))

    @blocking
    def stats(self) -> Flow[TenantStats]:
        reading = self._address.database.read(
            lambda tx: tenant_stats.stats(tx, self.queue, self.name, None)
        )
        return (yield from reading)[0]

    def _write(self, change: Callable[[Tx], Op[None]]) -> Flow[None]:
        return write_lasting(self._address.database, change)


def list_tenants(address: Address, limit: int | None) -> Flow[list[TenantStats]]:
    _refuse_table(address)
    return address.database.read(lambda tx: tenant_stats.stats(tx, address.queue, None, limit))


def count_paused(address: Address) -> Flow[int]:
    return address.database.read(lambda tx: tenant_stats.count_paused(tx, address.queue))


def _refuse_table(address: Address) -> None:
    if address.table is not None:
        raise InvalidInput("The rows of an attached table have no tenants.")


class AsyncTenant(Awaitables[Tenant]):
    configure = awaitable(Tenant.configure)
    pause = awaitable(Tenant.pause)
    resume = awaitable(Tenant.resume)
    stats = awaitable(Tenant.stats)
