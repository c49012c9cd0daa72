"""Starts a streaming query into an output, and watches it until it ends."""

import json
import threading
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from rowq.model.errors import InvalidInput
from rowq.model.time import Duration, to_micros
from rowq.spark.folder_output import FolderOutput
from rowq.spark.locations import listing, reach
from rowq.spark.streaming.forwarding import QueueOutput
from rowq.text.times import parse_duration

Output = FolderOutput | QueueOutput
Progress = Callable[[int], object]

# The view `messages` belongs to the session, so threads take turns to build and start a query.
BUILDING = threading.Lock()

_POLL_SECONDS = 0.25
_SECONDS_BETWEEN_TIDYING = 600


def trigger_interval(trigger: Duration | str | None, once: bool) -> str | None:
    """The time between micro-batches, as Spark spells it."""
    if trigger is None:
        return None
    if once:
        raise InvalidInput("--trigger is for a run that goes on, not for one that ends by itself.")
    length = parse_duration(trigger, "--trigger") if isinstance(trigger, str) else trigger
    return f"{to_micros(length, 'trigger') // 1000} milliseconds"


def check_file_systems(spark: SparkSession, output: Output) -> None:
    """Refuse a folder that Spark has no jar for, before anything else tries to reach it."""
    places = {"checkpoint": output.checkpoint}
    if isinstance(output, FolderOutput) and output.format != "delta":
        places = {"folder": output.folder} | places
    for use, location in places.items():
        if (scheme := urlsplit(location).scheme.lower()) in ("", "file") or len(scheme) == 1:
            continue
        try:
            spark.read.format("binaryFile").load(f"{location}/_rowq_probe").inputFiles()
        except (PySparkException, Py4JError) as error:
            if "ClassNotFoundException" in str(error) or "No FileSystem for scheme" in str(error):
                other = ", or a --checkpoint on a shared mount" if len(places) == 1 else ""
                raise InvalidInput(
                    f"Spark has no jar for {scheme}://, which the {use} is on. Pass the package "
                    "of that file system, as in --conf spark.jars.packages=org.apache.hadoop:"
                    f"hadoop-aws:VERSION for s3a://, with the version of Spark's Hadoop{other}."
                ) from None


class WatchedQuery:
    """Checks the output when it is made, and writes nothing until `start`."""

    def __init__(self, spark: SparkSession, rows: DataFrame, output: Output) -> None:
        self._spark, self._output = spark, output
        self._rows = output.shaped(rows)
        schema = self._rows.schema
        output.check(schema)
        self._record, self._columns = ColumnRecord(output.checkpoint), _columns(schema)
        if isinstance(output, FolderOutput) and output.format != "delta":
            latest = _columns(output.stored_columns(schema) or StructType())
            before = self._record.read() | latest
            _check_columns(output, before, self._columns)
            self._columns = before | self._columns
        self.total = 0  # The rows that it has read.

    def start(self, once: bool, interval: str | None) -> StreamingQuery:
        # A writer looks for Python data sources in the session that is active on its thread. Of
        # the public calls, only this one makes a session that.
        self._spark.createDataFrame([], StructType())
        writer = self._output.writer(self._spark, self._rows)
        if once:
            writer = writer.trigger(availableNow=True)
        elif interval is not None:
            writer = writer.trigger(processingTime=interval)
        return writer.start()

    def watch(
        self,
        query: StreamingQuery,
        on_progress: Progress | None,
        on_poll: Callable[[], object] = lambda: None,
    ) -> None:
        counted_to, is_active, tidy_at = -1, True, 0.0
        try:
            while is_active:
                time.sleep(_POLL_SECONDS)  # Not in the JVM: Ctrl-C there would print a traceback.
                is_active = query.isActive
                on_poll()
                last = query.lastProgress
                if last is None or last.batchId <= counted_to:
                    continue
                had_rows = bool(self.total)
                for progress in [last] if last.batchId == counted_to + 1 else query.recentProgress:
                    if progress.batchId > counted_to and progress.numInputRows:
                        self.total += progress.numInputRows
                        counted_to = progress.batchId
                counted_to = max(counted_to, last.batchId - 1)
                if self.total and not had_rows:
                    self._record.save(self._columns)
                if is_active and time.monotonic() >= tidy_at:
                    self._output.tidy()
                    tidy_at = time.monotonic() + _SECONDS_BETWEEN_TIDYING
                if on_progress:
                    on_progress(self.total)
            query.awaitTermination()  # Raises what stopped it.
        finally:
            query.stop()
        self._output.tidy()


_FILE = "rowq-columns.json"


class ColumnRecord:
    """The columns that the output has had, kept in a file of the checkpoint's folder."""

    def __init__(self, checkpoint: str) -> None:
        self._place = reach(checkpoint)

    def save(self, columns: dict[str, str]) -> None:
        if self._place and listing(self._place):
            files, path = self._place
            with files.open_output_stream(f"{path}/{_FILE}.new") as record:
                record.write(json.dumps(columns).encode())
            files.move(f"{path}/{_FILE}.new", f"{path}/{_FILE}")

    def read(self) -> dict[str, str]:
        if not self._place or all(one.base_name != _FILE for one in listing(self._place)):
            return {}
        files, path = self._place
        with files.open_input_stream(f"{path}/{_FILE}") as record:
            return dict(json.loads(record.read()))


def _columns(schema: StructType) -> dict[str, str]:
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


def _check_columns(output: FolderOutput, before: dict[str, str], now: dict[str, str]) -> None:
    """Refuse files that could not be read together with those that the folder has."""
    advice = "Keep the columns as they were, or go on in a new folder."
    if output.format == "csv" and before and list(before) != list(now):
        raise InvalidInput(
            f"{output.folder} has the columns {', '.join(before)}, and readers of CSV go by their "
            f"position. {advice}"
        )
    stored = {name.lower(): (name, kind.partition("<")[0]) for name, kind in before.items()}
    for column in () if output.format in ("csv", "json") else now.items():
        if (was := stored.get(column[0].lower(), column)) != column:
            raise InvalidInput(
                f"{output.folder} has the column {' '.join(was)}, and this run would write "
                f"{' '.join(column)}. No reader could take both. {advice}"
            )
