"""Reads a workflow for people and programs to look at.

JSON can take thirty times its size once it is decoded, and a step can have a million children. So
rows are first read without their results and errors, and those are fetched only as far as a budget
of bytes goes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from rowq.model.payload import shown_result
from rowq.model.row import PERSON
from rowq.model.time import to_moment, to_optional_moment
from rowq.model.timeline import Child, Signal, Step, Timeline
from rowq.model.workflows import WITH_CHILDREN, StoredChild, StoredStep
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.own import LIVE
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table
from rowq.store.workflows import tables
from rowq.store.workflows.tables import CHILDREN, SIGNALS, STEPS

_BUDGET_BYTES = 4 * 1024 * 1024
_MOST_CHILDREN = 100_000  # Of all steps together.


class _Texts:
    """The results and errors that fit the budget, in the order that they are asked for."""

    def __init__(self, workflow_id: int) -> None:
        self._id, self._room = workflow_id, _BUDGET_BYTES
        self._wanted: dict[Table, list[tuple[int, Any]]] = defaultdict(list)
        self._found: dict[tuple[Table, Any], dict[str, Any]] = {}

    def want(self, table: Table, key: object, size: int) -> None:
        if size > self._room:
            self._found[table, key] = {"result": None, "error": None, "is_cut": True}
        elif size:
            self._room -= size
            self._wanted[table].append((self._id, key))

    def fetch(self, dialect: Dialect) -> Op[None]:
        for table, keys in self._wanted.items():
            texts = "m.value, NULL" if table is SIGNALS else "m.result, m.error"
            found = yield from table.select(dialect, keys, f"m.{table.key_columns[1]}, {texts}")
            for key, result, error in found:
                shown = {"result": shown_result(result), "error": error, "is_cut": False}
                self._found[table, key] = shown

    def of(self, table: Table, key: object) -> dict[str, Any]:
        return self._found.get((table, key)) or {"result": None, "error": None, "is_cut": False}


def read(tx: Tx, workflow_id: int, most_children: int | None, start: int) -> Op[Timeline]:
    """`start` is the first step's index, from the end if it is negative. With `most_children`,
    each step lists that many: first those that have not succeeded."""
    dialect, bind, texts = tx.dialect, Binder(), _Texts(workflow_id)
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

    for step, record in zip(steps, records[start:], strict=True):
        texts.want(STEPS, step.name, record[-1])
        for child, child_size in children[step.position]:
            texts.want(CHILDREN, child.id, child_size)
    for name, _, signal_size in unread:
        texts.want(SIGNALS, name, signal_size)
    yield from texts.fetch(dialect)

    listed = [child for theirs in children.values() for child, _ in theirs]
    ids = [(workflow_id,), *[(child.id,) for child in listed if child.state == "open"]]
    assignee = f"CASE WHEN m.holder = '{PERSON}' THEN m.holder_name END"
    columns = f"m.id, m.queue, {LIVE.state(dialect)}, {assignee}, m.waits_for"
    live = {id_: rest for id_, *rest in (yield from LIVE.table.select(dialect, ids, columns))}

    def to_child(one: StoredChild) -> Child:
        queue, state, person, _ = live.get(one.id) or (one.queue, None, None, None)
        answer = texts.of(CHILDREN, one.id)
        return Child(one.id, queue, _shown(one.state), live_state=state, assignee=person, **answer)

    def to_step(one: StoredStep) -> Step:
        theirs = [to_child(child) for child, _ in children[one.position]]
        answer = dict(texts.of(STEPS, one.name))
        if one.kind in WITH_CHILDREN:
            answer["result"] = None
        if one.kind == "call" and one.state == "done" and theirs:
            answer |= {"result": theirs[0].result, "is_cut": theirs[0].is_cut}
        for name in ("started_at", "finished_at", "deadline"):
            answer[name] = to_optional_moment(getattr(one, name))
        details = {"children": theirs, "child_counts": dict(counts[one.position]), **answer}
        return Step(one.name, one.kind, one.state, signal=one.signal, **details)

    def to_signal(name: str, sent_at: int) -> Signal:
        found = texts.of(SIGNALS, name)
        return Signal(name, found["result"], to_moment(sent_at), found["is_cut"])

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
