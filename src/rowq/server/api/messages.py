"""Messages: sending, publishing, looking up, searching and editing them; a workflow's steps."""

import base64
import inspect
import re
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from rowq.client.find.selection import Selection
from rowq.client.queue import address_of
from rowq.client.sending import prepare_each
from rowq.model.draft import Draft, OnDuplicate, check_destination
from rowq.model.errors import InvalidInput, NotFound, WaitTimeout
from rowq.model.figures import EditResult
from rowq.model.flow import run_async
from rowq.model.limits import MAX_PAYLOAD_BYTES, brief
from rowq.model.payload import (
    Portable,
    build,
    is_portable_json,
    is_surely_too_large,
    read_json,
    too_large,
)
from rowq.model.workflows import Timeline
from rowq.server.api.operation import (
    BATCH,
    MOST_ITEMS,
    OPERATIONS,
    Answer,
    ApiCall,
    ApiMessage,
    Duration,
    Given,
    Limit,
    Moment,
    Operation,
    Where,
    in_seconds,
    route,
    shape,
    shown,
    waiting_seconds,
)
from rowq.store.messages.send import send_all
from rowq.text.where import read_id

_TRACEPARENT = re.compile("[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_LONGEST_TRACESTATE = 512


class Send(Given):
    """A payload and its options. With the encoding `bytes`, the payload is base64."""

    payload: msgspec.Raw
    encoding: Literal["json", "bytes"] = "json"
    kind: str | None = None
    key: str | None = None
    on_duplicate: OnDuplicate = "ignore"
    delay: Duration | None = None
    at: Moment | None = None
    priority: int = 0
    group: str | None = None
    headers: dict[str, Any] | None = None
    max_attempts: int | None = None
    ttl: Duration | None = None
    reply_to: str | None = None
    key_window: Duration | None = None
    tenant: str | None = None

    def draft(self, trace: dict[str, str]) -> Draft:
        options = in_seconds(msgspec.structs.asdict(self), "delay", "ttl", "key_window")
        options["payload"] = read_payload(self.payload, options.pop("encoding"))
        if trace and "traceparent" not in (self.headers or {}):
            options["headers"] = trace | (self.headers or {})
        return Draft(**options)


class NewSignal(Given):
    name: str
    value: Any = None


class ApiSent(msgspec.Struct):
    """`created` is false when the key was taken: `id` is then that message's."""

    id: int
    created: bool


_Published = shape("Published", queues=dict[str, ApiSent])
_Signalled = shape("Signalled", created=bool)


@route("POST", "/v1/queues/{queue}/messages", "send", checks_reach=True)
async def send(
    call: ApiCall, given: Send | Annotated[list[Send], BATCH]
) -> ApiSent | list[ApiSent]:
    """Send a message, or a list of them: all or none."""
    trace = _trace_of(call)
    if isinstance(given, Send):
        ticket = await call.queue.aio.send(call.access.check_draft(given.draft(trace)))
        return ApiSent(ticket.id, ticket.is_new)
    drafts = []
    for index, item in enumerate(given):
        try:
            drafts.append(call.access.check_draft(item.draft(trace)))
        except InvalidInput as error:
            raise type(error)(f"Item {index}: {error}") from None
    prepared = list(prepare_each(drafts, check_destination(call.queue)))
    sending = address_of(call.queue).database.transaction(lambda tx: send_all(tx, prepared))
    return [ApiSent(*one) for one in await run_async(sending)]


@route("POST", "/v1/topics/{topic}/messages", "send", _Published, checks_reach=True)
async def publish(call: ApiCall, given: Send) -> Answer:
    """Send a copy to every subscribed queue whose filter matches."""
    tickets = await call.topic.aio.publish(call.access.check_draft(given.draft(_trace_of(call))))
    sent = {queue: ApiSent(one.id, one.is_new) for queue, one in tickets.items()}
    return {"queues": call.access.by_queue(sent)}


def read_payload(raw: bytes | msgspec.Raw, encoding: str, what: str = "Payload") -> object:
    try:
        if encoding == "bytes":
            return base64.b64decode(msgspec.json.decode(raw, type=str), validate=True)
        text = bytes(raw).decode()
        if len(raw) <= MAX_PAYLOAD_BYTES and is_portable_json(text):
            return Portable(text)  # As it was written, so that a decimal keeps its digits.
        if not is_surely_too_large(text):
            return build(read_json, raw)  # The send then says what is wrong, if anything is.
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        expected = "base64 text" if encoding == "bytes" else "JSON within rowq's limits"
        raise InvalidInput(f"The {what.lower()} is not {expected}: {error}.") from None
    raise too_large(what)


def _trace_of(call: ApiCall) -> dict[str, str]:
    headers = call.request.headers
    if not _TRACEPARENT.fullmatch(parent := headers.get("traceparent", "")):
        return {}
    state = headers.get("tracestate", "")
    keeps_state = 0 < len(state) <= _LONGEST_TRACESTATE
    return {"traceparent": parent, **({"tracestate": state} if keeps_state else {})}


@route("GET", "/v1/messages/{id}", "read", ApiMessage, checks_reach=True)
async def get_message(call: ApiCall, wait: Duration = 0) -> Answer:
    """A message of any queue. With `wait`, it answers as soon as the message has finished."""
    ticket = call.broker.ticket(read_id(call["id"]))
    if timeout := waiting_seconds(wait):
        await call.access.check_message(ticket.id)
        with suppress(WaitTimeout):
            await call.while_connected(ticket.aio.watch(timeout=timeout))
    return shown(call, await call.access.message(ticket.id))


@route("GET", "/v1/queues/{queue}/messages/{id}", "read", ApiMessage, checks_reach=True)
async def get_queue_message(call: ApiCall) -> Answer:
    """A message of this queue, or a row of an attached table."""
    if (message := await call.queue.aio.get(read_id(call["id"]))) is None:
        raise NotFound(f"{brief(call['queue'])} has no message {brief(call['id'])}.")
    return shown(call, message)


@route("GET", "/v1/messages/{id}/steps", "read", checks_reach=True)
async def get_steps(
    call: ApiCall, children: Annotated[int, Meta(ge=0, le=MOST_ITEMS)] = 20, start: int = 0
) -> Timeline:
    """A workflow's steps in order, and signals that no step has taken. Each step lists up to
    `children` of its own: first those that have not succeeded."""
    return await call.access.timeline(read_id(call["id"]), children, start)


@route("POST", "/v1/messages/{id}/signals", "send", _Signalled, checks_reach=True)
async def signal(call: ApiCall, given: NewSignal) -> Answer:
    """Give a live workflow the value that its `wait_for` of this name waits for. `created` is
    false when it already had a signal of that name, which stands."""
    ticket = call.broker.ticket(read_id(call["id"]))
    await call.access.check_message(ticket.id)
    return {"created": await ticket.aio.signal(given.name, given.value)}


_States = Annotated[str, Meta(description="States separated by commas, or live, finished or all.")]
_Parent = Annotated[int, Meta(description="The workflow that sent them.")]
_ErrorText = Annotated[str, Meta(description="Text that the last error contains.")]


class _Criteria(Given, kw_only=True):
    """A null selects the messages that have none."""

    state: _States = "live"
    kind: str | UnsetType | None = UNSET
    key: str | UnsetType | None = UNSET
    group: str | UnsetType | None = UNSET
    tenant: str | UnsetType | None = UNSET
    parent: _Parent | UnsetType | None = UNSET
    assignee: str | UnsetType | None = UNSET
    error: _ErrorText | UnsetType | None = UNSET
    error_group: str | UnsetType | None = UNSET
    min_attempts: int | UnsetType = UNSET
    since: Moment | UnsetType = UNSET
    until: Moment | UnsetType = UNSET

    def selection(self, call: ApiCall, **more: Any) -> Selection:
        options = {name: getattr(self, name) for name in _Criteria.__struct_fields__} | more
        given = {name: value for name, value in options.items() if value is not UNSET}
        return call.queue.find(given.pop("state").split(","), **given)


class _Query(_Criteria, kw_only=True):
    where: Annotated[str, Meta(description="A payload filter, as JSON.")] = "{}"

    def found(self, call: ApiCall) -> Selection:
        try:
            where = msgspec.json.decode(self.where, type=dict[str, Any])
        except (msgspec.MsgspecError, ValueError, RecursionError):
            raise InvalidInput('where is a JSON object, such as {"total": 100}.') from None
        return self.selection(call, where=where)


class ApiSearch(_Query, kw_only=True):
    limit: Limit = 100
    after: Annotated[str, Meta(description="The `next` of the page before.")] | None = None


class Counting(_Query, kw_only=True):
    limit: Annotated[int, Meta(description="Stop counting here.")] | None = None


class Find(_Criteria, kw_only=True):
    """Which messages to edit. An empty object is every live message."""

    id: int | str | list[int | str] | UnsetType = UNSET
    where: Where = msgspec.field(default_factory=dict)


_Page = shape("Page", messages=list[ApiMessage], next=str | None)


@route("GET", "/v1/queues/{queue}/messages", "read", _Page, checks_reach=True)
async def search(call: ApiCall, given: ApiSearch) -> Answer:
    """A page of the messages that match. `next` is null on the last."""
    page = await given.found(call).aio.page(given.limit, given.after)
    return {"messages": [shown(call, one) for one in page.messages], "next": page.next}


@route("GET", "/v1/queues/{queue}/count", "read", shape("Count", count=int), checks_reach=True)
async def count(call: ApiCall, given: Counting) -> Answer:
    """How many messages match."""
    return {"count": await given.found(call).aio.count(given.limit)}


async def _edit(name: str, call: ApiCall, given: Any) -> EditResult:
    arguments = in_seconds(msgspec.structs.asdict(given), "spread", "delay")
    find: Find = arguments.pop("find")
    found = find.selection(call, id=find.id, where=find.where)
    return await call.access.edit(found, name, arguments)


_AUTHOR = [("by", str | None, None), ("comment", str | None, None)]
# Each is the method of Selection with that name, and these are its arguments.
_EDITS: dict[str, list[Any]] = {
    "requeue": [("limit", int | None, None), ("spread", Duration | None, None)],
    "reschedule": [("at", Moment | None, None), ("delay", Duration | None, None)],
    "prioritize": [("priority", int)],
    "patch": [("fields", dict[str, Any])],
    "move": [("queue", str)],
    "assign": [("name", str)],
    "cancel": [("force", bool, False)],
    **{name: [] for name in ("unassign", "hold", "resume", "delete")},
}


def _edit_route(name: str, arguments: list[Any]) -> Operation:
    fields = [("find", Find), *arguments, *_AUTHOR]
    takes = msgspec.defstruct(name.title(), fields, bases=(Given,))
    effect = (inspect.getdoc(getattr(Selection, name)) or "").partition("\n")[0]
    summary = f"{name.title()} the messages that match `find`. {effect}".strip()
    path, about = f"/v1/queues/{{queue}}/messages/{name}", (f"{name}_messages", summary)
    return Operation("POST", path, "admin", True, *about, takes, EditResult, partial(_edit, name))


OPERATIONS.extend(_edit_route(*edit) for edit in _EDITS.items())
