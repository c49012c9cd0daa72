"""Computes the report: what history says of each queue, kind and tenant, and what is waiting.

History is summed up in Spark, and only the totals come back to the driver. `report.html` shows
them as a page.
"""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, Row, SparkSession, Window, functions as F

from rowq.model.error_text import MAX_GROUP_CHARS, error_group
from rowq.model.errors import InvalidInput, RowqError
from rowq.model.figures import Stats
from rowq.model.limits import check_name, fit_text
from rowq.model.row import FINAL_STATES, LIVE_STATES
from rowq.model.time import SECOND, moment_to_micros, to_moment
from rowq.spark.columns import HISTORY
from rowq.spark.locations import DELTA_LOG, Folder, listing, located, reach
from rowq.spark.options import Target
from rowq.spark.sessions import explained
from rowq.text.charts import time_series
from rowq.text.times import parse_moment

_NEEDED = (
    *("queue", "kind", "state", "attempts", "last_error"),
    *("first_due_at", "first_attempt_at", "last_attempt_at", "finished_at"),
)
_LATER = ("tenant", "run_micros")  # A stored export may lack these.
_GROUP = ("queue", "kind")
_STEPS = (1, 2, 5, 15, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 86_400, 604_800, 2_592_000)
_MOST_STEPS = 72
_COMMONEST = 5
_TENANTS_SHOWN = 10
_MOST_DEAD_RATE, _MOST_RETRY_RATE, _LONGEST_WAIT_MINUTES = 0.01, 0.1, 5
_MOST_CHARTS = 50
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
_GUESSES_TYPES = "spark.sql.sources.partitionColumnTypeInference.enabled"

logger = logging.getLogger("rowq.spark")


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


def report(
    spark: SparkSession,
    path: Folder | None = None,
    *,
    url: str | None = None,
    queue: str | None = None,
    since: datetime | str | None = None,
) -> Report:
    """Sum up an export's folder, or else the history that is in the database.

    It covers one `queue` or all, and what finished from `since` on. The live backlog comes from the
    database, so a report on a folder has it only if `url` is given.
    """
    if queue is not None:
        check_name(queue, "queue")
    start = parse_moment(since, "since") if isinstance(since, str) else since
    start_micros = None if start is None else moment_to_micros(start, "since")
    with explained():
        history = _stored(spark, url, queue, start) if path is None else _exported(spark, path)
        if queue is not None:
            history = history.where(F.col("queue") == F.lit(queue))
        if start_micros is not None:
            history = history.where(F.unix_micros("finished_at") >= start_micros)
        figures = _summary(history)
    if path is None or url is not None:
        try:
            figures.backlog = _backlog(url, queue)
        except RowqError as error:
            logger.warning("The report lacks the live backlog: %s", error)
    return figures


def _stored(
    spark: SparkSession, url: str | None, queue: str | None, since: datetime | None
) -> DataFrame:
    options = {"url": Target(url).url, "table": "history", "columns": ",".join(_NEEDED + _LATER)}
    options |= {"queue": queue} if queue else {}
    options |= {"since": since.isoformat()} if since else {}
    return spark.read.format("rowq").options(**options).load()


def _exported(spark: SparkSession, path: Folder) -> DataFrame:
    try:
        rows = read_folder(spark, path)
        names = rows.columns
    except AnalysisException as error:
        if error.getCondition() not in ("UNABLE_TO_INFER_SCHEMA", "PATH_NOT_FOUND"):
            raise
        names = []
    if not set(_NEEDED) <= set(names):
        raise InvalidInput(
            f"{located(path)!r} holds no history as Parquet or Delta. "
            "`rowq pipeline export` writes it."
        )
    lacking = [name for name in _LATER if name not in names]
    return rows.select("*", *(F.lit(None).cast(HISTORY[name]).alias(name) for name in lacking))


def _backlog(url: str | None, name: str | None) -> list[Backlog]:
    with Target(url).connect() as broker:
        queues = broker.queues() if name is None else [broker.queue(name)]
        found = [queue.stats() for queue in queues]
    return [Backlog(**asdict(one), problems=_backlog_problems(one)) for one in found if one.live]


def read_folder(spark: SparkSession, folder: Folder) -> DataFrame:
    """The committed rows of a folder of Parquet or of a Delta table, with the columns of all."""
    location = located(folder)
    if (place := reach(location)) and listing(place, DELTA_LOG):
        from rowq.spark.delta.frames import read_table

        return read_table(spark, location)
    usual = spark.conf.get(_GUESSES_TYPES)
    spark.conf.set(_GUESSES_TYPES, False)  # Or the folder queue=007 would be read as 7.
    try:
        rows = spark.read.option("mergeSchema", True).parquet(location)
        rows.schema  # noqa: B018 - Spark Connect reads the folder only now.
    finally:
        spark.conf.set(_GUESSES_TYPES, str(usual))
    return rows


def _summary(history: DataFrame) -> Report:
    at = F.unix_micros("finished_at")
    # A receiver and a stream store no time of their own.
    run = F.coalesce("run_micros", at - F.unix_micros("last_attempt_at"))
    rows = history.select(
        *(*_GROUP, "tenant", "state", "attempts", "last_error", at.alias("at")),
        (F.unix_micros("first_attempt_at") - F.unix_micros("first_due_at")).alias("wait"),
        F.when(F.col("state") == "done", run).alias("run"),
    ).persist()  # The database goes on changing, and the figures must agree with each other.
    try:
        return _report(rows)
    finally:
        rows.unpersist()


def _report(rows: DataFrame) -> Report:
    [(first, last, with_tenant)] = rows.agg(F.min("at"), F.max("at"), F.count("tenant")).collect()
    if first is None:
        return Report(_STEPS[0], [], [])
    step = next((s for s in _STEPS if last - first < s * SECOND * _MOST_STEPS), _STEPS[-1])
    width = step * SECOND
    start = first - first % width
    times = [
        to_moment(start) + timedelta(seconds=step * n) for n in range((last - start) // width + 1)
    ]
    groups = {}
    for one in _totals(rows, _GROUP).collect():
        group = groups[one.queue, one.kind] = Group(kind=one.kind, **_figures(one))
        group.throughput = {state: [0] * len(times) for state in FINAL_STATES}
        group.latency = {name: [None] * len(times) for name in ("wait", "run")}
    in_slots = rows.withColumn("slot", F.expr(f"(at - {start}) DIV {width}"))
    for one in _totals(in_slots, (*_GROUP, "slot")).collect():
        group = groups[one.queue, one.kind]
        for state, counts in group.throughput.items():
            counts[one.slot] = one[state]
        for name, spans in group.latency.items():
            spans[one.slot] = _in_seconds(one[name])
    for one in _commonest_errors(rows).collect():
        groups[one.queue, one.kind].errors[one.pattern] = one.messages
        groups[one.queue, one.kind].error_examples[one.pattern] = one.example
    in_order = sorted(groups.values(), key=lambda group: (group.queue, group.kind or ""))
    return Report(step, times, in_order, _tenants(rows) if with_tenant else [])


def _totals(rows: DataFrame, by: Sequence[str]) -> DataFrame:
    shares = [0.5, 0.95, 0.99]
    return rows.groupBy(*by).agg(
        F.count("*").alias("finished"),
        *[F.count_if(F.col("state") == state).alias(state) for state in FINAL_STATES],
        F.count_if(F.col("attempts") > 1).alias("retried"),
        *[F.percentile_approx(span, shares, 10_000).alias(span) for span in ("wait", "run")],
    )


def _figures(totals: Row) -> dict[str, Any]:
    """A row of `_totals` as the fields of Figures."""
    dead_rate, retry_rate = totals.dead / totals.finished, totals.retried / totals.finished
    wait, problems = _in_seconds(totals.wait), []
    if dead_rate > _MOST_DEAD_RATE:
        problems.append(f"{dead_rate:.1%} are dead")
    if retry_rate > _MOST_RETRY_RATE:
        problems.append(f"{retry_rate:.1%} were retried")
    if wait and wait.p95 > _LONGEST_WAIT_MINUTES * 60:
        problems.append(f"one in twenty or more waited over {_LONGEST_WAIT_MINUTES} minutes")
    counts = {name: totals[name] for name in ("queue", "finished", *FINAL_STATES, "retried")}
    rates = {"dead_rate": dead_rate, "retry_rate": retry_rate}
    return counts | rates | {"wait": wait, "run": _in_seconds(totals.run), "problems": problems}


def _in_seconds(micros: list[int] | None) -> Percentiles | None:
    return Percentiles(*[value / SECOND for value in micros]) if micros else None


def _commonest_errors(rows: DataFrame) -> DataFrame:
    texts = rows.where("last_error IS NOT NULL").groupBy(*_GROUP, "last_error").count()
    pattern = F.udf(error_group, "string", useArrow=False)("last_error").alias("pattern")
    counted = texts.groupBy(*_GROUP, pattern).agg(
        F.sum("count").alias("messages"), F.min("last_error").alias("example")
    )
    ranked = counted.withColumn("rank", _rank(_GROUP, F.desc("messages"), F.asc("pattern")))
    return ranked.where(F.col("rank") <= _COMMONEST).orderBy("rank")


def _tenants(rows: DataFrame) -> list[TenantFigures]:
    """A queue may have any number of tenants, so only those that stand out are listed."""
    totals = _totals(rows, ("queue", "tenant"))
    has_tenants = F.count("tenant").over(Window.partitionBy("queue")) > 0
    busiest, most_dead = (
        _rank(["queue"], F.desc(count), F.asc("tenant")) <= _TENANTS_SHOWN
        for count in ("finished", "dead")
    )
    is_shown = has_tenants & (busiest | (most_dead & (F.col("dead") > 0)))
    shown = totals.withColumn("shown", is_shown).where("shown").collect()
    tenants = [TenantFigures(tenant=one.tenant, **_figures(one)) for one in shown]
    return sorted(tenants, key=lambda one: (one.queue, -one.finished, one.tenant or ""))


def _rank(within: Sequence[str], *order: Column) -> Column:
    return F.row_number().over(Window.partitionBy(*within).orderBy(*order))


def _backlog_problems(stats: Stats) -> list[str]:
    if (stats.oldest_ready_age or 0) <= _LONGEST_WAIT_MINUTES * 60:
        return []
    cause = ", and the queue is paused" if stats.paused else ""
    cause = cause or ("" if stats.running else ", and none is running")
    return [f"a message has been ready for over {_LONGEST_WAIT_MINUTES} minutes{cause}"]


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
