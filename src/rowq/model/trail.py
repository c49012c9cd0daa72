"""A message's bounded record of its failures, its edits, and what people did with it."""

from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rowq.model.error_text import TRACEBACK_CHARS
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief, check_name, fit_text, is_storable
from rowq.model.payload import write_json
from rowq.model.row import Row
from rowq.model.time import moment_to_micros, to_moment

TRAIL_LENGTH = 20
ARRIVALS = ("moved", "dead-lettered", "requeued")
_COMMENT_CHARS = 2_000


class TrailEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    at: datetime
    event: str
    attempt: int = 0
    error: str | None = None
    traceback: str | None = None
    note: str | None = None  # rowq's own detail, such as the queues of a move.
    by: str | None = None  # The person who did it.
    comment: str | None = None  # What they wrote for the next person.
    unverified: bool = False  # `by` was typed by a user of the server who had not signed in.
    earlier_holders: tuple[str, ...] = ()  # The people of the entries dropped just before this one.
    barred: tuple[str, ...] = ()  # Those whom such entries barred from being a second person.

    @property
    def who(self) -> str | None:
        return Author(self.by, None, self.unverified).who

    @property
    def holder(self) -> str | None:
        """The person who got the case with this entry."""
        return {"taken": self.by, "assigned": self.note}.get(self.event)


class Author(NamedTuple):
    """The person behind an entry, if there is one."""

    by: str | None = None
    comment: str | None = None
    unverified: bool = False

    @property
    def who(self) -> str | None:
        """The name as it is shown."""
        return self.by and self.by + " (unverified)" * self.unverified


NOBODY = Author()


def check_author(by: object, comment: object) -> Author:
    if isinstance(by, Author):  # From the server, which knows whether the name is verified.
        return by
    return Author(None if by is None else check_name(by, "by"), check_comment(comment))


def check_comment(comment: object) -> str | None:
    """Unlike an error's text it is never cut, since its writer is there to shorten it."""
    if comment is None:
        return None
    if not isinstance(comment, str) or not is_storable(comment):
        raise InvalidInput(
            f"A comment is text with no NUL or lone surrogate, not {brief(comment)}."
        )
    if len(comment) > _COMMENT_CHARS:
        raise InvalidInput(
            f"The comment has {len(comment):,} characters. Shorten it to {_COMMENT_CHARS:,}."
        )
    return comment.strip() or None


def read_trail(text: str | None) -> list[TrailEntry]:
    try:
        return msgspec.json.decode(text, type=list[TrailEntry]) if text else []
    except msgspec.MsgspecError:  # Overwritten by hand; that must not stop the message.
        return []


def last_arrival(trail: list[TrailEntry]) -> TrailEntry | None:
    """The entry by which the message came into its queue, unless it was sent there."""
    return next((entry for entry in reversed(trail) if entry.event in ARRIVALS), None)


def arrived_at(row: Row) -> int:
    """Age counts in this queue alone, or an old message would vanish as it came in."""
    for entry in reversed(read_trail(row.trail)):
        if entry.event in (*ARRIVALS, "renewed"):
            return moment_to_micros(entry.at, "A trail entry's time")
    return row.sent_at or row.now


def was_claimed_since_arrival(row: Row) -> bool:
    """Or assigned, in the queue that it was read from. A move that is not yet stored is ignored."""
    trail, now = read_trail(row.trail), to_moment(row.now)
    claims = [entry.at for entry in trail if entry.event == "assigned"]
    claims += [] if row.last_attempt_at is None else [to_moment(row.last_attempt_at)]
    return bool(claims) and not any(
        entry.event in ARRIVALS and max(claims) <= entry.at < now for entry in trail
    )


def barred_by(trail: list[TrailEntry]) -> set[str]:
    """Who cannot be a second person: whoever patched the case, or held it before it last changed
    queues. A requeue within its queue bars nobody."""
    barred: set[str] = set()
    holders: set[str] = set()
    for entry in trail:
        holders.update(entry.earlier_holders, [entry.holder] if entry.holder else [])
        barred.update(entry.barred, [entry.by] if entry.by and entry.event == "patched" else [])
        if entry.event in ARRIVALS and (entry.note or "").startswith("from "):
            barred |= holders
    return barred


def record(
    row: Row,
    event: str,
    *,
    error: str | None = None,
    traceback: str | None = None,
    note: str | None = None,
    author: Author = NOBODY,
) -> None:
    if error is not None:
        row.last_error = error = fit_text(error)
    if traceback is not None:
        # The innermost frames, at the end, say the most.
        traceback = fit_text(traceback[-TRACEBACK_CHARS:], 2 * TRACEBACK_CHARS)
    note = None if note is None else fit_text(note)
    entry = TrailEntry(to_moment(row.now), event, row.attempts, error, traceback, note, *author)
    trail = [*read_trail(row.trail), entry]
    while len(trail) > TRAIL_LENGTH:
        # A queue's `max_age` counts from the last arrival, so the next oldest goes instead.
        place = int(last_arrival(trail) is trail[0])
        dropped, following = trail.pop(place), trail[place]
        names = {*dropped.earlier_holders, dropped.holder or "", *following.earlier_holders} - {""}
        barred = tuple(sorted({*barred_by([dropped]), *following.barred}))
        trail[place] = replace(following, earlier_holders=tuple(sorted(names)), barred=barred)
    row.trail = write_json(trail)
