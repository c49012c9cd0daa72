"""The read-only view of a workflow's steps that users see."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from rowq.model.payload import read_json
from rowq.model.time import to_optional_moment
from rowq.model.workflows import UNENDED, WITH_CHILDREN, StepKind, StepState, StoredStep


class Child(msgspec.Struct, frozen=True):
    id: int
    queue: str
    state: str  # `live`, `done`, `dead`, `cancelled` or `deleted`.
    result: Any
    error: str | None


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


class Signal(msgspec.Struct, frozen=True):
    name: str
    value: Any
    sent_at: datetime


class Timeline(msgspec.Struct, frozen=True):
    steps: list[Step]
    unread_signals: list[Signal]  # Those that no step has taken.

    def within(self, reaches: Callable[[str], bool]) -> "Timeline":
        """Without the children of queues that are out of reach, nor what a step copied from one."""
        steps = []
        for step in self.steps:
            shown = [child for child in step.children if reaches(child.queue)]
            if len(shown) < len(step.children) or (step.child_counts and not shown):
                step = replace(step, children=shown, result=None, error=None)
            steps.append(step)
        return replace(self, steps=steps)


def shown_state(child_state: str) -> str:
    return "live" if child_state in UNENDED else child_state


def to_step(stored: StoredStep, child_counts: dict[str, int]) -> Step:
    children = [
        Child(one.id, one.queue, shown_state(one.state), read_json(one.result or "null"), one.error)
        for one in stored.children
    ]
    result = None if stored.kind in WITH_CHILDREN else read_json(stored.result or "null")
    if stored.kind == "call" and stored.state == "done" and children:
        result = children[0].result
    started, finished, deadline = map(
        to_optional_moment, (stored.started_at, stored.finished_at, stored.deadline)
    )
    return Step(
        *(stored.name, stored.kind, stored.state, started, finished, deadline),
        *(result, stored.error, children, child_counts),
    )
