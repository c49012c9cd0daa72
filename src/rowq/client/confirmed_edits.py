"""Edits in two steps: count the matches, and later change exactly those.

store/confirmations.py explains how.
"""

import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from rowq.client.address import Address
from rowq.client.find.search import Search
from rowq.client.forms import read_patch
from rowq.model.confirmation import Answer, Confirmation, EditRequest
from rowq.model.errors import DatabaseUnavailable, RowqError
from rowq.model.flow import Flow, GrowingPause, pause
from rowq.model.message import Message
from rowq.model.row import HOLD
from rowq.model.time import moment_to_micros
from rowq.store import confirmations
from rowq.store.connections.database import Database
from rowq.store.messages import edit
from rowq.store.reads import browse

_PART_ROWS = 1_000
_LISTED_ROWS = 20_000
_LOCK_SECONDS = 2  # Claims and heartbeats lock a row for less. After this, it is skipped.

# Each action's edit, from the answer that it was confirmed with.
_EDITS: dict[str, Callable[[Answer], edit.Edit]] = {
    "requeue": lambda answer: edit.Requeue(0, 0, answer.author),
    "reschedule": lambda answer: edit.reschedule(
        moment_to_micros(datetime.fromisoformat(answer.value), "at"), 0, answer.author
    ),
    "patch": lambda answer: edit.patch(read_patch(answer.value), answer.author),
    "hold": lambda answer: edit.hold(answer.author),
    "resume": lambda answer: edit.give_back(HOLD, "resumed", answer.author),
    "assign": lambda answer: edit.assign(answer.value, answer.author),
    "move": lambda answer: edit.move(answer.value, answer.author),
    "cancel": lambda answer: edit.cancel(answer.author),
    "delete": lambda _: edit.delete,
}


def create(address: Address, name: str, request: EditRequest) -> Flow[None]:
    creating = partial(confirmations.create, name=name, request=request)
    return address.database.transaction(creating, repeatable=True)


def get(address: Address, name: str) -> Flow[Confirmation | None]:
    """One of another queue looks like none."""
    found = yield from of_any_queue(address.database, name)
    return found if found and found.request.queue == address.queue else None


def of_any_queue(database: Database, name: str) -> Flow[Confirmation | None]:
    return database.read(partial(confirmations.get, name=name))


def count(search: Search, name: str) -> Flow[None]:
    """List the matches. An error is stored too, since nobody may be waiting for this to end."""
    database, counts, parts = search.address.database, Counter[str](), 0

    def write(op: Callable[..., Any], **values: Any) -> Flow[None]:
        return database.transaction(partial(op, name=name, **values), repeatable=True)

    try:
        search = yield from search.so_far()
        for index, section in enumerate((yield from search.sections(None))):
            after = None
            while True:
                listing = section.bound(
                    confirmations.listing, search.address.queue, after=after, limit=_LISTED_ROWS
                )
                entries, found, after = yield from database.read(listing)
                if new := [entries[n : n + _PART_ROWS] for n in range(0, len(entries), _PART_ROWS)]:
                    yield from write(confirmations.add_parts, first=parts, section=index, parts=new)
                parts, counts = parts + len(new), counts + found
                if after is None:
                    break
                yield from write(confirmations.note_count, counts=counts)
        yield from write(confirmations.note_count, counts=counts, is_counted=True)
    except RowqError as error:
        # An outage's text says where the database is, which a page must not.
        is_outage = isinstance(error, DatabaseUnavailable)
        reason = "The database was unavailable." if is_outage else str(error)
        yield from write(confirmations.note_count, counts=counts, error=reason)


def examples(search: Search, name: str, limit: int) -> Flow[list[Message[Any]]]:
    """The first few that were counted, as they are now."""
    database = search.address.database
    sections = search.criteria.sections((yield from search.address.layout()))
    messages: list[Message[Any]] = []
    for part in (yield from database.read(partial(confirmations.parts_of, name=name)))[:limit]:
        if len(messages) < limit:
            keys = yield from database.read(
                partial(confirmations.keys_in, name=name, part=part.number)
            )
            loading = partial(browse.load, layout=sections[part.section].layout, keys=keys[:limit])
            rows = yield from database.read_by_index(loading)
            # One may have moved to a queue that the reader is not allowed to see.
            messages += [Message(row) for row in rows if row.queue == search.address.queue]
    return messages[:limit]


def apply(search: Search, confirmation: Confirmation) -> Flow[Answer]:
    """Edit whatever is left of the list, by the first answer that it was ever confirmed with.

    Returns that answer. Its tally is kept up to date, so that after an error it says what has been
    committed.
    """
    database, queue, name = search.address.database, search.address.queue, confirmation.name
    confirming = partial(confirmations.confirm, name=name, answer=confirmation.answer or Answer())
    answer = yield from database.transaction(confirming, repeatable=True)
    change = _EDITS[confirmation.request.action](answer)
    # They must still match, since an attached row's owner changes its columns. But their state
    # may differ: time alone makes a retrying message ready, and the stamps notice all else.
    sections = search.criteria.in_any_live_state().sections((yield from search.address.layout()))
    parts = yield from database.read(partial(confirmations.parts_of, name=name))
    tallies = {part.number: part.tally for part in parts}
    for part in parts:
        is_left, pauses = not part.is_applied, GrowingPause(0.1)
        deadline = time.monotonic() + _LOCK_SECONDS
        while is_left:
            applying = sections[part.section].bound(
                confirmations.apply_part,
                queue,
                name=name,
                part=part.number,
                change=change,
                skips_locked=time.monotonic() > deadline,
            )
            tallies[part.number], is_left = yield from database.transaction(
                applying, repeatable=True
            )
            confirmation.tally.become_sum_of(tallies.values())
            if is_left:
                yield from pause(pauses.next())
    return answer
