"""What all routes are made of: the description of one, and the JSON shapes that several share.

A handler's signature describes its route. The parameters after `call` are the fields of the JSON
body, or for GET of the query. Both the endpoint and its OpenAPI entry are made from that.
"""

import inspect
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from urllib.parse import unquote

import msgspec
from msgspec import Meta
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
from rowq.server.service import Call, Service, read_body
from rowq.server.tokens import Scope
from rowq.text.times import parse_duration

Handler = Callable[..., Awaitable[Any]]
Answer = dict[str, Any]
H = TypeVar("H", bound=Handler)

_HEADERS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}
MOST_ITEMS = 1_000
LONGEST_WAIT = 300

Duration = Annotated[float | str, Meta(description="Seconds, or text such as 5m or 1h30m.")]
Moment = Annotated[datetime, Meta(tz=True, description="RFC 3339, with a time zone.")]
Where = Annotated[
    dict[str, Any], Meta(description='A payload filter, such as {"total": {"$gt": 100}}.')
]
Limit = Annotated[int, Meta(ge=1, le=MOST_ITEMS)]
BATCH = Meta(max_length=MOST_ITEMS)


class ApiCall(Call):
    @property
    def queue(self) -> Queue:
        return self.access.queue(self["queue"])

    @property
    def topic(self) -> Topic:
        return self.access.topic(self["topic"])

    def __getitem__(self, parameter: str) -> str:
        return unquote(self.request.path_params[parameter])


class Given(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A misspelt option is an error: ignoring it could send early, or edit everything."""


class Operation(NamedTuple):
    method: str
    path: str
    scope: Scope
    checks_reach: bool
    name: str
    summary: str
    takes: Any  # The type of the body or the query, if it has one.
    gives: Any  # None for 204.
    handler: Callable[[ApiCall, Any], Awaitable[Any]]

    async def answer(self, service: Service, request: Request) -> Response:
        call = ApiCall.of_bearer(service, request, self.scope, self.checks_reach)
        answer = await self.handler(call, self.takes and await self._read(request))
        return json_response(answer) if self.gives else Response(status_code=204)

    async def _read(self, request: Request) -> Any:
        is_query, query = self.method == "GET", request.query_params
        body = b"" if is_query else await read_body(request)
        try:
            if is_query and len(query) < len(query.multi_items()):
                raise msgspec.ValidationError("a parameter is repeated")
            if is_query:
                return msgspec.convert(dict(query), self.takes, strict=False)
            # Whatever its Content-Type, so that `curl -d` works. No cookie opens the API.
            decode = partial(msgspec.json.decode, type=self.takes)
            return build(decode, body.removeprefix(b"\xef\xbb\xbf") or b"{}")
        except msgspec.ValidationError as error:
            reason = f"The {'query' if is_query else 'body'} does not fit this route: {error}."
        except (msgspec.DecodeError, ValueError) as error:
            reason = f"The body is not JSON in UTF-8: {error}."
        except RecursionError:
            reason = "The body is nested too deeply."
        raise InvalidInput(fit_text(reason, 300))


OPERATIONS: list[Operation] = []


def route(
    method: str, path: str, scope: Scope, gives: Any = None, *, checks_reach: bool = False
) -> Callable[[H], H]:
    """Adds a handler to OPERATIONS. Its docstring is the summary.

    A handler whose one parameter is `given` gets the whole body. One that returns a dict says in
    `gives` what that is like. Clients that are generated from /openapi.json have those names.

    `checks_reach` opens it to tokens that are limited to some queues and topics. It promises that
    the handler gets every queue, topic, message, lease and list through `call.access`, as
    `call.queue` and `call.topic` do.
    """

    def register(handler: H) -> H:
        signature, name = inspect.signature(handler), handler.__name__
        _, *parameters = signature.parameters.values()
        perform: Handler = handler
        if "given" in signature.parameters:
            takes = parameters[0].annotation
        else:
            title = name.title().replace("_", "") + ("Query" if method == "GET" else "")
            takes = _fields_of(title, parameters) if parameters else None
            perform = partial(_with_fields, handler)
        about = (name, inspect.getdoc(handler) or "", takes, gives or signature.return_annotation)
        OPERATIONS.append(Operation(method, path, scope, checks_reach, *about, perform))
        return handler

    return register


def shape(name: str, **fields: Any) -> type:
    """For `gives`: the type of each key of an answer."""
    return msgspec.defstruct(name, list(fields.items()))


def _fields_of(name: str, parameters: list[inspect.Parameter]) -> type:
    fields = [
        (one.name, one.annotation, msgspec.NODEFAULT if one.default is one.empty else one.default)
        for one in parameters
    ]
    return msgspec.defstruct(name, fields, bases=(Given,))


def _with_fields(handler: Handler, call: ApiCall, given: Given | None) -> Awaitable[Any]:
    return handler(call, **(msgspec.structs.asdict(given) if given else {}))


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, _HEADERS, "application/json")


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


def shown(call: ApiCall, message: model.Message[Any]) -> Answer:
    """In the shape of Message. A JSON payload goes out as it was stored, so no digit changes."""
    fields, row = call.access.shown(message).to_dict(), row_of(message)
    is_decoded = row.payload is not None and row.value is not row.payload
    if is_decoded and row.encoding == "json":
        fields["payload"] = msgspec.Raw(message.body)
    return fields


def seconds(duration: float | str, what: str) -> float:
    given = parse_duration(duration, what) if isinstance(duration, str) else duration
    return to_seconds(given, what)


def in_seconds(fields: dict[str, Any], *durations: str) -> dict[str, Any]:
    """With those of the named fields that were given as seconds."""
    given = [name for name in durations if fields.get(name) is not None]
    return fields | {name: seconds(fields[name], name) for name in given}


def waiting_seconds(duration: float | str) -> float:
    if (wait := seconds(duration, "wait")) > LONGEST_WAIT:
        raise InvalidInput(f"wait is at most {LONGEST_WAIT} seconds. Ask again when it ends.")
    return wait
