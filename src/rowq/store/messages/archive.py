"""Moves acked messages straight to history.

The general way (ending.py) loads each row, applies a transition and writes it back. Most acks need
none of that, and skipping it multiplies a worker's speed. An ack that does not qualify is left
untouched here, and settle.py then takes the general way with it.

It takes the messages that nothing waits for. On PostgreSQL, `_archive_and_free` also frees keys
and groups in its one statement, where the general way takes a dozen.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from rowq.model.outcome import RETURNING, LeaseId, Outcome
from rowq.model.payload import read_json, write_json
from rowq.model.row import BEHIND_GROUP, DEPENDENT_COLUMNS
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.dialects.postgresql import int_array
from rowq.store.faults import LEASE_LOST
from rowq.store.gates import limits
from rowq.store.layouts.base import HAS_NO_DEPENDENTS, oldest_in_group
from rowq.store.layouts.own import KEEPS_HISTORY, LIVE, history_insert
from rowq.store.statement import Binder, Op, Statement, Tx
from rowq.store.table import Records, split_by_size

Freed = dict[int, str]  # The messages that became their groups' heads, and the queue of each.
_Archived = tuple[Sequence[Outcome], set[tuple[str, str | None]]]  # With their queues and tenants.


def archive(
    tx: Tx, outcomes: Sequence[Outcome], freed: Freed | None, *, skip: bool
) -> Op[Sequence[Outcome]]:
    """Store the acks that qualify, and return the other outcomes."""
    dialect, acked = tx.dialect, set[LeaseId]()
    acks = [one for one in outcomes if one.action == "ack" and not one.has_dependents]
    if not skip and dialect.has_gap_locks:
        # There it would lock a message before its key, which could deadlock.
        acks = [one for one in acks if one.has_dependents is False or not one.may_have_key]
    if acks:
        archiving = _in_one_statement if dialect.has_writable_ctes else _in_steps
        stored, tenants = yield from archiving(dialect, acks, skip)
        yield from limits.note_freed(tx, tenants)
        if len(stored) == len(outcomes):
            return ()
        acked = {(one.id, one.token) for one in stored}
    if skip and not tx.borrowed and dialect.has_writable_ctes:
        acked |= yield from _archive_and_free(tx, outcomes, acked, freed)
    return [one for one in outcomes if (one.id, one.token) not in acked]


def _in_steps(dialect: Dialect, acks: Sequence[Outcome], skip: bool) -> Op[_Archived]:
    """Lock, copy and delete. It takes all of the acks or none, and so need not read their ids."""
    table, bind = LIVE.table, Binder()
    held = table.joined(dialect, bind, list({one.id: one.token for one in acks}.items()), t="int")
    # The setting is read here, since inside the INSERT MySQL would lock its row.
    found = yield from bind.fetch(
        f"SELECT m.queue, m.tenant, COUNT(*), {KEEPS_HISTORY} FROM {held} "
        f"WHERE m.lease_token = g.t AND {HAS_NO_DEPENDENTS} GROUP BY m.queue, m.tenant "
        + dialect.lock("update", skip=skip)
    )
    if sum([count for _, _, count, _ in found]) < len(acks):
        return (), set()
    kept, parts = {queue for queue, _, _, keeps in found if keeps}, list[Records]()
    given: dict[str, ValueType] = {"ran": "int"}
    if kept and any([one.result for one in acks]):  # noqa: C419 - quicker than a generator
        parts += split_by_size([(one.id, one.run_micros, one.result) for one in acks])
        given["result"] = "text"
    elif kept:
        parts.append([(one.id, one.run_micros) for one in acks])
    for part in parts:
        bind, result = Binder(), "g.result" if "result" in given else "NULL"
        source = table.joined(dialect, bind, part, **given)
        source += f" WHERE m.queue IN ({', '.join(map(bind, kept))})"
        yield bind.statement(history_insert(dialect, source, "'done'", result, "g.ran"))
    yield from table.delete(dialect, [(one.id,) for one in acks])
    return acks, {(queue, tenant) for queue, tenant, _, _ in found}


def _in_one_statement(dialect: Dialect, acks: Sequence[Outcome], skip: bool) -> Op[_Archived]:
    gone, tenants = list[int](), set[tuple[str, str | None]]()
    lock = dialect.lock("update", skip=skip) if skip or len(acks) > 1 else None
    for given, bind in _given_acks(acks):
        listing = "SELECT queue, tenant, json_agg(id)::text FROM gone GROUP BY queue, tenant"
        for queue, tenant, ids in (
            yield from bind.fetch(f"{_moving_held(dialect, given, lock)} {listing}")
        ):
            gone += read_json(ids)
            tenants.add((queue, tenant))
    if len(gone) == len(acks):
        return acks, tenants
    by_id = {one.id: one for one in acks}
    return [by_id[id_] for id_ in gone], tenants


def ack_or_abort(dialect: Dialect, one: Outcome) -> Statement:
    """A statement that fails unless it acks, so that a COMMIT can be sent right behind it.

    It needs writable CTEs, a message with no tenant, and a queue that is known to keep history:
    looking that up would cost a fifth of the transaction.
    """
    values = (one.id, one.token, one.result, one.run_micros)
    return Statement(_acking_or_failing(dialect), values, True, True)


class _GivenAcks(NamedTuple):
    """SQL about the message `m`, for one statement's acks on PostgreSQL."""

    is_held: str  # It is among them, and has the ack's token.
    result: str
    ran: str


def _given_acks(acks: Sequence[Outcome]) -> Iterator[tuple[_GivenAcks, Binder]]:
    """The acks as arrays in the order of their ids, for each statement that they need.

    One index scan then finds all the messages, and `width_bucket` finds each one's place in the
    arrays by bisection. That costs half of what a join does. Of two acks with one id only the last
    is given, so the other takes the general way.
    """
    if len(acks) == 1:  # Setting up the arrays would cost more than it saves.
        bind, [one] = Binder(has_one_plan=True), acks
        is_held = f"m.id = {bind(one.id)}::bigint AND m.lease_token = {bind(one.token)}::bigint"
        yield (
            _GivenAcks(is_held, f"{bind(one.result)}::text", f"{bind(one.run_micros)}::bigint"),
            bind,
        )
        return
    ordered = sorted({one.id: one for one in acks}.values(), key=attrgetter("id"))
    parts: Iterable[Sequence[Outcome]] = [ordered]
    if has_results := any([one.result for one in acks]):  # noqa: C419 - quicker than a generator
        sized = split_by_size([(one, one.result) for one in ordered])
        parts = ([one for one, _ in part] for part in sized)
    for part in parts:
        bind = Binder(has_one_plan=True)
        ids = int_array(bind, [one.id for one in part])
        tokens = int_array(bind, [one.token for one in part])
        times = int_array(bind, [one.run_micros for one in part])
        place, result = f"width_bucket(m.id, {ids})", "NULL::text"
        if has_results:
            results = bind(write_json([one.result for one in part]))
            result = f"((SELECT {results}::text::jsonb) ->> ({place} - 1))"
        is_held = f"m.id = ANY ({ids}) AND m.lease_token = ({tokens})[{place}]"
        yield _GivenAcks(is_held, result, f"({times})[{place}]"), bind


def _keeping_gone(dialect: Dialect) -> str:
    """Copies to history the rows of `gone`, which has a `result` and a `ran` besides. They come in
    the order of their places on disk, and history must list a group's run in the order sent."""
    kept = f"gone m WHERE {KEEPS_HISTORY} ORDER BY m.id"
    return history_insert(dialect, kept, "'done'", "m.result", "m.ran")


def _moving_held(dialect: Dialect, given: _GivenAcks, lock: str | None) -> str:
    """A WITH clause that moves the given messages to history, and lists them as `gone`."""
    is_held = f"{given.is_held} AND {HAS_NO_DEPENDENTS}"
    if lock:
        # A row that was renewed while this ran has a new ctid, and so takes the general way.
        is_held = f"m.ctid = ANY (ARRAY(SELECT m.ctid FROM rowq_messages m WHERE {is_held} {lock}))"
    return (
        f"WITH gone AS (DELETE FROM rowq_messages m WHERE {is_held} RETURNING m.*, "
        f"{given.result} AS result, {given.ran} AS ran), kept AS ({_keeping_gone(dialect)})"
    )


@cache
def _acking_or_failing(dialect: Dialect) -> str:
    id_, token, result, ran = map(Binder(), range(4))
    # Plain SQL cannot raise an error, except by a cast that fails.
    gone_or_error = (
        "(SELECT) one LEFT JOIN gone m ON TRUE "
        f"WHERE COALESCE(m.id::text, '{LEASE_LOST}')::bigint IS NOT NULL"
    )
    return (
        f"WITH gone AS (DELETE FROM rowq_messages m WHERE m.id = {id_}::bigint "
        f"AND m.lease_token = {token}::bigint AND {HAS_NO_DEPENDENTS} "
        "RETURNING m.*) "
        + history_insert(dialect, gone_or_error, "'done'", f"{result}::text", f"{ran}::bigint")
    )


_KEY = {"queue": "h.queue", "tenant": "COALESCE(h.tenant, '')"}
_KEY |= {"kind": "COALESCE(h.kind, '')", "dedupe_key": "h.dedupe_key"}
_GROUP = {"queue": "h.queue", "group_key": "h.group_key"}


def _archive_and_free(
    tx: Tx, outcomes: Sequence[Outcome], settled: set[LeaseId], freed: Freed | None
) -> Op[set[LeaseId]]:
    """Ack those that are not yet `settled`, and return their leases. It leaves one whose message,
    key or group is locked, or for which a replacement waits.

    This is sound only in rowq's own transactions, where a statement sees all that has committed. A
    row may change between the statement's snapshot and its lock. So each decision is made from
    what the lock returned, and other rows are reached by primary key, which finds the newest.
    """
    rest = [o for o in outcomes if o.has_dependents is not False and (o.id, o.token) not in settled]
    acks = [one for one in rest if one.action == "ack"]
    # A member of a run that comes back takes the later ones with it, even those that are acked.
    if not acks or any(one.action in RETURNING for one in rest):
        return set()
    acked, tenants = set(), set()
    keys, groups = any(o.may_have_key for o in acks), any(o.may_have_group for o in acks)
    for given, bind in _given_acks(acks):
        statement = _freeing_statement(tx.dialect, given, keys, groups)
        for id_, token, queue, tenant, was_head, successor in (yield from bind.fetch(statement)):
            tenants.add((queue, tenant))
            acked.add((id_, token))
            if successor is not None and freed is not None:
                freed[successor] = queue
            elif was_head:
                tx.woken.add(queue)
    yield from limits.note_freed(tx, tenants)
    return acked


@cache
def _freeing_statement(dialect: Dialect, given: _GivenAcks, keys: bool, groups: bool) -> str:
    """Each step costs time even with no rows. Without `keys` or `groups` those steps are left out,
    and so is any message that would need them."""
    lock = dialect.lock("update", skip=True)
    handled = {"dedupe_key": keys, "group_key": groups}
    no_others = [f"m.{name} IS NULL" for name in DEPENDENT_COLUMNS if not handled.get(name)]
    locking_group = f"""
        SELECT m.head_id = h.id AS was_head, m.run_end_id, TRUE AS has_group
        FROM rowq_groups m WHERE h.group_key IS NOT NULL AND {_same(_GROUP)} {lock}"""
    no_group = "SELECT FALSE AS was_head, NULL::bigint AS run_end_id, FALSE AS has_group"
    locking_key = f"""
        h.dedupe_key IS NULL OR EXISTS (
            SELECT FROM rowq_keys m
            WHERE {_same(_KEY)} AND m.message_id = h.id AND m.previous_id IS NULL {lock}
        )"""
    steps = {
        "held": f"""
            SELECT h.version, h.result, h.ran, grouped.* FROM (
                SELECT m.ctid AS version, m.id, m.queue, m.tenant, m.kind, m.dedupe_key,
                    m.group_key, {given.result} AS result, {given.ran} AS ran
                FROM rowq_messages m WHERE {" AND ".join([given.is_held, *no_others])}
                OFFSET 0 {lock}
            ) h LEFT JOIN LATERAL ({locking_group if groups else no_group}) grouped ON TRUE
            WHERE (h.group_key IS NULL OR has_group) AND ({locking_key if keys else "TRUE"})
            OFFSET 0""",
        "gone": """
            DELETE FROM rowq_messages m USING held h WHERE m.ctid = h.version
            RETURNING m.*, h.result, h.ran, h.was_head, h.run_end_id""",
        "kept": _keeping_gone(dialect),
        **(_freeing_keys(dialect) if keys else {}),
        **(_passing_on_groups(dialect) if groups else {}),
    }
    clauses = ", ".join(f"{name} AS ({' '.join(sql.split())})" for name, sql in steps.items())
    last = "successor FROM heads" if groups else "NULL FROM gone"
    return f"WITH {clauses} SELECT id, lease_token, queue, tenant, was_head, {last}"


def _freeing_keys(dialect: Dialect) -> dict[str, str]:
    window = f"round((q.settings::jsonb ->> 'dedupe_window')::float8 * {SECOND})"
    return {
        "windows": f"""
            SELECT q.name, {window} AS span FROM rowq_queues q WHERE {window} > 0
            AND q.name = ANY (ARRAY(SELECT DISTINCT queue FROM gone WHERE dedupe_key IS NOT NULL))
            """,
        "freed_keys": f"""
            DELETE FROM rowq_keys m USING gone h WHERE h.dedupe_key IS NOT NULL
            AND h.queue NOT IN (SELECT name FROM windows) AND {dialect.on(_KEY)}""",
        "remembered_keys": f"""
            UPDATE rowq_keys m SET message_id = NULL, kept_for = h.id,
                keep_until = {dialect.after("h.span")}
            FROM (SELECT h.*, w.span FROM windows w JOIN gone h ON h.queue = w.name OFFSET 0) h
            WHERE {dialect.on(_KEY)}""",
    }


def _passing_on_groups(dialect: Dialect) -> dict[str, str]:
    lock = dialect.lock("update", skip=True)
    oldest = oldest_in_group(dialect, "h", "o.id NOT IN (SELECT id FROM gone)")
    return {
        # While a part of a run is left, or none is found, the next claim chooses the head.
        # The queue and the run are tested as expressions, so that no other index is chosen.
        "heads": f"""
            SELECT h.id, h.lease_token, h.queue, h.tenant, h.group_key, h.was_head, n.*
            FROM gone h LEFT JOIN LATERAL (
                SELECT m.id AS successor, m.holder FROM rowq_messages m
                WHERE h.was_head AND m.id = {oldest} AND (m.queue = h.queue) IS TRUE
                AND m.id - COALESCE(h.run_end_id, -1) > 0 {lock}
            ) n ON TRUE""",
        "unparked": f"""
            UPDATE rowq_messages m SET due_at = m.ready_at, holder = NULL
            FROM heads h
            WHERE h.holder = '{BEHIND_GROUP}' AND {dialect.probe("m.id", "h.successor")}""",
        "elected": f"""
            UPDATE rowq_groups m SET head_id = h.successor,
                run_end_id = CASE WHEN h.successor IS NULL THEN m.run_end_id END
            FROM heads h WHERE h.was_head AND {dialect.on(_GROUP)}""",
    }


def _same(key: dict[str, str]) -> str:
    return " AND ".join(f"m.{column} = {value}" for column, value in key.items())
