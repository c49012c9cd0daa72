"""One call of a handler: on one delivery, or on a batch."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rowq.client.delivery import Delivery, Interruption
from rowq.client.handlers import Handler
from rowq.model.errors import InvalidInput
from rowq.model.outcome import Outcome

if TYPE_CHECKING:
    from rowq.worker.lane import Lane

running_job: ContextVar[Job | None] = ContextVar("rowq_job", default=None)


class Job:
    """Times are those of time.monotonic."""

    started_at = 0.0
    deadline: float | None = None  # Set while a handler with a timeout is being called.
    cancel_task: Callable[[], object] | None = None
    is_stuck = False
    is_abandoned = False
    was_busy = False  # Another transaction had its message locked when it was to be settled.
    refusals = 0

    def __init__(
        self, lane: Lane, handler: Handler, delivery: Delivery[Any], now: float, is_quick: bool
    ) -> None:
        self.lane = lane
        self.handler = handler
        self.deliveries = self.in_call = [delivery]  # A failed batch is called again in parts.
        self.outcomes: list[Outcome] = []
        self.claimed_at = self.renewed_at = now
        self.is_quick = is_quick  # Prefetched, rather than claimed for a free slot.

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
