"""One request for a page: who asks, what they sent, and the ways to answer."""

import difflib
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode
from zoneinfo import ZoneInfo

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from rowq.client.queue import Queue
from rowq.model.draft import check_destination
from rowq.model.errors import DatabaseError, InvalidInput, RowqError
from rowq.model.limits import brief, check_name
from rowq.model.message import Message
from rowq.model.people import check_stage
from rowq.model.trail import Author
from rowq.server.access import Access
from rowq.server.dashboard import rendering, sign_in
from rowq.server.dashboard.sign_in import Session, User, identified
from rowq.server.dashboard.site import Site
from rowq.server.problems import Forbidden, Unauthorized, logger, problem_of
from rowq.server.service import read_body
from rowq.server.tokens import Scope, is_same
from rowq.store.dashboard import has_logout

NAME_COOKIE, ZONE_COOKIE, YEAR_SECONDS = "rowq_name", "rowq_zone", 365 * 86_400
_FORM_BYTES, _FORM_FIELDS = 256 * 1024, 200
_TYPED = ("comment", "result", "until", "to", "answer", "where", "value")


class PageRoute(NamedTuple):
    method: str
    path: str
    handler: Callable[["Visit"], Awaitable[Response]]
    scope: Scope | None  # With none, it needs no login.
    # Opens it to limited tokens: the handler gets all that it shows or changes from `visit.access`.
    checks_reach: bool = False
    # Opens it to a signed login while the database cannot say whether that was logged out. With
    # `visit.outage` set, the handler reads and changes nothing, and tells only what it remembers.
    bears_outage: bool = False


class Doubt(RowqError):
    """What a form asks for is allowed, but may be a slip. Asked for again, it is done."""

    def __init__(self, question: str, about: str) -> None:
        super().__init__(question)
        self.digest = hashlib.sha256(about.encode()).hexdigest()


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


class Visit:
    def __init__(self, site: Site, page: PageRoute, request: Request) -> None:
        self.site, self.service, self.request, self.route = site, site.service, request, page
        self.broker, self.tokens = site.service.broker, site.service.tokens
        self.query, self.form = request.query_params, dict[str, str]()
        self._root = quote(request.scope.get("root_path", "").rstrip("/"))
        self.user: User | None = None
        self.session: Session | None = None
        self.outage: DatabaseError | None = None

    async def identify(self) -> None:
        """By a login that has not ended, by the host application, or by the header's token."""
        if login := self.site.login_of(self.request):
            try:
                login = None if await self.service.read(has_logout, login[1].id) else login
            except DatabaseError as error:
                if not self.route.bears_outage:
                    raise
                self.outage = error
        if login:
            self.user, self.session = login
        elif self.site.identify:
            self.user = await identified(self.site.identify, self.request)
        with suppress(Unauthorized):
            self.user = self.user or User.of_token(self.tokens.bearer(self.request))

    @property
    def me(self) -> Viewer:
        cookies, name, zone = self.request.cookies, "", ZoneInfo("UTC")
        with suppress(InvalidInput):
            name = check_name(unquote(cookies.get(NAME_COOKIE, "")), "Your name")
        with suppress(LookupError, ValueError, OSError):
            zone = ZoneInfo(unquote(cookies.get(ZONE_COOKIE, "UTC")))
        verified = self.user and self.user.name
        return Viewer(verified or name, zone, bool(verified))

    @property
    def form_key(self) -> str:
        return sign_in.form_key(self.user, self.session) if self.user else ""

    @property
    def typed(self) -> list[str]:
        """The form's fields that have text which its sender would hate to lose."""
        return [name for name in _TYPED if name in self.form]

    @property
    def is_refreshing(self) -> bool:
        return self.route.method == "GET" and self.query.get("refresh") == "10"

    @cached_property
    def access(self) -> Access:
        if self.user is None or self.route.scope is None:
            raise Unauthorized("Log in first.")
        return Access(self.broker, self.user.token_for(self.route.scope))

    @property
    def queue(self) -> Queue:
        return self.access.queue(self.query.get("queue", ""))

    def may(self, scope: Scope, queue: str | None = None) -> bool:
        return self.user is not None and self.user.may(scope, queue)

    def url(self, path: str, **parameters: object) -> str:
        # Names travel in the query: a browser would tidy a path that holds `..` or a slash.
        query = urlencode({name: value for name, value in parameters.items() if value})
        return f"{self._root}{path}{'?' * bool(query)}{query}"

    def absolute_url(self, path: str) -> str:
        return f"{self.request.url.scheme}://{self.request.url.netloc}{self.url(path)}"

    def redirect(self, path: str, **parameters: object) -> Response:
        return RedirectResponse(self.url(path, **parameters), 303)

    async def page(
        self, template: str, status: int = 200, /, refusal: RowqError | None = None, **values: Any
    ) -> Response:
        """`refusal` is why the form that the page shows again did nothing."""
        for value in values.values():
            if isinstance(value, Message):
                self.access.shown(value)
        doubted = refusal.digest if isinstance(refusal, Doubt) else ""
        if refusal:
            status = 409 if doubted else problem_of(refusal).status
        values |= {"visit": self, "url": self.url, "me": self.me}
        values |= {"refusal": str(refusal or ""), "doubted": doubted}
        # In a thread, since drawing charts would hold up the workers' requests.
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
        # Browsers send Sec-Fetch-Site over HTTPS and to localhost. It is right even behind a proxy.
        headers = self.request.headers
        site, origin = headers.get("sec-fetch-site"), headers.get("origin")
        is_own = origin is None or origin.partition("://")[2] == headers.get("host")
        if not (is_own if site is None else site in ("same-origin", "none")):
            raise Forbidden("This form was sent from another web site, so nothing was changed.")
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

    @property
    def comment(self) -> str:
        return self.form.get("comment", "").replace("\r\n", "\n")

    async def author(self, queue: str, edit: str, *, needs_name: bool) -> Author:
        """From a form in which someone who edits says why and, unless they have signed in, who."""
        by = self.form.get("by", "").strip()
        if needs_name and not (by or self.me.is_verified):
            raise InvalidInput("Give your own name, so that the trail can say who did this.")
        return await self.access.author(queue, edit, by or None, self.comment)

    def ask(self, about: str, question: str) -> None:
        """Unless the person has been asked about exactly this, and has sent the form again."""
        if self.form.get("doubted") != (doubt := Doubt(question, about)).digest:
            raise doubt

    async def destination(self, source: str, typed: str, stages: Sequence[str] = ()) -> str:
        """The queue to move messages to. One that a worker waits on is known, even if unused."""
        if not typed:
            raise InvalidInput("Name the queue to move to.")
        self.access.check_queue(name := check_destination(typed))
        if name == source:
            raise InvalidInput(f"It is in {brief(name)} already. Name another queue.")
        check_stage(stages, name)
        known = {*stages, *(queue.name for queue in await self.access.queues())}
        known |= {queue for worker in await self.access.workers() for queue in worker.queues}
        if name not in known:
            similar = " or ".join(difflib.get_close_matches(name, known - {source}))
            guess = f" Did you mean {similar}?" if similar else ""
            remedy = "Correct the name, or send this again to create that queue."
            self.ask(f"move {name}", f"There is no queue named {name}.{guess} {remedy}")
        return name

    def log(self, deed: str) -> None:
        """For what no trail records."""
        who = Author(self.me.name, None, not self.me.is_verified).who
        logger.info("%r %s.", who or "A shared token", deed)

    def keeping_name(self, response: Response, name: str | None) -> Response:
        """The browser keeps a typed name, for the next form."""
        if not name or self.me.is_verified:
            return response
        return self.set_cookie(response, NAME_COOKIE, quote(name, ""), YEAR_SECONDS)
