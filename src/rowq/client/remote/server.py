"""A server, as a broker sees it: the calls that it is asked to make."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import astuple

from rowq.client.application import Application
from rowq.client.backend import WorkerBackend
from rowq.client.calls import Address, DatabaseHandle, Remote, needs_database
from rowq.client.find.selection import search_of
from rowq.client.queue import Queue, address_of
from rowq.client.sending import Sent, Spool, prepare_many
from rowq.client.settler import Recall, recall
from rowq.model.claims import Claim, Claimed
from rowq.model.cron import Definition
from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput, missing_extra
from rowq.model.figures import ScheduleInfo
from rowq.model.flow import Flow
from rowq.model.message import Message
from rowq.model.row import Row
from rowq.model.settings import Settings

try:
    from rowq.client.remote import leases, values
    from rowq.client.remote.backend import HttpBackend
    from rowq.client.remote.protocol import (
        METHODS,
        MethodCall,
        SaveScheduleRequest,
        TimelineRequest,
    )
    from rowq.client.remote.requests import Link, Requests, decode
    from rowq.client.remote.values import pack, pack_object, search_builder, unpack
except ModuleNotFoundError as error:
    if error.name != "httpx":
        raise
    raise missing_extra("remote", "A broker on a server's URL") from None

T = TypeVar("T")


class RemoteServer(Remote):
    def __init__(
        self,
        url: str,
        token: str | None,
        pool_size: int,
        poll_interval: float | None,
        notify: bool,
        timeout: float,
    ) -> None:
        self.poll_interval, self._notify = poll_interval or 1.0, notify
        self._requests = Requests(Link(url, token, timeout), pool_size, timeout)

    def __str__(self) -> str:
        return str(self._requests.link)

    def close(self) -> None:
        self._requests.close()

    def backend(
        self, address_of: Callable[[str], Address], application: Application
    ) -> WorkerBackend:
        return HttpBackend(self, self._requests, address_of, application, listens=self._notify)

    def forward(
        self, flow: Callable[..., Flow[T]], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Flow[T]:
        name = flow.__qualname__
        if name not in METHODS and name not in _OWN_OPERATIONS:
            raise InvalidInput(needs_database(self, name))
        if inspect.signature(flow).bind(*args, **kwargs).arguments.get("conn") is not None:
            raise InvalidInput(needs_database(self, "conn="))
        if name in _OWN_OPERATIONS:
            return _OWN_OPERATIONS[name](self._requests, *args, **kwargs)
        return _call(self._requests, name, args, kwargs)


def _call(
    requests: Requests, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Flow[Any]:
    owner, is_brokers = args[0], name.startswith("Broker.")

    def pack_argument(value: object) -> list[Any]:
        return ["Broker"] if is_brokers and value is owner else pack_object(value)

    request = MethodCall(pack(args, pack_argument), pack(kwargs, pack_object))
    answer = yield from requests.ask(name, request, Any, METHODS[name].effect)
    builders = {
        "Message": _message,
        "Queue": lambda name: owner.queue(name),  # Only a broker answers with queues or topics.
        "Topic": lambda name: owner.topic(name),
        "Search": search_builder(lambda _: owner.address),
    }
    result = unpack(answer, builders)
    # The server has made the call, but this process's workers must hear of it too.
    match name:
        case "Queue.pause" | "Queue.purge" | "Queue.delete":
            recall(Recall(owner.name))
        case "Tenant.pause":
            recall(Recall(owner.queue, owner.name))
        case "Ticket.cancel":
            recall(Recall(None, ids=[owner.id]))
        case "Selection.cancel" if result.changed:
            recall(Recall(search_of(owner).address.queue))
    return result


def _message(encoded: bytes) -> Message[Any]:
    row = decode(encoded, Row)
    values.unpack_rows([row], decodes=True)
    return Message(row)


def _send(requests: Requests, address: Address, draft: Prepared, conn: None) -> Flow[Sent]:
    return requests.ask("send", draft, Sent, "once")


def _publish(requests: Requests, handle: DatabaseHandle, draft: Prepared, conn: None) -> Flow[Any]:
    return requests.ask("publish", draft, dict[str, Sent], "once")


def _save_schedule(
    requests: Requests, schedules: object, name: str, definition: Definition, conn: None = None
) -> Flow[ScheduleInfo]:
    cron, draft, overlap = definition
    request = SaveScheduleRequest(name, cron.expression, cron.tz, overlap, [*astuple(draft)])
    return requests.ask("save_schedule", request, ScheduleInfo, "repeatable")


def _timeline(
    requests: Requests, _: DatabaseHandle, id_: int, most: int | None, start: int = 0, *conn: None
) -> Flow[Any]:
    return unpack(
        (yield from requests.ask("timeline", TimelineRequest(id_, most, start), Any, "read")), {}
    )


def _send_many(
    requests: Requests,
    queue: Queue,
    items: Iterable[Any],
    conn: None = None,
    *,
    on_progress: Callable[[int], object] | None = None,
) -> Flow[int]:
    spool = Spool(prepare_many(items, address_of(queue)))
    try:
        answer = yield from requests.retrying(
            lambda _: requests.once("send_many", spool.contents()), "once"
        )
    finally:
        spool.close()
    new, written = decode(answer, tuple[int, int])
    if on_progress and written:
        on_progress(written)
    return int(new)


def _claim_now(requests: Requests, address: Address, request: Claim) -> Flow[Claimed]:
    return Claimed(Settings(), (yield from leases.receive(requests, address, request, 0)))


# Calls that do not travel as a method's name and arguments. Each is given that call's arguments.
_OWN_OPERATIONS: dict[str, Callable[..., Flow[Any]]] = {
    "send_prepared": _send,
    "publish_prepared": _publish,
    "Queue.send_many": _send_many,
    "Schedules.save": _save_schedule,
    "timeline_of": _timeline,
    "claim_now": _claim_now,
    "claim_within": leases.receive,
    "_settle_once": leases.settle,
    "_renew_once": leases.renew,
}
