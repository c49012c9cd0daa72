"""The worker's backend on a database that it reaches directly. backend.py explains each method."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from rowq.client import backend
from rowq.client.calls import Address, DatabaseHandle
from rowq.client.schedules import Scheduler
from rowq.client.settler import write_outcomes
from rowq.client.step_history import WorkflowStore
from rowq.client.upkeep import UnhandledKinds, Upkeep
from rowq.model.claims import Claim, Claimed
from rowq.model.cron import Definition
from rowq.model.figures import WorkerReport
from rowq.model.filters import TENANT_AWAITS_RESUME, Column, Filter, Not, all_of
from rowq.model.flow import Flow, run
from rowq.model.outcome import LeaseId, Outcome
from rowq.model.row import STREAM
from rowq.model.settings import Settings
from rowq.model.time import SECOND
from rowq.store import notes, queues, workers
from rowq.store.connections.database import Build, Database
from rowq.store.connections.handler_transaction import (
    HandlerConnections,
    HostedTransaction,
    OwnTransaction,
    SharedTransaction,
)
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import LiveLayout
from rowq.store.messages import settle
from rowq.store.messages.exchange import exchange, seconds_until_due
from rowq.store.reads import select
from rowq.store.statement import Op, Statement, Tx, intercepted

T = TypeVar("T")


_UPKEEP_SLICE_SECONDS = 0.25


class SqlBackend:
    fires_schedules = True

    def __init__(
        self,
        handle: DatabaseHandle,
        address_of: Callable[[str], Address],
        declared: Mapping[str, Definition],
        for_handlers: Database | None = None,
    ) -> None:
        """`for_handlers` is the database as handlers reach it, if that is by other connections."""
        self._handle, self._address_of, self._schedules = handle, address_of, declared
        self._database = handle.database
        self._for_handlers = for_handlers or self._database
        self._dialect = run(self._database.identify())
        self._layouts: dict[str, LiveLayout] = {}
        self._workflows = WorkflowStore(self._database, self._dialect)
        self._lease: float | None = None  # The worker's, in seconds, as its claims tell.
        self.claim_waits = threading.Event()
        self.poll_interval = self._database.poll_interval
        self.has_one_writer = self._dialect.single_writer
        self.largest_claim = self._dialect.largest_claim

    def prepare(self, queue: str, test: Filter | None) -> None:
        address = self._address_of(queue)
        address.forget_layout()
        self._layouts[queue] = run(address.layout())
        if address.table is not None:  # This refuses a filter that names no column.
            self.has_work(queue, test)

    def exchange(
        self, outcomes: backend.Outcomes, claim: Claim | None, abandoned: backend.Abandoned
    ) -> tuple[backend.Statuses, Claimed | None]:
        if claim is not None and claim.lease:
            self._lease = claim.lease / SECOND

        def exchanging(tx: Tx) -> Op[tuple[backend.Statuses, Claimed | None]]:
            op = exchange(tx, self._layouts, outcomes, claim, abandoned)
            return op if claim is None else intercepted(op, self._announce_writes)

        return self._write(exchanging)

    def _announce_writes(self, statement: Statement) -> Statement:
        """A claim ends with writes whose results it does not need. They take most of its time."""
        if statement.can_wait:
            self.claim_waits.set()
        return statement

    def settle(self, queue: str, outcomes: Sequence[Outcome]) -> Flow[set[LeaseId]]:
        return write_outcomes(self._address_of(queue), outcomes)

    def renew(self, leases: backend.Leases, duration: int | None) -> backend.Statuses:
        if duration is not None:
            return self._write(self._renewing(leases, duration))
        checking = partial(settle.by_queue, layouts=self._layouts, op=settle.check, items=leases)
        return run(self._database.read(checking))

    def has_work(self, queue: str, test: Filter | None) -> bool:
        in_state = Column("state", "in", ("ready", "running", "retrying"))
        active = all_of(
            test, in_state, Not(Column("holder", "=", STREAM)), Not(TENANT_AWAITS_RESUME)
        )

        def looking(tx: Tx) -> Op[bool]:
            if (yield from queues.settings_of(tx.dialect, [queue]))[queue].paused:
                return False
            counting = partial(select.count, tx, self._layouts[queue], queue, active, most=1)
            if (yield from counting()):
                return True
            # A wake-up turns into a ready workflow, so those are counted once more.
            return (yield from notes.any_left(tx, [queue])) or (yield from counting()) > 0

        return run(self._database.read(looking))

    def seconds_until_due(self, queues: list[str]) -> dict[str, float]:
        layouts = {name: self._layouts[name] for name in queues}
        return run(self._database.read_by_index(partial(seconds_until_due, layouts=layouts)))

    def workflows(self, queue: str) -> WorkflowStore:
        return self._workflows

    def report(self, worker: WorkerReport) -> None:
        self._write(partial(workers.report, worker=worker, schedules=list(self._schedules)))

    def sign_off(self, name: str) -> None:
        try:
            self._write(partial(workers.sign_off, name=name))
        finally:
            # A host cannot drop a test's database while any connection to it is open.
            if self._for_handlers is not self._database:
                self._database.close()
                self._for_handlers.pool.close()

    def chores(self) -> dict[str, backend.Chore]:
        upkeep = Upkeep(self._handle)

        def keep_up() -> float:
            run(upkeep.run(_UPKEEP_SLICE_SECONDS))
            return 0 if upkeep.is_behind else 1

        scheduler = Scheduler(self._database, self._schedules, self._layouts)
        return {
            "Firing schedules": scheduler.fire,
            "Upkeep": keep_up,
            "The look for slow steps": self._workflows.show_slow_steps,
            "The look for removed schedules": scheduler.note_removed,
            "The look for unhandled messages": UnhandledKinds(self._database, self._layouts).warn,
        }

    def own_connection(self) -> AbstractContextManager[object]:
        # A silent connection must be given up while there is still time to renew on another.
        return self._database.pool.reserved(lambda: max((self._lease or math.inf) / 3, 1))

    def watching(self, queue: str, wake: Callable[[], None]) -> AbstractContextManager[object]:
        return self._database.wakeups.waiting(queue, self, wake)

    def expect(self, queue: str) -> None:
        self._database.wakeups.expect(queue)

    def transactions(
        self, overdue: Callable[[], backend.Leases], has_backlog: Callable[[], bool]
    ) -> backend.HandlerTransactions:
        def renewing() -> Build[object] | None:
            if self.has_one_writer and self._lease and (leases := overdue()):
                return self._renewing(leases, round(self._lease * SECOND))
            return None

        return SqlTransactions(
            self._database, self._dialect, self._layouts, renewing, has_backlog, self._for_handlers
        )

    def _renewing(self, leases: backend.Leases, duration: int) -> Build[backend.Statuses]:
        renew = partial(settle.renew, lease=duration)
        return partial(settle.by_queue, layouts=self._layouts, op=renew, items=leases)

    def _write(self, build: Callable[[Tx], Op[T]]) -> T:
        return run(self._database.transaction(build, repeatable=True, lease=self._lease))


@dataclass
class SqlTransactions(HandlerConnections):
    database: Database
    dialect: Dialect
    layouts: Mapping[str, LiveLayout]
    renewing: Callable[[], Build[object] | None]
    has_backlog: Callable[[], bool]
    for_handlers: Database

    def __post_init__(self) -> None:
        super().__init__(self.database)

    def open(self) -> "_SqlTransaction":
        if (host := self.for_handlers.host) is None:
            return _SqlTransaction(self, OwnTransaction(self, self.dialect))
        # `drain` has only the one connection, and so takes no turns.
        turns = None if self.database is self.for_handlers else self.database.pool.writer_lock
        return _SqlTransaction(self, HostedTransaction(self.for_handlers, host, turns))


class _SqlTransaction:
    """On SQLite it has the only write lock. So rowq's calls inside it join it, and as it ends it
    renews the process's leases, which no heartbeat could do meanwhile."""

    def __init__(self, source: SqlTransactions, inner: SharedTransaction) -> None:
        self._source, self._inner = source, inner
        self._joining = ExitStack()

    def begin(self) -> Flow[Any]:
        yield from self._inner.begin()
        if self._source.dialect.single_writer:
            self._joining.enter_context(self._source.database.joining(self._inner.conn))
        return self._inner.conn

    def commit(self, queue: str, acks: Sequence[Outcome], settings: Settings) -> Flow[None]:
        def finishing(tx: Tx) -> Op[None]:
            yield from settle.settle_before_commit(tx, self._source.layouts[queue], acks, settings)
            if renewing := self._source.renewing():
                yield from renewing(tx)

        self._joining.close()
        # After a step the job goes on, and must not leave a transaction open meanwhile.
        another_follows = not any(one.step for one in acks) and self._source.has_backlog()
        return self._inner.commit(finishing, another_follows=another_follows)

    def abort(self) -> Flow[None]:
        self._joining.close()
        return self._inner.abort(self._source.renewing())
