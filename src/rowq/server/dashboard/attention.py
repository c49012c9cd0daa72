"""What needs attention, by the checks of `rowq doctor`, and the queues in the order of need."""

import time
from collections import deque
from functools import partial
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from rowq.client import doctor, trouble
from rowq.client.broker import database_of
from rowq.client.queue import Queue, address_of
from rowq.client.trouble import Finding, Roll
from rowq.model.figures import Activity
from rowq.model.flow import run_async
from rowq.server.access import Access
from rowq.server.dashboard.background import Background
from rowq.server.dashboard.rendering import WINDOW_SECONDS
from rowq.server.database import overview
from rowq.server.database.overview import QueueFigures, figures_of

# How many rows and index entries a count may read.
_THOROUGH, _HURRIED = (10_000, 100_000), (500, 2_000)
_WIDER_SECONDS = 0.1


class Item(NamedTuple):
    finding: Finding
    queue: str | None = None
    is_about_staff: bool = False  # A worker, a schedule or an export.


class QueueSurvey(NamedTuple):
    items: list[Item]  # The gravest first.
    queues: list[Queue]  # In the order of need.
    glances: dict[str, QueueFigures]  # Of those that were examined. An idle one needs none.
    unexamined: int  # Those with work or history for which time ran out.


async def survey(
    access: Access, queues: list[Queue], seconds: float, background: Background
) -> QueueSurvey:
    """It examines the queues that are likeliest to be in trouble first, for about `seconds`."""
    database, started = database_of(access.broker), time.monotonic()
    wider = None
    # These are about the whole database, so only a token that may do everything gets them.
    if access.token.allows("admin") and not access.token.is_limited:
        check = partial(run_in_threadpool, doctor.slower_checks, access.broker)
        wider = background.read("doctor", check)
    roll = await roll_of(access)
    names = [queue.name for queue in queues if address_of(queue).table is None]
    activity = await run_async(overview.activity(database, names, WINDOW_SECONDS))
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
    while looks and not (glances and time.monotonic() - started > seconds):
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
    items += map(Item, (wider and await wider.latest(_WIDER_SECONDS)) or ())
    # Any number of queues may have old dead messages, so those notes come after all others.
    items.sort(key=lambda item: (item.finding.level == "note") * (2 if item.queue else 1))
    return QueueSurvey(items, ordered, glances, len(active) - len(glances))


async def roll_of(access: Access) -> Roll:
    roll = await run_async(trouble.read_roll(database_of(access.broker)))
    return roll.within(access.token.reaches) if access.token.is_limited else roll


async def glance_at(queue: Queue, *, is_hurried: bool = False) -> QueueFigures:
    rows, entries = _HURRIED if is_hurried else _THOROUGH
    return await figures_of(queue, seconds=WINDOW_SECONDS, rows=rows, entries=entries)


async def findings_of(queue: Queue, glance: QueueFigures, roll: Roll) -> list[Finding]:
    if glance.depth is None:
        return [trouble.unreadable(queue.name, glance.error)]
    return await run_async(trouble.of_queue(address_of(queue), glance.depth, glance.endings, roll))
