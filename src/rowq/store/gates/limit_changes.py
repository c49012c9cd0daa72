"""What a change of limits stores, and the upkeep of tenants' rows in `rowq_limits`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec

from rowq.model.errors import InvalidInput
from rowq.model.filters import Column, Filter, all_of, tenant_filter
from rowq.model.limits import UNLIMITED, brief
from rowq.model.payload import read_json, write_json
from rowq.model.row import LEASED, STREAM, Row
from rowq.model.settings import UNTIL_RESUMED, LimitSettings
from rowq.model.throttle import Throttle
from rowq.model.time import SECOND
from rowq.store import notes, queues
from rowq.store.gates import lanes, limits
from rowq.store.gates.limits import LIMITS, Owner, parse_overrides, parse_usage
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.reads import select
from rowq.store.statement import Binder, Op, Tx

_BATCH = 500
_UNUSED_SECONDS = 3_600  # How long a tenant's row that says nothing is kept.


def queue_configured(
    tx: Tx, layout: LiveLayout, queue: str, changes: Mapping[str, Any]
) -> Op[None]:
    if name := changes.get("limit"):
        if not (yield from LIMITS.existing(tx.dialect, [Owner(name=name)])):
            raise InvalidInput(
                f"There is no shared limit {brief(name)}. Make it first, with "
                "broker.limit(name).configure(...) or `rowq limits NAME`."
            )
        yield from _count_running(tx, layout, queue, lambda _: Owner(name=name))
    if changes.get("max_running"):
        yield from _count_running(tx, layout, queue, lambda _: Owner(queue))
    if changes.get("tenant_max_running"):
        named = Column("tenant", ">", "")
        yield from _count_running(tx, LIVE, queue, lambda r: Owner(queue, r.tenant or ""), named)
    if changes.keys() & {"tenant_max_running", "tenant_rate"}:
        yield from lanes.reopen_all(queue)


def configure_shared(tx: Tx, name: str, changes: Mapping[str, Any]) -> Op[LimitSettings]:
    yield from _override(tx, Owner(name=name), changes)
    [limit] = yield from shared(tx, name)
    for queue in limit.queues if changes.get("max_running") else ():
        yield from _count_running(tx, LIVE, queue, lambda _: Owner(name=name))
    tx.woken.update(limit.queues)
    return limit


def shared(tx: Tx, only: str | None = None) -> Op[list[LimitSettings]]:
    bind = Binder()
    named = "" if only is None else f"AND name = {bind(only)}"
    records = yield from bind.fetch(
        f"SELECT name, settings FROM {LIMITS.name} WHERE queue = '' {named} ORDER BY tenant, name"
    )
    settings = yield from queues.all_settings(tx)
    found = []
    for name, text in records:
        own, sharing = parse_overrides(text), [q for q in settings if settings[q].limit == name]
        found.append(LimitSettings(name, own.max_running, own.rate, sorted(sharing)))
    return found


def configure_tenant(tx: Tx, queue: str, tenant: str, changes: Mapping[str, Any]) -> Op[None]:
    owner = Owner(queue, tenant)
    yield from _override(tx, owner, changes)
    if changes.get("max_running"):
        yield from _count_running(tx, LIVE, queue, lambda _: owner, tenant_filter(tenant))
    yield from _reopen(tx, owner)


def pause_tenant(tx: Tx, queue: str, tenant: str, duration: int | None, until: int) -> Op[None]:
    """For `duration`, or else until a time. A pause that ends later stays as it is."""
    dialect, key, bind = tx.dialect, Owner(queue, tenant), Binder()
    yield from LIMITS.ensure(dialect, [key])
    times = f"{dialect.micros('m.paused_until')}, {dialect.micros(dialect.now)}"
    [(stored, now)] = yield from LIMITS.select(dialect, [key], times)
    end = max(until if duration is None else min(now + duration, until), stored or 0)
    yield from LIMITS.update(dialect, [key], {"paused_until": dialect.moment(bind(end))}, bind)


def resume_tenant(tx: Tx, queue: str, tenant: str) -> Op[None]:
    yield from LIMITS.update(tx.dialect, [Owner(queue, tenant)], {"paused_until": "NULL"})
    yield from _reopen(tx, Owner(queue, tenant))


def shortest_wait(tx: Tx, names: Collection[str]) -> Op[int | None]:
    """For tests: the microseconds until a timed pause or a rate of these queues lets one pass."""
    [(now,)] = yield from Binder().fetch(f"SELECT {tx.dialect.micros(tx.dialect.now)}")
    ends = [one.closed_until for one in (yield from _lock_all(tx, names)).values()]
    return min((end - now for end in ends if end and end < UNTIL_RESUMED - SECOND), default=None)


def pass_time(tx: Tx, names: Collection[str], span: int | None) -> Op[None]:
    """For tests: as if `span` microseconds had passed for these queues' timed pauses and rates, or
    else all that they have to wait."""
    dialect, found = tx.dialect, (yield from _lock_all(tx, names))
    for one in found.values():
        one.usage.starts = [(at - span, n) for at, n in one.usage.starts if span is not None]
    yield from limits.save(dialect, {owner: one.usage for owner, one in found.items()})
    end = dialect.micros("m.paused_until")
    timed = f"{end} < {UNTIL_RESUMED - SECOND}"
    paused = yield from LIMITS.select(dialect, found, LIMITS.key_list(dialect), where=timed)
    earlier = "NULL" if span is None else dialect.moment(f"({end} - {span:d})")
    yield from LIMITS.update(dialect, paused, {"paused_until": earlier})
    for name in names:
        yield from lanes.reopen_all(name)


def _lock_all(tx: Tx, names: Collection[str]) -> Op[dict[Owner, Throttle]]:
    settings = yield from queues.settings_of(tx.dialect, names)
    used = {one.limit for one in settings.values()}
    keys = yield from Binder().fetch(f"SELECT queue, tenant, name FROM {LIMITS.name}")
    owners = [Owner(*key) for key in keys if key[0] in settings or key[2] in used]
    return (yield from limits.read(tx.dialect, owners, settings, "update"))


def forget_unused(tx: Tx) -> Op[bool]:
    """Delete the rows of tenants that have no setting, pause or usage."""
    dialect = tx.dialect
    is_idle = (
        f"m.tenant <> '' AND m.used_at < {dialect.from_now(-_UNUSED_SECONDS)} "
        f"AND m.settings IS NULL AND COALESCE(m.paused_until <= {dialect.now}, TRUE)"
    )
    keys = yield from LIMITS.lock_matching(dialect, Binder(), is_idle, f"LIMIT {_BATCH}")
    settings = yield from queues.settings_of(dialect, {k[0] for k in keys})
    found = yield from limits.read(dialect, [Owner(*key) for key in keys], settings)
    yield from limits.drop_ended(dialect, LIVE, found)
    in_use = {o: one.usage for o, one in found.items() if one.usage.running or one.is_counting}
    yield from limits.save(dialect, in_use)
    yield from LIMITS.delete(dialect, found.keys() - in_use.keys())
    return len(keys) == _BATCH


def _reopen(tx: Tx, tenant: Owner) -> Op[None]:
    tx.woken.add(tenant.queue)
    return notes.leave(tx.dialect, [notes.Note(tenant.queue, tenant=tenant.tenant)])


def _override(tx: Tx, owner: Owner, changes: Mapping[str, Any]) -> Op[None]:
    dialect, bind = tx.dialect, Binder()
    yield from LIMITS.ensure(dialect, [owner])
    [(text,)] = yield from LIMITS.select(dialect, [owner], "m.settings")
    merged = read_json(text or "{}") | msgspec.to_builtins(changes)
    kept = {name: value for name, value in merged.items() if value is not None}
    stored = {"settings": bind(write_json(kept)) if kept else "NULL"}
    yield from LIMITS.update(dialect, [owner], stored, bind)


def _count_running(
    tx: Tx,
    layout: LiveLayout,
    queue: str,
    owner_of: Callable[[Row], Owner],
    test: Filter | None = None,
) -> Op[None]:
    """A new limit on running messages counts those that were claimed before it was set."""
    dialect, held = tx.dialect, all_of(Column("holder", "in", (*LEASED, STREAM)), test)
    running: dict[Owner, list[Any]] = {}
    for row in (yield from select.page(tx, layout, queue, held, limit=UNLIMITED, content="none")):
        running.setdefault(owner_of(row), []).append(row.id)
    yield from LIMITS.ensure(dialect, running)
    records = yield from LIMITS.select(dialect, running, f"{LIMITS.key_list(dialect)}, m.used")
    usages = {Owner(*key): parse_usage(text) for *key, text in records}
    for owner, usage in usages.items():
        usage.add_running(running[owner])
    yield from limits.save(dialect, usages)
