"""Statements that read many rows for Spark, a page of bounded size at a time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from rowq.model.filters import Column, Filter, all_of
from rowq.model.streaming import Lag
from rowq.model.time import SECOND, to_moment
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import TIME_FIELDS, Layout
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.reads.filters import compile_filter
from rowq.store.statement import Binder, Op, Statement, Tx

PAGE_BYTES = 16 * 1024 * 1024
_PAGE_ROWS = 20_000
# Due, though it may have to wait for an earlier message of its group or key.
WAITING = Column("is_waiting", "=", True)


@dataclass(frozen=True)
class Scan:
    """Which rows to read."""

    history: bool
    queue: str | None = None
    test: Filter | None = None
    withdrawn_too: bool = False

    @property
    def layout(self) -> Layout:
        return HISTORY if self.history else LIVE

    @property
    def key(self) -> str:
        return self.layout.table.key_columns[0]

    def narrowed(self, *tests: Filter | None) -> "Scan":
        return replace(self, test=all_of(self.test, *tests))

    def where(self, dialect: Dialect, bind: Binder) -> str:
        scope = "TRUE" if self.withdrawn_too else self.layout.scope(bind, self.queue)
        if self.test is None:
            return scope
        return f"{scope} AND {compile_filter(dialect, bind, self.layout, self.test)}"


def extent(tx: Tx, scan: Scan, most: int | None = None) -> Op[range]:
    """The keys from the first matching row to the last, or to the last of the first `most`."""
    bind = Binder()
    rows = f"{scan.layout.table.name} m WHERE {scan.where(tx.dialect, bind)}"
    if most is not None:
        rows = f"(SELECT m.{scan.key} FROM {rows} ORDER BY m.{scan.key} LIMIT {int(most)}) m"
    [(first, last)] = yield from bind.fetch(
        f"SELECT MIN(m.{scan.key}), MAX(m.{scan.key}) FROM {rows}"
    )
    return range(0) if first is None else range(first, last + 1)


def lag(tx: Tx, scan: Scan) -> Op[Lag]:
    """How many rows there are, and how long ago the first of them fell due, or ended."""
    dialect, bind = tx.dialect, Binder()
    since = "m.finished_at" if scan.history else "COALESCE(m.due_at, m.ready_at)"
    [(count, micros)] = yield from bind.fetch(
        f"SELECT COUNT(*), {dialect.micros(dialect.now)} - {dialect.micros(f'MIN({since})')} "
        f"FROM {scan.layout.table.name} m WHERE {scan.where(dialect, bind)}"
    )
    return Lag(int(count), None if micros is None else max(int(micros), 0) / SECOND)


def first_ending(tx: Tx, scan: Scan) -> Op[datetime | None]:
    dialect, bind = tx.dialect, Binder()
    [(micros,)] = yield from bind.fetch(
        f"SELECT {dialect.micros('MIN(m.finished_at)')} "
        f"FROM rowq_history m WHERE {scan.where(dialect, bind)}"
    )
    return None if micros is None else to_moment(int(micros))


def claim_times(tx: Tx, scan: Scan, ids: Sequence[int] | None = None) -> Op[Counter[int]]:
    """How many of the rows were last claimed at each time."""
    dialect, bind, table = tx.dialect, Binder(), scan.layout.table
    rows = f"{table.name} m" if ids is None else table.joined(dialect, bind, [(n,) for n in ids])
    found = yield from bind.fetch(
        f"SELECT {dialect.micros('m.last_attempt_at')}, COUNT(*) FROM {rows} "
        f"WHERE {scan.where(dialect, bind)} GROUP BY m.last_attempt_at"
    )
    return Counter({int(at): count for at, count in found})


def first_page(tx: Tx, scan: Scan, keys: range) -> Op[range]:
    """The leading keys whose rows fit in memory together."""
    length, rows = tx.dialect.byte_length, _PAGE_ROWS
    texts = [scan.layout.column(field) for field in ("payload", "headers", "last_error", "result")]
    size = " + ".join(f"COALESCE({length(text)}, 0)" for text in texts if text != "NULL")
    while True:
        bind = Binder()
        [(last, total)] = yield from bind.fetch(
            f"SELECT MAX(k), SUM(size) FROM (SELECT m.{scan.key} AS k, {size} AS size "
            f"FROM {_within(bind, scan, keys)} ORDER BY m.{scan.key} LIMIT {rows}) page"
        )
        if last is None:
            return keys
        if total <= PAGE_BYTES or rows == 1:
            return range(keys.start, last + 1)
        rows = max(min(rows // 2, rows * PAGE_BYTES // int(total)), 1)


def page(dialect: Dialect, scan: Scan, keys: range, fields: Sequence[str]) -> Statement:
    bind = Binder()
    columns, where = _columns(dialect, scan.layout, fields), scan.where(dialect, bind)
    source = _within(bind, scan, keys)
    return bind.statement(dialect.filtered_range(columns, source, where, len(keys)))


def held(dialect: Dialect, ids: Sequence[int], token: int, fields: Sequence[str]) -> Statement:
    bind = Binder()
    source = LIVE.table.joined(dialect, bind, [(id_,) for id_ in ids])
    return bind.statement(
        f"SELECT {_columns(dialect, LIVE, fields)} FROM {source} "
        f"WHERE m.lease_token = {bind(token)}"
    )


def _within(bind: Binder, scan: Scan, keys: range) -> str:
    return (
        f"{scan.layout.table.name} m "
        f"WHERE m.{scan.key} BETWEEN {bind(keys.start)} AND {bind(keys.stop - 1)}"
    )


def _columns(dialect: Dialect, layout: Layout, fields: Sequence[str]) -> str:
    derived = {
        "state": layout.state(dialect),
        "due_at": f"COALESCE({layout.column('due_at')}, m.ready_at)",
    }
    columns = {field: derived.get(field) or layout.column(field) for field in fields}
    return ", ".join(
        dialect.micros(sql) if field in TIME_FIELDS and sql != "NULL" else sql
        for field, sql in columns.items()
    )
