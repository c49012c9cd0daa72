"""Users' files as a DataFrame of messages. Text is read by rowq.files, one task to a file."""

import os
import pickle
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import pyarrow as pa
import pyarrow.fs
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from rowq.files import ReadOptions, Record, read_records
from rowq.files.fields import text_at
from rowq.files.source import Source
from rowq.model.errors import InvalidInput
from rowq.model.filters import Path
from rowq.model.limits import check_key
from rowq.model.payload import encode_json
from rowq.spark.readers import split

_BATCH_ROWS, _BATCH_CHARS = 10_000, 8 * 1024 * 1024


class Listing(NamedTuple):
    root: str
    files: list[str]
    is_parquet: bool


class _Reading(NamedTuple):
    files: list[str]
    options: ReadOptions
    key_field: Path | None
    partitions: int


def list_files(path: str) -> Listing:
    """A file, or by name those in a folder and below it, but for hidden ones as Spark has it."""
    root = path if "://" in path else os.path.abspath(path)
    try:
        system, inner = _resolve(root)
        infos = [system.get_file_info(inner)]
        if infos[0].type == pyarrow.fs.FileType.Directory:
            infos = system.get_file_info(pyarrow.fs.FileSelector(inner, recursive=True))
        found = sorted(info.path[len(inner) :] for info in infos if info.is_file)
        found = [name for name in found if "/." not in name and "/_" not in name]
        if not found:
            raise InvalidInput(f"There is no file to load at {path!r}.")
        with system.open_input_file(inner + found[0]) as first:
            is_parquet = first.read(5) == b"PAR1\x15" or found[0].lower().endswith(".parquet")
    except (OSError, pa.ArrowException) as error:
        raise InvalidInput(f"Cannot read {path!r}: {error}") from None
    return Listing(root, [root.rstrip("/") + name for name in found], is_parquet)


def read_text_files(
    spark: SparkSession,
    files: list[str],
    options: ReadOptions,
    key_field: Path | None,
    partitions: int,
) -> DataFrame:
    """The columns `payload` and `key`."""
    spark.dataSource.register(_Files)
    reading = b64encode(pickle.dumps(_Reading(files, options, key_field, partitions))).decode()
    return spark.read.format(_Files.name()).option("reading", reading).load()


class _Files(DataSource):
    @classmethod
    def name(cls) -> str:
        return "rowq_files"

    def schema(self) -> str:
        return "payload STRING, key STRING"

    def reader(self, schema: StructType) -> DataSourceReader:
        return _Reader(pickle.loads(b64decode(self.options["reading"])))


class _Reader(DataSourceReader):
    def __init__(self, reading: _Reading) -> None:
        self._reading = reading

    def partitions(self) -> list[InputPartition]:
        parts = split(self._reading.files, self._reading.partitions)
        return [InputPartition(part) for part in parts]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        payloads: list[str] = []
        keys: list[str | None] = []
        size = 0
        for file in partition.value:
            for payload, key in self._messages(file):
                payloads.append(payload)
                keys.append(key)
                size += len(payload)
                if len(payloads) == _BATCH_ROWS or size > _BATCH_CHARS:
                    yield _batch(payloads, keys)
                    payloads, keys, size = [], [], 0
        yield _batch(payloads, keys)

    def _messages(self, file: str) -> Iterator[tuple[str, str | None]]:
        with ExitStack() as stack:
            source: Source = file
            if "://" in file:
                system, inner = _resolve(file)
                source = stack.enter_context(system.open_input_stream(inner, compression=None))
            try:
                for record in read_records(source, self._reading.options):
                    yield _message(record, self._reading.key_field)
            except InvalidInput as error:
                raise type(error)(f"{file!r}: {error} Nothing was sent.") from None


def _message(record: Record, key_field: Path | None) -> tuple[str, str | None]:
    try:
        key = key_field and check_key(text_at(record.payload, key_field, "--key-field"), "key")
        return encode_json(record.payload, "Payload"), key or None
    except InvalidInput as error:
        raise type(error)(f"Line {record.line}: {error}") from None


def _batch(payloads: list[str], keys: list[str | None]) -> pa.RecordBatch:
    columns = [pa.array(values, pa.string()) for values in (payloads, keys)]
    return pa.record_batch(columns, names=["payload", "key"])


def _resolve(path: str) -> tuple[pyarrow.fs.FileSystem, str]:
    if "://" not in path:
        return pyarrow.fs.LocalFileSystem(), path
    system, inner = pyarrow.fs.FileSystem.from_uri(path.replace("s3a://", "s3://", 1))
    return system, inner.rstrip("/")
