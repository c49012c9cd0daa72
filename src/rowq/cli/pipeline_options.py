"""What the pipeline commands share: where Spark runs, and how its output is written."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowq.cli.options import (
    OptionGroup,
    connected,
    count_option,
    duration_option,
    flag,
    option,
    pairs_of,
)
from rowq.cli.output import plural, remark

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@dataclass
class Cluster(OptionGroup):
    master: Annotated[
        str | None, option("--master", metavar="URL", help="Spark's master; else local[*].")
    ] = None
    remote: Annotated[
        str | None,
        option("--remote", metavar="URL", help="A Spark Connect server, as in sc://host."),
    ] = None
    conf: Annotated[
        list[str] | None,
        option("--conf", metavar="NAME=VALUE", help="A Spark setting. Repeatable."),
    ] = None
    verbose: Annotated[bool, flag("--verbose", "Show Spark's own log.")] = False

    @contextmanager
    def running(self, url: str | None) -> Iterator[tuple["SparkSession", Callable[[int], None]]]:
        """A session and a meter of rows. The database is tried first: Spark starts slowly."""
        from rowq.pipeline.streams import list_streams
        from rowq.spark import sessions

        conf = pairs_of(self.conf, "--conf")
        if url is not None:
            sessions.check_reach(url, self.master or conf.get("spark.master"), self.remote)
            with connected(url) as broker:
                list_streams(broker)
        with _status("Starting Spark") as show:
            spark = sessions.session(
                self.master, remote=self.remote, conf=conf, verbose=self.verbose
            )
            try:
                show("Working")
                yield spark, lambda rows: show(f"Working: {plural(rows, 'row')} so far")
            finally:
                spark.stop()


@contextmanager
def _status(text: str) -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    # Its own descriptor, since standard error points elsewhere while the JVM starts.
    with (
        open(os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding) as terminal,
        Progress(*columns, console=Console(file=terminal), transient=True) as progress,
    ):
        task = progress.add_task(text, total=None)
        yield lambda update: progress.update(task, description=update)


Queue = Annotated[str, typer.Argument(metavar="QUEUE")]
Checkpoint = Annotated[
    str | None,
    option(
        "--checkpoint",
        metavar="DIR",
        help="Spark's record of progress; else _checkpoint in the output folder.",
    ),
]
Partitions = Annotated[
    int, count_option("--partitions", "The most tasks, each with one connection.", high=1_000)
]


@dataclass
class Writing(OptionGroup):
    format: Annotated[
        str | None,
        option("--format", metavar="NAME", help="parquet, delta, or another of Spark's formats."),
    ] = None
    partition_by: Annotated[
        list[str] | None,
        option("--partition-by", metavar="COLUMNS", help="A subfolder for each value of these."),
    ] = None
    writer_options: Annotated[
        list[str] | None,
        option("--option", metavar="NAME=VALUE", help="An option of the writer. Repeatable."),
    ] = None
    trigger: Annotated[
        float | None, duration_option("--trigger", "Go on, with a micro-batch this often.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """As `rowq.spark.run` and `export` take them."""
        given: dict[str, Any] = {"format": self.format, "trigger": self.trigger}
        given["options"] = pairs_of(self.writer_options, "--option")
        if self.partition_by:
            names = (name.strip(" `") for text in self.partition_by for name in text.split(","))
            given["partition_by"] = list(filter(None, names))
        return given


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remark(f"Warning: {record.getMessage()}")


@contextmanager
def warnings_shown() -> Iterator[None]:
    """Show the pipeline's warnings on standard error, with users' text made printable."""
    logger, handler = logging.getLogger("rowq.spark"), _Remarks(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
