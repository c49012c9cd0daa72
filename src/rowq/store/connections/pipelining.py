"""Runs prepared statements as separate transactions in one round trip, by libpq's pipeline mode."""

import select
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

Values = list[bytes | None]
Call = tuple[bytes, Values]  # A prepared statement's name, and its values.


@cache
def can_pipeline() -> bool:
    return hasattr(select, "poll") and bool(sys.modules["psycopg"].Pipeline.is_supported())


def pipelined(pgconn: Any, calls: Sequence[Call]) -> Iterator[Any]:
    """Gives each call's result, or its error, once its transaction has ended."""
    status = sys.modules["psycopg"].pq.ExecStatus
    pgconn.enter_pipeline_mode()
    for name, values in calls:
        pgconn.send_query_prepared(name, values)
        pgconn.pipeline_sync()
    while pgconn.flush():
        _wait(pgconn, select.POLLIN | select.POLLOUT)
    for _ in calls:
        answer = None
        # The commit comes after the statement's own answer, and can still fail.
        while (result := _next_result(pgconn)) is None or result.status != status.PIPELINE_SYNC:
            if result is not None and (answer is None or answer.status != status.FATAL_ERROR):
                answer = result
        yield answer
    pgconn.exit_pipeline_mode()


def _next_result(pgconn: Any) -> Any:
    while pgconn.is_busy():
        _wait(pgconn, select.POLLIN)
    psycopg = sys.modules["psycopg"]
    if pgconn.status == psycopg.pq.ConnStatus.BAD:
        raise psycopg.OperationalError(pgconn.error_message.decode(errors="replace"))
    return pgconn.get_result()


def _wait(pgconn: Any, events: int) -> None:
    """libpq would wait without giving up the GIL."""
    poller = select.poll()
    poller.register(pgconn.socket, events)
    poller.poll()
    pgconn.consume_input()
