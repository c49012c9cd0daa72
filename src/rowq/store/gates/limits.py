"""`max_running`, `rate` and pauses, whose owner is a queue, one of its tenants or a shared name.

Each owner has a row in `rowq_limits`, with what it has used. A claim locks the rows that it spends
from, so claims under other limits never wait for it. Sends and acks write to none. Instead the row
lists the ids that were claimed, and a claim that is short of slots looks up which of them still
run. So a dead worker's slots come free with its leases. model/throttle.py has the arithmetic.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from rowq.model.claims import Claim
from rowq.model.limits import UNLIMITED
from rowq.model.payload import write_json
from rowq.model.row import PERSON, Row
from rowq.model.settings import Overrides, Settings, is_limited
from rowq.model.throttle import Throttle, Usage, start_within
from rowq.model.time import SECOND
from rowq.store import notes, queues
from rowq.store.dialects.base import Dialect, Lock
from rowq.store.layouts.base import LiveLayout
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table

LIMITS = Table("rowq_limits", queue="name", tenant="name", name="name")

_BUSY_SECONDS = 0.005  # When to look again, after another claim had a limit's row locked.
_TURN_SECONDS = 0.1  # Likewise, while it waits for its turn at a shared limit.
_STREAM_WAIT = 60 * SECOND  # In place of a lease's end, for a slot that a stream has.
_FIRST_LOOKED_UP = 64
_read_usage = msgspec.json.Decoder(Usage).decode
_read_overrides = msgspec.json.Decoder(Overrides).decode


class Owner(NamedTuple):
    """A queue, a queue and a tenant, or else a shared limit's name."""

    queue: str = ""
    tenant: str = ""
    name: str = ""


def parse_usage(text: str | None) -> Usage:
    return _read_usage(text) if text else Usage()


def parse_overrides(text: str | None) -> Overrides:
    return _read_overrides(text) if text else Overrides()


def owners_of(queue: str, settings: Settings) -> list[Owner]:
    """Of the limits that count every message of the queue."""
    has_own = settings.max_running is not None or settings.rate is not None
    return [Owner(queue)] * has_own + ([Owner(name=settings.limit)] if settings.limit else [])


def read(
    dialect: Dialect,
    owners: Iterable[PrimaryKey],
    settings: Mapping[str, Settings],
    lock: Lock | None = None,
    skip: bool = False,
) -> Op[dict[Owner, Throttle]]:
    """Those that have a row. `settings` are their queues'."""
    times = f"{dialect.micros('m.paused_until')}, {dialect.micros(dialect.now)}"
    columns = f"{LIMITS.key_list(dialect)}, m.settings, m.used, {times}"
    records = yield from LIMITS.select(dialect, owners, columns, lock=lock, skip=skip)
    found = {}
    for queue, tenant, name, text, used, paused_until, now in records:
        own = parse_overrides(text) if name else settings[queue]
        most, rate = own.max_running, own.rate
        if tenant:
            most, rate = parse_overrides(text).applied_to(settings[queue])
        throttle = Throttle(most, rate, parse_usage(used), now, paused_until)
        found[Owner(queue, tenant, name)] = throttle
    return found


def save(dialect: Dialect, usages: Mapping[Owner, Usage]) -> Op[None]:
    records = [(*owner, write_json(usage)) for owner, usage in usages.items()]
    changes = {"used": "g.text", "used_at": dialect.now}
    return LIMITS.update(dialect, records, changes, Binder(can_wait=True), text="text")


def note_freed(tx: Tx, tenants: Iterable[tuple[str, str | None]]) -> Op[None]:
    """Call with the queue and the tenant of each lease that has ended, or ends sooner than it did.
    A claim may have closed that tenant's lanes for lack of a slot."""
    owners: Iterable[Sequence[str]] = {Owner(queue, name) for queue, name in tenants if name}
    if not tx.borrowed:  # A caller's snapshot may be older than the limit.
        owners = yield from LIMITS.existing(tx.dialect, map(tuple, owners))
    yield from notes.leave(tx.dialect, [notes.Note(one[0], tenant=one[1]) for one in owners])
    tx.woken.update(one[0] for one in owners)


class Refund:
    """Messages that are given back before their handlers began do not count against a rate."""

    def __init__(self, dialect: Dialect, settings: Mapping[str, Settings]) -> None:
        self._dialect, self._settings = dialect, settings
        self._owners: dict[object, list[Owner]] = {}  # By message.
        self._locked: dict[Owner, Throttle] = {}

    def lock(self, unstarted: Sequence[Row], skip: bool) -> Op[list[Row]]:
        """Returns those that must wait, since another transaction has locked one of their rates."""
        for row in unstarted:
            tenant = [Owner(row.queue, row.tenant)] if row.tenant else []
            self._owners[row.id] = owners_of(row.queue, self._settings[row.queue]) + tenant
        owners = {owner for theirs in self._owners.values() for owner in theirs}
        found = yield from read(self._dialect, owners, self._settings)
        rated = {owner for owner, one in found.items() if one.rate}
        self._locked = yield from read(self._dialect, rated, self._settings, "update", skip)
        busy = rated - self._locked.keys()
        return [row for row in unstarted if busy.intersection(self._owners[row.id])]

    def store(self, given_back: Sequence[Row]) -> Op[None]:
        claim_times: dict[Owner, list[int]] = {}
        for row in given_back:
            for owner in self._locked.keys() & self._owners.get(row.id, []):
                claim_times.setdefault(owner, []).append(row.last_attempt_at or 0)
        return save(self._dialect, {o: self._locked[o].refund(at) for o, at in claim_times.items()})


class Limits:
    """The limits that one claim meets. None of them counts a person's claim."""

    def __init__(self, tx: Tx, layout: LiveLayout, claim: Claim, settings: Settings) -> None:
        self._tx, self._layout, self._claim, self.settings = tx, layout, claim, settings
        self._locked: dict[Owner, Throttle] = {}
        self._common: list[Throttle] = []  # The queue's own, and the one that it shares.
        self._tenants: dict[str | None, Throttle] = {}
        self._seen: set[str] = set()
        self._busy: set[str | None] = set()  # Tenants whose rows another claim has locked.
        self._share: int | None = None  # What the shared limit allowed, if that was too few.
        self.more_in: float | None = None  # Seconds until something that was refused may pass.

    @property
    def are_in_force(self) -> bool:
        return bool(self._locked)

    @property
    def has_used_share(self) -> bool:
        """Whether the shared limit, and nothing else, kept it from taking more."""
        return self._share is not None and len(self._common[0].taken) >= self._share

    def lock_queue(self) -> Op[int]:
        """How many messages the limits of the whole queue allow."""
        claim = self._claim
        if not is_limited(self.settings) or claim.holder == PERSON:
            return claim.limit
        owners = owners_of(claim.queue, self.settings)
        found = yield from self._lock(owners, skip=not claim.waits_for_limits)
        if len(found) < len(owners):
            return 0
        self._common = list(found.values())
        yield from self._free_slots(dict.fromkeys(found, claim.limit))
        wanted = claim.limit
        if claim.capacity is not None:
            wanted = min(wanted, claim.capacity.at_once + min(one.spare for one in self._common))
        if own := found.get(Owner(claim.queue)):
            wanted = min(wanted, own.room)
        if shared := found.get(Owner(name=self.settings.limit or "")):
            if shared.room and (first := shared.first_in_line) not in (None, claim.queue):
                self._tx.woken.add(first or "")
            if (share := shared.share_of(claim.queue)) < wanted:
                self._share = wanted = share
        return wanted

    def lock_tenants(self, wanted: Mapping[str | None, int]) -> Op[None]:
        """Prepare to take that many messages of each."""
        queue, settings = self._claim.queue, self.settings
        new = {name for name in wanted if name} - self._seen
        self._seen |= new
        owners = [Owner(queue, name) for name in new]
        if not (settings.tenant_max_running or settings.tenant_rate):
            dialect = self._tx.dialect
            has_own = f"(m.settings IS NOT NULL OR m.paused_until > {dialect.now})"
            records = yield from LIMITS.select(dialect, owners, "m.tenant", where=has_own)
            owners = [Owner(queue, name) for (name,) in records]
        found = yield from self._lock(owners, skip=True)
        self._busy.update(owner.tenant for owner in owners if owner not in found)
        self._tenants.update((owner.tenant, one) for owner, one in found.items())
        yield from self._free_slots(
            {Owner(queue, name): n for name, n in wanted.items() if name and name in self._tenants}
        )

    def look_again(self) -> None:
        """Call after acting on notes, which may tell of slots that it has seen taken."""
        for throttle in self._tenants.values():
            throttle.first_lease_end = None

    def room(self, tenant: str | None) -> int:
        """How many more of a tenant's messages may be taken."""
        if tenant in self._tenants:
            return self._tenants[tenant].room
        return 0 if tenant in self._busy else UNLIMITED

    def closed_until(self, tenant: str) -> int | None:
        """For a tenant that had no room even before this claim, when it will have some by itself.
        Whatever gives it room sooner leaves a note."""
        throttle = self._tenants.get(tenant)
        if throttle is None or throttle.room or throttle.taken:
            return None
        return throttle.closed_until or throttle.first_lease_end

    def within_limits(self, rows: Sequence[Row]) -> Op[list[Row]]:
        """The rows that their tenants have room for. A group's run ends at the first without."""
        if self._claim.holder == PERSON or not any([row.tenant for row in rows]):  # noqa: C419
            return list(rows)
        wanted = Counter([row.tenant for row in rows])
        yield from self.lock_tenants(wanted)
        room = {tenant: self.room(tenant) for tenant in wanted}
        if all(room[tenant] >= count for tenant, count in wanted.items()):
            return list(rows)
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
        ids = {row.id for one in self._common for row in rows[one.spare :]}
        spare = {name: one.spare for name, one in self._tenants.items()}
        for row in rows if spare else ():
            if row.tenant in spare:
                spare[row.tenant] -= 1
                if spare[row.tenant] < 0:
                    ids.add(row.id)
        return ids

    def count(self, rows: Sequence[Row]) -> None:
        """Note rows that the claim has leased."""
        for throttle in self._common:
            throttle.taken += [row.id for row in rows]
        for row in rows if self._tenants else ():
            if row.tenant in self._tenants:
                self._tenants[row.tenant].taken.append(row.id)

    def expect(self, seconds: float) -> None:
        """Note that something which was refused may pass after this long."""
        self.more_in = min(seconds, self.more_in or seconds)

    @property
    def start_within(self) -> float | None:
        """For a worker that has spent from a rate."""
        capacity = self._claim.capacity
        rates = [one.rate for one in self._locked.values() if one.rate and one.taken]
        if capacity is None or not rates:
            return None
        return min(start_within(rate, capacity.claim_seconds) for rate in rates)

    def store(self, now: int, at_once: set[Any] | None, *, awaits_turn: bool) -> Op[None]:
        """Write what was used. Given `at_once`, the ids that are not among them were prefetched."""
        usages, within, claim = {}, self.start_within or 0, self._claim
        for owner, throttle in self._locked.items():
            if until := throttle.closed_until:
                self.expect(max(until - now, 1) / SECOND)
            if throttle.taken and throttle.has_limits:
                prefetched = 0 if at_once is None else len(set(throttle.taken) - at_once)
                usages[owner] = throttle.spend(prefetched, now, within)
            is_shared = owner.name and self._common
            if is_shared and throttle.line_up(claim.queue, claim.test, awaits_turn):
                usages[owner] = throttle.usage
            if owner.name and awaits_turn:
                self.expect(1 if until else _TURN_SECONDS)
        return save(self._tx.dialect, usages)

    def _lock(self, owners: Collection[Owner], *, skip: bool) -> Op[dict[Owner, Throttle]]:
        """Rows are made at their first use, which a caller's open transaction may be making too."""
        dialect, settings = self._tx.dialect, {self._claim.queue: self.settings}
        lockable = yield from LIMITS.lockable(self._tx, set(owners))
        found = yield from read(dialect, lockable, settings, "update", skip)
        missed = set(owners) - found.keys()
        new = sorted(missed - (yield from LIMITS.existing(dialect, missed)))
        yield from LIMITS.ensure_if_free(self._tx, new) if skip else LIMITS.ensure(dialect, new)
        found |= yield from read(dialect, new, settings, "update", skip)
        if len(found) < len(owners):
            self.expect(_BUSY_SECONDS)
        self._locked |= found
        return dict(sorted(found.items()))

    def _free_slots(self, wanted: Mapping[Owner, int]) -> Op[None]:
        """Look up as few ids as will do: none while there is room, and else the oldest first."""
        capacity = self._claim.capacity
        prefetches = capacity is not None and capacity.prefetches
        throttles = {owner: self._locked[owner] for owner in wanted}

        def short() -> dict[Owner, Throttle]:
            return {
                owner: one
                for owner, one in throttles.items()
                if one.lacks_slots(wanted[owner] + len(one.taken), to_prefetch=prefetches)
            }

        many = {
            owner: one
            for owner, one in short().items()
            if len(one.usage.running) > max(16 * wanted[owner], 4 * _FIRST_LOOKED_UP)
        }
        yield from self._look_up(many, _FIRST_LOOKED_UP)
        # A list that has doubled is looked up too, or it would fill with ids that have ended.
        stale = {
            owner: one
            for owner, one in throttles.items()
            if len(one.usage.running) > 2 * one.usage.checked + _FIRST_LOOKED_UP
        }
        yield from self._look_up(short() | stale, None)

    def _look_up(self, throttles: Mapping[Owner, Throttle], first: int | None) -> Op[None]:
        own = self._claim.capacity.tokens if self._claim.capacity else ()
        unknown = {owner: one for owner, one in throttles.items() if one.first_lease_end is None}
        return drop_ended(self._tx.dialect, self._layout, unknown, first, own)


def drop_ended(
    dialect: Dialect,
    layout: LiveLayout,
    throttles: Mapping[Owner, Throttle],
    first: int | None = None,
    own: Collection[int] = (),
) -> Op[None]:
    """Drop the ids that hold no slot, from the `first` few of each list or from all of it.

    A lease that has run out gives up its slot only once its holder can no longer renew it. This
    sees to that, except under the tokens in `own`, whose jobs the caller still runs.
    """
    key_of, column, bind = layout.key_of, layout.column, Binder()
    records = yield from layout.table.select(
        dialect,
        {key_of(id_) for one in throttles.values() for id_ in one.usage.running[:first]},
        f"{column('queue')}, {column('tenant')}, {dialect.micros(column('due_at'))}, "
        f"{dialect.micros(dialect.now)}, {layout.table.key_list(dialect)}",
        where=f"{layout.scope(bind, None)} AND {column('lease_token')} IS NOT NULL "
        f"AND {column('holder')} <> '{PERSON}'",
        bind=bind,
    )
    leased = {tuple(key): (q, t, end or now + _STREAM_WAIT) for q, t, end, now, *key in records}
    lapsed = [tuple(key) for _, _, end, now, *key in records if end is not None and end <= now]
    locked = yield from layout.load(dialect, lapsed, lock="update", skip=True)
    lapsed = [
        layout.key(row)
        for row in locked
        if row.lease_token not in own and row.due_at is not None and not row.is_running
    ]
    yield from layout.table.update(dialect, lapsed, layout.changes({"lease_token": "NULL"}))
    for key in lapsed:
        del leased[key]
    # A message may have moved on since, and be leased in another queue.
    is_shared = any(owner.name for owner in throttles)
    settings = yield from queues.settings_of(dialect, {q for q, *_ in leased.values() if is_shared})

    def is_theirs(owner: Owner, queue: str | None, tenant: str | None) -> bool:
        if owner.name:
            return settings[queue or ""].limit == owner.name
        return queue in (owner.queue, None) and owner.tenant in (tenant, "")

    for owner, one in throttles.items():
        held = [
            (id_, lease[2])
            for id_ in one.usage.running[:first]
            if (lease := leased.get(key_of(id_))) and is_theirs(owner, *lease[:2])
            if id_ not in one.taken
        ]
        one.usage.running[:first] = [id_ for id_, _ in held]
        if first is None:
            one.usage.checked = len(held)
            one.first_lease_end = min((end for _, end in held), default=None)
