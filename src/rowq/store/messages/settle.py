"""What holders do with their messages. Every write here is fenced by the lease token."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from rowq.model import transitions
from rowq.model.errors import LeaseLost
from rowq.model.filters import Column
from rowq.model.limits import UNLIMITED
from rowq.model.outcome import RETURNING, LeaseId, LeaseStatus, Outcome
from rowq.model.row import STEP, Row
from rowq.model.settings import Settings
from rowq.store import queues
from rowq.store.dialects.base import Lock
from rowq.store.gates import keys, limits
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.messages import ending, group_runs
from rowq.store.messages.archive import Freed, ack_or_abort, archive
from rowq.store.reads import select
from rowq.store.statement import Binder, Op, Tx
from rowq.store.workflows import checkpoints

Statuses = dict[LeaseId, LeaseStatus]

_ENDS_AS = {"ack": "done", "finish": "done", "fail": "dead"}


def settle(
    tx: Tx,
    layout: LiveLayout,
    outcomes: Sequence[Outcome],
    *,
    skip: bool = True,
    freed: Freed | None = None,
) -> Op[Statuses]:
    """Apply outcomes, and give the status of each that did not go through. With `skip`, a message
    that another transaction has locked is reported as busy and not waited for.

    A caller that goes on to claim passes `freed`, and wakes the queues of those that it leaves.
    """
    if len(outcomes) == 1 and outcomes[0].action == "checkpoint":
        return (yield from checkpoints.settle(tx, outcomes[0]))
    if layout is LIVE:
        outcomes = yield from archive(tx, outcomes, freed, skip=skip)
    if not outcomes:
        return {}
    given = {(one.id, one.token): one for one in outcomes}
    # When a member of a group's run comes back, so do the later ones, whatever their own outcomes.
    runs = yield from group_runs.later_members(tx.dialect, given if layout is LIVE else {})
    releases = {lease: Outcome(*lease, "release") for later in runs.values() for lease in later}
    failed = yield from _apply(tx, layout, given | releases, runs, skip=skip)
    for lease in releases.keys() & given.keys():
        if given[lease].action not in RETURNING:
            failed.setdefault(lease, LeaseStatus.LOST)
    failed = {lease: status for lease, status in failed.items() if lease in given}
    # On a caller's connection a repeat must fail, or the caller's own writes would commit twice.
    lost = [lease for lease, status in failed.items() if status is LeaseStatus.LOST]
    for lease in () if tx.borrowed else lost:
        if (yield from _settled_before(tx, layout, given[lease])):
            del failed[lease]
    return failed


def _apply(
    tx: Tx,
    layout: LiveLayout,
    outcomes: Mapping[LeaseId, Outcome],
    runs: Mapping[LeaseId, list[LeaseId]],
    *,
    skip: bool,
) -> Op[Statuses]:
    """The general way: lock the messages, apply a transition to each, and write them back."""
    if not skip and layout is LIVE:  # Whoever waits for locks takes a key before its message.
        rows = yield from LIVE.load(tx.dialect, {LIVE.key_of(id_) for id_, _ in outcomes})
        own = {keys.key_of(row) for row in rows if row.dedupe_key is not None}
        yield from keys.KEYS.select(tx.dialect, own, "m.message_id", lock="update")
    held, failed = yield from _lock_held(tx, layout, outcomes, "update", skip=skip)
    leases = {row.id: lease for lease, row in held.items()}  # A transition clears the row's token.

    def fail(rows: Sequence[Row], status: LeaseStatus) -> None:
        failed.update((leases[row.id], status) for row in rows)

    settings = yield from queues.settings_of(tx.dialect, {row.queue for row in held.values()})
    refund = limits.Refund(tx.dialect, settings)
    if not tx.borrowed:
        unstarted = [row for lease, row in held.items() if outcomes[lease].is_unstarted]
        fail((yield from refund.lock(unstarted, skip)), LeaseStatus.BUSY)
    for first, later in runs.items():
        # A run comes back whole or not at all, or a later member could be acked on the next try.
        if first in failed or LeaseStatus.BUSY in map(failed.get, later):
            for lease in (first, *later):
                failed.setdefault(lease, failed.get(first, LeaseStatus.BUSY))

    rows = [row for lease, row in held.items() if lease not in failed]
    for row in rows:
        transitions.settle(row, outcomes[leases[row.id]], settings[row.queue])
    busy, refused = yield from ending.write(tx, layout, rows, settings, skip=skip)
    fail(busy, LeaseStatus.BUSY)
    fail(refused, LeaseStatus.KEY_TAKEN)

    staying = [row for row in rows if row.holder in (None, STEP) and not row.departed]
    yield from refund.store([row for row in staying if leases[row.id] not in failed])
    steps = {r.id: step for r in staying if (step := outcomes[leases[r.id]].step) is not None}
    yield from checkpoints.note_suspended(tx.dialect, steps)
    return failed


def settle_before_commit(
    tx: Tx, layout: LiveLayout, outcomes: Sequence[Outcome], settings: Settings
) -> Op[None]:
    """Settle all or raise, here or at the COMMIT that must follow. `settings` may be old."""
    first = outcomes[0] if len(outcomes) == 1 else None
    is_plain = first and first.action == "ack" and first.has_dependents is False
    if is_plain and layout is LIVE and settings.history and tx.dialect.has_writable_ctes:
        yield ack_or_abort(tx.dialect, outcomes[0])
    elif (yield from settle(tx, layout, outcomes, skip=False)):
        raise rolled_back()


def abandon(tx: Tx, layout: LiveLayout, queue: str, tokens: Sequence[int]) -> Op[None]:
    """Give back what claims leased whose answers never arrived."""
    held = Column("lease_token", "in", tuple(tokens))
    rows = yield from select.page(tx, layout, queue, held, limit=UNLIMITED, content="none")
    releases = [Outcome(row.id, row.lease_token or 0, "release", is_unstarted=True) for row in rows]
    # Nobody would try again, so a rate whose row is locked goes without its refund.
    busy = yield from settle(tx, layout, releases)
    yield from settle(tx, layout, [Outcome(*lease, "release") for lease in busy])


def rolled_back() -> LeaseLost:
    return LeaseLost("The lease was lost, and the handler's writes rolled back.")


def renew(
    tx: Tx,
    layout: LiveLayout,
    leases: Sequence[LeaseId],
    *,
    lease: int | None = None,
    progress: str | None = None,
) -> Op[Statuses]:
    """Extend leases or note progress, and give the status of each that is not simply held."""
    dialect, bind = tx.dialect, Binder()
    held, statuses = yield from _lock_held(tx, layout, leases, "renew", skip=True)
    rows, changes = list(held.values()), {}
    if lease is not None:
        rows = [row for row in rows if row.due_at is not None]
        changes["due_at"] = dialect.after(bind(lease))
        # A tenant that waits for one of these slots sleeps until the lease's former end.
        shortened = [row for row in rows if row.tenant and row.now + lease < (row.due_at or 0)]
        yield from limits.note_freed(tx, {(row.queue, row.tenant) for row in shortened})
    if progress is not None:
        changes["progress"] = bind(progress)
    yield from layout.table.update(
        dialect, list(map(layout.key, rows)), layout.changes(changes), bind
    )
    if lease == 0:
        tx.woken.update(row.queue for row in rows)
    return statuses | _cancel_requests(rows)


def check(tx: Tx, layout: LiveLayout, leases: Sequence[LeaseId]) -> Op[Statuses]:
    """The status of each lease that is not simply held, read without a lock."""
    held = yield from _load_held(tx, layout, leases)
    return dict.fromkeys(leases - held.keys(), LeaseStatus.LOST) | _cancel_requests(held.values())


def by_queue(
    tx: Tx,
    layouts: Mapping[str, LiveLayout],
    op: Callable[[Tx, LiveLayout, Any], Op[Statuses]],
    items: Mapping[str, Sequence[Any]],
) -> Op[dict[str, Statuses]]:
    """Run `settle`, `renew` or `check` for several queues, once for each table that they are in.
    Queues of one table get the same statuses, since their ids cannot clash."""
    by_layout: dict[LiveLayout, list[Any]] = {}
    for queue, theirs in items.items():
        by_layout.setdefault(layouts[queue], []).extend(theirs)
    found = {}
    for layout, theirs in by_layout.items():
        found[layout] = yield from op(tx, layout, theirs)
    return {queue: found[layouts[queue]] for queue in items if found[layouts[queue]]}


def _cancel_requests(rows: Collection[Row]) -> Statuses:
    flagged = [(row.id, row.lease_token or 0) for row in rows if row.must_stop]
    return dict.fromkeys(flagged, LeaseStatus.CANCEL_REQUESTED)


def _load_held(
    tx: Tx, layout: LiveLayout, leases: Collection[LeaseId], **how: Any
) -> Op[dict[LeaseId, Row]]:
    rows = yield from layout.load(tx.dialect, {layout.key_of(id_) for id_, _ in leases}, **how)
    wanted: set[object] = set(leases)
    return {(r.id, r.lease_token or 0): r for r in rows if (r.id, r.lease_token) in wanted}


def _lock_held(
    tx: Tx, layout: LiveLayout, leases: Collection[LeaseId], lock: Lock, *, skip: bool
) -> Op[tuple[dict[LeaseId, Row], Statuses]]:
    """The messages that it has locked, and why it has not locked the others."""
    held = yield from _load_held(tx, layout, leases, lock=lock, skip=skip)
    missed = set(leases) - held.keys()
    busy = yield from _load_held(tx, layout, missed if skip else ())
    return held, {one: LeaseStatus.BUSY if one in busy else LeaseStatus.LOST for one in missed}


def _settled_before(tx: Tx, layout: LiveLayout, outcome: Outcome) -> Op[bool]:
    """History keeps the token, so an ack whose commit was in doubt can find out that it held."""
    finished, bind = layout.finished, Binder()
    endings = yield from bind.fetch(
        f"SELECT {finished.column('lease_token')}, {finished.state(tx.dialect)} "
        f"FROM {finished.table.name} m WHERE {finished.scope(bind, None)} "
        f"AND {finished.test_id(tx.dialect, bind, outcome.id)}"
    )
    for token, state in endings:
        if token == outcome.token:
            return tx.repeated or _ENDS_AS.get(outcome.action) == state
    if not tx.repeated or outcome.action == "spend":
        return False
    # Other outcomes leave no token behind, nor does an ack where history is off.
    if _ENDS_AS.get(outcome.action) != "done":
        return True
    return not endings and not (yield from layout.load(tx.dialect, [layout.key_of(outcome.id)]))
