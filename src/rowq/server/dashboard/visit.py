"""One request for a page: who asks, what they sent, and the ways to answer."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response

from rowq.client.queue import Queue
from rowq.model.errors import DatabaseError, InvalidInput, RowqError
from rowq.server import guards
from rowq.server.access import Access
from rowq.server.dashboard import rendering, sessions
from rowq.server.problems import Forbidden, Unauthorized, problem_of
from rowq.server.service import Service
from rowq.server.tokens import Scope, Token

Handler = Callable[["Visit"], Awaitable[Response]]

_FORM_BYTES, _FORM_FIELDS = 256 * 1024, 200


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
    def __init__(self, service: Service, pages: Sequence[PageRoute], request: Request) -> None:
        self.request, self.broker, self.tokens = request, service.broker, service.tokens
        self.pages, self.query = pages, request.query_params
        self.form: dict[str, str] = {}
        self._root = quote(request.scope.get("root_path", "").rstrip("/"))
        self.token: Token | None = None
        self.form_key = ""
        self.outage: DatabaseError | None = None

    async def identify(self, *, bears_outage: bool = False) -> None:
        """Find the token: that of a login which has not ended, or else the one in the header."""
        session = self.request.cookies.get(sessions.COOKIE, "")
        token = sessions.token_of(session, self.tokens)
        try:
            if token and not await sessions.has_ended(self.broker, session):
                self.token = token
        except DatabaseError as error:
            if not bears_outage:
                raise
            self.token, self.outage = token, error
        with suppress(Unauthorized):
            self.token = self.token or guards.bearer(self.request, self.tokens)
        self.form_key = sessions.form_key(self.token, session) if self.token else ""

    @property
    def access(self) -> Access:
        if self.token is None:
            raise Unauthorized("Log in first.")
        return Access(self.broker, self.token)

    @property
    def queue(self) -> Queue:
        return self.access.queue(self.query.get("queue", ""))

    def may(self, scope: Scope) -> bool:
        return self.token is not None and self.token.allows(scope)

    def url(self, path: str, **parameters: object) -> str:
        # Names travel in the query: a browser would tidy a path that holds `..` or a slash.
        query = urlencode({name: value for name, value in parameters.items() if value})
        return f"{self._root}{path}{'?' * bool(query)}{query}"

    def redirect(self, path: str, **parameters: object) -> Response:
        return RedirectResponse(self.url(path, **parameters), 303)

    async def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        # In a thread, since drawing charts would hold up the workers' requests.
        values |= {"visit": self, "url": self.url}
        return await run_in_threadpool(rendering.render, template, status, values)

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> Response:
        is_https = self.request.scope["scheme"] == "https"
        response.set_cookie(
            name, value, seconds, path=self._root or "/", secure=is_https, httponly=True
        )
        return response

    async def read_form(self, *, needs_key: bool) -> None:
        sessions.check_same_site(self.request)
        body = await guards.read_body(self.request, _FORM_BYTES)
        try:
            self.form = dict(parse_qsl(body.decode(), errors="strict", max_num_fields=_FORM_FIELDS))
        except ValueError:
            raise InvalidInput("The form could not be read.") from None
        if needs_key and not sessions.is_same(self.form_key, self.form.get("form_key", "")):
            raise Forbidden("This form is from an earlier login. Reload its page and try again.")


async def answer(
    service: Service, pages: Sequence[PageRoute], page: PageRoute, request: Request
) -> Response:
    visit, is_post = Visit(service, pages, request), request.method == "POST"
    try:
        if (scope := page.scope) is None:
            with suppress(RowqError):  # These pages work without the database.
                await visit.identify()
        else:
            await visit.identify(bears_outage=page.bears_outage)
            if visit.token is None:
                return _to_login(visit, page)
            if page.path == "/" and not visit.may(scope) and visit.may("work"):
                return visit.redirect("/inbox")
            guards.require(visit.token, scope)
            visit.access.admit(checks_reach=page.checks_reach)
        if is_post:
            await visit.read_form(needs_key=scope is not None and bool(visit.tokens))
        return await page.handler(visit)
    except ClientDisconnect:
        raise
    except Exception as error:
        problem = problem_of(error)
        return await visit.page("problem.html", problem.status, problem=problem)


def _to_login(visit: Visit, page: PageRoute) -> Response:
    if page.method == "POST":  # A form cannot be sent again, so the login leads to its section.
        return visit.redirect("/login", next=page.path.rpartition("/")[0], unsent=1)
    query = visit.request.scope["query_string"].decode(errors="replace")
    return visit.redirect("/login", next=f"{page.path}?{query}")
