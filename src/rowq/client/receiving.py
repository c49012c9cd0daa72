"""Claims for a caller, waiting for messages if asked to."""

import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from rowq.client.address import Address
from rowq.client.calls import forwardable
from rowq.model.claims import Claim, Claimed
from rowq.model.errors import RowqError
from rowq.model.flow import Flow, GrowingPause, run
from rowq.model.row import Row
from rowq.model.time import SECOND
from rowq.store.connections.wakeups import Alarm
from rowq.store.messages import settle
from rowq.store.messages.claim import claim


@forwardable
def claim_now(address: Address, request: Claim) -> Flow[Claimed]:
    def abandon(claimed: Claimed) -> None:
        abandoning = partial(
            settle.abandon, layout=layout, queue=request.queue, tokens=[request.token]
        )
        with suppress(RowqError):  # Then their leases run out.
            if claimed.rows:
                run(address.database.transaction(abandoning, repeatable=True))

    layout = yield from address.layout()
    while True:
        claimed = yield from address.database.transaction(
            lambda tx: claim(tx, layout, request),
            repeatable=True,
            undo=abandon,
            lease=request.lease and request.lease / SECOND,
        )
        if claimed.rows or not claimed.has_more:
            for row in claimed.rows:
                row.queue_max_attempts = claimed.settings.max_attempts
            return claimed


@forwardable
def claim_within(address: Address, request: Claim, seconds: float) -> Flow[list[Row]]:
    """While it waits it holds no connection, and under aio no thread."""
    if seconds == 0:
        return (yield from claim_now(address, request)).rows
    database, deadline = address.database, time.monotonic() + seconds
    request = replace(request, look_ahead=database.poll_interval)
    wakeups, alarm, pauses = database.wakeups, Alarm(), GrowingPause(database.poll_interval)
    line = repr(request.test)  # As values, a filter on 1 would equal one on True.
    with wakeups.waiting(address.queue, line, alarm.ring) as is_first:
        while True:
            alarm.clear()
            claimed = yield from claim_now(address, request)
            left = deadline - time.monotonic()
            if claimed.rows or left <= 0:
                return claimed.rows
            wakeups.expect(address.queue)
            if not is_first():  # The first in line polls for all, and rings the next as it leaves.
                if not (yield from alarm.wait(left)):
                    return []
            elif (yield from alarm.wait(min(left, pauses.next(), claimed.next_due_in or left))):
                pauses.reset()
