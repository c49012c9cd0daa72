"""A streaming source over a queue's history, so that a backfill is as safe to kill as any run.

An offset is the last `history_id` read. It also keeps the window of time, since "2 days ago" must
not move between a run and its restart, and a digest of the choice of messages, since a restart with
another choice would pass over the earlier ones in silence. The database stores nothing.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, cast

import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.types import StructType

from rowq.client.find.criteria import FindOptions
from rowq.model.errors import InvalidInput
from rowq.model.streaming import StreamError
from rowq.pipeline import bulk_reads
from rowq.spark.columns import Batches
from rowq.spark.datasource import RowqDataSource
from rowq.spark.options import Options
from rowq.spark.readers import split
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


class BackfillReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, options: Options, schema: StructType) -> None:
        self._options, self._target = options, options.target()
        self._batches = Batches(schema, by_id=True)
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
        with self._target.connect() as broker:
            if self._last_key is None:
                self._last_key = bulk_reads.extent(broker, scan).stop - 1
            keys = bulk_reads.first_keys(broker, scan, self._limit, start["after"])
        if not keys or keys.start > self._last_key:
            return start
        return start | {"after": min(keys[-1], self._last_key)}

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        scan = self._scan(end)
        with self._target.connect() as broker:
            first = bulk_reads.first_keys(broker, scan, 1, start["after"])
        keys = range(first.start, end["after"] + 1) if first else first
        count = min(self._options.partitions, len(keys) // _SMALLEST_PARTITION + 1)
        return [InputPartition((scan, part)) for part in split(keys, count)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        scan, keys = partition.value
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

    def _scan(self, offset: dict[str, Any]) -> bulk_reads.Scan:
        if offset.get("choice") != self._choice:
            raise StreamError(
                "This checkpoint belongs to a stream, or to a backfill with another queue, "
                "--since, --until, --kind, --tenant or --where. Give this one its own --checkpoint."
            )
        return history_scan(self._options, offset["window"])
