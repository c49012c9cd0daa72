"""Makes a waiting workflow due once what it waits for has come.

A child's ending cannot do that itself. Two children that end at once would each miss the other's
ending. And one that ends in a caller's transaction may have an old snapshot, and would keep its
workflow's row locked from every other child until the caller commits.

So an ending, a signal and a workflow that has just begun to wait each only leave a wake-up, which
is a note (store/notes.py) for the workflow's queue. Whoever acts on it takes the workflow's lock,
looks at its step, and makes it due if the step can finish. Whichever event commits last leaves a
wake-up that is acted on after all of them, so none can be missed.
"""

from collections.abc import Collection

from rowq.model import transitions
from rowq.model.row import LEASED, STREAM, Row
from rowq.store import notes
from rowq.store.dialects.base import Dialect
from rowq.store.gates import lanes
from rowq.store.layouts.own import LIVE
from rowq.store.messages import ending
from rowq.store.notes import Note
from rowq.store.statement import Op, Tx
from rowq.store.workflows import endings, tables
from rowq.store.workflows.tables import STEPS


def act_on(tx: Tx, queue: str | None = None) -> Op[bool]:
    """Deal with a batch of notes of every kind. Returns whether there may be more to do."""

    def act(noted: set[Note]) -> Op[set[Note]]:
        wakeups = {one for one in noted if one.workflow_id is not None}
        return (yield from resume(tx, wakeups)) | (yield from lanes.act_on(tx, noted))

    return notes.act_on(tx.dialect, queue, act)


def resume(tx: Tx, wakeups: set[Note]) -> Op[set[Note]]:
    """Returns the wake-ups that must wait for a lock."""
    dialect = tx.dialect
    queues = {one.workflow_id: one.queue for one in wakeups if one.workflow_id is not None}
    ids = set(queues)
    cancelling = {one.workflow_id for one in wakeups if one.workflow_id and one.cancels}
    live = yield from LIVE.load(dialect, [(id_,) for id_ in ids], lock="renew", skip=True)
    others = ids - {row.id for row in live}
    ended = {row.id for row in (yield from tables.in_history(dialect, others, "update"))}
    gone = yield from tables.vanished(dialect, others - ended)
    locked = others - ended - gone

    stopped = {row.id for row in live if row.died_in and not row.waits_for}
    cancelling |= yield from endings.stop_waiting(dialect, ended | gone | stopped)
    yield from _make_due(tx, [row for row in live if _is_waiting(row) and row.id not in stopped])
    unfinished, can_go_on = yield from endings.cancel_unwanted_children(
        tx, cancelling - locked, ending.storing(tx)
    )
    locked |= yield from tables.forget_unless_locked(tx, gone - unfinished)
    stuck = locked if can_go_on else locked | unfinished
    staying = {one for one in wakeups if one.workflow_id in stuck}
    again = unfinished - {one.workflow_id for one in staying if one.cancels}
    yield from tables.leave_wakeups(dialect, again, cancels=True, queues=queues)
    return staying


def _is_waiting(row: Row) -> bool:
    """It may also be held or assigned. One that runs or retries will look at its step by itself."""
    return row.waits_for is not None and not row.attempts and row.holder not in (*LEASED, STREAM)


def _make_due(tx: Tx, rows: Collection[Row]) -> Op[None]:
    answered = yield from _answered(tx.dialect, rows)
    woken = [row for row in rows if row.id in answered]
    for row in woken:
        transitions.set_due(row, min(transitions.due_time(row) or row.now, row.now))
        row.waits_for = None
        tx.woken.add(row.queue)
    yield from LIVE.save(tx.dialect, woken)


def _answered(dialect: Dialect, rows: Collection[Row]) -> Op[set[int]]:
    """A statement of its own: it must see what was committed before the locks were granted."""
    has_signal = (
        "(SELECT 1 FROM rowq_signals o WHERE o.workflow_id = m.workflow_id "
        "AND o.name = m.signal_name) IS NOT NULL"
    )
    is_answered = (
        f"CASE m.kind WHEN 'sleep' THEN FALSE WHEN 'wait_for' THEN {has_signal} "
        f"ELSE NOT {tables.has_open_children(dialect, 'm.workflow_id', 'm.place')} END"
    )
    keys = [(row.id, row.waits_for) for row in rows]
    found = yield from STEPS.select(dialect, keys, f"m.workflow_id, {is_answered}")
    return {id_ for id_, answered in found if answered}
