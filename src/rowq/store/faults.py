"""Sorts the errors of every driver by what can be done about them."""

import enum
import re
import sqlite3
import sys
import traceback

from rowq.model.errors import CommitInDoubt, DatabaseError


class Fault(enum.Enum):
    CONFLICT = enum.auto()  # A deadlock, a lock timeout, a busy file: run the transaction again.
    DISCONNECT = enum.auto()  # A write that was being committed may or may not have happened.
    OUTAGE = enum.auto()  # The server answers, but for now does no such work for anyone.
    LOGIN = enum.auto()  # A wrong password or database name, which waiting will not mend.
    SETUP = enum.auto()  # Likewise, but of TLS, or of something that a pooler does not take.
    NO_TABLE = enum.auto()
    ENDED = enum.auto()  # The transaction had failed or been rolled back before this statement.
    LEASE_LOST = enum.auto()
    ALTER_UNSUPPORTED = enum.auto()  # Not with the ALGORITHM or LOCK that was asked for.
    OTHER = enum.auto()


class NoAnswer(OSError):
    """The cause of an error on a connection that rowq cut, since a wait passed its deadline."""

    def __init__(self, message: str, *, others_work: bool) -> None:
        super().__init__(message)
        self.others_work = others_work  # A new connection worked, so one more try makes sense.


class NoTls(Exception):
    """The cause of an error on a connection that lacks the TLS that was asked for."""


LEASE_LOST = "rowq rolls back, since the lease was lost"
SNAPSHOT_REMEDY = (
    "Above READ COMMITTED, PostgreSQL cannot settle a message whose lease was renewed, or whose "
    "tenant began to wait for its slot, after the transaction began. Make ack(conn=...) the "
    'transaction\'s first statement, use READ COMMITTED, or use guarantee="exactly_once".'
)

_POSTGRESQL = {
    "25006": Fault.OUTAGE,  # read_only_sql_transaction: a standby, or a switchover
    "25P01": Fault.ENDED,  # no_active_sql_transaction
    "25P02": Fault.ENDED,  # in_failed_sql_transaction
    "25P03": Fault.DISCONNECT,  # idle_in_transaction_session_timeout
    "25P04": Fault.DISCONNECT,  # transaction_timeout
    "28000": Fault.LOGIN,  # invalid_authorization_specification
    "28P01": Fault.LOGIN,  # invalid_password
    "3B001": Fault.ENDED,  # invalid_savepoint_specification
    "3D000": Fault.LOGIN,  # invalid_catalog_name
    "40001": Fault.CONFLICT,  # serialization_failure
    "40003": Fault.DISCONNECT,  # statement_completion_unknown
    "40P01": Fault.CONFLICT,  # deadlock_detected
    "42P01": Fault.NO_TABLE,  # undefined_table
    "53000": Fault.OUTAGE,  # insufficient_resources
    "53100": Fault.OUTAGE,  # disk_full
    "53200": Fault.OUTAGE,  # out_of_memory
    "53300": Fault.OUTAGE,  # too_many_connections
    "55P03": Fault.CONFLICT,  # lock_not_available
    "57P01": Fault.DISCONNECT,  # admin_shutdown
    "57P02": Fault.DISCONNECT,  # crash_shutdown
    "57P03": Fault.DISCONNECT,  # cannot_connect_now
    "57P04": Fault.DISCONNECT,  # database_dropped
    "57P05": Fault.DISCONNECT,  # idle_session_timeout
    "58000": Fault.OUTAGE,  # system_error
    "58030": Fault.OUTAGE,  # io_error
}
# libpq gives no code for a connection that the server or PgBouncer turned down.
_POSTGRESQL_LOGIN = re.compile(
    r'authentication failed|no password supplied|(database|role) ".*" does not exist|pg_hba\.conf'
    r"|not permitted to log in|login rejected|permission denied for database"
    r"|no such (database|user)|invalid \w+ value"
)
_POSTGRESQL_FULL = re.compile(r"too many (clients|connections)|connection slots|max_client_conn")
# PgBouncer has one code for all its errors. It says these to a client that is waiting for a server
# connection, so that client's statement has reached no server.
_NOT_PASSED_ON = re.compile(
    r"query_(wait_)?timeout|pgbouncer cannot connect to server|server login has been failing"
)
_POOLER_CANNOT = "not allowed in statement pooling mode"
# In the words of OpenSSL, libpq, MySQL's and MariaDB's libraries, and PgBouncer.
_BAD_SETUP = re.compile(
    r"certificate verify failed|SSL (was |is )?required|does not match host name"
    r"|root certificate file|TLS (connection|client certificate) required"
    r"|(SSL connection|TLS/SSL) error:.*(certificate|verif)|unsupported startup parameter"
    r"|wrong password type|bouncer config error"
)

# The names are MySQL's and MariaDB's own, without their prefixes. The two give the codes from
# 4000 on different meanings, but no statement of rowq's can meet the other one.
_MYSQL = {
    0: Fault.DISCONNECT,  # PyMySQL's, for a connection that is closed
    3: Fault.OUTAGE,  # WRITE, of a temporary file
    1004: Fault.OUTAGE,  # CANT_CREATE_FILE
    1020: Fault.CONFLICT,  # CHECKREAD: the row changed since the snapshot
    1021: Fault.OUTAGE,  # DISK_FULL
    1026: Fault.OUTAGE,  # ERROR_ON_WRITE
    1030: Fault.OUTAGE,  # GET_ERRNO, from the storage engine
    1036: Fault.OUTAGE,  # OPEN_AS_READONLY
    1037: Fault.OUTAGE,  # OUTOFMEMORY
    1040: Fault.OUTAGE,  # CON_COUNT_ERROR
    1041: Fault.OUTAGE,  # OUT_OF_RESOURCES
    1043: Fault.DISCONNECT,  # HANDSHAKE_ERROR
    1044: Fault.LOGIN,  # DBACCESS_DENIED_ERROR
    1045: Fault.LOGIN,  # ACCESS_DENIED_ERROR
    1046: Fault.LOGIN,  # NO_DB_ERROR
    1047: Fault.OUTAGE,  # UNKNOWN_COM_ERROR, from a Galera node that is not ready
    1049: Fault.LOGIN,  # BAD_DB_ERROR
    1053: Fault.DISCONNECT,  # SERVER_SHUTDOWN
    1114: Fault.OUTAGE,  # RECORD_FILE_FULL
    1129: Fault.OUTAGE,  # HOST_IS_BLOCKED
    1130: Fault.LOGIN,  # HOST_NOT_PRIVILEGED
    1135: Fault.OUTAGE,  # CANT_CREATE_THREAD
    1146: Fault.NO_TABLE,  # NO_SUCH_TABLE
    1152: Fault.DISCONNECT,  # ABORTING_CONNECTION
    **dict.fromkeys(range(1154, 1162), Fault.DISCONNECT),  # NET_*
    1180: Fault.DISCONNECT,  # ERROR_DURING_COMMIT
    1184: Fault.DISCONNECT,  # NEW_ABORTING_CONNECTION
    1203: Fault.OUTAGE,  # TOO_MANY_USER_CONNECTIONS
    1205: Fault.CONFLICT,  # LOCK_WAIT_TIMEOUT
    1206: Fault.OUTAGE,  # LOCK_TABLE_FULL
    1213: Fault.CONFLICT,  # LOCK_DEADLOCK
    1226: Fault.OUTAGE,  # USER_LIMIT_REACHED
    1290: Fault.OUTAGE,  # OPTION_PREVENTS_STATEMENT: read_only
    1412: Fault.CONFLICT,  # TABLE_DEF_CHANGED, since the snapshot
    1598: Fault.DISCONNECT,  # BINLOG_LOGGING_IMPOSSIBLE
    1637: Fault.OUTAGE,  # TOO_MANY_CONCURRENT_TRXS
    1698: Fault.LOGIN,  # ACCESS_DENIED_NO_PASSWORD_ERROR
    1792: Fault.OUTAGE,  # CANT_EXECUTE_IN_READ_ONLY_TRANSACTION
    1820: Fault.LOGIN,  # MUST_CHANGE_PASSWORD
    1836: Fault.OUTAGE,  # READ_ONLY_MODE
    1845: Fault.ALTER_UNSUPPORTED,  # ALTER_OPERATION_NOT_SUPPORTED
    1846: Fault.ALTER_UNSUPPORTED,  # ALTER_OPERATION_NOT_SUPPORTED_REASON
    1862: Fault.LOGIN,  # MUST_CHANGE_PASSWORD_LOGIN
    1874: Fault.OUTAGE,  # INNODB_READ_ONLY
    1927: Fault.DISCONNECT,  # CONNECTION_KILLED
    # The client's own: it cannot connect, find the host or keep up TLS, or it lost the server.
    **dict.fromkeys((2002, 2003, 2005, 2006, 2012, 2013, 2014, 2026, 2055), Fault.DISCONNECT),
    3032: Fault.OUTAGE,  # SERVER_OFFLINE_MODE
    3100: Fault.DISCONNECT,  # RUN_HOOK_ERROR, from a member that has left its replication group
    3101: Fault.CONFLICT,  # TRANSACTION_ROLLBACK_DURING_COMMIT
    3118: Fault.LOGIN,  # ACCOUNT_HAS_BEEN_LOCKED
    3159: Fault.SETUP,  # SECURE_TRANSPORT_REQUIRED
    3168: Fault.OUTAGE,  # SERVER_ISNT_AVAILABLE
    3169: Fault.DISCONNECT,  # SESSION_WAS_KILLED
    3955: Fault.LOGIN,  # USER_ACCESS_DENIED_FOR_USER_ACCOUNT_BLOCKED_BY_PASSWORD_LOCK
    4031: Fault.DISCONNECT,  # CLIENT_INTERACTION_TIMEOUT
    4060: Fault.CONFLICT,  # MariaDB's ROLLBACK_ONLY
    4081: Fault.DISCONNECT,  # DA_GLOBAL_CONN_LIMIT: closed, for all sessions' use of memory
    4092: Fault.ALTER_UNSUPPORTED,  # INNODB_MAX_ROW_VERSION
    4150: Fault.LOGIN,  # MariaDB's USER_IS_BLOCKED
    4151: Fault.LOGIN,  # MariaDB's ACCOUNT_HAS_BEEN_LOCKED
}
_SQLITE = {
    sqlite3.SQLITE_BUSY: Fault.CONFLICT,
    sqlite3.SQLITE_LOCKED: Fault.CONFLICT,
    sqlite3.SQLITE_PROTOCOL: Fault.CONFLICT,
    sqlite3.SQLITE_FULL: Fault.OUTAGE,
    sqlite3.SQLITE_READONLY: Fault.OUTAGE,
    sqlite3.SQLITE_IOERR: Fault.DISCONNECT,  # After a failed sync, the commit may yet be found.
    sqlite3.SQLITE_IOERR_WRITE: Fault.OUTAGE,  # As over a quota. An unwritten commit never counts.
    sqlite3.SQLITE_CANTOPEN: Fault.LOGIN,
}

_DRIVER_PACKAGES = frozenset(
    {"psycopg", "psycopg_binary", "psycopg_c", "psycopg2", "asyncpg", "sqlalchemy"}
    | {"pymysql", "MySQLdb", "aiomysql", "asyncmy", "sqlite3", "aiosqlite"}
)


def wrap(error: BaseException) -> DatabaseError:
    cause = getattr(error, "orig", None) or error
    summary = str(cause).strip().partition("\n")[0][:500] or type(cause).__name__
    is_own_text = isinstance(cause, NoAnswer | NoTls)
    wrapped = DatabaseError(summary if is_own_text else f"The database said: {summary}")
    wrapped.__cause__ = cause
    return wrapped


def check_commit(error: DatabaseError) -> None:
    """Given the error of a COMMIT. Raises CommitInDoubt unless the server itself refused it."""
    if fault_of(error) is Fault.DISCONNECT:
        raise CommitInDoubt(
            "The connection broke during COMMIT, so the write may or may not have happened. "
            f"A send with a key and a key_window is safe to repeat. {error}"
        ) from error.__cause__


def interruption_in(error: BaseException) -> BaseException | None:
    """The application's own exception, if that is what ended a driver's call.

    A signal handler raises inside whatever is running, and may raise any class. So a class of the
    standard library counts as the driver's unless the application's code raised it.
    """
    hidden = error.__context__
    if _package(type(error).__module__) == "pymysql" and type(hidden) is TimeoutError:
        return interruption_in(hidden)  # PyMySQL takes every OSError for its socket's.
    if isinstance(error, NoTls):
        return None
    packages = {_package(kind.__module__) for kind in type(error).__mro__}
    if packages & _DRIVER_PACKAGES:
        return None
    if not isinstance(error, Exception) or not packages <= sys.stdlib_module_names:
        return error
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    raiser = _package(frames[-1].f_globals.get("__name__", "")) if frames else "rowq"
    is_library = raiser in _DRIVER_PACKAGES or raiser in ("rowq", "gevent", "eventlet")
    return None if is_library or raiser in sys.stdlib_module_names else error


def fault_of(error: DatabaseError) -> Fault:
    if isinstance(cause := error.__cause__, NoTls):
        return Fault.SETUP
    if (fault := _by_code(cause)) is not Fault.DISCONNECT:
        return fault
    # These have the code of any failure of a connection, or none.
    if _BAD_SETUP.search(text := str(cause)):
        return Fault.SETUP
    if _POOLER_CANNOT in text:
        return Fault.OTHER
    return Fault.OUTAGE if _NOT_PASSED_ON.search(text) else fault


def _by_code(cause: BaseException | None) -> Fault:
    if isinstance(cause, sqlite3.Error):
        otherwise = Fault.NO_TABLE if "no such table" in str(cause) else Fault.OTHER
        code = getattr(cause, "sqlite_errorcode", 0)  # Its lowest byte is the general kind.
        return _SQLITE.get(code) or _SQLITE.get(code & 0xFF, otherwise)
    if cause is None:
        return Fault.OTHER
    if cause.args and isinstance(cause.args[0], int) and not isinstance(cause, OSError):
        return _MYSQL.get(cause.args[0], Fault.OTHER)
    if state := getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None):
        if state == "22P02" and LEASE_LOST in str(cause):
            return Fault.LEASE_LOST
        return Fault.DISCONNECT if state.startswith("08") else _POSTGRESQL.get(state, Fault.OTHER)
    if type(cause).__name__ in ("OperationalError", "InterfaceError"):
        if _POSTGRESQL_LOGIN.search(str(cause)):
            return Fault.LOGIN
        return Fault.OUTAGE if _POSTGRESQL_FULL.search(str(cause)) else Fault.DISCONNECT
    if type(cause).__name__ == "ConnectionTimeout" or isinstance(cause, OSError):
        return Fault.DISCONNECT
    # psycopg2's class for a connection that ended with no word from the server.
    is_lost = type(cause).__name__ == "DatabaseError" and "connection" in str(cause)
    return Fault.DISCONNECT if is_lost else Fault.OTHER


def is_snapshot_conflict(error: DatabaseError) -> bool:
    """Whether PostgreSQL refused a write since the row had changed after the snapshot was taken."""
    cause = error.__cause__
    return "40001" in (getattr(cause, "sqlstate", None), getattr(cause, "pgcode", None))


def is_lock_refused(error: DatabaseError) -> bool:
    """Whether a statement gave up waiting for a lock. PostgreSQL may report that as a cancel."""
    cause = error.__cause__
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    return state in ("55P03", "57014") or getattr(cause, "args", ())[:1] in ((1205,), (3572,))


def _package(module: str) -> str:
    return module.partition(".")[0]
