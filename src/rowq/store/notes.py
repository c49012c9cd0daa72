"""Notes that ask a queue's next claim to look at a workflow or a tenant again.

Whoever changes what they wait for often cannot free them itself. It may run in a caller's
transaction, whose snapshot is old, and which may keep its locks for long and then roll back. A new
row has none of these troubles: it needs no lock, and is seen exactly when the change is.

A note whose subject is locked stays where it is, and readers go on past it.
"""

import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from rowq.model.claims import new_token
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table

NOTES = Table("rowq_notes", queue="name", noted_at="int", token="int")
BATCH = 1_000


class Note(NamedTuple):
    queue: str  # Empty if it is not known, which leaves the note to upkeep.
    workflow_id: int | None = None
    cancels: int | None = None  # 1 if the workflow may have children that it no longer waits for.
    tenant: str | None = None
    priority: int | None = None  # Of messages that were put in the tenant's lane.


_COLUMNS: dict[str, ValueType] = {"queue": "name", "workflow_id": "int", "cancels": "int"}
_COLUMNS |= {"tenant": "name", "priority": "int", "noted_at": "int", "token": "int"}


def leave(dialect: Dialect, notes: Collection[Note]) -> Op[None]:
    if notes:
        now, token = time.time_ns() // 1000, new_token() >> 1
        records = [(*note, now, token + number) for number, note in enumerate(notes)]
        yield from NOTES.insert(dialect, _COLUMNS, records, can_wait=True)


def any_for(queue: str) -> str:
    """A test in SQL, where `queue` is SQL too."""
    return f"(SELECT 1 FROM {NOTES.name} o WHERE o.queue = {queue} LIMIT 1) IS NOT NULL"


def any_left(tx: Tx, queues: Sequence[str] | None = None) -> Op[bool]:
    bind = Binder()
    whose = "" if queues is None else f"WHERE queue IN ({', '.join(map(bind, queues))})"
    return bool((yield from bind.fetch(f"SELECT 1 FROM {NOTES.name} {whose} LIMIT 1")))


def act_on(
    dialect: Dialect, queue: str | None, act: Callable[[set[Note]], Op[set[Note]]]
) -> Op[bool]:
    """Deal with a batch of the oldest notes, of one queue if it is named. `act` returns those that
    have to stay. The answer is whether any was dealt with, so that there may be more to do."""
    key_columns = [f"m.{name}" for name in NOTES.key_columns]
    key, said = ", ".join(key_columns), ", ".join(f"m.{name}" for name in Note._fields)
    found: Sequence[Sequence[object]] = ()
    while True:
        bind = Binder(has_one_plan=True)
        where = "TRUE" if queue is None else f"m.queue = {bind(queue)}"
        if found:
            after = NOTES.bind_key(dialect, bind, tuple(found[-1]))
            where += f" AND {dialect.beyond(key_columns, after)}"
        found = yield from bind.fetch(
            f"SELECT {key} FROM {NOTES.name} m WHERE {where} ORDER BY {key} LIMIT {BATCH}"
        )
        records = yield from NOTES.select(
            dialect, map(tuple, found), f"{key}, {said}", lock="update", skip=True
        )
        notes = {tuple(record[:3]): Note(*record[3:]) for record in records}
        staying = (yield from act(set(notes.values()))) if notes else set()
        # Of several that say the same, one is enough.
        kept = {note: place for place, note in notes.items() if note in staying}
        done = notes.keys() - kept.values()
        yield from NOTES.delete(dialect, done)
        if done or len(found) < BATCH:
            return bool(done)
