"""The report: what history says about each queue, kind and tenant, and what is waiting now."""

import logging
from datetime import datetime

from msgspec.structs import asdict
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, functions as F

from rowq.model.errors import InvalidInput, RowqError
from rowq.model.limits import check_name
from rowq.model.time import moment_to_micros
from rowq.spark.columns import HISTORY
from rowq.spark.lake.outputs import read_folder
from rowq.spark.locations import Folder, located
from rowq.spark.reports import health
from rowq.spark.reports.figures import (
    Backlog,
    Group as Group,
    Percentiles as Percentiles,
    Report as Report,
)
from rowq.spark.reports.summary import summarise
from rowq.spark.sessions import explained
from rowq.spark.target import Target
from rowq.text.times import parse_moment

_NEEDED = (
    *("queue", "kind", "state", "attempts", "last_error"),
    *("first_due_at", "first_attempt_at", "last_attempt_at", "finished_at"),
)
_LATER = ("tenant", "run_micros")  # A stored export may lack these.

logger = logging.getLogger("rowq.spark")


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
        figures = summarise(history)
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
    return [Backlog(**asdict(one), problems=health.of_backlog(one)) for one in found if one.live]
