"""Keeps tenants that have nothing to claim out of the way of claims.

A claim visits tenants in turn, and a visit to one that is paused, at its limit or has only future
messages is wasted. A few such visits cost little, and then nothing is written. But a claim that
makes more than `MOST_IDLE` *shelves* those tenants. It marks their messages, which moves them to
a part of the index that the walk does not read. For each it notes in rowq_shelves when to look
again: at its first due time, or when its pause or its rate lets a message through.

A shelf whose time has come is *awake*, and its tenant takes turns again. Its messages are claimed
from the shelf, so each is marked once however often its tenant sleeps. A new message is never
shelved, and any change of a due time unshelves one, so neither senders nor editors know of this.

A tenant at its `max_running` waits for an ending, not for a time. So its running messages are
marked `awaited`, and their ending wakes it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from rowq.model.row import Row
from rowq.model.throttle import Throttle
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.tenant_scans import FEWEST_VISITS, Probe, Span, scans_of
from rowq.store.gates.tenants import wake_notes
from rowq.store.gates.throttles import Throttles
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table

SHELVES = Table("rowq_shelves", queue="name", tenant="name", priority="int")
MOST_IDLE = 32

_INDEX = "rowq_shelves_wake"
_BATCH = 1_000
_MOST_MARKED = 5_000  # Messages, in one claim.
_STREAM_WAIT = 60 * SECOND  # In place of a lease's end, for a slot that a stream has.
_AWAKE = {"wake_at": "0"}


def status(dialect: Dialect, bind: Binder, queue: str) -> str:
    """Three columns: whether the queue has shelves, when the first wakes, and if it has notes."""
    first = f"SELECT m.wake_at FROM {dialect.using_index(SHELVES.name, _INDEX)}"
    first += f" WHERE m.queue = {bind(queue)}"
    return (
        f"({first} ORDER BY m.wake_at LIMIT 1) IS NOT NULL, "
        f"({first} AND m.wake_at > 0 ORDER BY m.wake_at LIMIT 1), {wake_notes.any_for(bind, queue)}"
    )


def wake_due(dialect: Dialect, queue: str, now: int) -> Op[None]:
    bind = Binder()
    where = f"m.queue = {bind(queue)} AND m.wake_at BETWEEN 1 AND {int(now)}"
    rest = f"ORDER BY m.wake_at LIMIT {_BATCH}"
    keys = yield from SHELVES.lock_matching(dialect, bind, where, rest, _INDEX)
    yield from SHELVES.update(dialect, keys, _AWAKE)


def awake_names(
    dialect: Dialect, queue: str, priority: int, after: str | None, limit: int
) -> Op[list[str]]:
    bind = Binder(has_one_plan=limit == FEWEST_VISITS)
    start = "" if after is None else f"AND m.tenant > {bind(after)}"
    records = yield from bind.fetch(
        f"SELECT m.tenant FROM {dialect.using_index(SHELVES.name, _INDEX)} "
        f"WHERE m.queue = {bind(queue)} AND {dialect.equals_in_order('m.wake_at', '0')} "
        f"AND m.priority = {int(priority)} {start} "
        f"ORDER BY m.wake_at, m.priority, m.tenant LIMIT {int(limit)}"
    )
    return [name for (name,) in records]


def wake(tx: Tx, tenants: Iterable[PrimaryKey]) -> Op[None]:
    """Each is a queue and a tenant."""
    wanted = set(tenants)
    tx.woken.update(queue for queue, _ in wanted)
    return (wake_notes.leave if tx.borrowed else _wake_now)(tx.dialect, wanted)


def wake_noted(dialect: Dialect, queue: str | None) -> Op[bool]:
    """Returns whether there may be more notes."""
    noted = yield from wake_notes.take(dialect, queue, _BATCH)
    yield from _wake_now(dialect, set(noted))
    return len(noted) == _BATCH


def _wake_now(dialect: Dialect, tenants: Iterable[PrimaryKey]) -> Op[None]:
    """Whoever has a shelf locked is setting its time afresh."""
    if wanted := sorted(tenants):
        bind = Binder()
        given = dialect.given(bind, {"queue": "name", "tenant": "name"}, wanted)
        source = dialect.join(given, SHELVES.name, {"queue": "g.queue", "tenant": "g.tenant"})
        columns = SHELVES.key_list(dialect)
        asleep = yield from bind.fetch(f"SELECT {columns} FROM {source} WHERE m.wake_at > 0")
        free = yield from SHELVES.select(
            dialect, map(tuple, asleep), columns, lock="update", skip=True
        )
        yield from SHELVES.update(dialect, free, _AWAKE)


def wake_waiting_for(tx: Tx, rows: Iterable[Row]) -> Op[None]:
    """Call for rows that no longer run, or whose leases end sooner than they did."""
    return wake(tx, {(row.departed or row.queue, row.tenant) for row in rows if row.awaited})


def wake_throttled(queue: str) -> Op[None]:
    bind = Binder()
    yield bind.statement(
        f"UPDATE rowq_shelves SET wake_at = 0 WHERE queue = {bind(queue)} AND is_throttled = 1"
    )


def shelve(
    dialect: Dialect, throttles: Throttles, queue: str, priority: int, tenants: Collection[str]
) -> Op[bool]:
    """Shelve those of the tenants that have nothing to claim. Returns whether there were any."""

    def first(names: Sequence[str], shelved: int, span: Span, depth: int = 1) -> Op[_Found]:
        return _first_messages(dialect, queue, priority, names, shelved, span, depth)

    closed = yield from _closed_until(dialect, throttles, queue, tenants)
    # The claim's filter may have hidden due messages, which another consumer wants.
    others = sorted(set(tenants) - closed.keys())
    due = (yield from first(others, 0, "due")) + (yield from first(others, 1, "due"))
    keys = {(queue, name, priority) for name in set(tenants) - {name for name, _, _ in due}}
    yield from SHELVES.ensure(dialect, keys - (yield from SHELVES.existing(dialect, keys)))
    locked = yield from SHELVES.select(
        dialect, keys, "m.tenant, m.wake_at", lock="update", skip=True
    )
    names = [name for name, _ in locked]

    in_view = yield from first(names, 0, "all", _MOST_MARKED // max(len(names), 1) + 1)
    bind = Binder()
    marked = yield from LIVE.table.select(
        dialect,
        [(id_,) for _, _, id_ in in_view],
        "m.id, m.tenant",
        lock="update",
        skip=True,
        where=f"m.queue = {bind(queue)} AND m.priority = {int(priority)}",
        bind=bind,
    )
    owners = {id_: name for name, _, id_ in in_view}
    marked = [(id_,) for id_, name in marked if owners[id_] == name]
    yield from LIVE.table.update(dialect, marked, {"shelved": "1"})

    first_due = {name: due_at for name, due_at, _ in (yield from first(names, 1, "timed"))}
    times = [
        (queue, name, priority, max(due_at, closed.get(name, 1)), int(name in closed))
        for name, due_at in first_due.items()
    ]
    changes = {"wake_at": "g.at", "is_throttled": "g.throttled"}
    yield from SHELVES.update(dialect, times, changes, at="int", throttled="int")
    yield from SHELVES.delete(dialect, [(queue, n, priority) for n in names if n not in first_due])
    return bool(marked) or any(wake_at == 0 for _, wake_at in locked)


def repair(tx: Tx) -> Op[bool]:
    """Unshelve messages that plain SQL has made due, drop empty shelves, and act on old notes."""
    dialect, bind = tx.dialect, Binder()
    same = "o.queue = m.queue AND o.tenant = m.tenant AND o.priority = m.priority"
    overlooked = (
        f"m.tenant IS NOT NULL AND m.shelved = 1 AND m.due_at <= {dialect.now} AND NOT EXISTS "
        f"(SELECT 1 FROM rowq_shelves o WHERE {same} "
        f"AND (o.is_throttled = 1 OR o.wake_at <= {dialect.micros(dialect.now)}))"
    )
    ids = yield from LIVE.table.lock_matching(dialect, bind, overlooked, f"LIMIT {_BATCH}")
    yield from LIVE.table.update(dialect, ids, {"shelved": "0"})
    is_empty = f"NOT EXISTS (SELECT 1 FROM rowq_messages o WHERE {same} AND o.shelved = 1)"
    keys = yield from SHELVES.lock_matching(dialect, Binder(), is_empty, f"LIMIT {_BATCH}")
    # Asked again, since only a statement that begins under the lock sees every mark.
    empty = yield from SHELVES.select(dialect, keys, SHELVES.key_list(dialect), where=is_empty)
    yield from SHELVES.delete(dialect, map(tuple, empty))
    yield from SHELVES.update(dialect, sorted(set(keys) - set(map(tuple, empty))), _AWAKE)
    return (yield from wake_noted(dialect, None)) or _BATCH in (len(ids), len(keys))


_Found = list[tuple[str, int, int]]  # A tenant, a due time and an id.


def _first_messages(
    dialect: Dialect,
    queue: str,
    priority: int,
    names: Sequence[str],
    shelved: int,
    span: Span,
    depth: int,
) -> Op[_Found]:
    if not names:
        return []
    bind = Binder()
    scope = f"m.queue = {bind(queue)} AND m.priority = {int(priority)}"
    probes = [Probe(name, shelved) for name in names]
    records = yield from scans_of(dialect).first_messages(bind, scope, probes, span, depth)
    return [(names[n], due_at, id_) for n, due_at, id_ in records]


def _closed_until(
    dialect: Dialect, throttles: Throttles, queue: str, tenants: Collection[str]
) -> Op[dict[str, int]]:
    """Until when each throttled tenant may sleep. Whatever could let it through sooner is locked
    here, so that such a change comes after this transaction, and finds the shelf to wake."""
    refused = yield from throttles.refused(tenants, lock=True)
    if refused and (throttles.settings.tenant_max_running or throttles.settings.tenant_rate):
        records = yield from queues.QUEUES.select(
            dialect, [(queue,)], "m.settings", lock="update", skip=True
        )
        if [queues.parse_settings(text) for (text,) in records] != [throttles.settings]:
            return {}
    closed = {name: until for name, one in refused.items() if (until := one.closed_until)}
    full = {name: one for name, one in refused.items() if name not in closed}
    return closed | (yield from _await_endings(dialect, full))


def _await_endings(dialect: Dialect, full: Mapping[str, Throttle]) -> Op[dict[str, int]]:
    """Mark the tenants' running messages. Gives each tenant's first lease's end."""
    ids = [(id_,) for one in full.values() for id_ in one.usage.running]
    rows = yield from LIVE.load(dialect, ids, lock="update", skip=True)
    running = {row.id: row for row in rows if row.is_running}
    ends, marked = {}, list[PrimaryKey]()
    for name, one in full.items():
        if all(id_ in running for id_ in one.usage.running):
            theirs = [running[id_] for id_ in one.usage.running]
            ends[name] = min(row.due_at or row.now + _STREAM_WAIT for row in theirs)
            marked += [(row.id,) for row in theirs if not row.awaited]
    yield from LIVE.table.update(dialect, marked, {"awaited": "1"})
    return ends
