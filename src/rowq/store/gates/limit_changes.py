"""What a change of limits stores, and the upkeep of tenants' rows in `rowq_limits`."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from rowq.model.errors import InvalidInput
from rowq.model.filters import Column, Filter, all_of
from rowq.model.limits import UNLIMITED, brief
from rowq.model.payload import read_json, write_json
from rowq.model.row import LEASED, STREAM, Row
from rowq.model.settings import Settings
from rowq.model.tenants import SharedLimit, tenant_filter
from rowq.model.time import SECOND
from rowq.store import notes, queues
from rowq.store.gates import lanes, limits
from rowq.store.gates.limits import LIMITS, Owner, parse_overrides, parse_usage
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.reads import select
from rowq.store.statement import Binder, Op, Tx

_BATCH = 500
_UNUSED = 3_600 * SECOND  # How long a tenant's row that says nothing is kept.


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


def configure_shared(tx: Tx, name: str, changes: Mapping[str, Any]) -> Op[SharedLimit]:
    yield from _override(tx, Owner(name=name), changes)
    [limit] = yield from shared_limits(tx, name)
    for queue in limit.queues if changes.get("max_running") else ():
        yield from _count_running(tx, LIVE, queue, lambda _: Owner(name=name))
    tx.woken.update(limit.queues)
    return limit


def shared_limits(tx: Tx, only: str | None = None) -> Op[list[SharedLimit]]:
    bind = Binder()
    named = "" if only is None else f"AND name = {bind(only)}"
    records = yield from bind.fetch(
        f"SELECT name, settings FROM {LIMITS.name} WHERE queue = '' {named} ORDER BY tenant, name"
    )
    settings = yield from queues.all_settings(tx)
    found = []
    for name, text in records:
        own, sharing = parse_overrides(text), [q for q in settings if settings[q].limit == name]
        found.append(SharedLimit(name, own.max_running, own.rate, sorted(sharing)))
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


def forget_unused(tx: Tx) -> Op[bool]:
    """Delete the rows of tenants that have no setting, pause or usage."""
    dialect = tx.dialect
    is_idle = (
        f"m.tenant <> '' AND m.used_at < {dialect.after(f'({-_UNUSED})')} AND m.settings IS NULL "
        f"AND COALESCE(m.paused_until <= {dialect.now}, TRUE)"
    )
    keys = yield from LIMITS.lock_matching(dialect, Binder(), is_idle, f"LIMIT {_BATCH}")
    settings: Mapping[str, Settings] = yield from queues.settings_of(dialect, {k[0] for k in keys})
    found = yield from limits.lock(dialect, [Owner(*key) for key in keys], settings, skip=True)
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
