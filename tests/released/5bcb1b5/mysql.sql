SET @rowq_modes = @@SESSION.sql_mode, SESSION sql_mode = REPLACE(REPLACE(@@SESSION.sql_mode, 'NO_ZERO_DATE', ''), 'TRADITIONAL', '');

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

CREATE TABLE IF NOT EXISTS rowq_revisions (
    revision INT NOT NULL,
    applied_at DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (revision)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

ALTER TABLE rowq_workers ADD COLUMN revision INT;

ALTER TABLE rowq_workers ADD COLUMN declared MEDIUMTEXT;

ALTER TABLE rowq_schedules ADD COLUMN worker_queues MEDIUMTEXT;

ALTER TABLE rowq_schedules ADD COLUMN removed_at DATETIME(6);

ALTER TABLE rowq_groups ADD COLUMN run_end_id INT;

ALTER TABLE rowq_streams ADD COLUMN test MEDIUMTEXT;

ALTER TABLE rowq_streams ADD COLUMN warning MEDIUMTEXT;

ALTER TABLE rowq_writers ADD COLUMN origin MEDIUMTEXT;

ALTER TABLE rowq_history ADD COLUMN run_micros INT;

ALTER TABLE rowq_messages ADD COLUMN tenant VARCHAR(128);

ALTER TABLE rowq_history ADD COLUMN tenant VARCHAR(128);

ALTER TABLE rowq_messages ADD COLUMN shelved INTEGER NOT NULL DEFAULT 0;

ALTER TABLE rowq_messages ADD COLUMN awaited INT;

ALTER TABLE rowq_messages ADD INDEX rowq_messages_tenant (queue, shelved, priority, tenant, due_at, id);

CREATE TABLE IF NOT EXISTS rowq_tenants (
    queue VARCHAR(128) NOT NULL,
    tenant VARCHAR(128) NOT NULL,
    settings MEDIUMTEXT,
    paused_until DATETIME(6),
    limit_usage MEDIUMTEXT,
    used_at DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (queue, tenant)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_shelves (
    queue VARCHAR(128) NOT NULL,
    tenant VARCHAR(128) NOT NULL,
    priority INT NOT NULL,
    wake_at BIGINT NOT NULL DEFAULT 9000000000000000000,
    is_throttled INT NOT NULL DEFAULT 0,
    PRIMARY KEY (queue, tenant, priority)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

ALTER TABLE rowq_shelves ADD INDEX rowq_shelves_wake (queue, wake_at, priority, tenant);

CREATE TABLE IF NOT EXISTS rowq_wake_notes (
    queue VARCHAR(128) NOT NULL,
    tenant VARCHAR(128) NOT NULL,
    token BIGINT NOT NULL,
    PRIMARY KEY (queue, tenant, token)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_turns (
    queue VARCHAR(128) NOT NULL,
    line VARCHAR(128) NOT NULL,
    tenant VARCHAR(128),
    clear_before BIGINT,
    valid_until BIGINT,
    used_at DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (queue, line)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

ALTER TABLE rowq_messages ADD COLUMN parent_id BIGINT;

ALTER TABLE rowq_messages ADD COLUMN workflow_state VARCHAR(16);

ALTER TABLE rowq_history ADD COLUMN parent_id BIGINT;

ALTER TABLE rowq_history ADD COLUMN workflow_state VARCHAR(16);

ALTER TABLE rowq_messages ADD COLUMN waits_for VARCHAR(128);

CREATE TABLE IF NOT EXISTS rowq_steps (
    workflow_id BIGINT NOT NULL,
    name VARCHAR(128) NOT NULL,
    place INT NOT NULL,
    kind VARCHAR(16) NOT NULL,
    state VARCHAR(16) NOT NULL,
    result MEDIUMTEXT,
    error MEDIUMTEXT,
    deadline DATETIME(6),
    started_at DATETIME(6),
    finished_at DATETIME(6),
    PRIMARY KEY (workflow_id, name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_children (
    workflow_id BIGINT NOT NULL,
    child_id BIGINT NOT NULL,
    step INT NOT NULL,
    place INT NOT NULL,
    queue VARCHAR(128) NOT NULL,
    state VARCHAR(16) NOT NULL,
    result MEDIUMTEXT,
    error MEDIUMTEXT,
    PRIMARY KEY (workflow_id, child_id)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

ALTER TABLE rowq_children ADD INDEX rowq_children_open (state, workflow_id, step, child_id);

CREATE TABLE IF NOT EXISTS rowq_signals (
    workflow_id BIGINT NOT NULL,
    name VARCHAR(128) NOT NULL,
    value MEDIUMTEXT,
    token BIGINT NOT NULL,
    sent_at DATETIME(6),
    PRIMARY KEY (workflow_id, name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_wakeups (
    workflow_id BIGINT NOT NULL,
    token BIGINT NOT NULL,
    cancels INT,
    PRIMARY KEY (workflow_id, token)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_inboxes (
    person VARCHAR(128) NOT NULL,
    lease_token BIGINT NOT NULL,
    receipt MEDIUMTEXT,
    request MEDIUMTEXT,
    report MEDIUMTEXT,
    keep_until DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (person, lease_token)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

ALTER TABLE rowq_inboxes ADD INDEX rowq_inboxes_expiry (keep_until);

CREATE TABLE IF NOT EXISTS rowq_logouts (
    login VARCHAR(128) NOT NULL,
    keep_until DATETIME(6),
    PRIMARY KEY (login)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_confirmations (
    name VARCHAR(128) NOT NULL,
    request MEDIUMTEXT,
    counts MEDIUMTEXT,
    error MEDIUMTEXT,
    is_counted INT NOT NULL DEFAULT 0,
    counted_at DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)),
    answer MEDIUMTEXT,
    PRIMARY KEY (name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS rowq_confirmation_parts (
    confirmation VARCHAR(128) NOT NULL,
    part INT NOT NULL,
    section INT NOT NULL,
    entries MEDIUMTEXT,
    changed INT NOT NULL DEFAULT 0,
    skipped INT NOT NULL DEFAULT 0,
    PRIMARY KEY (confirmation, part)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin;

ALTER TABLE rowq_messages COMMENT = 'MERGE_THRESHOLD=10';

ALTER TABLE rowq_messages FORCE;

ALTER TABLE rowq_history FORCE;

CREATE OR REPLACE VIEW rowq_all AS
SELECT m.id, m.queue, m.kind, m.payload AS payload, m.encoding, m.headers AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, m.crashes, m.last_error, m.sent_at, m.last_attempt_at, CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee,
    CONVERT((CASE WHEN m.holder = 'stream' OR (m.holder IN ('receiver', 'worker', 'once') AND m.due_at > UTC_TIMESTAMP(6)) THEN 'running' WHEN m.holder = 'person' THEN 'assigned' WHEN m.holder = 'hold' THEN 'held' WHEN m.holder = 'key' OR (m.group_key IS NOT NULL AND m.id <> COALESCE((SELECT o.head_id FROM rowq_groups o WHERE o.queue = m.queue AND o.group_key = m.group_key), (SELECT o.id FROM rowq_messages o FORCE INDEX (rowq_messages_group) WHERE o.group_key = m.group_key AND o.queue = m.queue AND o.group_key IS NOT NULL ORDER BY o.group_key, o.queue, o.id LIMIT 1))) THEN 'blocked' WHEN COALESCE(m.due_at, m.ready_at) <= UTC_TIMESTAMP(6) THEN 'ready' WHEN m.attempts > 0 THEN 'retrying' ELSE 'scheduled' END) USING utf8mb4) COLLATE utf8mb4_0900_bin AS state,
    COALESCE(m.due_at, m.ready_at) AS due_at, NULL AS finished_at, NULL AS result, m.tenant, m.parent_id
FROM rowq_messages m
UNION ALL
SELECT m.id, m.queue, m.kind, m.payload AS payload, m.encoding, m.headers AS headers, m.dedupe_key, m.group_key, m.priority, m.attempts, m.crashes, m.last_error, m.sent_at, m.last_attempt_at, CASE WHEN m.holder = 'person' THEN m.holder_name END AS assignee,
    CONVERT(m.state USING utf8mb4) COLLATE utf8mb4_0900_bin, m.ready_at, m.finished_at, m.result, m.tenant, m.parent_id
FROM rowq_history m WHERE m.withdrawn = 0;

INSERT INTO rowq_revisions (revision) VALUES (1) ON DUPLICATE KEY UPDATE rowq_revisions.revision = rowq_revisions.revision;

SET SESSION sql_mode = @rowq_modes;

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

INSERT INTO invoices (id, rowq_status, rowq_due_at, rowq_priority, rowq_attempts, rowq_last_attempt_at, rowq_last_error, rowq_result, rowq_progress, rowq_trail, rowq_crashes, rowq_cancel_requested, rowq_ready_at, rowq_holder, rowq_holder_name, rowq_lease_token) VALUES (1, 'dead', '2027-01-01 02:20:34.471284', 0, 1, '2027-01-01 02:20:34.463240', 'declined', NULL, NULL, '[{"at":"2027-01-01T02:20:34.471284Z","event":"failed","attempt":1,"error":"declined"}]', 0, 0, '2027-01-01 02:20:34.413165', NULL, NULL, 4977526396723045349);

INSERT INTO invoices (id, rowq_status, rowq_due_at, rowq_priority, rowq_attempts, rowq_last_attempt_at, rowq_last_error, rowq_result, rowq_progress, rowq_trail, rowq_crashes, rowq_cancel_requested, rowq_ready_at, rowq_holder, rowq_holder_name, rowq_lease_token) VALUES (2, 'queued', '2027-01-01 02:20:34.413165', 0, 0, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL);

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

INSERT INTO rowq_exports (name, taken_batch, planned_batch, mark, run, seen_at) VALUES ('archive', 0, 1, 7127824581432923401, 6760828009447452035, '2020-06-01 00:00:00');

INSERT INTO rowq_groups (queue, group_key, head_id, run_end_id) VALUES ('outbox', 'account', NULL, 49);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (1, 5, 'flows', 'flows', '{"name":"ended"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.579438', NULL, '2027-01-01 02:20:04.579438', '2027-01-01 02:20:04.579438', '2027-01-01 02:20:06.265771', '2027-01-01 02:20:06.265771', 1, 0, 'worker', 'rowq.testing', 4503834980383178261, NULL, NULL, NULL, 'done', '"in time"', '2027-01-01 02:20:06.499113', 1, 0, 128040, NULL, NULL, 'started');

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (2, 12, 'parts of children', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:07.138840', NULL, '2027-01-01 02:20:07.138840', '2027-01-01 02:20:07.138840', '2027-01-01 02:20:08.232948', '2027-01-01 02:20:08.232948', 1, 0, 'receiver', NULL, 7512536706907640477, NULL, NULL, NULL, 'done', '"before the dump"', '2027-01-01 02:20:08.286720', 1, 0, NULL, NULL, 7, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (3, 14, 'parts of dead', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:07.454386', NULL, '2027-01-01 02:20:07.454386', '2027-01-01 02:20:07.454386', '2027-01-01 02:20:08.329044', '2027-01-01 02:20:08.329044', 1, 0, 'receiver', NULL, 7738444302844328963, NULL, 'broken', '[{"at":"2027-01-01T02:20:08.347389Z","event":"failed","attempt":1,"error":"broken"}]', 'dead', NULL, '2027-01-01 02:20:08.375249', 1, 0, NULL, NULL, 8, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (4, 15, 'parts of dead', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:07.454386', NULL, '2027-01-01 02:20:07.454386', '2027-01-01 02:20:07.454386', '2027-01-01 02:20:08.454956', '2027-01-01 02:20:08.454956', 1, 0, 'receiver', NULL, 3217266339861581767, NULL, NULL, NULL, 'done', '"before the dump"', '2027-01-01 02:20:08.490861', 1, 0, NULL, NULL, 8, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (5, 8, 'flows', 'flows', '{"name":"dead"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.591793', NULL, '2027-01-01 02:20:08.560125', '2027-01-01 02:20:04.591793', '2027-01-01 02:20:07.383164', '2027-01-01 02:20:08.614825', 1, 0, 'worker', 'rowq.testing', 750365644277156804, NULL, 'StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 14 in ''parts of dead'' is dead: broken', '[{"at":"2027-01-01T02:20:08.716848Z","event":"failed","attempt":1,"error":"StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 14 in ''parts of dead'' is dead: broken","traceback":"  File \\"tests/released/program.py\\", line 50, in flow\\n    result = (WAITS | SHORT_WAITS)[name](steps, name)\\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\\n  File \\"tests/released/program.py\\", line 15, in _children\\n    return steps.gather(\\"parts\\", [rowq.Draft(n, queue=f\\"parts of {name}\\") for n in range(2)])\\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\\nrowq.model.errors.StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 14 in ''parts of dead'' is dead: broken"}]', 'dead', NULL, '2027-01-01 02:20:08.742862', 1, 0, NULL, NULL, NULL, 'started');

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (6, 18, 'parts of requeued by e3d718c', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:07.901252', NULL, '2027-01-01 02:20:07.901252', '2027-01-01 02:20:07.901252', '2027-01-01 02:20:16.144351', '2027-01-01 02:20:16.144351', 1, 0, 'receiver', NULL, 7855230658679128842, NULL, NULL, NULL, 'done', '"old"', '2027-01-01 02:20:16.167201', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (7, 19, 'parts of requeued by e3d718c', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:07.901252', NULL, '2027-01-01 02:20:07.901252', '2027-01-01 02:20:07.901252', '2027-01-01 02:20:16.144351', '2027-01-01 02:20:16.144351', 1, 0, 'receiver', NULL, 7855230658679128842, NULL, 'broken', '[{"at":"2027-01-01T02:20:16.199307Z","event":"failed","attempt":1,"error":"broken"}]', 'dead', NULL, '2027-01-01 02:20:16.208800', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (8, 10, 'flows', 'flows', '{"name":"requeued by e3d718c"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.603326', NULL, '2027-01-01 02:20:18.628444', '2027-01-01 02:20:04.603326', '2027-01-01 02:20:07.805587', '2027-01-01 02:20:18.743487', 1, 0, 'worker', 'rowq.testing', 1039496305091542840, NULL, 'StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken', '[{"at":"2027-01-01T02:20:18.832481Z","event":"failed","attempt":1,"error":"StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken","traceback":"  File \\"tests/released/program.py\\", line 50, in flow\\n    result = (WAITS | SHORT_WAITS)[name](steps, name)\\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\\n  File \\"tests/released/program.py\\", line 15, in _children\\n    return steps.gather(\\"parts\\", [rowq.Draft(n, queue=f\\"parts of {name}\\") for n in range(2)])\\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\\nrowq.model.errors.StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken"}]', 'dead', NULL, '2027-01-01 02:20:18.851452', 1, 1, NULL, NULL, NULL, 'started');

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (9, 26, 'orders', NULL, '{"n":0}', 'json', '{"h":"é"}', 'key 0', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.196790', NULL, '2027-01-01 02:20:30.196790', '2027-01-01 02:20:30.196790', '2027-01-01 02:20:30.278259', '2027-01-01 02:20:30.278259', 1, 0, 'receiver', NULL, 3731111354365035616, NULL, NULL, NULL, 'done', '{"big":1180591620717411303424}', '2027-01-01 02:20:30.371524', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (10, 27, 'orders', NULL, '{"n":1}', 'json', '{"h":"é"}', 'key 1', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.196790', NULL, '2027-01-01 02:20:30.196790', '2027-01-01 02:20:30.196790', '2027-01-01 02:20:30.278259', '2027-01-01 02:20:30.278259', 1, 0, 'receiver', NULL, 3731111354365035616, NULL, 'No ''such'' thing 😀', '[{"at":"2027-01-01T02:20:30.411648Z","event":"failed","attempt":1,"error":"No ''such'' thing 😀"}]', 'dead', NULL, '2027-01-01 02:20:30.437008', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (11, 31, 'orders', NULL, '"cancelled"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.607208', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:30.629459Z","event":"cancelled"}]', 'cancelled', NULL, '2027-01-01 02:20:30.660940', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (12, 39, 'keyed', NULL, '"ended"', 'json', NULL, 'ended', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.915695', NULL, '2027-01-01 02:20:30.915695', '2027-01-01 02:20:30.915695', '2027-01-01 02:20:31.089963', '2027-01-01 02:20:31.089963', 1, 0, 'receiver', NULL, 2131796966999635031, NULL, NULL, NULL, 'done', NULL, '2027-01-01 02:20:31.145669', 1, 0, NULL, 'acme', NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (13, 47, 'outbox', NULL, '0', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:31.341359', NULL, '2027-01-01 02:20:31.341359', '2027-01-01 02:20:31.341359', '2027-01-01 02:20:31.346202', '2027-01-01 02:20:31.346202', 1, 0, 'receiver', NULL, 5181417045839396096, NULL, NULL, NULL, 'done', NULL, '2027-01-01 02:20:31.439421', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (14, 55, 'refunds', NULL, '"finished"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.490619', NULL, '2027-01-01 02:20:31.490619', '2027-01-01 02:20:31.490619', '2027-01-01 02:20:31.639230', '2027-01-01 02:20:31.639230', 0, 0, 'person', 'cy', 8566282306663774059, NULL, NULL, '[{"at":"2027-01-01T02:20:31.639230Z","event":"taken","by":"cy"},{"at":"2027-01-01T02:20:31.660565Z","event":"finished","note":"reject","by":"cy","comment":"No receipt"}]', 'done', 'false', '2027-01-01 02:20:31.675171', 1, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (15, 70, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, '2027-01-01 02:20:34.566802', '2027-01-01 02:20:34.566802', '2027-01-01 02:20:34.608218', '2027-01-01 02:20:34.608218', 1, 0, 'receiver', NULL, 4761316416409930537, NULL, NULL, NULL, 'done', NULL, '2027-01-01 02:20:34.645023', NULL, 0, NULL, 'spent', NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (16, 67, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, '2027-01-01 02:20:34.566802', '2027-01-01 02:20:34.566802', '2027-01-01 02:20:34.608218', '2027-01-01 02:20:34.608218', 1, 0, 'receiver', NULL, 4761316416409930537, NULL, NULL, NULL, 'done', NULL, '2027-01-01 02:20:35.331243', NULL, 0, NULL, 'freed', NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (17, 16, 'parts of children ended by e3d718c', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:07.655794', NULL, '2027-01-01 02:20:07.655794', '2027-01-01 02:20:07.655794', '2027-01-01 02:20:42.100195', '2027-01-01 02:20:42.100195', 1, 0, 'receiver', NULL, 5984024053809714789, NULL, NULL, NULL, 'done', '"old"', '2027-01-01 02:20:42.132610', NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (18, 17, 'parts of children ended by e3d718c', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:07.655794', NULL, '2027-01-01 02:20:07.655794', '2027-01-01 02:20:07.655794', '2027-01-01 02:20:42.100195', '2027-01-01 02:20:42.100195', 1, 0, 'receiver', NULL, 5984024053809714789, NULL, NULL, NULL, 'done', '"old"', '2027-01-01 02:20:42.158280', NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_history (history_id, id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, state, result, finished_at, export_batch, withdrawn, run_micros, tenant, parent_id, workflow_state) VALUES (19, 11, 'flows', 'flows', '{"name":"cancelled by e3d718c"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.612509', NULL, '2027-01-01 02:20:04.612509', '2027-01-01 02:20:04.612509', '2027-01-01 02:20:08.002485', '2027-01-01 02:20:08.002485', 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:42.298818Z","event":"cancelled"}]', 'cancelled', NULL, '2027-01-01 02:20:42.320740', NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_inboxes (person, lease_token, receipt, request, report, keep_until) VALUES ('ann', 7, 'WyJyZWZ1bmRzIiw1Miw3XQ', NULL, NULL, '2126-01-01 00:00:00');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'ended', NULL, NULL, 39, '2126-12-08 02:20:31.161043');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'live', 44, NULL, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'replaced', 46, NULL, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'running', 42, 40, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'shared', 43, 41, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('keyed', '', 'window', NULL, NULL, 45, '2126-12-08 02:20:31.291266');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('mail.fifo', '', '2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824', NULL, NULL, 63, '2027-01-01 02:25:34.163389');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 0', NULL, NULL, 26, '2126-12-08 02:20:30.400099');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 1', NULL, NULL, 27, '2126-12-08 02:20:30.469023');

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 2', 28, NULL, NULL, NULL);

INSERT INTO rowq_keys (queue, kind, dedupe_key, message_id, previous_id, ended_id, keep_until) VALUES ('orders', '', 'key 3', 30, 29, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (1, 'flows', 'flows', '{"name":"signal"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.534527', NULL, '2027-01-01 02:20:04.534527', '2027-01-01 02:20:04.534527', '2027-01-01 02:20:05.222572', '2027-01-01 02:20:05.222572', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (2, 'flows', 'flows', '{"name":"signal or timeout"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.543138', NULL, '2027-01-01 02:20:04.543138', '2027-01-01 02:20:04.543138', '2027-01-01 02:20:05.484194', '2027-01-01 02:20:05.484194', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:05.605207', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (3, 'flows', 'flows', '{"name":"early signal"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.560375', NULL, '2027-01-01 02:20:04.560375', '2027-01-01 02:20:04.560375', '2027-01-01 02:20:05.828148', '2027-01-01 02:20:05.828148', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (4, 'flows', 'flows', '{"name":"woken"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.574986', NULL, '2027-01-01 02:20:04.574986', '2027-01-01 02:20:04.574986', '2027-01-01 02:20:06.056372', '2027-01-01 02:20:06.056372', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (6, 'flows', 'flows', '{"name":"sleep"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.582872', NULL, '2027-01-01 02:20:04.582872', '2027-01-01 02:20:04.582872', '2027-01-01 02:20:06.596987', '2027-01-01 02:20:06.596987', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:06.731752', 0, NULL, 0, NULL, NULL, 'started', 'rest');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (7, 'flows', 'flows', '{"name":"children"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.585800', NULL, '2027-01-01 02:20:04.585800', '2027-01-01 02:20:04.585800', '2027-01-01 02:20:06.918932', '2027-01-01 02:20:06.918932', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00', 0, NULL, 0, NULL, NULL, 'started', 'parts');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (9, 'flows', 'flows', '{"name":"children ended by e3d718c"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.597721', NULL, '2027-01-01 02:20:04.597721', '2027-01-01 02:20:04.597721', '2027-01-01 02:20:07.576732', '2027-01-01 02:20:07.576732', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '9000-01-01 00:00:00', 0, NULL, 0, NULL, NULL, 'started', 'parts');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (10, 'flows', 'flows', '{"name":"requeued by e3d718c"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:04.603326', NULL, '2027-01-01 02:20:18.628444', NULL, NULL, '2027-01-01 02:20:18.743487', 0, 0, NULL, NULL, NULL, NULL, 'StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken', '[{"at":"2027-01-01T02:20:18.832481Z","event":"failed","attempt":1,"error":"StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken","traceback":"  File \\"tests/released/program.py\\", line 50, in flow\\n    result = (WAITS | SHORT_WAITS)[name](steps, name)\\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\\n  File \\"tests/released/program.py\\", line 15, in _children\\n    return steps.gather(\\"parts\\", [rowq.Draft(n, queue=f\\"parts of {name}\\") for n in range(2)])\\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\\nrowq.model.errors.StepFailed: Step ''parts'' failed: 1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken"},{"at":"2027-01-01T02:20:42.197462Z","event":"requeued","attempt":1,"note":"was dead"}]', '2027-01-01 02:20:42.197462', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (13, 'parts of children', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:07.138840', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:07.138840', 0, NULL, 0, NULL, 7, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (20, 'parts of cancelled by e3d718c', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:08.039645', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:08.039645', 0, NULL, 0, NULL, 11, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (21, 'parts of cancelled by e3d718c', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:08.039645', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:08.039645', 0, NULL, 0, NULL, 11, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (22, 'naps', 'naps', '{"name":"overdue sleep"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:18.928141', NULL, '2027-01-01 02:20:18.928141', '2027-01-01 02:20:18.928141', '2027-01-01 02:20:18.987360', '2027-01-01 02:20:18.987360', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:24.057905', 0, NULL, 0, NULL, NULL, 'started', 'rest');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (23, 'naps', 'naps', '{"name":"overdue timeout"}', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:18.929906', NULL, '2027-01-01 02:20:18.929906', '2027-01-01 02:20:18.929906', '2027-01-01 02:20:19.135475', '2027-01-01 02:20:19.135475', 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:24.193699', 0, NULL, 0, NULL, NULL, 'started', 'paid');

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (24, 'suspects', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:21.834940', NULL, '2027-01-01 02:20:21.834940', '2027-01-01 02:20:21.834940', '2027-01-01 02:20:29.938632', '2027-01-01 02:20:29.938632', 1, 2, 'worker', 'vm-28183-483fe6 (shared trial)', 123320655801079814, NULL, NULL, NULL, '2020-06-01 00:00:00', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (25, 'suspects', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:21.834940', NULL, '2027-01-01 02:20:21.834940', '2027-01-01 02:20:21.834940', '2027-01-01 02:20:29.938632', '2027-01-01 02:20:29.938632', 1, 2, 'worker', 'vm-28183-483fe6 (shared trial)', 123320655801079814, NULL, NULL, NULL, '2020-06-01 00:00:00', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (28, 'orders', NULL, '{"n":2}', 'json', '{"h":"é"}', 'key 2', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.196790', NULL, '2027-01-01 02:20:30.196790', '2027-01-01 02:20:30.196790', '2027-01-01 02:20:30.278259', '2027-01-01 02:20:30.278259', 1, 0, NULL, NULL, NULL, NULL, 'later', '[{"at":"2027-01-01T02:20:30.508680Z","event":"failed","attempt":1,"error":"later"}]', '2126-12-08 02:20:30.508680', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (29, 'orders', NULL, '{"n":3}', 'json', '{"h":"é"}', 'key 3', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.196790', NULL, '2027-01-01 02:20:30.196790', '2027-01-01 02:20:30.196790', '2027-01-01 02:20:30.278259', '2027-01-01 02:20:30.278259', 1, 0, 'receiver', NULL, 3731111354365035616, '{"fraction":0.5,"note":"half"}', NULL, NULL, '2126-12-08 02:20:30.278259', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (30, 'orders', NULL, '"replacement"', 'json', NULL, 'key 3', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.596614', NULL, '2027-01-01 02:20:30.596614', NULL, NULL, NULL, 0, 0, 'key', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (32, 'orders', NULL, '"held"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.666698', NULL, '2027-01-01 02:20:30.666698', NULL, NULL, NULL, 0, 0, 'hold', NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:30.689033Z","event":"held"}]', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (33, 'orders', NULL, '"assigned"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.701951', NULL, '2027-01-01 02:20:30.701951', NULL, NULL, NULL, 0, 0, 'person', 'ann', 3501069416921916833, NULL, NULL, '[{"at":"2027-01-01T02:20:30.728301Z","event":"assigned","note":"ann"}]', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (34, 'orders', 'step', '"first"', 'json', NULL, NULL, 'g', 0, NULL, NULL, NULL, '2027-01-01 02:20:30.824744', NULL, '2027-01-01 02:20:30.824744', NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:30.824744', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (35, 'orders', 'step', '"second"', 'json', NULL, NULL, 'g', 0, NULL, NULL, NULL, '2027-01-01 02:20:30.824744', NULL, '2027-01-01 02:20:30.824744', NULL, NULL, NULL, 0, 0, 'group', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (36, 'orders', NULL, '"AP8="', 'bytes', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.841429', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:30.841429', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (37, 'orders', NULL, '"plain text"', 'text', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.841429', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:30.841429', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (38, 'orders', NULL, '"scheduled"', 'json', NULL, NULL, NULL, -5, NULL, 'back', NULL, '2027-01-01 02:20:30.848925', '2126-12-08 02:20:30.848925', NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:30.848925', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (40, 'keyed', NULL, '"running"', 'json', NULL, 'running', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:30.993509', NULL, '2027-01-01 02:20:30.993509', '2027-01-01 02:20:30.993509', '2027-01-01 02:20:31.089963', '2027-01-01 02:20:31.089963', 1, 0, 'receiver', NULL, 2131796966999635031, NULL, NULL, NULL, '2126-12-08 02:20:31.089963', 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (41, 'keyed', NULL, '"shared"', 'json', NULL, 'shared', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.020645', NULL, '2027-01-01 02:20:31.020645', '2027-01-01 02:20:31.020645', '2027-01-01 02:20:31.108415', '2027-01-01 02:20:31.108415', 1, 0, 'receiver', NULL, 2131796966999635031, NULL, NULL, NULL, '2126-12-08 02:20:31.108415', 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (42, 'keyed', NULL, '"behind running"', 'json', NULL, 'running', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.195728', NULL, '2027-01-01 02:20:31.195728', NULL, NULL, NULL, 0, 0, 'key', NULL, NULL, NULL, NULL, NULL, NULL, 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (43, 'keyed', NULL, '"behind shared"', 'json', NULL, 'shared', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.238193', NULL, '2027-01-01 02:20:31.238193', NULL, NULL, NULL, 0, 0, 'key', NULL, NULL, NULL, NULL, NULL, NULL, 0, 'globex', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (44, 'keyed', NULL, '"live"', 'json', NULL, 'live', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.267434', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:31.267434', 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (45, 'keyed', NULL, '"window"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.290386', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:31.290386', 0, 'globex', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (46, 'keyed', NULL, '"replacement"', 'json', NULL, 'replaced', NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.314700', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:31.327980Z","event":"replaced"}]', '2027-01-01 02:20:31.327980', 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (48, 'outbox', NULL, '1', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:31.341359', NULL, '2027-01-01 02:20:31.341359', '2027-01-01 02:20:31.341359', '2027-01-01 02:20:31.346202', '2027-01-01 02:20:31.346202', 1, 0, 'receiver', NULL, 5181417045839396096, NULL, NULL, NULL, '2126-12-08 02:20:31.346202', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (49, 'outbox', NULL, '2', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:31.341359', NULL, '2027-01-01 02:20:31.341359', '2027-01-01 02:20:31.341359', '2027-01-01 02:20:31.346202', '2027-01-01 02:20:31.346202', 1, 0, 'receiver', NULL, 5181417045839396096, NULL, NULL, NULL, '2126-12-08 02:20:31.346202', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (50, 'outbox', NULL, '3', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:31.341359', NULL, '2027-01-01 02:20:31.341359', NULL, NULL, NULL, 0, 0, 'group', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (51, 'outbox', NULL, '4', 'json', NULL, NULL, 'account', 0, NULL, NULL, NULL, '2027-01-01 02:20:31.341359', NULL, '2027-01-01 02:20:31.341359', NULL, NULL, NULL, 0, 0, 'group', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (52, 'refunds', NULL, '"ann''s"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.490619', NULL, '2027-01-01 02:20:31.490619', '2027-01-01 02:20:31.490619', '2027-01-01 02:20:31.524416', '2027-01-01 02:20:31.524416', 0, 0, 'person', 'ann', 7, NULL, NULL, '[{"at":"2027-01-01T02:20:31.524416Z","event":"taken","by":"ann"}]', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (53, 'refunds', NULL, '"bob''s"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.490619', NULL, '2027-01-01 02:20:31.490619', '2027-01-01 02:20:31.490619', '2027-01-01 02:20:31.562828', '2027-01-01 02:20:31.562828', 0, 0, 'person', 'bob', 1736816841594790082, NULL, NULL, '[{"at":"2027-01-01T02:20:31.562828Z","event":"taken","by":"ann"},{"at":"2027-01-01T02:20:31.741834Z","event":"assigned","note":"bob","by":"mia","comment":"Away"}]', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (54, 'refunds', NULL, '"deferred"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.490619', NULL, '2027-01-01 02:20:31.490619', '2027-01-01 02:20:31.490619', '2027-01-01 02:20:31.592580', '2027-01-01 02:20:31.592580', 0, 0, NULL, NULL, NULL, NULL, NULL, '[{"at":"2027-01-01T02:20:31.592580Z","event":"taken","by":"cy"},{"at":"2027-01-01T02:20:31.617374Z","event":"deferred","note":"cy","by":"cy","comment":"No photo"}]', '2126-12-08 02:20:31.615325', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (56, 'refunds', NULL, '"doubtful"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.490619', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:31.490619', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (57, 'streamed', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.778096', NULL, '2027-01-01 02:20:31.778096', '2027-01-01 02:20:31.778096', '2027-01-01 02:20:32.066233', '2027-01-01 02:20:32.066233', 1, 0, 'stream', 'etl', 4376325888578401393, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (58, 'streamed', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:31.778096', NULL, '2027-01-01 02:20:31.778096', '2027-01-01 02:20:31.778096', '2027-01-01 02:20:32.066233', '2027-01-01 02:20:32.066233', 1, 0, 'stream', 'etl', 4376325888578401393, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (59, 'mixed', NULL, '"bad"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:32.082696', NULL, '2027-01-01 02:20:32.082696', '2027-01-01 02:20:32.082696', '2027-01-01 02:20:32.354177', '2027-01-01 02:20:32.354177', 1, 0, 'stream', 'picky', 3212243940070832866, NULL, NULL, NULL, NULL, 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (60, 'mixed', NULL, '"good"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:32.094654', NULL, '2027-01-01 02:20:32.094654', '2027-01-01 02:20:32.094654', '2027-01-01 02:20:32.354177', '2027-01-01 02:20:32.354177', 1, 0, 'stream', 'picky', 3212243940070832866, NULL, NULL, NULL, NULL, 0, 'acme', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (61, 'mixed', NULL, '"other"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:32.094654', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:32.094654', 0, 'globex', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (62, 'loaded', NULL, '"published"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:32.727410', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:32.727410', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (63, 'mail.fifo', NULL, '"hello"', 'text', '{"n":{"DataType":"Number","StringValue":"1"},"AWS.MessageDeduplicationId":"2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"}', NULL, 'g', 0, NULL, NULL, NULL, '2027-01-01 02:20:34.153717', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.153717', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (64, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, '2027-01-01 02:20:34.566802', '2027-01-01 02:20:34.566802', '2027-01-01 02:20:34.608218', '2027-01-01 02:20:34.608218', 1, 0, 'receiver', NULL, 4761316416409930537, NULL, NULL, NULL, '2126-12-08 02:20:34.608218', 0, 'full', 1, 1, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (65, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'full', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (66, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'full', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (68, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'freed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (69, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'freed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (71, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'spent', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (72, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'spent', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (73, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'paused', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (74, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'paused', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (75, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'paused', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (76, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'resting', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (77, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'resting', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (78, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'resting', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (79, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'resumed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (80, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'resumed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (81, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:34.566802', 0, 'resumed', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (82, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 0', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (83, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 1', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (84, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 2', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (85, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 3', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (86, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 4', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (87, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 5', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (88, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 6', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (89, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 7', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (90, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 8', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (91, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 9', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (92, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 10', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (93, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 11', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (94, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 12', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (95, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 13', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (96, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 14', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (97, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 15', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (98, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 16', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (99, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 17', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (100, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 18', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (101, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 19', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (102, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 20', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (103, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 21', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (104, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 22', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (105, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 23', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (106, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 24', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (107, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 25', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (108, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 26', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (109, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 27', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (110, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 28', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (111, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 29', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (112, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 30', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (113, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 31', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (114, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 32', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (115, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 33', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (116, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 34', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (117, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 35', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (118, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 36', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (119, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 37', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (120, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 38', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (121, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:34.655682', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-08 02:20:34.655682', 0, 'idle 39', 1, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (122, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', 0, 'new', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (123, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', 0, 'new', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (124, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', 0, 'new', 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (125, 'hooks', NULL, '0', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (126, 'hooks', NULL, '1', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (127, 'hooks', NULL, '2', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:35.400355', 0, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_messages (id, queue, kind, payload, encoding, headers, dedupe_key, group_key, priority, max_attempts, reply_to, moved_from, sent_at, expires_at, ready_at, first_due_at, first_attempt_at, last_attempt_at, attempts, crashes, holder, holder_name, lease_token, progress, last_error, trail, due_at, cancel_requested, tenant, shelved, awaited, parent_id, workflow_state, waits_for) VALUES (128, 'flagged', NULL, '"cancelled while its lease lapsed"', 'json', NULL, NULL, NULL, 0, NULL, NULL, NULL, '2027-01-01 02:20:44.171284', NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-01 02:20:44.171284', 1, NULL, 0, NULL, NULL, NULL, NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('audit', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.352112', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('flagged', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.391665', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('flows', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.417217', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('hooks', '{"retention":null,"extensions":{"tenant_rate":{"limit":1000,"per":1.0},"tenant_max_running":2}}', 1, NULL, '2027-01-01 02:20:34.496942', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('keyed', '{"retention":null,"dedupe_window":3153600000.0}', 1, NULL, '2027-01-01 02:20:30.871616', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('loaded', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.519150', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('mail.fifo', '{"max_attempts":2147483647,"retention":null,"tags":{"team":"é"},"extensions":{"sqs":{"attributes":{"ContentBasedDeduplication":"true","VisibilityTimeout":"77"},"modified_at":0}}}', 1, NULL, '2027-01-01 02:20:34.028681', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('mixed', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.559736', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('naps', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.575827', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('orders', '{"max_running":50,"rate":{"limit":1000,"per":1.0},"retention":null,"dedupe_window":3153600000.0}', 1, '{"running":[26,27,28,29],"starts":[[1798770030278259,4]]}', '2027-01-01 02:20:30.093718', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('outbox', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.613952', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of cancelled by e3d718c', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.620930', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of children', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.641735', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of children ended by e3d718c', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.657961', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of dead', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.679823', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('parts of requeued by e3d718c', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.693543', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('refunds', '{"retention":null,"extensions":{"stages":["legal"],"outcomes":{"approve":true,"reject":false}}}', 1, NULL, '2027-01-01 02:20:31.456505', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('streamed', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.728732', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('suspects', '{"retention":null}', 1, NULL, '2027-01-01 02:20:44.735211', NULL);

INSERT INTO rowq_queues (name, settings, keeps_history, limit_usage, created_at, idle_until) VALUES ('table:invoices', '{}', 1, NULL, '2027-01-01 02:20:04.504756', NULL);

INSERT INTO rowq_rejects (stream, message_id, reason) VALUES ('picky', 59, 'Not a number');

INSERT INTO rowq_schedules (name, cron, time_zone, queue, counted_until, fired_at, seen_at, worker_queues, removed_at) VALUES ('kept', '0 0 1 1 *', 'Europe/Berlin', 'ticks', '2020-06-01 00:00:00', NULL, '2020-06-01 00:00:00', '["ticks"]', NULL);

INSERT INTO rowq_schedules (name, cron, time_zone, queue, counted_until, fired_at, seen_at, worker_queues, removed_at) VALUES ('removed', '0 0 1 1 *', 'Europe/Berlin', 'ticks', '2020-06-01 00:00:00', NULL, '2020-06-01 00:00:00', '["ticks"]', '2020-06-01 00:00:00');

INSERT INTO rowq_schedules (name, cron, time_zone, queue, counted_until, fired_at, seen_at, worker_queues, removed_at) VALUES ('revived', '0 0 1 1 *', 'Europe/Berlin', 'ticks', '2020-06-01 00:00:00', NULL, '2020-06-02 00:00:00', '["ticks"]', '2020-06-01 00:00:00');

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'freed', 0, 4952370034608218, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'full', 0, 4952370034608218, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 0', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 1', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 10', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 11', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 12', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 13', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 14', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 15', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 16', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 17', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 18', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 19', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 2', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 20', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 21', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 22', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 23', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 24', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 25', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 26', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 27', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 28', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 29', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 3', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 30', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 31', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 32', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 33', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 34', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 35', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 36', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 37', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 38', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 39', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 4', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 5', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 6', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 7', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 8', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'idle 9', 0, 4952370034655682, 0);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'paused', 0, 221845392000000000, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'resting', 0, 4952370034558916, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'resumed', 0, 0, 1);

INSERT INTO rowq_shelves (queue, tenant, priority, wake_at, is_throttled) VALUES ('hooks', 'spent', 0, 4952370034608218, 1);

INSERT INTO rowq_signals (workflow_id, name, value, token, sent_at) VALUES (3, 'delivered', '"early"', 9161499330354061472, '2027-01-01 02:20:04.639602');

INSERT INTO rowq_signals (workflow_id, name, value, token, sent_at) VALUES (4, 'paid', '"before the dump"', 361871143576743523, '2027-01-01 02:20:35.422832');

INSERT INTO rowq_signals (workflow_id, name, value, token, sent_at) VALUES (5, 'paid', '"in time"', 9179733944711946754, '2027-01-01 02:20:04.714596');

INSERT INTO rowq_staged (attempt, chunk, writer, batch, format, body, staged_at) VALUES (5027138498979270874, 0, 'loader', 1, 'drafts', '[["loaded","\\"with options\\"","json",null,null,"k",null,0,null,null,0,null,null,false,null,null,"acme",null]]', '2126-01-01 00:00:00');

INSERT INTO rowq_staged (attempt, chunk, writer, batch, format, body, staged_at) VALUES (6786258259299533714, 0, 'loader', 1, 'array', '["\\"plain é\\""]', '2126-01-01 00:00:00');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (1, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:05.285958', '2027-01-01 02:20:05.286009');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (1, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, NULL, '2027-01-01 02:20:05.347089', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (2, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:05.523475', '2027-01-01 02:20:05.523524');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (2, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, '2126-12-08 02:20:05.605207', '2027-01-01 02:20:05.619618', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (3, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:05.865811', '2027-01-01 02:20:05.865846');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (3, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, NULL, '2027-01-01 02:20:05.887001', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (4, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:06.095424', '2027-01-01 02:20:06.095469');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (4, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, NULL, '2027-01-01 02:20:06.130118', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (5, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:06.300104', '2027-01-01 02:20:06.300139');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (5, 'last', 2, 'transaction', 'done', NULL, NULL, NULL, '2027-01-01 02:20:06.405843', '2027-01-01 02:20:06.405917');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (5, 'paid', 1, 'wait_for', 'done', '"in time"', NULL, NULL, '2027-01-01 02:20:06.348240', '2027-01-01 02:20:06.353659');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (6, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:06.680630', '2027-01-01 02:20:06.680667');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (6, 'rest', 1, 'sleep', 'waiting', NULL, NULL, '2126-12-08 02:20:06.731752', '2027-01-01 02:20:06.759987', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (7, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:07.025670', '2027-01-01 02:20:07.025697');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (7, 'parts', 1, 'gather', 'waiting', NULL, NULL, NULL, '2027-01-01 02:20:07.168243', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (8, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:07.417072', '2027-01-01 02:20:07.417112');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (8, 'parts', 1, 'gather', 'failed', NULL, '1 of 2 children did not succeed. Message 14 in ''parts of dead'' is dead: broken', NULL, '2027-01-01 02:20:07.464521', '2027-01-01 02:20:08.672271');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (9, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:07.611604', '2027-01-01 02:20:07.611644');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (9, 'parts', 1, 'gather', 'waiting', NULL, NULL, NULL, '2027-01-01 02:20:07.669352', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (10, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:07.858794', '2027-01-01 02:20:07.858839');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (10, 'parts', 1, 'gather', 'failed', NULL, '1 of 2 children did not succeed. Message 19 in ''parts of requeued by e3d718c'' is dead: broken', NULL, '2027-01-01 02:20:07.917096', '2027-01-01 02:20:18.809660');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (11, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:08.017043', '2027-01-01 02:20:08.017083');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (11, 'parts', 1, 'gather', 'waiting', NULL, NULL, NULL, '2027-01-01 02:20:08.053432', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (22, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:19.035573', '2027-01-01 02:20:19.035613');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (22, 'rest', 1, 'sleep', 'waiting', NULL, NULL, '2027-01-01 02:20:24.057905', '2027-01-01 02:20:19.066587', NULL);

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (23, 'first', 0, 'run', 'done', NULL, NULL, NULL, '2027-01-01 02:20:19.173968', '2027-01-01 02:20:19.173994');

INSERT INTO rowq_steps (workflow_id, name, place, kind, state, result, error, deadline, started_at, finished_at) VALUES (23, 'paid', 1, 'wait_for', 'waiting', NULL, NULL, '2027-01-01 02:20:24.193699', '2027-01-01 02:20:19.197330', NULL);

INSERT INTO rowq_streams (name, queue, lease_token, run, batch, mark, previous_mark, planned, held, pages, rejected, seen_at, test, warning) VALUES ('etl', 'streamed', 4376325888578401393, 3896598692481005713, 1, 6702252170228961742, 0, 0, 2, '[[57,58]]', 0, '2020-06-01 00:00:00', NULL, NULL);

INSERT INTO rowq_streams (name, queue, lease_token, run, batch, mark, previous_mark, planned, held, pages, rejected, seen_at, test, warning) VALUES ('picky', 'mixed', 3212243940070832866, 3818631840321846071, 1, 7026847298172843366, 0, 1, 2, '[[59,60]]', 0, '2020-06-01 00:00:00', '{"type":"Column","name":"tenant","comparison":"=","value":"acme"}', NULL);

INSERT INTO rowq_subscriptions (topic, queue, payload_filter) VALUES ('events', 'audit', '[[["total"],{"$gt":1}]]');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'freed', '{"max_running":1}', NULL, '{"running":[67],"starts":[[1798770034608218,1]]}', '2027-01-01 02:20:34.633155');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'full', '{"max_running":1}', NULL, '{"running":[64],"starts":[[1798770034608218,1]]}', '2027-01-01 02:20:34.633155');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'paused', NULL, '9000-01-01 00:00:00', NULL, '2027-01-01 02:20:34.542259');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'resting', NULL, '2126-12-08 02:20:34.558916', NULL, '2027-01-01 02:20:34.558261');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'resumed', NULL, NULL, NULL, '2027-01-01 02:20:34.562111');

INSERT INTO rowq_tenants (queue, tenant, settings, paused_until, limit_usage, used_at) VALUES ('hooks', 'spent', '{"rate":{"limit":1,"per":3153600000.0}}', NULL, '{"running":[70],"starts":[[1798770034608218,1]]}', '2027-01-01 02:20:34.633155');

INSERT INTO rowq_turns (queue, line, tenant, clear_before, valid_until, used_at) VALUES ('hooks', '0 536fd5a56c585c00', 'spent', NULL, NULL, '2027-01-01 02:20:34.631858');

INSERT INTO rowq_turns (queue, line, tenant, clear_before, valid_until, used_at) VALUES ('keyed', '0 536fd5a56c585c00', 'acme', NULL, NULL, '2027-01-01 02:20:31.117668');

INSERT INTO rowq_turns (queue, line, tenant, clear_before, valid_until, used_at) VALUES ('mixed', '0 f56800c2c5c03f6d', 'acme', NULL, NULL, '2027-01-01 02:20:32.367515');

INSERT INTO rowq_wake_notes (queue, tenant, token) VALUES ('hooks', 'freed', 6691046920999562764);

INSERT INTO rowq_wakeups (workflow_id, token, cancels) VALUES (4, 2286073979355409099, 0);

INSERT INTO rowq_workers (name, host, pid, queues, concurrency, running, started_at, seen_at, revision, declared) VALUES ('vm-28183-483fe6', 'vm', 28183, '["suspects"]', 8, 0, '2027-01-01 02:20:29.822944', '2020-06-01 00:00:00', 1, '{"tests":{"suspects":null},"schedules":[]}');

INSERT INTO rowq_writers (name, closed_batch, written, sent, keep_until, origin) VALUES ('loader', 0, 1, 1, NULL, NULL);

