"""One case, with its trail and the form that settles it."""

import difflib
import hashlib
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from rowq.client.forms import read_id, write_id
from rowq.client.queue import address_of
from rowq.model import people
from rowq.model.draft import check_destination
from rowq.model.errors import InvalidInput, LeaseLost
from rowq.model.flow import run_async
from rowq.model.limits import brief, fit_text
from rowq.model.message import Message
from rowq.model.outcome import Action, Outcome, Receipt
from rowq.model.payload import encode_result
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.model.time import moment_to_micros
from rowq.model.trail import TrailEntry, check_comment
from rowq.server.dashboard import login
from rowq.server.dashboard.inbox import read_visible, receipt_of
from rowq.server.dashboard.login import Viewer
from rowq.server.dashboard.visit import Visit
from rowq.server.database.cases import CaseChanged, Settling, expiry, fingerprint
from rowq.server.problems import Forbidden
from rowq.text.times import parse_moment
from rowq.text.where import parse_value

_CHANGED = (
    "This case changed after you opened it, so nothing was done. "
    "Read it as it is now, and decide again."
)


class _Doubt(Exception):
    """What the form asks for is allowed, but is probably a slip. Asked for again, it is done."""

    def __init__(self, question: str, about: str) -> None:
        super().__init__(question)
        self.about = about


async def show(visit: Visit) -> Response:
    if not (me := login.viewer_of(visit)).name:
        return await login.ask_name(visit)
    await visit.access.check_person(visit.queue.name, me.name)
    wanted = read_id(visit.query.get("id", ""), visit.queue)
    row = await read_visible(visit, visit.queue.name, wanted)
    if row is None or not me.inbox(visit).holds(row):
        return await _lost(visit, me, row)
    await run_async(me.inbox(visit).remember([receipt_of(row)]))
    return await _card(visit, me, row)


async def settle(visit: Visit) -> Response:
    [lease] = await visit.access.leases([visit.form.get("receipt", "")])
    if not (me := login.viewer_of(visit)).name:
        return await login.ask_name(visit)
    receipt, inbox = Receipt.parse(lease.receipt), me.inbox(visit)
    await visit.access.check_person(receipt.queue, me.name)
    fields = sorted(one for one in visit.form.items() if one[0] not in ("form_key", "resent"))
    request = hashlib.sha256(repr(fields).encode()).hexdigest()
    refusal: Exception | None = None
    try:
        await _settle(visit, me, receipt, request)
    except (LeaseLost, CaseChanged, InvalidInput, Forbidden, _Doubt) as error:
        refusal = error
    # The same form may have been sent twice, and the other one have done the work.
    settled = await run_async(inbox.settled(receipt.token))
    if settled and settled.request == request:
        return visit.redirect("/inbox", last=receipt.queue, settled=str(receipt.token))
    row = await read_visible(visit, receipt.queue, receipt.id)
    if settled or row is None or not inbox.holds(row):
        return await _lost(visit, me, row, settled.report if settled else None)
    if isinstance(refusal, _Doubt):
        return await _card(visit, me, row, 409, warning=str(refusal), doubted=refusal.about)
    if isinstance(refusal, InvalidInput | Forbidden) and fingerprint(row) == visit.form.get("seen"):
        status = 403 if isinstance(refusal, Forbidden) else 400
        return await _card(visit, me, row, status, mistake=str(refusal))
    return await _card(visit, me, row, 409, warning=_CHANGED)


async def _settle(visit: Visit, me: Viewer, receipt: Receipt, request: str) -> None:
    row, seen = await read_visible(visit, receipt.queue, receipt.id), visit.form.get("seen", "")
    if row is None or not me.inbox(visit).holds(row):
        raise LeaseLost
    if fingerprint(row) != seen:  # Before any question, which would hide this. It is checked again.
        raise CaseChanged
    queue = visit.access.queue(receipt.queue)
    action, details, done = await _decision(visit, me, row, await queue.aio.settings())
    comment = check_comment(visit.form.get("comment", "").replace("\r\n", "\n"))
    outcome = Outcome(row.id, receipt.token, action, comment=comment, **details)
    report = fit_text(f"Case {write_id(row.id)} of {row.queue} is {done}.")
    settling = Settling(outcome, seen, request, report)
    await run_async(me.inbox(visit).settle(address_of(queue), settling))


async def _decision(
    visit: Visit, me: Viewer, row: Row, settings: Settings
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
            until = _until(visit, me, expiry(row, settings))
            at = moment_to_micros(until, "The time")
            return "release", {"at": at}, f"put off until {me.clock(until)}"
        case "move":
            name = await _destination(visit, row, settings, name or form.get("to", "").strip())
            return "move", {"destination": name}, f"moved to {name}"
        case "unassign":
            return "release", {}, "put back"
    raise InvalidInput("Press one of the buttons to say what becomes of the case.")


def _until(visit: Visit, me: Viewer, expires: datetime | None) -> datetime:
    if not (typed := visit.form.get("until", "").strip()):
        raise InvalidInput("Say until when to put it off, as in 17:00, monday or in 2h.")
    until = parse_moment(typed, zone=me.zone, ahead=True)
    if until <= datetime.now(UTC):
        raise InvalidInput(f"{me.clock(until)} has passed. Give a time in the future.")
    if expires and expires <= until:
        _ask(
            visit,
            f"defer {typed}",
            f"This case expires on {me.clock(expires)}, before {me.clock(until)}. Put off that "
            "long, it would never come back. Give an earlier time, or press Put off again.",
        )
    return until


async def _destination(visit: Visit, row: Row, settings: Settings, typed: str) -> str:
    if address_of(visit.access.queue(row.queue)).table is not None:
        raise InvalidInput("A row of an attached table cannot move to another queue.")
    if not typed:
        raise InvalidInput("Name the queue to move it to.")
    visit.access.check_queue(name := check_destination(typed))
    if name == row.queue:
        raise InvalidInput(f"It is in {brief(name)} already.")
    people.check_stage(settings.stages, name)
    known = {*settings.stages, *(queue.name for queue in await visit.access.queues())}
    if name not in known:
        similar = difflib.get_close_matches(name, known - {row.queue}, n=1)
        guess = f" Did you mean {similar[0]}?" if similar else ""
        question = f"There is no queue {brief(name)}.{guess} To create it, press Move again."
        _ask(visit, f"move {name}", question)
    return name


def _ask(visit: Visit, about: str, question: str) -> None:
    """Unless the person has been asked about exactly this, and has sent the form again."""
    digest = hashlib.sha256(about.encode()).hexdigest()
    if visit.form.get("doubted") != digest:
        raise _Doubt(question, digest)


async def _card(
    visit: Visit,
    me: Viewer,
    row: Row,
    status: int = 200,
    *,
    warning: str | None = None,
    mistake: str | None = None,
    doubted: str = "",
) -> Response:
    queue = visit.access.queue(row.queue)
    settings = await queue.aio.settings()
    can_move = address_of(queue).table is None
    others = await visit.access.queues() if can_move and not settings.stages else []
    return await visit.page(
        "case.html",
        status,
        me=me,
        case=Message(row),
        receipt=receipt_of(row),
        seen=fingerprint(row),
        expires=expiry(row, settings),
        outcomes=list(settings.outcomes),
        stages=list(filter(visit.access.token.reaches, settings.stages)),
        moves_anywhere=can_move and not settings.stages,
        queues=[one.name for one in others if one is not queue and not address_of(one).table],
        describe=_in_the_buttons_words,
        warning=warning,
        mistake=mistake,
        doubted=doubted,
    )


def _in_the_buttons_words(entry: TrailEntry) -> str:
    event = {"deferred": "put off", "unassigned": "put back"}.get(entry.event)
    words = f"{event} by {entry.who}" if event and entry.by and entry.by == entry.note else None
    words = words or people.describe(entry)
    return words[:1].upper() + words[1:]


async def _lost(visit: Visit, me: Viewer, row: Row | None, report: str | None = None) -> Response:
    fate = f"You had already dealt with it. {report}" if report else people.fate(row, me.name)
    return await visit.page("lost.html", 409 if visit.form else 404, fate=fate)
