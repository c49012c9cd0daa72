"""Small batches of housekeeping, safe for any number of processes to run at once.

Each step returns whether it may have left work undone.
"""

from rowq.model import transitions
from rowq.model.settings import TEMPORARY_PREFIX, is_temporary_name
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.gates.groups import GROUPS
from rowq.store.gates.keys import KEYS, unpark
from rowq.store.layouts.own import EXPORTED, HISTORY, LIVE
from rowq.store.messages import ending
from rowq.store.schema.tables import table_named
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table
from rowq.store.workflows import endings

BATCH = 500
# Several times what a worker finishes in one commit, so that pruning keeps up when they take turns.
_PRUNED_AT_ONCE = 4_000
# A table's rows are deleted so many seconds after the time in one of their columns.
_STALE_AFTER = (
    ("rowq_keys", "keep_until", 0),
    ("rowq_inboxes", "keep_until", 0),
    ("rowq_logouts", "keep_until", 0),
    ("rowq_waiters", "waiting_until", 3_600),
    ("rowq_workers", "seen_at", 86_400),  # Until then it is listed as lost.
)


def expire(tx: Tx) -> Op[bool]:
    """Whoever holds a message past its ttl may still finish it."""
    dialect = tx.dialect
    where = (
        f"m.expires_at <= {dialect.now} AND (m.holder IS NULL OR m.due_at <= {dialect.now} "
        "OR m.holder IN ('hold', 'group', 'key', 'step', 'lane'))"
    )
    ids = yield from _find_and_lock(tx, LIVE.table, where, "m.expires_at")
    rows = yield from LIVE.load(dialect, ids)
    settings = yield from queues.settings_of(dialect, {row.queue for row in rows})
    for row in rows:
        transitions.catch_up(row, settings[row.queue])
    busy, _ = yield from ending.write(tx, LIVE, rows, settings, skip=True)
    return len(rows) == BATCH and not busy


def prune_history(tx: Tx, queue: str) -> Op[bool]:
    """Dead messages stay until someone deals with them."""
    dialect = tx.dialect
    retention = (yield from queues.settings_of(dialect, [queue]))[queue].retention
    spans = [] if retention is None else [(state, 0, retention) for state in ("done", "cancelled")]
    spans += [(state, 1, 0.0) for state in ("done", "cancelled", "dead")]
    for state, withdrawn, age in spans:
        bind = Binder()
        where = (
            f"m.queue = {bind(queue)} AND m.state = '{state}' AND m.withdrawn = {withdrawn} "
            f"AND m.finished_at <= {dialect.after(bind(-round(age * SECOND)))} AND {EXPORTED}"
        )
        oldest = f"ORDER BY m.finished_at LIMIT {_PRUNED_AT_ONCE}"
        keys = yield from HISTORY.table.lock_matching(dialect, bind, where, oldest)
        yield from endings.prune(tx, keys)
        yield from HISTORY.table.delete(dialect, keys)
        if len(keys) == _PRUNED_AT_ONCE:
            return True
    return False


def forget_stale(tx: Tx) -> Op[bool]:
    more = False
    for name, column, seconds in _STALE_AFTER:
        where = f"m.{column} <= {tx.dialect.from_now(-seconds)}"
        more |= yield from _delete(tx, table_named(name), where, f"m.{column}")
    return more


def abandoned_queues(tx: Tx) -> Op[list[str]]:
    """Temporary queues that lay idle, and those that a late reply brought back."""
    found = yield from Binder().fetch(
        f"SELECT name FROM rowq_queues WHERE idle_until < {tx.dialect.now}"
    )
    with_messages = yield from queues.names_in("rowq_messages", TEMPORARY_PREFIX)
    temporary = {(name,) for name in with_messages if is_temporary_name(name)}
    revived = temporary - (yield from queues.QUEUES.existing(tx.dialect, temporary))
    return sorted(name for (name,) in [*found, *revived])


def repair(tx: Tx) -> Op[bool]:
    """Free what waits for a message that has gone: plain SQL deleted it, or a caller took it
    away whose snapshot was too old to show that it headed its group."""
    dialect = tx.dialect

    def is_gone(column: str, place: str = "TRUE") -> str:
        return (
            f"m.{column} IS NOT NULL "
            f"AND NOT EXISTS (SELECT 1 FROM rowq_messages o WHERE o.id = m.{column} AND {place})"
        )

    headless = is_gone("head_id", "o.queue = m.queue")
    groups = yield from _find_and_lock(tx, GROUPS, headless, "m.head_id")
    yield from GROUPS.update(dialect, groups, {"head_id": "NULL"})
    unmet = yield from Binder().fetch(
        "SELECT DISTINCT m.queue, m.group_key FROM rowq_messages m "
        "WHERE m.group_key IS NOT NULL AND m.holder = 'group' AND NOT EXISTS (SELECT 1 "
        f"FROM rowq_groups o WHERE o.queue = m.queue AND o.group_key = m.group_key) LIMIT {BATCH}"
    )
    yield from GROUPS.ensure_if_free(tx, unmet)
    keys = yield from _find_and_lock(tx, KEYS, is_gone("previous_id"), "m.previous_id")
    waiting = yield from KEYS.select(dialect, keys, "m.message_id")
    yield from unpark(dialect, waiting, "key")
    yield from KEYS.update(dialect, keys, {"previous_id": "NULL"})
    unowned = f"m.previous_id IS NULL AND {is_gone('message_id')}"
    more = yield from _delete(tx, KEYS, unowned, "m.message_id")
    return more or BATCH in (len(groups), len(unmet), len(keys))


def _delete(tx: Tx, table: Table, where: str, order: str) -> Op[bool]:
    keys = yield from _find_and_lock(tx, table, where, order)
    yield from table.delete(tx.dialect, keys)
    return len(keys) == BATCH


def _find_and_lock(tx: Tx, table: Table, where: str, order: str) -> Op[list[PrimaryKey]]:
    return table.lock_matching(tx.dialect, Binder(), where, f"ORDER BY {order} LIMIT {BATCH}")
