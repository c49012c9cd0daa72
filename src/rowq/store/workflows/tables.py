"""The tables of workflows, and the reads and writes that other files share."""

from collections.abc import Collection, Iterable, Mapping
from itertools import starmap

from rowq.model.row import Row
from rowq.model.workflows import DIVERGED, StoredChild, StoredStep
from rowq.store import notes
from rowq.store.dialects.base import Dialect, Lock
from rowq.store.layouts.own import HISTORY, LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Records, Table

STEPS = Table("rowq_steps", workflow_id="int", name="name")
CHILDREN = Table("rowq_children", workflow_id="int", child_id="int")
SIGNALS = Table("rowq_signals", workflow_id="int", name="name")
OWNED = (STEPS, CHILDREN, SIGNALS)  # These are kept for as long as their workflow's message.

CHILD_COLUMNS = "m.child_id, m.step, m.place, m.queue, m.state, m.was_told"  # Without its answer.


def step_columns(dialect: Dialect, *, answers: bool = True) -> str:
    times = (dialect.micros(f"m.{name}") for name in ("deadline", "started_at", "finished_at"))
    columns = f"m.name, m.place, m.kind, m.state, m.signal_name, {', '.join(times)}"
    return f"{columns}, m.result, m.error" if answers else columns


def size_of_answer(dialect: Dialect) -> str:
    """Of a step, or of a child."""
    return " + ".join(f"COALESCE({dialect.byte_length(f'm.{x}')}, 0)" for x in ("result", "error"))


def listed(numbers: Iterable[int]) -> str:
    """A list of integers for IN, written out since there may be more than can be bound."""
    return f"({', '.join(str(int(number)) for number in numbers)})"


def open_children(dialect: Dialect) -> str:
    """A FROM and a WHERE clause for the children that their workflows have yet to hear from."""
    return f"FROM {dialect.using_index(CHILDREN.name, 'rowq_children_open')} WHERE m.state = 'open'"


def has_open_children(dialect: Dialect, workflow: str, step: str, test: str = "TRUE") -> str:
    """It looks from the newest child down. The oldest end first, and leave dead index entries."""
    source = dialect.using_index(CHILDREN.name, "rowq_children_open", "o")
    return (
        f"((SELECT o.child_id FROM {source} WHERE o.state = 'open' AND o.workflow_id = {workflow} "
        f"AND o.step = {step} AND {test} ORDER BY o.child_id DESC LIMIT 1) IS NOT NULL)"
    )


def fill_children(workflow_id: int, steps: Collection[StoredStep]) -> Op[None]:
    if not steps:
        return
    by_position, bind = {step.position: step for step in steps}, Binder()
    records = yield from bind.fetch(
        f"SELECT {CHILD_COLUMNS}, m.result, m.error FROM rowq_children m "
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


def forget_unless_locked(tx: Tx, ids: Collection[int]) -> Op[set[int]]:
    """Returns the workflows that it left alone, as when an open transaction repeats a signal."""
    dialect, locked = tx.dialect, set[int]()
    for table in OWNED if ids else ():
        keys = yield from Binder().fetch(
            f"SELECT {table.key_list(dialect)} FROM {table.name} m "
            f"WHERE m.workflow_id IN {listed(ids)}"
        )
        locked.update(key[0] for key in (yield from table.try_lock(tx, map(tuple, keys))).busy)
    yield from forget(dialect, set(ids) - locked)
    return locked


def forget(dialect: Dialect, ids: Collection[int]) -> Op[None]:
    for table in OWNED:
        yield from Table(table.name, workflow_id="int").delete(dialect, [(id_,) for id_ in ids])


def awaited_queues(tx: Tx) -> Op[Records]:
    """Where children are due that workflows wait for, and that nobody has taken: a queue, how
    many children, how many workflows, and the first one's id."""
    dialect = tx.dialect
    return Binder().fetch(
        "SELECT m.queue, COUNT(*), COUNT(DISTINCT c.workflow_id), MIN(c.workflow_id) "
        f"FROM (SELECT m.workflow_id, m.child_id {open_children(dialect)}) c "
        f"JOIN rowq_messages m ON m.id = c.child_id WHERE {LIVE.shown('due_at')} <= {dialect.now} "
        "GROUP BY m.queue ORDER BY m.queue"
    )


def diverged(tx: Tx) -> Op[Records]:
    """Runs that wait for code that fits them: a queue, an error, how many, and the first's id."""
    return Binder().fetch(
        "SELECT m.queue, m.last_error, COUNT(*), MIN(m.id) FROM rowq_steps s "
        "JOIN rowq_messages m ON m.id = s.workflow_id WHERE s.place = 0 AND m.holder IS NULL "
        f"AND SUBSTR(m.last_error, 1, {len(DIVERGED)}) = '{DIVERGED}' "
        "GROUP BY m.queue, m.last_error ORDER BY 3 DESC, 4 LIMIT 10"
    )
