"""Where `run` and `export` write: a folder, a queue or a topic. See also `file_sink.py`."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from pyspark.sql import Column, DataFrame, SparkSession, functions as F
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.streaming.readwriter import DataStreamWriter
from pyspark.sql.types import ArrayType, DataType, MapType, StringType, StructType

from rowq.client.broker import Broker
from rowq.model import streaming
from rowq.model.draft import OnDuplicate, SendOptions
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.model.time import Duration, to_seconds
from rowq.spark.columns import MESSAGE_COLUMNS
from rowq.spark.locations import (
    DELTA_LOG,
    SPARK_LOG,
    Folder,
    check_jar,
    json_in,
    listing,
    located,
    reach,
)
from rowq.spark.options import Options, Target
from rowq.spark.writers import destination_of
from rowq.text.times import parse_duration

if TYPE_CHECKING:
    from rowq.spark.delta.frames import FrameWriter

Progress = Callable[[int], object]

PREFIXES = ("queue:", "topic:")
MESSAGE_ID = "_message_id"  # The column that orders a merge's changes, after any sequence.

_POLL_SECONDS = 0.25
_SECONDS_BETWEEN_TIDYING = 600
_COLUMNS_FILE = "rowq-columns.json"
_KEEPS_NOTHING = ("console", "memory", "noop", "rowq")
_FOR_DELTA = ("merge_key", "sequence_by", "delete_when", "replace_where")
_REFUSED_OPTIONS = {
    "path": "Use --to.",
    "checkpointlocation": "Use --checkpoint.",
    "retention": "It makes Spark forget files that other readers would go on reading.",
}
# The other send options have done their work by the time that a message is due.
_ENVELOPE = [name for name in SendOptions.__annotations__ if name in MESSAGE_COLUMNS]


class FolderOptions(TypedDict, total=False):
    """How a folder is written."""

    format: str | None  # By default Parquet.
    partition_by: str | Sequence[str]
    options: Mapping[str, object] | None  # The writer's.
    merge_key: str | Sequence[str] | None  # A Delta table keeps one row for each value of these.
    sequence_by: str | Sequence[str] | None  # Which change is the latest; by default the last sent.
    delete_when: str | None  # SQL that is true of a change which deletes its key.
    replace_where: str | None  # SQL for the rows that a backfill replaces.


class ForwardOptions(TypedDict, total=False):
    """How messages are sent on."""

    envelope: bool | None  # By default it is carried.
    on_duplicate: OnDuplicate | None  # By default a key that is taken stops the run.


class Output(ABC):
    """Rows are `shaped` and their schema is `check`ed before a query `start`s and writes any."""

    def __init__(self, checkpoint: Folder) -> None:
        self.checkpoint = located(checkpoint)
        self.total = 0  # The rows that its queries have read.
        self._columns: dict[str, str] = {}

    @abstractmethod
    def shaped(self, rows: DataFrame) -> DataFrame: ...

    @abstractmethod
    def _writer(self, rows: DataFrame) -> DataStreamWriter: ...

    def check_reach(self, spark: SparkSession) -> None:
        """Refuse a folder that Spark has no jar for, before anything else tries to reach it."""
        check_jar(spark, self.checkpoint, "checkpoint")

    def check(self, schema: StructType) -> None:
        """Refuse, before a message is taken, rows that would spoil the output."""
        self._columns = column_types(schema)

    def tidy(self) -> None:  # noqa: B027 - Delta's writer and rowq's sink do it as they commit.
        """Remove what killed runs have left. Call it once the query has made progress."""

    def start(self, rows: DataFrame, once: bool, interval: float | None) -> StreamingQuery:
        # A writer looks for Python data sources in the session that is active on its thread. Of
        # the public calls, only this one makes a session that.
        rows.sparkSession.createDataFrame([], StructType())
        writer = self._writer(rows).options(checkpointLocation=self.checkpoint)
        if once:
            writer = writer.trigger(availableNow=True)
        elif interval is not None:
            writer = writer.trigger(processingTime=f"{round(interval * 1000)} milliseconds")
        return writer.start()

    def watch(
        self,
        query: StreamingQuery,
        on_progress: Progress | None,
        on_poll: Callable[[], object] = lambda: None,
    ) -> None:
        counted_to, is_active, tidy_at, before = -1, True, 0.0, self.total
        try:
            while is_active:
                time.sleep(_POLL_SECONDS)  # Not in the JVM: Ctrl-C there would print a traceback.
                is_active = query.isActive
                on_poll()
                last = query.lastProgress
                if last is None or last.batchId <= counted_to:
                    continue
                had_rows = self.total > before
                for progress in [last] if last.batchId == counted_to + 1 else query.recentProgress:
                    if progress.batchId > counted_to and progress.numInputRows:
                        self.total += progress.numInputRows
                        counted_to = progress.batchId
                counted_to = max(counted_to, last.batchId - 1)
                if self.total > before and not had_rows:
                    self._record_columns()
                if is_active and time.monotonic() >= tidy_at:
                    self.tidy()
                    tidy_at = time.monotonic() + _SECONDS_BETWEEN_TIDYING
                if on_progress:
                    on_progress(self.total)
            query.awaitTermination()  # Raises what stopped it.
        finally:
            query.stop()
        self.tidy()

    def recorded_columns(self) -> dict[str, str]:
        """The columns that the output has had, which a file in the checkpoint's folder keeps."""
        return json_in(self.checkpoint, _COLUMNS_FILE)

    def _record_columns(self) -> None:
        if (place := reach(self.checkpoint)) and listing(place):
            files, path = place[0], f"{place[1]}/{_COLUMNS_FILE}"
            with files.open_output_stream(f"{path}.new") as record:
                record.write(json.dumps(self._columns).encode())
            files.move(f"{path}.new", path)


class FolderOutput(Output):
    def __init__(self, folder: str, checkpoint: Folder, format_: str, given: FolderOptions) -> None:
        super().__init__(checkpoint)
        self.folder, self.format = folder, format_
        self._partition_by = _names(given.get("partition_by"))
        self._options = _texts(given.get("options"))
        if format_ != "delta" and (asked := [name for name in _FOR_DELTA if given.get(name)]):
            raise InvalidInput(f"--{asked[0].replace('_', '-')} needs --format delta.")
        if format_ in _KEEPS_NOTHING:
            raise InvalidInput(
                f"The format {format_} writes no folder. To look at messages use --dry-run, and "
                "to send them on, --to queue:NAME."
            )
        for name in self._options:
            if advice := _REFUSED_OPTIONS.get(name.lower()):
                raise InvalidInput(f"The writer option {name} is not allowed. {advice}")
        if (place := reach(folder)) is None:
            raise InvalidInput(
                f"PyArrow cannot open {brief(folder)}, so a killed run's files would stay there, "
                "and other readers would count their rows twice. Name a mounted path or an object "
                "store, or use Spark's writeStream on the rowq source."
            )
        self._place = place

    def shaped(self, rows: DataFrame) -> DataFrame:
        for name in spelt(rows.schema, self._partition_by, "--partition-by"):
            if isinstance(rows.schema[name].dataType, StringType):
                rows = _keeping_empty_text(rows, name)
        if self.format == "csv" and "_message" in rows.columns:  # CSV cannot hold a struct.
            return rows.withColumn("_message", F.to_json("_message"))
        return rows

    def check(self, schema: StructType) -> None:
        super().check(schema)
        self._partition_by = names = spelt(schema, self._partition_by, "--partition-by")
        for name in names:
            if name.startswith(("_", ".")):
                raise InvalidInput(
                    f"Readers pass over a folder named like {brief(name)}. Rename it."
                )
        if len(names) == len(schema):
            raise InvalidInput("--partition-by must leave at least one column for the files.")
        is_delta = self.format == "delta"
        if listing(self._place, SPARK_LOG if is_delta else DELTA_LOG):
            holds = "plain files" if is_delta else "Delta"
            raise InvalidInput(
                f"{self.folder} holds {holds}, and the format is {self.format}. "
                "Keep --format as it was, or choose a new folder."
            )


class DeltaOutput(FolderOutput):
    def __init__(self, folder: str, checkpoint: Folder, format_: str, given: FolderOptions) -> None:
        super().__init__(folder, checkpoint, format_, given)
        self.replace_where, self.merges = given.get("replace_where"), bool(given.get("merge_key"))
        if self.replace_where and self.merges:
            raise InvalidInput("A merge replaces rows by their keys. Leave out --replace-where.")
        self.frames = delta_writer(
            folder,
            merge_key=given.get("merge_key"),
            sequence_by=given.get("sequence_by"),
            delete_when=given.get("delete_when"),
            partition_by=self._partition_by,
            options=self._options,
            checkpoint=checkpoint,
        )

    def shaped(self, rows: DataFrame) -> DataFrame:
        rows = super().shaped(rows)
        if self.merges and "_message" in rows.columns:
            rows = rows.withColumn(MESSAGE_ID, F.col("_message.id")).drop("_message")
        if self.merges and MESSAGE_ID not in rows.columns and not self.frames.sequence_by:
            raise InvalidInput(
                "A merge must know which change is the latest. Select _message in the query, or "
                "pass --sequence-by."
            )
        self.frames.check(rows, replaces=bool(self.replace_where))
        return rows

    def _writer(self, rows: DataFrame) -> DataStreamWriter:
        # An aggregate gives each group that has changed, to be merged over its last value.
        mode = "update" if self.merges else "append"
        return rows.writeStream.foreachBatch(self.frames).outputMode(mode)


class QueueOutput(Output):
    """Each message keeps its envelope, which is what it was sent with besides its payload."""

    def __init__(
        self,
        target: Target,
        to: str,
        checkpoint: Folder | None,
        given: ForwardOptions,
        are_fields: bool,  # The columns are the payload's own, even if one is named payload.
        from_history: bool,
    ) -> None:
        kind, _, name = to.partition(":")
        self._options = {"url": target.url, kind: name}
        self._destination = destination_of(Options(self._options))
        if checkpoint is None:
            raise InvalidInput(
                f"A stream to a {kind} needs a folder of its own. Pass --checkpoint."
            )
        super().__init__(checkpoint)
        if on_duplicate := given.get("on_duplicate"):
            self._options["onDuplicate"] = on_duplicate
        self._envelope, self._are_fields = given.get("envelope"), are_fields
        self._layout = "rows"
        # A message in history has met its deadline, and a copy should not expire on arrival.
        self._keeps_expiry = self._envelope or (self._envelope is None and not from_history)
        self._carried = [*_ENVELOPE, "expires_at"] if self._keeps_expiry else _ENVELOPE

    def check_route(self, broker: Broker, source: str) -> None:
        name, is_topic, _ = self._destination
        queues = [one.queue for one in broker.topic(name).subscriptions()] if is_topic else [name]
        if not queues:
            raise streaming.no_subscribers(name)
        if source in queues:
            raise InvalidInput(f"A stream into its own queue, {source!r}, would never end.")

    def guarded(self, view: DataFrame, result: DataFrame) -> DataFrame | None:
        """If a query's `result` lacks the envelope: its view, which stops at any envelope."""
        lacking = self._lacking(result)
        if self._envelope is False or not lacking or "_message" in result.columns:
            return None
        if self._envelope:
            raise InvalidInput("--envelope reads the column _message. Select it in the query.")
        message = F.col("_message")
        names = [
            F.when(message[name] != 0 if name == "priority" else message[name].isNotNull(), name)
            for name in lacking
        ]
        lost = F.concat_ws(", ", *names)
        advice = "Select _message in the query too, or pass --no-envelope."
        why = F.format_string(f"Message %s would lose its %s. {advice}", message["id"], lost)
        return view.where(F.when(lost == "", True).otherwise(F.raise_error(why)))

    def shaped(self, rows: DataFrame) -> DataFrame:
        has_payload = self._has_payload(rows)
        carries = self._envelope is not False and "_message" in rows.columns
        self._layout = "messages" if has_payload or carries else "rows"
        if not carries:
            return rows.drop("_message")
        own = [column(name) for name in rows.columns if name != "_message"]
        carried = [F.col("_message")[name].alias(name) for name in self._lacking(rows)]
        return rows.select(*(own if has_payload else [F.struct(*own).alias("payload")]), *carried)

    def _has_payload(self, rows: DataFrame) -> bool:
        return "payload" in rows.columns and not self._are_fields

    def _lacking(self, rows: DataFrame) -> list[str]:
        present = rows.columns if self._has_payload(rows) else []
        return [name for name in self._carried if name not in present]

    def _writer(self, rows: DataFrame) -> DataStreamWriter:
        keeps_expiry = self._keeps_expiry and self._layout == "messages"
        writer = rows.writeStream.format("rowq").options(**self._options)
        return writer.options(layout=self._layout, keepExpiry=keeps_expiry)


def delta_writer(
    path: Folder,
    *,
    merge_key: str | Sequence[str] | None = None,
    sequence_by: str | Sequence[str] | None = None,
    delete_when: str | None = None,
    partition_by: str | Sequence[str] | None = None,
    options: Mapping[str, object] | None = None,
    checkpoint: Folder | None = None,
) -> "FrameWriter":
    """A function for `foreachBatch` that appends each batch to a Delta table once, or merges it.

    Only appends through Spark Connect need the query's `checkpoint`.
    """
    from rowq.spark.delta.frames import FrameWriter

    merging = _names(merge_key), _names(sequence_by), delete_when
    kept_in = None if checkpoint is None else located(checkpoint)
    return FrameWriter(located(path), _names(partition_by), _texts(options), *merging, kept_in)


def trigger_interval(trigger: Duration | str | None) -> float | None:
    """The seconds between micro-batches."""
    length = parse_duration(trigger, "--trigger") if isinstance(trigger, str) else trigger
    return None if length is None else to_seconds(length, "trigger")


def column_types(schema: StructType) -> dict[str, str]:
    """Each type by name. Nested fields count one by one, since more of them may be added."""
    columns: dict[str, str] = {}

    def add(name: str, kind: DataType) -> None:
        columns[name] = kind.simpleString().upper().partition("<")[0]
        if isinstance(kind, StructType):
            for field in kind.fields:
                add(f"{name}.{field.name}", field.dataType)
        elif isinstance(kind, ArrayType | MapType):
            add(f"{name}[]", kind.elementType if isinstance(kind, ArrayType) else kind.valueType)

    for field in schema.fields:
        add(field.name, field.dataType)
    return columns


def spelt(schema: StructType, wanted: Sequence[str], option: str) -> list[str]:
    """Columns as the schema spells them, since Spark ignores case."""
    names = {name.lower(): name for name in schema.names}
    for name in wanted:
        if name.lower() not in names:
            raise InvalidInput(
                f"{option} names {brief(name)}, but the columns are {', '.join(schema.names)}. "
                "Make the column with --schema or --query."
            )
    return list(dict.fromkeys(names[name.lower()] for name in wanted))


def column(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def _keeping_empty_text(rows: DataFrame, name: str) -> DataFrame:
    """Every reader takes an empty partition value for null, so it is noted in `_rescued`."""
    is_empty, otherwise = column(name) == "", F.lit(None)
    if "_rescued" in rows.columns:
        rest = F.coalesce(F.concat(F.lit(","), F.substr("_rescued", F.lit(2))), F.lit("}"))
        noted = F.concat(F.lit(f'{{{json.dumps(name)}:""'), rest)
        rows = rows.withColumn("_rescued", F.when(is_empty, noted).otherwise(F.col("_rescued")))
    else:
        otherwise = F.raise_error(
            f"The partition column {brief(name)} holds empty text, which would be read back as "
            "null. If that is meant, say so in --query with nullif(column, '')."
        )
    return rows.withColumn(name, F.when(is_empty, otherwise).otherwise(column(name)))


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _texts(options: Mapping[str, object] | None) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in (options or {}).items()
    }
