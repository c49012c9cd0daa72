"""The rules of work for people: a queue's outcomes and stages, and what became of a case.

A case is a message that is, or was, assigned to a person.
"""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from rowq.model.errors import InvalidInput, LeaseLost
from rowq.model.limits import brief
from rowq.model.payload import read_json, write_json
from rowq.model.row import Row
from rowq.model.trail import Author, TrailEntry, barred_by, read_trail

# The events that take a case from whoever holds it.
_ENDINGS = ("assigned", "unassigned", "deferred", "moved", "finished", "cancelled")


def result_of(outcomes: Mapping[str, Any], name: str | None, result: str | None) -> str | None:
    """The JSON to store for a case that is finished with an outcome's name, or with a result."""
    if name is None and (not outcomes or outcome_of(outcomes, result) is not None):
        return result
    if name is not None and name in outcomes:
        return None if outcomes[name] is None else write_json(outcomes[name])
    if not outcomes:
        raise InvalidInput("This queue declares no outcomes. Finish the case with a result.")
    raise InvalidInput(f"A case of this queue ends in one of its outcomes: {', '.join(outcomes)}.")


def outcome_of(outcomes: Mapping[str, Any], result: str | None) -> str | None:
    """The name of the first outcome that has this result. As JSON, 1 differs from true."""
    wanted = _in_order(read_json(result or "null"))
    return next((name for name, value in outcomes.items() if _in_order(value) == wanted), None)


def check_stage(stages: Sequence[str], destination: str) -> None:
    if stages and destination not in stages:
        raise InvalidInput(
            f"A case of this queue moves only to one of its stages, which its settings list, and "
            f"not to {brief(destination)}."
        )


def is_second_person(row: Row, name: str) -> bool:
    """Whether the case reached its queue without having been this person's, and has no patch
    of theirs."""
    return name.casefold() not in {one.casefold() for one in barred_by(read_trail(row.trail))}


def check_second_person(row: Row, author: Author) -> None:
    if author.unverified:
        raise InvalidInput(needs_sign_in(row.queue))
    if not is_second_person(row, author.by or ""):
        raise InvalidInput(
            f"{author.by} has held this case before or patched it, and {row.queue} needs a second "
            "person. Put it back for someone else."
        )


def needs_sign_in(queue: str) -> str:
    return (
        f"{queue} needs a second person, so a name that was only typed cannot act there, nor can a "
        "shared token. Sign in, or use a personal token."
    )


def similar_name(name: str, known: Collection[str]) -> str | None:
    """The known name that an unknown one may be a slip for."""
    by_spelling = {one.casefold(): one for one in known}
    close = difflib.get_close_matches(name.strip().casefold(), by_spelling, n=1, cutoff=0.75)
    return by_spelling[close[0]] if close and name not in known else None


def no_such(what: str, name: str, known: Collection[str]) -> str:
    meant = similar_name(name, known)
    return f"There is no {what} {name!r}." + (f" Did you mean {meant!r}?" if meant else "")


def describe(entry: TrailEntry) -> str:
    """An entry of the trail in a few words, such as "assigned to bob by mia"."""
    detail = f" ({entry.note})" if entry.note and entry.note != entry.by else ""
    if entry.note and entry.event in ("assigned", "moved"):
        detail = f" {'to ' * (entry.event == 'assigned')}{entry.note}"
    elif entry.note and entry.note != entry.by and entry.event == "unassigned":
        detail = f" from {entry.note}"
    return f"{entry.event}{detail}" + (f" by {entry.who}" if entry.by else "")


def parting(row: Row, name: str) -> TrailEntry | None:
    """The entry in which the person last ceased to hold the case, if the trail still has it."""
    found, holds = None, False
    for entry in read_trail(row.trail):
        if holds and entry.event in _ENDINGS:
            found, holds = entry, False
        if entry.holder == name:
            holds = True
    return found


def fate(row: Row | None, name: str) -> str:
    """A sentence for someone who no longer holds the case. `row` is None if it has gone."""
    if row is None:
        return "It has left this queue: it was moved or deleted, or it ended and was not kept."
    if entry := parting(row, name):
        return f"It was {describe(entry)}." + (f" Comment: {entry.comment}" * bool(entry.comment))
    holder = f" to {row.holder_name}" if row.state == "assigned" else ""
    return f"It is {row.state}{holder}."


def no_longer_held(message_id: object, row: Row | None, name: str) -> LeaseLost:
    return LeaseLost(
        f"Message {message_id!r} is no longer yours, so nothing was changed. {fate(row, name)}"
    )


def _in_order(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")
