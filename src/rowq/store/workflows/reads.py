"""What people see of workflows. It takes no lock."""

from collections import Counter, defaultdict
from itertools import starmap
from typing import NamedTuple

from rowq.model.payload import read_json
from rowq.model.time import to_moment
from rowq.model.timeline import Signal, Timeline, shown_state, to_step
from rowq.model.workflows import UNENDED, WITH_CHILDREN, StoredChild, StoredStep
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.workflows import tables


class AwaitedQueue(NamedTuple):
    queue: str
    children: int
    workflows: int
    first_workflow: int


def timeline(tx: Tx, workflow_id: int, most_children: int | None) -> Op[Timeline]:
    """With `most_children`, each step lists that many: first those that have not succeeded."""
    dialect, bind = tx.dialect, Binder()
    steps = yield from tables.steps_of(dialect, workflow_id)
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
    yield from tables.fill_children(workflow_id, [s for s in parents if s.position not in large])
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
        f"FROM (SELECT m.workflow_id, m.child_id {tables.open_children(dialect)}) c "
        f"JOIN rowq_messages o ON o.id = c.child_id WHERE o.due_at <= {dialect.now} "
        "GROUP BY o.queue ORDER BY o.queue"
    )
    return list(starmap(AwaitedQueue, records))


def _fill_some_children(workflow_id: int, step: StoredStep, most: int) -> Op[None]:
    bind = Binder()
    urgency = "CASE m.state WHEN 'done' THEN 2 WHEN 'open' THEN 1 ELSE 0 END"
    records = yield from bind.fetch(
        f"SELECT {tables.CHILD_COLUMNS} FROM rowq_children m "
        f"WHERE m.workflow_id = {bind(workflow_id)} AND m.step = {bind(step.position)} "
        f"ORDER BY {urgency}, m.place LIMIT {bind(most)}"
    )
    step.children = sorted(starmap(StoredChild, records), key=lambda child: child.position)
