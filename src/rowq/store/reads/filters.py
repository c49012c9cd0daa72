"""The one compiler from a filter tree to SQL. Field names and values are bound, never written."""

from collections.abc import Sequence

from rowq.model.filters import (
    TENANT_IS_PAUSED,
    AllOf,
    AnyOf,
    Column,
    Exists,
    Field,
    Filter,
    Indexed,
    Not,
)
from rowq.model.settings import UNTIL_RESUMED
from rowq.model.time import SECOND
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import TIME_FIELDS, Layout
from rowq.store.reads.field_indexes import compile_indexed
from rowq.store.statement import Binder


def where_clause(
    dialect: Dialect, bind: Binder, layout: Layout, queue: str | None, test: Filter | None
) -> str:
    scope = layout.scope(bind, None if _has_index_on(queue, test) else queue)
    if _names_ids(test):
        # No index serves the scope in this form. SQLite would choose the queue's, and read it all.
        scope = f"({scope}) IS TRUE"
    return scope if test is None else f"{scope} AND {compile_filter(dialect, bind, layout, test)}"


def compile_filter(dialect: Dialect, bind: Binder, layout: Layout, test: Filter) -> str:
    match test:
        case Field() | Exists():
            return layout.test_payload(dialect, bind, test)
        case Column():
            return _compile_column(dialect, bind, layout, test)
        case Indexed():
            return compile_indexed(dialect, bind, layout.table.name, test)
        case Not(part):
            return f"(({compile_filter(dialect, bind, layout, part)}) IS NOT TRUE)"
        case AllOf(parts) | AnyOf(parts):
            word, if_empty = ("AND", "TRUE") if isinstance(test, AllOf) else ("OR", "FALSE")
            tests = [compile_filter(dialect, bind, layout, part) for part in parts]
            return _combine(tests or [if_empty], word)


def _has_index_on(queue: str | None, test: Filter | None) -> bool:
    """An index's test chooses the queue itself, in a way that leaves the planner no other index."""
    if isinstance(test, AllOf):
        return any(_has_index_on(queue, part) for part in test.parts)
    return isinstance(test, Indexed) and test.queue == queue


def _names_ids(test: Filter | None) -> bool:
    """Whether only messages whose ids or parents it gives can match."""
    match test:
        case AllOf(parts):
            return any(map(_names_ids, parts))
        case AnyOf(parts):
            return all(map(_names_ids, parts))
    return isinstance(test, Column) and test.name in ("id", "parent_id") and test.comparison == "="


def _combine(tests: Sequence[str], word: str) -> str:
    """A balanced tree, since SQLite limits an expression's depth."""
    if len(tests) <= 32:
        return f"({f' {word} '.join(tests)})"
    half = len(tests) // 2
    return f"({_combine(tests[:half], word)} {word} {_combine(tests[half:], word)})"


def _is_tenant_paused(dialect: Dialect, test: Column) -> str:
    until = dialect.now if test == TENANT_IS_PAUSED else dialect.moment(str(UNTIL_RESUMED - SECOND))
    return (
        "(m.tenant IS NOT NULL AND EXISTS (SELECT 1 FROM rowq_limits o "
        f"WHERE o.queue = m.queue AND o.tenant = m.tenant AND o.paused_until > {until}))"
    )


def _compile_column(dialect: Dialect, bind: Binder, layout: Layout, test: Column) -> str:
    if test.name == "id" and test.comparison == "=":
        return layout.test_id(dialect, bind, test.value)
    if test.name == "tenant_pause":
        return "FALSE" if layout.is_attached else _is_tenant_paused(dialect, test)
    if test.name == "is_waiting":  # Far quicker than the state, which looks at groups and keys.
        is_free = "COALESCE(m.holder, '') NOT IN ('stream', 'person', 'hold')"
        return f"({is_free} AND COALESCE(m.due_at, m.ready_at) <= {dialect.now})"
    column = layout.state(dialect) if test.name == "state" else layout.column(test.name)
    if test.comparison == "is none":
        return f"{column} IS NULL"
    if column == "NULL":
        return "FALSE"
    if test.comparison == "in":
        return f"{column} IN ({', '.join(map(bind, test.value))})" if test.value else "FALSE"
    if test.comparison == "contains":
        return dialect.contains(column, bind(test.value))
    if test.comparison == "contains in any case":
        return dialect.contains_in_any_case(bind, column, test.value)
    value = dialect.moment(bind(test.value)) if test.name in TIME_FIELDS else bind(test.value)
    return f"{column} {test.comparison} {value}"
