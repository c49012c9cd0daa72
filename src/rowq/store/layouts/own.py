"""rowq's own tables: live messages, and the history that they move to."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from rowq.model.outcome import Outcome
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import FinishedLayout, LiveLayout
from rowq.store.statement import Binder, Op
from rowq.store.table import Key, Records, Table, split_by_size

# What a message takes with it into history.
CARRIED = {
    "queue": "name NOT NULL",
    "kind": "name",
    "payload": "json NOT NULL",
    "encoding": "word NOT NULL DEFAULT 'json'",
    "headers": "json",
    "dedupe_key": "key",
    "group_key": "key",
    "priority": "int NOT NULL DEFAULT 0",
    "max_attempts": "int",
    "reply_to": "name",
    "moved_from": "name",
    "sent_at": "time NOT NULL DEFAULT NOW",
    "expires_at": "time",
    "ready_at": "time",
    "first_due_at": "time",
    "first_attempt_at": "time",
    "last_attempt_at": "time",
    "attempts": "int NOT NULL DEFAULT 0",
    "crashes": "int NOT NULL DEFAULT 0",
    "holder": "word",
    "holder_name": "name",
    "lease_token": "bigint",
    "progress": "text",
    "last_error": "text",
    "trail": "text",
}
_CARRIED_NAMES = ", ".join(CARRIED)
_CARRIED_VALUES = ", ".join(f"m.{column}" for column in CARRIED)
_UNENCUMBERED = "m.lease_token = g.token AND m.dedupe_key IS NULL AND m.group_key IS NULL"
_KEEPS_HISTORY = (
    "COALESCE((SELECT q.keeps_history FROM rowq_queues q WHERE q.name = m.queue), 1) = 1"
)

# True of a history row that no registered export has yet to take.
EXPORTED = (
    "NOT EXISTS (SELECT 1 FROM rowq_exports e "
    "WHERE m.export_batch IS NULL OR m.export_batch > e.taken_batch)"
)


class History(FinishedLayout):
    table = Table("rowq_history", history_id="int")
    _absent = {"due_at": "NULL", "cancel_requested": "0"}  # noqa: RUF012

    def scope(self, bind: Binder, queue: str | None) -> str:
        return f"{super().scope(bind, queue)} AND m.withdrawn = 0"

    def state(self, dialect: Dialect) -> str:
        return "m.state"

    def key(self, row: Row) -> Key:
        return (row.history_id,)

    def page_order(self) -> list[str]:
        return ["m.finished_at", "m.history_id"]

    def page_position(self, row: Row) -> Key:
        return (row.finished_at, row.history_id)

    def bind_position(self, dialect: Dialect, bind: Binder, position: Key) -> list[str]:
        finished_at, history_id = position
        return [dialect.moment(bind(finished_at)), dialect.typed(bind(history_id), "int")]

    def remove(self, dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
        """A row that an export has yet to take is hidden until then."""
        keys = set(map(self.key, rows))
        records = yield from self.table.select(dialect, keys, "m.history_id", where=EXPORTED)
        exported = set(map(tuple, records))
        yield from self.table.delete(dialect, exported)
        yield from self.table.update(dialect, sorted(keys - exported), {"withdrawn": "1"})

    def restore(self, dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
        if not rows:
            return
        bind = Binder()
        source = self.table.joined(dialect, bind, [self.key(row) for row in rows])
        yield bind.statement(
            f"INSERT INTO rowq_messages (id, {_CARRIED_NAMES}) "
            f"SELECT m.id, {_CARRIED_VALUES} FROM {source}"
        )
        yield from LIVE.save(dialect, rows, first_due_at="int", first_attempt_at="int")
        yield from self.remove(dialect, rows)


class Messages(LiveLayout):
    table = Table("rowq_messages", id="int")
    claim_index = "rowq_messages_due"
    finished = History()
    _absent = dict.fromkeys(("result", "finished_at", "history_id"), "NULL")

    def remove(self, dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
        yield from self.table.delete(dialect, map(self.key, rows))

    def archive(
        self, dialect: Dialect, rows: Sequence[Row], settings: Mapping[str, Settings]
    ) -> Op[None]:
        kept = [row for row in rows if row.state != "done" or settings[row.queue].history]
        yield from self._copy(dialect, [(row.id, row.state, row.result) for row in kept])
        yield from self.remove(dialect, rows)

    def ack_unencumbered(
        self, dialect: Dialect, acks: Sequence[Outcome], *, skip: bool
    ) -> Op[set[tuple[Any, int]]]:
        acked: set[tuple[Any, int]] = set()
        results = {(ack.id, ack.token): ack.result for ack in acks}
        lock = dialect.lock("update", skip=skip)
        for part in split_by_size([(*lease, result) for lease, result in results.items()]):
            bind = Binder()
            if dialect.has_writable_ctes:
                bind.has_one_plan = len(part) == 1
                given = dialect.given(bind, {"id": "int", "token": "int", "result": "text"}, part)
                held = yield from bind.fetch(_ack_in_one_statement(dialect, given, lock))
            else:
                source = self.table.joined(dialect, bind, [ack[:2] for ack in part], token="int")
                # Asked here: inside an INSERT, MySQL would lock what the subquery reads.
                held = yield from bind.fetch(
                    f"SELECT m.id, m.lease_token, {_KEEPS_HISTORY} FROM {source} "
                    f"WHERE {_UNENCUMBERED} {lock}"
                )
                kept = [(id_, "done", results[id_, token]) for id_, token, keeps in held if keeps]
                yield from self._copy(dialect, kept)
                yield from self.table.delete(dialect, [(record[0],) for record in held])
            acked.update([(record[0], record[1]) for record in held])
        return acked

    def _copy(self, dialect: Dialect, endings: Records) -> Op[None]:
        for part in split_by_size(endings):
            bind = Binder()
            source = self.table.joined(dialect, bind, part, state="name", result="text")
            yield bind.statement(_copy_to_history(dialect, source, "g.state", "g.result"))


def _copy_to_history(dialect: Dialect, source: str, state: str, result: str) -> str:
    return (
        f"INSERT INTO rowq_history (id, {_CARRIED_NAMES}, state, result, finished_at) "
        f"SELECT m.id, {_CARRIED_VALUES}, {state}, {result}, {dialect.now} FROM {source}"
    )


@cache
def _moving_held_rows(dialect: Dialect) -> str:
    kept = "m.queue NOT IN (SELECT q.name FROM rowq_queues q WHERE q.keeps_history = 0)"
    copy = _copy_to_history(dialect, f"gone m WHERE {kept}", "'done'", "m.result")
    return (
        "gone AS (DELETE FROM rowq_messages m USING held WHERE m.ctid = held.place "
        f"RETURNING m.*, held.result), kept AS ({copy}) SELECT id, lease_token FROM gone"
    )


def _ack_in_one_statement(dialect: Dialect, given: str, lock: str) -> str:
    """A row that was renewed while this ran is not found at its place, and takes the long way."""
    return (
        f"WITH held AS MATERIALIZED (SELECT locked.place, g.result FROM {given}, LATERAL ("
        f"SELECT m.ctid AS place FROM rowq_messages m WHERE m.id = g.id AND {_UNENCUMBERED} {lock}"
        f") locked), {_moving_held_rows(dialect)}"
    )


LIVE = Messages()
HISTORY = LIVE.finished
