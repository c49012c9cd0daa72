"""The pages about the whole server: its queues in the order of need, its workers and schedules.

What needs attention is found by the checks of `rowq doctor`.
"""

import shlex
import time
from collections import deque
from functools import partial
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from rowq.client import doctor, trouble
from rowq.client.queue import Queue, address_of
from rowq.client.trouble import Finding, Roll
from rowq.model.errors import InvalidInput
from rowq.model.figures import Activity
from rowq.model.flow import run_async
from rowq.server.api import openapi
from rowq.server.dashboard.rendering import WINDOW_SECONDS
from rowq.server.dashboard.visit import Visit
from rowq.server.monitoring import QueueFigures, figures_of
from rowq.store.reads import overview

# How many rows and index entries a count may read.
_THOROUGH, _HURRIED = (10_000, 100_000), (500, 2_000)
_WIDER_SECONDS = 0.1
_QUICK_SECONDS, PATIENT_SECONDS = 0.5, 25
_QUEUES_A_PAGE, _SCHEDULES_A_PAGE = 25, 50


class Item(NamedTuple):
    finding: Finding
    queue: str | None = None
    is_about_staff: bool = False  # A worker, a schedule or an export.


class QueueSurvey(NamedTuple):
    items: list[Item]  # The gravest first.
    queues: list[Queue]  # In the order of need.
    glances: dict[str, QueueFigures]  # Of those that were examined. An idle one needs none.
    unexamined: int  # Those with work or history for which time ran out.


async def all_queues(visit: Visit) -> Response:
    part, queues = visit.query.get("name", "").strip().casefold(), await visit.access.queues()
    matching = [queue for queue in queues if part in queue.name.casefold()]
    survey, skipped = await _survey(visit, matching), visit.query.get("skip", "")[:9]
    end = (start := int(skipped) if skipped.isdecimal() else 0) + _QUEUES_A_PAGE
    glances = [
        survey.glances.get(queue.name) or await glance_at(queue, is_hurried=True)
        for queue in survey.queues[start:end]
    ]
    more = end if end < len(matching) else None
    return await visit.page(
        "queues.html", survey=survey, glances=glances, total=len(queues), next=more
    )


async def _survey(visit: Visit, queues: list[Queue]) -> QueueSurvey:
    """It examines the queues that are likeliest to be in trouble first, until time runs out."""
    seconds = PATIENT_SECONDS if visit.query.get("patient") else _QUICK_SECONDS
    deadline, roll = time.monotonic() + seconds, await _roll(visit)
    names = [queue.name for queue in queues if address_of(queue).table is None]
    activity = await visit.service.read_by_index(overview.activity, names, WINDOW_SECONDS)
    served = roll.served()

    def suspicion(queue: Queue) -> tuple[bool, ...]:
        """For the order in which to examine them, in case time runs out."""
        one = activity.get(queue.name, Activity(is_live=True))
        is_stalled = one.is_live and not one.ended_lately
        return (one.died_lately, one.is_live and queue.name not in served, is_stalled, *one)

    active = [queue for queue in queues if any(suspicion(queue))]
    glances: dict[str, QueueFigures] = {}
    findings: dict[str, list[Finding]] = {}
    # Every queue gets a brief look before a long one is counted further.
    looks = deque((queue, True) for queue in sorted(active, key=suspicion, reverse=True))
    while looks and not (glances and time.monotonic() > deadline):
        queue, is_hurried = looks.popleft()
        glance = glances[queue.name] = await glance_at(queue, is_hurried=is_hurried)
        findings[queue.name] = await findings_of(queue, glance, roll)
        if is_hurried and glance.is_capped:
            looks.append((queue, False))

    def need(queue: Queue) -> tuple[float, ...]:
        if not (found := findings.get(queue.name)):
            return (0,)
        glance = glances[queue.name]
        if glance.depth is None:
            return (4,)
        warns = {one.check for one in found if one.level == "warning"}
        age = glance.depth.oldest_ready_age or 0
        deaths = glance.endings["dead"].count.value, glance.depth.counts["dead"].value
        if warns & {"dead", "retrying"}:
            return (3, deaths[0] + glance.depth.counts["retrying"].value)
        return (2, age, *deaths) if warns else (1, *deaths)

    ordered = sorted(queues, key=need, reverse=True)
    items = [Item(one, queue.name) for queue in ordered for one in findings.get(queue.name, ())]
    staff = [*trouble.of_workers(roll), *trouble.of_schedules(roll), *trouble.of_exports(roll)]
    items += [Item(one, is_about_staff=True) for one in staff]
    # These are about the whole database, so only a token that may do everything gets them.
    if visit.access.token.allows("admin") and not visit.access.token.is_limited:
        check = partial(run_in_threadpool, doctor.slower_checks, visit.broker)
        items += map(Item, await visit.site.slow_read("doctor", check, _WIDER_SECONDS) or ())
    # Any number of queues may have old dead messages, so those notes come after all others.
    items.sort(key=lambda item: (item.finding.level == "note") * (2 if item.queue else 1))
    return QueueSurvey(items, ordered, glances, len(active) - len(glances))


async def _roll(visit: Visit) -> Roll:
    roll, token = await run_async(trouble.read_roll(visit.service.database)), visit.access.token
    return roll.within(token.reaches) if token.is_limited else roll


async def glance_at(queue: Queue, *, is_hurried: bool = False) -> QueueFigures:
    bounds = _HURRIED if is_hurried else _THOROUGH
    return await figures_of(queue, WINDOW_SECONDS, *bounds)


async def findings_of(queue: Queue, glance: QueueFigures, roll: Roll) -> list[Finding]:
    if glance.depth is None:
        return [trouble.unreadable(queue.name, glance.error)]
    return await run_async(trouble.of_queue(address_of(queue), glance.depth, glance.endings, roll))


async def workers(visit: Visit) -> Response:
    roll = await _roll(visit)
    return await visit.page("workers.html", roll=roll, most_pending=trouble.MOST_PENDING)


async def schedules(visit: Visit) -> Response:
    tenant, after = visit.query.get("tenant", "").strip(), visit.query.get("after", "")
    tests: dict[str, str | None] = {"tenant": tenant} if tenant else {}
    listing = visit.access.schedules.listing(tests, after, _SCHEDULES_A_PAGE + 1, awaited=True)
    return await visit.page(
        "schedules.html",
        schedules=(found := await run_async(listing))[:_SCHEDULES_A_PAGE],
        has_more=len(found) > _SCHEDULES_A_PAGE,
        tenant=tenant,
        roll=await _roll(visit),
    )


async def change_schedule(visit: Visit) -> Response:
    schedules, query, name = visit.access.schedules, visit.query, visit.query.get("name", "")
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
    visit.log(f"chose to {action} the schedule {name!r}")
    return response


async def reference(visit: Visit) -> Response:
    base_url, (routes, shapes) = visit.absolute_url(""), openapi.tables()
    command = [
        f"curl {shlex.quote(f'{base_url}/v1/queues/orders/messages')}",
        *['-H "Authorization: Bearer $ROWQ_TOKEN"'] * bool(visit.tokens),
        "-H 'Content-Type: application/json'",
        """-d '{"payload": {"total": 120}}'""",
    ]
    example = " \\\n  ".join(command)
    return await visit.page(
        "reference.html", routes=routes, shapes=shapes, base_url=base_url, example=example
    )
