"""Commands that change tables."""

from typing import Annotated

import rowq
from rowq.cli.errors import Usage
from rowq.cli.options import Url, connected, flag, option
from rowq.cli.output import say, say_lines

Sql = Annotated[bool, flag("--sql", "Print the statements instead of running them.")]


def migrate(
    sql: Sql = False,
    dialect: Annotated[
        str | None,
        option(
            "--dialect", metavar="NAME", help="With --sql: sqlite, postgresql, mysql or mariadb."
        ),
    ] = None,
    url: Url = None,
) -> None:
    """Create or upgrade rowq's tables."""
    if dialect is not None:
        if not sql:
            raise Usage("--dialect goes with --sql. To migrate a database, give its --url.")
        say_lines(rowq.connect().migration_sql(dialect))
        return
    with connected(url) as broker:
        if sql:
            say_lines(broker.migration_sql())
        else:
            say(f"Migrated {broker.url}." if broker.migrate() else f"{broker.url} is up to date.")
