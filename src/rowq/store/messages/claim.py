"""The one claim, for every layout and every kind of holder.

Many claimers must take the first due messages at once without waiting for each other, and with no
background process to tidy up before them. So a claim locks due rows in order with SKIP LOCKED, and
does the tidying itself. Among the locked rows it counts leases that ran out, ends expired messages,
and parks those that must wait for their group. It leases the rest, and scans on if it is short.
Whatever it meets leaves the due part of the index, so no later claim pays for it again.
"""

import time
from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from rowq.model import people, transitions
from rowq.model.claims import SUSPECT_CRASHES, Claim, Claimed, FullScan, Intake, Position
from rowq.model.filters import Column, Not, all_of
from rowq.model.outcome import Outcome
from rowq.model.row import BEHIND_GROUP, ONCE, PERSON, STREAM, TRIAL, Row
from rowq.model.settings import Settings, is_limited
from rowq.model.tenants import TENANT_IS_PAUSED
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.dialects.tenant_scans import scans_of
from rowq.store.gates import groups
from rowq.store.gates.tenants.turns import Turns
from rowq.store.gates.throttles import Throttles
from rowq.store.layouts.base import Content, LiveLayout, within_budget
from rowq.store.messages import ending, group_runs, leases, settle
from rowq.store.messages.due import ALL_PRIORITIES, WIDEST_SCAN, DueRows, priorities_between
from rowq.store.reads import select
from rowq.store.statement import Binder, Op, Tx

_ROUNDS = 12  # Bounds one transaction when the rows that it meets are parked or dead.
_OUT_OF_MEMORY = "The message cannot be decoded: its worker ran out of memory"


def claim(
    tx: Tx,
    layout: LiveLayout,
    request: Claim,
    heads: Container[int] = (),
    before_leases: Callable[[], None] | None = None,
) -> Op[Claimed]:
    """`heads` are the ids that this transaction has made the heads of their groups.
    `before_leases` is called just before leases are written, which is most of a claim's time."""
    if tx.repeated and request.holder != STREAM:
        # The last try lost its connection during COMMIT, and may have leased rows. Give them back.
        yield from give_back(tx, layout, request.queue, [request.token], request.limit)
    return (yield from _Claiming(tx, layout, request, heads, before_leases).run())


def give_back(tx: Tx, layout: LiveLayout, queue: str, tokens: Sequence[int], most: int) -> Op[None]:
    """Release what was leased by claims whose answers never arrived."""
    held = Column("lease_token", "in", tuple(tokens))
    rows = yield from select.page(tx, layout, queue, held, limit=most, content="none")
    releases = [Outcome(row.id, row.lease_token or 0, "release", is_unstarted=True) for row in rows]
    yield from settle.settle(tx, layout, releases)


def _routed_payload(layout: LiveLayout, too_large: dict[object, Row], row: Row) -> object:
    """For choosing among handlers with a `where`. One payload is decoded at a time."""
    decoded = replace(row)
    try:
        decoded.decode()
    except MemoryError:
        too_large[row.id] = row
    return layout.filterable(decoded)


def _any_has_tenant(rows: Sequence[Row]) -> bool:
    return any(row.tenant is not None for row in rows)


class _Claiming:
    def __init__(
        self,
        tx: Tx,
        layout: LiveLayout,
        request: Claim,
        heads: Container[int],
        before_leases: Callable[[], None] | None,
    ) -> None:
        self._tx, self._dialect, self._request = tx, tx.dialect, request
        self._layout, self._heads, self._before_leases = layout, heads, before_leases
        self._reads_content = request.holder != STREAM  # Executors read a stream's payloads.
        self._content: Content = "small" if self._reads_content else "none"
        # People take messages in the plain order, and no limit counts them.
        is_person = request.holder == PERSON
        test = all_of(request.test, Not(TENANT_IS_PAUSED)) if is_person else request.test
        self._due = DueRows(tx.dialect, layout, request.queue, test, self._content, request.since)
        self._scan_seconds = 0.0
        self._takes_turns = not (is_person or layout.is_attached)
        self._turns: Turns | None = None  # Set once it has met a tenant.
        self._has_tenants = False
        self._claimed = Claimed(Settings())
        self._wanted, self._budget = request.limit, request.byte_budget
        self._now = 0
        self._intake: Intake | None = None
        self._too_large: dict[object, Row] = {}
        self._start_over = self._unblocked_others = False

    def run(self) -> Op[Claimed]:
        request, claimed = self._request, self._claimed
        priorities = yield from self._survey(request.cursor)
        settings = claimed.settings
        yield from queues.keep_alive(self._dialect, request.queue, settings)
        if request.capacity is not None:
            # Not a bound method: that cycle would keep the payloads until a garbage collection.
            routed = partial(_routed_payload, self._layout, self._too_large)
            self._intake = Intake(request.capacity, settings, routed)
        if settings.paused or (settings.second_person and request.holder != PERSON):
            return claimed
        if not (priorities or request.cursor):
            self._note_end()
            return claimed
        throttles = self._throttles = Throttles(self._dialect, self._layout, request, settings)
        self._wanted = yield from throttles.lock_queue()
        if self._wanted and is_limited(settings):
            # Such a queue may rely on its order, as with `max_running=1`. So nothing is left out.
            self._due.since = None
            if request.cursor is not None:
                priorities = yield from self._survey(None)
            yield from self._fill(priorities, None)
            claimed.cursor = None
        elif self._wanted:
            yield from self._fill(priorities, request.cursor)
        if self._turns is not None:
            yield from self._turns.finish()
        if throttles.are_in_force and claimed.rows:
            at_once = None if self._intake is None else self._intake.at_once
            yield from throttles.store(max([row.now for row in claimed.rows]), at_once)
            claimed.at_once = None if at_once is None else list(at_once)
        claimed.next_due_in = min(
            filter(None, (throttles.more_in, claimed.next_due_in)), default=None
        )
        return claimed

    def _survey(self, cursor: Position | None) -> Op[range]:
        """Read the settings, and which priorities are in use: above the cursor, if there is one."""
        dialect, queue, bind = self._dialect, self._request.queue, Binder()
        bind.has_one_plan = not self._layout.is_attached
        above = cursor.priority if cursor else None
        if above is None and self._request.tries_every_priority and not dialect.reads_past_ranges:
            top, bottom = str(ALL_PRIORITIES[0]), str(ALL_PRIORITIES[-1])
        else:
            top = self._due.extreme_priority(bind, "DESC", above)
            bottom = self._due.extreme_priority(bind, "ASC") if above is None else str(above + 1)
        self._surveyed = priorities_between(above or 0, above or 0)
        tenants = scans_of(dialect).any_tenant(bind, queue, self._surveyed)
        started = time.monotonic()
        [
            (settings, highest, lowest, has_no_head, self._now, self._has_tenants)
        ] = yield from bind.fetch(
            f"SELECT (SELECT settings FROM rowq_queues WHERE name = {bind(queue)}), {top}, "
            f"{bottom}, {groups.any_without_head(bind, queue)}, {dialect.micros(dialect.now)}, "
            f"{tenants if self._takes_turns else 'FALSE'}"
        )
        self._scan_seconds += time.monotonic() - started
        self._claimed.settings = queues.parse_settings(settings)
        if has_no_head:
            self._due.since = None
            yield from groups.promote(dialect, queue)
        # A promoted head returns to its old place, which may lie behind the cursor.
        self._start_over = bool(has_no_head)
        return priorities_between(highest, lowest)

    def _fill(self, priorities: range, cursor: Position | None) -> Op[None]:
        claimed = self._claimed
        if cursor is not None:
            if not self._start_over:
                yield from self._take(priorities, None)
                yield from self._take(priorities_between(cursor.priority, cursor.priority), cursor)
                if claimed.has_more:
                    return
            priorities = yield from self._survey(None)
        yield from self._take(priorities, None)
        while self._unblocked_others and not claimed.has_more:
            self._unblocked_others, self._due.since = False, None
            priorities = yield from self._survey(None)
            yield from self._take(priorities, None)
        if claimed.has_more:
            return
        claimed.cursor = None
        self._note_end()
        # A claimer that got messages will look again soon, so it is spared this query.
        if priorities and not claimed.rows and (ahead := round(self._request.look_ahead * SECOND)):
            due_at = yield from self._due.next_due(priorities, self._now, ahead)
            claimed.next_due_in = None if due_at is None else (due_at - self._now) / SECOND

    def _note_end(self) -> None:
        if self._turns is None:  # Tenants' messages are not read in the order of due times.
            self._claimed.scan = FullScan(self._now, self._scan_seconds, self._due.since is None)

    def _take(self, priorities: range, after: Position | None) -> Op[None]:
        claimed = self._claimed
        if claimed.has_more:
            return
        if self._turns is None and (yield from self._meets_tenants(priorities)):
            self._turns = Turns(self._dialect, self._request, self._throttles, self._content)
        source, after = (self._due, after) if self._turns is None else (self._turns, None)
        rounds, width = 0, 1
        while rounds < _ROUNDS:
            missing = self._wanted - len(claimed.rows)
            started = time.monotonic()
            # The first scan locks no more than it takes; later ones widen to clear obstacles.
            locked, after = yield from source.lock(priorities, after, max(missing, width))
            self._scan_seconds += time.monotonic() - started
            if self._takes_turns and self._turns is None and _any_has_tenant(locked):
                self._has_tenants = True  # It was sent after the claim had looked for tenants.
                return (yield from self._take(priorities, None))
            if locked or self._turns is not None:
                width = min(width * 4, WIDEST_SCAN)
            usable = yield from self._set_aside(locked)
            if self._request.group_runs:
                followers = group_runs.Followers(
                    self._dialect, self._request, claimed.settings, self._content
                )
                usable = yield from followers.added_to(usable, missing)
                usable = yield from self._throttles.within_limits(usable)
            taken = yield from self._choose(usable[:missing])
            yield from self._lease(taken)
            if len(taken) < len(usable) or len(taken) == missing:
                break
            if self._turns is not None and self._turns.must_stop:
                break
            if after is None:
                return
            # A round counts only if it changed rows. One that merely passed rows of busy groups
            # must go on, or every claim would stop at those same rows.
            rounds += any(row.is_final or row.departed or row.due_at is None for row in locked)
        claimed.has_more = True

    def _meets_tenants(self, priorities: range) -> Op[bool]:
        scans, bind = scans_of(self._dialect), Binder()
        is_known = self._has_tenants or not scans.has_all_messages or priorities == self._surveyed
        if is_known or not (self._takes_turns and priorities):
            return bool(self._has_tenants)
        found = yield from bind.fetch(
            f"SELECT {scans.any_tenant(bind, self._request.queue, priorities)}"
        )
        return bool(found[0][0])

    def _set_aside(self, rows: list[Row]) -> Op[list[Row]]:
        """Count lapses, end expired messages and park a group's later ones; return the rest."""
        doubtful = [row for row in rows if row.holder or row.cancel_requested or row.expires_at]
        changed = [row for row in doubtful if row.holder or row.cancel_requested or row.is_expired]
        if changed and (own := (yield from self._renew_own(changed))):
            changed = [row for row in changed if row.id not in own]
            rows = [row for row in rows if row.id not in own]
        for row in changed:
            transitions.catch_up(row, self._claimed.settings)
        if changed:
            rows = yield from self._write(changed, rows)
        if self._claimed.settings.second_person:
            name = self._request.holder_name or ""
            rows = [row for row in rows if people.is_second_person(row, name)]
        admitted = yield from groups.admit(self._dialect, rows, self._heads)
        # When a run comes back, an older member may become the head, behind this scan.
        if len(admitted) < len(rows):
            self._unblocked_others |= any(
                r.holder == BEHIND_GROUP and r.last_attempt_at for r in rows
            )
        return admitted

    def _renew_own(self, rows: Sequence[Row]) -> Op[set[object]]:
        """After an outage a worker meets the lapsed leases of jobs that it still has. Nobody has
        taken them, so they are renewed, and neither charged a crash nor started a second time."""
        request = self._request
        tokens = request.capacity.tokens if request.capacity else frozenset()
        own = [(row.id, row.lease_token or 0) for row in rows if row.lease_token in tokens]
        if own:
            yield from settle.renew(self._tx, self._layout, own, lease=request.lease)
        return {message_id for message_id, _ in own}

    def _choose(self, rows: Sequence[Row]) -> Op[Sequence[Row]]:
        if self._reads_content:
            rows = within_budget(rows, self._budget) if self._budget > 0 else []
            yield from self._layout.fill_content(self._dialect, rows)
        # A worker's jobs decode their own payloads. If that exhausts its memory, the leases are
        # committed by then, so it counts as an attempt or a crash and cannot go on for ever.
        if self._reads_content and self._intake is None:
            unreadable = [(row, reason) for row in rows if (reason := row.decode())]
            for row, reason in unreadable:
                transitions.reject(row, reason)
            if unreadable:
                rows = yield from self._write([row for row, _ in unreadable], rows)
        if self._intake is None:
            return rows
        self._intake.needing_slots = self._throttles.starting_at_once(rows)
        if self._request.group_runs:
            rows, routes = self._intake.take_runs(rows)
        else:
            routes = self._intake.take(rows)
        taken = rows[: len(routes)]
        if too_large := list(self._too_large.values()):
            # A worker forms batches by counting, so a gap could split a group's run in two.
            taken = list(takewhile(lambda row: row.id not in self._too_large, taken))
            for row in too_large:
                transitions.reject(row, _OUT_OF_MEMORY)
            taken = yield from self._write(too_large, taken)
            self._too_large.clear()
        self._claimed.routes += routes[: len(taken)]
        self._claimed.met_suspect = self._intake.met_suspect
        return taken

    def _write(self, changed: Sequence[Row], rows: Sequence[Row]) -> Op[list[Row]]:
        """Store the changed rows. Returns those of `rows` that are still live in this queue."""
        settings = {self._request.queue: self._claimed.settings}
        busy, _ = yield from ending.write(self._tx, self._layout, changed, settings, skip=True)
        ended = [row for row in changed if (row.is_final or row.departed) and row not in busy]
        self._unblocked_others |= any(row.has_dependents for row in ended)
        return [row for row in rows if not row.is_final and not row.departed]

    def _lease(self, rows: Sequence[Row]) -> Op[None]:
        if rows:
            request = self._request
            if request.group_runs:  # Followers have no place in the claim order.
                yield from group_runs.note_ends(self._dialect, rows)
            elif self._turns is None:
                self._claimed.cursor = self._due.position(rows[-1])
            if self._turns is not None:
                self._turns.served(rows)
            self._throttles.count(rows)
            self._claimed.rows += rows
            self._budget -= sum([row.size for row in rows])
            until = None if request.lease is None else rows[0].now + request.lease
            if self._before_leases is not None:
                self._before_leases()
            if request.capacity and (spending := request.capacity.spending_routes):
                routes = self._claimed.routes[-len(rows) :]
                pairs = zip(rows, routes, strict=True)
                spent = [row for row, route in pairs if route in spending and not row.crashes]
                once = replace(request, holder=ONCE)
                yield from leases.take(self._dialect, self._layout, spent, once, until)
                rows = [row for row in rows if row.holder != ONCE]
            if self._intake is not None and self._intake.has_shared_trial:
                trial = replace(request, holder=TRIAL)
                suspects = [row for row in rows if row.crashes >= SUSPECT_CRASHES]
                yield from leases.take(self._dialect, self._layout, suspects, trial, until)
                rows = [row for row in rows if row.crashes < SUSPECT_CRASHES]
            yield from leases.take(self._dialect, self._layout, rows, request, until)
