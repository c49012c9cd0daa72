"""Commands about tables: rowq's own, their indexes, and attached ones."""

import time
from typing import Annotated

import typer

import rowq
from rowq.cli.options import (
    Json,
    QueueName,
    Url,
    WhereTexts,
    connected,
    duration_option,
    flag,
    option,
    where_of,
)
from rowq.cli.output import WrongUsage, plural, remark, report, say, say_lines

TableName = Annotated[str, typer.Argument(metavar="TABLE")]
Sql = Annotated[bool, flag("--sql", "Print the statements instead of running them.")]


def migrate(
    sql: Sql = False,
    pending: Annotated[
        bool, flag("--pending", "With --sql: only what the database lacks.")
    ] = False,
    dialect: Annotated[
        str | None,
        option(
            "--dialect", metavar="NAME", help="With --sql: sqlite, postgresql, mysql or mariadb."
        ),
    ] = None,
    url: Url = None,
) -> None:
    """Create or upgrade rowq's tables."""
    if pending and (dialect is not None or not sql):
        raise WrongUsage(
            "--pending goes with --sql and a database's --url, and not with --dialect."
        )
    if dialect is not None:
        if not sql:
            raise WrongUsage("--dialect goes with --sql. To migrate a database, give its --url.")
        say_lines(rowq.connect().migration_sql(dialect))
        return
    with connected(url, creates=True) as broker:
        if sql:
            say_lines(broker.migration_sql(pending=pending))
        else:
            say(f"Migrated {broker.url}." if broker.migrate() else f"{broker.url} is up to date.")


def copy(
    to: Annotated[str, option("--to", metavar="URL", help="An empty database of any kind.")],
    url: Url = None,
) -> None:
    """Copy all that rowq stores to another database."""
    from rowq.client import copying

    said_at = time.monotonic()

    def show(doing: str, done: int, total: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at > 2:
            said_at = time.monotonic()
            remark(f"{done:,} of {total:,} rows {doing}")

    with connected(url) as source, rowq.connect(to) as target:
        rows, left_behind = copying.copy(source, target, show)
        live, ended = plural(rows["rowq_messages"], "live message"), rows["rowq_history"]
        say(f"Copied {plural(sum(rows.values()), 'row')} to {target.url}: {live}, {ended:,} ended.")
    for sentence in left_behind:
        say(sentence)


def attach(table: TableName, sql: Sql = False, url: Url = None) -> None:
    """Add a queue's columns and index to one of your tables."""
    with connected(url) as broker:
        attached = broker.attach(table.removeprefix("table:"))
        if sql:
            say_lines(attached.migration_sql())
            return
        attached.migrate()
    say(f"Attached {attached.table} as the queue {attached.name}. `rowq enqueue` queues its rows.")


def enqueue(
    table: TableName,
    where: WhereTexts = None,
    delay: Annotated[float, duration_option("--delay", "Make them due after this long.")] = 0,
    priority: Annotated[int, option("--priority", metavar="N", help="From -100 to 100.")] = 0,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Queue the rows of an attached table that have no status yet."""
    with connected(url) as broker:
        attached = broker.attach(table.removeprefix("table:"))
        count = attached.enqueue(where_of(where) or {}, delay=delay, priority=priority)
    report(f"Enqueued {plural(count, 'row')} of {attached.table}.", {"enqueued": count}, as_json)


def index(
    queue: QueueName,
    field: Annotated[str, typer.Argument(metavar="FIELD", help="As in customer.id.")],
    drop: Annotated[bool, flag("--drop", "Remove the index.")] = False,
    sql: Sql = False,
    url: Url = None,
) -> None:
    """Make searches for a payload field's value fast."""
    from rowq.client.find import field_indexes
    from rowq.client.queue import address_of
    from rowq.model.flow import run
    from rowq.text.where import parse_field_text

    path = parse_field_text(field)
    with connected(url, creates=True) as broker:
        address = address_of(broker.queue(queue))
        if sql:
            say_lines(run(field_indexes.sql(address, path, drop=drop)))
        elif drop:
            dropped = run(field_indexes.drop(address, path))
            say(f"Dropped the index on {field}." if dropped else f"{field} has no index.")
        else:
            created = run(field_indexes.create(address, path))
            say(f"Indexed {field} of {queue}." if created else f"{field} is indexed already.")
