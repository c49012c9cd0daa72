"""Statements that read many rows for Spark, a page of bounded size at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from rowq.model.filters import Column, Filter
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

    def where(self, dialect: Dialect, bind: Binder) -> str:
        scope = "TRUE" if self.withdrawn_too else self.layout.scope(bind, self.queue)
        if self.test is None:
            return scope
        return f"{scope} AND {compile_filter(dialect, bind, self.layout, self.test)}"


def extent(tx: Tx, scan: Scan) -> Op[range]:
    """The keys from the first matching row to the last."""
    bind = Binder()
    [(first, last)] = yield from bind.fetch(
        f"SELECT MIN(m.{scan.key}), MAX(m.{scan.key}) FROM {scan.layout.table.name} m "
        f"WHERE {scan.where(tx.dialect, bind)}"
    )
    return range(0) if first is None else range(first, last + 1)


def first_matches(tx: Tx, scan: Scan, most: int, after: int) -> Op[range]:
    """The keys of the first `most` matching rows beyond the key `after`, from first to last."""
    bind = Binder()
    [(first, last)] = yield from bind.fetch(
        f"SELECT MIN(k), MAX(k) FROM (SELECT m.{scan.key} AS k FROM {scan.layout.table.name} m "
        f"WHERE m.{scan.key} > {bind(after)} AND {scan.where(tx.dialect, bind)} "
        f"ORDER BY m.{scan.key} LIMIT {int(most)}) matches"
    )
    return range(0) if first is None else range(first, last + 1)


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
