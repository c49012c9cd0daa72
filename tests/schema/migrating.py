"""Migrates $ROWQ_URL by one of the routes that users take, and can die halfway: ROUTE [die]."""

import os
import signal
import sys

import rowq
from rowq.store.schema import migrator
from tests.django.managing import database_entry
from tests.support.databases import plain_engine

URL = os.environ["ROWQ_URL"]


def command():
    from rowq.cli import main

    sys.argv[1:] = ["migrate"]
    main()


def django():
    from django import setup
    from django.conf import settings
    from django.core.management import call_command

    settings.configure(DATABASES={"default": database_entry(URL)}, INSTALLED_APPS=["rowq.django"])
    setup()
    call_command("migrate")


def alembic():
    from alembic.migration import MigrationContext

    with plain_engine(URL).begin() as conn:
        context = MigrationContext.configure(conn)
        with context.begin_transaction():
            rowq.connect().migrate(conn=context.bind)


def half_and_die(dialect, changes, apply=migrator._apply):
    yield from apply(dialect, changes[: len(changes) // 2])
    os.kill(os.getpid(), signal.SIGKILL)


if sys.argv[2:] == ["die"]:
    migrator._apply = half_and_die
{"command": command, "django": django, "alembic": alembic}[sys.argv[1]]()
