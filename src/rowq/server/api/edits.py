"""Searching a queue, and editing what is found."""

import inspect
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from rowq.client.find.selection import AsyncSelection, Selection
from rowq.model.errors import InvalidInput
from rowq.model.figures import EditResult
from rowq.server.api import operation
from rowq.server.api.operation import (
    ApiCall,
    Duration,
    Given,
    Limit,
    Moment,
    Operation,
    Routes,
    Where,
)

routes = Routes()

_States = Annotated[str, Meta(description="States separated by commas, or live, finished or all.")]


class _Criteria(Given, kw_only=True):
    """A null selects the messages that have none."""

    state: _States = "live"
    kind: str | UnsetType | None = UNSET
    key: str | UnsetType | None = UNSET
    group: str | UnsetType | None = UNSET
    tenant: str | UnsetType | None = UNSET
    parent: Annotated[int, Meta(description="The workflow that sent them.")] | UnsetType | None = (
        UNSET
    )
    assignee: str | UnsetType | None = UNSET
    error: (
        Annotated[str, Meta(description="Text that the last error contains.")] | UnsetType | None
    ) = UNSET
    error_group: str | UnsetType | None = UNSET
    min_attempts: int | UnsetType = UNSET
    since: Moment | UnsetType = UNSET
    until: Moment | UnsetType = UNSET

    def selection(self, call: ApiCall, **more: Any) -> AsyncSelection:
        options = {name: getattr(self, name) for name in _Criteria.__struct_fields__} | more
        given = {name: value for name, value in options.items() if value is not UNSET}
        return call.queue.aio.find(given.pop("state").split(","), **given)


class _Query(_Criteria, kw_only=True):
    where: Annotated[str, Meta(description="A payload filter, as JSON.")] = "{}"

    def found(self, call: ApiCall) -> AsyncSelection:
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


class ApiPage(msgspec.Struct):
    messages: list[operation.ApiMessage]
    next: str | None


class ApiCount(msgspec.Struct):
    count: int


@routes.add("GET", "/v1/queues/{queue}/messages", "read", gives=ApiPage, checks_reach=True)
async def search(call: ApiCall, given: ApiSearch) -> dict[str, Any]:
    """A page of the messages that match. `next` is null on the last."""
    page = await given.found(call).page(given.limit, given.after)
    return {"messages": [operation.shown(call, one) for one in page.messages], "next": page.next}


@routes.add("GET", "/v1/queues/{queue}/count", "read", checks_reach=True)
async def count(call: ApiCall, given: Counting) -> ApiCount:
    """How many messages match."""
    return ApiCount(await given.found(call).count(given.limit))


async def _edit(name: str, call: ApiCall, given: Any) -> EditResult:
    arguments = msgspec.structs.asdict(given)
    find: Find = arguments.pop("find")
    for duration in arguments.keys() & {"spread", "delay"}:
        arguments[duration] = operation.optional_seconds(arguments[duration], duration)
    call.access.check_queue(arguments.get("queue"))
    by, comment = arguments.pop("by"), arguments.pop("comment")
    author = await call.access.author(call.queue.name, name, by, comment)
    arguments |= {} if name == "delete" else {"by": author}
    found = find.selection(call, id=find.id, where=find.where)
    result: EditResult = await getattr(found, name)(**arguments)
    return result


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


def _operation(name: str, arguments: list[Any]) -> Operation:
    fields = [("find", Find), *arguments, *_AUTHOR]
    shape = msgspec.defstruct(name.title(), fields, bases=(Given,))
    effect = (inspect.getdoc(getattr(Selection, name)) or "").partition("\n")[0]
    summary = f"{name.title()} the messages that match `find`. {effect}".strip()
    path, handler = f"/v1/queues/{{queue}}/messages/{name}", partial(_edit, name)
    return Operation(
        "POST",
        path,
        "admin",
        f"{name}_messages",
        summary,
        shape,
        EditResult,
        handler,
        checks_reach=True,
    )


routes.extend(_operation(*edit) for edit in _EDITS.items())
