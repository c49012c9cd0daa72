"""Who is at the browser: logging in and out, and the name and time zone that cookies keep."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from urllib.parse import parse_qsl, quote, unquote
from zoneinfo import ZoneInfo, available_timezones

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response

from rowq.client.broker import handle_of
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.limits import brief, check_name
from rowq.model.trail import Author
from rowq.server.dashboard import sessions
from rowq.server.dashboard.visit import Visit
from rowq.server.database.cases import Inbox
from rowq.server.oidc import SignInAttempt
from rowq.server.problems import Forbidden, logger, problem_of
from rowq.server.sign_in import User
from rowq.server.tokens import is_same

_FITS_A_HEADER = re.compile(r"[!-~]*")
_SIGN_IN_COOKIE, SIGN_IN_SECONDS = "rowq_sign_in", 600
_LONGEST_TARGET = 2_000  # A cookie holds 4,096 bytes.


async def show(visit: Visit) -> Response:
    is_back = visit.user and visit.user.name and "next" in visit.query  # From the host's login.
    if visit.user and (is_back or not visit.tokens):
        return _onward(visit, visit.user, visit.query.get("next", ""))
    return await visit.page("login.html")


async def log_in(visit: Visit) -> Response:
    token = visit.tokens.find(visit.form.get("token", "").strip())
    if token is None:
        return await visit.page("login.html", 403, error="This server has no such token.")
    if not token.allows("read", "work"):
        error = "That token may only send. Use one that may read or work."
        return await visit.page("login.html", 403, error=error)
    target = visit.query.get("next", "")
    return await _logged_in(visit, User.of_token(token), sessions.Session(), target)


class _Departure(msgspec.Struct):
    """What a browser carries in a cookie while it is at the provider."""

    attempt: SignInAttempt
    target: str


async def start_sign_in(visit: Visit) -> Response:
    if (provider := visit.service.provider) is None:
        return visit.redirect("/login")
    try:
        address, attempt = await provider.begin(_callback(visit))
    except RowqError as error:
        return await _not_signed_in(visit, error)
    departure = _Departure(attempt, visit.query.get("next", "")[:_LONGEST_TARGET])
    cookie, response = sessions.seal(provider.secret, departure), RedirectResponse(address, 303)
    return visit.set_cookie(response, _SIGN_IN_COOKIE, cookie, SIGN_IN_SECONDS)


async def finish_sign_in(visit: Visit) -> Response:
    if (provider := visit.service.provider) is None:
        return visit.redirect("/login")
    cookie, query = visit.request.cookies.get(_SIGN_IN_COOKIE, ""), visit.query
    departure = sessions.unseal(provider.secret, cookie, _Departure, SIGN_IN_SECONDS)
    try:
        if departure and "error" in query:
            raise Forbidden(f"The provider refused the sign-in: {brief(query['error'])}.")
        if not departure or not is_same(departure.attempt.state, query.get("state", "")):
            raise Forbidden(
                "This sign-in took too long, or is not the last that this browser began. "
                "Sign in again."
            )
        code = query.get("code", "")
        name, groups = await provider.finish(_callback(visit), code, departure.attempt)
    except RowqError as error:
        return await _not_signed_in(visit, error)
    session = sessions.Session(name=name, groups=groups)
    response = await _logged_in(visit, provider.user(name, groups), session, departure.target)
    return visit.set_cookie(response, _SIGN_IN_COOKIE, "", 0)


def _callback(visit: Visit) -> str:
    here = visit.request.url
    return f"{here.scheme}://{here.netloc}{visit.url('/login/callback')}"


async def _not_signed_in(visit: Visit, error: RowqError) -> Response:
    return await visit.page("login.html", problem_of(error).status, error=str(error))


async def _logged_in(visit: Visit, user: User, session: sessions.Session, target: str) -> Response:
    await _end_login(visit)
    response = forget_name(visit, _onward(visit, user, target))
    cookie = sessions.seal(user.secret, session)
    return visit.set_cookie(response, sessions.COOKIE, cookie, sessions.LIFETIME_SECONDS)


def _onward(visit: Visit, user: User, target: str) -> Response:
    if not _may_open(visit, user, target := target.removesuffix("?")):
        target = "/inbox" if user.may("work") and not user.may("read") else "/"
    return RedirectResponse(visit.url(target), 303)


async def log_out(visit: Visit) -> Response:
    response = visit.redirect("/login")
    try:
        await _end_login(visit)
    except RowqError as error:
        visit.user = visit.session = None
        warning = (
            "This browser is logged out, but the database could not record that. "
            "A copy of its cookie would work until the login expires."
        )
        response = await visit.page("login.html", problem_of(error).status, error=warning)
    return visit.set_cookie(forget_name(visit, response), sessions.COOKIE, "", 0)


async def _end_login(visit: Visit) -> None:
    if login := sessions.login_of(visit.request, visit.service):
        await sessions.end(visit.broker, login[1])


def _may_open(visit: Visit, user: User, target: str) -> bool:
    """Whether `target` is one of the dashboard's own pages, and the user may see it."""
    path, _, query = target.partition("?")
    page = next((one for one in visit.pages if (one.method, one.path) == ("GET", path)), None)
    if page is None or page.scope is None or not _FITS_A_HEADER.fullmatch(query):
        return False
    queues = [value for name, value in parse_qsl(query) if name == "queue"]
    return user.may(page.scope) and all(user.may(page.scope, queue) for queue in queues)


_NAME_COOKIE, _ZONE_COOKIE, _COOKIE_SECONDS = "rowq_name", "rowq_zone", 365 * 86_400


@dataclass(frozen=True)
class Viewer:
    name: str  # Empty until they have given it.
    zone: ZoneInfo
    is_verified: bool

    def clock(self, moment: datetime, *, names_zone: bool = True) -> str:
        """The time on the person's own clock."""
        try:
            local = moment.astimezone(self.zone)
        except OverflowError:
            local = moment
        return f"{local:%a} {local.day} {local:%b %Y, %H:%M}" + f" ({local.tzinfo})" * names_zone

    def inbox(self, visit: Visit) -> Inbox:
        return Inbox(handle_of(visit.broker), self.name, not self.is_verified)


def viewer_of(visit: Visit) -> Viewer:
    cookies, name, zone = visit.request.cookies, "", ZoneInfo("UTC")
    with suppress(InvalidInput):
        name = check_name(unquote(cookies.get(_NAME_COOKIE, "")), "Your name")
    with suppress(LookupError, ValueError, OSError):
        zone = ZoneInfo(unquote(cookies.get(_ZONE_COOKIE, "UTC")))
    verified = visit.user and visit.user.name
    return Viewer(verified or name, zone, bool(verified))


async def author_in_form(visit: Visit, queue: str, edit: str, *, needs_name: bool) -> Author:
    """From a form in which someone who edits says why and, unless they have signed in, who."""
    by = visit.form.get("by", "").strip()
    if needs_name and not (by or viewer_of(visit).is_verified):
        raise InvalidInput("Give your own name, so that the trail can say who did this.")
    comment = visit.form.get("comment", "").replace("\r\n", "\n")
    return await visit.access.author(queue, edit, by or None, comment)


def log_deed(visit: Visit, deed: str) -> None:
    """For what no trail records."""
    me = viewer_of(visit)
    logger.info("%r %s.", Author(me.name, None, not me.is_verified).who or "A shared token", deed)


def with_name(visit: Visit, response: Response, name: str | None) -> Response:
    """The browser keeps a typed name, for the next form."""
    if not name or viewer_of(visit).is_verified:
        return response
    return visit.set_cookie(response, _NAME_COOKIE, quote(name, ""), _COOKIE_SECONDS)


async def ask_name(visit: Visit, error: str | None = None) -> Response:
    if visit.typed:
        reason = "This browser no longer has your name, so that form changed nothing."
        return await visit.unsent(400, reason, ("Give your name", visit.url("/inbox/name")))
    me, zone = viewer_of(visit), unquote(visit.request.cookies.get(_ZONE_COOKIE, ""))
    return await visit.page(
        "name.html",
        400 if error else 200,
        me=me,
        error=error,
        typed=visit.form if error else {"name": me.name, "zone": zone},
        zones=await run_in_threadpool(_zones),
    )


async def remember_name(visit: Visit) -> Response:
    try:
        me = viewer_of(visit)
        name = me.name if me.is_verified else visit.form.get("name", "").strip()
        check_name(name, "Your name")
        zone = await run_in_threadpool(_zone_named, visit.form.get("zone", "").strip())
    except InvalidInput as mistake:
        return await ask_name(visit, str(mistake))
    response = visit.redirect("/inbox")
    visit.set_cookie(response, _ZONE_COOKIE, quote(zone, ""), _COOKIE_SECONDS)
    return with_name(visit, response, name)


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
