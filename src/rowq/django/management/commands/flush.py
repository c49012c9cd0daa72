"""Django's `flush`, which also empties rowq's tables.

No signal says that a flush has happened. A test's flush may send no `post_migrate`, and projects
send that signal themselves, as from a data migration, where no job must be lost. So rowq's tables
are emptied together with Django's, after its question has been answered.
"""

from typing import Any

from django.core.management.commands import flush
from django.db import connections

from rowq.django import project


class Command(flush.Command):
    def handle(self, **options: Any) -> None:
        operations = connections[options["database"]].ops
        flush_models = operations.execute_sql_flush

        def flush_both(statements: list[str]) -> None:
            flush_models(statements)
            project.flush_tables(options["database"])

        operations.execute_sql_flush = flush_both
        try:
            super().handle(**options)
        finally:
            operations.execute_sql_flush = flush_models
