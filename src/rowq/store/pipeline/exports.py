"""Exports of history, which take each row once although rows commit out of order.

Rows are stamped with a batch number from one counter, under its lock, so stamps do commit in
order. Every export reads the same stamps, and remembers the last that it has taken.
"""

import msgspec

from rowq.model import streaming
from rowq.model.claims import new_token
from rowq.model.filters import AnyOf, Column
from rowq.model.streaming import ExportInfo, Lag, Offset
from rowq.model.time import to_moment
from rowq.store.layouts.own import EXPORTED, HISTORY
from rowq.store.pipeline import scans
from rowq.store.pipeline.scans import Scan
from rowq.store.pipeline.streams import QueryRun
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table
from rowq.store.workflows import endings

EXPORTS = Table("rowq_exports", name="name")
BATCH_ROWS = 10_000

_COUNTERS = Table("rowq_counters", name="name")
_COUNTER = [("export_batch",)]


class _ExportState(msgspec.Struct):
    taken_batch: int
    planned_batch: int
    mark: int
    run: int | None


def acknowledge(tx: Tx, query: QueryRun, start: Offset) -> Op[int]:
    """Note that everything up to `start` is safe, and give the export's mark."""
    if start.batch == 0 and not query.has_begun:
        yield from EXPORTS.ensure(tx.dialect, [(query.name,)])
    state = yield from _lock(tx, query, start)
    if start.batch > state.planned_batch:
        raise streaming.never_read(query.name)
    if start.batch < state.planned_batch:
        raise streaming.foreign_checkpoint(query.name, start)
    if start.batch == 0:
        state.mark = new_token()
    state.taken_batch = start.batch
    yield from EXPORTS.save(tx.dialect, (query.name,), state, seen_at=tx.dialect.now)
    return state.mark


def plan(tx: Tx, query: QueryRun, end: Offset) -> Op[None]:
    state = yield from _lock(tx, query, end)
    if end.batch < state.planned_batch or end.batch <= state.taken_batch:
        raise streaming.foreign_checkpoint(query.name, end)
    state.planned_batch = end.batch
    yield from EXPORTS.save(tx.dialect, (query.name,), state, seen_at=tx.dialect.now)


def stamp(tx: Tx, up_to_id: int | None) -> Op[tuple[int, bool]]:
    """Number one batch of new rows. Gives the latest number, and whether rows may be left."""
    dialect = tx.dialect
    yield from _COUNTERS.ensure(dialect, _COUNTER)
    [(latest,)] = yield from _COUNTERS.select(dialect, _COUNTER, "m.latest", lock="update")
    bind = Binder()
    bound = "" if up_to_id is None else f" AND m.history_id <= {bind(up_to_id)}"
    keys = yield from _lock_rows(tx, bind, f"m.export_batch IS NULL{bound}")
    if not keys:
        return latest, False
    yield from HISTORY.table.update(dialect, keys, {"export_batch": str(latest + 1)})
    yield from _COUNTERS.update(dialect, _COUNTER, {"latest": str(latest + 1)})
    return latest + 1, len(keys) == BATCH_ROWS


def first_batch_after(tx: Tx, batch: int) -> Op[int | None]:
    bind = Binder()
    [(first,)] = yield from bind.fetch(
        f"SELECT MIN(export_batch) FROM rowq_history WHERE export_batch > {bind(batch)}"
    )
    return None if first is None else int(first)


def prune(tx: Tx, name: str) -> Op[int]:
    """Delete some of what this export, and every other, has taken. Dead messages stay."""
    bind = Binder()
    taken = f"(SELECT x.taken_batch FROM rowq_exports x WHERE x.name = {bind(name)})"
    where = f"m.export_batch <= {taken} AND m.state <> 'dead' AND {EXPORTED}"
    keys = yield from _lock_rows(tx, bind, where)
    yield from endings.prune(tx, keys)
    yield from HISTORY.table.delete(tx.dialect, keys)
    return len(keys)


def drop(tx: Tx, name: str) -> Op[bool]:
    found = yield from EXPORTS.existing(tx.dialect, [(name,)])
    yield from EXPORTS.delete(tx.dialect, found)
    return bool(found)


def listing(tx: Tx, most: int) -> Op[list[ExportInfo]]:
    records = yield from Binder().fetch(
        f"SELECT name, taken_batch, {tx.dialect.micros('seen_at')} FROM rowq_exports ORDER BY name"
    )
    unstamped = (yield from _count("IS NULL", most)) if records else 0
    found = []
    for name, batch, seen_at in records:
        pending = unstamped + (yield from _count(f"> {int(batch)}", most))
        found.append(ExportInfo(name, batch, min(pending, most), to_moment(seen_at)))
    return found


def lag(tx: Tx, name: str) -> Op[Lag]:
    for (taken,) in (yield from EXPORTS.select(tx.dialect, [(name,)], "m.taken_batch")):
        new = AnyOf((Column("export_batch", "is none", True), Column("export_batch", ">", taken)))
        return (yield from scans.lag(tx, Scan(history=True, test=new, withdrawn_too=True)))
    return Lag(0, None)


def _count(stamp_test: str, most: int) -> Op[int]:
    return Binder().count(f"FROM rowq_history WHERE export_batch {stamp_test}", most)


def _lock_rows(tx: Tx, bind: Binder, where: str) -> Op[list[PrimaryKey]]:
    limit = f"LIMIT {BATCH_ROWS}"
    return HISTORY.table.lock_matching(tx.dialect, bind, where, limit, "rowq_history_export")


def _lock(tx: Tx, query: QueryRun, offset: Offset) -> Op[_ExportState]:
    if (state := (yield from EXPORTS.lock_as(tx.dialect, (query.name,), _ExportState))) is None:
        raise streaming.released(query.name)
    if query.has_begun and state.run != query.run:
        raise streaming.taken_over(query.name)
    if offset.batch and offset.mark != state.mark:
        raise streaming.foreign_checkpoint(query.name, offset)
    state.run = query.run
    return state
