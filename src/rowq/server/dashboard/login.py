"""Who is at the browser: logging in and out, and the name and time zone that cookies keep."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from urllib.parse import parse_qsl, quote, unquote
from zoneinfo import ZoneInfo, available_timezones

from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response

from rowq.client.broker import handle_of
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.limits import brief, check_name
from rowq.model.trail import Author, check_comment
from rowq.server.dashboard import sessions
from rowq.server.dashboard.visit import Visit
from rowq.server.database.cases import Inbox
from rowq.server.problems import problem_of
from rowq.server.tokens import Token

_FITS_A_HEADER = re.compile(r"[!-~]*")


async def show(visit: Visit) -> Response:
    return await visit.page("login.html") if visit.tokens else visit.redirect("/")


async def log_in(visit: Visit) -> Response:
    token = visit.tokens.find(visit.form.get("token", "").strip())
    if token is None:
        return await visit.page("login.html", 403, error="This server has no such token.")
    if not token.allows("read", "work"):
        error = "That token may only send. Use one that may read or work."
        return await visit.page("login.html", 403, error=error)
    await _end_login(visit)
    target = visit.query.get("next", "").removesuffix("?")
    if not _may_open(visit, token, target):
        target = "/" if token.allows("read") else "/inbox"
    response = forget_name(visit, RedirectResponse(visit.url(target), 303))
    session = sessions.new_session(token)
    return visit.set_cookie(response, sessions.COOKIE, session, sessions.LIFETIME_SECONDS)


async def log_out(visit: Visit) -> Response:
    response = visit.redirect("/login")
    try:
        await _end_login(visit)
    except RowqError as error:
        visit.token = None
        warning = (
            "This browser is logged out, but the database could not record that. "
            "A copy of its cookie would work until the login expires."
        )
        response = await visit.page("login.html", problem_of(error).status, error=warning)
    return visit.set_cookie(forget_name(visit, response), sessions.COOKIE, "", 0)


async def _end_login(visit: Visit) -> None:
    session = visit.request.cookies.get(sessions.COOKIE, "")
    if sessions.token_of(session, visit.tokens):
        await sessions.end(visit.broker, session)


def _may_open(visit: Visit, token: Token, target: str) -> bool:
    """Whether `target` is one of the dashboard's own pages, and the token may see it."""
    path, _, query = target.partition("?")
    page = next((one for one in visit.pages if (one.method, one.path) == ("GET", path)), None)
    if page is None or page.scope is None or not _FITS_A_HEADER.fullmatch(query):
        return False
    queues = [value for name, value in parse_qsl(query) if name == "queue"]
    return token.allows(page.scope) and all(map(token.reaches, queues))


_NAME_COOKIE, _ZONE_COOKIE, _COOKIE_SECONDS = "rowq_name", "rowq_zone", 365 * 86_400


@dataclass(frozen=True)
class Person:
    name: str  # Empty until they have given it.
    zone: ZoneInfo

    def clock(self, moment: datetime, *, names_zone: bool = True) -> str:
        """The time on the person's own clock."""
        try:
            local = moment.astimezone(self.zone)
        except OverflowError:
            local = moment
        return f"{local:%a} {local.day} {local:%b %Y, %H:%M}" + f" ({local.tzinfo})" * names_zone

    def inbox(self, visit: Visit) -> Inbox:
        return Inbox(handle_of(visit.broker), self.name)


def person_of(visit: Visit) -> Person:
    cookies, name, zone = visit.request.cookies, "", ZoneInfo("UTC")
    with suppress(InvalidInput):
        name = check_name(unquote(cookies.get(_NAME_COOKIE, "")), "Your name")
    with suppress(LookupError, ValueError, OSError):
        zone = ZoneInfo(unquote(cookies.get(_ZONE_COOKIE, "UTC")))
    return Person(name, zone)


def author_in_form(visit: Visit, *, needs_name: bool = True) -> Author:
    """From a form in which someone who edits others' work says who they are, and why."""
    by = visit.form.get("by", "").strip()
    if needs_name and not by:
        raise InvalidInput("Give your own name, so that the trail can say who did this.")
    comment = check_comment(visit.form.get("comment", "").replace("\r\n", "\n"))
    return Author(check_name(by, "Your name") if by else None, comment)


async def ask_name(visit: Visit, error: str | None = None) -> Response:
    cookies = visit.request.cookies
    known = {"name": person_of(visit).name, "zone": unquote(cookies.get(_ZONE_COOKIE, ""))}
    return await visit.page(
        "name.html",
        400 if error else 200,
        error=error,
        typed=visit.form if error else known,
        zones=await run_in_threadpool(_zones),
    )


async def remember_name(visit: Visit) -> Response:
    try:
        name = check_name(visit.form.get("name", "").strip(), "Your name")
        zone = await run_in_threadpool(_zone_named, visit.form.get("zone", "").strip())
    except InvalidInput as mistake:
        return await ask_name(visit, str(mistake))
    response = visit.redirect("/inbox")
    visit.set_cookie(response, _ZONE_COOKIE, quote(zone, ""), _COOKIE_SECONDS)
    return visit.set_cookie(response, _NAME_COOKIE, quote(name, ""), _COOKIE_SECONDS)


def forget_name(visit: Visit, response: Response) -> Response:
    """The zone stays, since whoever uses this browser next is probably in the same place."""
    return visit.set_cookie(response, _NAME_COOKIE, "", 0)


@cache
def _zones() -> list[str]:
    """Those named for places. The sign of `Etc/GMT+1` and its like is the wrong way round."""
    places = (name for name in available_timezones() if "/" in name and name[:4] != "Etc/")
    return ["UTC", *sorted(places)]


def _zone_named(typed: str) -> str:
    """From a zone's name or just its city, in any case."""
    ending = "/" + (typed or "UTC").replace(" ", "_").lower()
    found = [name for name in _zones() if f"/{name.lower()}".endswith(ending)]
    if not found:
        raise InvalidInput(
            f"No time zone is called {brief(typed)}. Choose from the list, as in Europe/Paris."
        )
    exact = [name for name in found if f"/{name.lower()}" == ending]
    if not exact and len({datetime.now(ZoneInfo(name)).utcoffset() for name in found}) > 1:
        raise InvalidInput(f"{brief(typed)} could be {' or '.join(found)}. Give the whole name.")
    return (exact or found)[0]
