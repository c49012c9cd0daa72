"""What a change of a queue's or a tenant's limits stores, and the upkeep of tenants' rows."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rowq.model.filters import Column
from rowq.model.payload import read_json, write_json
from rowq.model.row import LEASED, STREAM
from rowq.model.settings import MOST_RUNNING
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.gates.tenants import shelves
from rowq.store.gates.tenants.turns import TURNS
from rowq.store.gates.throttles import (
    TENANTS,
    is_leased,
    parse_overrides,
    parse_usage,
    still_running,
)
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.reads import select
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey

_BATCH = 500
_UNUSED = 3_600 * SECOND  # How long a row that says nothing is kept.


def queue_configured(
    tx: Tx, layout: LiveLayout, queue: str, changes: Mapping[str, Any]
) -> Op[None]:
    """A new limit on running messages counts those that were claimed before it was set."""
    if "max_running" in changes:
        held = Column("holder", "in", (*LEASED, STREAM))
        most = MOST_RUNNING if changes["max_running"] else 0
        rows = yield from select.page(tx, layout, queue, held, limit=most, content="none")
        [(text,)] = yield from queues.QUEUES.select(tx.dialect, [(queue,)], "m.limit_usage")
        usage, bind = parse_usage(text), Binder()
        usage.running = [row.id for row in rows]
        stored = {"limit_usage": bind(write_json(usage))}
        yield from queues.QUEUES.update(tx.dialect, [(queue,)], stored, bind)
    if changes.get("tenant_max_running"):
        yield from _count_running(tx, queue, None)
    if changes.keys() & {"tenant_max_running", "tenant_rate"}:
        yield from shelves.wake_throttled(queue)


def configure_tenant(tx: Tx, queue: str, tenant: str, changes: Mapping[str, Any]) -> Op[None]:
    dialect, key, bind = tx.dialect, (queue, tenant), Binder()
    yield from TENANTS.ensure(dialect, [key])
    [(text,)] = yield from TENANTS.select(dialect, [key], "m.settings")
    merged = read_json(text or "{}") | msgspec.to_builtins(changes)
    kept = {name: value for name, value in merged.items() if value is not None}
    yield from TENANTS.update(
        dialect, [key], {"settings": bind(write_json(kept)) if kept else "NULL"}, bind
    )
    if changes.get("max_running"):
        yield from _count_running(tx, queue, tenant)
    yield from shelves.wake(tx, [key])


def pause_tenant(tx: Tx, queue: str, tenant: str, duration: int | None, until: int) -> Op[None]:
    """For `duration`, or else until a time. A pause that ends later stays as it is."""
    dialect, key, bind = tx.dialect, (queue, tenant), Binder()
    yield from TENANTS.ensure(dialect, [key])
    times = f"{dialect.micros('m.paused_until')}, {dialect.micros(dialect.now)}"
    [(stored, now)] = yield from TENANTS.select(dialect, [key], times)
    end = max(until if duration is None else min(now + duration, until), stored or 0)
    yield from TENANTS.update(dialect, [key], {"paused_until": dialect.moment(bind(end))}, bind)


def resume_tenant(tx: Tx, queue: str, tenant: str) -> Op[None]:
    yield from TENANTS.update(tx.dialect, [(queue, tenant)], {"paused_until": "NULL"})
    yield from shelves.wake(tx, [(queue, tenant)])


def forget_unused(tx: Tx) -> Op[bool]:
    """Delete the rows of tenants that have no setting, pause or usage, and old turns."""
    dialect = tx.dialect
    unused = f"m.used_at < {dialect.after(f'({-_UNUSED})')}"
    turns = yield from TURNS.lock_matching(dialect, Binder(), unused, f"LIMIT {_BATCH}")
    yield from TURNS.delete(dialect, turns)
    is_plain = f"m.settings IS NULL AND COALESCE(m.paused_until <= {dialect.now}, TRUE)"
    keys = yield from TENANTS.lock_matching(
        dialect, Binder(), f"{unused} AND {is_plain}", f"LIMIT {_BATCH}"
    )
    in_use = yield from _in_use(tx, keys)
    yield from TENANTS.update(dialect, sorted(in_use), {"used_at": dialect.now})
    yield from TENANTS.delete(dialect, set(keys) - in_use)
    return _BATCH in (len(keys), len(turns))


def _in_use(tx: Tx, keys: list[PrimaryKey]) -> Op[set[PrimaryKey]]:
    dialect = tx.dialect
    columns = f"m.queue, m.tenant, m.settings, m.limit_usage, {dialect.micros(dialect.now)}"
    records = yield from TENANTS.select(dialect, keys, columns)
    settings = yield from queues.settings_of(dialect, {queue for queue, _ in keys})
    in_use: set[PrimaryKey] = set()
    claimed: dict[str, list[PrimaryKey]] = {}
    for queue, tenant, overrides, text, now in records:
        usage, (_, rate) = parse_usage(text), parse_overrides(overrides).applied_to(settings[queue])
        if rate and usage.starts and usage.starts[-1][0] + rate.per * SECOND > now:
            in_use.add((queue, tenant))
        claimed.setdefault(queue, []).extend((id_,) for id_ in usage.running)
    for queue, ids in claimed.items():
        owners = yield from still_running(dialect, LIVE, queue, set(ids), fences=True)
        in_use.update((queue, tenant) for tenant in owners.values())
    return in_use & set(keys)


def _count_running(tx: Tx, queue: str, tenant: str | None) -> Op[None]:
    """Of one tenant, or of every tenant."""
    dialect, bind = tx.dialect, Binder()
    whose = "m.tenant IS NOT NULL" if tenant is None else f"m.tenant = {bind(tenant)}"
    running: dict[PrimaryKey, list[int]] = {}
    for name, id_ in (
        yield from bind.fetch(
            f"SELECT m.tenant, m.id FROM rowq_messages m "
            f"WHERE {is_leased(bind, LIVE, queue)} AND {whose}"
        )
    ):
        running.setdefault((queue, name), []).append(id_)
    yield from TENANTS.ensure(dialect, running)
    records = []
    for name, text in (yield from TENANTS.select(dialect, running, "m.tenant, m.limit_usage")):
        usage = parse_usage(text)
        usage.running = sorted({*usage.running, *running[queue, name]})
        records.append((queue, name, write_json(usage)))
    yield from TENANTS.update(dialect, records, {"limit_usage": "g.text"}, text="text")
