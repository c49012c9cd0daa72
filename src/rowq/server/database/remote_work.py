"""What a server does in the database for a remote broker, with requests that it has checked."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from rowq.client.backend import Abandoned, Leases, Outcomes, Statuses
from rowq.client.calls import Address, DatabaseHandle
from rowq.client.sql_backend import SqlBackend
from rowq.model.claims import Claim, Claimed
from rowq.model.figures import WorkerReport
from rowq.model.filters import Filter
from rowq.model.flow import Flow
from rowq.model.time import SECOND
from rowq.store import workers
from rowq.store.connections.wakeups import Alarm
from rowq.store.layouts.base import LiveLayout
from rowq.store.messages import settle
from rowq.store.messages.claim import exchange
from rowq.store.messages.next_due import seconds_until_due
from rowq.store.statement import Op, Tx


class WorkedQueues:
    """The queues that one request is about."""

    def __init__(self, handle: DatabaseHandle, layouts: Mapping[str, LiveLayout]) -> None:
        self._database, self._layouts = handle.database, layouts

    @classmethod
    def at(cls, handle: DatabaseHandle, addresses: Collection[Address]) -> Flow["WorkedQueues"]:
        layouts = {}
        for address in addresses:
            layouts[address.queue] = yield from address.layout()
        return cls(handle, layouts)

    def check_id(self, queue: str, message_id: object) -> None:
        self._layouts[queue].key_of(message_id)

    def exchange(
        self,
        outcomes: Outcomes,
        claim: Claim | None,
        abandoned: Abandoned,
        *,
        is_repeat: bool = False,
    ) -> Flow[tuple[Statuses, Claimed | None]]:
        def exchanging(tx: Tx) -> Op[tuple[Statuses, Claimed | None]]:
            return exchange(tx, self._layouts, outcomes, claim, abandoned, is_repeat=is_repeat)

        lease = claim.lease / SECOND if claim and claim.lease else None
        return self._database.transaction(exchanging, repeatable=True, lease=lease)

    def abandon(self, queue: str, tokens: Sequence[int]) -> Flow[object]:
        return self.exchange({}, None, {queue: tokens})

    def renew(self, leases: Leases, duration: int | None, progress: str | None) -> Flow[Statuses]:
        renew = partial(settle.renew, lease=duration, progress=progress)
        renewing = partial(settle.by_queue, layouts=self._layouts, op=renew, items=leases)
        return self._database.transaction(renewing, repeatable=True)

    def check(self, leases: Leases) -> Flow[Statuses]:
        checking = partial(settle.by_queue, layouts=self._layouts, op=settle.check, items=leases)
        return self._database.read(checking)

    def seconds_until_due(self) -> Flow[dict[str, float]]:
        return self._database.read_by_index(partial(seconds_until_due, layouts=self._layouts))


def has_work(address: Address, test: Filter | None) -> bool:
    backend = SqlBackend(address.handle, lambda _: address, {})
    backend.prepare(address.queue, test)
    return backend.has_work(address.queue, test)


def report(handle: DatabaseHandle, worker: WorkerReport) -> Flow[None]:
    reporting = partial(workers.report, worker=worker)
    return handle.database.transaction(reporting, repeatable=True)


def sign_off(handle: DatabaseHandle, name: str) -> Flow[None]:
    return handle.database.transaction(partial(workers.sign_off, name=name), repeatable=True)


def wait_for_work(
    handle: DatabaseHandle, queues: Collection[str], seconds: float
) -> Flow[list[str]]:
    """The queues that were signalled first, or none if the time runs out."""
    database, alarm, deadline = handle.database, Alarm(), time.monotonic() + seconds
    signalled: set[str] = set()

    def ringing(queue: str) -> Callable[[], None]:
        def ring() -> None:
            signalled.add(queue)
            alarm.ring()

        return ring

    with ExitStack() as stack:
        for queue in queues:
            stack.enter_context(database.wakeups.waiting(queue, alarm, ringing(queue)))
        while not signalled and (left := deadline - time.monotonic()) > 0:
            for queue in queues:
                database.wakeups.expect(queue)
            yield from alarm.wait(min(left, database.poll_interval))
    return sorted(signalled)
