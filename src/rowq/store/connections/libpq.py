"""Sends small statements straight through libpq, on a psycopg connection of rowq's own.

A round trip costs more than such a statement does, so one that can wait is sent together with the
next. Through psycopg's cursors, with or without its `pipeline()`, an `exactly_once` job takes at
least half as much CPU time again.

The answers are awaited in Python. libpq's blocking calls wait in C, where no signal handler runs
and no other greenlet gets a turn.
"""

import select
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.pq import ConnStatus, Escaping, ExecStatus

from rowq.store.statement import Result, Statement

Values = list[bytes | None]
Call = tuple[bytes, Values]  # A prepared statement's name, and its values.

_MOST_PREPARED = 200
_CONTROL = ("BEGIN", "COMMIT", "RELEASE", "ROLLBACK")
_NOTHING = Result(())
_FAILED, _SYNCED = ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC
_NO_MORE_FOLLOW = (_SYNCED, ExecStatus.COPY_OUT)
_CAN_PIPELINE = psycopg.Pipeline.is_supported()


class Libpq:
    def __init__(self, raw: Any) -> None:
        self._raw, self._pgconn = raw, raw.pgconn
        self._until_readable = _waiter(raw.fileno(), writes=False)
        self._loader = psycopg.adapt.Transformer(raw)
        self._quote = Escaping(raw.pgconn).escape_literal
        self._unsent: list[bytes] = []
        self._names: dict[str, bytes] = {}
        self._prepared = 0
        # If the URL lets psycopg prepare, it deallocates everything after a rollback.
        self._may_prepare = getattr(raw, "rowq_is_direct", False) and raw.prepare_threshold is None

    def execute(self, statement: Statement) -> Result | None:
        """None if the statement is for a cursor to run."""
        if statement.text.startswith(("BEGIN", "ROLLBACK")):  # Their transaction has been given up.
            self._unsent.clear()
        if statement.text.startswith(_CONTROL):
            return self._send(statement.text.encode(), statement.can_wait)
        if (call := self._as_call(statement)) is None:
            self._flush()
            return None
        if statement.follow_up and _CAN_PIPELINE and (then := self._as_call(statement.follow_up)):
            return self._run_both(call, then)
        name, values = call
        if (self._unsent or statement.can_wait) and all(map(_is_short, values)):
            quoted = [b"NULL" if value is None else self._quote(value) for value in values]
            arguments = b"(%s)" % b", ".join(quoted) if quoted else b""
            return self._send(b"EXECUTE %s%s" % (name, arguments), statement.can_wait)
        self._flush()
        self._pgconn.send_query_prepared(name, values)
        return self._rows(self._results())

    def read_csv(self, text: str, values: tuple[Any, ...]) -> bytearray:
        """A query's rows in UTF-8. `cursor.copy` would spend several times as long on each."""
        copy, encoding = f"COPY ({text}) TO STDOUT (FORMAT csv, HEADER)", self._raw.info.encoding
        query = psycopg.ClientCursor(self._raw).mogrify(copy, values or None)
        self._pgconn.send_query(query.encode(encoding))
        self._rows(self._results())
        data, next_line = bytearray(), self._pgconn.get_copy_data
        while True:
            size, line = next_line(1)
            if size > 0:
                data += line
            elif size < 0:
                break
            else:
                self._until_readable()
                self._pgconn.consume_input()
        self._rows(self._results())
        return data if encoding == "utf-8" else bytearray(data.decode(encoding).encode())

    def _as_call(self, statement: Statement) -> Call | None:
        if not (statement.has_one_plan and self._may_prepare):
            return None
        text, values = statement.render("$")
        if text not in self._names:
            if self._prepared == _MOST_PREPARED:
                return None
            self._prepared += 1
            self._pgconn.send_prepare(name := b"rowq_%d" % self._prepared, text.encode())
            self._rows(self._results())
            self._names[text] = name
        return self._names[text], list(map(_encode, values))

    def _run_both(self, first: Call, follow_up: Call) -> Result:
        """Two transactions in one round trip. The first stands even if the second fails."""
        self._pgconn.enter_pipeline_mode()
        for call in (first, follow_up):
            self._pgconn.send_query_prepared(*call)
            self._pgconn.pipeline_sync()
        answer = self._until_commit()
        try:
            followed = self._rows(self._until_commit())
            self._pgconn.exit_pipeline_mode()
        except psycopg.Error:
            followed = None
        try:
            return Result(self._rows(answer).rows, follow_up=followed)
        finally:
            if followed is None:  # It may still be in pipeline mode.
                self._raw.close()

    def _until_commit(self) -> list[Any]:
        """The commit comes after the statement's own answer, and can still fail."""
        results: list[Any] = []
        while not results or results[-1].status != _SYNCED:
            if self._pgconn.status == ConnStatus.BAD:
                raise _lost(self._pgconn)
            results += self._results()
        return results[:-1]

    def _send(self, text: bytes, can_wait: bool) -> Result:
        self._unsent.append(text)
        return _NOTHING if can_wait else self._flush()

    def _flush(self) -> Result:
        if not self._unsent:
            return _NOTHING
        text, self._unsent = b"; ".join(self._unsent), []
        self._pgconn.send_query(text)
        return self._rows(self._results())

    def _results(self) -> list[Any]:
        """Of what was just sent."""
        pgconn, results = self._pgconn, list[Any]()
        while pgconn.flush():
            _waiter(pgconn.socket, writes=True)()
            pgconn.consume_input()
        try:
            while not results or results[-1].status not in _NO_MORE_FOLLOW:
                while pgconn.is_busy():
                    self._until_readable()
                    pgconn.consume_input()
                if (result := pgconn.get_result()) is None:
                    break
                results.append(result)
        except psycopg.OperationalError:
            if not results or results[-1].status != _FAILED:  # The server's last word says more.
                raise
        return results

    def _rows(self, results: list[Any]) -> Result:
        """Those of the last result. The server stops at the first statement that fails."""
        for result in results:
            if result.status == _FAILED:
                if self._raw.closed:
                    raise _lost(result)
                error = psycopg.errors.error_from_result(result)
                if isinstance(error, psycopg.errors.InvalidSqlStatementName):
                    self._names.clear()  # A handler ran DEALLOCATE ALL.
                raise error
        if not results:
            raise _lost(self._pgconn)
        if not (last := results[-1]).ntuples:
            return _NOTHING
        self._loader.set_pgresult(last)
        return Result(self._loader.load_rows(0, last.ntuples, tuple))


def _waiter(socket: int, *, writes: bool) -> Callable[[], object]:
    """A function that waits until the socket can be read or, with `writes`, written."""
    if not hasattr(select, "poll"):  # Windows and eventlet. Elsewhere, select fails on many files.
        return lambda: select.select([socket], [socket] * writes, [socket])
    poller = select.poll()
    poller.register(socket, select.POLLIN | select.POLLOUT * writes)
    return poller.poll


def _lost(source: Any) -> Exception:
    return psycopg.OperationalError(source.error_message.decode(errors="replace"))


def _encode(value: object) -> bytes | None:
    return None if value is None else (value if isinstance(value, str) else str(value)).encode()


def _is_short(value: bytes | None) -> bool:
    """Longer text stays out of the SQL, which the server may log."""
    return value is None or (len(value) <= 128 and b"\0" not in value)
