"""Makes a waiting workflow due once what it waits for has come.

A child's ending cannot do that itself. Two children that end at once would each miss the other's
ending. And one that ends in a caller's transaction may have an old snapshot, and would keep its
workflow's row locked from every other child until the caller commits.

So an ending, a signal and a workflow that has just begun to wait each only insert a wake-up, which
needs no lock. Workers act on the committed ones before they claim. Under the workflow's lock they
look at its step, make it due if the step can finish, and delete the wake-ups. Whichever event
commits last leaves a wake-up that is acted on after all of them, so none can be missed. Upkeep does
the same, for the time when no worker runs workflows.
"""

from collections.abc import Collection

from rowq.model import transitions
from rowq.model.row import LEASED, STREAM, Row
from rowq.model.workflows import STOPPED
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.own import LIVE
from rowq.store.messages import ending
from rowq.store.statement import Binder, Op, Tx
from rowq.store.workflows import endings, tables
from rowq.store.workflows.tables import STEPS, WAKEUPS

_BATCH = 1_000


def any_left(tx: Tx) -> Op[bool]:
    return bool((yield from Binder().fetch("SELECT 1 FROM rowq_wakeups LIMIT 1")))


def act_on(tx: Tx) -> Op[bool]:
    """Deal with a batch. Returns whether another call could do more at once."""
    dialect, columns = tx.dialect, WAKEUPS.key_list(tx.dialect)
    found = yield from Binder(has_one_plan=True).fetch(
        f"SELECT {columns} FROM rowq_wakeups m ORDER BY {columns} LIMIT {_BATCH}"
    )
    wakeups = yield from WAKEUPS.select(
        dialect, map(tuple, found), f"{columns}, m.cancels", lock="update", skip=True
    )
    if not wakeups:
        return False
    ids = {id_ for id_, _, _ in wakeups}
    cancelling = {id_ for id_, _, cancels in wakeups if cancels}
    live = yield from LIVE.load(dialect, [(id_,) for id_ in ids], lock="renew", skip=True)
    others = ids - {row.id for row in live}
    ended = {row.id for row in (yield from tables.in_history(dialect, others, "update"))}
    gone = yield from tables.vanished(dialect, others - ended)
    locked = others - ended - gone

    stopped = {row.id for row in live if row.workflow_state == STOPPED}
    cancelling |= yield from endings.stop_waiting(dialect, ended | gone | stopped)
    yield from _make_due(tx, [row for row in live if _is_waiting(row) and row.id not in stopped])
    unfinished, can_go_on = yield from endings.cancel_unwanted_children(
        tx, cancelling - locked, ending.storing(tx)
    )
    yield from tables.forget(dialect, gone - unfinished)

    # One wake-up is enough to come back to a workflow, however many it had.
    yield from WAKEUPS.delete(dialect, [(id_, token) for id_, token, _ in wakeups])
    yield from tables.leave_wakeups(dialect, locked - cancelling)
    yield from tables.leave_wakeups(dialect, unfinished | (locked & cancelling), cancels=True)
    return can_go_on or len(wakeups) > len(locked) + len(unfinished)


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
    yield from LIVE.save(tx.dialect, woken, waits_for="name")


def _answered(dialect: Dialect, rows: Collection[Row]) -> Op[set[int]]:
    """A statement of its own: it must see what was committed before the locks were granted."""
    has_signal = (
        "(SELECT 1 FROM rowq_signals o WHERE o.workflow_id = m.workflow_id AND o.name = m.name) "
        "IS NOT NULL"
    )
    is_answered = (
        f"CASE m.kind WHEN 'sleep' THEN FALSE WHEN 'wait_for' THEN {has_signal} "
        f"ELSE NOT {tables.has_open_children(dialect, 'm.workflow_id', 'm.place')} END"
    )
    keys = [(row.id, row.waits_for) for row in rows]
    found = yield from STEPS.select(dialect, keys, f"m.workflow_id, {is_answered}")
    return {id_ for id_, answered in found if answered}
