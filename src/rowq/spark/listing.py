"""Which files a path stands for, in which order, and what their folders say about their rows.

It is the same for every format, and no name is a pattern. A folder that has a log, as a Delta table
and the output of a Spark stream do, also holds files that are no part of it, so the log decides.
"""

import contextlib
import functools
import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, cast
from urllib.parse import unquote

import psutil
import pyarrow as pa
from pyarrow import fs

from rowq.model.errors import InvalidInput
from rowq.spark.file_sink import committed_files
from rowq.spark.locations import DELTA_LOG, SPARK_LOG, Place, located, outside_hadoop

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Hidden files, Spark's markers, Excel's locks, and what copying programs have not yet renamed.
_NOT_DATA = re.compile(
    r"\..*|_[^=]*|~\$.*|.*\.(?:tmp|part|partial|filepart|crdownload|_COPYING_)", re.I | re.S
)


@dataclass(frozen=True)
class File:
    path: str
    size: int
    stamp: str  # It changes whenever the file is written to.
    # The fields that each record gets if it lacks them, such as a folder's country=DE.
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)
    delta_table: str | None = field(default=None, compare=False)
    kept_rows: pa.BooleanArray | None = field(default=None, compare=False)  # As a DataFile's.

    @property
    def real_path(self) -> str:
        return _real(self.path)

    def open(self) -> IO[bytes]:
        with _reading(self.path):
            system, inner = _place(self.path)
            return io.BufferedReader(system.open_input_file(inner))

    def has_changed(self) -> bool:
        if self.delta_table is not None:
            return False
        with _reading(self.path):
            system, inner = _place(self.path)
            return _stamp(self.path, system.get_file_info(inner)) != self.stamp


def find(path: str) -> tuple[str, fs.FileInfo]:
    """The path in full, and what is there."""
    root = outside_hadoop(located(path)).rstrip("/")
    with _reading(path):
        system, inner = _place(root)
        if (info := system.get_file_info(inner)).type == fs.FileType.NotFound:
            raise InvalidInput(f"There is no file to load at {path!r}.")
    return root, info


def list_files(path: str) -> list[File]:
    """A file, or those in a folder and below it. Numbers in names are ordered as numbers."""
    root, info = find(path)
    with _reading(path):
        if info.is_file:
            return [File(root, info.size, _stamp(root, info))]
        _refuse_part_of_table(root)
        found: dict[str, File] = {}
        for file in _walk(*_place(root), root, {}, None):
            found.setdefault(file.real_path, file)  # A link to another of the files adds nothing.
        return list(found.values())


def open_for_writing() -> set[str]:
    """The real paths that this machine's processes are writing, as far as the system tells us."""
    return {
        one.path
        for process in psutil.process_iter(["open_files"])
        for one in process.info["open_files"] or ()
        if getattr(one, "mode", "w") != "r"
    }


def _walk(
    system: fs.FileSystem,
    inner: str,
    folder: str,
    columns: dict[str, Any],
    committed: set[str] | None,
) -> Iterator[File]:
    found = system.get_file_info(fs.FileSelector(inner, allow_not_found=True))
    entries = {one.base_name: one for one in found}
    if DELTA_LOG in entries:
        yield from _delta_files(folder, columns)
        return
    if SPARK_LOG in entries:
        committed = committed_files((system, inner))
    for name in sorted(entries, key=_natural):
        info, path = entries[name], f"{folder}/{name}"
        if _NOT_DATA.fullmatch(name):
            continue
        if info.type == fs.FileType.Directory:
            yield from _walk(system, info.path, path, columns | _partition(name), committed)
        elif info.is_file and (committed is None or name in committed):
            yield File(path, info.size, _stamp(path, info), columns)


def _natural(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _partition(name: str) -> dict[str, str | None]:
    column, equals, value = map(unquote, name.partition("="))
    return {column: None if value == _NULL_PARTITION else value} if column and equals else {}


def _refuse_part_of_table(folder: str) -> None:
    while _partition(folder.rpartition("/")[2]):
        folder = folder.rpartition("/")[0]
        system, inner = _place(folder)
        if system.get_file_info(f"{inner}/{DELTA_LOG}").type == fs.FileType.Directory:
            raise InvalidInput(
                f"This is a partition of the Delta table {folder!r}, and may hold deleted rows. "
                "Load the table."
            )


def _delta_files(folder: str, columns: dict[str, Any]) -> Iterator[File]:
    from rowq.spark.delta.table import DeltaError, Snapshot  # It needs the delta extra.

    try:
        files = (table := Snapshot(folder)).readable_files()
    except DeltaError as error:
        raise InvalidInput(f"Cannot read the Delta table {folder!r}: {error}") from None
    columns = columns | dict.fromkeys(table.schema.names)  # Older files lack the later columns.
    for file in files:
        path = outside_hadoop(file.path) if ":/" in file.path else f"{folder}/{file.path}"
        fields = {**columns, **file.partition}
        yield File(path, file.size, str(file.size), fields, _real(folder), file.kept_rows)


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InvalidInput(f"Cannot read {path!r}: {error}") from None


def _stamp(path: str, info: fs.FileInfo) -> str:
    changed_at = 0
    if os.path.isabs(path):  # Unlike the time of modification, no copying program can set this.
        with contextlib.suppress(FileNotFoundError):
            changed_at = os.stat(path).st_ctime_ns
    return f"{info.size} {info.mtime_ns} {changed_at}"


def _real(path: str) -> str:
    return os.path.realpath(path) if os.path.isabs(path) else path


def _place(path: str) -> Place:
    if os.path.isabs(path):
        return fs.LocalFileSystem(), path
    # What follows the bucket or host is a name as it stands, which a URI's parser would decode.
    _, host, name = re.split(r"^([^:]*:(?://[^/]*)?)/?", path)
    system, inner = _file_system(f"{host}/")
    return system, f"{inner.rstrip('/')}/{name}".rstrip("/")


@functools.cache
def _file_system(uri: str) -> Place:
    return cast(Place, fs.FileSystem.from_uri(uri))
