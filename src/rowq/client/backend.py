"""All that a worker knows of storage.

Requests and answers are plain data, with queues known by name, so that a backend can lie across a
network. The transaction of an `exactly_once` handler cannot, and has protocols of its own.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from rowq.client.step_history import WorkflowStore as WorkflowStore
from rowq.model.claims import Claim, Claimed
from rowq.model.figures import WorkerReport
from rowq.model.filters import Filter
from rowq.model.flow import Flow
from rowq.model.outcome import LeaseId, LeaseStatus, Outcome
from rowq.model.settings import Settings

Leases = Mapping[str, Sequence[LeaseId]]  # By queue, as are the next three.
Abandoned = Mapping[str, Sequence[int]]  # The tokens of claims whose answers never arrived.
Outcomes = Mapping[str, Sequence[Outcome]]
Statuses = dict[str, dict[LeaseId, LeaseStatus]]  # A lease that is in order is left out.
Chore = Callable[[], float]  # Does its work, and returns the seconds until it is due again.


class HandlerTransaction(Protocol):
    def begin(self) -> Flow[Any]:
        """Returns the handler's connection."""

    def commit(self, queue: str, acks: Sequence[Outcome], settings: Settings) -> Flow[None]:
        """Ack and commit. If a lease was lost it commits nothing, and raises LeaseLost.

        For a workflow's step, `acks` is its one checkpoint.
        """

    def abort(self) -> Flow[None]: ...


class HandlerTransactions(Protocol):
    def open(self) -> HandlerTransaction: ...

    def rest(self) -> None:
        """This thread has ended a run of one handler's jobs."""

    def close_for_thread(self) -> None: ...

    async def close_for_tasks(self) -> None: ...


class WorkerBackend(Protocol):
    poll_interval: float
    has_one_writer: bool  # Then a second connection could only wait for the first.
    fires_schedules: bool
    largest_claim: int
    # A claim sets this as its longest wait begins, in which the process has time for other work.
    claim_waits: threading.Event

    def prepare(self, queue: str, test: Filter | None) -> None:
        """Call before using a queue, and again after an error: its table may have changed."""

    def exchange(
        self, outcomes: Outcomes, claim: Claim | None, abandoned: Abandoned
    ) -> tuple[Statuses, Claimed | None]:
        """Give back, settle and claim, in one commit. It waits for no lock."""

    def settle(self, queue: str, outcomes: Sequence[Outcome]) -> Flow[set[LeaseId]]:
        """Settle now, waiting for any locks. Returns the leases that were lost."""

    def renew(self, leases: Leases, duration: int | None) -> Statuses:
        """For that many microseconds. With None it only reads how the leases stand."""

    def has_work(self, queue: str, test: Filter | None) -> bool:
        """Whether a message that passes `test` is ready, running or retrying."""

    def seconds_until_due(self, queues: list[str]) -> dict[str, float]:
        """For each queue, how long a claim would find nothing unless more is sent."""

    def workflows(self, queue: str) -> WorkflowStore:
        """Call before the first claim on a queue that has workflows. Its claims then wake those
        whose wait is over. It raises InvalidInput if this backend cannot run them."""

    def report(self, worker: WorkerReport) -> None: ...

    def sign_off(self, name: str) -> None: ...

    def chores(self) -> dict[str, Chore]:
        """What each worker helps with besides jobs, by a name for the log."""

    def own_connection(self) -> AbstractContextManager[object]:
        """Within it, this thread never waits for a pooled connection."""

    def watching(self, queue: str, wake: Callable[[], None]) -> AbstractContextManager[object]:
        """Within it, `wake` is called when the queue may have new work."""

    def expect(self, queue: str) -> None:
        """Call before each sleep, since senders signal only queues that were lately waited on."""

    def transactions(
        self, overdue: Callable[[], Leases], has_backlog: Callable[[], bool]
    ) -> HandlerTransactions:
        """`overdue` gives the leases that need renewing, and `has_backlog` whether jobs wait."""
