"""Edits in two steps: count the matches, and later change exactly those.

store/confirmations.py explains how.
"""

import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from rowq.client.calls import Address
from rowq.client.find.search import LOCK_SECONDS, STATE_SETS, Search
from rowq.client.find.selection import search_of
from rowq.client.forms import selection
from rowq.client.queue import Queue, address_of
from rowq.model.errors import DatabaseUnavailable, InvalidInput, RowqError
from rowq.model.figures import Answer, Confirmation, EditRequest
from rowq.model.filters import Path, parse_path
from rowq.model.flow import Flow, GrowingPause, pause
from rowq.model.limits import brief
from rowq.model.message import Message
from rowq.model.row import FINAL_STATES, HOLD, LIVE_STATES
from rowq.model.time import moment_to_micros
from rowq.store import confirmations
from rowq.store.connections.database import Database
from rowq.store.messages import edit
from rowq.store.reads import browse
from rowq.text.where import parse_value, split_assignment

_PART_ROWS = 1_000
_LISTED_ROWS = 20_000


def read_patch(text: str) -> dict[Path, Any]:
    """From a line of `field=value` for each field. A value is JSON, or else text."""
    lines = [line.strip() for line in text.replace("\r", "").split("\n") if line.strip()]
    if not lines:
        raise InvalidInput("Give a field and its new value, as in customer.email=ann@example.com.")
    pairs = map(split_assignment, lines)
    return {parse_path(path): parse_value(value, "The value") for path, value in pairs}


def search_to_edit(queue: Queue, request: EditRequest) -> Search:
    """Narrowed to the states that the edit applies to."""
    states = action_named(request.action).among(request.criteria["state"])
    return search_of(selection(queue, request.criteria, states))


_WAITING = ("scheduled", "ready", "retrying", "blocked")


class EditAction(NamedTuple):
    past: str
    states: tuple[str, ...]
    make: Callable[[Answer], edit.Edit]  # From the answer that it was confirmed with.
    effect: str
    asks: str | None = None
    suggests: str = ""
    is_final: bool = False
    skips: str = ""  # Why it may leave a message alone that has not changed since the count.

    def among(self, state: str) -> list[str]:
        """The states that it applies to, of those that a search's `state` stands for."""
        return [one for one in STATE_SETS.get(state, (state,)) if one in self.states]


ACTIONS = {
    "requeue": EditAction(
        "Requeued",
        FINAL_STATES,
        lambda answer: edit.Requeue(0, 0, answer.author),
        "Finished messages become live again, with fresh attempts.",
        skips="has a key that a live message has, or a workflow that has gone on without it",
    ),
    "patch": EditAction(
        "Patched",
        (*_WAITING, "held", "assigned", "dead", "cancelled"),
        lambda answer: edit.patch(read_patch(answer.value), answer.author),
        "These fields of the payload are set. A dead message stays dead until it is requeued.",
        asks="A line of field=value for each field. A value is JSON, or else text",
        skips="has a payload that cannot take the field, or is a workflow that has begun",
    ),
    "reschedule": EditAction(
        "Rescheduled",
        (*_WAITING, "held"),
        lambda answer: edit.reschedule(
            moment_to_micros(datetime.fromisoformat(answer.value), "at"), 0, answer.author
        ),
        "Waiting messages fall due at the time that you give. Held ones stay held.",
        asks="When: now, in 2h, 17:00, monday, or a date and time. Times are in UTC",
        suggests="now",
        skips="is a workflow that waits for a signal or for children",
    ),
    "hold": EditAction(
        "Held",
        _WAITING,
        lambda answer: edit.hold(answer.author),
        "Nobody gets them until they are resumed.",
    ),
    "resume": EditAction(
        "Resumed",
        ("held",),
        lambda answer: edit.give_back(HOLD, "resumed", answer.author),
        "Held messages can be taken again.",
    ),
    "assign": EditAction(
        "Assigned",
        ("scheduled", "ready", "retrying", "held", "assigned"),
        lambda answer: edit.assign(answer.value, answer.author),
        "They go to one person's inbox.",
        asks="The person's name",
        skips="is blocked, or needs a second person",
    ),
    "move": EditAction(
        "Moved",
        (*_WAITING, "held", "assigned"),
        lambda answer: edit.move(answer.value, answer.author),
        "They go to another queue, with fresh attempts.",
        asks="The queue to move them to",
        skips="has a key that is taken there, or needs a second person",
    ),
    "cancel": EditAction(
        "Cancelled",
        LIVE_STATES,
        lambda answer: edit.cancel(answer.author),
        "Waiting messages end as cancelled. The handlers of running ones are asked to stop, "
        "and a workflow that has begun cancels its children and runs its cleanup first.",
        is_final=True,
        skips="had been asked to stop already, or is held by a stream",
    ),
    "delete": EditAction(
        "Deleted",
        (*_WAITING, "held", "assigned", *FINAL_STATES),
        lambda answer: edit.delete,
        "They are removed for good. This cannot be undone.",
        is_final=True,
    ),
}


def action_named(name: str) -> EditAction:
    if name not in ACTIONS:
        raise InvalidInput(f"Unknown action {brief(name)}. Use {', '.join(ACTIONS)}.")
    return ACTIONS[name]


def actions_offered(state: str, queue: Queue) -> dict[str, EditAction]:
    return {
        name: action
        for name, action in ACTIONS.items()
        if action.among(state) and not (name == "move" and address_of(queue).table)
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
                entries, found, after = yield from search.read(
                    section, confirmations.listing, None, after=after, limit=_LISTED_ROWS
                )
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
        if len(messages) >= limit:
            break
        keys = yield from database.read(partial(confirmations.keys_in, name=name, part=part.number))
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
    change = ACTIONS[confirmation.request.action].make(answer)
    # They must still match, since an attached row's owner changes its columns. But their state
    # may differ: time alone makes a retrying message ready, and the stamps notice all else.
    sections = search.criteria.in_any_live_state().sections((yield from search.address.layout()))
    parts = yield from database.read(partial(confirmations.parts_of, name=name))
    tallies = {part.number: part.tally for part in parts}
    for part in parts:
        is_left, pauses = not part.is_applied, GrowingPause(0.1)
        deadline = time.monotonic() + LOCK_SECONDS
        applying = partial(confirmations.apply_part, name=name, part=part.number, change=change)
        while is_left:
            is_late = time.monotonic() > deadline
            build = sections[part.section].bound(applying, queue, skips_locked=is_late)
            tallies[part.number], is_left = yield from database.transaction(build, repeatable=True)
            confirmation.tally.become_sum_of(tallies.values())
            if is_left:
                yield from pause(pauses.next())
    return answer
