"""Applies an edit to a selection in bounded batches, beside running workers."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rowq.client.criteria import Section
from rowq.client.place import Place
from rowq.model.filters import all_of
from rowq.model.flow import Flow, Patience, pause
from rowq.model.stats import EditResult
from rowq.store import edit, select
from rowq.store.layouts.base import within_budget
from rowq.store.table import Key

_BATCH_ROWS = 1_000
_BATCH_BYTES = 32 * 1024 * 1024
_LOCK_SECONDS = 2  # Claims and heartbeats are soon over; a longer lock is someone's transaction.


def apply(
    place: Place,
    sections: Sequence[Section],
    edit_after: Callable[[int], edit.Edit],
    conn: Any,
    most: int | None = None,
) -> Flow[EditResult]:
    """`edit_after` gives the edit for the next batch, from how many have changed so far."""
    database, changed, seen = place.database, 0, 0
    # Bounded first: what arrives, or ends again, while the edit runs is not its business.
    bounded = []
    for layout, test in sections:
        newest = yield from database.read(partial(select.newest_key, layout=layout), conn)
        bounded.append(Section(layout, all_of(test, newest)))
    for section in bounded:
        position = None
        while limit := _BATCH_ROWS if most is None else min(most - changed, _BATCH_ROWS):
            reading = partial(
                select.page,
                layout=section.layout,
                queue=place.queue,
                test=section.test,
                limit=limit,
                after=position,
                content="none",
            )
            if not (rows := within_budget((yield from database.read(reading, conn)), _BATCH_BYTES)):
                break
            position = section.layout.page_position(rows[-1])
            keys = set(map(section.layout.key, rows))
            changed += yield from _apply_batch(place, section, keys, edit_after(changed), conn)
            seen += len(rows)
    return EditResult(changed, seen - changed)


def _apply_batch(
    place: Place, section: Section, keys: set[Key], change: edit.Edit, conn: Any
) -> Flow[int]:
    changed, patience, deadline = 0, Patience(0.1), time.monotonic() + _LOCK_SECONDS
    while True:
        editing = partial(
            edit.apply,
            layout=section.layout,
            queue=place.queue,
            test=section.test,
            wanted=keys,
            edit=change,
        )
        count, keys = yield from place.database.transaction(editing, conn=conn)
        changed += count
        if not keys or time.monotonic() > deadline:
            return changed
        yield from pause(patience.next())
