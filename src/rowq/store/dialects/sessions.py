"""SQL about sessions: how a transaction begins, a session's modes, and what another is doing."""

import math
from functools import lru_cache

from rowq.store.statement import Op, Statement

_SHORTEST_STALL, LONGEST_STALL = 2, 60  # In seconds.

# A queue's statistics are stale by nature: after a burst into an empty table the planner would sort
# the whole queue for each claim. With seqscan off, a scan that cannot be avoided looks so costly
# that the JIT would compile it. All are LOCAL, so a transaction pooler is left with no state.
POSTGRESQL_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
POSTGRESQL_STALL_LIMIT = f"SET LOCAL idle_in_transaction_session_timeout = '{LONGEST_STALL}s'"
_BEGIN = {
    "sqlite": ("BEGIN IMMEDIATE",),
    "postgresql": (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; {POSTGRESQL_BY_INDEX}; "
        "SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; "
        "SET LOCAL idle_in_transaction_session_timeout = '{stall}s'",
    ),
    # MySQL has no timeout for transactions alone, so the session's is shortened meanwhile.
    "mysql": (
        "SET @rowq_wait_timeout = @@SESSION.wait_timeout, SESSION wait_timeout = {stall}",
        "BEGIN",
    ),
}
_AFTER = {"mysql": (Statement("SET SESSION wait_timeout = @rowq_wait_timeout"),)}

_HARMFUL_MODES = frozenset(
    {"ORACLE", "MAXDB", "EMPTY_STRING_IS_NULL", "SIMULTANEOUS_ASSIGNMENT", "HIGH_NOT_PRECEDENCE"}
)
_NO_LIMIT = 2**64 - 1

# Each gives whether a session's statement waits for a lock. A session that waits for
# its client is left out: the client is waiting too, so what one sends does not reach the other.
# A commit that awaits a synchronous standby counts as running. If it were cancelled, it would
# become visible without its copy.
_RUNNING = {
    "postgresql": (
        "SELECT COALESCE(wait_event_type = 'Lock', FALSE) "
        "FROM pg_stat_activity WHERE usename = session_user AND datname = current_database() "
        "AND pid <> pg_backend_pid() AND wait_event_type IS DISTINCT FROM 'Client' "
        "AND state IN ('active', 'disabled') "
        "AND CASE WHEN pg_backend_pid() = {asker} THEN pid = {session} "
        "ELSE date_part('epoch', clock_timestamp() - query_start) BETWEEN {least} AND {most} END"
    ),
    "mysql": (
        "SELECT COALESCE(state LIKE 'Waiting%' OR state = 'User lock', FALSE) "
        "FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID() "
        "AND command IN ('Query', 'Execute') AND COALESCE(state, '-') NOT IN "
        "('Sending to client', 'Receiving from client', 'Writing to net', 'Reading from net') "
        "AND CASE WHEN CONNECTION_ID() = {asker} THEN id = {session} "
        "ELSE time BETWEEN {least} AND {most} END"
    ),
}

# A server uses an id again, as after a restart. Together with this, it names one session.
_MARK = {
    "postgresql": "SELECT date_part('epoch', backend_start)::text FROM pg_stat_activity WHERE pid",
    "mysql": "SELECT host FROM information_schema.processlist WHERE host LIKE '%:%' AND id",
}
_OWN_ID = {"postgresql": "pg_backend_pid()", "mysql": "CONNECTION_ID()"}
_ENDING = {"postgresql": "SELECT pg_terminate_backend({})", "mysql": "KILL {}"}


@lru_cache(maxsize=64)
def begin(family: str, seconds: float | None) -> tuple[Statement, ...]:
    """Opens one of rowq's own transactions. If its client then stalls for about that long,
    the server ends it, so that a frozen or cut-off process keeps no row locked."""
    stall = min(max(math.ceil(seconds or LONGEST_STALL), _SHORTEST_STALL), LONGEST_STALL)
    return tuple(Statement(text.format(stall=stall), can_wait=True) for text in _BEGIN[family])


def after_transaction(family: str) -> tuple[Statement, ...]:
    """Undoes what `begin` did to the session."""
    return _AFTER.get(family, ())


def mode_switch(family: str) -> Op[tuple[Statement, ...]]:
    """A statement that sets this session's harmful modes aside, and one that brings them back.
    None at all if it has no such modes."""
    if family != "mysql":
        return ()
    reading = "SELECT @@sql_mode, @@sql_safe_updates, @@sql_select_limit, @@sql_big_selects LIMIT 1"
    [(text, safe_updates, select_limit, big_selects)] = (yield Statement(reading)).rows
    modes = set((text or "").split(","))
    usual = (",".join(sorted(modes)), int(safe_updates), int(select_limit), int(big_selects))
    plain = (",".join(sorted(modes - _HARMFUL_MODES)), 0, _NO_LIMIT, 1)
    # Under EMPTY_STRING_IS_NULL no modes cannot be written as '', but a comma means the same.
    setting = (
        "SET SESSION sql_mode = ',{}', sql_safe_updates = {}, sql_select_limit = {}, "
        "sql_big_selects = {}"
    )
    if plain == usual:
        return ()
    return Statement(setting.format(*plain)), Statement(setting.format(*usual))


def has_snapshot_checks() -> Op[bool]:
    """Whether this MariaDB has `innodb_snapshot_isolation`, which is on by default from 11.6.2."""
    return bool((yield Statement("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'")).rows)


def without_snapshot_check(text: str) -> str:
    """That setting refuses to lock a row that has changed since the transaction's snapshot, and a
    lease's renewal is such a change. The lease's token already guards rowq's statements, so it is
    turned off for them alone."""
    if text.lstrip("(").startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "WITH")):
        return f"SET STATEMENT innodb_snapshot_isolation = OFF FOR {text}"
    return text


def mark_of(family: str, session: int) -> Op[str | None]:
    """Of this connection's session, for `end`. None if a pooler made up its id."""
    rows = (yield Statement(f"{_MARK[family]} = {session} AND {_OWN_ID[family]} = {session}")).rows
    return str(rows[0][0]) if rows else None


def end(family: str, session: int, mark: str) -> Op[None]:
    """End another session of the same user, if it is still there."""
    rows = (yield Statement(f"{_MARK[family]} = {session}")).rows
    if rows and str(rows[0][0]) == mark:
        yield Statement(_ENDING[family].format(session))


def running(family: str, session: int, asker: int, waited: float) -> Op[list[bool]]:
    """For each statement that may be that session's, whether it waits for a lock.

    `asker` is the id that this connection was given at login. If the server knows it by another, a
    pooler made both up. The session is then known only by its statement's age: about `waited`.
    """
    ages = {"least": math.floor(waited * 0.75), "most": math.ceil(waited) + 2}
    text = _RUNNING[family].format(session=session, asker=asker, **ages)
    return [bool(is_blocked) for (is_blocked,) in (yield Statement(text)).rows]
