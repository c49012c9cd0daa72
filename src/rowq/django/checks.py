"""Django's system checks of the settings that rowq depends on. They connect to nothing."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import get_commands, load_command_class
from django.utils.module_loading import import_string

from rowq.client.broker import Broker
from rowq.django import conf
from rowq.django.host import current_connection
from rowq.django.management.commands import flush
from rowq.model.errors import RowqError

_READ_COMMITTED = 2  # As psycopg and Django number PostgreSQL's isolation levels.


def check_settings(**_: Any) -> list[Any]:
    try:
        connection = current_connection()
        Broker(conf.short_url(connection), **conf.connect_options()).close()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="rowq.E001")]
    except RowqError as error:
        return [checks.Error(f"ROWQ cannot be used: {error}", id="rowq.E001")]
    return list(_risky_options(connection))


def check_flush(**_: Any) -> list[Any]:
    app = get_commands()["flush"]
    if app == "django.core" or isinstance(load_command_class(app, "flush"), flush.Command):
        return []
    return [
        checks.Warning(
            f"The flush command of {app} leaves rowq's tables as they are, so the jobs of a "
            "TransactionTestCase would reach the next test.",
            hint=f"Make it a subclass of {flush.__name__}.Command.",
            id="rowq.W005",
        )
    ]


def tasks_backends(setting: Mapping[str, Any]) -> list[str]:
    """The aliases in TASKS whose backend is rowq's, or a subclass of it."""
    return [
        alias
        for alias, params in setting.items()
        if any(
            base.__module__.startswith("rowq.django.")
            for base in import_string(params["BACKEND"]).__mro__
        )
    ]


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
