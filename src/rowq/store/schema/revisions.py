"""What has been added to schema version 1, in order. docs/architecture.md explains each column.

A revision only adds, and older releases must keep working on the result. Never change one that has
been released. Before you write one, read "Changing the schema" in docs/architecture.md.
"""

from collections.abc import Sequence

from rowq.store.schema.parts import (
    MergedLate,
    NewColumn,
    NewIndex,
    NewTable,
    Part,
    RebuiltIfNew,
    Uncompressed,
    ViewColumns,
)

REVISIONS: list[Sequence[Part]] = [
    [
        NewTable(
            "rowq_revisions",
            {"revision": "int NOT NULL", "applied_at": "time DEFAULT NOW"},
            "revision",
        ),
        NewColumn("rowq_workers", "revision", "int"),
        NewColumn("rowq_workers", "declared", "text"),
        NewColumn("rowq_schedules", "worker_queues", "text"),
        NewColumn("rowq_schedules", "removed_at", "time"),
        NewColumn("rowq_groups", "run_end_id", "int"),
        NewColumn("rowq_streams", "test", "text"),
        NewColumn("rowq_streams", "warning", "text"),
        NewColumn("rowq_writers", "origin", "text"),
        NewColumn("rowq_history", "run_micros", "int"),
        NewColumn("rowq_messages", "tenant", "name", refuses_bytes=True),
        NewColumn("rowq_history", "tenant", "name"),
        NewColumn("rowq_messages", "shelved", "INTEGER NOT NULL DEFAULT 0", is_literal=True),
        NewColumn("rowq_messages", "awaited", "int"),
        NewIndex(
            "rowq_messages",
            "rowq_messages_tenant",
            "queue, shelved, priority, tenant, due_at NULLS FIRST, id",
            "tenant IS NOT NULL",
        ),
        NewTable(
            "rowq_tenants",
            {"queue": "name NOT NULL", "tenant": "name NOT NULL", "settings": "text"}
            | {"paused_until": "time", "limit_usage": "text", "used_at": "time DEFAULT NOW"},
            "queue, tenant",
        ),
        NewTable(
            "rowq_shelves",
            {"queue": "name NOT NULL", "tenant": "name NOT NULL", "priority": "int NOT NULL"}
            # A new shelf gets its time at once. The dead index entry that this leaves on PostgreSQL
            # must lie where no claim reads.
            | {"wake_at": "bigint NOT NULL DEFAULT 9000000000000000000"}
            | {"is_throttled": "int NOT NULL DEFAULT 0"},
            "queue, tenant, priority",
        ),
        NewIndex("rowq_shelves", "rowq_shelves_wake", "queue, wake_at, priority, tenant"),
        NewTable(
            "rowq_wake_notes",
            {"queue": "name NOT NULL", "tenant": "name NOT NULL", "token": "bigint NOT NULL"},
            "queue, tenant, token",
        ),
        NewTable(
            "rowq_turns",
            {"queue": "name NOT NULL", "line": "name NOT NULL", "tenant": "name"}
            | {"clear_before": "bigint", "valid_until": "bigint", "used_at": "time DEFAULT NOW"},
            "queue, line",
        ),
        *(
            NewColumn(table, column, kind)
            for table in ("rowq_messages", "rowq_history")
            for column, kind in (("parent_id", "bigint"), ("workflow_state", "word"))
        ),
        NewColumn("rowq_messages", "waits_for", "name"),
        NewTable(
            "rowq_steps",
            {"workflow_id": "bigint NOT NULL", "name": "name NOT NULL", "place": "int NOT NULL"}
            | {"kind": "word NOT NULL", "state": "word NOT NULL", "result": "text", "error": "text"}
            | {"deadline": "time", "started_at": "time", "finished_at": "time"},
            "workflow_id, name",
        ),
        NewTable(
            "rowq_children",
            {"workflow_id": "bigint NOT NULL", "child_id": "bigint NOT NULL"}
            | {"step": "int NOT NULL", "place": "int NOT NULL", "queue": "name NOT NULL"}
            | {"state": "word NOT NULL", "result": "text", "error": "text"},
            "workflow_id, child_id",
        ),
        NewIndex(
            "rowq_children",
            "rowq_children_open",
            "state, workflow_id, step, child_id",
            "state = 'open'",
        ),
        NewTable(
            "rowq_signals",
            {"workflow_id": "bigint NOT NULL", "name": "name NOT NULL", "value": "text"}
            | {"token": "bigint NOT NULL", "sent_at": "time"},
            "workflow_id, name",
        ),
        NewTable(
            "rowq_wakeups",
            {"workflow_id": "bigint NOT NULL", "token": "bigint NOT NULL", "cancels": "int"},
            "workflow_id, token",
        ),
        NewTable(
            "rowq_inboxes",
            {"person": "name NOT NULL", "lease_token": "bigint NOT NULL", "receipt": "text"}
            | {"request": "text", "report": "text", "keep_until": "time DEFAULT NOW"},
            "person, lease_token",
        ),
        NewIndex("rowq_inboxes", "rowq_inboxes_expiry", "keep_until"),
        NewTable("rowq_logouts", {"login": "name NOT NULL", "keep_until": "time"}, "login"),
        NewTable(
            "rowq_confirmations",
            {"name": "name NOT NULL", "request": "text", "counts": "text", "error": "text"}
            | {"is_counted": "int NOT NULL DEFAULT 0", "counted_at": "time DEFAULT NOW"}
            | {"answer": "text"},
            "name",
        ),
        NewTable(
            "rowq_confirmation_parts",
            {"confirmation": "name NOT NULL", "part": "int NOT NULL", "section": "int NOT NULL"}
            | {"entries": "text", "changed": "int NOT NULL DEFAULT 0"}
            | {"skipped": "int NOT NULL DEFAULT 0"},
            "confirmation, part",
        ),
        Uncompressed("rowq_queues", "limit_usage"),
        MergedLate("rowq_messages"),
        RebuiltIfNew("rowq_messages"),
        RebuiltIfNew("rowq_history"),
        ViewColumns(("tenant", "parent_id")),
    ],
]
