"""A workflow's steps and children as they are stored, and the limits on them."""

from typing import Final, Literal

import msgspec

MAX_STEPS = 10_000
MAX_CHILDREN = 1_000_000  # Of one step.
MAX_STORED_BYTES = 64 * 1024 * 1024  # Of all of a workflow's results, which each replay reads.

# A message's `workflow_state`. It has none until its first step is stored.
STARTED: Final = "started"
STOPPED: Final = "stopped"  # It died or was cancelled. If it runs again, its last step is reopened.

StepKind = Literal["run", "transaction", "call", "gather", "sleep", "wait_for"]
# A step that is `cancelled` or `reopened` starts again if a replay reaches it.
StepState = Literal["waiting", "done", "failed", "timed out", "cancelled", "reopened"]
ChildState = Literal["open", "cancelling", "done", "dead", "cancelled", "deleted"]

WITH_CHILDREN = ("call", "gather")
FINISHED = ("done", "failed", "timed out")
UNENDED = ("open", "cancelling")


class StoredChild(msgspec.Struct, gc=False):
    id: int
    step: int  # Its step's position.
    position: int  # Its place among the step's drafts.
    queue: str
    state: ChildState
    result: str | None = None
    error: str | None = None

    @property
    def failure(self) -> str:
        verb = "was" if self.state in ("cancelled", "deleted") else "is"
        reason = f": {self.error}" if self.error else ""
        return f"Message {self.id} in {self.queue!r} {verb} {self.state}{reason}"


class StoredStep(msgspec.Struct):
    """Times are microseconds. The fields up to `took` are in the order that queries select."""

    name: str
    position: int  # Steps are numbered as they are first reached.
    kind: StepKind
    state: StepState
    # JSON. The results of children are kept with them; their step lists here those that were late.
    result: str | None = None
    error: str | None = None
    deadline: int | None = None
    started_at: int | None = None
    finished_at: int | None = None
    took: int = 0  # Set on a step that is about to be stored, in place of its times.
    children: list[StoredChild] = []

    @property
    def size(self) -> int:
        parts: list[StoredStep | StoredChild] = [self, *self.children]
        return sum([len(part.result or "") + len(part.error or "") for part in parts])


class Wait(msgspec.Struct, frozen=True):
    """A step that waits, as the workflow's code states it."""

    name: str
    position: int
    kind: StepKind
    timeout: int | None  # Microseconds.
    room: int  # How many more bytes of results the workflow may store.
    returns_errors: bool = False


def too_much_stored() -> str:
    return (
        f"its results would take the workflow past {MAX_STORED_BYTES // 2**20} MiB. Keep large "
        "data in a table or a file, and return its id."
    )
