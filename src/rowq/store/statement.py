"""The vocabulary of operations: they yield statements and receive results."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec

if TYPE_CHECKING:
    from rowq.model.error_text import Death
    from rowq.store.dialects.base import Dialect

T = TypeVar("T")
Style = Literal["%s", "?", "$"]

# No SQL text or identifier can hold a NUL, so a placeholder is found without parsing.
_MARK = "\x00"


class Statement(msgspec.Struct, frozen=True):
    text: str
    values: Sequence[Any] = ()
    has_one_plan: bool = False  # Whatever its values and the tables' sizes, so it may be prepared.
    can_wait: bool = False  # Nobody reads its result, so it may be sent with the next statement.
    # A transaction of its own that may follow this one's at once. Drivers are free to leave it out.
    follow_up: Statement | None = None

    def render(self, style: Style) -> tuple[str, tuple[Any, ...]]:
        if not self.values:
            return self.text, ()
        cached = len(self.text) < 20_000
        text, order = (_cached_placeholders if cached else _placeholders)(self.text, style)
        return text, tuple([self.values[index] for index in order])


class Result(msgspec.Struct, frozen=True):
    rows: Sequence[Sequence[Any]]
    last_id: int | None = None
    follow_up: Result | None = None


Op = Generator[Statement, Result, T]


@dataclass
class Tx:
    """What an operation knows of the transaction that it runs in."""

    dialect: Dialect
    borrowed: bool = False  # The caller's own, at an isolation level that rowq did not choose.
    repeated: bool = False  # An earlier try broke off during COMMIT, and may have happened.
    woken: set[str] = field(default_factory=set)  # Queues whose waiters should look again.
    deaths: list[Death] = field(default_factory=list)  # To be logged once it has committed.


class Binder:
    """Collects a statement's values: `bind(value)` gives the placeholder to write in the SQL."""

    __slots__ = ("_values", "can_wait", "has_one_plan")

    def __init__(self, *values: object, has_one_plan: bool = False, can_wait: bool = False) -> None:
        self._values: list[Any] = list(values)
        self.has_one_plan, self.can_wait = has_one_plan, can_wait

    def __call__(self, value: object) -> str:
        self._values.append(value)
        return f"{_MARK}{len(self._values) - 1}{_MARK}"

    def statement(self, text: str) -> Statement:
        return Statement(text, self._values, self.has_one_plan, self.can_wait)

    def fetch(self, text: str) -> Op[Sequence[Sequence[Any]]]:
        return (yield self.statement(text)).rows

    def count(self, source: str, most: int | None = None) -> Op[int]:
        """The rows of `source`, which is a FROM and a WHERE clause. It stops reading at `most`."""
        if most is not None:
            source = f"FROM (SELECT 1 AS one {source} LIMIT {self(most)}) capped"
        return int((yield from self.fetch(f"SELECT COUNT(*) {source}"))[0][0])


def rewritten(op: Op[T], rewrite: Callable[[str], str]) -> Op[T]:
    """The operation, with the text of each of its statements changed."""

    def changed(one: Statement) -> Statement:
        follow_up = one.follow_up and changed(one.follow_up)
        return msgspec.structs.replace(one, text=rewrite(one.text), follow_up=follow_up)

    return intercepted(op, changed)


def intercepted(op: Op[T], instead: Callable[[Statement], Statement]) -> Op[T]:
    """The operation, with each of its statements passed through a function just before it runs."""
    try:
        statement = next(op)
        while True:
            try:
                result = yield instead(statement)
            except GeneratorExit:
                op.close()
                raise
            except BaseException as error:
                statement = op.throw(error)
            else:
                statement = op.send(result)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


def _placeholders(text: str, style: Style) -> tuple[str, tuple[int, ...]]:
    if style == "%s" and _MARK in text:
        text = text.replace("%", "%%")
    pieces = text.split(_MARK)
    order = tuple(map(int, pieces[1::2]))
    pieces[1::2] = [f"${n + 1}" if style == "$" else style for n in range(len(order))]
    return "".join(pieces), order


_cached_placeholders = lru_cache(maxsize=1024)(_placeholders)
