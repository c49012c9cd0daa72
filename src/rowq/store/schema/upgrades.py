"""What each schema version does to the data of the one before, and what it drops.

By the time an upgrade runs, the migrator has given every table the columns and the primary key of
tables.py. An upgrade can be killed at any statement and run again, so each move must change
nothing the second time.

Things are named as `Ddl.catalogue` names them: a table, an index, or `table.column`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rowq.store.dialects.base import Dialect
from rowq.store.dialects.ddl import ddl_of
from rowq.store.schema.tables import INDEXES


class Move(NamedTuple):
    what: str  # For the progress report.
    statements: Callable[[Dialect], Sequence[str]]
    # What it reads that tables.py does not declare. A database that lacks any of it is skipped.
    needs: Sequence[str] = ()
    # A large table that the statements go through a page of ids at a time. Each of them then ends
    # in a WHERE clause, to which a test of that table's key can be added with AND.
    paged: str | None = None


class Upgrade(NamedTuple):
    renamed: Mapping[str, str]  # Columns, and their new names. This is done before all else.
    rekeyed: Sequence[str]  # Tables whose primary key has changed. The new one must hold already.
    moves: Sequence[Move]
    dropped: Sequence[str]  # In order: an index comes before its columns.


def _on(family: str, *statements: str) -> Callable[[Dialect], Sequence[str]]:
    return lambda dialect: statements if dialect.family == family else ()


def _lift_extensions(dialect: Dialect) -> list[str]:
    """`{…,"extensions":{…}}` becomes `{…,…}`. This edits the text, since a server's JSON functions
    would reorder a queue's outcomes. An outcome may have that name too, and is left alone."""
    find, opening = "strpos" if dialect.family == "postgresql" else "instr", '"extensions":{'
    at, outcomes = f"{find}(settings, '{opening}')", f"""{find}(settings, '"outcomes":{{')"""
    length = "char_length" if dialect.family == "mysql" else "length"
    head = f"substr(settings, 1, {at} - 1)"
    tail = f"substr(settings, {at} + {len(opening)}, {length}(settings) - {at} - {len(opening)})"
    joined = f"concat({head}, {tail})" if dialect.family == "mysql" else f"{head} || {tail}"
    where = f"{at} > 0 AND {outcomes} NOT BETWEEN 1 AND {at}"
    return [f"UPDATE rowq_queues SET settings = {joined} WHERE {where}"]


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


def _mark_dead_letters(dialect: Dialect) -> list[str]:
    """Version 1 told a dead letter only by its trail. One that has also been moved is taken for a
    dead letter if it came from a queue whose dead letters go where it is."""
    find = "strpos" if dialect.family == "postgresql" else "instr"
    death = f"""{find}(trail, '"event":"dead-lettered"')"""
    was_moved = f"""{find}(substr(trail, {death} + 1), '"event":"moved"') > 0"""
    parts = ("""'"dead_letter":"'""", "rowq_messages.queue", """'"'""")
    setting = f"concat({', '.join(parts)})" if dialect.family == "mysql" else " || ".join(parts)
    is_configured = (
        "EXISTS (SELECT 1 FROM rowq_queues q WHERE q.name = rowq_messages.moved_from "
        f"AND {find}(q.settings, {setting}) > 0)"
    )
    return [
        "UPDATE rowq_messages SET died_in = moved_from, waits_for = NULL "
        f"WHERE died_in IS NULL AND {death} > 0 AND (NOT {was_moved} OR {is_configured})"
    ]


def _mend_steps(dialect: Dialect) -> list[str]:
    return [
        "UPDATE rowq_steps SET signal_name = name WHERE kind = 'wait_for' AND signal_name IS NULL",
        "UPDATE rowq_children SET state = 'open', was_told = 1 WHERE state = 'cancelling'",
    ]


def _restore_parents(dialect: Dialect) -> list[str]:
    """The first release dropped `parent_id` when it ended or requeued a child."""
    change = "SET parent_id = c.workflow_id"
    join = (
        f", rowq_children c {change}"
        if dialect.family == "mysql"
        else f" {change} FROM rowq_children c"
    )
    return [
        f"UPDATE {table} AS m{join} WHERE m.id = c.child_id AND m.parent_id IS NULL"
        for table in ("rowq_messages", "rowq_history")
    ]


def _note_tenants_of_children(dialect: Dialect) -> list[str]:
    return [
        f"UPDATE rowq_children SET tenant = (SELECT MAX(o.tenant) FROM {table} o "
        "WHERE o.id = rowq_children.child_id) WHERE tenant IS NULL"
        for table in ("rowq_messages", "rowq_history")
    ]


def _give_keys_to_tenants(dialect: Dialect) -> list[str]:
    """A key goes to its newest message's tenant. If that message waits behind another tenant's,
    each gets a key of its own, and the wait is over."""
    owner = "o.id = COALESCE(rowq_keys.message_id, rowq_keys.kept_for)"
    live, ended = (
        f"(SELECT MAX(o.tenant) FROM {table} o WHERE {owner})"
        for table in ("rowq_messages", "rowq_history")
    )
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


def _wakeups_as_notes(dialect: Dialect) -> list[str]:
    queue = "COALESCE((SELECT o.queue FROM rowq_messages o WHERE o.id = w.workflow_id), '')"
    return [
        "INSERT INTO rowq_notes (queue, noted_at, token, workflow_id, cancels) "
        f"SELECT {queue}, 0, w.workflow_id, w.workflow_id, MAX(w.cancels) FROM rowq_wakeups w "
        "WHERE w.workflow_id NOT IN (SELECT n.token FROM rowq_notes n) GROUP BY w.workflow_id"
    ]


def _move_queues_limits(dialect: Dialect) -> list[str]:
    return [
        "INSERT INTO rowq_limits (queue, tenant, name, used) "
        "SELECT o.name, '', '', o.limit_usage FROM rowq_queues o WHERE o.limit_usage IS NOT NULL "
        "AND NOT EXISTS (SELECT 1 FROM rowq_limits n WHERE n.queue = o.name AND n.tenant = '')"
    ]


def _move_tenants_limits(dialect: Dialect) -> list[str]:
    """Shelved messages need no move: they have kept their due times, so claims will park them."""
    return [
        "INSERT INTO rowq_limits (queue, tenant, name, settings, paused_until, used) "
        "SELECT o.queue, o.tenant, '', o.settings, o.paused_until, o.limit_usage "
        "FROM rowq_tenants o WHERE o.tenant <> '' AND NOT EXISTS "
        "(SELECT 1 FROM rowq_limits n WHERE n.queue = o.queue AND n.tenant = o.tenant)"
    ]


def _widen_columns(dialect: Dialect) -> list[str]:
    """32 bits hold neither every id nor a job of 36 minutes. On SQLite every integer has 64."""
    how = {"postgresql": "ALTER {} TYPE bigint", "mysql": "MODIFY {} BIGINT"}.get(dialect.family)
    columns = {"rowq_groups": "run_end_id", "rowq_history": "run_micros"}
    return [f"ALTER TABLE {table} {how.format(one)}" for table, one in columns.items() if how]


def _rebuild_indexes(dialect: Dialect) -> list[str]:
    """On PostgreSQL they have gained a condition."""
    ddl, statements = ddl_of(dialect), []
    for name in ("rowq_messages_due", "rowq_history_finished"):
        table, columns, where = INDEXES[name]
        statements += [ddl.drop_index(table, name), ddl.create_index(table, name, columns, where)]
    return statements if dialect.family == "postgresql" else []


def _mend_schedules(dialect: Dialect) -> list[str]:
    """The first release ran a schedule without writing either of these columns."""
    return [
        "UPDATE rowq_schedules SET removed_at = NULL WHERE removed_at < seen_at",
        "UPDATE rowq_schedules SET worker_queues = '[]' WHERE worker_queues IS NULL",
        # The next worker that declares it works out its real next tick.
        "UPDATE rowq_schedules SET next_at = counted_until WHERE removed_at IS NULL",
    ]


# Version 1 was released twice. The second release had tables and columns that the first lacked.
_TO_2 = Upgrade(
    # An older sender would take one tenant's key for another's. It reads this column at each keyed
    # send, so from the rename on that fails, whatever MySQL's sql_mode lets pass.
    renamed={"rowq_keys.ended_id": "kept_for"},
    rekeyed=["rowq_keys"],
    moves=[
        Move("rewriting the queues' settings", _lift_extensions),
        Move("updating live messages", _mend_messages, paged="rowq_messages"),
        Move("marking dead letters", _mark_dead_letters, paged="rowq_messages"),
        Move("updating history", _mend_history, paged="rowq_history"),
        Move("updating the steps of workflows", _mend_steps),
        Move("linking children to their workflows", _restore_parents),
        Move("noting the tenants of children", _note_tenants_of_children),
        Move("giving keys to their tenants", _give_keys_to_tenants),
        Move("turning wake-ups into notes", _wakeups_as_notes, needs=["rowq_wakeups"]),
        Move("widening columns", _widen_columns),
        Move("rebuilding indexes", _rebuild_indexes),
        Move("updating schedules", _mend_schedules),
        Move("moving the queues' limits", _move_queues_limits, needs=["rowq_queues.limit_usage"]),
        Move("moving the tenants' limits", _move_tenants_limits, needs=["rowq_tenants"]),
        Move(
            "letting InnoDB merge pages as usual",
            _on("mysql", "ALTER TABLE rowq_messages COMMENT = ''"),
            needs=["rowq_messages: MERGE_THRESHOLD=10"],
        ),
    ],
    dropped=[
        *("rowq_streams.warning", "rowq_workers.revision", "rowq_revisions", "rowq_wakeups"),
        *("rowq_tenants", "rowq_shelves", "rowq_turns", "rowq_wake_notes", "rowq_messages_tenant"),
        *("rowq_messages.shelved", "rowq_messages.awaited", "rowq_queues.limit_usage"),
    ],
)

UPGRADES = {2: _TO_2}
VERSION = max(UPGRADES)
