CREATE TABLE IF NOT EXISTS rowq_schema (
    version INT NOT NULL,
    applied_at DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (version)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_messages (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    queue VARCHAR(128) NOT NULL,
    kind VARCHAR(128),
    payload MEDIUMTEXT NOT NULL,
    encoding VARCHAR(16) NOT NULL DEFAULT 'json',
    headers MEDIUMTEXT,
    dedupe_key VARCHAR(255),
    group_key VARCHAR(255),
    priority INT NOT NULL DEFAULT 0,
    max_attempts INT,
    reply_to VARCHAR(128),
    moved_from VARCHAR(128),
    sent_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    expires_at DATETIME(6),
    ready_at DATETIME(6),
    first_due_at DATETIME(6),
    first_attempt_at DATETIME(6),
    last_attempt_at DATETIME(6),
    attempts INT NOT NULL DEFAULT 0,
    crashes INT NOT NULL DEFAULT 0,
    holder VARCHAR(16),
    holder_name VARCHAR(128),
    lease_token BIGINT,
    progress MEDIUMTEXT,
    last_error MEDIUMTEXT,
    trail MEDIUMTEXT,
    due_at DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)),
    cancel_requested INT NOT NULL DEFAULT 0,
    CONSTRAINT rowq_messages_payload_is_json CHECK (JSON_VALID(payload)),
    CONSTRAINT rowq_messages_payload_size CHECK (encoding <> 'json' OR LENGTH(payload) <= 1048576),
    CONSTRAINT rowq_messages_due_or_held CHECK (due_at IS NOT NULL OR holder IS NOT NULL),
    CONSTRAINT rowq_messages_name_length CHECK ((LENGTH(queue) BETWEEN 1 AND 128) AND (LENGTH(kind) BETWEEN 1 AND 128)),
    CONSTRAINT rowq_messages_group_length CHECK ((LENGTH(group_key) BETWEEN 1 AND 255)),
    CONSTRAINT rowq_messages_priority_range CHECK ((priority BETWEEN -100 AND 100)),
    CONSTRAINT rowq_messages_due_at_is_utc_time CHECK ((due_at >= TIMESTAMP '1000-01-01 00:00:00')),
    INDEX rowq_messages_due (queue, priority DESC, due_at, id),
    INDEX rowq_messages_group (group_key, queue, id),
    INDEX rowq_messages_expiry (expires_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_history (
    history_id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    id BIGINT NOT NULL,
    queue VARCHAR(128) NOT NULL,
    kind VARCHAR(128),
    payload MEDIUMTEXT NOT NULL,
    encoding VARCHAR(16) NOT NULL DEFAULT 'json',
    headers MEDIUMTEXT,
    dedupe_key VARCHAR(255),
    group_key VARCHAR(255),
    priority INT NOT NULL DEFAULT 0,
    max_attempts INT,
    reply_to VARCHAR(128),
    moved_from VARCHAR(128),
    sent_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    expires_at DATETIME(6),
    ready_at DATETIME(6),
    first_due_at DATETIME(6),
    first_attempt_at DATETIME(6),
    last_attempt_at DATETIME(6),
    attempts INT NOT NULL DEFAULT 0,
    crashes INT NOT NULL DEFAULT 0,
    holder VARCHAR(16),
    holder_name VARCHAR(128),
    lease_token BIGINT,
    progress MEDIUMTEXT,
    last_error MEDIUMTEXT,
    trail MEDIUMTEXT,
    state VARCHAR(16) NOT NULL,
    result MEDIUMTEXT,
    finished_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    export_batch BIGINT,
    withdrawn INT NOT NULL DEFAULT 0,
    INDEX rowq_history_message (id),
    INDEX rowq_history_finished (queue, state, withdrawn, finished_at, history_id),
    INDEX rowq_history_export (export_batch)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_keys (
    queue VARCHAR(128) NOT NULL,
    kind VARCHAR(128) NOT NULL,
    dedupe_key VARCHAR(255) NOT NULL,
    message_id BIGINT,
    previous_id BIGINT,
    ended_id BIGINT,
    keep_until DATETIME(6),
    PRIMARY KEY (queue, kind, dedupe_key),
    INDEX rowq_keys_expiry (keep_until)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_groups (
    queue VARCHAR(128) NOT NULL,
    group_key VARCHAR(255) NOT NULL,
    head_id BIGINT,
    PRIMARY KEY (queue, group_key),
    INDEX rowq_groups_headless (head_id, queue)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_queues (
    name VARCHAR(128) NOT NULL,
    settings MEDIUMTEXT,
    keeps_history INT NOT NULL DEFAULT 1,
    limit_usage MEDIUMTEXT,
    created_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    idle_until DATETIME(6),
    PRIMARY KEY (name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_waiters (
    queue VARCHAR(128) NOT NULL,
    waiting_until DATETIME(6) NOT NULL,
    PRIMARY KEY (queue)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_subscriptions (
    topic VARCHAR(128) NOT NULL,
    queue VARCHAR(128) NOT NULL,
    payload_filter MEDIUMTEXT,
    PRIMARY KEY (topic, queue)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_schedules (
    name VARCHAR(128) NOT NULL,
    cron VARCHAR(255),
    time_zone VARCHAR(128),
    queue VARCHAR(128),
    counted_until DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    fired_at DATETIME(6),
    seen_at DATETIME(6),
    PRIMARY KEY (name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_workers (
    name VARCHAR(128) NOT NULL,
    host VARCHAR(255) NOT NULL,
    pid INT NOT NULL,
    queues MEDIUMTEXT NOT NULL,
    concurrency INT NOT NULL,
    running INT NOT NULL,
    started_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    seen_at DATETIME(6) NOT NULL,
    PRIMARY KEY (name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_streams (
    name VARCHAR(128) NOT NULL,
    queue VARCHAR(128),
    lease_token BIGINT,
    run BIGINT,
    batch BIGINT NOT NULL DEFAULT 0,
    mark BIGINT NOT NULL DEFAULT 0,
    previous_mark BIGINT NOT NULL DEFAULT 0,
    planned INT NOT NULL DEFAULT 0,
    held INT NOT NULL DEFAULT 0,
    pages MEDIUMTEXT,
    rejected BIGINT NOT NULL DEFAULT 0,
    seen_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_rejects (
    stream VARCHAR(128) NOT NULL,
    message_id BIGINT NOT NULL,
    reason MEDIUMTEXT,
    PRIMARY KEY (stream, message_id)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_exports (
    name VARCHAR(128) NOT NULL,
    taken_batch BIGINT NOT NULL DEFAULT 0,
    planned_batch BIGINT NOT NULL DEFAULT 0,
    mark BIGINT NOT NULL DEFAULT 0,
    run BIGINT,
    seen_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_counters (
    name VARCHAR(128) NOT NULL,
    latest BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_staged (
    attempt BIGINT NOT NULL,
    chunk INT NOT NULL,
    writer VARCHAR(128) NOT NULL,
    batch BIGINT NOT NULL,
    format VARCHAR(16) NOT NULL,
    body MEDIUMTEXT NOT NULL,
    staged_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (attempt, chunk),
    INDEX rowq_staged_writer (writer, batch),
    INDEX rowq_staged_age (staged_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_writers (
    name VARCHAR(128) NOT NULL,
    closed_batch BIGINT NOT NULL DEFAULT -1,
    written BIGINT NOT NULL DEFAULT 0,
    sent BIGINT NOT NULL DEFAULT 0,
    keep_until DATETIME(6),
    PRIMARY KEY (name),
    INDEX rowq_writers_expiry (keep_until)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE OR REPLACE VIEW rowq_all AS
SELECT m.id, m.queue, m.kind, m.payload AS payload, m.encoding, m.headers AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, m.crashes, m.last_error, m.sent_at, m.last_attempt_at, CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee,
    CONVERT((CASE WHEN m.holder = 'stream' OR (m.holder IN ('receiver', 'worker', 'once') AND m.due_at > UTC_TIMESTAMP(6)) THEN 'running' WHEN m.holder = 'person' THEN 'assigned' WHEN m.holder = 'hold' THEN 'held' WHEN m.holder = 'key' OR (m.group_key IS NOT NULL AND m.id <> COALESCE((SELECT o.head_id FROM rowq_groups o WHERE o.queue = m.queue AND o.group_key = m.group_key), (SELECT o.id FROM rowq_messages o FORCE INDEX (rowq_messages_group) WHERE o.group_key = m.group_key AND o.queue = m.queue AND o.group_key IS NOT NULL ORDER BY o.group_key, o.queue, o.id LIMIT 1))) THEN 'blocked' WHEN COALESCE(m.due_at, m.ready_at) <= UTC_TIMESTAMP(6) THEN 'ready' WHEN m.attempts > 0 THEN 'retrying' ELSE 'scheduled' END) USING utf8mb4) COLLATE utf8mb4_0900_bin AS state,
    COALESCE(m.due_at, m.ready_at) AS due_at, NULL AS finished_at, NULL AS result
FROM rowq_messages m
UNION ALL
SELECT m.id, m.queue, m.kind, m.payload AS payload, m.encoding, m.headers AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, m.crashes, m.last_error, m.sent_at, m.last_attempt_at, CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee,
    CONVERT(m.state USING utf8mb4) COLLATE utf8mb4_0900_bin, m.ready_at, m.finished_at, m.result
FROM rowq_history m WHERE m.withdrawn = 0;

INSERT INTO rowq_schema (version) VALUES (1) ON DUPLICATE KEY UPDATE rowq_schema.version = rowq_schema.version;

CREATE TABLE invoices (id int PRIMARY KEY);

ALTER TABLE `invoices`
    ADD COLUMN rowq_status VARCHAR(16) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    ADD COLUMN rowq_due_at DATETIME(6) DEFAULT '1970-01-01 00:00:00',
    ADD COLUMN rowq_priority INT NOT NULL DEFAULT 0,
    ADD COLUMN rowq_attempts INT NOT NULL DEFAULT 0,
    ADD COLUMN rowq_last_attempt_at DATETIME(6),
    ADD COLUMN rowq_last_error MEDIUMTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    ADD COLUMN rowq_result MEDIUMTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    ADD COLUMN rowq_progress MEDIUMTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    ADD COLUMN rowq_trail MEDIUMTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    ADD COLUMN rowq_crashes INT NOT NULL DEFAULT 0,
    ADD COLUMN rowq_cancel_requested INT NOT NULL DEFAULT 0,
    ADD COLUMN rowq_ready_at DATETIME(6),
    ADD COLUMN rowq_holder VARCHAR(16) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    ADD COLUMN rowq_holder_name VARCHAR(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    ADD COLUMN rowq_lease_token BIGINT,
    ADD INDEX `invoices_rowq_due` (rowq_status, rowq_priority DESC, rowq_due_at);

INSERT INTO invoices (id, rowq_status, rowq_due_at, rowq_priority, rowq_attempts, rowq_last_attempt_at, rowq_last_error, rowq_result, rowq_progress, rowq_trail, rowq_crashes, rowq_cancel_requested, rowq_ready_at, rowq_holder, rowq_holder_name, rowq_lease_token) VALUES (1, 'dead', '2026-12-25 16:23:04.898769', 0, 1, '2026-12-25 16:23:04.896461', 'declined', NULL, NULL, '[{"at":"2026-12-25T16:23:04.898769Z","event":"failed","attempt":1,"error":"declined"}]', 0, 0, '2026-12-25 16:23:04.891849', NULL, NULL, 1847947147844493148);

INSERT INTO invoices (id, rowq_status, rowq_due_at, rowq_priority, rowq_attempts, rowq_last_attempt_at, rowq_last_error, rowq_result, rowq_progress, rowq_trail, rowq_crashes, rowq_cancel_requested, rowq_ready_at, rowq_holder, rowq_holder_name, rowq_lease_token) VALUES (2, 'queued', '2026-12-25 16:23:04.891849', 0, 0, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_counters (name, latest) VALUES ('export_batch', 1);

INSERT INTO rowq_exports (name, taken_batch, planned_batch, mark, run, seen_at) VALUES ('archive', 0, 0, 7728786626676125984, 8280032899834895656, '2026-12-25 16:23:04.877026');

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn) VALUES (1, 1, 'orders', NULL, '{"n":0}', 'json', '{"h":"é"}', 'key 0', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.822753', NULL, '2026-12-25 16:23:04.822753', '2026-12-25 16:23:04.822753', '2026-12-25 16:23:04.826384', '2026-12-25 16:23:04.826384', 1, 0, 'receiver', NULL, 1622047535588872570, NULL, NULL, NULL, 'done', '{"big":1180591620717411303424}', '2026-12-25 16:23:04.831581', 1, 0);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn) VALUES (2, 2, 'orders', NULL, '{"n":1}', 'json', '{"h":"é"}', 'key 1', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.822753', NULL, '2026-12-25 16:23:04.822753', '2026-12-25 16:23:04.822753', '2026-12-25 16:23:04.826384', '2026-12-25 16:23:04.826384', 1, 0, 'receiver', NULL, 1622047535588872570, NULL, 'No ''such'' thing 😀', '[{"at":"2026-12-25T16:23:04.833564Z","event":"failed","attempt":1,"error":"No ''such'' thing 😀"}]', 'dead', NULL, '2026-12-25 16:23:04.835990', 1, 0);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn) VALUES (3, 6, 'orders', NULL, '"cancelled"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.845435', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2026-12-25T16:23:04.848315Z","event":"cancelled"}]', 'cancelled', NULL, '2026-12-25 16:23:04.850013', 1, 0);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 0', NULL, NULL, 1, '2126-12-01 16:23:04.832508');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 1', NULL, NULL, 2, '2126-12-01 16:23:04.837558');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 2', 3, NULL, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 3', 5, 4, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (3, 'orders', NULL, '{"n":2}', 'json', '{"h":"é"}', 'key 2', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.822753', NULL, '2026-12-25 16:23:04.822753', '2026-12-25 16:23:04.822753', '2026-12-25 16:23:04.826384', '2026-12-25 16:23:04.826384', 1, 0, NULL, NULL, NULL, NULL, 'later', '[{"at":"2026-12-25T16:23:04.838862Z","event":"failed","attempt":1,"error":"later"}]', '2126-12-01 16:23:04.838862', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (4, 'orders', NULL, '{"n":3}', 'json', '{"h":"é"}', 'key 3', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.822753', NULL, '2026-12-25 16:23:04.822753', '2026-12-25 16:23:04.822753', '2026-12-25 16:23:04.826384', '2026-12-25 16:23:04.826384', 1, 0, 'receiver', NULL, 1622047535588872570, '{"fraction":0.5,"note":"half"}', NULL, NULL, '2126-12-01 16:23:04.827784', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (5, 'orders', NULL, '"replacement"', 'json', NULL, 'key 3', NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.844310', NULL, '2026-12-25 16:23:04.844310', NULL, NULL, NULL, 0, 0, 'key', NULL, NULL, NULL, NULL, NULL, NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (7, 'orders', NULL, '"held"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.851114', NULL, '2026-12-25 16:23:04.851114', NULL, NULL, NULL, 0, 0, 'hold', NULL, NULL, NULL, NULL, '[{"at":"2026-12-25T16:23:04.853033Z","event":"held"}]', NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (8, 'orders', NULL, '"assigned"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.854781', NULL, '2026-12-25 16:23:04.854781', NULL, NULL, NULL, 0, 0, 'person', 'ann', 3433469481407919789, NULL, NULL, '[{"at":"2026-12-25T16:23:04.856541Z","event":"assigned","note":"ann"}]', NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (9, 'orders', 'step', '"first"', 'json', NULL, NULL, 'g', 0, NULL, NULL, NULL, '2026-12-25 16:23:04.858481', NULL, '2026-12-25 16:23:04.858481', NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-25 16:23:04.858481', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (10, 'orders', 'step', '"second"', 'json', NULL, NULL, 'g', 0, NULL, NULL, NULL, '2026-12-25 16:23:04.858481', NULL, '2026-12-25 16:23:04.858481', NULL, NULL, NULL, 0, 0, 'group', NULL, NULL, NULL, NULL, NULL, NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (11, 'orders', NULL, '"AP8="', 'bytes', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.859399', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-25 16:23:04.859399', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (12, 'orders', NULL, '"plain text"', 'text', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.859399', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-25 16:23:04.859399', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (13, 'orders', NULL, '"scheduled"', 'json', NULL, NULL, NULL, -5, NULL, 'back', NULL, '2026-12-25 16:23:04.859968', '2126-12-01 16:23:04.859968', NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-01 16:23:04.859968', 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (14, 'streamed', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.861867', NULL, '2026-12-25 16:23:04.861867', '2026-12-25 16:23:04.861867', '2026-12-25 16:23:04.874018', '2026-12-25 16:23:04.874018', 1, 0, 'stream', 'etl', 95086151400181125, NULL, NULL, NULL, NULL, 0);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested) VALUES (15, 'streamed', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2026-12-25 16:23:04.861867', NULL, '2026-12-25 16:23:04.861867', '2026-12-25 16:23:04.861867', '2026-12-25 16:23:04.874018', '2026-12-25 16:23:04.874018', 1, 0, 'stream', 'etl', 95086151400181125, NULL, NULL, NULL, NULL, 0);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('orders', '{"max_running":50,"rate":{"limit":1000,"per":1.0},"retention":null,"dedupe_window":3153600000.0}', 1, '{"running":[1,2,3,4],"starts":[[1798215784826384,4]]}', '2026-12-25 16:23:04.816536', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('table:invoices', '{}', 1, NULL, '2026-12-25 16:23:04.812465', NULL);

INSERT INTO rowq_schedules (name, cron, time_zone, queue, counted_until, fired_at, seen_at) VALUES ('leap day', '0 0 29 2 *', 'UTC', 'audit', '2026-12-25 16:23:04.931300', NULL, '2026-12-25 16:23:04.931916');

INSERT INTO rowq_streams (name, queue, lease_token, run, batch, mark, previous_mark, planned, held, pages, rejected, seen_at) VALUES ('etl', 'streamed', 95086151400181125, 7261337080588026682, 1, 8332995030207738635, 0, 0, 2, '[[14,15]]', 0, '2026-12-25 16:23:04.875351');

INSERT INTO rowq_subscriptions (topic, queue, payload_filter) VALUES ('events', 'audit', '[[["total"],{"$gt":1}]]');

