"""A group's messages run one at a time, in id order.

If a claim had to step over a busy group's backlog, one large group would slow every claim. So each
group has a head, named in `rowq_groups`. A claim that meets a grouped message either makes it the
head or parks it: it clears its `due_at`, and no claim sees it again. Senders take no lock.

When a group's head ends, the group is only marked as having none; the next claim picks its oldest
message. The ending cannot pick it, since it may run in a caller's transaction whose snapshot does
not show that message.

A holder may have a run of the group (group_runs.py). Until all of the run has ended or come back,
the head is whichever of its messages is the first that still runs.
"""

from collections.abc import Container, Sequence

from rowq.model import transitions
from rowq.model.row import BEHIND_GROUP, Row
from rowq.model.trail import was_claimed_since_arrival
from rowq.store.dialects.base import Dialect
from rowq.store.gates.keys import unpark
from rowq.store.layouts.base import members_of, oldest_in_group
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table

GROUPS = Table("rowq_groups", queue="name", group_key="name")
_HEADLESS, _BATCH = "rowq_groups_headless", 1_000
_HEADS = "m.queue, m.group_key, m.head_id"
_LASTING_HEADS = "m.queue, m.group_key, CASE WHEN m.run_end_id IS NULL THEN m.head_id END"
_HAS_LEASE = "o.lease_token IS NOT NULL AND o.holder <> 'person'"


def group_of(row: Row) -> PrimaryKey:
    return (row.departed or row.queue, row.group_key)


def any_without_head(queue: str) -> str:
    """A test in SQL, where `queue` is SQL too."""
    headless = f"FROM rowq_groups o WHERE o.head_id IS NULL AND o.queue = {queue}"
    return f"(SELECT 1 {headless} LIMIT 1) IS NOT NULL"


def promote(dialect: Dialect, queue: str) -> Op[None]:
    """Choose the heads of a batch of groups, past those that another transaction has locked."""
    passed = 0
    while True:
        bind = Binder()
        found = yield from bind.fetch(
            f"SELECT m.queue, m.group_key FROM {dialect.using_index(GROUPS.name, _HEADLESS)} "
            f"WHERE m.head_id IS NULL AND m.queue = {bind(queue)} LIMIT {_BATCH} OFFSET {passed}"
        )
        groups = set(map(tuple, found))
        if (yield from _lock_heads(dialect, groups)) or len(groups) < _BATCH:
            return
        # Those that had no members left are gone.
        passed += len((yield from GROUPS.existing(dialect, groups)))


def admit(tx: Tx, rows: Sequence[Row], known: Container[int] = ()) -> Op[list[Row]]:
    """Those of the locked rows that may run now. The rest of their groups are parked.

    `known` has the ids that this same transaction has made heads.
    """
    dialect = tx.dialect
    grouped = [row for row in rows if row.group_key is not None and row.id not in known]
    if not grouped:
        return list(rows)
    # Outside a run, a head stays the head until it ends, so this needs no lock.
    records = yield from GROUPS.select(dialect, set(map(group_of, grouped)), _LASTING_HEADS)
    heads = {(queue, group): head for queue, group, head in records}
    unsettled = {group_of(row) for row in grouped if heads.get(group_of(row)) != row.id}
    yield from GROUPS.ensure_if_free(tx, list(unsettled - heads.keys()))
    locked = yield from _lock_heads(dialect, unsettled)
    heads |= locked
    later_ones = [
        row for row in grouped if locked.get(group_of(row), row.id) != row.id and row.holder is None
    ]
    for row in later_ones:
        transitions.park(row, BEHIND_GROUP)
    parked = {"ready_at": LIVE.shown("due_at"), "due_at": "NULL", "holder": f"'{BEHIND_GROUP}'"}
    yield from LIVE.table.update(dialect, [(row.id,) for row in later_ones], LIVE.changes(parked))
    waiting = {row.id for row in grouped if heads.get(group_of(row)) != row.id}
    return [row for row in rows if row.id not in waiting]


def note_runs(dialect: Dialect, leased: Sequence[Row]) -> Op[None]:
    """Keep each group that has a run among these rows for the run's holder."""
    ids: dict[PrimaryKey, list[int]] = {}
    for row in leased:
        if row.group_key is not None:
            ids.setdefault(group_of(row), []).append(row.id)
    ends = [(*group, max(run)) for group, run in ids.items() if len(run) > 1]
    yield from GROUPS.update(dialect, ends, {"run_end_id": "g.run_end"}, run_end="int")


def lock(tx: Tx, groups: set[PrimaryKey]) -> Op[set[PrimaryKey]]:
    """Before `leave`, so that it need not wait. Returns those that another transaction has."""
    busy, missing = yield from GROUPS.try_lock(tx, groups)
    return busy if tx.borrowed else busy.union((yield from GROUPS.ensure_if_free(tx, [*missing])))


def leave(tx: Tx, rows: Sequence[Row], *, are_locked: bool) -> Op[None]:
    """Call once the rows are gone from their queue. `are_locked` says that `lock` came first."""
    left = {group_of(row) for row in rows if row.group_key is not None}
    # A group that no claim has met has no row yet, but send_many may have parked its messages.
    if not (tx.borrowed or are_locked):
        yield from GROUPS.ensure(tx.dialect, left)
    with_row = yield from GROUPS.lockable(tx, left)
    # A claim may have made a group's row after the caller's snapshot, so those are locked unseen.
    unseen = [row for row in rows if group_of(row) in left and group_of(row) not in with_row]
    with_row = with_row | {group_of(row) for row in unseen if was_claimed_since_arrival(row)}
    heads = yield from GROUPS.select(tx.dialect, with_row, _HEADS, lock="update")
    leaving = {row.id for row in rows}
    without_head = [(queue, group) for queue, group, head in heads if head in leaving]
    yield from GROUPS.update(tx.dialect, without_head, {"head_id": "NULL"})
    yield from _unpark_oldest(tx.dialect, left - {(queue, group) for queue, group, _ in heads})
    tx.woken.update(queue for queue, _ in left)


def _unpark_oldest(dialect: Dialect, groups: set[PrimaryKey]) -> Op[None]:
    """Make each group's oldest message claimable. A new row in rowq_groups would do that too, but
    claims would wait for it until the caller commits. One that is locked is left to `repair`."""
    if groups:
        bind = Binder()
        given = dialect.given(bind, {"queue": "name", "group_key": "name"}, sorted(groups))
        oldest = yield from bind.fetch(f"SELECT {oldest_in_group(dialect, 'g')} FROM {given}")
        ids = [(id_,) for (id_,) in oldest if id_]
        free = yield from LIVE.table.select(dialect, ids, "m.id", lock="update", skip=True)
        yield from unpark(dialect, free, BEHIND_GROUP)


def _lock_heads(dialect: Dialect, groups: set[PrimaryKey]) -> Op[dict[PrimaryKey, int]]:
    """The head of each group that is not busy, chosen now if it had none."""
    records = yield from GROUPS.select(dialect, groups, _LASTING_HEADS, lock="update", skip=True)
    heads = {(queue, group): head for queue, group, head in records}
    without_head = [group for group, head in heads.items() if head is None]
    leased = oldest_in_group(dialect, test=f"o.id <= m.run_end_id AND {_HAS_LEASE}")
    columns = (
        f"m.queue, m.group_key, {oldest_in_group(dialect)}, "
        f"CASE WHEN m.run_end_id IS NULL THEN NULL WHEN {leased} > 0 THEN m.run_end_id END"
    )
    # A statement of its own: it must see what was committed before the lock was granted.
    members = yield from GROUPS.select(dialect, without_head, columns)
    yield from GROUPS.delete(dialect, [tuple(group) for *group, id_, _ in members if id_ is None])
    chosen, run_ends = {}, {}
    for queue, group, oldest, run_end in members:
        running = run_end and (yield from _first_running(dialect, queue, group, run_end))
        if running:
            run_ends[queue, group] = run_end
        if running or oldest:
            chosen[running or oldest] = (queue, group)
    free = yield from LIVE.table.select(
        dialect, [(id_,) for id_ in chosen], "m.id, m.holder", lock="update", skip=True
    )
    yield from unpark(dialect, [(id_,) for id_, holder in free if holder], BEHIND_GROUP)
    elected = {chosen[id_]: id_ for id_, _ in free}
    records = [(*group, id_, run_ends.get(group)) for group, id_ in elected.items()]
    changes = {"head_id": "g.head", "run_end_id": "g.run_end"}
    yield from GROUPS.update(dialect, records, changes, head="int", run_end="int")
    return {group: head for group, head in (heads | elected).items() if head is not None}


def _first_running(dialect: Dialect, queue: str, group: str, run_end: int) -> Op[int | None]:
    """The first member of a run that its holder may still be working on."""
    bind = Binder()
    leased = yield from bind.fetch(
        f"SELECT o.id, o.due_at IS NULL OR o.due_at > {dialect.now} "
        f"{members_of(dialect, bind(queue), bind(group))} "
        f"AND o.id <= {bind(run_end)} AND {_HAS_LEASE}"
    )
    if running := [id_ for id_, is_running in leased if is_running]:
        return int(min(running))
    # A lease that has run out can be renewed until its token is cleared.
    locked = yield from LIVE.load(dialect, [(id_,) for id_, _ in leased], lock="update", skip=True)
    lapsed = {row.id for row in locked if transitions.has_lapsed(row)}
    yield from LIVE.table.update(dialect, [(id_,) for id_ in lapsed], {"lease_token": "NULL"})
    return min((id_ for id_, _ in leased if id_ not in lapsed), default=None)
