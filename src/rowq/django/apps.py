"""What Django does for rowq as it starts and migrates."""

from contextlib import suppress
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.db.models.signals import pre_migrate
from django.utils.module_loading import autodiscover_modules

from rowq.django import conf, project
from rowq.django.checks import check_flush, check_settings, tasks_backends
from rowq.model.errors import SchemaError


class RowqConfig(AppConfig):
    name = "rowq.django"
    label = verbose_name = "rowq"

    def ready(self) -> None:
        checks.register(check_settings)
        with suppress(ImproperlyConfigured):  # That check reports it.
            conf.make_sqlite_wait()
        checks.register(check_flush)
        pre_migrate.connect(_before_migrating, sender=self)
        if tasks_backends(getattr(settings, "TASKS", {})):
            from rowq.django.tasks_backend import tasks

            tasks.task_backends.all()  # Each gives the broker its handlers as it is made.
        autodiscover_modules("tasks")


def _before_migrating(using: str, **_: Any) -> None:
    """Ahead of the apps' migrations, so that those can send jobs."""
    try:
        project.migrate_tables(using)
    except SchemaError as error:  # It says what to do, which a traceback would only hide.
        raise CommandError(error) from error
