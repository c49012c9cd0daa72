"""Who is at the browser: logging in and out, and the name and time zone that cookies keep."""

import re
from datetime import datetime
from functools import cache
from urllib.parse import parse_qsl, quote, unquote
from zoneinfo import ZoneInfo, available_timezones

from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response

from rowq.model.errors import InvalidInput, RowqError
from rowq.model.limits import brief, check_name
from rowq.server.dashboard import sign_in
from rowq.server.dashboard.sign_in import User
from rowq.server.dashboard.visit import NAME_COOKIE, YEAR_SECONDS, ZONE_COOKIE, Visit
from rowq.server.problems import Forbidden, problem_of
from rowq.server.tokens import is_same
from rowq.store.dashboard import add_logout

_FITS_A_HEADER = re.compile(r"[!-~]*")
_SIGN_IN_COOKIE, SIGN_IN_SECONDS = "rowq_sign_in", 600
_CALLBACK = "/login/callback"
_LONGEST_TARGET = 2_000  # A cookie holds 4,096 bytes.


async def show(visit: Visit) -> Response:
    is_back = visit.user and visit.user.name and "next" in visit.query  # From the host's login.
    if visit.user and (is_back or not visit.tokens):
        return _onward(visit, visit.user, visit.query.get("next", ""))
    return await visit.page("login.html")


async def log_in(visit: Visit) -> Response:
    if (token := visit.tokens.find(visit.form.get("token", "").strip())) is None:
        return await visit.page("login.html", refusal=Forbidden("This server has no such token."))
    if not token.allows("read", "work"):
        refusal = Forbidden("That token may only send. Use one that may read or work.")
        return await visit.page("login.html", refusal=refusal)
    return await _logged_in(
        visit, User.of_token(token), sign_in.Session(), visit.query.get("next", "")
    )


async def start_sign_in(visit: Visit) -> Response:
    if (provider := visit.site.provider) is None:
        return visit.redirect("/login")
    target = visit.query.get("next", "")[:_LONGEST_TARGET]
    try:
        address, attempt = await provider.begin(visit.absolute_url(_CALLBACK), target)
    except RowqError as error:
        return await visit.page("login.html", refusal=error)
    cookie, response = sign_in.seal(provider.secret, attempt), RedirectResponse(address, 303)
    return visit.set_cookie(response, _SIGN_IN_COOKIE, cookie, SIGN_IN_SECONDS)


async def finish_sign_in(visit: Visit) -> Response:
    if (provider := visit.site.provider) is None:
        return visit.redirect("/login")
    cookie, query = visit.request.cookies.get(_SIGN_IN_COOKIE, ""), visit.query
    attempt = sign_in.unseal(provider.secret, cookie, sign_in.SignInAttempt, SIGN_IN_SECONDS)
    try:
        if attempt and "error" in query:
            raise Forbidden(f"The provider refused the sign-in: {brief(query['error'])}.")
        if not attempt or not is_same(attempt.state, query.get("state", "")):
            raise Forbidden(
                "This sign-in took too long, or is not the last that this browser began. "
                "Sign in again."
            )
        code = query.get("code", "")
        name, groups = await provider.finish(visit.absolute_url(_CALLBACK), code, attempt)
    except RowqError as error:
        return await visit.page("login.html", refusal=error)
    session = sign_in.Session(name=name, groups=groups)
    response = await _logged_in(visit, provider.user(name, groups), session, attempt.target)
    return visit.set_cookie(response, _SIGN_IN_COOKIE, "", 0)


async def _logged_in(visit: Visit, user: User, session: sign_in.Session, target: str) -> Response:
    await _end_login(visit)
    return _with_login(visit, _onward(visit, user, target), sign_in.seal(user.secret, session))


def _with_login(visit: Visit, response: Response, cookie: str) -> Response:
    """A typed name is forgotten. The zone stays, since the next user is probably nearby."""
    visit.set_cookie(response, NAME_COOKIE, "", 0)
    return visit.set_cookie(
        response, sign_in.COOKIE, cookie, sign_in.LIFETIME_SECONDS if cookie else 0
    )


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
        response = await visit.page("login.html", problem_of(error).status, warning=warning)
    return _with_login(visit, response, "")


async def _end_login(visit: Visit) -> None:
    if login := visit.site.login_of(visit.request):
        # With a margin, since another server's clock may be behind this one's.
        await visit.service.write(add_logout, login[1].id, 2 * sign_in.LIFETIME_SECONDS)


def _may_open(visit: Visit, user: User, target: str) -> bool:
    """Whether `target` is one of the dashboard's own pages, and the user may see it."""
    path, _, query = target.partition("?")
    if (scope := visit.site.scopes.get(path)) is None or not _FITS_A_HEADER.fullmatch(query):
        return False
    queues = [value for name, value in parse_qsl(query) if name == "queue"]
    return user.may(scope) and all(user.may(scope, queue) for queue in queues)


async def ask_name(visit: Visit, refusal: RowqError | None = None) -> Response:
    if visit.typed:
        reason = "This browser no longer has your name, so that form changed nothing."
        return await visit.unsent(400, reason, ("Give your name", visit.url("/inbox/name")))
    zone = unquote(visit.request.cookies.get(ZONE_COOKIE, ""))
    typed = visit.form if refusal else {"name": visit.me.name, "zone": zone}
    zones = await run_in_threadpool(_zones)
    return await visit.page("name.html", refusal=refusal, typed=typed, zones=zones)


async def remember_name(visit: Visit) -> Response:
    name = visit.me.name if visit.me.is_verified else visit.form.get("name", "").strip()
    try:
        check_name(name, "Your name")
        zone = await run_in_threadpool(_zone_named, visit.form.get("zone", "").strip())
    except InvalidInput as mistake:
        return await ask_name(visit, mistake)
    response = visit.redirect("/inbox")
    visit.set_cookie(response, ZONE_COOKIE, quote(zone, ""), YEAR_SECONDS)
    return visit.keeping_name(response, name)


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
