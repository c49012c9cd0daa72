"""Stores rows as their transitions left them.

Every message with dependents that ends or leaves its queue passes through here, and nothing else
frees the messages that wait for it. So does every message that comes back from a failure.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from rowq.model import transitions
from rowq.model.error_text import Death, Subject
from rowq.model.row import PERSON, Row
from rowq.model.settings import Settings
from rowq.model.trail import NOBODY, Author
from rowq.store import queues
from rowq.store.gates import groups, keys, limits
from rowq.store.layouts.base import FinishedLayout, Layout, LiveLayout
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.statement import Op, Tx
from rowq.store.workflows import endings as workflows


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
) -> Op[Unwritten]:
    """Store locked rows as their transitions left them. With `skip`, wait for no lock."""
    moving = [row for row in rows if row.departed]
    homes = {(row.died_in,) for row in rows if row.died_in and row.is_final}
    homes = yield from queues.QUEUES.existing(tx.dialect, homes)
    endings, deaths = [], []
    for row in [row for row in rows if row.is_final]:
        queue = settings[row.queue].dead_letter if row.state == "dead" else None
        if row.state == "dead" and not row.is_death_logged:
            deaths.append(Death(Subject.of(row), row.last_error, queue))
        if row.died_in and not queue:
            transitions.end_dead_letter(row, has_queue=(row.died_in,) in homes)
        if row.is_in_workflow:
            is_kept = row.state != "done" or settings[row.queue].history
            endings.append(workflows.Ending(row, row.state, is_kept))
        if queue:
            transitions.dead_letter(row, queue)
    leaving = [row for row in rows if row.has_dependents and (row.is_final or row.departed)]
    busy = yield from _lock_keys_and_groups(tx, leaving, skip)
    left_alone = {row.id for row in busy}
    # A dead letter takes no key in its new queue: it has nowhere else to be, and must not wait.
    refused = yield from keys.enter(tx, [row for row in moving if row.id not in left_alone])
    left_alone.update(row.id for row in refused)

    rows = [row for row in rows if row.id not in left_alone]
    yield from _come_home(tx, [row for row in rows if row.died_in == row.queue])
    # An ack changes nothing that history copies, except that a person's adds to the trail.
    changed = [row for row in rows if row.state != "done" or row.holder == PERSON]
    yield from layout.save(tx.dialect, changed)
    yield from layout.archive(tx.dialect, [row for row in rows if row.is_final], settings)
    yield from _free(tx, [row for row in leaving if row.id not in left_alone], settings, skip)
    yield from _note_freed_slots(tx, rows)
    endings = [one for one in endings if one.row.id not in left_alone]
    yield from workflows.report(tx, endings, storing(tx))
    tx.woken.update(row.queue for row in rows if not row.is_final and row.holder is None)
    tx.deaths += [death for death in deaths if death.subject.id not in left_alone]
    return Unwritten(busy, refused)


def delete(tx: Tx, layout: LiveLayout, rows: Sequence[Row]) -> Op[list[Row]]:
    """Returns those that are busy. No key is remembered for a deleted message."""
    busy = yield from _lock_keys_and_groups(tx, rows, skip=True)
    left_alone = {row.id for row in busy}
    rows = [row for row in rows if row.id not in left_alone]
    yield from layout.remove(tx.dialect, rows)
    yield from _free(tx, rows, {}, are_locked=True)
    yield from _note_freed_slots(tx, rows)
    endings = [workflows.Ending(row, "deleted", False) for row in rows if row.is_in_workflow]
    yield from workflows.report(tx, endings, storing(tx))
    return busy


def requeue(
    tx: Tx,
    layout: Layout,
    rows: Sequence[Row],
    delay_of: Callable[[int], int] = lambda index: 0,
    author: Author = NOBODY,
) -> Op[tuple[set[int], list[Row]]]:
    """Make locked rows live in their own queues: ended messages, or dead letters that nobody runs.
    Gives the ids of those that now are, and the rows that are busy."""
    revived: set[int] = set()
    if any(row.parent_id is not None for row in rows):
        rows = yield from without_unwanted(tx, layout, rows)
        # Some may be the workflows of others, and have just been revived with those.
        again = yield from layout.load(tx.dialect, map(layout.key, rows))
        staying = {row.id for row in again if row.died_in or isinstance(layout, FinishedLayout)}
        revived = {row.id for row in rows} - staying
        rows = [row for row in rows if row.id in staying]
    if isinstance(layout, FinishedLayout):
        key_in_use = {row.id for row in (yield from keys.enter(tx, rows))}
        rows = [row for row in rows if row.id not in key_in_use]
        for index, row in enumerate(rows):
            transitions.requeue(row, row.now + delay_of(index), author)
            tx.woken.add(row.queue)
        yield from layout.restore(tx.dialect, rows)
        yield from workflows.requeued(tx.dialect, rows)
        return revived | {row.id for row in rows}, []
    settings = yield from queues.settings_of(tx.dialect, {row.queue for row in rows})
    for index, row in enumerate(rows):
        transitions.move(row, row.died_in or row.queue, "requeued", author)
        transitions.make_claimable(row, row.now + delay_of(index))
    busy, refused = yield from write(tx, LIVE, rows, settings, skip=True)
    return revived | {row.id for row in rows} - {row.id for row in busy + refused}, busy


def revive(tx: Tx, rows: Sequence[Row]) -> Op[set[int]]:
    """`requeue`, for those of rowq's own messages that have ended or are dead letters."""
    ended, _ = yield from requeue(tx, HISTORY, [row for row in rows if row.is_final])
    letters, _ = yield from requeue(tx, LIVE, [r for r in rows if r.died_in and not r.is_running])
    return ended | letters


def without_unwanted(tx: Tx, layout: Layout, rows: Sequence[Row]) -> Op[list[Row]]:
    """Of locked rows that are to run again, leave out the children that must not."""
    unwanted = yield from workflows.readmit(tx.dialect, rows, partial(revive, tx))
    skipped = [row for row in rows if row.id in unwanted]
    for row in skipped:
        transitions.note_unwanted(row)
    yield from layout.save(tx.dialect, skipped)
    return [row for row in rows if row.id not in unwanted]


def _come_home(tx: Tx, rows: Sequence[Row]) -> Op[None]:
    """For dead letters that are back in their own queues. A consumer may have sent one there."""
    live = [row for row in rows if not row.is_final]
    unwanted = yield from workflows.readmit(tx.dialect, live, partial(revive, tx))
    for row in rows:
        row.died_in = None
        if row.id in unwanted:
            transitions.note_unwanted(row)
            row.state = "dead"


def storing(tx: Tx) -> workflows.Store:
    """How workflows store the children that they cancel."""

    def store(rows: Sequence[Row], settings: Mapping[str, Settings]) -> Op[Sequence[Row]]:
        return (yield from write(tx, LIVE, rows, settings, skip=True)).busy

    return store


def _free(
    tx: Tx, rows: Sequence[Row], settings: Mapping[str, Settings], are_locked: bool
) -> Op[None]:
    yield from keys.free(tx, rows, settings)
    yield from groups.leave(tx, rows, are_locked=are_locked)


def _note_freed_slots(tx: Tx, rows: Sequence[Row]) -> Op[None]:
    stopped = [row for row in rows if row.tenant and row.last_attempt_at is not None]
    return limits.note_freed(tx, {(row.departed or row.queue, row.tenant) for row in stopped})


def _lock_keys_and_groups(tx: Tx, rows: Sequence[Row], skip: bool) -> Op[list[Row]]:
    """Returns the rows for which that failed."""
    if not skip:
        return []
    own_keys = {keys.key_of(row, row.departed) for row in rows if row.dedupe_key is not None}
    own_groups = {groups.group_of(row) for row in rows if row.group_key is not None}
    busy, _ = yield from keys.KEYS.try_lock(tx, own_keys)
    # A replacement is unparked when the message before it ends, so it must be free too.
    columns = f"{keys.KEYS.key_list(tx.dialect)}, m.message_id"
    behind = yield from keys.KEYS.select(
        tx.dialect, own_keys - busy, columns, where="m.previous_id IS NOT NULL"
    )
    locked, _ = yield from LIVE.table.try_lock(tx, {(record[-1],) for record in behind})
    busy.update(tuple(key) for *key, id_ in behind if (id_,) in locked)
    busy |= yield from groups.lock(tx, own_groups)
    return [r for r in rows if keys.key_of(r, r.departed) in busy or groups.group_of(r) in busy]
