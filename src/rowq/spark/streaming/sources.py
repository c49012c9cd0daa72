"""What `run` reads: a queue or its history, typed by a schema and passed through a query.

The driver first surveys the messages that a run would take, to find mistakes before they cost.
"""

import difflib
import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, functions as F, types
from pyspark.sql.types import StructType

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.filters import AllOf, Column, Exists, Field, Filter, Path, json_type
from rowq.model.limits import MAX_ID, brief, check_integer, check_name
from rowq.model.payload import read_json
from rowq.pipeline import bulk_reads, streams
from rowq.pipeline.bulk_reads import Scan
from rowq.spark.columns import MESSAGE_COLUMNS, Batches
from rowq.spark.options import Options, Target
from rowq.spark.streaming.backfill import BackfillSource, history_scan

SAMPLE_ROWS = 1_000

_REASONS_KEPT = 20
_PAYLOADS = types.StructType().add("payload", types.StringType())
logger = logging.getLogger("rowq.spark")


@dataclass
class PayloadSurvey:
    fitting: int = 0
    rejected: int = 0
    reasons: dict[int, str] = field(default_factory=dict)  # Of the first few, by message id.
    sample: list[pa.RecordBatch] = field(default_factory=list)  # The first rows that fit.


def survey(broker: Broker, scan: Scan, schema: types.StructType, *, whole: bool) -> PayloadSurvey:
    """Type every message of the scan, or only the first ones."""
    found, converter = PayloadSurvey(), Batches(schema, by_id=True)
    keys = bulk_reads.extent(broker, scan) if whole else _first_keys(broker, scan)
    for page in bulk_reads.read(broker, scan, keys, converter.fields):
        batches, misfits = converter.convert(page)
        for batch in batches:
            if found.fitting < SAMPLE_ROWS:
                found.sample.append(batch.slice(0, SAMPLE_ROWS - found.fitting))
            found.fitting += len(batch)
        found.rejected += len(misfits)
        found.reasons |= sorted(misfits.items())[: _REASONS_KEPT - len(found.reasons)]
    return found


def absent_fields(broker: Broker, scan: Scan, schema: types.StructType) -> list[str]:
    """A warning for each field of a payload's schema that no message has."""
    payloads, warnings = list(_first_payloads(broker, scan)), []
    for path, is_in_array, neighbours in _absent(schema, payloads, (), False):
        # A filter cannot look into an array, so there the first messages speak for all.
        if is_in_array or not bulk_reads.has_any(broker, scan, Exists(path)):
            similar = {name.lower(): name for name in neighbours}
            close = difflib.get_close_matches(path[-1].lower(), similar, n=1)
            warnings.append(
                f"No message has the field {brief('.'.join(path))}, so its column is all null."
                + (f" Did you mean {brief(similar[close[0]])}?" if close else "")
            )
    return warnings


def numbers_against_text(broker: Broker, unfiltered: Scan, test: Filter | None) -> list[str]:
    """A warning for each field that a filter orders as a number, and that holds only text."""
    paths = dict.fromkeys(
        part.path
        for part in _conditions(test)
        if isinstance(part, Field) and part.comparison != "=" and json_type(part.value) == "number"
    )
    return [
        f"--where compares {brief('.'.join(path))} with a number, but the messages hold it as "
        "text, so none matches. Send them with --schema, or filter with --schema and --query."
        for path in paths
        if not bulk_reads.has_any(broker, unfiltered, Field(path, ">=", -sys.float_info.max))
        and bulk_reads.has_any(broker, unfiltered, Field(path, ">=", ""))
    ]


def has_expiring(broker: Broker, scan: Scan) -> bool:
    return bulk_reads.has_any(broker, scan, Column("expires_at", ">", 0))


def _conditions(test: Filter | None) -> Iterator[Filter | None]:
    if isinstance(test, AllOf):
        for part in test.parts:
            yield from _conditions(part)
    else:
        yield test


def _first_keys(broker: Broker, scan: Scan) -> range:
    return bulk_reads.first_keys(broker, scan, SAMPLE_ROWS)


def _first_payloads(broker: Broker, scan: Scan) -> Iterator[Any]:
    converter = Batches(_PAYLOADS)
    pages = bulk_reads.read(broker, scan, _first_keys(broker, scan), converter.fields)
    for page in islice(pages, 1):  # Large payloads fill a page early, and one is enough to hold.
        for batch in converter.convert(page)[0]:
            for text in batch["payload"].to_pylist():
                with suppress(msgspec.MsgspecError, RecursionError):  # The stream rejects those.
                    yield read_json(text)


def _absent(
    kind: types.DataType, values: Sequence[Any], path: Path, is_in_array: bool
) -> Iterator[tuple[Path, bool, set[str]]]:
    """The fields that none of the values has, each with the unread fields that stand beside it."""
    if isinstance(kind, types.ArrayType):
        items = [item for value in values if isinstance(value, list) for item in value]
        yield from _absent(kind.elementType, items, path, True)
    objects = [value for value in values if isinstance(value, dict)]
    if isinstance(kind, types.StructType) and objects:
        present = set().union(*objects)
        for one in kind.fields:
            if one.name in present:
                inner = [value.get(one.name) for value in objects]
                yield from _absent(one.dataType, inner, (*path, one.name), is_in_array)
            else:
                yield (*path, one.name), is_in_array, present - set(kind.names)


_SAMPLE_SHOWN = 10
_TOO_MANY_TO_BE_CHANCE = 10
_SECONDS_BETWEEN_LOOKS = 5


class Preview(NamedTuple):
    """What a run would do."""

    read: int
    rejected: int
    reasons: dict[int, str]  # Why the first of them would be rejected, by message id.
    columns: dict[str, str]  # The output's types, by name.
    sample: list[dict[str, Any]]


class Source:
    """Checks all that it can before Spark is needed. `given` holds the data source's options."""

    def __init__(
        self, target: Target, given: Mapping[str, object], query: str | None, from_history: bool
    ) -> None:
        self.target, self.query, self.from_history = target, query, from_history
        self._given = {name: _text(name, one) for name, one in given.items() if one is not None}
        options = Options(self._given)
        self.queue, self.has_schema = options.queue(), "payloadSchema" in self._given
        self.stream = check_name(options.text("stream") or self.queue, "The stream's name")
        self._test = options.test
        self._max_rejects: Any = given.get("maxRejects")
        if self._max_rejects is not None:
            check_integer(self._max_rejects, "max_rejects", 0, MAX_ID)
            if not self.has_schema:
                raise InvalidInput("--max-rejects counts what does not fit --schema. Pass that.")
        if from_history:
            if self._given.keys() & {"stream", "groupRuns"}:
                raise InvalidInput("--from-history takes neither --stream nor --group-runs.")
            self._scan = history_scan(options)
            window = {name: self._given.get(name) for name in ("queue", "since", "until")}
            self._unfiltered = history_scan(Options({k: v for k, v in window.items() if v}))
        else:
            if self._given.keys() & {"since", "until"}:
                raise InvalidInput("--since and --until choose from history. Add --from-history.")
            self._unfiltered = bulk_reads.sample_for_stream(self.queue, self.stream)
            self._scan = bulk_reads.narrowed(self._unfiltered, self._test)
        self._began_at = datetime.now(UTC)
        self._next_look: float | None = 0.0  # None once it has seen messages.
        self._schema = StructType()

    def messages(self, spark: SparkSession) -> DataFrame:
        if self.from_history:
            spark.dataSource.register(BackfillSource)
        reader = spark.readStream.format(BackfillSource.name() if self.from_history else "rowq")
        rows = reader.options(url=self.target.url, **self._given).load()
        self._schema = rows.schema
        return rows

    def transformed(self, spark: SparkSession, rows: DataFrame, with_message: bool) -> DataFrame:
        """`with_message` adds the struct `_message`, which a schema always does."""
        message = F.struct(*(name for name in MESSAGE_COLUMNS if name != "payload"))
        if self.has_schema or with_message:
            rows = rows.select("payload.*" if self.has_schema else "*", message.alias("_message"))
        if self.query is None:
            return rows
        rows.createOrReplaceTempView("messages")
        result = spark.sql(self.query)
        if rows.isStreaming and not result.isStreaming:
            raise InvalidInput("The query must select from the view messages.")
        return result

    def check(self, broker: Broker) -> int:
        """Refuse a schema that is plainly wrong. Returns what a backfill will leave out."""
        self.look_for_mistakes(broker)
        if self.from_history and self._max_rejects is not None:
            found = survey(broker, self._scan, self._schema, whole=True)
            if found.rejected > self._max_rejects:
                raise _misfits(f"{found.rejected:,} messages do not fit the schema", found)
            return found.rejected
        if self.has_schema and self._max_rejects is None and self._is_new(broker):
            found = survey(broker, self._scan, self._schema, whole=False)
            if not found.fitting and found.rejected >= _TOO_MANY_TO_BE_CHANCE:
                raise _misfits(f"None of the first {found.rejected:,} messages fits", found)
        return 0

    def look_for_mistakes(self, broker: Broker) -> None:
        """Warn of absent fields and idle filters. On an empty queue, call it again later."""
        if self._next_look is None or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        warnings = numbers_against_text(broker, self._unfiltered, self._test)
        for scan in (self._scan, self._done_meanwhile()):
            if bulk_reads.first_keys(broker, scan, 1):
                self._next_look = None
                if isinstance(fields := self._schema["payload"].dataType, StructType):
                    warnings += absent_fields(broker, scan, fields)
                break
        for warning in warnings:
            self._next_look = None
            logger.warning("%s", warning)

    def has_expiring(self, broker: Broker) -> bool:
        return has_expiring(broker, self._scan)

    def preview(self, spark: SparkSession, broker: Broker) -> Preview:
        self.transformed(spark, self.messages(spark), False)
        self.look_for_mistakes(broker)
        found = survey(broker, self._scan, self._schema, whole=True)
        sample = pa.Table.from_batches(found.sample) if found.sample else []
        rows = self.transformed(spark, spark.createDataFrame(sample, self._schema), False)
        columns = {one.name: one.dataType.simpleString().upper() for one in rows.schema.fields}
        # All of the sample goes through the query, so that a row which makes it throw is found.
        shown = rows.toArrow().slice(0, _SAMPLE_SHOWN).to_pylist()
        return Preview(found.fitting, found.rejected, found.reasons, columns, shown)

    def _done_meanwhile(self) -> bulk_reads.Scan:
        scan = bulk_reads.select(self.queue, ["done"], {"since": self._began_at}, history=True)
        return bulk_reads.narrowed(scan, self._test)

    def _is_new(self, broker: Broker) -> bool:
        return not any(
            one.name == self.stream and one.batch for one in streams.list_streams(broker)
        )


def _misfits(finding: str, found: PayloadSurvey) -> InvalidInput:
    id_, reason = min(found.reasons.items())
    return InvalidInput(
        f"{finding}, so nothing was taken. Message {id_}: {reason}. Mend --schema with the help of "
        "--dry-run, or allow that many with --max-rejects."
    )


def _text(name: str, value: object) -> str:
    if isinstance(value, datetime):
        if value.tzinfo is None:
            raise InvalidInput(f"{name} needs a time zone.")
        return value.isoformat()
    return str(value)
