"""A person's inbox: what they hold and what was taken from them; and the page of each case.

A case is settled on a page of its own. If the inbox had those buttons, the second half of a double
click could land on the next case's.
"""

import hashlib
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.responses import Response

from rowq.client.delivery import read_case
from rowq.client.queue import address_of
from rowq.model import people
from rowq.model.claims import new_token
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.errors import InvalidInput, LeaseLost, RowqError
from rowq.model.flow import run_async
from rowq.model.limits import MAX_ID, fit_text
from rowq.model.message import Message, row_of
from rowq.model.outcome import Action, Outcome, Receipt
from rowq.model.payload import encode_result
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.model.time import moment_to_micros
from rowq.model.trail import TrailEntry, check_comment
from rowq.server.dashboard import login, team
from rowq.server.dashboard.cases import CaseChanged, Inbox, Settling, expiry, fingerprint, live_rows
from rowq.server.dashboard.visit import Doubt, Visit
from rowq.server.problems import Forbidden
from rowq.store import dashboard
from rowq.text.times import parse_moment
from rowq.text.where import parse_value, read_id, write_id

_MOST_CHECKED, _MOST_LOSSES = 500, 20
_CHANGED = (
    "This case changed after you opened it, so nothing was done. "
    "Read it as it is now, and decide again."
)


class Loss(NamedTuple):
    receipt: Receipt
    fate: str


async def show(visit: Visit) -> Response:
    if not visit.me.name:
        return await login.ask_name(visit)
    name, service, reaches = visit.me.name, visit.service, visit.access.token.reaches
    only = visit.queue.name if "queue" in visit.query else None
    unsettled = map(Receipt.parse, await service.read(dashboard.unsettled, name))
    shown = [one for one in unsettled if reaches(one.queue)]
    held, losses, has_more_losses = await _review(visit, shown[:_MOST_CHECKED])
    found = await team.held_in_view(visit, name, _MOST_CHECKED)
    if not await service.read(dashboard.is_known, name):
        await service.write(dashboard.note_person, name)
    known = {one.token for one in shown}
    await _remember(
        visit, [row for row in map(row_of, found.cases) if row.lease_token not in known]
    )
    unique = {(one.queue, one.id): one for one in (*held, *found.cases)}
    cases = sorted(unique.values(), key=lambda one: (one.queue, -one.priority, one.id))
    report = None
    # What the form that led here did. It is stored, so that a link cannot make the page say it.
    if "settled" in visit.query:
        entry = await service.read(dashboard.get, name, _token_in(visit.query["settled"]))
        report = entry.receipt and reaches(Receipt.parse(entry.receipt).queue) and entry.report
    chosen = only or visit.query.get("last") or next((one.queue for one in cases), None)
    queues = {queue.name for queue in await visit.access.queues()}
    if chosen and reaches(chosen):
        queues.add(chosen)  # An emptied queue may no longer be listed.
    return await visit.page(
        "inbox.html",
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
    if not visit.me.name:
        return await login.ask_name(visit)
    await visit.access.check_person(queue.name, visit.me.name)
    token = _token_in(visit.form.get("token", ""))
    if taken := await run_async(_inbox(visit).take(address_of(queue), token)):
        return visit.redirect("/inbox/case", queue=queue.name, id=write_id(taken.id))
    settings = await queue.aio.settings()
    why = "paused" if settings.paused else "second" if settings.second_person else "empty"
    return visit.redirect("/inbox", last=queue.name, nothing=why)


async def dismiss(visit: Visit) -> Response:
    """The person has read what became of these cases."""
    tokens = list(map(_token_in, visit.form.get("tokens", "").split()[:_MOST_LOSSES]))
    await visit.service.write(dashboard.forget, visit.me.name, tokens)
    return visit.redirect("/inbox", last=visit.query.get("last"))


async def _review(
    visit: Visit, shown: list[Receipt]
) -> tuple[list[Message[Any]], list[Loss], bool]:
    """Of the cases shown earlier: those still held, those lost, and whether more were lost."""
    inbox, by_table = _inbox(visit), defaultdict[object, list[Receipt]](list)
    for receipt in shown:
        by_table[address_of(visit.access.queue(receipt.queue)).table].append(receipt)
    held: list[Message[Any]] = []
    gone, outdated, losses = [], [], []
    for receipts in by_table.values():
        address = address_of(visit.access.queue(receipts[0].queue))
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
        row = await _read_visible(visit, receipt.queue, receipt.id)
        parting = row and people.parting(row, inbox.person)
        if parting and parting.by == inbox.person:  # They did it themselves, somewhere else.
            outdated.append(receipt.token)
        else:
            losses.append(Loss(receipt, people.fate(row, inbox.person)))
    if outdated:
        await visit.service.write(dashboard.forget, inbox.person, outdated)
    return held, losses, len(gone) > _MOST_LOSSES


async def show_case(visit: Visit) -> Response:
    if not visit.me.name:
        return await login.ask_name(visit)
    await visit.access.check_person(visit.queue.name, visit.me.name)
    wanted = read_id(visit.query.get("id", ""))
    row = await _read_visible(visit, visit.queue.name, wanted)
    if row is None or not _inbox(visit).holds(row):
        return await _lost(visit, row)
    await _remember(visit, [row])
    return await _card(visit, row)


async def settle(visit: Visit) -> Response:
    [lease] = await visit.access.leases([visit.form.get("receipt", "")])
    if not visit.me.name:
        return await login.ask_name(visit)
    receipt, inbox = Receipt.parse(lease.receipt), _inbox(visit)
    await visit.access.check_person(receipt.queue, visit.me.name)
    fields = sorted(one for one in visit.form.items() if one[0] not in ("form_key", "resent"))
    request = hashlib.sha256(repr(fields).encode()).hexdigest()
    refusal = None
    try:
        await _settle(visit, receipt, request)
    except (LeaseLost, CaseChanged, InvalidInput, Forbidden, Doubt) as error:
        refusal = error
    # The same form may have been sent twice, and the other one have done the work.
    settled = await visit.service.read(dashboard.get, inbox.person, receipt.token)
    if settled.request == request:
        return visit.redirect("/inbox", last=receipt.queue, settled=str(receipt.token))
    row = await _read_visible(visit, receipt.queue, receipt.id)
    if settled.report or row is None or not inbox.holds(row):
        return await _lost(visit, row, settled.report)
    is_as_seen = fingerprint(row) == visit.form.get("seen")
    if not (is_as_seen and isinstance(refusal, InvalidInput | Forbidden | Doubt)):
        refusal = Doubt(_CHANGED, "changed")
    return await _card(visit, row, refusal)


async def _settle(visit: Visit, receipt: Receipt, request: str) -> None:
    row, seen = await _read_visible(visit, receipt.queue, receipt.id), visit.form.get("seen", "")
    if row is None or not _inbox(visit).holds(row):
        raise LeaseLost
    if fingerprint(row) != seen:  # Before any question, which would hide this. It is checked again.
        raise CaseChanged
    queue = visit.access.queue(receipt.queue)
    action, details, done = await _decision(visit, row, await queue.aio.settings())
    comment = check_comment(visit.comment)
    outcome = Outcome(row.id, receipt.token, action, comment=comment, **details)
    report = fit_text(f"Case {write_id(row.id)} of {row.queue} is {done}.")
    settling = Settling(outcome, seen, request, report)
    await run_async(_inbox(visit).settle(address_of(queue), settling))


async def _decision(
    visit: Visit, row: Row, settings: Settings
) -> tuple[Action, dict[str, Any], str]:
    """What the pressed button asks for: the action, its details, and the words for it."""
    form = visit.form
    # A button of an outcome or a stage carries its name in hexadecimal: a browser rewrites line
    # breaks in a form's values, and the page shows invisible characters as escapes.
    button, _, name = form.get("action", "").partition(":")
    try:
        name = bytes.fromhex(name).decode()
    except ValueError:
        button = ""
    match button:
        case "finish" if name:
            return "finish", {"choice": name}, f"finished: {name}"
        case "finish":
            typed = form.get("result", "").strip()
            result = encode_result(parse_value(typed, "The result")) if typed else None
            done = f"finished with the result {result}" if result else "finished with no result"
            return "finish", {"result": result}, done
        case "defer":
            until = _until(visit, expiry(row, settings))
            at = moment_to_micros(until, "The time")
            return "release", {"at": at}, f"put off until {visit.me.clock(until)}"
        case "move":
            if row.queue.startswith(ATTACHED_PREFIX):
                raise InvalidInput("A row of an attached table cannot move to another queue.")
            typed = name or form.get("to", "").strip()
            name = await visit.destination(row.queue, typed, settings.stages)
            return "move", {"destination": name}, f"moved to {name}"
        case "unassign":
            return "release", {}, "put back"
    raise InvalidInput("Press one of the buttons to say what becomes of the case.")


def _until(visit: Visit, expires: datetime | None) -> datetime:
    if not (typed := visit.form.get("until", "").strip()):
        raise InvalidInput("Say until when to put it off, as in 17:00, monday or in 2h.")
    until = parse_moment(typed, zone=visit.me.zone, ahead=True)
    if until <= datetime.now(UTC):
        raise InvalidInput(f"{visit.me.clock(until)} has passed. Give a time in the future.")
    if expires and expires <= until:
        end, then = visit.me.clock(expires), visit.me.clock(until)
        visit.ask(
            f"defer {typed}",
            f"This case expires on {end}, before {then}. Put off that long, it would never come "
            "back. Give an earlier time, or press Put off again.",
        )
    return until


async def _card(visit: Visit, row: Row, refusal: RowqError | None = None) -> Response:
    queue = visit.access.queue(row.queue)
    settings = await queue.aio.settings()
    can_move = address_of(queue).table is None
    others = await visit.access.queues() if can_move and not settings.stages else []
    return await visit.page(
        "case.html",
        refusal=refusal,
        case=Message(row),
        receipt=_receipt_of(row),
        seen=fingerprint(row),
        expires=expiry(row, settings),
        outcomes=list(settings.outcomes),
        stages=list(filter(visit.access.token.reaches, settings.stages)),
        moves_anywhere=can_move and not settings.stages,
        queues=[one.name for one in others if one is not queue and not address_of(one).table],
        describe=_in_the_buttons_words,
    )


def _in_the_buttons_words(entry: TrailEntry) -> str:
    event = {"deferred": "put off", "unassigned": "put back"}.get(entry.event)
    words = f"{event} by {entry.who}" if event and entry.by and entry.by == entry.note else None
    words = words or people.describe(entry)
    return words[:1].upper() + words[1:]


async def _lost(visit: Visit, row: Row | None, report: str | None = None) -> Response:
    fate = f"You had already dealt with it. {report}" if report else people.fate(row, visit.me.name)
    return await visit.page("lost.html", 409 if visit.form else 404, fate=fate)


def _inbox(visit: Visit) -> Inbox:
    return Inbox(visit.me.name, not visit.me.is_verified)


async def _remember(visit: Visit, rows: list[Row]) -> None:
    if by_token := {receipt.token: str(receipt) for receipt in map(_receipt_of, rows)}:
        await visit.service.write(dashboard.remember, visit.me.name, by_token)


def _receipt_of(row: Row) -> Receipt:
    assert row.lease_token is not None
    return Receipt(row.queue, row.id, row.lease_token)


async def _read_visible(visit: Visit, queue: str, message_id: Any) -> Row | None:
    """The case wherever it now is, unless that is beyond the token's queues."""
    row = await run_async(read_case(address_of(visit.access.queue(queue)), message_id))
    return visit.access.hiding(row) if row and visit.access.token.reaches(row.queue) else None


def _token_in(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= MAX_ID):
        raise InvalidInput("That form or link is damaged. Open your inbox and try again.")
    return int(text)
