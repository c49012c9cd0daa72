"""rowq's own tables: live messages, and the history that they move to."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from rowq.model.outcome import Outcome
from rowq.model.row import Row
from rowq.model.settings import Settings
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.faults import LEASE_LOST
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
_UNENCUMBERED = "m.dedupe_key IS NULL AND m.group_key IS NULL"
_KEEPS_HISTORY = "m.queue NOT IN (SELECT q.name FROM rowq_queues q WHERE q.keeps_history = 0)"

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
    ) -> Op[Collection[tuple[Any, int]]]:
        results = {(ack.id, ack.token): ack.result for ack in acks}
        lock = dialect.lock("update", skip=skip)
        if not dialect.has_writable_ctes:
            return (yield from self._ack_in_steps(dialect, results, lock))
        acked: set[Any] = set()
        parts: Iterable[Records] = [list(results)] if results else []
        columns: dict[str, ValueType] = {"id": "int", "token": "int"}
        if has_results := any(results.values()):
            parts = split_by_size([(*lease, result) for lease, result in results.items()])
            columns["result"] = "text"
        result = "g.result" if has_results else "NULL::text"
        for part in parts:
            bind = Binder(has_one_plan=len(part) == 1)
            given = dialect.given(bind, columns, part)
            moving = _moving_held(dialect, given, result, lock if skip or len(part) > 1 else None)
            acked.update((yield from bind.fetch(f"{moving} SELECT id, lease_token FROM gone")))
        return acked

    def ack_or_abort(self, dialect: Dialect, ack: Outcome) -> Op[None]:
        """Fails unless the message is held and unencumbered, so COMMIT need not await an answer."""
        bind = Binder(has_one_plan=True, can_wait=True)
        values = bind(ack.id), bind(ack.token), bind(ack.result)
        yield bind.statement(_acking_or_failing(dialect, *values))

    def _ack_in_steps(
        self, dialect: Dialect, results: Mapping[tuple[Any, int], str | None], lock: str
    ) -> Op[Collection[tuple[Any, int]]]:
        if not results:
            return ()
        bind = Binder()
        source = self.table.joined(dialect, bind, [lease[:1] for lease in results])
        # Asked here: inside an INSERT, MySQL would lock what the subquery reads.
        found = yield from bind.fetch(
            f"SELECT m.id, m.lease_token, {_KEEPS_HISTORY} FROM {source} "
            f"WHERE {_UNENCUMBERED} {lock}"
        )
        held = {(id_, token): keeps for id_, token, keeps in found if (id_, token) in results}
        kept = [lease for lease, keeps in held.items() if keeps]
        if any(results.values()):
            yield from self._copy(dialect, [(lease[0], "done", results[lease]) for lease in kept])
        elif kept:
            source = self.table.joined(dialect, bind, [lease[:1] for lease in kept])
            yield bind.statement(_copy_to_history(dialect, source, "'done'", "NULL"))
        yield from self.table.delete(dialect, [lease[:1] for lease in held])
        return held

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


@lru_cache(maxsize=16)  # It holds placeholders, not values.
def _moving_held(dialect: Dialect, given: str, result: str, lock: str | None) -> str:
    """A WITH clause that moves the given messages to history, and lists them as `gone`."""
    is_held = f"m.id = g.id AND m.lease_token = g.token AND {_UNENCUMBERED}"
    if lock:
        # A row that was renewed while this ran is not found at its place, and takes the long way.
        finding = f"SELECT m.ctid AS place FROM rowq_messages m WHERE {is_held} {lock}"
        given = f"(SELECT * FROM {given}, LATERAL ({finding}) locked OFFSET 0) g"
        is_held = "m.ctid = g.place"
    copy = _copy_to_history(dialect, f"gone m WHERE {_KEEPS_HISTORY}", "'done'", "m.result")
    return (
        f"WITH gone AS (DELETE FROM rowq_messages m USING {given} WHERE {is_held} "
        f"RETURNING m.*, {result} AS result), kept AS ({copy})"
    )


@cache
def _acking_or_failing(dialect: Dialect, id_: str, token: str, result: str) -> str:
    given = f"(SELECT {id_}::bigint AS id, {token}::bigint AS token) g"
    # Plain SQL cannot raise an error, except by a cast that fails.
    return (
        f"{_moving_held(dialect, given, f'{result}::text', None)} SELECT CASE count(*) WHEN 1 "
        f"THEN 1 ELSE CAST('{LEASE_LOST}' || count(*) AS integer) END FROM gone"
    )


LIVE = Messages()
HISTORY = LIVE.finished
