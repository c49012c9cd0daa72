"""The dashboard: pages rendered on the server, with forms and no script."""

from contextlib import suppress
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rowq.model.errors import RowqError
from rowq.server.dashboard import editing, inbox, login, queues, rendering, status, team
from rowq.server.dashboard.site import Site
from rowq.server.dashboard.visit import PageRoute, Visit
from rowq.server.problems import Forbidden, problem_of
from rowq.server.tokens import Scope

PAGES = [
    PageRoute("GET", "/", status.all_queues, "read", checks_reach=True),
    PageRoute("GET", "/queue", queues.one_queue, "read", checks_reach=True),
    PageRoute("GET", "/message", queues.one_message, "read", checks_reach=True),
    PageRoute("POST", "/signal", queues.signal, "send", checks_reach=True),
    PageRoute("GET", "/workers", status.workers, "read", checks_reach=True),
    PageRoute("GET", "/schedules", status.schedules, "read", checks_reach=True),
    PageRoute("POST", "/schedules", status.change_schedule, "admin", checks_reach=True),
    PageRoute("POST", "/count", editing.count, "admin", checks_reach=True),
    PageRoute("GET", "/edit", editing.show, "admin", checks_reach=True, bears_outage=True),
    PageRoute("POST", "/edit", editing.apply, "admin", checks_reach=True, bears_outage=True),
    PageRoute("POST", "/pause", queues.set_paused, "admin", checks_reach=True),
    PageRoute("POST", "/resume", queues.set_paused, "admin", checks_reach=True),
    PageRoute("GET", "/inbox", inbox.show, "work", checks_reach=True),
    PageRoute("GET", "/inbox/name", login.ask_name, "work", checks_reach=True),
    PageRoute("POST", "/inbox/name", login.remember_name, "work", checks_reach=True),
    PageRoute("POST", "/inbox/take", inbox.take, "work", checks_reach=True),
    PageRoute("POST", "/inbox/dismiss", inbox.dismiss, "work", checks_reach=True),
    PageRoute("GET", "/inbox/case", inbox.show_case, "work", checks_reach=True),
    PageRoute("POST", "/inbox/case", inbox.settle, "work", checks_reach=True),
    PageRoute("GET", "/team", team.show, "read", checks_reach=True),
    PageRoute("POST", "/team", team.reassign, "admin", checks_reach=True),
    PageRoute("GET", "/docs", status.reference, None),
    PageRoute("GET", "/login", login.show, None),
    PageRoute("POST", "/login", login.log_in, None),
    PageRoute("GET", "/login/start", login.start_sign_in, None),
    PageRoute("GET", "/login/callback", login.finish_sign_in, None),
    PageRoute("POST", "/logout", login.log_out, None),
]


def routes(site: Site) -> list[Route]:
    site.scopes = {page.path: page.scope for page in PAGES if page.method == "GET"}
    pages = [Route(one.path, partial(_answer, site, one), methods=[one.method]) for one in PAGES]
    return [*pages, Route("/static/{name}", rendering.static_file)]


async def _answer(site: Site, page: PageRoute, request: Request) -> Response:
    visit = Visit(site, page, request)
    try:
        if page.method == "POST":
            await visit.read_form()
        if page.scope is None:
            with suppress(RowqError):  # These pages work without the database.
                await visit.identify()
        elif refusal := await _refusal(visit, page, page.scope):
            return refusal
        return await page.handler(visit)
    except ClientDisconnect:
        raise
    except Exception as error:
        problem = problem_of(error)
        if problem.status >= 500 and visit.typed:
            return await visit.unsent(problem.status, problem.detail, None)
        return await visit.page("problem.html", problem.status, problem=problem)


async def _refusal(visit: Visit, page: PageRoute, scope: Scope) -> Response | None:
    await visit.identify()
    if visit.user is None:
        return await _to_login(visit, page)
    if page.path == "/" and not visit.may(scope) and visit.may("work"):
        return visit.redirect("/inbox")
    if not visit.may(scope):
        if name := visit.user.name:
            raise Forbidden(f"You are signed in as {name}, who lacks the right to {scope} here.")
        raise Forbidden(f"This needs a token with the scope {scope}.")
    visit.access.admit(scope, checks_reach=page.checks_reach)
    if page.method == "POST" and not visit.has_own_form():
        reason = "This form is from an earlier login, so it changed nothing."
        if visit.typed:
            return await visit.unsent(403, reason, None)
        raise Forbidden(f"{reason} Reload its page and try again.")
    return None


async def _to_login(visit: Visit, page: PageRoute) -> Response:
    if page.method == "GET":
        query = visit.request.scope["query_string"].decode(errors="replace")
        return visit.redirect("/login", next=f"{page.path}?{query}")
    section = page.path.rpartition("/")[0]  # A login cannot lead back to a form that was sent.
    if not visit.typed:
        return visit.redirect("/login", next=section, unsent=1)
    reason = "Your login had ended, so that form changed nothing."
    return await visit.unsent(401, reason, ("Log in", visit.url("/login", next=section)))
