"""What all routes are made of: the description of one, and the JSON shapes that several share.

Both the endpoint of a route and its OpenAPI entry are made from that one description.
"""

import inspect
import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import unquote

import msgspec
from msgspec import Meta
from starlette import types as asgi
from starlette.requests import Request
from starlette.responses import Response

from rowq.client.queue import Queue
from rowq.client.topic import Topic
from rowq.model import message as model
from rowq.model.errors import InvalidInput
from rowq.model.limits import fit_text
from rowq.model.message import row_of
from rowq.model.payload import build
from rowq.model.row import State
from rowq.model.time import to_seconds
from rowq.model.trail import TrailEntry
from rowq.server import guards
from rowq.server.access import Access
from rowq.server.service import BaseCall, Service
from rowq.server.tokens import Scope
from rowq.text.times import parse_duration

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)

_HEADERS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}
_encode = msgspec.json.Encoder().encode


class ApiCall(BaseCall):
    @property
    def queue(self) -> Queue:
        return self.access.queue(self["queue"])

    @property
    def topic(self) -> Topic:
        return self.access.topic(self["topic"])

    def __getitem__(self, parameter: str) -> str:
        return unquote(self.request.path_params[parameter])


@dataclass(frozen=True)
class Operation:
    """`takes` is the JSON body's type, or for GET the query's. `gives` is None for 204.

    `checks_reach` opens it to tokens that are limited to some queues and topics. It promises that
    the handler gets every queue, topic, message, lease and list through `call.access`, as
    `call.queue` and `call.topic` do.
    """

    method: str
    path: str
    scope: Scope
    name: str
    summary: str
    takes: Any
    gives: Any
    handler: Handler
    checks_reach: bool = False


class Routes(list[Operation]):
    def add(
        self, method: str, path: str, scope: Scope, gives: Any = ..., *, checks_reach: bool = False
    ) -> Callable[[H], H]:
        """Decorate a handler. Its annotations are the schema, and its docstring the summary."""

        def register(handler: H) -> H:
            hints = typing.get_type_hints(handler, include_extras=True)
            answer = hints["return"] if gives is ... else gives
            answer = None if answer is type(None) else answer
            name, summary = handler.__name__, inspect.getdoc(handler) or ""
            takes = hints.get("given")
            self.append(
                Operation(method, path, scope, name, summary, takes, answer, handler, checks_reach)
            )
            return handler

        return register


class ApiEndpoint:
    def __init__(self, service: Service, operation: Operation) -> None:
        self._service, self._operation = service, operation
        self._decode = msgspec.json.Decoder(operation.takes or Any).decode

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        operation, request = self._operation, Request(scope, receive)
        guards.require(token := guards.bearer(request, self._service.tokens), operation.scope)
        access = Access(self._service.broker, token)
        access.admit(checks_reach=operation.checks_reach)
        given = () if operation.takes is None else (await self._read(request),)
        answer = await operation.handler(ApiCall(self._service, request, access), *given)
        if operation.gives is None:
            return await Response(status_code=204)(scope, receive, send)
        return await json_response(answer)(scope, receive, send)

    async def _read(self, request: Request) -> Any:
        is_query = self._operation.method == "GET"
        body = b"" if is_query else await guards.read_body(request)
        try:
            if is_query:
                return _from_query(request, self._operation.takes)
            # Whatever its Content-Type, so that `curl -d` works. No cookie opens the API.
            return build(self._decode, body.removeprefix(b"\xef\xbb\xbf") or b"{}")
        except msgspec.ValidationError as error:
            reason = f"The {'query' if is_query else 'body'} does not fit this route: {error}."
        except (msgspec.DecodeError, ValueError) as error:
            reason = f"The body is not JSON in UTF-8: {error}."
        except RecursionError:
            reason = "The body is nested too deeply."
        raise InvalidInput(fit_text(reason, 300))


def json_response(value: object, status: int = 200) -> Response:
    return Response(_encode(value), status, _HEADERS, "application/json")


def _from_query(request: Request, shape: Any) -> Any:
    query = request.query_params
    if len(query) < len(query.multi_items()):
        raise msgspec.ValidationError("a parameter is repeated")
    return msgspec.convert(dict(query), shape, strict=False)


MOST_ITEMS = 1_000
LONGEST_WAIT = 300

Duration = Annotated[float | str, Meta(description="Seconds, or text such as 5m or 1h30m.")]
Moment = Annotated[datetime, Meta(tz=True, description="RFC 3339, with a time zone.")]
Where = Annotated[
    dict[str, Any], Meta(description='A payload filter, such as {"total": {"$gt": 100}}.')
]
Limit = Annotated[int, Meta(ge=1, le=MOST_ITEMS)]
BATCH = Meta(max_length=MOST_ITEMS)


class Given(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A misspelt option is an error: ignoring it could send early, or edit everything."""


class ApiMessage(msgspec.Struct):
    """A message. With the encoding `bytes`, its payload is base64."""

    id: Annotated[Any, Meta(description="An integer; in an attached table, the row's key.")]
    queue: str
    state: State
    kind: str | None
    payload: Any
    encoding: Literal["json", "text", "bytes"]
    headers: dict[str, Any]
    key: str | None
    group: str | None
    tenant: str | None
    parent: Annotated[int | None, Meta(description="The workflow that sent it as a child.")]
    waiting_for: Annotated[str | None, Meta(description="The step at which a workflow waits.")]
    priority: int
    reply_to: str | None
    moved_from: str | None
    died_in: Annotated[str | None, Meta(description="The queue that a dead letter belongs to.")]
    attempts: int
    max_attempts: int | None
    crashes: int
    assignee: str | None
    cancel_requested: bool
    sent_at: datetime | None
    due_at: datetime | None
    first_due_at: datetime | None
    first_attempt_at: datetime | None
    last_attempt_at: datetime | None
    expires_at: datetime | None
    finished_at: datetime | None
    last_error: str | None
    result: Any
    trail: list[TrailEntry]
    progress: model.Progress | None


def shown(call: ApiCall, message: model.Message[Any]) -> dict[str, Any]:
    """In the shape of Message. A JSON payload goes out as it was stored, so no digit changes."""
    fields, row = call.access.shown(message).to_dict(), row_of(message)
    is_decoded = row.payload is not None and row.value is not row.payload
    if is_decoded and row.encoding == "json":
        fields["payload"] = msgspec.Raw(message.body)
    return fields


def seconds(duration: float | str, what: str) -> float:
    given = parse_duration(duration, what) if isinstance(duration, str) else duration
    return to_seconds(given, what)


def optional_seconds(duration: float | str | None, what: str) -> float | None:
    return None if duration is None else seconds(duration, what)


def waiting_seconds(duration: float | str) -> float:
    if (wait := seconds(duration, "wait")) > LONGEST_WAIT:
        raise InvalidInput(f"wait is at most {LONGEST_WAIT} seconds. Ask again when it ends.")
    return wait
