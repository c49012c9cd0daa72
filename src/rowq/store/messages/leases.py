"""Takes the leases of locked rows, for every kind of claim, and finds where leases are.

A receipt names its queue, but only its id and token are a proof.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from rowq.model import transitions
from rowq.model.claims import SUSPECT_CRASHES, Claim, Claimed, Intake
from rowq.model.outcome import LeaseId
from rowq.model.row import ONCE, PERSON, STREAM, TRIAL, Row
from rowq.store.dialects.base import Dialect
from rowq.store.gates import groups
from rowq.store.gates.limits import Limits
from rowq.store.layouts.base import LiveLayout, within_budget
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx

_OUT_OF_MEMORY = "The message cannot be decoded: its worker ran out of memory"


class Leasing:
    """Fills a claim's answer with those of the rows that its holder has room for."""

    def __init__(
        self, tx: Tx, layout: LiveLayout, request: Claim, claimed: Claimed, limits: Limits
    ) -> None:
        self._dialect, self._layout, self._request = tx.dialect, layout, request
        self._claimed, self._limits, self._budget = claimed, limits, request.byte_budget
        self._too_large: dict[object, Row] = {}
        self._intake: Intake | None = None
        if request.capacity is not None:
            # Not a bound method: that cycle would keep the payloads until a garbage collection.
            routed = partial(_routed_payload, layout, self._too_large)
            self._intake = Intake(request.capacity, claimed.settings, routed)

    def take(
        self, rows: Sequence[Row], write: Callable[[Sequence[Row]], Op[None]]
    ) -> Op[Sequence[Row]]:
        """Lease the leading rows that fit. `write` stores those that cannot be read, as dead."""
        if self._request.holder != STREAM:
            rows = within_budget(rows, self._budget) if self._budget > 0 else []
            yield from self._layout.fill_content(self._dialect, rows)
        rows, unreadable = self._for_worker(self._intake, rows) if self._intake else _decoded(rows)
        if unreadable:
            yield from write(unreadable)
        if rows:
            yield from self._lease(rows)
        return rows

    def finish(self, now: int, *, awaits_turn: bool) -> Op[None]:
        claimed, limits = self._claimed, self._limits
        if limits.are_in_force:
            at_once = None if self._intake is None else self._intake.at_once
            now = max([now, *[row.now for row in claimed.rows]])
            yield from limits.store(now, at_once, awaits_turn=awaits_turn)
            claimed.at_once = list(at_once) if claimed.rows and at_once is not None else None
            claimed.start_within = limits.start_within
        claimed.next_due_in = limits.more_in

    def _for_worker(self, intake: Intake, rows: Sequence[Row]) -> tuple[Sequence[Row], list[Row]]:
        """A worker's jobs decode their own payloads. If that exhausts its memory, the leases are
        committed by then, so it counts as an attempt or a crash and cannot go on for ever."""
        intake.needing_slots = self._limits.starting_at_once(rows)
        if self._request.group_runs:
            rows, routes = intake.take_runs(rows)
        else:
            routes = intake.take(rows)
        taken = rows[: len(routes)]
        if too_large := list(self._too_large.values()):
            # A worker forms batches by counting, so a gap could split a group's run in two.
            taken = list(takewhile(lambda row: row.id not in self._too_large, taken))
            for row in too_large:
                transitions.reject(row, _OUT_OF_MEMORY)
            self._too_large.clear()
        self._claimed.routes += routes[: len(taken)]
        self._claimed.met_suspect = intake.met_suspect
        return taken, too_large

    def _lease(self, rows: Sequence[Row]) -> Op[None]:
        dialect, layout, request = self._dialect, self._layout, self._request
        if request.group_runs:
            yield from groups.note_runs(dialect, rows)
        self._limits.count(rows)
        self._claimed.rows += rows
        self._budget -= sum([row.size for row in rows])
        until = None if request.lease is None else rows[0].now + request.lease
        if request.capacity and (spending := request.capacity.spending_routes):
            pairs = zip(rows, self._claimed.routes[-len(rows) :], strict=True)
            spent = [row for row, route in pairs if route in spending and not row.crashes]
            yield from take(dialect, layout, spent, replace(request, holder=ONCE), until)
            rows = [row for row in rows if row.holder != ONCE]
        if self._intake is not None and self._intake.has_shared_trial:
            suspects = [row for row in rows if row.crashes >= SUSPECT_CRASHES]
            yield from take(dialect, layout, suspects, replace(request, holder=TRIAL), until)
            rows = [row for row in rows if row.crashes < SUSPECT_CRASHES]
        yield from take(dialect, layout, rows, request, until)


def _decoded(rows: Sequence[Row]) -> tuple[Sequence[Row], list[Row]]:
    """Those that can be decoded, and the others. A stream's have no payloads, and all pass."""
    unreadable = []
    for row in rows:
        if reason := row.decode():
            transitions.reject(row, reason)
            unreadable.append(row)
    return [row for row in rows if not row.is_final] if unreadable else rows, unreadable


def _routed_payload(layout: LiveLayout, too_large: dict[object, Row], row: Row) -> object:
    """For choosing among handlers with a `where`. One payload is decoded at a time."""
    decoded = replace(row)
    try:
        decoded.decode()
    except MemoryError:
        too_large[row.id] = row
    return layout.filterable(decoded)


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
