"""The sinks. Tasks stage their rows, and the driver publishes those of the attempts that count."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import cast

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import (
    DataSourceArrowWriter,
    DataSourceStreamArrowWriter,
    WriterCommitMessage,
)
from pyspark.sql.types import StructType

from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_ID, check_name
from rowq.pipeline import staging
from rowq.pipeline.staging import StagedBatch, TaskRun
from rowq.spark import drafts
from rowq.spark.options import Options

Messages = list[WriterCommitMessage | None]

JOB_PREFIX = "job-"


@dataclass
class _Staged(WriterCommitMessage):
    batch: StagedBatch
    attempt: TaskRun
    query_id: str | None


class _Sink:
    def __init__(self, options: Options, schema: StructType) -> None:
        self._target, self._queue = options.target(), options.queue()
        self._has_send_options = options.choice("layout", ("rows", "messages")) == "messages"
        self._keeps_expiry = bool(options.boolean("keepExpiry"))
        if self._keeps_expiry and not self._has_send_options:
            raise InvalidInput("keepExpiry reads the column expires_at of layout=messages.")
        if self._has_send_options:
            drafts.check_columns(schema)
            for field in schema.fields:
                drafts.check_writable(field.dataType, field.name)
        elif not schema.fields:
            raise InvalidInput("There are no columns to write.")
        else:
            drafts.check_writable(schema)

    def _stage(self, batch: StagedBatch, rows: Iterator[pa.RecordBatch]) -> _Staged:
        with self._target.connect() as broker:
            chunks = chain.from_iterable(map(self._chunks, rows))
            return _Staged(batch, staging.stage(broker, batch, chunks), _query_id())

    def _chunks(self, rows: pa.RecordBatch) -> Iterator[staging.Chunk]:
        if self._has_send_options:
            return staging.chunks_of_drafts(drafts.drafts(rows, self._queue, self._keeps_expiry))
        return staging.chunks_of_lines(drafts.payloads(rows))

    def _publish(
        self, batch: StagedBatch, messages: Messages, alias: StagedBatch | None = None
    ) -> None:
        query_id = next((one.query_id for one in messages if isinstance(one, _Staged)), None)
        with self._target.connect() as broker:
            staging.publish(broker, batch, self._queue, _attempts(messages), alias, query_id)


class JobWriter(_Sink, DataSourceArrowWriter):
    def __init__(self, options: Options, schema: StructType) -> None:
        options.only("A write", "queue", "layout", "keepExpiry", "txnAppId", "txnVersion")
        super().__init__(options, schema)
        self._batch = StagedBatch(JOB_PREFIX + uuid.uuid4().hex, 0, recurs=False)
        self._alias: StagedBatch | None = None
        app, version = options.text("txnAppId"), options.integer("txnVersion", -1, 0, MAX_ID)
        if (app is None) != (version < 0):
            raise InvalidInput("Give both txnAppId and txnVersion, or neither.")
        if app is not None:
            name = check_name(app, "The option txnAppId")
            self._alias = StagedBatch(name, version, recurs=not name.startswith(JOB_PREFIX))
        with self._target.connect() as broker:  # Fail now on a wrong URL; a task would retry.
            broker.queue(self._queue).settings()

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        return self._stage(self._batch, iterator)

    def commit(self, messages: Messages) -> None:
        self._publish(self._batch, messages, self._alias)

    def abort(self, messages: Messages) -> None:
        with self._target.connect() as broker:
            staging.abandon(broker, self._batch)


class StreamWriter(_Sink, DataSourceStreamArrowWriter):
    """Spark builds another for `commit`, so only the tasks' messages can say whose batch it is."""

    def __init__(self, options: Options, schema: StructType) -> None:
        options.only("A streaming write", "queue", "layout", "keepExpiry")
        super().__init__(options, schema)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        query, number = current_micro_batch()
        return self._stage(StagedBatch(f"query-{query}", number, recurs=True), iterator)

    def commit(self, messages: Messages, batchId: int) -> None:
        if messages:
            self._publish(cast(_Staged, messages[0]).batch, messages)

    def abort(self, messages: Messages, batchId: int) -> None:
        # The batch stays open, since a restart runs it again.
        with self._target.connect() as broker:
            staging.discard(broker, _attempts(messages))


def current_micro_batch() -> tuple[str, int]:
    """In a task, the id of its query, which lasts as long as the checkpoint, and of its batch."""
    query, number = _query_id(), _task_property("streaming.sql.batchId")
    if query is None or number is None:
        raise InvalidInput("The rowq sink needs a micro-batch trigger.")
    return query, int(number)


def _query_id() -> str | None:
    return _task_property("sql.streaming.queryId")


def _task_property(name: str) -> str | None:
    task = TaskContext.get()
    return None if task is None else task.getLocalProperty(name)


def _attempts(messages: Messages) -> list[TaskRun]:
    return [message.attempt for message in messages if isinstance(message, _Staged)]
