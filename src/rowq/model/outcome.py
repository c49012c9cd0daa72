"""What a holder says about its message, and the receipt that proves it is the holder.

A backoff says how long a failed message waits. One that returns None gives up.
"""

import base64
import enum
import random
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec

from rowq.model.claims import LATEST, LeaseToken, Micros
from rowq.model.error_text import summary_of, traceback_of
from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_ID, UNLIMITED, brief, fit_text, is_storable
from rowq.model.message import Message
from rowq.model.time import Duration, to_seconds
from rowq.model.workflows import ReplayReport, StoredStep

Action = Literal[
    "ack", "retry", "release", "fail", "cancel", "move", "spend", "finish",
    "checkpoint", "suspend", "diverge",
]  # fmt: skip
LeaseId = tuple[Any, int]  # A message's id, and its holder's token.
RETURNING = ("retry", "release")  # After these, a message may run again in its queue.
Backoff = Callable[[Message[Any], BaseException], Duration | None]


class LeaseStatus(enum.Enum):
    """What stood in the way of settling or renewing a lease, or else needs its holder's notice."""

    CANCEL_REQUESTED = enum.auto()  # The lease still holds.
    BUSY = enum.auto()  # Another transaction has the message locked; try again.
    LOST = enum.auto()
    KEY_TAKEN = enum.auto()  # The lease still holds, but the queue to move to has the same key.


class Outcome(msgspec.Struct, gc=False):
    """Times are microseconds. `spend` marks an at_most_once job as started, never to run again.

    `finish` is a person's ack. It takes none of an ack's shortcuts, since it adds to the trail.

    The last three are a workflow's. `checkpoint` stores a finished step, and keeps the lease.
    `suspend` gives the lease up at a step that waits, or that has failed for good. `diverge` gives
    it up because the worker's code does not fit the stored steps.
    """

    id: Any
    token: LeaseToken
    action: Action
    result: str | None = None
    has_dependents: bool | None = None  # None if it is unknown, as from a bare receipt.
    error: str | None = None
    traceback: str | None = None
    delay: Micros | None = None
    at: Annotated[int, msgspec.Meta(ge=0, lt=LATEST)] | None = None
    # The handler's, which ranks below the message's own.
    max_attempts: Annotated[int, msgspec.Meta(ge=1, le=UNLIMITED)] | None = None
    destination: str | None = None
    is_death_logged: bool = False  # By a worker, which has the exception itself.
    run_micros: int | None = None  # With a worker's ack: how long the handler took.
    step: StoredStep | None = None
    replay: ReplayReport | None = None
    choice: str | None = None  # With `finish`: the name of one of the queue's declared outcomes.
    comment: str | None = None  # A person's, for the trail.
    # Its handler was not called and never will be, so even a spent message may run again.
    is_unstarted: bool = False
    # A holder that knows better says so, which spares an ack some work.
    may_have_key: bool = True
    may_have_group: bool = True
    is_unverified: bool = False  # A person's, whose name was only typed.


class Receipt(msgspec.Struct, frozen=True, array_like=True):
    queue: str
    id: Any
    token: int

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Receipt":
        try:
            raw = base64.b64decode(text[:4096] + "=" * (-len(text) % 4), b"-_", validate=True)
            receipt = msgspec.json.decode(raw, type=cls)
        except (ValueError, TypeError, RecursionError, msgspec.MsgspecError):
            receipt = None
        if receipt is None or not 0 <= receipt.token <= MAX_ID or not is_storable(receipt.queue):
            raise InvalidInput(f"{brief(text)} is not a receipt.")
        return receipt


def describe(error: object) -> dict[str, Any]:
    """An exception or any text, as an outcome's `error` and `traceback`."""
    if not isinstance(error, BaseException):
        return {"error": None if error is None else fit_text(str(error))}
    return {"error": summary_of(error), "traceback": traceback_of(error)}


def exponential(base: Duration = 1, cap: Duration = 3600, *, jitter: bool = True) -> Backoff:
    """Double from `base` up to `cap`. Jitter takes off up to half, to spread a wave of retries."""
    first, longest = to_seconds(base, "base"), to_seconds(cap, "cap")
    return lambda message, error: exponential_delay(message.attempts, first, longest, jitter)


def fixed(delay: Duration) -> Backoff:
    seconds = to_seconds(delay, "delay")
    return lambda message, error: seconds


def exponential_delay(
    attempt: int, base: float = 1, cap: float = 3600, jitter: bool = True
) -> float:
    delay = min(cap, base * 2.0 ** min(max(attempt - 1, 0), 64))
    return delay * random.uniform(0.5, 1) if jitter else delay
