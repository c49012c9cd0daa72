"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rowq.client.broker import Broker
from rowq.server import dashboard, guards, monitoring
from rowq.server.api import OPERATIONS, openapi
from rowq.server.api.operation import Endpoint, json_response
from rowq.server.names import keeping_slashes
from rowq.server.problems import problem_response
from rowq.server.service import Service
from rowq.server.sqs import create_endpoint
from rowq.server.tokens import Tokens, TokenSpec


def create_app(
    broker: Broker, *, tokens: TokenSpec | None = None, account_id: str = "000000000000"
) -> ASGIApp:
    """The whole server, to run with any ASGI server or to mount in an application.

    `tokens` is one token that may do everything, or a mapping from tokens to their scopes: send,
    work, read or admin. By default they come from ROWQ_TOKEN and its like. With none, only this
    machine is answered. `account_id` appears in SQS's queue URLs and ARNs.
    """
    return App(broker, Tokens(tokens), account_id)


class App:
    def __init__(self, broker: Broker, tokens: Tokens, account_id: str) -> None:
        self.service = service = Service(broker, tokens)
        routes = [
            *(Route(one.path, Endpoint(service, one), methods=[one.method]) for one in OPERATIONS),
            Route("/healthz", partial(monitoring.health, service)),
            Route("/metrics", partial(monitoring.metrics, service)),
            Route("/openapi.json", _describe),
            *dashboard.routes(service),
        ]
        self._router = Router(routes, redirect_slashes=False, lifespan=self._lifespan)
        self._sqs = create_endpoint(broker, tokens, account_id)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router(scope, receive, send)
        has_answered = False

        async def answer(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            await send(message)

        try:
            with suppress(ClientDisconnect):
                await self._route(scope, receive, answer)
        except Exception as error:
            if has_answered:
                raise
            await problem_response(error)(scope, receive, send)
        return None

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.service.start()
        request = HTTPConnection(scope)
        if not self.service.tokens:
            guards.check_local(request)
        if _is_sqs(request):
            return await self._sqs(scope, receive, send)
        # Told that it is within an app, the router raises its 404 and 405, as problems.
        return await self._router({**keeping_slashes(scope), "app": self}, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _app: object) -> AsyncIterator[None]:
        self.service.start()
        yield
        self.service.stop()


def _is_sqs(request: HTTPConnection) -> bool:
    scope, headers = request.scope, request.headers
    if "x-amz-target" in headers or headers.get("authorization", "").startswith("AWS4-HMAC-SHA256"):
        return True
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return scope["method"] == "POST" and path in ("", "/")


async def _describe(request: Request) -> Response:
    base = request.scope.get("root_path") or "/"
    return json_response({**openapi.document(), "servers": [{"url": base}]})
