"""Logging in with a token."""

import re

from starlette.responses import RedirectResponse, Response

from rowq.server.dashboard import sessions
from rowq.server.dashboard.visit import Visit

_OWN_PAGE = re.compile(r"/[a-z]*(\?[!-~]*)?")


async def show(visit: Visit) -> Response:
    return await visit.page("login.html") if visit.tokens else visit.redirect("/")


async def log_in(visit: Visit) -> Response:
    token = visit.tokens.find(visit.form.get("token", "").strip())
    if token is None:
        return await visit.page("login.html", 403, error="This server has no such token.")
    if not token.allows("read", "work"):
        return await visit.page("login.html", 403, error="That token may only send.")
    wanted = visit.query.get("next", "")
    if not token.allows("read") and not wanted.startswith("/inbox"):
        wanted = "/inbox"
    target = wanted.removesuffix("?") if _OWN_PAGE.fullmatch(wanted) else "/"
    response = RedirectResponse(visit.url(target), 303)
    session = sessions.new_session(token)
    return visit.set_cookie(response, sessions.COOKIE, session, sessions.LIFETIME_SECONDS)


async def log_out(visit: Visit) -> Response:
    return visit.set_cookie(visit.redirect("/login"), sessions.COOKIE, "", 0)
