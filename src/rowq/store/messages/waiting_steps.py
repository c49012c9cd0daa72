"""A workflow's steps that wait: for a time, for a signal, or for the children that they send.

A worker calls `advance` each time that a replay reaches such a step unfinished. It alone decides
how the step ends, under the workflow's lock, so a replay can never be given two different answers.
"""

from collections.abc import Mapping, Sequence
from itertools import starmap

from msgspec.structs import replace

from rowq.model import transitions
from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.limits import brief
from rowq.model.outcome import LeaseId
from rowq.model.payload import write_json
from rowq.model.row import Row
from rowq.model.workflows import (
    CANCEL,
    FINISHED,
    INTERRUPTIONS,
    MAX_STEPS,
    MAX_STORED_BYTES,
    STARTED,
    WITH_CHILDREN,
    StoredChild,
    StoredStep,
    Wait,
    too_much_stored,
)
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.layouts.own import LIVE
from rowq.store.messages import ending
from rowq.store.messages.send import send_all
from rowq.store.statement import Binder, Op, Tx
from rowq.store.workflows import endings, tables
from rowq.store.workflows.checkpoints import AFTER_A_STEP, lock_held
from rowq.store.workflows.tables import CHILDREN, SIGNALS, STEPS

_BATCH = 1_000
_IS_TOLD = "o.was_told = 1"
_CHILD_COLUMNS: dict[str, ValueType] = {**CHILDREN.typed_key, "step": "int", "place": "int"}
_CHILD_COLUMNS |= {"queue": "name", "tenant": "name"}
_SIGNAL_COLUMNS: dict[str, ValueType] = {**SIGNALS.typed_key, "value": "text", "token": "int"}


def advance(
    tx: Tx, lease: LeaseId, wait: Wait, drafts: Sequence[Prepared]
) -> Op[StoredStep | None]:
    """Begin the step if it is new, and finish it if it can be. None if the lease was lost."""
    dialect = tx.dialect
    if (row := (yield from lock_held(dialect, lease))) is None:
        return None
    key = (row.id, wait.name)
    found = yield from STEPS.select(dialect, [key], tables.step_columns(dialect), lock="update")
    step = StoredStep(*found[0]) if found else None
    if step is None or step.state in ("cancelled", "reopened"):
        step = yield from _begin(tx, row, step, wait, drafts)
    if step.state in FINISHED:  # A commit that was in doubt has finished it.
        yield from tables.fill_children(row.id, [step] if step.gives_answers else [])
        return step
    if step.state != "reopened":
        yield from _decide(tx, row, step, wait)
    bind = Binder()
    if step.state not in FINISHED:
        changes = {"workflow_state": f"'{STARTED}'", "waits_for": bind(step.name)}
        yield from LIVE.table.update(dialect, [(row.id,)], changes, bind)
        return step if step.state == "waiting" else replace(step, deadline=None)
    answer = {"state": bind(step.state), "result": bind(step.result), "error": bind(step.error)}
    yield from STEPS.update(dialect, [key], answer | {"finished_at": dialect.now}, bind)
    yield from LIVE.table.update(dialect, [(row.id,)], AFTER_A_STEP)
    return step


def _begin(
    tx: Tx, row: Row, earlier: StoredStep | None, wait: Wait, drafts: Sequence[Prepared]
) -> Op[StoredStep]:
    dialect = tx.dialect
    step = StoredStep(wait.name, wait.position, wait.kind, "waiting", wait.signal)
    step.deadline = None if wait.timeout is None else row.now + wait.timeout
    had_children = earlier is not None and wait.kind in WITH_CHILDREN
    if earlier is not None and wait.kind == "sleep":  # It ends when it would have.
        step.deadline = earlier.deadline
    elif had_children and not wait.stop and (yield from _has_open(row, step, dialect, _IS_TOLD)):
        step.state = "reopened"  # A child that is still stopping must end before it runs again.
    values = {"workflow_id": row.id, "name": step.name, "place": step.position, "kind": step.kind}
    values |= {"state": step.state, "signal_name": step.signal}
    values |= dict.fromkeys(("result", "error", "finished_at"))
    deadline = "NULL" if step.deadline is None else dialect.moment(f"({step.deadline:d})")
    yield from STEPS.put(dialect, values, started_at=dialect.now, deadline=deadline)
    if step.state == "waiting" and not wait.stop:
        unsent = dict(enumerate(drafts))
        if had_children:
            unsent = yield from _reopen_children(tx, row, step, unsent)
        yield from _send_children(tx, row, step.position, unsent)
    return step


def _has_open(row: Row, step: StoredStep, dialect: Dialect, test: str = "TRUE") -> Op[bool]:
    bind = Binder()
    is_open = tables.has_open_children(dialect, bind(row.id), bind(step.position), test)
    return bool((yield from bind.fetch(f"SELECT {is_open}"))[0][0])


def _decide(tx: Tx, row: Row, step: StoredStep, wait: Wait) -> Op[None]:
    """Give the step its final state, if it has one."""
    dialect, is_overdue = tx.dialect, step.deadline is not None and step.deadline <= row.now
    if step.kind in WITH_CHILDREN:
        # Whatever comes next may undo the children's work, so it must not start beside them.
        if step.state == "waiting" and (is_overdue or wait.stop):
            step.state = "stopping"
            yield from STEPS.update(dialect, [(row.id, step.name)], {"state": "'stopping'"})
            left, _ = yield from endings.cancel_unwanted_children(tx, [row.id], ending.storing(tx))
            yield from tables.leave_wakeups(dialect, left, cancels=True)
        if not (yield from _has_open(row, step, dialect)):
            yield from _collect(dialect, row.id, step, wait)
    elif wait.stop:
        _interrupt(step, wait)
    elif step.kind == "sleep":
        step.state = "done" if is_overdue else "waiting"
    elif signals := (yield from SIGNALS.select(dialect, [(row.id, step.signal)], "m.value")):
        step.state, step.result = "done", signals[0][0]
        if step.size > wait.room:
            step.state, step.result, step.error = "failed", None, too_much_stored()
    elif is_overdue:
        step.state, step.error = "timed out", "no signal came in time"


def _interrupt(step: StoredStep, wait: Wait) -> None:
    step.state, step.error = "interrupted", INTERRUPTIONS.get(wait.stop, INTERRUPTIONS[CANCEL])


def _collect(dialect: Dialect, workflow_id: int, step: StoredStep, wait: Wait) -> Op[None]:
    bind = Binder()
    [(size,)] = yield from bind.fetch(
        f"SELECT SUM({tables.size_of_answer(dialect)}) FROM rowq_children m "
        f"WHERE m.workflow_id = {bind(workflow_id)} AND m.step = {bind(step.position)}"
    )
    if (size or 0) > wait.room:
        step.state, step.error = "failed", too_much_stored()
        return
    yield from tables.fill_children(workflow_id, [step])
    failed = [child for child in step.children if child.state != "done"]
    late = [child for child in failed if child.was_told]
    total = len(step.children)
    if wait.stop and (failed or not total):
        _interrupt(step, wait)
    elif wait.returns_errors or not failed:
        step.state = "done"
        step.result = write_json([child.position for child in late]) if late else None
    elif late:
        which = f"{len(late):,} of {total:,} children" if total > 1 else f"message {late[0].id}"
        step.state, step.error = "timed out", f"{which} did not end in time"
    else:
        share = f"{len(failed):,} of {total:,} children did not succeed. " if total > 1 else ""
        step.state, step.error = "failed", share + failed[0].failure
    if not step.gives_answers:
        step.children = []


def _send_children(tx: Tx, parent: Row, step: int, drafts: Mapping[int, Prepared]) -> Op[None]:
    """`drafts` are by their place in the step."""
    dialect = tx.dialect
    if not drafts:
        return
    yield from _refuse_groups_of_ancestors(dialect, parent, drafts)
    children = [replace(draft, parent_id=parent.id) for draft in drafts.values()]
    sent = yield from send_all(tx, children)
    records = [
        (parent.id, one.id, step, place, draft.queue, draft.tenant)
        for one, (place, draft) in zip(sent, drafts.items(), strict=True)
    ]
    for start in range(0, len(records), 10 * _BATCH):
        part = records[start : start + 10 * _BATCH]
        yield from CHILDREN.insert(dialect, _CHILD_COLUMNS, part, sql={"state": "'open'"})


def _reopen_children(
    tx: Tx, parent: Row, step: StoredStep, drafts: dict[int, Prepared]
) -> Op[dict[int, Prepared]]:
    """Each child that has not succeeded runs again under its own id, so that a patch to it counts.
    Returns the drafts that must be sent anew, since their children no longer exist or never did."""
    dialect, bind = tx.dialect, Binder()
    records = yield from bind.fetch(
        f"SELECT {tables.CHILD_COLUMNS} FROM rowq_children m "
        f"WHERE m.workflow_id = {bind(parent.id)} AND m.step = {bind(step.position)}"
    )
    failed = [one for one in starmap(StoredChild, records) if one.state not in ("open", "done")]
    unsent = {} if records else drafts
    for start in range(0, len(failed), _BATCH):
        batch = failed[start : start + _BATCH]
        gone = yield from tables.vanished(dialect, [child.id for child in batch])
        resent = [child for child in batch if child.id in gone and child.position in drafts]
        yield from CHILDREN.delete(dialect, [(parent.id, child.id) for child in resent])
        unsent |= {child.position: drafts[child.position] for child in resent}
        yield from _revive(tx, parent.id, {one.id: one for one in batch if one.id not in gone})
    return unsent


def _revive(tx: Tx, workflow_id: int, children: Mapping[int, StoredChild]) -> Op[None]:
    dialect = tx.dialect
    live = yield from LIVE.load(dialect, zip(children), lock="update", state=True)
    ended = yield from tables.in_history(dialect, children.keys() - {r.id for r in live}, "update")
    # Version 1 let a child be requeued behind its workflow's back, and took a dead letter for done.
    mended = [r.id for r in ended if r.state == "done" and r.queue == children[r.id].queue]
    unrecorded = [*mended, *[row.id for row in live if not row.died_in]]
    yield from endings.mark_open(dialect, [(workflow_id, id_) for id_ in unrecorded])
    yield from endings.reconcile(tx, [(workflow_id, id_) for id_ in mended])
    ended = [row for row in ended if row.id not in mended]
    for row in ended:
        row.queue = children[row.id].queue
    for row in live:  # Its consumer loses it, since this cannot wait for that.
        if row.died_in and row.is_running:
            transitions.make_claimable(row, None)
    yield from ending.revive(tx, [*live, *ended])


def _refuse_groups_of_ancestors(
    dialect: Dialect, parent: Row, drafts: Mapping[int, Prepared]
) -> Op[None]:
    groups = {(one.queue, one.group_key) for one in drafts.values() if one.group_key is not None}
    ancestors = [parent] if groups else []
    while ancestors:
        [ancestor] = ancestors
        if (ancestor.queue, ancestor.group_key) in groups:
            raise InvalidInput(
                f"a child in the group {brief(ancestor.group_key)} would wait for ever behind "
                f"workflow {ancestor.id}, which waits for it. Give it another group."
            )
        above = [] if ancestor.parent_id is None else [(ancestor.parent_id,)]
        ancestors = yield from LIVE.load(dialect, above)


def send_signal(
    tx: Tx, workflow_id: int, name: str, value: str | None, token: int
) -> Op[bool | None]:
    """Whether it is the first of its name, or None if the message is not live. The sender's
    `token` tells its own signal from an earlier one, also after a commit in doubt."""
    dialect, key = tx.dialect, (workflow_id, name)
    if not (yield from LIVE.table.existing(dialect, [(workflow_id,)])):
        # The first try may have gone through, and the workflow has ended on it since.
        earlier = yield from SIGNALS.select(dialect, [key] if tx.repeated else [], "m.token")
        return True if any(sender == token for (sender,) in earlier) else None
    yield from _check_room_for_signal(dialect, workflow_id, name, value)
    signal = [(*key, value, token)]
    now = {"sent_at": dialect.now}
    yield from SIGNALS.insert(dialect, _SIGNAL_COLUMNS, signal, sql=now, keeps_existing=True)
    [(sender,)] = yield from SIGNALS.select(dialect, [key], "m.token", lock="update")
    if sender == token:
        yield from endings.wake(tx, [workflow_id])
    return bool(sender == token)


def _check_room_for_signal(
    dialect: Dialect, workflow_id: int, name: str, value: str | None
) -> Op[None]:
    bind = Binder()
    [(count, size)] = yield from bind.fetch(
        f"SELECT COUNT(*), SUM({dialect.byte_length('m.value')}) FROM rowq_signals m "
        f"WHERE m.workflow_id = {bind(workflow_id)} AND m.name <> {bind(name)}"
    )
    if count >= MAX_STEPS or (size or 0) + len((value or "").encode()) > MAX_STORED_BYTES:
        raise TooLarge(
            f"Workflow {workflow_id} has no room for this signal: it takes {MAX_STEPS:,}, of "
            f"{MAX_STORED_BYTES // 2**20} MiB together. Keep large data elsewhere, and send its id."
        )
