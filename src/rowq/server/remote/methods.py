"""Calls a public method for a client. The method checks its arguments, as for any caller."""

import inspect
from functools import partial
from typing import Any

from msgspec.structs import replace

from rowq.client.broker import Broker
from rowq.client.calls import steps
from rowq.client.find.search import Search
from rowq.client.find.selection import Page, Selection, search_of
from rowq.client.queue import address_of
from rowq.client.remote.protocol import METHODS, MethodCall, TimelineRequest
from rowq.client.remote.values import Builders, pack, pack_object, search_builder, unpack
from rowq.client.schedules import Schedules
from rowq.client.sending import Ticket
from rowq.model.flow import run_async
from rowq.model.limits import name_of
from rowq.model.message import Message, row_of
from rowq.model.people import check_stages
from rowq.model.settings import TEMPORARY_PREFIX, Settings
from rowq.server.access import Access
from rowq.server.problems import Forbidden
from rowq.server.remote.endpoint import RemoteOperation, misfit, with_rows
from rowq.server.service import BaseCall

# These reach every queue, so no limited token may call them.
_UNLIMITED = ("BrokerTenant.erase", "Broker.limits", "Limit.settings", "Limit.configure")
_NAMING_A_QUEUE = ("queue", "dead_letter")  # Arguments that say where messages will go.


async def call_method(name: str, call: BaseCall, given: MethodCall) -> Any:
    access = call.access
    owner, args, kwargs = _read(name, access, given)
    method_name = name.partition(".")[2]
    method = getattr(owner, method_name)
    try:
        named = inspect.signature(method).bind(*args, **kwargs).arguments | kwargs
    except TypeError as error:
        raise misfit(f"{name}: {error}") from None
    if named.get("conn") is not None:
        raise misfit("conn= cannot be sent")
    named.pop("conn", None)
    for argument in _NAMING_A_QUEUE:
        access.check_queue(name_of(named.get(argument)))  # type: ignore[arg-type]
    for stage in check_stages(named.get("stages")) or ():
        access.check_queue(stage)
    if name == "Queue.configure" and "limit" in named:  # That changes others' shares.
        access.admit(checks_reach=False)
    if isinstance(owner, Ticket):
        await access.check_message(owner.id)
    if name == "Broker.temporary_queue":
        access.check_queue(TEMPORARY_PREFIX)
    elif (
        isinstance(owner, Broker) and name not in _UNLIMITED
    ):  # Its lists and look-ups span every queue.
        return await _packed(access, await getattr(access, method_name)(*named.values()))
    if isinstance(owner, Selection) and METHODS[name].scope == "admin":
        queue, typed = search_of(owner).address.queue, (named.get("by"), named.get("comment"))
        author = await access.author(queue, method_name, *typed)
        kwargs |= {} if method_name == "delete" else {"by": author}
    flow = method if isinstance(owner, Search | Schedules) else steps(method)
    with access.suggesting_own_queues():
        result = await run_async(flow(*args, **kwargs))
    if name == "Topic.subscriptions":
        result = [one for one in result if access.token.reaches(one.queue)]
    return await _packed(access, result)


async def timeline(call: BaseCall, given: TimelineRequest) -> Any:
    found = await call.access.timeline(given.id, given.most_children, given.start)
    return await _packed(call.access, found)


def _read(name: str, access: Access, given: MethodCall) -> tuple[Any, list[Any], dict[str, Any]]:
    builders: Builders = {
        "Broker": lambda: access.broker,
        "Queue": access.queue,
        "Schedules": lambda: access.schedules,
        "Tenant": lambda queue, name: access.queue(queue).tenant(name),
        "BrokerTenant": access.broker.tenant,
        "Limit": access.broker.limit,
        "Topic": access.topic,
        "Ticket": access.broker.ticket,
        "Search": search_builder(lambda queue: address_of(access.queue(queue))),
        "Selection": Selection,
    }
    args, kwargs = unpack(given.args, builders), unpack(given.kwargs, builders)
    if not (isinstance(args, tuple) and args and isinstance(kwargs, dict)):
        raise misfit("it has no arguments")
    if name.partition(".")[0] not in [kind.__name__ for kind in type(args[0]).__mro__]:
        raise misfit(f"{name} is no method of a {type(args[0]).__name__}")
    return args[0], list(args[1:]), kwargs


async def _may_settle(access: Access, message: Message[Any]) -> bool:
    """A lease's token lets whoever has it settle. The inbox too gives out only people's."""
    if message.assignee is None or not access.token.allows("work"):
        return False
    try:
        await access.check_person(message.queue, message.assignee)
    except Forbidden:
        return False
    return True


async def _packed(access: Access, result: object) -> Any:
    messages = result.messages if isinstance(result, Page) else [result]
    cases = {(one.queue, one.assignee): one for one in messages if isinstance(one, Message)}
    own = {holder for holder, one in cases.items() if await _may_settle(access, one)}

    def other(value: object) -> list[Any]:
        if not isinstance(value, Message):
            return pack_object(value)
        row = access.hiding(replace(row_of(value)))
        if (value.queue, value.assignee) not in own:
            row.lease_token = None
        return ["Message", bytes(with_rows(row, [row]))]

    return pack(access.settings(result) if isinstance(result, Settings) else result, other)


OPERATIONS = {
    name: RemoteOperation(
        method.scope, MethodCall, partial(call_method, name), name not in _UNLIMITED
    )
    for name, method in METHODS.items()
} | {"timeline": RemoteOperation("read", TimelineRequest, timeline, checks_reach=True)}
