"""Keeps a Delta table equal to one of the application's tables.

Each round takes the oldest changes, has executors read those rows as they now stand, merges them,
and only then removes the changes. To do a round again is harmless, so there is no checkpoint. A
round takes its batch's number before it reads, and so cannot commit over a later round's rows.

Whatever else may have changed the table is met by copying all of it: new columns, lost triggers,
or a count of rows that the waiting changes cannot explain, as after a TRUNCATE on MySQL.
"""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession, types
from pyspark.sql.types import StructType

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.limits import brief, check_integer
from rowq.model.payload import read_json
from rowq.model.time import Duration
from rowq.pipeline import CHANGES_REMOVED_AT_ONCE, install_triggers, read, read_once, write
from rowq.spark.delta.files import DataFile, FileWriter
from rowq.spark.delta.merge import DELETES, Merge
from rowq.spark.delta.writer import DeltaWriter
from rowq.spark.locations import SPARK_LOG, Folder, listing, located
from rowq.spark.options import Target, split
from rowq.spark.outputs import Progress, trigger_interval
from rowq.spark.sessions import Spread, executors_of
from rowq.store.pipeline import mirrors
from rowq.store.pipeline.mirrors import MirroredColumn, MirroredTable
from rowq.store.table import PrimaryKey, Records

_CHANGES_A_ROUND = 100_000
_ROWS_A_CUT = 100_000
_PAGE_ROWS = 1_000
_FEWEST_KEYS_A_TASK = 5_000
_SECONDS_BETWEEN_REPORTS = 30
_SECONDS_BETWEEN_COUNTS = 60
_SHARE_FOR_COUNTS = 0.02  # Counting a large table is slow, so it gets only this share of the time.
_KINDS = {
    kind.simpleString(): kind
    for kind in (
        *(types.IntegerType(), types.LongType(), types.FloatType(), types.DoubleType()),
        *(types.DateType(), types.TimestampType(), types.TimestampNTZType()),
        *(types.BooleanType(), types.StringType(), types.BinaryType()),
    )
}
_Range = tuple[PrimaryKey | None, PrimaryKey | None]


class Mirrored(NamedTuple):
    copied: int  # Rows, in copies of the whole table.
    merged: int  # Keys whose rows were read again, or deleted.


class Mirror:
    """Checks all that it can before Spark is needed, and installs nothing until it runs."""

    def __init__(
        self,
        table: str,
        to: Folder,
        url: str | None = None,
        columns: Sequence[str] | None = None,
        trigger: Duration | str | None = None,
        partitions: int = 4,
    ) -> None:
        self._name, self._location = table, located(to)
        self._columns = [columns] if isinstance(columns, str) else columns
        self._target = Target(url)
        self._interval = 10.0 if trigger is None else trigger_interval(trigger) or 0.0
        self._tasks = check_integer(partitions, "partitions", 1, 1_000)
        self._count_at = 0.0
        self._done = Mirrored(0, 0)
        with self._target.connect() as broker:
            self._use(read_once(broker, mirrors.describe, table, self._columns))
        self._writer.check(self._schema)
        if listing(self._writer.folder.place, SPARK_LOG):
            raise InvalidInput(f"{self._location} holds a stream's files. Choose a new folder.")

    def _use(self, table: MirroredTable) -> None:
        self._table = table
        self._schema = StructType([_field(at, one) for at, one in enumerate(table.columns)])
        self._merge = Merge([column.name for column in table.key], [], False)
        self._writer = DeltaWriter(self._location, merge=self._merge, mirror_of=table.name)

    def run(self, spark: SparkSession, once: bool, on_progress: Progress | None = None) -> Mirrored:
        return self.follow(executors_of(spark), once, on_progress)

    def follow(self, spread: Spread, once: bool, on_progress: Progress | None = None) -> Mirrored:
        with self._target.connect() as broker:
            write(broker, partial(mirrors.report_in, is_start=True), self._name, self._location)
            while True:
                next_at = time.monotonic() + self._interval
                try:
                    has_more = self._round(broker, spread)
                except RowqError as error:
                    if isinstance(error, InvalidInput):
                        # A key that does not fit would stay among the changes after it is mended.
                        write(broker, mirrors.ask_for_copy, self._name)
                    if not self._was_altered(broker):
                        raise
                    continue
                if on_progress:
                    on_progress(sum(self._done))
                is_count_due = once or time.monotonic() >= self._count_at
                if has_more or (is_count_due and self._has_drifted(broker)):
                    continue
                if once:
                    return self._done
                while (left := next_at - time.monotonic()) > _SECONDS_BETWEEN_REPORTS:
                    time.sleep(_SECONDS_BETWEEN_REPORTS)
                    write(broker, mirrors.report_in, self._name, self._location)
                time.sleep(max(left, 0))

    def _was_altered(self, broker: Broker) -> bool:
        table = read(broker, mirrors.describe, self._name, self._columns)
        if is_new := (table.columns, table.key) != (self._table.columns, self._table.key):
            self._use(table)
        return is_new

    def _round(self, broker: Broker, spread: Spread) -> bool:
        """Returns whether more may be waiting already."""
        self._was_altered(broker)
        # A table that was made again, as some migrations do it, has lost its triggers.
        has_triggers = read(broker, mirrors.is_installed, self._table)
        # Only now, so that it stops here if a --drop is what took the triggers away.
        write(broker, mirrors.report_in, self._name, self._location)
        if not has_triggers:
            install_triggers(broker, self._table)
        lake = self._writer.folder.snapshot()
        if lake is None or lake.schema != self._schema:
            write(broker, mirrors.ask_for_copy, self._name)
        batch = self._writer.folder.next_batch("mirror")
        changes = read(broker, mirrors.first_changes, self._name, _CHANGES_A_ROUND)
        keys = _changed_keys(changes, len(self._table.key))
        reader, written = _Reader(self._target, self._table, self._merge), list[DataFile]()

        def produce(files: FileWriter) -> list[DataFile]:
            if keys is None:
                ranges = split([*pairwise(self._cuts(broker))], self._tasks)
                written.extend(chain(*spread(partial(reader.copy, files), ranges)))
            else:
                tasks = split(keys, min(self._tasks, len(keys) // _FEWEST_KEYS_A_TASK + 1))
                written.extend(chain(*spread(partial(reader.stage, files), tasks)))
            return written

        if keys is None:
            if not self._writer.overwrite(self._schema, batch, produce):
                return True
        elif keys and not self._writer.write(spread, self._schema, batch, produce):
            return True
        for at in range(0, len(changes), CHANGES_REMOVED_AT_ONCE):
            write(broker, mirrors.remove_changes, changes[at : at + CHANGES_REMOVED_AT_ONCE])
        copied = sum(file.rows or 0 for file in written) if keys is None else 0
        self._done = Mirrored(self._done.copied + copied, self._done.merged + len(keys or ()))
        return keys is None or len(changes) == _CHANGES_A_ROUND

    def _cuts(self, broker: Broker) -> list[PrimaryKey | None]:
        """Keys with equally many rows from one to the next. None stands for the table's ends."""
        cuts: list[PrimaryKey | None] = [None]
        while key := read(broker, mirrors.key_ahead, self._table, cuts[-1], _ROWS_A_CUT):
            cuts.append(_whole(self._table, key))
        return [*cuts, None]

    def _has_drifted(self, broker: Broker) -> bool:
        """If so it asks for a copy. A waiting change names two rows at most."""
        began, lake = time.monotonic(), self._writer.folder.snapshot()
        rows, changes = read(broker, mirrors.counts, self._table)
        spent = time.monotonic() - began
        self._count_at = began + max(_SECONDS_BETWEEN_COUNTS, spent / _SHARE_FOR_COUNTS)
        if lake and abs(sum(file.rows or 0 for file in lake.files) - rows) <= 2 * changes:
            return False
        write(broker, mirrors.ask_for_copy, self._name)
        return True


def _changed_keys(changes: Records, width: int) -> list[PrimaryKey] | None:
    """Each once. None if the whole table must be copied."""
    if any(text is None for _, text in changes):
        return None
    values = [value for _, text in changes for value in read_json(text)]
    keys = (tuple(values[at : at + width]) for at in range(0, len(values), width))
    # SQLite allows a null key. Such a row stops a copy, and so the lake never has it.
    return [key for key in dict.fromkeys(keys) if None not in key]


def _whole(table: MirroredTable, key: PrimaryKey) -> PrimaryKey:
    if None in key:
        raise InvalidInput(f"A row of {brief(table.name)} has a null primary key. Give it one.")
    return key


def _field(place: int, column: MirroredColumn) -> types.StructField:
    """A new type in the database can rewrite values and keep the lake's type, so it is noted.

    So is the place, since deltalake would take the same columns in a new order for no change.
    """
    digits = column.kind.removeprefix("decimal(").removesuffix(")").split(",")
    kind = _KINDS.get(column.kind) or types.DecimalType(*map(int, digits))
    return types.StructField(column.name, kind, metadata={"rowq.source": f"{place} {column.type}"})


class _Reader(NamedTuple):
    """What runs on executors."""

    target: Target
    table: MirroredTable
    merge: Merge

    def copy(self, files: FileWriter, ranges: Sequence[_Range]) -> list[DataFile]:
        table, places = self.table, [self.table.columns.index(column) for column in self.table.key]

        def pages(broker: Broker) -> Iterator[pa.Table]:
            for after, last in ranges:
                while page := read(broker, mirrors.rows_between, table, after, last, _PAGE_ROWS):
                    *_, after = [_whole(table, tuple(row[at] for at in places)) for row in page]
                    yield self._typed(page, table.columns, files)

        with self.target.connect() as broker:
            return files.write(pages(broker))

    def stage(self, files: FileWriter, keys: Sequence[PrimaryKey]) -> list[DataFile]:
        def changes(broker: Broker) -> Iterator[pa.Table]:
            for asked in split(keys, math.ceil(len(keys) / _PAGE_ROWS)):
                wanted = self._typed(asked, self.table.key, files)
                found = read(broker, mirrors.rows_by_key, self.table, asked)
                rows = self._typed(found, self.table.columns, files)
                # Under a collation that ignores case, 'a' also finds 'A', which has its own change.
                places = {key: at for at, key in enumerate(_tuples(rows.select(self.merge.key)))}
                matches = pa.array([places.get(key) for key in _tuples(wanted)], pa.int64())
                present = rows.take(pc.unique(matches.drop_null()))
                for deletes, some in enumerate((present, wanted.filter(matches.is_null()))):
                    yield some.append_column(DELETES, pa.repeat(deletes, len(some)))

        with self.target.connect() as broker:
            return self.merge.stage(files, changes(broker))

    def _typed(
        self, records: Records, columns: Sequence[MirroredColumn], files: FileWriter
    ) -> pa.Table:
        arrays = {}
        for at, column in enumerate(columns):
            values, kind = [record[at] for record in records], files.schema.field(column.name).type
            try:
                arrays[column.name] = _converted(values, kind)
            except (ValueError, TypeError, pa.ArrowException) as error:
                raise InvalidInput(
                    f"The column {brief(column.name)} of {brief(self.table.name)} has a value that "
                    f"{column.kind.upper()} cannot hold: {brief(str(error))}. Mend that row, or "
                    "leave the column out with --columns. No change is lost meanwhile."
                ) from None
        return pa.table(arrays)


def _tuples(rows: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*rows.to_pydict().values(), strict=True)


def _converted(texts: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_binary(kind):
        return pa.array(
            [text if text is None else bytes.fromhex(text.removeprefix("\\x")) for text in texts],
            kind,
        )
    values = pa.array(texts)
    if pa.types.is_timestamp(kind) and values.type == pa.string():
        in_utc = pc.replace_substring_regex(values, r"(Z|\+00:00)$", "")
        values = in_utc.cast(pa.timestamp("us"))
    return values.cast(kind)
