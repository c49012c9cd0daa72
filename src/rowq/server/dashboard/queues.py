"""The pages about queues: all of them, one queue, one message, and who is at work."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from starlette.responses import Response

from rowq.client import confirmed_edits, forms, trouble
from rowq.client.find.selection import search_of
from rowq.client.queue import Queue, address_of
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.errors import InvalidInput, NotFound
from rowq.model.figures import Count, TenantStats
from rowq.model.flow import run_async
from rowq.model.limits import brief
from rowq.server.dashboard import attention, login, rendering
from rowq.server.dashboard.background import background_of
from rowq.server.dashboard.visit import Visit
from rowq.server.database import overview
from rowq.text.where import parse_value

_QUEUES_A_PAGE = 25
_CHILDREN_A_STEP, _STEPS_A_PAGE = 10, 200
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
    edits = confirmed_edits.actions_offered(message.state, visit.broker.queue(message.queue))
    timeline, step = None, visit.query.get("step", "")[:4]
    start = int(step) - 1 if step.isdecimal() and int(step) else -_STEPS_A_PAGE
    if not message.queue.startswith(ATTACHED_PREFIX):
        timeline = await visit.access.timeline(message.id, _CHILDREN_A_STEP, start)
    obstacles = await overview.obstacles(visit.broker.queue(message.queue), message)
    shown = {"timeline": timeline, "steps_a_page": _STEPS_A_PAGE, "obstacles": obstacles}
    return await visit.page("message.html", message=message, edits=edits, **shown)


async def signal(visit: Visit) -> Response:
    ticket = visit.broker.ticket(forms.read_id(visit.query.get("id", "")))
    await visit.access.check_message(ticket.id)
    name, typed = visit.query.get("name", ""), visit.form.get("value", "").strip()
    if not await ticket.aio.signal(name, parse_value(typed, "The value") if typed else None):
        raise InvalidInput(
            f"Workflow {ticket.id} already has a signal {brief(name)}, which stands."
        )
    login.log_deed(visit, f"sent the signal {name!r} to the workflow {ticket.id}")
    return visit.redirect("/message", id=ticket.id)


async def workers(visit: Visit) -> Response:
    roll = await attention.roll_of(visit.access)
    return await visit.page("workers.html", roll=roll, most_pending=trouble.MOST_PENDING)


_MESSAGES_A_PAGE = 50
_SEARCH_SECONDS = 0.3
_GROUPED_ERRORS = 2_000
_MOST_TENANTS, _MOST_PAUSED = 10, 100
_ELSEWHERE_SECONDS = 0.05
_TENANTS_SECONDS = 0.25


class TenantTable(NamedTuple):
    listed: list[TenantStats]
    has_more: bool
    counted_at: datetime


async def criteria_of(visit: Visit) -> dict[str, str]:
    """The fields that were filled in, and the queue. A button's `tile` and `group` override
    the form's state and error group."""
    sent = {**visit.query, **visit.form}
    filled = {name: sent[name] for name in forms.FIELDS if sent.get(name, "").strip()}
    if tile := sent.get("tile"):
        filled["state"] = tile
    if group := sent.get("group"):
        filled["error_group"] = group
    for name in filled.keys() & {"tenant", "kind", "key"}:
        filled[name] = await _as_meant(visit.queue, name, filled[name])
    for name in filled.keys() & {"id", "parent"} if address_of(visit.queue).table is None else ():
        filled[name] = filled[name].strip()
    return {"queue": visit.queue.name, "state": "live", **filled}


async def _as_meant(queue: Queue, field: str, typed: str) -> str:
    """Without the spaces that pasting brings along, unless a message has just that name."""
    is_meant = typed == typed.strip() or await _is_in_use(queue, field, typed)
    return typed if is_meant else typed.strip()


async def _is_in_use(queue: Queue, field: str, name: str) -> bool:
    """By a brief look at the queue's messages."""
    with suppress(InvalidInput):  # The search itself will say so.
        for state in ("dead", "all"):
            wanted = forms.selection(queue, {"queue": queue.name, "state": state, field: name})
            if (await run_async(forms.timed_search(wanted, 1, None, _ELSEWHERE_SECONDS))).messages:
                return True
    return False


async def _is_tenant(queue: Queue, name: str) -> bool:
    if await _is_in_use(queue, "tenant", name):
        return True
    stats = await queue.tenant(name).aio.stats()
    return bool(stats.live or stats.paused)


async def one_queue(visit: Visit, error: str | None = None) -> Response:
    queue, criteria, found = visit.queue, await criteria_of(visit), forms.Found()
    address, glance = address_of(queue), await attention.glance_at(queue)
    test, elsewhere = None, {}
    if error is None:
        try:
            seconds = _PATIENT_SECONDS if visit.query.get("patient") else _SEARCH_SECONDS
            wanted, after = forms.selection(queue, criteria), visit.query.get("after")
            found = await run_async(forms.timed_search(wanted, _MESSAGES_A_PAGE, after, seconds))
            test = search_of(wanted).criteria.test
            if not found.messages and not after:
                elsewhere = await _in_other_states(queue, criteria)
        except InvalidInput as refusal:
            error = str(refusal)
    errors, waits = {}, []
    # None while they are being counted.
    tenants: TenantTable | None = TenantTable([], False, datetime.now(UTC))
    dead, is_dead_capped = Counter[str | None](), False
    if glance.depth:
        errors = await run_async(overview.error_groups(address, rows=_GROUPED_ERRORS, test=test))
    if address.table is None:  # An attached table has no index of its endings, and no tenants.
        waits = await run_async(
            overview.waits(address, rendering.WAIT_SPANS, rendering.WAIT_SECONDS)
        )
        dead, is_dead_capped = await run_async(
            overview.dead_by_tenant(address, rows=_GROUPED_ERRORS)
        )
        if any(dead) or await run_async(overview.has_tenants(address)):
            only = None if error else criteria.get("tenant")
            dying = [name for name, _ in dead.most_common(_MOST_TENANTS) if name]
            reading = background_of(visit.request).read(
                ("tenants", queue.name, only), lambda: _tenants(queue, only, dying)
            )
            tenants = await reading.latest(_TENANTS_SECONDS)
    roll = await run_async(trouble.read_roll(address.database))
    return await visit.page(
        "queue.html",
        400 if error else 200,
        glance=glance,
        findings=await attention.findings_of(queue, glance, roll),
        errors=errors,
        is_narrowed=test is not None,
        waits=waits,
        tenants=tenants,
        dead_by_tenant=dead,
        is_dead_capped=is_dead_capped,
        can_have_tenants=address.table is None,
        found=found,
        elsewhere=elsewhere,
        error=error,
        criteria=criteria,
        states=forms.STATES,
        edits=confirmed_edits.actions_offered(criteria["state"], queue),
    )


async def _in_other_states(queue: Queue, criteria: dict[str, str]) -> dict[str, Count]:
    """A brief look for what a search would find there."""
    counts = {}
    for state in ("dead", "cancelled", "done", "live"):
        if criteria["state"] not in (state, "all", "finished" * (state != "live")):
            wanted = forms.selection(queue, criteria, [state])
            searching = forms.timed_search(wanted, _MESSAGES_A_PAGE, None, _ELSEWHERE_SECONDS)
            if (found := await run_async(searching)).messages:
                counts[state] = Count(len(found.messages), found.next is not None)
    return counts


async def pause(visit: Visit) -> Response:
    return await _set_paused(visit, is_paused=True)


async def resume(visit: Visit) -> Response:
    return await _set_paused(visit, is_paused=False)


async def _set_paused(visit: Visit, *, is_paused: bool) -> Response:
    """Of the queue, or of the tenant that `only` names. The page keeps its search."""
    queue, only = visit.queue, visit.query.get("only")
    if only and is_paused and not await _is_tenant(queue, only):
        only = only.strip()
        if not await _is_tenant(queue, only):
            raise NotFound(f"{queue.name} has no tenant {brief(only)}, so nothing was paused.")
    subject = queue.aio if only is None else queue.tenant(only).aio
    with visit.access.suggesting_own_queues():
        await (subject.pause(in_advance=False) if is_paused else subject.resume())
    what = "the queue" if only is None else f"the tenant {only!r} of"
    login.log_deed(visit, f"{'paused' if is_paused else 'resumed'} {what} {queue.name!r}")
    for listed in (None, only):  # The list of the largest, and that of this tenant alone.
        background_of(visit.request).forget(("tenants", queue.name, listed))
    return visit.redirect("/queue", **await criteria_of(visit))


async def _tenants(queue: Queue, only: str | None, dying: list[str]) -> TenantTable:
    """The paused, the largest, and those with most deaths. This reads all live messages."""
    now = datetime.now(UTC)
    if only is not None:
        is_known = await _is_tenant(queue, only) or only in dying
        return TenantTable([await queue.tenant(only).aio.stats()] if is_known else [], False, now)
    everyone = {one.tenant: one for one in await queue.aio.tenants()}
    paused = [name for name, one in everyone.items() if one.paused][:_MOST_PAUSED]
    names = dict.fromkeys([*paused, *list(everyone)[:_MOST_TENANTS], *dying])
    listed = [everyone.get(name) or await queue.tenant(str(name)).aio.stats() for name in names]
    return TenantTable(listed, bool(everyone.keys() - names.keys()), now)
