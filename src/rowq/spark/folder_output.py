"""A folder as the destination of `run` or `export`."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypedDict

from pyspark.sql import DataFrame, SparkSession, functions as F
from pyspark.sql.streaming.readwriter import DataStreamWriter
from pyspark.sql.types import StructType

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.spark.file_sink import LOG, SparkFiles
from rowq.spark.locations import Folder, listing, located, reach

_DELTA_LOG = "_delta_log"
_KEEPS_NOTHING = ("console", "memory", "noop", "rowq")
_REFUSED_OPTIONS = {
    "path": "Use --to.",
    "checkpointlocation": "Use --checkpoint.",
    "retention": "It makes Spark forget files that other readers would go on reading.",
}
# By itself Spark writes no header, trims cells, and escapes a quote in a way that few others read.
_PLAIN_CSV = {
    "header": "true",
    "escape": '"',
    "ignoreLeadingWhiteSpace": "false",
    "ignoreTrailingWhiteSpace": "false",
}

logger = logging.getLogger("rowq.spark")


class FolderOptions(TypedDict, total=False):
    """How a folder is written."""

    format: str | None  # By default Parquet.
    partition_by: str | Sequence[str]
    options: Mapping[str, object] | None  # The writer's.


class FolderOutput(ABC):
    """The steps are `check`, `writer`, and `tidy` once the query has made progress."""

    def __init__(self, folder: str, checkpoint: str, format_: str, given: FolderOptions) -> None:
        self.folder, self.checkpoint, self._format = folder, checkpoint, format_
        partition_by, options = given.get("partition_by", ()), given.get("options") or {}
        self._partition_by = [partition_by] if isinstance(partition_by, str) else [*partition_by]
        self._options = {name: _option_text(value) for name, value in options.items()}
        if format_ in _KEEPS_NOTHING:
            raise InvalidInput(
                f"The format {format_} writes no folder. To look at messages use --dry-run, and "
                "to send them on, --to queue:NAME."
            )
        for name in options:
            if advice := _REFUSED_OPTIONS.get(name.lower()):
                raise InvalidInput(f"The writer option {name} is not allowed. {advice}")

    def shaped(self, rows: DataFrame) -> DataFrame:
        if self._format == "csv" and "_message" in rows.columns:  # CSV cannot hold a struct.
            return rows.withColumn("_message", F.to_json("_message"))
        return rows

    def check(self, schema: StructType) -> None:
        """Refuse, before a message is taken, rows that would spoil the folder."""
        self._partition_by = _partition_columns(schema, self._partition_by)
        other_log, holds = (
            (LOG, "plain files") if self._format == "delta" else (_DELTA_LOG, "Delta")
        )
        if (place := reach(self.folder)) and listing(place, other_log):
            raise InvalidInput(
                f"{self.folder} holds {holds}, and the format is {self._format}. "
                "Keep --format as it was, or choose a new folder."
            )

    def stored_columns(self, schema: StructType) -> StructType | None:
        """The columns that the folder's latest file has, where its format tells."""
        return None

    def would_skip_batches(self) -> bool:
        return False

    @abstractmethod
    def writer(self, spark: SparkSession, rows: DataFrame) -> DataStreamWriter: ...

    @abstractmethod
    def tidy(self) -> None:
        """Remove what killed runs have left in the folder."""


class _SparkOutput(FolderOutput):
    _existing: SparkFiles | None = None
    _has_warned = False

    def check(self, schema: StructType) -> None:
        super().check(schema)
        if place := reach(self.folder):
            self._existing = SparkFiles(place, reach(self.checkpoint))
            self._existing.check_layout(self._format, self._partition_by)

    def stored_columns(self, schema: StructType) -> StructType | None:
        if not self._existing or (stored := self._existing.stored_schema()) is None:
            return None
        fields = list(stored.fields)
        for place, field in enumerate(schema.fields):
            if field.name in self._partition_by:  # Files do not hold these.
                fields.insert(place, field)
        return StructType(fields)

    def would_skip_batches(self) -> bool:
        return self._existing is not None and self._existing.is_ahead_of_checkpoint()

    def writer(self, spark: SparkSession, rows: DataFrame) -> DataStreamWriter:
        defaults = _PLAIN_CSV if self._format == "csv" else {}
        writer = rows.writeStream.format(self._format).options(**defaults).options(**self._options)
        writer = writer.options(path=self.folder, checkpointLocation=self.checkpoint)
        return writer.partitionBy(*self._partition_by) if self._partition_by else writer

    def tidy(self) -> None:
        if not (self._existing and self._existing.tidy()) and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Spark's log in %s cannot be read whole from here, so files that a killed run left "
                "there stay. Spark passes over them; other readers would count their rows twice.",
                self.folder,
            )


class _DeltaOutput(FolderOutput):
    def check(self, schema: StructType) -> None:
        from rowq.spark import delta_sink

        super().check(schema)
        delta_sink.WriterOptions(self._options)
        self._table = delta_sink.DeltaFolder(self.folder)
        self._table.check(schema, self._partition_by)
        self._uncommitted = self._table.uncommitted()

    def writer(self, spark: SparkSession, rows: DataFrame) -> DataStreamWriter:
        from rowq.spark.delta_sink import DeltaSink

        spark.dataSource.register(DeltaSink)
        spec = {"location": self.folder, "partition_by": self._partition_by}
        return rows.writeStream.format(DeltaSink.name()).options(
            spec=json.dumps(spec | {"options": self._options}), checkpointLocation=self.checkpoint
        )

    def tidy(self) -> None:
        self._table.delete_replaced(self._uncommitted)


def folder_output(
    folder: Folder,
    checkpoint: Folder | None,
    given: FolderOptions,
    default_checkpoint: str = "_checkpoint",  # Readers pass over a name with an underscore.
) -> FolderOutput:
    name = given.get("format") or "parquet"
    name = name if "." in name else name.lower()  # With dots it names a class.
    kind = _DeltaOutput if name == "delta" else _SparkOutput
    location = located(folder)
    checkpoint = located(checkpoint or f"{location.rstrip('/')}/{default_checkpoint}")
    return kind(location, checkpoint, name, given)


def read_folder(spark: SparkSession, folder: Folder) -> DataFrame:
    """The committed rows of a folder of Parquet or of a Delta table, with the columns of all."""
    location, reader = located(folder), spark.read.option("mergeSchema", True)
    if not ((place := reach(location)) and listing(place, _DELTA_LOG)):
        return reader.parquet(location)
    from rowq.spark.delta_sink import DeltaFolder

    paths = [f"{location.rstrip('/')}/{path}" for path in DeltaFolder(location).current_files()]
    return reader.option("basePath", location).parquet(*paths or [location])


def _partition_columns(schema: StructType, wanted: list[str]) -> list[str]:
    """As the schema spells them, since Spark ignores case."""
    spelt = {name.lower(): name for name in schema.names}
    for name in wanted:
        if name.lower() not in spelt:
            raise InvalidInput(
                f"--partition-by names {brief(name)}, but the columns are {', '.join(schema.names)}"
                ". Make the column with --schema or --query."
            )
        if name.startswith(("_", ".")):
            raise InvalidInput(f"Readers pass over a folder named like {brief(name)}. Rename it.")
    names = list(dict.fromkeys(spelt[name.lower()] for name in wanted))
    if len(names) == len(spelt):
        raise InvalidInput("--partition-by must leave at least one column for the files.")
    return names


def _option_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
