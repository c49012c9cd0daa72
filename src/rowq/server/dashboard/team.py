"""Who holds which cases, and a manager's page that hands them to another person or to nobody."""

import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.responses import Response

from rowq.client.find.forms import read_id, write_id
from rowq.client.find.timed_search import search
from rowq.client.queue import Queue, address_of
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.flow import run_async
from rowq.model.limits import check_name
from rowq.model.message import Message
from rowq.server.dashboard import login
from rowq.server.dashboard.visit import Visit
from rowq.server.database.cases import count_holders, hand_over
from rowq.server.problems import Forbidden, problem_of

MOST_CASES = 100
_SECONDS, _PATIENT_SECONDS = 0.3, 25
_COUNTED_ROWS, _PATIENTLY_COUNTED_ROWS = 50_000, 10_000_000


@dataclass
class Cases:
    messages: list[Message[Any]] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)  # The queues that may have more.


@dataclass
class Holders:
    """By person, how many they hold in each queue."""

    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    unfinished: list[str] = field(default_factory=list)


async def find_held(visit: Visit, holder: str | None) -> Cases:
    """The cases of one person, or of everyone."""
    cases = Cases()

    async def look(queue: Queue, seconds: float) -> bool:
        if not (room := MOST_CASES - len(cases.messages)):
            return False
        theirs = queue.find("assigned", assignee=holder)
        found = await run_async(search(theirs, room, None, seconds))
        # One may have been settled or moved between the search and the reading of its row.
        cases.messages += [
            one
            for one in found.messages
            if one.queue == queue.name and one.assignee and holder in (None, one.assignee)
        ]
        return found.next is None

    cases.unfinished = await _in_each_queue(visit, look)
    return cases


async def count_held(visit: Visit) -> Holders:
    holders, most = Holders(), _PATIENTLY_COUNTED_ROWS if "queue" in visit.query else _COUNTED_ROWS

    async def look(queue: Queue, _seconds: float) -> bool:
        counts, is_all = await run_async(count_holders(address_of(queue), most))
        for name, number in counts.items():
            holders.counts[name][queue.name] = number
        return is_all

    holders.unfinished = await _in_each_queue(visit, look)
    return holders


async def _in_each_queue(
    visit: Visit, look: Callable[[Queue, float], Awaitable[bool]]
) -> list[str]:
    """Returns the queues that were not seen in full. A page about one queue waits for it."""
    if "queue" in visit.query:
        return [] if await look(visit.queue, _PATIENT_SECONDS) else [visit.queue.name]
    queues, unfinished = await visit.access.queues(), []
    deadline = time.monotonic() + _SECONDS
    for queue in queues:
        left = deadline - time.monotonic()
        try:
            # Half of what is left, so that one long queue does not hide those after it.
            is_whole = left > 0 and await look(queue, left / 2)
        except RowqError:
            if address_of(queue).table is None:
                raise
            is_whole = False  # An attached table may have been dropped.
        if not is_whole:
            unfinished.append(queue.name)
    return unfinished


async def show(visit: Visit, status: int = 200, mistake: str | None = None) -> Response:
    holder = visit.query.get("holder") or None
    holders = await count_held(visit)
    cases = await find_held(visit, holder)
    return await visit.page(
        "team.html",
        status,
        me=login.viewer_of(visit),
        holder=holder,
        only=visit.query.get("queue"),
        holders=holders,
        cases=cases,
        is_full=len(cases.messages) == MOST_CASES and bool(cases.unfinished),
        reference=_reference,
        mistake=mistake,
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
    for queue, ids in ticked.items():
        try:
            done += await run_async(hand_over(queue, ids, holder, to, author))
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
