"""Housekeeping, which workers, the server and streams all run.

Its callers have other things to do, such as firing schedules, and any chore may have millions of
rows to go through. So each chore is a flow of short transactions, and the chores take one step
each in turn. When the caller's time is up, they stay where they are until the next call.

`UnhandledKinds` is a worker's alone. It notices the messages that a deploy has left without a
handler.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from rowq.client import queue_admin
from rowq.client.calls import Address, DatabaseHandle
from rowq.client.tenant import finish_erasures
from rowq.model.flow import Flow, run
from rowq.store import confirmations, notes, queues, upkeep, workers
from rowq.store.connections.database import Database
from rowq.store.gates import lanes, limit_changes
from rowq.store.layouts.base import LiveLayout
from rowq.store.messages import due, resuming
from rowq.store.pipeline import staging
from rowq.store.statement import Op, Tx
from rowq.store.workflows import endings

logger = logging.getLogger("rowq.worker")


# One bounded transaction. It returns whether to run it again.
Batch = Callable[[Tx], Op[bool]]

# Seconds between runs. Repair reads every key and group, so it is the rarest.
_EXPIRE, _PRUNE, _REPAIR = 2, 60, 600
_LOOK_SECONDS = 30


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
        self._handle, self._sweep = handle, endings.Sweep()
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
        database = self._handle.database
        names = yield from database.read(upkeep.abandoned_queues)
        deletions = [queue_admin.delete_queue(Address(self._handle, name)) for name in names]
        expiry, erasures = self._in_batches(upkeep.expire), finish_erasures(database)
        return [expiry, self._wake_workflows(), *deletions, erasures]

    def _wake_workflows(self) -> Flow[None]:
        if (yield from self._handle.database.read(notes.any_left)):
            yield from self._in_batches(resuming.act_on)

    def _prune(self) -> Flow[list[Flow[None]]]:
        settings = yield from self._handle.database.read(queues.all_settings)
        aging = [name for name, theirs in settings.items() if theirs.max_age is not None]
        names = yield from self._handle.database.read(lambda _: queues.names_in("rowq_history"))
        histories: list[Batch] = [partial(upkeep.prune_history, queue=name) for name in names]
        batches: list[Batch] = [upkeep.forget_stale, limit_changes.forget_unused, staging.sweep]
        return [
            *(queue_admin.delete_old(Address(self._handle, name)) for name in aging),
            *map(self._in_batches, [*batches, confirmations.sweep, *histories]),
            self._repair_workflows(),
        ]

    def _repair_workflows(self) -> Flow[None]:
        if (yield from self._handle.database.read(endings.has_rows)):
            yield from self._in_batches(endings.find_unreported_children)
            yield from self._in_batches(endings.find_unreported_workflows)
            yield from self._in_batches(self._sweep)
            yield from self._wake_workflows()

    def _repair(self) -> Flow[list[Flow[None]]]:
        yield from ()
        return list(map(self._in_batches, (upkeep.repair, lanes.repair, lanes.forget_empty)))

    def _in_batches(self, batch: Batch) -> Flow[None]:
        while (yield from self._handle.database.transaction(batch, repeatable=True)):
            pass


class UnhandledKinds:
    """`layouts` names the worker's queues. It may grow while the worker runs."""

    def __init__(self, database: Database, layouts: Mapping[str, LiveLayout]) -> None:
        self._database, self._layouts = database, layouts
        self._warned: set[tuple[str, str | None]] = set()

    def warn(self) -> float:
        """Once for each kind, until none of that kind is left waiting."""

        def finding(tx: Tx) -> Op[set[tuple[str, str | None]]]:
            live, found = (yield from workers.declarations(tx)), set()
            for queue, layout in list(self._layouts.items()):
                kinds = yield from due.unhandled_kinds(tx, layout, queue, live)
                found |= {(queue, kind) for kind in kinds}
            return found

        found = run(self._database.read(finding))
        for queue, kind in found - self._warned:
            logger.warning(
                "No live worker has a handler for due messages of kind %r in %r. They wait until "
                "one has. If a task was renamed, give it its former name in `aliases`.",
                *(kind, queue),
            )
        self._warned = found
        return _LOOK_SECONDS
