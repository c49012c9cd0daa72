"""Administration: queues, subscriptions, workers, tenants, shared limits and schedules."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from rowq.model.cron import define
from rowq.model.draft import check_destination, prepare
from rowq.model.errors import NotFound
from rowq.model.figures import Erasure, ScheduleInfo, Stats, TenantStats, WorkerInfo
from rowq.model.flow import run_async
from rowq.model.limits import brief
from rowq.model.settings import PUBLIC_FIELDS, LimitSettings, Rate, Settings
from rowq.server.api.messages import ApiSent, Send
from rowq.server.api.operation import (
    MOST_ITEMS,
    Answer,
    ApiCall,
    Duration,
    Given,
    Limit,
    Where,
    in_seconds,
    route,
    seconds,
    shape,
    waiting_seconds,
)

_QUEUE, _TOPIC = "/v1/queues/{queue}", "/v1/topics/{topic}"
_TENANT, _SCHEDULE = _QUEUE + "/tenants/{tenant}", "/v1/schedules/{schedule}"

_Overlap = Literal["allow", "skip", "wait"]
_Shown = shape("Settings", **PUBLIC_FIELDS)
_Workers = shape("Workers", workers=list[WorkerInfo])
_Tenants = shape("Tenants", tenants=list[TenantStats])
_Schedules = shape("Schedules", schedules=list[ScheduleInfo])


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


class TenantLimits(Given):
    """Only the limits that are named change. null restores the queue's setting for its tenants."""

    max_running: int | UnsetType | None = UNSET
    rate: RateLimit | UnsetType | None = UNSET


class Limits(TenantLimits):
    """Only the limits that are named change. null lifts one."""


class TenantPause(Given):
    """With no duration, the pause lasts until the tenant is resumed. With `in_advance` false,
    a tenant that the queue does not have is not found."""

    duration: Duration | None = None
    in_advance: bool = True


class Subscribed(msgspec.Struct):
    where: Where | None = None


_Subscriptions = shape("Subscriptions", queues=dict[str, Subscribed])


@route("GET", "/v1/queues", "read", shape("Queues", queues=list[str]), checks_reach=True)
async def list_queues(call: ApiCall) -> Answer:
    """Every queue that has messages, history, settings or a subscription."""
    return {"queues": [queue.name for queue in await call.access.queues()]}


@route("GET", f"{_QUEUE}/stats", "read", checks_reach=True)
async def stats(call: ApiCall) -> Stats:
    """Exact counts by state. This reads the whole queue."""
    return await call.queue.aio.stats()


@route("GET", f"{_QUEUE}/settings", "read", _Shown, checks_reach=True)
async def settings(call: ApiCall) -> Answer:
    """The queue's settings. Durations are seconds."""
    return _shown(call.access.settings(await call.queue.aio.settings()))


@route("PATCH", f"{_QUEUE}/settings", "admin", _Shown, checks_reach=True)
async def configure(call: ApiCall, given: Configure) -> Answer:
    """Change the named settings, for every process."""
    changes = in_seconds(_changes_in(given), "retention", "dedupe_window", "max_age")
    return _shown(await call.access.configure(call.queue, changes))


@route("POST", f"{_QUEUE}/pause", "admin", checks_reach=True)
async def pause(call: ApiCall, in_advance: bool = True) -> None:
    """Stop claims. Sends go on, and running messages finish. With `in_advance` false, a queue that
    has never been used is not found."""
    with call.access.suggesting_own_queues():
        await call.queue.aio.pause(in_advance=in_advance)


@route("POST", f"{_QUEUE}/resume", "admin", checks_reach=True)
async def resume(call: ApiCall) -> None:
    """Allow claims again."""
    await call.queue.aio.resume()


@route("GET", f"{_TOPIC}/subscriptions", "read", _Subscriptions, checks_reach=True)
async def subscriptions(call: ApiCall) -> Answer:
    """The queues that a topic copies to, with their filters."""
    found = await call.access.subscriptions(call.topic)
    return {"queues": {one.queue: Subscribed(msgspec.to_builtins(one.where)) for one in found}}


@route("PUT", _TOPIC + "/subscriptions/{queue}", "admin", checks_reach=True)
async def subscribe(call: ApiCall, where: Where = {}) -> None:  # noqa: B006
    """Subscribe a queue, or replace its filter."""
    await call.topic.aio.subscribe(call.queue.name, where)


@route("DELETE", _TOPIC + "/subscriptions/{queue}", "admin", checks_reach=True)
async def unsubscribe(call: ApiCall) -> None:
    """Unsubscribe a queue. What it has been sent stays."""
    await call.topic.aio.unsubscribe(call.queue.name)


@route("GET", "/v1/workers", "read", _Workers, checks_reach=True)
async def workers(call: ApiCall) -> Answer:
    """The Python workers that have reported lately."""
    return {"workers": await call.access.workers()}


@route("GET", f"{_QUEUE}/tenants", "read", _Tenants, checks_reach=True)
async def list_tenants(call: ApiCall, limit: Limit = 100) -> Answer:
    """The tenants with most live messages, and their limits. This reads the whole queue."""
    return {"tenants": await call.queue.aio.tenants(limit)}


@route("GET", _TENANT, "read", checks_reach=True)
async def get_tenant(call: ApiCall) -> TenantStats:
    """One tenant's counts, and the limits in force for it."""
    return await call.queue.aio.tenant(call["tenant"]).stats()


@route("PATCH", _TENANT, "admin", checks_reach=True)
async def configure_tenant(call: ApiCall, given: TenantLimits) -> None:
    """Give a tenant limits of its own."""
    await call.queue.aio.tenant(call["tenant"]).configure(**_changes_in(given))


@route("POST", f"{_TENANT}/pause", "work", checks_reach=True)
async def pause_tenant(call: ApiCall, given: TenantPause) -> None:
    """Stop a tenant's claims, as after a Retry-After. This never shortens a pause."""
    span = None if given.duration is None else seconds(given.duration, "duration")
    with call.access.suggesting_own_queues():
        await call.queue.aio.tenant(call["tenant"]).pause(span, in_advance=given.in_advance)


@route("POST", f"{_TENANT}/resume", "admin", checks_reach=True)
async def resume_tenant(call: ApiCall) -> None:
    """End a tenant's pause."""
    await call.queue.aio.tenant(call["tenant"]).resume()


@route("POST", "/v1/tenants/{tenant}/erase", "admin")
async def erase_tenant(call: ApiCall, wait: Duration = 20) -> Erasure:
    """Remove all that is stored of a tenant, in every queue. `wait` is for its running jobs."""
    return await call.broker.aio.tenant(call["tenant"]).erase(waiting_seconds(wait))


@route("GET", "/v1/limits", "read", shape("SharedLimits", limits=list[LimitSettings]))
async def list_limits(call: ApiCall) -> Answer:
    """The shared limits, each with its queues."""
    return {"limits": await call.broker.aio.limits()}


@route("PATCH", "/v1/limits/{name}", "admin")
async def configure_limit(call: ApiCall, given: Limits) -> LimitSettings:
    """Make or change a limit that queues can share."""
    return await call.broker.aio.limit(call["name"]).configure(**_changes_in(given))


@route("GET", "/v1/schedules", "read", _Schedules, checks_reach=True)
async def schedules(
    call: ApiCall, tenant: str | None = None, after: str = "", limit: Limit = MOST_ITEMS
) -> Answer:
    """The saved schedules, and those that workers are running with, in the order of their names.
    For more, pass the last name as `after`."""
    tests: dict[str, str | None] = {} if tenant is None else {"tenant": tenant}
    return {"schedules": await run_async(call.access.schedules.listing(tests, after, limit))}


@route("GET", _SCHEDULE, "read", checks_reach=True)
async def get_schedule(call: ApiCall) -> ScheduleInfo:
    """One schedule."""
    name = call["schedule"]
    for found in await run_async(call.access.schedules.listing({"name": name}, awaited=True)):
        return found
    raise NotFound(f"There is no schedule named {brief(name)}.")


@route("PUT", _SCHEDULE, "admin", checks_reach=True)
async def save_schedule(
    call: ApiCall,
    cron: str,
    queue: str,
    message: Send,
    tz: str = "UTC",
    overlap: _Overlap = "allow",
) -> ScheduleInfo:
    """Create a schedule, or replace the saved one of that name. Each tick sends `message`."""
    queue = check_destination(call.access.queue(queue))
    draft = prepare(call.access.check_draft(message.draft({})), queue)
    definition = define(call["schedule"], cron, tz, draft, overlap)
    return await run_async(call.access.schedules.save(call["schedule"], definition))


@route("POST", f"{_SCHEDULE}/pause", "admin", checks_reach=True)
async def pause_schedule(call: ApiCall) -> ScheduleInfo:
    """Send nothing until it is resumed. The ticks in between are not made up for."""
    return await run_async(call.access.schedules.set_paused(call["schedule"], True))


@route("POST", f"{_SCHEDULE}/resume", "admin", checks_reach=True)
async def resume_schedule(call: ApiCall) -> ScheduleInfo:
    """Go on from its next tick."""
    return await run_async(call.access.schedules.set_paused(call["schedule"], False))


@route("POST", f"{_SCHEDULE}/run", "admin", checks_reach=True)
async def run_schedule(call: ApiCall) -> ApiSent:
    """Send its message now. If its overlap skips that, `id` is the message that is still live."""
    return ApiSent(*await run_async(call.access.schedules.run_now(call["schedule"])))


@route("DELETE", _SCHEDULE, "admin", checks_reach=True)
async def delete_schedule(call: ApiCall) -> None:
    """Delete a saved schedule. The messages that it has sent stay."""
    await run_async(call.access.schedules.delete(call["schedule"]))


def _changes_in(given: Given) -> dict[str, Any]:
    return {
        name: Rate(one.limit, seconds(one.per, "per")) if isinstance(one, RateLimit) else one
        for name, one in msgspec.structs.asdict(given).items()
        if one is not UNSET
    }


def _shown(settings: Settings) -> Answer:
    return {name: getattr(settings, name) for name in PUBLIC_FIELDS}
