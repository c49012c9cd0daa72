"""Receiving, with long polls, and what the holder of a receipt can then do."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType

from rowq.client.delivery import Delivery, Lease, settler_of
from rowq.client.find.search import claim_filter
from rowq.client.settler import Settler, settle_each
from rowq.model.errors import InvalidInput, LeaseLost
from rowq.model.flow import run_async
from rowq.model.outcome import Outcome, describe
from rowq.model.payload import encode_result
from rowq.model.time import to_micros, to_seconds
from rowq.server.api.operation import (
    BATCH,
    OPERATIONS,
    Answer,
    ApiCall,
    ApiMessage,
    Duration,
    Given,
    Limit,
    Operation,
    Where,
    route,
    seconds,
    shown,
    waiting_seconds,
)
from rowq.server.shared_transactions import give_back


class Ack(Given):
    """Finish a message."""

    result: Any = None

    def outcome(self, settler: Settler) -> Outcome:
        return settler.outcome("ack", result=encode_result(self.result))


class ApiRetry(Given):
    """Spend the attempt. With no delay the message backs off; after its last attempt it is dead."""

    error: str | None = None
    delay: Duration | None = None

    def outcome(self, settler: Settler) -> Outcome:
        delay = None if self.delay is None else _micros(self.delay, "delay")
        return settler.outcome("retry", delay=delay, **describe(self.error))


class Release(Given):
    """Give a message back without spending the attempt."""

    delay: Duration = 0

    def outcome(self, settler: Settler) -> Outcome:
        return settler.outcome("release", delay=_micros(self.delay, "delay"))


class ApiFail(Given):
    """Make a message dead now, whatever attempts it has left."""

    error: str | None = None

    def outcome(self, settler: Settler) -> Outcome:
        return settler.outcome("fail", **describe(self.error))


class Renew(Given):
    """Hold a message until `lease` from now."""

    lease: Duration = 30

    def __post_init__(self) -> None:
        self.lease = seconds(self.lease, "lease")

    async def apply(self, lease: Lease) -> bool:
        return await lease.aio.renew(float(self.lease))


class ApiReport(Given):
    """Tell watchers how far a message is. This does not renew its lease."""

    fraction: Annotated[float, msgspec.Meta(ge=0, le=1)]
    note: str | None = None

    async def apply(self, lease: Lease) -> bool:
        return await lease.aio.progress(self.fraction, self.note)


class Renewed(msgspec.Struct):
    cancel_requested: bool


class Held(msgspec.Struct):
    """`held` is false where the lease was lost. Nothing was changed for that message."""

    held: bool
    cancel_requested: bool = False


async def _settle_one(call: ApiCall, given: Ack | ApiRetry | Release | ApiFail) -> None:
    [settler] = map(settler_of, await call.access.leases([call["receipt"]]))
    await call.service.shared.settle(settler, given.outcome(settler))


async def _settle_list(call: ApiCall, given: list[Any]) -> list[Held]:
    settlers = list(map(settler_of, await _leases(call, given)))
    outcomes = [item.outcome(settler) for item, settler in zip(given, settlers, strict=True)]
    return [Held(held) for held in await run_async(settle_each(settlers, outcomes, None))]


async def _keep_one(call: ApiCall, given: Renew | ApiReport) -> Renewed:
    [lease] = await call.access.leases([call["receipt"]])
    return Renewed(await given.apply(lease))


async def _keep_list(call: ApiCall, given: list[Any]) -> list[Held]:
    answers = []
    for item, lease in zip(given, await _leases(call, given), strict=True):
        try:
            answers.append(Held(True, await item.apply(lease)))
        except LeaseLost:
            answers.append(Held(False))
    return answers


async def _leases(call: ApiCall, items: list[Any]) -> list[Lease]:
    receipts = [item.receipt for item in items]
    if len(set(receipts)) < len(receipts):
        raise InvalidInput("A receipt is in the list twice.")
    return await call.access.leases(receipts)


def _micros(duration: float | str, what: str) -> int:
    return to_micros(seconds(duration, what), what)


def _with_receipt(shape: type, name: str, **tagging: Any) -> Any:
    """The shape as an item of a list, which names its own message."""
    fields = [("receipt", str)]
    return msgspec.defstruct(shape.__name__ + name, fields, bases=(shape,), kw_only=True, **tagging)


_SETTLINGS = {"ack": Ack, "retry": ApiRetry, "release": Release, "fail": ApiFail}
_Settling: Any = reduce(
    or_,
    (_with_receipt(one, "Action", tag=tag, tag_field="action") for tag, one in _SETTLINGS.items()),
)


class Leased(ApiMessage):
    """A message, and the receipt that settles it. `due_at` is when its lease ends."""

    receipt: str


class Received(msgspec.Struct):
    """`settled` answers for each item of `settle`, if that was given."""

    messages: list[Leased]
    settled: list[Held] = []


@route("POST", "/v1/queues/{queue}/receive", "work", Received, checks_reach=True)
async def receive(
    call: ApiCall,
    limit: Limit = 1,
    lease: Duration = 30,
    wait: Duration = 0,
    kind: str | list[str] | UnsetType | None = UNSET,
    where: Where = {},  # noqa: B006
    tenant: str | UnsetType | None = UNSET,
    settle: Annotated[list[_Settling], BATCH] | None = None,
) -> Answer:
    """Lease up to `limit` messages, waiting up to `wait` for the first. `settle` is applied, and
    committed, before the claim."""
    queue, held_for, timeout = call.queue, seconds(lease, "lease"), waiting_seconds(wait)
    kinds, answer = tuple(kind) if isinstance(kind, list) else kind, {}
    if settle is not None:
        # A claim that would be refused must not hide that the batch was settled.
        to_seconds(held_for, "lease", positive=True)
        claim_filter(kinds, where, tenant)
        answer["settled"] = await _settle_list(call, settle)

    async def claim() -> list[Delivery[Any]]:
        if not where and tenant is UNSET:
            found = await call.service.shared.receive(queue, limit, held_for, kinds)
            if found or not timeout:
                return found
        return await queue.aio.receive(limit, held_for, timeout, kinds, where, tenant=tenant)

    deliveries = await call.while_connected(claim(), undo=give_back) or []
    messages = [shown(call, one) | {"receipt": one.receipt} for one in deliveries]
    return {"messages": messages, **answer}


def _both_forms(action: str, shape: Any) -> Iterator[Operation]:
    settles = action in _SETTLINGS
    one, many = (_settle_one, _settle_list) if settles else (_keep_one, _keep_list)
    path, answer = f"/v1/receipts/{{receipt}}/{action}", None if settles else Renewed
    yield Operation("POST", path, "work", True, action, shape.__doc__, shape, answer, one)
    path, item = f"/v1/receipts/{action}", _with_receipt(shape, "Item")
    about = f"{action}_many", f"The same as {action}, for a list. It answers for each item in turn."
    items = Annotated[list[item], BATCH]  # type: ignore[valid-type]
    yield Operation("POST", path, "work", True, *about, items, list[Held], many)


for _action in {**_SETTLINGS, "renew": Renew, "progress": ApiReport}.items():
    OPERATIONS.extend(_both_forms(*_action))
