"""Commands about tables: rowq's own, their indexes, and attached ones."""

import time

import rowq
from rowq.cli import options
from rowq.cli.options import JSON, QUEUE, WHERE, Given, argument, command, connect, flag, option
from rowq.cli.output import WrongUsage, plural, remark, report, say, say_lines
from rowq.model.flow import run
from rowq.text.where import parse_field_text

_SQL = flag("--sql", "Print the statements instead of running them.")


@command(
    _SQL,
    flag("--pending", "With --sql: only what the database lacks."),
    option("--dialect", "NAME", "With --sql: sqlite, postgresql, mysql or mariadb."),
)
def migrate(sql: bool, pending: bool, dialect: str | None) -> None:
    """Create or upgrade rowq's tables."""
    if pending and (dialect is not None or not sql):
        raise WrongUsage(
            "--pending goes with --sql and a database's --url, and not with --dialect."
        )
    if dialect is not None and not sql:
        raise WrongUsage("--dialect goes with --sql. To migrate a database, give its --url.")
    if dialect is not None:
        say_lines(rowq.connect().migration_sql(dialect))
    elif sql:
        say_lines(connect(creates=True).migration_sql(pending=pending))
    else:
        broker = connect(creates=True)
        say(f"Migrated {broker.url}." if broker.migrate() else f"{broker.url} is up to date.")


@command(option("--to", "URL", "An empty database of any kind.", required=True))
def copy(to: str) -> None:
    """Copy all that rowq stores to another database."""
    from rowq.client import copying

    said_at = time.monotonic()

    def show(doing: str, done: int, total: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at > 2:
            said_at = time.monotonic()
            remark(f"{done:,} of {total:,} rows {doing}")

    source = connect()
    with rowq.connect(to) as target:
        rows, left_behind = copying.copy(source, target, show)
        live, ended = plural(rows["rowq_messages"], "live message"), rows["rowq_history"]
        say(f"Copied {plural(sum(rows.values()), 'row')} to {target.url}: {live}, {ended:,} ended.")
    for sentence in left_behind:
        say(sentence)


@command(argument("table"), _SQL)
def attach(table: str, sql: bool) -> None:
    """Add a queue's columns and index to one of your tables."""
    attached = connect().attach(table.removeprefix("table:"))
    if sql:
        say_lines(attached.migration_sql())
        return
    attached.migrate()
    say(f"Attached {attached.table} as the queue {attached.name}. `rowq enqueue` queues its rows.")


@command(
    argument("table"),
    WHERE,
    options.duration("--delay", "Make them due after this long.", default="0"),
    options.integer("--priority", "From -100 to 100.", default=0),
    JSON,
)
def enqueue(table: str, where: Given | None, delay: float, priority: int) -> None:
    """Queue the rows of an attached table that have no status yet."""
    attached = connect().attach(table.removeprefix("table:"))
    count = attached.enqueue(where or {}, delay=delay, priority=priority)
    report(f"Enqueued {plural(count, 'row')} of {attached.table}.", {"enqueued": count})


@command(QUEUE, argument("field", "As in customer.id."), flag("--drop", "Remove the index."), _SQL)
def index(queue: str, field: str, drop: bool, sql: bool) -> None:
    """Make searches for a payload field's value fast."""
    from rowq.client import queue_admin
    from rowq.client.queue import address_of

    path = parse_field_text(field)
    address = address_of(connect(creates=True).queue(queue))
    if sql:
        say_lines(run(queue_admin.index_sql(address, path, drop=drop)))
    elif drop:
        dropped = run(queue_admin.change_index(address, path, drop=True))
        say(f"Dropped the index on {field}." if dropped else f"{field} has no index.")
    else:
        created = run(queue_admin.change_index(address, path))
        say(f"Indexed {field} of {queue}." if created else f"{field} is indexed already.")
