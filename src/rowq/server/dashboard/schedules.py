"""The page of schedules, and its buttons."""

from starlette.responses import Response

from rowq.model.errors import InvalidInput
from rowq.model.flow import run_async
from rowq.server.dashboard import attention, login
from rowq.server.dashboard.visit import Visit

_A_PAGE = 50


async def show(visit: Visit) -> Response:
    tenant, after = visit.query.get("tenant", "").strip(), visit.query.get("after", "")
    tests: dict[str, str | None] = {"tenant": tenant} if tenant else {}
    found = await run_async(visit.access.schedules.listing(tests, after, _A_PAGE + 1, awaited=True))
    return await visit.page(
        "schedules.html",
        schedules=found[:_A_PAGE],
        has_more=len(found) > _A_PAGE,
        tenant=tenant,
        roll=await attention.roll_of(visit.access),
    )


async def act(visit: Visit) -> Response:
    schedules, name = visit.access.schedules, visit.query.get("name", "")
    query = visit.query
    response = visit.redirect("/schedules", tenant=query.get("tenant"), after=query.get("after"))
    match action := visit.form.get("action"):
        case "pause" | "resume":
            await run_async(schedules.set_paused(name, action == "pause"))
        case "run":
            response = visit.redirect("/message", id=(await run_async(schedules.run_now(name)))[0])
        case "delete":
            await run_async(schedules.delete(name))
        case _:
            raise InvalidInput("The form names no action.")
    login.log_deed(visit, f"chose to {action} the schedule {name!r}")
    return response
