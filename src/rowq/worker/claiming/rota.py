"""Chooses the queue that a worker claims from next.

Queues take turns, so that a busy one cannot starve another. Most claims on a quiet queue find
nothing, and with hundreds of queues those would be all that the worker did. So when several queues
are to be polled, one statement first asks which of them have anything due.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator

from rowq.client.backend import WorkerBackend
from rowq.worker.claiming.consumer import Consumer

_WORTH_ASKING = 3  # For fewer queues than this, claiming from each is as cheap.


class Rota:
    def __init__(self, backend: WorkerBackend, consumers: Iterable[Consumer]) -> None:
        self._backend, self._consumers = backend, deque(consumers)

    def __iter__(self) -> Iterator[Consumer]:
        return iter(self._consumers)

    def __len__(self) -> int:
        return len(self._consumers)

    def add(self, consumer: Consumer) -> None:
        self._consumers.append(consumer)

    @property
    def next_expects_work(self) -> bool:
        return self._consumers[0].expects_work

    def repeat_last(self) -> None:
        self._consumers.rotate(1)

    def next(self) -> Consumer | None:
        """The next one whose claim is due."""
        now, has_asked = time.monotonic(), False
        for _ in range(len(self._consumers)):
            consumer = self._consumers[0]
            if consumer.is_quiet and consumer.is_due_at(now) and not has_asked:
                # Those that would be polled before its next poll come along, and fall into step.
                self._ask_about_quiet_queues(due_by=now + consumer.pause)
                has_asked = True
            self._consumers.rotate(-1)
            if consumer.is_due_at(now):
                return consumer
        return None

    def _ask_about_quiet_queues(self, due_by: float) -> None:
        quiet = [one for one in self._consumers if one.is_quiet and one.is_due_at(due_by)]
        if len(quiet) < _WORTH_ASKING:
            return
        for consumer in quiet:
            consumer.is_due = False  # Before asking, so that no wake-up is lost.
        try:
            waits = self._backend.seconds_until_due([consumer.queue for consumer in quiet])
        except Exception:  # Their claims will meet the same trouble, and report it.
            waits = {}
        for consumer in quiet:
            consumer.expect_work_in(waits.get(consumer.queue, 0))
