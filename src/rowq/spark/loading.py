"""Sends the records of users' files.

For CSV and JSON, each task reads files, or pieces of them, and stages their records itself.
Spark only schedules the tasks, and no record passes through its JVM. A task returns what it staged,
and the driver publishes all of that in the order of the files. A large file is cut into pieces as
`rowq.files.pieces` describes. If its pieces turn out to be unsound, what they staged is left
unpublished, and a second round of tasks reads that file whole.
"""

import os
import pickle
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, Self

import msgspec
from pyspark.sql import Column, DataFrame, SparkSession, functions as F
from pyspark.sql.types import BinaryType

from rowq.client.broker import Broker
from rowq.files import ReadOptions, Record, pieces, read_records
from rowq.files.csv_records import Columns
from rowq.files.pieces import Piece
from rowq.files.record import text_at
from rowq.model.draft import Prepared, check_destination
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.filters import Path
from rowq.model.limits import check_integer, check_key, check_name
from rowq.model.payload import encode_json
from rowq.pipeline import staging
from rowq.pipeline.staging import Chunk, StagedBatch, TaskRun
from rowq.spark import locations
from rowq.spark.locations import File
from rowq.spark.options import Target
from rowq.spark.sessions import explained
from rowq.spark.writers import JOB_PREFIX
from rowq.text.where import parse_field_text


@dataclass(frozen=True)
class Envelope:
    key_field: Path | None
    tenant: str | None
    tenant_field: Path | None

    @classmethod
    def parse(
        cls, key_field: str | None, tenant: str | None, tenant_field: str | None
    ) -> Self | None:
        """None if the messages are plain payloads, which load faster."""
        if tenant is not None and tenant_field is not None:
            raise InvalidInput("Give --tenant or --tenant-field, not both.")
        if key_field is None and tenant is None and tenant_field is None:
            return None
        return cls(
            None if key_field is None else parse_field_text(key_field),
            None if tenant is None else check_name(tenant, "tenant"),
            None if tenant_field is None else parse_field_text(tenant_field),
        )

    def draft(self, record: Record, queue: str) -> Prepared:
        """For a record of CSV or JSON."""
        line, payload = record
        try:
            draft = Prepared(queue, encode_json(payload, "Payload"), tenant=self.tenant)
            if self.key_field is not None:
                draft.dedupe_key = check_key(text_at(payload, self.key_field, "--key-field"), "key")
            if self.tenant_field is not None:
                name = text_at(payload, self.tenant_field, "--tenant-field")
                draft.tenant = check_name(name, "tenant")
        except InvalidInput as error:
            raise type(error)(f"Line {line}: {error}") from None
        return draft

    def around(self, rows: DataFrame) -> DataFrame:
        """Rows of Parquet, as the sink's layout `messages` takes them."""
        columns = [F.struct("*").alias("payload")]
        if self.key_field is not None:
            columns.append(_required(self.key_field, "key"))
        if self.tenant_field is not None:
            columns.append(_required(self.tenant_field, "tenant"))
        if self.tenant is not None:
            columns.append(F.lit(self.tenant).alias("tenant"))
        return rows.select(*columns)


def _required(field: Path, name: str) -> Column:
    value = F.col(".".join("`" + step.replace("`", "``") + "`" for step in field)).cast("string")
    missing = F.raise_error(F.lit(f"A record has no value in the {name} field, so none was sent."))
    return F.coalesce(value, missing).alias(name)


class Loaded(NamedTuple):
    records: int
    sent: int  # The other records had a key that was taken.


def load(
    spark: SparkSession,
    queue: str,
    path: str | os.PathLike[str],
    *,
    url: str | None = None,
    key_field: str | None = None,
    tenant: str | None = None,
    tenant_field: str | None = None,
    partitions: int = 4,
    **reading: Any,
) -> Loaded:
    """Send each record of a file, or of a folder's files, all or none.

    `reading` takes format, encoding, delimiter, header_line, footer_rows, schema, decimal, quote
    and records.
    """
    envelope = Envelope.parse(key_field, tenant, tenant_field)
    return Load(queue, os.fspath(path), url, envelope, partitions, reading).run(spark)


class Load:
    """Checks all that it can before Spark is needed."""

    def __init__(
        self,
        queue: str,
        path: str,
        url: str | None,
        envelope: Envelope | None,
        partitions: int,
        reading: Mapping[str, Any],
    ) -> None:
        self._queue, self._target = check_destination(queue), Target(url)
        self._envelope = envelope
        self._partitions = check_integer(partitions, "partitions", 1, 1_000)
        self._listing = locations.list_files(path)
        given = {name: value for name, value in reading.items() if value is not None}
        named = given.get("format", "parquet" if self._listing.is_parquet else "")
        self._text = None if named.lower() == "parquet" else ReadOptions(**given)
        if self._text is None and (extra := given.keys() - {"format"}):
            flag = min(extra).replace("_", "-")
            raise InvalidInput(f"--{flag} is for text, and this is Parquet. Leave it out.")

    def run(self, spark: SparkSession) -> Loaded:
        job = JOB_PREFIX + uuid.uuid4().hex
        with self._target.connect() as broker:  # Fail now on a wrong URL; a task would retry.
            broker.queue(self._queue).settings()
        with explained():
            if self._text is None:
                self._load_parquet(spark, job)
            else:
                batch = staging.StagedBatch(job, 0, recurs=False)
                TextLoad(
                    self._target, self._queue, batch, self._text, self._envelope, self._partitions
                ).run(spark, self._listing.files)
        with self._target.connect() as broker:
            return Loaded(*staging.totals(broker, job))

    def _load_parquet(self, spark: SparkSession, job: str) -> None:
        rows = spark.read.option("mergeSchema", True).parquet(self._listing.root)
        rows, layout = rows.coalesce(self._partitions), "rows"
        if self._envelope is not None:
            rows, layout = self._envelope.around(rows), "messages"
        writer = rows.write.format("rowq").mode("append")
        writer = writer.options(url=self._target.url, queue=self._queue, layout=layout)
        writer.options(txnAppId=job, txnVersion=0).save()


_WHOLE = Piece(0, None)
_BUFFER_ROWS, _BUFFER_BYTES = 2_000, 1_000_000
_write_json = msgspec.json.Encoder().encode


class _Part(NamedTuple):
    file: File
    piece: Piece

    @property
    def size(self) -> int:
        return (self.piece.end or self.file.size) - self.piece.start


class _StagedPiece(NamedTuple):
    attempt: TaskRun | None  # None if a piece was refused.
    spellings: set[tuple[str, str]]


@dataclass(frozen=True)
class TextLoad:
    target: Target
    queue: str
    batch: StagedBatch
    options: ReadOptions
    envelope: Envelope | None
    partitions: int

    def run(self, spark: SparkSession, files: list[File]) -> None:
        try:
            staged = self._stage_on(spark, self._cut(files))
            again = [_Part(file, _WHOLE) for file in files if not _is_sound(staged[file])]
            staged |= self._stage_on(spark, again)
            attempts = [one.attempt for file in files for one in staged[file] if one.attempt]
            with self.target.connect() as broker:
                staging.publish(broker, self.batch, self.queue, attempts)
        except BaseException:
            with suppress(RowqError), self.target.connect() as broker:  # Or else the sweep will.
                staging.abandon(broker, self.batch)
            raise

    def _cut(self, files: list[File]) -> list[_Part]:
        total, parts = sum(file.size for file in files) or 1, []
        for file in files:
            share = round(self.partitions * file.size / total)
            found = pieces.cut(file.open, file.path, file.size, share, self.options)
            parts += [_Part(file, piece) for piece in found]
        return parts

    def _stage_on(self, spark: SparkSession, parts: list[_Part]) -> dict[File, list[_StagedPiece]]:
        if not parts:
            return {}
        tasks = _shared_out(parts, self.partitions)
        work = F.udf(lambda n: pickle.dumps(self._task(tasks[n])), BinaryType(), useArrow=False)
        numbers = spark.range(len(tasks), numPartitions=len(tasks))
        rows = numbers.select("id", work.asNondeterministic()("id")).collect()
        results = {row[0]: row[1] for row in rows}
        staged: dict[File, list[_StagedPiece]] = {}
        for number, task in enumerate(tasks):
            for part, one in zip(task, pickle.loads(results[number]), strict=True):
                staged.setdefault(part.file, []).append(one)
        return staged

    def _task(self, parts: list[_Part]) -> list[_StagedPiece]:
        with self.target.connect() as broker:
            return [self._stage(broker, part) for part in parts]

    def _stage(self, broker: Broker, part: _Part) -> _StagedPiece:
        typed: Columns = {}
        chunks = self._chunks(self._records(part, typed))
        try:
            return _StagedPiece(staging.stage(broker, self.batch, chunks), pieces.spellings(typed))
        except InvalidInput as error:
            if part.piece != _WHOLE:
                return _StagedPiece(None, set())
            raise type(error)(f"{part.file.path!r}: {error} Nothing was sent.") from None

    def _records(self, part: _Part, typed: Columns) -> Iterator[Record]:
        file, piece = part
        if piece != _WHOLE:
            yield from pieces.read_piece(file.open, file.path, piece, self.options, typed)
            return
        with file.open() as stream:
            yield from read_records(stream, self.options, name=file.path)

    def _chunks(self, records: Iterator[Record]) -> Iterator[Chunk]:
        if (envelope := self.envelope) is None:
            return _chunks_of_payloads(records)
        return staging.chunks_of_drafts(envelope.draft(record, self.queue) for record in records)


def _chunks_of_payloads(records: Iterable[Record]) -> Iterator[Chunk]:
    """The reader has already checked each record against the limits of a payload."""
    lines: list[bytes] = []
    size = 0
    for line, payload in records:
        try:
            text = _write_json(payload)
        except UnicodeEncodeError:  # A few encodings, such as utf-7, can spell half a character.
            raise InvalidInput(f"Line {line}: the record holds a lone surrogate.") from None
        if len(lines) == _BUFFER_ROWS or size + len(text) > _BUFFER_BYTES:
            yield from staging.chunks_of_lines(lines)
            lines, size = [], 0
        lines.append(text)
        size += len(text)
    yield from staging.chunks_of_lines(lines)


def _shared_out(parts: list[_Part], most: int) -> list[list[_Part]]:
    """The parts in order, in at most `most` runs of about as many bytes each."""
    total, before, numbered = sum(part.size for part in parts) + 1, 0, []
    for part in parts:
        numbered.append(((before + part.size // 2) * most // total, part))
        before += part.size
    return [[part for _, part in run] for _, run in groupby(numbered, lambda pair: pair[0])]


def _is_sound(staged: list[_StagedPiece]) -> bool:
    attempts, spellings = zip(*staged, strict=True)
    return len(staged) == 1 or (None not in attempts and pieces.agree(spellings))
