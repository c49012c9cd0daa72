"""Loads what a release stored. Each release has a folder here, named for its commit."""

import json
from pathlib import Path

from tests.support.databases import autocommit

RELEASES = ("e3d718c", "5bcb1b5")  # The oldest first.
SEPARATOR = ";\n\n"


def path_of(commit, database):
    return Path(__file__).parent / commit / f"{database}.sql"


def load_release(url, commit, database):
    """Fills an empty database, and does not migrate it.

    Returns what the release's clients had kept, such as receipts, and under "messages" what
    `contents` gave on that release.
    """
    path = path_of(commit, database)
    load(url, path.read_text())
    return json.loads(path.with_suffix(".json").read_text())


def load(url, sql):
    with autocommit(url) as conn:
        for statement in sql.split(SEPARATOR)[:-1]:
            conn.exec_driver_sql(statement, execution_options={"no_parameters": True})


def contents(broker):
    return {
        queue.name: [message.to_dict() for message in queue.find("all")]
        for queue in broker.queues()
    }
