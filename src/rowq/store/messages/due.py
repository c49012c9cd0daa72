"""Surveys a queue, and locks its due rows in claim order: priority, then due time, then id."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rowq.model.claims import Claim, Claimed, Position
from rowq.model.figures import Declared
from rowq.model.filters import AnyOf, Filter, Not
from rowq.model.limits import MAX_PRIORITY
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.model.time import SECOND
from rowq.store import notes, queues
from rowq.store.dialects.base import Dialect
from rowq.store.gates import groups, lanes
from rowq.store.layouts import own
from rowq.store.layouts.base import Content, LiveLayout
from rowq.store.reads import browse
from rowq.store.reads.filters import compile_filter, where_clause
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Records

_SMALL_CLAIM = 16
WIDEST_SCAN = 1_000
_LATE_COMMIT = SECOND // 2  # A send's due time lies a little before its commit.


class Survey(NamedTuple):
    """All that decides a claim's way through a queue."""

    settings: Settings
    priorities: range  # Those in use lie within it.
    now: int
    lacks_heads: bool
    has_notes: bool
    has_lanes: bool
    has_tenants: bool


def survey(dialect: Dialect, layout: LiveLayout, request: Claim) -> Op[Survey]:
    bind = Binder(has_one_plan=not layout.is_attached)
    queue = bind(request.queue)
    top, bottom = (
        _extreme_priority(dialect, bind, layout, request, end) for end in ("DESC", "ASC")
    )
    [(settings, highest, lowest, now, *flags)] = yield from bind.fetch(
        f"SELECT (SELECT settings FROM rowq_queues WHERE name = {queue}), {top}, {bottom}, "
        f"{dialect.micros(dialect.now)}, {groups.any_without_head(queue)}, {notes.any_for(queue)}, "
        f"{lanes.first_opening(dialect, queue)} IS NOT NULL, {own.any_tenant(dialect, queue)}"
    )
    priorities = priorities_between(highest, lowest)
    return Survey(queues.parse_settings(settings), priorities, now, *map(bool, flags))


def next_floor(layout: LiveLayout, request: Claim, seen: Survey, got: Claimed) -> Position | None:
    """Where the same consumer's next claim may start."""
    if not got.has_more:
        priority = got.rows[-1].priority if got.rows else next(iter(seen.priorities), 0)
        return Position(priority, seen.now - _LATE_COMMIT, ())
    if not got.rows or request.group_runs:  # Followers have no place in the claim order.
        return None
    return Position(got.rows[-1].priority, got.rows[-1].ready_at or 0, layout.key(got.rows[-1]))


def priorities_between(top: int | None, bottom: int | None) -> range:
    if top is None or bottom is None:
        return range(0)
    return range(min(top, MAX_PRIORITY), max(bottom, -MAX_PRIORITY) - 1, -1)


def _extreme_priority(
    dialect: Dialect, bind: Binder, layout: LiveLayout, request: Claim, end: str
) -> str:
    """SQL for the highest in use if `end` is DESC, else the lowest. A floor's counts as in use,
    since looking for it would read the very entries that the floor is there to skip."""
    source, priority = _source(dialect, layout), layout.column("priority")
    first = f"SELECT {priority} FROM {source} WHERE {layout.scope(bind, request.queue)}"
    order = f"ORDER BY {priority} {end} LIMIT 1"
    if (floor := request.floor) is None:
        return f"({first} {order})"
    known = dialect.typed(bind(floor.priority), "int")
    beyond = f"{priority} {'>' if end == 'DESC' else '<'} {known}"
    return f"COALESCE(({first} AND {beyond} {order}), {known})"


def _source(dialect: Dialect, layout: LiveLayout) -> str:
    return dialect.using_index(layout.table.name, layout.claim_index)


@dataclass
class DueRows:
    """One pass over the due rows. Each `lock` goes on where the last one stopped."""

    _dialect: Dialect
    _layout: LiveLayout
    _queue: str
    _test: Filter | None
    _content: Content
    _priorities: range
    _floor: Position | None = None
    # Also those that are parked in lanes. No index has that order, so the queue is sorted.
    _with_lanes: bool = False

    def __post_init__(self) -> None:
        layout = self._layout
        self._priority = layout.column("priority")
        self._due_at = layout.shown("due_at") if self._with_lanes else layout.column("due_at")
        # What is left to read: spans of priorities, each with a place in it to start after.
        self._spans: list[tuple[range, Position | None]] = [(self._priorities, None)]
        if floor := self._floor:
            above = range(self._priorities.start, floor.priority, -1)
            self._spans = [(above, None), *self._spans_from(floor, self._priorities)]
        self._spans = [one for one in self._spans if one[0]]
        # With no filter a few more keys cost little, and other claims may have the first ones.
        self._width = _SMALL_CLAIM if self._test is None else 0

    @property
    def is_exhausted(self) -> bool:
        return not self._spans

    must_stop = is_exhausted

    def lock(self, limit: int) -> Op[list[Row]]:
        """It gives fewer than `limit` only at the end."""
        rows: list[Row] = []
        while self._spans and len(rows) < limit:
            span, start = self._spans.pop(0)
            locked, stop = yield from self._lock_span(span, start, limit - len(rows))
            rows += locked
            if stop is not None:
                self._spans[:0] = [one for one in self._spans_from(stop, span) if one[0]]
        return rows

    def lock_listed(
        self, keys: Sequence[PrimaryKey], limit: int, *, with_lanes: bool = True
    ) -> Op[list[Row]]:
        """The first of these that are free and still due, in the order given."""
        dialect, layout, bind = self._dialect, self._layout, Binder()
        due_at = layout.shown("due_at") if with_lanes else layout.column("due_at")
        select = partial(
            layout.table.select,
            dialect,
            keys,
            lock="update",
            skip=True,
            # As an expression that no index has, so that the rows are reached by their keys.
            where=f"({self._is_due(bind, due_at)}) IS TRUE",
            bind=bind,
            first=limit if limit < len(keys) else None,
        )
        rows = yield from self._read(select, min(limit, len(keys)))
        by_key = dict(zip(map(layout.key, rows), rows, strict=True))
        return [by_key[key] for key in keys if key in by_key]

    def first_keys(self, limit: int) -> Op[list[PrimaryKey]]:
        """Of the first due rows, taking no lock."""
        if not self._priorities:
            return []
        columns = self._layout.table.key_list(self._dialect)
        return list(map(tuple, (yield from self._scan(columns, self._priorities, None, limit, ""))))

    def next_due(self, since: int, within: int) -> Op[int | None]:
        """The first due time in a short span ahead; a longer one could cover many rows."""
        if not (within and self._priorities):
            return None
        dialect, bind = self._dialect, Binder()
        ahead = (
            f"FROM {_source(dialect, self._layout)} WHERE {self._layout.scope(bind, self._queue)} "
            f"AND {self._due_at} > {dialect.moment(bind(since))} "
            f"AND {self._due_at} <= {dialect.moment(bind(since + within))}"
        )
        earliest = dialect.earliest(self._due_at, ahead, self._priority, self._priorities)
        [(first,)] = yield from bind.fetch(earliest)
        return None if first is None else int(first)

    @staticmethod
    def _spans_from(start: Position, priorities: range) -> list[tuple[range, Position | None]]:
        below = range(start.priority - 1, priorities.stop, -1)
        return [(priorities_between(start.priority, start.priority), start), (below, None)]

    def _read(self, select: Callable[[str], Op[Records]], count: int) -> Op[list[Row]]:
        dialect, layout = self._dialect, self._layout
        if count > _SMALL_CLAIM and not layout.is_attached:
            return (yield from own.read_many(dialect, self._content, select))
        columns = layout.select_list(dialect, self._content, state=False)
        return layout.to_rows((yield from select(columns)))

    def _lock_span(
        self, priorities: range, after: Position | None, limit: int
    ) -> Op[tuple[list[Row], Position | None]]:
        """Also gives where it stopped, unless at the end."""
        dialect, layout = self._dialect, self._layout
        # On InnoDB a locking scan also locks rows that it does not want. And it gives each open
        # send that it skips a lock in the index. Under REPEATABLE READ a page split makes that a
        # gap lock, which would block other sends and claims until that sender commits.
        if not (self._with_lanes or dialect.has_gap_locks):
            lock = dialect.lock("update", skip=True)
            scan = partial(self._scan, priorities=priorities, after=after, limit=limit, lock=lock)
            rows = yield from self._read(scan, limit)
            if len(rows) < limit:
                return rows, None
            return rows, Position(rows[-1].priority, rows[-1].due_at or 0, layout.key(rows[-1]))
        columns = (
            f"{self._priority}, {dialect.micros(self._due_at)}, {layout.table.key_list(dialect)}"
        )
        width = max(limit, self._width)
        records = yield from self._scan(columns, priorities, after, width, "")
        found = {tuple(record[2:]): record for record in records}
        # Another claim may have parked some since the scan. Parking them again would strand them.
        rows = yield from self.lock_listed(list(found), limit, with_lanes=self._with_lanes)
        if len(rows) < limit:
            # Other claims have the rest. The next scan reads further, but still locks only `limit`.
            self._width = min(4 * width, WIDEST_SCAN)
            if len(found) < width:
                return rows, None
        priority, due_at, *key = found[layout.key(rows[-1])] if len(rows) == limit else records[-1]
        return rows, Position(priority, due_at, tuple(key))

    def _scan(
        self, columns: str, priorities: range, after: Position | None, limit: int, lock: str
    ) -> Op[Records]:
        # Planning costs as much as reading a few hundred rows, so the usual scan is prepared.
        dialect, layout = self._dialect, self._layout
        bind = Binder(has_one_plan=len(priorities) == 1 and not layout.is_attached)
        order = [self._due_at, *layout.page_order()]
        is_due = self._is_due(bind, self._due_at)
        select = f"SELECT {columns} FROM {_source(dialect, layout)} WHERE {is_due}"
        if after is not None:
            key = layout.table.bind_key(dialect, bind, after.key) if after.key else []
            place = [dialect.moment(bind(after.due_at)), *key]
            select += f" AND {dialect.beyond(order[: len(place)], place)}"
        return bind.fetch(
            dialect.in_claim_order(
                select,
                self._priority,
                priorities,
                ", ".join(order),
                str(limit) if limit <= _SMALL_CLAIM else dialect.limit(bind(limit)),
                lock,
            )
        )

    def _is_due(self, bind: Binder, due_at: str) -> str:
        where = where_clause(self._dialect, bind, self._layout, self._queue, self._test)
        return f"{where} AND {due_at} <= {self._dialect.now}"


# Claims pass over such messages, so they gather at the front of their queue.
_MOST_LOOKED_AT = 1_000


def unhandled_kinds(
    tx: Tx, layout: LiveLayout, queue: str, live: Sequence[Declared]
) -> Op[set[str | None]]:
    """Their kinds. It finds none in a queue that has no worker at all."""
    tests = [one.tests[queue] for one in live if queue in one.tests]
    if not tests or None in tests:
        return set()
    dialect, bind = tx.dialect, Binder()
    levels = yield from browse.priorities(dialect, layout, queue)
    in_use = priorities_between(max(levels, default=None), min(levels, default=None))
    due = DueRows(dialect, layout, queue, None, "none", in_use)
    keys = yield from due.first_keys(_MOST_LOOKED_AT)
    if not layout.is_attached:
        keys += yield from lanes.some_messages(dialect, queue, _MOST_LOOKED_AT)
    # By their text, since as values a filter on 1 would equal one on True.
    handled = AnyOf(tuple({repr(test): test for test in tests if test is not None}.values()))
    where = compile_filter(dialect, bind, layout, Not(handled))
    found = yield from layout.table.select(
        dialect, keys, layout.column("kind"), where=where, bind=bind
    )
    return {kind for (kind,) in found}
