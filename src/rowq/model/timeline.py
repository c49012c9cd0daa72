"""The read-only view of a workflow's steps that users see."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from rowq.model.workflows import StepKind, StepState


class Child(msgspec.Struct, frozen=True):
    id: int
    queue: str
    state: str  # `live`, `done`, `dead`, `cancelled` or `deleted`.
    result: Any
    error: str | None
    is_cut: bool = False  # As a step's.
    live_state: str | None = None  # While it is live, its message's state.
    assignee: str | None = None


class Step(msgspec.Struct, frozen=True):
    """One step of a workflow, as it was when it was read."""

    name: str
    kind: StepKind
    state: StepState
    started_at: datetime | None
    finished_at: datetime | None
    deadline: datetime | None  # The end of a sleep, or of a timeout.
    result: Any  # Plain JSON. The results of a `gather` are those of its children.
    error: str | None
    children: list[Child]  # In the order of their drafts.
    child_counts: dict[str, int]  # By state.
    signal: str | None = None  # The one that a `wait_for` waits for.
    is_cut: bool = False  # Its result and error are left out, since the read has had its fill.


class Signal(msgspec.Struct, frozen=True):
    name: str
    value: Any
    sent_at: datetime
    is_cut: bool = False


class Timeline(msgspec.Struct, frozen=True):
    steps: list[Step]
    unread_signals: list[Signal]  # Those that no step has taken.
    start: int = 0  # How many steps come before these.
    running_step: str | None = None  # It has run for a second or more, or is to be retried.

    def within(self, reaches: Callable[[str], bool]) -> "Timeline":
        """Without the children of queues that are out of reach, nor what a step copied from one."""
        steps = []
        for step in self.steps:
            shown = [child for child in step.children if reaches(child.queue)]
            if len(shown) < len(step.children) or (step.child_counts and not shown):
                step = replace(step, children=shown, result=None, error=None)
            steps.append(step)
        return replace(self, steps=steps)
