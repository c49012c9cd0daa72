"""What a Selection stands for, in the form that rowq's own modules use.

A search can be narrowed to one group of errors. SQL cannot work out an error's group. It can find
the errors that contain the group's fixed words, and nearly all of those are members. So their
distinct texts are read and sorted here, and the filter then names either the members or the others,
whichever are fewer.

An edit is applied to a search in bounded batches, beside running workers.
"""

from __future__ import annotations

import copy
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, Self, TypedDict, TypeVar, cast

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
    Path,
    Scalar,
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
from rowq.store.layouts.base import Layout, LiveLayout, within_budget
from rowq.store.messages import edit
from rowq.store.reads import field_indexes, select
from rowq.store.statement import Op, Tx
from rowq.store.table import PrimaryKey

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


_LONGEST_TYPED_ERROR = 1_000


@dataclass(frozen=True)
class Search:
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
        live = yield from self.address.layout()
        newest: dict[str, Filter | None] = {}
        for layout in (live, live.finished):
            reading = partial(select.newest_key, layout=layout)
            newest[layout.table.name] = yield from self.address.database.read_by_index(reading)
        return replace(self, newest=newest)

    def sections(self, conn: Any) -> Flow[list[Section]]:
        sections = yield from self.indexed_sections(conn)
        if (group := self.criteria.error_group) is not None:
            for n, section in enumerate(sections):
                sections[n] = yield from narrowed_to_error(self.address, section, group, conn)
        return sections

    def indexed_sections(self, conn: Any) -> Flow[list[Section]]:
        """As `sections`, but not yet narrowed to a group of errors."""
        layouts = self.criteria.sections((yield from self.address.layout(conn)))
        sections = [
            Section(one, all_of(test, self.newest.get(one.table.name))) for one, test in layouts
        ]
        equalities = self.criteria.equalities
        return (yield from with_indexes(self.address, sections, equalities, conn))

    def edit(
        self, change: edit.Edit, conn: Any = None, most: int | None = None
    ) -> Flow[EditResult]:
        sections = yield from self.sections(conn)
        return (yield from apply_edit(self.address, sections, lambda _: change, conn, most))

    def bring_forward(self, micros: int | None) -> Flow[EditResult]:
        return self.edit(edit.bring_forward(micros))


_MOST_TEXTS = 2_000


def resembling_error(group: str) -> Filter | None:
    """Passes every member of the group, and few others."""
    return all_of(*(Column("last_error", "contains", part) for part in fixed_parts(group) or [""]))


def narrowed_to_error(address: Address, section: Section, group: str, conn: Any) -> Flow[Section]:
    candidates = Section(section.layout, all_of(section.test, resembling_error(group)))
    counting = candidates.bound(select.count_by, address.queue, field="last_error")
    members: list[str] = []
    others: list[str] = []
    for text in map(str, (yield from address.database.read(counting, conn))):
        (members if error_group(text) == group else others).append(text)
    if min(len(members), len(others)) > _MOST_TEXTS:
        raise InvalidInput(
            "Too many other errors resemble this group to tell them apart in one search. "
            "Narrow it with kind, since or until."
        )
    test: Filter = Column("last_error", "in", tuple(members))
    if len(others) < len(members):
        test = Not(Column("last_error", "in", tuple(others)))
    return Section(section.layout, all_of(candidates.test, test))


_BATCH_ROWS = 1_000
_BATCH_BYTES = 32 * 1024 * 1024
_LOCK_SECONDS = 2  # Claims and heartbeats lock a row for less. After this, it is skipped.
_unpack_keys = msgspec.msgpack.Decoder(list[PrimaryKey]).decode


def apply_edit(
    address: Address,
    sections: Sequence[Section],
    edit_after: Callable[[int], edit.Edit],
    conn: Any,
    most: int | None = None,
) -> Flow[EditResult]:
    """`edit_after` gives the edit for the next batch, from how many have changed so far."""
    batches, changed, seen = _Batches(address, sections, conn), 0, 0
    yield from batches.bound()
    if most is None:
        yield from batches.read_ahead()
    while limit := _BATCH_ROWS if most is None else min(most - changed, _BATCH_ROWS):
        if (batch := (yield from batches.next(limit))) is None:
            break
        section, keys = batch.section, set(_unpack_keys(batch.packed_keys))
        changed += yield from apply_to_keys(address, section, keys, edit_after(changed), conn)
        seen += len(keys)
    return EditResult(changed, seen - changed)


class _Batch(NamedTuple):
    section: Section
    packed_keys: bytes  # A few bytes a message, since millions may be read ahead.


class _Batches:
    def __init__(self, address: Address, sections: Sequence[Section], conn: Any) -> None:
        self._address, self._conn = address, conn
        self._sections = deque(sections)
        self._position: PrimaryKey | None = None
        self._ahead: deque[_Batch] = deque()

    def bound(self) -> Flow[None]:
        """Leave out messages that are sent, or that end, while the edit runs."""
        for index, (layout, test) in enumerate(list(self._sections)):
            reading = partial(select.newest_key, layout=layout)
            database, conn = self._address.database, self._conn
            by_index = database.read_by_index if conn is None else partial(database.read, conn=conn)
            newest = yield from by_index(reading)
            self._sections[index] = Section(layout, all_of(test, newest))

    def read_ahead(self) -> Flow[None]:
        """List every match first. The edit itself can make more messages match: cancelling a
        group's ready message makes its next one ready."""
        while batch := (yield from self._read(_BATCH_ROWS)):
            self._ahead.append(batch)

    def next(self, limit: int) -> Flow[_Batch | None]:
        return self._ahead.popleft() if self._ahead else (yield from self._read(limit))

    def _read(self, limit: int) -> Flow[_Batch | None]:
        while self._sections:
            section = self._sections[0]
            reading = section.bound(
                select.page, self._address.queue, limit=limit, after=self._position, content="none"
            )
            page = yield from self._address.database.read(reading, self._conn)
            if rows := within_budget(page, _BATCH_BYTES):
                self._position = section.layout.page_position(rows[-1])
                return _Batch(section, msgspec.msgpack.encode(list(map(section.layout.key, rows))))
            self._sections.popleft()
            self._position = None
        return None


def apply_to_keys(
    address: Address, section: Section, keys: set[PrimaryKey], change: edit.Edit, conn: Any
) -> Flow[int]:
    changed, pauses, deadline = 0, GrowingPause(0.1), time.monotonic() + _LOCK_SECONDS
    stopped: set[Any] = set()

    def noting(tx: Tx, layout: Layout, rows: list[Row]) -> Op[edit.Edited]:
        leased = [row for row in rows if row.is_running]
        edited = yield from change(tx, layout, rows)
        stopped.update(row.id for row in leased if row.cancel_requested or not row.is_running)
        return edited

    while True:
        editing = section.bound(edit.apply, address.queue, wanted=keys, edit=noting)
        count, keys = yield from address.database.transaction(editing, conn=conn)
        if stopped:
            recall(Recall(address.queue, ids=frozenset(stopped)))
        changed += count
        if not keys or time.monotonic() > deadline:
            return changed
        yield from pause(pauses.next())


def with_indexes(
    address: Address, sections: list[Section], equalities: dict[Path, tuple[Scalar, ...]], conn: Any
) -> Flow[list[Section]]:
    """Asks each time: another process may have made or dropped an index."""
    candidates = [
        field_indexes.FieldIndex(table, address.queue, path)
        for path in filter(field_indexes.can_index, equalities)
        for table in field_indexes.TABLES
    ]
    if not candidates or address.table is not None:
        return sections
    found = yield from address.database.read(
        partial(field_indexes.usable, indexes=candidates), conn
    )

    def tests(table: str) -> list[Indexed]:
        paths = sorted(index.path for index in found if index.table == table)
        return [Indexed(address.queue, path, equalities[path]) for path in paths]

    return [Section(layout, all_of(test, *tests(layout.table.name))) for layout, test in sections]
