"""The files that `load` has sent to each queue.

A file is recorded in the transaction that publishes its messages, so a killed load has done both
or neither.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from rowq.store.pipeline import staging
from rowq.store.pipeline.staging import StagedBatch, TaskRun
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table

T = TypeVar("T")

FILES = Table("rowq_files", queue="name", delta_table="name", file="name")

_FILES_A_STATEMENT = 500


class FileKey(NamedTuple):
    """Paths may be longer than a key, so it holds their hashes."""

    queue: str
    delta_table: str  # Empty unless the file is part of one.
    file: str


class Version(NamedTuple):
    stamp: str  # The size and times, which spare reading a file that nobody has touched.
    digest: str


class StagedFile(NamedTuple):
    key: FileKey
    path: str
    version: Version
    attempts: Sequence[TaskRun] | None  # None if it was only touched since it was sent.


def versions(tx: Tx, keys: Sequence[FileKey]) -> Op[dict[FileKey, Version]]:
    """The version that was last sent, for each of the files that has one."""
    found = {}
    for part in _in_parts(keys):
        columns = f"{FILES.key_list(tx.dialect)}, m.stamp, m.digest"
        for *key, stamp, digest in (yield from FILES.select(tx.dialect, part, columns)):
            found[FileKey(*key)] = Version(stamp, digest)
    return found


def files_of(tx: Tx, queue: str, delta_table: str) -> Op[set[FileKey]]:
    bind = Binder()
    found = yield from bind.fetch(
        f"SELECT file FROM rowq_files WHERE queue = {bind(queue)} "
        f"AND delta_table = {bind(delta_table)}"
    )
    return {FileKey(queue, delta_table, file) for (file,) in found}


def publish(
    tx: Tx,
    batch: StagedBatch,
    queue: str,
    files: Sequence[StagedFile],
    forgotten: Sequence[FileKey],
    again: bool,
) -> Op[int]:
    """Send the files in order, but for those that another load has sent meanwhile.

    Returns how many were sent, also when it is repeated after a commit in doubt.
    """
    dialect, by_key, new = tx.dialect, {one.key: one for one in files}, set()
    for part in _in_parts(sorted(by_key)):
        yield from FILES.ensure(dialect, part)
        columns = f"{FILES.key_list(dialect)}, m.digest, m.job"
        rows = []
        for *key, digest, job in (yield from FILES.select(dialect, part, columns, lock="update")):
            file = by_key[FileKey(*key)]
            is_same = digest == file.version.digest
            if file.attempts is not None and (again or not is_same or job == batch.writer):
                new.add(file.key)
                rows.append((*key, file.path, *file.version, batch.writer))
            elif is_same:
                rows.append((*key, file.path, *file.version, job))
        changes = {name: f"g.{name}" for name in ("path", "stamp", "digest", "job")}
        yield from FILES.update(
            dialect, rows, changes, path="text", stamp="name", digest="name", job="name"
        )
    for part in _in_parts(forgotten):
        yield from FILES.delete(dialect, part)
    attempts = [attempt for one in files if one.key in new for attempt in one.attempts or ()]
    yield from staging.publish(tx, batch, staging.Destination(queue), attempts, None)
    return len(new)


def _in_parts(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[at : at + _FILES_A_STATEMENT] for at in range(0, len(items), _FILES_A_STATEMENT))
