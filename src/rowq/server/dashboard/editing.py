"""Edits of what a search finds.

An edit is counted, shown for confirmation, and then applied to exactly the messages that were
counted. One page, whose address names the confirmation, shows each of those stages. Counting and
applying go on behind that page if they take long.
"""

import asyncio
import secrets
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from starlette.responses import Response

from rowq.client import confirmed_edits, forms
from rowq.client.queue import address_of
from rowq.model.errors import DatabaseError, InvalidInput, NotFound
from rowq.model.figures import Answer, Confirmation, EditRequest
from rowq.model.flow import run_async
from rowq.server.dashboard import queues, team
from rowq.server.dashboard.visit import Doubt, Visit
from rowq.server.problems import Forbidden, Problem, problem_of
from rowq.text.times import parse_moment
from rowq.text.where import read_id

_WAIT_SECONDS = 0.5
_EXAMPLES = 5


@dataclass
class _EditRun:
    """An edit that this server is applying, or that has failed on it."""

    confirmation: Confirmation  # Its tally is kept up to date.
    failure: Problem | None = None


async def count(visit: Visit) -> Response:
    criteria = await queues.criteria_of(visit)
    request = EditRequest(visit.queue.name, visit.query.get("action", ""), criteria)
    action, state = confirmed_edits.action_named(request.action), criteria["state"]
    try:
        forms.selection(visit.queue, request.criteria)
        if request.action not in confirmed_edits.actions_offered(state, visit.queue):
            raise InvalidInput(f"Messages that are {state} cannot be {action.past.lower()}.")
    except InvalidInput as refusal:
        return await queues.one_queue(visit, refusal)
    name = secrets.token_hex(16)
    await run_async(confirmed_edits.create(address_of(visit.queue), name, request))
    search = confirmed_edits.search_to_edit(visit.queue, request)
    counting = run_async(confirmed_edits.count(search, name))
    await asyncio.wait([visit.service.spawn(counting)], timeout=_WAIT_SECONDS)
    return visit.redirect("/edit", queue=request.queue, confirmation=name)


async def show(visit: Visit) -> Response:
    # Looked up before the tally is read, since a run may end meanwhile.
    run = _run_of(visit)
    try:
        found, is_exact = await _confirmation(visit), True
    except DatabaseError:
        if run is None:
            raise
        found, is_exact = run.confirmation, False
    if run and not found.remaining:  # Another server has finished what failed here.
        visit.site.edits.pop(found.name, None)
    if run is None or not found.remaining:
        return await _page(visit, found, **await _consequences(visit, found))
    found = replace(found, answer=found.answer or run.confirmation.answer)
    status = run.failure.status if run.failure else 200
    return await _page(visit, found, status, run=run, is_exact=is_exact)


async def apply(visit: Visit) -> Response:
    run = _run_of(visit)
    try:
        found = await _confirmation(visit)
    except DatabaseError:
        if run is None:
            raise
        return await show(visit)
    request, answer = found.request, found.answer
    is_under_way = run is not None and run.failure is None
    if found.is_counted and found.remaining and not found.is_expired and not is_under_way:
        if answer is None:
            try:
                answer = await _answer(visit, found)
            except (InvalidInput, Forbidden, Doubt) as refusal:
                return await _page(visit, found, refusal=refusal)
        elif request.action == "move":  # Another token may have confirmed it.
            visit.access.check_queue(answer.value)
        await _start(visit, replace(found, answer=answer))
    is_repeated = found.answer is not None and (is_under_way or not found.remaining)
    response = visit.redirect(
        "/edit", queue=request.queue, confirmation=found.name, repeated=int(is_repeated)
    )
    is_new_name = answer and not found.answer and not visit.me.name
    return visit.keeping_name(response, answer.author.by if answer and is_new_name else None)


async def _answer(visit: Visit, found: Confirmation) -> Answer:
    """What the form gives, in words that will mean the same later."""
    queue, action = found.request.queue, found.request.action
    value = visit.form.get("answer", "").strip()
    match action:
        case "reschedule":
            value = parse_moment(value, ahead=True).isoformat(" ", "seconds")
        case "patch":
            confirmed_edits.read_patch(value)
        case "assign":
            await team.check_recipient(visit, value)
        case "move":
            await visit.destination(queue, value)
        case _:
            value = ""
    return Answer(value, await visit.author(queue, action, needs_name=_needs_name(visit, found)))


async def _start(visit: Visit, found: Confirmation) -> None:
    search = confirmed_edits.search_to_edit(visit.queue, found.request)
    run = visit.site.edits[found.name] = _EditRun(found)

    async def applying() -> None:
        try:
            await run_async(confirmed_edits.apply(search, found))
        except Exception as error:
            run.failure = problem_of(error)
        else:
            visit.site.edits.pop(found.name, None)

    await asyncio.wait([visit.service.spawn(applying())], timeout=_WAIT_SECONDS)


async def _page(visit: Visit, found: Confirmation, status: int = 200, **values: Any) -> Response:
    """Once it has been confirmed this reads nothing, so it also works while the database fails."""
    request, examples = found.request, []
    if found.is_counted and found.answer is None:
        search = confirmed_edits.search_to_edit(visit.queue, request)
        examples = await run_async(confirmed_edits.examples(search, found.name, _EXAMPLES))
    values = {"run": None, "obstacles": {}, "stranger": None, "is_paused": False} | values
    values |= {"action": confirmed_edits.action_named(request.action), "examples": examples}
    needs_name = _needs_name(visit, found)
    return await visit.page("confirm.html", status, found=found, needs_name=needs_name, **values)


async def _consequences(visit: Visit, found: Confirmation) -> dict[str, Any]:
    """What stands between the edit and what its author probably wanted."""
    queue, action, obstacles = visit.queue, found.request.action, {}
    if found.answer is None or found.remaining or not found.tally.changed:
        return {}
    if action == "assign" and await team.is_stranger(visit, found.answer.value):
        return {"stranger": found.answer.value}
    if action not in ("reschedule", "resume", "requeue"):
        return {}
    ids = found.tally.aftermath.examples
    if "id" in found.request.criteria:
        ids = [read_id(found.request.criteria["id"])]
    for one in ids:
        message = await queue.aio.get(tuple(one) if isinstance(one, list) else one)
        if message and (theirs := await queues.obstacles(visit, message)):
            obstacles[message.id] = theirs
    return {"obstacles": obstacles, "is_paused": (await queue.aio.settings()).paused}


def _run_of(visit: Visit) -> _EditRun | None:
    run: _EditRun | None = visit.site.edits.get(visit.query.get("confirmation", ""))
    return run if run and run.confirmation.request.queue == visit.queue.name else None


async def _confirmation(visit: Visit) -> Confirmation:
    if visit.outage:
        raise visit.outage
    address, name = address_of(visit.queue), visit.query.get("confirmation", "")
    is_plain = name.isascii() and name.isalnum()
    if is_plain and (found := await run_async(confirmed_edits.get(address, name))):
        return found
    raise NotFound("There is no such confirmation any more. Search again, and choose the edit.")


def _needs_name(visit: Visit, found: Confirmation) -> bool:
    """A server with no token is one user's own. Even there, who gains or loses a case is told."""
    return bool(visit.tokens) or found.request.action == "assign" or "assigned" in found.counts
