"""The pages about queues: all of them, one queue, one message, and who is at work."""

from datetime import UTC, datetime
from typing import NamedTuple

from starlette.responses import Response

from rowq.client import trouble
from rowq.client.find import forms, timed_search
from rowq.client.queue import Queue, address_of
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.errors import InvalidInput, NotFound
from rowq.model.flow import run_async
from rowq.model.limits import brief
from rowq.model.tenants import TenantStats
from rowq.server.dashboard import attention, rendering
from rowq.server.dashboard.visit import Visit
from rowq.server.database import overview
from rowq.server.service import background_of

_QUEUES_A_PAGE = 25
_CHILDREN_A_STEP = 10
_QUICK_SECONDS, _PATIENT_SECONDS = 0.5, 25


async def all_queues(visit: Visit) -> Response:
    part, queues = visit.query.get("name", "").strip().casefold(), await visit.access.queues()
    matching = [queue for queue in queues if part in queue.name.casefold()]
    seconds = _PATIENT_SECONDS if visit.query.get("patient") else _QUICK_SECONDS
    survey = await attention.survey(visit.access, matching, seconds, background_of(visit.request))
    skipped = visit.query.get("skip", "")[:9]
    start = int(skipped) if skipped.isdecimal() else 0
    end = start + _QUEUES_A_PAGE
    return await visit.page(
        "queues.html",
        survey=survey,
        glances=[
            survey.glances.get(queue.name) or await attention.glance_at(queue, is_hurried=True)
            for queue in survey.queues[start:end]
        ],
        total=len(queues),
        next=end if end < len(matching) else None,
    )


async def one_message(visit: Visit) -> Response:
    queue = visit.queue if "queue" in visit.query else None
    wanted = forms.read_id(visit.query.get("id", "").strip(), queue)
    # A message keeps its id when it moves, so an old link still finds it.
    get = queue.aio.get if queue and address_of(queue).table else visit.access.get
    if (message := await get(wanted)) is None:
        raise NotFound(f"Message {brief(wanted)} is neither live nor in history.")
    edits = forms.actions_offered(message.state, visit.broker.queue(message.queue))
    timeline = None
    if not message.queue.startswith(ATTACHED_PREFIX):
        timeline = await visit.access.timeline(message.id, _CHILDREN_A_STEP)
    return await visit.page("message.html", message=message, edits=edits, timeline=timeline)


async def workers(visit: Visit) -> Response:
    roll = await attention.roll_of(visit.access)
    return await visit.page("workers.html", roll=roll, most_pending=trouble.MOST_PENDING)


_MESSAGES_A_PAGE = 50
_SEARCH_SECONDS = 0.3
_GROUPED_ERRORS = 2_000
_MOST_TENANTS = 10
_TENANTS_SECONDS = 0.25


class TenantTable(NamedTuple):
    largest: list[TenantStats]
    has_more: bool
    counted_at: datetime


def criteria_of(visit: Visit) -> dict[str, str]:
    """The fields that were filled in, and the queue. A state's tile overrides the form's state."""
    sent = {**visit.query, **visit.form}
    filled = {name: sent[name] for name in forms.FIELDS if sent.get(name, "").strip()}
    if tile := sent.get("tile"):
        filled["state"] = tile
    return {"queue": visit.queue.name, "state": "live", **filled}


async def one_queue(visit: Visit, error: str | None = None) -> Response:
    queue, criteria, found = visit.queue, criteria_of(visit), timed_search.Found()
    address, tenant = address_of(queue), criteria.get("tenant")
    glance = await attention.glance_at(queue)
    if error is None:
        try:
            seconds = _PATIENT_SECONDS if visit.query.get("patient") else _SEARCH_SECONDS
            wanted, after = forms.selection(queue, criteria), visit.query.get("after")
            found = await run_async(timed_search.search(wanted, _MESSAGES_A_PAGE, after, seconds))
        except InvalidInput as refusal:
            error = str(refusal)
    errors, waits = {}, []
    tenants: TenantTable | None = TenantTable(
        [], False, datetime.now(UTC)
    )  # None while being counted.
    if glance.depth:
        errors = await run_async(overview.error_groups(address, rows=_GROUPED_ERRORS))
    if address.table is None:  # An attached table has no index of its endings, and no tenants.
        waits = await run_async(
            overview.waits(address, rendering.WAIT_SPANS, rendering.WAIT_SECONDS)
        )
        if await run_async(overview.has_tenants(address)):
            only = None if error else tenant
            reading = background_of(visit.request).read(
                ("tenants", queue.name, only), lambda: _tenants(queue, only)
            )
            tenants = await reading.latest(_TENANTS_SECONDS)
    roll = await run_async(trouble.read_roll(address.database))
    return await visit.page(
        "queue.html",
        400 if error else 200,
        glance=glance,
        findings=await attention.findings_of(queue, glance, roll),
        errors=errors,
        waits=waits,
        tenants=tenants,
        found=found,
        error=error,
        criteria=criteria,
        states=forms.STATES,
        edits=forms.actions_offered(criteria["state"], queue),
    )


async def pause(visit: Visit) -> Response:
    return await _set_paused(visit, is_paused=True)


async def resume(visit: Visit) -> Response:
    return await _set_paused(visit, is_paused=False)


async def _set_paused(visit: Visit, *, is_paused: bool) -> Response:
    """Of the queue, or of the tenant that `only` names. The page keeps its search."""
    queue, only = visit.queue, visit.query.get("only")
    subject = queue.aio if only is None else queue.tenant(only).aio
    await (subject.pause() if is_paused else subject.resume())
    for listed in (None, only):  # The list of the largest, and that of this tenant alone.
        background_of(visit.request).forget(("tenants", queue.name, listed))
    return visit.redirect("/queue", **criteria_of(visit))


async def _tenants(queue: Queue, only: str | None) -> TenantTable:
    """This reads all of the queue's live messages."""
    now = datetime.now(UTC)
    if only is not None:
        return TenantTable([await queue.tenant(only).aio.stats()], False, now)
    found = await queue.aio.tenants(_MOST_TENANTS + 1)
    return TenantTable(found[:_MOST_TENANTS], len(found) > _MOST_TENANTS, now)
