"""Stores rows as their transitions left them.

Every message with dependents that ends or leaves its queue passes through here, and nothing else
frees the messages that wait for it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rowq.model import transitions
from rowq.model.message_log import Death, Subject
from rowq.model.row import PERSON, Row
from rowq.model.settings import Settings
from rowq.store.gates import groups, keys
from rowq.store.gates.tenants import shelves
from rowq.store.layouts.base import LiveLayout
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Op, Tx
from rowq.store.workflows import endings as workflows

# A workflow's ending cancels its children, which may be workflows. Below this many levels, that is
# left to a later transaction.
_MOST_LEVELS = 8


class Unwritten(NamedTuple):
    busy: list[Row]  # Another transaction has its key or group locked; try again.
    refused: list[Row]  # Its key is taken in the queue that it was to move to.


def write(
    tx: Tx,
    layout: LiveLayout,
    rows: Sequence[Row],
    settings: Mapping[str, Settings],
    *,
    skip: bool,
    level: int = 0,
) -> Op[Unwritten]:
    """Store locked rows as their transitions left them. With `skip`, wait for no lock."""
    moving = [row for row in rows if row.departed]
    endings = [
        workflows.Ending(row, row.state, row.state != "done" or settings[row.queue].history)
        for row in rows
        if row.is_in_workflow and row.is_final
    ]
    deaths = []
    for row in [row for row in rows if row.state == "dead"]:
        queue = settings[row.queue].dead_letter
        if not row.is_death_logged:
            deaths.append(Death(Subject.of(row), row.last_error, queue))
        if queue:
            transitions.dead_letter(row, queue)
    leaving = [row for row in rows if row.has_dependents and (row.is_final or row.departed)]
    busy = yield from _lock_keys_and_groups(tx, leaving, skip)
    left_alone = {row.id for row in busy}
    # A dead letter takes no key in its new queue: it has nowhere else to be, and must not wait.
    refused = yield from keys.enter(tx, [row for row in moving if row.id not in left_alone])
    left_alone.update(row.id for row in refused)

    rows = [row for row in rows if row.id not in left_alone]
    # An ack changes nothing that history copies, except that a person's adds to the trail.
    changed = [row for row in rows if row.state != "done" or row.holder == PERSON]
    yield from layout.save(tx.dialect, changed)
    yield from layout.archive(tx.dialect, [row for row in rows if row.is_final], settings)
    yield from _free(tx, [row for row in leaving if row.id not in left_alone], settings)
    yield from shelves.wake_waiting_for(tx, rows)
    yield from workflows.rejoin(tx.dialect, [row for row in moving if row.id not in left_alone])
    endings = [one for one in endings if one.row.id not in left_alone]
    yield from workflows.report(
        tx, endings, storing(tx, level + 1) if level < _MOST_LEVELS else None
    )
    tx.woken.update(row.queue for row in rows if not row.is_final and row.holder is None)
    tx.deaths += [death for death in deaths if death.subject.id not in left_alone]
    return Unwritten(busy, refused)


def delete(
    tx: Tx, layout: LiveLayout, rows: Sequence[Row], settings: Mapping[str, Settings]
) -> Op[Unwritten]:
    busy = yield from _lock_keys_and_groups(tx, rows, skip=True)
    left_alone = {row.id for row in busy}
    rows = [row for row in rows if row.id not in left_alone]
    yield from layout.remove(tx.dialect, rows)
    yield from _free(tx, rows, settings)
    yield from shelves.wake_waiting_for(tx, rows)
    endings = [workflows.Ending(row, "deleted", False) for row in rows if row.is_in_workflow]
    yield from workflows.report(tx, endings, storing(tx))
    return Unwritten(busy, [])


def storing(tx: Tx, level: int = 0) -> workflows.Store:
    """How workflows store the children that they cancel."""

    def store(rows: Sequence[Row], settings: Mapping[str, Settings]) -> Op[Sequence[Row]]:
        return (yield from write(tx, LIVE, rows, settings, skip=True, level=level)).busy

    return store


def _free(tx: Tx, rows: Sequence[Row], settings: Mapping[str, Settings]) -> Op[None]:
    yield from keys.free(tx, rows, settings)
    yield from groups.leave(tx, rows)


def _lock_keys_and_groups(tx: Tx, rows: Sequence[Row], skip: bool) -> Op[list[Row]]:
    """Returns the rows for which that failed."""
    if not skip:
        return []
    own_keys = {keys.key_of(row, row.departed) for row in rows if row.dedupe_key is not None}
    own_groups = {groups.group_of(row) for row in rows if row.group_key is not None}
    busy = yield from keys.KEYS.busy(tx.dialect, own_keys)
    # A replacement is unparked when the message before it ends, so it must be free too.
    columns = f"{keys.KEYS.key_list(tx.dialect)}, m.message_id"
    behind = yield from keys.KEYS.select(
        tx.dialect, own_keys - busy, columns, where="m.previous_id IS NOT NULL"
    )
    locked = yield from LIVE.table.busy(tx.dialect, {(record[-1],) for record in behind})
    busy.update(tuple(key) for *key, id_ in behind if (id_,) in locked)
    busy |= yield from groups.GROUPS.busy(tx.dialect, own_groups)
    return [r for r in rows if keys.key_of(r, r.departed) in busy or groups.group_of(r) in busy]
