"""Keeps a Delta table equal to one of the application's tables.

Each round takes the oldest changes, has executors read those rows as they now stand, merges them,
and only then removes the changes. To do a round again is harmless, so there is no checkpoint. A
round takes its batch's number before it reads, and so cannot commit over a later round's rows.

Whatever else may have changed the table is met by copying all of it: new columns, lost triggers,
or a count of rows that the waiting changes cannot explain, as after a TRUNCATE on MySQL.
"""

import time
from collections.abc import Callable, Iterator, Sequence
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
from rowq.model.time import Duration, to_seconds
from rowq.pipeline import mirrors
from rowq.pipeline.mirrors import MirroredColumn, MirroredTable, PrimaryKey, Records
from rowq.pipeline.outages import OUTAGE_SECONDS
from rowq.spark.delta.files import DataFile, FileWriter, Spread
from rowq.spark.delta.frames import spread as on_executors
from rowq.spark.delta.merge import DELETES, Merge
from rowq.spark.delta.writer import DeltaWriter
from rowq.spark.file_sink import LOG
from rowq.spark.locations import Folder, listing, located
from rowq.spark.options import Target
from rowq.spark.sessions import explained
from rowq.text.times import parse_duration

_CHANGES_A_ROUND = 100_000
_ROWS_A_CUT = 100_000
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
        length = parse_duration(trigger, "--trigger") if isinstance(trigger, str) else trigger
        self._interval = 10.0 if length is None else to_seconds(length, "trigger")
        self._tasks = check_integer(partitions, "partitions", 1, 1_000)
        self._count_at = 0.0
        self._done = Mirrored(0, 0)
        with self._target.connect() as broker:
            self._use(mirrors.describe(broker, table, self._columns))
        self._writer.check(self._schema)
        if listing(self._writer.folder.place, LOG):
            raise InvalidInput(f"{self._location} holds a stream's files. Choose a new folder.")

    def _use(self, table: MirroredTable) -> None:
        self._table = table
        self._schema = StructType([_field(at, one) for at, one in enumerate(table.columns)])
        self._merge = Merge([column.name for column in table.key], [], False)
        self._writer = DeltaWriter(self._location, merge=self._merge, mirror_of=table.name)

    def run(
        self, spark: SparkSession, once: bool, on_progress: Callable[[int], object] | None = None
    ) -> Mirrored:
        def spread(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
            with explained():
                return on_executors(spark, work, items)

        return self.follow(spread, once, on_progress)

    def follow(
        self, spread: Spread, once: bool, on_progress: Callable[[int], object] | None = None
    ) -> Mirrored:
        with self._target.connect() as broker:
            mirrors.report_in(broker, self._name, self._location, is_start=True)
            while True:
                next_at = time.monotonic() + self._interval
                try:
                    has_more = self._round(broker, spread)
                except RowqError as error:
                    if isinstance(error, InvalidInput):
                        # A key that does not fit would stay among the changes after it is mended.
                        mirrors.ask_for_copy(broker, self._name)
                    if not self._was_altered(broker):
                        raise
                    continue
                if on_progress:
                    on_progress(sum(self._done))
                if has_more or ((once or self._is_count_due()) and self._has_drifted(broker)):
                    continue
                if once:
                    return self._done
                while (left := next_at - time.monotonic()) > _SECONDS_BETWEEN_REPORTS:
                    time.sleep(_SECONDS_BETWEEN_REPORTS)
                    mirrors.report_in(broker, self._name, self._location)
                time.sleep(max(left, 0))

    def _was_altered(self, broker: Broker) -> bool:
        table = mirrors.describe(broker, self._name, self._columns, OUTAGE_SECONDS)
        if is_new := (table.columns, table.key) != (self._table.columns, self._table.key):
            self._use(table)
        return is_new

    def _round(self, broker: Broker, spread: Spread) -> bool:
        """Returns whether more may be waiting already."""
        self._was_altered(broker)
        has_triggers = mirrors.is_installed(broker, self._table)
        # Only now, so that it stops here if a --drop is what took the triggers away.
        mirrors.report_in(broker, self._name, self._location)
        if not has_triggers:
            mirrors.install(broker, self._table)
        lake = self._writer.folder.snapshot()
        if lake is None or lake.schema != self._schema:
            mirrors.ask_for_copy(broker, self._name)
        batch = self._writer.folder.next_batch("mirror")
        ids, keys = mirrors.first_changes(broker, self._table, _CHANGES_A_ROUND)
        reader, written = _Reader(self._target, self._table, self._merge), list[DataFile]()

        def produce(files: FileWriter) -> list[DataFile]:
            if keys is None:
                ends = [None, *mirrors.cuts(broker, self._table, _ROWS_A_CUT), None]
                tasks = _shared_out([*pairwise(ends)], self._tasks)
                written.extend(chain(*spread(partial(reader.copy, files), tasks)))
            else:
                tasks = _shared_out(keys, min(self._tasks, len(keys) // _FEWEST_KEYS_A_TASK + 1))
                written.extend(chain(*spread(partial(reader.stage, files), tasks)))
            return written

        if keys is None:
            if not self._writer.overwrite(self._schema, batch, produce):
                return True
        elif keys and not self._writer.write(spread, self._schema, batch, produce):
            return True
        mirrors.remove_changes(broker, ids)
        copied = sum(file.rows or 0 for file in written) if keys is None else 0
        self._done = Mirrored(self._done.copied + copied, self._done.merged + len(keys or ()))
        return keys is None or len(ids) == _CHANGES_A_ROUND

    def _is_count_due(self) -> bool:
        return time.monotonic() >= self._count_at

    def _has_drifted(self, broker: Broker) -> bool:
        """If so it asks for a copy. A waiting change names two rows at most."""
        began, lake = time.monotonic(), self._writer.folder.snapshot()
        rows, changes = mirrors.counts(broker, self._table)
        spent = time.monotonic() - began
        self._count_at = began + max(_SECONDS_BETWEEN_COUNTS, spent / _SHARE_FOR_COUNTS)
        if lake and abs(sum(file.rows or 0 for file in lake.files) - rows) <= 2 * changes:
            return False
        mirrors.ask_for_copy(broker, self._name)
        return True


def _shared_out(items: Sequence[Any], most: int) -> list[Sequence[Any]]:
    count = min(most, len(items))
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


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
        with self.target.connect() as broker:
            pages = (mirrors.rows_between(broker, self.table, *ends) for ends in ranges)
            columns = self.table.columns
            return files.write(self._typed(page, columns, files) for page in chain(*pages))

    def stage(self, files: FileWriter, keys: Sequence[PrimaryKey]) -> list[DataFile]:
        typed_keys = self._typed(keys, self.table.key, files)

        def changes(asked: slice, found: Records) -> Iterator[pa.Table]:
            wanted = typed_keys[asked]
            rows = self._typed(found, self.table.columns, files)
            # Under a collation that ignores case, 'a' also finds 'A', which has its own change.
            places = {key: at for at, key in enumerate(_tuples(rows.select(self.merge.key)))}
            matches = pa.array([places.get(key) for key in _tuples(wanted)], pa.int64())
            for deletes, some in enumerate(
                (rows.take(pc.unique(matches.drop_null())), wanted.filter(matches.is_null()))
            ):
                yield some.append_column(DELETES, pa.repeat(deletes, len(some)))

        with self.target.connect() as broker:
            pages = mirrors.rows_by_key(broker, self.table, keys)
            return self.merge.stage(files, (one for page in pages for one in changes(*page)))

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
