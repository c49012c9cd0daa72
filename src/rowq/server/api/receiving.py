"""Receiving, with long polls, and what the holder of a receipt can then do."""

from functools import partial
from typing import Annotated, Any

import msgspec

from rowq.client.delivery import Delivery, Lease, settler_of
from rowq.client.find.search import claim_filter
from rowq.client.settler import Settler, settle_each
from rowq.model.errors import InvalidInput, LeaseLost
from rowq.model.flow import run_async
from rowq.model.outcome import Outcome, describe
from rowq.model.payload import encode_result
from rowq.model.time import to_micros, to_seconds
from rowq.server.api import operation
from rowq.server.api.operation import ApiCall, Duration, Given, Limit, Operation, Routes, Where
from rowq.server.shared_transactions import give_back

routes = Routes()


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


class AckAction(Ack, tag="ack", tag_field="action", kw_only=True):
    receipt: str


class RetryAction(ApiRetry, tag="retry", tag_field="action", kw_only=True):
    receipt: str


class ReleaseAction(Release, tag="release", tag_field="action", kw_only=True):
    receipt: str


class FailAction(ApiFail, tag="fail", tag_field="action", kw_only=True):
    receipt: str


Settling = AckAction | RetryAction | ReleaseAction | FailAction


class Renew(Given):
    """Hold a message until `lease` from now."""

    lease: Duration = 30

    def __post_init__(self) -> None:
        self.lease = operation.seconds(self.lease, "lease")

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


async def settle_list(call: ApiCall, given: list[Any]) -> list[Held]:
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
    return to_micros(operation.seconds(duration, what), what)


def _both_forms(action: str, shape: Any) -> list[Operation]:
    settles = hasattr(shape, "outcome")
    one, many = (_settle_one, settle_list) if settles else (_keep_one, _keep_list)
    item: Any = msgspec.defstruct(
        f"{shape.__name__}Item", [("receipt", str)], bases=(shape,), kw_only=True
    )
    items, answer = Annotated[list[item], operation.BATCH], None if settles else Renewed
    alone, together = f"/v1/receipts/{{receipt}}/{action}", f"/v1/receipts/{action}"
    summary = f"The same as {action}, for a list. It answers for each item in turn."
    post = partial(Operation, "POST", checks_reach=True)
    return [
        post(alone, "work", action, shape.__doc__, shape, answer, one),
        post(together, "work", f"{action}_many", summary, items, list[Held], many),
    ]


_ACTIONS = {
    "ack": Ack,
    "renew": Renew,
    "progress": ApiReport,
    "retry": ApiRetry,
    "release": Release,
    "fail": ApiFail,
}


class Receive(Given):
    """`settle` is applied, and committed, before the claim."""

    limit: Limit = 1
    lease: Duration = 30
    wait: Duration = 0
    kind: str | list[str] | msgspec.UnsetType | None = msgspec.UNSET
    where: Where = msgspec.field(default_factory=dict)
    tenant: str | msgspec.UnsetType | None = msgspec.UNSET
    settle: Annotated[list[Settling], operation.BATCH] | None = None


class Leased(operation.ApiMessage):
    """A message, and the receipt that settles it. `due_at` is when its lease ends."""

    receipt: str


class Received(msgspec.Struct):
    """`settled` answers for each item of `settle`, if that was given."""

    messages: list[Leased]
    settled: list[Held] = []


@routes.add("POST", "/v1/queues/{queue}/receive", "work", gives=Received, checks_reach=True)
async def receive(call: ApiCall, given: Receive) -> dict[str, Any]:
    """Lease up to `limit` messages, waiting up to `wait` for the first."""
    queue, service = call.queue, call.service
    lease, wait = operation.seconds(given.lease, "lease"), operation.waiting_seconds(given.wait)
    kind = tuple(given.kind) if isinstance(given.kind, list) else given.kind
    answer: dict[str, Any] = {}
    if given.settle is not None:
        # A claim that would be refused must not hide that the batch was settled.
        to_seconds(lease, "lease", positive=True)
        claim_filter(kind, given.where, given.tenant)
        answer["settled"] = await settle_list(call, given.settle)

    async def claim() -> list[Delivery[Any]]:
        if not given.where and given.tenant is msgspec.UNSET:
            found = await service.shared.receive(queue, given.limit, lease, kind)
            if found or not wait:
                return found
        return await queue.aio.receive(
            given.limit, lease, wait, kind, given.where, tenant=given.tenant
        )

    deliveries = await service.while_connected(call.request, claim(), undo=give_back)
    messages = [operation.shown(call, one) | {"receipt": one.receipt} for one in deliveries or ()]
    return {"messages": messages, **answer}


routes.extend(form for action in _ACTIONS.items() for form in _both_forms(*action))
