"""Schedules: listing, saving, pausing, running and deleting them."""

from typing import Literal

import msgspec

from rowq.model.cron import define
from rowq.model.draft import check_destination, prepare
from rowq.model.errors import NotFound
from rowq.model.figures import ScheduleInfo
from rowq.model.flow import run_async
from rowq.model.limits import brief
from rowq.server.api.messages import ApiSent, Send
from rowq.server.api.operation import MOST_ITEMS, ApiCall, Given, Limit, Routes

routes = Routes()

_ONE = "/v1/schedules/{schedule}"


class WhichSchedules(Given):
    """They come in the order of their names. For more, pass the last name as `after`."""

    tenant: str | None = None
    after: str = ""
    limit: Limit = MOST_ITEMS


class ApiSchedules(msgspec.Struct):
    schedules: list[ScheduleInfo]


class SaveSchedule(Given):
    """`message` is sent to `queue` at each tick."""

    cron: str
    queue: str
    message: Send
    tz: str = "UTC"
    overlap: Literal["allow", "skip", "wait"] = "allow"


@routes.add("GET", "/v1/schedules", "read", checks_reach=True)
async def schedules(call: ApiCall, given: WhichSchedules) -> ApiSchedules:
    """The saved schedules, and those that workers are running with."""
    tests: dict[str, str | None] = {} if given.tenant is None else {"tenant": given.tenant}
    listing = call.access.schedules.listing(tests, given.after, given.limit)
    return ApiSchedules(await run_async(listing))


@routes.add("GET", _ONE, "read", checks_reach=True)
async def get_schedule(call: ApiCall) -> ScheduleInfo:
    """One schedule."""
    name = call["schedule"]
    for found in await run_async(call.access.schedules.listing({"name": name}, awaited=True)):
        return found
    raise NotFound(f"There is no schedule named {brief(name)}.")


@routes.add("PUT", _ONE, "admin", checks_reach=True)
async def save_schedule(call: ApiCall, given: SaveSchedule) -> ScheduleInfo:
    """Create a schedule, or replace the saved one of that name."""
    queue = check_destination(call.access.queue(given.queue))
    draft = prepare(call.access.check_draft(given.message.draft({})), queue)
    definition = define(call["schedule"], given.cron, given.tz, draft, given.overlap)
    return await run_async(call.access.schedules.save(call["schedule"], definition))


@routes.add("POST", f"{_ONE}/pause", "admin", checks_reach=True)
async def pause_schedule(call: ApiCall) -> ScheduleInfo:
    """Send nothing until it is resumed. The ticks in between are not made up for."""
    return await run_async(call.access.schedules.set_paused(call["schedule"], True))


@routes.add("POST", f"{_ONE}/resume", "admin", checks_reach=True)
async def resume_schedule(call: ApiCall) -> ScheduleInfo:
    """Go on from its next tick."""
    return await run_async(call.access.schedules.set_paused(call["schedule"], False))


@routes.add("POST", f"{_ONE}/run", "admin", checks_reach=True)
async def run_schedule(call: ApiCall) -> ApiSent:
    """Send its message now. If its overlap skips that, `id` is the message that is still live."""
    return ApiSent(*await run_async(call.access.schedules.run_now(call["schedule"])))


@routes.add("DELETE", _ONE, "admin", checks_reach=True)
async def delete_schedule(call: ApiCall) -> None:
    """Delete a saved schedule. The messages that it has sent stay."""
    await run_async(call.access.schedules.delete(call["schedule"]))
