"""The pipeline's jobs: a queue onwards, and history to a folder."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from pyspark.sql import SparkSession, functions as F

from rowq.model.time import Duration
from rowq.pipeline import outages, streams
from rowq.spark.folder_output import folder_output
from rowq.spark.locations import Folder as Folder, located as located
from rowq.spark.options import Target
from rowq.spark.sessions import explained
from rowq.spark.streaming.queries import Progress, WatchedQuery, trigger_interval
from rowq.spark.streaming.runs import Run, Streamed as Streamed
from rowq.spark.streaming.sources import Preview
from rowq.spark.versions import check_streaming

_MICROS_A_DAY = 86_400_000_000
_SECONDS_BETWEEN_PRUNES = 10


class Exported(NamedTuple):
    exported: int
    pruned: int


def run(
    spark: SparkSession,
    queue: str,
    to: Folder,
    *,
    url: str | None = None,
    checkpoint: Folder | None = None,
    stream: str | None = None,
    query: str | None = None,
    schema: str | None = None,
    kind: str | None = None,
    tenant: str | None = None,
    where: str | None = None,
    once: bool = False,
    max_rows: int | None = None,
    partitions: int | None = None,
    on_progress: Progress | None = None,
    format: str | None = None,
    partition_by: str | Sequence[str] = (),
    options: Mapping[str, object] | None = None,
    trigger: Duration | str | None = None,
    max_rejects: int | None = None,
    group_runs: bool | None = None,
    envelope: bool | None = None,
    from_history: bool = False,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
) -> Streamed:
    """Stream a queue to a folder or to `queue:NAME`, until interrupted unless `once`.

    `query` is SQL over the view `messages`. `schema` makes the payload's fields its columns, and
    the run stops once more than `max_rejects` messages do not fit it. A folder is written in
    `format`, by default Parquet, with the writer's `options`. To a queue, `envelope` carries each
    message's send options. `trigger` is the time between micro-batches. `from_history` reads the
    messages that were done between `since` and `until` instead, and consumes nothing.
    """
    return Run(
        queue=queue,
        to=to,
        url=url,
        checkpoint=checkpoint,
        stream=stream,
        query=query,
        schema=schema,
        kind=kind,
        tenant=tenant,
        where=where,
        once=once,
        max_rows=max_rows,
        partitions=partitions,
        format=format,
        partition_by=partition_by,
        options=options,
        trigger=trigger,
        max_rejects=max_rejects,
        group_runs=group_runs,
        envelope=envelope,
        from_history=from_history,
        since=since,
        until=until,
    ).run(spark, on_progress)


def preview(spark: SparkSession, queue: str, to: Folder | None = None, **options: Any) -> Preview:
    """What `run` would write and reject, given the same options. It consumes and writes nothing."""
    return Run(queue=queue, to=to, **options).preview(spark)


def export(
    spark: SparkSession,
    to: Folder,
    *,
    url: str | None = None,
    checkpoint: Folder | None = None,
    name: str = "history",
    prune: bool = False,
    partitions: int | None = None,
    on_progress: Progress | None = None,
    format: str | None = None,
    partition_by: str | Sequence[str] = ("date",),
    options: Mapping[str, object] | None = None,
    trigger: Duration | str | None = None,
) -> Exported:
    """Append the history that is new since the last export to a folder, by UTC day.

    `prune` then deletes from the database what every export has taken, unless it is dead. With a
    `trigger` it goes on, a batch at each such interval, until interrupted.
    """
    check_streaming()
    target, interval = Target(url), trigger_interval(trigger, once=False)
    output = folder_output(to, checkpoint, format, partition_by, options)
    source = {"table": "history", "stream": name, "maxRowsPerTrigger": "200000"}
    source |= {} if partitions is None else {"numPartitions": str(partitions)}
    pruned, prune_at = 0, 0.0
    with explained(), target.connect() as broker:

        def prune_meanwhile() -> None:
            nonlocal pruned, prune_at
            if prune and interval is not None and time.monotonic() >= prune_at:
                with suppress(*outages.OUTAGE):
                    pruned += streams.prune_exported(broker, name)
                prune_at = time.monotonic() + _SECONDS_BETWEEN_PRUNES

        rows = spark.readStream.format("rowq").options(url=target.url, **source).load()
        day = F.floor(F.unix_micros("finished_at") / _MICROS_A_DAY).cast("int")
        query = WatchedQuery(spark, rows.withColumn("date", F.date_from_unix_date(day)), output)
        total = query.watch(query.start(interval is None, interval), on_progress, prune_meanwhile)
        return Exported(total, pruned + (streams.prune_exported(broker, name) if prune else 0))
