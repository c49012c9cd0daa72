"""Sends from many tasks at once, all or none, and only once."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from rowq.client.broker import Broker
from rowq.model.claims import new_token
from rowq.model.draft import Prepared
from rowq.model.errors import RowqError
from rowq.model.payload import write_json
from rowq.pipeline.outages import read, write
from rowq.store.messages.send import CHUNK_ROWS, in_chunks
from rowq.store.pipeline import staging
from rowq.store.pipeline.staging import (
    Chunk as Chunk,
    Destination as Destination,
    StagedBatch as StagedBatch,
    TaskRun as TaskRun,
)
from rowq.store.statement import Op, Tx
from rowq.store.table import STATEMENT_CHARS


def chunks_of_drafts(drafts: Iterable[Prepared]) -> Iterator[Chunk]:
    for part in in_chunks(drafts):
        if all(one == Prepared(one.queue, one.payload) and "\n" not in one.payload for one in part):
            yield Chunk("lines", "\n".join([one.payload for one in part]), len(part))
        else:
            yield Chunk("drafts", write_json(part), len(part))


def chunks_of_lines(payloads: Sequence[bytes]) -> Iterator[Chunk]:
    """Payloads that are checked already, and hold no line break."""
    if len(payloads) > CHUNK_ROWS or (
        len(payloads) > 1 and sum(map(len, payloads)) > STATEMENT_CHARS
    ):
        half = len(payloads) // 2
        yield from chunks_of_lines(payloads[:half])
        yield from chunks_of_lines(payloads[half:])
    elif payloads:
        yield Chunk("lines", b"\n".join(payloads).decode(), len(payloads))


def stage(broker: Broker, batch: StagedBatch, chunks: Iterable[Chunk]) -> TaskRun:
    """Store chunks where no consumer sees them."""
    attempt = TaskRun(new_token(), 0, 0)
    try:
        for index, chunk in enumerate(chunks):
            step = partial(staging.stage, batch=batch, attempt=attempt.id, index=index, chunk=chunk)
            write(broker, step)
            attempt = TaskRun(attempt.id, index + 1, attempt.size + chunk.size)
    except BaseException:
        with suppress(RowqError):  # Then the batch's end, or the sweep, deletes them.
            discard(broker, [attempt])
        raise
    return attempt


def publish(
    broker: Broker,
    batch: StagedBatch,
    to: Destination,
    attempts: Sequence[TaskRun],
    alias: StagedBatch | None = None,
    query_id: str | None = None,
) -> None:
    """Send the attempts' messages in order, unless this batch, or its alias, was published.

    `query_id` names the streaming query whose `foreachBatch` is writing, where that is known.
    """

    def step(tx: Tx) -> Op[None]:
        if alias and alias.recurs:
            has_rows = any(attempt.size for attempt in attempts)
            yield from staging.check_origin(tx, alias, query_id, has_rows)
        yield from staging.publish(tx, batch, to, attempts, alias)

    while write(broker, staging.sweep):
        pass
    write(broker, step)


def abandon(broker: Broker, batch: StagedBatch) -> None:
    """Drop what was staged for a batch that will not run again, and whatever is yet to be."""
    write(broker, partial(staging.close, batch=batch), seconds=0)


def discard(broker: Broker, attempts: Iterable[TaskRun]) -> None:
    for attempt in attempts:
        write(broker, partial(staging.discard, attempt=attempt.id), seconds=0)


def totals(broker: Broker, writer: str) -> tuple[int, int]:
    """The rows in the writer's last batch, and how many of them were new messages."""
    return read(broker, partial(staging.totals, writer=writer))
