"""What a database can tell of its own health. Nothing here writes."""

from rowq.store.dialects.base import Dialect
from rowq.store.statement import Binder, Op, Statement

_SETTINGS = {
    "postgresql": (
        "fsync",
        "synchronous_commit",
        "autovacuum",
        "server_encoding",
        "default_transaction_isolation",
    ),
    "mysql": ("innodb_flush_log_at_trx_commit", "max_allowed_packet"),
    "sqlite": ("journal_mode", "page_size", "page_count", "freelist_count"),
}
# InnoDB gives the start in the system's time zone, whatever the session's.
_INNODB_AGE = "TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM'))"
_OLDEST_TRANSACTION = {
    # Only one that holds a snapshot or has written keeps dead rows from being removed.
    "postgresql": (
        "SELECT who, date_part('epoch', clock_timestamp() - began) FROM ("
        "SELECT pid::text AS who, xact_start AS began FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid() "
        "AND backend_type = 'client backend' AND COALESCE(backend_xmin, backend_xid) IS NOT NULL "
        "UNION ALL SELECT 'prepared ' || quote_literal(gid), prepared FROM pg_prepared_xacts "
        "WHERE database = current_database()) open WHERE began IS NOT NULL ORDER BY began LIMIT 1"
    ),
    "mysql": (
        f"SELECT trx_mysql_thread_id, {_INNODB_AGE} FROM information_schema.innodb_trx "
        "WHERE trx_mysql_thread_id <> CONNECTION_ID() ORDER BY trx_started LIMIT 1"
    ),
}

_BLOCKERS = {
    "postgresql": (
        "SELECT a.pid, date_part('epoch', clock_timestamp() - a.xact_start) "
        "FROM pg_stat_activity a WHERE a.datname = current_database() AND a.xact_start IS NOT NULL "
        "AND (a.backend_xmin IS NOT NULL OR a.pid IN (SELECT l.pid FROM pg_locks l "
        "JOIN pg_class c ON c.oid = l.relation WHERE starts_with(c.relname, 'rowq_'))) "
        "ORDER BY a.xact_start LIMIT 5"
    ),
    "mysql": (
        f"SELECT trx_mysql_thread_id, {_INNODB_AGE} FROM information_schema.innodb_trx "
        "JOIN information_schema.processlist p ON p.id = trx_mysql_thread_id "
        "WHERE p.db = DATABASE() ORDER BY trx_started LIMIT 5"
    ),
}


def version(dialect: Dialect) -> Op[str]:
    return str((yield Statement(dialect.version_query)).rows[0][0]).split()[0]


def settings(dialect: Dialect) -> Op[dict[str, str]]:
    asking = {"postgresql": "SHOW {}", "mysql": "SELECT @@{}", "sqlite": "PRAGMA {}"}
    found = {}
    for name in _SETTINGS[dialect.family]:
        found[name] = str((yield Statement(asking[dialect.family].format(name))).rows[0][0])
    return found


def oldest_transaction(dialect: Dialect) -> Op[tuple[str, float] | None]:
    """Its connection's id, and its age in seconds."""
    rows = (yield Statement(_OLDEST_TRANSACTION[dialect.family])).rows
    return (str(rows[0][0]), max(float(rows[0][1]), 0)) if rows else None


def blockers(family: str) -> Op[str]:
    """The transactions, open for a second or more, that DDL on rowq's tables may wait for."""
    rows = (yield Statement(_BLOCKERS[family])).rows
    return "; ".join(f"connection {who}, open for {age:,.0f} s" for who, age in rows if age >= 1)


def dead_rows() -> Op[list[tuple[str, int, int]]]:
    """PostgreSQL's estimates of each table's live and dead rows."""
    rows = yield from Binder().fetch(
        "SELECT relname::text, n_live_tup, n_dead_tup FROM pg_stat_user_tables "
        "WHERE starts_with(relname, 'rowq_') AND pg_table_is_visible(relid) ORDER BY relname"
    )
    return [(table, live, dead) for table, live, dead in rows]


def unpurged_transactions() -> Op[int]:
    """The length of InnoDB's history list, which is its kind of dead rows."""
    rows = yield from Binder().fetch(
        "SELECT `count` FROM information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len'"
    )
    return int(rows[0][0]) if rows else 0


def now(dialect: Dialect) -> Op[int]:
    return int((yield Statement(f"SELECT {dialect.micros(dialect.now)}")).rows[0][0])
