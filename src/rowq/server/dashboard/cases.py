"""One person's work, as the dashboard's forms need it done.

A form can be sent twice, and can be older than its case. So here a take or a settling happens once
for each form, and a case is settled only if it still is what the person saw.
"""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from rowq.client.calls import Address
from rowq.client.settler import key_taken
from rowq.model.claims import Claim
from rowq.model.errors import LeaseLost, RowqError
from rowq.model.flow import Flow, GrowingPause, pause
from rowq.model.message import Message
from rowq.model.outcome import LeaseStatus, Outcome, Receipt
from rowq.model.row import PERSON, Row
from rowq.model.settings import Settings
from rowq.model.time import to_moment
from rowq.model.trail import arrived_at
from rowq.model.transitions import renew_if_overdue
from rowq.store import dashboard
from rowq.store.layouts.base import LiveLayout
from rowq.store.messages import settle
from rowq.store.messages.claim import claim
from rowq.store.reads import browse
from rowq.store.statement import Op, Tx


class CaseChanged(RowqError):
    """The case's content is no longer what the person was shown. Nothing was changed."""


class Settling(NamedTuple):
    outcome: Outcome
    seen: str  # The case's `fingerprint` when the form was made.
    request: str  # The same for a repeat of the form, and for no other.
    report: str  # What to tell the person afterwards.


@dataclass(frozen=True)
class Inbox:
    person: str
    is_unverified: bool = False

    def take(self, address: Address, token: int) -> Flow[Receipt | None]:
        """Take the next case under `token`, or give again the one that it has already taken."""
        layout = yield from address.layout()
        request = Claim(address.queue, 1, PERSON, self.person, is_unverified=self.is_unverified)

        def taking(tx: Tx) -> Op[tuple[Receipt | None, bool]]:
            own = replace(request, token=token)
            while (entry := (yield from dashboard.lock(tx, self.person, own.token))).receipt:
                earlier = Receipt.parse(entry.receipt)
                if earlier.queue == address.queue and entry.report is None:
                    return earlier, False
                # An old page is used for a new take. Its repeat will arrive at the same token.
                own = replace(own, token=random.Random(own.token).getrandbits(63))
            claimed = yield from claim(tx, layout, own)
            if not claimed.rows:
                return None, claimed.has_more
            taken = Receipt(address.queue, claimed.rows[0].id, own.token)
            yield from dashboard.save(tx, self.person, own.token, dashboard.Entry(str(taken)))
            return taken, False

        has_more = True
        while has_more:
            taken, has_more = yield from address.database.transaction(taking, repeatable=True)
        return taken

    def settle(self, address: Address, settling: Settling) -> Flow[None]:
        """Raises LeaseLost or CaseChanged. It does nothing if an earlier form has settled it."""
        layout, pauses = (yield from address.layout()), GrowingPause(0.1)
        while not (
            yield from address.database.transaction(
                lambda tx: self._settle(tx, layout, address.queue, settling), repeatable=True
            )
        ):
            yield from pause(pauses.next())

    def holds(self, row: Row | None) -> bool:
        return bool(
            row and not row.is_final and (row.holder, row.holder_name) == (PERSON, self.person)
        )

    def _settle(self, tx: Tx, layout: LiveLayout, queue: str, settling: Settling) -> Op[bool]:
        """Returns False if another transaction has a lock that it needs."""
        outcome = settling.outcome
        if (yield from dashboard.lock(tx, self.person, outcome.token)).report is not None:
            return True
        key = [layout.key_of(outcome.id)]
        locked = yield from layout.load(tx.dialect, key, lock="update", skip=True, content="all")
        row = next(iter(locked or (yield from layout.load(tx.dialect, key))), None)
        if not row or not self.holds(row) or (row.queue, row.lease_token) != (queue, outcome.token):
            raise LeaseLost(f"Message {outcome.id!r} is no longer yours.")
        if not locked:
            return False
        row.decode()
        if fingerprint(row) != settling.seen:
            raise CaseChanged(f"Message {outcome.id!r} has changed.")
        outcome = replace(outcome, id=row.id, is_unverified=self.is_unverified)
        failed = yield from settle.settle(tx, layout, [outcome])
        if LeaseStatus.KEY_TAKEN in failed.values():
            raise key_taken()
        if not failed:
            receipt = str(Receipt(queue, row.id, outcome.token))
            entry = dashboard.Entry(receipt, settling.request, settling.report)
            yield from dashboard.save(tx, self.person, outcome.token, entry)
        return not failed


def live_rows(address: Address, ids: Sequence[Any]) -> Flow[list[Row | None]]:
    """For each id its row, if it is live in any queue. A large payload is left out."""
    layout = yield from address.layout()
    keys = list(map(layout.key_of, ids))
    rows = yield from address.database.read_by_index(lambda tx: browse.load(tx, layout, keys))
    return list(map({layout.key(row): row for row in rows}.get, keys))


def fingerprint(row: Row) -> str:
    """Of what a person decides on. The row must have been read with its payload."""
    content = f"{row.kind!r} {row.headers!r} {Message(row).body}"
    return hashlib.sha256(content.encode(errors="backslashreplace")).hexdigest()


def expiry(row: Row, settings: Settings) -> datetime | None:
    """When a case that is put back now is lost: to its ttl, or to the queue's `max_age`."""
    renew_if_overdue(row := replace(row), settings.max_age)
    ends = [] if row.expires_at is None else [to_moment(row.expires_at)]
    if settings.max_age is not None:
        ends.append(to_moment(arrived_at(row)) + timedelta(seconds=settings.max_age))
    return min(ends, default=None)
