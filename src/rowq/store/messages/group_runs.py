"""A run is a group's head and the messages after it, leased together to one holder.

One message for each commit is slow for a busy group. So a claim may take the head's *followers*
too: the next messages in id order, up to the first that is not due, not wanted or locked.

The id of a run's last message is noted in `rowq_groups.run_end_id`. While any message up to that id
is still leased, groups.py makes it the head, so nobody else gets any of the group. When a member is
retried or released, the later ones are released with it.

SQS leases followers without that note. Its messages come back one by one, as they do on AWS.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from rowq.model import transitions
from rowq.model.claims import Claim
from rowq.model.filters import AllOf, Column, Filter, without_indexes
from rowq.model.limits import MAX_ID
from rowq.model.outcome import RETURNING, LeaseId, Outcome
from rowq.model.row import BEHIND_GROUP, RECEIVER, TRIAL, WORKER, Row
from rowq.model.settings import Settings, is_limited
from rowq.store import queues
from rowq.store.dialects.base import Dialect
from rowq.store.gates.groups import GROUPS, group_of
from rowq.store.layouts.base import Content, members_of
from rowq.store.layouts.own import LIVE
from rowq.store.messages import leases
from rowq.store.reads.filters import where_clause
from rowq.store.statement import Binder, Op, Tx

_MOST_GROUPS_AT_ONCE = 128


@dataclass
class Followers:
    """Finds and locks the followers of heads that are locked."""

    _dialect: Dialect
    _request: Claim
    _settings: Settings
    _content: Content

    def added_to(self, rows: Sequence[Row], limit: int) -> Op[list[Row]]:
        """The rows, each head with its followers behind it, for as far as `limit` reaches.

        The first groups may fill the claim, so they are looked up a few at a time.
        """
        extended: list[Row] = []
        at, count = 0, 1
        while at < len(rows) and (room := limit - len(extended)) > 1:
            some = rows[at : at + count]
            followers = yield from self._lock([r for r in some if r.group_key is not None], room)
            for row in some:
                extended += [row, *followers.get(row.id, ())]
            at, count = at + count, min(count * 2, _MOST_GROUPS_AT_ONCE)
        return [*extended, *rows[at:]]

    def _lock(self, heads: Sequence[Row], room: int) -> Op[dict[int, list[Row]]]:
        dialect, request, bind = self._dialect, self._request, Binder()
        wanted: dict[int, list[int]] = {}
        for head, ids in zip(heads, (yield from self._next_ids(heads, room - 1)), strict=True):
            wanted[head.id] = ids[: max(room - 1, 0)]
            room -= 1 + len(ids)
        # The end of the run is to be written in the group's row, and a claim waits for no lock.
        groups = {group_of(head) for head in heads if wanted[head.id]}
        free = yield from GROUPS.select(dialect, groups, "m.head_id", lock="update", skip=True)
        wanted = {head_id: wanted[head_id] for (head_id,) in free if head_id in wanted}
        rows = yield from LIVE.load(
            dialect,
            [(id_,) for ids in wanted.values() for id_ in ids],
            lock="update",
            skip=True,
            content=self._content,
            where=where_clause(dialect, bind, LIVE, request.queue, without_indexes(request.test)),
            bind=bind,
        )
        by_id = {row.id: row for row in rows}
        lapsed = {row.id for row in rows if transitions.has_lapsed(row)}
        runs = {head_id: self._ready(map(by_id.get, ids)) for head_id, ids in wanted.items()}
        yield from LIVE.save(dialect, [r for run in runs.values() for r in run if r.id in lapsed])
        return runs

    def _next_ids(self, heads: Sequence[Row], limit: int) -> Op[list[list[int]]]:
        if capacity := self._request.capacity:
            limit = min(limit, capacity.longest_run - 1)
        found: list[list[int]] = [[] for _ in heads]
        if not heads or limit <= 0:
            return found
        bind = Binder()
        last_id = _last_id(self._request.test)  # Later ones would use up the next groups' room.
        # MariaDB and SQLite have no LATERAL, so each group gets a query of its own in the union.
        probes = [
            f"SELECT {index}, id FROM (SELECT o.id {self._members(bind, head)} "
            f"AND o.id <> {bind(head.id)} AND o.id <= {last_id} "
            f"ORDER BY o.group_key, o.queue, o.id LIMIT {limit}) run"
            for index, head in enumerate(heads)
        ]
        for index, id_ in (yield from bind.fetch(" UNION ALL ".join(probes))):
            found[index].append(id_)
        # An older message that committed late can neither follow the head nor be passed over.
        pairs = zip(heads, map(sorted, found), strict=True)
        return [[] if ids and ids[0] < head.id else ids for head, ids in pairs]

    def _members(self, bind: Binder, head: Row) -> str:
        return members_of(self._dialect, bind(head.queue), bind(head.group_key))

    def _ready(self, members: Iterable[Row | None]) -> list[Row]:
        """The leading members that can run now. Lapsed leases are counted on the way. If that ends
        a message it is not stored: the claim that meets it as the head will do so."""
        run = []
        for row in members:
            if row is not None and transitions.has_lapsed(row):
                transitions.lapse(row, self._settings)
            if row is None or not _can_run(row):
                break
            run.append(row)
        return run


def _last_id(test: Filter | None) -> int:
    """The highest id that can pass a filter."""
    if isinstance(test, AllOf):
        return min(map(_last_id, test.parts), default=MAX_ID)
    if isinstance(test, Column) and (test.name, test.comparison) == ("id", "<="):
        return int(test.value)
    return MAX_ID


def _can_run(row: Row) -> bool:
    is_waiting = row.holder in (None, BEHIND_GROUP) and not row.is_final
    is_due = (transitions.due_time(row) or 0) <= row.now
    return is_waiting and is_due and not row.is_expired and not row.cancel_requested


def later_members(
    dialect: Dialect, outcomes: Mapping[LeaseId, Outcome]
) -> Op[dict[LeaseId, list[LeaseId]]]:
    """For the first member of each run that is retried or released, the members after it.

    A stream returns its whole batch or nothing, and an at_most_once job can never come back.
    """
    returning = {
        lease
        for lease, one in outcomes.items()
        if one.action in RETURNING and one.has_dependents is not False
    }
    rows = yield from LIVE.load(dialect, {LIVE.key_of(id_) for id_, _ in returning})
    firsts: dict[tuple[str, str], Row] = {}
    for row in sorted(rows, key=LIVE.key):
        is_held = (row.id, row.lease_token) in returning and row.holder in (RECEIVER, WORKER, TRIAL)
        if is_held and row.group_key is not None:
            firsts.setdefault((row.queue, row.group_key), row)
    later = {}
    for queue, group, run_end in (
        yield from GROUPS.select(
            dialect, firsts, "m.queue, m.group_key, m.run_end_id", where="m.run_end_id IS NOT NULL"
        )
    ):
        first, bind = firsts[queue, group], Binder()
        token = first.lease_token or 0
        ids = yield from bind.fetch(
            f"SELECT o.id {members_of(dialect, bind(queue), bind(group))} "
            f"AND o.id > {bind(first.id)} AND o.id <= {bind(run_end)} "
            f"AND o.lease_token = {bind(token)}"
        )
        later[first.id, token] = [(id_, token) for (id_,) in ids]
    return later


def lease_behind(tx: Tx, request: Claim, heads: Sequence[Row], limit: int) -> Op[list[Row]]:
    """For SQS: lease up to `limit` followers of heads that are leased, and note no run."""
    dialect = tx.dialect
    grouped = [(head.id,) for head in heads if head.group_key is not None]
    if not (grouped and limit):
        return []
    settings = (yield from queues.settings_of(dialect, [request.queue]))[request.queue]
    # Only a claim counts against limits.
    if is_limited(settings) or any(head.tenant is not None for head in heads):
        return []
    locked = yield from LIVE.load(dialect, grouped, lock="update", skip=True)
    followers, taken = Followers(dialect, request, settings, "all"), list[Row]()
    for head in sorted(locked, key=LIVE.key):
        if head.lease_token == request.token and head.is_running:
            _, *run = yield from followers.added_to([head], 1 + limit - len(taken))
            run = list(takewhile(lambda row: row.tenant is None and row.decode() is None, run))
            # The leases end with the head's, so that the run comes back together.
            yield from leases.take(dialect, LIVE, run, request, head.due_at)
            taken += run
    return taken
