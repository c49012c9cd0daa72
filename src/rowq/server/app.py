"""The ASGI application, and how `rowq serve` runs it under uvicorn."""

import re
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import unquote

import uvicorn
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rowq.client.broker import Broker, database_of
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.flow import run
from rowq.model.limits import brief
from rowq.server import api, dashboard, monitoring, remote, sqs
from rowq.server.dashboard.sign_in import Identify, Provider
from rowq.server.dashboard.site import Site
from rowq.server.problems import Forbidden, logger, problem_response
from rowq.server.service import Service
from rowq.server.tokens import Tokens, TokenSpec, is_loopback

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")
_ADDED_BY_PROXIES = ("forwarded", "x-forwarded-", "x-real-ip", "via")
_ESCAPED_SLASH_OR_PERCENT = re.compile("%(2[Ff5])")
_GRACE_SECONDS = 10
# Longer than a load balancer keeps an idle connection, or it would send on one being closed.
_KEEP_ALIVE_SECONDS = 75
_MOST_HEADER_BYTES = 64 * 1024
_ROOT_PATH = re.compile(r"(/[\w~-][\w.~-]*)*/?", re.ASCII)


def create_app(
    broker: Broker,
    *,
    tokens: TokenSpec | None = None,
    identify: Identify | None = None,
    login_url: str | None = None,
    account_id: str = "000000000000",
) -> FastAPI:
    """The whole server, to run with any ASGI server or to mount in an application.

    `tokens` is one token that may do everything, or a mapping from tokens to their scopes: send,
    work, read or admin. A token that maps to a dict of `scopes`, `queues` and `topics` is limited
    to those. By default they come from ROWQ_TOKEN and its like. With none, only this machine is
    answered. `account_id` appears in SQS's queue URLs and ARNs.

    `identify` is given each request for a page, and returns the Person who is logged in to your
    application, or None. `login_url` is that application's login page.
    """
    provider = Provider.from_environment()
    service = Service(broker, Tokens(tokens, has_sign_in=bool(identify or provider)))

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        service.start()
        yield
        service.stop()

    app = FastAPI(
        openapi_url=None,  # Its pages load from a CDN, so the dashboard has its own.
        telemetry={"tracing": False, "metrics": False, "logs": False},  # URLs hold receipts.
        redirect_slashes=False,
        lifespan=lifespan,
    )
    app.router.routes += [
        *api.routes(service),
        *remote.routes(service),
        Route("/live", monitoring.live),
        *(Route(path, partial(monitoring.ready, service)) for path in ("/ready", "/healthz")),
        Route("/metrics", partial(monitoring.metrics, service)),
        *dashboard.routes(Site(service, provider, identify, login_url)),
    ]
    app.add_exception_handler(HTTPException, _refuse)
    app.add_middleware(_Guard, service=service, account_id=account_id)
    app.state.service = service
    return app


class _Guard:
    """Guards every request, hands SQS's to its endpoint, and turns errors into problems."""

    def __init__(self, app: ASGIApp, service: Service, account_id: str) -> None:
        # Older versions of Starlette pass `app` by that name.
        self._routes, self._service, self._account_id = app, service, account_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routes(scope, receive, send)
        self._service.start()
        request = Request(scope, receive)
        try:
            if not self._service.tokens:
                _check_local(request)
            if not sqs.is_for_sqs(request):
                return await self._routes(_keeping_slashes(scope), receive, send)
            response = await sqs.answer(self._service, self._account_id, request)
        except ClientDisconnect:
            return None
        except Exception as error:
            response = problem_response(error)
        return await response(scope, receive, send)


def _check_local(request: Request) -> None:
    """For a server with no token: refuse other machines, and other sites' pages in a browser."""
    host = _HOST.fullmatch(request.headers.get("host", ""))
    peer = request.client
    # A proxy on this machine makes anyone look local, and passes on whatever Host they claim.
    is_direct = not any(name.startswith(_ADDED_BY_PROXIES) for name in request.headers)
    is_from_here = is_direct and (peer is None or is_loopback(peer.host))
    if not (is_from_here and host and is_loopback(host[1] or host[2])):
        raise Forbidden(
            "This server has no token, so it answers only its own machine, at localhost or "
            "127.0.0.1 and with no proxy between. Set ROWQ_TOKEN to serve others."
        )
    origin = request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host[0]:
        raise Forbidden("This server has no token, so it refuses requests from other web sites.")


def _keeping_slashes(scope: Scope) -> Scope:
    """ASGI decodes %2F before routing, but a queue's name may hold a slash.

    The path keeps that escape and %25, for `unquote` to undo once the route has matched.
    """
    raw = scope.get("raw_path")
    if not raw or b"%" not in raw:
        return scope
    text = re.sub("%(?![0-9A-Fa-f]{2})", "%25", raw.decode(errors="surrogateescape"))
    path = unquote(_ESCAPED_SLASH_OR_PERCENT.sub(r"%25\1", text), errors="surrogateescape")
    return {**scope, "path": path}


async def _refuse(_request: Request, error: Exception) -> Response:
    return problem_response(error)


class _Protocol(HttpToolsProtocol):
    """httptools would gather a header of any length, before any token has been checked."""

    _gathered = 0

    def data_received(self, data: bytes) -> None:
        self._gathered += len(data)
        super().data_received(data)
        if self._gathered > _MOST_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {_MOST_HEADER_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._gathered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn tells the app only after its requests have ended, and a long poll would not.
        self.config.app.state.service.stop()  # type: ignore[union-attr]
        await super().shutdown(sockets)


def serve(
    broker: Broker,
    host: str,
    port: int,
    account_id: str,
    *,
    access_log: bool,
    root_path: str,
    identify: Identify | None = None,
    login_url: str | None = None,
) -> None:
    if not _ROOT_PATH.fullmatch(root_path):
        raise InvalidInput(
            f"--root-path is a plain path such as /rowq or /tools/queue, not {brief(root_path)}."
        )
    app = create_app(broker, identify=identify, login_url=login_url, account_id=account_id)
    if not app.state.service.tokens and not is_loopback(host):
        raise InvalidInput(
            f"Listening on {brief(host)} needs a token. Set one first: "
            "export ROWQ_TOKEN=$(openssl rand -hex 24)"
        )
    config = uvicorn.Config(
        app,
        root_path=root_path.rstrip("/"),
        log_config=None,
        access_log=access_log,
        server_header=False,
        http=_Protocol,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    run(monitoring.ping(database_of(broker)))
    _allow_many_connections()
    # Once it has stopped, uvicorn raises the signal again. An orderly stop is no failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        shown = f"[{host}]" if ":" in host else host
        logger.info("Serving %s at http://%s:%d", broker.url, shown, listener.getsockname()[1])
        _Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RowqError(
            f"Cannot listen on {brief(host)}, port {port}: {reason}. Try another --host or --port."
        ) from None
    # asyncio sets this only on sockets that name their protocol; accepted ones inherit it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_many_connections() -> None:
    """Each long poll is an open file, and a shell's usual soft limit is 1,024 or 256."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
