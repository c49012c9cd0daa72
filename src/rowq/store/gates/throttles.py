"""`max_running`, `rate` and pauses, for a queue and for each of its tenants.

A limit's usage is kept on the queue's row in rowq_queues, or the tenant's in rowq_tenants. A claim
locks the rows that it spends from, so claims for other queues and tenants never wait for it.
Sends and acks touch neither. Instead the usage lists the ids that were claimed, and a claim that
is short of slots looks up which of them still run. So a dead worker's slots come free with its
leases. model/throttle.py has the arithmetic.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from rowq.model.claims import Claim
from rowq.model.limits import UNLIMITED
from rowq.model.payload import write_json
from rowq.model.row import PERSON, Row
from rowq.model.settings import Settings, is_limited
from rowq.model.tenants import Overrides
from rowq.model.throttle import Throttle, Usage
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import LiveLayout
from rowq.store.queues import QUEUES
from rowq.store.statement import Binder, Op
from rowq.store.table import PrimaryKey, Table

TENANTS = Table("rowq_tenants", queue="name", tenant="name")

_BUSY_SECONDS = 0.005  # When to look again, after another claim had a limit's row locked.
_FIRST_LOOKED_UP = 64
_read_usage = msgspec.json.Decoder(Usage).decode
_read_overrides = msgspec.json.Decoder(Overrides).decode


def parse_usage(text: str | None) -> Usage:
    return _read_usage(text) if text else Usage()


def parse_overrides(text: str | None) -> Overrides:
    return _read_overrides(text) if text else Overrides()


class Throttles:
    """The limits that one claim meets. In `_locked`, the queue's own go by the name None."""

    def __init__(
        self, dialect: Dialect, layout: LiveLayout, claim: Claim, settings: Settings
    ) -> None:
        self._dialect, self._layout, self._claim, self.settings = dialect, layout, claim, settings
        self._locked: dict[str | None, Throttle] = {}
        self._busy: set[str] = set()  # Tenants that were refused, or whose rows are locked.
        self._stored: set[str] = set()  # Tenants that are known to have a row.
        self._limited: set[str] = set()
        self._seen: set[str] = set()
        self._prefetches = claim.capacity is not None and claim.capacity.prefetches
        self.more_in: float | None = None  # Seconds until something that was refused may pass.

    @property
    def are_in_force(self) -> bool:
        return bool(self._locked)

    def lock_queue(self) -> Op[int]:
        """How many of the claim's messages the queue's own limits allow."""
        dialect, claim, settings = self._dialect, self._claim, self.settings
        if not is_limited(settings) or claim.holder == PERSON:
            return claim.limit
        columns = f"m.limit_usage, {dialect.micros(dialect.now)}"
        records = yield from QUEUES.select(
            dialect, [(claim.queue,)], columns, lock="update", skip=not claim.waits_for_limits
        )
        if not records:
            self.expect(_BUSY_SECONDS)
            return 0
        [(text, now)] = records
        throttle = Throttle(settings.max_running, settings.rate, parse_usage(text), now)
        self._locked[None] = throttle
        yield from self._free_slots({None: throttle}, {None: claim.limit})
        self._note_closed([throttle], now)
        usable = UNLIMITED if claim.capacity is None else claim.capacity.at_once + throttle.spare
        return min(claim.limit, throttle.room, usable)

    def refused(self, tenants: Collection[str], *, lock: bool = False) -> Op[dict[str, Throttle]]:
        """Those of the tenants that may start nothing now.

        Without `lock` this writes nothing. With it, tenants whose rows are locked are left out.
        """
        found = yield from self._read(tenants, lock=lock)
        full = {name: one for name, one in found.items() if not one.room and one.lacks_slots(1)}
        yield from self._look_up(full, None, fences=False)
        refused = {name: one for name, one in found.items() if not one.room}
        self._busy |= refused.keys()
        return refused

    def lock_tenants(self, wanted: Mapping[str, int]) -> Op[None]:
        """Prepare to spend from the limits of tenants. Call `refused` for them first."""
        new = [name for name in wanted if name in self._limited]
        new = [name for name in new if name not in self._locked and name not in self._busy]
        queue = self._claim.queue
        yield from TENANTS.ensure(self._dialect, [(queue, n) for n in new if n not in self._stored])
        found = yield from self._read(new, lock=True)
        if busy := set(new) - found.keys():
            self._busy |= busy
            self.expect(_BUSY_SECONDS)
        self._locked.update(found.items())
        throttles = {name: self._locked[name] for name in wanted if name in self._locked}
        yield from self._free_slots(throttles, wanted)

    def room(self, tenant: str | None) -> int:
        """How many more of a tenant's messages may be taken, as far as is known."""
        if tenant is None or tenant not in self._locked:
            return 0 if tenant in self._busy else UNLIMITED
        return self._locked[tenant].room

    def within_limits(self, rows: Sequence[Row]) -> Op[list[Row]]:
        """The rows that their tenants have room for. A group's run ends at the first without."""
        wanted = Counter(row.tenant for row in rows if row.tenant is not None)
        yield from self.refused(wanted.keys() - self._seen)
        yield from self.lock_tenants(wanted)
        room = {tenant: self.room(tenant) for tenant in [None, *wanted]}
        fitting, cut = [], set()
        for row in rows:
            if room[row.tenant] and row.group_key not in cut:
                room[row.tenant] -= 1
                fitting.append(row)
            elif row.group_key is not None:
                cut.add(row.group_key)
        return fitting

    def starting_at_once(self, rows: Sequence[Row]) -> set[Any]:
        """The ids of the rows that their limits cannot spare for prefetching."""
        spare = {name: one.spare for name, one in self._locked.items()}
        if all(count >= len(rows) for count in spare.values()):
            return set()
        ids = set()
        for row in rows:
            for name in spare.keys() & {None, row.tenant}:
                spare[name] -= 1
                if spare[name] < 0:
                    ids.add(row.id)
        return ids

    def count(self, rows: Sequence[Row]) -> None:
        """Note rows that the claim has leased."""
        if queue := self._locked.get(None):
            queue.taken += [row.id for row in rows]
        for row in rows if len(self._locked) > bool(queue) else ():
            if row.tenant is not None and (throttle := self._locked.get(row.tenant)):
                throttle.taken.append(row.id)
                row.has_tenant_slot = throttle.max_running is not None

    def expect(self, seconds: float) -> None:
        """Note that something which was refused may pass after this long."""
        self.more_in = min(seconds, self.more_in or seconds)

    def store(self, now: int, at_once: set[Any] | None) -> Op[None]:
        """Write the usage. Given `at_once`, the ids that are not among them were prefetched."""
        dialect, queue, tenants = self._dialect, self._claim.queue, []
        spent = {name: one for name, one in self._locked.items() if one.taken and one.has_limits}
        self._note_closed(spent.values(), now)
        for name, throttle in spent.items():
            prefetched = 0 if at_once is None else len(set(throttle.taken) - at_once)
            text = write_json(throttle.spend(prefetched, now))
            if name is None:
                bind = Binder(can_wait=True)
                yield from QUEUES.update(dialect, [(queue,)], {"limit_usage": bind(text)}, bind)
            else:
                tenants.append((queue, name, text))
        changes = {"limit_usage": "g.text", "used_at": dialect.now}
        yield from TENANTS.update(dialect, tenants, changes, text="text")

    def _read(self, tenants: Collection[str], *, lock: bool) -> Op[dict[str, Throttle]]:
        """The throttles of those that have a row."""
        dialect, settings = self._dialect, self.settings
        times = f"{dialect.micros('m.paused_until')}, {dialect.micros(dialect.now)}"
        records = yield from TENANTS.select(
            dialect,
            [(self._claim.queue, name) for name in tenants],
            f"m.tenant, m.settings, m.limit_usage, {times}",
            lock="update" if lock else None,
            skip=True,
        )
        found = {}
        for name, overrides, usage, paused_until, now in records:
            limits = parse_overrides(overrides).applied_to(settings)
            found[name] = Throttle(*limits, parse_usage(usage), now, paused_until)
            self._note_closed([found[name]], now)
        self._seen.update(tenants)
        self._stored.update(found)
        self._limited.update(name for name, one in found.items() if one.has_limits)
        if settings.tenant_max_running or settings.tenant_rate:
            self._limited.update(tenants)
        return found

    def _free_slots(self, throttles: Mapping[Any, Throttle], wanted: Mapping[Any, int]) -> Op[None]:
        """Look up as few ids as will do: none while there is room, and else the oldest first."""

        def short() -> dict[Any, Throttle]:
            return {
                name: one
                for name, one in throttles.items()
                if one.lacks_slots(wanted[name] + len(one.taken), to_prefetch=self._prefetches)
            }

        many = {n: one for n, one in short().items() if len(one.usage.running) > 16 * wanted[n]}
        many = {n: one for n, one in many.items() if len(one.usage.running) > 4 * _FIRST_LOOKED_UP}
        yield from self._look_up(many, _FIRST_LOOKED_UP, fences=True)
        # A list that has doubled is looked up too, or it would fill with ids that have ended.
        stale = {
            name: one
            for name, one in throttles.items()
            if len(one.usage.running) > 2 * one.usage.checked + _FIRST_LOOKED_UP
        }
        yield from self._look_up(short() | stale, None, fences=True)

    def _look_up(
        self, throttles: Mapping[Any, Throttle], first: int | None, *, fences: bool
    ) -> Op[None]:
        """Drop the ids that no longer run, from the `first` few of each list or from all of it."""
        key_of = self._layout.key_of
        keys = {key_of(id_) for one in throttles.values() for id_ in one.usage.running[:first]}
        own = self._claim.capacity.tokens if self._claim.capacity else ()
        owners = yield from still_running(
            self._dialect, self._layout, self._claim.queue, keys, fences=fences, own=own
        )
        for name, one in throttles.items():
            looked_up = one.usage.running[:first]
            one.usage.running[:first] = [
                id_
                for id_ in looked_up
                if (key := key_of(id_)) in owners and (name is None or owners[key] == name)
                if id_ not in one.taken
            ]
            if first is None:
                one.usage.checked = len(one.usage.running)

    def _note_closed(self, throttles: Iterable[Throttle], now: int) -> None:
        for throttle in throttles:
            if until := throttle.closed_until:
                self.expect((until - now) / SECOND)


def still_running(
    dialect: Dialect,
    layout: LiveLayout,
    queue: str,
    keys: Iterable[PrimaryKey],
    *,
    fences: bool,
    own: Collection[int] = (),
) -> Op[dict[PrimaryKey, str | None]]:
    """The tenant of each message that takes up a slot.

    A lease that has run out gives up its slot only once its holder can no longer renew it. With
    `fences` this sees to that, except under the tokens in `own`, whose jobs the caller still runs.
    Without, it takes that for done.
    """
    bind = Binder()
    has_lapsed = f"{layout.column('due_at')} <= {dialect.now}"
    records = yield from layout.table.select(
        dialect,
        keys,
        f"{layout.column('tenant')}, {has_lapsed}, {layout.table.key_list(dialect)}",
        where=is_leased(bind, layout, queue),
        bind=bind,
    )
    lapsed = [tuple(record[2:]) for record in records if record[1]]
    if fences:
        locked = yield from layout.load(dialect, lapsed, lock="update", skip=True)
        locked = [row for row in locked if row.lease_token not in own]
        lapsed = [
            layout.key(row) for row in locked if row.due_at is not None and not row.is_running
        ]
        yield from layout.table.update(dialect, lapsed, layout.changes({"lease_token": "NULL"}))
    freed = set(lapsed)
    return {key: record[0] for record in records if (key := tuple(record[2:])) not in freed}


def is_leased(bind: Binder, layout: LiveLayout, queue: str) -> str:
    """A lease that has run out counts too, since it may yet be renewed."""
    return (
        f"{layout.scope(bind, queue)} AND {layout.column('lease_token')} IS NOT NULL "
        f"AND {layout.column('holder')} <> '{PERSON}'"
    )
