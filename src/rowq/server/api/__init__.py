"""The REST API under /v1. Importing messages, queues and receiving adds to OPERATIONS."""

from collections.abc import Iterator
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rowq.server.api import messages, openapi, queues, receiving  # noqa: F401
from rowq.server.api.operation import OPERATIONS, json_response
from rowq.server.service import Service


def routes(service: Service) -> Iterator[Route]:
    # They are tried in order, so the busiest come first.
    for one in sorted(OPERATIONS, key=lambda one: one.scope != "work"):
        yield Route(one.path, partial(one.answer, service), methods=[one.method])
    yield Route("/openapi.json", _describe)


async def _describe(request: Request) -> Response:
    base = request.scope.get("root_path") or "/"
    return json_response({**openapi.document(), "servers": [{"url": base}]})
