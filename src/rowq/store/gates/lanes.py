"""A lane holds one tenant's due messages of one priority, out of the way of other tenants'.

In the queue's own index one tenant's flood would stand in front of everyone else. So such messages
are parked: they lose their `due_at`, and get a place in the index of lanes. `rowq_lanes` has a row
for each lane that has messages, and messages/turns.py goes through those rows. A tenant with
nothing due has no lane, and the lane of a throttled one is closed, so claims pay for neither.

Only claims know of lanes. A Row shows a parked message as simply due, and any write of its due time
takes it out of its lane (layouts/own.py).

No message may be left without its lane, and no lane closed that could go on. So a lane is deleted
only under its lock, after a look that finds it empty, and closed only under its tenant's lock.
Whoever parks a message or frees a slot without those locks leaves a note (store/notes.py).
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rowq.model.filters import Filter
from rowq.model.limits import MAX_PRIORITY
from rowq.model.row import IN_LANE, Row
from rowq.store import notes
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.gates.limits import LIMITS, Owner
from rowq.store.layouts.own import LIVE
from rowq.store.notes import Note
from rowq.store.reads.filters import compile_filter
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table

LANES = Table("rowq_lanes", queue="name", tenant="name", priority="int")
_OF_TENANT = Table(LANES.name, queue="name", tenant="name")
_MESSAGES, _TURNS = "rowq_messages_lane", "rowq_lanes_turn"
_BATCH = 1_000
_MOST_PROBES = 250

Place = tuple[int, int]  # In a lane: a message's due time and its id.


class Lane(NamedTuple):
    queue: str
    tenant: str  # Empty for the messages that have none.
    priority: int


def first_opening(dialect: Dialect, queue: str, *, closed: bool = False) -> str:
    """SQL for when a lane is next open: 0 if one is, NULL if there is none. `queue` is SQL too."""
    which = f"{_in_turns(dialect, queue)} AND l.opens_at >= {int(closed)}"
    return f"(SELECT l.opens_at {which} ORDER BY l.opens_at LIMIT 1)"


def any_open(dialect: Dialect, queue: str, now: int, test: Filter | None) -> Op[bool]:
    """Whether a message that passes is in a lane that is open, or whose time has come."""
    bind = Binder()
    passes = "TRUE" if test is None else compile_filter(dialect, bind, LIVE, test)
    which = f"{_in_turns(dialect, bind(queue))} AND l.opens_at <= {now:d}"
    return bool(
        (yield from bind.fetch(f"SELECT 1 {which} AND {_has_any(dialect, passes)} LIMIT 1"))
    )


def park(tx: Tx, rows: Sequence[Row]) -> Op[None]:
    """Put locked, due messages in their lanes."""
    dialect = tx.dialect
    parked = {"lane_at": dialect.micros("m.due_at"), "ready_at": "m.due_at", "due_at": "NULL"}
    keys = [(row.id,) for row in rows]
    yield from LIVE.table.update(dialect, keys, parked | {"holder": f"'{IN_LANE}'"})
    busy = yield from _make(tx, {Lane(r.queue, r.tenant or "", r.priority) for r in rows})
    yield from notes.leave(dialect, list(map(_note_of, busy)))


def act_on(tx: Tx, noted: Collection[Note]) -> Op[set[Note]]:
    """Returns the notes that must wait for a lock."""
    dialect = tx.dialect
    about = [(one.queue, one.tenant, one.priority) for one in noted if one.tenant is not None]
    busy = yield from _make(tx, {Lane(q, t, p) for q, t, p in about if p is not None})
    freed: set[PrimaryKey] = {Owner(q, t) for q, t, p in about if p is None}
    staying = {key[:2] for key in (yield from LIMITS.try_lock(tx, freed)).busy}
    tenants, columns = {key[:2] for key in freed} - staying, LANES.key_list(dialect)
    closed = yield from _OF_TENANT.select(dialect, tenants, columns, where="m.opens_at > 0")
    locked = yield from lock(dialect, [Lane(*key) for key in closed])
    yield from LANES.update(dialect, sorted(locked), {"opens_at": "0"})
    staying |= {key[:2] for key in set(map(tuple, closed)) - locked}
    return set(map(_note_of, busy)) | {Note(queue, tenant=tenant) for queue, tenant in staying}


def reopen_due(dialect: Dialect, queue: str, now: int) -> Op[bool]:
    """Open the lanes whose time has come. Returns whether there may be more."""
    bind = Binder()
    where = f"m.queue = {bind(queue)} AND m.opens_at >= 0 AND m.opens_at BETWEEN 1 AND {now:d}"
    rest = f"ORDER BY m.opens_at LIMIT {_BATCH}"
    keys = yield from LANES.lock_matching(dialect, bind, where, rest, _TURNS)
    yield from LANES.update(dialect, keys, {"opens_at": "0"})
    return len(keys) == _BATCH


def reopen_all(queue: str) -> Op[None]:
    """Call with the queue's settings locked."""
    bind = Binder()
    yield bind.statement(
        f"UPDATE {LANES.name} SET opens_at = 0 WHERE queue = {bind(queue)} AND opens_at > 0"
    )


def last_open(dialect: Dialect, queue: str, below: int) -> Op[tuple[int, int] | None]:
    """The next priority that has an open lane, and the last turn there."""
    bind = Binder(has_one_plan=True)
    records = yield from bind.fetch(
        f"SELECT l.priority, l.turn {_in_turns(dialect, bind(queue))} AND l.opens_at = 0 "
        f"AND l.priority < {bind(below)} ORDER BY l.priority DESC, l.turn DESC LIMIT 1"
    )
    return (records[0][0], records[0][1]) if records else None


def in_turn(
    dialect: Dialect,
    queue: str,
    priority: int,
    after: tuple[int, str] | None,
    limit: int,
    only: str | None,
    test: Filter | None,
) -> Op[list[tuple[int, str]]]:
    """The next open lanes, each as its turn and its tenant. Given a `test`, it leaves out those
    whose messages all fail it."""
    bind = Binder(has_one_plan=test is None)
    source = f"{_in_turns(dialect, bind(queue))} AND l.opens_at = 0"
    if only is not None:  # In a form that only the primary key serves.
        named = f"l.queue = {bind(queue)} AND l.tenant = {bind(only)}"
        source = f"FROM {LANES.name} l WHERE {named} AND l.opens_at + 0 = 0"
    source += f" AND l.priority = {priority:d}"
    if after is not None:
        place = [dialect.typed(bind(after[0]), "int"), dialect.typed(bind(after[1]), "name")]
        source += f" AND {dialect.beyond(['l.turn', 'l.tenant'], place)}"
    if test is not None:
        passes = compile_filter(dialect, bind, LIVE, test)
        source += f" AND ({_has_any(dialect, passes)} OR NOT {_has_any(dialect, 'TRUE')})"
    records = yield from bind.fetch(
        f"SELECT l.turn, l.tenant {source} ORDER BY l.turn, l.tenant "
        f"LIMIT {dialect.limit(bind(limit))}"
    )
    return [(turn, tenant) for turn, tenant in records]


def first_messages(
    dialect: Dialect, starts: Mapping[Lane, Place | None], depth: int, test: Filter | None = None
) -> Op[dict[Lane, list[Place]]]:
    """Up to `depth` messages of each lane of one queue, after the place given. It takes no lock."""
    lanes, bind = list(starts), Binder(has_one_plan=test is None and len(starts) == 1)
    passes = "TRUE" if test is None else compile_filter(dialect, bind, LIVE, test)
    queue, limit = bind(lanes[0].queue if lanes else ""), dialect.limit(bind(depth))
    goes_on = any(starts.values())

    def first(columns: str, tenant: str, priority: str, after: Sequence[str]) -> str:
        start = f"AND {dialect.beyond(['m.lane_at', 'm.id'], after)}" if after else ""
        return (
            f"SELECT {columns} {_parked(dialect, queue, tenant, priority)} {start} AND {passes} "
            f"ORDER BY m.tenant, m.priority, m.lane_at, m.id LIMIT {limit}"
        )

    def spelt_out(n: int, tenant: str) -> str:
        after = [dialect.typed(bind(part), "int") for part in starts[lanes[n]] or ()]
        probe = first(f"{n}, m.lane_at, m.id", tenant, f"{lanes[n].priority:d}", after)
        return f"SELECT * FROM ({probe})" if dialect.family == "sqlite" else f"({probe})"

    selects = [spelt_out(n, "IS NULL") for n, lane in enumerate(lanes) if not lane.tenant]
    if dialect.family == "mysql":  # A subquery there makes no index range of an outer row's values.
        selects += [spelt_out(n, f"= {bind(lane.tenant)}") for n, lane in enumerate(lanes)]
    elif lanes:
        kinds: dict[str, ValueType] = {"n": "int", "tenant": "name", "priority": "int"}
        rows = [(n, *lane[1:], *(starts[lane] or (-(2**62), 0))) for n, lane in enumerate(lanes)]
        given = dialect.given(bind, kinds | {"place": "int", "id": "int"}, rows)
        of_each = ("= g.tenant", "g.priority", ("g.place", "g.id") if goes_on else ())
        each = f"LATERAL ({first('m.lane_at, m.id', *of_each)}) o"
        if dialect.family == "sqlite":
            each = f"rowq_messages o WHERE o.id IN ({first('m.id', *of_each)})"
        selects.append(f"SELECT g.n, o.lane_at, o.id FROM {given} CROSS JOIN {each}")
    found: list[list[Place]] = [[] for _ in lanes]
    for at in range(0, len(selects), _MOST_PROBES):
        union = " UNION ALL ".join(selects[at : at + _MOST_PROBES])
        for n, lane_at, id_ in (yield from bind.fetch(union)):
            found[n].append((lane_at, id_))
    return {lane: sorted(places)[:depth] for lane, places in zip(lanes, found, strict=True)}


def empty(dialect: Dialect, among: set[Lane]) -> Op[set[Lane]]:
    left = yield from first_messages(dialect, dict.fromkeys(among), 1)
    return {lane for lane, places in left.items() if not places}


def some_messages(dialect: Dialect, queue: str, limit: int) -> Op[list[PrimaryKey]]:
    """The keys of the first messages of the lanes that are next in turn."""
    if (first := (yield from last_open(dialect, queue, MAX_PRIORITY + 1))) is None:
        return []
    found = yield from in_turn(dialect, queue, first[0], None, _MOST_PROBES, None, None)
    starts = dict.fromkeys(Lane(queue, tenant, first[0]) for _, tenant in found)
    places = yield from first_messages(dialect, starts, limit // max(len(starts), 1))
    return [(id_,) for theirs in places.values() for _, id_ in theirs]


def lock(dialect: Dialect, lanes: Collection[Lane]) -> Op[set[Lane]]:
    """Those that exist, and that no other claim has."""
    columns = LANES.key_list(dialect)
    records = yield from LANES.select(dialect, lanes, columns, lock="update", skip=True)
    return {Lane(*key) for key in records}


def repair(tx: Tx) -> Op[bool]:
    """Make lanes for parked messages whose queue, tenant or priority plain SQL has changed."""
    same = "l.queue = p.queue AND l.tenant = COALESCE(p.tenant, '') AND l.priority = p.priority"
    records = yield from Binder().fetch(
        "SELECT p.queue, COALESCE(p.tenant, ''), p.priority FROM (SELECT DISTINCT m.queue, "
        f"m.tenant, m.priority FROM {tx.dialect.using_index(LIVE.table.name, _MESSAGES)} "
        f"WHERE m.lane_at IS NOT NULL) p WHERE (SELECT 1 FROM {LANES.name} l WHERE {same}) IS NULL "
        f"LIMIT {_BATCH}"
    )
    yield from _make(tx, {Lane(*key) for key in records})
    tx.woken.update(queue for queue, _, _ in records)
    return len(records) == _BATCH


def forget_empty(tx: Tx) -> Op[bool]:
    """Edits and people empty lanes that no claim may ever visit."""
    dialect = tx.dialect
    records = yield from Binder().fetch(
        f"SELECT l.queue, l.tenant, l.priority FROM {LANES.name} l "
        f"WHERE NOT {_has_any(dialect, 'TRUE')} LIMIT {_BATCH}"
    )
    locked = yield from lock(dialect, [Lane(*key) for key in records])
    for queue in {lane.queue for lane in locked}:
        theirs = {lane for lane in locked if lane.queue == queue}
        yield from LANES.delete(dialect, (yield from empty(dialect, theirs)))
    return len(locked) == _BATCH


def _make(tx: Tx, lanes: set[Lane]) -> Op[set[Lane]]:
    """New lanes go to the back. Returns those that another claim has, and may take away."""
    busy, missing = yield from LANES.try_lock(tx, lanes)
    turns = {}
    for queue, priority in {(queue, priority) for queue, _, priority in missing}:
        last = yield from last_open(tx.dialect, queue, priority + 1)
        turns[queue, priority] = last[1] + 1 if last and last[0] == priority else 0
    rows = [
        (queue, tenant, priority, turns[queue, priority]) for queue, tenant, priority in missing
    ]
    return {
        Lane(*key) for key in busy.union((yield from LANES.ensure_if_free(tx, rows, turn="int")))
    }


def _note_of(lane: Lane) -> Note:
    return Note(lane.queue, tenant=lane.tenant, priority=lane.priority)


def _in_turns(dialect: Dialect, queue: str) -> str:
    source = dialect.using_index(LANES.name, _TURNS, "l")
    return f"FROM {source} WHERE l.queue = {queue} AND l.opens_at >= 0"


def _parked(dialect: Dialect, queue: str, tenant: str, priority: str) -> str:
    return (
        f"FROM {dialect.using_index(LIVE.table.name, _MESSAGES)} WHERE m.queue = {queue} "
        f"AND m.tenant {tenant} AND m.priority = {priority} AND m.lane_at IS NOT NULL"
    )


def _has_any(dialect: Dialect, test: str) -> str:
    """Whether the lane `l` has a message that passes."""
    # The order keeps PostgreSQL to the index of lanes. The others are told, and might sort.
    order = "ORDER BY m.tenant, m.lane_at" if dialect.family == "postgresql" else ""
    named, unnamed = (
        f"(SELECT 1 {_parked(dialect, 'l.queue', tenant, 'l.priority')} AND {test} {order} LIMIT 1)"
        for tenant in ("= l.tenant", "IS NULL")
    )
    return f"(COALESCE({named}, CASE WHEN l.tenant = '' THEN {unnamed} END) IS NOT NULL)"
