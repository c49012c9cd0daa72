"""Writes a batch to a Delta table: it appends, merges or overwrites. Nothing here needs a JVM."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyspark.sql import types
from pyspark.sql.types import StructType

from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_ID, brief
from rowq.spark.delta.files import DataFile, FileWriter, in_tasks, read_all
from rowq.spark.delta.merge import DELETES, Merge
from rowq.spark.delta.table import Batch, DeltaFolder, Snapshot, delta_schema, joined
from rowq.spark.locations import check_partitions
from rowq.spark.options import Options
from rowq.spark.sessions import Spread
from rowq.spark.versions import arrow_schema

Produce = Callable[[FileWriter], list[DataFile]]  # Has tasks write a batch's rows.

_TOMBSTONES = "_deleted"
_KEY, _MIRROR = "rowq.mergeKey", "rowq.mirrorOf"
_CODECS = ("snappy", "zstd", "gzip", "none")
_PARTITION_TYPES = types.StringType | types.IntegralType | types.DateType | types.BooleanType
_SEQUENCE_TYPES = types.NumericType | types.DateType | types.TimestampType | types.TimestampNTZType
# deltalake stores a value that it cannot read, and goes on with the default.
_VALUES = {
    r"appendOnly|enable\w+": ("true|false", "true or false"),
    r"\w+Duration": (
        r"interval \d+ (second|minute|hour|day|week)s?",
        "written like 'interval 30 days'",
    ),
    r"checkpointInterval|targetFileSize": (r"[1-9]\d*", "a positive whole number"),
    r"checkpointPolicy": ("classic", "classic here"),
}
_NOT_WHEN_REPLACING = ("delta.appendOnly", "delta.enableChangeDataFeed")


class DeltaWriter:
    def __init__(
        self,
        location: str,
        partition_by: Sequence[str] = (),
        options: Mapping[str, str] | None = None,
        merge: Merge | None = None,
        mirror_of: str | None = None,
    ) -> None:
        given = options or {}
        self.folder, self.partition_by, self.merge = DeltaFolder(location), [*partition_by], merge
        self._properties = {name: text for name, text in given.items() if name.startswith("delta.")}
        for name in given.keys() - self._properties.keys():
            if name.lower() not in ("compression", "maxrecordsperfile"):
                raise InvalidInput(
                    f"The format delta has no option {brief(name)}. It takes compression, "
                    "maxRecordsPerFile, and delta.* as the properties of a new table."
                )
        _check_properties(self._properties)
        self._compression = Options(given).choice("compression", _CODECS)
        self._rows_per_file = Options(given).integer("maxRecordsPerFile", 0, 0, MAX_ID)
        self._marks = {_KEY: ",".join(sorted(merge.key))} if merge else {}
        self._marks |= {_MIRROR: mirror_of} if mirror_of else {}
        self._tombstones: DeltaWriter | None = None

    def check(self, schema: StructType, *, replaces: bool = False) -> Snapshot | None:
        """Refuse rows that the table could not take. A mirror may change its columns freely."""
        delta_schema(schema)
        for name in self.partition_by:
            if not isinstance(kind := schema[name].dataType, _PARTITION_TYPES):
                raise InvalidInput(
                    f"A Delta table is partitioned by text, whole numbers, dates or booleans, and "
                    f"{brief(name)} is {kind.simpleString().upper()}. Cast it with --query."
                )
        if self.merge:
            _check_merge(self.merge, schema)
        table = self.folder.snapshot()
        if table:
            self._check_table(table)
            if _MIRROR not in self._marks:
                joined(table.schema, schema, widen=True)
        properties = table.properties if table else self._properties
        for name in _NOT_WHEN_REPLACING if replaces or self.merge else ():
            if properties.get(name) == "true":
                raise InvalidInput(
                    f"rowq replaces no rows of a table with {name}=true. Turn that off, or append."
                )
        return table

    def _check_table(self, table: Snapshot) -> None:
        check_partitions(table.location, table.partition_by, self.partition_by)
        if table.has_rules:
            raise InvalidInput(
                f"The Delta table {table.location} has constraints, generated or mapped columns, "
                "or other features that rowq does not enforce. Write to a plain table."
            )
        if (use := _use(table.properties)) != _use(self._marks):
            raise InvalidInput(
                f"The Delta table {table.location} is {use}, and with this run it would be "
                f"{_use(self._marks)}. Keep it as it is, or choose a new folder."
            )
        for name, value in self._properties.items():
            if table.properties.get(name) != value:
                raise InvalidInput(
                    f"The option {name} is for a new table, and {table.location} was made "
                    "otherwise. Leave it out, or set it with deltalake's set_table_properties."
                )

    def fitted(self, spread: Spread, schema: StructType) -> Snapshot:
        """The table, made or changed so that it can hold rows of this schema."""
        self.folder.find_strays()
        while True:
            table = self._opened(schema)
            if (longer := joined(table.schema, schema, widen=False)) != table.schema:
                table.add_columns(longer)
            elif (wider := joined(table.schema, schema, widen=True)) != table.schema:
                self._widen(spread, table, wider)
            else:
                return table

    def _opened(self, schema: StructType) -> Snapshot:
        if table := self.check(schema):
            return table
        self.folder.create(schema, self.partition_by, self._properties | self._marks)
        return self._opened(schema)

    def _widen(self, spread: Spread, table: Snapshot, schema: StructType) -> None:
        """By rewriting it, since most readers cannot open a table with Delta's typeWidening."""
        if table.properties.get("delta.appendOnly") == "true":
            raise InvalidInput(
                f"To widen a column, {table.location} must be rewritten. Turn delta.appendOnly off."
            )
        batch = self.folder.next_batch("widen")
        writer = self.files(schema, batch)
        added: list[DataFile] = []
        copied: set[str] = set()
        while not (current := Snapshot(table.location)).has(batch):
            fresh = [file for file in current.files if file.path not in copied]
            if current.schema != table.schema or len(current.files) != len(copied) + len(fresh):
                break
            if not fresh and current.commit(batch, added, overwrite=schema):
                break
            if copied:  # Appended meanwhile. A Spark job for these could be overtaken for ever.
                added += writer.write(read_all(fresh, writer.schema))
            else:
                added += _copies(spread, writer, fresh)
            copied |= {file.path for file in fresh}
        self.folder.tidy(added, table.version)

    def files(self, schema: StructType, batch: Batch) -> FileWriter:
        layout = self.partition_by, self._compression, self._rows_per_file
        return FileWriter(self.folder.location, batch.prefix, arrow_schema(schema), *layout)

    def write(self, spread: Spread, schema: StructType, batch: Batch, produce: Produce) -> bool:
        """Append a batch, or merge one that `produce` stages. False if the table had it already."""
        table = self.fitted(spread, schema)
        written = produce(self.files(table.schema, batch))
        if not written:
            return True
        if self.merge is None:
            return self._append(spread, table, batch, written)
        try:
            self._bury(spread, schema, written)
            return self.merge_staged(spread, batch, written, DeltaFolder(self._grave()))
        finally:
            self.folder.tidy(written, table.version)

    def _append(self, spread: Spread, table: Snapshot, batch: Batch, added: list[DataFile]) -> bool:
        written, schema, is_new = list(added), table.schema, False
        while not is_new and not (current := Snapshot(table.location)).has(batch):
            wider = joined(schema, current.schema, widen=True)
            if wider != joined(schema, current.schema, widen=False):  # By another writer.
                schema, added = wider, _copies(spread, self.files(wider, batch), added)
                written += added
            is_new = current.commit(batch, added)
        self.folder.tidy(written, table.version)
        return is_new

    def _bury(self, spread: Spread, schema: StructType, staged: list[DataFile]) -> None:
        """Commit the tombstones of the staged deletes. With no sequence there is no use for any."""
        merge, deletes = self.merge, [file for file in staged if file.ranges[DELETES][1]]
        if not (merge and merge.sequence and deletes):
            return
        grave = self._tombstones = self._tombstones or DeltaWriter(self._grave(), merge=merge)
        grave.fitted(spread, StructType([schema[name] for name in (*merge.key, *merge.sequence)]))
        while not grave.merge_staged(spread, grave.folder.next_batch("bury"), deletes, None):
            pass

    def _grave(self) -> str:
        return f"{self.folder.location.rstrip('/')}/{_TOMBSTONES}"

    def merge_staged(
        self,
        spread: Spread,
        batch: Batch,
        staged: list[DataFile],
        grave: DeltaFolder | None,  # None if this table is the one of tombstones.
    ) -> bool:
        """It starts again whenever another commit comes first, since that may hold its keys."""
        assert self.merge
        written: list[DataFile] = []
        table = first = Snapshot(self.folder.location)
        is_new = False
        while not is_new and not table.has(batch):
            # Read after the table, so that they hold every delete that the table has seen.
            buried = grave and grave.snapshot()
            tombstones = None if grave is None else buried.files if buried else []
            writer = self.files(table.schema, batch)
            merged = self.merge.apply(spread, writer, staged, table.files, tombstones)
            written += merged.added + merged.notes
            if not (is_new := table.commit(batch, merged.added, merged.removed)):
                table = Snapshot(self.folder.location)
        self.folder.tidy(written, first.version)
        return is_new

    def overwrite(self, schema: StructType, batch: Batch, produce: Produce) -> bool:
        """Replace all rows and columns at once. False if the table had the batch already."""
        self.folder.find_strays()
        first, is_new = self._opened(schema), False
        added = produce(self.files(schema, batch))
        while not is_new and not (table := Snapshot(first.location)).has(batch):
            is_new = table.commit(batch, added, overwrite=schema)
        self.folder.tidy(added, first.version)
        return is_new


def _copies(spread: Spread, writer: FileWriter, files: list[DataFile]) -> list[DataFile]:
    copies = spread(lambda some: writer.write(read_all(some, writer.schema)), in_tasks(files))
    return [*chain(*copies)]


def _use(properties: Mapping[str, str]) -> str:
    if _MIRROR in properties:
        return f"a mirror of {brief(properties[_MIRROR])}"
    return f"merged by {brief(properties[_KEY])}" if _KEY in properties else "appended to"


def _check_merge(merge: Merge, schema: StructType) -> None:
    for name in merge.key:
        if re.search(r'"type":"(array|map)"', schema[name].dataType.json()):
            raise InvalidInput(f"The merge key {brief(name)} holds an array or a map. Cast it.")
    for name in merge.sequence:
        if not isinstance(kind := schema[name].dataType, _SEQUENCE_TYPES):
            raise InvalidInput(
                f"--sequence-by needs a number, a date or a time, and {brief(name)} is "
                f"{kind.simpleString().upper()}. As text, 9 would come after 10. Type it with "
                "--schema, or cast it with --query."
            )


def _check_properties(properties: Mapping[str, str]) -> None:
    """By making a table with each, since deltalake would otherwise refuse only the first batch."""
    for name, value in properties.items():
        for names, (values, rule) in _VALUES.items():
            if re.fullmatch(rf"delta\.({names})", name) and not re.fullmatch(values, value):
                raise InvalidInput(f"The option {name} is {rule}, not {brief(value)}.")
        with tempfile.TemporaryDirectory() as folder:
            try:
                schema = delta_schema(StructType().add("n", "long"))
                DeltaTable.create(folder, schema, configuration={name: value})
                is_plain = not Snapshot(folder).has_rules
            except (DeltaError, ValueError):
                is_plain = False
        if not is_plain:
            raise InvalidInput(
                f"rowq cannot write a Delta table with {brief(name)} set to {brief(value)}. "
                "Check its spelling, or leave it out."
            )
