"""rowq's own tables: live messages, and the history that they move to."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from rowq.model.payload import read_json
from rowq.model.row import IN_LANE, Row
from rowq.model.settings import Settings
from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.layouts.base import (
    CLAIMED_FIELDS,
    COUNT_FIELDS,
    Content,
    FinishedLayout,
    LiveLayout,
)
from rowq.store.statement import Binder, Op
from rowq.store.table import PrimaryKey, Records, Table, split_by_size

# The columns that a send fills from the fields of Prepared that have their names. A new one also
# needs that field, one in Row, and a column in both tables (store/schema/tables.py).
SENT_COLUMNS: dict[str, ValueType] = {
    **dict.fromkeys(("queue", "kind", "encoding", "dedupe_key", "group_key", "reply_to"), "name"),
    **dict.fromkeys(("payload", "headers"), "text"),
    **dict.fromkeys(("priority", "max_attempts"), "int"),
    "tenant": "name",
    "parent_id": "int",
}
# The columns that a message takes with it into history, and back when it is requeued.
_CARRIED = (
    *SENT_COLUMNS,
    *("moved_from", "sent_at", "expires_at", "ready_at"),
    *("first_due_at", "first_attempt_at", "last_attempt_at", "attempts", "crashes", "holder"),
    *("holder_name", "lease_token", "progress", "last_error", "trail", "workflow_state"),
)
_CARRIED_NAMES = ", ".join(_CARRIED)
_CARRIED_VALUES = ", ".join(f"m.{column}" for column in _CARRIED)
# The index of lanes leaves out leased messages, so that a lease adds no entry to it.
WAITING_TENANT = "CASE WHEN lease_token IS NULL THEN tenant END"
KEEPS_HISTORY = "m.queue NOT IN (SELECT q.name FROM rowq_queues q WHERE q.keeps_history = 0)"
# True of a history row that no registered export has yet to take.
EXPORTED = (
    "NOT EXISTS (SELECT 1 FROM rowq_exports e "
    "WHERE m.export_batch IS NULL OR m.export_batch > e.taken_batch)"
)


class History(FinishedLayout):
    table = Table("rowq_history", history_id="int")
    _absent = dict.fromkeys(("due_at", "waits_for", "died_in"), "NULL")
    _absent["cancel_requested"] = "0"

    def scope(self, bind: Binder, queue: str | None) -> str:
        return f"{super().scope(bind, queue)} AND m.withdrawn = 0"

    def state(self, dialect: Dialect) -> str:
        return "m.state"

    def key(self, row: Row) -> PrimaryKey:
        return (row.history_id,)

    def page_order(self) -> list[str]:
        return ["m.finished_at", "m.history_id"]

    def page_position(self, row: Row) -> PrimaryKey:
        return (row.finished_at, row.history_id)

    def bind_position(self, dialect: Dialect, bind: Binder, position: PrimaryKey) -> list[str]:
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
    _absent = dict.fromkeys(("result", "finished_at", "history_id", "run_micros"), "NULL")

    def shown(self, field: str) -> str:
        """A message that is parked in its lane (gates/lanes.py) shows as due, with no holder."""
        if field == "due_at":
            return f"COALESCE(m.due_at, CASE WHEN m.holder = '{IN_LANE}' THEN m.ready_at END)"
        return f"NULLIF(m.holder, '{IN_LANE}')" if field == "holder" else self.column(field)

    def changes(self, values: Mapping[str, str]) -> dict[str, str]:
        """A new due time takes it out of its lane."""
        return super().changes(values) | ({"lane_at": "NULL"} if "due_at" in values else {})

    def remove(self, dialect: Dialect, rows: Sequence[Row]) -> Op[None]:
        yield from self.table.delete(dialect, map(self.key, rows))

    def archive(
        self, dialect: Dialect, rows: Sequence[Row], settings: Mapping[str, Settings]
    ) -> Op[None]:
        kept = [row for row in rows if row.state != "done" or settings[row.queue].history]
        endings = [(row.id, row.state, row.result, row.run_micros) for row in kept]
        for part in split_by_size(endings):
            bind = Binder()
            source = self.table.joined(dialect, bind, part, state="name", result="text", ran="int")
            yield bind.statement(history_insert(dialect, source, "g.state", "g.result", "g.ran"))
        yield from self.remove(dialect, rows)


def history_insert(dialect: Dialect, source: str, state: str, result: str, ran: str) -> str:
    return (
        f"INSERT INTO rowq_history (id, {_CARRIED_NAMES}, state, result, run_micros, finished_at) "
        f"SELECT m.id, {_CARRIED_VALUES}, {state}, {result}, {ran}, {dialect.now} FROM {source}"
    )


def any_tenant(dialect: Dialect, queue: str) -> str:
    """SQL for whether any waiting message has a tenant, where `queue` is SQL too."""
    is_indexed = "TRUE" if dialect.family == "mysql" else f"{WAITING_TENANT} IS NOT NULL"
    return (
        f"(SELECT m.tenant FROM {dialect.using_index('rowq_messages', 'rowq_messages_lane')} "
        f"WHERE m.queue = {queue} AND m.tenant IS NOT NULL AND {is_indexed} "
        "ORDER BY m.tenant DESC LIMIT 1) IS NOT NULL"
    )


LIVE = Messages()
HISTORY = LIVE.finished


_PAST = CLAIMED_FIELDS[CLAIMED_FIELDS.index("attempts") :]  # What has happened since the send.
_CONTENT = slice(CLAIMED_FIELDS.index("payload"), CLAIMED_FIELDS.index("headers") + 1)


def read_many(
    dialect: Dialect, content: Content, scan: Callable[[str], Op[Records]]
) -> Op[list[Row]]:
    """The rows that `scan` locks, given a select list.

    Drivers pay for each column, and most messages are as they were sent. So this reads what was
    sent, and one more column for whether a message has a past. The few that do are read again.
    """
    records = yield from scan(_short_select_list(dialect, content))
    if dialect.reads_faster_as_json:
        arrays: list[list[object]] = read_json(f"[{','.join([one[0] for one in records])}]")
        for array, record in zip(arrays, records, strict=True):
            array[_CONTENT] = record[1:]
        records = arrays
    with_past = [(record[0],) for record in records if record[-1]]
    again = yield from LIVE.load(dialect, with_past, lock="update", content=content)
    whole = {row.id: row for row in again}
    return [whole[record[0]] if record[-1] else Row(*record[:-1]) for record in records]


@cache
def _short_select_list(dialect: Dialect, content: Content) -> str:
    # Having been parked sets `ready_at`, which is no past: a due row's place is its `due_at`.
    tests = {n: "= 0" if n in COUNT_FIELDS else "IS NULL" for n in _PAST if n != "ready_at"}
    is_as_sent = " AND ".join(f"{LIVE.shown(name)} {test}" for name, test in tests.items())
    columns = LIVE.selected(dialect, content, state=False)[: -len(_PAST)]
    columns.append(f"CASE WHEN {is_as_sent} THEN 0 ELSE 1 END")
    if dialect.reads_faster_as_json:  # All in one column, but for the content: escaping is slow.
        apart, columns[_CONTENT] = columns[_CONTENT], ["NULL", "NULL"]
        columns = [f"JSON_ARRAY({', '.join(columns)})", *apart]
    return ", ".join(columns)
