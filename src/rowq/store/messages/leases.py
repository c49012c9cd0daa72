"""Takes the leases of locked rows, for every kind of claim, and finds where leases are.

A receipt names its queue, but only its id and token are a proof.
"""

from collections.abc import Collection, Sequence

from rowq.model import transitions
from rowq.model.claims import Claim
from rowq.model.outcome import LeaseId
from rowq.model.row import PERSON, Row
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx


def take(
    dialect: Dialect, layout: LiveLayout, rows: Sequence[Row], claim: Claim, until: int | None
) -> Op[None]:
    """Apply `transitions.lease` to rows of one read, and store it.

    Every row changes in the same way, so the statement takes only their keys. Saving each row's
    fields, as other transitions do, would cost more than the rest of the claim.
    """
    if not rows:
        return
    bind, column = Binder(can_wait=True), layout.column
    started = dialect.moment(bind(rows[0].now))
    due_time = f"COALESCE({column('due_at')}, {column('ready_at')})"
    changes = {
        "first_due_at": f"COALESCE({column('first_due_at')}, {due_time})",
        "ready_at": due_time,
        "first_attempt_at": f"COALESCE({column('first_attempt_at')}, {started})",
        "last_attempt_at": started,
        "attempts": f"{column('attempts')} + {int(claim.holder != PERSON)}",
        "due_at": "NULL" if until is None else dialect.moment(bind(until)),
        "holder": bind(claim.holder),
        "holder_name": bind(claim.holder_name),
        "lease_token": bind(claim.token),
    }
    keys = list(map(layout.key, rows))
    yield from layout.table.update(dialect, keys, layout.changes(changes), bind)
    transitions.lease(rows, claim, until)
    if claim.holder == PERSON:  # The trail now says who took it.
        yield from layout.save(dialect, rows)


def queues_of(tx: Tx, leases: Collection[LeaseId]) -> Op[set[str]]:
    """The queues of the messages that are still held under these leases."""
    keys = {LIVE.key_of(message_id) for message_id, _ in leases}
    found = yield from LIVE.table.select(tx.dialect, keys, "m.id, m.lease_token, m.queue")
    return {queue for message_id, token, queue in found if (message_id, token) in leases}
