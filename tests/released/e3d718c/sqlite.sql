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

INSERT INTO invoices (id, rowq_status, rowq_due_at, rowq_priority, rowq_attempts, rowq_last_attempt_at, rowq_last_error, rowq_result, rowq_progress, rowq_trail, rowq_crashes, rowq_cancel_requested, rowq_ready_at, rowq_holder, rowq_holder_name, rowq_lease_token) VALUES (1, 'dead', '2026-12-25 16:23:03.976', 0, 1, '2026-12-25 16:23:03.975', 'declined', NULL, NULL, '[{"at":"2026-12-25T16:23:03.976000Z","event":"failed","attempt":1,"error":"declined"}]', 0, 0, '2026-12-25 16:23:03.974', NULL, NULL, 8335238766104958335);

INSERT INTO invoices (id, rowq_status, rowq_due_at, rowq_priority, rowq_attempts, rowq_last_attempt_at, rowq_last_error, rowq_result, rowq_progress, rowq_trail, rowq_crashes, rowq_cancel_requested, rowq_ready_at, rowq_holder, rowq_holder_name, rowq_lease_token) VALUES (2, 'queued', '2026-12-25 16:23:03.974', 0, 0, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_counters (name, latest) VALUES ('export_batch', 1);

INSERT INTO rowq_exports (name, taken_batch, planned_batch, mark, run, seen_at) VALUES ('archive', 0, 0, 4827382634923460890, 2979827679719856847, '2026-12-25 16:23:03.970');

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn) VALUES (1, 1, 'orders', NULL, '{"n":0}', 'json', '{"h":"é"}', 'key 0', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.950', NULL, '2026-12-25 16:23:03.950', '2026-12-25 16:23:03.950', '2026-12-25 16:23:03.951', '2026-12-25 16:23:03.951', 1, 0, 'receiver', NULL, 4322882545306503276, NULL, NULL, NULL, 'done', '{"big":1180591620717411303424}', '2026-12-25 16:23:03.953', 1, 0);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn) VALUES (2, 2, 'orders', NULL, '{"n":1}', 'json', '{"h":"é"}', 'key 1', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.950', NULL, '2026-12-25 16:23:03.950', '2026-12-25 16:23:03.950', '2026-12-25 16:23:03.951', '2026-12-25 16:23:03.951', 1, 0, 'receiver', NULL, 4322882545306503276, NULL, 'No ''such'' thing 😀', '[{"at":"2026-12-25T16:23:03.954000Z","event":"failed","attempt":1,"error":"No ''such'' thing 😀"}]', 'dead', NULL, '2026-12-25 16:23:03.954', 1, 0);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn) VALUES (3, 6, 'orders', NULL, '"cancelled"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.958', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2026-12-25T16:23:03.959000Z","event":"cancelled"}]', 'cancelled', NULL, '2026-12-25 16:23:03.959', 1, 0);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 0', NULL, NULL, 1, '2126-12-01 16:23:03.953');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 1', NULL, NULL, 2, '2126-12-01 16:23:03.954');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 2', 3, NULL, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 3', 5, 4, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (3, 'orders', NULL, '{"n":2}', 'json', '{"h":"é"}', 'key 2', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.950', NULL, '2026-12-25 16:23:03.950', '2026-12-25 16:23:03.950', '2026-12-25 16:23:03.951', '2026-12-25 16:23:03.951', 1, 0, NULL, NULL, NULL, NULL, 'later', '[{"at":"2026-12-25T16:23:03.955000Z","event":"failed","attempt":1,"error":"later"}]', '2126-12-01 16:23:03.955', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (4, 'orders', NULL, '{"n":3}', 'json', '{"h":"é"}', 'key 3', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.950', NULL, '2026-12-25 16:23:03.950', '2026-12-25 16:23:03.950', '2026-12-25 16:23:03.951', '2026-12-25 16:23:03.951', 1, 0, 'receiver', NULL, 4322882545306503276, '{"fraction":0.5,"note":"half"}', NULL, NULL, '2126-12-01 16:23:03.951', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (5, 'orders', NULL, '"replacement"', 'json', NULL, 'key 3', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.957', NULL, '2026-12-25 16:23:03.957', NULL, NULL, NULL, 0, 0, 'key', NULL, NULL, NULL, NULL, NULL, NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (7, 'orders', NULL, '"held"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.960', NULL, '2026-12-25 16:23:03.960', NULL, NULL, NULL, 0, 0, 'hold', NULL, NULL, NULL, NULL, '[{"at":"2026-12-25T16:23:03.961000Z","event":"held"}]', NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (8, 'orders', NULL, '"assigned"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.962', NULL, '2026-12-25 16:23:03.962', NULL, NULL, NULL, 0, 0, 'person', 'ann', 5087899606758829526, NULL, NULL, '[{"at":"2026-12-25T16:23:03.962000Z","event":"assigned","note":"ann"}]', NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (9, 'orders', 'step', '"first"', 'json', NULL, NULL, 'g', 0, NULL, NULL, NULL, '2026-12-25 16:23:03.964', NULL, '2026-12-25 16:23:03.964', NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-25 16:23:03.964', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (10, 'orders', 'step', '"second"', 'json', NULL, NULL, 'g', 0, NULL, NULL, NULL, '2026-12-25 16:23:03.964', NULL, '2026-12-25 16:23:03.964', NULL, NULL, NULL, 0, 0, 'group', NULL, NULL, NULL, NULL, NULL, NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (11, 'orders', NULL, '"AP8="', 'bytes', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.965', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-25 16:23:03.965', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (12, 'orders', NULL, '"plain text"', 'text', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.965', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-25 16:23:03.965', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (13, 'orders', NULL, '"scheduled"', 'json', NULL, NULL, NULL, -5, NULL, 'back', NULL, '2026-12-25 16:23:03.966', '2126-12-01 16:23:03.966', NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-01 16:23:03.966', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (14, 'streamed', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.967', NULL, '2026-12-25 16:23:03.967', '2026-12-25 16:23:03.967', '2026-12-25 16:23:03.969', '2026-12-25 16:23:03.969', 1, 0, 'stream', 'etl', 4646560870847836769, NULL, NULL, NULL, NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (15, 'streamed', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:03.967', NULL, '2026-12-25 16:23:03.967', '2026-12-25 16:23:03.967', '2026-12-25 16:23:03.969', '2026-12-25 16:23:03.969', 1, 0, 'stream', 'etl', 4646560870847836769, NULL, NULL, NULL, NULL, 0);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('table:invoices', '{}', 1, NULL, '2026-12-25 16:23:03.947', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('orders', '{"max_running":50,"rate":{"limit":1000,"per":1.0},"retention":null,"dedupe_window":3153600000.0}', 1, '{"running":[1,2,3,4],"starts":[[1798215783951000,4]]}', '2026-12-25 16:23:03.948', NULL);

INSERT INTO rowq_schedules (name, cron, time_zone, queue, counted_until, fired_at, seen_at) VALUES ('leap day', '0 0 29 2 *', 'UTC', 'audit', '2026-12-25 16:23:03.981', NULL, '2026-12-25 16:23:03.982');

INSERT INTO rowq_streams (name, queue, lease_token, run, batch, mark, previous_mark, planned, held, pages, rejected, seen_at) VALUES ('etl', 'streamed', 4646560870847836769, 4144952909795310413, 1, 6085689954653086619, 0, 0, 2, '[[14,15]]', 0, '2026-12-25 16:23:03.970');

INSERT INTO rowq_subscriptions (topic, queue, payload_filter) VALUES ('events', 'audit', '[[["total"],{"$gt":1}]]');

