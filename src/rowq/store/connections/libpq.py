"""Sends small statements straight through libpq, on a psycopg connection of rowq's own.

A round trip costs more than such a statement does, so one that can wait is sent together with the
next. Through psycopg's cursors, with or without its `pipeline()`, an `exactly_once` job takes at
least half as much CPU time again. The answers are awaited as a cursor awaits them, so signal
handlers and other greenlets get their turn.
"""

from collections.abc import Generator
from typing import Any

import psycopg
from psycopg import generators
from psycopg.pq import ConnStatus, Escaping, ExecStatus
from psycopg.waiting import Wait

from rowq.store.statement import Result, Statement

Values = list[bytes | None]
Call = tuple[bytes, Values]  # A prepared statement's name, and its values.

_MOST_PREPARED = 200
_CONTROL = ("BEGIN", "COMMIT", "RELEASE", "ROLLBACK")
_NOTHING = Result(())
_FAILED, _SYNCED = ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC
_CAN_PIPELINE = psycopg.Pipeline.is_supported()


class Libpq:
    def __init__(self, raw: Any) -> None:
        self._raw, self._pgconn = raw, raw.pgconn
        self._loader = psycopg.adapt.Transformer(raw)
        self._quote = Escaping(raw.pgconn).escape_literal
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
        return self._answer()

    def _as_call(self, statement: Statement) -> Call | None:
        if not (statement.has_one_plan and self._may_prepare):
            return None
        text, values = statement.render("$")
        if text not in self._names:
            if self._prepared == _MOST_PREPARED:
                return None
            self._prepared += 1
            self._pgconn.send_prepare(name := b"rowq_%d" % self._prepared, text.encode())
            self._answer()
            self._names[text] = name
        return self._names[text], list(map(_encode, values))

    def _run_both(self, first: Call, follow_up: Call) -> Result:
        """Two transactions in one round trip. The first stands even if the second fails."""
        self._pgconn.enter_pipeline_mode()
        for call in (first, follow_up):
            self._pgconn.send_query_prepared(*call)
            self._pgconn.pipeline_sync()
        self._raw.wait(generators.send(self._pgconn))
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
                raise psycopg.OperationalError(self._pgconn.error_message.decode(errors="replace"))
            results += self._raw.wait(generators.fetch_many(self._pgconn))
        return results[:-1]

    def _send(self, text: bytes, can_wait: bool) -> Result:
        self._unsent.append(text)
        return _NOTHING if can_wait else self._flush()

    def _flush(self) -> Result:
        if not self._unsent:
            return _NOTHING
        text, self._unsent = b"; ".join(self._unsent), []
        self._pgconn.send_query(text)
        return self._answer()

    def _answer(self) -> Result:
        return self._rows(self._raw.wait(generators.execute(self._pgconn)))

    def _rows(self, results: list[Any]) -> Result:
        try:
            last = _checked(self._raw, results)
        except psycopg.errors.InvalidSqlStatementName:  # A handler ran DEALLOCATE ALL.
            self._names.clear()
            raise
        if not last.ntuples:
            return _NOTHING
        self._loader.set_pgresult(last)
        return Result(self._loader.load_rows(0, last.ntuples, tuple))


def read_csv(raw: Any, text: str, values: tuple[Any, ...]) -> bytearray:
    """A query's rows in UTF-8. `cursor.copy` would spend several times as long on each."""
    copy, encoding = f"COPY ({text}) TO STDOUT (FORMAT csv, HEADER)", raw.info.encoding
    raw.pgconn.send_query(psycopg.ClientCursor(raw).mogrify(copy, values or None).encode(encoding))
    _checked(raw, raw.wait(generators.execute(raw.pgconn)))
    data: bytearray = raw.wait(_copied(raw.pgconn))
    _checked(raw, raw.wait(generators.fetch_many(raw.pgconn)))
    return data if encoding == "utf-8" else bytearray(data.decode(encoding).encode())


def _copied(pgconn: Any) -> Generator[Wait, object, bytearray]:
    data, next_line = bytearray(), pgconn.get_copy_data
    while True:
        size, line = next_line(1)
        if size > 0:
            data += line
        elif size < 0:
            return data
        else:
            yield Wait.R
            pgconn.consume_input()


def _checked(raw: Any, results: list[Any]) -> Any:
    """The last result. The server stops at the first statement that fails."""
    for result in results:
        if result.status == _FAILED:
            if raw.closed:
                raise psycopg.OperationalError(result.error_message.decode(errors="replace"))
            raise psycopg.errors.error_from_result(result)
    if not results:
        raise psycopg.OperationalError(raw.pgconn.error_message.decode(errors="replace"))
    return results[-1]


def _encode(value: object) -> bytes | None:
    return None if value is None else (value if isinstance(value, str) else str(value)).encode()


def _is_short(value: bytes | None) -> bool:
    """Longer text stays out of the SQL, which the server may log."""
    return value is None or (len(value) <= 128 and b"\0" not in value)
