"""The current schema: every table, index and view of rowq's.

A new database gets exactly this, and an upgrade adds whatever of it is missing. The columns are
explained in docs/architecture.md. A column's first word is its kind (see dialects/ddl.py).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.dialects.ddl import ddl_of
from rowq.store.layouts.own import HISTORY, LIVE, WAITING_TENANT
from rowq.store.table import Table

VIEW = "rowq_all"
# The form in which a statement is given each kind of column. A time is its microseconds.
TRAVELS_AS: dict[str, ValueType] = {
    **dict.fromkeys(("serial", "bigint", "int", "time"), "int"),
    **dict.fromkeys(("word", "name", "key"), "name"),
    "text": "text",
}


class IndexSpec(NamedTuple):
    table: str
    columns: str
    where: str | None = None  # MySQL and MariaDB have no partial indexes, and cover every row.


class TableSpec(NamedTuple):
    key: str
    columns: Mapping[str, str]


def _table(key: str, /, **columns: str) -> TableSpec:
    return TableSpec(key, columns)


# What a message has while it is live, and keeps in history.
_MESSAGE = {
    "queue": "name NOT NULL",
    "kind": "name",
    "payload": "text NOT NULL",
    "encoding": "word NOT NULL DEFAULT 'json'",
    "headers": "text",
    "dedupe_key": "key",
    "group_key": "key",
    "priority": "int NOT NULL DEFAULT 0",
    "max_attempts": "int",
    "reply_to": "name",
    "moved_from": "name",
    "sent_at": "time NOT NULL DEFAULT NOW",
    "expires_at": "time",
    "ready_at": "time",
    "first_due_at": "time",
    "first_attempt_at": "time",
    "last_attempt_at": "time",
    "attempts": "int NOT NULL DEFAULT 0",
    "crashes": "int NOT NULL DEFAULT 0",
    "holder": "word",
    "holder_name": "name",
    "lease_token": "bigint",
    "progress": "text",
    "last_error": "text",
    "trail": "text",
    "tenant": "name",
    "parent_id": "bigint",
    "workflow_state": "word",
}

TABLES = {
    # A row without `applied_at` is an upgrade that has begun and not ended.
    "rowq_schema": _table("version", version="int NOT NULL", applied_at="time DEFAULT NOW"),
    "rowq_messages": _table(
        "id",
        id="serial",
        **_MESSAGE,
        due_at="time DEFAULT NOW",
        cancel_requested="int NOT NULL DEFAULT 0",
        waits_for="name",
        died_in="name",
        lane_at="bigint",
    ),
    "rowq_history": _table(
        "history_id",
        history_id="serial",
        id="bigint NOT NULL",
        **_MESSAGE,
        state="word NOT NULL",
        result="text",
        finished_at="time NOT NULL DEFAULT NOW",
        export_batch="bigint",
        withdrawn="int NOT NULL DEFAULT 0",
        run_micros="bigint",
    ),
    "rowq_keys": _table(
        "queue, tenant, kind, dedupe_key",
        queue="name NOT NULL",
        tenant="name NOT NULL DEFAULT ''",
        kind="name NOT NULL",
        dedupe_key="key NOT NULL",
        message_id="bigint",
        previous_id="bigint",
        kept_for="bigint",
        keep_until="time",
    ),
    "rowq_groups": _table(
        "queue, group_key",
        queue="name NOT NULL",
        group_key="key NOT NULL",
        head_id="bigint",
        run_end_id="bigint",
    ),
    "rowq_queues": _table(
        "name",
        name="name NOT NULL",
        settings="text",
        declared="text",
        keeps_history="int NOT NULL DEFAULT 1",
        created_at="time NOT NULL DEFAULT NOW",
        idle_until="time",
    ),
    "rowq_notes": _table(
        "queue, noted_at, token",
        queue="name NOT NULL",
        noted_at="bigint NOT NULL",
        token="bigint NOT NULL",
        workflow_id="bigint",
        cancels="int",
        tenant="name",
        priority="int",
    ),
    "rowq_waiters": _table("queue", queue="name NOT NULL", waiting_until="time NOT NULL"),
    "rowq_subscriptions": _table(
        "topic, queue", topic="name NOT NULL", queue="name NOT NULL", payload_filter="text"
    ),
    "rowq_schedules": _table(
        "name",
        name="name NOT NULL",
        cron="key",
        time_zone="name",
        queue="name",
        counted_until="time NOT NULL DEFAULT NOW",
        fired_at="time",
        seen_at="time",
        worker_queues="text",
        removed_at="time",
        tenant="name",
        draft="text",
        overlap="word NOT NULL DEFAULT 'allow'",
        is_saved="int NOT NULL DEFAULT 0",
        is_paused="int NOT NULL DEFAULT 0",
        next_at="time",
        last_id="bigint",
        skipped="bigint NOT NULL DEFAULT 0",
    ),
    "rowq_workers": _table(
        "name",
        name="name NOT NULL",
        host="key NOT NULL",
        pid="int NOT NULL",
        queues="text NOT NULL",
        concurrency="int NOT NULL",
        running="int NOT NULL",
        started_at="time NOT NULL DEFAULT NOW",
        seen_at="time NOT NULL",
        declared="text",
    ),
    "rowq_limits": _table(
        "queue, tenant, name",
        queue="name NOT NULL",
        tenant="name NOT NULL",
        name="name NOT NULL",
        settings="text",
        paused_until="time",
        used="text",
        used_at="time DEFAULT NOW",
    ),
    # Tenants.
    "rowq_lanes": _table(
        "queue, tenant, priority",
        queue="name NOT NULL",
        tenant="name NOT NULL",
        priority="int NOT NULL",
        turn="bigint NOT NULL",
        opens_at="bigint NOT NULL DEFAULT 0",
    ),
    "rowq_erasures": _table(
        "name", name="name NOT NULL", removed="text", running="text", due_at="time NOT NULL"
    ),
    # Workflows.
    "rowq_steps": _table(
        "workflow_id, name",
        workflow_id="bigint NOT NULL",
        name="name NOT NULL",
        place="int NOT NULL",
        kind="word NOT NULL",
        state="word NOT NULL",
        result="text",
        error="text",
        signal_name="name",
        deadline="time",
        started_at="time",
        finished_at="time",
    ),
    "rowq_children": _table(
        "workflow_id, child_id",
        workflow_id="bigint NOT NULL",
        child_id="bigint NOT NULL",
        step="int NOT NULL",
        place="int NOT NULL",
        queue="name NOT NULL",
        tenant="name",
        state="word NOT NULL",
        result="text",
        error="text",
        was_told="int NOT NULL DEFAULT 0",
    ),
    "rowq_signals": _table(
        "workflow_id, name",
        workflow_id="bigint NOT NULL",
        name="name NOT NULL",
        value="text",
        token="bigint NOT NULL",
        sent_at="time",
    ),
    # Spark.
    "rowq_streams": _table(
        "name",
        name="name NOT NULL",
        queue="name",
        lease_token="bigint",
        run="bigint",
        batch="bigint NOT NULL DEFAULT 0",
        mark="bigint NOT NULL DEFAULT 0",
        previous_mark="bigint NOT NULL DEFAULT 0",
        planned="int NOT NULL DEFAULT 0",
        held="int NOT NULL DEFAULT 0",
        pages="text",
        rejected="bigint NOT NULL DEFAULT 0",
        seen_at="time NOT NULL DEFAULT NOW",
        test="text",
        payload_schema="text",
    ),
    "rowq_rejects": _table(
        "stream, message_id", stream="name NOT NULL", message_id="bigint NOT NULL", reason="text"
    ),
    "rowq_exports": _table(
        "name",
        name="name NOT NULL",
        taken_batch="bigint NOT NULL DEFAULT 0",
        planned_batch="bigint NOT NULL DEFAULT 0",
        mark="bigint NOT NULL DEFAULT 0",
        run="bigint",
        seen_at="time NOT NULL DEFAULT NOW",
    ),
    "rowq_counters": _table("name", name="name NOT NULL", latest="bigint NOT NULL DEFAULT 0"),
    "rowq_staged": _table(
        "attempt, chunk",
        attempt="bigint NOT NULL",
        chunk="int NOT NULL",
        writer="name NOT NULL",
        batch="bigint NOT NULL",
        format="word NOT NULL",
        body="text NOT NULL",
        staged_at="time NOT NULL DEFAULT NOW",
    ),
    "rowq_writers": _table(
        "name",
        name="name NOT NULL",
        closed_batch="bigint NOT NULL DEFAULT -1",
        written="bigint NOT NULL DEFAULT 0",
        sent="bigint NOT NULL DEFAULT 0",
        keep_until="time",
        origin="text",
    ),
    "rowq_files": _table(
        "queue, delta_table, file",
        queue="name NOT NULL",
        delta_table="name NOT NULL",
        file="name NOT NULL",
        path="text",
        stamp="name",
        digest="name",
        job="name",
    ),
    "rowq_mirrors": _table("name", name="name NOT NULL", location="text", seen_at="time"),
    "rowq_changes": _table(
        "id",
        id="serial",
        mirror="name NOT NULL",
        names_rows="int NOT NULL DEFAULT 1",
        row_keys="text",
        noted_at="time NOT NULL DEFAULT NOW",
    ),
    # The dashboard and the inbox.
    "rowq_inboxes": _table(
        "person, lease_token",
        person="name NOT NULL",
        lease_token="bigint NOT NULL",
        receipt="text",
        request="text",
        report="text",
        keep_until="time DEFAULT NOW",
    ),
    "rowq_logouts": _table("login", login="name NOT NULL", keep_until="time"),
    "rowq_confirmations": _table(
        "name",
        name="name NOT NULL",
        request="text",
        counts="text",
        error="text",
        is_counted="int NOT NULL DEFAULT 0",
        counted_at="time DEFAULT NOW",
        answer="text",
    ),
    "rowq_confirmation_parts": _table(
        "confirmation, part",
        confirmation="name NOT NULL",
        part="int NOT NULL",
        section="int NOT NULL",
        entries="text",
        changed="int NOT NULL DEFAULT 0",
        skipped="int NOT NULL DEFAULT 0",
        aftermath="text",
    ),
}

INDEXES = {
    "rowq_messages_due": IndexSpec("rowq_messages", "queue, priority DESC, due_at, id"),
    "rowq_messages_group": IndexSpec(
        "rowq_messages", "group_key, queue, id", "group_key IS NOT NULL"
    ),
    "rowq_messages_expiry": IndexSpec("rowq_messages", "expires_at", "expires_at IS NOT NULL"),
    "rowq_messages_lane": IndexSpec(
        "rowq_messages",
        "queue, tenant, priority, lane_at, id",
        f"{WAITING_TENANT} IS NOT NULL OR lane_at IS NOT NULL",
    ),
    "rowq_messages_parent": IndexSpec("rowq_messages", "parent_id", "parent_id IS NOT NULL"),
    "rowq_history_parent": IndexSpec("rowq_history", "parent_id", "parent_id IS NOT NULL"),
    "rowq_history_message": IndexSpec("rowq_history", "id"),
    "rowq_history_finished": IndexSpec(
        "rowq_history", "queue, state, withdrawn, finished_at, history_id"
    ),
    "rowq_history_export": IndexSpec("rowq_history", "export_batch"),
    "rowq_keys_expiry": IndexSpec("rowq_keys", "keep_until", "keep_until IS NOT NULL"),
    "rowq_groups_headless": IndexSpec("rowq_groups", "head_id, queue", "head_id IS NULL"),
    # Its condition is always true. It keeps PostgreSQL from looking up a lane's key here.
    "rowq_lanes_turn": IndexSpec(
        "rowq_lanes", "queue, opens_at, priority, turn, tenant", "opens_at >= 0"
    ),
    "rowq_children_open": IndexSpec(
        "rowq_children", "state, workflow_id, step, child_id", "state = 'open'"
    ),
    "rowq_schedules_due": IndexSpec("rowq_schedules", "is_saved, next_at"),
    "rowq_schedules_tenant": IndexSpec("rowq_schedules", "tenant, name", "tenant IS NOT NULL"),
    "rowq_changes_order": IndexSpec("rowq_changes", "mirror, names_rows, id"),
    "rowq_staged_writer": IndexSpec("rowq_staged", "writer, batch"),
    "rowq_staged_age": IndexSpec("rowq_staged", "staged_at"),
    "rowq_writers_expiry": IndexSpec("rowq_writers", "keep_until", "keep_until IS NOT NULL"),
    "rowq_inboxes_expiry": IndexSpec("rowq_inboxes", "keep_until"),
}

# Plain SQL can send, so rowq_messages checks its own rows. On PostgreSQL the limits on single
# columns are domains, since a table's checks would all run on each claim.
DOMAINS = {
    "rowq_json": "text CONSTRAINT rowq_json_check CHECK (jsonb_typeof(VALUE::jsonb) <> '')",
    "rowq_name_length": 'text COLLATE "C" CONSTRAINT rowq_messages_name_length '
    "CHECK (octet_length(VALUE) BETWEEN 1 AND 128)",
    "rowq_group_length": 'text COLLATE "C" CONSTRAINT rowq_messages_group_length '
    "CHECK (octet_length(VALUE) BETWEEN 1 AND 255)",
    "rowq_priority_range": "integer CONSTRAINT rowq_messages_priority_range "
    "CHECK (VALUE BETWEEN -100 AND 100)",
    "rowq_due_at_is_utc_time": "timestamptz CONSTRAINT rowq_messages_due_at_is_utc_time "
    "CHECK (VALUE BETWEEN '1000-01-01Z' AND '9999-12-31Z')",
}
_CHECKED_TYPES = {
    "postgresql": {
        **dict.fromkeys(("queue", "kind"), "rowq_name_length"),
        **dict.fromkeys(("payload", "headers"), "rowq_json"),
        "group_key": "rowq_group_length",
        "priority": "rowq_priority_range",
        "due_at": "rowq_due_at_is_utc_time",
    },
    # Only SQLite would store bytes in a text column as they are.
    "sqlite": {"tenant": "TEXT CONSTRAINT rowq_tenant_is_text CHECK (typeof(tenant) <> 'blob')"},
    "mysql": {},
}


def _message_checks(dialect: Dialect) -> dict[str, str]:
    def length(column: str, most: int) -> str:
        return f"({dialect.byte_length(column)} BETWEEN 1 AND {most})"

    checks = {
        "payload_size": f"encoding <> 'json' OR {dialect.byte_length('payload')} <= 1048576",
        "due_or_held": "due_at IS NOT NULL OR holder IS NOT NULL",
    }
    if dialect.family == "postgresql":
        return checks
    checks["name_length"] = f"{length('queue', 128)} AND {length('kind', 128)}"
    checks["group_length"] = length("group_key", 255)
    if dialect.family == "mysql":
        return checks | {
            "payload_is_json": "JSON_VALID(payload)",
            "priority_range": "(priority BETWEEN -100 AND 100)",
            "due_at_is_utc_time": "(due_at >= TIMESTAMP '1000-01-01 00:00:00')",
        }
    return checks | {
        "payload_is_json": "payload IS NULL OR (typeof(payload) = 'text' AND json_valid(payload))",
        "priority_range": "(priority BETWEEN -100 AND 100 AND priority = round(priority))",
        "due_at_is_utc_time": "(due_at IS NULL OR datetime(due_at) IS substr(due_at, 1, 19))",
    }


_VACUUMED_SOON = (
    "ALTER TABLE {} SET (autovacuum_vacuum_scale_factor = 0.01, "
    "autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 1, vacuum_truncate = false)"
)
_POSTGRESQL_TUNING = {
    **dict.fromkeys(("rowq_messages", "rowq_keys", "rowq_groups"), _VACUUMED_SOON),
    **dict.fromkeys(("rowq_lanes", "rowq_notes", "rowq_changes"), _VACUUMED_SOON),
    # It is written so often that compressing it would cost more than it saves.
    "rowq_limits": "ALTER TABLE {} ALTER COLUMN used SET STORAGE EXTERNAL",
    # Quick compression or none: a staged chunk is read once.
    "rowq_staged": "DO $$ BEGIN EXECUTE 'ALTER TABLE {0} ALTER COLUMN body SET COMPRESSION lz4'; "
    "EXCEPTION WHEN syntax_error OR feature_not_supported "
    "THEN ALTER TABLE {0} ALTER COLUMN body SET STORAGE EXTERNAL; END $$",
}


def kinds_of(table: str) -> dict[str, str]:
    return {column: spec.partition(" ")[0] for column, spec in TABLES[table].columns.items()}


def table_named(name: str) -> Table:
    kinds = kinds_of(name)
    return Table(name, **{one: TRAVELS_AS[kinds[one]] for one in TABLES[name].key.split(", ")})


def column_definition(dialect: Dialect, table: str, column: str) -> str:
    checked = _CHECKED_TYPES[dialect.family].get(column) if table == "rowq_messages" else None
    return ddl_of(dialect).column(column, TABLES[table].columns[column], checked)


def table_creation(dialect: Dialect, table: str) -> Sequence[str]:
    """Without its indexes."""
    key, columns = TABLES[table]
    body = [column_definition(dialect, table, column) for column in columns]
    if dialect.family == "sqlite" and columns.get(key) == "serial":
        key += " AUTOINCREMENT"  # Or the id of a deleted row could be given out again.
    body.append(f"PRIMARY KEY ({key})")
    before, after = [], []
    if table == "rowq_messages":
        checks = _message_checks(dialect).items()
        body += [f"CONSTRAINT {table}_{name} CHECK ({test})" for name, test in checks]
    if dialect.family == "postgresql":
        before = [
            f"DO $$ BEGIN CREATE DOMAIN {name} AS {definition}; "
            "EXCEPTION WHEN duplicate_object THEN NULL; END $$"
            for name, definition in DOMAINS.items()
            if table == "rowq_messages"
        ]
        after = [_POSTGRESQL_TUNING[table].format(table)] if table in _POSTGRESQL_TUNING else []
    return [*before, ddl_of(dialect).create_table(table, body), *after]


def view_creation(dialect: Dialect) -> str:
    """A new column goes last, or PostgreSQL cannot replace the view under those that use it."""
    as_json = "::json" if dialect.family == "postgresql" else ""
    shared = (
        f"m.id, m.queue, m.kind, m.payload{as_json} AS payload, m.encoding, "
        f"m.headers{as_json} AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, "
        "m.crashes, m.last_error, m.sent_at, m.last_attempt_at, "
        "CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee"
    )
    return (
        f"CREATE {'OR REPLACE ' * (dialect.family != 'sqlite')}VIEW {VIEW} AS\n"
        f"SELECT {shared},\n    {dialect.exact_text(f'({LIVE.state(dialect)})')} AS state,\n"
        "    COALESCE(m.due_at, m.ready_at) AS due_at, NULL AS finished_at, NULL AS result, "
        "m.tenant, m.parent_id\nFROM rowq_messages m\nUNION ALL\n"
        f"SELECT {shared},\n    {dialect.exact_text(HISTORY.state(dialect))}, m.ready_at, "
        f"m.finished_at, m.result{as_json}, m.tenant, m.parent_id\n"
        "FROM rowq_history m WHERE m.withdrawn = 0"
    )
