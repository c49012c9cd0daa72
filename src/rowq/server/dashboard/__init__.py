"""The dashboard: pages rendered on the server, with forms and no script."""

from functools import partial

from starlette.routing import Route

from rowq.server.dashboard import editing, inbox, login, queues, reference, rendering
from rowq.server.dashboard.visit import Handler, answer
from rowq.server.service import Service
from rowq.server.tokens import Scope

# With no scope, a page needs no login.
_PAGES: list[tuple[str, str, Handler, Scope | None]] = [
    ("GET", "/", queues.all_queues, "read"),
    ("GET", "/queue", queues.one_queue, "read"),
    ("GET", "/message", queues.one_message, "read"),
    ("GET", "/workers", queues.workers, "read"),
    ("GET", "/edit", editing.confirm, "admin"),
    ("POST", "/edit", editing.apply, "admin"),
    ("POST", "/pause", editing.pause, "admin"),
    ("POST", "/resume", editing.resume, "admin"),
    ("GET", "/inbox", inbox.show, "work"),
    ("POST", "/inbox/name", inbox.set_name, "work"),
    ("POST", "/inbox/take", inbox.take, "work"),
    ("POST", "/inbox/settle", inbox.settle, "work"),
    ("GET", "/docs", reference.show, None),
    ("GET", "/login", login.show, None),
    ("POST", "/login", login.log_in, None),
    ("POST", "/logout", login.log_out, None),
]


def routes(service: Service) -> list[Route]:
    pages = [
        Route(path, partial(answer, service, handler, scope), methods=[method])
        for method, path, handler, scope in _PAGES
    ]
    return [*pages, Route("/static/{name}", rendering.static_file)]
