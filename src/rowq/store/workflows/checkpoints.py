"""Reads a workflow's steps for a replay, and stores those that ran in its worker.

Every write here is fenced: it locks the workflow's message and checks its lease token.
"""

from collections.abc import Mapping, Sequence
from functools import cache

from rowq.model.outcome import LeaseId, LeaseStatus, Outcome
from rowq.model.row import Row
from rowq.model.workflows import NEW, STARTED, STOPPED, UNSUCCESSFUL, WITH_CHILDREN, StoredStep
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Statement, Tx
from rowq.store.workflows import tables

# A finished step resets the counts of failures. The attempt that finished it is now the first.
AFTER_A_STEP = {
    "attempts": "1",
    "crashes": "0",
    "workflow_state": f"'{STARTED}'",
    "waits_for": "NULL",
}
_IS_AS_AFTER_A_STEP = (
    f"m.attempts = 1 AND m.crashes = 0 AND m.workflow_state = '{STARTED}' AND m.waits_for IS NULL"
)
_COLUMNS: dict[str, ValueType] = {
    "workflow_id": "int",
    "name": "name",
    "place": "int",
    "kind": "name",
    "state": "name",
    "result": "text",
    "error": "text",
    "started_at": "int",
}


def load(tx: Tx, workflow_id: int) -> Op[list[StoredStep]]:
    bind, columns = Binder(), tables.step_columns(tx.dialect)
    reading = f"SELECT {columns} FROM rowq_steps m WHERE m.workflow_id = {bind(workflow_id)}"
    steps = [StoredStep(*record) for record in (yield from bind.fetch(reading))]
    steps.sort(key=lambda step: step.position)
    yield from tables.fill_children(workflow_id, [step for step in steps if step.gives_answers])
    return steps


def lock_held(dialect: Dialect, lease: LeaseId) -> Op[Row | None]:
    rows = yield from LIVE.load(dialect, [lease[:1]], lock="renew")
    return next((row for row in rows if row.lease_token == lease[1]), None)


def record(tx: Tx, lease: LeaseId, step: StoredStep) -> Op[int | None]:
    """Store a finished step. Gives the row's `cancel_requested`, or None if the lease was lost."""
    dialect = tx.dialect
    if dialect.has_writable_ctes:
        values = (*_values(lease[0], step), lease[1])
        held = (yield Statement(_recording_at_once(dialect), values, has_one_plan=True)).rows
    else:
        columns = f"m.cancel_requested, m.lease_token, {_IS_AS_AFTER_A_STEP}"
        found = yield from LIVE.table.select(dialect, [lease[:1]], columns, lock="renew")
        held = [one for one in found if one[1] == lease[1]]
        if held:
            yield from _insert(dialect, {lease[0]: step})
        if held and not held[0][2]:
            yield from LIVE.table.update(dialect, [lease[:1]], AFTER_A_STEP)
    return held[0][0] if held else None


def note_start(tx: Tx, lease: LeaseId) -> Op[Row | None]:
    """Mark a message that was sent by its kind alone as a workflow, before its first step runs."""
    if (row := (yield from lock_held(tx.dialect, lease))) and row.workflow_state is None:
        yield from LIVE.table.update(tx.dialect, [lease[:1]], {"workflow_state": f"'{NEW}'"})
    return row


def note_running(tx: Tx, names: Mapping[LeaseId, str]) -> Op[None]:
    """Say which step each of these workflows is running, for people to see."""
    keys, columns = [lease[:1] for lease in names], "m.id, m.lease_token"
    free = yield from LIVE.table.select(
        tx.dialect, keys, columns, lock="renew", skip=True, where="m.waits_for IS NULL"
    )
    records = [(id_, names[id_, token]) for id_, token in free if (id_, token) in names]
    yield from LIVE.table.update(tx.dialect, records, {"waits_for": "g.step"}, step="name")


def settle(tx: Tx, checkpoint: Outcome) -> Op[dict[LeaseId, LeaseStatus]]:
    """`record`, for a step that ends a handler's transaction as an ack would."""
    assert checkpoint.step is not None and checkpoint.replay is not None
    lease = (checkpoint.id, checkpoint.token)
    if cancel_requested := (yield from record(tx, lease, checkpoint.step)):
        checkpoint.replay.cancel_requested = cancel_requested
    return {lease: LeaseStatus.LOST} if cancel_requested is None else {}


def note_suspended(dialect: Dialect, steps: Mapping[int, StoredStep]) -> Op[None]:
    """For locked workflows that have just given up their leases, each at a step."""
    failed = {id_: step for id_, step in steps.items() if step.state in UNSUCCESSFUL}
    yield from _insert(dialect, failed)
    changes = AFTER_A_STEP | {"attempts": "0"}
    yield from LIVE.table.update(dialect, [(id_,) for id_ in failed], changes)
    # What it waits for may have come since it looked, and found it still running.
    waiting = [id_ for id_, step in steps.items() if id_ not in failed and step.kind != "sleep"]
    yield from tables.leave_wakeups(dialect, waiting)


def reopen(tx: Tx, lease: LeaseId) -> Op[list[StoredStep] | None]:
    """Like `load`, for a workflow that was requeued. None if the lease was lost."""
    dialect, workflow_id = tx.dialect, lease[0]
    if (row := (yield from lock_held(dialect, lease))) is None:
        return None
    steps = yield from load(tx, workflow_id)
    if not steps or row.workflow_state != STOPPED:
        return steps
    last = steps[-1]
    if last.state in UNSUCCESSFUL and last.kind in (*WITH_CHILDREN, "sleep"):
        last.state, last.children = "reopened", []
        yield from tables.STEPS.update(dialect, [(workflow_id, last.name)], {"state": "'reopened'"})
    elif last.state in UNSUCCESSFUL:
        yield from tables.STEPS.delete(dialect, [(workflow_id, steps.pop().name)])
    yield from LIVE.table.update(dialect, [(workflow_id,)], {"workflow_state": f"'{STARTED}'"})
    return steps


def _values(workflow_id: int, step: StoredStep) -> Sequence[object]:
    details = (step.kind, step.state, step.result, step.error)
    return (workflow_id, step.name, step.position, *details, -step.took)


def _times(dialect: Dialect, started: str) -> dict[str, str]:
    return {"started_at": dialect.after(started), "finished_at": dialect.now}


def _insert(dialect: Dialect, steps: Mapping[int, StoredStep]) -> Op[None]:
    """A step that is there already was stored by a commit that was in doubt."""
    rows = [_values(id_, step) for id_, step in steps.items()]
    times = _times(dialect, "g.started_at")
    return tables.STEPS.insert(dialect, _COLUMNS, rows, sql=times, keeps_existing=True)


@cache
def _recording_at_once(dialect: Dialect) -> str:
    """One statement, for `_values` and then the token."""
    bind = Binder()
    values = {name: dialect.typed(bind(None), kind) for name, kind in _COLUMNS.items()}
    values |= _times(dialect, values["started_at"])
    changes = ", ".join(f"{column} = {value}" for column, value in AFTER_A_STEP.items())
    return (
        f"WITH held AS (UPDATE rowq_messages SET {changes} WHERE id = {values['workflow_id']} "
        f"AND lease_token = {bind(None)}::bigint RETURNING cancel_requested), "
        f"stored AS (INSERT INTO rowq_steps ({', '.join(values)}) "
        f"SELECT {', '.join(values.values())} FROM held ON CONFLICT DO NOTHING) "
        "SELECT cancel_requested FROM held"
    )
