"""One `rowq pipeline run`, from its arguments to its counts."""

import os
import time
import zlib
from datetime import datetime
from typing import NamedTuple, TypedDict, Unpack

from pyspark.sql import SparkSession

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.streaming import SchemaOutgrown, StreamError
from rowq.model.time import Duration
from rowq.pipeline import bulk_reads, streams
from rowq.spark.folder_output import DeltaOutput, FolderOptions, folder_output
from rowq.spark.locations import Folder
from rowq.spark.options import Options, Target
from rowq.spark.sessions import explained
from rowq.spark.streaming import replays
from rowq.spark.streaming.backfill import history_scan
from rowq.spark.streaming.forwarding import PREFIXES as PREFIXES, ForwardOptions, QueueOutput
from rowq.spark.streaming.queries import (
    BUILDING,
    ColumnRecord,
    Output,
    Progress,
    WatchedQuery,
    check_file_systems,
    trigger_interval,
)
from rowq.spark.streaming.sources import Preview, Source
from rowq.spark.versions import check_streaming

_SECONDS_BETWEEN_LOOKS = 1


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

    schema: str | None  # Makes the payload's fields the columns: DDL, or "auto".
    rescue: bool | None  # Keep its other fields in `_rescued`, as a new stream does by default.
    decimal: str | None  # The decimal mark of numbers that are sent as text.
    date_order: str | None  # "dmy" or "mdy".
    max_rejects: int | None  # The run stops once more messages than this do not fit the schema.
    query: str | None  # SQL over the view `messages`.


class Consuming(TypedDict, total=False):
    """How it consumes the queue."""

    once: bool  # End when what is due now has been taken.
    trigger: Duration | str | None  # The time between micro-batches.
    stream: str | None  # Its name in the database; by default the queue's.
    turns: bool | None  # Let tenants take turns, and not the oldest messages go first.
    group_runs: bool | None  # False takes one message of each group in a micro-batch.


class Backfilling(TypedDict, total=False):
    """It reads the messages that were done within a window instead, and consumes nothing."""

    from_history: bool
    since: datetime | str | None
    until: datetime | str | None


class RunOptions(
    Choosing, Shaping, Consuming, Backfilling, FolderOptions, ForwardOptions, total=False
):
    checkpoint: Folder | None
    max_rows: int | None  # In a micro-batch.
    partitions: int | None


# The options that the data source takes, by its names for them.
_OF_THE_SOURCE = {
    **{name: name for name in ("stream", "kind", "tenant", "where", "since", "until")},
    "turns": "turns",
    "decimal": "decimal",
    "dateOrder": "date_order",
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
        self._options, self.from_history = options, options.get("from_history", False)
        given = {name: options.get(ours) for name, ours in _OF_THE_SOURCE.items()}
        query, rescue = options.get("query"), options.get("rescue")
        if self.from_history:
            shape = [" ".join((text or "").split()) for text in (options.get("schema"), query)]
            given["shape"] = zlib.crc32(repr([*shape, rescue is False]).encode())
        given["queue"] = queue
        self._source = Source(Target(url), given, query, self.from_history, rescue)
        self.once = options.get("once", False) or self.from_history
        self._interval = trigger_interval(options.get("trigger"), self.once)
        self._output = None if to is None else self._output_to(os.fspath(to))
        is_to_the_end = self.from_history and options.get("since") and not options.get("until")
        if options.get("replace_where") and not is_to_the_end:
            raise InvalidInput(
                "--replace-where needs --from-history, and a --since before the first message "
                "whose rows it replaces. It takes no --until, since later rows would be lost."
            )
        self._merges = bool(options.get("merge_key"))
        self._replaces = self._merges or bool(options.get("replace_where"))

    def _output_to(self, to: str) -> Output:
        options, source, checkpoint = self._options, self._source, self._options.get("checkpoint")
        if not to.startswith(PREFIXES):
            if any(options.get(name) is not None for name in ForwardOptions.__optional_keys__):
                raise InvalidInput("--envelope and --on-duplicate are for a queue or a topic.")
            kept_in = "_backfill" if self.from_history else "_checkpoint"
            return folder_output(to, checkpoint, options, kept_in)
        if misplaced := sorted(filter(options.get, FolderOptions.__optional_keys__)):
            flag = misplaced[0].replace("_", "-").replace("options", "option")
            raise InvalidInput(f"--{flag} is for a folder.")
        are_fields = source.has_schema and source.query is None
        return QueueOutput(source.target, to, checkpoint, options, are_fields, self.from_history)

    def preview(self, spark: SparkSession) -> Preview:
        source = self._source
        with explained(), source.target.connect() as broker, BUILDING:
            self._prepare(spark, broker)
            if source.is_auto:
                source.infer(broker, whole=True)
            if self._output is not None:
                self._query(spark, self._output)
            return source.preview(spark, broker, self._merges)

    def run(self, spark: SparkSession, on_progress: Progress | None = None) -> Streamed:
        source, read = self._source, 0
        if self._output is None:
            raise InvalidInput("A run needs --to, unless it is a --dry-run.")

        def show(rows: int) -> None:
            if on_progress:
                on_progress(read + rows)

        with explained(), source.target.connect() as broker:
            self._prepare(spark, broker)
            while source.is_auto and not source.infer(broker):
                if self.once:
                    return Streamed(0, 0)
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            if self.from_history and self._replaces and isinstance(self._output, DeltaOutput):
                return self._replay(spark, broker, self._output)
            before = self._rejected(broker)
            while True:
                with BUILDING:
                    query = self._query(spark, self._output)
                    left_out = source.check(broker)
                    started = query.start(self.once, self._interval)
                try:
                    with explained():
                        query.watch(started, show)
                    return Streamed(read + query.total, left_out + self._rejected(broker) - before)
                except SchemaOutgrown:
                    # A query's columns are fixed. The next one begins with the batch that failed.
                    read += query.total
                    if not source.outgrow(broker):
                        raise

    def _replay(self, spark: SparkSession, broker: Broker, output: DeltaOutput) -> Streamed:
        source = self._source
        with BUILDING:
            view = source.view(source.messages(spark, at_once=True), with_message=self._merges)
            rows, left_out = source.queried(spark, view), source.check(broker)
        replays.replay(broker, options := Options(source.options()), rows, output)
        found = bulk_reads.measure(broker, history_scan(options)).backlog
        return Streamed(found - left_out, left_out)

    def _prepare(self, spark: SparkSession, broker: Broker) -> None:
        output, backfilled = self._output, {}
        if output is not None:
            check_file_systems(spark, output)
            backfilled = ColumnRecord(output.checkpoint).read() if self.from_history else {}
        if isinstance(output, QueueOutput):
            output.check_route(broker, self._source.queue)
        self._source.recall(broker, backfilled)
        if self.from_history:
            replays.check_window(broker, options := Options(self._source.options()))
            if isinstance(output, DeltaOutput) and not self._replaces:
                replays.check_overlap(broker, options, output)

    def _query(self, spark: SparkSession, output: Output) -> WatchedQuery:
        source = self._source
        carries = isinstance(output, QueueOutput) and self._options.get("envelope") is not False
        view = source.view(source.messages(spark), with_message=carries or self._merges)
        rows = source.queried(spark, view)
        source.refuse_limit(spark)
        if isinstance(output, QueueOutput) and (guarded := output.guarded(view, rows)) is not None:
            rows = source.queried(spark, guarded)
        query = WatchedQuery(spark, rows, output)
        if self.from_history and output.would_skip_batches():
            raise StreamError(
                "Another checkpoint has written this folder, so Spark would skip the backfill's "
                "batches as repeats. Choose a new folder. Only a Delta table takes several writers."
            )
        return query

    def _rejected(self, broker: Broker) -> int:
        name = None if self.from_history else self._source.stream
        return sum(one.rejected for one in streams.list_streams(broker) if one.name == name)
