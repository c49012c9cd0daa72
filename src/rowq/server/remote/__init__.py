"""The routes for remote brokers and workers. client/remote/protocol.py says what they carry.

Most call a public method for the client, which checks its arguments as for any caller. The others
are in operations.py.
"""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rowq.client.calls import steps
from rowq.client.find.search import Search
from rowq.client.find.selection import Page, Selection
from rowq.client.queue import address_of
from rowq.client.remote import values
from rowq.client.remote.protocol import (
    MAX_BODY_BYTES,
    MEDIA_TYPE,
    METHODS,
    OPERATION_HEADER,
    PATH,
    MethodCall,
)
from rowq.client.schedules import Schedules
from rowq.client.sending import Ticket
from rowq.model.errors import InvalidInput
from rowq.model.flow import run_async
from rowq.model.limits import name_of
from rowq.model.message import Message, row_of
from rowq.model.settings import TEMPORARY_PREFIX, Settings
from rowq.server.access import Access
from rowq.server.problems import Forbidden, problem_response
from rowq.server.remote.checks import decode, misfit
from rowq.server.remote.operations import BY_SCOPE
from rowq.server.service import Call, Service, read_body
from rowq.server.tokens import Scope

# These reach every queue, so no limited token may call them.
_UNLIMITED = ("BrokerTenant.erase", "Broker.limits", "Limit.settings", "Limit.configure")


class RemoteOperation(NamedTuple):
    scope: Scope
    takes: Any  # The body's type. With None, the handler reads the body itself.
    handler: Callable[..., Awaitable[Any]]
    checks_reach: bool = False  # As for a route of the REST API.


def routes(service: Service) -> list[Route]:
    return [
        Route(PATH + name, partial(_answer, service, name, operation), methods=["POST"])
        for name, operation in OPERATIONS.items()
    ]


async def _answer(
    service: Service, name: str, operation: RemoteOperation, request: Request
) -> Response:
    try:
        call, given = Call.of_bearer(service, request, operation.scope, operation.checks_reach), []
        if operation.takes is not None:
            given.append(decode(await read_body(request, MAX_BODY_BYTES), operation.takes))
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


async def _call_method(name: str, call: Call, given: MethodCall) -> Any:
    access, method_name = call.access, name.partition(".")[2]
    owner, args, kwargs = _read(name, access, given)
    method = getattr(owner, method_name)
    try:
        named = inspect.signature(method).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise misfit(f"{name}: {error}") from None
    if named.pop("conn", None) is not None:
        raise misfit("conn= cannot be sent")
    access.check_queue(name_of(named.get("queue")))
    if isinstance(owner, Ticket):
        await access.check_message(owner.id)
    match name:
        case "Broker.queues" | "Broker.topics" | "Broker.workers" | "Broker.get":
            return await _packed(access, await getattr(access, method_name)(*named.values()))
        case "Topic.subscriptions":
            return await _packed(access, await access.subscriptions(owner))
        case "Queue.configure":
            return await _packed(access, await access.configure(owner, kwargs))
        case _ if isinstance(owner, Selection) and METHODS[name].scope == "admin":
            return await _packed(access, await access.edit(owner, method_name, named))
        case "Queue.purge" | "Queue.delete":
            await access.check_verified(owner.name)
        case "Ticket.cancel":
            await access.check_verified((await access.message(owner.id)).queue)
        case "Broker.temporary_queue":
            access.check_queue(TEMPORARY_PREFIX)
    flow = method if isinstance(owner, Search | Schedules) else steps(method)
    with access.suggesting_own_queues():
        return await _packed(access, await run_async(flow(*args, **kwargs)))


def _read(name: str, access: Access, given: MethodCall) -> tuple[Any, list[Any], dict[str, Any]]:
    builders: values.Builders = {
        "Broker": lambda: access.broker,
        "Queue": access.queue,
        "Schedules": lambda: access.schedules,
        "Tenant": lambda queue, name: access.queue(queue).tenant(name),
        "BrokerTenant": access.broker.tenant,
        "Limit": access.broker.limit,
        "Topic": access.topic,
        "Ticket": access.broker.ticket,
        "Search": values.search_builder(lambda queue: address_of(access.queue(queue))),
        "Selection": Selection,
    }
    args, kwargs = values.unpack(given.args, builders), values.unpack(given.kwargs, builders)
    if not (isinstance(args, tuple) and args and isinstance(kwargs, dict)):
        raise misfit("it has no arguments")
    if name.partition(".")[0] not in [kind.__name__ for kind in type(args[0]).__mro__]:
        raise misfit(f"{name} is no method of a {type(args[0]).__name__}")
    return args[0], list(args[1:]), kwargs


async def _packed(access: Access, result: object) -> Any:
    # A lease's token lets whoever has it settle. As in the inbox, only a person gets their own.
    messages, own = result.messages if isinstance(result, Page) else [result], set()
    for queue, name in {(one.queue, one.assignee) for one in messages if isinstance(one, Message)}:
        with suppress(Forbidden):
            if name is not None and access.token.allows("work"):
                await access.check_person(queue, name)
                own.add((queue, name))

    def other(value: object) -> list[Any]:
        if not isinstance(value, Message):
            return values.pack_object(value)
        row = access.hiding(replace(row_of(value)))
        if (value.queue, value.assignee) not in own:
            row.lease_token = None
        return ["Message", bytes(values.encode_with_rows(row, [row]))]

    return values.pack(access.settings(result) if isinstance(result, Settings) else result, other)


OPERATIONS = {
    name: RemoteOperation(scope, MethodCall, partial(_call_method, name), name not in _UNLIMITED)
    for name, (scope, _) in METHODS.items()
} | {
    one.__name__: RemoteOperation(scope, one.__annotations__.get("given"), one, checks_reach=True)
    for scope, handlers in BY_SCOPE.items()
    for one in handlers
}
