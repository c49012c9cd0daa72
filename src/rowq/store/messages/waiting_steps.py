"""A workflow's steps that wait: for a time, for a signal, or for the children that they send.

A worker calls `advance` each time that a replay reaches such a step unfinished. It alone decides
how the step ends, under the workflow's lock, so a replay can never be given two different answers.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.model.outcome import LeaseId
from rowq.model.payload import write_json
from rowq.model.row import Row
from rowq.model.trail import read_trail
from rowq.model.workflows import (
    STARTED,
    UNENDED,
    WITH_CHILDREN,
    StoredChild,
    StoredStep,
    Wait,
    too_much_stored,
)
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.messages import edit, ending
from rowq.store.messages.send import send_all
from rowq.store.statement import Binder, Op, Tx
from rowq.store.workflows import endings, tables
from rowq.store.workflows.checkpoints import AFTER_A_STEP, lock_held
from rowq.store.workflows.tables import SIGNALS, STEPS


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
    if step.state != "waiting":  # A commit that was in doubt has finished it.
        yield from tables.fill_children(row.id, [step] if step.state == "done" else [])
        return step
    has_late_children = yield from _decide(dialect, row, step, wait)
    bind = Binder()
    if step.state == "waiting":
        changes = {"workflow_state": f"'{STARTED}'", "waits_for": bind(step.name)}
        yield from LIVE.table.update(dialect, [(row.id,)], changes, bind)
        return step
    answer = {"state": bind(step.state), "result": bind(step.result), "error": bind(step.error)}
    yield from STEPS.update(dialect, [key], answer | {"finished_at": dialect.now}, bind)
    yield from LIVE.table.update(dialect, [(row.id,)], AFTER_A_STEP)
    if has_late_children:
        left, _ = yield from endings.cancel_unwanted_children(tx, [row.id], ending.storing(tx))
        yield from tables.leave_wakeups(dialect, left, cancels=True)
    return step


def _begin(
    tx: Tx, row: Row, earlier: StoredStep | None, wait: Wait, drafts: Sequence[Prepared]
) -> Op[StoredStep]:
    dialect, bind = tx.dialect, Binder()
    step = StoredStep(wait.name, wait.position, wait.kind, "waiting")
    step.deadline = None if wait.timeout is None else row.now + wait.timeout
    if earlier is None:
        yield from send_children(tx, row, step.position, dict(enumerate(drafts)))
    elif wait.kind in WITH_CHILDREN:
        yield from reopen_children(tx, row, earlier, drafts)
    elif wait.kind == "sleep":  # It ends when it would have, had nobody cancelled it.
        step.deadline = earlier.deadline
    values = {
        "workflow_id": bind(row.id),
        "name": bind(step.name),
        "place": bind(step.position),
        "kind": bind(step.kind),
        "state": "'waiting'",
        "started_at": dialect.now,
        **dict.fromkeys(("result", "error", "finished_at"), "NULL"),
        "deadline": "NULL" if step.deadline is None else dialect.moment(bind(step.deadline)),
    }
    yield from STEPS.put(dialect, bind, values)
    return step


def _decide(dialect: Dialect, row: Row, step: StoredStep, wait: Wait) -> Op[bool]:
    """Give the step its final state, if it has one. Returns whether any child was late."""
    is_overdue = step.deadline is not None and step.deadline <= row.now
    if step.kind in WITH_CHILDREN:
        bind = Binder()
        is_open = tables.has_open_children(dialect, bind(row.id), bind(step.position))
        if is_overdue or not (yield from bind.fetch(f"SELECT {is_open}"))[0][0]:
            return (yield from _collect(dialect, row.id, step, wait))
    elif step.kind == "sleep":
        step.state = "done" if is_overdue else "waiting"
    elif signals := (yield from SIGNALS.select(dialect, [(row.id, step.name)], "m.value")):
        step.state, step.result = "done", signals[0][0]
        if step.size > wait.room:
            step.state, step.result, step.error = "failed", None, too_much_stored()
    elif is_overdue:
        step.state, step.error = "timed out", "no signal came in time"
    return False


def _collect(dialect: Dialect, workflow_id: int, step: StoredStep, wait: Wait) -> Op[bool]:
    bind = Binder()
    sizes = [f"COALESCE({dialect.byte_length(f'm.{name}')}, 0)" for name in ("result", "error")]
    [(size,)] = yield from bind.fetch(
        f"SELECT SUM({' + '.join(sizes)}) FROM rowq_children m "
        f"WHERE m.workflow_id = {bind(workflow_id)} AND m.step = {bind(step.position)}"
    )
    if (size or 0) > wait.room:
        step.state, step.error = "failed", too_much_stored()
        return True
    yield from tables.fill_children(workflow_id, [step])
    late = [child for child in step.children if child.state in UNENDED]
    failed = [child for child in step.children if child.state != "done"]
    total = len(step.children)
    if wait.returns_errors or not failed:
        step.state = "done"
        step.result = write_json([child.position for child in late]) if late else None
    elif late:
        which = f"{len(late):,} of {total:,} children" if total > 1 else f"message {late[0].id}"
        step.state, step.error = "timed out", f"{which} did not end in time"
    else:
        share = f"{len(failed):,} of {total:,} children did not succeed. " if total > 1 else ""
        step.state, step.error = "failed", share + failed[0].failure
    if step.state != "done":
        step.children = []
    return bool(late)


_BATCH = 1_000
_CHILD_COLUMNS: dict[str, ValueType] = {
    **dict.fromkeys(("workflow_id", "child_id", "step", "place"), "int"),
    "queue": "name",
    "tenant": "name",
}


def send_children(tx: Tx, parent: Row, step: int, drafts: Mapping[int, Prepared]) -> Op[None]:
    """`drafts` are by their place in the step."""
    dialect = tx.dialect
    yield from _refuse_groups_of_ancestors(dialect, parent, drafts)
    children = [replace(draft, parent_id=parent.id) for draft in drafts.values()]
    sent = yield from send_all(tx, children)
    records = [
        (parent.id, one.id, step, place, draft.queue, draft.tenant)
        for one, (place, draft) in zip(sent, drafts.items(), strict=True)
    ]
    for start in range(0, len(records), 10 * _BATCH):
        part = records[start : start + 10 * _BATCH]
        yield from tables.insert(
            dialect, tables.CHILDREN, _CHILD_COLUMNS, part, {"state": "'open'"}
        )


def reopen_children(tx: Tx, parent: Row, step: StoredStep, drafts: Sequence[Prepared]) -> Op[None]:
    """Each child that has not succeeded runs again under its own id, so that a patch to it counts.
    Only one that no longer exists is sent anew."""
    yield from tables.fill_children(parent.id, [step])
    unsuccessful = [child for child in step.children if child.state != "done"]
    step.children = []
    for start in range(0, len(unsuccessful), _BATCH):
        missing = yield from _revive(tx, parent.id, unsuccessful[start : start + _BATCH])
        resent = [child for child in missing if child.position < len(drafts)]
        yield from tables.CHILDREN.delete(tx.dialect, [(parent.id, child.id) for child in resent])
        again = {child.position: drafts[child.position] for child in resent}
        yield from send_children(tx, parent, step.position, again)


def _revive(tx: Tx, workflow_id: int, children: Sequence[StoredChild]) -> Op[list[StoredChild]]:
    """Returns those that no longer exist."""
    dialect = tx.dialect
    gone = yield from tables.vanished(dialect, [child.id for child in children])
    ids = [child.id for child in children if child.id not in gone]
    yield from endings.mark_open(dialect, [(workflow_id, id_) for id_ in ids])
    live = yield from LIVE.load(dialect, [(id_,) for id_ in ids], lock="update", state=True)
    dead_letters = defaultdict(list)
    for row in live:
        if row.moved_from and _is_dead_letter(row):
            dead_letters[row.moved_from].append(row)
    for queue, rows in dead_letters.items():
        yield from edit.move(queue)(tx, LIVE, rows)
    ended = yield from tables.in_history(dialect, set(ids) - {row.id for row in live}, "update")
    # Someone may have requeued it by hand, and it has succeeded since.
    yield from endings.reconcile(tx, [(workflow_id, r.id) for r in ended if r.state == "done"])
    yield from edit.Requeue(0, 0)(tx, HISTORY, [row for row in ended if row.state != "done"])
    return [child for child in children if child.id in gone]


def _is_dead_letter(row: Row) -> bool:
    moves = [one.event for one in read_trail(row.trail) if one.event in ("moved", "dead-lettered")]
    return moves[-1:] == ["dead-lettered"]


def _refuse_groups_of_ancestors(
    dialect: Dialect, parent: Row, drafts: Mapping[int, Prepared]
) -> Op[None]:
    groups = {(one.queue, one.group_key) for one in drafts.values() if one.group_key is not None}
    ancestors = [parent] if groups else []
    while ancestors:
        [ancestor] = ancestors
        if (ancestor.queue, ancestor.group_key) in groups:
            raise InvalidInput(
                f"a child in the group {brief(ancestor.group_key)} of {brief(ancestor.queue)} "
                f"would wait for ever behind workflow {ancestor.id}, which waits for it. Give it "
                "another group."
            )
        above = [] if ancestor.parent_id is None else [(ancestor.parent_id,)]
        ancestors = yield from LIVE.load(dialect, above)


_SIGNAL_COLUMNS: dict[str, ValueType] = {
    "workflow_id": "int",
    "name": "name",
    "value": "text",
    "token": "int",
}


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
    signal, now = (*key, value, token), {"sent_at": dialect.now}
    yield from tables.insert(dialect, SIGNALS, _SIGNAL_COLUMNS, [signal], now, keeps_existing=True)
    [(sender,)] = yield from SIGNALS.select(dialect, [key], "m.token", lock="update")
    if sender == token:
        yield from endings.wake(tx, [workflow_id])
    return bool(sender == token)
