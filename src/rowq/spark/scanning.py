"""Reads messages and consumes nothing: many at a time, or a sample that shows a run's mistakes."""

import difflib
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, cast

import pyarrow as pa
from pyspark.sql import types

from rowq.client.broker import Broker, database_of
from rowq.client.find.search import Criteria, FindOptions
from rowq.model.errors import InvalidInput
from rowq.model.filters import (
    AllOf,
    AnyOf,
    Column,
    Exists,
    Field,
    Filter,
    Path,
    all_of,
    json_type,
    only_given,
)
from rowq.model.flow import run
from rowq.model.limits import brief
from rowq.model.row import STREAM
from rowq.pipeline import patiently, read
from rowq.spark.columns import Batches, Converted
from rowq.spark.options import Options
from rowq.spark.typed import RESCUED, UNREADABLE, read_exactly
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.pipeline import scans
from rowq.store.pipeline.scans import WAITING, Scan
from rowq.store.reads.select import count as count_rows
from rowq.store.statement import Statement

SAMPLE_ROWS = 1_000

_REASONS_KEPT = 20
_TOO_MANY_TO_BE_CHANCE = 10
_NEARLY_EQUAL = 0.8
_PAYLOADS = types.StructType().add("payload", types.StringType())


def select(
    queue: str | None, states: Sequence[str] | None, options: FindOptions, *, history: bool
) -> Scan:
    """What `find` would give from one table, of one queue or of all."""
    given = cast(FindOptions, only_given(**options))
    sections = Criteria(states or ("finished" if history else "live"), given).sections(LIVE)
    if any((section.layout is HISTORY) != history for section in sections):
        raise InvalidInput(
            "The states done, dead and cancelled are in table=history, "
            "and the others in table=messages."
        )
    tests = tuple(section.test for section in sections if section.test)
    return Scan(history, queue, AnyOf(tests) if tests else None)


def history_scan(options: Options, window: Mapping[str, Any] | None = None) -> Scan:
    """Only what is done: a dead message can still be requeued, and would then arrive twice."""
    kept = {name: text and datetime.fromisoformat(text) for name, text in (window or {}).items()}
    criteria = cast(FindOptions, {**options.criteria(), **kept})
    return select(options.queue(), ["done"], criteria, history=True)


def sample_for_stream(queue: str, stream: str) -> Scan:
    """What is waiting in a queue, with the batch that the stream holds."""
    held = AllOf((Column("holder", "=", STREAM), Column("holder_name", "=", stream)))
    return Scan(False, queue, AnyOf((WAITING, held)))


def read_pages(broker: Broker, scan: Scan, keys: range, converter: Batches) -> Iterator[Converted]:
    while keys:
        page = read(broker, scans.first_page, scan, keys)
        yield fetch(broker, partial(scans.page, scan=scan, keys=page), converter)
        keys = range(page.stop, keys.stop)


def fetch(broker: Broker, query: Callable[..., Statement], converter: Batches) -> Converted:
    build = partial(query, fields=converter.fields)
    return converter.convert(patiently(lambda: run(database_of(broker).read_bulk(build))))


def _has_any(broker: Broker, scan: Scan, test: Filter) -> bool:
    count = partial(count_rows, layout=scan.layout, queue=scan.queue or "", most=1)
    return bool(read(broker, partial(count, test=all_of(scan.test, test))))


@dataclass
class Survey:
    fitting: int = 0
    rejected: int = 0
    reasons: dict[int, str] = field(default_factory=dict)  # Of the first few, by message id.
    sample: list[pa.RecordBatch] = field(default_factory=list)  # The first rows that fit.

    def refusal(self, finding: str) -> InvalidInput:
        id_, reason = min(self.reasons.items())
        return InvalidInput(
            f"{finding}, so nothing was consumed. Message {id_}: {reason}. Mend --schema with the "
            "help of --dry-run, or allow that many with --max-rejects."
        )

    def refuse_if_hopeless(self) -> None:
        if not self.fitting and self.rejected >= _TOO_MANY_TO_BE_CHANCE:
            raise self.refusal(f"None of the first {self.rejected:,} messages fits")


def survey(broker: Broker, scan: Scan, converter: Batches, most: int | None) -> Survey:
    """Type the first messages of the scan, or all. The converter learns how they spell numbers."""
    found, keys = Survey(), read(broker, scans.extent, scan, most)
    for batches, misfits in read_pages(broker, scan, keys, converter):
        for batch in batches:
            if found.fitting < SAMPLE_ROWS:
                found.sample.append(batch.slice(0, SAMPLE_ROWS - found.fitting))
            found.fitting += len(batch)
        found.rejected += len(misfits)
        found.reasons |= sorted(misfits.items())[: _REASONS_KEPT - len(found.reasons)]
    return found


def payloads(broker: Broker, scan: Scan, most: int | None) -> Iterator[list[Any]]:
    """Those of the first messages, or of all, a page at a time."""
    keys = read(broker, scans.extent, scan, most)
    for batches, _ in read_pages(broker, scan, keys, Batches(_PAYLOADS)):
        found = []
        for batch in batches:
            for text in batch["payload"].to_pylist():
                with suppress(*UNREADABLE):  # The stream rejects those.
                    found.append(read_exactly(text))
        yield found


def refuse_misspelt_fields(broker: Broker, scan: Scan, schema: types.StructType) -> None:
    """Refuse a field that no message has, if they have a nearly equal one that the schema lacks."""
    # Large payloads fill a page early, and one is enough to hold.
    for page in islice(payloads(broker, scan, SAMPLE_ROWS), 1):
        for path, is_in_array, unread in _absent(schema, page, (), False):
            near = _nearly(path[-1], unread)
            # A filter cannot look into an array, so there the first messages speak for all.
            if near and (is_in_array or not _has_any(broker, scan, Exists(path))):
                raise InvalidInput(
                    f"No message has the field {brief('.'.join(path))}. Did you mean "
                    f"{brief(near)}? Correct the schema, or name both. Nothing was consumed."
                )


def _nearly(name: str, others: set[str]) -> str | None:
    """Names with other digits, as address1 and address2, are different on purpose."""
    digits = re.findall(r"\d", name)
    plain = {_plain(one): one for one in sorted(others) if re.findall(r"\d", one) == digits}
    close = difflib.get_close_matches(_plain(name), plain, 1, _NEARLY_EQUAL)
    return plain[close[0]] if close else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()) or name


def _absent(
    kind: types.DataType, values: Sequence[Any], path: Path, is_in_array: bool
) -> Iterator[tuple[Path, bool, set[str]]]:
    """The fields that none of the values has, each with the unread fields that stand beside it."""
    if isinstance(kind, types.ArrayType):
        items = [item for value in values if isinstance(value, list) for item in value]
        yield from _absent(kind.elementType, items, path, True)
    objects = [value for value in values if isinstance(value, dict)]
    if isinstance(kind, types.StructType) and objects:
        present, read = set().union(*objects), {name.lower() for name in kind.names}
        unread = {name for name in present if name.lower() not in read}
        for one in kind.fields:
            if spellings := sorted(name for name in present if name.lower() == one.name.lower()):
                inner = [value.get(name) for value in objects for name in spellings]
                yield from _absent(one.dataType, inner, (*path, spellings[0]), is_in_array)
            elif one.name != RESCUED:
                yield (*path, one.name), is_in_array, unread


def refuse_numbers_against_text(broker: Broker, unfiltered: Scan, test: Filter | None) -> None:
    """Refuse a filter that orders a field as a number, if the messages hold only text there."""
    for part in _conditions(test):
        if isinstance(part, Field) and part.comparison != "=" and json_type(part.value) == "number":
            number, text = Field(part.path, ">=", -sys.float_info.max), Field(part.path, ">=", "")
            has_number = _has_any(broker, unfiltered, number)
            if not has_number and _has_any(broker, unfiltered, text):
                raise InvalidInput(
                    f"--where compares {brief('.'.join(part.path))} with a number, but the "
                    "messages hold it as text, so none would match. Send them with --schema, or "
                    "filter with --schema and --query."
                )


def _conditions(test: Filter | None) -> Iterator[Filter | None]:
    if isinstance(test, AllOf):
        for part in test.parts:
            yield from _conditions(part)
    else:
        yield test
