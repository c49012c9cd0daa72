"""Locks due messages so that, within a priority, tenants take equal turns.

It parks what has fallen due in lanes (gates/lanes.py), reads the open lanes in the order of their
turns, deals out their first messages, and locks those. At the end the lanes that were served go to
the back, empty ones are deleted, and those of throttled tenants are closed.

Lanes are read without a lock, so that many claims can serve one tenant at once. Such claims may
begin at the same lane, which evens out.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby

from rowq.model.claims import Claim
from rowq.model.filters import AllOf, Column, Filter
from rowq.model.limits import MAX_PRIORITY
from rowq.model.row import Row
from rowq.model.throttle import Throttle, Usage
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.gates import lanes
from rowq.store.gates.lanes import LANES, Lane, Place
from rowq.store.gates.limits import Limits
from rowq.store.layouts.base import Content
from rowq.store.layouts.own import LIVE
from rowq.store.messages.due import WIDEST_SCAN, DueRows
from rowq.store.statement import Binder, Op, Tx

# One claim parks or passes no more than this, so that its transaction stays short.
MOST_PARKED, _MOST_PASSED = 20_000, 10_000
_FEWEST_LANES = 8
_MOST_WORKER_TURNS = 64  # A worker that prefetches takes longer turns from this many lanes.


class Turns:
    """Takes the place of `DueRows` in a claim, for a queue that has tenants."""

    def __init__(
        self,
        tx: Tx,
        claim: Claim,
        limits: Limits,
        content: Content,
        priorities: range,
        catch_up: Callable[[list[Row]], Op[list[Row]]],
    ) -> None:
        """`catch_up` deals with lapsed and expired messages, and returns the others."""
        self._tx, self._claim, self._limits, self._catch_up = tx, claim, limits, catch_up
        self._priorities, self._only = priorities, _named_tenant(claim.test)
        self._due = DueRows(tx, LIVE, claim.queue, claim.test, content, priorities)
        self._has_begun = self._is_behind = self._has_ended = False
        # The lanes of one priority.
        self._priority, self._has_read_all = MAX_PRIORITY + 1, True
        self._last_read: tuple[int, str] | None = None
        self._line: list[Lane] = []  # They have yet to have their turn in this round.
        self._next_round: list[Lane] = []
        self._places: dict[Lane, Place | None] = {}  # How far each has been dealt.
        self._dealt: dict[int, Lane] = {}
        self._slack = 1  # Grows when messages are dealt and not leased, as when they are locked.
        self._passed = 0  # Lanes that gave nothing.
        # What is to be written.
        self._last_turns: dict[int, int] = {}
        self._served: dict[Lane, None] = {}
        self._drained: set[Lane] = set()
        self._closed: dict[Lane, int] = {}

    @property
    def is_exhausted(self) -> bool:
        return self._has_ended and not self._is_behind

    @property
    def must_stop(self) -> bool:
        return self._has_ended or self._passed >= _MOST_PASSED

    def lock(self, limit: int) -> Op[list[Row]]:
        if not self._has_begun:
            self._has_begun = True
            if not (yield from self._open_lanes()) and self._only is None:
                # While consumers keep up, one claim can take all that is due. It needs no lanes.
                rows = yield from self._due.lock(limit + 1)
                if limit >= len(rows) == len((yield from self._limits.within_limits(rows))):
                    self._has_ended = True
                    return _in_rounds(rows)
            yield from self._park(limit)
        self._slack = min(self._slack * (4 if self._dealt else 1), WIDEST_SCAN)
        self._dealt = yield from self._deal(limit)
        return (yield from self._due.lock_listed([(id_,) for id_ in self._dealt], limit))

    def served(self, rows: Sequence[Row]) -> None:
        """Note the rows that were leased, out of the last that were locked."""
        dealt = self._dealt
        for lane, _ in groupby([dealt.pop(row.id) for row in rows if row.id in dealt]):
            self._served.pop(lane, None)
            self._served[lane] = None

    def finish(self) -> Op[None]:
        dialect = self._tx.dialect
        if len(self._places) == 1 and self._has_read_all:  # A lane that is alone needs no turn.
            self._served.clear()
        closed = self._closed if (yield from self._may_close()) else {}
        # A lane that a filter has drained seldom is empty, and a lock would be a write.
        drained = self._drained
        if self._claim.test is not None:
            drained = yield from lanes.empty(dialect, drained)
        locked = yield from lanes.lock(dialect, {*self._served, *drained, *closed})
        empty = yield from lanes.empty(dialect, drained & locked)
        yield from LANES.delete(dialect, empty)
        locked -= empty
        turns = [
            (*lane, self._last_turns[lane.priority] + number)
            for number, lane in enumerate(self._served, 1)
            if lane in locked
        ]
        yield from LANES.update(dialect, turns, {"turn": "g.n"}, Binder(can_wait=True), n="int")
        times = [(*lane, until) for lane, until in closed.items() if lane in locked]
        yield from LANES.update(dialect, times, {"opens_at": "g.n"}, Binder(can_wait=True), n="int")

    def _open_lanes(self) -> Op[bool]:
        """Those whose time has come. Returns whether the queue has any lane."""
        dialect, bind = self._tx.dialect, Binder(has_one_plan=True)
        queue = bind(self._claim.queue)
        [(first, first_closed, now)] = yield from bind.fetch(
            f"SELECT {lanes.first_opening(dialect, queue)}, "
            f"{lanes.first_opening(dialect, queue, closed=True)}, {dialect.micros(dialect.now)}"
        )
        if first_closed and first_closed > now:
            self._limits.expect((first_closed - now) / SECOND)
        elif first_closed:
            self._is_behind = yield from lanes.reopen_due(dialect, self._claim.queue, now)
        return first is not None

    def _park(self, limit: int) -> Op[None]:
        """What the claim's filter rejects stays where it is. But one that asks for a tenant parks
        everything, or it would read past the other tenants each time."""
        dialect, queue = self._tx.dialect, self._claim.queue
        test = self._claim.test if self._only is None else None
        due = DueRows(self._tx, LIVE, queue, test, "none", self._priorities)
        rows = yield from due.lock(limit + MOST_PARKED)
        self._is_behind |= not due.is_exhausted
        yield from lanes.park(dialect, (yield from self._catch_up(rows)))
        if len(rows) > limit:  # Other claims could not see them meanwhile.
            self._tx.woken.add(queue)

    def _deal(self, limit: int) -> Op[dict[int, Lane]]:
        """The ids of up to `limit` messages, in the order of their turns."""
        limits, turn = self._limits, self._turn_length(limit)
        hand = yield from self._next_lanes(-(-limit // turn) + min(self._passed, WIDEST_SCAN))
        is_everyone = self._has_read_all and not self._line and not self._next_round
        depth = -(-limit // len(hand)) if hand and is_everyone else turn
        yield from limits.lock_tenants({lane.tenant: depth for lane in hand})
        for lane in hand:
            if until := limits.closed_until(lane.tenant):
                self._closed[lane] = until
                self._passed += 1
        most = {lane: min(depth, limits.room(lane.tenant) * self._slack) for lane in hand}
        starts = {lane: self._places[lane] for lane in hand if most[lane]}
        # One more shows whether a lane ends there.
        found = yield from lanes.first_messages(
            self._tx.dialect, starts, max(most.values(), default=0) + 1, self._claim.test
        )
        order = [(lane, p) for lane, places in found.items() for p in places[: most[lane]]]
        if is_everyone:  # In rounds. Otherwise each lane has one turn, of its whole depth.
            ranks = [rank for lane in found for rank in range(min(most[lane], len(found[lane])))]
            order = [order[at] for at in sorted(range(len(order)), key=ranks.__getitem__)]
        del order[limit:]
        last = dict(order)
        self._places |= last
        ended = {lane for lane in found if found[lane][-1:] in ([], [self._places[lane]])}
        self._drained |= ended
        self._passed += len(ended - last.keys())
        self._line[:0] = [lane for lane in found if lane not in last and lane not in ended]
        latest_first = dict(reversed(order))
        self._next_round += [lane for lane in reversed(latest_first) if lane not in ended]
        return {id_: lane for lane, (_, id_) in order}

    def _next_lanes(self, count: int) -> Op[list[Lane]]:
        """Of one priority. When all of them have had a turn, the next round begins."""
        dialect, queue = self._tx.dialect, self._claim.queue
        if self._has_read_all and not self._line and not self._next_round:
            if (last := (yield from lanes.last_open(dialect, queue, self._priority))) is None:
                self._has_ended = True
                return []
            self._priority, self._last_turns[last[0]] = last
            self._has_read_all, self._last_read = False, None
        while len(self._line) < count and not self._has_read_all:
            page = max(count - len(self._line), _FEWEST_LANES)
            # Most filters pass something in every lane. Once one has not, the database looks first.
            test = self._claim.test if self._passed else None
            found = yield from lanes.in_turn(
                dialect, queue, self._priority, self._last_read, page, self._only, test
            )
            self._has_read_all = len(found) < page
            self._last_read = found[-1] if found else None
            for lane in (Lane(queue, tenant, self._priority) for _, tenant in found):
                if lane not in self._places:  # Another claim may have sent it to the back.
                    self._places[lane] = None
                    self._line.append(lane)
        if len(self._line) < count:
            self._line, self._next_round = self._line + self._next_round, []
        hand, self._line = self._line[:count], self._line[count:]
        return hand

    def _turn_length(self, limit: int) -> int:
        """A turn longer than a tenant's limit lets a worker prefetch would end the claim early."""
        if self._claim.capacity is None:
            return 1
        settings = self._limits.settings
        unused = Throttle(settings.tenant_max_running, settings.tenant_rate, Usage(), 0)
        return max(min(-(-limit // _MOST_WORKER_TURNS), unused.spare), 1)

    def _may_close(self) -> Op[bool]:
        """A change of the queue's limits for tenants reopens all lanes, so it must come after."""
        settings, key = self._limits.settings, (self._claim.queue,)
        if not (self._closed and (settings.tenant_max_running or settings.tenant_rate)):
            return True
        records = yield from queues.QUEUES.select(
            self._tx.dialect, [key], "m.settings", lock="update", skip=True
        )
        return [queues.parse_settings(text) for (text,) in records] == [settings]


def _in_rounds(rows: Sequence[Row]) -> list[Row]:
    """Rows that are in claim order, as their tenants' turns would give them."""
    taken, ranks = Counter[tuple[int, str | None]](), {}
    for row in rows:
        taken[row.priority, row.tenant] += 1
        ranks[row.id] = (-row.priority, taken[row.priority, row.tenant])
    return sorted(rows, key=lambda row: ranks[row.id])


def _named_tenant(test: Filter | None) -> str | None:
    """The one tenant that a filter lets through, if it names one."""
    if isinstance(test, AllOf):
        return next((one for one in map(_named_tenant, test.parts) if one is not None), None)
    match test:
        case Column("tenant", "=" | "is none", name):
            return name or ""
    return None
