CREATE TABLE IF NOT EXISTS rowq_schema (
    version INTEGER NOT NULL,
    applied_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    PRIMARY KEY (version)
);

CREATE TABLE IF NOT EXISTS rowq_messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    kind TEXT,
    payload TEXT NOT NULL,
    encoding TEXT NOT NULL DEFAULT 'json',
    headers TEXT,
    dedupe_key TEXT,
    group_key TEXT,
    priority INTEGER NOT NULL DEFAULT 0,
    max_attempts INTEGER,
    reply_to TEXT,
    moved_from TEXT,
    sent_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    expires_at TEXT,
    ready_at TEXT,
    first_due_at TEXT,
    first_attempt_at TEXT,
    last_attempt_at TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    holder TEXT,
    holder_name TEXT,
    lease_token BIGINT,
    progress TEXT,
    last_error TEXT,
    trail TEXT,
    due_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    CONSTRAINT rowq_messages_payload_is_json CHECK (payload IS NULL OR (typeof(payload) = 'text' AND json_valid(payload))),
    CONSTRAINT rowq_messages_payload_size CHECK (encoding <> 'json' OR length(CAST(payload AS BLOB)) <= 1048576),
    CONSTRAINT rowq_messages_due_or_held CHECK (due_at IS NOT NULL OR holder IS NOT NULL),
    CONSTRAINT rowq_messages_name_length CHECK ((length(CAST(queue AS BLOB)) BETWEEN 1 AND 128) AND (length(CAST(kind AS BLOB)) BETWEEN 1 AND 128)),
    CONSTRAINT rowq_messages_group_length CHECK ((length(CAST(group_key AS BLOB)) BETWEEN 1 AND 255)),
    CONSTRAINT rowq_messages_priority_range CHECK ((priority BETWEEN -100 AND 100 AND priority = round(priority))),
    CONSTRAINT rowq_messages_due_at_is_utc_time CHECK ((due_at IS NULL OR datetime(due_at) IS substr(due_at, 1, 19)))
);

CREATE INDEX IF NOT EXISTS rowq_messages_due ON rowq_messages (queue, priority DESC, due_at, id);

CREATE INDEX IF NOT EXISTS rowq_messages_group ON rowq_messages (group_key, queue, id) WHERE group_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS rowq_messages_expiry ON rowq_messages (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS rowq_history (
    history_id INTEGER PRIMARY KEY AUTOINCREMENT,
    id BIGINT NOT NULL,
    queue TEXT NOT NULL,
    kind TEXT,
    payload TEXT NOT NULL,
    encoding TEXT NOT NULL DEFAULT 'json',
    headers TEXT,
    dedupe_key TEXT,
    group_key TEXT,
    priority INTEGER NOT NULL DEFAULT 0,
    max_attempts INTEGER,
    reply_to TEXT,
    moved_from TEXT,
    sent_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    expires_at TEXT,
    ready_at TEXT,
    first_due_at TEXT,
    first_attempt_at TEXT,
    last_attempt_at TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    holder TEXT,
    holder_name TEXT,
    lease_token BIGINT,
    progress TEXT,
    last_error TEXT,
    trail TEXT,
    state TEXT NOT NULL,
    result TEXT,
    finished_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    export_batch BIGINT,
    withdrawn INTEGER NOT NULL DEFAULT 0
);

CREATE INDEX IF NOT EXISTS rowq_history_message ON rowq_history (id);

CREATE INDEX IF NOT EXISTS rowq_history_finished ON rowq_history (queue, state, withdrawn, finished_at, history_id);

CREATE INDEX IF NOT EXISTS rowq_history_export ON rowq_history (export_batch);

CREATE TABLE IF NOT EXISTS rowq_keys (
    queue TEXT NOT NULL,
    kind TEXT NOT NULL,
    dedupe_key TEXT NOT NULL,
    message_id BIGINT,
    previous_id BIGINT,
    ended_id BIGINT,
    keep_until TEXT,
    PRIMARY KEY (queue, kind, dedupe_key)
);

CREATE INDEX IF NOT EXISTS rowq_keys_expiry ON rowq_keys (keep_until) WHERE keep_until IS NOT NULL;

CREATE TABLE IF NOT EXISTS rowq_groups (
    queue TEXT NOT NULL,
    group_key TEXT NOT NULL,
    head_id BIGINT,
    PRIMARY KEY (queue, group_key)
);

CREATE INDEX IF NOT EXISTS rowq_groups_headless ON rowq_groups (head_id, queue) WHERE head_id IS NULL;

CREATE TABLE IF NOT EXISTS rowq_queues (
    name TEXT NOT NULL,
    settings TEXT,
    keeps_history INTEGER NOT NULL DEFAULT 1,
    limit_usage TEXT,
    created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    idle_until TEXT,
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS rowq_waiters (
    queue TEXT NOT NULL,
    waiting_until TEXT NOT NULL,
    PRIMARY KEY (queue)
);

CREATE TABLE IF NOT EXISTS rowq_subscriptions (
    topic TEXT NOT NULL,
    queue TEXT NOT NULL,
    payload_filter TEXT,
    PRIMARY KEY (topic, queue)
);

CREATE TABLE IF NOT EXISTS rowq_schedules (
    name TEXT NOT NULL,
    cron TEXT,
    time_zone TEXT,
    queue TEXT,
    counted_until TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    fired_at TEXT,
    seen_at TEXT,
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS rowq_workers (
    name TEXT NOT NULL,
    host TEXT NOT NULL,
    pid INTEGER NOT NULL,
    queues TEXT NOT NULL,
    concurrency INTEGER NOT NULL,
    running INTEGER NOT NULL,
    started_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    seen_at TEXT NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS rowq_streams (
    name TEXT NOT NULL,
    queue TEXT,
    lease_token BIGINT,
    run BIGINT,
    batch BIGINT NOT NULL DEFAULT 0,
    mark BIGINT NOT NULL DEFAULT 0,
    previous_mark BIGINT NOT NULL DEFAULT 0,
    planned INTEGER NOT NULL DEFAULT 0,
    held INTEGER NOT NULL DEFAULT 0,
    pages TEXT,
    rejected BIGINT NOT NULL DEFAULT 0,
    seen_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS rowq_rejects (
    stream TEXT NOT NULL,
    message_id BIGINT NOT NULL,
    reason TEXT,
    PRIMARY KEY (stream, message_id)
);

CREATE TABLE IF NOT EXISTS rowq_exports (
    name TEXT NOT NULL,
    taken_batch BIGINT NOT NULL DEFAULT 0,
    planned_batch BIGINT NOT NULL DEFAULT 0,
    mark BIGINT NOT NULL DEFAULT 0,
    run BIGINT,
    seen_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS rowq_counters (
    name TEXT NOT NULL,
    latest BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS rowq_staged (
    attempt BIGINT NOT NULL,
    chunk INTEGER NOT NULL,
    writer TEXT NOT NULL,
    batch BIGINT NOT NULL,
    format TEXT NOT NULL,
    body TEXT NOT NULL,
    staged_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    PRIMARY KEY (attempt, chunk)
);

CREATE INDEX IF NOT EXISTS rowq_staged_writer ON rowq_staged (writer, batch);

CREATE INDEX IF NOT EXISTS rowq_staged_age ON rowq_staged (staged_at);

CREATE TABLE IF NOT EXISTS rowq_writers (
    name TEXT NOT NULL,
    closed_batch BIGINT NOT NULL DEFAULT -1,
    written BIGINT NOT NULL DEFAULT 0,
    sent BIGINT NOT NULL DEFAULT 0,
    keep_until TEXT,
    PRIMARY KEY (name)
);

CREATE INDEX IF NOT EXISTS rowq_writers_expiry ON rowq_writers (keep_until) WHERE keep_until IS NOT NULL;

CREATE VIEW IF NOT EXISTS rowq_all AS
SELECT m.id, m.queue, m.kind, m.payload AS payload, m.encoding, m.headers AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, m.crashes, m.last_error, m.sent_at, m.last_attempt_at, CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee,
    CAST((CASE WHEN m.holder = 'stream' OR (m.holder IN ('receiver', 'worker', 'once') AND m.due_at > strftime('%Y-%m-%d %H:%M:%f', 'now')) THEN 'running' WHEN m.holder = 'person' THEN 'assigned' WHEN m.holder = 'hold' THEN 'held' WHEN m.holder = 'key' OR (m.group_key IS NOT NULL AND m.id <> COALESCE((SELECT o.head_id FROM rowq_groups o WHERE o.queue = m.queue AND o.group_key = m.group_key), (SELECT o.id FROM rowq_messages o INDEXED BY rowq_messages_group WHERE o.group_key = m.group_key AND o.queue = m.queue AND o.group_key IS NOT NULL ORDER BY o.group_key, o.queue, o.id LIMIT 1))) THEN 'blocked' WHEN COALESCE(m.due_at, m.ready_at) <= strftime('%Y-%m-%d %H:%M:%f', 'now') THEN 'ready' WHEN m.attempts > 0 THEN 'retrying' ELSE 'scheduled' END) AS TEXT) COLLATE BINARY AS state,
    COALESCE(m.due_at, m.ready_at) AS due_at, NULL AS finished_at, NULL AS result
FROM rowq_messages m
UNION ALL
SELECT m.id, m.queue, m.kind, m.payload AS payload, m.encoding, m.headers AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, m.crashes, m.last_error, m.sent_at, m.last_attempt_at, CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee,
    CAST(m.state AS TEXT) COLLATE BINARY, m.ready_at, m.finished_at, m.result
FROM rowq_history m WHERE m.withdrawn = 0;

INSERT INTO rowq_schema (version) VALUES (1) ON CONFLICT (version) DO UPDATE SET version = rowq_schema.version WHERE FALSE;

CREATE TABLE IF NOT EXISTS rowq_revisions (
    revision INTEGER NOT NULL,
    applied_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    PRIMARY KEY (revision)
);

ALTER TABLE rowq_workers ADD COLUMN revision INTEGER;

ALTER TABLE rowq_workers ADD COLUMN declared TEXT;

ALTER TABLE rowq_schedules ADD COLUMN worker_queues TEXT;

ALTER TABLE rowq_schedules ADD COLUMN removed_at TEXT;

ALTER TABLE rowq_groups ADD COLUMN run_end_id INTEGER;

ALTER TABLE rowq_streams ADD COLUMN test TEXT;

ALTER TABLE rowq_streams ADD COLUMN warning TEXT;

ALTER TABLE rowq_writers ADD COLUMN origin TEXT;

ALTER TABLE rowq_history ADD COLUMN run_micros INTEGER;

ALTER TABLE rowq_messages ADD COLUMN tenant TEXT CONSTRAINT rowq_tenant_is_text CHECK (typeof(tenant) <> 'blob');

ALTER TABLE rowq_history ADD COLUMN tenant TEXT;

ALTER TABLE rowq_messages ADD COLUMN shelved INTEGER NOT NULL DEFAULT 0;

ALTER TABLE rowq_messages ADD COLUMN awaited INTEGER;

CREATE INDEX IF NOT EXISTS rowq_messages_tenant ON rowq_messages (queue, shelved, priority, tenant, due_at, id) WHERE tenant IS NOT NULL;

CREATE TABLE IF NOT EXISTS rowq_tenants (
    queue TEXT NOT NULL,
    tenant TEXT NOT NULL,
    settings TEXT,
    paused_until TEXT,
    limit_usage TEXT,
    used_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    PRIMARY KEY (queue, tenant)
);

CREATE TABLE IF NOT EXISTS rowq_shelves (
    queue TEXT NOT NULL,
    tenant TEXT NOT NULL,
    priority INTEGER NOT NULL,
    wake_at BIGINT NOT NULL DEFAULT 9000000000000000000,
    is_throttled INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (queue, tenant, priority)
);

CREATE INDEX IF NOT EXISTS rowq_shelves_wake ON rowq_shelves (queue, wake_at, priority, tenant);

CREATE TABLE IF NOT EXISTS rowq_wake_notes (
    queue TEXT NOT NULL,
    tenant TEXT NOT NULL,
    token BIGINT NOT NULL,
    PRIMARY KEY (queue, tenant, token)
);

CREATE TABLE IF NOT EXISTS rowq_turns (
    queue TEXT NOT NULL,
    line TEXT NOT NULL,
    tenant TEXT,
    clear_before BIGINT,
    valid_until BIGINT,
    used_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    PRIMARY KEY (queue, line)
);

ALTER TABLE rowq_messages ADD COLUMN parent_id BIGINT;

ALTER TABLE rowq_messages ADD COLUMN workflow_state TEXT;

ALTER TABLE rowq_history ADD COLUMN parent_id BIGINT;

ALTER TABLE rowq_history ADD COLUMN workflow_state TEXT;

ALTER TABLE rowq_messages ADD COLUMN waits_for TEXT;

CREATE TABLE IF NOT EXISTS rowq_steps (
    workflow_id BIGINT NOT NULL,
    name TEXT NOT NULL,
    place INTEGER NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    result TEXT,
    error TEXT,
    deadline TEXT,
    started_at TEXT,
    finished_at TEXT,
    PRIMARY KEY (workflow_id, name)
);

CREATE TABLE IF NOT EXISTS rowq_children (
    workflow_id BIGINT NOT NULL,
    child_id BIGINT NOT NULL,
    step INTEGER NOT NULL,
    place INTEGER NOT NULL,
    queue TEXT NOT NULL,
    state TEXT NOT NULL,
    result TEXT,
    error TEXT,
    PRIMARY KEY (workflow_id, child_id)
);

CREATE INDEX IF NOT EXISTS rowq_children_open ON rowq_children (state, workflow_id, step, child_id) WHERE state = 'open';

CREATE TABLE IF NOT EXISTS rowq_signals (
    workflow_id BIGINT NOT NULL,
    name TEXT NOT NULL,
    value TEXT,
    token BIGINT NOT NULL,
    sent_at TEXT,
    PRIMARY KEY (workflow_id, name)
);

CREATE TABLE IF NOT EXISTS rowq_wakeups (
    workflow_id BIGINT NOT NULL,
    token BIGINT NOT NULL,
    cancels INTEGER,
    PRIMARY KEY (workflow_id, token)
);

CREATE TABLE IF NOT EXISTS rowq_inboxes (
    person TEXT NOT NULL,
    lease_token BIGINT NOT NULL,
    receipt TEXT,
    request TEXT,
    report TEXT,
    keep_until TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    PRIMARY KEY (person, lease_token)
);

CREATE INDEX IF NOT EXISTS rowq_inboxes_expiry ON rowq_inboxes (keep_until);

CREATE TABLE IF NOT EXISTS rowq_logouts (
    login TEXT NOT NULL,
    keep_until TEXT,
    PRIMARY KEY (login)
);

CREATE TABLE IF NOT EXISTS rowq_confirmations (
    name TEXT NOT NULL,
    request TEXT,
    counts TEXT,
    error TEXT,
    is_counted INTEGER NOT NULL DEFAULT 0,
    counted_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    answer TEXT,
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS rowq_confirmation_parts (
    confirmation TEXT NOT NULL,
    part INTEGER NOT NULL,
    section INTEGER NOT NULL,
    entries TEXT,
    changed INTEGER NOT NULL DEFAULT 0,
    skipped INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (confirmation, part)
);

DROP VIEW IF EXISTS rowq_all;

CREATE VIEW IF NOT EXISTS rowq_all AS
SELECT m.id, m.queue, m.kind, m.payload AS payload, m.encoding, m.headers AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, m.crashes, m.last_error, m.sent_at, m.last_attempt_at, CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee,
    CAST((CASE WHEN m.holder = 'stream' OR (m.holder IN ('receiver', 'worker', 'once') AND m.due_at > strftime('%Y-%m-%d %H:%M:%f', 'now')) THEN 'running' WHEN m.holder = 'person' THEN 'assigned' WHEN m.holder = 'hold' THEN 'held' WHEN m.holder = 'key' OR (m.group_key IS NOT NULL AND m.id <> COALESCE((SELECT o.head_id FROM rowq_groups o WHERE o.queue = m.queue AND o.group_key = m.group_key), (SELECT o.id FROM rowq_messages o INDEXED BY rowq_messages_group WHERE o.group_key = m.group_key AND o.queue = m.queue AND o.group_key IS NOT NULL ORDER BY o.group_key, o.queue, o.id LIMIT 1))) THEN 'blocked' WHEN COALESCE(m.due_at, m.ready_at) <= strftime('%Y-%m-%d %H:%M:%f', 'now') THEN 'ready' WHEN m.attempts > 0 THEN 'retrying' ELSE 'scheduled' END) AS TEXT) COLLATE BINARY AS state,
    COALESCE(m.due_at, m.ready_at) AS due_at, NULL AS finished_at, NULL AS result, m.tenant, m.parent_id
FROM rowq_messages m
UNION ALL
SELECT m.id, m.queue, m.kind, m.payload AS payload, m.encoding, m.headers AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, m.crashes, m.last_error, m.sent_at, m.last_attempt_at, CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee,
    CAST(m.state AS TEXT) COLLATE BINARY, m.ready_at, m.finished_at, m.result, m.tenant, m.parent_id
FROM rowq_history m WHERE m.withdrawn = 0;

INSERT INTO rowq_revisions (revision) VALUES (1) ON CONFLICT (revision) DO UPDATE SET revision = rowq_revisions.revision WHERE FALSE;

CREATE TABLE invoices (id int PRIMARY KEY);

ALTER TABLE "invoices" ADD COLUMN rowq_status TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_due_at TEXT DEFAULT '1970-01-01 00:00:00';

ALTER TABLE "invoices" ADD COLUMN rowq_priority INTEGER NOT NULL DEFAULT 0;

ALTER TABLE "invoices" ADD COLUMN rowq_attempts INTEGER NOT NULL DEFAULT 0;

ALTER TABLE "invoices" ADD COLUMN rowq_last_attempt_at TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_last_error TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_result TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_progress TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_trail TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_crashes INTEGER NOT NULL DEFAULT 0;

ALTER TABLE "invoices" ADD COLUMN rowq_cancel_requested INTEGER NOT NULL DEFAULT 0;

ALTER TABLE "invoices" ADD COLUMN rowq_ready_at TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_holder TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_holder_name TEXT;

ALTER TABLE "invoices" ADD COLUMN rowq_lease_token BIGINT;

CREATE INDEX IF NOT EXISTS "invoices_rowq_due" ON "invoices" (rowq_priority DESC, rowq_due_at, "id") WHERE rowq_status = 'queued';

INSERT INTO invoices (id, rowq_status, rowq_due_at, rowq_priority, rowq_attempts, rowq_last_attempt_at, rowq_last_error, rowq_result, rowq_progress, rowq_trail, rowq_crashes, rowq_cancel_requested, rowq_ready_at, rowq_holder, rowq_holder_name, rowq_lease_token) VALUES (1, 'dead', '2027-01-01 02:20:16.112', 0, 1, '2027-01-01 02:20:16.107', 'declined', NULL, NULL, '[{"at":"2027-01-01T02:20:16.112000Z","event":"failed","attempt":1,"error":"declined"}]', 0, 0, '2027-01-01 02:20:16.080', NULL, NULL, 9030878770160049089);

INSERT INTO invoices (id, rowq_status, rowq_due_at, rowq_priority, rowq_attempts, rowq_last_attempt_at, rowq_last_error, rowq_result, rowq_progress, rowq_trail, rowq_crashes, rowq_cancel_requested, rowq_ready_at, rowq_holder, rowq_holder_name, rowq_lease_token) VALUES (2, 'queued', '2027-01-01 02:20:16.080', 0, 0, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (7, 12, 1, 0, 'parts of children', 'done', '"before the dump"', NULL);

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (7, 13, 1, 1, 'parts of children', 'open', NULL, NULL);

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (8, 14, 1, 0, 'parts of dead', 'dead', NULL, 'broken');

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (8, 15, 1, 1, 'parts of dead', 'done', '"before the dump"', NULL);

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (9, 16, 1, 0, 'parts of children ended by e3d718c', 'open', NULL, NULL);

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (9, 17, 1, 1, 'parts of children ended by e3d718c', 'open', NULL, NULL);

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (10, 18, 1, 0, 'parts of requeued by e3d718c', 'done', '"old"', NULL);

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (10, 19, 1, 1, 'parts of requeued by e3d718c', 'dead', NULL, 'broken');

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (11, 20, 1, 0, 'parts of cancelled by e3d718c', 'open', NULL, NULL);

INSERT INTO rowq_children (workflow_id, child_id, step, place, queue, state, result, error) VALUES (11, 21, 1, 1, 'parts of cancelled by e3d718c', 'open', NULL, NULL);

INSERT INTO rowq_confirmation_parts (confirmation, part, section, entries, changed, skipped) VALUES ('counted', 0, 0, '[[[56],3561835830]]', 0, 0);

INSERT INTO rowq_confirmations (name, request, counts, error, is_counted, counted_at, answer) VALUES ('counted', '{"queue":"refunds","action":"cancel","criteria":{"state":"ready"}}', '{"ready":1}', NULL, 1, '2126-01-01 00:00:00', NULL);

INSERT INTO rowq_counters (name, latest) VALUES ('export_batch', 1);

INSERT INTO rowq_exports (name, taken_batch, planned_batch, mark, run, seen_at) VALUES ('archive', 0, 1, 4262550942179006952, 3694285497011700776, '2020-06-01 00:00:00');

INSERT INTO rowq_groups (queue, group_key, head_id, run_end_id) VALUES ('outbox', 'account', NULL, 49);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (1, 5, 'flows', 'flows', '{"name":"ended"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.887', NULL, '2027-01-01 02:19:54.887', '2027-01-01 02:19:54.887', '2027-01-01 02:19:55.817', '2027-01-01 02:19:55.817', 1, 0, 'worker', 'rowq.testing', 1262256873567688530, NULL, NULL, NULL, 'done', '"in time"', '2027-01-01 02:19:55.936', 1, 0, 68759, NULL, NULL, 'started');

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (2, 12, 'parts of children', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.095', NULL, '2027-01-01 02:19:56.095', '2027-01-01 02:19:56.095', '2027-01-01 02:19:56.652', '2027-01-01 02:19:56.652', 1, 0, 'receiver', NULL, 7828236084182440213, NULL, NULL, NULL, 'done', '"before the dump"', '2027-01-01 02:19:56.698', 1, 0, NULL, NULL, 7, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (3, 14, 'parts of dead', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.218', NULL, '2027-01-01 02:19:56.218', '2027-01-01 02:19:56.218', '2027-01-01 02:19:56.724', '2027-01-01 02:19:56.724', 1, 0, 'receiver', NULL, 8682962812202937929, NULL, 'broken', '[{"at":"2027-01-01T02:19:56.744000Z","event":"failed","attempt":1,"error":"broken"}]', 'dead', NULL, '2027-01-01 02:19:56.744', 1, 0, NULL, NULL, 8, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (4, 15, 'parts of dead', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.218', NULL, '2027-01-01 02:19:56.218', '2027-01-01 02:19:56.218', '2027-01-01 02:19:56.779', '2027-01-01 02:19:56.779', 1, 0, 'receiver', NULL, 7918554181510708953, NULL, NULL, NULL, 'done', '"before the dump"', '2027-01-01 02:19:56.795', 1, 0, NULL, NULL, 8, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (5, 8, 'flows', 'flows', '{"name":"dead"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.932', NULL, '2027-01-01 02:19:56.814', '2027-01-01 02:19:54.932', '2027-01-01 02:19:56.172', '2027-01-01 02:19:56.824', 1, 0, 'worker', 'rowq.testing', 6684259402988856347, NULL, 'StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 14 in ''parts of dead'' is dead: broken', '[{"at":"2027-01-01T02:19:56.897000Z","event":"failed","attempt":1,"error":"StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 14 in ''parts of dead'' is dead: broken","traceback":"  File \"tests/released/program.py\", line 50, in flow\n    result = (WAITS | SHORT_WAITS)[name](steps, name)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"tests/released/program.py\", line 15, in _children\n    return steps.gather(\"parts\", [rowq.Draft(n, queue=f\"parts of {name}\") for n in range(2)])\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\nrowq.model.errors.StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 14 in ''parts of dead'' is dead: broken"}]', 'dead', NULL, '2027-01-01 02:19:56.898', 1, 0, NULL, NULL, NULL, 'started');

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (6, 18, 'parts of requeued by e3d718c', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.430', NULL, '2027-01-01 02:19:56.430', '2027-01-01 02:19:56.430', '2027-01-01 02:20:02.727', '2027-01-01 02:20:02.727', 1, 0, 'receiver', NULL, 6567800033703683338, NULL, NULL, NULL, 'done', '"old"', '2027-01-01 02:20:02.736', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (7, 19, 'parts of requeued by e3d718c', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.430', NULL, '2027-01-01 02:19:56.430', '2027-01-01 02:19:56.430', '2027-01-01 02:20:02.727', '2027-01-01 02:20:02.727', 1, 0, 'receiver', NULL, 6567800033703683338, NULL, 'broken', '[{"at":"2027-01-01T02:20:02.747000Z","event":"failed","attempt":1,"error":"broken"}]', 'dead', NULL, '2027-01-01 02:20:02.755', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (8, 10, 'flows', 'flows', '{"name":"requeued by e3d718c"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.956', NULL, '2027-01-01 02:20:04.594', '2027-01-01 02:19:54.956', '2027-01-01 02:19:56.388', '2027-01-01 02:20:04.609', 1, 0, 'worker', 'rowq.testing', 4839138418199484689, NULL, 'StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken', '[{"at":"2027-01-01T02:20:04.644000Z","event":"failed","attempt":1,"error":"StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken","traceback":"  File \"tests/released/program.py\", line 50, in flow\n    result = (WAITS | SHORT_WAITS)[name](steps, name)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"tests/released/program.py\", line 15, in _children\n    return steps.gather(\"parts\", [rowq.Draft(n, queue=f\"parts of {name}\") for n in range(2)])\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\nrowq.model.errors.StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken"}]', 'dead', NULL, '2027-01-01 02:20:04.667', 1, 1, NULL, NULL, NULL, 'started');

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (9, 26, 'orders', NULL, '{"n":0}', 'json', '{"h":"é"}', 'key 0', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:13.770', NULL, '2027-01-01 02:20:13.770', '2027-01-01 02:20:13.770', '2027-01-01 02:20:13.801', '2027-01-01 02:20:13.801', 1, 0, 'receiver', NULL, 5003717107713557687, NULL, NULL, NULL, 'done', '{"big":1180591620717411303424}', '2027-01-01 02:20:13.806', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (10, 27, 'orders', NULL, '{"n":1}', 'json', '{"h":"é"}', 'key 1', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:13.770', NULL, '2027-01-01 02:20:13.770', '2027-01-01 02:20:13.770', '2027-01-01 02:20:13.801', '2027-01-01 02:20:13.801', 1, 0, 'receiver', NULL, 5003717107713557687, NULL, 'No ''such'' thing 😀', '[{"at":"2027-01-01T02:20:13.830000Z","event":"failed","attempt":1,"error":"No ''such'' thing 😀"}]', 'dead', NULL, '2027-01-01 02:20:13.835', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (11, 31, 'orders', NULL, '"cancelled"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:13.913', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:13.948000Z","event":"cancelled"}]', 'cancelled', NULL, '2027-01-01 02:20:13.949', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (12, 39, 'keyed', NULL, '"ended"', 'json', NULL, 'ended', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.052', NULL, '2027-01-01 02:20:14.052', '2027-01-01 02:20:14.052', '2027-01-01 02:20:14.086', '2027-01-01 02:20:14.086', 1, 0, 'receiver', NULL, 3912388318155377619, NULL, NULL, NULL, 'done', NULL, '2027-01-01 02:20:14.108', 1, 0, NULL, 'acme', NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (13, 47, 'outbox', NULL, '0', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:14.186', NULL, '2027-01-01 02:20:14.186', '2027-01-01 02:20:14.186', '2027-01-01 02:20:14.189', '2027-01-01 02:20:14.189', 1, 0, 'receiver', NULL, 1117639433479481324, NULL, NULL, NULL, 'done', NULL, '2027-01-01 02:20:14.220', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (14, 55, 'refunds', NULL, '"finished"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.254', NULL, '2027-01-01 02:20:14.254', '2027-01-01 02:20:14.254', '2027-01-01 02:20:14.317', '2027-01-01 02:20:14.317', 0, 0, 'person', 'cy', 5247952775246020922, NULL, NULL, '[{"at":"2027-01-01T02:20:14.317000Z","event":"taken","by":"cy"},{"at":"2027-01-01T02:20:14.333000Z","event":"finished","note":"reject","by":"cy","comment":"No receipt"}]', 'done', 'false', '2027-01-01 02:20:14.334', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (15, 70, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, '2027-01-01 02:20:16.211', '2027-01-01 02:20:16.211', '2027-01-01 02:20:16.234', '2027-01-01 02:20:16.234', 1, 0, 'receiver', NULL, 7939483140543914697, NULL, NULL, NULL, 'done', NULL, '2027-01-01 02:20:16.253', NULL, 0, NULL, 'spent', NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (16, 67, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, '2027-01-01 02:20:16.211', '2027-01-01 02:20:16.211', '2027-01-01 02:20:16.234', '2027-01-01 02:20:16.234', 1, 0, 'receiver', NULL, 7939483140543914697, NULL, NULL, NULL, 'done', NULL, '2027-01-01 02:20:16.408', NULL, 0, NULL, 'freed', NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (17, 16, 'parts of children ended by e3d718c', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.326', NULL, '2027-01-01 02:19:56.326', '2027-01-01 02:19:56.326', '2027-01-01 02:20:21.068', '2027-01-01 02:20:21.068', 1, 0, 'receiver', NULL, 5049295399871171173, NULL, NULL, NULL, 'done', '"old"', '2027-01-01 02:20:21.103', NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (18, 17, 'parts of children ended by e3d718c', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.326', NULL, '2027-01-01 02:19:56.326', '2027-01-01 02:19:56.326', '2027-01-01 02:20:21.068', '2027-01-01 02:20:21.068', 1, 0, 'receiver', NULL, 5049295399871171173, NULL, NULL, NULL, 'done', '"old"', '2027-01-01 02:20:21.120', NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (19, 11, 'flows', 'flows', '{"name":"cancelled by e3d718c"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.968', NULL, '2027-01-01 02:19:54.968', '2027-01-01 02:19:54.968', '2027-01-01 02:19:56.504', '2027-01-01 02:19:56.504', 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:21.173000Z","event":"cancelled"}]', 'cancelled', NULL, '2027-01-01 02:20:21.181', NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_inboxes (person, lease_token, receipt, request, report, keep_until) VALUES ('ann', 7, 'WyJyZWZ1bmRzIiw1Miw3XQ', NULL, NULL, '2126-01-01 00:00:00');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 0', NULL, NULL, 26, '2126-12-08 02:20:13.815');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 1', NULL, NULL, 27, '2126-12-08 02:20:13.835');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 2', 28, NULL, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 3', 30, 29, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'ended', NULL, NULL, 39, '2126-12-08 02:20:14.108');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'running', 42, 40, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'shared', 43, 41, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'live', 44, NULL, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'window', NULL, NULL, 45, '2126-12-08 02:20:14.162');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'replaced', 46, NULL, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('mail.fifo', '', '2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824', NULL, NULL, 63, '2027-01-01 02:25:15.916');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (1, 'flows', 'flows', '{"name":"signal"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.809', NULL, '2027-01-01 02:19:54.809', '2027-01-01 02:19:54.809', '2027-01-01 02:19:55.409', '2027-01-01 02:19:55.409', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00.000', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (2, 'flows', 'flows', '{"name":"signal or timeout"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.831', NULL, '2027-01-01 02:19:54.831', '2027-01-01 02:19:54.831', '2027-01-01 02:19:55.544', '2027-01-01 02:19:55.544', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:19:55.621', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (3, 'flows', 'flows', '{"name":"early signal"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.847', NULL, '2027-01-01 02:19:54.847', '2027-01-01 02:19:54.847', '2027-01-01 02:19:55.668', '2027-01-01 02:19:55.668', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00.000', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (4, 'flows', 'flows', '{"name":"woken"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.874', NULL, '2027-01-01 02:19:54.874', '2027-01-01 02:19:54.874', '2027-01-01 02:19:55.762', '2027-01-01 02:19:55.762', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00.000', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (6, 'flows', 'flows', '{"name":"sleep"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.908', NULL, '2027-01-01 02:19:54.908', '2027-01-01 02:19:54.908', '2027-01-01 02:19:55.974', '2027-01-01 02:19:55.974', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:19:56.031', 0, NULL, 0, NULL, NULL, 'started', 'rest');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (7, 'flows', 'flows', '{"name":"children"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.926', NULL, '2027-01-01 02:19:54.926', '2027-01-01 02:19:54.926', '2027-01-01 02:19:56.060', '2027-01-01 02:19:56.060', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00.000', 0, NULL, 0, NULL, NULL, 'started', 'parts');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (9, 'flows', 'flows', '{"name":"children ended by e3d718c"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.949', NULL, '2027-01-01 02:19:54.949', '2027-01-01 02:19:54.949', '2027-01-01 02:19:56.277', '2027-01-01 02:19:56.277', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00.000', 0, NULL, 0, NULL, NULL, 'started', 'parts');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (10, 'flows', 'flows', '{"name":"requeued by e3d718c"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:54.956', NULL, '2027-01-01 02:20:04.594', NULL, NULL, '2027-01-01 02:20:04.609', 0, 0, NULL, NULL, NULL, NULL, 'StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken', '[{"at":"2027-01-01T02:20:04.644000Z","event":"failed","attempt":1,"error":"StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken","traceback":"  File \"tests/released/program.py\", line 50, in flow\n    result = (WAITS | SHORT_WAITS)[name](steps, name)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"tests/released/program.py\", line 15, in _children\n    return steps.gather(\"parts\", [rowq.Draft(n, queue=f\"parts of {name}\") for n in range(2)])\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\nrowq.model.errors.StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken"},{"at":"2027-01-01T02:20:21.143000Z","event":"requeued","attempt":1,"note":"was dead"}]', '2027-01-01 02:20:21.143', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (13, 'parts of children', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.095', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:19:56.095', 0, NULL, 0, NULL, 7, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (20, 'parts of cancelled by e3d718c', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.557', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:19:56.557', 0, NULL, 0, NULL, 11, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (21, 'parts of cancelled by e3d718c', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:19:56.557', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:19:56.557', 0, NULL, 0, NULL, 11, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (22, 'naps', 'naps', '{"name":"overdue sleep"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.695', NULL, '2027-01-01 02:20:04.695', '2027-01-01 02:20:04.695', '2027-01-01 02:20:04.724', '2027-01-01 02:20:04.724', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:09.761', 0, NULL, 0, NULL, NULL, 'started', 'rest');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (23, 'naps', 'naps', '{"name":"overdue timeout"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.711', NULL, '2027-01-01 02:20:04.711', '2027-01-01 02:20:04.711', '2027-01-01 02:20:04.811', '2027-01-01 02:20:04.811', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:09.839', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (24, 'suspects', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:06.095', NULL, '2027-01-01 02:20:06.095', '2027-01-01 02:20:06.095', '2027-01-01 02:20:13.699', '2027-01-01 02:20:13.699', 1, 2, 'worker', 'vm-27637-c109ce (shared trial)', 5769422777068565941, NULL, NULL, NULL, '2020-06-01 00:00:00', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (25, 'suspects', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:06.095', NULL, '2027-01-01 02:20:06.095', '2027-01-01 02:20:06.095', '2027-01-01 02:20:13.699', '2027-01-01 02:20:13.699', 1, 2, 'worker', 'vm-27637-c109ce (shared trial)', 5769422777068565941, NULL, NULL, NULL, '2020-06-01 00:00:00', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (28, 'orders', NULL, '{"n":2}', 'json', '{"h":"é"}', 'key 2', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:13.770', NULL, '2027-01-01 02:20:13.770', '2027-01-01 02:20:13.770', '2027-01-01 02:20:13.801', '2027-01-01 02:20:13.801', 1, 0, NULL, NULL, NULL, NULL, 'later', '[{"at":"2027-01-01T02:20:13.849000Z","event":"failed","attempt":1,"error":"later"}]', '2126-12-08 02:20:13.849', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (29, 'orders', NULL, '{"n":3}', 'json', '{"h":"é"}', 'key 3', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:13.770', NULL, '2027-01-01 02:20:13.770', '2027-01-01 02:20:13.770', '2027-01-01 02:20:13.801', '2027-01-01 02:20:13.801', 1, 0, 'receiver', NULL, 5003717107713557687, '{"fraction":0.5,"note":"half"}', NULL, NULL, '2126-12-08 02:20:13.801', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (30, 'orders', NULL, '"replacement"', 'json', NULL, 'key 3', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:13.891', NULL, '2027-01-01 02:20:13.891', NULL, NULL, NULL, 0, 0, 'key', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (32, 'orders', NULL, '"held"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:13.960', NULL, '2027-01-01 02:20:13.960', NULL, NULL, NULL, 0, 0, 'hold', NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:13.975000Z","event":"held"}]', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (33, 'orders', NULL, '"assigned"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:13.980', NULL, '2027-01-01 02:20:13.980', NULL, NULL, NULL, 0, 0, 'person', 'ann', 2679170988085320837, NULL, NULL, '[{"at":"2027-01-01T02:20:13.999000Z","event":"assigned","note":"ann"}]', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (34, 'orders', 'step', '"first"', 'json', NULL, NULL, 'g', 0, NULL, NULL, NULL, '2027-01-01 02:20:14.004', NULL, '2027-01-01 02:20:14.004', NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:14.004', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (35, 'orders', 'step', '"second"', 'json', NULL, NULL, 'g', 0, NULL, NULL, NULL, '2027-01-01 02:20:14.004', NULL, '2027-01-01 02:20:14.004', NULL, NULL, NULL, 0, 0, 'group', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (36, 'orders', NULL, '"AP8="', 'bytes', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.017', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:14.017', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (37, 'orders', NULL, '"plain text"', 'text', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.017', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:14.017', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (38, 'orders', NULL, '"scheduled"', 'json', NULL, NULL, NULL, -5, NULL, 'back', NULL, '2027-01-01 02:20:14.030', '2126-12-08 02:20:14.030', NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:14.030', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (40, 'keyed', NULL, '"running"', 'json', NULL, 'running', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.062', NULL, '2027-01-01 02:20:14.062', '2027-01-01 02:20:14.062', '2027-01-01 02:20:14.086', '2027-01-01 02:20:14.086', 1, 0, 'receiver', NULL, 3912388318155377619, NULL, NULL, NULL, '2126-12-08 02:20:14.086', 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (41, 'keyed', NULL, '"shared"', 'json', NULL, 'shared', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.069', NULL, '2027-01-01 02:20:14.069', '2027-01-01 02:20:14.069', '2027-01-01 02:20:14.093', '2027-01-01 02:20:14.093', 1, 0, 'receiver', NULL, 3912388318155377619, NULL, NULL, NULL, '2126-12-08 02:20:14.093', 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (42, 'keyed', NULL, '"behind running"', 'json', NULL, 'running', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.132', NULL, '2027-01-01 02:20:14.132', NULL, NULL, NULL, 0, 0, 'key', NULL, NULL, NULL, NULL, NULL, NULL, 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (43, 'keyed', NULL, '"behind shared"', 'json', NULL, 'shared', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.139', NULL, '2027-01-01 02:20:14.139', NULL, NULL, NULL, 0, 0, 'key', NULL, NULL, NULL, NULL, NULL, NULL, 0, 'globex', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (44, 'keyed', NULL, '"live"', 'json', NULL, 'live', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.155', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:14.155', 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (45, 'keyed', NULL, '"window"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.162', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:14.162', 0, 'globex', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (46, 'keyed', NULL, '"replacement"', 'json', NULL, 'replaced', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.166', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:14.174000Z","event":"replaced"}]', '2027-01-01 02:20:14.174', 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (48, 'outbox', NULL, '1', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:14.186', NULL, '2027-01-01 02:20:14.186', '2027-01-01 02:20:14.186', '2027-01-01 02:20:14.189', '2027-01-01 02:20:14.189', 1, 0, 'receiver', NULL, 1117639433479481324, NULL, NULL, NULL, '2126-12-08 02:20:14.189', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (49, 'outbox', NULL, '2', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:14.186', NULL, '2027-01-01 02:20:14.186', '2027-01-01 02:20:14.186', '2027-01-01 02:20:14.189', '2027-01-01 02:20:14.189', 1, 0, 'receiver', NULL, 1117639433479481324, NULL, NULL, NULL, '2126-12-08 02:20:14.189', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (50, 'outbox', NULL, '3', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:14.186', NULL, '2027-01-01 02:20:14.186', NULL, NULL, NULL, 0, 0, 'group', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (51, 'outbox', NULL, '4', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:14.186', NULL, '2027-01-01 02:20:14.186', NULL, NULL, NULL, 0, 0, 'group', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (52, 'refunds', NULL, '"ann''s"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.254', NULL, '2027-01-01 02:20:14.254', '2027-01-01 02:20:14.254', '2027-01-01 02:20:14.283', '2027-01-01 02:20:14.283', 0, 0, 'person', 'ann', 7, NULL, NULL, '[{"at":"2027-01-01T02:20:14.283000Z","event":"taken","by":"ann"}]', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (53, 'refunds', NULL, '"bob''s"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.254', NULL, '2027-01-01 02:20:14.254', '2027-01-01 02:20:14.254', '2027-01-01 02:20:14.295', '2027-01-01 02:20:14.295', 0, 0, 'person', 'bob', 8999331027982919507, NULL, NULL, '[{"at":"2027-01-01T02:20:14.295000Z","event":"taken","by":"ann"},{"at":"2027-01-01T02:20:14.348000Z","event":"assigned","note":"bob","by":"mia","comment":"Away"}]', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (54, 'refunds', NULL, '"deferred"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.254', NULL, '2027-01-01 02:20:14.254', '2027-01-01 02:20:14.254', '2027-01-01 02:20:14.305', '2027-01-01 02:20:14.305', 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:14.305000Z","event":"taken","by":"cy"},{"at":"2027-01-01T02:20:14.311000Z","event":"deferred","note":"cy","by":"cy","comment":"No photo"}]', '2126-12-08 02:20:14.311', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (56, 'refunds', NULL, '"doubtful"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.254', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:14.254', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (57, 'streamed', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.417', NULL, '2027-01-01 02:20:14.417', '2027-01-01 02:20:14.417', '2027-01-01 02:20:14.503', '2027-01-01 02:20:14.503', 1, 0, 'stream', 'etl', 614627342521511507, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (58, 'streamed', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.417', NULL, '2027-01-01 02:20:14.417', '2027-01-01 02:20:14.417', '2027-01-01 02:20:14.503', '2027-01-01 02:20:14.503', 1, 0, 'stream', 'etl', 614627342521511507, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (59, 'mixed', NULL, '"bad"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.526', NULL, '2027-01-01 02:20:14.526', '2027-01-01 02:20:14.526', '2027-01-01 02:20:14.631', '2027-01-01 02:20:14.631', 1, 0, 'stream', 'picky', 7562491797806775506, NULL, NULL, NULL, NULL, 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (60, 'mixed', NULL, '"good"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.544', NULL, '2027-01-01 02:20:14.544', '2027-01-01 02:20:14.544', '2027-01-01 02:20:14.631', '2027-01-01 02:20:14.631', 1, 0, 'stream', 'picky', 7562491797806775506, NULL, NULL, NULL, NULL, 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (61, 'mixed', NULL, '"other"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.544', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:14.544', 0, 'globex', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (62, 'loaded', NULL, '"published"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:14.797', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:14.797', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (63, 'mail.fifo', NULL, '"hello"', 'text', '{"n":{"DataType":"Number","StringValue":"1"},"AWS.MessageDeduplicationId":"2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"}', NULL, 'g', 0, NULL, NULL, NULL, '2027-01-01 02:20:15.915', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:15.915', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (64, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, '2027-01-01 02:20:16.211', '2027-01-01 02:20:16.211', '2027-01-01 02:20:16.234', '2027-01-01 02:20:16.234', 1, 0, 'receiver', NULL, 7939483140543914697, NULL, NULL, NULL, '2126-12-08 02:20:16.234', 0, 'full', 1, 1, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (65, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'full', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (66, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'full', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (68, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'freed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (69, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'freed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (71, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'spent', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (72, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'spent', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (73, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'paused', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (74, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'paused', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (75, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'paused', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (76, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'resting', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (77, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'resting', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (78, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'resting', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (79, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'resumed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (80, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'resumed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (81, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.211', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.211', 0, 'resumed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (82, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 0', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (83, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 1', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (84, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 2', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (85, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 3', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (86, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 4', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (87, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 5', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (88, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 6', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (89, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 7', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (90, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 8', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (91, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 9', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (92, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 10', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (93, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 11', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (94, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 12', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (95, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 13', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (96, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 14', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (97, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 15', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (98, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 16', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (99, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 17', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (100, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 18', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (101, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 19', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (102, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 20', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (103, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 21', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (104, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 22', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (105, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 23', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (106, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 24', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (107, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 25', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (108, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 26', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (109, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 27', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (110, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 28', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (111, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 29', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (112, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 30', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (113, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 31', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (114, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 32', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (115, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 33', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (116, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 34', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (117, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 35', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (118, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 36', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (119, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 37', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (120, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 38', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (121, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.287', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:16.287', 0, 'idle 39', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (122, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.434', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.434', 0, 'new', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (123, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.434', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.434', 0, 'new', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (124, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.434', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.434', 0, 'new', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (125, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.434', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.434', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (126, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.434', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.434', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (127, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:16.434', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:16.434', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (128, 'flagged', NULL, '"cancelled while its lease lapsed"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:22.795', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:22.795', 1, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('table:invoices', '{}', 1, NULL, '2027-01-01 02:19:54.733', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('orders', '{"max_running":50,"rate":{"limit":1000,"per":1.0},"retention":null,"dedupe_window":3153600000.0}', 1, '{"running":[26,27,28,29],"starts":[[1798770013801000,4]]}', '2027-01-01 02:20:13.751', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('keyed', '{"retention":null,"dedupe_window":3153600000.0}', 1, NULL, '2027-01-01 02:20:14.043', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('refunds', '{"retention":null,"extensions":{"outcomes":{"approve":true,"reject":false},"stages":["legal"]}}', 1, NULL, '2027-01-01 02:20:14.240', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('mail.fifo', '{"max_attempts":2147483647,"retention":null,"tags":{"team":"é"},"extensions":{"sqs":{"attributes":{"ContentBasedDeduplication":"true","VisibilityTimeout":"77"},"modified_at":0}}}', 1, NULL, '2027-01-01 02:20:15.852', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('hooks', '{"retention":null,"extensions":{"tenant_max_running":2,"tenant_rate":{"limit":1000,"per":1.0}}}', 1, NULL, '2027-01-01 02:20:16.136', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('audit', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.813', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('flagged', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.823', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('flows', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.844', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('loaded', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.879', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('mixed', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.887', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('naps', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.890', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('outbox', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.911', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of cancelled by e3d718c', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.915', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of children', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.923', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of children ended by e3d718c', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.931', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of dead', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.963', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of requeued by e3d718c', '{"retention":null}', 1, NULL, '2027-01-01 02:20:22.982', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('streamed', '{"retention":null}', 1, NULL, '2027-01-01 02:20:23.000', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('suspects', '{"retention":null}', 1, NULL, '2027-01-01 02:20:23.004', NULL);

INSERT INTO rowq_rejects (stream, message_id, reason) VALUES ('picky', 59, 'Not a number');

INSERT INTO rowq_schedules (name, cron, time_zone, queue, counted_until, fired_at, seen_at, worker_queues, removed_at) VALUES ('kept', '0 0 1 1 *', 'Europe/Berlin', 'ticks', '2020-06-01 00:00:00', NULL, '2020-06-01 00:00:00', '["ticks"]', NULL);

INSERT INTO rowq_schedules (name, cron, time_zone, queue, counted_until, fired_at, seen_at, worker_queues, removed_at) VALUES ('removed', '0 0 1 1 *', 'Europe/Berlin', 'ticks', '2020-06-01 00:00:00', NULL, '2020-06-01 00:00:00', '["ticks"]', '2020-06-01 00:00:00');

INSERT INTO rowq_schedules (name, cron, time_zone, queue, counted_until, fired_at, seen_at, worker_queues, removed_at) VALUES ('revived', '0 0 1 1 *', 'Europe/Berlin', 'ticks', '2020-06-01 00:00:00', NULL, '2020-06-02 00:00:00', '["ticks"]', '2020-06-01 00:00:00');

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'freed', 0, 4952370016234000, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'full', 0, 4952370016234000, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 0', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 1', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 10', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 11', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 12', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 13', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 14', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 15', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 16', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 17', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 18', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 19', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 2', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 20', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 21', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 22', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 23', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 24', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 25', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 26', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 27', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 28', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 29', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 3', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 30', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 31', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 32', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 33', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 34', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 35', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 36', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 37', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 38', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 39', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 4', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 5', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 6', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 7', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 8', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 9', 0, 4952370016287000, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'paused', 0, 221845392000000000, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'resting', 0, 4952370016197000, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'resumed', 0, 0, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'spent', 0, 4952370016234000, 1);

INSERT INTO rowq_signals (workflow_id, name, value, token, sent_at) VALUES (3, 'delivered', '"early"', 6311453194086121013, '2027-01-01 02:19:54.995');

INSERT INTO rowq_signals (workflow_id, name, value, token, sent_at) VALUES (5, 'paid', '"in time"', 8667209718615404195, '2027-01-01 02:19:55.018');

INSERT INTO rowq_signals (workflow_id, name, value, token, sent_at) VALUES (4, 'paid', '"before the dump"', 6333358252149922732, '2027-01-01 02:20:16.445');

INSERT INTO rowq_staged (attempt, chunk, writer, batch, format, body, staged_at) VALUES (347303105653420483, 0, 'loader', 1, 'lines', '"plain é"', '2126-01-01 00:00:00');

INSERT INTO rowq_staged (attempt, chunk, writer, batch, format, body, staged_at) VALUES (8559750155456129110, 0, 'loader', 1, 'drafts', '[["loaded","\"with options\"","json",null,null,"k",null,0,null,null,0,null,null,false,null,null,"acme",null]]', '2126-01-01 00:00:00');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (1, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:55.445', '2027-01-01 02:19:55.445');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (1, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, NULL, '2027-01-01 02:19:55.473', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (2, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:55.575', '2027-01-01 02:19:55.575');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (2, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, '2126-12-08 02:19:55.621', '2027-01-01 02:19:55.621', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (3, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:55.684', '2027-01-01 02:19:55.684');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (3, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, NULL, '2027-01-01 02:19:55.715', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (4, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:55.767', '2027-01-01 02:19:55.767');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (4, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, NULL, '2027-01-01 02:19:55.781', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (5, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:55.846', '2027-01-01 02:19:55.846');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (5, 'paid', 1, 'wait_for', 'done', '"in time"', NULL, NULL, '2027-01-01 02:19:55.858', '2027-01-01 02:19:55.858');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (5, 'last', 2, 'transaction', 'done', NULL, NULL, NULL, '2027-01-01 02:19:55.878', '2027-01-01 02:19:55.878');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (6, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:56.011', '2027-01-01 02:19:56.011');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (6, 'rest', 1, 'sleep', 'waiting', NULL, NULL, '2126-12-08 02:19:56.031', '2027-01-01 02:19:56.031', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (7, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:56.074', '2027-01-01 02:19:56.074');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (7, 'parts', 1, 'gather', 'waiting', NULL, NULL, NULL, '2027-01-01 02:19:56.131', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (8, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:56.200', '2027-01-01 02:19:56.200');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (8, 'parts', 1, 'gather', 'failed', NULL, '1 of 2 children did not succeed. Message 14 in ''parts of dead'' is dead: broken', NULL, '2027-01-01 02:19:56.218', '2027-01-01 02:19:56.860');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (9, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:56.315', '2027-01-01 02:19:56.315');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (9, 'parts', 1, 'gather', 'waiting', NULL, NULL, NULL, '2027-01-01 02:19:56.326', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (10, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:56.417', '2027-01-01 02:19:56.417');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (10, 'parts', 1, 'gather', 'failed', NULL, '1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken', NULL, '2027-01-01 02:19:56.430', '2027-01-01 02:20:04.625');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (11, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:19:56.526', '2027-01-01 02:19:56.526');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (11, 'parts', 1, 'gather', 'waiting', NULL, NULL, NULL, '2027-01-01 02:19:56.557', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (22, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:04.758', '2027-01-01 02:20:04.758');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (22, 'rest', 1, 'sleep', 'waiting', NULL, NULL, '2027-01-01 02:20:09.761', '2027-01-01 02:20:04.761', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (23, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:04.829', '2027-01-01 02:20:04.829');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (23, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, '2027-01-01 02:20:09.839', '2027-01-01 02:20:04.839', NULL);

INSERT INTO rowq_streams (name, queue, lease_token, run, batch, mark, previous_mark, planned, held, pages, rejected, seen_at, test, warning) VALUES ('etl', 'streamed', 614627342521511507, 3208458842282972130, 1, 5399067967373252648, 0, 0, 2, '[[57,58]]', 0, '2020-06-01 00:00:00', NULL, NULL);

INSERT INTO rowq_streams (name, queue, lease_token, run, batch, mark, previous_mark, planned, held, pages, rejected, seen_at, test, warning) VALUES ('picky', 'mixed', 7562491797806775506, 3675862549007413415, 1, 4292930542525967774, 0, 1, 2, '[[59,60]]', 0, '2020-06-01 00:00:00', '{"type":"Column","name":"tenant","comparison":"=","value":"acme"}', NULL);

INSERT INTO rowq_subscriptions (topic, queue, payload_filter) VALUES ('events', 'audit', '[[["total"],{"$gt":1}]]');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'full', '{"max_running":1}', NULL, '{"running":[64],"starts":[[1798770016234000,1]]}', '2027-01-01 02:20:16.244');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'freed', '{"max_running":1}', NULL, '{"running":[67],"starts":[[1798770016234000,1]]}', '2027-01-01 02:20:16.244');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'spent', '{"rate":{"limit":1,"per":3153600000.0}}', NULL, '{"running":[70],"starts":[[1798770016234000,1]]}', '2027-01-01 02:20:16.244');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'paused', NULL, '9000-01-01 00:00:00.000', NULL, '2027-01-01 02:20:16.182');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'resting', NULL, '2126-12-08 02:20:16.197', NULL, '2027-01-01 02:20:16.197');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'resumed', NULL, NULL, NULL, '2027-01-01 02:20:16.200');

INSERT INTO rowq_turns (queue, line, tenant, clear_before, valid_until, used_at) VALUES ('keyed', '0 536fd5a56c585c00', 'acme', NULL, NULL, '2027-01-01 02:20:14.101');

INSERT INTO rowq_turns (queue, line, tenant, clear_before, valid_until, used_at) VALUES ('mixed', '0 f56800c2c5c03f6d', 'acme', NULL, NULL, '2027-01-01 02:20:14.632');

INSERT INTO rowq_turns (queue, line, tenant, clear_before, valid_until, used_at) VALUES ('hooks', '0 536fd5a56c585c00', 'spent', NULL, NULL, '2027-01-01 02:20:16.242');

INSERT INTO rowq_wake_notes (queue, tenant, token) VALUES ('hooks', 'freed', 8667330855154436192);

INSERT INTO rowq_wakeups (workflow_id, token, cancels) VALUES (4, 5290258600497877567, 0);

INSERT INTO rowq_workers (name, host, pid, queues, concurrency, running, started_at, seen_at, revision, declared) VALUES ('vm-27637-c109ce', 'vm', 27637, '["suspects"]', 8, 0, '2027-01-01 02:20:13.680', '2020-06-01 00:00:00', 1, '{"tests":{"suspects":null},"schedules":[]}');

INSERT INTO rowq_writers (name, closed_batch, written, sent, keep_until, origin) VALUES ('loader', 0, 1, 1, NULL, NULL);

