"""One `rowq pipeline run`, from its arguments to its counts."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pyspark.sql import SparkSession

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.streaming import StreamError
from rowq.model.time import Duration
from rowq.pipeline import outages, streams
from rowq.spark.folder_output import folder_output
from rowq.spark.locations import Folder
from rowq.spark.options import Target
from rowq.spark.sessions import explained
from rowq.spark.streaming.forwarding import QUEUE_PREFIX as QUEUE_PREFIX, QueueOutput
from rowq.spark.streaming.queries import BUILDING, Output, Progress, WatchedQuery, trigger_interval
from rowq.spark.streaming.sources import Preview, Source
from rowq.spark.versions import check_streaming

logger = logging.getLogger("rowq.spark")


class Streamed(NamedTuple):
    read: int
    rejected: int  # Messages that did not fit the schema, and went dead. Not counted as read.


@dataclass(kw_only=True, repr=False)
class Run:
    """Checks all that it can before Spark is needed. `rowq.spark.run` explains the fields."""

    queue: str
    to: Folder | None = None
    url: str | None = None
    checkpoint: Folder | None = None
    stream: str | None = None
    query: str | None = None
    schema: str | None = None
    kind: str | None = None
    tenant: str | None = None
    where: str | None = None
    once: bool = False
    max_rows: int | None = None
    partitions: int | None = None
    format: str | None = None
    partition_by: str | Sequence[str] = ()
    options: Mapping[str, object] | None = None
    trigger: Duration | str | None = None
    max_rejects: int | None = None
    group_runs: bool | None = None
    envelope: bool | None = None
    from_history: bool = False
    since: datetime | str | None = None
    until: datetime | str | None = None

    def __post_init__(self) -> None:
        check_streaming()
        given = {
            "queue": self.queue,
            "stream": self.stream,
            "kind": self.kind,
            "tenant": self.tenant,
            "where": self.where,
            "since": self.since,
            "until": self.until,
            "groupRuns": self.group_runs,
            "payloadSchema": self.schema,
            "maxRejects": self.max_rejects,
            "maxRowsPerTrigger": self.max_rows,
            "numPartitions": self.partitions,
        }
        self._source = Source(Target(self.url), given, self.query, self.from_history)
        self.once |= self.from_history
        self._interval = trigger_interval(self.trigger, self.once)
        self._output = None if self.to is None else self._output_to(os.fspath(self.to))

    def _output_to(self, destination: str) -> Output:
        if not destination.startswith(QUEUE_PREFIX):
            if self.envelope is not None:
                raise InvalidInput("--envelope is for --to queue:NAME. A folder gets every column.")
            kept_in = "_backfill" if self.from_history else "_checkpoint"
            return folder_output(
                destination, self.checkpoint, self.format, self.partition_by, self.options, kept_in
            )
        if self.format or self.partition_by or self.options:
            raise InvalidInput("--format, --partition-by and --option are for a folder.")
        are_fields = self.schema is not None and self.query is None
        target = self._source.target
        output = QueueOutput(target, destination, self.checkpoint, self.envelope, are_fields)
        if output.queue == self.queue:
            raise InvalidInput("A stream into its own queue would never end. Name another queue.")
        return output

    def preview(self, spark: SparkSession) -> Preview:
        with explained(), self._source.target.connect() as broker, BUILDING:
            if self._output is not None:
                self._query(spark, broker, self._output)
            return self._source.preview(spark, broker)

    def run(self, spark: SparkSession, on_progress: Progress | None = None) -> Streamed:
        source = self._source
        if self._output is None:
            raise InvalidInput("A run needs --to, unless it is a --dry-run.")
        with explained(), source.target.connect() as broker:

            def look_again() -> None:
                with suppress(*outages.OUTAGE):  # The query decides whether an outage ends it.
                    source.look_for_mistakes(broker)

            with BUILDING:
                query = self._query(spark, broker, self._output)
                left_out, before = source.check(broker), self._rejected(broker)
                started = query.start(self.once, self._interval)
            read = query.watch(started, on_progress, look_again)
            return Streamed(read, left_out + self._rejected(broker) - before)

    def _query(self, spark: SparkSession, broker: Broker, output: Output) -> WatchedQuery:
        source = self._source
        rows = source.transformed(spark, source.messages(spark), bool(self.envelope))
        query = WatchedQuery(spark, rows, output)
        if self.from_history and output.would_skip_batches():
            raise StreamError(
                "Another checkpoint has written this folder, so Spark would skip the backfill's "
                "batches as repeats. Choose a new folder. Only a Delta table takes several writers."
            )
        is_copy = isinstance(output, QueueOutput) and self.schema is None
        if is_copy and self.envelope is None and source.has_expiring(broker):
            logger.warning(
                "Some messages have a ttl, which their copies lose. Pass --envelope to carry it, "
                "or --no-envelope if that is meant."
            )
        return query

    def _rejected(self, broker: Broker) -> int:
        name = None if self.from_history else self._source.stream
        return sum(one.rejected for one in streams.list_streams(broker) if one.name == name)
