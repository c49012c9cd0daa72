"""Positions in a Spark stream, and the ways in which a checkpoint can disagree with them."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from rowq.model.errors import InvalidInput, RowqError


class Offset(NamedTuple):
    """What a checkpoint keeps. The random `mark` tells it from another with the same number."""

    batch: int = 0
    mark: int = 0


class BatchPlan(NamedTuple):
    """What executors need to read a stream's batch."""

    token: int
    pages: list[list[int]]
    left_out: frozenset[int]  # Rejected by an earlier read, which the sink may have committed.
    rejected: int  # By the stream's earlier batches, in all.


class Lag(NamedTuple):
    """The messages that a stream or export has yet to take."""

    backlog: int
    oldest_age: float | None  # Seconds since the oldest of them fell due, or ended.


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


class SchemaOutgrown(StreamError):
    """Stops the query of `--schema auto`, which `run` then starts again with more columns."""


_ONE_QUERY = (
    "A stream feeds one query, and each start() of one DataFrame is another query. To write every "
    "message to two places, write both in one foreachBatch, or subscribe a queue for each to a "
    "topic. Streams with different names on one queue each get only a part of its messages."
)


def taken_over(name: str) -> StreamError:
    return StreamError(f"Another query has taken over the stream {name!r}. {_ONE_QUERY}")


def foreign_checkpoint(name: str, start: Offset) -> StreamError:
    found = "this checkpoint is new" if start.batch == 0 else "this checkpoint is not its latest"
    return StreamError(
        f"The stream {name!r} is in use, and {found}. Use its own checkpoint. If that is gone, "
        f"run `rowq pipeline release {name}`, and start with a new checkpoint and a new output "
        f"folder. {_ONE_QUERY}"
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


def no_subscribers(topic: str) -> InvalidInput:
    return InvalidInput(
        f"No queue subscribes to the topic {topic!r}, so its messages would be lost. Nothing was "
        f"published. Run `rowq subscribe` first."
    )


def batch_changed(name: str) -> StreamError:
    return StreamError(
        f"The stream {name!r} no longer holds all of its batch: it was released or taken over, or "
        f"plain SQL deleted a message. `rowq pipeline release {name}` gives back the rest."
    )
