"""Reads messages for Spark and consumes nothing: many at a time, or a sample ahead of a run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from rowq.client.broker import Broker, database_of
from rowq.client.find.search import Criteria, FindOptions
from rowq.model.errors import InvalidInput
from rowq.model.filters import AllOf, AnyOf, Column, Filter, all_of, only_given
from rowq.model.row import STREAM
from rowq.model.streaming import Lag
from rowq.pipeline import outages
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.pipeline import lag, scans
from rowq.store.pipeline.scans import WAITING, Scan as Scan
from rowq.store.reads.select import count as count_rows
from rowq.store.statement import Statement
from rowq.store.table import Records

Page = bytearray | Records  # CSV under a header line, or rows. Times are microseconds.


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


def extent(broker: Broker, rows: Scan) -> range:
    return outages.read(broker, partial(scans.extent, scan=rows), seconds=0)


def measure(broker: Broker, history: Scan) -> Lag:
    """How many rows there are, and how long ago the first of them ended."""
    return outages.read(broker, partial(lag.of_history, scan=history))


def read(broker: Broker, rows: Scan, keys: range, fields: Sequence[str]) -> Iterator[Page]:
    while keys:
        page = outages.read(broker, partial(scans.first_page, scan=rows, keys=keys))
        yield _fetch(broker, partial(scans.page, scan=rows, keys=page, fields=fields))
        keys = range(page.stop, keys.stop)


def read_held(broker: Broker, ids: Sequence[int], token: int, fields: Sequence[str]) -> Page:
    return _fetch(broker, partial(scans.held, ids=ids, token=token, fields=fields))


def _fetch(broker: Broker, build: Callable[[Dialect], Statement]) -> Page:
    return outages.patiently(lambda: database_of(broker).read_bulk(build))


def sample_for_stream(queue: str, stream: str) -> Scan:
    """What is waiting in a queue, with the batch that the stream holds."""
    held = AllOf((Column("holder", "=", STREAM), Column("holder_name", "=", stream)))
    return Scan(False, queue, AnyOf((WAITING, held)))


def narrowed(scan: Scan, test: Filter | None) -> Scan:
    return replace(scan, test=all_of(scan.test, test))


def first_keys(broker: Broker, scan: Scan, most: int, after: int = 0) -> range:
    """A range of keys that holds the first `most` matching rows beyond the key `after`."""
    return outages.read(broker, partial(scans.first_matches, scan=scan, most=most, after=after))


def has_any(broker: Broker, scan: Scan, test: Filter) -> bool:
    count = partial(count_rows, layout=scan.layout, queue=scan.queue or "", most=1)
    return bool(outages.read(broker, partial(count, test=all_of(scan.test, test))))
