"""A request for messages, and its answer. Both are plain data, so they can cross a network."""

from typing import Any, NamedTuple

import msgspec

from rowq.model.claiming.capacity import Capacity
from rowq.model.filters import Filter
from rowq.model.outcome import new_token
from rowq.model.row import Row
from rowq.model.settings import Settings

LARGEST_CLAIM = 2_000  # Messages, for a worker.


class Position(NamedTuple):
    """A message's place in the claim order."""

    priority: int
    due_at: int
    key: tuple[Any, ...]


class Scan(NamedTuple):
    """A claim has read all that is due. worker/claiming/lookback.py makes use of it."""

    until: int  # On the database's clock.
    seconds: float
    was_whole: bool  # It left out nothing for being older than the claim's `since`.


class Claim(msgspec.Struct, frozen=True):
    queue: str
    limit: int
    holder: str
    holder_name: str | None = None
    lease: int | None = None  # Microseconds. Streams and people keep messages without one.
    token: int = msgspec.field(default_factory=new_token)
    test: Filter | None = None
    # Where the last full claim stopped. Starting there skips the dead index entries that an old
    # snapshot keeps alive. It also skips rows that committed late, so callers drop it often.
    cursor: Position | None = None
    byte_budget: int = 64 * 1024 * 1024
    look_ahead: float = 0  # If nothing is due, find the next due time within this many seconds.
    waits_for_limits: bool = True
    capacity: Capacity | None = None  # A worker's. It may then take fewer than `limit`.
    group_runs: bool = False  # Take the due messages behind each group's head too, in order.
    since: int | None = None  # It may leave out messages that were due before this.
    # Looking for the priorities in use can read as much as the scan does. Then it tries each one.
    tries_every_priority: bool = False


class Claimed(msgspec.Struct):
    settings: Settings
    rows: list[Row] = []
    cursor: Position | None = None
    has_more: bool = False  # It stopped before the end of what is due.
    next_due_in: float | None = None
    routes: list[int] = []  # For each row, the index of its route in the claim's capacity.
    met_suspect: bool = False  # It stopped at a suspect that runs alone, or has to wait.
    # Under limits, the ids of the rows that must start at once. The others were prefetched.
    at_once: list[Any] | None = None
    scan: Scan | None = None
