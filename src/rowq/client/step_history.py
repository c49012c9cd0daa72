"""A workflow's stored steps: how a worker reads and writes them, and whether code fits them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from rowq.client.settler import lease_lost
from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow, run
from rowq.model.outcome import LeaseId
from rowq.model.payload import decode_result
from rowq.model.row import Row
from rowq.model.workflows import (
    CANCEL,
    EXPIRY,
    FINISHED,
    IN_DOUBT,
    INTERRUPTIONS,
    MAX_STEPS,
    STOPPED,
    ReplayReport,
    StepKind,
    StoredStep,
    Wait,
)
from rowq.store.connections.database import Database
from rowq.store.connections.pool import Mode
from rowq.store.dialects.base import Dialect
from rowq.store.messages import waiting_steps
from rowq.store.statement import Op, Tx
from rowq.store.workflows import checkpoints

T = TypeVar("T")

_SLOW_STEP_SECONDS = 1


class History:
    """The steps that one run has stored, and how far its replay has come through them."""

    def __init__(self, row: Row) -> None:
        self._row, self.report = row, ReplayReport(row.cancel_requested)
        self.steps: dict[str, StoredStep] = {}
        self.size = 0  # Of their results.
        self.is_interrupted = False  # Whether one of them raises Cancelled.
        self.unstored_changes: list[str] = []
        self._changes: dict[str, bool] = {}  # What `changed` has answered.
        self._reached: set[str] = set()
        self._old_path: str | None = None  # The run's step at the place where `changed` said no.
        self._newest = self._furthest = -1  # The highest positions stored, and reached.
        self._has_finished_a_step = False  # In this replay.

    @property
    def next_position(self) -> int:
        return self._newest + 1

    def finished(self, name: str) -> StoredStep | None:
        return step if (step := self.steps.get(name)) and step.state in FINISHED else None

    def add(self, step: StoredStep, *, is_reached: bool = True) -> None:
        self.steps[step.name] = step
        self.size += step.size
        self._newest = max(self._newest, step.position)
        if is_reached:
            self._furthest = max(self._furthest, step.position)
        if step.state == "interrupted":
            self.is_interrupted = True
            self.report.cancel_requested = EXPIRY if step.error == INTERRUPTIONS[EXPIRY] else CANCEL

    def note_finished(self, step: StoredStep) -> None:
        self.add(step)
        self._has_finished_a_step, self._row.attempts, self._row.crashes = True, 1, 0

    def admit(self, name: str) -> None:
        if name in self._reached:
            raise InvalidInput(
                "its name was used before in this workflow. In a loop, add the item to the name."
            )
        if name not in self.steps and len(self.steps) >= MAX_STEPS:
            raise InvalidInput(
                f"a workflow has at most {MAX_STEPS:,} steps. Use steps.gather, or end this "
                "workflow by sending its successor."
            )
        self._reached.add(name)

    def reach(self, name: str, kind: StepKind) -> str | None:
        """Move on to a step. Returns how the code then differs from the run, if it does."""
        if how := self._passes_over():
            return how
        if (stored := self.steps.get(name)) is None:
            for step in self._beyond():
                # A mark that led to this very step is one whose `changed` has since been deleted.
                if step.kind != "changed" or decode_result(step.result) != name:
                    return f"reaches step {name!r}, where the run went on to step {step.name!r}"
        elif kind != stored.kind and {kind, stored.kind} != {"run", "transaction"}:
            return f"has step {name!r} as {kind}, which the run stored as {stored.kind}"
        else:
            self._furthest = max(self._furthest, stored.position)
        return None

    def _passes_over(self) -> str | None:
        """After a false `changed`, code must go the way that the run went. Otherwise the run may
        have made the new step before that test was added, and would lose its result."""
        name, self._old_path = self._old_path, None
        if name is None or name in self._reached:
            return None
        return (
            f"passes over step {name!r}, which the run has where steps.changed stands. "
            "Give `changed` the name of its new step, as `step`"
        )

    def changed(self, marker: str, first_step: str | None, admit: Callable[[str], None]) -> bool:
        """A true answer is stored ahead of the next step, so that this call need not wait."""
        if marker not in self._changes:
            admit(marker)
            self._changes[marker] = True
            if stored := self.steps.get(marker):
                self._furthest = max(self._furthest, stored.position)
            elif not self._is_past():
                self.unstored_changes.append(marker)
            elif first_step is not None:
                self._changes[marker] = (
                    first_step in self.steps or first_step == self._row.waits_for
                )
            else:
                self._changes[marker] = False
                later = (step.name for step in self._beyond() if step.kind != "changed")
                self._old_path = next(later, self._retried_step())
        return self._changes[marker]

    def is_in_doubt(self) -> bool:
        """Whether an earlier attempt may have died between the next step's effect and its
        checkpoint. That step must run again, since only its result can say what to undo."""
        has_died = self._row.workflow_state == IN_DOUBT or self._row.crashes > 0
        return has_died and not self._has_finished_a_step

    def _retried_step(self) -> str | None:
        tried = None if self._has_finished_a_step else self._row.waits_for
        return None if tried in self.steps else tried

    def _is_past(self) -> bool:
        """Whether the run has begun a step beyond the place that this replay has reached."""
        return self._furthest < self._newest or bool(self._retried_step()) or self.is_in_doubt()

    def reach_end(self, ends_early: bool) -> str | None:
        """As `reach`, for code that ends the run. A finished step may just have been removed from
        the code, unless it followed a failure or a cancel, and so may be cleanup."""
        for step in self._beyond():
            if ends_early or step.state != "done" or step.kind == "changed":
                return f"ends, where the run went on to step {step.name!r}"
        return self._passes_over()

    def _beyond(self) -> list[StoredStep]:
        steps = self.steps.values() if self._furthest < self._newest else ()
        later = [step for step in steps if step.position > self._furthest]
        return sorted(later, key=lambda step: step.position)


class WorkflowStore:
    """The steps of claimed workflows. A write raises LeaseLost unless the row is still held."""

    def __init__(self, database: Database, dialect: Dialect) -> None:
        self._database, self._has_one_writer = database, dialect.single_writer
        self._recording = Mode.ONE_WRITE if dialect.has_writable_ctes else Mode.WRITE
        self._unshown: dict[LeaseId, tuple[str, float]] = {}  # Running steps, and when each began.

    def load(self, row: Row) -> Flow[list[StoredStep]]:
        if row.workflow_state is None:
            yield from self._fenced(row, checkpoints.note_start)
        if not row.has_steps:
            return []
        if row.workflow_state == STOPPED:
            return (yield from self._fenced(row, checkpoints.reopen))
        return (yield from self._database.read(partial(checkpoints.load, workflow_id=row.id)))

    def record(self, row: Row, step: StoredStep) -> Flow[int]:
        """Store a finished step. Returns the workflow's `cancel_requested`."""
        return self._fenced(row, partial(checkpoints.record, step=step), self._recording)

    @contextmanager
    def running(self, row: Row, step: StoredStep) -> Iterator[None]:
        """Around a step's function. If that takes long, people are shown which step it is."""
        if step.kind == "run" or not self._has_one_writer:  # Or it has SQLite's one write lock.
            self._unshown[_lease(row)] = (step.name, time.monotonic())
        try:
            yield
        finally:
            self._unshown.pop(_lease(row), None)

    def show_slow_steps(self) -> float:
        """A chore, so that quick steps pay no statement for it."""
        long_ago = time.monotonic() - _SLOW_STEP_SECONDS
        slow = {lease: name for lease, (name, at) in self._unshown.copy().items() if at < long_ago}
        for lease in slow:
            self._unshown.pop(lease, None)
        if slow:
            run(self._database.transaction(partial(checkpoints.note_running, names=slow)))
        return _SLOW_STEP_SECONDS

    def advance(self, row: Row, wait: Wait, drafts: Sequence[Prepared]) -> Flow[StoredStep]:
        """Begin a step that waits, sending its children once, and finish it if it can be."""
        return self._fenced(row, partial(waiting_steps.advance, wait=wait, drafts=drafts))

    def _fenced(
        self, row: Row, op: Callable[[Tx, LeaseId], Op[T | None]], mode: Mode = Mode.WRITE
    ) -> Flow[T]:
        """`op` gives None if the lease was lost."""
        answer = yield from self._database.transaction(
            lambda tx: op(tx, _lease(row)), mode=mode, repeatable=True
        )
        if answer is None:
            raise lease_lost(row.id)
        return answer


def _lease(row: Row) -> LeaseId:
    return (row.id, row.lease_token or 0)
