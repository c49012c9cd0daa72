"""Sends a step's children, and brings back those that did not succeed when it is reopened."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.model.row import Row
from rowq.model.trail import read_trail
from rowq.model.workflows import StoredChild, StoredStep
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.messages import edit
from rowq.store.messages.send import send_all
from rowq.store.statement import Op, Tx
from rowq.store.workflows import endings, tables

_BATCH = 1_000
_COLUMNS: dict[str, ValueType] = {
    **dict.fromkeys(("workflow_id", "child_id", "step", "place"), "int"),
    "queue": "name",
}


def send(tx: Tx, parent: Row, step: int, drafts: Mapping[int, Prepared]) -> Op[None]:
    """`drafts` are by their place in the step."""
    dialect = tx.dialect
    yield from _refuse_groups_of_ancestors(dialect, parent, drafts)
    children = [
        replace(draft, parent_id=parent.id, tenant=draft.tenant or parent.tenant)
        for draft in drafts.values()
    ]
    sent = yield from send_all(tx, children)
    records = [
        (parent.id, one.id, step, place, draft.queue)
        for one, (place, draft) in zip(sent, drafts.items(), strict=True)
    ]
    for start in range(0, len(records), 10 * _BATCH):
        part = records[start : start + 10 * _BATCH]
        yield from tables.insert(dialect, tables.CHILDREN, _COLUMNS, part, {"state": "'open'"})


def reopen(tx: Tx, parent: Row, step: StoredStep, drafts: Sequence[Prepared]) -> Op[None]:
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
        yield from send(tx, parent, step.position, again)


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
