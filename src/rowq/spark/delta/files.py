"""A Delta table's Parquet files, as tasks read and write them."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.spark.locations import Place, reach

Rows: TypeAlias = pa.Table | pa.RecordBatch

_HELD_BYTES = 64 * 1024 * 1024  # A task writes its files whenever it holds this much.
_TASK_BYTES = 16 * 1024 * 1024
_ROW_GROUP = 131_072
_LONGEST_FOLDER = 200


class DataFile(NamedTuple):
    table: str  # The table's location.
    path: str  # Within the table's folder.
    size: int
    rows: int | None
    partition: Mapping[str, Any]
    ranges: Mapping[str, tuple[int, int]]  # The least and greatest of each whole-number column.
    # False for each row that a deletion vector hides. It may end at the last of those.
    kept_rows: pa.BooleanArray | None = None

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        files, root = place_of(self.table)
        kept, start = self.kept_rows, 0
        with files.open_input_file(f"{root}/{self.path}") as source:
            parquet = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
            stored = set(parquet.schema_arrow.names) - self.partition.keys()
            names = [name for name in schema.names if name in stored]
            for batch in parquet.iter_batches(columns=names, use_threads=False):
                rows = conformed(batch, schema, self.partition)
                if kept is not None:
                    mask = kept[start : start + len(batch)].to_pylist()
                    rows = rows.filter(mask + [True] * (len(batch) - len(mask)))
                start += len(batch)
                yield rows


def place_of(location: str) -> Place:
    if (place := reach(location)) is None:
        raise InvalidInput(
            f"The format delta cannot open {brief(location)}. It writes to a path that every "
            "machine sees, or to an object store that both PyArrow and deltalake can open."
        )
    return place


def conformed(rows: Rows, schema: pa.Schema, constants: Mapping[str, Any]) -> pa.Table:
    """The rows with exactly these columns. One that they lack is a constant, or else null."""
    present = set(rows.schema.names)
    columns = [
        rows[field.name].cast(field.type)
        if field.name in present
        else pa.repeat(pa.scalar(constants.get(field.name), field.type), len(rows))
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def read_all(files: Iterable[DataFile], schema: pa.Schema) -> Iterator[pa.Table]:
    for file in files:
        yield from file.read(schema)


def in_tasks(files: Iterable[DataFile]) -> list[list[DataFile]]:
    """Small files share a task, and those of one partition stay together."""
    tasks: list[list[DataFile]] = []
    size = 0
    for file in sorted(files, key=lambda file: str(file.partition)):
        if not tasks or size + file.size > _TASK_BYTES:
            tasks.append([])
            size = 0
        tasks[-1].append(file)
        size += file.size
    return tasks


def partition_text(value: object) -> str | None:
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class FileWriter:
    table: str
    prefix: str  # Of each file's name.
    schema: pa.Schema
    partition_by: Sequence[str] = ()
    compression: str = "snappy"
    rows_per_file: int = 0  # 0 is no limit.

    def write(self, batches: Iterable[Rows]) -> list[DataFile]:
        written: list[DataFile] = []
        held: list[pa.Table] = []
        size = 0
        for batch in filter(len, batches):
            held.append(conformed(batch, self.schema, {}))
            size += held[-1].nbytes
            if size >= _HELD_BYTES:
                written += self._write_held(pa.concat_tables(held))
                held, size = [], 0
        return [*written, *self._write_held(pa.concat_tables(held))] if held else written

    def _write_held(self, rows: pa.Table) -> Iterator[DataFile]:
        for partition, part in self._partitions(rows):
            step = self.rows_per_file or len(part)
            for start in range(0, len(part), step):
                yield self._write_file(part.slice(start, step), partition)

    def _partitions(self, rows: pa.Table) -> Iterator[tuple[dict[str, Any], pa.Table]]:
        if not (names := list(self.partition_by)):
            yield {}, rows
            return
        # Readers would pass over a partition column that starts with an underscore, so none does.
        numbered = rows.select(names).append_column("_row", pa.arange(0, len(rows)))
        groups = numbered.group_by(names, use_threads=False).aggregate([("_row", "list")])
        for partition, at in zip(
            groups.select(names).to_pylist(), groups["_row_list"], strict=True
        ):
            yield partition, rows.drop_columns(names).take(at.values)

    def _write_file(self, rows: pa.Table, partition: dict[str, Any]) -> DataFile:
        files, root = place_of(self.table)
        folder = "".join(_folder(name, value) + "/" for name, value in partition.items())
        path = f"{folder}{self.prefix}{uuid.uuid4().hex}-0.parquet"
        if files.type_name == "local":
            files.create_dir(f"{root}/{folder}")
        with files.open_output_stream(f"{root}/{path}") as sink:
            pq.write_table(rows, sink, _ROW_GROUP, compression=self.compression)
            size = sink.tell()
        ranges = {
            field.name: tuple(pc.min_max(column).as_py().values())
            for field, column in zip(rows.schema, rows.columns, strict=True)
            if pa.types.is_integer(field.type) and not column.null_count
        }
        return DataFile(self.table, path, size, len(rows), partition, ranges)


def _folder(name: str, value: object) -> str:
    """Delta's readers take a partition's value from the log, so a long one can be shortened."""
    if value == "":
        raise InvalidInput(
            f"The partition column {brief(name)} holds empty text, which Delta would read as null. "
            "If that is meant, say so with nullif(column, '')."
        )
    text = "__HIVE_DEFAULT_PARTITION__" if value is None else str(partition_text(value))
    folder = f"{quote(name, safe='')}={quote(text, safe='')}"
    if len(folder) <= _LONGEST_FOLDER:
        return folder
    return f"{quote(name[:12], safe='')}={hashlib.sha256(text.encode()).hexdigest()[:32]}"
