"""Fires schedules. The row's lock makes each tick fire once, so no worker need be the leader.

Ticks that passed while no worker ran are made up for, and those that passed while the code had no
such schedule are not. To tell the two apart, a schedule keeps the queues of the worker that last
ran it. A worker on one of those queues that finds no live worker with the schedule notes it as
removed. Workers of other queues may be another application's, and have no say.
"""

from collections.abc import Sequence, Set

from msgspec.structs import replace

from rowq.model.cron import TICK_HEADER, Cron
from rowq.model.draft import Prepared
from rowq.model.figures import ScheduleInfo
from rowq.model.payload import read_json, write_json
from rowq.model.time import SECOND, to_moment, to_optional_moment
from rowq.store import workers
from rowq.store.messages.send import send
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table

SCHEDULES = Table("rowq_schedules", name="name")
CHECK_SECONDS = 60
_LISTED_SECONDS = 5 * CHECK_SECONDS
_AWAITED_SECONDS = 7 * 86_400  # After this, its whole application is taken to have been retired.


def fire_if_due(
    tx: Tx,
    name: str,
    cron: Cron,
    draft: Prepared,
    worker_queues: Sequence[str] = (),
    *,
    is_starting: bool = False,
) -> Op[float]:
    """Missed ticks fire once in all. Returns the seconds until it should be called again.

    Unless it `is_starting`, the worker has had the schedule all along, whatever others have noted.
    """
    dialect, bind = tx.dialect, Binder()
    yield from SCHEDULES.ensure(dialect, [(name,)])
    times = f"{dialect.micros('m.counted_until')}, {dialect.micros(dialect.now)}"
    [(counted_until, now, was_removed)] = yield from SCHEDULES.select(
        dialect, [(name,)], f"{times}, m.removed_at IS NOT NULL", lock="update"
    )
    if was_removed and is_starting:
        counted_until = max(now, counted_until)
    changes = {"cron": bind(cron.expression), "time_zone": bind(cron.tz), "removed_at": "NULL"}
    changes |= {"queue": bind(draft.queue), "seen_at": dialect.now}
    changes["worker_queues"] = bind(write_json(worker_queues))
    tick = cron.tick_after(counted_until)
    if tick is not None and tick <= now:
        yield from send(tx, [_with_tick(draft, cron.latest_tick(tick, now))])
        changes["fired_at"] = dialect.moment(bind(now))
        tick = cron.tick_after(now)
    # Set even when nothing fired, so that a changed expression does not fire for earlier times.
    changes["counted_until"] = dialect.moment(bind(max(now, counted_until)))
    yield from SCHEDULES.update(dialect, [(name,)], changes, bind)
    return CHECK_SECONDS if tick is None else min((tick - now) / SECOND, CHECK_SECONDS)


def _with_tick(draft: Prepared, tick: int) -> Prepared:
    headers = read_json(draft.headers or "{}") | {TICK_HEADER: to_moment(tick).isoformat()}
    return replace(draft, headers=write_json(headers))


def undeclared(tx: Tx, own: Set[str], worker_queues: Set[str]) -> Op[list[str]]:
    """The schedules that ran beside one of these queues, and that no live worker has now."""
    records = yield from Binder().fetch(
        "SELECT m.name, m.worker_queues FROM rowq_schedules m WHERE m.removed_at IS NULL"
    )
    names = [n for n, queues in records if n not in own and worker_queues & {*read_json(queues)}]
    for worker in (yield from workers.declarations(tx)) if names else ():
        names = [n for n in names if n not in worker.schedules]
    return names


def note_removed(tx: Tx, own: Set[str], worker_queues: Set[str]) -> Op[list[str]]:
    names = yield from undeclared(tx, own, worker_queues)
    keys = [(name,) for name in names]
    yield from SCHEDULES.update(tx.dialect, keys, {"removed_at": tx.dialect.now})
    return names


def declared(tx: Tx) -> Op[list[ScheduleInfo]]:
    """The schedules that some worker has lately run with."""
    return _listed(tx, _seen_within(tx, _LISTED_SECONDS))


def expected(tx: Tx) -> Op[list[ScheduleInfo]]:
    """Those that should fire, also if their workers have gone."""
    return _listed(tx, f"m.removed_at IS NULL AND {_seen_within(tx, _AWAITED_SECONDS)}")


def _seen_within(tx: Tx, seconds: int) -> str:
    return f"m.seen_at > {tx.dialect.after(f'({-seconds * SECOND})')}"


def _listed(tx: Tx, where: str) -> Op[list[ScheduleInfo]]:
    dialect = tx.dialect
    records = yield from Binder().fetch(
        f"SELECT name, cron, time_zone, queue, {dialect.micros('fired_at')}, "
        f"{dialect.micros('counted_until')} FROM rowq_schedules m WHERE {where} ORDER BY name"
    )
    moment = to_optional_moment
    return [
        ScheduleInfo(name, cron, tz, queue, moment(fired), moment(Cron(cron, tz).tick_after(until)))
        for name, cron, tz, queue, fired, until in records
    ]
