"""One call of a handler: on one delivery, or on a batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import msgspec

from rowq.client.delivery import Delivery, Interruption
from rowq.client.handlers import Handler
from rowq.model.errors import InvalidInput
from rowq.model.outcome import Outcome

if TYPE_CHECKING:
    from rowq.worker.lane import Lane

running_job: ContextVar[Job | None] = ContextVar("rowq_job", default=None)


class Job(msgspec.Struct, eq=False):
    """Times are those of time.monotonic."""

    lane: Lane
    handler: Handler
    deliveries: list[Delivery[Any]]
    in_call: list[Delivery[Any]]  # A failed batch is called again in parts.
    is_quick: bool  # Prefetched, rather than claimed for a free slot.
    claimed_at: float
    renewed_at: float
    started_at: float = 0.0
    seconds: float = math.inf  # How long it ran, once it has.
    outcomes: Sequence[Outcome] = ()  # So far, in case it is abandoned.
    deadline: float | None = None  # Set while a handler with a timeout is being called.
    cancel_task: Callable[[], object] | None = None
    is_stuck: bool = False
    is_abandoned: bool = False
    was_busy: bool = False  # Another transaction had its message locked when it was to be settled.
    refusals: int = 0

    def interrupt(self, reason: Interruption, only: Delivery[Any] | None = None) -> None:
        told = [d for d in ([only] if only else self.in_call) if d._interruption is None]
        for delivery in told:
            delivery._interrupt(reason)
        # One message of a batch is no reason to cancel the work on the others.
        all_told = all(delivery._interruption for delivery in self.in_call)
        if told and all_told and (cancel := self.cancel_task):
            cancel()


def current_delivery() -> Delivery[Any]:
    """The delivery that this thread or task is handling, for tasks and the code they call."""
    job = running_job.get()
    if job is None:
        raise InvalidInput("current_delivery() works only inside a handler or a task.")
    return job.in_call[0]
