"""The pipeline's jobs: a queue onwards, and history to a folder."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Unpack

from pyspark.sql import SparkSession, functions as F

from rowq.model.time import Duration
from rowq.pipeline import OUTAGE, prune_exported
from rowq.spark.file_sink import folder_output
from rowq.spark.locations import Folder
from rowq.spark.options import Target
from rowq.spark.outputs import FolderOptions, Progress, trigger_interval
from rowq.spark.runs import Preview, Run, RunOptions, Streamed
from rowq.spark.sessions import explained
from rowq.spark.versions import check_streaming

if TYPE_CHECKING:
    from rowq.spark.mirroring import Mirrored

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
    on_progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> Streamed:
    """Stream a queue to a folder, `queue:NAME` or `topic:NAME`, until interrupted unless `once`.

    The options are those of `rowq pipeline run`. `RunOptions` explains them.
    """
    return Run(queue, to, url, **options).run(spark, on_progress)


def preview(
    spark: SparkSession,
    queue: str,
    to: Folder | None = None,
    *,
    url: str | None = None,
    **options: Unpack[RunOptions],
) -> Preview:
    """What `run` would write and reject, given the same options. It consumes and writes nothing."""
    return Run(queue, to, url, **options).preview(spark)


def mirror(
    spark: SparkSession,
    table: str,
    to: Folder,
    *,
    url: str | None = None,
    columns: Sequence[str] | None = None,
    once: bool = False,
    trigger: Duration | str | None = None,
    partitions: int = 4,
    on_progress: Progress | None = None,
) -> "Mirrored":
    """Keep a Delta table equal to one of the database's tables, until interrupted unless `once`.

    It puts triggers on that table. `trigger` is the time between merges, by default ten seconds.
    """
    from rowq.spark.mirroring import Mirror  # It needs the delta extra.

    return Mirror(table, to, url, columns, trigger, partitions).run(spark, once, on_progress)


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
    target, interval = Target(url), trigger_interval(trigger)
    writing = FolderOptions(format=format, partition_by=partition_by, options=options)
    output = folder_output(to, checkpoint, writing)
    source = {"table": "history", "stream": name, "maxRowsPerTrigger": "200000"}
    source |= {} if partitions is None else {"numPartitions": str(partitions)}
    pruned, prune_at = 0, 0.0
    with explained(), target.connect() as broker:

        def prune_meanwhile() -> None:
            nonlocal pruned, prune_at
            if prune and interval is not None and time.monotonic() >= prune_at:
                with suppress(*OUTAGE):
                    pruned += prune_exported(broker, name)
                prune_at = time.monotonic() + _SECONDS_BETWEEN_PRUNES

        output.check_reach(spark)
        rows = spark.readStream.format("rowq").options(url=target.url, **source).load()
        day = F.floor(F.unix_micros("finished_at") / _MICROS_A_DAY).cast("int")
        rows = output.shaped(rows.withColumn("date", F.date_from_unix_date(day)))
        output.check(rows.schema)
        output.watch(output.start(rows, interval is None, interval), on_progress, prune_meanwhile)
        pruned += prune_exported(broker, name) if prune else 0
        return Exported(output.total, pruned)
