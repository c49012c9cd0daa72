"""Turns the arguments of `find` and `receive` into filters, and reads or edits what they match."""

from __future__ import annotations

import copy
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, Self, TypedDict, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from rowq.client.calls import Address, forwardable
from rowq.client.settler import Recall, recall
from rowq.model.error_text import error_group, fixed_parts
from rowq.model.errors import InvalidInput
from rowq.model.figures import EditResult
from rowq.model.filters import (
    MAX_CONDITIONS,
    AnyOf,
    Column,
    Filter,
    Indexed,
    Not,
    Where,
    all_of,
    equalities,
    parse_where,
    refuse_none,
)
from rowq.model.flow import Flow, GrowingPause, pause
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
from rowq.model.row import FINAL_STATES, LIVE_STATES, PERSON, Row
from rowq.model.time import moment_to_micros
from rowq.store.layouts.base import Layout, LiveLayout
from rowq.store.messages import edit
from rowq.store.messages.edit import Edit
from rowq.store.reads import field_indexes, select
from rowq.store.statement import Op, Tx
from rowq.store.table import PrimaryKey

T = TypeVar("T")

_LONGEST_ERROR = 4 * MAX_ERROR_CHARS  # Bytes.
_LONGEST_TYPED_ERROR = 1_000
_MOST_TEXTS = 2_000
_BATCH_ROWS = 1_000
_BATCH_BYTES = 32 * 1024 * 1024
LOCK_SECONDS = 2  # Claims and heartbeats lock a row for less. After this, an edit skips it.

STATE_SETS: dict[str, tuple[str, ...]] = {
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
# The options that compare one column: its name, the comparison, and the check of the value.
_COMPARED: dict[str, tuple[Any, Any, Callable[[Any, str], Any]]] = {
    "id": ("id", "=", lambda value, _: value),  # Only the queue's layout knows its form.
    "key": ("dedupe_key", "=", check_key),
    "group": ("group_key", "=", check_key),
    "tenant": ("tenant", "=", check_name),
    "parent": ("parent_id", "=", lambda n, what: check_integer(n, what, 0, MAX_ID)),
    "assignee": ("holder_name", "=", check_name),
    "error": ("last_error", "contains", lambda text, what: check_name(text, what, _LONGEST_ERROR)),
    "min_attempts": ("attempts", ">=", lambda n, what: check_integer(n, what, 0, UNLIMITED)),
    "kind": ("kind", "=", check_name),
}
_HAS_NONE: dict[str, Filter] = {
    **{
        name: Column(_COMPARED[name][0], "is none", None)
        for name in ("kind", "key", "group", "tenant", "parent", "error")
    },
    "error_group": Column("last_error", "is none", None),
    "assignee": Not(_IS_ASSIGNED),
}


class Section(NamedTuple):
    """A part of a selection that one index can page through."""

    layout: Layout
    test: Filter | None

    def narrowed(self, *tests: Filter | None) -> Section:
        return Section(self.layout, all_of(self.test, *tests)) if tests else self

    def bound(self, op: Callable[..., T], queue: str, **more: Any) -> Callable[[Tx], T]:
        """An operation of the store, with this section as the rows that it is about."""
        return partial(op, layout=self.layout, queue=queue, test=self.test, **more)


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
    return all_of(among, *_tests({name: one for name, one in options.items() if one is not UNSET}))


class Criteria:
    def __init__(self, state: str | Iterable[str], options: FindOptions) -> None:
        if unknown := options.keys() - FindOptions.__optional_keys__:
            known = ", ".join(FindOptions.__annotations__)
            raise InvalidInput(f"find has no {brief(min(unknown))}. It takes state, {known}.")
        self.options = options
        self.states = _parse_states(state)
        self.test = all_of(*_tests(options))
        self.error_group = group = options.get("error_group")
        if group is not None and not (isinstance(group, str) and group and is_storable(group)):
            raise InvalidInput(
                'error_group takes a group as count_by("error_group") gives it, '
                f"not {brief(group)}."
            )
        self.equalities = equalities(self.test)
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


def _parse_states(state: str | Iterable[str]) -> set[str]:
    names = list(state) if isinstance(state, list | tuple | set | frozenset) else [state]
    for name in names:
        if not isinstance(name, str) or name not in STATE_SETS:
            raise InvalidInput(f"Unknown state {brief(name)}. Use {', '.join(STATE_SETS)}.")
    return {member for name in names for member in STATE_SETS[str(name)]}


def _tests(options: Mapping[str, Any]) -> list[Filter | None]:
    refuse_none(**{name: value for name, value in options.items() if name not in _HAS_NONE})
    tests: list[Filter | None] = [_HAS_NONE[name] for name, one in options.items() if one is None]
    for name, (column, comparison, check) in _COMPARED.items():
        if (value := options.get(name)) is not None:
            tests += [_IS_ASSIGNED] if name == "assignee" else []
            tests.append(Column(column, comparison, check(value, name)))
    return [*tests, parse_where(options.get("where"))]


def resembling_error(group: str) -> Filter | None:
    """Passes every member of the group, and few others."""
    return all_of(*(Column("last_error", "contains", part) for part in fixed_parts(group) or [""]))


@dataclass(frozen=True)
class Search:
    """What a Selection stands for, in the form that rowq's own modules use."""

    address: Address
    criteria: Criteria
    newest: Mapping[str, Filter | None] = field(default_factory=dict)  # By table.
    ids: tuple[Any, ...] | None = None  # Those that `with_ids` has narrowed its criteria to.

    def with_ids(self, ids: Iterable[Any]) -> Self:
        ids = tuple(ids)
        among = AnyOf(tuple(Column("id", "=", one) for one in ids))
        return replace(self, criteria=self.criteria.narrowed(among), ids=ids)

    def with_error_like(self, typed: str) -> Self:
        """Those whose last error contains a text, whatever its case and stray spaces."""
        text = check_name(typed.strip(), "The error's text", _LONGEST_TYPED_ERROR)
        forms = dict.fromkeys([text, " ".join(text.split())])
        tests = tuple(Column("last_error", "contains in any case", form) for form in forms)
        return replace(self, criteria=self.criteria.narrowed(AnyOf(tests)))

    @forwardable
    def so_far(self) -> Flow[Self]:
        """Without the messages that are sent, or that end, from now on."""
        live, newest = (yield from self.address.layout()), {}
        for layout in (live, live.finished):
            newest[layout.table.name] = yield from self._up_to_newest(layout, None)
        return replace(self, newest=newest)

    def _up_to_newest(self, layout: Layout, conn: Any) -> Flow[Filter | None]:
        database, reading = self.address.database, partial(select.newest_key, layout=layout)
        return database.read_by_index(reading) if conn is None else database.read(reading, conn)

    def read(self, section: Section, op: Callable[..., Op[T]], conn: Any, **more: Any) -> Flow[T]:
        return self.address.database.read(section.bound(op, self.address.queue, **more), conn)

    def sections(self, conn: Any) -> Flow[list[Section]]:
        sections = yield from self.indexed_sections(conn)
        if (group := self.criteria.error_group) is not None:
            for n, section in enumerate(sections):
                sections[n] = yield from self._narrowed_to_error(section, group, conn)
        return sections

    def indexed_sections(self, conn: Any) -> Flow[list[Section]]:
        """As `sections`, but not yet narrowed to a group of errors. It asks for the field indexes
        each time, since another process may have made or dropped one."""
        address, values = self.address, self.criteria.equalities
        tests: dict[str, list[Filter | None]] = defaultdict(list)
        for table, newest in self.newest.items():
            tests[table].append(newest)
        if address.table is None and (paths := sorted(filter(field_indexes.can_index, values))):
            finding = partial(field_indexes.usable, queue=address.queue, paths=paths)
            for index in (yield from address.database.read(finding, conn)):
                tests[index.table].append(Indexed(address.queue, index.path, values[index.path]))
        sections = self.criteria.sections((yield from address.layout(conn)))
        return [one.narrowed(*tests[one.layout.table.name]) for one in sections]

    def _narrowed_to_error(self, section: Section, group: str, conn: Any) -> Flow[Section]:
        """SQL cannot work out an error's group. It can find the errors that contain the group's
        fixed words, and nearly all of those are members. So their distinct texts are sorted here,
        and the filter names either the members or the others, whichever are fewer."""
        section = section.narrowed(resembling_error(group))
        texts = yield from self.read(section, select.count_by, conn, field="last_error")
        members = {text for text in map(str, texts) if error_group(text) == group}
        others = set(map(str, texts)) - members
        if len(fewer := min(members, others, key=len)) > _MOST_TEXTS:
            raise InvalidInput(
                "Too many other errors resemble this group to tell them apart in one search. "
                "Narrow it with kind, since or until."
            )
        among = Column("last_error", "in", tuple(fewer))
        return section.narrowed(among if fewer is members else Not(among))

    def bring_forward(self, micros: int | None) -> Flow[EditResult]:
        return self.edit(edit.bring_forward(micros))

    def edit(self, change: Edit, conn: Any = None, most: int | None = None) -> Flow[EditResult]:
        return self.edit_in_batches(lambda _: change, conn, most)

    def edit_in_batches(
        self, edit_after: Callable[[int], Edit], conn: Any, most: int | None
    ) -> Flow[EditResult]:
        """`edit_after` gives the edit for the next batch, from how many have changed so far.

        It leaves out messages that are sent, or that end, while it runs. And it lists the matches
        first, since the edit itself can make more match: cancelling a group's ready message makes
        its next one ready. If it skips some of the `most` that it wants, it lists as many more.
        """
        unread: deque[tuple[Section, PrimaryKey | None]] = deque()
        for section in (yield from self.sections(conn)):
            newest = yield from self._up_to_newest(section.layout, conn)
            unread.append((section.narrowed(newest), None))
        changed, seen, most = 0, 0, MAX_ID if most is None else most
        while unread and changed < most:
            for section, packed in (yield from self._list_keys(unread, most - changed, conn)):
                keys = msgspec.msgpack.decode(packed, type=set[PrimaryKey])
                change = edit_after(changed)
                changed += yield from self._edit_keys(section, keys, change, conn)
                seen += len(keys)
        return EditResult(changed, seen - changed)

    def _edit_keys(
        self, section: Section, keys: set[PrimaryKey], change: Edit, conn: Any
    ) -> Flow[int]:
        changed, pauses, deadline = 0, GrowingPause(0.1), time.monotonic() + LOCK_SECONDS
        stopped: set[Any] = set()

        def noting(tx: Tx, layout: Layout, rows: list[Row]) -> Op[edit.Edited]:
            leased = [row for row in rows if row.is_running]
            edited = yield from change(tx, layout, rows)
            stopped.update(row.id for row in leased if row.cancel_requested or not row.is_running)
            return edited

        while True:
            editing = section.bound(edit.apply, self.address.queue, wanted=keys, edit=noting)
            count, keys = yield from self.address.database.transaction(editing, conn=conn)
            if stopped:
                recall(Recall(self.address.queue, ids=frozenset(stopped)))
            changed += count
            if not keys or time.monotonic() > deadline:
                return changed
            yield from pause(pauses.next())

    def _list_keys(
        self, unread: deque[tuple[Section, PrimaryKey | None]], most: int, conn: Any
    ) -> Flow[list[tuple[Section, bytes]]]:
        """Goes on from the places in `unread`. Batches are packed, since millions may be listed."""
        batches = []
        while unread and (limit := min(most, select.LISTED_KEYS)):
            section, after = unread.popleft()
            found, end = yield from self.read(section, _sized_keys, conn, limit=limit, after=after)
            batches += [(section, msgspec.msgpack.encode(keys)) for keys in _in_batches(found)]
            most -= len(found)
            if end is not None:
                unread.appendleft((section, end))
        return batches


def _sized_keys(tx: Tx, layout: Layout, **listing: Any) -> Op[select.Listing]:
    return select.keys(tx, layout, beside=[layout.size(tx.dialect)], **listing)


def _in_batches(sized: Sequence[tuple[PrimaryKey, Sequence[int]]]) -> Iterator[list[PrimaryKey]]:
    batch, total = list[PrimaryKey](), 0
    for key, (size,) in sized:
        if len(batch) == _BATCH_ROWS or (batch and total + size > _BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(key)
        total += size
    if batch:
        yield batch
