"""A stored message in the terms of the table. docs/architecture.md explains each column."""

from typing import Any, Final, Literal, get_args

import msgspec

from rowq.model.payload import decode_payload, read_json
from rowq.model.workflows import DIVERGED, FORCE, NEW

LiveState = Literal["scheduled", "ready", "running", "retrying", "held", "assigned", "blocked"]
FinalState = Literal["done", "dead", "cancelled"]
State = LiveState | FinalState
LIVE_STATES: tuple[LiveState, ...] = get_args(LiveState)
FINAL_STATES: tuple[FinalState, ...] = get_args(FinalState)

# Who, or what, keeps a message from being claimed.
RECEIVER: Final = "receiver"
WORKER: Final = "worker"
TRIAL: Final = "trial"  # A worker that runs it in a shared trial (claims.py).
ONCE: Final = "once"  # A worker that has promised never to run it again.
STREAM: Final = "stream"
PERSON: Final = "person"
HOLD: Final = "hold"
BEHIND_GROUP: Final = "group"
BEHIND_KEY: Final = "key"
IN_LANE: Final = "lane"  # Its tenant's turn. Only stored: a Row shows no holder then.
STEP: Final = "step"  # The step at which a workflow waits with no timeout. It has no due time.
LEASED = (RECEIVER, WORKER, TRIAL, ONCE)

# Other messages may be waiting for one that has any of these, or be its children, so its ending
# must reach them. store/messages/ending.py does that. One that has none can go straight to history.
# A dead letter counts as one, since its ending must reach the queue that it died in.
DEPENDENT_COLUMNS = ("dedupe_key", "group_key", "parent_id", "workflow_state", "died_in")


class Row(msgspec.Struct, gc=False):
    """Times are microseconds. The fields up to `value` are in the order that queries select."""

    id: Any
    queue: str
    kind: str | None
    payload: str | None  # None until fetched: a large one is read only when it is wanted.
    headers: str | None
    encoding: str
    size: int
    dedupe_key: str | None
    group_key: str | None
    priority: int
    max_attempts: int | None
    reply_to: str | None
    tenant: str | None
    parent_id: int | None  # The workflow that sent it as a child.
    sent_at: int | None
    expires_at: int | None
    due_at: int | None
    now: int
    # What has happened to it since its send. A large claim reads these only where anything has.
    attempts: int = 0
    crashes: int = 0
    cancel_requested: int = 0  # See workflows.py.
    moved_from: str | None = None
    ready_at: int | None = None
    first_due_at: int | None = None
    first_attempt_at: int | None = None
    last_attempt_at: int | None = None
    holder: str | None = None
    holder_name: str | None = None
    lease_token: int | None = None
    progress: str | None = None
    last_error: str | None = None
    trail: str | None = None
    workflow_state: str | None = None  # See workflows.py.
    waits_for: str | None = None  # The step at which a workflow waits, runs long, or is retried.
    died_in: str | None = None  # The queue that a dead letter belongs to.
    state: str = "running"
    result: str | None = None
    finished_at: int | None = None
    history_id: int | None = None
    value: Any = None  # The decoded payload, or an attached table's own columns.
    departed: str | None = None  # The queue that a transition has just moved it from.
    run_micros: int | None = None  # The handler's time, from the ack that has just ended it.
    is_death_logged: bool = False  # By the worker whose outcome has just ended it.
    queue_max_attempts: int = 0  # The queue's setting, on a row that `receive` has claimed.
    payload_head: str | None = None  # For a list, the start of a payload too large to fetch.

    @property
    def is_running(self) -> bool:
        if self.holder in LEASED:
            return self.due_at is not None and self.due_at > self.now
        return self.holder == STREAM

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= self.now

    @property
    def is_final(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def has_failed(self) -> bool:
        """Whether it will not be done unless someone requeues it."""
        return self.state in ("dead", "cancelled") or self.died_in is not None

    @property
    def has_dependents(self) -> bool:
        """Whether any of DEPENDENT_COLUMNS is set. A loop over them would slow every claim."""
        return not (
            self.dedupe_key is None
            and self.group_key is None
            and self.parent_id is None
            and self.workflow_state is None
            and self.died_in is None
        )

    @property
    def is_in_workflow(self) -> bool:
        """Whether it is a workflow, or the child of one."""
        return self.parent_id is not None or self.workflow_state is not None

    @property
    def has_steps(self) -> bool:
        return self.workflow_state not in (None, NEW)

    @property
    def has_diverged(self) -> bool:
        return bool(self.workflow_state) and (self.last_error or "").startswith(DIVERGED)

    @property
    def cleans_up(self) -> bool:
        """Whether a cancel or its ttl must be left to its own code: a workflow that has begun."""
        has_begun = self.has_steps or (self.workflow_state and self.first_attempt_at)
        return bool(has_begun) and self.died_in is None and self.cancel_requested != FORCE

    @property
    def must_stop(self) -> bool:
        return bool(self.cancel_requested) and not self.cleans_up

    def decode(self) -> str | None:
        """Fill `value`. Returns why that failed, as it can for a row written by plain SQL."""
        if self.payload is None:
            return None
        try:
            text, encoding = self.payload, self.encoding
            self.value = read_json(text) if encoding == "json" else decode_payload(text, encoding)
            if self.headers is not None and not isinstance(read_json(self.headers), dict):
                raise ValueError("headers are not a JSON object")
        except (msgspec.MsgspecError, ValueError, TypeError, RecursionError) as error:
            self.value = self.payload = self.payload.encode(errors="replace").decode()
            self.headers = None
            return f"The message cannot be decoded: {error}"
        return None
