"""Edits by someone other than the messages' holder. A running message can only be flagged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rowq.model import people, transitions
from rowq.model.claims import new_token
from rowq.model.draft import Prepared
from rowq.model.filters import Filter, Path, without_indexes
from rowq.model.row import BEHIND_GROUP, HOLD, PERSON, STEP, STREAM, Row
from rowq.model.trail import NOBODY, Author, arrived_at, record
from rowq.store import queues
from rowq.store.gates import groups, keys
from rowq.store.layouts.base import Layout, LiveLayout
from rowq.store.layouts.own import SENT_COLUMNS
from rowq.store.messages import ending
from rowq.store.messages.send import in_chunks, send
from rowq.store.reads.filters import where_clause
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey
from rowq.store.workflows import endings


class Edited(NamedTuple):
    changed: int
    busy: Sequence[Row] = ()


# Changes some of the locked rows.
Edit = Callable[[Tx, Layout, list[Row]], Op[Edited]]


def apply(
    tx: Tx, layout: Layout, queue: str, test: Filter | None, wanted: set[PrimaryKey], edit: Edit
) -> Op[tuple[int, set[PrimaryKey]]]:
    """Edit those of the rows that still match. Gives how many changed, and which were locked."""
    dialect, bind = tx.dialect, Binder()
    where = where_clause(dialect, bind, layout, queue, without_indexes(test))
    rows = yield from layout.load(
        dialect, wanted, lock="update", skip=True, state=True, where=where, bind=bind
    )
    missed = wanted - set(map(layout.key, rows))
    locked = yield from layout.load(dialect, missed, where=where, bind=bind)
    rows.sort(key=layout.page_position)
    changed, busy = yield from edit(tx, layout, rows)
    return changed, set(map(layout.key, [*locked, *busy]))


def _live_edit(change: Callable[[Row], bool]) -> Edit:
    """An edit that applies `change` to each waiting message; it returns False to skip one."""

    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        rows = yield from _waiting(tx, layout, rows)
        return (yield from _write(tx, layout, [row for row in rows if change(row)]))

    return edit


def _waiting(tx: Tx, layout: Layout, rows: list[Row]) -> Op[list[Row]]:
    """The live rows that nobody runs. Lapsed leases are counted first, just as a claim would count
    them, and a message that this ends is left out."""
    rows = _not_running(rows)
    lapsed = list(filter(transitions.has_lapsed, rows))
    settings = yield from queues.settings_of(tx.dialect, {row.queue for row in lapsed})
    for row in lapsed:
        transitions.lapse(row, settings[row.queue])
    yield from _write(tx, layout, lapsed)
    staying = [row for row in rows if not row.is_final and not row.departed]
    if len(staying) == len(rows):
        return rows
    # An ending may have freed others among them, so they are read again.
    rows = yield from layout.load(tx.dialect, map(layout.key, staying), state=True)
    return sorted(rows, key=layout.page_position)


def _not_running(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.is_final and not row.is_running]


def _write(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
    if not rows or not isinstance(layout, LiveLayout):
        return Edited(0)
    settings = yield from queues.settings_of(tx.dialect, {r.departed or r.queue for r in rows})
    busy, refused = yield from ending.write(tx, layout, rows, settings, skip=True)
    return Edited(len(rows) - len(busy) - len(refused), busy)


def reschedule(at: int | None, delay: int, author: Author = NOBODY) -> Edit:
    """It moves the end of a workflow's sleep, and skips a workflow that waits for anything else."""

    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        rows = [row for row in (yield from _waiting(tx, layout, rows)) if row.holder != PERSON]
        due = {row.id: row.now + delay if at is None else at for row in rows}
        waits = {(row.id, row.waits_for): due[row.id] for row in rows if row.waits_for}
        unmoved = yield from endings.reschedule(tx.dialect, waits)
        rows = [row for row in rows if row.id not in unmoved or row.has_diverged]
        for row in rows:
            record(row, "rescheduled", author=author)
            transitions.set_due(row, due[row.id])
        return (yield from _write(tx, layout, rows))

    return edit


def bring_forward(span: int | None) -> Edit:
    """As if `span` microseconds had passed, or else as many as each message has to wait."""

    def passing(row: Row) -> int:
        return max((transitions.due_time(row) or 0) - row.now, 0) if span is None else span

    def change(row: Row) -> bool:
        due_at, passed = transitions.due_time(row), passing(row)
        if due_at is not None:
            transitions.set_due(row, max(due_at - passed, 0))
        if row.expires_at is not None:
            row.expires_at = max(row.expires_at - passed, 0)
            if row.is_expired and row.holder != PERSON:
                transitions.expire(row)
        return True

    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        spans = {row.id: passing(row) for row in _not_running(rows) if row.workflow_state}
        yield from endings.bring_deadlines_forward(tx.dialect, spans)
        return (yield from _live_edit(change)(tx, layout, rows))

    return edit


def prioritize(priority: int, author: Author = NOBODY) -> Edit:
    def change(row: Row) -> bool:
        record(row, "prioritized", note=f"from {row.priority} to {priority}", author=author)
        row.priority = priority
        return True

    return _live_edit(change)


def hold(author: Author = NOBODY) -> Edit:
    def change(row: Row) -> bool:
        if row.holder not in (None, BEHIND_GROUP, STEP):
            return False
        record(row, "held", author=author)
        transitions.park(row, HOLD)
        return True

    return _live_edit(change)


def give_back(holder: str, event: str, author: Author = NOBODY) -> Edit:
    """Resume held messages, or unassign assigned ones."""

    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        rows = [row for row in (yield from _waiting(tx, layout, rows)) if row.holder == holder]
        settings = yield from queues.settings_of(tx.dialect, {row.queue for row in rows})
        for row in rows:
            transitions.renew_if_overdue(row, settings[row.queue].max_age)
            record(row, event, note=row.holder_name, author=author)
            transitions.put_back(row, row.ready_at)
        return (yield from _write(tx, layout, rows))

    return edit


def _open_to(tx: Tx, name: str, rows: list[Row]) -> Op[list[Row]]:
    """Leaves out the cases that need a second person, whom this one cannot be."""
    settings = yield from queues.settings_of(tx.dialect, {row.queue for row in rows})
    return [
        r for r in rows if not settings[r.queue].second_person or people.is_second_person(r, name)
    ]


def move(destination: str, author: Author = NOBODY) -> Edit:
    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        rows = [row for row in (yield from _waiting(tx, layout, rows)) if row.queue != destination]
        if author.by:
            rows = yield from _open_to(tx, author.by, rows)
        returning = [row for row in rows if row.died_in == destination]
        wanted = yield from ending.without_unwanted(tx, layout, returning)
        skipped = {row.id for row in returning} - {row.id for row in wanted}
        rows = [row for row in rows if row.id not in skipped]
        for row in rows:
            is_held = row.holder == HOLD
            transitions.move(row, destination, author=author)
            if is_held:
                transitions.park(row, HOLD)
        return (yield from _write(tx, layout, rows))

    return edit


def assign(name: str, author: Author = NOBODY) -> Edit:
    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        rows = yield from _waiting(tx, layout, rows)
        rows = yield from groups.admit(tx, [row for row in rows if row.state != "blocked"])
        rows = [row for row in rows if not transitions.waits_for_key(row)]
        rows = yield from _open_to(tx, name, rows)
        for row in rows:
            record(row, "assigned", note=name, author=author)
            transitions.park(row, PERSON, name, new_token())
        return (yield from _write(tx, layout, rows))

    return edit


def cancel(author: Author = NOBODY, *, force: bool = False) -> Edit:
    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        rows = [row for row in rows if transitions.cancel_from_outside(row, author, force=force)]
        return _write(tx, layout, rows)

    return edit


def delete(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
    if not isinstance(layout, LiveLayout):
        busy = yield from keys.forget(tx.dialect, rows)
        staying = set(map(layout.key, busy))
        rows = [row for row in rows if layout.key(row) not in staying]
        yield from layout.remove(tx.dialect, rows)
        yield from endings.removed_from_history(tx.dialect, rows)
        return Edited(len(rows), busy)
    rows = _not_running(rows)
    busy = yield from ending.delete(tx, layout, rows)
    return Edited(len(rows) - len(busy), busy)


def purge(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
    """Delete leased messages too; their holders get LeaseLost."""
    for row in rows:
        if row.holder != STREAM:
            transitions.make_claimable(row, None)
    return (yield from delete(tx, layout, rows))


def patch(fields: Mapping[Path, Any], author: Author = NOBODY) -> Edit:
    names = ", ".join(".".join(path) for path in fields)

    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        if isinstance(layout, LiveLayout):
            rows = yield from _waiting(tx, layout, rows)
        # New arguments must not meet old steps. Those of a done workflow go when it is requeued.
        rows = [row for row in rows if not row.has_steps or row.state == "done"]
        yield from layout.fill_content(tx.dialect, rows)
        rows = [row for row in rows if layout.patch(row, fields)]
        for row in rows:
            record(row, "patched", note=names, author=author)
        yield from layout.save_patched(tx.dialect, rows, fields)
        tx.woken.update(row.queue for row in rows)
        return Edited(len(rows))

    return edit


@dataclass(frozen=True)
class Requeue:
    """An edit that makes ended messages live, and sends dead letters back to their own queues.
    Each is due `step` microseconds after the one before."""

    first_delay: int
    step: float
    author: Author = NOBODY

    def __call__(self, tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        def delay_of(index: int) -> int:
            return self.first_delay + round(index * self.step)

        if isinstance(layout, LiveLayout):
            rows = yield from _waiting(tx, layout, [row for row in rows if row.died_in])
        revived, busy = yield from ending.requeue(tx, layout, rows, delay_of, self.author)
        return Edited(len(revived), busy)


def delete_arrived_before(cutoff: int) -> Edit:
    """It leaves running and assigned messages, which may still be finished."""

    def edit(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        old = [row for row in rows if row.holder != PERSON and arrived_at(row) < cutoff]
        return delete(tx, layout, old)

    return edit


_CARRIED = SENT_COLUMNS.keys() - {"queue", "payload", "dedupe_key", "parent_id"}


def resend(destination_of: Callable[[str | None], str]) -> Edit:
    """The copies have no keys, or one whose key is taken in the destination would be lost.
    Workflows and their children are moved instead, since a copy would know nothing of the steps."""

    def change(tx: Tx, layout: Layout, rows: list[Row]) -> Op[Edited]:
        moving, moved = [row for row in rows if row.is_in_workflow], 0
        rows = [row for row in rows if not row.is_running and not row.is_in_workflow]
        for origin in {row.moved_from for row in moving}:
            theirs = layout.load(tx.dialect, map(layout.key, moving), state=True)
            waiting = [row for row in (yield from theirs) if row.moved_from == origin]
            moved += (yield from move(destination_of(origin))(tx, layout, waiting)).changed
            moving = [row for row in moving if row.moved_from != origin]
        yield from layout.fill_content(tx.dialect, rows)
        deleted = yield from delete(tx, layout, rows)
        staying = {row.id for row in deleted.busy}
        copies = [_copy(r, destination_of(r.moved_from)) for r in rows if r.id not in staying]
        for chunk in in_chunks(copies):
            yield from send(tx, chunk)
        return Edited(deleted.changed + moved, deleted.busy)

    return change


def _copy(row: Row, queue: str) -> Prepared:
    assert row.payload is not None
    return Prepared(queue, row.payload, **{name: getattr(row, name) for name in _CARRIED})
