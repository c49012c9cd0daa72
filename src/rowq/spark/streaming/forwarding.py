"""A queue or a topic as the destination of `run`.

Each message keeps its envelope, which is what it was sent with besides its payload.
"""

from typing import TypedDict

from pyspark.sql import Column, DataFrame, SparkSession, functions as F
from pyspark.sql.streaming.readwriter import DataStreamWriter
from pyspark.sql.types import StructType

from rowq.client.broker import Broker
from rowq.model import streaming
from rowq.model.draft import OnDuplicate, SendOptions
from rowq.model.errors import InvalidInput
from rowq.spark.columns import MESSAGE_COLUMNS
from rowq.spark.locations import Folder, located
from rowq.spark.options import Options, Target
from rowq.spark.writers import destination_of

PREFIXES = ("queue:", "topic:")

# The other send options have done their work by the time that a message is due.
_OPTIONS = [name for name in SendOptions.__annotations__ if name in MESSAGE_COLUMNS]


class ForwardOptions(TypedDict, total=False):
    """How messages are sent on."""

    envelope: bool | None  # By default it is carried.
    on_duplicate: OnDuplicate | None  # By default a key that is taken stops the run.


class QueueOutput:
    def __init__(
        self,
        target: Target,
        to: str,
        checkpoint: Folder | None,
        given: ForwardOptions,
        are_fields: bool,  # The columns are the payload's own, even if one is named payload.
        from_history: bool,
    ) -> None:
        kind, _, name = to.partition(":")
        self._options = {"url": target.url, kind: name}
        self._destination = destination_of(Options(self._options))
        if checkpoint is None:
            raise InvalidInput(
                f"A stream to a {kind} needs a folder of its own. Pass --checkpoint."
            )
        self.checkpoint = located(checkpoint)
        if on_duplicate := given.get("on_duplicate"):
            self._options["onDuplicate"] = on_duplicate
        self._envelope, self._are_fields = given.get("envelope"), are_fields
        self._layout = "rows"
        # A message in history has met its deadline, and a copy should not expire on arrival.
        self._keeps_expiry = self._envelope or (self._envelope is None and not from_history)
        self._carried = [*_OPTIONS, "expires_at"] if self._keeps_expiry else _OPTIONS

    def check_route(self, broker: Broker, source: str) -> None:
        name, is_topic, _ = self._destination
        queues = [one.queue for one in broker.topic(name).subscriptions()] if is_topic else [name]
        if not queues:
            raise streaming.no_subscribers(name)
        if source in queues:
            raise InvalidInput(f"A stream into its own queue, {source!r}, would never end.")

    def guarded(self, view: DataFrame, result: DataFrame) -> DataFrame | None:
        """If a query's `result` lacks the envelope: its view, which stops at any envelope."""
        lacking = self._lacking(result)
        if self._envelope is False or not lacking or "_message" in result.columns:
            return None
        if self._envelope:
            raise InvalidInput("--envelope reads the column _message. Select it in the query.")
        message = F.col("_message")
        names = [
            F.when(message[name] != 0 if name == "priority" else message[name].isNotNull(), name)
            for name in lacking
        ]
        lost = F.concat_ws(", ", *names)
        advice = "Select _message in the query too, or pass --no-envelope."
        why = F.format_string(f"Message %s would lose its %s. {advice}", message["id"], lost)
        return view.where(F.when(lost == "", True).otherwise(F.raise_error(why)))

    def shaped(self, rows: DataFrame) -> DataFrame:
        has_payload = self._has_payload(rows)
        carries = self._envelope is not False and "_message" in rows.columns
        self._layout = "messages" if has_payload or carries else "rows"
        if not carries:
            return rows.drop("_message")
        own = [_column(name) for name in rows.columns if name != "_message"]
        carried = [F.col("_message")[name].alias(name) for name in self._lacking(rows)]
        return rows.select(*(own if has_payload else [F.struct(*own).alias("payload")]), *carried)

    def _has_payload(self, rows: DataFrame) -> bool:
        return "payload" in rows.columns and not self._are_fields

    def _lacking(self, rows: DataFrame) -> list[str]:
        present = rows.columns if self._has_payload(rows) else []
        return [name for name in self._carried if name not in present]

    def check(self, schema: StructType) -> None:
        """The sink does that itself, before its first task."""

    def would_skip_batches(self) -> bool:
        return False

    def writer(self, spark: SparkSession, rows: DataFrame) -> DataStreamWriter:
        return rows.writeStream.format("rowq").options(
            **self._options,
            layout=self._layout,
            keepExpiry=self._keeps_expiry and self._layout == "messages",
            checkpointLocation=self.checkpoint,
        )

    def tidy(self) -> None:
        """What a killed run has staged is deleted when its batch is published."""


def _column(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")
