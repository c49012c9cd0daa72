"""Housekeeping, which workers, the server and streams all run."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from rowq.client import aging
from rowq.client.calls import steps
from rowq.model.flow import Flow
from rowq.store import queues, staging, upkeep
from rowq.store.statement import Op, Tx

if TYPE_CHECKING:
    from rowq.client.broker import Broker

# Seconds between runs. Repair reads every key and group, so it is the rarest.
_EXPIRE, _PRUNE, _REPAIR = 2, 60, 600


class Upkeep:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        now = time.monotonic()
        self._due = {_EXPIRE: now, _PRUNE: now, _REPAIR: now + _PRUNE}

    def run(self, seconds: float, *, everything: bool = False) -> Flow[None]:
        """Do what is due. What does not fit in `seconds` is due again at the next call."""
        self._deadline = time.monotonic() + seconds
        chores = {_EXPIRE: self._expire, _PRUNE: self._prune, _REPAIR: self._repair}
        for period, chore in chores.items():
            if everything or time.monotonic() >= self._due[period]:
                self._due[period] = time.monotonic() + period
                yield from chore()
                if time.monotonic() >= self._deadline:
                    self._due[period] = 0

    def _expire(self) -> Flow[None]:
        yield from self._in_batches(upkeep.expire)
        for name in (yield from self._broker._database.read(upkeep.abandoned_queues)):
            yield from steps(self._broker.queue(name).delete)()

    def _prune(self) -> Flow[None]:
        yield from aging.delete_old_everywhere(self._broker)
        yield from self._in_batches(upkeep.forget_stale)
        yield from self._in_batches(staging.sweep)
        for name in (
            yield from self._broker._database.read(lambda _: queues.names_in("rowq_history"))
        ):
            yield from self._in_batches(partial(upkeep.prune_history, queue=name))

    def _repair(self) -> Flow[None]:
        return self._in_batches(upkeep.repair)

    def _in_batches(self, batch: Callable[[Tx], Op[bool]]) -> Flow[None]:
        more = True
        while more:
            more = yield from self._broker._database.transaction(batch, repeatable=True)
            more = more and time.monotonic() < self._deadline
