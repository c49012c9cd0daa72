"""A person's inbox: what they hold, what was taken from them, and the button for the next case.

A case is settled on a page of its own. If this page had those buttons, the second half of a double
click could land on the next case's.
"""

from collections import defaultdict
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.responses import Response

from rowq.client.delivery import read_case
from rowq.client.forms import write_id
from rowq.client.queue import address_of
from rowq.model import people
from rowq.model.claims import new_token
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.flow import run_async
from rowq.model.limits import MAX_ID
from rowq.model.message import Message, row_of
from rowq.model.outcome import Receipt
from rowq.model.row import Row
from rowq.server.dashboard import login, team
from rowq.server.dashboard.visit import Visit
from rowq.server.database.cases import Inbox, by_table, live_rows

_MOST_CHECKED = 500
_MOST_LOSSES = 20


class Loss(NamedTuple):
    receipt: Receipt
    fate: str


async def show(visit: Visit) -> Response:
    if not (me := login.viewer_of(visit)).name:
        return await login.ask_name(visit)
    inbox, only = me.inbox(visit), visit.queue.name if "queue" in visit.query else None
    shown = [one for one in await run_async(inbox.shown()) if visit.access.token.reaches(one.queue)]
    held, losses, has_more_losses = await _review(visit, inbox, shown[:_MOST_CHECKED])
    found = await team.find_held(visit, me.name, _MOST_CHECKED)
    await run_async(inbox.note_visit())
    receipts = {(one.queue, one.id): receipt_of(row_of(one)) for one in found.cases}
    known = {one.token for one in shown}
    await run_async(inbox.remember(one for one in receipts.values() if one.token not in known))
    unique = {(one.queue, one.id): one for one in (*held, *found.cases)}
    cases = sorted(unique.values(), key=lambda one: (one.queue, -one.priority, one.id))

    report = await _report(visit, inbox)
    chosen = only or visit.query.get("last") or next((one.queue for one in cases), None)
    queues = {queue.name for queue in await visit.access.queues()}
    if chosen and visit.access.token.reaches(chosen):
        queues.add(chosen)  # An emptied queue may no longer be listed.
    return await visit.page(
        "inbox.html",
        me=me,
        report=report,
        losses=losses,
        has_more_losses=has_more_losses,
        cases=[one for one in cases if only in (None, one.queue)],
        unfinished=found.unlisted,
        only=only,
        queues=sorted(queues),
        chosen=chosen,
        take_token=new_token(),
    )


async def take(visit: Visit) -> Response:
    queue = visit.access.queue(unquote(visit.form.get("queue", "")))
    if not (me := login.viewer_of(visit)).name:
        return await login.ask_name(visit)
    await visit.access.check_person(queue.name, me.name)
    token = _token_in(visit.form.get("token", ""))
    if taken := await run_async(me.inbox(visit).take(address_of(queue), token)):
        return visit.redirect("/inbox/case", queue=queue.name, id=write_id(taken.id))
    settings = await queue.aio.settings()
    why = "paused" if settings.paused else "second" if settings.second_person else "empty"
    return visit.redirect("/inbox", last=queue.name, nothing=why)


async def dismiss(visit: Visit) -> Response:
    """The person has read what became of these cases."""
    tokens = list(map(_token_in, visit.form.get("tokens", "").split()[:_MOST_LOSSES]))
    await run_async(login.viewer_of(visit).inbox(visit).forget(tokens))
    return visit.redirect("/inbox", last=visit.query.get("last"))


def receipt_of(row: Row) -> Receipt:
    assert row.lease_token is not None
    return Receipt(row.queue, row.id, row.lease_token)


async def read_visible(visit: Visit, queue: str, message_id: Any) -> Row | None:
    """The case wherever it now is, unless that is beyond the token's queues."""
    row = await run_async(read_case(address_of(visit.access.queue(queue)), message_id))
    return visit.access.hiding(row) if row and visit.access.token.reaches(row.queue) else None


async def _review(
    visit: Visit, inbox: Inbox, shown: list[Receipt]
) -> tuple[list[Message[Any]], list[Loss], bool]:
    """Of the cases shown earlier: those still held, those lost, and whether more were lost."""
    by_queue: dict[str, list[Receipt]] = defaultdict(list)
    for receipt in shown:
        by_queue[receipt.queue].append(receipt)
    held: list[Message[Any]] = []
    gone, outdated, losses = [], [], []
    for address, *others in by_table(address_of(visit.access.queue(name)) for name in by_queue):
        receipts = [receipt for one in (address, *others) for receipt in by_queue[one.queue]]
        try:
            rows = await run_async(live_rows(address, [one.id for one in receipts]))
        except RowqError:
            if address.table is None:
                raise
            continue  # An attached table may have been dropped. The search names it as unread.
        for receipt, row in zip(receipts, rows, strict=True):
            if not row or not inbox.holds(row):
                gone.append(receipt)
            elif (row.queue, row.lease_token) == (receipt.queue, receipt.token):
                held.append(Message(row))
            else:  # It has come back to them, and the search finds it under its new token.
                outdated.append(receipt.token)
    for receipt in gone[:_MOST_LOSSES]:
        row = await read_visible(visit, receipt.queue, receipt.id)
        parting = row and people.parting(row, inbox.person)
        if parting and parting.by == inbox.person:  # They did it themselves, somewhere else.
            outdated.append(receipt.token)
        else:
            losses.append(Loss(receipt, people.fate(row, inbox.person)))
    await run_async(inbox.forget(outdated))
    return held, losses, len(gone) > _MOST_LOSSES


async def _report(visit: Visit, inbox: Inbox) -> str | None:
    """What the form that led here did. It is stored, so that a link cannot make the page say it."""
    if "settled" not in visit.query:
        return None
    settled = await run_async(inbox.settled(_token_in(visit.query["settled"])))
    return settled.report if settled and visit.access.token.reaches(settled.queue) else None


def _token_in(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= MAX_ID):
        raise InvalidInput("That form or link is damaged. Open your inbox and try again.")
    return int(text)
