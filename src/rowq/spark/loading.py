"""Sends the records of users' files, each file once.

Each task reads files, or pieces of them, and stages their records itself. Spark only schedules the
tasks, and no record passes through its JVM. A task returns what it staged, and the driver publishes
all of that in the order of the files, in the transaction that records them as loaded.

A large file is cut into pieces as `rowq.files.pieces` describes. If one of them is refused, what
they staged is left unpublished, and a second round of tasks reads that file whole.
"""

import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from pyspark.sql import SparkSession

from rowq.client.broker import Broker
from rowq.files import ReadOptions, Record
from rowq.files.pieces import Piece
from rowq.files.record import Drafter, check_record
from rowq.model.draft import Prepared, SendOptions, check_destination, prepare
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.limits import MAX_PAYLOAD_BYTES, check_integer
from rowq.model.time import Duration, to_seconds
from rowq.pipeline import chunks_of_drafts, chunks_of_lines, publish, read, stage, write_once
from rowq.spark.file_records import WHOLE, cut, is_parquet, records_of
from rowq.spark.listing import File, find, list_files, open_for_writing
from rowq.spark.options import Target
from rowq.spark.sessions import Spread, executors_of
from rowq.store.pipeline import staging
from rowq.store.pipeline.staging import FileKey, StagedBatch, StagedFile, TaskRun, Version

logger = logging.getLogger("rowq.spark")

T = TypeVar("T")

_write_json = msgspec.json.Encoder().encode


class Loaded(NamedTuple):
    records: int
    sent: int  # The other records had a key that was taken.
    files: int
    skipped: int  # Files that were loaded before.


def load(
    spark: SparkSession,
    queue: str,
    path: str | os.PathLike[str],
    *,
    url: str | None = None,
    key_field: str | None = None,
    group_field: str | None = None,
    tenant: str | None = None,
    tenant_field: str | None = None,
    partitions: int = 4,
    again: bool = False,
    watch: bool = False,
    settle: Duration = 10,
    **options: Any,
) -> Loaded:
    """Send each record of a file, or of a folder's files, all or none.

    Files that were loaded into this queue before are skipped, unless `again`. With `watch` it goes
    on until interrupted, and loads each file that has been left alone for `settle`.

    `options` are those of `send`, and format, encoding, delimiter, header_line, footer_rows,
    schema, decimal, date_order, quote, records and sheet.
    """
    sending = {name: options.pop(name) for name in options.keys() & SendOptions.__optional_keys__}
    fields = {"key": key_field, "group": group_field, "tenant": tenant_field}
    drafter = Drafter(cast(SendOptions, sending | {"tenant": tenant}), fields)
    job = Load(
        *(queue, os.fspath(path), url, drafter, ReadOptions(**options)),
        partitions=partitions,
        again=again,
        settle=settle if watch else None,
    )
    for loaded in job.rounds(executors_of(spark)):
        if loaded.skipped:
            logger.warning(
                "Files skipped, since they were loaded into %s before: %d. again=True sends them.",
                *(queue, loaded.skipped),
            )
    return loaded


class _Changed(InvalidInput):
    """A file was written to while it was read."""


class _Part(NamedTuple):
    file: File
    piece: Piece

    @property
    def size(self) -> int:
        return (self.piece.end or self.file.size) - self.piece.start


class Load:
    """Checks all that it can before Spark is needed. With `settle` it watches the path."""

    def __init__(
        self,
        queue: str,
        path: str,
        url: str | None,
        drafter: Drafter,
        options: ReadOptions,
        *,
        partitions: int,
        again: bool,
        settle: Duration | None,
    ) -> None:
        if again and settle is not None:
            raise InvalidInput("--again cannot go with --watch. Load again first, and then watch.")
        if drafter.has_one_key:
            raise InvalidInput("With one --key, a file would give one message. Use --key-field.")
        self._queue, self._path, self._target = check_destination(queue), path, Target(url)
        self._drafter, self._options, self._again = drafter, options, again
        self._partitions = check_integer(partitions, "partitions", 1, 1_000)
        self._settle = None if settle is None else to_seconds(settle, "settle")
        if options.format == "parquet":
            options.check_fit("Parquet")
        find(path)

    def rounds(self, executors: Spread) -> Iterator[Loaded]:
        """What each look at the path has loaded. There is one, or no end to them when watching."""
        if self._settle is not None:
            yield from self._watch(executors, self._settle)
        elif files := list_files(self._path):
            yield self._load(executors, files, files)
        else:
            raise InvalidInput(f"There is no file to load at {self._path!r}.")

    def _watch(self, executors: Spread, seconds: float) -> Iterator[Loaded]:
        """A file is taken once it has not changed for that long, and nobody is seen writing it."""
        first_seen: dict[File, float] = {}
        done: set[File] = set()
        while True:
            listed, now = list_files(self._path), time.monotonic()
            done.intersection_update(listed)
            first_seen = {one: first_seen.get(one, now) for one in listed if one not in done}
            ready = [one for one, at in first_seen.items() if now - at >= seconds]
            writing = open_for_writing() if ready else set()
            ready = [one for one in ready if one.real_path not in writing]
            loaded = Loaded(0, 0, 0, 0)
            with suppress(_Changed):
                loaded = self._load(executors, ready, listed) if ready else loaded
                done.update(ready)
            yield loaded
            time.sleep(min(max(seconds / 4, 0.05), 30))

    def _load(self, executors: Spread, files: list[File], listed: list[File]) -> Loaded:
        batch = StagedBatch.of_a_job()
        keys = {file: self._key(file) for file in files}
        with self._target.connect() as broker:
            known = {} if self._again else read(broker, staging.file_versions, [*keys.values()])
            last = {file: known.get(key, Version("", "")) for file, key in keys.items()}
            if not (touched := [file for file in files if file.stamp != last[file].stamp]):
                return Loaded(0, 0, 0, len(files))
            forgotten = self._rewritten(broker, touched, listed)
            try:
                digests, attempts = self._read(executors, batch, touched, last)
                staged = [
                    StagedFile(keys[one], one.path, Version(one.stamp, digest), attempts.get(one))
                    for one, digest in zip(touched, digests, strict=True)
                ]
                sending = batch, self._queue, staged, forgotten, self._again
                count = publish(broker, staging.publish_files, *sending)
            except BaseException:
                with suppress(RowqError):  # Or else the sweep will.
                    write_once(broker, staging.close, batch)
                raise
            return Loaded(*read(broker, staging.totals, batch.writer), count, len(files) - count)

    def _key(self, file: File) -> FileKey:
        """Another sheet or array of the same file has other records, so it counts as another."""
        chosen = (self._options.sheet and self._options.sheet.casefold(), self._options.records)
        table = "" if file.delta_table is None else _hash(file.delta_table, *chosen)
        return FileKey(self._queue, table, _hash(file.real_path, *chosen))

    def _rewritten(self, broker: Broker, new: list[File], listed: list[File]) -> list[FileKey]:
        """The loaded files that Delta tables have since replaced, with copies of their rows."""
        tables = {self._key(file).delta_table: file.delta_table for file in new if file.delta_table}
        current = {self._key(file) for file in listed if file.delta_table}
        gone: list[FileKey] = []
        for table, path in tables.items():
            gone += read(broker, staging.files_of, self._queue, table) - current
            if gone and not self._again:
                raise InvalidInput(
                    f"The Delta table {path!r} has been updated or compacted since it was loaded, "
                    "so its new files may repeat old rows. Pass --again to send all of it."
                )
        return gone

    def _read(
        self,
        executors: Spread,
        batch: StagedBatch,
        files: list[File],
        last: Mapping[File, Version],
    ) -> tuple[list[str], dict[File, list[TaskRun]]]:
        """The files' digests, and what was staged for those whose content is new."""
        try:
            digests = self._spread(executors, _digests, [_Part(file, WHOLE) for file in files])
            new = [one for one, its in zip(files, digests, strict=True) if its != last[one].digest]
            total = sum(file.size for file in new) or 1
            parts = [
                _Part(file, piece)
                for file in new
                for piece in cut(file, round(self._partitions * file.size / total), self._options)
            ]
            staged = self._stage_on(executors, batch, parts)
            unsound = [_Part(file, WHOLE) for file in new if None in staged[file]]
            staged |= self._stage_on(executors, batch, unsound)
        except InvalidInput:  # Half a file is often malformed, and that is not the cause.
            _refuse_changed(files)
            raise
        _refuse_changed(files)
        return digests, {file: list(filter(None, runs)) for file, runs in staged.items()}

    def _spread(
        self, executors: Spread, work: Callable[[list[_Part]], list[T]], parts: list[_Part]
    ) -> list[T]:
        """A result for each part, from tasks that have about as many bytes each."""
        total, before, numbered = sum(part.size for part in parts) + 1, 0, []
        for part in parts:
            numbered.append(((before + part.size // 2) * self._partitions // total, part))
            before += part.size
        runs = [[part for _, part in run] for _, run in groupby(numbered, lambda pair: pair[0])]
        return [one for results in executors(work, runs) for one in results]

    def _stage_on(
        self, executors: Spread, batch: StagedBatch, parts: list[_Part]
    ) -> dict[File, list[TaskRun | None]]:
        staged: dict[File, list[TaskRun | None]] = {}
        results = self._spread(executors, partial(self._task, batch), parts)
        for part, result in zip(parts, results, strict=True):
            staged.setdefault(part.file, []).append(result)
        return staged

    def _task(self, batch: StagedBatch, parts: list[_Part]) -> list[TaskRun | None]:
        with self._target.connect() as broker:
            return [self._stage(broker, batch, part) for part in parts]

    def _stage(self, broker: Broker, batch: StagedBatch, part: _Part) -> TaskRun | None:
        """None if a piece was refused."""
        records = records_of(*part, self._options)
        if self._drafter.is_plain:
            chunks = chunks_of_lines(map(_line, records))
        else:
            chunks = chunks_of_drafts(map(self._prepared, records))
        try:
            return stage(broker, batch, chunks)
        except InvalidInput as error:
            if part.piece != WHOLE:
                return None
            cause = str(error)
            if is_parquet(part.file, self._options):
                cause = re.sub(r"^Line", "Row", cause)
            raise type(error)(f"{part.file.path!r}: {cause} Nothing was sent.") from None

    def _prepared(self, record: Record) -> Prepared:
        try:
            return prepare(self._drafter.draft(record.payload), self._queue)
        except InvalidInput as error:
            raise type(error)(f"Line {record.line}: {error}") from None


def _hash(*names: str | None) -> str:
    return hashlib.sha256(ascii(names).encode()).hexdigest()


def _digests(parts: list[_Part]) -> list[str]:
    digests = []
    for file, _ in parts:
        with file.open() as stream:
            digests.append(hashlib.file_digest(cast(Any, stream), "sha256").hexdigest())
    return digests


def _refuse_changed(files: list[File]) -> None:
    if changed := next((file for file in files if file.has_changed()), None):
        raise _Changed(
            f"{changed.path!r} changed while it was read, so nothing was sent. "
            "Load it once it is whole, or use --watch."
        )


def _line(record: Record) -> bytes:
    try:
        text = _write_json(record.payload)
    except UnicodeEncodeError:  # A few encodings, such as utf-7, can spell half a character.
        raise InvalidInput(f"Line {record.line}: the record holds a lone surrogate.") from None
    if len(text) > MAX_PAYLOAD_BYTES or b"\\u0000" in text:
        check_record(record, "Keep large values in files, and send their paths.")
    return text
