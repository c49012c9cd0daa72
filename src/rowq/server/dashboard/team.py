"""Who holds which cases, and a manager's page that hands them to another person or to nobody."""

from collections import defaultdict
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.responses import Response

from rowq.client.broker import handle_of
from rowq.client.forms import read_id, write_id
from rowq.client.queue import Queue, address_of
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.flow import run_async
from rowq.model.limits import check_name
from rowq.model.message import Message
from rowq.model.people import similar_name
from rowq.server.dashboard import login, rendering
from rowq.server.dashboard.visit import Visit
from rowq.server.database import cases
from rowq.server.database.cases import Held
from rowq.server.problems import Forbidden, problem_of

_MOST_CASES = 100
_PARKED_ROWS, _PATIENT_PARKED_ROWS = 30_000, 10_000_000


async def find_held(visit: Visit, holder: str | None, most: int) -> Held:
    """The cases of one person, or of everyone. A page about one queue reads all of it."""
    is_one = "queue" in visit.query
    queues = [visit.queue] if is_one else await visit.access.queues()
    rows = _PATIENT_PARKED_ROWS if is_one else _PARKED_ROWS
    return await run_async(cases.find_held(list(map(address_of, queues)), holder, most, rows))


async def known_people(visit: Visit) -> set[str]:
    """Those who have opened their inbox, have a token of their own, or hold a case."""
    addresses = list(map(address_of, await visit.access.queues()))
    holders = (await run_async(cases.find_held(addresses, None, 0, _PARKED_ROWS))).counts
    users = await run_async(cases.inbox_users(handle_of(visit.broker)))
    return {*holders, *users, *(token.name for token in visit.tokens if token.name)}


async def question_about(visit: Visit, name: str) -> str | None:
    """For a name that is probably a slip, unless the form says that it has been asked."""
    if visit.form.get("doubted") != name and (
        meant := similar_name(name, await known_people(visit))
    ):
        return (
            f"Nobody called {name} has opened the inbox or holds a case. Did you mean {meant}? "
            "Correct the name, or confirm again."
        )
    return None


async def is_stranger(visit: Visit, name: str | None) -> bool:
    """Whether the person has never opened their inbox."""
    return bool(name) and name not in await run_async(cases.inbox_users(handle_of(visit.broker)))


async def show(
    visit: Visit, status: int = 200, mistake: str | None = None, doubted: str = ""
) -> Response:
    holder = (
        check_name(visit.query["holder"], "The holder's name")
        if visit.query.get("holder")
        else None
    )
    held = await find_held(visit, holder, _MOST_CASES)
    is_new = await is_stranger(visit, to := visit.query.get("to"))
    return await visit.page(
        "team.html",
        status,
        me=login.viewer_of(visit),
        holder=holder,
        only=visit.query.get("queue"),
        held=held,
        shown_as={
            one.assignee: who
            for one in held.cases
            if (who := rendering.assignee(one)) != one.assignee
        },
        is_full=len(held.cases) == _MOST_CASES and bool(held.unlisted),
        reference=_reference,
        mistake=mistake,
        doubted=doubted,
        stranger=to if is_new else None,
    )


async def reassign(visit: Visit) -> Response:
    """Changes the cases that were ticked, of those that the holder still has, and no others."""
    holder = check_name(visit.query.get("holder"), "The holder's name")
    ticked, done = _ticked(visit), 0
    try:
        to = _recipient(visit, holder)
        if not ticked:
            raise InvalidInput("Tick at least one case.")
        edit = "assign" if to else "unassign"
        for queue in ticked:
            author = await login.author_in_form(visit, queue.name, edit, needs_name=True)
    except (InvalidInput, Forbidden) as mistake:
        return await show(visit, problem_of(mistake).status, str(mistake))
    if to and (question := await question_about(visit, to)):
        return await show(visit, 409, question, to)
    for queue, ids in ticked.items():
        try:
            done += await run_async(cases.hand_over(queue, ids, holder, to, author))
        except RowqError as error:
            problem = problem_of(error)
            problem.detail = (
                f"{done:,} were changed before this stopped in {queue.name}, where more may have "
                f"been. Sending the form again changes only the rest. {problem.detail}"
            )
            return await visit.page("problem.html", problem.status, problem=problem)
    return visit.redirect(
        "/team",
        holder=holder,
        queue=visit.query.get("queue"),
        did="reassigned" if to else "unassigned",
        to=to,
        done=str(done),
        skipped=sum(map(len, ticked.values())) - done,
    )


def _reference(case: Message[Any]) -> str:
    return urlencode({"queue": case.queue, "id": write_id(case.id)})


def _ticked(visit: Visit) -> dict[Queue, list[Any]]:
    ticked = defaultdict(list)
    for name in visit.form:
        if name.startswith("queue="):  # A tick box is named by its case's `_reference`.
            named = dict(parse_qsl(name))
            queue = visit.access.queue(named.get("queue", ""))
            ticked[queue].append(read_id(named.get("id", ""), queue))
    return ticked


def _recipient(visit: Visit, holder: str) -> str | None:
    """To whom the cases go, if to anyone."""
    form, to = visit.form, None
    if form.get("action") != "unassign":
        if not (to := form.get("to", "").strip()):
            raise InvalidInput("Say who gets the cases, or press Unassign.")
        if check_name(to, "The person's name") == holder:
            raise InvalidInput(f"{holder} holds them already.")
    return to
