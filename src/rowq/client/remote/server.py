"""A server, as a broker sees it: the calls that it is asked to make.

The client chooses each claim's token. So when a claim's answer is lost, it can name that token in
its next request, and the server gives those messages back with no attempt spent. Each try has a new
token: a try that arrives late can then give back nothing that a later one has delivered.
"""

import inspect
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from rowq.client.application import Application
from rowq.client.backend import Statuses, WorkerBackend
from rowq.client.calls import Address, DatabaseHandle, needs_database
from rowq.client.find.selection import search_of
from rowq.client.queue import Queue, address_of
from rowq.client.remote import values
from rowq.client.remote.backend import HttpBackend, check_claimable, in_parts
from rowq.client.remote.link import Link, NotSent, encode
from rowq.client.remote.protocol import (
    LONGEST_WAIT,
    METHODS,
    Exchanged,
    ExchangeRequest,
    MethodCall,
    ReceiveRequest,
    RenewRequest,
)
from rowq.client.sending import Sent, Spool, prepare_many
from rowq.client.settler import Recall, recall
from rowq.model.claims import Claim, new_token
from rowq.model.cron import Definition
from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.figures import ScheduleInfo
from rowq.model.flow import Flow
from rowq.model.outcome import LeaseId, LeaseStatus, Outcome
from rowq.model.row import Row

T = TypeVar("T")


class RemoteServer(Link):
    def backend(self, address_of: Callable[[str], Address], app: Application) -> WorkerBackend:
        return HttpBackend(self, address_of, app)

    def forward(
        self, flow: Callable[..., Flow[T]], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Flow[T]:
        name = flow.__qualname__
        if name not in METHODS and name not in _OWN_OPERATIONS:
            raise InvalidInput(needs_database(self, name))
        if inspect.signature(flow).bind(*args, **kwargs).arguments.get("conn") is not None:
            raise InvalidInput(needs_database(self, "conn="))
        if name in _OWN_OPERATIONS:
            return _OWN_OPERATIONS[name](self, *args, **kwargs)
        return _call(self, name, args, kwargs)


def _call(link: Link, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Flow[Any]:
    owner, is_brokers = args[0], name.startswith("Broker.")

    def pack_argument(value: object) -> list[Any]:
        return ["Broker"] if is_brokers and value is owner else values.pack_object(value)

    request = MethodCall(values.pack(args, pack_argument), values.pack(kwargs, values.pack_object))
    answer = yield from link.ask(name, request, Any, METHODS[name].effect)
    builders = {
        "Message": values.unpack_message,
        "Queue": lambda name: owner.queue(name),  # Only a broker answers with queues or topics.
        "Topic": lambda name: owner.topic(name),
        "Search": values.search_builder(lambda _: owner.address),
    }
    result = values.unpack(answer, builders)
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


def _send(link: Link, address: Address, draft: Prepared, conn: None) -> Flow[Sent]:
    return link.ask("send", draft, Sent, "once")


def _publish(link: Link, handle: DatabaseHandle, draft: Prepared, conn: None) -> Flow[Any]:
    return link.ask("publish", draft, dict[str, Sent], "once")


def _save_schedule(
    link: Link, schedules: object, name: str, definition: Definition, conn: None = None
) -> Flow[ScheduleInfo]:
    cron, draft, overlap = definition
    request = (name, cron.expression, cron.tz, overlap, draft)
    return link.ask("save_schedule", request, ScheduleInfo, "repeatable")


def _timeline(
    link: Link, _: DatabaseHandle, id_: int, most: int | None, start: int = 0, *conn: None
) -> Flow[Any]:
    return values.unpack((yield from link.ask("timeline", (id_, most, start), Any, "read")), {})


def _send_many(
    link: Link,
    queue: Queue,
    items: Iterable[Any],
    conn: None = None,
    *,
    on_progress: Callable[[int], object] | None = None,
) -> Flow[int]:
    with closing(Spool(prepare_many(items, address_of(queue)))) as spool:
        new, written = yield from link.retrying(
            lambda _: link.once("send_many", spool.contents()), tuple[int, int], "once"
        )
    if on_progress and written:
        on_progress(written)
    return int(new)


def _claim_within(link: Link, address: Address, claim: Claim, seconds: float) -> Flow[list[Row]]:
    check_claimable(address)
    deadline = time.monotonic() + seconds
    rows = yield from _claim_once(link, claim, 0)  # On a pooled connection, even under aio.
    while not rows and (left := deadline - time.monotonic()) > 0:
        rows = yield from _claim_once(link, claim, min(left, LONGEST_WAIT))
    values.unpack_rows(rows, decodes=True)
    return rows


def _claim_once(link: Link, claim: Claim, wait: float) -> Flow[list[Row]]:
    tokens: list[int] = []

    def abandon() -> None:
        with suppress(RowqError):  # Then their leases run out.
            body = encode(ExchangeRequest(abandoned={claim.queue: tokens}))
            link.post("exchange", body, link.timeout)

    def attempt(_: bool) -> Flow[bytes]:
        body = encode(ReceiveRequest(replace(claim, token=(token := new_token())), wait, tokens))
        tokens.append(token)
        try:
            return (yield from link.once("receive", body, wait=wait, undo=abandon))
        except NotSent:
            tokens.pop()
            raise

    return link.retrying(attempt, list[Row], "repeatable")


def _settle(
    link: Link, address: Address, outcomes: Sequence[Outcome], conn: None
) -> Flow[dict[LeaseId, LeaseStatus]]:
    failed: dict[LeaseId, LeaseStatus] = {}
    for part in in_parts({address.queue: outcomes}):

        def attempt(is_repeat: bool, part: Any = part) -> Flow[bytes]:
            return link.once("exchange", encode(ExchangeRequest(part, is_repeat=is_repeat)))

        statuses, _ = yield from link.retrying(attempt, Exchanged, "repeatable")
        failed |= statuses.get(address.queue, {})
    return failed


def _renew(
    link: Link, address: Address, lease: LeaseId, duration: int | None, progress: str | None
) -> Flow[LeaseStatus | None]:
    request = RenewRequest({address.queue: [lease]}, duration, progress)
    statuses: Statuses = yield from link.ask("renew", request, Statuses, "repeatable")
    return statuses.get(address.queue, {}).get(lease)


# Calls that do not travel as a method's name and arguments. Each is given that call's arguments.
_OWN_OPERATIONS: dict[str, Callable[..., Flow[Any]]] = {
    "send_prepared": _send,
    "publish_prepared": _publish,
    "Queue.send_many": _send_many,
    "Schedules.save": _save_schedule,
    "timeline_of": _timeline,
    "claim_within": _claim_within,
    "_settle_once": _settle,
    "_renew_once": _renew,
}
