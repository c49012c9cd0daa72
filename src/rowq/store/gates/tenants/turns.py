"""Locks due messages so that, within a priority, tenants take equal turns.

In the queue's own index one tenant's flood stands in front of everyone else. So this reads the
index of tenants instead. It steps from one tenant's name to the next, whatever lies between,
starting after the tenant that was served last. It reads the first due messages of those that are
not throttled, deals them out in turn, and locks the ones that it has dealt. Messages without a
tenant have their turn after the last name.

Who was served last is kept in rowq_turns, since a caller of `receive` remembers nothing. Claims
that run at once may start at the same tenant. That evens out, so none waits for that row.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from rowq.model.claims import Claim, Position
from rowq.model.filters import AllOf, Column, Filter
from rowq.model.row import Row
from rowq.model.throttle import Throttle, Usage
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.tenant_scans import FEWEST_VISITS, Probe, scans_of
from rowq.store.gates.tenants import shelves, untenanted
from rowq.store.gates.throttles import Throttles
from rowq.store.layouts.base import Content
from rowq.store.layouts.own import LIVE
from rowq.store.reads.filters import where_clause
from rowq.store.statement import Binder, Op
from rowq.store.table import Table

TURNS = Table("rowq_turns", queue="name", line="name")

_MOST_VISITS = 1_000  # At a time. A claim that meets this many idle tenants shelves them and ends.
# A worker that prefetches very quick jobs gives no more tenants than this a turn in one claim.
_MOST_WORKER_TURNS = 64


@dataclass
class _Lane:
    """One tenant's due messages, as far as they have been read."""

    tenant: str | None
    after: tuple[int, int] | None = None  # The due time and id of the last that was dealt.
    found: list[tuple[int, int]] = field(default_factory=list)
    has_more: bool = True  # Beyond those found.


class Turns:
    """Takes the place of `DueRows` in a claim, for a queue that has tenants."""

    def __init__(
        self, dialect: Dialect, claim: Claim, throttles: Throttles, content: Content
    ) -> None:
        self._dialect, self._claim, self._throttles = dialect, claim, throttles
        self._content = content
        self._rings: list[_Ring] = []
        self.must_stop = False  # It has shelved many tenants, which is enough for one transaction.

    def lock(
        self, priorities: range, after: Position | None, limit: int
    ) -> Op[tuple[list[Row], Position | None]]:
        """Up to `limit` rows. The position says only that there may be more, at its priority."""
        if after is None or self._rings[-1].is_exhausted:
            rest = priorities if after is None else range(after.priority - 1, priorities.stop, -1)
            if (priority := (yield from self._first_due_priority(rest))) is None:
                return [], None
            self._rings.append(_Ring(self._dialect, self._claim, self._throttles, priority))
            yield from self._rings[-1].begin()
        ring = self._rings[-1]
        dealt = yield from ring.deal(limit)
        if ring.wasted_visits >= _MOST_VISITS:
            self.must_stop = yield from ring.shelve()
        bind, dialect = Binder(), self._dialect
        where = where_clause(dialect, bind, LIVE, self._claim.queue, self._claim.test)
        locked = yield from LIVE.load(
            dialect,
            [(id_,) for id_ in dealt],
            lock="update",
            skip=True,
            content=self._content,
            # As an expression that no index has, so that the rows are reached by their ids.
            where=f"({where} AND m.due_at <= {dialect.now}) IS TRUE",
            bind=bind,
        )
        by_id = {row.id: row for row in locked if row.tenant == dealt[row.id]}
        return [by_id[id_] for id_ in dealt if id_ in by_id], Position(ring.priority, 0, ())

    def served(self, rows: Sequence[Row]) -> None:
        """Note the rows that were leased, out of the last that were locked."""
        if self._claim.group_runs:  # A run belongs to the turn of its first message.
            rows = list({row.group_key or row.id: row for row in reversed(rows)}.values())[:1]
        self._rings[-1].served_last(rows[-1].tenant)

    def finish(self) -> Op[None]:
        for ring in self._rings:
            if ring.wasted_visits > shelves.MOST_IDLE:
                yield from ring.shelve()
            yield from ring.store()

    def _first_due_priority(self, priorities: range) -> Op[int | None]:
        if not priorities:
            return None
        dialect, bind = self._dialect, Binder(has_one_plan=len(priorities) == 1)
        select = (
            f"SELECT m.priority FROM {dialect.using_index(LIVE.table.name, LIVE.claim_index)} "
            f"WHERE m.queue = {bind(self._claim.queue)} AND m.due_at <= {dialect.now}"
        )
        records = yield from bind.fetch(
            dialect.in_claim_order(select, "m.priority", priorities, "m.due_at, m.id", "1", "")
        )
        return int(records[0][0]) if records else None


class _Ring:
    """The tenants of one priority, in the order of their turns."""

    def __init__(self, dialect: Dialect, claim: Claim, throttles: Throttles, priority: int) -> None:
        self._dialect, self._claim, self._throttles = dialect, claim, throttles
        self._scans, self.priority = scans_of(dialect), priority
        # Consumers with different filters see different tenants, so each keeps its own turn.
        digest = hashlib.blake2b(repr(claim.test).encode(), digest_size=8).hexdigest()
        self._key = (claim.queue, f"{priority} {digest}")
        self._waiting: list[_Lane] = []  # They have had no turn in this claim.
        self._served: list[_Lane] = []
        self._bookmark = untenanted.Bookmark()
        self._has_wrapped = self._has_walked = False
        self._visits = FEWEST_VISITS
        self.idle: list[str] = []

    @property
    def is_exhausted(self) -> bool:
        return self._has_walked and not self._waiting and not self._served

    @property
    def wasted_visits(self) -> int:
        """A tenant may be idle only because the worker has prefetched its last messages. Those
        will be gone in a moment, so each of them excuses one visit."""
        capacity = self._claim.capacity
        return len(self.idle) - (capacity.prefetched if capacity else 0)

    def begin(self) -> Op[None]:
        dialect, bind, (queue, line) = self._dialect, Binder(has_one_plan=True), self._key
        [record] = yield from bind.fetch(
            "SELECT t.queue IS NOT NULL, t.tenant, t.clear_before, t.valid_until, "
            f"{shelves.status(dialect, bind, queue)}, {dialect.micros(dialect.now)} "
            "FROM (SELECT 1 AS one) one "
            f"LEFT JOIN rowq_turns t ON t.queue = {bind(queue)} AND t.line = {bind(line)}"
        )
        has_row, last, *bookmark, self._has_shelves, wake_at, has_notes, self._now = record
        self._has_row, self._bookmark = has_row, untenanted.Bookmark(*bookmark)
        self._stored = (last, *bookmark)
        self._start: str | None = last
        self._walked: str | None = last
        self._last: str | None = last
        if has_notes:
            yield from shelves.wake_noted(dialect, queue)
        if wake_at and wake_at > self._now:
            self._throttles.expect((wake_at - self._now) / SECOND)
        elif wake_at:
            yield from shelves.wake_due(dialect, queue, self._now)
        if (only := _named_tenant(self._claim.test)) is not None:
            self._has_walked = True
            yield from self._add([only])

    def deal(self, limit: int) -> Op[dict[int, str | None]]:
        """The ids of up to `limit` messages in the order of their turns, with their tenants."""
        turn = self._turn_length(limit)
        wanted = -(-limit // turn)
        while len(self._waiting) < wanted and not self._has_walked:
            yield from self._walk(min(max(wanted - len(self._waiting), self._visits), _MOST_VISITS))
            if self.wasted_visits >= _MOST_VISITS:
                break
        lanes = self._waiting
        if goes_round := self._has_walked and len(lanes) < wanted:
            lanes, self._served = lanes + self._served, []
        lanes = [lane for lane in lanes if self._throttles.room(lane.tenant)]
        depth = -(-limit // max(len(lanes), 1)) if goes_round else turn
        yield from self._read([lane for lane in lanes if not lane.found], depth)
        self.idle += [
            lane.tenant for lane in lanes if not (lane.found or lane.after or lane.tenant is None)
        ]
        self._visits = min(max(self._visits, 2 * len(self.idle)), _MOST_VISITS)
        lanes = [lane for lane in lanes if lane.found]
        order = _in_rounds(lanes) if goes_round else [a for a in lanes for _ in a.found[:turn]]
        order = order[:limit]
        counts = Counter(lane.tenant for lane in order)
        yield from self._throttles.lock_tenants({t: n for t, n in counts.items() if t is not None})
        room = {tenant: self._throttles.room(tenant) for tenant in counts}
        dealt, used = {}, Counter[str | None]()
        for lane in order:
            if used[lane.tenant] < room[lane.tenant]:
                lane.after = lane.found[used[lane.tenant]]
                used[lane.tenant] += 1
                dealt[lane.after[1]] = lane.tenant
        for lane in lanes:
            del lane.found[: used[lane.tenant]]
        self._waiting = [lane for lane in lanes if lane.tenant not in counts]
        served = [a for a in lanes if used[a.tenant] and (a.found or a.has_more)]
        if goes_round and order:  # The next round goes on after the last that was dealt.
            at = lanes.index(order[-1])
            later = {lane.tenant for lane in lanes[at + 1 :]}
            served.sort(key=lambda lane: lane.tenant not in later)
        self._served += served
        return dealt

    def served_last(self, tenant: str | None) -> None:
        self._last = tenant

    def shelve(self) -> Op[bool]:
        idle, self.idle = self.idle, []
        queue = self._claim.queue
        return (
            yield from shelves.shelve(self._dialect, self._throttles, queue, self.priority, idle)
        )

    def store(self) -> Op[None]:
        dialect, bookmark = self._dialect, self._bookmark
        values = (self._last, bookmark.clear_before, bookmark.valid_until)
        if values == self._stored:
            return
        if not self._has_row:
            yield from TURNS.ensure(dialect, [self._key])
        elif not (yield from TURNS.select(dialect, [self._key], "1", lock="update", skip=True)):
            return
        bind = Binder(can_wait=True)
        changes = dict(
            zip(("tenant", "clear_before", "valid_until"), map(bind, values), strict=True)
        )
        yield from TURNS.update(dialect, [self._key], changes | {"used_at": dialect.now}, bind)

    def _turn_length(self, limit: int) -> int:
        """A turn longer than a tenant's limit lets a worker prefetch would end the claim early."""
        if self._claim.capacity is None:
            return 1
        settings = self._throttles.settings
        unused = Throttle(settings.tenant_max_running, settings.tenant_rate, Usage(), self._now)
        return max(min(-(-limit // _MOST_WORKER_TURNS), unused.spare), 1)

    def _walk(self, count: int) -> Op[None]:
        """Add the next tenants. After the last name it goes on from the first, up to the start."""
        where = (self._claim.queue, self.priority, self._walked, count)
        names = yield from self._scans.names(*where)
        if self._has_shelves:
            awake = yield from shelves.awake_names(self._dialect, *where)
            names = sorted({*names, *awake})[:count]
        if self._has_wrapped:
            names = [name for name in names if name <= (self._start or "")]
        yield from self._add(names)
        if len(names) == count:
            self._walked = names[-1]
            return
        if not self._has_wrapped:
            self._waiting.append(_Lane(None))
        self._has_walked = self._has_wrapped or self._start is None
        self._has_wrapped, self._walked = True, None

    def _add(self, names: Sequence[str]) -> Op[None]:
        refused = yield from self._throttles.refused(names)
        self.idle += refused
        self._visits = min(max(self._visits, 2 * len(self.idle)), _MOST_VISITS)
        self._waiting += [_Lane(name) for name in names if name not in refused]

    def _read(self, lanes: Sequence[_Lane], depth: int) -> Op[None]:
        dialect, queue, test = self._dialect, self._claim.queue, self._claim.test
        probes, owners = [], []
        for lane in lanes:
            if lane.tenant is None and not self._scans.has_all_messages:
                lane.found = yield from untenanted.first_messages(
                    dialect,
                    queue,
                    self.priority,
                    test,
                    self._bookmark,
                    self._now,
                    lane.after,
                    depth,
                )
                continue
            for shelved in (0, 1) if self._has_shelves else (0,):
                probes.append(Probe(lane.tenant, shelved, lane.after))
                owners.append(lane)
        if probes:
            bind = Binder()
            scope = where_clause(dialect, bind, LIVE, queue, test)
            scope += f" AND m.priority = {self.priority}"
            records = yield from self._scans.first_messages(bind, scope, probes, "due", depth)
            for n, due_at, id_ in records:
                owners[n].found.append((due_at, id_))
        for lane in lanes:
            lane.found = sorted(lane.found)[:depth]
            lane.has_more = len(lane.found) == depth


def _in_rounds(lanes: Sequence[_Lane]) -> list[_Lane]:
    """Each lane once for each of its messages, until one runs out that has more to be read."""
    order = []
    depth = 0
    while lanes:
        for lane in lanes:
            if depth < len(lane.found):
                order.append(lane)
            elif lane.has_more:
                return order
        lanes = [lane for lane in lanes if depth < len(lane.found)]
        depth += 1
    return order


def _named_tenant(test: Filter | None) -> str | None:
    """The one tenant that a filter lets through, if it names one."""
    if isinstance(test, AllOf):
        return next(filter(None, map(_named_tenant, test.parts)), None)
    is_named = isinstance(test, Column) and (test.name, test.comparison) == ("tenant", "=")
    return test.value if isinstance(test, Column) and is_named else None
