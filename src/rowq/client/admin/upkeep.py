"""Housekeeping, which workers, the server and streams all run.

Its callers have other things to do, such as firing schedules, and any chore may have millions of
rows to go through. So each chore is a flow of short transactions, and the chores take one step
each in turn. When the caller's time is up, they stay where they are until the next call.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rowq.client.address import Address, DatabaseHandle
from rowq.client.admin import removal
from rowq.model.flow import Flow
from rowq.store import confirmations, queues, upkeep
from rowq.store.gates import limit_changes
from rowq.store.gates.tenants import shelves
from rowq.store.messages import resuming
from rowq.store.pipeline import staging
from rowq.store.statement import Op, Tx
from rowq.store.workflows import repair

# One bounded transaction. It returns whether to run it again.
Batch = Callable[[Tx], Op[bool]]

# Seconds between runs. Repair reads every key and group, so it is the rarest.
_EXPIRE, _PRUNE, _REPAIR = 2, 60, 600


@dataclass
class _Chore:
    flow: Flow[None]
    answer: Any = None  # What its last step returned.

    def advance(self) -> Flow[bool]:
        """Take one step. Returns False if there was none left."""
        try:
            step = self.flow.send(self.answer)
            while True:
                try:
                    self.answer = yield step
                    return True
                except Exception as error:
                    step = self.flow.throw(error)
        except StopIteration:
            return False


class Upkeep:
    def __init__(self, handle: DatabaseHandle) -> None:
        self._handle, self._sweep = handle, repair.Sweep()
        self._has_workflows = False  # As of the last pruning. Without any, none is looked for.
        now = time.monotonic()
        self._due = {_EXPIRE: now, _PRUNE: now, _REPAIR: now + _PRUNE}
        self._unfinished: dict[int, deque[_Chore]] = {period: deque() for period in self._due}

    @property
    def is_behind(self) -> bool:
        """Whether the last call ran out of time, so that the next should not wait."""
        return any(self._unfinished.values())

    def run(self, seconds: float, *, everything: bool = False) -> Flow[None]:
        """Do what is due. What does not fit in `seconds` goes on at the next call."""
        deadline = time.monotonic() + seconds
        kinds = {_EXPIRE: self._expire, _PRUNE: self._prune, _REPAIR: self._repair}
        for period, begin in kinds.items():
            chores = self._unfinished[period]
            if not chores and (everything or time.monotonic() >= self._due[period]):
                self._due[period] = time.monotonic() + period
                chores += map(_Chore, (yield from begin()))
            while chores:
                chore = chores.popleft()  # One that fails is dropped until its period is over.
                if (yield from chore.advance()):
                    chores.append(chore)
                    if time.monotonic() >= deadline:
                        break

    def _expire(self) -> Flow[list[Flow[None]]]:
        names = yield from self._handle.database.read(upkeep.abandoned_queues)
        deletions = [removal.delete_queue(Address(self._handle, name)) for name in names]
        return [self._in_batches(upkeep.expire), self._wake_workflows(), *deletions]

    def _wake_workflows(self) -> Flow[None]:
        if self._has_workflows and (yield from self._handle.database.read(resuming.any_left)):
            yield from self._in_batches(resuming.act_on)

    def _prune(self) -> Flow[list[Flow[None]]]:
        settings = yield from self._handle.database.read(queues.all_settings)
        aging = [name for name, theirs in settings.items() if theirs.max_age is not None]
        names = yield from self._handle.database.read(lambda _: queues.names_in("rowq_history"))
        histories: list[Batch] = [partial(upkeep.prune_history, queue=name) for name in names]
        batches: list[Batch] = [upkeep.forget_stale, limit_changes.forget_unused, staging.sweep]
        batches.append(confirmations.sweep)
        return [
            *(removal.delete_old(Address(self._handle, name)) for name in aging),
            *map(self._in_batches, batches + histories),
            self._repair_workflows(),
        ]

    def _repair_workflows(self) -> Flow[None]:
        self._has_workflows = yield from self._handle.database.read(repair.has_rows)
        if not self._has_workflows:
            return
        yield from self._in_batches(repair.find_unreported_children)
        yield from self._in_batches(repair.find_unreported_workflows)
        yield from self._in_batches(self._sweep)
        yield from self._wake_workflows()

    def _repair(self) -> Flow[list[Flow[None]]]:
        yield from ()
        return [self._in_batches(upkeep.repair), self._in_batches(shelves.repair)]

    def _in_batches(self, batch: Batch) -> Flow[None]:
        while (yield from self._handle.database.transaction(batch, repeatable=True)):
            pass
