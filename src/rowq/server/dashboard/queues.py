"""The pages of one queue and of one message, and their buttons that pause and signal."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from rowq.client import confirmed_edits, forms, trouble
from rowq.client.find.selection import search_of
from rowq.client.queue import Queue, address_of
from rowq.model import transitions
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.error_text import count_groups
from rowq.model.errors import InvalidInput, NotFound
from rowq.model.figures import Count, ErrorGroups, TenantStats
from rowq.model.filters import TENANT_IS_PAUSED, Column, all_of
from rowq.model.flow import run_async
from rowq.model.limits import brief
from rowq.model.message import Message, row_of
from rowq.server.dashboard.rendering import WAIT_SECONDS, WAIT_SPANS
from rowq.server.dashboard.status import PATIENT_SECONDS, findings_of, glance_at
from rowq.server.dashboard.visit import Visit
from rowq.store.layouts.own import LIVE
from rowq.store.reads import browse, overview, select
from rowq.text.where import parse_value, read_id

_CHILDREN_A_STEP, _STEPS_A_PAGE = 10, 200
_MESSAGES_A_PAGE = 50
_SEARCH_SECONDS, _ELSEWHERE_SECONDS, _TENANTS_SECONDS = 0.3, 0.05, 0.25
_GROUPED_ERRORS = 2_000
_MOST_TENANTS, _MOST_PAUSED = 10, 100


class TenantTable(NamedTuple):
    listed: list[TenantStats]
    has_more: bool
    counted_at: datetime


class Obstacle(NamedTuple):
    """Why a waiting message will not run when it falls due."""

    text: str
    blocker: int | None = None  # The message that the text ends by naming.


async def one_queue(visit: Visit, refusal: InvalidInput | None = None) -> Response:
    queue, criteria, found = visit.queue, await criteria_of(visit), forms.Found()
    address, glance = address_of(queue), await glance_at(queue)
    read, test, elsewhere = visit.service.read_by_index, None, {}
    if refusal is None:
        try:
            seconds = PATIENT_SECONDS if visit.query.get("patient") else _SEARCH_SECONDS
            wanted, after = forms.selection(queue, criteria), visit.query.get("after")
            found = await run_async(forms.timed_search(wanted, _MESSAGES_A_PAGE, after, seconds))
            test = search_of(wanted).criteria.test
            if not found.messages and not after:
                elsewhere = await _in_other_states(queue, criteria)
        except InvalidInput as mistake:
            refusal = mistake
    errors, waits, dead, is_dead_capped = {}, [], Counter[str | None](), False
    # None while they are being counted.
    tenants: TenantTable | None = TenantTable([], False, datetime.now(UTC))
    if glance.depth:
        reading = address.read_by_index(overview.errors, rows=_GROUPED_ERRORS, test=test)
        for state, (counts, is_capped) in (await run_async(reading)).items():
            if counts:
                errors[state] = ErrorGroups(count_groups(counts).most_common(), is_capped)
    if address.table is None:  # An attached table has no index of its endings, and no tenants.
        waits = await read(overview.waits, queue.name, WAIT_SPANS, WAIT_SECONDS)
        dead, is_dead_capped = await read(
            overview.latest_dead, LIVE, queue.name, field="tenant", rows=_GROUPED_ERRORS
        )
        if any(dead) or await read(overview.has_tenants, queue.name):
            only = None if refusal else criteria.get("tenant")
            dying = [name for name, _ in dead.most_common(_MOST_TENANTS) if name]
            key, counting = ("tenants", queue.name, only), partial(_tenants, queue, only, dying)
            tenants = await visit.site.slow_read(key, counting, _TENANTS_SECONDS)
    roll = await run_async(trouble.read_roll(address.database))
    return await visit.page(
        "queue.html",
        refusal=refusal,
        glance=glance,
        findings=await findings_of(queue, glance, roll),
        errors=errors,
        is_narrowed=test is not None,
        waits=waits,
        tenants=tenants,
        dead_by_tenant=dead,
        is_dead_capped=is_dead_capped,
        can_have_tenants=address.table is None,
        found=found,
        elsewhere=elsewhere,
        criteria=criteria,
        states=forms.STATES,
        edits=confirmed_edits.actions_offered(criteria["state"], queue),
    )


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
        # Without the spaces that pasting brings along, unless a message has just that name.
        typed = filled[name]
        if typed != typed.strip() and not await _is_in_use(visit.queue, name, typed):
            filled[name] = typed.strip()
    for name in filled.keys() & {"id", "parent"} if address_of(visit.queue).table is None else ():
        filled[name] = filled[name].strip()
    return {"queue": visit.queue.name, "state": "live", **filled}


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


async def set_paused(visit: Visit) -> Response:
    """Of the queue, or of the tenant that `only` names. The page keeps its search."""
    queue, only, is_paused = visit.queue, visit.query.get("only"), visit.route.path == "/pause"
    if only and is_paused and not await _is_tenant(queue, only):
        only = only.strip()
        if not await _is_tenant(queue, only):
            raise NotFound(f"{queue.name} has no tenant {brief(only)}, so nothing was paused.")
    subject = queue.aio if only is None else queue.tenant(only).aio
    with visit.access.suggesting_own_queues():
        await (subject.pause(in_advance=False) if is_paused else subject.resume())
    what = "the queue" if only is None else f"the tenant {only!r} of"
    visit.log(f"{'paused' if is_paused else 'resumed'} {what} {queue.name!r}")
    for listed in (None, only):  # The list of the largest, and that of this tenant alone.
        visit.site.readings.pop(("tenants", queue.name, listed), None)
    return visit.redirect("/queue", **await criteria_of(visit))


async def one_message(visit: Visit) -> Response:
    queue = visit.queue if "queue" in visit.query else None
    wanted = read_id(visit.query.get("id", "").strip())
    # A message keeps its id when it moves, so an old link still finds it.
    get = queue.aio.get if queue and address_of(queue).table else visit.access.get
    if (message := await get(wanted)) is None:
        raise NotFound(f"Message {brief(wanted)} is neither live nor in history.")
    edits = confirmed_edits.actions_offered(message.state, visit.broker.queue(message.queue))
    timeline, step = None, visit.query.get("step", "")[:4]
    start = int(step) - 1 if step.isdecimal() and int(step) else -_STEPS_A_PAGE
    if not message.queue.startswith(ATTACHED_PREFIX):
        timeline = await visit.access.timeline(message.id, _CHILDREN_A_STEP, start)
    return await visit.page(
        "message.html",
        message=message,
        edits=edits,
        timeline=timeline,
        steps_a_page=_STEPS_A_PAGE,
        obstacles=await obstacles(visit, message),
    )


async def signal(visit: Visit) -> Response:
    ticket = visit.broker.ticket(read_id(visit.query.get("id", "")))
    await visit.access.check_message(ticket.id)
    name, typed = visit.query.get("name", ""), visit.form.get("value", "").strip()
    if not await ticket.aio.signal(name, parse_value(typed, "The value") if typed else None):
        raise InvalidInput(
            f"Workflow {ticket.id} already has a signal {brief(name)}, which stands."
        )
    visit.log(f"sent the signal {name!r} to the workflow {ticket.id}")
    return visit.redirect("/message", id=ticket.id)


async def obstacles(visit: Visit, message: Message[Any]) -> list[Obstacle]:
    row, found = row_of(message), []
    if row.is_final or row.state in ("running", "assigned"):
        return []
    if row.state == "held":
        found.append(Obstacle("It is held, until it is resumed."))
    if row.state == "blocked":
        blocker = await visit.service.read(browse.blocker, row)
        which = "with its key" if transitions.waits_for_key(row) else "of its group"
        found.append(Obstacle(f"It is blocked until an earlier message {which} has ended", blocker))
    if transitions.expires_first(row):
        found.append(Obstacle("Its ttl ends before it can run, so it will die unrun."))
    if (await visit.access.queue(row.queue).aio.settings()).paused:
        found.append(Obstacle("Its queue is paused."))
    if row.tenant is not None:
        is_paused = all_of(Column("id", "=", row.id), TENANT_IS_PAUSED)
        if await visit.service.read(select.count, LIVE, row.queue, is_paused):
            found.append(Obstacle(f"Its tenant, {row.tenant}, is paused."))
    return found
