"""Another queue as the destination of `run`, with or without each message's envelope.

The envelope is what a message was sent with besides its payload.
"""

import logging

from pyspark.sql import Column, DataFrame, SparkSession, functions as F
from pyspark.sql.streaming.readwriter import DataStreamWriter
from pyspark.sql.types import StructType

from rowq.model.draft import SendOptions, check_destination
from rowq.model.errors import InvalidInput
from rowq.spark.columns import MESSAGE_COLUMNS
from rowq.spark.locations import Folder, located
from rowq.spark.options import Target

QUEUE_PREFIX = "queue:"

# The other send options have done their work by the time that a message is due.
_OPTIONS = [name for name in SendOptions.__annotations__ if name in MESSAGE_COLUMNS]
_ENVELOPE = [*_OPTIONS, "expires_at"]

logger = logging.getLogger("rowq.spark")


class QueueOutput:
    def __init__(
        self,
        target: Target,
        destination: str,
        checkpoint: Folder | None,
        envelope: bool | None,
        are_fields: bool,  # The columns are the payload's own, even if one is named payload.
    ) -> None:
        self.queue = check_destination(destination.removeprefix(QUEUE_PREFIX))
        if checkpoint is None:
            raise InvalidInput("A stream to a queue needs a checkpoint folder. Pass --checkpoint.")
        self.checkpoint = located(checkpoint)
        self._target, self._envelope, self._are_fields = target, envelope, are_fields
        self._layout = "rows"

    def shaped(self, rows: DataFrame) -> DataFrame:
        names = [name for name in rows.columns if name != "_message"]
        has_payload = "payload" in names and not self._are_fields
        self._layout = "messages" if has_payload or self._envelope else "rows"
        lacking = [name for name in _ENVELOPE if not (has_payload and name in names)]
        if not self._envelope:
            if self._envelope is None and (dropped := [n for n in lacking if n in _OPTIONS]):
                logger.warning(
                    "The messages sent to %s lose their %s and ttl. Pass --envelope to carry them, "
                    "or --no-envelope if that is meant.",
                    *(self.queue, ", ".join(dropped)),
                )
            return rows.drop("_message")
        if lacking and "_message" not in rows.columns:
            raise InvalidInput("--envelope reads the column _message. Select it in the query.")
        own = [_column(name) for name in names]
        carried = [F.col("_message")[name].alias(name) for name in lacking]
        return rows.select(*(own if has_payload else [F.struct(*own).alias("payload")]), *carried)

    def check(self, schema: StructType) -> None:
        """The sink does that itself, before its first task."""

    def stored_columns(self, schema: StructType) -> None:
        return None

    def would_skip_batches(self) -> bool:
        return False

    def writer(self, spark: SparkSession, rows: DataFrame) -> DataStreamWriter:
        return rows.writeStream.format("rowq").options(
            url=self._target.url,
            queue=self.queue,
            layout=self._layout,
            keepExpiry=bool(self._envelope),
            checkpointLocation=self.checkpoint,
        )

    def tidy(self) -> None:
        """What a killed run has staged is deleted when its batch is published."""


def _column(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")
