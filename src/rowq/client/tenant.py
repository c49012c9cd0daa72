"""A tenant: its limits and its pause in one queue, and its erasure from every queue."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar, Unpack

from rowq.client.calls import Address, Awaitables, DatabaseHandle, awaitable, blocking
from rowq.client.queue_admin import check_has_tenants, find_for_pause
from rowq.client.settler import Recall, recall_paused, running_job, write_lasting
from rowq.model.figures import Erasure, TenantStats
from rowq.model.flow import Flow, GrowingPause, pause
from rowq.model.limits import check_flag, check_name
from rowq.model.row import STREAM
from rowq.model.settings import UNTIL_RESUMED, LimitChanges, check_overrides
from rowq.model.time import Duration, to_micros, to_seconds
from rowq.store import erasure
from rowq.store.connections.database import Database
from rowq.store.gates import limit_changes, tenant_stats
from rowq.store.statement import Op
from rowq.store.table import PrimaryKey

T = TypeVar("T")

_PAUSE_SECONDS = 0.05  # Between passes, so that a locked row is not asked for without a break.
_FEWEST_PASSES = 3  # Before it gives up on rows that keep coming.


class Tenant:
    """Get one from `Queue.tenant`. It needs no registration."""

    def __init__(self, address: Address, name: str) -> None:
        self._address, self.queue, self.name = address, address.queue, check_name(name, "tenant")
        check_has_tenants(address)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} of {self.queue!r}>"

    @property
    def aio(self) -> AsyncTenant:
        return AsyncTenant(self)

    @blocking
    def configure(self, **changes: Unpack[LimitChanges]) -> Flow[None]:
        """Override the queue's `tenant_max_running` or `tenant_rate`. None restores the queue's."""
        return self._write(limit_changes.configure_tenant, check_overrides(changes))

    @blocking
    def pause(self, duration: Duration | None = None, *, in_advance: bool = True) -> Flow[None]:
        """Stop its claims for a while, or until `resume`. This never shortens a pause.

        With `in_advance=False` it raises NotFound for a tenant that the queue does not have.
        """
        span = None if duration is None else to_micros(duration, "duration")
        if not check_flag(in_advance, "in_advance"):
            yield from find_for_pause(self._address, self.name)
        yield from self._write(limit_changes.pause_tenant, span, UNTIL_RESUMED)
        recall_paused(Recall(self.queue, self.name))

    @blocking
    def resume(self) -> Flow[None]:
        return self._write(limit_changes.resume_tenant)

    @blocking
    def stats(self) -> Flow[TenantStats]:
        read = self._address.database.read
        return (yield from read(lambda tx: tenant_stats.stats(tx, self.queue, self.name, None)))[0]

    def _write(self, op: Callable[..., Op[None]], *args: object) -> Flow[None]:
        database = self._address.database
        return write_lasting(database, lambda tx: op(tx, self.queue, self.name, *args))


class AsyncTenant(Awaitables[Tenant]):
    configure = awaitable(Tenant.configure)
    pause = awaitable(Tenant.pause)
    resume = awaitable(Tenant.resume)
    stats = awaitable(Tenant.stats)


class BrokerTenant:
    """One tenant, in every queue. Get one from `Broker.tenant`."""

    def __init__(self, handle: DatabaseHandle, name: str) -> None:
        self._handle, self.name = handle, check_name(name, "tenant")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @property
    def aio(self) -> AsyncBrokerTenant:
        return AsyncBrokerTenant(self)

    @blocking
    def erase(self, wait: Duration = 20) -> Flow[Erasure]:
        """Remove all that rowq stores of it. Running jobs are cancelled, and erased as they end.

        If some still run after `wait`, the result says so, and workers or a server finish the work.
        They do all of it if the call is part of a transaction, once that has committed.
        """
        seconds, database = to_seconds(wait, "wait"), self._handle.database
        yield from database.transaction(partial(erasure.begin, tenant=self.name), repeatable=True)
        eraser = _Eraser(database, self.name)
        if database.joined() is not None or (yield from database.hosts_transaction()) is not None:
            # No job would see its cancel before the commit, and the locks would stall others.
            return (yield from eraser.leave([]))
        return (yield from eraser.run(seconds))


class AsyncBrokerTenant(Awaitables[BrokerTenant]):
    erase = awaitable(BrokerTenant.erase)


def finish_erasures(database: Database) -> Flow[None]:
    """Those that were killed, or that stopped waiting for a job."""
    for tenant in (yield from database.read(erasure.left_to_upkeep)):
        yield from _Eraser(database, tenant).run(0)


class _Eraser:
    """Goes through the tables again and again, until a whole pass finds nothing. One pass would
    miss a message that is requeued behind its back, and what a job sends before it notices its
    cancel. store/erasure.py has the statements."""

    def __init__(self, database: Database, tenant: str) -> None:
        self._database, self._tenant = database, tenant
        job = running_job.get()  # A job that erases its own tenant cannot wait for itself.
        self._spared = {(one.id, one.token) for one in job.attempts} if job else set()
        self._removed: dict[str, int] = {}
        self._has_found = False  # In this pass.
        self._has_ended = False  # By this process or another.

    def run(self, seconds: float) -> Flow[Erasure]:
        reading = partial(erasure.removed_so_far, tenant=self._tenant)
        self._removed = yield from self._database.read(reading)
        deadline, passes = time.monotonic() + seconds, 0
        while True:
            self._has_found, passes = False, passes + 1
            for sweep in erasure.SOURCES:
                if (yield from self._sweep(sweep)):
                    self._has_found = True
            live = [id_ for (id_,) in (yield from self._sweep(erasure.LIVE_MESSAGES))]
            yield from self._sweep(erasure.ENDED_MESSAGES)
            for sweep in () if live else erasure.THE_REST:
                yield from self._sweep(sweep)
            if not (self._has_ended or self._has_found):
                self._has_ended = yield from self._write(erasure.end)
            if self._has_ended:
                return (yield from self._report(0))
            running = yield from self._wait_for(live, deadline)
            if running or (passes >= _FEWEST_PASSES and time.monotonic() >= deadline):
                return (yield from self.leave(running))

    def leave(self, running: list[int]) -> Flow[Erasure]:
        yield from self._write(erasure.leave_to_upkeep, running)
        return (yield from self._report(len(running)))

    def _report(self, running: int) -> Flow[Erasure]:
        exports, streams = yield from self._database.read(erasure.readers)
        return Erasure(self._tenant, self._has_ended, self._removed, running, exports, streams)

    def _sweep(self, sweep: erasure.Sweep) -> Flow[list[PrimaryKey]]:
        """Returns the rows that are still there: those that run, and those that are locked."""
        left: list[PrimaryKey] = []
        after = None
        while not self._has_ended:
            finding = partial(erasure.find, tenant=self._tenant, sweep=sweep, after=after)
            keys, after = yield from self._database.read(finding)
            self._has_found |= bool(keys) and sweep.is_exact
            for start in range(0, len(keys), sweep.batch_rows):
                batch = keys[start : start + sweep.batch_rows]
                answer = yield from self._write(erasure.remove, sweep, batch, self._spared)
                self._has_ended |= answer is None
                self._removed, staying = answer or (self._removed, [])
                left += staying
            if after is None:
                break
        return left

    def _write(self, op: Callable[..., Op[T]], *args: object) -> Flow[T]:
        return self._database.transaction(lambda tx: op(tx, self._tenant, *args), repeatable=True)

    def _wait_for(self, ids: list[int], deadline: float) -> Flow[list[int]]:
        """Wait for the jobs among these messages to end, and return those that have not."""
        pauses = GrowingPause(0.5)
        while True:
            rows = yield from self._database.read(partial(erasure.still_running, ids=ids))
            others = [row for row in rows if (row.id, row.lease_token) not in self._spared]
            # One that was locked has yet to be told, which the next pass does.
            is_told = all(row.cancel_requested or row.holder == STREAM for row in others)
            if not (rows and is_told):
                yield from pause(_PAUSE_SECONDS)
                return []
            if not others or time.monotonic() >= deadline:
                return [row.id for row in rows]
            yield from pause(pauses.next())
