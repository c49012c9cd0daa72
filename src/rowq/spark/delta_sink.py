"""Delta tables through the `deltalake` package, and a streaming sink for them that needs no jar.

Each task writes Parquet files into the table's folder, where no reader of Delta sees them. The
driver then adds them to the table in one commit, which also records the query's id and the batch's
number. A batch that Spark runs again finds its number there, and is dropped.
"""

import json
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.transaction import AddAction as AddAction
from pyspark.sql import types
from pyspark.sql.datasource import DataSource, DataSourceStreamArrowWriter, WriterCommitMessage
from pyspark.sql.types import StructType

from rowq.model.errors import InvalidInput, missing_extra
from rowq.model.limits import MAX_ID, brief
from rowq.spark.file_sink import check_partitions, partition_files
from rowq.spark.locations import outside_hadoop, reach
from rowq.spark.options import Options
from rowq.spark.writers import Messages, current_micro_batch

if not find_spec("deltalake"):
    raise missing_extra("delta", "The format delta")


_OUR_FILE = re.compile(r"part-(?P<query>[0-9a-f-]{36})-(?P<batch>\d+)-[0-9a-f]{32}-\d+\.parquet")
_PARTITION_TYPES = types.StringType | types.IntegralType | types.DateType | types.BooleanType
# A table that asks for anything else needs more of a writer than plain Parquet files.
_PLAIN_FEATURES = {"appendOnly", "invariants", "timestampNtz", "changeDataFeed", "deletionVectors"}
_RULES = ("delta.constraints.", "delta.invariants", "delta.generationExpression", "delta.identity.")


def file_prefix(query: str, batch: int) -> str:
    return f"part-{query}-{batch}-"


class DeltaFolder:
    def __init__(self, location: str) -> None:
        if (place := reach(location)) is None:
            raise InvalidInput(
                f"The format delta cannot open {brief(location)}. It writes to a path that every "
                "machine sees, or to an object store that both PyArrow and deltalake can open."
            )
        self.place, self._uri = place, outside_hadoop(location)

    def _open(self) -> DeltaTable | None:
        return DeltaTable(self._uri) if DeltaTable.is_deltatable(self._uri) else None

    def check(self, schema: types.StructType, partition_by: list[str]) -> None:
        """Refuse rows that the table could not take. New and missing columns are allowed."""
        wanted = _fields(_delta_schema(schema))
        for name in partition_by:
            if not isinstance(kind := schema[name].dataType, _PARTITION_TYPES):
                raise InvalidInput(
                    f"A Delta table is partitioned by text, whole numbers, dates or booleans, and "
                    f"{brief(name)} is {kind.simpleString().upper()}. Cast it with --query."
                )
        if (table := self._open()) is None:
            return
        check_partitions(self._uri, table.metadata().partition_columns, partition_by)
        if _has_rules(table):
            raise InvalidInput(
                f"The Delta table {self._uri} has constraints, generated or mapped columns, or "
                "other features that rowq does not enforce. Write to a plain table."
            )
        stored = {name.lower(): field for name, field in _fields(table.schema()).items()}
        for name, field in wanted.items():
            was = stored.get(name.lower(), field)
            if (was["name"], was["type"]) != (name, field["type"]):
                raise InvalidInput(
                    f"The Delta table {self._uri} has the column {_shown(was)}, and this run would "
                    f"write {_shown(field)}. Keep the column as it is, or choose a new folder."
                )

    def commit(
        self,
        query: str,
        batch: int,
        files: Sequence[AddAction],
        schema: types.StructType,
        partition_by: list[str],
        properties: Mapping[str, str],
    ) -> None:
        """Add a micro-batch's files, unless the table has that batch already."""
        wanted = _delta_schema(schema)
        table = self._open() or DeltaTable.create(
            self._uri, wanted, "ignore", partition_by, configuration=properties
        )
        if (last := table.transaction_version(query)) is not None and last >= batch:
            for one in files:
                self._delete(one.path)
        elif files:
            known = _fields(table.schema())
            if added := [field for field in wanted.fields if field.name not in known]:
                table.alter.add_columns(added)
            # Delta fails the later of two concurrent commits under one transaction id.
            once = CommitProperties(app_transactions=[Transaction(query, batch)])
            table.create_write_transaction(
                list(files), "append", table.schema(), partition_by, commit_properties=once
            )

    def uncommitted(self) -> set[str]:
        """The files of batches that the table does not have: a killed run's, or a running one's."""
        root, table = self.place[1], self._open()
        last: dict[str, int | None] = {}
        found = set()
        for one in partition_files(self.place):
            if name := _OUR_FILE.fullmatch(one.base_name):
                query = name["query"]
                if query not in last:
                    last[query] = table.transaction_version(query) if table else None
                if (version := last[query]) is None or int(name["batch"]) > version:
                    found.add(one.path.removeprefix(f"{root}/"))
        return found

    def delete_replaced(self, paths: set[str]) -> None:
        """Delete those of the files whose batch has since been committed without them."""
        if paths and (table := self._open()):
            for path in paths - self.uncommitted() - set(_paths(table)):
                self._delete(path)

    def current_files(self) -> list[str]:
        """Relative to the table's folder."""
        table = self._open()
        return [] if table is None else _paths(table)

    def _delete(self, path: str) -> None:
        files, root = self.place
        with suppress(FileNotFoundError):
            files.delete_file(f"{root}/{path}")


def _paths(table: DeltaTable) -> list[str]:
    return [unquote(path) for path in pa.table(table.get_add_actions())["path"].to_pylist()]


def _delta_schema(schema: types.StructType) -> Schema:
    """Delta spells a schema as Spark does. Every field may be null, so later runs can omit it."""
    plain = schema.toNullable()
    for field in plain.fields:
        try:
            if re.search(r'"(void|variant)"(?!\s*:)', field.dataType.json()):
                raise ValueError
            Schema.from_json(types.StructType([field]).json())
        except ValueError:
            raise InvalidInput(
                f"The format delta cannot store {brief(field.name)}, which is "
                f"{field.dataType.simpleString().upper()}. Cast it with --query."
            ) from None
    return Schema.from_json(plain.json())


def _fields(schema: Schema) -> dict[str, dict[str, Any]]:
    return {field["name"]: field for field in json.loads(schema.to_json())["fields"]}


def _shown(field: dict[str, Any]) -> str:
    kind = types.StructField.fromJson(field).dataType
    return f"{brief(field['name'])} {kind.simpleString()}"


def _has_rules(table: DeltaTable) -> bool:
    settings, fields = table.metadata().configuration, _fields(table.schema()).values()
    names = [*settings, *(name for field in fields for name in field["metadata"])]
    return (
        not set(table.protocol().writer_features or ()) <= _PLAIN_FEATURES
        or settings.get("delta.columnMapping.mode", "none") != "none"
        or any(name.startswith(_RULES) for name in names)
        or not all(field["nullable"] for field in fields)
    )


_CODECS = ("snappy", "zstd", "gzip", "none")
_NULL_PARTITIONS = ("", "__HIVE_DEFAULT_PARTITION__")  # Delta reads empty text as null too.
_ROW_GROUP = 65_536
_MOST_PARTITIONS = 1 << 20


class WriterOptions:
    def __init__(self, given: Mapping[str, str]) -> None:
        self.properties = {name: text for name, text in given.items() if name.startswith("delta.")}
        for name in given.keys() - self.properties.keys():
            if name.lower() not in ("compression", "maxrecordsperfile"):
                raise InvalidInput(
                    f"The format delta has no option {brief(name)}. It takes compression, "
                    "maxRecordsPerFile, and delta.* as the properties of a new table."
                )
        if any(name.startswith(("delta.columnMapping.", "delta.constraints.")) for name in given):
            raise InvalidInput("rowq writes no Delta table with mapped columns or constraints.")
        options = Options(given)
        self.compression = options.choice("compression", _CODECS)
        self.rows_per_file = options.integer("maxRecordsPerFile", 0, 0, MAX_ID)


@dataclass
class _Written(WriterCommitMessage):
    query: str
    files: list[AddAction]


class DeltaSink(DataSource):
    """Its one option, `spec`, is JSON: Spark would lose the case of the table's properties."""

    @classmethod
    def name(cls) -> str:
        return "rowq_delta"

    def streamWriter(self, schema: StructType, overwrite: bool) -> "DeltaWriter":
        return DeltaWriter(schema, **json.loads(self.options["spec"]))


class DeltaWriter(DataSourceStreamArrowWriter):
    def __init__(
        self, schema: StructType, location: str, partition_by: list[str], options: dict[str, str]
    ) -> None:
        self._schema, self._location, self._partition_by = schema, location, partition_by
        self._options = WriterOptions(options)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        query, batch = current_micro_batch()
        if (first := next(iterator, None)) is None:
            return _Written(query, [])
        files, root = DeltaFolder(self._location).place
        written: list[Any] = []
        row_group = min(self._options.rows_per_file or _ROW_GROUP, _ROW_GROUP)
        parquet = ds.ParquetFileFormat()
        ds.write_dataset(
            chain([first], iterator),
            root,
            schema=first.schema,
            filesystem=files,
            format=parquet,
            file_options=parquet.make_write_options(compression=self._options.compression),
            basename_template=f"{file_prefix(query, batch)}{uuid.uuid4().hex}-{{i}}.parquet",
            partitioning=self._partition_by or None,
            partitioning_flavor="hive" if self._partition_by else None,
            max_partitions=_MOST_PARTITIONS,
            max_open_files=256,
            max_rows_per_file=self._options.rows_per_file,
            max_rows_per_group=row_group,
            preserve_order=True,
            existing_data_behavior="overwrite_or_ignore",
            file_visitor=written.append,
        )
        return _Written(query, [self._action(root, one) for one in written])

    def _action(self, root: str, file: Any) -> AddAction:
        path = file.path.removeprefix(f"{root}/")
        texts = [unquote(folder.partition("=")[2]) for folder in path.split("/")[:-1]]
        values = {
            name: None if text in _NULL_PARTITIONS else text
            for name, text in zip(self._partition_by, texts, strict=True)
        }
        stats = json.dumps({"numRecords": file.metadata.num_rows})
        return AddAction(path, file.size, values, int(time.time() * 1000), True, stats)

    def commit(self, messages: Messages, batchId: int) -> None:
        if tasks := [message for message in messages if isinstance(message, _Written)]:
            files = [file for task in tasks for file in task.files]
            layout = self._schema, self._partition_by, self._options.properties
            DeltaFolder(self._location).commit(tasks[0].query, batchId, files, *layout)

    def abort(self, messages: Messages, batchId: int) -> None:
        """The files stay until the next run, since a commit that raised may yet have counted."""
