"""What holders do with their messages. Every write here is fenced by the lease token."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rowq.model import transitions
from rowq.model.errors import LeaseLost
from rowq.model.filters import Column
from rowq.model.limits import UNLIMITED
from rowq.model.outcome import RETURNING, LeaseId, LeaseStatus, Outcome
from rowq.model.row import STEP, Row
from rowq.model.settings import Settings
from rowq.store import queues
from rowq.store.gates import keys, limits
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.messages import ending, group_runs
from rowq.store.messages.archive import Freed, ack_or_abort, archive, archive_and_free
from rowq.store.reads import select
from rowq.store.statement import Binder, Op, Tx
from rowq.store.workflows import checkpoints

_ENDS_AS = {"ack": "done", "finish": "done", "fail": "dead"}


def settle(
    tx: Tx,
    layout: LiveLayout,
    outcomes: Sequence[Outcome],
    *,
    skip: bool = True,
    freed: Freed | None = None,
) -> Op[dict[LeaseId, LeaseStatus]]:
    """Apply outcomes, and give the status of each that did not go through. With `skip`, a message
    that another transaction has locked is reported as busy and not waited for.

    A caller that goes on to claim passes `freed`, and wakes the queues of those that it leaves.
    """
    if len(outcomes) == 1 and outcomes[0].action == "checkpoint":
        return (yield from checkpoints.settle(tx, outcomes[0]))
    acks = [o for o in outcomes if o.action == "ack" and not o.has_dependents]
    if not skip and tx.dialect.has_gap_locks:
        # There it would lock a message before its key, which could deadlock.
        acks = [o for o in acks if o.has_dependents is False or not o.may_have_key]
    stored = yield from archive(tx, acks if layout is LIVE else (), skip=skip)
    if len(stored) == len(outcomes):
        return {}
    acked = {(one.id, one.token) for one in stored}
    if skip and layout is LIVE and not tx.borrowed and tx.dialect.has_writable_ctes:
        acked |= yield from archive_and_free(tx, outcomes, acked, freed)
        if len(acked) == len(outcomes):
            return {}
    rest = {(o.id, o.token): o for o in outcomes if (o.id, o.token) not in acked}
    runs = yield from group_runs.later_members(tx.dialect, rest if layout is LIVE else {})
    given, rest = (
        rest,
        rest | {one: Outcome(*one, "release") for run in runs.values() for one in run},
    )
    if not skip:
        yield from _lock_keys_first(tx, layout, list(rest))
    rows, failed = yield from _lock_held(tx, layout, list(rest), skip=skip)
    settings = yield from queues.settings_of(tx.dialect, {row.queue for row in rows})
    leases = {row.id: (row.id, row.lease_token or 0) for row in rows}
    unstarted = [row for row in rows if rest[leases[row.id]].is_unstarted and not tx.borrowed]
    refund = limits.Refund(tx.dialect, settings)
    failed |= {
        leases[row.id]: LeaseStatus.BUSY for row in (yield from refund.lock(unstarted, skip))
    }
    for first, later in runs.items():
        # A run comes back whole or not at all, or a later member could be acked on the next try.
        if first in failed or LeaseStatus.BUSY in map(failed.get, later):
            status = failed.get(first, LeaseStatus.BUSY)
            failed = dict.fromkeys([first, *later], status) | failed
    rows = [row for row in rows if (row.id, row.lease_token) not in failed]
    for row in rows:
        transitions.settle(row, rest[leases[row.id]], settings[row.queue])
    busy, refused = yield from ending.write(tx, layout, rows, settings, skip=skip)
    failed |= {leases[row.id]: LeaseStatus.BUSY for row in busy}
    failed |= {leases[row.id]: LeaseStatus.KEY_TAKEN for row in refused}
    staying = [row for row in rows if row.holder in (None, STEP) and not row.departed]
    yield from refund.store([row for row in staying if leases[row.id] not in failed])
    stops = {row.id: rest[leases[row.id]].step for row in staying}
    yield from checkpoints.note_suspended(
        tx.dialect, {id_: step for id_, step in stops.items() if step is not None}
    )
    failed = {lease: status for lease, status in failed.items() if lease in given}
    for lease, outcome in given.items() if runs else ():
        if rest[lease] is not outcome and outcome.action not in RETURNING:
            failed.setdefault(lease, LeaseStatus.LOST)  # It came back with an earlier member.
    # On a caller's connection a repeat must fail, or the caller's own writes would commit twice.
    lost = [lease for lease, status in failed.items() if status is LeaseStatus.LOST]
    for lease in () if tx.borrowed else lost:
        if (yield from _settled_before(tx, layout, given[lease])):
            del failed[lease]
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
) -> Op[dict[LeaseId, LeaseStatus]]:
    """Extend leases or note progress, and give the status of each that is not simply held."""
    dialect, bind = tx.dialect, Binder()
    rows, statuses = yield from _lock_held(tx, layout, leases, skip=True, to_renew=True)
    changes = {}
    if lease is not None:
        rows = [row for row in rows if row.due_at is not None]
        changes["due_at"] = dialect.after(bind(lease))
        # A tenant that waits for one of these slots sleeps until the lease's former end.
        shortened = [row for row in rows if row.tenant and row.now + lease < (row.due_at or 0)]
        yield from limits.note_freed(tx, {(row.queue, row.tenant) for row in shortened})
    if progress is not None:
        changes["progress"] = bind(progress)
    held = [layout.key(row) for row in rows]
    yield from layout.table.update(dialect, held, layout.changes(changes), bind)
    if lease == 0:
        tx.woken.update(row.queue for row in rows)
    return statuses | _cancel_requests(rows)


def check(tx: Tx, layout: LiveLayout, leases: Sequence[LeaseId]) -> Op[dict[LeaseId, LeaseStatus]]:
    """The status of each lease that is not simply held, read without a lock."""
    rows = yield from _load_held(tx, layout, leases)
    lost = set(leases) - {(row.id, row.lease_token) for row in rows}
    return dict.fromkeys(lost, LeaseStatus.LOST) | _cancel_requests(rows)


def by_queue(
    tx: Tx,
    layouts: Mapping[str, LiveLayout],
    op: Callable[[Tx, LiveLayout, Any], Op[dict[LeaseId, LeaseStatus]]],
    items: Mapping[str, Sequence[Any]],
) -> Op[dict[str, dict[LeaseId, LeaseStatus]]]:
    """Run `settle`, `renew` or `check` for several queues, once for each table that they are in.
    Queues of one table get the same statuses, since their ids cannot clash."""
    by_layout: dict[LiveLayout, list[Any]] = {}
    for queue, theirs in items.items():
        by_layout.setdefault(layouts[queue], []).extend(theirs)
    found = {}
    for layout, theirs in by_layout.items():
        found[layout] = yield from op(tx, layout, theirs)
    return {queue: found[layouts[queue]] for queue in items if found[layouts[queue]]}


def _cancel_requests(rows: Sequence[Row]) -> dict[LeaseId, LeaseStatus]:
    flagged = [(row.id, row.lease_token or 0) for row in rows if row.must_stop]
    return dict.fromkeys(flagged, LeaseStatus.CANCEL_REQUESTED)


def _load_held(tx: Tx, layout: LiveLayout, leases: Sequence[LeaseId], **how: Any) -> Op[list[Row]]:
    rows = yield from layout.load(tx.dialect, {layout.key_of(id_) for id_, _ in leases}, **how)
    wanted = set(leases)
    return [row for row in rows if (row.id, row.lease_token) in wanted]


def _lock_held(
    tx: Tx, layout: LiveLayout, leases: Sequence[LeaseId], *, skip: bool, to_renew: bool = False
) -> Op[tuple[list[Row], dict[LeaseId, LeaseStatus]]]:
    lock = "renew" if to_renew else "update"
    rows = yield from _load_held(tx, layout, leases, lock=lock, skip=skip)
    missed = set(leases) - {(row.id, row.lease_token) for row in rows}
    statuses = dict.fromkeys(missed, LeaseStatus.LOST)
    if skip:
        for row in (yield from _load_held(tx, layout, list(missed))):
            statuses[row.id, row.lease_token or 0] = LeaseStatus.BUSY
    return rows, statuses


def _lock_keys_first(tx: Tx, layout: LiveLayout, leases: Sequence[LeaseId]) -> Op[None]:
    if layout.is_attached:
        return
    rows = yield from layout.load(tx.dialect, {layout.key_of(id_) for id_, _ in leases})
    own = {keys.key_of(row) for row in rows if row.dedupe_key is not None}
    yield from keys.KEYS.select(tx.dialect, own, "m.message_id", lock="update")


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
