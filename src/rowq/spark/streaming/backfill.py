"""A streaming source over a queue's history, so that a backfill is as safe to kill as any run.

An offset is the last `history_id` read. It also keeps the window of time, since "2 days ago" must
not move between a run and its restart, and a digest of the choice of messages, since a restart with
another choice would pass over the earlier ones in silence. For the same reason it keeps a digest
of the schema and the query that the rows were written with. The database stores nothing.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, cast

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, DataSourceStreamReader, InputPartition
from pyspark.sql.types import StructType

from rowq.client.find.search import FindOptions
from rowq.model.errors import InvalidInput
from rowq.model.streaming import StreamError
from rowq.pipeline import bulk_reads
from rowq.spark.columns import Batches
from rowq.spark.datasource import RowqDataSource
from rowq.spark.options import Options
from rowq.spark.readers import split
from rowq.spark.streaming import survey
from rowq.spark.typed import Typing
from rowq.spark.versions import ReadLimit, SupportsTriggerAvailableNow

_CHOICE = ("queue", "kind", "where", "since", "until")
_SMALLEST_PARTITION = 2_000


def history_scan(options: Options, window: Mapping[str, Any] | None = None) -> bulk_reads.Scan:
    """Only what is done: a dead message can still be requeued, and would then arrive twice."""
    kept = {name: text and datetime.fromisoformat(text) for name, text in (window or {}).items()}
    criteria = cast(FindOptions, {**options.criteria(), **kept})
    return bulk_reads.select(options.queue(), ["done"], criteria, history=True)


class BackfillSource(RowqDataSource):
    @classmethod
    def name(cls) -> str:
        return "rowq_backfill"

    def streamReader(self, schema: StructType) -> Any:
        return BackfillReader(Options(self.options), schema)

    def reader(self, schema: StructType) -> Any:
        return WholeReader(BackfillReader(Options(self.options), schema))


class WholeReader(DataSourceReader):
    """All of a backfill as one batch."""

    def __init__(self, backfill: "BackfillReader") -> None:
        self._backfill = backfill

    def partitions(self) -> Sequence[InputPartition]:
        return self._backfill.whole() or [InputPartition(None)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return iter(()) if partition.value is None else self._backfill.read(partition)


class BackfillReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, options: Options, schema: StructType) -> None:
        self._options, self._target = options, options.target()
        self._batches = Batches(schema, Typing.of(options))
        self._shape = options.text("shape")
        self._first_batch: dict[str, Any] | None = None  # Its end, if this run has written it.
        self._has_sampled = options.text("payloadSchema") is None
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

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
        scan = self._scan(start)
        self._check_shape(start)
        with self._target.connect() as broker:
            if self._last_key is None:
                self._last_key = bulk_reads.extent(broker, scan).stop - 1
            keys = bulk_reads.first_keys(broker, scan, self._limit, start["after"])
        if not keys or keys.start > self._last_key:
            return start | {"shape": self._shape} if start == self._first_batch else start
        return start | {"after": min(keys[-1], self._last_key), "shape": self._shape}

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        scan = self._scan(end)
        self._check_shape(start)
        self._first_batch = self._first_batch if start["after"] else end
        with self._target.connect() as broker:
            if not self._has_sampled:
                survey.survey(broker, scan, self._batches, survey.SAMPLE_ROWS)
                self._has_sampled = True
            first = bulk_reads.first_keys(broker, scan, 1, start["after"])
        keys = range(first.start, end["after"] + 1) if first else first
        count = min(self._options.partitions, len(keys) // _SMALLEST_PARTITION + 1)
        return [InputPartition((scan, part, self._batches.shown)) for part in split(keys, count)]

    def whole(self) -> Sequence[InputPartition]:
        start = self.initialOffset()
        with self._target.connect() as broker:
            last_key = bulk_reads.extent(broker, self._scan(start)).stop - 1
        return self.partitions(start, start | {"after": last_key})

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        scan, keys, shown = partition.value
        self._batches.shown |= shown
        with self._target.connect() as broker:
            for page in bulk_reads.read(broker, scan, keys, self._batches.fields):
                batches, misfits = self._batches.convert(page)
                if misfits and self._options.text("maxRejects") is None:  # Else they were counted.
                    id_, reason = min(misfits.items())
                    raise InvalidInput(
                        f"Message {id_}: {reason}. Widen --schema, or pass --max-rejects to leave "
                        "such messages out."
                    )
                yield from batches

    def _check_shape(self, start: dict[str, Any]) -> None:
        """A query that failed in its first batch has written nothing, and may have been mended."""
        if start.get("shape", self._shape) != self._shape and start != self._first_batch:
            raise StreamError(
                "This checkpoint belongs to a backfill that has run with another --query or "
                "--schema, and those rows would stay as they are. Replace them in a Delta table "
                "with --replace-where or --merge-key, or choose a new folder and checkpoint."
            )

    def _scan(self, offset: dict[str, Any]) -> bulk_reads.Scan:
        if offset.get("choice") != self._choice:
            raise StreamError(
                "This checkpoint belongs to a stream, or to a backfill with another queue, "
                "--since, --until, --kind, --tenant or --where. Give this one its own --checkpoint."
            )
        return history_scan(self._options, offset["window"])
