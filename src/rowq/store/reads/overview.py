"""Figures for the dashboard and for metrics. However long a queue is, they read a bounded part."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rowq.model.figures import TICK_SECONDS, Activity, Count, Depth, Endings
from rowq.model.filters import Filter
from rowq.model.row import FINAL_STATES, LIVE_STATES
from rowq.model.time import SECOND
from rowq.store import queues
from rowq.store.dialects import diagnostics
from rowq.store.dialects.base import Dialect
from rowq.store.layouts.base import Layout, LiveLayout
from rowq.store.layouts.own import LIVE, any_tenant
from rowq.store.reads import browse
from rowq.store.reads.browse import LIVE_RANGES, LiveRange
from rowq.store.reads.filters import compile_filter
from rowq.store.reads.select import count_labels
from rowq.store.statement import Binder, Op, Tx

_WAITS_A_SPAN = 100
_AHEAD_ROWS = 10_000  # Retrying messages lie among this many running and scheduled ones.


def depth(tx: Tx, layout: LiveLayout, queue: str, *, rows: int, entries: int) -> Op[Depth]:
    """Reads up to `rows` rows of each range, and up to `entries` index entries for a long count."""
    dialect = tx.dialect
    levels = yield from browse.priorities(dialect, layout, queue)

    def sample(live_range: LiveRange) -> Op[tuple[Counter[Any], bool]]:
        """Counts by state, and whether rows were left unread."""
        seen, is_capped = Counter[Any](), False
        for level in levels:
            # Some of every priority, so that a full one does not hide the leases of the others.
            bind, share = Binder(), max(rows - seen.total(), rows // len(levels), 1)
            counts = yield from count_labels(
                bind,
                f"SELECT {layout.state(dialect)} AS label "
                f"{browse.in_range(dialect, bind, layout, queue, live_range, level)} "
                f"ORDER BY {layout.column('due_at')} LIMIT {bind(share)}",
            )
            seen, is_capped = seen + counts, is_capped or counts.total() == share
        return seen, is_capped

    totals: Counter[str] = Counter()
    capped: set[str] = set()
    for live_range in LIVE_RANGES if levels else ():
        was_capped = "ready" in capped
        seen, is_capped = yield from sample(live_range)
        if is_capped and live_range == "due" and seen.keys() == {"ready"}:
            # A plain backlog, so only the index is counted. Messages that wait for their group
            # then count as ready until a claim has parked them.
            seen["ready"] = 0
            for level in levels:
                bind = Binder()
                due = browse.in_range(dialect, bind, layout, queue, "due", level)
                seen["ready"] += yield from bind.count(due, entries - seen["ready"])
            capped.update(["ready"] if seen["ready"] == entries else [])
        elif is_capped:
            capped.update(LIVE_RANGES[live_range])
        if is_capped and live_range == "parked":  # Tenants' backlogs have an index of their own.
            in_lanes = yield from _in_lanes(dialect, layout, queue, entries)
            seen["ready"] = max(seen["ready"], in_lanes)
            if seen["ready"] < entries and not was_capped:
                capped.discard("ready")
        totals += seen
    counts = {state: Count(totals[state], state in capped) for state in LIVE_STATES}
    bind = Binder()
    dead = yield from bind.count(browse.in_state(dialect, bind, layout, queue, "dead"), entries)
    return Depth(
        counts | {"dead": Count(dead, dead == entries)},
        (yield from _oldest_age(dialect, layout, queue, levels)) if totals["ready"] else None,
        (yield from queues.settings_of(dialect, [queue]))[queue].paused,
    )


def _in_lanes(dialect: Dialect, layout: LiveLayout, queue: str, most: int) -> Op[int]:
    if layout.is_attached:
        return 0
    bind = Binder()
    [(has_tenants,)] = yield from bind.fetch(f"SELECT {any_tenant(dialect, bind(queue))}")
    if not has_tenants:  # On InnoDB the count would read the queue whole.
        return 0
    bind, source = Binder(), dialect.using_index(LIVE.table.name, "rowq_messages_lane")
    parked = f"FROM {source} WHERE m.queue = {bind(queue)} AND m.lane_at IS NOT NULL"
    return (yield from bind.count(parked, most))


def _oldest_age(dialect: Dialect, layout: LiveLayout, queue: str, levels: list[int]) -> Op[float]:
    bind, due_at = Binder(), layout.column("due_at")
    firsts = [
        f"(SELECT {dialect.micros(due_at)} "
        f"{browse.in_range(dialect, bind, layout, queue, 'due', level)} "
        # An attached table's default is no real time.
        f"AND {due_at} > {dialect.moment('0')} ORDER BY {due_at} LIMIT 1)"
        for level in levels
    ]
    # Parked messages lie in the order of their sends.
    firsts += [
        f"(SELECT MIN(lane_at) FROM (SELECT m.lane_at "
        f"{browse.in_range(dialect, bind, layout, queue, 'parked', level)} "
        f"ORDER BY m.due_at, m.id LIMIT {_AHEAD_ROWS}) parked)"
        for level in ([] if layout.is_attached else levels)
    ]
    [(now, *times)] = yield from bind.fetch(
        f"SELECT {dialect.micros(dialect.now)}, {', '.join(firsts)}"
    )
    return float(now - min(filter(None, times), default=now)) / SECOND


def endings(
    tx: Tx, layout: LiveLayout, queue: str, *, seconds: int, entries: int
) -> Op[dict[str, Endings]]:
    dialect = tx.dialect
    found: dict[str, Endings] = {}
    now = yield from diagnostics.now(dialect)
    age = f"({now} - {dialect.micros(layout.finished.column('finished_at'))})"
    tick = f"{age} {dialect.integer_division} {TICK_SECONDS * SECOND}"
    for state in FINAL_STATES:
        bind = Binder()
        ended = _ended(dialect, bind, layout, queue, state, now, seconds)
        ticks = yield from count_labels(bind, f"SELECT {tick} AS label {ended} LIMIT {entries:d}")
        found[state] = Endings({int(one): n for one, n in ticks.items()}, ticks.total() == entries)
    return found


def _ended(
    dialect: Dialect, bind: Binder, layout: LiveLayout, queue: str, state: str, end: int, span: int
) -> str:
    """FROM, WHERE and ORDER BY, for the `span` seconds up to `end`. The latest come first."""
    finished_at = layout.finished.column("finished_at")
    return (
        f"{browse.in_state(dialect, bind, layout, queue, state)} "
        f"AND {finished_at} > {dialect.moment(bind(end - span * SECOND))} "
        f"AND {finished_at} <= {dialect.moment(bind(end))} ORDER BY {finished_at} DESC"
    )


def activity(tx: Tx, queues: Sequence[str], seconds: int) -> Op[dict[str, Activity]]:
    """A few probes of an index for each queue, in one statement."""
    if not queues:
        return {}
    dialect, bind = tx.dialect, Binder()
    history = dialect.using_index("rowq_history", "rowq_history_finished")
    live = dialect.using_index(LIVE.table.name, LIVE.claim_index)
    lately = f"AND m.finished_at > {dialect.after(f'({-seconds * SECOND})')}"

    def ended(state: str, when: str) -> str:
        return (
            f"(SELECT 1 FROM {history} WHERE m.queue = g.name AND m.state = '{state}' "
            f"AND m.withdrawn = 0 {when} LIMIT 1)"
        )

    records = yield from bind.fetch(
        f"SELECT g.name, {ended('dead', lately)}, {ended('dead', '')}, "
        f"(SELECT 1 FROM {live} WHERE m.queue = g.name LIMIT 1), "
        f"COALESCE({', '.join(ended(state, lately) for state in FINAL_STATES)}) "
        f"FROM {dialect.given(bind, {'name': 'name'}, [(name,) for name in queues])}"
    )
    return {name: Activity(*map(bool, flags)) for name, *flags in records}


def errors(
    tx: Tx, layout: LiveLayout, queue: str, rows: int, test: Filter | None = None
) -> Op[dict[str, tuple[Counter[str | None], bool]]]:
    """The last errors of the latest dead and the next retrying, and whether any were left out.

    Of those, only the ones that pass `test` are counted.
    """
    dialect = tx.dialect
    dead, is_dead_capped = yield from latest_dead(tx, layout, queue, "last_error", rows, test)
    retrying: Counter[str | None] = Counter()
    is_capped = False
    for level in (yield from browse.priorities(dialect, layout, queue)):
        bind = Binder()
        ahead = browse.in_range(dialect, bind, layout, queue, "ahead", level)
        retrying += yield from count_labels(
            bind,
            f"SELECT label FROM (SELECT {layout.column('last_error')} AS label, "
            f"{layout.state(dialect)} AS state, {_passes(dialect, bind, layout, test)} AS passes "
            f"{ahead} ORDER BY {layout.column('due_at')} LIMIT {_AHEAD_ROWS}) head "
            f"WHERE state = 'retrying' AND passes = 1 LIMIT {rows - retrying.total()}",
        )
        bind = Binder()
        ahead = browse.in_range(dialect, bind, layout, queue, "ahead", level)
        is_capped |= (yield from bind.count(ahead, _AHEAD_ROWS + 1)) > _AHEAD_ROWS
        if retrying.total() == rows:
            break
    return {
        "dead": (dead, is_dead_capped),
        "retrying": (retrying, is_capped or retrying.total() == rows),
    }


def latest_dead(
    tx: Tx, layout: LiveLayout, queue: str, field: str, rows: int, test: Filter | None = None
) -> Op[tuple[Counter[str | None], bool]]:
    """Counts by a field those of the latest dead that pass `test`, and tells if there are more."""
    dialect, bind, finished = tx.dialect, Binder(), layout.finished
    records = yield from bind.fetch(
        f"SELECT label, SUM(passes), COUNT(*) FROM (SELECT {finished.column(field)} AS label, "
        f"{_passes(dialect, bind, finished, test)} AS passes "
        f"{browse.in_state(dialect, bind, layout, queue, 'dead')} "
        f"ORDER BY {finished.column('finished_at')} DESC LIMIT {rows}) sample GROUP BY label"
    )
    counts = Counter({label: int(passed) for label, passed, _ in records if passed})
    return counts, sum(record[2] for record in records) == rows


def _passes(dialect: Dialect, bind: Binder, layout: Layout, test: Filter | None) -> str:
    if test is None:
        return "1"
    return f"CASE WHEN {compile_filter(dialect, bind, layout, test)} THEN 1 ELSE 0 END"


def waits(tx: Tx, queue: str, spans: int, seconds: int) -> Op[list[list[float]]]:
    """For each span of time up to now: how long its last few finished messages waited to start."""
    dialect, bind = tx.dialect, Binder()
    now = yield from diagnostics.now(dialect)
    wait = f"{dialect.micros('m.first_attempt_at')} - {dialect.micros('m.first_due_at')}"
    selects = [
        f"SELECT {span}, wait FROM (SELECT {wait} AS wait "
        f"{_ended(dialect, bind, LIVE, queue, state, end, seconds)} LIMIT {_WAITS_A_SPAN}) latest"
        for span, end in enumerate(now - ago * seconds * SECOND for ago in reversed(range(spans)))
        for state in ("done", "dead")
    ]
    found: list[list[float]] = [[] for _ in range(spans)]
    for span, micros in (yield from bind.fetch(" UNION ALL ".join(selects))):
        if micros is not None:
            found[span].append(max(int(micros), 0) / SECOND)
    return found


def has_tenants(tx: Tx, queue: str) -> Op[bool]:
    bind = Binder()
    limited = f"SELECT 1 FROM rowq_limits WHERE queue = {bind(queue)} AND tenant > ''"
    [(found,)] = yield from bind.fetch(
        f"SELECT EXISTS ({limited}) OR {any_tenant(tx.dialect, bind(queue))}"
    )
    return bool(found)
