"""The readers. Only ids pass through the driver; executors fetch the rows themselves.

None implements `pushFilters`: Spark would keep one query's filter for the next.
"""

import json
import math
import os
import tempfile
import time
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, DataSourceStreamReader, InputPartition
from pyspark.sql.types import StructType

from rowq.client.broker import Broker, database_of
from rowq.model import streaming
from rowq.model.errors import InvalidInput
from rowq.model.filters import Column
from rowq.model.flow import GrowingPause
from rowq.model.limits import MAX_ID, check_name
from rowq.model.streaming import Offset, StreamError
from rowq.pipeline import (
    OUTAGE,
    Export,
    Stream,
    export_lag,
    read,
    read_once,
    reject,
    release,
    stream_lag,
)
from rowq.spark import scanning
from rowq.spark.columns import Batches
from rowq.spark.options import Options, split
from rowq.spark.scanning import SAMPLE_ROWS
from rowq.spark.typed import Typing
from rowq.spark.versions import SupportsTriggerAvailableNow
from rowq.store.pipeline import scans
from rowq.store.pipeline.scans import Scan

_SHARED = ("table", "columns", "numPartitions")
_FILTERS = ("queue", "kind", "tenant", "where")
_BATCH_FILTERS = ("state", "key", "group", "since", "until")
_TYPING = ("payloadSchema", "decimal", "dateOrder")
_OF_A_STREAM = ("stream", "maxRowsPerTrigger", "maxRejects", "groupRuns", "turns", "autoSchema")
_CHOICE = ("queue", "kind", "where", "since", "until")
_SECONDS_BETWEEN_LOOKS = 30
_SMALLEST_PARTITION = 2_000
_SHARE_FOR_LAG = 0.02  # Counting a long backlog is slow, so it gets only this share of the time.


class _Reader:
    """Its tasks read ranges of keys, unless a subclass plans others."""

    def __init__(self, options: Options, schema: StructType) -> None:
        self._options, self._target = options, options.target()
        self._batches, self._partitions = Batches(schema, Typing.of(options)), options.partitions
        self._must_sample = options.text("payloadSchema") is not None

    def _plan(self, broker: Broker, scan: Scan, keys: range) -> list[InputPartition]:
        if self._must_sample:  # To learn how the messages spell numbers and dates.
            scanning.survey(broker, scan, self._batches, SAMPLE_ROWS)
            self._must_sample = False
        parts = split(keys, min(self._partitions, math.ceil(len(keys) / _SMALLEST_PARTITION)))
        return [InputPartition((scan, part, self._batches.shown)) for part in parts or [keys]]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        scan, keys, shown = partition.value
        self._batches.shown |= shown
        with self._target.connect() as broker:
            for batches, misfits in scanning.read_pages(broker, scan, keys, self._batches):
                if misfits and self._options.text("maxRejects") is None:  # Else they were counted.
                    id_, reason = min(misfits.items())
                    raise InvalidInput(
                        f"Message {id_}: {reason}. Widen payloadSchema (--schema), or filter. "
                        "A backfill leaves such messages out if you pass --max-rejects."
                    )
                yield from batches


class TableReader(_Reader, DataSourceReader):
    """Reads live messages or history as they stand, and consumes nothing."""

    def __init__(self, options: Options, schema: StructType, scan: Scan) -> None:
        super().__init__(options, schema)
        self._scan = scan

    def partitions(self) -> list[InputPartition]:
        with self._target.connect() as broker:
            return self._plan(broker, self._scan, read_once(broker, scans.extent, self._scan))


def batch_scan(options: Options) -> Scan:
    options.only("A batch read", *_SHARED, *_FILTERS, *_BATCH_FILTERS, *_TYPING)
    queue = None if options.text("queue") is None else options.queue()
    states, history = options.names("state"), options.reads_history
    return scanning.select(queue, states, options.criteria(), history=history)


class _StreamReader(_Reader, DataSourceStreamReader, SupportsTriggerAvailableNow):
    """Acknowledges in `latestOffset`: Spark calls `commit` only once there is another batch."""

    def __init__(self, options: Options, schema: StructType, name: str | None) -> None:
        self._name = check_name(name, "The option stream")
        super().__init__(options, schema)
        self._limit = options.integer("maxRowsPerTrigger", 0, 1, 200_000) or None
        self._quiet_until = self._lag_stands_until = 0.0
        self._latest: dict[str, Any] = {}
        self._lag: dict[str, Any] = {}

    # Made at first use: Spark also builds readers that it only sends to executors.
    @cached_property
    def _broker(self) -> Broker:
        return self._target.connect(pool_size=2)  # Acks may run beside the next claim.

    @property
    @abstractmethod
    def _run(self) -> Stream | Export: ...

    @cached_property
    def _pauses(self) -> GrowingPause:
        return GrowingPause(database_of(self._broker).poll_interval)

    def initialOffset(self) -> dict[str, Any]:
        return Offset()._asdict()

    def prepareForTriggerAvailableNow(self) -> None:
        self._run.stop_at_present()

    def latestOffset(self, start: dict[str, Any], limit: Any) -> dict[str, Any]:
        # With no trigger interval, Spark would ask an idle source a hundred times a second.
        time.sleep(max(self._quiet_until - time.monotonic(), 0))
        if start.keys() != set(Offset._fields):
            raise streaming.released(self._name)
        end = self._latest = self._run.advance(Offset(**start))._asdict()
        if end == start:
            self._quiet_until = time.monotonic() + self._pauses.next()
            return start
        self._pauses.reset()
        return end

    def reportLatestOffset(self) -> dict[str, Any]:
        """What a query's progress shows as the source's `latestOffset`. No checkpoint keeps it."""
        if (began := time.monotonic()) >= self._lag_stands_until:
            with suppress(*OUTAGE):
                measure = export_lag if self._options.reads_history else stream_lag
                self._lag = measure(self._broker, self._name)._asdict()
            self._lag_stands_until = began + (time.monotonic() - began) / _SHARE_FOR_LAG
        return self._latest | self._lag

    def stop(self) -> None:
        self._broker.close()


class QueueReader(_StreamReader):
    def __init__(self, options: Options, schema: StructType) -> None:
        options.only("A stream", *_SHARED, *_FILTERS, *_TYPING, *_OF_A_STREAM)
        self._queue, self._test = options.queue(), options.test
        super().__init__(options, schema, options.text("stream") or self._queue)
        self._group_runs = options.boolean("groupRuns") is not False
        self._takes_turns = bool(options.boolean("turns"))
        self._is_auto = bool(options.boolean("autoSchema"))
        fields = schema["payload"].dataType if "payload" in schema.names else None
        self._fields = fields if isinstance(fields, StructType) else None
        self._max_rejects = options.integer("maxRejects", MAX_ID, 0, MAX_ID)
        self._rejected_before: int | None = None  # By earlier runs, which maxRejects leaves out.
        self._waiting = scanning.sample_for_stream(self._queue, self._name)
        self._next_look = 0.0  # At the filter, for as long as it has let no message through.

    @cached_property
    def _run(self) -> Stream:
        fields = "" if self._fields is None else self._fields.json()
        intake = self._queue, self._limit, self._test, self._group_runs, self._takes_turns
        return Stream(self._broker, self._name, *intake, fields)

    def latestOffset(self, start: dict[str, Any], limit: Any) -> dict[str, Any]:
        if (end := super().latestOffset(start, limit)) != start:
            self._next_look = math.inf
        elif time.monotonic() >= self._next_look:
            scanning.refuse_numbers_against_text(self._broker, self._waiting, self._test)
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        return end

    def _check_first_batch(self, batch: Offset, is_new: bool) -> None:
        """Of this run. A refusal leaves the batch unread, for the next run to begin with."""
        if is_new and _is_in_a_temporary_checkpoint(batch):
            release(self._broker, self._name)
            raise StreamError(
                f"The stream {self._name!r} would consume its messages, and this query has no "
                "checkpoint that lasts. Nothing was consumed. To look at messages, use spark.read "
                "or `rowq pipeline run --dry-run`. To consume them, give it a checkpointLocation."
            )
        if self._fields is None or self._is_auto:
            return
        scan = self._waiting.narrowed(self._test)
        found = scanning.survey(self._broker, scan, self._batches, SAMPLE_ROWS)
        if is_new:
            scanning.refuse_misspelt_fields(self._broker, scan, self._fields)
            if self._max_rejects == MAX_ID:
                found.refuse_if_hopeless()

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        if start == end:  # A stateful query's batch that only moves its watermark.
            return []
        batch = Offset(**end)
        if self._rejected_before is None:
            self._check_first_batch(batch, is_new=not start["batch"])
        plan = self._run.plan(batch)
        if self._rejected_before is None:
            self._rejected_before = plan.rejected
        most = None
        if self._max_rejects != MAX_ID:
            most = self._max_rejects - (plan.rejected - self._rejected_before)
        return [
            InputPartition((batch, plan._replace(pages=list(part)), most, self._batches.shown))
            for part in split(plan.pages, self._partitions)
        ]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        batch, plan, most_rejects, shown = partition.value
        self._batches.shown |= shown

        def fetch(ids: list[int]) -> list[pa.RecordBatch]:
            held = partial(scans.held, ids=ids, token=plan.token)
            batches, misfits = scanning.fetch(broker, held, self._batches)
            if sum(map(len, batches)) + len(misfits) != len(ids):
                raise streaming.batch_changed(self._name)
            if misfits:
                reject(broker, self._name, batch, misfits, most_rejects)
            return batches

        with self._target.connect() as broker:
            for ids in plan.pages:
                if left_out := plan.left_out.intersection(ids):
                    fetch(sorted(left_out))  # Only to see whether they still do not fit.
                    ids = [id_ for id_ in ids if id_ not in left_out]
                if ids:
                    yield from fetch(ids)


def _is_in_a_temporary_checkpoint(batch: Offset) -> bool:
    """Spark tells a source of neither its sink nor its checkpoint. But a query with no checkpoint,
    as for the console, gets one in the JVM's temporary folder, and has just logged the batch there.
    """
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")  # By default they are beside it.
    for folder in {"/tmp", tempfile.gettempdir(), *map(os.path.dirname, filter(None, scratch))}:
        for checkpoint in Path(folder).glob("temporary-*"):
            with suppress(OSError):  # It is another user's, or its query has ended.
                logged = b"".join(map(Path.read_bytes, checkpoint.glob("offsets/[01]")))
                if str(batch.mark).encode() in logged:
                    return True
    return False


class ExportReader(_StreamReader):
    def __init__(self, options: Options, schema: StructType) -> None:
        options.only("A stream of history", *_SHARED, "stream", "maxRowsPerTrigger")
        super().__init__(options, schema, options.text("stream"))

    @cached_property
    def _run(self) -> Export:
        return Export(self._broker, self._name, self._limit)

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        if start == end:
            return []
        scan = self._run.plan(Offset(**start), Offset(**end))
        return self._plan(self._broker, scan, read(self._broker, scans.extent, scan))


class BackfillReader(_Reader, DataSourceStreamReader, SupportsTriggerAvailableNow):
    """Streams a queue's history, so that a backfill is as safe to kill as any run.

    An offset is the last `history_id` read. It also keeps the window of time, since "2 days ago"
    must not move between a run and its restart, and a digest of the choice of messages, since a
    restart with another choice would pass over the earlier ones in silence. For the same reason it
    keeps a digest of the schema and the query. The database stores nothing.
    """

    def __init__(self, options: Options, schema: StructType) -> None:
        super().__init__(options, schema)
        self._shape = options.text("shape")
        self._first_batch: dict[str, Any] | None = None  # Its end, if this run has written it.
        self._limit = options.integer("maxRowsPerTrigger", 20_000, 1, 200_000)
        choice = [options.text(name) for name in _CHOICE]
        choice += filter(None, [options.text("tenant")])  # Only if given: checkpoints hold the sum.
        self._choice = zlib.crc32(json.dumps(choice).encode())
        self._last_key: int | None = None

    def initialOffset(self) -> dict[str, Any]:
        criteria: Mapping[str, Any] = self._options.criteria()
        window = {name: at.isoformat() for name in ("since", "until") if (at := criteria.get(name))}
        return {"after": 0, "choice": self._choice, "window": window}

    def prepareForTriggerAvailableNow(self) -> None:
        """The first `latestOffset` fixes the end, since only it knows the window."""

    def latestOffset(self, start: dict[str, Any], limit: Any) -> dict[str, Any]:
        scan = self._scan(start, start)
        with self._target.connect() as broker:
            if self._last_key is None:
                self._last_key = read_once(broker, scans.extent, scan).stop - 1
            keys = read(broker, scans.extent, _after(scan, start), self._limit)
        if not keys or keys.start > self._last_key:
            return start | {"shape": self._shape} if start == self._first_batch else start
        return start | {"after": min(keys[-1], self._last_key), "shape": self._shape}

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        scan = self._scan(start, end)
        self._first_batch = self._first_batch if start["after"] else end
        with self._target.connect() as broker:
            first = read(broker, scans.extent, _after(scan, start), 1)
            return self._plan(broker, scan, first and range(first.start, end["after"] + 1))

    def _scan(self, start: dict[str, Any], end: dict[str, Any]) -> Scan:
        if end.get("choice") != self._choice:
            raise StreamError(
                "This checkpoint belongs to a stream, or to a backfill with another queue, "
                "--since, --until, --kind, --tenant or --where. Give this one its own --checkpoint."
            )
        # A query that failed in its first batch has written nothing, and may have been mended.
        if start.get("shape", self._shape) != self._shape and start != self._first_batch:
            raise StreamError(
                "This checkpoint belongs to a backfill that has run with another --query or "
                "--schema, and those rows would stay as they are. Replace them in a Delta table "
                "with --replace-where or --merge-key, or choose a new folder and checkpoint."
            )
        return scanning.history_scan(self._options, end["window"])


def _after(history: Scan, offset: dict[str, Any]) -> Scan:
    return history.narrowed(Column("history_id", ">", offset["after"]))
