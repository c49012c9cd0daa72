"""Claiming, settling and renewing through a server, for callers and workers alike.

The client chooses each claim's token. So when a claim's answer is lost, it can name that token in
its next request, and the server gives those messages back with no attempt spent. Each try has a new
token: a try that arrives late can then give back nothing that a later one has delivered.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from rowq.client.calls import Address
from rowq.client.remote import values as wire_rows
from rowq.client.remote.protocol import (
    LONGEST_WAIT,
    MOST_QUEUES,
    Exchanged,
    ExchangeRequest,
    ReceiveRequest,
    RenewRequest,
    Statuses,
)
from rowq.client.remote.requests import NotSent, Requests, decode, encode
from rowq.model.claims import Claim
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.flow import Flow
from rowq.model.outcome import LeaseId, LeaseStatus, Outcome, new_token
from rowq.model.row import Row

T = TypeVar("T")

# A character is at most four bytes, and one more outcome fits beside this within a request's limit.
_PART_CHARS = 2 * 1024 * 1024


def receive(requests: Requests, address: Address, claim: Claim, seconds: float) -> Flow[list[Row]]:
    check_claimable(address)
    deadline = time.monotonic() + seconds
    rows = yield from _receive(requests, claim, 0)  # On a pooled connection, even under aio.
    while not rows and (left := deadline - time.monotonic()) > 0:
        rows = yield from _receive(requests, claim, min(left, LONGEST_WAIT))
    wire_rows.unpack_rows(rows, decodes=True)
    return rows


def check_claimable(address: Address) -> None:
    if address.delete_when_done:
        raise InvalidInput(
            "A remote broker cannot ask for delete_when_done: only the server may decide to delete "
            "a table's rows. Attach the table with it on the broker that create_app is given."
        )


def _receive(requests: Requests, claim: Claim, wait: float) -> Flow[list[Row]]:
    tokens: list[int] = []

    def abandon() -> None:
        with suppress(RowqError):  # Then their leases run out.
            body = encode(ExchangeRequest(abandoned={claim.queue: tokens}))
            requests.link.post("exchange", body, requests.timeout)

    def attempt(_: bool) -> Flow[bytes]:
        body = encode(ReceiveRequest(replace(claim, token=(token := new_token())), wait, tokens))
        tokens.append(token)
        try:
            return (yield from requests.once("receive", body, wait=wait, undo=abandon))
        except NotSent:
            tokens.pop()
            raise

    rows: list[Row] = decode((yield from requests.retrying(attempt, "repeatable")), list[Row])
    return rows


def settle(
    requests: Requests, address: Address, outcomes: Sequence[Outcome], conn: None
) -> Flow[dict[LeaseId, LeaseStatus]]:
    failed: dict[LeaseId, LeaseStatus] = {}
    for part in in_parts({address.queue: outcomes}):

        def attempt(is_repeat: bool, part: Any = part) -> Flow[bytes]:
            return requests.once("exchange", encode(ExchangeRequest(part, is_repeat=is_repeat)))

        statuses, _ = decode((yield from requests.retrying(attempt, "repeatable")), Exchanged)
        failed |= statuses.get(address.queue, {})
    return failed


def renew(
    requests: Requests, address: Address, lease: LeaseId, duration: int | None, progress: str | None
) -> Flow[LeaseStatus | None]:
    request = RenewRequest({address.queue: [lease]}, duration, progress)
    statuses: Statuses = yield from requests.ask("renew", request, Statuses, "repeatable")
    return statuses.get(address.queue, {}).get(lease)


def by_most_queues(items: Iterable[T]) -> list[list[T]]:
    """Given one item for each queue, what each request gets."""
    listed = list(items)
    return [listed[n : n + MOST_QUEUES] for n in range(0, len(listed), MOST_QUEUES)]


def in_parts(outcomes: Mapping[str, Sequence[Outcome]]) -> Iterator[dict[str, list[Outcome]]]:
    """At least one part, each small enough for a request, with room for a claim's queues."""
    part: dict[str, list[Outcome]] = {}
    size = 0
    for queue, theirs in outcomes.items():
        for one in theirs:
            if size > _PART_CHARS or len(part) >= MOST_QUEUES // 2:
                yield part
                part, size = {}, 0
            part.setdefault(queue, []).append(one)
            size += 250 + len(one.result or one.error or "") + len(one.traceback or "")
    yield part
