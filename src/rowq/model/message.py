"""The read-only view of a message that users see."""

from datetime import datetime
from operator import attrgetter
from typing import Any, Final, Generic, TypeVar

import msgspec

from rowq.model.errors import RowqError
from rowq.model.payload import decode_result, read_json, shown_result, write_json
from rowq.model.row import PERSON, Row, State
from rowq.model.time import to_optional_moment
from rowq.model.trail import TrailEntry, read_trail

PayloadT = TypeVar("PayloadT")

CORRELATION_HEADER = "correlation_id"


class Progress(msgspec.Struct, frozen=True):
    fraction: float
    note: str | None = None


def _column(name: str) -> Any:
    return property(attrgetter(f"_row.{name}"))


def _moment(name: str) -> Any:
    return property(lambda message: to_optional_moment(getattr(row_of(message), name)))


class Message(Generic[PayloadT]):
    """A message as it was when it was read."""

    state: Final[State] = _column("state")
    kind: Final[str | None] = _column("kind")
    key: Final[str | None] = _column("dedupe_key")
    group: Final[str | None] = _column("group_key")
    tenant: Final[str | None] = _column("tenant")
    priority: Final[int] = _column("priority")
    encoding: Final[str] = _column("encoding")  # `json`, `text` or `bytes`.
    reply_to: Final[str | None] = _column("reply_to")
    parent: Final[int | None] = _column("parent_id")  # The workflow that sent it as a child.
    moved_from: Final[str | None] = _column("moved_from")  # At its last move or dead-lettering.
    died_in: Final[str | None] = _column("died_in")  # A queue, while it is a dead letter.
    attempts: Final[int] = _column("attempts")  # Those started, counting a running one.
    max_attempts: Final[int | None] = _column("max_attempts")
    crashes: Final[int] = _column("crashes")  # How often a worker died or froze while holding it.
    last_error: Final[str | None] = _column("last_error")
    sent_at: Final[datetime | None] = _moment("sent_at")
    first_attempt_at: Final[datetime | None] = _moment("first_attempt_at")
    last_attempt_at: Final[datetime | None] = _moment("last_attempt_at")
    expires_at: Final[datetime | None] = _moment("expires_at")
    finished_at: Final[datetime | None] = _moment("finished_at")

    def __init__(self, row: Row) -> None:
        self._row = row
        self.payload: PayloadT = row.value

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r} in {self.queue!r}: {self.state}>"

    @property
    def id(self) -> Any:
        """An integer; for an attached table, the row's primary key."""
        return self._row.id

    @property
    def queue(self) -> str:
        return self._row.queue

    @property
    def body(self) -> str:
        """The payload as text: its JSON as sent, its plain text, or its bytes in base64."""
        row = self._row
        if row.payload is None:
            return msgspec.json.encode(row.value, enc_hook=str).decode()
        if row.encoding != "json" and row.payload.startswith('"'):
            return str(read_json(row.payload))
        return row.payload

    @property
    def headers(self) -> dict[str, Any]:
        return read_json(self._row.headers) if self._row.headers else {}

    @property
    def correlation_id(self) -> int | None:
        """On a reply, the id of the request."""
        return self.headers.get(CORRELATION_HEADER)

    @property
    def waiting_for(self) -> str | None:
        """The step at which a workflow waits, until `due_at` at the latest."""
        return self._row.waits_for if self.state in ("scheduled", "held") else None

    @property
    def assignee(self) -> str | None:
        return self._row.holder_name if self._row.holder == PERSON else None

    @property
    def cancel_requested(self) -> bool:
        return bool(self._row.cancel_requested)

    @property
    def due_at(self) -> datetime | None:
        """When it may next be taken; while it is leased, when the lease ends. It is None for a
        workflow that waits with no timeout."""
        row = self._row
        return to_optional_moment(row.ready_at if row.due_at is None else row.due_at)

    @property
    def first_due_at(self) -> datetime | None:
        first = self._row.first_due_at
        return self.due_at if first is None else to_optional_moment(first)

    @property
    def last_progress(self) -> Progress | None:
        text = self._row.progress
        return msgspec.json.decode(text, type=Progress) if text else None

    @property
    def progress(self) -> Any:
        """`last_progress`. On a Delivery this name is the method that reports progress."""
        return self.last_progress

    @property
    def result(self) -> Any:
        return decode_result(self._row.result, Any, f"The result of message {self.id}")

    @property
    def trail(self) -> list[TrailEntry]:
        return read_trail(self._row.trail)

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain JSON values. Times are ISO 8601, and bytes are base64."""
        fields = {name: None if name == "result" else getattr(self, name) for name in _FIELDS}
        fields["result"] = shown_result(self._row.result)
        fields["progress"] = self.last_progress
        plain: dict[str, Any] = msgspec.to_builtins(fields, enc_hook=str)
        return plain


def row_of(message: Message[Any]) -> Row:
    """For rowq's own modules. It is no attribute, since every public name is promised for good."""
    return message._row  # noqa: SLF001


def encode_progress(fraction: float, note: str | None) -> str:
    return write_json(Progress(fraction, note))


_FIELDS = (
    *("id", "queue", "state", "kind", "payload", "encoding", "headers", "key", "group"),
    *("priority", "reply_to", "moved_from", "attempts", "max_attempts", "crashes", "assignee"),
    *("cancel_requested", "sent_at", "due_at", "first_due_at", "first_attempt_at"),
    *("last_attempt_at", "expires_at", "finished_at", "last_error", "result", "trail"),
    *("tenant", "parent", "waiting_for", "died_in"),
)


class MessageFailed(RowqError):
    """The awaited message went dead, is a dead letter, or was cancelled."""

    def __init__(self, message: Message[Any]) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        reason = f": {self.message.last_error}" if self.message.last_error else ""
        state = "dead" if self.message.died_in else self.message.state
        return f"Message {self.message.id} is {state}{reason}"
