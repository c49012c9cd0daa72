"""Turns the arguments of `find` and `receive` into a filter tree."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypedDict, TypeVar, cast

from msgspec import UNSET, UnsetType

from rowq.model.errors import InvalidInput
from rowq.model.filters import (
    MAX_CONDITIONS,
    Column,
    Filter,
    Not,
    Where,
    all_of,
    equalities,
    parse_where,
    refuse_none,
)
from rowq.model.limits import (
    MAX_ERROR_CHARS,
    MAX_ID,
    UNLIMITED,
    brief,
    check_integer,
    check_key,
    check_name,
    is_storable,
)
from rowq.model.row import FINAL_STATES, LIVE_STATES, PERSON
from rowq.model.time import moment_to_micros
from rowq.store.layouts.base import Layout, LiveLayout
from rowq.store.statement import Tx

T = TypeVar("T")

_STATE_SETS: dict[str, tuple[str, ...]] = {
    **{state: (state,) for state in (*LIVE_STATES, *FINAL_STATES)},
    "live": LIVE_STATES,
    "finished": FINAL_STATES,
    "all": (*LIVE_STATES, *FINAL_STATES),
}


class FindOptions(TypedDict, total=False):
    """None selects the messages that have none."""

    kind: str | None
    key: str | None
    group: str | None
    tenant: str | None
    id: Any
    parent: int | None  # The id of the workflow that sent them.
    assignee: str | None
    error: str | None  # Text that the last error contains.
    error_group: str | None  # One of those that count_by("error_group") gives.
    min_attempts: int
    since: datetime  # Of the send while a message is live; of its end in history.
    until: datetime
    where: Where


_IS_ASSIGNED = Column("holder", "=", PERSON)
_HAS_NONE: dict[str, Filter] = {
    "kind": Column("kind", "is none", None),
    "key": Column("dedupe_key", "is none", None),
    "group": Column("group_key", "is none", None),
    "tenant": Column("tenant", "is none", None),
    "parent": Column("parent_id", "is none", None),
    "assignee": Not(_IS_ASSIGNED),
    **dict.fromkeys(("error", "error_group"), Column("last_error", "is none", None)),
}


class Section(NamedTuple):
    """A part of a selection that one index can page through."""

    layout: Layout
    test: Filter | None

    def bound(self, op: Callable[..., T], queue: str, **more: Any) -> Callable[[Tx], T]:
        """An operation of the store, with this section as the rows that it is about."""
        return partial(op, layout=self.layout, queue=queue, test=self.test, **more)


def message_filter(kind: str | None, where: Where | None) -> Filter | None:
    """For rowq's own use: here None stands for a filter that was left out."""
    of_kind = None if kind is None else Column("kind", "=", check_name(kind, "kind"))
    return all_of(of_kind, parse_where(where))


def claim_filter(
    kind: str | Collection[str] | UnsetType | None, where: Where, tenant: str | UnsetType | None
) -> Filter | None:
    options: dict[str, Any] = {"kind": kind, "where": where, "tenant": tenant}
    among = None
    if isinstance(kind, list | tuple | set | frozenset):
        if not 0 < len(options.pop("kind")) <= MAX_CONDITIONS:
            raise InvalidInput(
                f"A list of kinds has from 1 to {MAX_CONDITIONS:,}; for any, leave it out."
            )
        among = Column("kind", "in", tuple(sorted({check_name(one, "kind") for one in kind})))
    given = {name: value for name, value in options.items() if value is not UNSET}
    return all_of(among, *_tests(cast(FindOptions, given)))


class Criteria:
    def __init__(self, state: str | Iterable[str], options: FindOptions) -> None:
        if unknown := options.keys() - FindOptions.__optional_keys__:
            known = ", ".join(FindOptions.__annotations__)
            raise InvalidInput(f"find has no {brief(min(unknown))}. It takes state, {known}.")
        self.options = options
        self.states = _parse_states(state)
        self.test = all_of(*_tests(options))
        self.equalities = equalities(self.test)
        self.error_group = options.get("error_group")
        if self.error_group is not None:
            _check_error_group(self.error_group)
        self._bounds = [
            (comparison, moment_to_micros(moment, name))
            for name, comparison in (("since", ">="), ("until", "<"))
            if (moment := options.get(name)) is not None
        ]

    def narrowed(self, test: Filter) -> Criteria:
        narrower = copy.copy(self)
        narrower.test = all_of(self.test, test)
        return narrower

    def in_any_live_state(self) -> Criteria:
        """If it is for any of them."""
        wider = copy.copy(self)
        if self.states.intersection(LIVE_STATES):
            wider.states = self.states.union(LIVE_STATES)
        return wider

    def sections(self, layout: LiveLayout) -> list[Section]:
        sections = []
        if live := tuple(state for state in LIVE_STATES if state in self.states):
            in_state = None if live == LIVE_STATES else Column("state", "in", live)
            span = self._span("due_at" if layout.is_attached else "sent_at")
            sections.append(Section(layout, all_of(self.test, *span, in_state)))
        for state in FINAL_STATES:
            if state in self.states:
                test = all_of(Column("state", "=", state), *self._span("finished_at"), self.test)
                sections.append(Section(layout.finished, test))
        return sections

    def _span(self, field: str) -> list[Filter]:
        return [Column(field, comparison, at) for comparison, at in self._bounds]  # type: ignore[arg-type]


def _check_error_group(group: object) -> None:
    if not isinstance(group, str) or not group or not is_storable(group):
        raise InvalidInput(
            f'error_group takes a group as count_by("error_group") gives it, not {brief(group)}.'
        )


def _parse_states(state: str | Iterable[str]) -> set[str]:
    names = list(state) if isinstance(state, list | tuple | set | frozenset) else [state]
    for name in names:
        if not isinstance(name, str) or name not in _STATE_SETS:
            raise InvalidInput(f"Unknown state {brief(name)}. Use {', '.join(_STATE_SETS)}.")
    return {member for name in names for member in _STATE_SETS[str(name)]}


def _tests(options: FindOptions) -> list[Filter | None]:
    refuse_none(**{name: value for name, value in options.items() if name not in _HAS_NONE})
    tests: list[Filter | None] = [_HAS_NONE[name] for name, one in options.items() if one is None]
    if (message_id := options.get("id")) is not None:
        tests.append(Column("id", "=", message_id))
    if (key := options.get("key")) is not None:
        tests.append(Column("dedupe_key", "=", check_key(key, "key")))
    if (group := options.get("group")) is not None:
        tests.append(Column("group_key", "=", check_key(group, "group")))
    if (tenant := options.get("tenant")) is not None:
        tests.append(Column("tenant", "=", check_name(tenant, "tenant")))
    if (parent := options.get("parent")) is not None:
        tests.append(Column("parent_id", "=", check_integer(parent, "parent", 0, MAX_ID)))
    if (assignee := options.get("assignee")) is not None:
        tests.append(_IS_ASSIGNED)
        tests.append(Column("holder_name", "=", check_name(assignee, "assignee")))
    if (error := options.get("error")) is not None:
        text = check_name(error, "error", 4 * MAX_ERROR_CHARS)
        tests.append(Column("last_error", "contains", text))
    if (attempts := options.get("min_attempts")) is not None:
        least = check_integer(attempts, "min_attempts", 0, UNLIMITED)
        tests.append(Column("attempts", ">=", least))
    return [*tests, message_filter(options.get("kind"), options.get("where"))]
