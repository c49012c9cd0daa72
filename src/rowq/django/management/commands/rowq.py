"""`manage.py rowq …`: any of rowq's commands, on the project's database."""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from rowq.cli.app import app
from rowq.cli.options import environment
from rowq.django.host import current_connection, whole_url

_BROKER = "rowq.django.project:loaded_broker"


class Command(BaseCommand):
    help = "Runs a rowq command, such as worker, stats or requeue, on this project's database."
    requires_system_checks = ()

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND …")

    def run_from_argv(self, argv: list[str]) -> None:
        """Django has already acted on --settings and --pythonpath. The rest is for rowq."""
        djangos = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        djangos.add_argument("--settings")
        djangos.add_argument("--pythonpath")
        try:
            self._run(djangos.parse_known_args(argv[2:])[1])
        except CommandError as error:
            self.stderr.write(str(error))
            sys.exit(error.returncode)

    def handle(self, *arguments: str, **options: Any) -> None:
        """For `call_command`."""
        try:
            with _printing_to(options["stdout"]) if options.get("stdout") else nullcontext():
                self._run(list(arguments))
        except SystemExit as ending:
            if ending.code:
                raise CommandError(f"rowq ended with status {ending.code}.") from None

    def _run(self, arguments: list[str]) -> None:
        if arguments[:1] == ["worker"]:
            self.check()
            app(["worker", _BROKER, *arguments[1:]], prog_name="manage.py rowq")
        with environment("ROWQ_URL", whole_url(current_connection())):
            app(arguments, prog_name="manage.py rowq")


@contextmanager
def _printing_to(stream: Any) -> Iterator[None]:
    """rowq prints bytes as well as text, and a caller's StringIO takes only text."""
    printed = io.BytesIO()
    with io.TextIOWrapper(printed, "utf-8", write_through=True) as text, redirect_stdout(text):
        try:
            yield
        finally:
            stream.write(printed.getvalue().decode())
