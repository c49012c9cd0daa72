"""The shortcut for acks of messages that have a key or a group: one statement, on PostgreSQL.

The general way (ending.py) takes a dozen statements, and leaves a group's next message for a claim
to find. Here a message moves to history, its key is freed or remembered, and its group's next
message becomes the head, all at once. That is sound only in rowq's own transactions, where a
statement sees all that has committed. An ack takes the general way if its message, key or group is
locked, or if a replacement waits for it.

A row may change between the statement's snapshot and its lock. So each decision is made from what
the lock returned, and keys, groups and next messages are then reached by primary key, which finds
the newest version.
"""

from collections.abc import Sequence
from functools import cache

from rowq.model.outcome import RETURNING, LeaseId, Outcome
from rowq.model.row import BEHIND_GROUP, DEPENDENT_COLUMNS
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.gates import limits
from rowq.store.layouts.dependents import oldest_in_group
from rowq.store.messages.acks.archive import GivenAcks, given_acks, keeping_gone
from rowq.store.statement import Op, Tx

Freed = dict[int, str]  # The messages that became their groups' heads, and the queue of each.

_KEY = {"queue": "h.queue", "tenant": "COALESCE(h.tenant, '')"}
_KEY |= {"kind": "COALESCE(h.kind, '')", "dedupe_key": "h.dedupe_key"}
_GROUP = {"queue": "h.queue", "group_key": "h.group_key"}


def ack_and_free(
    tx: Tx, outcomes: Sequence[Outcome], settled: set[LeaseId], freed: Freed | None
) -> Op[set[LeaseId]]:
    """Ack those that are not yet `settled`, if it can. Returns the leases that it acked."""
    rest = [o for o in outcomes if o.has_dependents is not False and (o.id, o.token) not in settled]
    acks = [one for one in rest if one.action == "ack"]
    # A member of a run that comes back takes the later ones with it, even those that are acked.
    if not acks or any(one.action in RETURNING for one in rest):
        return set()
    acked, tenants = set(), set()
    keys, groups = any(o.may_have_key for o in acks), any(o.may_have_group for o in acks)
    for given, bind in given_acks(acks):
        statement = _statement(tx.dialect, given, keys, groups)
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
def _statement(dialect: Dialect, given: GivenAcks, keys: bool, groups: bool) -> str:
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
        "kept": keeping_gone(dialect),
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
