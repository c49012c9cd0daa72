"""The commands under `rowq pipeline`: the jobs that run on Spark, and their streams."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowq.cli.options import (
    CommandWithHeadings,
    Json,
    ReaderOptions,
    Url,
    connected,
    database_url,
    duration_option,
    flag,
    grouped,
    moment_option,
    option,
    with_schema_name,
)
from rowq.cli.output import (
    WrongUsage,
    cut,
    json_text,
    plural,
    remark,
    report,
    say,
    say_json,
    say_table,
    span,
)
from rowq.cli.pipeline_options import (
    Backfilling,
    Choosing,
    Cluster,
    Consuming,
    Forwarding,
    Partitions,
    Queue,
    Replacing,
    Shaping,
    Sizing,
    Trigger,
    Writing,
    names_of,
    warnings_shown,
)
from rowq.cli.send import DraftOptions, FieldOptions, sending_report

if TYPE_CHECKING:
    from rowq.spark.streaming.sources import Preview


@grouped
def load(
    queue: Queue,
    path: Annotated[
        str,
        typer.Argument(
            metavar="PATH", help="A file or a folder: CSV, JSON, .xlsx, Parquet or Delta."
        ),
    ],
    *,
    again: Annotated[bool, flag("--again", "Also send files that were loaded before.")] = False,
    watch: Annotated[bool, flag("--watch", "Go on, and load new files as they arrive.")] = False,
    settle: Annotated[
        float, duration_option("--settle", "How long a watched file must stay unchanged.")
    ] = 10,
    fields: FieldOptions,
    draft: DraftOptions,
    reader: ReaderOptions,
    partitions: Partitions = 4,
    cluster: Cluster,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Send the records of a file or a folder, all or none, and each file once."""
    from rowq.spark.loading import Load, executors_of

    url = database_url(url, creates=True)
    job = Load(
        *(queue, path, url, fields.drafter(draft), reader.read_options()),
        partitions=partitions,
        again=again,
        settle=settle if watch else None,
    )
    with cluster.running(url) as (spark, _):
        if watch:
            remark(f"Watching {path}. Stop it with Ctrl-C.")
        for read, sent, files, skipped in job.rounds(executors_of(spark)):
            origin = f", from {files:,} files" if files > 1 else ""
            text, data = sending_report(f"Loaded {plural(sent)} into {queue}{origin}.", read, sent)
            if skipped:
                text += f" Skipped {plural(skipped, 'file')} already loaded; see --again."
            if files or skipped:
                report(text, data | {"files": files, "skipped": skipped}, as_json)


_CELL_WIDTH = 40


@grouped
def run(
    queue: Queue,
    *,
    forwarding: Forwarding,
    writing: Writing,
    replacing: Replacing,
    choosing: Choosing,
    shaping: Shaping,
    consuming: Consuming,
    backfilling: Backfilling,
    sizing: Sizing,
    cluster: Cluster,
    dry_run: Annotated[
        bool, flag("--dry-run", "Show a sample and what would be rejected. Consume nothing.")
    ] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Stream a queue to a folder, another queue or a topic, exactly once."""
    given: dict[str, Any] = {}
    for group in (
        forwarding,
        writing,
        replacing,
        choosing,
        shaping,
        consuming,
        backfilling,
        sizing,
    ):
        given |= group.keywords()
    to, from_history = given.pop("to"), backfilling.from_history
    if to is None and not dry_run:
        raise WrongUsage("Pass --to DIR or --to queue:NAME, or look first with --dry-run.")
    from rowq.spark.streaming.runs import PREFIXES, Run

    if writing.checkpoint is None and to is not None and to.startswith(PREFIXES):
        raise WrongUsage("A stream to a queue or a topic needs --checkpoint DIR.")
    url = database_url(url)
    job = Run(queue, to, url, **given)
    with warnings_shown(), cluster.running(url) as (spark, meter):
        if dry_run:
            return _show(job.preview(spark), as_json)
        if not job.once:
            remark(f"Streaming {queue} to {to}. Stop it with Ctrl-C.")
        rows = job.run(spark, meter)
    origin = f"the history of {queue}" if from_history else queue
    text = f"Streamed {plural(rows.read)} from {origin} to {to}."
    if rows.rejected and from_history:
        text += f" Left out {rows.rejected:,} that did not fit the schema: see --dry-run."
    elif rows.rejected:
        text += f" {rows.rejected:,} more did not fit the schema: `rowq list {queue} --state dead`."
    return report(text, rows._asdict(), as_json)


def _show(preview: "Preview", as_json: bool) -> None:
    if as_json:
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


@grouped
def mirror(
    table: Annotated[str, typer.Argument(metavar="TABLE")],
    *,
    to: Annotated[str | None, option("--to", metavar="DIR", help="The Delta table.")] = None,
    columns: Annotated[
        list[str] | None,
        option("--columns", metavar="COLUMNS", help="Only these, and the primary key."),
    ] = None,
    once: Annotated[bool, flag("--once", "End when it has caught up.")] = False,
    trigger: Annotated[
        float | None, duration_option("--trigger", "Merge the changes this often; else each 10s.")
    ] = None,
    sql: Annotated[bool, flag("--sql", "Print the triggers' SQL, and change nothing.")] = False,
    drop: Annotated[bool, flag("--drop", "Remove the triggers. The Delta table stays.")] = False,
    partitions: Partitions = 4,
    cluster: Cluster,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Keep a Delta table equal to one of the database's tables."""
    from rowq.pipeline import mirrors

    if (drop and sql) or (to is None and not (drop or sql)):
        raise WrongUsage("Pass --to DIR, or one of --sql and --drop.")
    if sql or drop or to is None:
        with connected(url) as broker:
            if drop:
                mirrors.drop(broker, table)
                return report(f"Dropped the mirror of {table}.", {"dropped": table}, as_json)
            steps = mirrors.installation(broker, mirrors.describe(broker, table, names_of(columns)))
        for line in "".join(f"{step};\n" for step in steps).splitlines():
            say(line)
        return None
    from rowq.spark.mirroring import Mirror

    url = database_url(url)
    job = Mirror(table, to, url, names_of(columns), trigger, partitions)
    with warnings_shown(), cluster.running(url) as (spark, meter):
        if not once:
            remark(f"Mirroring {table} to {to}. Stop it with Ctrl-C.")
        done = job.run(spark, once, meter)
    text = f"Copied {plural(done.copied, 'row')} and merged {plural(done.merged, 'changed key')}"
    return report(f"{text} from {table} to {to}.", done._asdict(), as_json)


@grouped
def export(
    *,
    to: Annotated[
        str, option("--to", metavar="DIR", help="A folder; by default Parquet, by date.")
    ],
    name: Annotated[
        str, option("--name", metavar="NAME", help="Tells one export from another.")
    ] = "history",
    prune: Annotated[
        bool, flag("--prune", "Delete what every export has taken, unless it is dead.")
    ] = False,
    trigger: Trigger = None,
    writing: Writing,
    partitions: Partitions = 4,
    cluster: Cluster,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Copy the history that is new since the last export to a folder."""
    from rowq.spark import jobs, versions

    versions.check_streaming()
    url = database_url(url)
    keywords = writing.keywords()
    with warnings_shown(), cluster.running(url) as (spark, meter):
        rows = jobs.export(
            spark,
            to,
            url=url,
            trigger=trigger,
            name=name,
            prune=prune,
            partitions=partitions,
            on_progress=meter,
            **keywords,
        )
    pruned = f" Pruned {rows.pruned:,}." if prune else ""
    report(f"Exported {plural(rows.exported, 'row')} to {to}.{pruned}", rows._asdict(), as_json)


@grouped
def write_report(
    path: Annotated[
        str | None, typer.Argument(metavar="[DIR]", help="An export; else the database's history.")
    ] = None,
    *,
    out: Annotated[
        Path | None,
        option("--out", metavar="FILE", help="The page; else report.html, or none with --json."),
    ] = None,
    queue: Annotated[str | None, option("--queue", metavar="NAME", help="Only this queue.")] = None,
    since: Annotated[
        datetime | None, moment_option("--since", "Only what finished at or after this.")
    ] = None,
    cluster: Cluster,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Sum up history for each queue, kind and tenant, as a page with charts."""
    from rowq.spark import reporting
    from rowq.spark.report_page import problems_of

    page = out or (None if as_json else Path("report.html"))
    if page is not None and not page.parent.is_dir():
        raise WrongUsage(f"The folder {page.parent} does not exist.")
    url = database_url(url) if path is None else url
    with warnings_shown(), cluster.running(url if path is None else None) as (spark, _):
        figures = reporting.report(spark, path, url=url, queue=queue, since=since)
    if page is not None:
        page.write_text(figures.to_html(), encoding="utf-8")
    report(f"Wrote {page}.", figures.to_dict(), as_json)
    for problem in () if as_json else problems_of(figures):
        remark(f"Unhealthy: {problem}")


def streams(url: Url = None, as_json: Json = False) -> None:
    """List the streams, exports and mirrors, with what they have yet to take."""
    import msgspec

    from rowq.pipeline.mirrors import list_mirrors
    from rowq.pipeline.streams import export_lag, list_exports, list_streams, stream_lag

    with connected(url) as broker:
        found = [(one, stream_lag(broker, one.name)) for one in list_streams(broker)]
        exports = [(one, export_lag(broker, one.name)) for one in list_exports(broker)]
        mirrors = list_mirrors(broker)
    if as_json:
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
                (s.name, s.queue, s.batch, s.held, s.rejected, backlog, _age(age), s.seen_at)
                for s, (backlog, age) in found
            ],
        )
    if exports:
        say_table(
            ("export", "batch", "pending", "oldest", "last seen"),
            [(e.name, e.batch, e.pending, _age(age), e.seen_at) for e, (_, age) in exports],
        )
    if mirrors:
        say_table(
            ("mirror", "to", "backlog", "oldest", "last seen"),
            [(m.name, m.location, m.backlog, _age(m.oldest_age), m.seen_at) for m in mirrors],
        )
    if not (found or exports or mirrors):
        say("There is no stream or export.")


def _age(seconds: float | None) -> str | None:
    return None if seconds is None else span(seconds)


def release(
    name: Annotated[str, typer.Argument(metavar="NAME")], url: Url = None, as_json: Json = False
) -> None:
    """Give a stream's messages back, or drop an export. Its checkpoint is then of no use."""
    from rowq.pipeline.streams import release as release_stream

    with connected(url) as broker:
        count = release_stream(broker, name)
    text = f"Released {name}, which held {plural(count)}."
    if count:
        text += " Its last batch may be in its output already."
    report(
        f"{text} Start it again with a new checkpoint, and a new folder or txnAppId.",
        {"released": count},
        as_json,
    )


pipeline_app = typer.Typer(
    help="Load, stream, export and analyse messages with Spark.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

pipeline_app.command(cls=CommandWithHeadings)(with_schema_name(load))
pipeline_app.command(cls=CommandWithHeadings)(with_schema_name(run))
pipeline_app.command()(with_schema_name(mirror))
pipeline_app.command()(with_schema_name(export))
pipeline_app.command("report")(with_schema_name(write_report))
pipeline_app.command()(with_schema_name(streams))
pipeline_app.command()(with_schema_name(release))
