"""The sinks. Tasks stage their rows, and the driver publishes those of the attempts that count."""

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

from rowq.model import streaming
from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_ID, check_name
from rowq.pipeline import chunks_of_drafts, chunks_of_lines, publish, stage, write_once
from rowq.spark import drafts
from rowq.spark.options import Options
from rowq.store.pipeline import staging
from rowq.store.pipeline.staging import Chunk, Destination, StagedBatch, TaskRun

Messages = list[WriterCommitMessage | None]

QUERY_ID = "sql.streaming.queryId"  # This id lasts as long as the query's checkpoint.

_OF_A_SINK = ("queue", "topic", "layout", "keepExpiry", "onDuplicate")


@dataclass
class _Staged(WriterCommitMessage):
    batch: StagedBatch
    attempt: TaskRun
    query_id: str | None


def destination_of(options: Options) -> Destination:
    if (topic := options.text("topic")) is None:
        return Destination(options.queue())
    if options.text("queue") is not None:
        raise InvalidInput("Give the option queue or the option topic, not both.")
    return Destination(check_name(topic, "The topic's name"), is_topic=True)


class _Sink:
    def __init__(self, options: Options, schema: StructType, is_stream: bool) -> None:
        self._target, self._to = options.target(), destination_of(options)
        self._has_send_options = options.choice("layout", ("rows", "messages")) == "messages"
        if (keeps_expiry := options.boolean("keepExpiry")) and not self._has_send_options:
            raise InvalidInput("keepExpiry reads the column expires_at of layout=messages.")
        # A copy of a message that has ended should not expire on arrival.
        is_live = "finished_at" not in schema.names
        self._keeps_expiry = is_live if keeps_expiry is None else keeps_expiry
        self._on_duplicate = None
        if options.text("onDuplicate") is not None:
            self._on_duplicate = options.choice("onDuplicate", ("ignore", "replace"))
        elif not {"on_duplicate", "key_window"} & set(schema.names):
            # A job may be run again to send what is missing. A stream sends each row once anyway,
            # and it is chance whether two of its rows fall into one batch.
            self._to = self._to._replace(refuses_keys="taken" if is_stream else "repeated")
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
            return _Staged(batch, stage(broker, batch, chunks), _task_property(QUERY_ID))

    def _chunks(self, rows: pa.RecordBatch) -> Iterator[Chunk]:
        if self._has_send_options:
            made = drafts.drafts(rows, self._to.name, self._keeps_expiry, self._on_duplicate)
            return chunks_of_drafts(made)
        return chunks_of_lines(drafts.payloads(rows))

    def _publish(
        self, batch: StagedBatch, messages: Messages, alias: StagedBatch | None = None
    ) -> None:
        query_id = next((one.query_id for one in messages if isinstance(one, _Staged)), None)
        with self._target.connect() as broker:
            publish(broker, staging.publish, batch, self._to, _attempts(messages), alias, query_id)


class JobWriter(_Sink, DataSourceArrowWriter):
    def __init__(self, options: Options, schema: StructType) -> None:
        options.only("A write", *_OF_A_SINK, "txnAppId", "txnVersion")
        super().__init__(options, schema, is_stream=False)
        self._batch = StagedBatch.of_a_job()
        self._alias: StagedBatch | None = None
        app, version = options.text("txnAppId"), options.integer("txnVersion", -1, 0, MAX_ID)
        if (app is None) != (version < 0):
            raise InvalidInput("Give both txnAppId and txnVersion, or neither.")
        if app is not None:
            name = check_name(app, "The option txnAppId")
            self._alias = StagedBatch(name, version, recurs=True)
        with self._target.connect() as broker:  # Fail now on a wrong URL; a task would retry.
            if not self._to.is_topic:
                broker.queue(self._to.name).settings()
            elif not broker.topic(self._to.name).subscriptions():
                raise streaming.no_subscribers(self._to.name)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        return self._stage(self._batch, iterator)

    def commit(self, messages: Messages) -> None:
        self._publish(self._batch, messages, self._alias)

    def abort(self, messages: Messages) -> None:
        with self._target.connect() as broker:
            write_once(broker, staging.close, self._batch)


class StreamWriter(_Sink, DataSourceStreamArrowWriter):
    """Spark builds another for `commit`, so only the tasks' messages can say whose batch it is."""

    def __init__(self, options: Options, schema: StructType) -> None:
        options.only("A streaming write", *_OF_A_SINK)
        super().__init__(options, schema, is_stream=True)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        query, number = _task_property(QUERY_ID), _task_property("streaming.sql.batchId")
        if query is None or number is None:
            raise InvalidInput("The rowq sink needs a micro-batch trigger.")
        return self._stage(StagedBatch(f"query-{query}", int(number), recurs=True), iterator)

    def commit(self, messages: Messages, batchId: int) -> None:
        if messages:
            self._publish(cast(_Staged, messages[0]).batch, messages)

    def abort(self, messages: Messages, batchId: int) -> None:
        # The batch stays open, since a restart runs it again.
        with self._target.connect() as broker:
            for attempt in _attempts(messages):
                write_once(broker, staging.discard, attempt.id)


def _task_property(name: str) -> str | None:
    task = TaskContext.get()
    return None if task is None else task.getLocalProperty(name)


def _attempts(messages: Messages) -> list[TaskRun]:
    return [message.attempt for message in messages if isinstance(message, _Staged)]
