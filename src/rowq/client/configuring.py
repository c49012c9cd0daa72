"""Changes a queue's settings."""

from __future__ import annotations

from typing import Any

from rowq.client.place import Place
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow
from rowq.model.settings import Settings
from rowq.store import limits, queues
from rowq.store.statement import Op, Tx

_NOT_FOR_TABLES = ("dead_letter", "history", "retention", "dedupe_window")


def configure(place: Place, changes: dict[str, Any]) -> Flow[Settings]:
    if place.table is not None and (refused := changes.keys() & _NOT_FOR_TABLES):
        raise InvalidInput(f"An attached table keeps its own rows, so it has no {min(refused)}.")
    layout = yield from place.layout()

    def change(tx: Tx) -> Op[Settings]:
        settings = yield from queues.configure(tx, place.queue, changes)
        if changes.get("max_running"):
            yield from limits.count_running(tx, layout, place.queue)
        return settings

    return (yield from place.database.transaction(change, repeatable=True))
