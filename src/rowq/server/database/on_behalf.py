"""Sends, receives and moves for the server's clients, who need more than the public API gives."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from rowq.client.calls import Address
from rowq.client.delivery import Delivery, claim_within, received
from rowq.client.find.selection import search_of
from rowq.client.queue import Queue, address_of
from rowq.client.settler import Settler
from rowq.model.claims import Claim
from rowq.model.draft import Prepared
from rowq.model.errors import LeaseLost
from rowq.model.filters import Column, all_of
from rowq.model.flow import Flow
from rowq.model.row import RECEIVER, Row
from rowq.model.time import SECOND, to_micros
from rowq.store.layouts.own import LIVE
from rowq.store.messages import group_runs
from rowq.store.messages.claim import claim
from rowq.store.messages.edit import resend
from rowq.store.messages.send import Sent, send_all
from rowq.store.reads import select
from rowq.store.statement import Op, Tx


def send_each(queue: Queue, drafts: Sequence[Prepared]) -> Flow[list[Sent]]:
    """Send all or none, and give each one's id. A duplicate gets the earlier message's."""
    return address_of(queue).database.transaction(lambda tx: send_all(tx, drafts))


def receive_runs(
    queue: Queue, limit: int, lease: float, wait: float, token: int | None
) -> Flow[list[Delivery[Any]]]:
    """Receive as much of the first group as fits, then other groups, each in its order.

    It can be repeated: what is still held under `token` is leased afresh, and given again.
    """
    address, duration = address_of(queue), to_micros(lease, "lease")
    first = Claim(queue.name, 1, RECEIVER, lease=duration)
    rows = []
    if token is not None:
        first = replace(first, token=token)
        rows = yield from _renew_held(address, first, limit)
    if not rows:
        rows = yield from claim_within(address, first, wait)
        if rows and limit > 1:
            rows = yield from address.database.transaction(
                lambda tx: _fill(tx, first, rows, limit), lease=first.lease and first.lease / SECOND
            )
    groups = [row.group_key for row in rows]
    return received(address, sorted(rows, key=lambda row: groups.index(row.group_key)))


def _fill(tx: Tx, first: Claim, head: list[Row], limit: int) -> Op[list[Row]]:
    rows = head + (yield from group_runs.lease_behind(tx, first, head, limit - 1))
    if len(rows) < limit:
        heads = (yield from claim(tx, LIVE, replace(first, limit=limit - len(rows)))).rows
        rows += heads
        rows += yield from group_runs.lease_behind(tx, first, heads, limit - len(rows))
    return list({row.id: row for row in rows}.values())  # A very short lease may have ended.


def _renew_held(address: Address, request: Claim, limit: int) -> Flow[list[Row]]:
    held = all_of(Column("lease_token", "=", request.token), Column("state", "=", "running"))
    reading = partial(select.page, layout=LIVE, queue=address.queue, test=held, limit=limit)
    renewed = []
    for row in (yield from address.database.read(reading)):
        with suppress(LeaseLost):
            yield from Settler(address, row.id, request.token, None).renew(duration=request.lease)
            renewed.append(row)
    return renewed


def resend_waiting(
    queue: Queue, limit: int, destination_of: Callable[[str | None], str]
) -> Flow[int]:
    """Send the oldest messages anew, and delete them here, atomically. Returns how many.

    `destination_of` is given the queue that each came from. If it raises, its batch stays.
    """
    waiting = search_of(queue.find(("ready", "blocked")))
    return (yield from waiting.edit(resend(destination_of), most=limit)).changed
