"""How each database reads the index of tenants, at a cost that no tenant's backlog adds to.

The index is on (queue, shelved, priority, tenant, due_at, id). Where an index can be partial, it
holds only the messages that have a tenant, so other queues pay nothing for it.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from rowq.store.dialects.base import Dialect, ValueType
from rowq.store.statement import Binder, Op

INDEX = "rowq_messages_tenant"
# A small claim reads this many names. Planning its statements would cost more than running them.
FEWEST_VISITS = 8
# Which of a tenant's messages: those that are due, those that have a due time, or all.
Span = Literal["due", "timed", "all"]

_FIRST_TIME = -31_000_000_000 * 10**6  # Before the year 1000, where due times begin.
_PROBE: dict[str, ValueType] = {"n": "int", "tenant": "name", "shelved": "int"}
_PROBE |= {"after_at": "int", "after_id": "int"}


class Probe(NamedTuple):
    """A request for the first messages of a tenant, past a due time and an id if given."""

    tenant: str | None
    shelved: int
    after: tuple[int, int] | None = None


class TenantScans:
    """SQLite's statements, which the other databases' classes adjust."""

    has_all_messages = False  # Whether the index also holds those without a tenant.
    _order = "m.due_at, m.id"

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._source = dialect.using_index("rowq_messages", INDEX)

    def any_tenant(self, bind: Binder, queue: str, priorities: range) -> str:
        """Whether the queue has a tenant's message. It may overlook those of other priorities.

        It reads from the end, since claims and shelving leave their dead entries at the start.
        """
        return (
            f"(SELECT m.tenant FROM {self._source} WHERE m.queue = {bind(queue)} AND m.tenant IS "
            "NOT NULL ORDER BY m.shelved DESC, m.priority DESC, m.tenant DESC LIMIT 1) IS NOT NULL"
        )

    def names(self, queue: str, priority: int, after: str | None, limit: int) -> Op[list[str]]:
        """The next tenants that have a message which is not shelved, in order."""
        bind = Binder(has_one_plan=limit == FEWEST_VISITS)
        first = f"SELECT m.tenant {self._in_view(bind, queue, priority)}"
        start = "" if after is None else f"AND m.tenant > {bind(after)}"
        records = yield from bind.fetch(
            f"WITH RECURSIVE walk (tenant, n) AS (SELECT ({first} {start} ORDER BY m.tenant "
            f"LIMIT 1), 1 UNION ALL SELECT ({first} AND m.tenant > walk.tenant ORDER BY m.tenant "
            f"LIMIT 1), n + 1 FROM walk WHERE walk.tenant IS NOT NULL AND n < {int(limit)}) "
            "SELECT tenant FROM walk WHERE tenant IS NOT NULL"
        )
        return sorted(name for (name,) in records)

    def first_messages(
        self, bind: Binder, scope: str, probes: Sequence[Probe], span: Span, depth: int
    ) -> Op[Sequence[Sequence[Any]]]:
        """Up to `depth` messages for each probe, each as the probe's number, a due time and an id.

        `scope` is a test of `m` that names the queue and the priority.
        """
        dialect, bind.has_one_plan = self._dialect, depth == 1
        rows = [(n, *one[:2], *(one.after or (_FIRST_TIME, 0))) for n, one in enumerate(probes)]
        tests = (
            f"{scope} AND m.tenant = g.tenant AND m.tenant IS NOT NULL AND m.shelved = g.shelved"
        )
        if any(one.after for one in probes):
            after = [dialect.moment("g.after_at"), "g.after_id"]
            tests += f" AND {dialect.beyond(['m.due_at', 'm.id'], after)}"
        first = f"FROM {self._source} WHERE {tests} {self._ending(span, depth)}"
        return bind.fetch(self._for_each(dialect.given(bind, _PROBE, rows), first))

    def _for_each(self, given: str, first: str) -> str:
        return (
            f"SELECT g.n, {self._dialect.micros('o.due_at')}, o.id FROM {given} "
            f"CROSS JOIN rowq_messages o WHERE o.id IN (SELECT m.id {first})"
        )

    def _in_view(self, bind: Binder, queue: str, priority: int) -> str:
        return (
            f"FROM {self._source} WHERE m.queue = {bind(queue)} AND m.shelved = 0 "
            f"AND m.priority = {int(priority)} AND m.tenant IS NOT NULL"
        )

    def _ending(self, span: Span, depth: int) -> str:
        due, timed = f"AND m.due_at <= {self._dialect.now}", "AND m.due_at IS NOT NULL"
        test = {"due": due, "timed": timed, "all": ""}[span]
        return f"{test} ORDER BY {self._order} LIMIT {int(depth)}"


class PostgreSQLTenantScans(TenantScans):
    # Only the index of tenants has this order. Otherwise the planner might walk the whole queue.
    _order = "m.due_at NULLS FIRST, m.id"

    def _for_each(self, given: str, first: str) -> str:
        return (
            f"SELECT g.n, {self._dialect.micros('o.due_at')}, o.id FROM {given} "
            f"CROSS JOIN LATERAL (SELECT m.due_at, m.id {first}) o"
        )


class MySQLTenantScans(TenantScans):
    """A subquery here makes no index range of an outer row's values, so ranges are spelt out."""

    has_all_messages = True
    _PAGE = 64  # Entries of the index that cost about as much as a statement.
    _MOST_PROBES = 250

    def any_tenant(self, bind: Binder, queue: str, priorities: range) -> str:
        return (
            f"EXISTS (SELECT 1 FROM {self._source} WHERE m.queue = {bind(queue)} "
            f"AND m.shelved IN (0, 1) AND m.priority IN ({', '.join(map(str, priorities))}) "
            "AND m.tenant IS NOT NULL)"
        )

    def names(self, queue: str, priority: int, after: str | None, limit: int) -> Op[list[str]]:
        """Reads a page of entries, and jumps past the rest of the page's last tenant."""
        found: list[str] = []
        page = self._PAGE * min(limit, 8)
        while len(found) < limit:
            bind = Binder()
            start = "" if after is None else f"AND m.tenant > {bind(after)}"
            records = yield from bind.fetch(
                f"SELECT tenant, COUNT(*) FROM (SELECT m.tenant "
                f"{self._in_view(bind, queue, priority)} {start} ORDER BY m.tenant LIMIT {page}) "
                "page GROUP BY tenant"
            )
            found += sorted(name for name, _ in records)
            if sum(count for _, count in records) < page:
                break
            after, each = found[-1], page // len(records)
            page = self._PAGE if len(records) <= 2 else min(each * (limit - len(found) + 1), 10_000)
        return found[:limit]

    def first_messages(
        self, bind: Binder, scope: str, probes: Sequence[Probe], span: Span, depth: int
    ) -> Op[Sequence[Sequence[Any]]]:
        dialect, selects = self._dialect, []
        for n, (tenant, shelved, after) in enumerate(probes):
            tests = "m.tenant IS NULL" if tenant is None else f"m.tenant = {bind(tenant)}"
            if after is not None:
                position = [dialect.moment(bind(after[0])), bind(after[1])]
                tests += f" AND {dialect.beyond(['m.due_at', 'm.id'], position)}"
            ending = self._ending(span, depth)
            if tenant is None:  # MariaDB does not take IS NULL for a constant, and would sort.
                ending = ending.replace("ORDER BY ", "ORDER BY m.tenant, ")
            selects.append(
                f"(SELECT {n}, {dialect.micros('m.due_at')}, m.id FROM {self._source} "
                f"WHERE {scope} AND m.shelved = {shelved} AND {tests} {ending})"
            )
        records: list[Sequence[Any]] = []
        for at in range(0, len(selects), self._MOST_PROBES):
            records += yield from bind.fetch(
                " UNION ALL ".join(selects[at : at + self._MOST_PROBES])
            )
        return records


def scans_of(dialect: Dialect) -> TenantScans:
    kinds = {"sqlite": TenantScans, "postgresql": PostgreSQLTenantScans, "mysql": MySQLTenantScans}
    return kinds[dialect.family](dialect)
