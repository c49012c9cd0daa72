"""A folder as the destination of `run` or `export`."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from pyspark.sql import Column, DataFrame, SparkSession, functions as F
from pyspark.sql.streaming.readwriter import DataStreamWriter
from pyspark.sql.types import StringType, StructType

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.spark.file_sink import LOG, SparkFiles
from rowq.spark.locations import Folder, listing, located, reach

if TYPE_CHECKING:
    from rowq.spark.delta.frames import FrameWriter

MESSAGE_ID = "_message_id"  # The column that orders a merge's changes, after any sequence.

_DELTA_LOG = "_delta_log"
_GUESSES_TYPES = "spark.sql.sources.partitionColumnTypeInference.enabled"
_KEEPS_NOTHING = ("console", "memory", "noop", "rowq")
_FOR_DELTA = ("merge_key", "sequence_by", "delete_when", "replace_where")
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
    merge_key: str | Sequence[str] | None  # A Delta table keeps one row for each value of these.
    sequence_by: str | Sequence[str] | None  # Which change is the latest; by default the last sent.
    delete_when: str | None  # SQL that is true of a change which deletes its key.
    replace_where: str | None  # SQL for the rows that a backfill replaces.


class FolderOutput(ABC):
    """The steps are `check`, `writer`, and `tidy` once the query has made progress."""

    def __init__(self, folder: str, checkpoint: str, format_: str, given: FolderOptions) -> None:
        self.folder, self.checkpoint, self.format = folder, checkpoint, format_
        self._partition_by = _names(given.get("partition_by"))
        self._options = options = _texts(given.get("options"))
        if format_ != "delta" and (asked := [name for name in _FOR_DELTA if given.get(name)]):
            raise InvalidInput(f"--{asked[0].replace('_', '-')} needs --format delta.")
        if format_ in _KEEPS_NOTHING:
            raise InvalidInput(
                f"The format {format_} writes no folder. To look at messages use --dry-run, and "
                "to send them on, --to queue:NAME."
            )
        for name in options:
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
        """Refuse, before a message is taken, rows that would spoil the folder."""
        self._partition_by = _partition_columns(schema, self._partition_by)
        other_log, holds = (LOG, "plain files") if self.format == "delta" else (_DELTA_LOG, "Delta")
        if listing(self._place, other_log):
            raise InvalidInput(
                f"{self.folder} holds {holds}, and the format is {self.format}. "
                "Keep --format as it was, or choose a new folder."
            )

    def stored_columns(self, schema: StructType) -> StructType | None:
        """The columns that the folder's latest file has, where its format tells."""
        return None

    def would_skip_batches(self) -> bool:
        return False

    @abstractmethod
    def writer(self, spark: SparkSession, rows: DataFrame) -> DataStreamWriter: ...

    def tidy(self) -> None:  # noqa: B027 - Delta's writer does it after each commit.
        """Remove what killed runs have left in the folder."""


class _SparkOutput(FolderOutput):
    _existing: SparkFiles | None = None
    _has_warned = False

    def check(self, schema: StructType) -> None:
        super().check(schema)
        self._existing = SparkFiles(self._place, reach(self.checkpoint))
        self._existing.check_layout(self.format, self._partition_by)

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
        defaults = _PLAIN_CSV if self.format == "csv" else {}
        writer = rows.writeStream.format(self.format).options(**defaults).options(**self._options)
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


class DeltaOutput(FolderOutput):
    def __init__(self, folder: str, checkpoint: str, format_: str, given: FolderOptions) -> None:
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

    def writer(self, spark: SparkSession, rows: DataFrame) -> DataStreamWriter:
        writer = rows.writeStream.foreachBatch(self.frames)
        # An aggregate gives each group that has changed, to be merged over its last value.
        writer = writer.outputMode("update" if self.merges else "append")
        return writer.options(checkpointLocation=self.checkpoint)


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


def folder_output(
    folder: Folder,
    checkpoint: Folder | None,
    given: FolderOptions,
    default_checkpoint: str = "_checkpoint",  # Readers pass over a name with an underscore.
) -> FolderOutput:
    name = given.get("format") or "parquet"
    name = name if "." in name else name.lower()  # With dots it names a class.
    kind = DeltaOutput if name == "delta" else _SparkOutput
    location = located(folder)
    checkpoint = located(checkpoint or f"{location.rstrip('/')}/{default_checkpoint}")
    return kind(location, checkpoint, name, given)


def read_folder(spark: SparkSession, folder: Folder) -> DataFrame:
    """The committed rows of a folder of Parquet or of a Delta table, with the columns of all."""
    location = located(folder)
    if (place := reach(location)) and listing(place, _DELTA_LOG):
        from rowq.spark.delta.frames import read_table
        from rowq.spark.delta.table import Snapshot

        return read_table(spark, Snapshot(location))
    usual = spark.conf.get(_GUESSES_TYPES)
    spark.conf.set(_GUESSES_TYPES, False)  # Or the folder queue=007 would be read as 7.
    try:
        rows = spark.read.option("mergeSchema", True).parquet(location)
        rows.schema  # noqa: B018 - Spark Connect reads the folder only now.
    finally:
        spark.conf.set(_GUESSES_TYPES, str(usual))
    return rows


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


def _partition_columns(schema: StructType, wanted: list[str]) -> list[str]:
    names = spelt(schema, wanted, "--partition-by")
    for name in names:
        if name.startswith(("_", ".")):
            raise InvalidInput(f"Readers pass over a folder named like {brief(name)}. Rename it.")
    if len(names) == len(schema):
        raise InvalidInput("--partition-by must leave at least one column for the files.")
    return names


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _texts(options: Mapping[str, object] | None) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in (options or {}).items()
    }
