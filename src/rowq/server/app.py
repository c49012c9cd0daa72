"""The ASGI application."""

from starlette.requests import Request
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from rowq.client.broker import Broker
from rowq.server import guards
from rowq.server.problems import Forbidden, problem_response
from rowq.server.tokens import Tokens, TokenSpec


def create_app(
    broker: Broker, *, tokens: TokenSpec | None = None, account_id: str = "000000000000"
) -> ASGIApp:
    return App(broker, Tokens(tokens), account_id)


class App:
    def __init__(self, broker: Broker, tokens: Tokens, account_id: str) -> None:
        self._tokens = tokens
        self._router = Router()
        try:
            from rowq.server.sqs import create_endpoint

            self._sqs = create_endpoint(broker, tokens, account_id)
        except ImportError:
            self._sqs = self._router

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router(scope, receive, send)
        try:
            if not self._tokens:
                guards.check_local(Request(scope))
        except Forbidden as error:
            return await problem_response(error)(scope, receive, send)
        return await self._sqs(scope, receive, send)
