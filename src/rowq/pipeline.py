"""The pipeline's steps that take several transactions: streams, exports, staged sends and triggers.

Nothing here needs Spark. A step sits out a database's restart, so it must be safe to repeat.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

from rowq.client.broker import Broker, database_of, handle_of
from rowq.client.upkeep import Upkeep
from rowq.model.claims import new_token
from rowq.model.draft import Prepared
from rowq.model.errors import CommitInDoubt, DatabaseError, DatabaseUnavailable, NotFound, RowqError
from rowq.model.filters import Column, Filter, all_of
from rowq.model.flow import GrowingPause, run
from rowq.model.limits import MAX_ID, brief, check_name, fit_text
from rowq.model.payload import write_json
from rowq.model.streaming import BatchPlan, ExportInfo, Lag, Offset, StreamInfo
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.messages.send import CHUNK_ROWS, in_chunks
from rowq.store.pipeline import exports, mirrors, staging, streams
from rowq.store.pipeline.intake import StreamIntake, WindowTooLate
from rowq.store.pipeline.mirrors import MirroredTable
from rowq.store.pipeline.scans import Scan
from rowq.store.pipeline.staging import Chunk, StagedBatch, TaskRun
from rowq.store.pipeline.streams import QueryRun
from rowq.store.reads import select
from rowq.store.statement import Op, Tx
from rowq.store.table import STATEMENT_CHARS

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

OUTAGE = (DatabaseUnavailable, CommitInDoubt)
OUTAGE_SECONDS = 60.0
_UPKEEP_SECONDS = 0.2
USUAL_BATCH = 20_000
# Each micro-batch has a fixed cost, so they are larger while there is a backlog. Not on SQLite,
# where senders wait for as long as a claim or an ack takes.
_BACKLOG_BATCH = 100_000
CHANGES_REMOVED_AT_ONCE = 5_000


def patiently(step: Callable[[], T]) -> T:
    deadline, pauses = time.monotonic() + OUTAGE_SECONDS, GrowingPause(2)
    while True:
        try:
            return step()
        except OUTAGE:
            if time.monotonic() >= deadline:
                raise
        time.sleep(pauses.next())


def read_once(broker: Broker, op: Callable[[Tx, *Arguments], Op[T]], *given: *Arguments) -> T:
    """For a first step: a database that has never answered is more likely misnamed than away."""
    return run(database_of(broker).read(lambda tx: op(tx, *given)))


def write_once(broker: Broker, op: Callable[[Tx, *Arguments], Op[T]], *given: *Arguments) -> T:
    return run(database_of(broker).transaction(lambda tx: op(tx, *given), repeatable=True))


def read(broker: Broker, op: Callable[[Tx, *Arguments], Op[T]], *given: *Arguments) -> T:
    return patiently(lambda: read_once(broker, op, *given))


def write(broker: Broker, op: Callable[[Tx, *Arguments], Op[T]], *given: *Arguments) -> T:
    return patiently(lambda: write_once(broker, op, *given))


def list_streams(broker: Broker) -> list[StreamInfo]:
    return read_once(broker, streams.listing)


def list_exports(broker: Broker, most: int = MAX_ID) -> list[ExportInfo]:
    """Each export's pending rows are counted only up to `most`."""
    return read_once(broker, exports.listing, most)


def list_mirrors(broker: Broker) -> list[mirrors.MirrorInfo]:
    return read_once(broker, mirrors.listing)


def stream_lag(broker: Broker, name: str) -> Lag:
    return read_once(broker, streams.lag, name)


def export_lag(broker: Broker, name: str) -> Lag:
    return read_once(broker, exports.lag, name)


def release(broker: Broker, name: str) -> int:
    """Forget the stream or export of that name. Returns how many messages went back."""
    check_name(name, "The stream's name")
    was_known = write_once(broker, exports.drop, name)
    total, pauses = 0, GrowingPause(0.1)
    while outcome := write(broker, streams.release, name):
        was_known, total = True, total + outcome[0]
        if outcome[1]:
            break
        time.sleep(pauses.next())
    if not was_known:
        raise NotFound(
            f"There is no stream or export named {brief(name)}. `rowq pipeline streams` lists them."
        )
    return total


def prune_exported(broker: Broker, name: str) -> int:
    """Delete the history that this export and every other has taken, but for dead messages."""
    total = 0
    while deleted := write(broker, exports.prune, name):
        total += deleted
    return total


def reject(
    broker: Broker, name: str, batch: Offset, reasons: Mapping[int, str], most: int | None = None
) -> None:
    fitted = {id_: fit_text(reason) for id_, reason in reasons.items()}
    write(broker, streams.reject, name, batch, fitted, most)


class _Run:
    """One run of a query, from its start or restart."""

    def __init__(self, broker: Broker, name: str, limit: int | None) -> None:
        self._broker, self._limit = broker, limit or USUAL_BATCH
        self._query = QueryRun(check_name(name, "The stream's name"), new_token(), False)
        self._upkeep = Upkeep(handle_of(broker))

    def _step(self, op: Callable[[Tx, QueryRun, *Arguments], Op[T]], *given: *Arguments) -> T:
        step = write if self._query.has_begun else write_once
        result = step(self._broker, lambda tx: op(tx, self._query, *given))
        self._query = self._query._replace(has_begun=True)
        return result

    def _keep_up(self) -> None:
        with suppress(*OUTAGE):
            run(self._upkeep.run(_UPKEEP_SECONDS))


class Stream(_Run):
    """Consumes a queue."""

    def __init__(
        self,
        broker: Broker,
        name: str,
        queue: str,
        limit: int | None,
        test: Filter | None = None,
        group_runs: bool = True,
        takes_turns: bool = False,
        payload_schema: str = "",
    ) -> None:
        super().__init__(broker, name, limit)
        self._query = self._query._replace(test=test, payload_schema=payload_schema)
        self._queue, self._test, self._takes_turns = queue, test, takes_turns
        self._intake = StreamIntake(queue, self._limit, test, group_runs)
        self._has_many_writers = database_of(broker).url.get_backend_name() != "sqlite"
        self._may_grow = limit is None and self._has_many_writers
        self._can_overlap = False  # The next claim need not wait for the latest batch's acks.
        self._acking: Future[None] | None = None
        self._after = 0  # Where the next window begins.
        self._acknowledged: Offset | None = None
        self._planned: Offset | None = None

    def stop_at_present(self) -> None:
        """Leave alone whatever is sent from now on."""
        newest = read_once(self._broker, select.newest_key, LIVE)
        self._intake = self._intake._replace(test=all_of(self._test, newest))

    def advance(self, start: Offset) -> Offset:
        """Acknowledge the batch at `start`. Returns the next, or `start` if nothing is due."""
        self.acknowledge(start)
        self._keep_up()
        while True:
            intake = self._intake
            window = None if self._takes_turns else read(self._broker, intake.window, self._after)
            try:
                end, taken = self._step(streams.assign, intake, window, start)
            except WindowTooLate as late:  # The claim was rolled back.
                self._after = late.after
                continue
            if taken is None:
                return end
            self._after = taken.after
            is_full = len(taken.rows) == intake.limit
            if is_full and self._may_grow:
                self._intake = intake._replace(limit=_BACKLOG_BATCH)
            # Until its ack, a message holds up its group, and counts against its tenant's limit.
            holds_up = any(row.group_key or row.tenant for row in taken.rows)
            self._can_overlap = is_full and self._has_many_writers and not holds_up
            if end != start or not (self._await_acks() or taken.has_more):
                return end

    def acknowledge(self, start: Offset) -> None:
        pauses = GrowingPause(0.1)
        while start != self._acknowledged:
            self._await_acks()
            recovers = self._acknowledged is None and start.batch > 0
            ids, is_all = self._step(streams.acknowledge, self._queue, start, recovers)
            if self._can_overlap:
                thread = ThreadPoolExecutor(1, "rowq-acks")
                self._acking = thread.submit(self._finish, ids)
                thread.shutdown(wait=False)
            else:
                self._finish(ids)
            if is_all:
                self._acknowledged = start
            else:
                time.sleep(pauses.next())

    def _finish(self, ids: list[int]) -> None:
        pauses, size = GrowingPause(0.1), streams.SETTLED_AT_ONCE
        while ids:
            parts, ids = [ids[at : at + size] for at in range(0, len(ids), size)], []
            for part in parts:
                ids += write(self._broker, streams.finish, self._query, part)
            if ids:  # They are locked.
                time.sleep(pauses.next())

    def _await_acks(self) -> bool:
        """Whether any were under way. They may have freed a limit or a key."""
        acking, self._acking = self._acking, None
        if acking is not None:
            acking.result()
        return acking is not None

    def plan(self, end: Offset) -> BatchPlan:
        plan = self._step(streams.plan, end, end != self._planned)
        self._planned = end
        return plan


class Export(_Run):
    """Reads each row of history once, and consumes nothing."""

    _last_batch: int | None = None

    def stop_at_present(self) -> None:
        newest = read_once(self._broker, select.newest_key, HISTORY)
        assert isinstance(newest, Column)
        self._last_batch = self._stamp(newest.value, math.inf)

    def advance(self, start: Offset) -> Offset:
        mark = self._step(exports.acknowledge, start)
        self._keep_up()
        batches = math.ceil(self._limit / exports.BATCH_ROWS)
        last = self._stamp(None, batches) if self._last_batch is None else self._last_batch
        first = read(self._broker, exports.first_batch_after, start.batch)
        if first is None or first > last:
            return start
        return Offset(min(first + batches - 1, last), mark)

    def plan(self, start: Offset, end: Offset) -> Scan:
        self._step(exports.plan, end)
        stamps = Column("export_batch", ">", start.batch), Column("export_batch", "<=", end.batch)
        return Scan(history=True, test=all_of(*stamps), withdrawn_too=True)

    def _stamp(self, up_to_id: int | None, batches: float) -> int:
        while True:
            latest, has_more = write(self._broker, exports.stamp, up_to_id)
            batches -= 1
            if not has_more or batches <= 0:
                return latest


def chunks_of_drafts(drafts: Iterable[Prepared]) -> Iterator[Chunk]:
    for part in in_chunks(drafts):
        if all(one == Prepared(one.queue, one.payload) and "\n" not in one.payload for one in part):
            yield Chunk("lines", "\n".join([one.payload for one in part]), len(part))
        else:
            yield Chunk("drafts", write_json(part), len(part))


def chunks_of_lines(payloads: Iterable[bytes]) -> Iterator[Chunk]:
    """Payloads that are checked already, and hold no line break."""
    lines: list[bytes] = []
    size = 0
    for text in payloads:
        if lines and (len(lines) == CHUNK_ROWS or size + len(text) > STATEMENT_CHARS):
            yield Chunk("lines", b"\n".join(lines).decode(), len(lines))
            lines, size = [], 0
        lines.append(text)
        size += len(text)
    if lines:
        yield Chunk("lines", b"\n".join(lines).decode(), len(lines))


def stage(broker: Broker, batch: StagedBatch, chunks: Iterable[Chunk]) -> TaskRun:
    """Store chunks where no consumer sees them."""
    attempt = TaskRun(new_token(), 0, 0)
    try:
        for index, chunk in enumerate(chunks):
            write(broker, staging.stage, batch, attempt.id, index, chunk)
            attempt = TaskRun(attempt.id, index + 1, attempt.size + chunk.size)
    except BaseException:
        with suppress(RowqError):  # Then the batch's end, or the sweep, deletes them.
            write_once(broker, staging.discard, attempt.id)
        raise
    return attempt


def publish(broker: Broker, op: Callable[[Tx, *Arguments], Op[T]], *given: *Arguments) -> T:
    """Drop what killed jobs have staged, and then run an operation that publishes."""
    while write(broker, staging.sweep):
        pass
    return write(broker, op, *given)


def trigger_sql(broker: Broker, table: str, columns: Sequence[str] | None) -> list[str]:
    described = read_once(broker, mirrors.describe, table, columns)
    return read_once(broker, mirrors.installation, described)


def install_triggers(broker: Broker, table: MirroredTable) -> None:
    try:
        _remove_triggers(broker, table.name)
        # On MySQL each statement commits by itself, so a kill could keep the last one back.
        write(broker, mirrors.ask_for_copy, table.name)
        write_once(broker, mirrors.install, table)
    except DatabaseError as error:
        kind = DatabaseUnavailable if isinstance(error, OUTAGE) else DatabaseError
        raise kind(
            f"Cannot make the triggers on {brief(table.name)}: {error} End long transactions on "
            "it, or have its owner run what `rowq pipeline mirror TABLE --sql` prints."
        ) from error


def drop_mirror(broker: Broker, name: str) -> None:
    """Remove a mirror's triggers and waiting changes. The Delta table stays."""
    was_known = write_once(broker, mirrors.forget, name)
    if not (_remove_triggers(broker, name) or was_known):
        raise NotFound(f"There is no mirror of {brief(name)}. `rowq pipeline streams` lists them.")


def _remove_triggers(broker: Broker, name: str) -> bool:
    found = write_once(broker, mirrors.uninstall, name)
    while left := read(broker, mirrors.first_changes, name, CHANGES_REMOVED_AT_ONCE):
        write(broker, mirrors.remove_changes, left)
        found = True
    return found
