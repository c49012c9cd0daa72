"""Searches as people type them into a form, in the dashboard or in Django's admin.

Such a search answers in time: with what it has found so far, and where to go on from.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from rowq.client.calls import steps
from rowq.client.find.search import Search, resembling_error
from rowq.client.find.selection import Selection, from_token, search_of, to_token
from rowq.client.queue import Queue
from rowq.model.error_text import error_group
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow
from rowq.model.limits import brief
from rowq.model.message import Message
from rowq.model.row import FINAL_STATES, LIVE_STATES
from rowq.model.time import to_optional_moment
from rowq.store.layouts.base import LiveLayout
from rowq.store.reads import browse
from rowq.store.reads.browse import LIVE_RANGES, IndexRange, Mark
from rowq.store.table import PrimaryKey
from rowq.text.where import parse_where_text, read_id

FIELDS = ("state", "where", "kind", "key", "tenant", "error", "error_group", "id", "parent")
STATES = ("live", *LIVE_STATES, "finished", *FINAL_STATES, "all")
_ORDER: list[str] = [*LIVE_RANGES, *FINAL_STATES]
_LONGEST_STRETCH = 5_000
_Rank = tuple[int, int]  # Ranges are searched in the order of their ranks.


def selection(
    queue: Queue, typed: Mapping[str, str], states: Sequence[str] | None = None
) -> Selection:
    """With `states`, those stand in for the state that was typed."""
    options: dict[str, Any] = {**typed, "state": states or typed["state"]}
    del options["queue"]
    if "where" in options:
        options["where"] = parse_where_text(options["where"])
    for name in options.keys() & {"id", "parent"}:
        options[name] = read_id(options[name])
    error = options.pop("error", None)
    found = queue.find(**options)
    return Selection(search_of(found).with_error_like(error)) if error else found


@dataclass
class Found:
    """A message whose payload is large comes with only its row's `payload_head`."""

    messages: list[Message[Any]] = field(default_factory=list)
    looked_at: int = 0
    next: str | None = None
    ran_out_of_time: bool = False


def timed_search(
    selection: Selection, limit: int, after: str | None, seconds: float
) -> Flow[Found]:
    """Live messages come in claim order, and finished ones latest first."""
    wanted = search_of(selection)
    address, found, deadline = wanted.address, Found(), time.monotonic() + seconds
    live = yield from address.layout()
    is_by_id = wanted.criteria.options.get("id") is not None
    if is_by_id or (yield from wanted.indexed_sections(None)) != wanted.criteria.sections(live):
        page = yield from steps(selection.page)(limit, after)  # An index of its own serves it.
        return Found(page.messages, next=page.next)
    group = wanted.criteria.error_group
    start, start_mark = ((-1, 0), None) if after is None else _parse(after, live)
    for part in (yield from _ranges(wanted, live)):
        if _rank(part) < start:
            continue
        mark = start_mark if _rank(part) == start else None
        stretch, is_whole = limit + 1, True
        while is_whole:
            if found.looked_at and time.monotonic() > deadline:
                found.next, found.ran_out_of_time = to_token(_rank(part), mark), True
                return found
            rows = yield from address.read_by_index(browse.scan, part, mark, stretch)
            keys: list[PrimaryKey] = []
            for place_of_row, passes in rows:
                if passes and len(found.messages) + len(keys) == limit:
                    found.next = to_token(_rank(part), mark)
                    break
                if passes:
                    keys.append(place_of_row.key)
                mark = place_of_row
                found.looked_at += 1
            if keys:
                loading = partial(browse.load, layout=part.layout_in(live), keys=keys)
                for row in (yield from address.database.read_by_index(loading)):
                    if group is None or error_group(row.last_error or "") == group:
                        found.messages.append(Message(row))
            if found.next:
                return found
            is_whole, stretch = len(rows) == stretch, min(stretch * 4, _LONGEST_STRETCH)
    return found


def _ranges(wanted: Search, live: LiveLayout) -> Flow[list[IndexRange]]:
    address, criteria = wanted.address, wanted.criteria
    # Sorting out a whole group of errors would read the queue. The loaded rows are tested.
    if criteria.error_group and (words := resembling_error(criteria.error_group)):
        criteria = criteria.narrowed(words)
    finals = [state for state in FINAL_STATES if state in criteria.states]
    sections = criteria.sections(live)
    ranges = []
    if len(sections) > len(finals):
        test = sections.pop(0).test
        read = address.database.read_by_index
        levels = yield from read(lambda tx: browse.priorities(tx.dialect, live, address.queue))
        for live_range, states in LIVE_RANGES.items():
            if criteria.states.intersection(states):
                ranges += [IndexRange(live_range, level, test) for level in levels]
    return ranges + [
        IndexRange(state, 0, one.test) for state, one in zip(finals, sections, strict=True)
    ]


def _rank(part: IndexRange) -> _Rank:
    return _ORDER.index(part.name), -part.priority


def _parse(token: str, live: LiveLayout) -> tuple[_Rank, Mark | None]:
    shape = tuple[_Rank, tuple[int | None, tuple[int | str, ...]] | None]
    try:
        rank, mark = from_token(token, shape)
        if mark is None:
            return rank, None
        to_optional_moment(mark[0])
        return rank, Mark(mark[0], live.key_of(mark[1] if live.is_attached else mark[1][0]))
    except (ValueError, IndexError, OverflowError, msgspec.MsgspecError):
        raise InvalidInput(f"{brief(token)} is not a place in this search.") from None
