"""What a Selection stands for, in the form that rowq's own modules use.

A search can be narrowed to one group of errors. SQL cannot work out an error's group. It can find
the errors that contain the group's fixed words, and nearly all of those are members. So their
distinct texts are read and sorted here, and the filter then names either the members or the others,
whichever are fewer.

An edit is applied to a search in bounded batches, beside running workers.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec

from rowq.client.address import Address
from rowq.client.calls import forwardable
from rowq.client.find import field_indexes
from rowq.client.find.criteria import Criteria, Section
from rowq.client.settler import Recall, recall
from rowq.model.error_text import error_group, fixed_parts
from rowq.model.errors import InvalidInput
from rowq.model.figures import EditResult
from rowq.model.filters import AnyOf, Column, Filter, Not, all_of
from rowq.model.flow import Flow, GrowingPause, pause
from rowq.model.limits import check_name
from rowq.model.row import Row
from rowq.store.layouts.base import Layout, within_budget
from rowq.store.messages import edit
from rowq.store.reads import select
from rowq.store.statement import Op, Tx
from rowq.store.table import PrimaryKey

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
        return (yield from field_indexes.with_indexes(self.address, sections, equalities, conn))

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
