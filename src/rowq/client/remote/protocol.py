"""What a remote broker and a server say to each other.

Each operation is a POST to PATH plus its name, with MessagePack both ways and errors as in the REST
API. PATH holds the protocol's version, so a server of another version has no route for a request,
and cannot misread it. A release that changes any request or answer raises that version.

The requests that are not declared here are plain tuples, which the server's handlers name.
"""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from rowq.client.backend import Statuses
from rowq.model.claims import Claim, Claimed, LeaseToken, Micros
from rowq.model.outcome import LeaseId, Outcome

VERSION = 2
PATH = f"/v1/remote/{VERSION}/"
MEDIA_TYPE = "application/vnd.msgpack"
# On every answer of these routes, so that "no such message" is not taken for "no such route".
OPERATION_HEADER = "rowq-operation"
MAX_BODY_BYTES = 16 * 1024 * 1024
MOST_QUEUES = 1_000  # That one request may name.
LONGEST_WAIT = 20  # Seconds that one request waits for work: less than proxies usually allow.

Exchanged = tuple[Statuses, Claimed | None]
# What may be done when a request gets no answer. A `once` request is never sent again.
Effect = Literal["read", "repeatable", "once"]
_Tokens = Annotated[list[LeaseToken], Meta(max_length=1_000)]
QueueNames = Annotated[list[str], Meta(max_length=MOST_QUEUES)]


class RemoteRequest(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class ExchangeRequest(RemoteRequest):
    outcomes: dict[str, list[Outcome]] = {}
    claim: Claim | None = None
    is_repeat: bool = False  # An earlier request with these outcomes got no answer.
    abandoned: dict[str, _Tokens] = {}  # By queue, the tokens of claims that got no answer.


class ReceiveRequest(RemoteRequest):
    claim: Claim
    wait: Annotated[float, Meta(ge=0, le=LONGEST_WAIT)] = 0
    abandoned: _Tokens = []


class RenewRequest(RemoteRequest):
    """With neither a duration nor progress, it only asks how the leases stand."""

    leases: dict[str, list[LeaseId]]
    duration: Micros | None = None
    progress: str | None = None


class MethodCall(RemoteRequest):
    """A public method's arguments, its object first, as values.py packs them."""

    args: Any
    kwargs: Any


class Method(NamedTuple):
    scope: Literal["send", "work", "read", "admin"]
    effect: Effect


def _each(owner: str, names: str, method: Method) -> dict[str, Method]:
    return {f"{owner}.{name}": method for name in names.split()}


_READ, _SET, _EDIT = Method("read", "read"), Method("admin", "repeatable"), Method("admin", "once")

# The methods that a server calls for a client, by their qualified names.
METHODS = {
    **_each("Broker", "queues topics get workers limits", _READ),
    "Broker.temporary_queue": Method("work", "repeatable"),  # A spare one deletes itself.
    **_each("Queue", "get stats settings tenants", _READ),
    **_each("Queue", "configure pause resume", _SET),
    **_each("Queue", "purge delete", _EDIT),
    **_each("Selection", "page count count_by", _READ),
    **_each("Selection", "requeue reschedule prioritize patch hold resume cancel", _EDIT),
    **_each("Selection", "delete move assign unassign", _EDIT),
    "Schedules.listing": _READ,
    "Schedules.set_paused": _SET,
    **_each("Schedules", "run_now delete", _EDIT),
    "Search.so_far": _READ,
    "BrokerTenant.erase": _SET,
    "Limit.settings": _READ,
    "Limit.configure": _SET,
    "Tenant.stats": _READ,
    **_each("Tenant", "configure resume", _SET),
    "Tenant.pause": Method("work", "repeatable"),  # A handler calls it to honour Retry-After.
    "Ticket.get": _READ,
    "Ticket.signal": Method("send", "once"),
    "Ticket.cancel": _EDIT,
    "Topic.subscriptions": _READ,
    "Topic.subscribe": _SET,
    "Topic.unsubscribe": _EDIT,
}
