"""What SQS keeps about a queue that means nothing to the core. Times are microseconds."""

from typing import Any, Literal

import msgspec

from rowq.model.settings import Settings


class MoveTask(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    status: Literal["RUNNING", "COMPLETED", "CANCELLING", "CANCELLED", "FAILED"]
    started_at: int
    seen_at: int
    to_move: int
    destination: str | None = None
    rate: int | None = None
    moved: int = 0
    failure: str | None = None


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    attributes: dict[str, str] = {}
    modified_at: int | None = None  # None until SQS creates or changes the queue; 0 when new.
    purged_at: int | None = None
    move_tasks: list[MoveTask] = []  # The newest first.


def stored_in(settings: Settings) -> Stored:
    return msgspec.convert(settings.sqs, Stored)


def storing(settings: Settings, **fields: Any) -> dict[str, Any]:
    """The change to the settings that replaces some fields of what is stored."""
    stored = msgspec.structs.replace(stored_in(settings), **fields)
    return {"sqs": msgspec.to_builtins(stored)}
