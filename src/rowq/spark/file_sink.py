"""A folder that Spark's file sink writes, kept right for readers other than Spark.

Tasks write their files straight into the folder, and a batch is committed by listing them in the
log `_spark_metadata`. Spark reads only the listed files. Other readers take every file, so what a
killed run left behind breaks them or doubles their rows. Such files are moved aside.

An unlisted file may also belong to a batch that is being written right now. So a file is moved only
if it is older than the log's latest entry, or if it was there before this query began and the query
has since shown, by making progress, that no earlier one can commit any more.
"""

import json
import logging
import re
from contextlib import suppress
from urllib.parse import unquote

import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql.types import StructType

from rowq.model.errors import InvalidInput
from rowq.spark.locations import Place, listing

LOG = "_spark_metadata"

_ASIDE = "_uncommitted"
_ENTRY = re.compile(r"(\d+)(\.compact)?")
_DATA_FILE = re.compile(r"part-\d+-[0-9a-f-]{36}[.-]c\d+.*")
_FORMATS = {name: name for name in ("parquet", "orc", "avro", "json", "csv", "xml")}
_FORMATS["txt"] = "text"
_SPARKS_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"

logger = logging.getLogger("rowq.spark")


class SparkFiles:
    def __init__(self, place: Place, checkpoint: Place | None) -> None:
        self._place, self._checkpoint = place, checkpoint
        self._files, self._path = place
        committed = committed_files(self._place) or set()
        found = self._data_files()
        self._unlisted_at_start = {one.path for one in found if one.base_name not in committed}
        listed = [one for one in found if one.base_name in committed]
        self._latest = max(listed, key=lambda one: one.mtime_ns, default=None)

    def check_layout(self, format_: str, partition_by: list[str]) -> None:
        """Refuse to add files that could not be read together with those that are there."""
        if self._checkpoint and not _entries(self._place, LOG):
            self._check_start(self._checkpoint)
        if self._latest is None:
            return
        *folders, name = self._latest.path.removeprefix(f"{self._path}/").split("/")
        was = next((_FORMATS[end] for end in name.split(".") if end in _FORMATS), format_)
        if was != format_ and format_ in _FORMATS.values():
            raise InvalidInput(
                f"{self._path} holds {was} files. Pass --format {was}, or choose a new folder."
            )
        check_partitions(self._path, [unquote(one.split("=")[0]) for one in folders], partition_by)

    def _check_start(self, checkpoint: Place) -> None:
        """The folder has no log yet, and its log must list all of its rows."""
        if _entries(checkpoint, "commits"):
            raise InvalidInput(
                f"The checkpoint has written to another folder than {self._path}, and Spark cannot "
                "begin a folder halfway. Keep --to as it was, or release the stream and give it a "
                "new checkpoint too."
            )
        for one in () if self._checkpoint_made_at() else partition_files(self._place):
            if not one.base_name.startswith(("_", ".")):
                raise InvalidInput(
                    f"{self._path} holds {one.base_name}. Once a stream writes there, Spark would "
                    "read only the stream's files. Choose an empty folder."
                )

    def is_ahead_of_checkpoint(self) -> bool:
        """Then Spark would take the next batches for repeats, and skip them."""
        if self._checkpoint is None:
            return False
        begun = _entries(self._checkpoint, "offsets")
        return max(_entries(self._place, LOG), default=-1) > max(begun, default=-1)

    def stored_schema(self) -> StructType | None:
        """That of the latest Parquet file, which leaves out the partition columns."""
        if self._latest is None or self._latest.extension != "parquet":
            return None
        stored = pq.read_metadata(self._latest.path, filesystem=self._files).metadata or {}
        text = stored.get(_SPARKS_SCHEMA)
        return None if text is None else StructType.fromJson(json.loads(text))

    def tidy(self) -> bool:
        """Call it once the query has made progress. False if the log is not whole, or not here."""
        entries, committed = _entries(self._place, LOG), committed_files(self._place)
        if not entries or committed is None:
            return False
        logged_at = entries[max(entries)].mtime_ns
        strays = [
            one
            for one in self._data_files()
            if one.base_name not in committed
            and (one.mtime_ns < logged_at or one.path in self._unlisted_at_start)
        ]
        # What is older than the checkpoint was put there by someone else, and stays.
        began_at = self._checkpoint_made_at()
        ours = [one for one in strays if one.mtime_ns >= began_at]
        for stray in ours:
            self._move_aside(stray)
        if ours:
            logger.warning(
                "Moved %d uncommitted files, as a killed run leaves them, to %s/%s. The stream has "
                "written their rows again, so that folder can be deleted.",
                *(len(ours), self._path, _ASIDE),
            )
        if len(strays) > len(ours):
            logger.warning(
                "%s holds %d files that are older than the checkpoint and that this stream has not "
                "committed. Spark does not read them, but other readers do.",
                *(self._path, len(strays) - len(ours)),
            )
        return True

    def _move_aside(self, stray: fs.FileInfo) -> None:
        self._files.create_dir(f"{self._path}/{_ASIDE}")
        # The new ending hides it from a pattern such as **/*.parquet.
        self._files.move(stray.path, f"{self._path}/{_ASIDE}/{stray.base_name}.uncommitted")
        with suppress(FileNotFoundError):  # Hadoop's checksum of a local file.
            self._files.delete_file(f"{stray.path.rpartition('/')[0]}/.{stray.base_name}.crc")

    def _checkpoint_made_at(self) -> int:
        found = [] if self._checkpoint is None else listing(self._checkpoint)
        return next((one.mtime_ns for one in found if one.base_name == "metadata"), 0)

    def _data_files(self) -> list[fs.FileInfo]:
        return [one for one in partition_files(self._place) if _DATA_FILE.fullmatch(one.base_name)]


def committed_files(place: Place) -> set[str] | None:
    """The listed files, by name: each is unique, and the folder may have been moved."""
    entries = _entries(place, LOG)
    if not entries:
        return set()
    # A compact entry repeats all that came before it.
    first = max((n for n, one in entries.items() if one.extension == "compact"), default=0)
    numbers = range(first, max(entries) + 1)
    if not entries.keys() >= set(numbers):
        return None
    names = set()
    for number in numbers:
        with place[0].open_input_stream(entries[number].path) as entry:
            version, *lines = entry.read().splitlines()
        if version != b"v1":
            return None
        names |= {unquote(json.loads(line)["path"].rpartition("/")[2]) for line in lines}
    return names


def partition_files(place: Place) -> list[fs.FileInfo]:
    """The files in a folder and its NAME=VALUE subfolders. Others may hold another table."""
    files, path = place
    found = []
    for one in files.get_file_info(fs.FileSelector(path, allow_not_found=True)):
        if one.is_file:
            found.append(one)
        elif "=" in one.base_name:
            found += partition_files((files, one.path))
    return found


def check_partitions(folder: str, existing: list[str], wanted: list[str]) -> None:
    if existing != wanted:
        state = f"is partitioned by {', '.join(existing)}" if existing else "is not partitioned"
        raise InvalidInput(f"{folder} {state}. Keep --partition-by so, or choose a new folder.")


def _entries(place: Place, log: str) -> dict[int, fs.FileInfo]:
    named = ((_ENTRY.fullmatch(one.base_name), one) for one in listing(place, log))
    return {int(name[1]): one for name, one in named if name}
