"""Looks for trouble in the schema, the queues and the streams. It changes nothing."""

import importlib.metadata
import os
import platform
from collections.abc import Iterator

from rowq.client.admin import trouble
from rowq.client.admin.database_checks import DatabaseChecks
from rowq.client.admin.finding import Finding
from rowq.client.broker import Broker, database_of
from rowq.client.queue import address_of
from rowq.model.errors import DatabaseError, RowqError, SchemaError
from rowq.model.flow import run
from rowq.model.row import LIVE_STATES
from rowq.model.views.overview import Count, Depth
from rowq.store.schema import migrator
from rowq.store.schema.upgrades import VERSION


def examine(broker: Broker, patience: float) -> Iterator[Finding]:
    """`patience` is the seconds after which a wait or a transaction counts as long."""
    database = database_of(broker)
    path = database.url.database or ""
    if database.family == "sqlite" and "uri" not in database.url.query and not os.path.exists(path):
        yield Finding(
            "error", "database", f"{path} does not exist.", "Check --url, or run `rowq migrate`."
        )
        return
    try:
        checks = DatabaseChecks(database, run(database.identify()), patience)
        yield _versions(checks, broker.url)
        yield (schema := _schema(checks))
        yield from checks.findings()
        if schema.level == "ok":
            roll = run(trouble.read_roll(database, patience))
            yield from trouble.of_workers(roll)
            yield from list(_queues(broker, roll)) or [
                Finding("ok", "queues", "No work is left waiting.")
            ]
            yield from run(trouble.of_workflows(database, roll))
            yield from trouble.of_schedules(roll)
            yield from list(trouble.of_streams(roll)) or [
                Finding("ok", "streams", "None is stuck.")
            ]
    except SchemaError as error:
        yield Finding("error", "schema", str(error))
    except DatabaseError as error:
        remedy = "Check the URL and the user's rights, and that the database is up."
        yield Finding("error", "database", str(error), remedy)


def slower_checks(broker: Broker) -> list[Finding]:
    """What is wrong with workflows and with the database itself. The dashboard makes the other
    checks from figures that it has already."""
    database = database_of(broker)
    checks = DatabaseChecks(database, run(database.identify()), trouble.PATIENCE_SECONDS)
    workflows = run(trouble.of_workflows(database, run(trouble.read_roll(database))))
    return [one for one in (*workflows, *checks.findings()) if one.level != "ok"]


def _versions(checks: DatabaseChecks, url: str) -> Finding:
    own = f"rowq {importlib.metadata.version('rowq')}, Python {platform.python_version()}"
    return Finding("ok", "versions", f"{own}, {checks.dialect.name} {checks.version}, at {url}")


def _schema(checks: DatabaseChecks) -> Finding:
    dialect = checks.dialect
    if error := checks.ask(migrator.shortfall(dialect)):
        cause, _, remedy = str(error).partition(". ")
        return Finding("error", "schema", f"{cause}.", remedy)
    if missing := checks.ask(migrator.missing(dialect)):
        text = f"These are missing: {', '.join(missing)}."
        return Finding("error", "schema", text, "Run `rowq migrate`.")
    return Finding("ok", "schema", f"Version {VERSION}.")


def _queues(broker: Broker, roll: trouble.Roll) -> Iterator[Finding]:
    for queue in broker.queues():
        try:
            stats = queue.stats()
            counts = {state: Count(getattr(stats, state)) for state in (*LIVE_STATES, "dead")}
            depth = Depth(counts, stats.oldest_ready_age, stats.paused)
            yield from run(trouble.of_queue(address_of(queue), depth, roll))
        except RowqError as error:
            yield trouble.unreadable(queue.name, error)
