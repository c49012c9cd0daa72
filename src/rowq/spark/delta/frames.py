"""Delta tables as Spark sees them: read as a DataFrame, and written from one."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window, functions as F
from pyspark.sql.types import StructType

from rowq.model.errors import InvalidInput, RowqError
from rowq.spark.delta.files import DataFile, FileWriter, in_tasks
from rowq.spark.delta.merge import DELETES, Merge
from rowq.spark.delta.table import Batch, DeltaFolder, Origin, Snapshot
from rowq.spark.delta.writer import DeltaWriter
from rowq.spark.locations import json_in
from rowq.spark.outputs import MESSAGE_ID, column, spelt
from rowq.spark.sessions import executors_of
from rowq.spark.versions import arrow_schema
from rowq.spark.writers import QUERY_ID

_FILE, _PLACE = "_rowq_file", "_rowq_place"
_Batches = Iterable[pa.RecordBatch]
_last_calls: dict[tuple[str, str], tuple[str | None, int]] = {}  # By table and query.


def _written(rows: DataFrame, write: Callable[[_Batches], list[DataFile]]) -> list[DataFile]:
    def task(batches: _Batches) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({"files": [pickle.dumps(write(batches))]})

    results = rows.mapInArrow(task, "files BINARY").collect()
    return [file for (files,) in results for file in pickle.loads(files)]


def read_table(spark: SparkSession, location: str) -> DataFrame:
    table = Snapshot(location)
    return _read(spark, table.readable_files(), table.schema).drop(_FILE)


def _read(spark: SparkSession, files: Sequence[DataFile], columns: StructType) -> DataFrame:
    """With each row's file in a last column."""
    tasks, schema = in_tasks(files), StructType([*columns]).add(_FILE, "string")
    wanted = arrow_schema(schema)

    def task(batches: _Batches) -> Iterator[pa.RecordBatch]:
        [number] = [number for batch in batches for number in batch["id"].to_pylist()]
        for file in tasks[number]:
            for rows in file._replace(partition={**file.partition, _FILE: file.path}).read(wanted):
                yield from rows.to_batches()

    if not tasks:
        return spark.createDataFrame([], schema)
    return spark.range(len(tasks), numPartitions=len(tasks)).mapInArrow(task, schema)


class Matching:
    """The rows of a table that meet a condition."""

    def __init__(self, spark: SparkSession, table: Snapshot, condition: str) -> None:
        self._spark, self._table = spark, table
        self.test = F.coalesce(F.expr(condition), F.lit(False))
        # Reading only the columns that the condition may name keeps the search cheap.
        self._named = [one for one in table.schema if one.name.lower() in condition.lower()]
        self.files = self.among(table.files)

    def among(self, files: Sequence[DataFile]) -> list[DataFile]:
        """The files that hold such rows."""
        found = _read(self._spark, files, StructType(self._named)).where(self.test)
        paths = {path for (path,) in found.select(_FILE).distinct().collect()}
        return [file for file in files if file.path in paths]

    def rows(self) -> DataFrame:
        return _read(self._spark, self.files, self._table.schema).where(self.test)


@dataclass
class FrameWriter:
    """A function for `foreachBatch`."""

    location: str
    partition_by: Sequence[str] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    merge_key: Sequence[str] = ()
    sequence_by: Sequence[str] = ()
    delete_when: str | None = None
    checkpoint: str | None = None
    origin: Callable[[StructType], Origin] = lambda _: Origin()  # Of rows with these columns.

    def __post_init__(self) -> None:
        if not self.merge_key and (self.sequence_by or self.delete_when):
            raise InvalidInput("--sequence-by and --delete-when are for a merge. Add --merge-key.")
        DeltaWriter(self.location, options=self.options)
        self._writer: DeltaWriter | None = None

    def check(self, rows: DataFrame, *, replaces: bool = False) -> DeltaWriter:
        schema = rows.schema
        if self.delete_when is not None:
            rows.where(self.delete_when).schema  # noqa: B018 - Spark checks it here.
        merge = None
        if key := spelt(schema, self.merge_key, "--merge-key"):
            has_ids = MESSAGE_ID in schema.names
            sequence = spelt(schema, [*self.sequence_by, *[MESSAGE_ID] * has_ids], "--sequence-by")
            merge = Merge(key, [name for name in sequence if name not in key], has_ids)
        partition_by = spelt(schema, self.partition_by, "--partition-by")
        if self._writer is None or self._writer.merge != merge:
            self._writer = DeltaWriter(self.location, partition_by, self.options, merge)
        self._writer.check(schema, replaces=replaces)
        return self._writer

    def __call__(self, rows: DataFrame, batch_id: int) -> None:
        if (query := self._query_id(rows.sparkSession)) is None:
            self.write(rows)
            return
        context = getattr(rows.sparkSession, "sparkContext", None)
        run = context and context.getLocalProperty("spark.jobGroup.id")  # New at each restart.
        if run and _last_calls.get((self.location, query)) == (run, batch_id):
            raise InvalidInput(
                f"This batch has been written to {self.location}, so a second write would be "
                "dropped as a repeat. Write the union of the DataFrames."
            )
        self._write(self.check(rows), rows, Batch(query, batch_id))
        _last_calls[self.location, query] = run, batch_id

    def write(self, rows: DataFrame) -> None:
        """In one commit, and with no record of a query's progress."""
        writer = self.check(rows)
        while not self._write(writer, rows, writer.folder.next_batch("write")):
            pass

    def _query_id(self, spark: SparkSession) -> str | None:
        if (context := getattr(spark, "sparkContext", None)) is None:  # Spark Connect.
            # To merge a batch again changes nothing.
            if (query := self._checkpoints_query()) or self.merge_key:
                return query
            raise InvalidInput(
                "Spark Connect does not tell a writer its query, so a batch could be appended "
                "twice. Give delta_writer the query's checkpoint, at a path that PyArrow can open."
            )
        running: str | None = context.getLocalProperty(QUERY_ID)
        return running

    def _checkpoints_query(self) -> str | None:
        return json_in(self.checkpoint, "metadata").get("id") if self.checkpoint else None

    def has_others_rows(self) -> bool:
        """Whether the table has files that the checkpoint's query did not write."""
        table, own = DeltaFolder(self.location).snapshot(), f"part-{self._checkpoints_query()}-"
        return table is not None and any(own not in file.path for file in table.files)

    def _write(self, writer: DeltaWriter, rows: DataFrame, batch: Batch) -> bool:
        def produce(files: FileWriter) -> list[DataFile]:
            if writer.merge is None:
                return _written(rows, files.write)
            return _written(self._latest(rows, writer.merge), partial(writer.merge.stage, files))

        batch = batch._replace(origin=partial(self.origin, rows.schema))
        return writer.write(executors_of(rows.sparkSession), rows.schema, batch, produce)

    def _latest(self, rows: DataFrame, merge: Merge) -> DataFrame:
        """Each key's last change. One with no sequence comes first, so that staging refuses it."""
        is_delete = F.coalesce(F.expr(self.delete_when or "false"), F.lit(False))
        rows = rows.withColumns(
            {DELETES: is_delete.cast("byte"), _PLACE: F.monotonically_increasing_id()}
        )
        order = [column(name).desc_nulls_first() for name in (*merge.sequence, DELETES, _PLACE)]
        by_key = Window.partitionBy(*map(column, merge.key)).orderBy(*order)
        place = F.row_number().over(by_key)
        if not merge.sequence:
            key = F.to_json(F.struct(*map(column, merge.key)))
            why = F.lit(" is in the batch twice. Pass sequence_by to say which row is the later.")
            place = F.when(place == 1, 1).otherwise(F.raise_error(F.concat(key, why)))
        return rows.withColumn(_PLACE, place).where(F.col(_PLACE) == 1).drop(_PLACE)

    def replace(
        self, rows: DataFrame, condition: str, check: Callable[[Snapshot, Matching], object]
    ) -> None:
        """In one commit, put the rows that meet a condition in place of the table's that do.

        `check` may refuse to let those go. It is called before `rows` are read, and again
        afterwards, since their source may have lost some in between.
        """
        spark, writer = rows.sparkSession, self.check(rows, replaces=True)
        first = writer.fitted(executors_of(spark), rows.schema)
        origin = partial(self.origin, rows.schema)
        batch = writer.folder.next_batch("replace")._replace(origin=origin)
        known = {file.path for file in first.files}
        files, matching = writer.files(first.schema, batch), Matching(spark, first, condition)
        incoming, removed = rows.where(matching.test), matching.files
        check(first, matching)
        kept = _read(spark, removed, first.schema).where(~matching.test)
        added = _written(incoming, files.write) + _written(kept, files.write)
        check(first, matching)
        while True:
            table = Snapshot(self.location)
            paths = {file.path for file in table.files}
            if (
                table.has(batch)
                or table.schema != first.schema
                or any(file.path not in paths for file in removed)
                or matching.among([file for file in table.files if file.path not in known])
            ):
                raise RowqError(
                    f"Another writer has changed such rows of {self.location} meanwhile, so "
                    "nothing was replaced. Stop it or narrow --replace-where, and run this again."
                )
            if table.commit(batch, added, removed):
                return writer.folder.tidy(added, first.version)
            known |= paths
