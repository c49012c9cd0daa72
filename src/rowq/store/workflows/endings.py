"""What a message's ending or edit means to workflows: a child reports, a parent stops waiting.

messages/ending.py calls this, in any kind of transaction. So nothing here waits for a workflow's
lock, and whatever needs a fresh snapshot is left to a wake-up.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rowq.model import transitions
from rowq.model.row import STREAM, Row
from rowq.model.settings import Settings
from rowq.model.workflows import STOPPED, UNENDED
from rowq.store import queues
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey
from rowq.store.workflows import tables
from rowq.store.workflows.tables import CHILDREN, STEPS

# Stores locked rows as their transitions left them, and returns those that have to wait.
Store = Callable[[Sequence[Row], Mapping[str, Settings]], Op[Sequence[Row]]]

_CANCELLED_AT_ONCE = 2_000


class Ending(NamedTuple):
    row: Row
    state: str  # A final one, or `deleted`. A dead letter is `dead`, although its row lives on.
    is_kept: bool = True  # Whether the message can still be found.


class Uncancelled(NamedTuple):
    workflows: set[int]  # Those that may have more children to cancel.
    can_go_on: bool  # False if those children are locked, so that a call at once would not help.


def report(tx: Tx, endings: Sequence[Ending], store: Store | None) -> Op[None]:
    """Call once the rows have been written. Without `store`, children are cancelled later."""
    dialect = tx.dialect
    yield from tell_parents(tx, [one for one in endings if one.row.parent_id is not None])
    workflows = [one for one in endings if one.row.workflow_state is not None]
    dead_letters = [(row.id,) for row, state, _ in workflows if state == "dead" and row.departed]
    yield from LIVE.table.update(dialect, dead_letters, {"workflow_state": f"'{STOPPED}'"})
    unfinished = yield from stop_waiting(dialect, [one.row.id for one in workflows])
    if store is not None:
        unfinished, _ = yield from cancel_unwanted_children(tx, unfinished, store)
    # A caller's snapshot may not show the newest steps and children.
    unfinished |= {one.row.id for one in workflows if tx.borrowed or not one.is_kept}
    were_in = {row.id: row.departed or row.queue for row, _, _ in workflows}
    yield from tables.leave_wakeups(dialect, unfinished, cancels=True, queues=were_in)


def tell_parents(tx: Tx, endings: Sequence[Ending]) -> Op[None]:
    """Each child's answer is copied to a row of its own, which retention cannot take away."""
    dialect = tx.dialect
    by_key = {(one.row.parent_id, one.row.id): one for one in endings}
    columns = f"{CHILDREN.key_list(dialect)}, m.state"
    records: list[tuple[Any, ...]] = []
    for *key, was in (yield from CHILDREN.select(dialect, by_key, columns, lock="update")):
        if was in UNENDED:
            row, state, _ = by_key[key[0], key[1]]
            queue = row.departed or row.queue
            error = row.last_error if state == "dead" else None
            records.append((*key, queue, state, row.result if state == "done" else None, error))
    changes = {name: f"g.{name}" for name in ("queue", "state", "result", "error")}
    yield from CHILDREN.update(
        dialect, records, changes, queue="name", state="name", result="text", error="text"
    )
    yield from wake(tx, {record[0] for record in records})


def wake(tx: Tx, ids: Collection[int]) -> Op[None]:
    tx.woken.update((yield from tables.leave_wakeups(tx.dialect, ids)))


def rejoin(dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
    """A child that comes back to life is waited for again, if its step has not finished."""
    keys = [(row.parent_id, row.id) for row in rows if row.parent_id is not None]
    columns = f"{CHILDREN.key_list(dialect)}, m.step"
    ended = yield from CHILDREN.select(dialect, keys, columns, where="m.state <> 'open'")
    waiting = yield from _waiting_steps({workflow for workflow, _, _ in ended})
    # The lock keeps each step from finishing meanwhile, after which its children must not change.
    names = [(workflow, name) for workflow, name, _ in waiting]
    locked = yield from STEPS.select(
        dialect, names, "m.workflow_id, m.place", lock="update", where="m.state = 'waiting'"
    )
    steps = set(map(tuple, locked))
    wanted = [(workflow, id_) for workflow, id_, step in ended if (workflow, step) in steps]
    yield from mark_open(dialect, wanted)


def mark_open(dialect: Dialect, keys: Sequence[tuple[int, int]]) -> Op[None]:
    return CHILDREN.update(dialect, keys, {"state": "'open'", "result": "NULL", "error": "NULL"})


def stop_waiting(dialect: Dialect, ids: Collection[int]) -> Op[set[int]]:
    """Cancel the waiting steps of workflows that have ended. Returns those that had any."""
    keys = [(workflow, name) for workflow, name, _ in (yield from _waiting_steps(ids))]
    yield from STEPS.update(dialect, keys, {"state": "'cancelled'", "finished_at": dialect.now})
    return {workflow for workflow, _ in keys}


def cancel_unwanted_children(tx: Tx, ids: Collection[int], store: Store) -> Op[Uncancelled]:
    """Cancel a batch of the children that no step waits for."""
    if not ids:
        return Uncancelled(set(), False)
    dialect = tx.dialect
    is_wanted = (
        "m.step IN (SELECT o.place FROM rowq_steps o WHERE o.workflow_id = m.workflow_id "
        "AND o.state IN ('waiting', 'reopened'))"
    )
    records = yield from Binder().fetch(
        f"SELECT m.child_id, m.workflow_id {tables.open_children(dialect)} "
        f"AND m.workflow_id IN {tables.listed(ids)} AND NOT {is_wanted} LIMIT {_CANCELLED_AT_ONCE}"
    )
    parents: dict[int, int] = {id_: workflow for id_, workflow in records}  # noqa: C416
    rows = yield from LIVE.load(dialect, [(id_,) for id_ in parents], lock="update", skip=True)
    locked = yield from LIVE.table.existing(
        dialect, [(id_,) for id_ in parents.keys() - {row.id for row in rows}]
    )
    # A stream cannot be told to stop. What it holds is cancelled if it ever comes back.
    for row in rows:
        if row.holder == STREAM:
            row.cancel_requested = 1
        else:
            transitions.cancel_from_outside(row)
    settings = yield from queues.settings_of(dialect, {row.queue for row in rows})
    left = {row.id for row in (yield from store(rows, settings))} | {id_ for (id_,) in locked}
    told = [(parents[row.id], row.id) for row in rows if not row.is_final and row.id not in left]
    yield from CHILDREN.update(dialect, told, {"state": "'cancelling'"})
    gone = parents.keys() - left - {row.id for row in rows}
    yield from reconcile(tx, [(parents[id_], id_) for id_ in gone])
    if len(records) == _CANCELLED_AT_ONCE:
        return Uncancelled(set(ids), len(left) < len(records))
    return Uncancelled({parents[id_] for id_ in left}, False)


def reconcile(tx: Tx, keys: Sequence[tuple[int, int]]) -> Op[None]:
    """Report for children that are no longer live. Plain SQL ends a child without telling its
    workflow."""
    dialect = tx.dialect
    ids = [id_ for _, id_ in keys]
    ended = {row.id: row for row in (yield from tables.in_history(dialect, ids))}
    deleted = yield from tables.vanished(dialect, set(ids) - ended.keys())
    endings, lost = [], defaultdict(list)
    for workflow, id_ in keys:
        if row := ended.get(id_):
            row.parent_id = workflow
            endings.append(Ending(row, row.state))
        elif id_ in deleted:
            lost[workflow].append(id_)
    yield from tell_parents(tx, endings)
    unanswered = yield from CHILDREN.select(
        dialect,
        [(workflow, id_) for workflow, theirs in lost.items() for id_ in theirs],
        CHILDREN.key_list(dialect),
        lock="update",
        where="m.state = 'open'",
    )
    yield from CHILDREN.update(dialect, unanswered, {"state": "'deleted'"})
    yield from wake(tx, {workflow for workflow, _ in unanswered})


def _waiting_steps(ids: Collection[int]) -> Op[list[tuple[int, str, int]]]:
    """Each as its workflow, its name and its position."""
    if not ids:
        return []
    records = yield from Binder().fetch(
        "SELECT m.workflow_id, m.name, m.place FROM rowq_steps m "
        f"WHERE m.workflow_id IN {tables.listed(ids)} AND m.state = 'waiting'"
    )
    return [(workflow, name, position) for workflow, name, position in records]


def requeued(dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
    """Call once the rows are live again. Each still has the `state` that it ended in."""
    yield from rejoin(dialect, rows)
    workflows = [row for row in rows if row.workflow_state is not None]
    afresh = [row.id for row in workflows if row.state == "done"]
    yield from tables.forget(dialect, afresh)
    states = [(row.id, None if row.state == "done" else STOPPED) for row in workflows]
    yield from LIVE.table.update(dialect, states, {"workflow_state": "g.state"}, state="name")


def removed_from_history(dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
    were_in = {row.id: row.queue for row in rows if row.workflow_state is not None}
    yield from tables.leave_wakeups(dialect, were_in, cancels=True, queues=were_in)


def prune(dialect: Dialect, keys: Sequence[PrimaryKey]) -> Op[None]:
    """Call before deleting rows of history. A withdrawn one may be of a workflow that lives on."""
    if not keys or not (yield from Binder().fetch("SELECT 1 FROM rowq_steps LIMIT 1")):
        return
    has_steps = "m.workflow_state IS NOT NULL AND m.withdrawn = 0"
    found = yield from HISTORY.table.select(dialect, keys, "m.id", where=has_steps)
    yield from tables.forget_unless_locked(dialect, [id_ for (id_,) in found])


def bring_deadlines_forward(dialect: Dialect, spans: Mapping[int, int]) -> Op[None]:
    """For tests that skip ahead. `spans` gives the microseconds that pass for each workflow."""
    if not spans:
        return
    found = yield from Binder().fetch(
        f"SELECT m.workflow_id, m.name, {dialect.micros('m.deadline')} FROM rowq_steps m "
        f"WHERE m.workflow_id IN {tables.listed(spans)} AND m.state = 'waiting' "
        "AND m.deadline IS NOT NULL"
    )
    records = [(id_, name, max(deadline - spans[id_], 0)) for id_, name, deadline in found]
    changes = {"deadline": dialect.moment("g.deadline")}
    yield from tables.STEPS.update(dialect, records, changes, deadline="int")
