"""The tables of workflows, the reads and writes that other files share, and what people see."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import starmap
from typing import NamedTuple

from rowq.model.payload import read_json
from rowq.model.row import Row
from rowq.model.time import to_moment
from rowq.model.timeline import Signal, Timeline, shown_state, to_step
from rowq.model.workflows import UNENDED, WITH_CHILDREN, StoredChild, StoredStep
from rowq.store import notes
from rowq.store.dialects.base import Dialect, Lock, ValueType
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Records, Table, split_by_size

STEPS = Table("rowq_steps", workflow_id="int", name="name")
CHILDREN = Table("rowq_children", workflow_id="int", child_id="int")
SIGNALS = Table("rowq_signals", workflow_id="int", name="name")
OWNED = (STEPS, CHILDREN, SIGNALS)  # These are kept for as long as their workflow's message.

CHILD_COLUMNS = "m.child_id, m.step, m.place, m.queue, m.state, m.result, m.error"


def step_columns(dialect: Dialect) -> str:
    times = (dialect.micros(f"m.{name}") for name in ("deadline", "started_at", "finished_at"))
    return f"m.name, m.place, m.kind, m.state, m.result, m.error, {', '.join(times)}"


def listed(numbers: Iterable[int]) -> str:
    """A list of integers for IN, written out since there may be more than can be bound."""
    return f"({', '.join(str(int(number)) for number in numbers)})"


def open_children(dialect: Dialect) -> str:
    """A FROM and a WHERE clause for the children that their workflows have yet to hear from."""
    return f"FROM {dialect.using_index(CHILDREN.name, 'rowq_children_open')} WHERE m.state = 'open'"


def has_open_children(dialect: Dialect, workflow: str, step: str) -> str:
    """It looks from the newest child down. The oldest end first, and leave dead index entries."""
    source = dialect.using_index(CHILDREN.name, "rowq_children_open", "o")
    return (
        f"((SELECT o.child_id FROM {source} WHERE o.state = 'open' AND o.workflow_id = {workflow} "
        f"AND o.step = {step} ORDER BY o.child_id DESC LIMIT 1) IS NOT NULL)"
    )


def steps_of(dialect: Dialect, workflow_id: int) -> Op[list[StoredStep]]:
    bind = Binder()
    records = yield from bind.fetch(
        f"SELECT {step_columns(dialect)} FROM rowq_steps m "
        f"WHERE m.workflow_id = {bind(workflow_id)}"
    )
    return sorted(starmap(StoredStep, records), key=lambda step: step.position)


def fill_children(workflow_id: int, steps: Collection[StoredStep]) -> Op[None]:
    if not steps:
        return
    by_position, bind = {step.position: step for step in steps}, Binder()
    records = yield from bind.fetch(
        f"SELECT {CHILD_COLUMNS} FROM rowq_children m "
        f"WHERE m.workflow_id = {bind(workflow_id)} AND m.step IN {listed(by_position)}"
    )
    for child in sorted(starmap(StoredChild, records), key=lambda child: child.position):
        by_position[child.step].children.append(child)


def in_history(dialect: Dialect, ids: Collection[int], lock: Lock | None = None) -> Op[list[Row]]:
    """With `lock`, the rows that another transaction has locked are left out."""
    if not ids:
        return []
    keys = yield from Binder().fetch(
        f"SELECT m.history_id FROM {dialect.using_index('rowq_history', 'rowq_history_message')} "
        f"WHERE m.id IN {listed(ids)} AND m.withdrawn = 0"
    )
    return (yield from HISTORY.load(dialect, map(tuple, keys), lock=lock, skip=True, state=True))


def vanished(dialect: Dialect, ids: Collection[int]) -> Op[set[int]]:
    """Those that are neither live nor in history. One statement, since a requeue moves them."""
    if not ids:
        return set()
    bind = Binder()
    given = dialect.given(bind, {"id": "int"}, [(id_,) for id_ in ids])
    records = yield from bind.fetch(
        f"SELECT g.id FROM {given} WHERE (SELECT o.id FROM rowq_messages o WHERE o.id = g.id) "
        "IS NULL AND (SELECT o.id FROM rowq_history o WHERE o.id = g.id AND o.withdrawn = 0 "
        "LIMIT 1) IS NULL"
    )
    return {id_ for (id_,) in records}


def insert(
    dialect: Dialect,
    table: Table,
    columns: Mapping[str, ValueType],
    rows: Records,
    derived: Mapping[str, str] | None = None,
    *,
    keeps_existing: bool = False,
) -> Op[None]:
    """`derived` gives SQL for the columns that are not a given value as it stands."""
    values = {name: f"g.{name}" for name in columns} | dict(derived or {})
    conflict = dialect.upsert(table.name, table.key_columns, {}) if keeps_existing else ""
    for part in split_by_size(rows):
        bind = Binder(has_one_plan=len(part) == 1)
        yield bind.statement(
            f"INSERT INTO {table.name} ({', '.join(values)}) SELECT {', '.join(values.values())} "
            f"FROM {dialect.given(bind, columns, part)} WHERE TRUE {conflict}"
        )


def leave_wakeups(
    dialect: Dialect,
    ids: Iterable[int],
    *,
    cancels: bool = False,
    queues: Mapping[int, str] | None = None,
) -> Op[set[str]]:
    """Have messages/resuming.py look at these workflows once this transaction commits. With
    `cancels`, they may have children that they no longer wait for. Returns their queues.

    `queues` is for workflows that may no longer be live. Others' queues are looked up.
    """
    ids, known = set(ids), dict(queues or {})
    unknown = [(id_,) for id_ in ids - known.keys()]
    for id_, queue in (yield from LIVE.table.select(dialect, unknown, "m.id, m.queue")):
        known[id_] = queue
    wakeups = [notes.Note(known.get(id_, ""), id_, int(cancels)) for id_ in ids]
    yield from notes.leave(dialect, wakeups)
    return {one.queue for one in wakeups if one.queue}


def forget_unless_locked(dialect: Dialect, ids: Collection[int]) -> Op[set[int]]:
    """Returns the workflows that it left alone, as when an open transaction repeats a signal."""
    locked: set[int] = set()
    for table in OWNED if ids else ():
        keys = yield from Binder().fetch(
            f"SELECT {table.key_list(dialect)} FROM {table.name} m "
            f"WHERE m.workflow_id IN {listed(ids)}"
        )
        locked.update(key[0] for key in (yield from table.busy(dialect, set(map(tuple, keys)))))
    yield from forget(dialect, set(ids) - locked)
    return locked


def forget(dialect: Dialect, ids: Collection[int]) -> Op[None]:
    for table in OWNED:
        yield from Table(table.name, workflow_id="int").delete(dialect, [(id_,) for id_ in ids])


class AwaitedQueue(NamedTuple):
    queue: str
    children: int
    workflows: int
    first_workflow: int


def timeline(tx: Tx, workflow_id: int, most_children: int | None) -> Op[Timeline]:
    """With `most_children`, each step lists that many: first those that have not succeeded."""
    dialect, bind = tx.dialect, Binder()
    steps = yield from steps_of(dialect, workflow_id)
    parents = [step for step in steps if step.kind in WITH_CHILDREN]
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    mine = f"m.workflow_id = {bind(workflow_id)}"
    counting = f"SELECT m.step, m.state, COUNT(*) FROM rowq_children m WHERE {mine} GROUP BY 1, 2"
    for position, state, count in (yield from bind.fetch(counting)) if parents else ():
        counts[position][shown_state(state)] += count
    most = most_children
    large = {
        s.position: s for s in parents if most is not None and counts[s.position].total() > most
    }
    yield from fill_children(workflow_id, [s for s in parents if s.position not in large])
    for step in large.values():
        yield from _fill_some_children(workflow_id, step, most or 0)
    live = {c.id: c for step in parents for c in step.children if c.state in UNENDED}
    for id_, queue in (yield from LIVE.table.select(dialect, zip(live), "m.id, m.queue")):
        live[id_].queue = queue  # It may have moved on to another stage.
    signals = yield from bind.fetch(
        f"SELECT m.name, m.value, {dialect.micros('m.sent_at')} FROM rowq_signals m WHERE {mine}"
    )
    taken = {step.name for step in steps if step.kind == "wait_for" and step.state == "done"}
    return Timeline(
        [to_step(step, dict(counts[step.position])) for step in steps],
        [
            Signal(name, read_json(value or "null"), to_moment(sent_at))
            for name, value, sent_at in sorted(signals, key=lambda signal: signal[2])
            if name not in taken
        ],
    )


def awaited_queues(tx: Tx) -> Op[list[AwaitedQueue]]:
    """Where children are due that workflows wait for, and that nobody has taken."""
    dialect = tx.dialect
    records = yield from Binder().fetch(
        "SELECT o.queue, COUNT(*), COUNT(DISTINCT c.workflow_id), MIN(c.workflow_id) "
        f"FROM (SELECT m.workflow_id, m.child_id {open_children(dialect)}) c "
        f"JOIN rowq_messages o ON o.id = c.child_id WHERE o.due_at <= {dialect.now} "
        "GROUP BY o.queue ORDER BY o.queue"
    )
    return list(starmap(AwaitedQueue, records))


def _fill_some_children(workflow_id: int, step: StoredStep, most: int) -> Op[None]:
    bind = Binder()
    urgency = "CASE m.state WHEN 'done' THEN 2 WHEN 'open' THEN 1 ELSE 0 END"
    records = yield from bind.fetch(
        f"SELECT {CHILD_COLUMNS} FROM rowq_children m "
        f"WHERE m.workflow_id = {bind(workflow_id)} AND m.step = {bind(step.position)} "
        f"ORDER BY {urgency}, m.place LIMIT {bind(most)}"
    )
    step.children = sorted(starmap(StoredChild, records), key=lambda child: child.position)
