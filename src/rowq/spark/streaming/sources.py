"""What `run` reads: a queue or its history, typed by a schema and passed through a query."""

import logging
import re
from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, functions as F
from pyspark.sql.types import StructType

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.filters import Column
from rowq.model.limits import MAX_ID, check_integer, check_name
from rowq.model.payload import read_json
from rowq.pipeline import bulk_reads, streams
from rowq.spark.columns import MESSAGE_COLUMNS, Batches
from rowq.spark.inference import RESCUED, grown
from rowq.spark.options import Options, Target
from rowq.spark.streaming import survey
from rowq.spark.streaming.backfill import BackfillSource, history_scan
from rowq.spark.typed import Typing

_OF_A_SCHEMA = {"maxRejects", "decimal", "dateOrder"}
_SAMPLE_SHOWN = 10
_ROWS_TO_INFER_FROM = 20_000
_LIMIT_IN_A_PLAN = re.compile(r"^[\s:+-]*~GlobalLimit ", re.MULTILINE)  # ~ marks a stream.

logger = logging.getLogger("rowq.spark")


class Preview(NamedTuple):
    """What a run would do."""

    read: int
    rejected: int
    reasons: dict[int, str]  # Why the first of them would be rejected, by message id.
    columns: dict[str, str]  # The output's types, by name.
    sample: list[dict[str, Any]]
    schema: str | None  # What `auto` has found, as DDL.


class Source:
    """Checks all that it can before Spark is needed. `given` holds the data source's options."""

    def __init__(
        self,
        target: Target,
        given: Mapping[str, object],
        query: str | None,
        from_history: bool,
        rescue: bool | None,
    ) -> None:
        self.target, self.query, self.from_history = target, query, from_history
        self._given = {name: _text(name, one) for name, one in given.items() if one is not None}
        self._ddl, self._rescue = self._given.pop("payloadSchema", None), rescue
        self.has_schema = self._ddl is not None
        self.is_auto = (self._ddl or "").strip().lower() == "auto"
        self._given |= {"autoSchema": "true"} if self.is_auto else {}
        options = Options(self._given)
        self.queue, self._test, self._typing = options.queue(), options.test, Typing.of(options)
        self.stream = check_name(options.text("stream") or self.queue, "The stream's name")
        self._max_rejects: Any = given.get("maxRejects")
        if self._max_rejects is not None:
            check_integer(self._max_rejects, "max_rejects", 0, MAX_ID)
        if not self.has_schema and (rescue or self._given.keys() & _OF_A_SCHEMA):
            raise InvalidInput(
                "--max-rejects, --rescue, --decimal and --date-order go with --schema. Pass that."
            )
        if self.is_auto and rescue is False:
            raise InvalidInput(f"--schema auto needs {RESCUED}, for values that change their type.")
        if from_history:
            if self._given.keys() & {"stream", "groupRuns", "turns"}:
                raise InvalidInput("--from-history takes no --stream, --turns or --group-runs.")
            self._scan = history_scan(options)
            window = {name: self._given.get(name) for name in ("queue", "since", "until")}
            self._unfiltered = history_scan(Options({k: v for k, v in window.items() if v}))
        else:
            if self._given.keys() & {"since", "until"}:
                raise InvalidInput("--since and --until choose from history. Add --from-history.")
            self._unfiltered = bulk_reads.sample_for_stream(self.queue, self.stream)
            self._scan = bulk_reads.narrowed(self._unfiltered, self._test)
        self._schema = StructType()
        self._last_fields: StructType | None = None  # The payload's, in the stream's last run.
        self._inferred = StructType()

    def recall(self, broker: Broker, backfilled: Mapping[str, str]) -> None:
        """Go on with the columns that the stream has, or that a backfill has written so far."""
        # A query may use the column and yet leave it out.
        names = " ".join([*backfilled, self.query or ""])
        has_none = bool(backfilled) and RESCUED not in names
        if not self.from_history and (stored := streams.payload_schema(broker, self.stream)):
            self._last_fields = self._inferred = StructType.fromJson(read_json(stored))
            has_none = RESCUED not in self._last_fields.names
        if self._rescue is None:
            self._rescue = not has_none

    def infer(self, broker: Broker, *, whole: bool = False) -> bool:
        """Add the fields of the first messages, or of all. False if there is nothing to go by."""
        most = None if whole or self.from_history else _ROWS_TO_INFER_FROM
        self._grow(broker, self._scan, most)
        return self._last_fields is not None or bool(bulk_reads.first_keys(broker, self._scan, 1))

    def outgrow(self, broker: Broker) -> bool:
        """Add the fields of the batch that stopped the query. False if it has no new one."""
        before, held = self._inferred, Column("holder_name", "=", self.stream)
        self._grow(broker, bulk_reads.narrowed(self._scan, None if self.from_history else held))
        return self._inferred != before

    def _grow(self, broker: Broker, scan: bulk_reads.Scan, most: int | None = None) -> None:
        pages = survey.payloads(broker, scan, most)
        self._inferred = grown(self._inferred, chain.from_iterable(pages))

    def options(self) -> dict[str, str]:
        """For the data source."""
        ddl = self._inferred.toDDL() if self.is_auto else self._ddl
        if ddl is not None and self._rescue and not re.search(rf"\b{RESCUED}\b", ddl):
            ddl += f", {RESCUED} STRING"
        return {"url": self.target.url, **self._given} | ({"payloadSchema": ddl} if ddl else {})

    def messages(self, spark: SparkSession, *, at_once: bool = False) -> DataFrame:
        if self.from_history:
            spark.dataSource.register(BackfillSource)
        name = BackfillSource.name() if self.from_history else "rowq"
        reader = spark.read if at_once else spark.readStream
        rows = reader.format(name).options(**self.options()).load()
        self._schema = rows.schema
        return rows

    def view(self, rows: DataFrame, with_message: bool) -> DataFrame:
        """`with_message` adds the struct `_message`, which a schema always does."""
        message = F.struct(*(name for name in MESSAGE_COLUMNS if name != "payload"))
        if self.has_schema or with_message:
            return rows.select("payload.*" if self.has_schema else "*", message.alias("_message"))
        return rows

    def queried(self, spark: SparkSession, view: DataFrame) -> DataFrame:
        if self.query is None:
            return view
        view.createOrReplaceTempView("messages")
        result = spark.sql(self.query)
        if view.isStreaming and not result.isStreaming:
            raise InvalidInput("The query must select from the view messages.")
        return result

    def refuse_limit(self, spark: SparkSession) -> None:
        """Call it after `queried`. A LIMIT on some table that the query joins does no harm."""
        if self.query is not None and not self.from_history:
            plans = spark.sql(f"EXPLAIN EXTENDED {self.query}").collect()
            if any(_LIMIT_IN_A_PLAN.search(plan) for (plan,) in plans):
                raise InvalidInput(
                    "With a LIMIT, the messages beyond it would be consumed and written nowhere. "
                    "To look at a few, use --dry-run with no --to."
                )

    def check(self, broker: Broker) -> int:
        """Refuse what is plainly a mistake. Returns what a backfill will leave out."""
        self._refuse_mistakes(broker)
        if self.from_history and self._max_rejects is not None:
            found = self._survey(broker, None)
            if found.rejected > self._max_rejects:
                raise found.refusal(f"{found.rejected:,} messages do not fit the schema")
            return found.rejected
        is_new = self.has_schema and not self.is_auto and self._last_fields is None
        if is_new and self._max_rejects is None:
            self._survey(broker, survey.SAMPLE_ROWS).refuse_if_hopeless()
        return 0

    def _refuse_mistakes(self, broker: Broker) -> None:
        survey.refuse_numbers_against_text(broker, self._unfiltered, self._test)
        fields = self._schema["payload"].dataType
        if isinstance(fields, StructType) and not self.is_auto and fields != self._last_fields:
            survey.refuse_misspelt_fields(broker, self._scan, fields)

    def _survey(self, broker: Broker, most: int | None) -> survey.Survey:
        return survey.survey(broker, self._scan, Batches(self._schema, self._typing), most)

    def preview(self, spark: SparkSession, broker: Broker, with_message: bool) -> Preview:
        self.queried(spark, self.view(self.messages(spark), with_message))
        try:
            self._refuse_mistakes(broker)
        except InvalidInput as mistake:
            logger.warning("A run would be refused. %s", mistake)
        found = self._survey(broker, None)
        sample = pa.Table.from_batches(found.sample) if found.sample else []
        rows = self.queried(
            spark, self.view(spark.createDataFrame(sample, self._schema), with_message)
        )
        columns = {one.name: one.dataType.simpleString().upper() for one in rows.schema.fields}
        # All of the sample goes through the query, so that a row which makes it throw is found.
        shown = rows.toArrow().slice(0, _SAMPLE_SHOWN).to_pylist()
        ddl = StructType(self._inferred.fields[:-1]).toDDL() if self.is_auto else None
        return Preview(found.fitting, found.rejected, found.reasons, columns, shown, ddl)


def _text(name: str, value: object) -> str:
    if isinstance(value, datetime):
        if value.tzinfo is None:
            raise InvalidInput(f"{name} needs a time zone.")
        return value.isoformat()
    return str(value)
