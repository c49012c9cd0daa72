"""Searches and edits as people type them into a form, in the dashboard or in Django's admin."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from rowq.client.find.search import Search
from rowq.client.find.selection import Selection, search_of
from rowq.client.queue import Queue, address_of
from rowq.model.confirmation import EditRequest
from rowq.model.errors import InvalidInput
from rowq.model.filters import Path, parse_path
from rowq.model.limits import brief
from rowq.model.row import FINAL_STATES, LIVE_STATES
from rowq.text.where import parse_value, parse_where_text, split_assignment

FIELDS = ("state", "where", "kind", "key", "tenant", "error", "error_group", "id", "parent")
STATES = ("live", *LIVE_STATES, "finished", *FINAL_STATES, "all")
_WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,18}")


def read_id(text: str, queue: Queue | None = None) -> Any:
    """A message's id from a URL. Anything else stays text, which the client then refuses."""
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if queue and address_of(queue).table and text.startswith("["):
        try:
            return msgspec.json.decode(text, type=tuple[int | str, ...])
        except (msgspec.MsgspecError, ValueError):
            pass
    return text


def write_id(message_id: object) -> str:
    is_composite = isinstance(message_id, tuple)
    return msgspec.json.encode(message_id).decode() if is_composite else str(message_id)


def selection(
    queue: Queue, typed: Mapping[str, str], states: Sequence[str] | None = None
) -> Selection:
    """With `states`, those stand in for the state that was typed."""
    options: dict[str, Any] = {**typed, "state": states or typed["state"]}
    del options["queue"]
    if "where" in options:
        options["where"] = parse_where_text(options["where"])
    if "id" in options:
        options["id"] = read_id(options["id"], queue)
    if "parent" in options:
        options["parent"] = read_id(options["parent"])
    error = options.pop("error", None)
    found = queue.find(**options)
    return Selection(search_of(found).with_error_like(error)) if error else found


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
_SETS = {"live": LIVE_STATES, "finished": FINAL_STATES, "all": (*LIVE_STATES, *FINAL_STATES)}


class EditAction(NamedTuple):
    past: str
    states: tuple[str, ...]
    effect: str
    asks: str | None = None
    suggests: str = ""
    is_final: bool = False
    skips: str = ""  # Why it may leave a message alone that has not changed since the count.

    def among(self, state: str) -> list[str]:
        """The states that it applies to, of those that a search's `state` stands for."""
        return [one for one in _SETS.get(state, (state,)) if one in self.states]


ACTIONS = {
    "requeue": EditAction(
        "Requeued",
        FINAL_STATES,
        "Finished messages become live again, with fresh attempts.",
        skips="has a key that a live message has, or a workflow that has gone on without it",
    ),
    "patch": EditAction(
        "Patched",
        (*_WAITING, "held", "assigned", "dead", "cancelled"),
        "These fields of the payload are set. A dead message stays dead until it is requeued.",
        asks="A line of field=value for each field. A value is JSON, or else text",
        skips="has a payload that cannot take the field, or is a workflow that has begun",
    ),
    "reschedule": EditAction(
        "Rescheduled",
        (*_WAITING, "held"),
        "Waiting messages fall due at the time that you give. Held ones stay held.",
        asks="When: now, in 2h, 17:00, monday, or a date and time. Times are in UTC",
        suggests="now",
        skips="is a workflow that waits for a signal or for children",
    ),
    "hold": EditAction("Held", _WAITING, "Nobody gets them until they are resumed."),
    "resume": EditAction("Resumed", ("held",), "Held messages can be taken again."),
    "assign": EditAction(
        "Assigned",
        ("scheduled", "ready", "retrying", "held", "assigned"),
        "They go to one person's inbox.",
        asks="The person's name",
        skips="is blocked, or needs a second person",
    ),
    "move": EditAction(
        "Moved",
        (*_WAITING, "held", "assigned"),
        "They go to another queue, with fresh attempts.",
        asks="The queue to move them to",
        skips="has a key that is taken there, or needs a second person",
    ),
    "cancel": EditAction(
        "Cancelled",
        LIVE_STATES,
        "Waiting messages end as cancelled. The handlers of running ones are asked to stop, "
        "and a workflow that has begun cancels its children and runs its cleanup first.",
        is_final=True,
        skips="had been asked to stop already, or is held by a stream",
    ),
    "delete": EditAction(
        "Deleted",
        (*_WAITING, "held", "assigned", *FINAL_STATES),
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
