"""The pipeline commands' options, in the groups that their help shows."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowq.cli.options import (
    OptionGroup,
    WhereTexts,
    connected,
    count_option,
    duration_option,
    flag,
    option,
    pairs_of,
    where_of,
)
from rowq.cli.output import plural, remark

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@dataclass
class Cluster(OptionGroup):
    heading = "Where Spark runs"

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
Partitions = Annotated[
    int, count_option("--partitions", "The most tasks, each with one connection.", high=1_000)
]


Trigger = Annotated[
    float | None, duration_option("--trigger", "Go on, with a micro-batch this often.")
]


class Keywords(OptionGroup):
    def keywords(self: Any) -> dict[str, Any]:
        """As the functions of `rowq.spark` take them."""
        return asdict(self)


@dataclass
class Choosing(Keywords):
    heading = "Which messages"

    kind: Annotated[str | None, option("--kind", metavar="NAME", help="Only this kind.")] = None
    tenant: Annotated[
        str | None, option("--tenant", metavar="NAME", help="Only this tenant's.")
    ] = None
    where: WhereTexts = None

    def keywords(self) -> dict[str, Any]:
        where_of(self.where)
        return asdict(self) | {"where": " and ".join(self.where) if self.where else None}


@dataclass
class Shaping(Keywords):
    heading = "Columns"

    schema: Annotated[
        str | None,
        option("--schema", metavar="DDL|auto", help="Payload fields as columns. Misfits go dead."),
    ] = None
    rescue: Annotated[
        bool | None, flag("--rescue/--no-rescue", "Keep other fields in _rescued; the default.")
    ] = None
    decimal: Annotated[
        str | None, option("--decimal", metavar="MARK", help="In numbers sent as text: '.' or ','.")
    ] = None
    date_order: Annotated[
        str | None, option("--date-order", metavar="dmy|mdy", help="In dates such as 01/02/2024.")
    ] = None
    max_rejects: Annotated[
        int | None, count_option("--max-rejects", "Stop if more messages do not fit.", low=0)
    ] = None
    query: Annotated[
        str | None, option("--query", metavar="SQL", help="A SELECT from the view messages.")
    ] = None


@dataclass(kw_only=True)
class Writing(Keywords):
    """What both `run` and `export` take."""

    heading = "Output"

    checkpoint: Annotated[
        str | None,
        option(
            "--checkpoint",
            metavar="DIR",
            help="Spark's record of progress; else _checkpoint in the output folder.",
        ),
    ] = None
    format: Annotated[
        str | None,
        option("--format", metavar="NAME", help="parquet, delta, or another of Spark's formats."),
    ] = None
    partition_by: Annotated[
        list[str] | None,
        option("--partition-by", metavar="COLUMNS", help="A subfolder for each value of these."),
    ] = None
    options: Annotated[
        list[str] | None,
        option("--option", metavar="NAME=VALUE", help="An option of the writer. Repeatable."),
    ] = None

    def keywords(self) -> dict[str, Any]:
        given = asdict(self) | {"options": pairs_of(self.options, "--option")}
        del given["partition_by"]  # An export has a default of its own.
        return given | ({"partition_by": names} if (names := names_of(self.partition_by)) else {})


@dataclass
class Replacing(Keywords):
    heading = "Replacing rows of a Delta table"

    merge_key: Annotated[
        list[str] | None,
        option("--merge-key", metavar="COLUMNS", help="Keep only the latest row for each key."),
    ] = None
    sequence_by: Annotated[
        list[str] | None,
        option("--sequence-by", metavar="COLUMNS", help="The latest has the highest; else by id."),
    ] = None
    delete_when: Annotated[
        str | None, option("--delete-when", metavar="SQL", help="Such a change deletes its key.")
    ] = None
    replace_where: Annotated[
        str | None, option("--replace-where", metavar="SQL", help="A backfill replaces such rows.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        lists = {"merge_key": names_of(self.merge_key), "sequence_by": names_of(self.sequence_by)}
        return asdict(self) | lists


def names_of(texts: list[str] | None) -> list[str]:
    """The columns of an option that takes them with commas, or repeated."""
    names = (name.strip(" `") for text in texts or () for name in text.split(","))
    return list(filter(None, names))


@dataclass
class Forwarding(Keywords):
    heading = "Output"

    to: Annotated[
        str | None, option("--to", metavar="TARGET", help="A folder, queue:NAME or topic:NAME.")
    ] = None
    envelope: Annotated[
        bool | None,
        flag("--envelope/--no-envelope", "Send each message on with its options; the default."),
    ] = None
    on_duplicate: Annotated[
        str | None,
        option("--on-duplicate", metavar="ignore|replace", help="If its key is taken; else stop."),
    ] = None


@dataclass
class Consuming(Keywords):
    heading = "Consuming the queue"

    once: Annotated[bool, flag("--once", "End when what is due now has been taken.")] = False
    trigger: Trigger = None
    stream: Annotated[
        str | None, option("--stream", metavar="NAME", help="The stream's name; else the queue's.")
    ] = None
    turns: Annotated[
        bool | None, flag("--turns", "Let tenants take turns; else the oldest go first.")
    ] = None
    group_runs: Annotated[
        bool | None,
        flag("--group-runs/--no-group-runs", "Take many of a group at once; the default."),
    ] = None


@dataclass
class Backfilling(Keywords):
    heading = "Backfilling, which consumes nothing"

    from_history: Annotated[
        bool, flag("--from-history", "Read the messages that are done, and end.")
    ] = False
    since: Annotated[
        str | None, option("--since", metavar="TIME", help="Those done from then on.")
    ] = None
    until: Annotated[
        str | None, option("--until", metavar="TIME", help="Those done before then.")
    ] = None


@dataclass
class Sizing(Keywords):
    heading = "The size of a micro-batch"

    max_rows: Annotated[
        int | None, count_option("--max-rows", "The most messages.", high=200_000)
    ] = None
    partitions: Partitions = 4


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
