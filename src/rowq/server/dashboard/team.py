"""Who holds which cases, and a manager's page that hands them to another person or to nobody."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from starlette.responses import Response

from rowq.client.calls import Address
from rowq.client.find.selection import with_ids
from rowq.client.queue import Queue, address_of
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.flow import Flow, run_async
from rowq.model.limits import check_name
from rowq.model.message import Message
from rowq.model.people import parting, similar_name
from rowq.model.row import PERSON
from rowq.server.dashboard import rendering
from rowq.server.dashboard.cases import live_rows
from rowq.server.dashboard.visit import Doubt, Visit
from rowq.server.problems import Forbidden, problem_of
from rowq.store import dashboard
from rowq.store.reads import browse
from rowq.text.where import read_id, write_id

_MOST_CASES = 100
_PARKED_ROWS, _PATIENT_PARKED_ROWS = 30_000, 10_000_000


class Held(NamedTuple):
    counts: dict[str, Counter[str]]  # By person, and then by queue.
    cases: list[Message[Any]]
    uncounted: list[str]  # The queues that may have more than was counted.
    unlisted: list[str]  # Those that may have more of the wanted cases than are listed.


def find_held(addresses: Sequence[Address], holder: str | None, most: int, rows: int) -> Flow[Held]:
    """Counts all cases among about `rows` parked messages, and lists `most` of the holder's."""
    held = Held(defaultdict(Counter), [], [], [])
    by_table = defaultdict(list)  # The queues in rowq's own table can be read together.
    for address in addresses:
        by_table[address.table].append(address)
    for group in by_table.values():
        first, names = group[0], [one.queue for one in group]
        try:
            layout, read = (yield from first.layout()), first.database.read_by_index
            ranges = yield from read(
                partial(browse.count_cases, layout=layout, queues=names, rows=rows)
            )
            room = most - len(held.cases)
            found = yield from read(
                partial(browse.load_cases, layout=layout, ranges=ranges, holder=holder, most=room)
            )
        except RowqError:
            if first.table is None:
                raise
            held.uncounted.append(first.queue)  # An attached table may have been dropped.
            continue
        held.uncounted.extend({one.queue for one in ranges if one.is_capped})
        for one in ranges:
            for person, number in one.counts.items():
                if person is not None:
                    held.counts[person][one.queue] += number
        # One may have been settled or moved between the search and the reading of its row.
        held.cases.extend(
            Message(row)
            for row in found
            if row.queue in names and row.holder == PERSON and holder in (None, row.holder_name)
        )
    wanted = [counts for person, counts in held.counts.items() if holder in (None, person)]
    left = sum(wanted, Counter[str]()) - Counter(case.queue for case in held.cases)
    held.uncounted.sort()
    held.unlisted.extend(sorted({*left, *held.uncounted}))
    return held


async def held_in_view(visit: Visit, holder: str | None, most: int) -> Held:
    """The cases of one person, or of everyone. A page about one queue reads all of it."""
    is_one = "queue" in visit.query
    queues = [visit.queue] if is_one else await visit.access.queues()
    rows = _PATIENT_PARKED_ROWS if is_one else _PARKED_ROWS
    return await run_async(find_held(list(map(address_of, queues)), holder, most, rows))


async def check_recipient(visit: Visit, name: str) -> None:
    """Asks about a name that may be a slip for that of someone who has opened their inbox, has a
    token of their own, or holds a case."""
    check_name(name, "The person's name")
    addresses = list(map(address_of, await visit.access.queues()))
    holders = (await run_async(find_held(addresses, None, 0, _PARKED_ROWS))).counts
    known = {*holders, *await visit.service.read(dashboard.people)}
    if meant := similar_name(name, known | {token.name for token in visit.tokens if token.name}):
        visit.ask(
            f"assign {name}",
            f"Nobody called {name} has opened the inbox or holds a case. Did you mean {meant}? "
            "Correct the name, or confirm again.",
        )


async def is_stranger(visit: Visit, name: str | None) -> bool:
    """Whether the person has never opened their inbox."""
    return bool(name) and name not in await visit.service.read(dashboard.people)


async def show(visit: Visit, refusal: RowqError | None = None) -> Response:
    typed, to = visit.query.get("holder"), visit.query.get("to")
    holder = check_name(typed, "The holder's name") if typed else None
    held = await held_in_view(visit, holder, _MOST_CASES)
    names = [(one.assignee, rendering.assignee(one)) for one in held.cases]
    return await visit.page(
        "team.html",
        refusal=refusal,
        holder=holder,
        only=visit.query.get("queue"),
        held=held,
        shown_as={name: who for name, who in names if who != name},
        is_full=len(held.cases) == _MOST_CASES and bool(held.unlisted),
        reference=_reference,
        stranger=to if await is_stranger(visit, to) else None,
    )


async def reassign(visit: Visit) -> Response:
    """Changes the cases that were ticked, of those that the holder still has, and no others."""
    holder = check_name(visit.query.get("holder"), "The holder's name")
    ticked, done = _ticked(visit), 0
    to = None if visit.form.get("action") == "unassign" else visit.form.get("to", "").strip()
    try:
        if to == "":
            raise InvalidInput("Say who gets the cases, or press Unassign.")
        if to == holder:
            raise InvalidInput(f"{holder} holds them already.")
        if not ticked:
            raise InvalidInput("Tick at least one case.")
        for queue in ticked:
            author = await visit.author(queue.name, "assign" if to else "unassign", needs_name=True)
        if to:
            await check_recipient(visit, to)
    except (InvalidInput, Forbidden, Doubt) as refusal:
        return await show(visit, refusal)
    for queue, ids in ticked.items():
        try:
            done += await _hand_over(queue, ids, holder, to, author)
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


async def _hand_over(queue: Queue, ids: list[Any], holder: str, to: str | None, author: Any) -> int:
    """Assign those that `holder` still has to another person, or to nobody.

    Returns how many the trail shows as handed over, so that a repeat reports the same.
    """
    theirs = with_ids(queue.find("assigned", assignee=holder), ids).aio
    await (theirs.assign(to, by=author) if to else theirs.unassign(by=author))
    rows = await run_async(live_rows(address_of(queue), ids))
    wanted = ("assigned", to, author.by) if to else ("unassigned", holder, author.by)
    partings = [parting(row, holder) for row in rows if row]
    return sum((one.event, one.note, one.by) == wanted for one in partings if one)


def _reference(case: Message[Any]) -> str:
    return urlencode({"queue": case.queue, "id": write_id(case.id)})


def _ticked(visit: Visit) -> dict[Queue, list[Any]]:
    ticked = defaultdict(list)
    for name in visit.form:
        if name.startswith("queue="):  # A tick box is named by its case's `_reference`.
            named = dict(parse_qsl(name))
            queue = visit.access.queue(named.get("queue", ""))
            ticked[queue].append(read_id(named.get("id", "")))
    return ticked
