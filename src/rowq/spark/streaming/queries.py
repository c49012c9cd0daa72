"""Starts a streaming query into an output, and watches it until it ends.

It warns when a run writes other columns than the last run on its checkpoint did.
"""

import json
import logging
import threading
import time
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.types import StructType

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

logger = logging.getLogger("rowq.spark")


def trigger_interval(trigger: Duration | str | None, once: bool) -> str | None:
    """The time between micro-batches, as Spark spells it."""
    if trigger is None:
        return None
    if once:
        raise InvalidInput("--trigger is for a run that goes on, not for one that ends by itself.")
    length = parse_duration(trigger, "--trigger") if isinstance(trigger, str) else trigger
    return f"{to_micros(length, 'trigger') // 1000} milliseconds"


class WatchedQuery:
    """Checks the output when it is made, and writes nothing until `start`."""

    def __init__(self, spark: SparkSession, rows: DataFrame, output: Output) -> None:
        self._spark, self._output = spark, output
        self._rows = output.shaped(rows)
        schema = self._rows.schema
        output.check(schema)
        self._record = ColumnRecord(output.checkpoint, schema)
        self._record.warn_of_changes(output.stored_columns(schema))
        self._warnings: set[str] = set()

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
        self, query: StreamingQuery, on_progress: Progress | None, on_poll: Callable[[], object]
    ) -> int:
        """Returns how many rows it read."""
        total, counted_to, is_active = 0, -1, True
        tidy_at = 0.0
        try:
            while is_active:
                time.sleep(_POLL_SECONDS)  # Not in the JVM: Ctrl-C there would print a traceback.
                is_active = query.isActive
                on_poll()
                last = query.lastProgress
                if last is None or last.batchId <= counted_to:
                    continue
                for progress in [last] if last.batchId == counted_to + 1 else query.recentProgress:
                    if progress.batchId > counted_to and progress.numInputRows:
                        total, counted_to = total + progress.numInputRows, progress.batchId
                counted_to = max(counted_to, last.batchId - 1)
                self._pass_on_warnings(last.json)
                if is_active and time.monotonic() >= tidy_at:
                    self._tidy()
                    tidy_at = time.monotonic() + _SECONDS_BETWEEN_TIDYING
                if on_progress:
                    on_progress(total)
            query.awaitTermination()  # Raises what stopped it.
        finally:
            query.stop()
        self._tidy()
        return total

    def _tidy(self) -> None:
        self._record.save()
        self._output.tidy()

    def _pass_on_warnings(self, progress: str) -> None:
        """The source runs in another process, whose log the user may not see."""
        for source in json.loads(progress)["sources"]:
            offset = source.get("latestOffset")
            if isinstance(offset, str):  # Spark Connect leaves it as JSON text.
                offset = json.loads(offset)
            warning = (offset or {}).get("warning")
            if warning and warning not in self._warnings:
                self._warnings.add(warning)
                logger.warning("%s", warning)


_FILE = "rowq-columns.json"


class ColumnRecord:
    """The output's columns, kept in a file of the checkpoint's folder."""

    def __init__(self, checkpoint: str, schema: StructType) -> None:
        self._place, self._columns = reach(checkpoint), _columns(schema)

    def warn_of_changes(self, otherwise: StructType | None) -> None:
        """`otherwise` stands for the last run's columns if the checkpoint has no record."""
        before = self._read() or (_columns(otherwise) if otherwise else None)
        now = self._columns
        if before is None or list(before.items()) == list(now.items()):
            return
        changes = [f"{name} is new" for name in now if name not in before]
        changes += [f"{name} is gone" for name in before if name not in now]
        changes += [
            f"{name} was {before[name]} and is now {kind}"
            for name, kind in now.items()
            if before.get(name, kind) != kind
        ]
        logger.warning(
            "The output's schema has changed since the last run: %s. Readers must merge the old "
            "rows with the new, and may fail on a changed type; a new folder avoids that.",
            "; ".join(changes) or "the columns have another order",
        )

    def save(self) -> None:
        if self._place and listing(self._place):
            files, path = self._place
            with files.open_output_stream(f"{path}/{_FILE}.new") as record:
                record.write(json.dumps(self._columns).encode())
            files.move(f"{path}/{_FILE}.new", f"{path}/{_FILE}")

    def _read(self) -> dict[str, str] | None:
        if not self._place or all(one.base_name != _FILE for one in listing(self._place)):
            return None
        files, path = self._place
        with files.open_input_stream(f"{path}/{_FILE}") as record:
            return dict(json.loads(record.read()))


def _columns(schema: StructType, prefix: str = "") -> dict[str, str]:
    """Each type by name. A struct's fields count one by one, so that a change is named closely."""
    columns: dict[str, str] = {}
    for field in schema.fields:
        if isinstance(field.dataType, StructType):
            columns |= _columns(field.dataType, f"{prefix}{field.name}.")
        else:
            columns[prefix + field.name] = field.dataType.simpleString().upper()
    return columns
