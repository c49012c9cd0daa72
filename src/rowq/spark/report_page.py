"""What a report holds, and how it is shown as one HTML page."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from html import escape
from typing import Any

import msgspec

from rowq.model.error_text import MAX_GROUP_CHARS
from rowq.model.figures import Stats
from rowq.model.limits import fit_text
from rowq.model.row import LIVE_STATES
from rowq.text.charts import time_series


class Percentiles(msgspec.Struct):
    """Seconds."""

    p50: float
    p95: float
    p99: float


class Group(msgspec.Struct):
    """The finished messages of one queue and kind."""

    queue: str
    kind: str | None
    finished: int
    done: int
    dead: int
    cancelled: int
    retried: int
    retry_rate: float
    dead_rate: float
    wait: Percentiles | None  # From first due to first attempt.
    run: Percentiles | None  # The handler's time in the last attempt of those that are done.
    throughput: dict[str, list[int]] = {}  # By state, a count for each of the report's `times`.
    errors: dict[str, int] = {}  # The commonest groups of last errors, and their messages.
    error_examples: dict[str, str] = {}  # For each of `errors`, one as it was written.
    latency: dict[str, list[Percentiles | None]] = {}  # `wait` and `run`, for each of `times`.
    problems: list[str] = []  # Why it is unhealthy.


class TenantFigures(msgspec.Struct):
    """The finished messages of one queue and tenant. The fields are those of a Group."""

    queue: str
    tenant: str | None
    finished: int
    done: int
    dead: int
    cancelled: int
    retried: int
    retry_rate: float
    dead_rate: float
    wait: Percentiles | None
    run: Percentiles | None
    problems: list[str] = []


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
        return render(self)


_Part = Group | TenantFigures | Backlog

_MOST_CHARTS = 50
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { margin: 2.5rem 0 0; font-size: 1.15rem; overflow-wrap: anywhere }
p { margin: .25rem 0 1rem; opacity: .75 }
.wide { overflow-x: auto } .chart { width: 100%; min-width: 40rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #8884; text-align: right;
  white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; min-width: 9rem;
  overflow-wrap: anywhere }
.errors :is(th, td):nth-child(2) { text-align: left; white-space: normal; overflow-wrap: anywhere }
.pair { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr));
  gap: 1rem } .pair .chart { min-width: 0 }
.unhealthy { border-left: 4px solid #ef4444; padding-left: 1rem; overflow-wrap: anywhere }
.unhealthy h2 { margin-top: 1.5rem }
"""


def render(report: Report) -> str:
    charted = sorted(report.groups, key=lambda group: -group.finished)[:_MOST_CHARTS]
    body = _period(report) + _problems(report) + _backlog(report.backlog)
    if charted:
        body += _overview(report) + "".join(_section(report, group) for group in charted)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>rowq history report</title><style>{_STYLE}</style>"
        f"<main><h1>History report</h1>{body}</main></html>\n"
    )


def problems_of(report: Report) -> list[str]:
    """A line for each queue, kind or tenant that is unhealthy."""
    parts: list[_Part] = [*(report.backlog or []), *report.groups, *report.tenants]
    return [f"{_name(part)}: {'; '.join(part.problems)}." for part in parts if part.problems]


def _period(report: Report) -> str:
    if not report.times:
        return "<p>No message has finished.</p>"
    end = report.times[-1] + timedelta(seconds=report.step)
    total = sum(group.finished for group in report.groups)
    return (
        f"<p>{total:,} finished from {report.times[0]:%Y-%m-%d %H:%M:%S} "
        f"to {end:%Y-%m-%d %H:%M:%S} UTC.</p>"
    )


def _problems(report: Report) -> str:
    items = "".join(f"<li>{_text(line)}</li>" for line in problems_of(report))
    return f'<section class="unhealthy"><h2>Unhealthy</h2><ul>{items}</ul></section>' * bool(items)


def _backlog(queues: list[Backlog] | None) -> str:
    if queues is None:
        return ""
    rows = [
        [
            _marked_name(queue) + " (paused)" * queue.paused,
            *(f"{getattr(queue, state):,}" for state in LIVE_STATES),
            "-" if queue.oldest_ready_age is None else _span(queue.oldest_ready_age),
        ]
        for queue in queues
    ]
    header = ["Queue", *map(str.capitalize, LIVE_STATES), "Oldest ready"]
    return "<h2>Backlog now</h2>" + (_table(header, rows) if rows else "<p>None.</p>")


def _overview(report: Report) -> str:
    page = (
        f"<h2>Finished</h2>{_totals('Queue and kind', report.groups)}"
        "<p>Wait runs from when a message first fell due to its first attempt. "
        "Run is the handler's time in the last attempt of a message that is done.</p>"
    )
    if report.tenants:
        page += (
            "<h2>Tenants</h2><p>The busiest of each queue, and those with the most dead.</p>"
            + _totals("Queue and tenant", report.tenants)
        )
    return page


def _totals(title: str, parts: Iterable[Group | TenantFigures]) -> str:
    header = [title, "Done", "Dead", "Cancelled", "Retry rate", "Dead rate"]
    header += ["Wait p50 / p95 / p99", "Run p50 / p95 / p99"]
    rows = [
        [
            _marked_name(part),
            *(f"{count:,}" for count in (part.done, part.dead, part.cancelled)),
            *(_percent(rate) for rate in (part.retry_rate, part.dead_rate)),
            *(_spans(spans) for spans in (part.wait, part.run)),
        ]
        for part in parts
    ]
    return _table(header, rows)


def _section(report: Report, group: Group) -> str:
    unit, size = next((unit, size) for unit, size in _UNITS if report.step >= size)
    caption = f"Finished per {unit if report.step == size else f'{report.step // size} {unit}s'}"
    form = {"second": "%H:%M:%S", "day": "%Y-%m-%d"}.get(unit, "%m-%d %H:%M")
    labels = [f"{time:{form}}" for time in report.times]
    counts = {state: counts for state, counts in group.throughput.items() if any(counts)}
    chart = time_series(labels, counts, title=caption, kind="bar", width=1040, height=220)
    latencies = "".join(_latency(labels, *pair) for pair in group.latency.items() if any(pair[1]))
    errors = [
        [pattern, _example(group, pattern), f"{count:,}"] for pattern, count in group.errors.items()
    ]
    header = ["Commonest last errors", "For example", "Messages"]
    return (
        f'<h2>{_text(_marked_name(group))}</h2><p>{caption}</p><div class="wide">{chart}</div>'
        f'<div class="pair">{latencies}</div>'
        + (f'<div class="errors">{_table(header, errors)}</div>' if errors else "")
    )


def _latency(labels: list[str], name: str, spans: list[Percentiles | None]) -> str:
    in_seconds = max(one.p95 for one in spans if one) >= 1
    caption = f"{name.capitalize()}, in {'seconds' if in_seconds else 'milliseconds'}"
    scale = 1 if in_seconds else 1000
    series = {
        rank: [getattr(one, rank) * scale if one else None for one in spans]
        for rank in ("p50", "p95")
    }
    chart = time_series(labels, series, title=caption, width=510, height=180, dots=True)
    return f"<div><p>{caption}</p>{chart}</div>"


def _example(group: Group, pattern: str) -> str:
    example = group.error_examples.get(pattern, pattern)
    return "" if example == pattern else fit_text(example, MAX_GROUP_CHARS)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="wide"><table>{line("th", header)}{body}</table></div>'


def _text(text: str) -> str:
    return escape("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text))


def _name(part: _Part) -> str:
    if isinstance(part, TenantFigures):
        return f"{part.queue} · " + (f"tenant {part.tenant}" if part.tenant else "no tenant")
    return f"{part.queue} · {part.kind}" if isinstance(part, Group) and part.kind else part.queue


def _marked_name(part: _Part) -> str:
    return "⚠ " * bool(part.problems) + _name(part)


def _percent(rate: float) -> str:
    return "<0.1%" if 0 < rate < 0.001 else f"{rate:.1%}"


def _spans(spans: Percentiles | None) -> str:
    return "-" if spans is None else " / ".join(map(_span, (spans.p50, spans.p95, spans.p99)))


def _span(seconds: float) -> str:
    if seconds < 1:
        return f"{round(seconds * 1000, 1 if seconds < 0.01 else 0):g} ms"
    unit, size = next((unit, size) for unit, size in _UNITS if seconds >= size)
    return f"{seconds / size:.1f} {'min' if unit == 'minute' else unit[0]}"
