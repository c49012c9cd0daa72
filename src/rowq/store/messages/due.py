"""Finds and locks a queue's due rows in claim order: priority, then due time, then id."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rowq.model.claims import Position
from rowq.model.figures import Declared
from rowq.model.filters import AnyOf, Filter, Not
from rowq.model.limits import MAX_PRIORITY
from rowq.model.row import Row
from rowq.store.dialects.base import Dialect
from rowq.store.layouts import own
from rowq.store.layouts.base import Content, LiveLayout
from rowq.store.reads.filters import compile_filter, where_clause
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Records

_SMALL_CLAIM = 16
WIDEST_SCAN = 1_000
ALL_PRIORITIES = range(MAX_PRIORITY, -MAX_PRIORITY - 1, -1)


def priorities_between(top: int | None, bottom: int | None) -> range:
    if top is None or bottom is None:
        return range(0)
    return range(min(top, MAX_PRIORITY), max(bottom, -MAX_PRIORITY) - 1, -1)


@dataclass
class DueRows:
    _dialect: Dialect
    _layout: LiveLayout
    _queue: str
    _test: Filter | None
    _content: Content
    since: int | None = None  # Rows that were due before this are left out.

    def __post_init__(self) -> None:
        dialect, layout = self._dialect, self._layout
        self._source = dialect.using_index(layout.table.name, layout.claim_index)
        self._priority = layout.column("priority")
        self._due_at = layout.column("due_at")
        self._width = 0

    def extreme_priority(self, bind: Binder, direction: str, above: int | None = None) -> str:
        where = self._layout.scope(bind, self._queue)
        if above is not None:
            where += f" AND {self._priority} > {bind(above)}"
        return (
            f"(SELECT {self._priority} FROM {self._source} WHERE {where} "
            f"ORDER BY {self._priority} {direction} LIMIT 1)"
        )

    def lock(
        self, priorities: range, after: Position | None, limit: int
    ) -> Op[tuple[list[Row], Position | None]]:
        """Lock up to `limit` rows past a position. Gives where it stopped, unless at the end."""
        rows: list[Row] = []
        spans = [(priorities, after)]
        if after is not None:
            rest = range(after.priority - 1, priorities.stop, -1)
            spans = [(priorities_between(after.priority, after.priority), after), (rest, None)]
        for span, start in spans:
            if span:
                locked, stop = yield from self._lock_span(span, start, limit - len(rows))
                rows += locked
                if stop is not None:
                    return rows, stop
        return rows, None

    def first_keys(self, limit: int) -> Op[list[PrimaryKey]]:
        """Of the first due rows, taking no lock."""
        bind = Binder()
        top, bottom = self.extreme_priority(bind, "DESC"), self.extreme_priority(bind, "ASC")
        [(highest, lowest)] = yield from bind.fetch(f"SELECT {top}, {bottom}")
        if not (priorities := priorities_between(highest, lowest)):
            return []
        columns = self._layout.table.key_list(self._dialect)
        return list(map(tuple, (yield from self._scan(columns, priorities, None, limit, ""))))

    def next_due(self, priorities: range, since: int, within: int) -> Op[int | None]:
        """The first due time in a short span ahead; a longer one could cover many rows."""
        dialect, bind = self._dialect, Binder()
        ahead = (
            f"FROM {self._source} WHERE {self._layout.scope(bind, self._queue)} "
            f"AND {self._due_at} > {dialect.moment(bind(since))} "
            f"AND {self._due_at} <= {dialect.moment(bind(since + within))}"
        )
        earliest = dialect.earliest(self._due_at, ahead, self._priority, priorities)
        [(first,)] = yield from bind.fetch(earliest)
        return None if first is None else int(first)

    def position(self, row: Row) -> Position:
        assert row.due_at is not None
        return Position(row.priority, row.due_at, self._layout.key(row))

    def _lock_span(
        self, priorities: range, after: Position | None, limit: int
    ) -> Op[tuple[list[Row], Position | None]]:
        dialect, layout = self._dialect, self._layout
        if self._test is None or not dialect.locks_scanned_rows:
            lock = dialect.lock("update", skip=True)
            scan = partial(self._scan, priorities=priorities, after=after, limit=limit, lock=lock)
            if limit > _SMALL_CLAIM and not layout.is_attached:
                rows = yield from own.read_many(dialect, self._content, scan)
            else:
                columns = layout.select_list(dialect, self._content, state=False)
                rows = layout.to_rows((yield from scan(columns)))
            return rows, self.position(rows[-1]) if len(rows) == limit else None
        # A locking scan would also lock the rows that the filter rejects.
        columns = (
            f"{self._priority}, {dialect.micros(self._due_at)}, {layout.table.key_list(dialect)}"
        )
        width = max(limit, self._width)
        records = yield from self._scan(columns, priorities, after, width, "")
        found = [Position(priority, due_at, tuple(key)) for priority, due_at, *key in records]
        bind = Binder()
        rows = yield from layout.load(
            dialect,
            [position.key for position in found],
            lock="update",
            skip=True,
            content=self._content,
            where=self._is_due(bind),
            bind=bind,
            first=limit,
        )
        rank = {position.key: index for index, position in enumerate(found)}
        rows.sort(key=lambda row: rank[layout.key(row)])
        if len(rows) == limit:
            return rows, found[rank[layout.key(rows[-1])]]
        # Other claims have the rest. The next scan reads further, but still locks only `limit`.
        self._width = min(4 * width, WIDEST_SCAN)
        return rows, found[-1] if len(found) == width else None

    def _scan(
        self, columns: str, priorities: range, after: Position | None, limit: int, lock: str
    ) -> Op[Records]:
        # Planning costs as much as reading a few hundred rows, so the usual scans are prepared.
        is_usual = len(priorities) == 1 or priorities == ALL_PRIORITIES
        has_one_plan = is_usual and not self._layout.is_attached
        dialect, bind = self._dialect, Binder(has_one_plan=has_one_plan)
        order = [self._due_at, *self._layout.page_order()]
        select = f"SELECT {columns} FROM {self._source} WHERE {self._is_due(bind)}"
        if self.since is not None and (after is None or after.due_at < self.since):
            select += f" AND {self._due_at} >= {dialect.moment(bind(self.since))}"
        elif after is not None:
            key = self._layout.table.bind_key(dialect, bind, after.key)
            select += f" AND {dialect.beyond(order, [dialect.moment(bind(after.due_at)), *key])}"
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

    def _is_due(self, bind: Binder) -> str:
        where = where_clause(self._dialect, bind, self._layout, self._queue, self._test)
        return f"{where} AND {self._due_at} <= {self._dialect.now}"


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
    keys = yield from DueRows(dialect, layout, queue, None, "none").first_keys(_MOST_LOOKED_AT)
    # By their text, since as values a filter on 1 would equal one on True.
    handled = AnyOf(tuple({repr(test): test for test in tests if test is not None}.values()))
    where = compile_filter(dialect, bind, layout, Not(handled))
    found = yield from layout.table.select(
        dialect, keys, layout.column("kind"), where=where, bind=bind
    )
    return {kind for (kind,) in found}
