"""What a report holds, and how `report.html` shows it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from rowq.model.error_text import MAX_GROUP_CHARS
from rowq.model.figures import Stats
from rowq.model.limits import fit_text
from rowq.model.row import LIVE_STATES
from rowq.text.charts import time_series

_MOST_CHARTS = 50
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


class Percentiles(msgspec.Struct):
    """Seconds."""

    p50: float
    p95: float
    p99: float


class Figures(msgspec.Struct):
    """Some of a queue's finished messages."""

    queue: str
    finished: int
    done: int
    dead: int
    cancelled: int
    retried: int
    retry_rate: float
    dead_rate: float
    wait: Percentiles | None  # From first due to first attempt.
    run: Percentiles | None  # The handler's time in the last attempt of those that are done.
    problems: list[str]  # Why they are unhealthy.


class TenantFigures(Figures):
    tenant: str | None


class Group(Figures):
    kind: str | None
    throughput: dict[str, list[int]] = {}  # By state, a count for each of the report's `times`.
    errors: dict[str, int] = {}  # The commonest groups of last errors, and their messages.
    error_examples: dict[str, str] = {}  # For each of `errors`, one as it was written.
    latency: dict[str, list[Percentiles | None]] = {}  # `wait` and `run`, for each of `times`.


class Backlog(Stats, frozen=True):
    """A queue's live messages as the report was made."""

    problems: list[str] = []  # noqa: RUF012 - msgspec copies an empty list


class Report(msgspec.Struct):
    step: int  # Seconds from each of `times` to the next.
    times: list[datetime]
    groups: list[Group]
    tenants: list[TenantFigures] = []  # Of each queue, those with most dead, and the busiest.
    backlog: list[Backlog] | None = None  # None if there was no database to ask.

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    def to_html(self) -> str:
        """One page that needs no other file, and runs no script."""
        import jinja2

        pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        pages.finalize = _printable
        pages.filters |= {"name": _name, "span": _span, "example": _example}
        return pages.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
            report=self,
            end=self.times[-1] + timedelta(seconds=self.step) if self.times else None,
            problems=problems_of(self),
            live_states=LIVE_STATES,
            charted=sorted(self.groups, key=lambda group: -group.finished)[:_MOST_CHARTS],
            charts=partial(_charts, self),
        )


def problems_of(report: Report) -> list[str]:
    """A line for each queue, kind or tenant that is unhealthy."""
    parts: list[Figures | Backlog] = [*(report.backlog or []), *report.groups, *report.tenants]
    return [f"{_name(part)}: {'; '.join(part.problems)}." for part in parts if part.problems]


def _charts(report: Report, group: Group) -> Iterator[tuple[str, str]]:
    """Each one's caption and SVG: first the throughput, and then the latencies."""
    unit, size = next((unit, size) for unit, size in _UNITS if report.step >= size)
    caption = f"Finished per {unit if report.step == size else f'{report.step // size} {unit}s'}"
    form = {"second": "%H:%M:%S", "day": "%Y-%m-%d"}.get(unit, "%m-%d %H:%M")
    labels = [f"{time:{form}}" for time in report.times]
    counts = {state: counts for state, counts in group.throughput.items() if any(counts)}
    yield caption, time_series(labels, counts, title=caption, kind="bar", width=1040, height=220)
    for name, spans in group.latency.items():
        if not any(spans):
            continue
        in_seconds = max(one.p95 for one in spans if one) >= 1
        caption = f"{name.capitalize()}, in {'seconds' if in_seconds else 'milliseconds'}"
        scale = 1 if in_seconds else 1000
        series = {
            rank: [getattr(one, rank) * scale if one else None for one in spans]
            for rank in ("p50", "p95")
        }
        yield caption, time_series(labels, series, title=caption, width=510, height=180, dots=True)


def _printable(value: object) -> object:
    if type(value) is not str:
        return value
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in value)


def _example(group: Group, pattern: str) -> str:
    example = group.error_examples.get(pattern, pattern)
    return "" if example == pattern else fit_text(example, MAX_GROUP_CHARS)


def _name(part: Figures | Backlog) -> str:
    if isinstance(part, TenantFigures):
        return f"{part.queue} · " + (f"tenant {part.tenant}" if part.tenant else "no tenant")
    return f"{part.queue} · {part.kind}" if isinstance(part, Group) and part.kind else part.queue


def _span(seconds: float) -> str:
    if seconds < 1:
        return f"{round(seconds * 1000, 1 if seconds < 0.01 else 0):g} ms"
    unit, size = next((unit, size) for unit, size in _UNITS if seconds >= size)
    return f"{seconds / size:.1f} {'min' if unit == 'minute' else unit[0]}"
