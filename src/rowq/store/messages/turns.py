"""Locks due messages so that, within a priority, tenants take equal turns.

1. It parks what has fallen due in lanes (gates/lanes.py).
2. It takes the next few open lanes from the line, and *deals* their first messages: it lists their
   ids in the order of the turns. It locks those, and deals again if the claim asks for more.
3. At the end, the lanes that were served go to the back, empty ones are deleted, and those of
   throttled tenants are closed.

Lanes are read without a lock, so that many claims can serve one tenant at once. Such claims may
begin at the same lane, which evens out.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from math import ceil

from rowq.model.claims import Claim
from rowq.model.filters import AllOf, Column, Filter
from rowq.model.limits import MAX_PRIORITY
from rowq.model.row import Row
from rowq.model.throttle import Throttle, Usage
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.dialects.base import Dialect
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


class _Line:
    """The open lanes in the order of their turns, one priority after another. They are read a page
    at a time, since a queue may have very many."""

    def __init__(self, dialect: Dialect, queue: str, only: str | None) -> None:
        self._dialect, self._queue, self._only = dialect, queue, only
        self._priority = MAX_PRIORITY + 1
        self._last_read: tuple[int, str] | None = None
        self.has_read_all = True  # Of this priority.
        self.has_ended = False  # There is no lower one.
        self.this_round: list[Lane] = []
        self.next_round: list[Lane] = []
        self.places: dict[Lane, Place | None] = {}  # Each lane that was read, and its last dealt.
        self.last_turns: dict[int, int] = {}  # The back of the line, for each priority.

    @property
    def is_empty(self) -> bool:
        return self.has_read_all and not self.this_round and not self.next_round

    def take(self, count: int, test: Filter | None) -> Op[list[Lane]]:
        """The next lanes, of one priority. Given a `test`, it skips those where nothing passes."""
        dialect, queue = self._dialect, self._queue
        if self.is_empty:
            if (last := (yield from lanes.last_open(dialect, queue, self._priority))) is None:
                self.has_ended = True
                return []
            self._priority, last_turn = last
            self.last_turns[self._priority] = last_turn
            self.has_read_all, self._last_read = False, None
        while len(self.this_round) < count and not self.has_read_all:
            page = max(count - len(self.this_round), _FEWEST_LANES)
            found = yield from lanes.in_turn(
                dialect, queue, self._priority, self._last_read, page, self._only, test
            )
            self.has_read_all = len(found) < page
            self._last_read = found[-1] if found else None
            for lane in (Lane(queue, tenant, self._priority) for _, tenant in found):
                if lane not in self.places:  # Another claim may have sent it to the back.
                    self.places[lane] = None
                    self.this_round.append(lane)
        if len(self.this_round) < count:
            self.this_round, self.next_round = self.this_round + self.next_round, []
        taken, self.this_round = self.this_round[:count], self.this_round[count:]
        return taken


@dataclass
class Turns:
    """Takes the place of `DueRows` in a claim, for a queue that has tenants."""

    _tx: Tx
    _claim: Claim
    _limits: Limits
    _content: Content
    _priorities: range
    _catch_up: Callable[
        [list[Row]], Op[list[Row]]
    ]  # Returns those that neither lapsed nor expired.

    def __post_init__(self) -> None:
        tx, claim = self._tx, self._claim
        self._only = _named_tenant(claim.test)
        self._due = DueRows(
            tx.dialect, LIVE, claim.queue, claim.test, self._content, self._priorities
        )
        self._line = _Line(tx.dialect, claim.queue, self._only)
        self._has_begun = False
        self._is_behind = False  # More is to be parked or reopened than one claim does.
        self._dealt: dict[int, Lane] = {}  # By id: those of the last deal that were not leased.
        self._slack = 1  # Grows while there are any, so that it deals past locked messages.
        self._passed = 0  # Lanes that gave nothing.
        # What `finish` writes.
        self._served: list[Lane] = []
        self._drained: set[Lane] = set()
        self._closed: dict[Lane, int] = {}

    @property
    def is_exhausted(self) -> bool:
        return self._line.has_ended and not self._is_behind

    @property
    def must_stop(self) -> bool:
        return self._line.has_ended or self._passed >= _MOST_PASSED

    def lock(self, limit: int) -> Op[list[Row]]:
        if not self._has_begun:
            self._has_begun = True
            if not (yield from self._open_lanes()) and self._only is None:
                # While consumers keep up, one claim can take all that is due. It needs no lanes.
                rows = yield from self._due.lock(limit + 1)
                if limit >= len(rows) == len((yield from self._limits.within_limits(rows))):
                    self._line.has_ended = True
                    return _in_rounds(rows)
            yield from self._park(limit)
        self._slack = min(self._slack * (4 if self._dealt else 1), WIDEST_SCAN)
        self._dealt = yield from self._deal(limit)
        return (yield from self._due.lock_listed([(id_,) for id_ in self._dealt], limit))

    def served(self, rows: Sequence[Row]) -> None:
        """Note the rows that were leased, out of the last that were locked."""
        self._served += [self._dealt.pop(row.id) for row in rows if row.id in self._dealt]

    def finish(self) -> Op[None]:
        dialect, line = self._tx.dialect, self._line
        is_alone = len(line.places) == 1 and line.has_read_all  # Then a lane needs no new turn.
        served = [] if is_alone else _by_last_turn(self._served)
        closed = self._closed if (yield from self._may_close()) else {}
        # A lane that a filter has drained seldom is empty, and a lock would be a write.
        drained = self._drained
        if self._claim.test is not None:
            drained = yield from lanes.empty(dialect, drained)
        locked = yield from lanes.lock(dialect, {*served, *drained, *closed})
        empty = yield from lanes.empty(dialect, drained & locked)
        yield from LANES.delete(dialect, empty)
        locked -= empty
        turns = [
            (*lane, line.last_turns[lane.priority] + number)
            for number, lane in enumerate(served, 1)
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
        due = DueRows(dialect, LIVE, queue, test, "none", self._priorities)
        rows = yield from due.lock(limit + MOST_PARKED)
        self._is_behind |= not due.is_exhausted
        yield from lanes.park(self._tx, (yield from self._catch_up(rows)))
        if len(rows) > limit:  # Other claims could not see them meanwhile.
            self._tx.woken.add(queue)

    def _deal(self, limit: int) -> Op[dict[int, Lane]]:
        """The ids of up to `limit` messages, in the order of their turns."""
        line, test, turn = self._line, self._claim.test, self._turn_length(limit)
        # Once lanes have given nothing, it takes more of them, and has the database apply the
        # filter first. Most filters pass something in every lane.
        count = ceil(limit / turn) + min(self._passed, WIDEST_SCAN)
        taken = yield from line.take(count, test if self._passed else None)
        # If those are all the lanes, they fill the claim in rounds. Otherwise each has one turn.
        in_rounds = bool(taken) and line.is_empty
        shares = yield from self._shares(taken, ceil(limit / len(taken)) if in_rounds else turn)
        starts = {lane: line.places[lane] for lane in shares}
        depth = max(shares.values(), default=0) + 1  # One more shows whether a lane ends there.
        found = yield from lanes.first_messages(self._tx.dialect, starts, depth, test)
        offers = [[(lane, place) for place in found[lane][: shares[lane]]] for lane in found]
        rounds = zip_longest(*offers) if in_rounds else offers
        dealt = [one for one in chain.from_iterable(rounds) if one is not None][:limit]
        self._put_back(found, dealt)
        return {id_: lane for lane, (_, id_) in dealt}

    def _shares(self, taken: Sequence[Lane], most: int) -> Op[dict[Lane, int]]:
        """How many messages to deal from each lane whose tenant has room for any."""
        limits, shares = self._limits, {}
        yield from limits.lock_tenants({lane.tenant: most for lane in taken})
        for lane in taken:
            if room := limits.room(lane.tenant):
                shares[lane] = min(most, room * self._slack)
            elif until := limits.closed_until(lane.tenant):
                self._closed[lane] = until
                self._passed += 1
        return shares

    def _put_back(self, found: dict[Lane, list[Place]], dealt: list[tuple[Lane, Place]]) -> None:
        """A lane that has more keeps its place if it got no turn, and else joins the next round."""
        line, last_dealt = self._line, dict(dealt)
        line.places |= last_dealt
        drained = {lane for lane, got in found.items() if not got or got[-1] == line.places[lane]}
        self._drained |= drained
        self._passed += len(drained - last_dealt.keys())
        line.this_round[:0] = [one for one in found if one not in last_dealt and one not in drained]
        line.next_round += _by_last_turn([lane for lane, _ in dealt if lane not in drained])

    def _turn_length(self, limit: int) -> int:
        """A turn longer than a tenant's limit lets a worker prefetch would end the claim early."""
        if self._claim.capacity is None:
            return 1
        settings = self._limits.settings
        unused = Throttle(settings.tenant_max_running, settings.tenant_rate, Usage(), 0)
        return max(min(ceil(limit / _MOST_WORKER_TURNS), unused.spare), 1)

    def _may_close(self) -> Op[bool]:
        """A change of the queue's limits for tenants reopens all lanes, so it must come after."""
        settings, key = self._limits.settings, (self._claim.queue,)
        if not (self._closed and (settings.tenant_max_running or settings.tenant_rate)):
            return True
        records = yield from queues.QUEUES.select(
            self._tx.dialect, [key], "m.settings", lock="update", skip=True
        )
        return [queues.parse_settings(text) for (text,) in records] == [settings]


def _by_last_turn(turns: Sequence[Lane]) -> list[Lane]:
    """Each lane once, with the one that had the latest turn at the back."""
    return list(dict.fromkeys(reversed(turns)))[::-1]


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
