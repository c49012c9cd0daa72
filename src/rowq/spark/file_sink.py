"""A folder that Spark's file sink writes, kept right for readers other than Spark.

Tasks write their files straight into the folder, and a batch is committed by listing them in the
log `_spark_metadata`. Spark reads only the listed files. Other readers take every file, so what a
killed run left behind breaks them or doubles their rows. Such files are moved aside.

An unlisted file may also belong to a batch that is being written right now. So a file is moved only
if it is older than the log's latest entry, or if it was there before this query began and the query
has since shown, by making progress, that no earlier one can commit any more. A folder in which
that cannot be done is refused.
"""

import json
import logging
import re
import time
from collections.abc import Container
from contextlib import suppress
from urllib.parse import unquote

import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.streaming.readwriter import DataStreamWriter
from pyspark.sql.types import StructType

from rowq.model.errors import InvalidInput
from rowq.spark.locations import (
    SPARK_LOG,
    Folder,
    Place,
    check_jar,
    check_partitions,
    exists,
    listing,
    located,
    log_entries,
    partition_files,
    reach,
)
from rowq.spark.outputs import DeltaOutput, FolderOptions, FolderOutput, column_types

_ASIDE = "_uncommitted"
_SECONDS_FOR_A_MOUNT = 70  # By default NFS may remember for a minute that a name was missing.
_DATA_FILE = re.compile(r"part-\d+-[0-9a-f-]{36}[.-]c\d+.*")
_FORMATS = {name: name for name in ("parquet", "orc", "avro", "json", "csv", "xml")}
_FORMATS["txt"] = "text"
_SPARKS_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
# By itself Spark writes no header, trims cells, and escapes a quote in a way that few others read.
_PLAIN_CSV = {
    "header": "true",
    "escape": '"',
    "ignoreLeadingWhiteSpace": "false",
    "ignoreTrailingWhiteSpace": "false",
}

logger = logging.getLogger("rowq.spark")


class FileSink(FolderOutput):
    _unlisted_at_start: Container[str] = ()

    def check_reach(self, spark: SparkSession) -> None:
        check_jar(spark, self.folder, "folder")
        super().check_reach(spark)

    def check(self, schema: StructType) -> None:
        """Refuse to add files that could not be read together with those that are there."""
        super().check(schema)
        listed, unlisted = self._data_files()
        self._check_start(unlisted)
        self._unlisted_at_start = {one.path for one in unlisted}
        before = self.recorded_columns()
        if latest := max(listed, key=lambda one: one.mtime_ns, default=None):
            self._check_layout(latest)
            before |= column_types(self._stored_schema(latest, schema))
        self._check_columns(before)
        self._columns = before | self._columns

    def _check_start(self, unlisted: list[fs.FileInfo]) -> None:
        """The log must come to list all of the folder's rows."""
        checkpoint, has_log = reach(self.checkpoint), bool(log_entries(self._place, SPARK_LOG))
        if checkpoint is None:
            return
        if not has_log and log_entries(checkpoint, "commits"):
            raise InvalidInput(
                f"The checkpoint has written to another folder than {self.folder}, and Spark "
                "cannot begin a folder halfway. Keep --to as it was, or release the stream and "
                "give it a new checkpoint too."
            )
        made = (one.mtime_ns for one in listing(checkpoint) if one.base_name == "metadata")
        began_at = next(made, 0)  # Or it is new, or on a machine of Spark's.
        for one in () if began_at or has_log else partition_files(self._place):
            if not one.base_name.startswith(("_", ".")):
                raise InvalidInput(
                    f"{self.folder} holds {one.base_name}. Once a stream writes there, Spark "
                    "would read only the stream's files. Choose an empty folder."
                )
        if older := [one.path for one in unlisted if one.mtime_ns < began_at]:
            raise InvalidInput(
                f"{older[0]} is older than the checkpoint, and no batch has committed it. Spark "
                "passes over such a file, but other readers would count its rows, perhaps twice. "
                f"There are {len(older):,}: move them out of {self.folder}, and run this again."
            )

    def _check_layout(self, latest: fs.FileInfo) -> None:
        *folders, name = latest.path.removeprefix(f"{self._place[1]}/").split("/")
        was = next((_FORMATS[end] for end in name.split(".") if end in _FORMATS), self.format)
        if was != self.format and self.format in _FORMATS.values():
            raise InvalidInput(
                f"{self.folder} holds {was} files. Pass --format {was}, or choose a new folder."
            )
        existing = [unquote(one.split("=")[0]) for one in folders]
        check_partitions(self.folder, existing, self._partition_by)

    def _stored_schema(self, file: fs.FileInfo, schema: StructType) -> StructType:
        """The columns that a file has. Only Parquet tells."""
        if file.extension != "parquet":
            return StructType()
        stored = pq.read_metadata(file.path, filesystem=self._place[0]).metadata or {}
        if _SPARKS_SCHEMA not in stored:
            return StructType()
        fields = StructType.fromJson(json.loads(stored[_SPARKS_SCHEMA])).fields
        for place, field in enumerate(schema.fields):
            if field.name in self._partition_by:  # Files do not hold these.
                fields.insert(place, field)
        return StructType(fields)

    def _check_columns(self, before: dict[str, str]) -> None:
        advice = "Keep the columns as they were, or go on in a new folder."
        if self.format == "csv" and before and list(before) != list(self._columns):
            raise InvalidInput(
                f"{self.folder} has the columns {', '.join(before)}, and readers of CSV go by "
                f"their position. {advice}"
            )
        stored = {name.lower(): (name, kind.partition("<")[0]) for name, kind in before.items()}
        for column in () if self.format in ("csv", "json") else self._columns.items():
            if (was := stored.get(column[0].lower(), column)) != column:
                raise InvalidInput(
                    f"{self.folder} has the column {' '.join(was)}, and this run would write "
                    f"{' '.join(column)}. No reader could take both. {advice}"
                )

    def is_ahead_of_checkpoint(self) -> bool:
        """Then Spark would take the next batches for repeats, and skip them."""
        if (checkpoint := reach(self.checkpoint)) is None:
            return False
        begun = log_entries(checkpoint, "offsets")
        return max(log_entries(self._place, SPARK_LOG), default=-1) > max(begun, default=-1)

    def _writer(self, rows: DataFrame) -> DataStreamWriter:
        defaults = _PLAIN_CSV if self.format == "csv" else {}
        writer = rows.writeStream.format(self.format).options(**defaults).options(**self._options)
        writer = writer.options(path=self.folder)
        return writer.partitionBy(*self._partition_by) if self._partition_by else writer

    def start(self, rows: DataFrame, once: bool, interval: float | None) -> StreamingQuery:
        query = super().start(rows, once, interval)
        if self.format not in _FORMATS.values() or self._sees_log():
            return query
        query.stop()
        deadline = time.monotonic() + _SECONDS_FOR_A_MOUNT
        while not self._sees_log():
            if time.monotonic() >= deadline:
                raise InvalidInput(
                    f"This machine does not see the {self.folder} that Spark writes to, so a "
                    "killed run's files would stay there, and other readers would count their rows "
                    "twice. Name it so that every machine finds it: on a shared mount, or as "
                    "hdfs://… or s3a://…."
                )
            time.sleep(0.25)
        return super().start(rows, once, interval)

    def _sees_log(self) -> bool:
        """Spark makes it as a query starts, before the first batch."""
        return exists(self._place, SPARK_LOG)

    def tidy(self) -> None:
        if not (entries := log_entries(self._place, SPARK_LOG)):
            return
        logged_at, (files, path) = entries[max(entries)].mtime_ns, self._place
        strays = [
            one
            for one in self._data_files()[1]
            if one.mtime_ns < logged_at or one.path in self._unlisted_at_start
        ]
        for stray in strays:
            files.create_dir(f"{path}/{_ASIDE}")
            # The new ending hides it from a pattern such as **/*.parquet.
            files.move(stray.path, f"{path}/{_ASIDE}/{stray.base_name}.uncommitted")
            with suppress(FileNotFoundError):  # Hadoop's checksum of a local file.
                files.delete_file(f"{stray.path.rpartition('/')[0]}/.{stray.base_name}.crc")
        if strays:
            logger.warning(
                "Moved %d uncommitted files, as a killed run leaves them, to %s/%s. The stream has "
                "written their rows again, so that folder can be deleted.",
                *(len(strays), self.folder, _ASIDE),
            )

    def _data_files(self) -> tuple[list[fs.FileInfo], list[fs.FileInfo]]:
        """Those that the log lists, and the others."""
        found = [one for one in partition_files(self._place) if _DATA_FILE.fullmatch(one.base_name)]
        committed = committed_files(self._place)
        unlisted = [one for one in found if one.base_name not in committed]
        return [one for one in found if one.base_name in committed], unlisted


def folder_output(
    folder: Folder,
    checkpoint: Folder | None,
    given: FolderOptions,
    default_checkpoint: str = "_checkpoint",  # Readers pass over a name with an underscore.
) -> FolderOutput:
    name = given.get("format") or "parquet"
    name = name if "." in name else name.lower()  # With dots it names a class.
    kind = DeltaOutput if name == "delta" else FileSink
    location = located(folder)
    return kind(location, checkpoint or f"{location.rstrip('/')}/{default_checkpoint}", name, given)


def committed_files(place: Place) -> set[str]:
    """The listed files, by name: each is unique, and the folder may have been moved."""
    entries, names = log_entries(place, SPARK_LOG), set()
    # A compact entry repeats all that came before it.
    first = max((n for n, one in entries.items() if one.extension == "compact"), default=0)
    for number in range(first, max(entries, default=-1) + 1):
        lines = []
        if number in entries:
            with place[0].open_input_stream(entries[number].path) as entry:
                lines = entry.read().splitlines()
        if lines[:1] != [b"v1"]:
            raise InvalidInput(
                f"Spark's log in {place[1]}/{SPARK_LOG} is not whole: batch {number} is missing or "
                "unreadable. So committed files cannot be told from those of a killed run, whose "
                "rows would count twice. Restore the log, or go on in a new folder."
            )
        names |= {unquote(json.loads(line)["path"].rpartition("/")[2]) for line in lines[1:]}
    return names
