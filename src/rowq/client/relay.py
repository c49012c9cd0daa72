"""Sends, receives and moves on behalf of a remote caller, who needs more than a count back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rowq.client import editing, holding, receiving
from rowq.client.delivery import Delivery
from rowq.client.queue import Queue
from rowq.model.draft import Prepared
from rowq.model.errors import LeaseLost
from rowq.model.filters import Column, all_of
from rowq.model.flow import Flow
from rowq.model.outcome import new_token
from rowq.model.row import RECEIVER
from rowq.model.time import to_micros
from rowq.store import select
from rowq.store.claim import Claim
from rowq.store.layouts.own import LIVE
from rowq.store.resend import resend
from rowq.store.send import in_chunks, send
from rowq.store.statement import Op, Tx


def send_each(queue: Queue, drafts: Sequence[Prepared]) -> Flow[list[int]]:
    """Send all or none, and give each one's id; for a duplicate, that of its twin."""

    def send_all(tx: Tx) -> Op[list[int]]:
        ids = []
        for chunk in in_chunks(drafts):
            ids += [sent.id for sent in (yield from send(tx, chunk))]
        return ids

    return queue._place.database.transaction(send_all)


def receive(
    queue: Queue, limit: int, lease: float, wait: float, token: int | None
) -> Flow[list[Delivery[Any]]]:
    """A receive that can be repeated: what is still held under `token` is leased afresh."""
    place, duration = queue._place, to_micros(lease, "lease")
    rows = []
    if token is not None:
        held = all_of(Column("lease_token", "=", token), Column("state", "=", "running"))
        reading = partial(select.page, layout=LIVE, queue=queue.name, test=held, limit=limit)
        for row in (yield from place.database.read(reading)):
            try:
                yield from holding.renew(place, (row.id, token), duration=duration)
            except LeaseLost:
                continue
            rows.append(row)
    if not rows:
        chosen = new_token() if token is None else token
        request = Claim(LIVE, queue.name, limit, RECEIVER, lease=duration, token=chosen)
        rows = yield from receiving.claim_within(place, request, wait)
    return [Delivery(place, row) for row in rows]


def resend_waiting(
    queue: Queue, limit: int, destination_of: Callable[[str | None], str]
) -> Flow[int]:
    """Send the oldest messages anew, and delete them here, atomically. Returns how many.

    `destination_of` is given the queue that each came from. If it raises, its batch stays.
    """
    sections = yield from queue.find(("ready", "blocked"))._sections(None)
    change = resend(destination_of)
    return (yield from editing.apply(queue._place, sections, lambda _: change, None, limit)).changed
