"""The three readers. Only ids pass through the driver; executors fetch the rows themselves.

None implements `pushFilters`: Spark would keep one query's filter for the next.
"""

import math
import os
import tempfile
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, DataSourceStreamReader, InputPartition
from pyspark.sql.types import StructType

from rowq.client.broker import Broker, database_of
from rowq.model import streaming
from rowq.model.errors import InvalidInput
from rowq.model.flow import GrowingPause
from rowq.model.limits import MAX_ID, check_name
from rowq.model.streaming import Offset
from rowq.pipeline import bulk_reads, outages, streams
from rowq.spark.columns import Batches
from rowq.spark.options import Options, Target
from rowq.spark.streaming import survey
from rowq.spark.typed import Typing
from rowq.spark.versions import ReadLimit, SupportsTriggerAvailableNow

Run = TypeVar("Run", streams.Stream, streams.Export)
Part = TypeVar("Part", range, list[list[int]], list[str])

_SHARED = ("table", "columns", "numPartitions")
_FILTERS = ("queue", "kind", "tenant", "where")
_BATCH_FILTERS = ("state", "key", "group", "since", "until")
_TYPING = ("payloadSchema", "decimal", "dateOrder")
_OF_A_STREAM = ("stream", "maxRowsPerTrigger", "maxRejects", "groupRuns", "turns", "autoSchema")
_SECONDS_BETWEEN_LOOKS = 30
_SMALLEST_PARTITION = 2_000
_SHARE_FOR_LAG = 0.02  # Counting a long backlog is slow, so it gets only this share of the time.


class TableReader(DataSourceReader):
    """Reads live messages or history as they stand, and consumes nothing."""

    def __init__(self, options: Options, schema: StructType) -> None:
        options.only("A batch read", *_SHARED, *_FILTERS, *_BATCH_FILTERS, *_TYPING)
        self._target, self._batches = options.target(), Batches(schema, Typing.of(options))
        self._is_typed = options.text("payloadSchema") is not None
        self._partitions = options.partitions
        self._scan = bulk_reads.select(
            None if options.text("queue") is None else options.queue(),
            options.names("state"),
            options.criteria(),
            history=options.reads_history,
        )

    def partitions(self) -> list[InputPartition]:
        with self._target.connect() as broker:
            if self._is_typed:
                survey.survey(broker, self._scan, self._batches, survey.SAMPLE_ROWS)
            return _plan_scan(broker, self._scan, self._partitions, self._batches.shown)

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return _read_scan(self._target, self._batches, *partition.value)


class _StreamReader(DataSourceStreamReader, SupportsTriggerAvailableNow, Generic[Run]):
    """Acknowledges in `latestOffset`: Spark calls `commit` only once there is another batch."""

    def __init__(self, options: Options, schema: StructType, name: str | None) -> None:
        self._name = check_name(name, "The option stream")
        self._target, self._batches = options.target(), Batches(schema, Typing.of(options))
        self._partitions = options.partitions
        self._limit = options.integer("maxRowsPerTrigger", 0, 1, 200_000) or None
        self._quiet_until = self._lag_stands_until = 0.0
        self._latest: dict[str, Any] = {}
        self._lag: dict[str, Any] = {}

    @abstractmethod
    def _begin(self) -> Run: ...

    # Made at first use: Spark also builds readers that it only sends to executors.
    @cached_property
    def _broker(self) -> Broker:
        return self._target.connect(pool_size=2)  # Acks may run beside the next claim.

    @cached_property
    def _run(self) -> Run:
        return self._begin()

    @cached_property
    def _pauses(self) -> GrowingPause:
        return GrowingPause(database_of(self._broker).poll_interval)

    def initialOffset(self) -> dict[str, Any]:
        return Offset()._asdict()

    def prepareForTriggerAvailableNow(self) -> None:
        self._run.stop_at_present()

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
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
            with suppress(*outages.OUTAGE):
                self._lag = self._run.lag()._asdict()
            self._lag_stands_until = began + (time.monotonic() - began) / _SHARE_FOR_LAG
        return self._latest | self._lag

    def stop(self) -> None:
        self._broker.close()


class QueueReader(_StreamReader[streams.Stream]):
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
        self._waiting = bulk_reads.sample_for_stream(self._queue, self._name)
        self._next_look = 0.0  # At the filter, for as long as it has let no message through.

    def _begin(self) -> streams.Stream:
        return streams.Stream(
            *(self._broker, self._name, self._queue, self._limit, self._test),
            group_runs=self._group_runs,
            takes_turns=self._takes_turns,
            payload_schema="" if self._fields is None else self._fields.json(),
        )

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
        if (end := super().latestOffset(start, limit)) != start:
            self._next_look = math.inf
        elif time.monotonic() >= self._next_look:
            survey.refuse_numbers_against_text(self._broker, self._waiting, self._test)
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        return end

    def _check_first_batch(self, batch: Offset, is_new: bool) -> None:
        """Of this run. A refusal leaves the batch unread, for the next run to begin with."""
        if is_new and _is_in_a_temporary_checkpoint(batch):
            streams.release(self._broker, self._name)
            raise streaming.temporary_checkpoint(self._name)
        if self._fields is None or self._is_auto:
            return
        scan = bulk_reads.narrowed(self._waiting, self._test)
        found = survey.survey(self._broker, scan, self._batches, survey.SAMPLE_ROWS)
        if is_new:
            survey.refuse_misspelt_fields(self._broker, scan, self._fields)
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
            InputPartition((batch, plan._replace(pages=part), most, self._batches.shown))
            for part in split(plan.pages, self._partitions)
        ]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        batch, plan, most_rejects, shown = partition.value
        self._batches.shown |= shown

        def fetch(ids: list[int]) -> list[pa.RecordBatch]:
            page = bulk_reads.read_held(broker, ids, plan.token, self._batches.fields)
            batches, misfits = self._batches.convert(page)
            if sum(map(len, batches)) + len(misfits) != len(ids):
                raise streaming.batch_changed(self._name)
            if misfits:
                streams.reject(broker, self._name, batch, misfits, most_rejects)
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


class ExportReader(_StreamReader[streams.Export]):
    def __init__(self, options: Options, schema: StructType) -> None:
        options.only("A stream of history", *_SHARED, "stream", "maxRowsPerTrigger")
        super().__init__(options, schema, options.text("stream"))

    def _begin(self) -> streams.Export:
        return streams.Export(self._broker, self._name, self._limit or streams.USUAL_BATCH)

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        if start == end:
            return []
        scan = self._run.plan(Offset(**start), Offset(**end))
        return _plan_scan(self._broker, scan, self._partitions, set())

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return _read_scan(self._target, self._batches, *partition.value)


def _plan_scan(
    broker: Broker, scan: bulk_reads.Scan, partitions: int, shown: set[str]
) -> list[InputPartition]:
    keys = bulk_reads.extent(broker, scan)
    parts = split(keys, min(partitions, math.ceil(len(keys) / _SMALLEST_PARTITION)))
    return [InputPartition((scan, part, shown)) for part in parts or [keys]]


def _read_scan(
    target: Target, converter: Batches, scan: bulk_reads.Scan, keys: range, shown: set[str]
) -> Iterator[pa.RecordBatch]:
    converter.shown |= shown
    with target.connect() as broker:
        for page in bulk_reads.read(broker, scan, keys, converter.fields):
            batches, misfits = converter.convert(page)
            for id_, reason in misfits.items():
                raise InvalidInput(f"Message {id_}: {reason}. Widen payloadSchema, or filter.")
            yield from batches


def split(whole: Part, most: int) -> list[Part]:
    count = min(most, len(whole))
    return [whole[len(whole) * n // count : len(whole) * (n + 1) // count] for n in range(count)]
