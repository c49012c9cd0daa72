"""What Django does for rowq as it starts and migrates, and its checks, which connect to nothing."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks, management
from django.core.exceptions import ImproperlyConfigured
from django.db.models.signals import pre_migrate
from django.utils.module_loading import autodiscover_modules, import_string

from rowq.client.broker import Broker
from rowq.django import host, project
from rowq.django.management.commands import flush
from rowq.model.errors import RowqError, SchemaError

_READ_COMMITTED = 2  # As psycopg and Django number PostgreSQL's isolation levels.


class RowqConfig(AppConfig):
    name = "rowq.django"
    label = verbose_name = "rowq"

    def ready(self) -> None:
        checks.register(_check_settings)
        checks.register(_check_flush)
        with suppress(ImproperlyConfigured):  # The first check reports it.
            _make_sqlite_wait(host.current_connection())
        pre_migrate.connect(_before_migrating, sender=self)
        backends = [
            import_string(one["BACKEND"]) for one in getattr(settings, "TASKS", {}).values()
        ]
        if any(
            base.__module__.startswith("rowq.django.") for one in backends for base in one.__mro__
        ):
            from rowq.django.tasks_backend import tasks

            tasks.task_backends.all()  # Each gives the broker its handlers as it is made.
        autodiscover_modules("tasks")


def _make_sqlite_wait(connection: Any) -> None:
    """By default a transaction that reads and then writes fails at once beside another writer, as
    a worker is. One that takes the write lock as it begins waits for its turn."""
    if connection.vendor == "sqlite":
        connection.settings_dict["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")


def _before_migrating(using: str, **_: Any) -> None:
    """Ahead of the apps' migrations, so that those can send jobs."""
    try:
        project.migrate_tables(using)
    except SchemaError as error:  # It says what to do, which a traceback would only hide.
        raise management.CommandError(error) from error


def _check_settings(**_: Any) -> list[Any]:
    try:
        connection = host.current_connection()
        Broker(host.short_url(connection), **host.connect_options()).close()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="rowq.E001")]
    except RowqError as error:
        return [checks.Error(f"ROWQ cannot be used: {error}", id="rowq.E001")]
    return list(_risky_options(connection))


def _risky_options(connection: Any) -> Iterator[Any]:
    options, where = connection.settings_dict["OPTIONS"], f'DATABASES["{connection.alias}"]'
    if connection.vendor == "postgresql":
        if options.get("isolation_level") not in (None, 1, _READ_COMMITTED):
            yield checks.Warning(
                "Above READ COMMITTED, an exactly_once job fails if its lease is renewed while it "
                "runs, which takes a few seconds.",
                hint=f'Remove "isolation_level" from the OPTIONS of {where} for workers.',
                id="rowq.W002",
            )
    elif connection.vendor == "mysql" and options.get("charset", "utf8mb4") != "utf8mb4":
        yield checks.Error(
            f"The character set {options['charset']} loses characters of payloads.",
            hint=f'Set "charset": "utf8mb4" in the OPTIONS of {where}.',
            id="rowq.E003",
        )


def _check_flush(**_: Any) -> list[Any]:
    app = management.get_commands()["flush"]
    if app == "django.core" or isinstance(
        management.load_command_class(app, "flush"), flush.Command
    ):
        return []
    return [
        checks.Warning(
            f"The flush command of {app} leaves rowq's tables as they are, so the jobs of a "
            "TransactionTestCase would reach the next test.",
            hint=f"Make it a subclass of {flush.__name__}.Command.",
            id="rowq.W005",
        )
    ]
