"""Who holds which cases, in any number of queues, with a few statements.

An index on the holder would slow every worker's claim on MySQL. But a case has no due time, so it
lies in the parked range of the claim index, with little else but held and blocked messages.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rowq.model.row import PERSON, Row
from rowq.store.layouts.base import LiveLayout
from rowq.store.reads import browse
from rowq.store.statement import Binder, Op, Tx

_RANGES_A_STATEMENT = 100
_COUNTING = "SELECT {n}, person, COUNT(*) FROM {rows} GROUP BY person"


class ParkedRange(NamedTuple):
    queue: str
    priority: int
    most: int  # How many of its rows are read.
    counts: Counter[str | None]  # By holder. None stands for the rows that are no cases.

    @property
    def is_capped(self) -> bool:
        return self.counts.total() >= self.most


def count(tx: Tx, layout: LiveLayout, queues: Sequence[str], rows: int) -> Op[list[ParkedRange]]:
    """Each range gets an equal share of `rows`. Those that fill theirs then share as many again."""
    places = yield from _parked_places(tx, layout, queues)
    found: dict[tuple[str, int], ParkedRange] = {}
    for _ in range(2):
        ranges = [ParkedRange(*one, max(rows // len(places), 1), Counter()) for one in places]
        for n, person, number in (yield from _select(tx, layout, ranges, lambda _: _COUNTING)):
            ranges[n].counts[person] = int(number)
        found.update(zip(places, ranges, strict=True))
        capped = [place for place in places if found[place].is_capped]
        places = capped if len(capped) < len(places) else []
    return [found[place] for place in sorted(found, key=lambda one: (one[0], -one[1]))]


def load(
    tx: Tx, layout: LiveLayout, ranges: Sequence[ParkedRange], holder: str | None, most: int
) -> Op[list[Row]]:
    """The first cases of one person, or of everyone, in ranges that `count` gave."""
    wanted, total = [], 0
    for one in ranges:
        number = one.counts[holder] if holder else one.counts.total() - one.counts[None]
        wanted += [one] if number and total < most else []
        total += number

    def listing(bind: Binder) -> str:
        whose = "IS NOT NULL" if holder is None else f"= {bind(holder)}"
        theirs = f"SELECT * FROM {{rows}} WHERE person {whose} LIMIT {most}"
        return f"SELECT {{n}}, theirs.* FROM ({theirs}) theirs"

    records = sorted((yield from _select(tx, layout, wanted, listing)), key=lambda one: one[0])
    return (yield from browse.load(tx, layout, [tuple(one[2:]) for one in records[:most]]))


def _select(
    tx: Tx, layout: LiveLayout, ranges: Sequence[ParkedRange], query: Callable[[Binder], str]
) -> Op[list[Any]]:
    """Runs a query for each range. In it, {n} is the range's number, and {rows} its rows."""
    records: list[Any] = []
    person = (
        f"CASE WHEN {layout.column('holder')} = '{PERSON}' THEN {layout.column('holder_name')} END"
    )
    for first in range(0, len(ranges), _RANGES_A_STATEMENT):
        bind, selects = Binder(), []
        for n, one in enumerate(ranges[first : first + _RANGES_A_STATEMENT], first):
            source = browse.in_range(tx.dialect, bind, layout, one.queue, "parked", one.priority)
            columns = f"{person} AS person, {layout.table.key_list(tx.dialect)}"
            rows = f"(SELECT {columns} {source} LIMIT {one.most}) parked"
            selects.append(query(bind).replace("{n}", str(n)).replace("{rows}", rows))
        records += yield from bind.fetch(" UNION ALL ".join(selects))
    return records


def _parked_places(tx: Tx, layout: LiveLayout, queues: Sequence[str]) -> Op[list[tuple[str, int]]]:
    """Each queue and priority that may have parked rows."""
    dialect, bind = tx.dialect, Binder()
    if layout.is_attached:
        levels = yield from browse.priorities(dialect, layout, queues[0])
        return [(queues[0], level) for level in levels]
    own = (
        f"FROM {dialect.using_index(layout.table.name, layout.claim_index)} WHERE m.queue = g.name"
    )
    # MySQL would sort the queue unless the order names the index's first column too.
    bounds = yield from bind.fetch(
        f"SELECT g.name, (SELECT m.priority {own} ORDER BY m.queue DESC, m.priority LIMIT 1), "
        f"(SELECT m.priority {own} ORDER BY m.queue, m.priority DESC LIMIT 1) "
        f"FROM {dialect.given(bind, {'name': 'name'}, [(name,) for name in queues])}"
    )
    places = [(q, n) for q, low, high in bounds if low is not None for n in range(low, high + 1)]
    if not places:
        return []
    bind = Binder()
    records = yield from bind.fetch(
        f"SELECT g.name, g.place, (SELECT 1 {own} AND m.priority = g.place AND m.due_at IS NULL "
        f"LIMIT 1) FROM {dialect.given(bind, {'name': 'name', 'place': 'int'}, places)}"
    )
    return [(queue, int(priority)) for queue, priority, has_any in records if has_any]
