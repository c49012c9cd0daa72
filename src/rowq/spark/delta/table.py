"""A Delta table's log: its snapshots and commits, and the files that no commit will ever have."""

import json
import math
import re
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError as DeltaError
from deltalake.transaction import AddAction, RemoveAction
from pyspark.sql import types
from pyspark.sql.types import DataType, StructType

from rowq.model.errors import InvalidInput, RowqError
from rowq.model.limits import brief
from rowq.spark.delta.files import DataFile, partition_text, place_of
from rowq.spark.locations import Place, outside_hadoop, partition_files

_OUR_FILE = re.compile(r"part-(?P<writer>[0-9a-f-]{36})-(?P<batch>\d+)-[0-9a-f]{32}-\d+\.parquet")
# A table that asks for anything else needs more of a writer than plain Parquet files. Delta also
# lists features that a table could use and does not, so rules are looked for by their settings.
_PLAIN_FEATURES = {
    *("appendOnly", "timestampNtz", "changeDataFeed", "deletionVectors", "variantType"),
    *("invariants", "checkConstraints", "generatedColumns"),
}
_RULES = ("delta.constraints.", "delta.invariants", "delta.generationExpression", "delta.identity.")
_ALONE = CommitProperties(max_commit_retries=0)
# What rowq adds to the record of a commit.
_WRITER, _BATCH, _ORIGIN = "rowq.writer", "rowq.batch", "rowq.origin"
# The operations, as deltalake and Spark name them, that bring no new rows into a table.
_NO_NEW_ROWS = re.compile(r"OPTIMIZE|DELETE|VACUUM \w+|ADD (COLUMNS?|FEATURE)|\w+ TBLPROPERTIES")
_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}
_FIT_A_DOUBLE = {"tinyint", "smallint", "int", "float", "double"}


class Backfilled(msgspec.Struct, frozen=True):
    """The part of a queue's history from which a backfill or a replay has chosen its messages."""

    since: datetime
    last_history_id: int
    messages: int
    filters: int  # A digest.


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a commit's rows come from, as far as that is known. See replays.py."""

    queue: str | None = None
    backfilled: tuple[Backfilled, ...] = ()
    claims: tuple[tuple[int, int], ...] = ()  # When a stream claimed their messages, and how many.
    is_stateful: bool = False  # They may also come from the stream's earlier batches.


class Batch(NamedTuple):
    """What a table takes only once."""

    writer: str  # A UUID. That of a streaming query lasts as long as its checkpoint.
    number: int
    origin: Callable[[], Origin] = Origin  # Asked at the commit, when its rejects are known.

    @property
    def prefix(self) -> str:
        return f"part-{self.writer}-{self.number}-"


class Snapshot:
    """One version of a table. A commit on it fails if anyone else has committed meanwhile."""

    def __init__(self, location: str, version: int | None = None) -> None:
        self.location, self._table = location, DeltaTable(outside_hadoop(location), version)
        self.version = self._table.version()
        self.schema = StructType.fromJson(json.loads(self._table.schema().to_json()))
        metadata = self._table.metadata()
        self.partition_by, self.properties = metadata.partition_columns, metadata.configuration
        self._last_batches: dict[str, int | None] = {}

    @cached_property
    def files(self) -> list[DataFile]:
        """In the order in which they were written."""
        actions = pa.table(self._table.get_add_actions())
        actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        for end in {"min", "max"} & set(actions.column_names):  # A time may be beyond Python's.
            whole = pa.struct([one for one in actions[end].type if pa.types.is_integer(one.type)])
            actions = actions.drop_columns(end).append_column(end, actions[end].cast(whole))
        return [self._file(one) for some in actions.to_batches(1_000) for one in some.to_pylist()]

    def readable_files(self) -> list[DataFile]:
        if self.has_mapped_columns:
            raise InvalidInput(
                f"The Delta table {self.location} uses column mapping, so its files do not name "
                "their columns. Read it with Spark's Delta, and write it to the rowq data source."
            )
        return self.files

    @cached_property
    def _kept_rows(self) -> dict[str, pa.BooleanArray]:
        root = unquote(self._table.table_uri).rstrip("/") + "/"
        return {
            unquote(uri.as_py()).removeprefix(root): pa.concat_arrays([mask.values])
            for uri, mask in zip(*pa.table(self._table.deletion_vectors()).columns, strict=True)
        }

    def _file(self, action: dict[str, Any]) -> DataFile:
        lows, highs = action.get("min") or {}, action.get("max") or {}
        return DataFile(
            self.location,
            path := unquote(action["path"]),
            action["size_bytes"],
            action["num_records"],
            {name: action["partition"][name] for name in self.partition_by},
            {
                name: (low, highs[name])
                for name, low in lows.items()
                if None not in (low, highs.get(name))
            },
            self._kept_rows[path] if action.get("deletion_vector") else None,
        )

    @property
    def has_mapped_columns(self) -> bool:
        return self.properties.get("delta.columnMapping.mode", "none") != "none"

    @property
    def has_rules(self) -> bool:
        names = [*self.properties, *(name for field in self.schema for name in field.metadata)]
        return (
            not set(self._table.protocol().writer_features or ()) <= _PLAIN_FEATURES
            or self.has_mapped_columns
            or any(name.startswith(_RULES) for name in names)
            or self.schema != self.schema.toNullable()
        )

    @cached_property
    def _commits(self) -> list[dict[str, Any]]:
        """The newest first. deltalake's `history` misnumbers them once the table has moved on."""
        commits, place = [], place_of(self.location)
        for version in range(self.version, -1, -1):
            if (entry := _log_entry(place, version)) is None:
                break
            actions = [json.loads(line) for line in entry.split("\n") if '"commitInfo"' in line]
            records = [one["commitInfo"] for one in actions if "commitInfo" in one] or [{}]
            commits.append({"timestamp": math.inf, **records[0], "version": version})
        return commits

    def files_before(self, moment: datetime) -> list[DataFile] | None:
        """Those that the table had at that time. None if its log or its folder has lost any."""
        commits, (files, root) = self._commits, place_of(self.location)
        older = [one["version"] for one in commits if one["timestamp"] < moment.timestamp() * 1000]
        if not older:
            return [] if any(one["version"] == 0 for one in commits) else None
        had = Snapshot(self.location, max(older)).files
        found = files.get_file_info([f"{root}/{file.path}" for file in had])
        return had if all(info.is_file for info in found) else None

    def origins(self, files: Iterable[DataFile], since: datetime) -> list[Origin]:
        """Of the commits that may have put rows in these files. Some before then are left out."""
        batches = {_batch_of(file.path) for file in files}
        if all(batch and _is_stream(batch.writer) for batch in batches):
            by_batch = {(one.get(_WRITER), one.get(_BATCH)): one for one in self._commits}
            found = [by_batch.get((one.writer, str(one.number)), {}) for one in batches if one]
        else:  # A file that was rewritten, as by a compaction, may hold the rows of any commit.
            start = int(since.timestamp() * 1000)
            later = [one for one in self._commits if one["timestamp"] >= start]
            found = list(filter(self._adds_rows, later))
        return [msgspec.json.decode(one.get(_ORIGIN, "{}"), type=Origin) for one in found]

    def _adds_rows(self, commit: Mapping[str, Any]) -> bool:
        if (operation := commit.get("operation", "")) == "CREATE TABLE":  # Perhaps from Parquet.
            return bool(Snapshot(self.location, commit["version"]).files)
        return not _NO_NEW_ROWS.fullmatch(operation) and commit.get(_WRITER) != _writer_for("widen")

    def last_batch(self, writer: str) -> int:
        if writer not in self._last_batches:
            self._last_batches[writer] = self._table.transaction_version(writer)
        last = self._last_batches[writer]
        return -1 if last is None else last

    def has(self, batch: Batch) -> bool:
        return self.last_batch(batch.writer) >= batch.number

    def add_columns(self, schema: StructType) -> bool:
        """Those that the table lacks, at any depth. Here and below, False means a conflict."""
        stored = {field.name: field for field in self.schema}
        added = StructType([field for field in schema if field != stored.get(field.name)])
        new = delta_schema(added).fields
        return self._attempt(lambda: self._table.alter.add_columns(new, commit_properties=_ALONE))

    def commit(
        self,
        batch: Batch,
        added: Sequence[DataFile],
        removed: Sequence[DataFile] = (),
        overwrite: StructType | None = None,  # Remove every other file, and take this schema.
    ) -> bool:
        if any(file.kept_rows is not None for file in removed):
            raise InvalidInput(
                f"Files of {self.location} have deletion vectors, so rowq cannot replace them. "
                "Apply those first, with Spark's REORG TABLE … APPLY (PURGE)."
            )
        features = self._table.protocol().reader_features or ()
        if overwrite and "timestamp_ntz" in overwrite.json() and "timestampNtz" not in features:
            # An overwrite does not record the feature, and nobody could open the table after it.
            add, ntz = self._table.alter.add_feature, TableFeatures.TimestampWithoutTimezone
            self._attempt(lambda: add(ntz, True, commit_properties=_ALONE))
            return False
        now = int(time.time() * 1000)
        actions: list[AddAction | RemoveAction] = [
            AddAction(file.path, file.size, _partition(file), now, True, _stats(file))
            for file in added
        ]
        actions += [RemoveAction(one.path, True, now, one.size, _partition(one)) for one in removed]
        origin = msgspec.json.encode(batch.origin()).decode()
        once = CommitProperties(
            custom_metadata={_WRITER: batch.writer, _BATCH: str(batch.number), _ORIGIN: origin},
            max_commit_retries=0,
            # Where ids expire, Spark's Delta drops one that has no time at its next checkpoint.
            app_transactions=[Transaction(batch.writer, batch.number, now)],
        )
        mode = "append" if overwrite is None else "overwrite"
        schema = self._table.schema() if overwrite is None else delta_schema(overwrite)
        return self._attempt(
            lambda: self._table.create_write_transaction(
                actions, mode, schema, self.partition_by, commit_properties=once
            )
        )

    def _attempt(self, commit: Callable[[], object]) -> bool:
        try:
            commit()
        except CommitFailedError as error:
            if Snapshot(self.location).version == self.version:
                raise RowqError(f"Cannot commit to {self.location}: {error}") from error
            return False
        return True


def _partition(file: DataFile) -> dict[str, str | None]:
    return {name: partition_text(value) for name, value in file.partition.items()}


def _stats(file: DataFile) -> str:
    lows, highs = ({name: ends[at] for name, ends in file.ranges.items()} for at in (0, 1))
    nulls = dict.fromkeys(file.ranges, 0)
    return json.dumps(
        {"numRecords": file.rows, "minValues": lows, "maxValues": highs, "nullCount": nulls}
    )


class DeltaFolder:
    def __init__(self, location: str) -> None:
        self.location, self.place = location, place_of(location)
        self._strays: set[str] | None = None
        self._strays_found_at = -1

    def snapshot(self) -> Snapshot | None:
        is_table = DeltaTable.is_deltatable(outside_hadoop(self.location))
        return Snapshot(self.location) if is_table else None

    def create(
        self, schema: StructType, partition_by: list[str], properties: Mapping[str, str]
    ) -> Snapshot:
        with suppress(CommitFailedError):  # Another writer has just done it.
            DeltaTable.create(
                outside_hadoop(self.location),
                delta_schema(schema),
                "ignore",
                partition_by,
                configuration=properties,
                commit_properties=_ALONE,
                raise_if_key_not_exists=False,
            )
        return Snapshot(self.location)

    def next_batch(self, purpose: str) -> Batch:
        """For a writer with no checkpoint. Of two that get one number, only one can commit it."""
        writer, snapshot = _writer_for(purpose), self.snapshot()
        return Batch(writer, snapshot.last_batch(writer) + 1 if snapshot else 0)

    def find_strays(self) -> None:
        """Note, once, the files of batches that the table lacks: a killed run's or a live one's."""
        if self._strays is not None:
            return
        found = [one.path.removeprefix(f"{self.place[1]}/") for one in partition_files(self.place)]
        self._strays = set(filter(_batch_of, found))
        if snapshot := self.snapshot():
            self._strays -= _closed(snapshot, self._strays) | {one.path for one in snapshot.files}
            self._strays_found_at = snapshot.version

    def tidy(self, written: Iterable[DataFile], written_at: int) -> None:
        """Delete what a batch wrote after that version and did not commit, and such strays."""
        snapshot = Snapshot(self.location)
        self._discard(snapshot, {file.path for file in written}, written_at)
        if self._strays:
            self._strays -= self._discard(snapshot, self._strays, self._strays_found_at)

    def _discard(self, snapshot: Snapshot, paths: set[str], uncommitted_at: int) -> set[str]:
        """Once a table has a batch, no other file of that batch can be committed. Returns those.

        The log is read, and not the current files: one that was replaced still serves time travel.
        """
        (files, root), closed = self.place, _closed(snapshot, paths)
        unused = {path.rpartition("/")[2]: path for path in closed}
        for version in range(uncommitted_at + 1, snapshot.version + 1 if closed else 0):
            if (entry := _log_entry(self.place, version)) is None:
                return closed
            for name in _OUR_FILE.finditer(entry):
                unused.pop(name[0], None)
        for path in unused.values():
            with suppress(FileNotFoundError):
                files.delete_file(f"{root}/{path}")
        return closed


def _log_entry(place: Place, version: int) -> str | None:
    """None once it has expired."""
    files, root = place
    try:
        with files.open_input_stream(f"{root}/_delta_log/{version:020}.json") as entry:
            return str(entry.read(), "utf-8")
    except FileNotFoundError:
        return None


def _writer_for(purpose: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"rowq:{purpose}"))


def _is_stream(writer: str) -> bool:
    """Only the ids of streaming queries are random."""
    return uuid.UUID(writer).version == 4


def _batch_of(path: str) -> Batch | None:
    name = _OUR_FILE.fullmatch(path.rpartition("/")[2])
    return Batch(name["writer"], int(name["batch"])) if name else None


def _closed(snapshot: Snapshot, paths: set[str]) -> set[str]:
    return {path for path in paths if (batch := _batch_of(path)) and snapshot.has(batch)}


def delta_schema(schema: StructType) -> Schema:
    """Delta spells a schema as Spark does. Every field may be null, so later runs can omit it."""
    plain = schema.toNullable()
    if len({name.lower() for name in plain.names}) < len(plain.names):
        raise InvalidInput(f"Delta needs names that differ in more than case: {plain.names}.")
    for field in plain.fields:
        try:
            if re.search(r'"(void|variant)"(?!\s*:)', field.dataType.json()):
                raise ValueError
            Schema.from_json(StructType([field]).json())
        except ValueError:
            raise InvalidInput(
                f"The format delta cannot store {brief(field.name)}, which is "
                f"{field.dataType.simpleString().upper()}. Cast it with --query."
            ) from None
    return Schema.from_json(plain.json())


def joined(stored: StructType, wanted: StructType, *, widen: bool, inside: str = "") -> StructType:
    """The table's columns and the new ones. With `widen`, each of a type that holds both."""
    fields = {field.name.lower(): field for field in stored}
    for field in wanted.toNullable():
        was, name = fields.setdefault(field.name.lower(), field), inside + field.name
        kind = _joined_type(was.dataType, field.dataType, widen, name)
        if kind is None or was.name != field.name:
            raise InvalidInput(
                f"The Delta table has the column {brief(inside + was.name)} "
                f"{was.dataType.simpleString()}, and this run would write {brief(name)} "
                f"{field.dataType.simpleString()}. A column can only grow into a wider number, "
                "such as INT into BIGINT. Keep it as it is, or choose a new folder."
            )
        fields[field.name.lower()] = types.StructField(was.name, kind, True, was.metadata)
    return StructType(list(fields.values()))


def _joined_type(stored: DataType, wanted: DataType, widen: bool, name: str) -> DataType | None:
    match stored, wanted:
        case StructType() as old, StructType() as new:
            return joined(old, new, widen=widen, inside=f"{name}.")
        case types.ArrayType(elementType=one), types.ArrayType(elementType=other):
            element = _joined_type(one, other, widen, name)
            return None if element is None else types.ArrayType(element)
        case types.MapType(keyType=key, valueType=one), types.MapType() as new_map:
            value = _joined_type(one, new_map.valueType, widen, name)
            return None if value is None or key != new_map.keyType else types.MapType(key, value)
    if _holds(stored, wanted):
        return stored
    return (wanted if widen else stored) if _holds(wanted, stored) else None


def _holds(wide: DataType, narrow: DataType) -> bool:
    if isinstance(wide, types.DoubleType):
        return narrow.simpleString() in _FIT_A_DOUBLE
    if isinstance(wide, types.IntegralType) and not isinstance(narrow, types.IntegralType):
        return False
    if (room := _digits(wide)) and (needed := _digits(narrow)):
        return room[0] >= needed[0] and room[1] >= needed[1]
    return wide == narrow


def _digits(kind: DataType) -> tuple[int, int] | None:
    """Before and after the point."""
    if isinstance(kind, types.DecimalType):
        return kind.precision - kind.scale, kind.scale
    return (digits, 0) if (digits := _DIGITS.get(kind.simpleString())) else None
