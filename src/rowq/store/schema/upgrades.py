"""What each schema version does to the data of the one before, and what it drops.

By the time an upgrade runs, the migrator has given every table the columns and the primary key of
tables.py. An upgrade can be killed at any statement and run again, so each move must change
nothing the second time.

Things are named as `Ddl.catalogue` names them: a table, an index, or `table.column`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from rowq.store.dialects.base import Dialect
from rowq.store.dialects.ddl import ddl_of
from rowq.store.schema.tables import INDEXES

_MESSAGE_TABLES = ("rowq_messages", "rowq_history")


class Change(NamedTuple):
    what: str  # For the progress report.
    statements: Sequence[str]
    # A large table that the statements go through a page of ids at a time. Each of them then ends
    # in a WHERE clause, to which a test of that table's key can be added with AND.
    paged: str | None = None


class Upgrade(NamedTuple):
    renamed: Mapping[str, str]  # Columns, and their new names. This is done before all else.
    rekeyed: Sequence[str]  # Tables whose primary key has changed. The new one must hold already.
    moves: Callable[[Dialect, Set[str]], Iterator[Change]]  # Given all that the database has.
    dropped: Sequence[str]  # In order: an index comes before its columns.


def _moves_to_2(dialect: Dialect, present: Set[str]) -> Iterator[Change]:
    """Version 1 was released twice. The second had tables and columns that the first lacked."""
    yield Change("rewriting the queues' settings", [_lift_extensions(dialect)])
    yield Change("updating live messages", _mend_messages(dialect), paged="rowq_messages")
    yield Change("marking dead letters", [_mark_dead_letters(dialect)], paged="rowq_messages")
    yield Change("updating history", _mend_history(dialect), paged="rowq_history")
    yield Change("updating workflows", _mend_workflows(dialect))
    yield Change("giving keys to their tenants", _give_keys_to_tenants())
    yield Change("updating schedules", _MEND_SCHEDULES)
    if "rowq_wakeups" in present:
        yield Change("turning wake-ups into notes", [_WAKEUPS_AS_NOTES])
    if "rowq_queues.limit_usage" in present:
        yield Change("moving the queues' limits", [_MOVE_QUEUES_LIMITS])
    if "rowq_tenants" in present:
        yield Change("moving the tenants' limits", [_MOVE_TENANTS_LIMITS])
    if dialect.family != "sqlite":  # 32 bits hold neither every id nor a job of 36 minutes.
        how = "MODIFY {} BIGINT" if dialect.family == "mysql" else "ALTER {} TYPE bigint"
        for table, column in (("rowq_groups", "run_end_id"), ("rowq_history", "run_micros")):
            yield Change(f"widening {column}", [f"ALTER TABLE {table} {how.format(column)}"])
    changed = {
        "postgresql": ("rowq_messages_due", "rowq_history_finished"),  # They have a condition.
        "mysql": ("rowq_messages_due", "rowq_messages_group", "rowq_messages_expiry"),  # A setting.
    }
    for name in changed.get(dialect.family, ()):
        table, columns, where = INDEXES[name]
        yield Change(
            f"rebuilding {name}", ddl_of(dialect).rebuild_index(table, name, columns, where)
        )
    if "rowq_messages: MERGE_THRESHOLD=10" in present:
        yield Change(
            "letting InnoDB merge pages of rows", ["ALTER TABLE rowq_messages COMMENT = ''"]
        )


def _joined(dialect: Dialect, *texts: str) -> str:
    return f"concat({', '.join(texts)})" if dialect.family == "mysql" else " || ".join(texts)


def _lift_extensions(dialect: Dialect) -> str:
    """`{…,"extensions":{…}}` becomes `{…,…}`. This edits the text, since a server's JSON functions
    would reorder a queue's outcomes. An outcome may have that name too, and is left alone."""
    opening = '"extensions":{'
    at, outcomes = (dialect.position("settings", f"'{one}'") for one in (opening, '"outcomes":{'))
    length = "char_length" if dialect.family == "mysql" else "length"
    head = f"substr(settings, 1, {at} - 1)"
    tail = f"substr(settings, {at} + {len(opening)}, {length}(settings) - {at} - {len(opening)})"
    where = f"{at} > 0 AND {outcomes} NOT BETWEEN 1 AND {at}"
    return f"UPDATE rowq_queues SET settings = {_joined(dialect, head, tail)} WHERE {where}"


def _year_9000(dialect: Dialect) -> str:
    """Version 1's due time for a workflow that waits with no timeout."""
    return dialect.moment("221845392000000000")


def _restoring_workflow_state(table: str) -> str:
    """The first release dropped it when it ended or requeued a workflow."""
    has_steps = f"EXISTS (SELECT 1 FROM rowq_steps s WHERE s.workflow_id = {table}.id)"
    return (
        f"UPDATE {table} SET workflow_state = 'stopped' "
        f"WHERE workflow_state IS NULL AND {has_steps}"
    )


def _mend_messages(dialect: Dialect) -> list[str]:
    return [
        # One that is held or assigned keeps its holder.
        "UPDATE rowq_messages SET due_at = NULL, ready_at = NULL, "
        "holder = COALESCE(NULLIF(holder, 'group'), 'step') "
        f"WHERE waits_for IS NOT NULL AND COALESCE(due_at, ready_at) = {_year_9000(dialect)}",
        "UPDATE rowq_messages SET holder = 'trial', "
        "holder_name = REPLACE(holder_name, ' (shared trial)', '') "
        "WHERE holder = 'worker' AND holder_name <> REPLACE(holder_name, ' (shared trial)', '')",
        _restoring_workflow_state("rowq_messages"),
    ]


def _mend_history(dialect: Dialect) -> list[str]:
    return [
        _restoring_workflow_state("rowq_history"),
        # Version 1 reopened the last step at every requeue.
        "UPDATE rowq_history SET workflow_state = 'stopped' "
        "WHERE workflow_state = 'started' AND state <> 'done'",
        "UPDATE rowq_history SET ready_at = NULL "
        f"WHERE workflow_state IS NOT NULL AND ready_at = {_year_9000(dialect)}",
    ]


def _mark_dead_letters(dialect: Dialect) -> str:
    """Version 1 told a dead letter only by its trail. One that has also been moved is taken for a
    dead letter if it came from a queue whose dead letters go where it is."""
    death = dialect.position("trail", """'"event":"dead-lettered"'""")
    was_moved = dialect.contains(f"substr(trail, {death} + 1)", """'"event":"moved"'""")
    setting = _joined(dialect, """'"dead_letter":"'""", "rowq_messages.queue", """'"'""")
    return (
        "UPDATE rowq_messages SET died_in = moved_from, waits_for = NULL WHERE died_in IS NULL "
        f"AND {death} > 0 AND (NOT {was_moved} OR EXISTS (SELECT 1 FROM rowq_queues q "
        f"WHERE q.name = rowq_messages.moved_from AND {dialect.contains('q.settings', setting)}))"
    )


def _mend_workflows(dialect: Dialect) -> list[str]:
    statements = [
        "UPDATE rowq_steps SET signal_name = name WHERE kind = 'wait_for' AND signal_name IS NULL",
        "UPDATE rowq_children SET state = 'open', was_told = 1 WHERE state = 'cancelling'",
    ]
    # The first release dropped `parent_id` when it ended or requeued a child.
    how = ", rowq_children c {}" if dialect.family == "mysql" else " {} FROM rowq_children c"
    for table in _MESSAGE_TABLES:
        statements += [
            f"UPDATE {table} AS m{how.format('SET parent_id = c.workflow_id')} "
            "WHERE m.id = c.child_id AND m.parent_id IS NULL",
            f"UPDATE rowq_children SET tenant = (SELECT MAX(o.tenant) FROM {table} o "
            "WHERE o.id = rowq_children.child_id) WHERE tenant IS NULL",
        ]
    return statements


def _give_keys_to_tenants() -> list[str]:
    """A key goes to its newest message's tenant. If that message waits behind another tenant's,
    each gets a key of its own, and the wait is over."""
    owner = "o.id = COALESCE(rowq_keys.message_id, rowq_keys.kept_for)"
    live, ended = (f"(SELECT MAX(o.tenant) FROM {one} o WHERE {owner})" for one in _MESSAGE_TABLES)
    shared = "o.id = rowq_keys.previous_id AND COALESCE(o.tenant, '') <> rowq_keys.tenant"
    pairs = f"FROM rowq_keys JOIN rowq_messages o ON {shared}"
    return [
        f"UPDATE rowq_keys SET tenant = COALESCE({live}, {ended}, '') WHERE tenant = ''",
        "INSERT INTO rowq_keys (queue, tenant, kind, dedupe_key, message_id) "
        "SELECT o.queue, COALESCE(o.tenant, ''), COALESCE(o.kind, ''), o.dedupe_key, o.id "
        f"{pairs} WHERE NOT EXISTS (SELECT 1 FROM rowq_keys k WHERE k.queue = o.queue "
        "AND k.tenant = COALESCE(o.tenant, '') AND k.kind = COALESCE(o.kind, '') "
        "AND k.dedupe_key = o.dedupe_key)",
        # DISTINCT makes MySQL read the ids first, which it must for a table that it updates.
        "UPDATE rowq_messages SET due_at = ready_at, holder = NULL WHERE holder = 'key' "
        f"AND id IN (SELECT message_id FROM (SELECT DISTINCT rowq_keys.message_id {pairs}) freed)",
        "UPDATE rowq_keys SET previous_id = NULL WHERE previous_id IS NOT NULL "
        f"AND EXISTS (SELECT 1 FROM rowq_messages o WHERE {shared})",
    ]


_MEND_SCHEDULES = (
    # The first release ran a schedule without writing either of these columns.
    "UPDATE rowq_schedules SET removed_at = NULL WHERE removed_at < seen_at",
    "UPDATE rowq_schedules SET worker_queues = '[]' WHERE worker_queues IS NULL",
    # The next worker that declares it works out its real next tick.
    "UPDATE rowq_schedules SET next_at = counted_until WHERE removed_at IS NULL",
)
_WAKEUPS_AS_NOTES = (
    "INSERT INTO rowq_notes (queue, noted_at, token, workflow_id, cancels) "
    "SELECT COALESCE((SELECT o.queue FROM rowq_messages o WHERE o.id = w.workflow_id), ''), 0, "
    "w.workflow_id, w.workflow_id, MAX(w.cancels) FROM rowq_wakeups w "
    "WHERE w.workflow_id NOT IN (SELECT n.token FROM rowq_notes n) GROUP BY w.workflow_id"
)
_MOVE_QUEUES_LIMITS = (
    "INSERT INTO rowq_limits (queue, tenant, name, used) "
    "SELECT o.name, '', '', o.limit_usage FROM rowq_queues o WHERE o.limit_usage IS NOT NULL "
    "AND NOT EXISTS (SELECT 1 FROM rowq_limits n WHERE n.queue = o.name AND n.tenant = '')"
)
# Shelved messages need no move: they have kept their due times, so claims will park them.
_MOVE_TENANTS_LIMITS = (
    "INSERT INTO rowq_limits (queue, tenant, name, settings, paused_until, used) "
    "SELECT o.queue, o.tenant, '', o.settings, o.paused_until, o.limit_usage "
    "FROM rowq_tenants o WHERE o.tenant <> '' AND NOT EXISTS "
    "(SELECT 1 FROM rowq_limits n WHERE n.queue = o.queue AND n.tenant = o.tenant)"
)

_TO_2 = Upgrade(
    # An older sender would take one tenant's key for another's. It reads this column at each keyed
    # send, so from the rename on that fails, whatever MySQL's sql_mode lets pass.
    renamed={"rowq_keys.ended_id": "kept_for"},
    rekeyed=["rowq_keys"],
    moves=_moves_to_2,
    dropped=[
        *("rowq_streams.warning", "rowq_workers.revision", "rowq_revisions", "rowq_wakeups"),
        *("rowq_tenants", "rowq_shelves", "rowq_turns", "rowq_wake_notes", "rowq_messages_tenant"),
        *("rowq_messages.shelved", "rowq_messages.awaited", "rowq_queues.limit_usage"),
    ],
)

UPGRADES = {2: _TO_2}
VERSION = max(UPGRADES)
