"""A workflow's steps and children as they are stored, their limits, and the timeline users see."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Final, Literal

import msgspec
from msgspec.structs import replace

MAX_STEPS = 10_000  # And as many signals.
MAX_CHILDREN = 1_000_000  # Of one step.
# Of all of a workflow's results, which each replay reads. Its signals may take as much again.
MAX_STORED_BYTES = 64 * 1024 * 1024

# A message's `workflow_state`. One that was sent only by its kind has none until it first runs.
NEW: Final = "new"  # It has stored no step.
STARTED: Final = "started"
IN_DOUBT: Final = "in doubt"  # A step may have had its effect, and has not been stored.
STOPPED: Final = "stopped"  # Its own code ended it. If it runs again, its last step is reopened.

DIVERGED = "Diverged:"  # Starts its `last_error`, while no worker's code fits its steps.

# A message's `cancel_requested`. After the first two, a workflow that has begun cleans up.
CANCEL, EXPIRY, FORCE = 1, 2, 3
INTERRUPTIONS = {CANCEL: "the workflow was cancelled", EXPIRY: "the workflow's ttl passed"}

StepKind = Literal["run", "transaction", "call", "gather", "sleep", "wait_for", "changed"]
# A step is `stopping` while the children that it has cancelled end, and `interrupted` if it raises
# Cancelled. One that is `cancelled` or `reopened` starts again if a replay reaches it.
StepState = Literal[
    "waiting", "stopping", "done", "failed", "timed out", "interrupted", "cancelled", "reopened"
]
ChildState = Literal["open", "done", "dead", "cancelled", "deleted"]

WITH_CHILDREN = ("call", "gather")
UNSUCCESSFUL = ("failed", "timed out", "interrupted")
FINISHED = ("done", *UNSUCCESSFUL)


class StoredChild(msgspec.Struct, gc=False):
    id: int
    step: int  # Its step's position.
    position: int  # Its place among the step's drafts.
    queue: str
    state: ChildState
    was_told: int = 0  # 1 once its workflow has cancelled it.
    result: str | None = None
    error: str | None = None

    @property
    def failure(self) -> str:
        """Without its queue, which whoever reads its workflow may have no right to know."""
        verb = "was" if self.state in ("cancelled", "deleted") else "is"
        reason = f": {self.error}" if self.error else ""
        return f"Message {self.id} {verb} {self.state}{reason}"


class StoredStep(msgspec.Struct):
    """Times are microseconds. The fields up to `took` are in the order that queries select."""

    name: str
    position: int  # Steps are numbered as they are first reached.
    kind: StepKind
    state: StepState
    signal: str | None = None  # The one that a `wait_for` waits for.
    deadline: int | None = None
    started_at: int | None = None
    finished_at: int | None = None
    # JSON. The results of children are kept with them; their step lists here those that were late.
    result: str | None = None
    error: str | None = None
    took: int = 0  # Set on a step that is about to be stored, in place of its times.
    children: list[StoredChild] = []

    @property
    def size(self) -> int:
        parts: list[StoredStep | StoredChild] = [self, *self.children]
        return sum([len(part.result or "") + len(part.error or "") for part in parts])

    @property
    def gives_answers(self) -> bool:
        """Whether a replay needs its children."""
        return self.kind in WITH_CHILDREN and self.state in ("done", "interrupted")


class Wait(msgspec.Struct, frozen=True):
    """A step that waits, or that is to raise Cancelled, as the workflow's code states it."""

    name: str
    position: int
    kind: StepKind
    timeout: int | None  # Microseconds.
    room: int  # How many more bytes of results the workflow may store.
    returns_errors: bool = False
    signal: str | None = None
    stop: int = 0  # CANCEL or EXPIRY, if that is to interrupt this step.


class ReplayReport(msgspec.Struct, gc=False):
    """Goes with each outcome of a workflow's own code."""

    cancel_requested: int = 0  # As far as the replay knows. A checkpoint brings it up to date.
    # The function ended on its own account, so no step has begun since the last stored one.
    may_reopen: bool = False
    is_mid_step: bool = False  # A `run` step has begun, and is not stored.
    retried_step: str | None = None  # It has raised an error, and has attempts left.


def too_much_stored() -> str:
    return (
        f"its results would take the workflow past {MAX_STORED_BYTES // 2**20} MiB. Keep large "
        "data in a table or a file, and return its id."
    )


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
