"""Sends small statements straight through libpq, on a psycopg connection of rowq's own.

A cursor costs several times what such a statement does, and gives up the GIL at each step.
"""

import sys
from typing import Any

from rowq.store.statement import Result, Statement

_MOST_PREPARED = 200
_CONTROL = ("BEGIN", "COMMIT", "RELEASE")
_NO_SUCH_STATEMENT = "26000"


class Libpq:
    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._psycopg = sys.modules["psycopg"]
        self._loader = self._psycopg.adapt.Transformer(raw)
        self._names: dict[str, bytes] = {}
        self._prepared = 0
        # If the URL lets psycopg prepare, it deallocates everything after a rollback.
        self._may_prepare = raw.rowq_may_prepare and raw.prepare_threshold is None

    def execute(self, statement: Statement) -> Result | None:
        """None if the statement is for a cursor to run."""
        pgconn = self._raw.pgconn
        if statement.text.startswith(_CONTROL):
            self._checked(pgconn.exec_(statement.text.encode()))
            return Result(())
        if not (statement.has_one_plan and self._may_prepare):
            return None
        text, values = statement.render("$")
        if text not in self._names and not self._prepare(text):
            return None
        encoded = [None if value is None else str(value).encode() for value in values]
        result = self._checked(pgconn.exec_prepared(self._names[text], encoded))
        if not result.ntuples:
            return Result(())
        self._loader.set_pgresult(result)
        return Result(self._loader.load_rows(0, result.ntuples, tuple))

    def _prepare(self, text: str) -> bool:
        if self._prepared == _MOST_PREPARED:
            return False
        self._prepared += 1
        name = b"rowq_%d" % self._prepared
        self._checked(self._raw.pgconn.prepare(name, text.encode()))
        self._names[text] = name
        return True

    def _checked(self, result: Any) -> Any:
        if result.status != self._psycopg.pq.ExecStatus.FATAL_ERROR:
            return result
        if self._raw.closed:
            raise self._psycopg.OperationalError(result.error_message.decode(errors="replace"))
        error = self._psycopg.errors.error_from_result(result)
        if error.sqlstate == _NO_SUCH_STATEMENT:  # A handler ran DEALLOCATE ALL.
            self._names.clear()
        raise error
