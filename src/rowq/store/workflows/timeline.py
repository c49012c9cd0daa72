"""Reads a workflow for people and programs to look at.

JSON can take thirty times its size once it is decoded, and a step can have a million children. So
rows are first read without their results and errors, and those are fetched only as far as a budget
of bytes goes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rowq.model.payload import shown_result
from rowq.model.row import PERSON
from rowq.model.time import to_moment, to_optional_moment
from rowq.model.workflows import (
    WITH_CHILDREN,
    Child,
    Signal,
    Step,
    StoredChild,
    StoredStep,
    Timeline,
)
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table
from rowq.store.workflows import tables
from rowq.store.workflows.tables import CHILDREN, SIGNALS, STEPS

_BUDGET_BYTES = 4 * 1024 * 1024
_MOST_CHILDREN = 100_000  # Of all steps together.


class _Answer(NamedTuple):
    result: Any = None
    error: str | None = None
    is_cut: bool = False


def _answers(
    dialect: Dialect, workflow_id: int, sizes: dict[tuple[Table, Any], int]
) -> Op[dict[tuple[Table, Any], _Answer]]:
    """Of steps, children and signals, by table and key. The first ones get the budget."""
    found, room = dict.fromkeys(sizes, _Answer()), _BUDGET_BYTES
    fitting: dict[Table, list[tuple[int, Any]]] = defaultdict(list)
    for (table, key), size in sizes.items():
        if size > room:
            found[table, key] = _Answer(is_cut=True)
        elif size:
            room -= size
            fitting[table].append((workflow_id, key))
    for table, keys in fitting.items():
        texts = "m.value, NULL" if table is SIGNALS else "m.result, m.error"
        records = yield from table.select(dialect, keys, f"m.{table.key_columns[1]}, {texts}")
        found |= {(table, key): _Answer(shown_result(text), error) for key, text, error in records}
    return found


def read(tx: Tx, workflow_id: int, most_children: int | None, start: int) -> Op[Timeline]:
    """`start` is the first step's index, from the end if it is negative. With `most_children`,
    each step lists that many: first those that have not succeeded."""
    dialect, bind = tx.dialect, Binder()
    mine, size = f"m.workflow_id = {bind(workflow_id)}", tables.size_of_answer(dialect)
    records = yield from bind.fetch(
        f"SELECT {tables.step_columns(dialect, answers=False)}, {size} FROM rowq_steps m "
        f"WHERE {mine} ORDER BY m.place"
    )
    every = [StoredStep(*fields) for *fields, _ in records]
    steps = every[start:]
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    if any(step.kind in WITH_CHILDREN for step in steps):
        counting = f"SELECT m.step, m.state, COUNT(*) FROM rowq_children m WHERE {mine}"
        for position, state, count in (yield from bind.fetch(f"{counting} GROUP BY 1, 2")):
            counts[position][_shown(state)] += count
    totals = {step.position: counts[step.position].total() for step in steps}
    children = yield from _children(dialect, workflow_id, totals, most_children)
    signals = yield from bind.fetch(
        f"SELECT m.name, {dialect.micros('m.sent_at')}, "
        f"COALESCE({dialect.byte_length('m.value')}, 0) FROM rowq_signals m WHERE {mine} ORDER BY 2"
    )
    taken = {step.signal for step in every if step.state == "done"}
    unread = [signal for signal in signals if signal[0] not in taken]

    sizes: dict[tuple[Table, Any], int] = {}
    for step, record in zip(steps, records[start:], strict=True):
        sizes[STEPS, step.name] = record[-1]
        sizes |= {(CHILDREN, child.id): size for child, size in children[step.position]}
    sizes |= {(SIGNALS, name): size for name, _, size in unread}
    answers = yield from _answers(dialect, workflow_id, sizes)

    listed = [child for theirs in children.values() for child, _ in theirs]
    ids = [(workflow_id,), *[(child.id,) for child in listed if child.state == "open"]]
    assignee = f"CASE WHEN m.holder = '{PERSON}' THEN m.holder_name END"
    columns = f"m.id, m.queue, {LIVE.state(dialect)}, {assignee}, m.waits_for"
    live = {id_: rest for id_, *rest in (yield from LIVE.table.select(dialect, ids, columns))}

    def to_child(one: StoredChild) -> Child:
        queue, state, person, _ = live.get(one.id) or (one.queue, None, None, None)
        return Child(one.id, queue, _shown(one.state), *answers[CHILDREN, one.id], state, person)

    def to_step(one: StoredStep) -> Step:
        theirs = [to_child(child) for child, _ in children[one.position]]
        result, error, is_cut = answers[STEPS, one.name]
        if one.kind in WITH_CHILDREN:
            result = None
        if one.kind == "call" and one.state == "done" and theirs:
            result, is_cut = theirs[0].result, theirs[0].is_cut
        began, ended, due = map(to_optional_moment, (one.started_at, one.finished_at, one.deadline))
        rest = (result, error, theirs, dict(counts[one.position]), one.signal, is_cut)
        return Step(one.name, one.kind, one.state, began, ended, due, *rest)

    def to_signal(name: str, sent_at: int) -> Signal:
        value, _, is_cut = answers[SIGNALS, name]
        return Signal(name, value, to_moment(sent_at), is_cut)

    stands_at = live[workflow_id][-1] if workflow_id in live else None
    return Timeline(
        steps=list(map(to_step, steps)),
        unread_signals=[to_signal(name, sent_at) for name, sent_at, _ in unread],
        start=len(every) - len(steps),
        running_step=None if any(step.name == stands_at for step in every) else stands_at,
    )


def _shown(child_state: str) -> str:
    return "live" if child_state == "open" else child_state


def _children(
    dialect: Dialect, workflow_id: int, totals: dict[int, int], most: int | None
) -> Op[dict[int, list[tuple[StoredChild, int]]]]:
    """By their steps' positions, each with the size of its answer."""
    found: dict[int, list[tuple[StoredChild, int]]] = defaultdict(list)

    def fetch(positions: Sequence[int], order: str, limit: int) -> Op[None]:
        bind = Binder()
        records = yield from bind.fetch(
            f"SELECT {tables.CHILD_COLUMNS}, {tables.size_of_answer(dialect)} FROM rowq_children m "
            f"WHERE m.workflow_id = {bind(workflow_id)} AND m.step IN {tables.listed(positions)} "
            f"ORDER BY {order}, m.place LIMIT {bind(limit)}"
        )
        for *fields, size in sorted(records, key=lambda record: record[2]):
            found[fields[1]].append((StoredChild(*fields), size))

    whole, room = [], _MOST_CHILDREN
    urgency = "CASE m.state WHEN 'done' THEN 2 WHEN 'open' THEN 1 ELSE 0 END"
    for position, total in totals.items():
        count = min(total, room, total if most is None else most)
        room -= count
        if 0 < count < total:
            yield from fetch([position], urgency, count)
        elif count:
            whole.append(position)
    if whole:
        yield from fetch(whole, "m.step", _MOST_CHILDREN)
    return found
