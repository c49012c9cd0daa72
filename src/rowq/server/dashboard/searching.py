"""The search form, and the edits that are offered for what it finds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rowq.client.find.selection import Selection, search_of
from rowq.client.queue import Queue, address_of
from rowq.model.errors import InvalidInput
from rowq.model.flow import run_async
from rowq.model.limits import brief
from rowq.model.row import FINAL_STATES, LIVE_STATES
from rowq.server.dashboard.visit import Visit
from rowq.server.database.timed_search import Found, search
from rowq.server.names import read_id
from rowq.text.where import parse_where_text

_FIELDS = ("state", "where", "kind", "key", "tenant", "error", "error_group", "id", "parent")
_QUICK_SECONDS, _PATIENT_SECONDS = 0.3, 25


def criteria(visit: Visit) -> dict[str, str]:
    """The fields that were filled in, and the queue. A state's tile overrides the form's state."""
    sent = {**visit.query, **visit.form}
    filled = {name: sent[name] for name in _FIELDS if sent.get(name, "").strip()}
    if tile := sent.get("tile"):
        filled["state"] = tile
    return {"queue": visit.queue.name, "state": "live", **filled}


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


async def look(visit: Visit, limit: int) -> Found:
    found = selection(visit.queue, criteria(visit))
    if "id" in criteria(visit):  # That has an index of its own.
        return Found((await found.aio.page(limit)).messages)
    seconds = _PATIENT_SECONDS if visit.query.get("patient") else _QUICK_SECONDS
    return await run_async(search(found, limit, visit.query.get("after"), seconds))


_WAITING = ("scheduled", "ready", "retrying", "blocked")
_SETS = {"live": LIVE_STATES, "finished": FINAL_STATES, "all": (*LIVE_STATES, *FINAL_STATES)}


class EditAction(NamedTuple):
    past: str
    states: tuple[str, ...]
    effect: str
    asks: str | None = None
    suggests: str = ""
    is_final: bool = False
    has_author: bool = False  # The trail records a name and a comment with it.

    def among(self, state: str) -> list[str]:
        """The states that it applies to, of those that a search's `state` stands for."""
        return [one for one in _SETS.get(state, (state,)) if one in self.states]


ACTIONS = {
    "requeue": EditAction(
        "Requeued", FINAL_STATES, "Finished messages become live again, with fresh attempts."
    ),
    "reschedule": EditAction(
        "Rescheduled",
        (*_WAITING, "held"),
        "Waiting messages fall due at the time that you give. Held ones stay held.",
        asks="When: now, in 2h, tomorrow, or a date and time in UTC",
        suggests="now",
    ),
    "hold": EditAction("Held", _WAITING, "Nobody gets them until they are resumed."),
    "resume": EditAction("Resumed", ("held",), "Held messages can be taken again."),
    "assign": EditAction(
        "Assigned",
        ("scheduled", "ready", "retrying", "held", "assigned"),
        "They go to one person's inbox.",
        asks="The person's name",
        has_author=True,
    ),
    "move": EditAction(
        "Moved",
        (*_WAITING, "held", "assigned"),
        "They go to another queue, with fresh attempts.",
        asks="The queue to move them to",
        has_author=True,
    ),
    "cancel": EditAction(
        "Cancelled",
        LIVE_STATES,
        "Waiting messages end as cancelled. The handlers of running ones are asked to stop, "
        "and a workflow's children are cancelled with it.",
        is_final=True,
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
