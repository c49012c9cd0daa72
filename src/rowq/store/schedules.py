"""Schedules. Each is one row, whether code declared it or a call saved it.

Any worker fires the saved ones that are due, and those that its own code declares. The row's lock
makes each tick fire once, so no worker need be the leader. `counted_until` says which ticks have
been dealt with, and `next_at` is the next one, in an index.

Ticks that passed while no worker ran are made up for, and those that passed while the code had no
such schedule are not. To tell the two apart, a declared schedule keeps the queues of the worker
that last ran it. A worker on one of those queues that finds no live worker with the schedule notes
it as removed. Workers of other queues may be another application's, and have no say.
"""

import logging
from collections.abc import Callable, Collection, Sequence, Set
from itertools import accumulate
from typing import Any

import msgspec

from rowq.model.cron import Definition, cron_of, with_tick
from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput, NotFound
from rowq.model.figures import ScheduleInfo
from rowq.model.filters import Scalar
from rowq.model.limits import brief
from rowq.model.payload import read_json, write_json
from rowq.model.time import SECOND, to_optional_moment
from rowq.store import workers
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.layouts.own import LIVE
from rowq.store.messages.send import Sent, send_all
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import STATEMENT_CHARS, Table

logger = logging.getLogger("rowq.worker")

SCHEDULES = Table("rowq_schedules", name="name")
CHECK_SECONDS = 60  # How often a worker declares its schedules again.
LISTED_SECONDS = 5 * CHECK_SECONDS
AWAITED_SECONDS = 7 * 86_400  # After this, its whole application is taken to have been retired.
_FIRED_AT_ONCE = 1_000
_MOST_OVERDUE = 5

Reaches = Callable[[str], bool]  # Whether the caller may see the schedules of a queue.


class _Stored(msgspec.Struct):
    """A row, with its times in microseconds."""

    name: str
    cron: str | None  # None in a row that has only just been inserted.
    time_zone: str
    queue: str
    tenant: str | None
    overlap: str
    is_saved: int
    is_paused: int
    skipped: int  # How far a test has moved this schedule's clock ahead of the database's.
    last_id: int | None
    counted_until: int
    next_at: int | None
    fired_at: int | None
    seen_at: int | None
    removed_at: int | None
    now: int
    draft: str | None = None

    def following(self) -> int | None:
        """The first tick that has not been dealt with."""
        assert self.cron is not None
        if self.is_paused or self.removed_at is not None:
            return None
        tick = cron_of(self.cron, self.time_zone).tick_after(self.counted_until + self.skipped)
        return None if tick is None else tick - self.skipped

    def is_declared(self, within: int = LISTED_SECONDS) -> bool:
        lately = self.now - within * SECOND
        return not self.is_saved and self.removed_at is None and (self.seen_at or 0) > lately

    def info(self) -> ScheduleInfo:
        return ScheduleInfo(
            name=self.name,
            cron=self.cron or "",
            tz=self.time_zone,
            queue=self.queue,
            fired_at=to_optional_moment(self.fired_at),
            next_at=to_optional_moment(self.next_at),
            tenant=self.tenant,
            overlap=self.overlap,
            paused=bool(self.is_paused),
            saved=bool(self.is_saved),
        )


_TIMES = ("counted_until", "next_at", "fired_at", "seen_at", "removed_at")
_PROGRESS: dict[str, ValueType] = dict.fromkeys(("is_paused", "skipped", "last_id", *_TIMES), "int")


def _columns(dialect: Dialect) -> str:
    names = _Stored.__struct_fields__[:-2]
    selected = [dialect.micros(f"m.{one}") if one in _TIMES else f"m.{one}" for one in names]
    return ", ".join([*selected, dialect.micros(dialect.now)])


def _lock(tx: Tx, names: Collection[str]) -> Op[list[_Stored]]:
    keys, columns = [(name,) for name in names], f"{_columns(tx.dialect)}, m.draft"
    records = yield from SCHEDULES.select(tx.dialect, keys, columns, lock="update")
    return [_Stored(*record) for record in records]


def _save_progress(tx: Tx, rows: Sequence[_Stored]) -> Op[None]:
    for row in rows:
        row.next_at = row.following()
    changes = {
        name: tx.dialect.moment(f"g.{name}") if name in _TIMES else f"g.{name}"
        for name in _PROGRESS
    }
    records = [(row.name, *(getattr(row, name) for name in _PROGRESS)) for row in rows]
    yield from SCHEDULES.update(tx.dialect, records, changes, None, **_PROGRESS)


def _define(tx: Tx, row: _Stored, definition: Definition, **more: Scalar) -> Op[None]:
    cron, draft, row.overlap = definition
    row.cron, row.time_zone, row.removed_at = cron.expression, cron.tz, None
    row.queue, row.tenant = draft.queue, draft.tenant
    names = ("cron", "time_zone", "queue", "tenant", "overlap", "is_saved")
    values = {name: getattr(row, name) for name in names} | more | {"draft": write_json(draft)}
    yield from SCHEDULES.save(tx.dialect, (row.name,), values)
    yield from _save_progress(tx, [row])


def _lock_or_create(tx: Tx, name: str) -> Op[_Stored]:
    yield from SCHEDULES.ensure(tx.dialect, [(name,)])
    return (yield from _lock(tx, [name]))[0]


def declare(
    tx: Tx, name: str, definition: Definition, worker_queues: Sequence[str], *, is_starting: bool
) -> Op[bool]:
    """Returns False, and changes nothing, if a saved schedule has the name.

    Unless it `is_starting`, the worker has had the schedule all along, whatever others have noted.
    """
    row = yield from _lock_or_create(tx, name)
    if row.is_saved:
        return False
    if row.removed_at is not None and is_starting:
        row.counted_until = max(row.now, row.counted_until)
    # Times that have passed with no tick are counted, so that a later expression skips them.
    first = definition.cron.tick_after(row.counted_until + row.skipped)
    if first is None or first > row.now + row.skipped:
        row.counted_until = max(row.now, row.counted_until)
    row.seen_at = row.now
    yield from _define(tx, row, definition, worker_queues=write_json(worker_queues))
    return True


def save(tx: Tx, name: str, definition: Definition, reaches: Reaches) -> Op[ScheduleInfo]:
    """A schedule that is replaced stays paused. With the same times it keeps a tick that is due."""
    row = yield from _lock_or_create(tx, name)
    if row.is_declared(AWAITED_SECONDS):  # Its workers may only be down.
        raise InvalidInput(
            f"A worker's code declares the schedule {brief(name)}. Use another name, or delete "
            "that schedule once the code has gone."
        )
    if row.is_saved and (row.tenant != definition.draft.tenant or not reaches(row.queue)):
        raise InvalidInput(
            f"Another tenant, or a queue beyond this token, has a schedule named {brief(name)}. "
            "Put the tenant in the name."
        )
    cron = definition.cron
    if not row.is_saved or (row.cron, row.time_zone) != (cron.expression, cron.tz):
        row.counted_until = row.now
    row.is_saved = 1
    yield from _define(tx, row, definition)
    return row.info()


def _lock_existing(tx: Tx, name: str, reaches: Reaches) -> Op[_Stored]:
    for row in (yield from _lock(tx, [name])):
        if (row.is_saved or row.is_declared(AWAITED_SECONDS)) and reaches(row.queue):
            return row
    raise NotFound(f"There is no schedule named {brief(name)}.")


def set_paused(tx: Tx, name: str, is_paused: bool, reaches: Reaches) -> Op[ScheduleInfo]:
    """The ticks of a pause are not made up for."""
    row = yield from _lock_existing(tx, name, reaches)
    if row.is_paused != is_paused:
        row.is_paused, row.counted_until = int(is_paused), row.now
        yield from _save_progress(tx, [row])
    return row.info()


def run_now(tx: Tx, name: str, reaches: Reaches) -> Op[Sent]:
    row = yield from _lock_existing(tx, name, reaches)
    if row.draft is None:
        raise InvalidInput(f"Start a worker that declares {brief(name)}, which says what it sends.")
    [sent] = yield from _send(tx, [(row, row.now + row.skipped)])
    yield from _save_progress(tx, [row])
    return sent


def delete(tx: Tx, name: str, reaches: Reaches) -> Op[None]:
    if (yield from _lock_existing(tx, name, reaches)).is_declared():
        raise InvalidInput(
            f"A worker's code declares {brief(name)}, and would bring it back. Pause it, or take "
            "it out of the code."
        )
    yield from SCHEDULES.delete(tx.dialect, [(name,)])


def _to_fire(dialect: Dialect, bind: Binder, declared: Collection[str]) -> list[str]:
    """A FROM and a WHERE clause for each range of the index that a worker fires from."""
    start = f"FROM {dialect.using_index(SCHEDULES.name, 'rowq_schedules_due')} WHERE m.is_saved"
    own = [f"{start} = 0 AND m.name IN ({', '.join(map(bind, declared))})"] if declared else []
    return [*own, f"{start} = 1"]


def seconds_until_due(tx: Tx, declared: Collection[str]) -> Op[float | None]:
    dialect, bind = tx.dialect, Binder()
    firsts = [
        f"(SELECT {dialect.micros('m.next_at')} {source} AND m.next_at IS NOT NULL "
        "ORDER BY m.next_at LIMIT 1)"
        for source in _to_fire(dialect, bind, declared)
    ]
    [(now, *times)] = yield from bind.fetch(
        f"SELECT {dialect.micros(dialect.now)}, {', '.join(firsts)}"
    )
    return min(((one - now) / SECOND for one in times if one is not None), default=None)


def fire_due(tx: Tx, declared: Collection[str]) -> Op[int]:
    """Fire a batch of those that are due and not locked. Returns how many it dealt with.

    A schedule's missed ticks fire once in all.
    """
    dialect, bind = tx.dialect, Binder()
    found: list[Sequence[Any]] = []
    for source in _to_fire(dialect, bind, declared):
        found += yield from bind.fetch(
            f"SELECT m.name, {dialect.byte_length('m.draft')} {source} "
            f"AND m.next_at <= {dialect.now} ORDER BY m.next_at LIMIT {_FIRED_AT_ONCE} "
            + dialect.lock("update", skip=True)
        )
    sizes = accumulate((size or 0 for _, size in found), initial=0)
    names = [name for name, _ in found if next(sizes) < 8 * STATEMENT_CHARS]
    rows, ticks = [], []
    for row in (yield from _lock(tx, names)):
        try:
            first = row.following()
        except InvalidInput as error:  # As for a zone that only the saver's machine knows.
            logger.error("The schedule %r cannot be sent from here. %s", row.name, error)
            later = dialect.from_now(CHECK_SECONDS)
            yield from SCHEDULES.update(dialect, [(row.name,)], {"next_at": later})
            continue
        rows.append(row)
        if row.cron and first is not None and first <= row.now:
            cron = cron_of(row.cron, row.time_zone)
            ticks.append((row, cron.latest_tick(first + row.skipped, row.now + row.skipped)))
        row.counted_until = max(row.now, row.counted_until)
    yield from _send(tx, ticks)
    yield from _save_progress(tx, rows)
    return len(rows)


_read_draft = msgspec.json.Decoder(Prepared).decode


def _send(tx: Tx, ticks: Sequence[tuple[_Stored, int]]) -> Op[list[Sent]]:
    """A tick that is skipped for overlap gives the message that is still live."""
    last = [(row.last_id,) for row, _ in ticks if row.overlap == "skip" and row.last_id]
    live = set(map(tuple, (yield from LIVE.table.select(tx.dialect, last, "m.id, m.queue"))))
    firing = [(row, tick) for row, tick in ticks if (row.last_id, row.queue) not in live]
    drafts = [with_tick(_read_draft(row.draft or ""), tick, row.time_zone) for row, tick in firing]
    new = set()
    for (row, _), sent in zip(firing, (yield from send_all(tx, drafts)), strict=True):
        row.last_id, row.fired_at = sent.id, row.now
        new |= {row.name} if sent.is_new else set()
    return [Sent(row.last_id or 0, row.name in new) for row, _ in ticks]


def skip_ahead(tx: Tx, span: int | None) -> Op[None]:
    """Move each schedule's clock on by `span`, or else to its next tick."""
    records = yield from Binder().fetch(f"SELECT {_columns(tx.dialect)} FROM rowq_schedules m")
    rows = [row for record in records if (row := _Stored(*record)).next_at is not None]
    for row in rows:
        step = max((row.next_at or 0) - row.now, 0) if span is None else span
        row.skipped, row.counted_until = row.skipped + step, row.counted_until - step
    yield from _save_progress(tx, rows)


def undeclared(tx: Tx, own: Set[str], worker_queues: Set[str]) -> Op[list[str]]:
    """The schedules that ran beside one of these queues, and that no live worker has now."""
    source = tx.dialect.using_index(SCHEDULES.name, "rowq_schedules_due")
    records = yield from Binder().fetch(
        f"SELECT name, worker_queues FROM {source} WHERE is_saved = 0 AND removed_at IS NULL"
    )
    names = [n for n, queues in records if n not in own and worker_queues & {*read_json(queues)}]
    for worker in (yield from workers.declarations(tx)) if names else ():
        names = [n for n in names if n not in worker.schedules]
    return names


def note_removed(tx: Tx, own: Set[str], worker_queues: Set[str]) -> Op[list[str]]:
    names = yield from undeclared(tx, own, worker_queues)
    changes = {"removed_at": tx.dialect.now, "next_at": "NULL"}
    yield from SCHEDULES.update(tx.dialect, [(name,) for name in names], changes)
    return names


def page(
    tx: Tx, tests: dict[str, str | None], after: str, limit: int, declared_within: int
) -> Op[tuple[list[ScheduleInfo], str | None]]:
    """By name, those whose columns are as in `tests`. Also the name after which more may follow."""
    bind = Binder()
    where = [
        f"m.{name} {'IS NULL' if to is None else f'= {bind(to)}'}" for name, to in tests.items()
    ]
    rows = yield from _read(
        tx, bind, f"{' AND '.join([*where, f'm.name > {bind(after)}'])} ORDER BY m.name", limit
    )
    found = [row.info() for row in rows if row.is_saved or row.is_declared(declared_within)]
    return found, rows[-1].name if len(rows) == limit else None


def overdue(tx: Tx) -> Op[list[ScheduleInfo]]:
    """The declared schedules that should have fired a while ago, and the first few saved ones."""
    late = f"m.next_at < {tx.dialect.from_now(-CHECK_SECONDS)} ORDER BY m.next_at"
    declared = yield from _read(tx, Binder(), f"m.is_saved = 0 AND {late}", _FIRED_AT_ONCE)
    saved = yield from _read(tx, Binder(), f"m.is_saved = 1 AND {late}", _MOST_OVERDUE)
    return [
        row.info()
        for row in (*declared, *saved)
        if row.is_saved or row.is_declared(AWAITED_SECONDS)
    ]


def _read(tx: Tx, bind: Binder, where: str, limit: int) -> Op[list[_Stored]]:
    query = f"SELECT {_columns(tx.dialect)} FROM rowq_schedules m WHERE {where} LIMIT {limit:d}"
    return [_Stored(*record) for record in (yield from bind.fetch(query))]
