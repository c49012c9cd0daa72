"""One `rowq pipeline run`, from its arguments to its counts."""

import logging
import os
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, TypedDict, Unpack

from pyspark.sql import SparkSession

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.streaming import StreamError
from rowq.model.time import Duration
from rowq.pipeline import outages, streams
from rowq.spark.folder_output import FolderOptions, folder_output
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


class Choosing(TypedDict, total=False):
    """Which messages a run takes."""

    kind: str | None
    tenant: str | None
    where: str | None  # As in "total>100 and country=DE".


class Shaping(TypedDict, total=False):
    """Which columns it makes of them."""

    schema: str | None  # Makes the payload's fields the columns.
    max_rejects: int | None  # The run stops once more messages than this do not fit the schema.
    query: str | None  # SQL over the view `messages`.


class Consuming(TypedDict, total=False):
    """How it consumes the queue."""

    once: bool  # End when what is due now has been taken.
    trigger: Duration | str | None  # The time between micro-batches.
    stream: str | None  # Its name in the database; by default the queue's.
    group_runs: bool | None


class Backfilling(TypedDict, total=False):
    """It reads the messages that were done within a window instead, and consumes nothing."""

    from_history: bool
    since: datetime | str | None
    until: datetime | str | None


class RunOptions(Choosing, Shaping, Consuming, Backfilling, FolderOptions, total=False):
    checkpoint: Folder | None
    envelope: bool | None  # To a queue, carry each message's send options.
    max_rows: int | None  # In a micro-batch.
    partitions: int | None


# The options that the data source takes, by its names for them.
_OF_THE_SOURCE = {
    **{name: name for name in ("stream", "kind", "tenant", "where", "since", "until")},
    "groupRuns": "group_runs",
    "payloadSchema": "schema",
    "maxRejects": "max_rejects",
    "maxRowsPerTrigger": "max_rows",
    "numPartitions": "partitions",
}


class Run:
    """Checks all that it can before Spark is needed."""

    def __init__(
        self, queue: str, to: Folder | None, url: str | None, **options: Unpack[RunOptions]
    ) -> None:
        check_streaming()
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
        self.queue, self._options = queue, options
        self.from_history = options.get("from_history", False)
        self.envelope, self.schema = options.get("envelope"), options.get("schema")
        given = {name: options.get(ours) for name, ours in _OF_THE_SOURCE.items()}
        query = options.get("query")
        self._source = Source(Target(url), given | {"queue": queue}, query, self.from_history)
        self.once = options.get("once", False) or self.from_history
        self._interval = trigger_interval(options.get("trigger"), self.once)
        self._output = None if to is None else self._output_to(os.fspath(to))

    def _output_to(self, destination: str) -> Output:
        options, checkpoint = self._options, self._options.get("checkpoint")
        if not destination.startswith(QUEUE_PREFIX):
            if self.envelope is not None:
                raise InvalidInput("--envelope is for --to queue:NAME. A folder gets every column.")
            kept_in = "_backfill" if self.from_history else "_checkpoint"
            return folder_output(destination, checkpoint, options, kept_in)
        if misplaced := sorted(filter(options.get, FolderOptions.__optional_keys__)):
            flag = misplaced[0].replace("_", "-").replace("options", "option")
            raise InvalidInput(f"--{flag} is for a folder.")
        are_fields = self.schema is not None and options.get("query") is None
        target = self._source.target
        output = QueueOutput(target, destination, checkpoint, self.envelope, are_fields)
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
