"""Queues and their tenants: figures, settings, pauses, subscriptions, and who works on them."""

from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from rowq.client.tenant import AsyncTenant
from rowq.model.figures import Stats, WorkerInfo
from rowq.model.settings import PUBLIC_FIELDS, Rate, Settings
from rowq.model.tenants import Erasure, LimitSettings, TenantStats
from rowq.server.api.operation import (
    ApiCall,
    Duration,
    Given,
    Limit,
    Routes,
    Where,
    optional_seconds,
    seconds,
    waiting_seconds,
)

routes = Routes()

_Shown = msgspec.defstruct("Settings", list(PUBLIC_FIELDS.items()))


class Queues(msgspec.Struct):
    queues: list[str]


class Workers(msgspec.Struct):
    workers: list[WorkerInfo]


class Subscribe(Given):
    where: Where = msgspec.field(default_factory=dict)


class Subscribed(msgspec.Struct):
    where: Where | None = None


class Subscriptions(msgspec.Struct):
    queues: dict[str, Subscribed]


class Pause(Given):
    """With `in_advance` false, a queue that has never been used is not found."""

    in_advance: bool = True


class RateLimit(Given):
    limit: int
    per: Duration = 1


class Configure(Given):
    """Only the settings that are named change."""

    max_attempts: int | UnsetType = UNSET
    max_crashes: int | UnsetType = UNSET
    max_running: int | UnsetType | None = UNSET
    rate: RateLimit | UnsetType | None = UNSET
    dead_letter: str | UnsetType | None = UNSET
    history: bool | UnsetType = UNSET
    retention: Duration | UnsetType | None = UNSET
    dedupe_window: Duration | UnsetType = UNSET
    max_age: Duration | UnsetType | None = UNSET
    tags: dict[str, str] | UnsetType = UNSET
    tenant_max_running: int | UnsetType | None = UNSET
    tenant_rate: RateLimit | UnsetType | None = UNSET
    outcomes: dict[str, Any] | list[str] | UnsetType | None = UNSET
    stages: list[str] | UnsetType | None = UNSET
    second_person: bool | UnsetType = UNSET
    limit: str | UnsetType | None = UNSET


@routes.add("GET", "/v1/queues", "read", checks_reach=True)
async def list_queues(call: ApiCall) -> Queues:
    """Every queue that has messages, history, settings or a subscription."""
    return Queues([queue.name for queue in await call.access.queues()])


@routes.add("GET", "/v1/queues/{queue}/stats", "read", checks_reach=True)
async def stats(call: ApiCall) -> Stats:
    """Exact counts by state. This reads the whole queue."""
    return await call.queue.aio.stats()


@routes.add("GET", "/v1/queues/{queue}/settings", "read", gives=_Shown, checks_reach=True)
async def settings(call: ApiCall) -> dict[str, Any]:
    """The queue's settings. Durations are seconds."""
    return _shown(call.access.settings(await call.queue.aio.settings()))


@routes.add("PATCH", "/v1/queues/{queue}/settings", "admin", gives=_Shown, checks_reach=True)
async def configure(call: ApiCall, given: Configure) -> dict[str, Any]:
    """Change the named settings, for every process."""
    changes = changes_in(given)
    for name in changes.keys() & {"retention", "dedupe_window", "max_age"}:
        changes[name] = optional_seconds(changes[name], name)
    if "limit" in changes:  # That changes other queues' shares.
        call.access.admit(checks_reach=False)
    for destination in (changes.get("dead_letter"), *(changes.get("stages") or ())):
        call.access.check_queue(destination)
    return _shown(call.access.settings(await call.queue.aio.configure(**changes)))


@routes.add("POST", "/v1/queues/{queue}/pause", "admin", checks_reach=True)
async def pause(call: ApiCall, given: Pause) -> None:
    """Stop claims. Sends go on, and running messages finish."""
    with call.access.suggesting_own_queues():
        await call.queue.aio.pause(in_advance=given.in_advance)


@routes.add("POST", "/v1/queues/{queue}/resume", "admin", checks_reach=True)
async def resume(call: ApiCall) -> None:
    """Allow claims again."""
    await call.queue.aio.resume()


@routes.add("GET", "/v1/topics/{topic}/subscriptions", "read", checks_reach=True)
async def subscriptions(call: ApiCall) -> Subscriptions:
    """The queues that a topic copies to, with their filters."""
    everyone = await call.topic.aio.subscriptions()
    found = [one for one in everyone if call.access.token.reaches(one.queue)]
    return Subscriptions(
        {one.queue: Subscribed(where=msgspec.to_builtins(one.where)) for one in found}
    )


@routes.add("PUT", "/v1/topics/{topic}/subscriptions/{queue}", "admin", checks_reach=True)
async def subscribe(call: ApiCall, given: Subscribe) -> None:
    """Subscribe a queue, or replace its filter."""
    await call.topic.aio.subscribe(call.queue.name, given.where)


@routes.add("DELETE", "/v1/topics/{topic}/subscriptions/{queue}", "admin", checks_reach=True)
async def unsubscribe(call: ApiCall) -> None:
    """Unsubscribe a queue. What it has been sent stays."""
    await call.topic.aio.unsubscribe(call.queue.name)


@routes.add("GET", "/v1/workers", "read", checks_reach=True)
async def workers(call: ApiCall) -> Workers:
    """The Python workers that have reported lately."""
    return Workers(await call.access.workers())


def changes_in(given: Given) -> dict[str, Any]:
    return {
        name: Rate(one.limit, seconds(one.per, "per")) if isinstance(one, RateLimit) else one
        for name, one in msgspec.structs.asdict(given).items()
        if one is not UNSET
    }


def _shown(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in PUBLIC_FIELDS}


_TENANT = "/v1/queues/{queue}/tenants/{tenant}"


class Largest(Given):
    limit: Limit = 100


class Tenants(msgspec.Struct):
    tenants: list[TenantStats]


class TenantLimits(Given):
    """Only the limits that are named change. null restores the queue's setting for its tenants."""

    max_running: int | UnsetType | None = UNSET
    rate: RateLimit | UnsetType | None = UNSET


class TenantPause(Given):
    """With no duration, the pause lasts until the tenant is resumed. With `in_advance` false,
    a tenant that the queue does not have is not found."""

    duration: Duration | None = None
    in_advance: bool = True


@routes.add("GET", "/v1/queues/{queue}/tenants", "read", checks_reach=True)
async def list_tenants(call: ApiCall, given: Largest) -> Tenants:
    """The tenants with most live messages, and their limits. This reads the whole queue."""
    return Tenants(await call.queue.aio.tenants(given.limit))


@routes.add("GET", _TENANT, "read", checks_reach=True)
async def get_tenant(call: ApiCall) -> TenantStats:
    """One tenant's counts, and the limits in force for it."""
    return await _tenant(call).stats()


@routes.add("PATCH", _TENANT, "admin", checks_reach=True)
async def configure_tenant(call: ApiCall, given: TenantLimits) -> None:
    """Give a tenant limits of its own."""
    await _tenant(call).configure(**changes_in(given))


@routes.add("POST", f"{_TENANT}/pause", "work", checks_reach=True)
async def pause_tenant(call: ApiCall, given: TenantPause) -> None:
    """Stop a tenant's claims, as after a Retry-After. This never shortens a pause."""
    duration = optional_seconds(given.duration, "duration")
    with call.access.suggesting_own_queues():
        await _tenant(call).pause(duration, in_advance=given.in_advance)


@routes.add("POST", f"{_TENANT}/resume", "admin", checks_reach=True)
async def resume_tenant(call: ApiCall) -> None:
    """End a tenant's pause."""
    await _tenant(call).resume()


class Erase(Given):
    """`wait` is how long to wait for the tenant's running jobs."""

    wait: Duration = 20


@routes.add("POST", "/v1/tenants/{tenant}/erase", "admin")
async def erase_tenant(call: ApiCall, given: Erase) -> Erasure:
    """Remove all that is stored of a tenant, in every queue."""
    return await call.broker.aio.tenant(call["tenant"]).erase(waiting_seconds(given.wait))


def _tenant(call: ApiCall) -> AsyncTenant:
    return call.queue.aio.tenant(call["tenant"])


class Limits(msgspec.Struct):
    limits: list[LimitSettings]


class SharedLimits(Given):
    """Only the limits that are named change. null lifts one."""

    max_running: int | UnsetType | None = UNSET
    rate: RateLimit | UnsetType | None = UNSET


@routes.add("GET", "/v1/limits", "read")
async def list_limits(call: ApiCall) -> Limits:
    """The shared limits, each with its queues."""
    return Limits(await call.broker.aio.limits())


@routes.add("PATCH", "/v1/limits/{name}", "admin")
async def configure_limit(call: ApiCall, given: SharedLimits) -> LimitSettings:
    """Make or change a limit that queues can share."""
    return await call.broker.aio.limit(call["name"]).configure(**changes_in(given))
