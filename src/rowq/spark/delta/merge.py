"""Merges changes into a Delta table by key, with two rounds of tasks and one commit.

The changes are first *staged*: written as Parquet files, with one row for each key. In the first
round each task looks for their keys in some of the table's files, and rewrites those without the
rows that a change replaces. It also notes the changes that are older than the table's row. The
second round writes the rest of the changes. So only lists of files reach the driver.

A deleted key leaves a *tombstone*: its key and sequence, in a second Delta table that readers do
not see. Tombstones are committed first. If the delete itself then fails, it is run again.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.spark.delta.files import DataFile, FileWriter, Rows, in_tasks, read_all
from rowq.spark.sessions import Spread

DELETES = "_rowq_deletes"  # A staged change's last column: 1 for a delete, and otherwise 0.

_STALE = pa.schema({"staged": pa.int64(), "row": pa.int64()})
_SMALL_BYTES, _SMALL_ROWS = 4 * 1024 * 1024, 100_000
_MOST_SMALL_FILES = 16  # In one partition. Every merge must open each, so more are joined.


class Merged(NamedTuple):
    added: list[DataFile]
    removed: list[DataFile]
    notes: list[DataFile]  # Of stale changes. They are for no commit.


class _Task(NamedTuple):
    files: list[DataFile]
    are_tombstones: bool


@dataclass(frozen=True)
class Merge:
    key: Sequence[str]
    sequence: Sequence[str]  # With none, a change always replaces the table's row.
    is_sequence_unique: bool  # Then an equal one is a replay, which may also undo a delete.

    def stage(self, writer: FileWriter, changes: Iterable[Rows]) -> list[DataFile]:
        schema = writer.schema.append(pa.field(DELETES, pa.int8()))
        staging = FileWriter(writer.table, writer.prefix, schema)
        return staging.write(map(self._without_nulls, changes))

    def _without_nulls(self, changes: Rows) -> Rows:
        named = _flat(pa.table(changes).select([*self.key, *self.sequence]))
        for name, column in zip(named.column_names, named.columns, strict=True):
            if column.null_count:
                raise InvalidInput(
                    f"A change has no {brief(name)}, so it cannot be merged. Declare the field NOT "
                    "NULL in --schema, and such messages go dead, or mend them with a query."
                )
        return changes

    def apply(
        self,
        spread: Spread,
        writer: FileWriter,
        staged: Sequence[DataFile],
        stored: Sequence[DataFile],
        tombstones: Sequence[DataFile] | None,  # None if `stored` are the tombstones themselves.
    ) -> Merged:
        job = _Job(self, writer, staged, int(tombstones is None), _to_join(stored))
        reached = [file for file in stored if file.path in job.joined or job.changes_for([file])]
        graves = [file for file in tombstones or () if job.changes_for([file])]
        tasks = [_Task(files, False) for files in in_tasks(reached)]
        tasks += [_Task(files, True) for files in in_tasks(graves)]
        results = spread(job.take_out, tasks)
        added, removed, notes = ([*chain(*(one[at] for one in results))] for at in range(3))
        incoming = [file for file in staged if job.keeps in file.ranges[DELETES]]
        added += chain(*spread(replace(job, notes=notes).put_in, in_tasks(incoming)))
        return Merged(added, removed, notes)


def _to_join(files: Sequence[DataFile]) -> set[str]:
    small = [one for one in files if one.size < _SMALL_BYTES and (one.rows or 0) < _SMALL_ROWS]
    counts = Counter(str(file.partition) for file in small)
    return {file.path for file in small if counts[str(file.partition)] > _MOST_SMALL_FILES}


@dataclass(frozen=True)
class _Job:
    merge: Merge
    writer: FileWriter
    staged: Sequence[DataFile]
    keeps: int  # The changes whose DELETES is this become rows.
    joined: set[str]  # Small files, which are rewritten whether or not they change.
    notes: Sequence[DataFile] = ()

    def changes_for(self, files: Sequence[DataFile]) -> list[int]:
        """The numbers of the staged files whose keys may be in those files."""
        return [
            number
            for number, changes in enumerate(self.staged)
            if any(self._may_meet(changes, file) for file in files)
        ]

    def _may_meet(self, one: DataFile, other: DataFile) -> bool:
        return all(
            one.ranges[name][0] <= other.ranges[name][1]
            and other.ranges[name][0] <= one.ranges[name][1]
            for name in self.merge.key
            if name in one.ranges and name in other.ranges
        )

    def take_out(self, task: _Task) -> Merged:
        stored = pa.concat_tables(self._keys(file, at) for at, file in enumerate(task.files))
        key = [name for name in stored.column_names if name.startswith("key")]
        ties_lose = task.are_tombstones and not self.merge.is_sequence_unique
        replaced, stale = [stored.select(["file", "row"]).slice(0, 0)], []
        for number in self.changes_for(task.files):
            changes = self._keys(self.staged[number], number)
            if self.keeps:
                changes = changes.filter(pc.field("deletes") == 1)
            pairs = stored.join(changes, key, None, "inner", right_suffix="'", use_threads=False)
            is_stale = pa.repeat(ties_lose, len(pairs))
            for at in reversed(range(len(self.merge.sequence))):
                old, new = pairs[f"sequence{at}"], pairs[f"sequence{at}'"]
                is_stale = pc.if_else(pc.equal(new, old), is_stale, pc.less(new, old))
            is_stale = pc.fill_null(is_stale, False)  # A row from before the column was added.
            replaced.append(pairs.select(["file", "row"]).filter(pc.invert(is_stale)))
            stale.append(pairs.filter(is_stale).select(["file'", "row'"]))
        noting = FileWriter(self.writer.table, self.writer.prefix, _STALE)
        notes = noting.write(rows.rename_columns(_STALE.names) for rows in stale)
        if task.are_tombstones:
            return Merged([], [], notes)
        gone = pa.concat_tables(replaced)
        changed = [
            (file, rows)
            for at, file in enumerate(task.files)
            if len(rows := gone.filter(pc.field("file") == at)["row"]) or file.path in self.joined
        ]
        kept = chain.from_iterable(_without(*one, self.writer.schema) for one in changed)
        return Merged(self.writer.write(kept), [file for file, _ in changed], notes)

    def put_in(self, files: list[DataFile]) -> list[DataFile]:
        schema = self.writer.schema.append(pa.field(DELETES, pa.int8()))

        def current(file: DataFile) -> Iterator[pa.Table]:
            is_here = pc.field("staged") == self.staged.index(file)
            noted = (rows.filter(is_here) for rows in read_all(self.notes, _STALE))
            stale = pa.concat_tables([_STALE.empty_table(), *noted])["row"]
            for rows in _without(file, stale, schema):
                yield rows.filter(pc.equal(rows[DELETES], self.keeps))

        return self.writer.write(chain.from_iterable(map(current, files)))

    def _keys(self, file: DataFile, number: int) -> pa.Table:
        """The key and sequence of each of a file's rows, under names that cannot clash."""
        key, sequence = self.merge.key, self.merge.sequence
        schema = pa.schema([self.writer.schema.field(name) for name in (*key, *sequence)])
        schema = schema.append(pa.field(DELETES, pa.int8()))
        rows = pa.concat_tables([schema.empty_table(), *file.read(schema)])
        columns = {f"key{at}": one for at, one in enumerate(_flat(rows.select(key)).columns)}
        columns |= {f"sequence{at}": rows[name] for at, name in enumerate(sequence)}
        place = {"file": pa.repeat(number, len(rows)), "row": pa.arange(0, len(rows))}
        return pa.table(columns | place | {"deletes": rows[DELETES]})


def _without(file: DataFile, numbers: pa.ChunkedArray, schema: pa.Schema) -> Iterator[pa.Table]:
    """A file's rows, but for those at these places."""
    start, left_out = 0, numbers.combine_chunks()
    for rows in file.read(schema):
        stop = start + len(rows)
        here = left_out.filter(pc.and_(pc.greater_equal(left_out, start), pc.less(left_out, stop)))
        yield rows.filter(pc.invert(pc.is_in(pa.arange(start, stop), here))) if len(here) else rows
        start = stop


def _flat(rows: pa.Table) -> pa.Table:
    """With a column for each field of a struct, such as a window's start and end."""
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    return rows
