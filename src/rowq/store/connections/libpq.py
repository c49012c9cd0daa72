"""Sends small statements straight through libpq, on a psycopg connection of rowq's own.

A cursor costs several times what such a statement does, and gives up the GIL at each step. A
round trip costs more still, so a statement that can wait is sent together with the next.

The answers are awaited in Python. libpq's blocking calls wait in C, where no signal handler runs
and no other greenlet gets a turn.
"""

import select
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from rowq.store.statement import Result, Statement

Values = list[bytes | None]
Call = tuple[bytes, Values]  # A prepared statement's name, and its values.

_CANCEL_SECONDS = 2


@cache
def can_pipeline() -> bool:
    return bool(sys.modules["psycopg"].Pipeline.is_supported())


class LibpqWaits:
    def __init__(self, pgconn: Any) -> None:
        self._pgconn = pgconn
        self._psycopg = sys.modules["psycopg"]
        statuses = self._psycopg.pq.ExecStatus
        self._failed, self._copying = statuses.FATAL_ERROR, statuses.COPY_OUT
        self._synced = statuses.PIPELINE_SYNC
        self._until_readable = _waiter(pgconn.socket, reads=True, writes=False)

    def last_result(self) -> Any:
        """The answer to what was just sent: its first error, or else its last result."""
        self._flush()
        answer = None
        while (result := self._next_result()) is not None:
            answer = result
            if result.status == self._copying:
                break
            if result.status == self._failed:
                with suppress(self._psycopg.OperationalError):  # It was the server's last word.
                    while self._next_result() is not None:
                        pass
                break
        if answer is None:
            raise self._lost()
        return answer

    def pipelined(self, calls: Sequence[Call]) -> Iterator[Any]:
        """Sends prepared statements in one round trip, each as a transaction of its own.

        Gives each call's result, or its error, once its transaction has ended.
        """
        pgconn = self._pgconn
        pgconn.enter_pipeline_mode()
        for name, values in calls:
            pgconn.send_query_prepared(name, values)
            pgconn.pipeline_sync()
        self._flush()
        for _ in calls:
            answer = None
            # The commit comes after the statement's own answer, and can still fail.
            while (result := self._next_result()) is None or result.status != self._synced:
                if pgconn.status == self._psycopg.pq.ConnStatus.BAD:
                    raise self._lost()
                if result is not None and (answer is None or answer.status != self._failed):
                    answer = result
            yield answer
        pgconn.exit_pipeline_mode()

    def copied(self) -> bytearray:
        """The data of a COPY that has begun."""
        data, next_line = bytearray(), self._pgconn.get_copy_data
        while True:
            size, line = next_line(1)
            if size > 0:
                data += line
            elif size < 0:
                return data
            else:
                self._until_readable(None)
                self._pgconn.consume_input()

    def _flush(self) -> None:
        while self._pgconn.flush():
            _waiter(self._pgconn.socket, reads=True, writes=True)(None)
            self._pgconn.consume_input()

    def _next_result(self) -> Any:
        pgconn = self._pgconn
        while pgconn.is_busy():
            self._until_readable(None)
            pgconn.consume_input()
        return pgconn.get_result()

    def _lost(self) -> Exception:
        text = self._pgconn.error_message.decode(errors="replace")
        error: Exception = self._psycopg.OperationalError(text)
        return error


def prepare_cancel(pgconn: Any) -> Callable[[], None] | None:
    """None with a libpq before 17, whose only way to cancel can block the whole process."""
    with suppress(sys.modules["psycopg"].Error):
        return partial(_cancel, pgconn.cancel_conn())
    return None


def _cancel(request: Any) -> None:
    psycopg, deadline = sys.modules["psycopg"], time.monotonic() + _CANCEL_SECONDS
    polling = psycopg.pq.PollingStatus
    with suppress(psycopg.Error):
        request.start()
        state = polling.WRITING
        while state in (polling.READING, polling.WRITING) and time.monotonic() < deadline:
            reads = state == polling.READING
            if _waiter(request.socket, reads=reads, writes=not reads)(0.1):
                state = request.poll()
    request.finish()


def _waiter(socket: int, *, reads: bool, writes: bool) -> Callable[[float | None], object]:
    """A function that waits up to some seconds for the socket, and says whether it is ready."""
    if not hasattr(select, "poll"):  # Windows and eventlet. Elsewhere, select fails on many files.
        sets = ([socket] * reads, [socket] * writes, [socket])
        return lambda seconds: any(select.select(*sets, seconds))
    poller = select.poll()
    poller.register(socket, select.POLLIN * reads | select.POLLOUT * writes)
    return lambda seconds: poller.poll(seconds and seconds * 1000)


_MOST_PREPARED = 200
_CONTROL = ("BEGIN", "COMMIT", "RELEASE", "ROLLBACK")
_NOTHING = Result(())
_NO_SUCH_STATEMENT = "26000"


class Libpq:
    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._waits = LibpqWaits(raw.pgconn)
        self._psycopg = sys.modules["psycopg"]
        self._loader = self._psycopg.adapt.Transformer(raw)
        self._quote = self._psycopg.pq.Escaping(raw.pgconn).escape_literal
        self._failed = self._psycopg.pq.ExecStatus.FATAL_ERROR
        self._unsent: list[bytes] = []
        self._names: dict[str, bytes] = {}
        self._prepared = 0
        # If the URL lets psycopg prepare, it deallocates everything after a rollback.
        self._may_prepare = raw.rowq_is_direct and raw.prepare_threshold is None

    def execute(self, statement: Statement) -> Result | None:
        """None if the statement is for a cursor to run."""
        if statement.text.startswith(("BEGIN", "ROLLBACK")):  # Their transaction has been given up.
            self._unsent.clear()
        if statement.text.startswith(_CONTROL):
            return self._send(statement.text.encode(), statement.can_wait)
        if call := self._as_call(statement):
            if (
                statement.follow_up
                and can_pipeline()
                and (follow_up := self._as_call(statement.follow_up))
            ):
                return self._run_both(call, follow_up)
            return self._run_prepared(*call, statement.can_wait)
        self._flush()
        return None

    def _as_call(self, statement: Statement) -> Call | None:
        if statement.has_one_plan and self._may_prepare:
            text, values = statement.render("$")
            if text in self._names or self._prepare(text):
                return self._names[text], list(map(_encode, values))
        return None

    def _run_both(self, first: Call, follow_up: Call) -> Result:
        """The first has committed once it is answered, even if the second then fails."""
        answers = self._waits.pipelined([first, follow_up])
        answer = next(answers)
        try:
            [last] = answers
            followed = self._rows(last)
        except self._psycopg.Error:
            followed = None
        try:
            return Result(self._rows(answer).rows, follow_up=followed)
        finally:
            if followed is None:  # It may still be in pipeline mode.
                self._raw.close()

    def _run_prepared(self, name: bytes, encoded: Values, can_wait: bool) -> Result:
        if (self._unsent or can_wait) and all(map(_is_short, encoded)):
            quoted = [b"NULL" if value is None else self._quote(value) for value in encoded]
            arguments = b"(%s)" % b", ".join(quoted) if quoted else b""
            return self._send(b"EXECUTE %s%s" % (name, arguments), can_wait)
        self._flush()
        self._raw.pgconn.send_query_prepared(name, encoded)
        return self._rows(self._waits.last_result())

    def _send(self, text: bytes, can_wait: bool) -> Result:
        self._unsent.append(text)
        return _NOTHING if can_wait else self._flush()

    def _flush(self) -> Result:
        """The server stops at the first statement that fails, and answers with the last."""
        if not self._unsent:
            return _NOTHING
        text, self._unsent = b"; ".join(self._unsent), []
        self._raw.pgconn.send_query(text)
        return self._rows(self._waits.last_result())

    def _rows(self, result: Any) -> Result:
        if not self._checked(result).ntuples:
            return _NOTHING
        self._loader.set_pgresult(result)
        return Result(self._loader.load_rows(0, result.ntuples, tuple))

    def _prepare(self, text: str) -> bool:
        if self._prepared == _MOST_PREPARED:
            return False
        self._prepared += 1
        name = b"rowq_%d" % self._prepared
        self._raw.pgconn.send_prepare(name, text.encode())
        self._checked(self._waits.last_result())
        self._names[text] = name
        return True

    def _checked(self, result: Any) -> Any:
        if result.status != self._failed:
            return result
        if self._raw.closed:
            raise self._psycopg.OperationalError(result.error_message.decode(errors="replace"))
        error = self._psycopg.errors.error_from_result(result)
        if error.sqlstate == _NO_SUCH_STATEMENT:  # A handler ran DEALLOCATE ALL.
            self._names.clear()
        raise error


def _encode(value: object) -> bytes | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else str(value)).encode()


def _is_short(value: bytes | None) -> bool:
    """Longer text stays out of the SQL, which the server may log."""
    return value is None or (len(value) <= 128 and b"\0" not in value)
