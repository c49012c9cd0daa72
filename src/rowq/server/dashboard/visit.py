"""One request for a page: who asks, what they sent, and the ways to answer."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response

from rowq.client.queue import Queue
from rowq.model.errors import DatabaseError, InvalidInput, RowqError
from rowq.model.message import Message
from rowq.server.access import Access
from rowq.server.dashboard import rendering, sessions
from rowq.server.problems import Forbidden, Unauthorized, problem_of
from rowq.server.service import Service, read_body
from rowq.server.sign_in import User, identified
from rowq.server.tokens import Scope, is_same

Handler = Callable[["Visit"], Awaitable[Response]]

_FORM_BYTES, _FORM_FIELDS = 256 * 1024, 200
_TYPED = ("comment", "result", "until", "to", "answer", "where", "value")


class PageRoute(NamedTuple):
    method: str
    path: str
    handler: Handler
    scope: Scope | None  # With none, it needs no login.
    # Opens it to limited tokens: the handler gets all that it shows or changes from `visit.access`.
    checks_reach: bool = False
    # Opens it to a signed login while the database cannot say whether that was logged out. With
    # `visit.outage` set, the handler reads and changes nothing, and tells only what it remembers.
    bears_outage: bool = False


class Visit:
    def __init__(
        self, service: Service, pages: Sequence[PageRoute], page: PageRoute, request: Request
    ) -> None:
        self.service, self.broker, self.tokens = service, service.broker, service.tokens
        self.request, self.pages, self.query = request, pages, request.query_params
        self.form: dict[str, str] = {}
        self._root = quote(request.scope.get("root_path", "").rstrip("/"))
        self._route = page
        self.user: User | None = None
        self.session: sessions.Session | None = None
        self.outage: DatabaseError | None = None

    async def identify(self) -> None:
        """By a login that has not ended, by the host application, or by the header's token."""
        if login := sessions.login_of(self.request, self.service):
            try:
                login = None if await sessions.has_ended(self.broker, login[1]) else login
            except DatabaseError as error:
                if not self._route.bears_outage:
                    raise
                self.outage = error
        if login:
            self.user, self.session = login
        elif self.service.identify:
            self.user = await identified(self.service.identify, self.request)
        with suppress(Unauthorized):
            self.user = self.user or User.of_token(self.tokens.bearer(self.request))

    @property
    def form_key(self) -> str:
        return sessions.form_key(self.user, self.session) if self.user else ""

    @property
    def typed(self) -> list[str]:
        """The form's fields that have text which its sender would hate to lose."""
        return [name for name in _TYPED if name in self.form]

    @property
    def is_refreshing(self) -> bool:
        return self._route.method == "GET" and self.query.get("refresh") == "10"

    @cached_property
    def access(self) -> Access:
        if self.user is None or self._route.scope is None:
            raise Unauthorized("Log in first.")
        return Access(self.broker, self.user.token_for(self._route.scope))

    @property
    def queue(self) -> Queue:
        return self.access.queue(self.query.get("queue", ""))

    def may(self, scope: Scope, queue: str | None = None) -> bool:
        return self.user is not None and self.user.may(scope, queue)

    def url(self, path: str, **parameters: object) -> str:
        # Names travel in the query: a browser would tidy a path that holds `..` or a slash.
        query = urlencode({name: value for name, value in parameters.items() if value})
        return f"{self._root}{path}{'?' * bool(query)}{query}"

    def redirect(self, path: str, **parameters: object) -> Response:
        return RedirectResponse(self.url(path, **parameters), 303)

    async def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        for value in values.values():
            if isinstance(value, Message):
                self.access.shown(value)
        # In a thread, since drawing charts would hold up the workers' requests.
        values |= {"visit": self, "url": self.url}
        return await run_in_threadpool(
            rendering.render, template, status, values, self.is_refreshing
        )

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> Response:
        is_https = self.request.scope["scheme"] == "https"
        response.set_cookie(
            name, value, seconds, path=self._root or "/", secure=is_https, httponly=True
        )
        return response

    async def unsent(self, status: int, reason: str, remedy: tuple[str, str] | None) -> Response:
        """Gives the form back. `remedy` is a link's words and address."""
        return await self.page("unsent.html", status, reason=reason, remedy=remedy)

    async def read_form(self) -> None:
        sessions.check_same_site(self.request)
        body = await read_body(self.request, _FORM_BYTES)
        try:
            self.form = dict(parse_qsl(body.decode(), errors="strict", max_num_fields=_FORM_FIELDS))
        except ValueError:
            raise InvalidInput("The form could not be read.") from None

    def has_own_form(self) -> bool:
        """A form that was given back while nobody was logged in can have no key. It is taken on
        the browser's word that it comes from this site, which `read_form` has checked."""
        if "resent" in self.form and "origin" in self.request.headers:
            return True
        return not self.tokens or is_same(self.form_key, self.form.get("form_key", ""))


async def answer(
    service: Service, pages: Sequence[PageRoute], page: PageRoute, request: Request
) -> Response:
    visit = Visit(service, pages, page, request)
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
