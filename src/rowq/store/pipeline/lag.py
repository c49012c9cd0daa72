"""How far a stream or an export is behind."""

from typing import Any

import msgspec

from rowq.model.filters import Filter, all_of
from rowq.model.streaming import Lag
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.own import LIVE
from rowq.store.pipeline.exports import EXPORTS
from rowq.store.pipeline.scans import WAITING, Scan
from rowq.store.pipeline.streams import STREAMS
from rowq.store.reads.filters import where_clause
from rowq.store.statement import Binder, Op, Tx

_FILTER: Any = Filter


def of_stream(tx: Tx, name: str) -> Op[Lag]:
    """The waiting messages that pass the filter of the stream's latest run."""
    dialect, bind = tx.dialect, Binder()
    for queue, stored in (yield from STREAMS.select(dialect, [(name,)], "m.queue, m.test")):
        test = None if stored is None else msgspec.json.decode(stored, type=_FILTER)
        where = where_clause(dialect, bind, LIVE, queue, all_of(WAITING, test))
        due = "COALESCE(m.due_at, m.ready_at)"
        rows = f"rowq_messages m WHERE {where}"
        return (yield from _measure(dialect, bind, due, rows))
    return Lag(0, None)


def of_export(tx: Tx, name: str) -> Op[Lag]:
    dialect = tx.dialect
    for (taken,) in (yield from EXPORTS.select(dialect, [(name,)], "m.taken_batch")):
        rows = f"rowq_history m WHERE m.export_batch IS NULL OR m.export_batch > {int(taken)}"
        return (yield from _measure(dialect, Binder(), "m.finished_at", rows))
    return Lag(0, None)


def of_history(tx: Tx, scan: Scan) -> Op[Lag]:
    bind = Binder()
    rows = f"rowq_history m WHERE {scan.where(tx.dialect, bind)}"
    return _measure(tx.dialect, bind, "m.finished_at", rows)


def _measure(dialect: Dialect, bind: Binder, since: str, rows: str) -> Op[Lag]:
    age = f"{dialect.micros(dialect.now)} - {dialect.micros(f'MIN({since})')}"
    [(count, micros)] = yield from bind.fetch(f"SELECT COUNT(*), {age} FROM {rows}")
    return Lag(int(count), None if micros is None else max(int(micros), 0) / SECOND)
