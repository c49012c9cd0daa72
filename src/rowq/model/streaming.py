"""Positions in a Spark stream, and the ways in which a checkpoint can disagree with them."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from rowq.model.errors import RowqError


class Offset(NamedTuple):
    """What a checkpoint keeps. The random `mark` tells it from another with the same number."""

    batch: int = 0
    mark: int = 0


class StreamInfo(msgspec.Struct, frozen=True):
    name: str
    queue: str
    batch: int
    held: int
    rejected: int  # Messages that it has made dead, in all, for not fitting its schema.
    seen_at: datetime


class ExportInfo(msgspec.Struct, frozen=True):
    name: str
    batch: int
    pending: int  # History rows that it has yet to take.
    seen_at: datetime


class StreamError(RowqError):
    """A Spark query may not go on. No message was lost."""


def taken_over(name: str) -> StreamError:
    return StreamError(
        f"Another query has taken over the stream {name!r}. "
        "To share a queue, give each query its own stream name and checkpoint."
    )


def foreign_checkpoint(name: str, start: Offset) -> StreamError:
    found = "this checkpoint is new" if start.batch == 0 else "this checkpoint is not its latest"
    return StreamError(
        f"The stream {name!r} is in use, and {found}. Use its own checkpoint, or another stream "
        f"name. If that checkpoint is gone, run `rowq pipeline release {name}`, and start with "
        "a new checkpoint and a new output folder."
    )


def released(name: str) -> StreamError:
    return StreamError(
        f"The stream {name!r} was released, or this checkpoint belongs to another stream or "
        "database. Start with a new checkpoint and a new output folder."
    )


def never_read(name: str) -> StreamError:
    return StreamError(
        f"The sink skipped a batch of the stream {name!r} without reading it, as a file sink does "
        f"in a folder that another checkpoint wrote. Nothing is lost: run `rowq pipeline release "
        f"{name}`, and start with a new checkpoint and a new output folder."
    )


def batch_changed(name: str) -> StreamError:
    return StreamError(
        f"The stream {name!r} no longer holds all of its batch: it was released or taken over, or "
        f"plain SQL deleted a message. `rowq pipeline release {name}` gives back the rest."
    )
