"""A message's bounded record of its failures and edits."""

from datetime import datetime

import msgspec

from rowq.model.limits import fit_text
from rowq.model.payload import write_json
from rowq.model.row import Row
from rowq.model.time import to_moment

TRAIL_LENGTH = 20
_TRACEBACK_CHARS = 3_000


class TrailEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    at: datetime
    event: str
    attempt: int = 0
    error: str | None = None
    traceback: str | None = None
    note: str | None = None


def read_trail(text: str | None) -> list[TrailEntry]:
    try:
        return msgspec.json.decode(text, type=list[TrailEntry]) if text else []
    except msgspec.MsgspecError:  # Overwritten by hand; that must not stop the message.
        return []


def record(
    row: Row,
    event: str,
    *,
    error: str | None = None,
    traceback: str | None = None,
    note: str | None = None,
) -> None:
    if error is not None:
        row.last_error = error = fit_text(error)
    if traceback is not None:
        # The innermost frames, at the end, say the most.
        traceback = fit_text(traceback[-_TRACEBACK_CHARS:], 2 * _TRACEBACK_CHARS)
    note = None if note is None else fit_text(note)
    entry = TrailEntry(to_moment(row.now), event, row.attempts, error, traceback, note)
    row.trail = write_json([*read_trail(row.trail), entry][-TRAIL_LENGTH:])
