"""One `rowq pipeline run`: a queue or its history, typed by a schema and passed through a query."""

import logging
import os
import re
import threading
import time
import zlib
from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple, Unpack

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, functions as F
from pyspark.sql.types import StructType

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.filters import Column
from rowq.model.limits import MAX_ID, check_integer, check_name
from rowq.model.payload import read_json
from rowq.model.streaming import SchemaOutgrown, StreamError
from rowq.model.time import Duration
from rowq.pipeline import list_streams, read, read_once
from rowq.spark import replays, scanning
from rowq.spark.columns import MESSAGE_COLUMNS, Batches
from rowq.spark.datasource import BackfillSource
from rowq.spark.file_sink import FileSink, folder_output
from rowq.spark.locations import Folder
from rowq.spark.options import Options, Target
from rowq.spark.outputs import (
    PREFIXES,
    DeltaOutput,
    FolderOptions,
    ForwardOptions,
    Output,
    Progress,
    QueueOutput,
    trigger_interval,
)
from rowq.spark.scanning import SAMPLE_ROWS, history_scan
from rowq.spark.sessions import explained
from rowq.spark.typed import RESCUED, Typing, grown
from rowq.spark.versions import check_streaming
from rowq.store.pipeline import scans, streams
from rowq.store.pipeline.scans import Scan

# The view `messages` belongs to the session, so threads take turns to build and start a query.
_BUILDING = threading.Lock()
_SECONDS_BETWEEN_LOOKS = 1
_OF_A_SCHEMA = {"maxRejects", "decimal", "dateOrder"}
_SAMPLE_SHOWN = 10
_ROWS_TO_INFER_FROM = 20_000
_LIMIT_IN_A_PLAN = re.compile(r"^[\s:+-]*~GlobalLimit ", re.MULTILINE)  # ~ marks a stream.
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

logger = logging.getLogger("rowq.spark")


class Streamed(NamedTuple):
    read: int
    rejected: int  # Messages that did not fit the schema, and went dead. Not counted as read.


class Preview(NamedTuple):
    """What a run would do."""

    read: int
    rejected: int
    reasons: dict[int, str]  # Why the first of them would be rejected, by message id.
    columns: dict[str, str]  # The output's types, by name.
    sample: list[dict[str, Any]]
    schema: str | None  # What `auto` has found, as DDL.


class RunOptions(FolderOptions, ForwardOptions, total=False):
    kind: str | None
    tenant: str | None
    where: str | None  # As in "total>100 and country=DE".
    schema: str | None  # Makes the payload's fields the columns: DDL, or "auto".
    rescue: bool | None  # Keep its other fields in `_rescued`, as a new stream does by default.
    decimal: str | None  # The decimal mark of numbers that are sent as text.
    date_order: str | None  # "dmy" or "mdy".
    max_rejects: int | None  # The run stops once more messages than this do not fit the schema.
    query: str | None  # SQL over the view `messages`.
    once: bool  # End when what is due now has been taken.
    trigger: Duration | str | None  # The time between micro-batches.
    stream: str | None  # Its name in the database; by default the queue's.
    turns: bool | None  # Let tenants take turns, and not the oldest messages go first.
    group_runs: bool | None  # False takes one message of each group in a micro-batch.
    from_history: bool  # Read the messages that were done within a window, and consume nothing.
    since: datetime | str | None
    until: datetime | str | None
    checkpoint: Folder | None
    max_rows: int | None  # In a micro-batch.
    partitions: int | None


class Run:
    """Checks all that it can before Spark is needed."""

    def __init__(
        self, queue: str, to: Folder | None, url: str | None, **options: Unpack[RunOptions]
    ) -> None:
        check_streaming()
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
        self._options, self.from_history = options, options.get("from_history", False)
        self._source = _Source(queue, Target(url), options)
        self.once = options.get("once", False) or self.from_history
        self._interval = trigger_interval(options.get("trigger"))
        if self.once and self._interval is not None:
            raise InvalidInput("--trigger is for a run that goes on, not one that ends by itself.")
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
        with explained(), source.target.connect() as broker, _BUILDING:
            self._prepare(spark, broker)
            if source.is_auto:
                source.infer(broker, whole=True)
            if self._output is not None:
                self._rows(spark, self._output)
            return source.preview(spark, broker, self._merges)

    def run(self, spark: SparkSession, on_progress: Progress | None = None) -> Streamed:
        source, output = self._source, self._output
        if output is None:
            raise InvalidInput("A run needs --to, unless it is a --dry-run.")
        with explained(), source.target.connect() as broker:
            self._prepare(spark, broker)
            while source.is_auto and not source.infer(broker):
                if self.once:
                    return Streamed(0, 0)
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            if self.from_history and self._replaces and isinstance(output, DeltaOutput):
                return self._replay(spark, broker, output)
            before = self._rejected(broker)
            while True:
                with _BUILDING:
                    rows, left_out = self._rows(spark, output), source.check(broker)
                    query = output.start(rows, self.once, self._interval)
                try:
                    with explained():
                        output.watch(query, on_progress)
                    return Streamed(output.total, left_out + self._rejected(broker) - before)
                except SchemaOutgrown:
                    # A query's columns are fixed. The next one begins with the batch that failed.
                    if not source.outgrow(broker):
                        raise

    def _replay(self, spark: SparkSession, broker: Broker, output: DeltaOutput) -> Streamed:
        source = self._source
        with _BUILDING:
            messages = source.messages(spark, at_once=True)
            rows = source.queried(spark, source.view(messages, with_message=self._merges))
            left_out, options = source.check(broker), Options(source.options())
        replays.Replay(broker, options, output, messages, source.unfiltered, left_out).write(rows)
        found = read(broker, scans.lag, history_scan(options)).backlog
        return Streamed(found - left_out, left_out)

    def _prepare(self, spark: SparkSession, broker: Broker) -> None:
        output, backfilled = self._output, {}
        if output is not None:
            output.check_reach(spark)
            backfilled = output.recorded_columns() if self.from_history else {}
        if isinstance(output, QueueOutput):
            output.check_route(broker, self._source.queue)
        self._source.recall(broker, backfilled)
        options = Options(self._source.options())
        if self.from_history:
            replays.check_window(broker, options)
        if isinstance(output, DeltaOutput) and self.from_history:
            replays.note_backfills_origin(broker, options, output)
            if not self._replaces:
                replays.check_overlap(broker, options, output)
        elif isinstance(output, DeltaOutput):
            replays.note_streams_origin(options, output, self._source.stream)

    def _rows(self, spark: SparkSession, output: Output) -> DataFrame:
        source = self._source
        carries = isinstance(output, QueueOutput) and self._options.get("envelope") is not False
        view = source.view(source.messages(spark), with_message=carries or self._merges)
        rows = source.queried(spark, view)
        source.refuse_limit(spark)
        if isinstance(output, QueueOutput) and (guarded := output.guarded(view, rows)) is not None:
            rows = source.queried(spark, guarded)
        rows = output.shaped(rows)
        output.check(rows.schema)
        if self.from_history and isinstance(output, FileSink) and output.is_ahead_of_checkpoint():
            raise StreamError(
                "Another checkpoint has written this folder, so Spark would skip the backfill's "
                "batches as repeats. Choose a new folder. Only a Delta table takes several writers."
            )
        return rows

    def _rejected(self, broker: Broker) -> int:
        name = None if self.from_history else self._source.stream
        return sum(one.rejected for one in list_streams(broker) if one.name == name)


class _Source:
    """What a run reads, and the columns that it makes of that."""

    def __init__(self, queue: str, target: Target, run: RunOptions) -> None:
        self.target, self.query = target, run.get("query")
        self.from_history, rescue = run.get("from_history", False), run.get("rescue")
        given = {name: run.get(ours) for name, ours in _OF_THE_SOURCE.items()} | {"queue": queue}
        self._given = {name: _text(name, one) for name, one in given.items() if one is not None}
        self._ddl, self._rescue = self._given.pop("payloadSchema", None), rescue
        self.has_schema = self._ddl is not None
        self.is_auto = (self._ddl or "").strip().lower() == "auto"
        self._given |= {"autoSchema": "true"} if self.is_auto else {}
        options = Options(self._given)
        self.queue, self._test, self._typing = options.queue(), options.test, Typing.of(options)
        self.stream = check_name(options.text("stream") or self.queue, "The stream's name")
        self._max_rejects = run.get("max_rejects")
        if self._max_rejects is not None:
            check_integer(self._max_rejects, "max_rejects", 0, MAX_ID)
        if not self.has_schema and (rescue or self._given.keys() & _OF_A_SCHEMA):
            raise InvalidInput(
                "--max-rejects, --rescue, --decimal and --date-order go with --schema. Pass that."
            )
        if self.is_auto and rescue is False:
            raise InvalidInput(f"--schema auto needs {RESCUED}, for values that change their type.")
        if self.from_history:
            if self._given.keys() & {"stream", "groupRuns", "turns"}:
                raise InvalidInput("--from-history takes no --stream, --turns or --group-runs.")
            shape = [" ".join((text or "").split()) for text in (self._ddl, self.query)]
            self._given["shape"] = str(zlib.crc32(repr([*shape, rescue is False]).encode()))
            if run.get("replace_where") and (since := options.criteria().get("since")):
                # "2 days ago" must not move between the replay's checks and its read.
                self._given["since"] = _text("since", since)
            self._scan = history_scan(Options(self._given))
            window = {name: self._given.get(name) for name in ("queue", "since", "until")}
            self.unfiltered = history_scan(Options({k: v for k, v in window.items() if v}))
        else:
            if self._given.keys() & {"since", "until"}:
                raise InvalidInput("--since and --until choose from history. Add --from-history.")
            self.unfiltered = scanning.sample_for_stream(self.queue, self.stream)
            self._scan = self.unfiltered.narrowed(self._test)
        self._schema = StructType()
        self._last_fields: StructType | None = None  # The payload's, in the stream's last run.
        self._inferred = StructType()

    def recall(self, broker: Broker, backfilled: Mapping[str, str]) -> None:
        """Go on with the columns that the stream has, or that a backfill has written so far."""
        # A query may use the column and yet leave it out.
        names = " ".join([*backfilled, self.query or ""])
        has_none = bool(backfilled) and RESCUED not in names
        stored = not self.from_history and read_once(broker, streams.payload_schema, self.stream)
        if stored:
            self._last_fields = self._inferred = StructType.fromJson(read_json(stored))
            has_none = RESCUED not in self._last_fields.names
        if self._rescue is None:
            self._rescue = not has_none

    def infer(self, broker: Broker, *, whole: bool = False) -> bool:
        """Add the fields of the first messages, or of all. False if there is nothing to go by."""
        most = None if whole or self.from_history else _ROWS_TO_INFER_FROM
        self._grow(broker, self._scan, most)
        return self._last_fields is not None or bool(read(broker, scans.extent, self._scan, 1))

    def outgrow(self, broker: Broker) -> bool:
        """Add the fields of the batch that stopped the query. False if it has no new one."""
        before, held = self._inferred, Column("holder_name", "=", self.stream)
        self._grow(broker, self._scan.narrowed(None if self.from_history else held))
        return self._inferred != before

    def _grow(self, broker: Broker, scan: Scan, most: int | None = None) -> None:
        pages = scanning.payloads(broker, scan, most)
        self._inferred = grown(self._inferred, chain.from_iterable(pages))

    def options(self) -> dict[str, str]:
        """For the data source."""
        ddl = self._inferred.toDDL() if self.is_auto else self._ddl
        if ddl is not None and self._rescue and not re.search(rf"\b{RESCUED}\b", ddl):
            ddl += f", {RESCUED} STRING"
        return {"url": self.target.url, **self._given} | ({"payloadSchema": ddl} if ddl else {})

    def messages(self, spark: SparkSession, *, at_once: bool = False) -> DataFrame:
        if self.from_history:
            spark.dataSource.register(BackfillSource)
        name = BackfillSource.name() if self.from_history else "rowq"
        reader = spark.read if at_once else spark.readStream
        rows = reader.format(name).options(**self.options()).load()
        self._schema = rows.schema
        return rows

    def view(self, rows: DataFrame, with_message: bool) -> DataFrame:
        """`with_message` adds the struct `_message`, which a schema always does."""
        message = F.struct(*(name for name in MESSAGE_COLUMNS if name != "payload"))
        if self.has_schema or with_message:
            return rows.select("payload.*" if self.has_schema else "*", message.alias("_message"))
        return rows

    def queried(self, spark: SparkSession, view: DataFrame) -> DataFrame:
        if self.query is None:
            return view
        view.createOrReplaceTempView("messages")
        result = spark.sql(self.query)
        if view.isStreaming and not result.isStreaming:
            raise InvalidInput("The query must select from the view messages.")
        return result

    def refuse_limit(self, spark: SparkSession) -> None:
        """Call it after `queried`. A LIMIT on some table that the query joins does no harm."""
        if self.query is not None and not self.from_history:
            plans = spark.sql(f"EXPLAIN EXTENDED {self.query}").collect()
            if any(_LIMIT_IN_A_PLAN.search(plan) for (plan,) in plans):
                raise InvalidInput(
                    "With a LIMIT, the messages beyond it would be consumed and written nowhere. "
                    "To look at a few, use --dry-run with no --to."
                )

    def check(self, broker: Broker) -> int:
        """Refuse what is plainly a mistake. Returns what a backfill will leave out."""
        self._refuse_mistakes(broker)
        if self.from_history and self._max_rejects is not None:
            found = self._survey(broker, None)
            if found.rejected > self._max_rejects:
                raise found.refusal(f"{found.rejected:,} messages do not fit the schema")
            return found.rejected
        is_new = self.has_schema and not self.is_auto and self._last_fields is None
        if is_new and self._max_rejects is None:
            self._survey(broker, SAMPLE_ROWS).refuse_if_hopeless()
        return 0

    def _refuse_mistakes(self, broker: Broker) -> None:
        scanning.refuse_numbers_against_text(broker, self.unfiltered, self._test)
        fields = self._schema["payload"].dataType
        if isinstance(fields, StructType) and not self.is_auto and fields != self._last_fields:
            scanning.refuse_misspelt_fields(broker, self._scan, fields)

    def _survey(self, broker: Broker, most: int | None) -> scanning.Survey:
        return scanning.survey(broker, self._scan, Batches(self._schema, self._typing), most)

    def preview(self, spark: SparkSession, broker: Broker, with_message: bool) -> Preview:
        self.queried(spark, self.view(self.messages(spark), with_message))
        try:
            self._refuse_mistakes(broker)
        except InvalidInput as mistake:
            logger.warning("A run would be refused. %s", mistake)
        found = self._survey(broker, None)
        sample = pa.Table.from_batches(found.sample) if found.sample else []
        rows = self.queried(
            spark, self.view(spark.createDataFrame(sample, self._schema), with_message)
        )
        columns = {one.name: one.dataType.simpleString().upper() for one in rows.schema.fields}
        # All of the sample goes through the query, so that a row which makes it throw is found.
        shown = rows.toArrow().slice(0, _SAMPLE_SHOWN).to_pylist()
        ddl = StructType(self._inferred.fields[:-1]).toDDL() if self.is_auto else None
        return Preview(found.fitting, found.rejected, found.reasons, columns, shown, ddl)


def _text(name: str, value: object) -> str:
    if isinstance(value, datetime):
        if value.tzinfo is None:
            raise InvalidInput(f"{name} needs a time zone.")
        return value.isoformat()
    return str(value)
