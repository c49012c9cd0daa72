"""The one claim, for every layout and every kind of holder.

Many claimers must take the first due messages at once without waiting for each other, and with no
background process to tidy up before them. So a claim does the tidying itself:

1. It reads the queue's settings, locks its limits, and acts on the notes that were left for it.
2. It locks due rows with SKIP LOCKED: in claim order (due.py), or in tenants' turns (turns.py).
3. It sets some aside: it counts leases that ran out, ends expired messages, and parks those that
   must wait for their group. They leave the due part of the index, so no claim pays for them again.
4. It leases the rest (leases.py), and goes back to step 2 if it is short.
"""

import time
from collections.abc import Container, Sequence
from dataclasses import dataclass

from rowq.model import people, transitions
from rowq.model.claims import Claim, Claimed, Position
from rowq.model.filters import TENANT_IS_PAUSED, Not, all_of
from rowq.model.row import BEHIND_GROUP, PERSON, STREAM, Row
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.gates import groups, lanes
from rowq.store.gates.limits import Limits
from rowq.store.layouts.base import Content, LiveLayout
from rowq.store.messages import due, ending, group_runs, resuming, settle
from rowq.store.messages.due import WIDEST_SCAN, DueRows
from rowq.store.messages.leases import Leasing
from rowq.store.messages.turns import Turns
from rowq.store.statement import Op, Tx

_ROUNDS = 12  # Bounds one transaction when the rows that it meets are parked or dead.


def claim(tx: Tx, layout: LiveLayout, request: Claim, heads: Container[int] = ()) -> Op[Claimed]:
    """`heads` are the ids that this transaction has made the heads of their groups."""
    if tx.repeated and request.holder != STREAM:  # The last try broke off during its COMMIT.
        yield from settle.abandon(tx, layout, request.queue, [request.token])
    started = time.monotonic()
    survey = yield from due.survey(tx.dialect, layout, request)
    claimed = Claimed(survey.settings, scan_seconds=time.monotonic() - started)
    yield from queues.keep_alive(tx.dialect, request.queue, survey.settings)
    yield from _Claiming(tx, layout, request, heads, survey, claimed).run()
    return claimed


@dataclass
class _Claiming:
    _tx: Tx
    _layout: LiveLayout
    _request: Claim
    _heads: Container[int]
    _survey: due.Survey
    _claimed: Claimed

    def __post_init__(self) -> None:
        tx, layout, request = self._tx, self._layout, self._request
        self._settings, self._floor = self._survey.settings, request.floor
        self._limits = Limits(tx, layout, request, self._settings)
        self._leasing = Leasing(tx, layout, request, self._claimed, self._limits)
        # Executors read a stream's payloads.
        self._content: Content = "none" if request.holder == STREAM else "small"
        self._has_freed = False  # It has made messages due that may lie behind its scan.

    def run(self) -> Op[None]:
        request, survey, claimed, limits = self._request, self._survey, self._claimed, self._limits
        is_barred = self._settings.second_person and request.holder != PERSON
        is_open = not (self._settings.paused or is_barred)
        may_have_work = is_open and (survey.priorities or survey.has_lanes)
        wanted = (yield from limits.lock_queue()) if may_have_work else 0
        has_more_notes = yield from self._tidy()
        # A queue with a limit may rely on its order, as with `max_running=1`.
        if survey.has_notes or survey.lacks_heads or limits.are_in_force:
            self._floor = None
        if wanted:
            yield from self._fill(wanted)
        elif is_open and not may_have_work:
            claimed.floor = due.next_floor(self._layout, request, survey, claimed)
        while self._has_freed and not claimed.has_more:
            self._has_freed, self._floor = False, None
            self._survey = yield from due.survey(self._tx.dialect, self._layout, request)
            yield from self._tidy()
            limits.look_again()
            yield from self._fill(wanted)
        claimed.has_more |= has_more_notes and not claimed.rows
        awaits_turn = limits.has_used_share and (yield from self._is_anything_due())
        yield from self._leasing.finish(survey.now, awaits_turn=awaits_turn)

    def _tidy(self) -> Op[bool]:
        """Free what others have left to the next claim. Returns whether there may be more."""
        queue, survey = self._request.queue, self._survey
        has_acted = survey.has_notes and (yield from resuming.act_on(self._tx, queue))
        if survey.lacks_heads:
            yield from groups.promote(self._tx.dialect, queue)
        return bool(has_acted)

    def _fill(self, wanted: int) -> Op[None]:
        claimed, source = self._claimed, self._source()
        rounds, width = 0, 1
        while not source.must_stop and rounds < _ROUNDS:
            missing = wanted - len(claimed.rows)
            # The first scan locks no more than it takes; later ones widen to clear obstacles.
            started = time.monotonic()
            locked = yield from source.lock(max(missing, width))
            claimed.scan_seconds += time.monotonic() - started
            width = min(width * 4, WIDEST_SCAN)
            if self._meets_tenants(source, locked):
                return (yield from self._fill(wanted))
            usable = yield from self._set_aside(locked, missing)
            taken = yield from self._leasing.take(usable[:missing], self._write)
            if isinstance(source, Turns):
                source.served(taken)
            if len(taken) < len(usable) or len(taken) == missing:
                claimed.has_more = True
                break
            # A round counts only if it changed rows. One that merely passed rows of busy groups
            # must go on, or every claim would stop at those same rows.
            rounds += any(row.is_final or row.departed or row.due_at is None for row in locked)
        claimed.has_more |= not source.is_exhausted
        if isinstance(source, Turns):
            yield from source.finish()
        elif not self._limits.are_in_force:
            claimed.floor = due.next_floor(self._layout, self._request, self._survey, claimed)
        # A claimer that got messages will look again soon, so it is spared this query.
        if not (claimed.rows or claimed.has_more):
            ahead = round(self._request.look_ahead * SECOND)
            if due_at := (yield from self._due(None).next_due(self._survey.now, ahead)):
                self._limits.expect((due_at - self._survey.now) / SECOND)
        return None

    def _source(self) -> DueRows | Turns:
        survey, request = self._survey, self._request
        may_have_lanes = survey.has_lanes or (survey.has_notes and survey.has_tenants)
        if request.holder == PERSON:  # People take messages in the plain order.
            return self._due(None, with_lanes=may_have_lanes)
        if not (survey.has_tenants or survey.has_lanes):
            return self._due(self._floor)
        parts = (self._limits, self._content, survey.priorities, self._catch_up)
        return Turns(self._tx, request, *parts)

    def _due(self, floor: Position | None, *, with_lanes: bool = False) -> DueRows:
        request, priorities = self._request, self._survey.priorities
        test = all_of(request.test, Not(TENANT_IS_PAUSED) if request.holder == PERSON else None)
        dialect, layout, content = self._tx.dialect, self._layout, self._content
        return DueRows(dialect, layout, request.queue, test, content, priorities, floor, with_lanes)

    def _meets_tenants(self, source: DueRows | Turns, rows: Sequence[Row]) -> bool:
        """Whether a tenant's message was sent after the survey had found none."""
        is_plain = isinstance(source, DueRows) and self._request.holder != PERSON
        if has_met := is_plain and any([row.tenant for row in rows]):  # noqa: C419 - quicker
            self._survey = self._survey._replace(has_tenants=True)
        return has_met

    def _set_aside(self, rows: list[Row], missing: int) -> Op[list[Row]]:
        """Returns the rows that may be leased now."""
        dialect, request = self._tx.dialect, self._request
        rows = yield from self._catch_up(rows)
        if self._settings.second_person:
            rows = [row for row in rows if people.is_second_person(row, request.holder_name or "")]
        usable = yield from groups.admit(self._tx, rows, self._heads)
        if len(usable) < len(rows):  # An older member of a group may have become its head.
            self._has_freed |= any(row.holder == BEHIND_GROUP for row in rows)
        if request.group_runs:
            followers = group_runs.Followers(dialect, request, self._settings, self._content)
            usable = yield from followers.added_to(usable, missing)
        return (yield from self._limits.within_limits(usable))

    def _catch_up(self, rows: list[Row]) -> Op[list[Row]]:
        """Count leases that ran out and end expired messages. Returns the rows that stay due."""
        doubtful = [row for row in rows if row.holder or row.cancel_requested or row.expires_at]
        changed = [row for row in doubtful if row.holder or row.cancel_requested or row.is_expired]
        if not changed:
            return rows
        # After an outage a worker meets the lapsed leases of jobs that it still has. Nobody has
        # taken them, so they are renewed, and neither charged a crash nor started a second time.
        request = self._request
        tokens = request.capacity.tokens if request.capacity else frozenset()
        own = {row.id: row.lease_token or 0 for row in changed if row.lease_token in tokens}
        if own:
            yield from settle.renew(self._tx, self._layout, list(own.items()), lease=request.lease)
        changed = [row for row in changed if row.id not in own]
        for row in changed:
            transitions.catch_up(row, self._settings)
        yield from self._write(changed)
        return [row for row in rows if not (row.is_final or row.departed or row.id in own)]

    def _write(self, rows: Sequence[Row]) -> Op[None]:
        settings = {self._request.queue: self._settings}
        busy, _ = yield from ending.write(self._tx, self._layout, rows, settings, skip=True)
        ended = [row for row in rows if (row.is_final or row.departed) and row not in busy]
        self._has_freed |= any(row.has_dependents for row in ended)

    def _is_anything_due(self) -> Op[bool]:
        request, dialect = self._request, self._tx.dialect
        if (yield from self._due(None).first_keys(1)):
            return True
        return (yield from lanes.any_open(dialect, request.queue, self._survey.now, request.test))
