"""A Spark stream's batch of messages, from its claim to its ack. docs/spark.md has the protocol.

Spark's checkpoint and the queue cannot commit together, and a batch that Spark runs again must have
the same rows. So a stream keeps its batch, with no time limit, and the ids are stored in its row of
`rowq_streams`. The batch is acked only when Spark asks for the next one, which proves that the sink
has committed it. Each offset carries a random mark, by which a checkpoint that belongs to another
stream, or is out of date, is recognised and refused.

Once Spark has committed a batch, its ids leave the stream's row, and the acks follow in
transactions of their own, which can run beside the next claim. So a message that has the stream's
token and is not in its row is always one to ack, and the run after a kill looks for those.

A message that one read of a batch has rejected stays out of that batch, since the sink may have
committed it without the message. If a later read finds that it fits after all, because the schema
was widened, it is carried into the next batch. Its row in `rowq_rejects` then has no reason.

Other steps lock the stream's row first. Rows are taken by the one claim, and ended by `settle`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from rowq.model import streaming
from rowq.model.claims import new_token
from rowq.model.filters import Filter, all_of
from rowq.model.outcome import LeaseId, LeaseStatus, Outcome
from rowq.model.payload import read_json, write_json
from rowq.model.row import Row
from rowq.model.streaming import BatchPlan, Lag, Offset, StreamError, StreamInfo
from rowq.model.time import to_moment
from rowq.store.layouts.own import LIVE
from rowq.store.messages.settle import settle
from rowq.store.pipeline import scans
from rowq.store.pipeline.intake import StreamIntake, Taken, Window
from rowq.store.pipeline.scans import PAGE_BYTES, WAITING, Scan
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table

STREAMS = Table("rowq_streams", name="name")
REJECTS = Table("rowq_rejects", stream="name", message_id="int")

_PAGE_ROWS = 2_000
SETTLED_AT_ONCE = 5_000
_FILTER: Any = Filter


class QueryRun(NamedTuple):
    """One run of a Spark query. Its first step takes the stream over from any earlier run."""

    name: str
    run: int
    has_begun: bool
    test: Filter | None = None
    payload_schema: str = ""  # As Spark spells it in JSON. Empty if payloads are read as text.


class _StreamState(msgspec.Struct):
    queue: str
    lease_token: int
    run: int | None
    batch: int
    mark: int
    previous_mark: int
    planned: int
    held: int
    rejected: int
    test: str | None
    payload_schema: str | None  # None if it has not run since schema version 1.
    pages: str | None  # The held ids, in lists that an executor reads at one go.

    def held_pages(self) -> list[list[int]]:
        return list(read_json(self.pages or "[]"))

    def held_ids(self) -> list[int]:
        return list(chain.from_iterable(self.held_pages()))

    def set_pages(self, pages: Sequence[Sequence[int]]) -> None:
        self.held = sum(map(len, pages))
        self.pages = write_json(pages) if self.held else None


def acknowledge(
    tx: Tx, query: QueryRun, queue: str, start: Offset, recovers: bool
) -> Op[tuple[list[int], bool]]:
    """End the batch at `start`, which Spark has committed. Returns the ids that are left to
    `finish`, and whether that is all: a reject may be locked."""
    state = yield from _resume(tx, query, queue, start)
    committed = (yield from _left_behind(state)) if recovers or tx.repeated else []
    must_wait = False
    if state.held and state.mark == start.mark:
        if not state.planned:
            raise streaming.never_read(query.name)
        reasons = yield from _rejects(query.name)
        token = state.lease_token
        carried = {id_ for id_, reason in reasons.items() if reason is None}
        pages = [[id_ for id_ in page if id_ in carried] for page in state.held_pages()]
        held = state.held_ids()
        committed += [id_ for id_ in held if id_ not in reasons]
        dead = [id_ for id_ in held if reasons.get(id_) is not None]
        outcomes = [Outcome(id_, token, "fail", error=reasons[id_]) for id_ in dead]
        yield from _settle(tx, query.name, state, outcomes)
        must_wait = bool(state.held)
        if not must_wait:
            state.rejected += len(reasons) - len(carried)
        if carried:
            state.set_pages([*state.held_pages(), *filter(None, pages)])
        if carried and not must_wait:  # Now they stand like a batch that Spark has yet to log.
            state.mark, state.previous_mark, state.planned = new_token(), start.mark, 0
    yield from _save(tx, query.name, state)
    return committed, not must_wait


def finish(tx: Tx, query: QueryRun, ids: Sequence[int]) -> Op[list[int]]:
    """Ack messages that `acknowledge` has returned. Returns those that are locked."""
    found = yield from STREAMS.select(tx.dialect, [(query.name,)], "m.lease_token, m.run")
    if not found or found[0][1] != query.run:  # Whoever has taken over acks them.
        return []
    return (yield from _ack(tx, ids, found[0][0]))


def assign(
    tx: Tx, query: QueryRun, intake: StreamIntake, window: Window | None, start: Offset
) -> Op[tuple[Offset, Taken | None]]:
    """Claim the batch after the acknowledged `start`, unless the stream holds one already."""
    state = yield from _resume(tx, query, intake.queue, start)
    taken = None
    if not state.held:
        taken = yield from intake.claim(tx, query.name, state.lease_token, window)
        state.set_pages(list(_in_pages(taken.rows)))
    if state.held:
        # Rows left by a crash get a new mark too, in case some checkpoint did record the old one.
        state.batch, state.mark, state.previous_mark = state.batch + 1, new_token(), start.mark
        state.planned = 0
    yield from _save(tx, query.name, state)
    return Offset(state.batch, state.mark), taken


def plan(tx: Tx, query: QueryRun, end: Offset, is_first_read: bool) -> Op[BatchPlan]:
    """Note that the sink is reading the batch. Each run of a query judges the rejects afresh."""
    state = yield from _take_over(tx, query)
    if state.mark != end.mark or not state.pages:
        raise streaming.foreign_checkpoint(query.name, end)
    state.planned = 1
    yield from _save(tx, query.name, state)
    left_out = yield from _rejects(query.name)
    if is_first_read and left_out:
        keys = [(query.name, id_) for id_ in left_out]
        yield from REJECTS.update(tx.dialect, keys, {"reason": "NULL"})
    return BatchPlan(state.lease_token, state.held_pages(), frozenset(left_out), state.rejected)


def reject(
    tx: Tx, name: str, batch: Offset, reasons: Mapping[int, str], most: int | None
) -> Op[None]:
    """Note which messages are to go dead when the batch is acknowledged: at most `most` in all."""
    dialect = tx.dialect
    found = yield from STREAMS.select(dialect, [(name,)], "m.mark, m.held", lock="update")
    if not any(mark == batch.mark and held for mark, held in found):
        raise streaming.batch_changed(name)
    yield from REJECTS.ensure(dialect, [(name, id_) for id_ in reasons])
    records = [(name, id_, reason) for id_, reason in reasons.items()]
    yield from REJECTS.update(dialect, records, {"reason": "g.reason"}, reason="text")
    if most is not None:
        noted = yield from _rejects(name)
        if sum(reason is not None for reason in noted.values()) > most:
            id_, reason = min(reasons.items())
            raise StreamError(
                "More messages do not fit than --max-rejects (maxRejects) allows, so the stream "
                f"{name!r} has stopped, and keeps its batch for the next run. Message {id_}: "
                f"{reason}. Mend the schema, or allow more."
            )


def payload_schema(tx: Tx, name: str) -> Op[str | None]:
    """That of the stream's latest run, if it has had a batch. An unknown one has no fields."""
    found = yield from STREAMS.select(tx.dialect, [(name,)], "m.payload_schema, m.batch")
    for stored, batch in found:
        if batch:
            return '{"type": "struct", "fields": []}' if stored is None else stored or None
    return None


def claim_times(tx: Tx, name: str) -> Op[Counter[int]]:
    """Those of the batch's messages that are not rejected. History keeps them when they end."""
    found: Counter[int] = Counter()
    rejects = yield from _rejects(name)
    for (pages,) in (yield from STREAMS.select(tx.dialect, [(name,)], "m.pages")):
        for page in read_json(pages or "[]"):
            if ids := [id_ for id_ in page if id_ not in rejects]:
                found += yield from scans.claim_times(tx, Scan(False), ids)
    return found


def release(tx: Tx, name: str) -> Op[tuple[int, bool] | None]:
    """How many messages it gave back, and whether that was all. None for an unknown name."""
    state = yield from STREAMS.lock_as(tx.dialect, (name,), _StreamState)
    if state is None:
        return None
    if (yield from _ack(tx, (yield from _left_behind(state)), state.lease_token)):
        return 0, False
    outcomes = [Outcome(id_, state.lease_token, "release") for id_ in state.held_ids()]
    given_back = yield from _settle(tx, name, state, outcomes)
    if state.held:
        state.run, state.mark, state.previous_mark = None, new_token(), new_token()
        yield from _save(tx, name, state)
    else:
        yield from STREAMS.delete(tx.dialect, [(name,)])
    return given_back, not state.held


def listing(tx: Tx) -> Op[list[StreamInfo]]:
    records = yield from Binder().fetch(
        f"SELECT name, queue, batch, held, rejected, {tx.dialect.micros('seen_at')} "
        "FROM rowq_streams ORDER BY name"
    )
    return [
        StreamInfo(name, queue, batch, held, rejected, to_moment(seen_at))
        for name, queue, batch, held, rejected, seen_at in records
    ]


def lag(tx: Tx, name: str) -> Op[Lag]:
    """The waiting messages that pass the filter of the stream's latest run."""
    for queue, stored in (yield from STREAMS.select(tx.dialect, [(name,)], "m.queue, m.test")):
        test = None if stored is None else msgspec.json.decode(stored, type=_FILTER)
        return (yield from scans.lag(tx, Scan(False, queue, all_of(WAITING, test))))
    return Lag(0, None)


def _resume(tx: Tx, query: QueryRun, queue: str, start: Offset) -> Op[_StreamState]:
    """Lock the stream, if `start` is where it stands. A new checkpoint creates it."""
    if start.batch == 0 and not query.has_begun:
        yield from STREAMS.ensure(tx.dialect, [(query.name,)])
    state = yield from _take_over(tx, query)
    if not state.queue:
        state.queue, state.lease_token = queue, new_token()
    if state.queue != queue:
        raise StreamError(
            f"The stream {query.name!r} reads the queue {state.queue!r}. "
            f"Choose another stream name for {queue!r}."
        )
    # Spark logs an offset before it plans the batch. So only a batch that was never planned can be
    # missing from its checkpoint.
    is_unlogged = state.held and not state.planned and start.mark == state.previous_mark
    if start.mark != state.mark and not is_unlogged:
        raise streaming.foreign_checkpoint(query.name, start)
    return state


def _take_over(tx: Tx, query: QueryRun) -> Op[_StreamState]:
    if (state := (yield from STREAMS.lock_as(tx.dialect, (query.name,), _StreamState))) is None:
        raise streaming.released(query.name)
    if query.has_begun and state.run != query.run:
        raise streaming.taken_over(query.name)
    state.run, state.payload_schema = query.run, query.payload_schema
    state.test = None if query.test is None else msgspec.json.encode(query.test).decode()
    return state


def _save(tx: Tx, name: str, state: _StreamState) -> Op[None]:
    return STREAMS.save(tx.dialect, (name,), state, seen_at=tx.dialect.now)


def _left_behind(state: _StreamState) -> Op[list[int]]:
    """The messages of committed batches that a killed run did not get to ack."""
    bind, held = Binder(), set(state.held_ids())
    found = yield from bind.fetch(
        f"SELECT id FROM rowq_messages WHERE queue = {bind(state.queue)} AND due_at IS NULL "
        f"AND lease_token = {bind(state.lease_token)}"
    )
    return sorted(id_ for (id_,) in found if id_ not in held)


def _ack(tx: Tx, ids: Sequence[int], token: int) -> Op[list[int]]:
    return (yield from _settle_all(tx, [Outcome(id_, token, "ack") for id_ in ids]))[1]


def _settle_all(tx: Tx, outcomes: Sequence[Outcome]) -> Op[tuple[int, list[int]]]:
    """Returns how many went through, and the ids of those that are locked."""
    failed: dict[LeaseId, LeaseStatus] = {}
    for at in range(0, len(outcomes), SETTLED_AT_ONCE):
        failed |= yield from settle(tx, LIVE, outcomes[at : at + SETTLED_AT_ONCE])
    locked = [id_ for (id_, _), status in failed.items() if status is LeaseStatus.BUSY]
    return len(outcomes) - len(failed), locked


def _rejects(name: str) -> Op[dict[int, str | None]]:
    bind = Binder()
    records = yield from bind.fetch(
        f"SELECT message_id, reason FROM rowq_rejects WHERE stream = {bind(name)}"
    )
    return {id_: reason for id_, reason in records}  # noqa: C416


def _settle(tx: Tx, name: str, state: _StreamState, outcomes: Sequence[Outcome]) -> Op[int]:
    """Returns how many went through. The stream goes on holding those that are locked."""
    settled, locked = yield from _settle_all(tx, outcomes)
    state.set_pages([locked])
    if not state.held:
        yield from REJECTS.delete(tx.dialect, [(name, id_) for id_ in (yield from _rejects(name))])
    return settled


def _in_pages(rows: Sequence[Row]) -> Iterator[list[int]]:
    page: list[int] = []
    size = 0
    for row in sorted(rows, key=lambda row: row.id):
        if page and (len(page) == _PAGE_ROWS or size + row.size > PAGE_BYTES):
            yield page
            page, size = [], 0
        page.append(row.id)
        size += row.size
    if page:
        yield page
