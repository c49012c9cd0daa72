"""The commands under `rowq pipeline`: the jobs that run on Spark, and their streams."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

import rowq
from rowq.cli import options
from rowq.cli.options import JSON, Given, OptionGroup, argument, command, connect, flag, option
from rowq.cli.output import (
    WrongUsage,
    cut,
    json_text,
    plural,
    progress,
    remark,
    report,
    say,
    say_json,
    say_lines,
    say_table,
    span,
    wants_json,
)
from rowq.cli.send import DRAFT, FIELDS, READING, drafter_of, sending_report
from rowq.files import ReadOptions
from rowq.model.draft import SendOptions
from rowq.text.where import parse_where_text

if TYPE_CHECKING:
    import click
    from pyspark.sql import SparkSession

    from rowq.spark.runs import Preview

_CELL_WIDTH = 40


def _columns(flag: str, help: str) -> "click.Option":
    """An option that takes names with commas, or repeated."""

    def names_in(texts: list[str]) -> list[str]:
        names = (name.strip(" `") for text in texts for name in text.split(","))
        return list(filter(None, names))

    return options.repeated(flag, "COLUMNS", help, names_in)


def _one_filter(texts: list[str]) -> str:
    parse_where_text(texts)
    return " and ".join(texts)


_TRIGGER = options.duration("--trigger", "Go on, with a micro-batch this often.")
_PARTITIONS = options.bounded(
    "--partitions", "The most tasks, each with one connection.", high=1_000, default=4
)
_WRITING = (
    option(
        "--checkpoint", "DIR", "Spark's record of progress; else _checkpoint in the output folder."
    ),
    option("--format", "NAME", "parquet, delta, or another of Spark's formats."),
    _columns("--partition-by", "A subfolder for each value of these."),
    options.repeated(
        "--option",
        "NAME=VALUE",
        "An option of the writer. Repeatable.",
        options.pairs,
        name="options",
    ),
)
_CLUSTER = OptionGroup(
    "cluster",
    "Where Spark runs",
    option("--master", "URL", "Spark's master; else local[*]."),
    option("--remote", "URL", "A Spark Connect server, as in sc://host."),
    options.repeated("--conf", "NAME=VALUE", "A Spark setting. Repeatable.", options.pairs),
    flag("--verbose", "Show Spark's own log."),
)


class _Remarks(logging.Handler):
    """Shows the pipeline's warnings on standard error, with users' text made printable."""

    def emit(self, record: logging.LogRecord) -> None:
        remark(f"Warning: {record.getMessage()}")


@contextmanager
def running(
    cluster: Given, url: str | None
) -> Iterator[tuple["SparkSession", Callable[[int], None]]]:
    """A session and a meter of rows. The database is tried first: Spark starts slowly."""
    from rowq.pipeline import list_streams
    from rowq.spark import sessions

    if url is not None:
        master = cluster.get("master") or cluster.get("conf", {}).get("spark.master")
        sessions.check_reach(url, master, cluster.get("remote"))
        with rowq.connect(url) as broker:
            list_streams(broker)
    logger, handler = logging.getLogger("rowq.spark"), _Remarks(logging.WARNING)
    with progress("Starting Spark") as show, ExitStack() as stack:
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        spark = sessions.session(**cluster)
        stack.callback(spark.stop)
        show("Working", 0, None)
        yield spark, lambda rows: show(f"Working: {plural(rows, 'row')} so far", rows, None)


@command(
    argument("queue"),
    argument("path", "A file or a folder: CSV, JSON, .xlsx, Parquet or Delta."),
    flag("--again", "Also send files that were loaded before."),
    flag("--watch", "Go on, and load new files as they arrive."),
    options.duration("--settle", "How long a watched file must stay unchanged.", default="10s"),
    *(_PARTITIONS, JSON, DRAFT, FIELDS, READING, _CLUSTER),
)
def load(
    queue: str,
    path: str,
    watch: bool,
    settle: float,
    draft: SendOptions,
    fields: Given,
    reading: Given,
    cluster: Given,
    **keywords: Any,
) -> None:
    """Send the records of a file or a folder, all or none, and each file once."""
    from rowq.spark.loading import Load
    from rowq.spark.sessions import executors_of

    url, drafter = options.database_url(creates=True), drafter_of(draft, fields)
    keywords["settle"] = settle if watch else None
    job = Load(queue, path, url, drafter, ReadOptions(**reading), **keywords)
    with running(cluster, url) as (spark, _):
        if watch:
            remark(f"Watching {path}. Stop it with Ctrl-C.")
        for read, sent, files, skipped in job.rounds(executors_of(spark)):
            origin = f", from {files:,} files" if files > 1 else ""
            text, data = sending_report(f"Loaded {plural(sent)} into {queue}{origin}.", read, sent)
            if skipped:
                text += f" Skipped {plural(skipped, 'file')} already loaded; see --again."
            if files or skipped:
                report(text, data | {"files": files, "skipped": skipped})


@command(
    argument("queue"),
    option("--to", "TARGET", "A folder, queue:NAME or topic:NAME."),
    flag("--dry-run", "Show a sample and what would be rejected. Consume nothing."),
    _PARTITIONS,
    JSON,
    OptionGroup(
        "keywords",
        "Output",
        options.switch("--envelope", "Send each message on with its options; the default."),
        option("--on-duplicate", "ignore|replace", "If its key is taken; else stop."),
        *_WRITING,
    ),
    OptionGroup(
        "keywords",
        "Replacing rows of a Delta table",
        _columns("--merge-key", "Keep only the latest row for each key."),
        _columns("--sequence-by", "The latest has the highest; else by id."),
        option("--delete-when", "SQL", "Such a change deletes its key."),
        option("--replace-where", "SQL", "A backfill replaces such rows."),
    ),
    OptionGroup(
        "keywords",
        "Which messages",
        option("--kind", "NAME", "Only this kind."),
        option("--tenant", "NAME", "Only this tenant's."),
        options.repeated("--where", "TEST", options.WHERE_HELP, _one_filter),
    ),
    OptionGroup(
        "keywords",
        "Columns",
        option("--schema", "DDL|auto", "Payload fields as columns. Misfits go dead."),
        options.switch("--rescue", "Keep other fields in _rescued; the default."),
        option("--decimal", "MARK", "In numbers sent as text: '.' or ','."),
        option("--date-order", "dmy|mdy", "In dates such as 01/02/2024."),
        options.bounded("--max-rejects", "Stop if more messages do not fit.", low=0),
        option("--query", "SQL", "A SELECT from the view messages."),
    ),
    OptionGroup(
        "keywords",
        "Consuming the queue",
        flag("--once", "End when what is due now has been taken."),
        _TRIGGER,
        options.bounded("--max-rows", "The most messages in a micro-batch.", high=200_000),
        option("--stream", "NAME", "The stream's name; else the queue's."),
        flag("--turns", "Let tenants take turns; else the oldest go first."),
        options.switch("--group-runs", "Take many of a group at once; the default."),
    ),
    OptionGroup(
        "keywords",
        "Backfilling, which consumes nothing",
        flag("--from-history", "Read the messages that are done, and end."),
        option("--since", "TIME", "Those done from then on."),
        option("--until", "TIME", "Those done before then."),
    ),
    _CLUSTER,
)
def run(
    queue: str, to: str | None, dry_run: bool, partitions: int, keywords: Given, cluster: Given
) -> None:
    """Stream a queue to a folder, another queue or a topic, exactly once."""
    if to is None and not dry_run:
        raise WrongUsage("Pass --to DIR or --to queue:NAME, or look first with --dry-run.")
    from rowq.spark.outputs import PREFIXES
    from rowq.spark.runs import Run

    if "checkpoint" not in keywords and to is not None and to.startswith(PREFIXES):
        raise WrongUsage("A stream to a queue or a topic needs --checkpoint DIR.")
    url = options.database_url()
    job = Run(queue, to, url, partitions=partitions, **keywords)
    with running(cluster, url) as (spark, meter):
        if dry_run:
            _show(job.preview(spark))
            return
        if not job.once:
            remark(f"Streaming {queue} to {to}. Stop it with Ctrl-C.")
        rows = job.run(spark, meter)
    origin = f"the history of {queue}" if job.from_history else queue
    text = f"Streamed {plural(rows.read)} from {origin} to {to}."
    if rows.rejected and job.from_history:
        text += f" Left out {rows.rejected:,} that did not fit the schema: see --dry-run."
    elif rows.rejected:
        text += f" {rows.rejected:,} more did not fit the schema: `rowq list {queue} --state dead`."
    report(text, rows._asdict())


def _show(preview: "Preview") -> None:
    if wants_json():
        say_json(preview._asdict())
        return
    names = [name for name in preview.columns if name != "_message"]
    lines = [[preview.columns[name] for name in names]]
    lines += [[_cell(row[name]) for name in names] for row in preview.sample]
    say_table(names, [[cut(text, _CELL_WIDTH) for text in line] for line in lines])
    say("")
    if preview.schema is not None:
        say(f"Schema: {preview.schema}")
    for id_, reason in preview.reasons.items():
        say(f"Message {id_}: {reason}")
    if more := preview.rejected - len(preview.reasons):
        say(f"… and {more:,} more.")
    say(f"Would read {plural(preview.read)} and reject {preview.rejected:,}. Nothing was consumed.")


def _cell(value: object) -> str:
    return json_text(value) if isinstance(value, dict | list | bool | None) else str(value)


@command(
    argument("table"),
    option("--to", "DIR", "The Delta table."),
    _columns("--columns", "Only these, and the primary key."),
    flag("--once", "End when it has caught up."),
    options.duration("--trigger", "Merge the changes this often; else each 10s."),
    flag("--sql", "Print the triggers' SQL, and change nothing."),
    flag("--drop", "Remove the triggers. The Delta table stays."),
    *(_PARTITIONS, JSON, _CLUSTER),
)
def mirror(
    table: str,
    to: str | None,
    columns: list[str] | None,
    once: bool,
    trigger: float | None,
    sql: bool,
    drop: bool,
    partitions: int,
    cluster: Given,
) -> None:
    """Keep a Delta table equal to one of the database's tables."""
    from rowq import pipeline

    if drop and not sql:
        pipeline.drop_mirror(connect(), table)
        report(f"Dropped the mirror of {table}.", {"dropped": table})
        return
    if sql and not drop:
        for step in pipeline.trigger_sql(connect(), table, columns):
            say_lines(f"{step};")
        return
    if drop or to is None:
        raise WrongUsage("Pass --to DIR, or one of --sql and --drop.")
    from rowq.spark.mirroring import Mirror

    url = options.database_url()
    job = Mirror(table, to, url, columns or [], trigger, partitions)
    with running(cluster, url) as (spark, meter):
        if not once:
            remark(f"Mirroring {table} to {to}. Stop it with Ctrl-C.")
        done = job.run(spark, once, meter)
    text = f"Copied {plural(done.copied, 'row')} and merged {plural(done.merged, 'changed key')}"
    report(f"{text} from {table} to {to}.", done._asdict())


@command(
    option("--to", "DIR", "A folder; by default Parquet, by date.", required=True),
    option("--name", "NAME", "Tells one export from another.", default="history"),
    flag("--prune", "Delete what every export has taken, unless it is dead."),
    *(_TRIGGER, _PARTITIONS, JSON, OptionGroup("writing", "Output", *_WRITING), _CLUSTER),
)
def export(to: str, writing: Given, cluster: Given, **keywords: Any) -> None:
    """Copy the history that is new since the last export to a folder."""
    from rowq.spark import jobs, versions

    versions.check_streaming()
    url = options.database_url()
    with running(cluster, url) as (spark, meter):
        rows = jobs.export(spark, to, url=url, on_progress=meter, **writing, **keywords)
    pruned = f" Pruned {rows.pruned:,}." if keywords["prune"] else ""
    report(f"Exported {plural(rows.exported, 'row')} to {to}.{pruned}", rows._asdict())


@command(
    argument("path", "An export; else the database's history.", metavar="[DIR]", required=False),
    option("--out", "FILE", "The page; else report.html, or none with --json.", type=Path),
    option("--queue", "NAME", "Only this queue."),
    options.moment("--since", "Only what finished at or after this."),
    *(JSON, _CLUSTER),
    name="report",
)
def write_report(path: str | None, out: Path | None, cluster: Given, **keywords: Any) -> None:
    """Sum up history for each queue, kind and tenant, as a page with charts."""
    from rowq.spark import reporting

    page = out or (None if wants_json() else Path("report.html"))
    if page is not None and not page.parent.is_dir():
        raise WrongUsage(f"The folder {page.parent} does not exist.")
    url = options.database_url() if path is None else options.shared_option("url")
    with running(cluster, url if path is None else None) as (spark, _):
        figures = reporting.report(spark, path, url=url, **keywords)
    if page is not None:
        page.write_text(figures.to_html(), encoding="utf-8")
    report(f"Wrote {page}.", figures.to_dict())
    for problem in () if wants_json() else reporting.problems_of(figures):
        remark(f"Unhealthy: {problem}")


@command(JSON)
def streams() -> None:
    """List the streams, exports and mirrors, with what they have yet to take."""
    from rowq.pipeline import export_lag, list_exports, list_mirrors, list_streams, stream_lag

    broker = connect()
    found = [(one, stream_lag(broker, one.name)) for one in list_streams(broker)]
    exports = [(one, export_lag(broker, one.name)) for one in list_exports(broker)]
    mirrors = list_mirrors(broker)
    if wants_json():
        for kind, records in (("stream", found), ("export", exports)):
            for record, lag in records:
                say_json({"type": kind, **msgspec.structs.asdict(record), **lag._asdict()})
        for one in mirrors:
            say_json({"type": "mirror", **one._asdict()})
        return
    if found:
        say_table(
            ("stream", "queue", "batch", "held", "rejected", "backlog", "oldest", "last seen"),
            [
                (s.name, s.queue, s.batch, s.held, s.rejected, backlog, span(age), s.seen_at)
                for s, (backlog, age) in found
            ],
        )
    if exports:
        say_table(
            ("export", "batch", "pending", "oldest", "last seen"),
            [(e.name, e.batch, e.pending, span(age), e.seen_at) for e, (_, age) in exports],
        )
    if mirrors:
        say_table(
            ("mirror", "to", "backlog", "oldest", "last seen"),
            [(m.name, m.location, m.backlog, span(m.oldest_age), m.seen_at) for m in mirrors],
        )
    if not (found or exports or mirrors):
        say("There is no stream or export.")


@command(argument("name"), JSON)
def release(name: str) -> None:
    """Give a stream's messages back, or drop an export. Its checkpoint is then of no use."""
    from rowq.pipeline import release as release_stream

    count = release_stream(connect(), name)
    text = f"Released {name}, which held {plural(count)}."
    if count:
        text += " Its last batch may be in its output already."
    text += " Start it again with a new checkpoint, and a new folder or txnAppId."
    report(text, {"released": count})
