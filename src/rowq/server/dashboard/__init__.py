"""The dashboard: pages rendered on the server, with forms and no script."""

from functools import partial

from starlette.routing import Route

from rowq.server.dashboard import (
    case_page,
    editing,
    inbox,
    login,
    queues,
    reference,
    rendering,
    schedules,
    team,
)
from rowq.server.dashboard.visit import PageRoute, answer
from rowq.server.service import Service

PAGES = [
    PageRoute("GET", "/", queues.all_queues, "read", checks_reach=True),
    PageRoute("GET", "/queue", queues.one_queue, "read", checks_reach=True),
    PageRoute("GET", "/message", queues.one_message, "read", checks_reach=True),
    PageRoute("POST", "/signal", queues.signal, "send", checks_reach=True),
    PageRoute("GET", "/workers", queues.workers, "read", checks_reach=True),
    PageRoute("GET", "/schedules", schedules.show, "read", checks_reach=True),
    PageRoute("POST", "/schedules", schedules.act, "admin", checks_reach=True),
    PageRoute("POST", "/count", editing.count, "admin", checks_reach=True),
    PageRoute("GET", "/edit", editing.show, "admin", checks_reach=True, bears_outage=True),
    PageRoute("POST", "/edit", editing.apply, "admin", checks_reach=True, bears_outage=True),
    PageRoute("POST", "/pause", queues.pause, "admin", checks_reach=True),
    PageRoute("POST", "/resume", queues.resume, "admin", checks_reach=True),
    PageRoute("GET", "/inbox", inbox.show, "work", checks_reach=True),
    PageRoute("GET", "/inbox/name", login.ask_name, "work", checks_reach=True),
    PageRoute("POST", "/inbox/name", login.remember_name, "work", checks_reach=True),
    PageRoute("POST", "/inbox/take", inbox.take, "work", checks_reach=True),
    PageRoute("POST", "/inbox/dismiss", inbox.dismiss, "work", checks_reach=True),
    PageRoute("GET", "/inbox/case", case_page.show, "work", checks_reach=True),
    PageRoute("POST", "/inbox/case", case_page.settle, "work", checks_reach=True),
    PageRoute("GET", "/team", team.show, "read", checks_reach=True),
    PageRoute("POST", "/team", team.reassign, "admin", checks_reach=True),
    PageRoute("GET", "/docs", reference.show, None),
    PageRoute("GET", "/login", login.show, None),
    PageRoute("POST", "/login", login.log_in, None),
    PageRoute("GET", "/login/start", login.start_sign_in, None),
    PageRoute("GET", "/login/callback", login.finish_sign_in, None),
    PageRoute("POST", "/logout", login.log_out, None),
]


def routes(service: Service) -> list[Route]:
    pages = [
        Route(page.path, partial(answer, service, PAGES, page), methods=[page.method])
        for page in PAGES
    ]
    return [*pages, Route("/static/{name}", rendering.static_file)]
