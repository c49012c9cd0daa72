"""What a message's ending or edit means to workflows: a child reports, a parent stops waiting.

messages/ending.py calls this, in any kind of transaction. So nothing here waits for a workflow's
lock, and whatever needs a fresh snapshot is left to a wake-up.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rowq.model import transitions
from rowq.model.row import STREAM, Row
from rowq.model.settings import Settings
from rowq.model.workflows import CANCEL, STOPPED, UNSUCCESSFUL
from rowq.store import queues
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey
from rowq.store.workflows import tables
from rowq.store.workflows.tables import CHILDREN, STEPS

# Stores locked rows as their transitions left them, and returns those that have to wait.
Store = Callable[[Sequence[Row], Mapping[str, Settings]], Op[Sequence[Row]]]
# Requeues locked workflows that are dead or dead letters, and returns the ids of those that it did.
Revive = Callable[[Sequence[Row]], Op[set[int]]]
Answer = tuple[str | None, str, str | None, str | None]  # A child's queue, state, result, error.

_UNFINISHED = "('waiting', 'stopping', 'reopened')"
_CANCELLED_AT_ONCE = 2_000


class Ending(NamedTuple):
    row: Row
    state: str  # A final one, or `deleted`. A dead letter is `dead`, although its row lives on.
    is_kept: bool = True  # Whether the message can still be found.


class Uncancelled(NamedTuple):
    workflows: set[int]  # Those that may have more children to cancel.
    can_go_on: bool  # False if those children are locked, so that a call at once would not help.


def report(tx: Tx, endings: Sequence[Ending], store: Store) -> Op[None]:
    """Call once the rows have been written."""
    dialect = tx.dialect
    children = [(row, state) for row, state, _ in endings if row.parent_id is not None]
    yield from _tell_parents(tx, {(r.parent_id, r.id): _answer_of(r, end) for r, end in children})
    workflows = [one for one in endings if one.row.workflow_state is not None]
    unfinished = yield from stop_waiting(dialect, [one.row.id for one in workflows])
    unfinished, _ = yield from cancel_unwanted_children(tx, unfinished, store)
    # A caller's snapshot may not show the newest steps and children.
    unfinished |= {one.row.id for one in workflows if tx.borrowed or not one.is_kept}
    were_in = {row.id: row.departed or row.queue for row, _, _ in workflows}
    yield from tables.leave_wakeups(dialect, unfinished, cancels=True, queues=were_in)


def _answer_of(row: Row, state: str) -> Answer:
    result = row.result if state == "done" else None
    return row.departed or row.queue, state, result, row.last_error if state == "dead" else None


def _tell_parents(tx: Tx, answers: Mapping[PrimaryKey, Answer]) -> Op[None]:
    """Each child's answer is copied to a row of its own, which retention cannot take away."""
    dialect = tx.dialect
    records: list[tuple[Any, ...]] = []
    columns = f"{CHILDREN.key_list(dialect)}, m.state, m.queue"
    children = yield from CHILDREN.select(dialect, answers, columns, lock="update")
    for *key, was, sent_to in children:
        if was == "open":
            queue, *answer = answers[tuple(key)]
            records.append((*key, queue or sent_to, *answer))
    changes = {name: f"g.{name}" for name in ("queue", "state", "result", "error")}
    yield from CHILDREN.update(
        dialect, records, changes, queue="name", state="name", result="text", error="text"
    )
    yield from wake(tx, {record[0] for record in records})


def wake(tx: Tx, ids: Collection[int]) -> Op[None]:
    tx.woken.update((yield from tables.leave_wakeups(tx.dialect, ids)))


def readmit(dialect: Dialect, rows: Sequence[Row], revive: Revive) -> Op[set[int]]:
    """For messages that are to run again. A child may do so only if its answer will count: its step
    still waits, or its workflow died at that step, and is then revived. Returns the others' ids."""
    children = {(row.parent_id, row.id) for row in rows if row.parent_id is not None}
    columns = f"{CHILDREN.key_list(dialect)}, m.step"
    if not (records := (yield from CHILDREN.select(dialect, children, columns))):
        return {id_ for _, id_ in children}
    theirs = f"workflow_id IN {tables.listed({workflow for workflow, _, _ in records})}"
    current = yield from Binder().fetch(
        f"SELECT m.workflow_id, m.name, m.place FROM rowq_steps m WHERE m.{theirs} "
        "AND (m.state IN ('waiting', 'reopened', 'cancelled') OR (m.workflow_id, m.place) IN "
        f"(SELECT o.workflow_id, MAX(o.place) FROM rowq_steps o WHERE o.{theirs} GROUP BY 1))"
    )
    places = {(workflow, place) for workflow, _, place in records}
    keys = [(workflow, name) for workflow, name, place in current if (workflow, place) in places]
    # The lock keeps each step from finishing meanwhile, after which its children must not change.
    columns = f"{STEPS.key_list(dialect)}, m.place, m.state"
    steps = yield from STEPS.select(dialect, keys, columns, lock="update")
    closed = {w: state for w, _, _, state in steps if state in (*UNSUCCESSFUL, "cancelled")}
    reopened = yield from _reopen_workflows(dialect, closed, revive)
    keys = [(w, name) for w, name, _, state in steps if w in reopened and state == closed[w]]
    yield from STEPS.update(dialect, keys, {"state": "'reopened'"})
    waiting = {
        (workflow, place)
        for workflow, name, place, state in steps
        if state in ("waiting", "reopened") or (workflow, name) in keys
    }
    wanted = {(workflow, id_) for workflow, id_, place in records if (workflow, place) in waiting}
    yield from mark_open(dialect, sorted(wanted))
    return {id_ for _, id_ in children - wanted}


def _reopen_workflows(dialect: Dialect, closed: Mapping[int, str], revive: Revive) -> Op[set[int]]:
    """Those that will take up their step again, given its state. A cancelled one stays so."""
    live = yield from LIVE.load(dialect, zip(closed), lock="update", skip=True, state=True)
    ended = yield from tables.in_history(dialect, closed.keys() - {r.id for r in live}, "update")
    rows = [
        row
        for row in (*live, *ended)
        if row.workflow_state == STOPPED or closed[row.id] == "cancelled"
    ]
    revived = yield from revive([row for row in rows if row.state == "dead" or row.died_in])
    return revived | {row.id for row in rows if not row.is_final and not row.died_in}


def mark_open(dialect: Dialect, keys: Sequence[tuple[int, int]]) -> Op[None]:
    changes = {"state": "'open'", "was_told": "0", "result": "NULL", "error": "NULL"}
    return CHILDREN.update(dialect, keys, changes)


def stop_waiting(dialect: Dialect, ids: Collection[int]) -> Op[set[int]]:
    """Cancel the waiting steps of workflows that have ended. Returns those that had any."""
    if not ids:
        return set()
    keys = yield from Binder().fetch(
        "SELECT m.workflow_id, m.name FROM rowq_steps m "
        f"WHERE m.workflow_id IN {tables.listed(ids)} AND m.state IN {_UNFINISHED}"
    )
    changes = {"state": "'cancelled'", "finished_at": dialect.now}
    yield from STEPS.update(dialect, list(map(tuple, keys)), changes)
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
        f"AND m.workflow_id IN {tables.listed(ids)} AND m.was_told = 0 AND NOT {is_wanted} "
        f"LIMIT {_CANCELLED_AT_ONCE}"
    )
    parents: dict[int, int] = {id_: workflow for id_, workflow in records}  # noqa: C416
    rows = yield from LIVE.load(dialect, [(id_,) for id_ in parents], lock="update", skip=True)
    locked = yield from LIVE.table.existing(
        dialect, [(id_,) for id_ in parents.keys() - {row.id for row in rows}]
    )
    # A stream cannot be told to stop. What it holds is cancelled if it ever comes back.
    for row in rows:
        if row.holder == STREAM:
            row.cancel_requested = CANCEL
        else:
            transitions.cancel_from_outside(row)
            if row.is_running and row.must_stop:  # Should its holder die, upkeep then ends it.
                row.expires_at = row.now
    settings = yield from queues.settings_of(dialect, {row.queue for row in rows})
    left = {row.id for row in (yield from store(rows, settings))} | {id_ for (id_,) in locked}
    told = [(parents[row.id], row.id) for row in rows if row.id not in left]
    yield from CHILDREN.update(dialect, told, {"was_told": "1"})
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
    answers = {id_: _answer_of(row, row.state) for id_, row in ended.items()}
    answers |= dict.fromkeys(deleted, (None, "deleted", None, None))
    yield from _tell_parents(tx, {key: answers[key[1]] for key in keys if key[1] in answers})


def requeued(dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
    """Call once the rows are live again. Each still has the `state` that it ended in."""
    afresh = [row.id for row in rows if row.workflow_state is not None and row.state == "done"]
    return tables.forget(dialect, afresh)


def reschedule(dialect: Dialect, due: Mapping[tuple[int, str], int]) -> Op[set[int]]:
    """Move the ends of sleeps, given by workflow and step. Returns the workflows that wait for
    something else, which no time can bring."""
    columns = f"{STEPS.key_list(dialect)}, m.kind"
    steps = yield from STEPS.select(dialect, due, columns, where=f"m.state IN {_UNFINISHED}")
    sleeps = [(id_, name, due[id_, name]) for id_, name, kind in steps if kind == "sleep"]
    changes = {"deadline": dialect.moment("g.deadline")}
    yield from STEPS.update(dialect, sleeps, changes, deadline="int")
    return {id_ for id_, _, kind in steps if kind != "sleep"}


def removed_from_history(dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
    were_in = {row.id: row.queue for row in rows if row.workflow_state is not None}
    yield from tables.leave_wakeups(dialect, were_in, cancels=True, queues=were_in)


def prune(tx: Tx, keys: Sequence[PrimaryKey]) -> Op[None]:
    """Call before deleting rows of history. A withdrawn one may be of a workflow that lives on."""
    if not keys or not (yield from Binder().fetch("SELECT 1 FROM rowq_steps LIMIT 1")):
        return
    has_steps = "m.workflow_state IS NOT NULL AND m.withdrawn = 0"
    found = yield from HISTORY.table.select(tx.dialect, keys, "m.id", where=has_steps)
    yield from tables.forget_unless_locked(tx, [id_ for (id_,) in found])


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
    yield from STEPS.update(dialect, records, changes, deadline="int")


# Upkeep, for endings that plain SQL has made.

_BATCH = 1_000
_SWEPT_ROWS = 10_000


def has_rows(tx: Tx) -> Op[bool]:
    """Whether there is anything to look through."""
    tests = [f"EXISTS (SELECT 1 FROM {table.name})" for table in tables.OWNED]
    return bool((yield from Binder().fetch(f"SELECT {' OR '.join(tests)}"))[0][0])


def find_unreported_children(tx: Tx) -> Op[bool]:
    """Returns whether there may be more."""
    records = yield from Binder().fetch(
        f"SELECT m.workflow_id, m.child_id {tables.open_children(tx.dialect)} "
        f"AND (SELECT o.id FROM rowq_messages o WHERE o.id = m.child_id) IS NULL LIMIT {_BATCH}"
    )
    yield from reconcile(tx, [(workflow, id_) for workflow, id_ in records])
    return len(records) == _BATCH


def find_unreported_workflows(tx: Tx) -> Op[bool]:
    """Have the children cancelled whose workflow has ended."""
    records = yield from Binder().fetch(
        f"SELECT c.id FROM (SELECT DISTINCT m.workflow_id AS id {tables.open_children(tx.dialect)})"
        f" c WHERE (SELECT o.id FROM rowq_messages o WHERE o.id = c.id) IS NULL LIMIT {_BATCH}"
    )
    yield from tables.leave_wakeups(tx.dialect, [id_ for (id_,) in records], cancels=True)
    return False


class Sweep:
    """Looks for rows whose workflow is gone. They are rare and the tables are large, so each call
    reads one stretch of each table, and the next call goes on from there."""

    def __init__(self) -> None:
        self._after = dict.fromkeys(tables.OWNED, -1)

    def __call__(self, tx: Tx) -> Op[bool]:
        """Returns whether it found any, and has not come to the end."""
        goes_on = False
        for table, after in self._after.items():
            bind = Binder()
            records = yield from bind.fetch(
                f"SELECT m.workflow_id FROM {table.name} m WHERE m.workflow_id > {bind(after)} "
                f"ORDER BY m.workflow_id LIMIT {_SWEPT_ROWS}"
            )
            gone = yield from tables.vanished(tx.dialect, {id_ for (id_,) in records})
            yield from tables.leave_wakeups(tx.dialect, gone, cancels=True)
            has_more = len(records) == _SWEPT_ROWS
            self._after[table] = records[-1][0] if has_more else -1
            goes_on |= has_more and bool(gone)
        return goes_on
