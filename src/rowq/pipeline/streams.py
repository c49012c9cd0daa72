"""The steps of a Spark stream or export, and their administration. Nothing here needs Spark."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from rowq.client.broker import Broker, database_of, handle_of
from rowq.client.upkeep import Upkeep
from rowq.model.claims import new_token
from rowq.model.errors import NotFound
from rowq.model.filters import Column, Filter, all_of
from rowq.model.flow import GrowingPause, run
from rowq.model.limits import MAX_ID, brief, check_name, fit_text
from rowq.model.streaming import BatchPlan, ExportInfo, Lag, Offset, StreamInfo
from rowq.pipeline.outages import OUTAGE, OUTAGE_SECONDS, read, write
from rowq.store.layouts.own import LIVE
from rowq.store.pipeline import exports, lag, streams
from rowq.store.pipeline.intake import StreamIntake, WindowTooLate
from rowq.store.pipeline.scans import Scan
from rowq.store.reads import select
from rowq.store.statement import Op, Tx

T = TypeVar("T")

_UPKEEP_SECONDS = 0.2
USUAL_BATCH = 20_000
# Each micro-batch has a fixed cost, so they are larger while there is a backlog. Not on SQLite,
# where senders wait for as long as a claim or an ack takes.
_BACKLOG_BATCH = 100_000


def list_streams(broker: Broker) -> list[StreamInfo]:
    return read(broker, streams.listing, seconds=0)


def list_exports(broker: Broker, most: int = MAX_ID) -> list[ExportInfo]:
    """Each export's pending rows are counted only up to `most`."""
    return read(broker, partial(exports.listing, most=most), seconds=0)


def payload_schema(broker: Broker, name: str) -> str | None:
    return read(broker, partial(streams.payload_schema, name=name), seconds=0)


def stream_lag(broker: Broker, name: str) -> Lag:
    return read(broker, partial(lag.of_stream, name=name), seconds=0)


def export_lag(broker: Broker, name: str) -> Lag:
    return read(broker, partial(lag.of_export, name=name), seconds=0)


def release(broker: Broker, name: str) -> int:
    """Forget the stream or export of that name. Returns how many messages went back."""
    check_name(name, "The stream's name")
    was_known = write(broker, partial(exports.drop, name=name), seconds=0)
    total, pauses = 0, GrowingPause(0.1)
    while outcome := write(broker, partial(streams.release, name=name)):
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
    while deleted := write(broker, partial(exports.prune, name=name)):
        total += deleted
    return total


def reject(
    broker: Broker, name: str, batch: Offset, reasons: Mapping[int, str], most: int | None = None
) -> None:
    fitted = {id_: fit_text(reason) for id_, reason in reasons.items()}
    write(broker, partial(streams.reject, name=name, batch=batch, reasons=fitted, most=most))


class _Run:
    """One run of a query, from its start or restart."""

    def __init__(self, broker: Broker, name: str, limit: int) -> None:
        self._broker = broker
        self._query = streams.QueryRun(check_name(name, "The stream's name"), new_token(), False)
        self._limit = limit
        self._upkeep = Upkeep(handle_of(broker))

    def _step(self, step: Callable[[Tx, streams.QueryRun], Op[T]]) -> T:
        # A database that has never answered is more likely misnamed than restarting.
        seconds = OUTAGE_SECONDS if self._query.has_begun else 0
        result = write(self._broker, lambda tx: step(tx, self._query), seconds)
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
        *,
        group_runs: bool = True,
        takes_turns: bool = False,
        payload_schema: str = "",
    ) -> None:
        super().__init__(broker, name, limit or USUAL_BATCH)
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
        newest = run(database_of(self._broker).read(lambda tx: select.newest_key(tx, LIVE)))
        self._intake = self._intake._replace(test=all_of(self._test, newest))

    def advance(self, start: Offset) -> Offset:
        """Acknowledge the batch at `start`. Returns the next, or `start` if nothing is due."""
        self.acknowledge(start)
        self._keep_up()
        while True:
            intake, window = self._intake, None
            if not self._takes_turns:
                window = read(self._broker, partial(intake.window, after=self._after))
            try:
                assign = partial(streams.assign, intake=intake, window=window, start=start)
                end, taken = self._step(assign)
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
            step = partial(streams.acknowledge, queue=self._queue, start=start, recovers=recovers)
            ids, is_all = self._step(step)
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
            steps = (
                partial(streams.finish, query=self._query, ids=ids[at : at + size])
                for at in range(0, len(ids), size)
            )
            if ids := [locked for step in steps for locked in write(self._broker, step)]:
                time.sleep(pauses.next())

    def _await_acks(self) -> bool:
        """Whether any were under way. They may have freed a limit or a key."""
        acking, self._acking = self._acking, None
        if acking is not None:
            acking.result()
        return acking is not None

    def plan(self, end: Offset) -> BatchPlan:
        plan = self._step(partial(streams.plan, end=end, is_first_read=end != self._planned))
        self._planned = end
        return plan

    def lag(self) -> Lag:
        return stream_lag(self._broker, self._query.name)


class Export(_Run):
    """Reads each row of history once, and consumes nothing."""

    _last_batch: int | None = None

    def stop_at_present(self) -> None:
        newest = run(database_of(self._broker).read(exports.newest_id))
        self._last_batch = self._stamp(newest, math.inf)

    def advance(self, start: Offset) -> Offset:
        mark = self._step(partial(exports.acknowledge, start=start))
        self._keep_up()
        batches = math.ceil(self._limit / exports.BATCH_ROWS)
        last = self._stamp(None, batches) if self._last_batch is None else self._last_batch
        reading = partial(exports.first_batch_after, batch=start.batch)
        first = read(self._broker, reading)
        if first is None or first > last:
            return start
        return Offset(min(first + batches - 1, last), mark)

    def plan(self, start: Offset, end: Offset) -> Scan:
        self._step(partial(exports.plan, end=end))
        stamps = Column("export_batch", ">", start.batch), Column("export_batch", "<=", end.batch)
        return Scan(history=True, test=all_of(*stamps), withdrawn_too=True)

    def lag(self) -> Lag:
        return export_lag(self._broker, self._query.name)

    def _stamp(self, up_to_id: int | None, batches: float) -> int:
        while True:
            latest, has_more = write(self._broker, partial(exports.stamp, up_to_id=up_to_id))
            batches -= 1
            if not has_more or batches <= 0:
                return latest
