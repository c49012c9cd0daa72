"""The worker's SQL and nothing else: one recorded settle-and-claim commit, replayed on the driver.

No SQL is written here, so the loop follows the store. A bound value that named the recorded
messages, their cursor or their time is recognised by what it holds, and made afresh for each batch.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

import rowq
from bench.child import Figures, TrialFailed
from bench.timing import QUEUE, rate
from bench.trials.tables import Tables
from rowq.client.backends.backend import Backend
from rowq.client.broker import backend_of, database_of
from rowq.model.claiming.claims import Claim, Claimed
from rowq.model.outcome import Outcome
from rowq.model.row import WORKER
from rowq.model.time import SECOND
from rowq.store.dialects import DIALECTS
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.mysql import listing
from rowq.store.layouts.large_reads import unpacked
from tests.support.recording import Recorded, recording

# The third commit is recorded: by then the cursor's id cannot be mistaken for the batch's size.
_COMMITS_BEFORE = 2
_LEASE = 30 * SECOND


@dataclass
class Batch:
    ids: list[int]
    last_due_at: int = 0
    claimed_at: int = 0


Value = Callable[[Batch, Batch], Any]  # From the batch to ack and the batch just claimed.


def drain(url: str, count: int) -> Figures:
    tables = Tables(url)
    size = min(DIALECTS[tables.database].largest_claim, count)
    total = count + _COMMITS_BEFORE * size
    tables.send(total)
    tables.settle_down()
    with rowq.connect(url) as broker:
        backend = backend_of(broker)
        backend.prepare(QUEUE, None)
        statements, acked, held = _record(backend, size)
        commit = _Commit(DIALECTS[tables.database], statements, acked, held)
        connection = database_of(broker).pool.detached().dbapi_connection
        if tables.database == "postgresql":
            connection.autocommit = True
        cursor = connection.cursor()
        started = time.monotonic()
        while held.ids:
            held = commit.replay(cursor, held)
        figures = rate(count, started)
        connection.close()
    tables.expect_done(total)
    return figures


def _record(backend: Backend, size: int) -> tuple[list[Recorded], Batch, Batch]:
    request = Claim(QUEUE, size, WORKER, "bare", _LEASE, waits_for_limits=False)

    def exchange(before: Claimed | None) -> Claimed:
        acks = [Outcome(row.id, request.token, "ack") for row in before.rows] if before else []
        following = msgspec.structs.replace(request, cursor=before.cursor if before else None)
        _, claimed = backend.exchange({QUEUE: acks} if acks else {}, following)
        assert claimed is not None
        return claimed

    def batch(claimed: Claimed) -> Batch:
        assert claimed.cursor is not None
        return Batch([row.id for row in claimed.rows], claimed.cursor.due_at, claimed.rows[0].now)

    acked = exchange(exchange(None))
    with recording() as statements:
        claimed = exchange(acked)
    return statements, batch(acked), batch(claimed)


class _Commit:
    def __init__(
        self, dialect: Dialect, statements: Sequence[Recorded], acked: Batch, claimed: Batch
    ) -> None:
        self._dialect = dialect
        scan = next((one for one in reversed(statements) if len(one.rows) > 1), None)
        rows = unpacked(dialect, scan.rows if scan else [])
        if scan is None or [row[0] for row in rows] != claimed.ids:
            raise TrialFailed("No recorded statement gave the claimed rows, with the id first.")
        self._scan = statements.index(scan)
        self._due_at_column = list(rows[-1]).index(claimed.last_due_at)
        self._now_column = list(rows[0]).index(claimed.claimed_at)
        self._statements = [
            (
                _renewable_text(one.text, acked, claimed),
                [_renewable(value, acked, claimed) for value in one.values],
            )
            for one in statements
        ]

    def replay(self, cursor: Any, held: Batch) -> Batch:
        claimed = Batch([])
        for index, (renewed, values) in enumerate(self._statements):
            text = renewed(held, claimed)
            if values:
                cursor.execute(text, [value(held, claimed) for value in values])
            else:
                cursor.execute(text)
            rows = cursor.fetchall() if cursor.description else ()
            if index == self._scan and (rows := unpacked(self._dialect, rows)):
                ids = [row[0] for row in rows]
                claimed = Batch(ids, rows[-1][self._due_at_column], rows[0][self._now_column])
        return claimed


def _renewable_text(text: str, acked: Batch, claimed: Batch) -> Value:
    """MySQL and MariaDB have the ids in the text."""

    def listed(batch: Batch) -> str:
        keys, few = [(id_,) for id_ in batch.ids], ", ".join(map(str, batch.ids)) or "NULL"
        return listing("rowq_messages", keys) or f"m.id IN ({few})"

    of_acked, of_claimed = listed(acked), listed(claimed)
    if text.endswith(of_acked):
        return lambda held, _: text.removesuffix(of_acked) + listed(held)
    if text.endswith(of_claimed):
        return lambda _, new: text.removesuffix(of_claimed) + listed(new)
    return lambda *_: text


def _renewable(value: Any, acked: Batch, claimed: Batch) -> Value:
    if (for_acked := _listing(value, acked.ids)) is not None:
        return lambda held, _: for_acked(held.ids)
    if (for_claimed := _listing(value, claimed.ids)) is not None:
        return lambda _, new: for_claimed(new.ids)
    if value == acked.ids[-1]:
        return lambda held, _: held.ids[-1]
    if value == acked.last_due_at:
        return lambda held, _: held.last_due_at
    if value in (claimed.claimed_at, claimed.claimed_at + _LEASE):
        return lambda _, new: new.claimed_at + value - claimed.claimed_at
    return lambda *_: value


def _listing(value: Any, ids: list[int]) -> Callable[[list[int]], Any] | None:
    """If `value` lists these ids, alone, as keys or at the head of rows: how to list others so."""
    if value == ids:
        return lambda others: others
    if not isinstance(value, str):
        return None
    if value[1:-1] == ",".join(map(str, ids)):
        return lambda others: f"{value[0]}{','.join(map(str, others))}{value[-1]}"
    if value == msgspec.json.encode(dict.fromkeys(ids)).decode():
        return lambda others: msgspec.json.encode(dict.fromkeys(others)).decode()
    if value.startswith("[[") and [row[0] for row in msgspec.json.decode(value)] == ids:
        _, *rest = msgspec.json.decode(value)[0]
        return lambda others: msgspec.json.encode([[id_, *rest] for id_ in others]).decode()
    return None
