"""Each tenant's figures, and what the limits would let through, taking no lock."""

from typing import Any

from rowq.model.figures import TenantStats
from rowq.model.row import LIVE_STATES
from rowq.model.settings import UNTIL_RESUMED, Rate
from rowq.model.throttle import Throttle, Usage
from rowq.model.time import SECOND, to_moment
from rowq.store import queues
from rowq.store.gates.limits import Owner, owners_of, parse_overrides, read
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx


def stats(tx: Tx, queue: str, only: str | None, limit: int | None) -> Op[list[TenantStats]]:
    """Those with the most live messages first, then those that only have a setting or a pause."""
    dialect = tx.dialect
    counts = yield from _counts(tx, queue, only, limit)
    bind = Binder()
    whose = "" if only is None else f"AND m.tenant = {bind(only)}"
    is_paused = f"m.paused_until > {dialect.now}"
    until = dialect.micros(f"CASE WHEN {is_paused} THEN m.paused_until END")
    records = yield from bind.fetch(
        f"SELECT m.tenant, m.settings, {until} FROM rowq_limits m WHERE m.queue = {bind(queue)} "
        f"{whose} AND (m.settings IS NOT NULL OR {is_paused}) ORDER BY m.tenant"
    )
    own = {name: (overrides, paused_until) for name, overrides, paused_until in records}
    settings = (yield from queues.settings_of(dialect, [queue]))[queue]
    found = []
    for name in list(dict.fromkeys([*counts, *own] if only is None else [only]))[:limit]:
        overrides, end = own.get(name, (None, None))
        most, rate = (None, None) if not name else parse_overrides(overrides).applied_to(settings)
        found.append(
            TenantStats(
                queue,
                name,
                **counts.get(name, {}),
                max_running=most,
                rate=rate,
                paused=end is not None,
                paused_until=to_moment(end) if end and end < UNTIL_RESUMED - SECOND else None,
            )
        )
    return found


_NAMING_TENANTS = ("rowq_limits", "rowq_messages", "rowq_history")


def is_known(tx: Tx, queue: str, tenant: str) -> Op[bool]:
    """History comes last, since no index leads from a tenant to its rows there."""
    for table in _NAMING_TENANTS:
        bind = Binder()
        theirs = f"queue = {bind(queue)} AND tenant = {bind(tenant)}"
        if (yield from bind.fetch(f"SELECT 1 FROM {table} WHERE {theirs} LIMIT 1")):
            return True
    return False


def names(tx: Tx, queue: str) -> Op[list[str]]:
    bind = Binder()
    each = [f"SELECT tenant FROM {one} WHERE queue = {bind(queue)}" for one in _NAMING_TENANTS]
    return [name for (name,) in (yield from bind.fetch(" UNION ".join(each))) if name]


def claimable(tx: Tx, layout: LiveLayout, queue: str, ready: int) -> Op[int]:
    """How many of the queue's `ready` messages claims could take now."""
    dialect, bind = tx.dialect, Binder()
    settings = (yield from queues.settings_of(dialect, [queue]))[queue]
    if settings.paused or not ready:
        return 0
    records = yield from bind.fetch(
        f"SELECT m.tenant FROM rowq_limits m WHERE m.queue = {bind(queue)} AND m.tenant > '' "
        f"AND (m.settings IS NOT NULL OR m.paused_until > {dialect.now}) LIMIT 1"
    )
    waiting: dict[Owner, int] = {}
    if not layout.is_attached and (records or settings.tenant_max_running or settings.tenant_rate):
        counts = yield from _counts(tx, queue, None, None)
        waiting = {Owner(queue, name): one["ready"] for name, one in counts.items() if name}
        ready = counts.get(None, {}).get("ready", 0)
    common = owners_of(queue, settings)
    throttles = yield from read(dialect, [*common, *waiting], {queue: settings})
    claimed = {layout.key_of(id_) for one in throttles.values() for id_ in one.usage.running}
    is_running = f"{layout.state(dialect)} = 'running'"
    keys = yield from layout.table.select(
        dialect, claimed, layout.table.key_list(dialect), where=is_running
    )
    running = set(map(tuple, keys))

    def room(owner: Owner, most: int | None, rate: Rate | None) -> int:
        """An owner has no row until its first claim."""
        one = throttles.get(owner) or Throttle(most, rate, Usage(), 0)
        one.usage.running = [id_ for id_ in one.usage.running if layout.key_of(id_) in running]
        return one.room

    for owner, count in waiting.items():
        ready += min(count, room(owner, settings.tenant_max_running, settings.tenant_rate))
    own = settings.max_running, settings.rate
    return min([ready, *(room(one, *((None, None) if one.name else own)) for one in common)])


def count_paused(tx: Tx, queue: str) -> Op[int]:
    bind = Binder()
    [(count,)] = yield from bind.fetch(
        f"SELECT COUNT(*) FROM rowq_limits m "
        f"WHERE m.queue = {bind(queue)} AND m.paused_until > {tx.dialect.now}"
    )
    return int(count)


def _counts(
    tx: Tx, queue: str, only: str | None, limit: int | None
) -> Op[dict[str | None, dict[str, Any]]]:
    dialect, bind = tx.dialect, Binder()
    whose = "" if only is None else f"AND m.tenant = {bind(only)}"
    totals = ", ".join(f"COUNT(CASE WHEN state = '{state}' THEN 1 END)" for state in LIVE_STATES)
    oldest = dialect.micros("MIN(CASE WHEN state = 'ready' THEN due END)")
    records = yield from bind.fetch(
        f"SELECT tenant, {dialect.micros(dialect.now)} - {oldest}, {totals} FROM (SELECT m.tenant, "
        f"{LIVE.state(dialect)} AS state, COALESCE(m.due_at, m.ready_at) AS due "
        f"FROM rowq_messages m WHERE m.queue = {bind(queue)} {whose}) live GROUP BY tenant "
        "ORDER BY COUNT(*) DESC, tenant IS NULL, tenant"
        + ("" if limit is None else f" LIMIT {int(limit)}")
    )
    return {
        name: dict(zip(LIVE_STATES, map(int, counts), strict=True))
        | {"oldest_ready_age": None if age is None else max(int(age), 0) / SECOND}
        for name, age, *counts in records
    }
