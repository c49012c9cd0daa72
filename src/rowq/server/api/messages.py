"""Sending, publishing and looking up messages, with a workflow's steps and signals to it."""

import base64
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from rowq.client.forms import read_id
from rowq.client.sending import prepare_each
from rowq.model.draft import Draft, OnDuplicate, check_destination
from rowq.model.errors import InvalidInput, NotFound, WaitTimeout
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
from rowq.model.timeline import Timeline
from rowq.server.api import operation
from rowq.server.api.operation import ApiCall, Duration, Given, Moment, Routes, optional_seconds
from rowq.server.database.on_behalf import send_each

routes = Routes()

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
        options = msgspec.structs.asdict(self)
        options["payload"] = read_payload(self.payload, options.pop("encoding"))
        for name in ("delay", "ttl", "key_window"):
            options[name] = optional_seconds(options[name], name)
        if trace and "traceparent" not in (self.headers or {}):
            options["headers"] = trace | (self.headers or {})
        return Draft(**options)


class ApiSent(msgspec.Struct):
    """`created` is false when the key was taken: `id` is then that message's."""

    id: int
    created: bool


class Published(msgspec.Struct):
    queues: dict[str, ApiSent]


class ApiWait(Given):
    wait: Duration = 0


@routes.add("POST", "/v1/queues/{queue}/messages", "send", checks_reach=True)
async def send(
    call: ApiCall, given: Send | Annotated[list[Send], operation.BATCH]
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
    return [ApiSent(*one) for one in await run_async(send_each(call.queue, prepared))]


@routes.add("POST", "/v1/topics/{topic}/messages", "send", checks_reach=True)
async def publish(call: ApiCall, given: Send) -> Published:
    """Send a copy to every subscribed queue whose filter matches."""
    tickets = await call.topic.aio.publish(call.access.check_draft(given.draft(_trace_of(call))))
    tickets = call.access.by_queue(tickets)
    return Published({queue: ApiSent(one.id, one.is_new) for queue, one in tickets.items()})


@routes.add("GET", "/v1/messages/{id}", "read", gives=operation.ApiMessage, checks_reach=True)
async def get_message(call: ApiCall, given: ApiWait) -> dict[str, Any]:
    """A message of any queue. With `wait`, it answers as soon as the message has finished."""
    ticket = call.broker.ticket(read_id(call["id"]))
    if wait := operation.waiting_seconds(given.wait):
        await call.access.check_message(ticket.id)
        with suppress(WaitTimeout):
            await call.service.while_connected(call.request, ticket.aio.watch(timeout=wait))
    return operation.shown(call, await call.access.message(ticket.id))


@routes.add(
    "GET", "/v1/queues/{queue}/messages/{id}", "read", gives=operation.ApiMessage, checks_reach=True
)
async def get_queue_message(call: ApiCall) -> dict[str, Any]:
    """A message of this queue, or a row of an attached table."""
    if (message := await call.queue.aio.get(read_id(call["id"], call.queue))) is None:
        raise NotFound(f"{brief(call['queue'])} has no message {brief(call['id'])}.")
    return operation.shown(call, message)


def read_payload(raw: msgspec.Raw, encoding: str) -> object:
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
        raise InvalidInput(f"The payload is not {expected}: {error}.") from None
    raise too_large("Payload")


def _trace_of(call: ApiCall) -> dict[str, str]:
    headers = call.request.headers
    if not _TRACEPARENT.fullmatch(parent := headers.get("traceparent", "")):
        return {}
    state = headers.get("tracestate", "")
    keeps_state = 0 < len(state) <= _LONGEST_TRACESTATE
    return {"traceparent": parent, **({"tracestate": state} if keeps_state else {})}


_ChildLimit = Annotated[
    int,
    Meta(
        ge=0,
        le=operation.MOST_ITEMS,
        description="How many children each step lists: first those that have not succeeded.",
    ),
]


class StepsQuery(Given):
    children: _ChildLimit = 20
    start: int = 0


class NewSignal(Given):
    name: str
    value: Any = None


class Signalled(msgspec.Struct):
    """`created` is false when the workflow already had a signal of that name, which stands."""

    created: bool


@routes.add("GET", "/v1/messages/{id}/steps", "read", checks_reach=True)
async def get_steps(call: ApiCall, given: StepsQuery) -> Timeline:
    """A workflow's steps in order, with their children, and signals that no step has taken."""
    return await call.access.timeline(read_id(call["id"]), given.children, given.start)


@routes.add("POST", "/v1/messages/{id}/signals", "send", checks_reach=True)
async def signal(call: ApiCall, given: NewSignal) -> Signalled:
    """Give a live workflow the value that its `wait_for` of this name waits for."""
    ticket = call.broker.ticket(read_id(call["id"]))
    await call.access.check_message(ticket.id)
    return Signalled(await ticket.aio.signal(given.name, given.value))
