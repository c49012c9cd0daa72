"""From a request to an operation, and from its result or error to the answer."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from rowq.client.remote import values as wire_rows
from rowq.client.remote.protocol import MAX_BODY_BYTES, MEDIA_TYPE, OPERATION_HEADER
from rowq.model.errors import InvalidInput
from rowq.model.limits import fit_text
from rowq.model.row import Row
from rowq.server import guards
from rowq.server.access import Access
from rowq.server.problems import problem_response
from rowq.server.service import BaseCall, Service
from rowq.server.tokens import Scope


class RemoteOperation(NamedTuple):
    scope: Scope
    takes: Any  # The body's type. With None, the handler reads the body itself.
    handler: Callable[..., Awaitable[Any]]
    checks_reach: bool = False  # As for a route of the REST API.


async def answer(
    service: Service, name: str, operation: RemoteOperation, request: Request
) -> Response:
    try:
        guards.require(token := guards.bearer(request, service.tokens), operation.scope)
        call = BaseCall(service, request, Access(service.broker, token))
        call.access.admit(checks_reach=operation.checks_reach)
        given = []
        if operation.takes is not None:
            given.append(decode(await guards.read_body(request, MAX_BODY_BYTES), operation.takes))
        result = await operation.handler(call, *given)
        response = Response(msgspec.msgpack.encode(result), media_type=MEDIA_TYPE)
    except ClientDisconnect:
        raise
    except RecursionError:
        response = problem_response(InvalidInput("The request is nested too deeply."))
    except Exception as error:
        response = problem_response(error)
    response.headers[OPERATION_HEADER] = name
    return response


def decode(body: bytes, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(body)
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError) as error:
        raise misfit(error) from None


def misfit(reason: object) -> InvalidInput:
    return InvalidInput(f"The request does not fit this server: {fit_text(str(reason), 300)}.")


def with_rows(result: object, rows: list[Row]) -> msgspec.Raw:
    """Encodes an answer that holds these rows."""
    wire_rows.pack_rows(rows)
    try:
        return msgspec.Raw(msgspec.msgpack.encode(result))
    except UnicodeError:
        wire_rows.escape_bad_text(rows)
        return msgspec.Raw(msgspec.msgpack.encode(result))


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
