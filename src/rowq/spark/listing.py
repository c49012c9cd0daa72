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
from importlib.util import find_spec
from typing import IO, Any
from urllib.parse import unquote

import psutil
import pyarrow as pa
from pyarrow import fs

from rowq.model.errors import InvalidInput, missing_extra
from rowq.spark import file_sink
from rowq.spark.locations import Place, located, outside_hadoop
from rowq.spark.parquet import json_values

_DELTA_LOG = "_delta_log"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Hidden files, Spark's markers, Excel's locks, and what copying programs have not yet renamed.
_NOT_DATA = re.compile(
    r"\..*|_[^=]*|~\$.*|.*\.(?:tmp|part|partial|filepart|crdownload|_COPYING_)", re.I | re.S
)


@dataclass(frozen=True)
class File:
    path: str
    size: int
    stamp: str
    """It changes whenever the file is written to."""
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The fields that each record gets if it lacks them, such as a folder's country=DE."""
    delta_table: str | None = field(default=None, compare=False)
    kept_rows: pa.BooleanArray | None = field(default=None, compare=False)
    """False for each row that a Delta table has deleted without rewriting the file."""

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
    if _DELTA_LOG in entries:
        yield from _delta_files(folder, columns)
        return
    if file_sink.LOG in entries:
        committed = file_sink.committed_files((system, inner))
        if committed is None:
            raise InvalidInput(f"{folder!r} is a stream's output, and its log is not whole.")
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
        if system.get_file_info(f"{inner}/{_DELTA_LOG}").type == fs.FileType.Directory:
            raise InvalidInput(
                f"This is a partition of the Delta table {folder!r}, and may hold deleted rows. "
                "Load the table."
            )


def _delta_files(folder: str, columns: dict[str, Any]) -> Iterator[File]:
    """In the order in which they were written."""
    if not find_spec("deltalake"):
        raise missing_extra("delta", "Loading a Delta table")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        table = DeltaTable(folder)
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InvalidInput(
                f"The Delta table {folder!r} uses column mapping, so its files do not name their "
                "columns. Read it with Spark's Delta, and write it to the rowq data source."
            )
        actions = pa.table(table.get_add_actions())
        actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        masks = {}
        if "deletion_vector" in actions.schema.names:
            root = unquote(table.table_uri).rstrip("/") + "/"
            for uri, mask in zip(*pa.table(table.deletion_vectors()).columns, strict=True):
                masks[unquote(uri.as_py()).removeprefix(root)] = pa.concat_arrays([mask.values])
    except DeltaError as error:
        raise InvalidInput(f"Cannot read the Delta table {folder!r}: {error}") from None
    # A column that was added later is null in the older files.
    columns = columns | dict.fromkeys(one.name for one in table.schema().fields)
    wanted = {"path", "size_bytes", "partition", "deletion_vector"} & set(actions.schema.names)
    values = {name: json_values(actions[name].combine_chunks(), name) for name in wanted}
    for row in zip(*values.values(), strict=True):
        action = dict(zip(values, row, strict=True))
        name = unquote(action["path"])
        yield File(
            path=outside_hadoop(name) if ":/" in name else f"{folder}/{name}",
            size=action["size_bytes"],
            stamp=str(action["size_bytes"]),
            columns=columns | (action.get("partition") or {}),
            delta_table=_real(folder),
            kept_rows=masks[name] if action.get("deletion_vector") else None,
        )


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
    system, inner = fs.FileSystem.from_uri(uri)
    return system, inner
