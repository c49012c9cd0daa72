"""Turns a user's mistake into one line and an exit code: 1 for a failure, 2 for wrong usage."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from typer.core import TyperGroup

from rowq.cli.output import printable, remark, without_passwords
from rowq.model.errors import RowqError


class Usage(RowqError):
    """The arguments contradict each other, or leave something out."""


class ExplainingGroup(TyperGroup):
    """Every command runs inside this group, so none needs to catch a RowqError."""

    def make_context(self, *args: Any, **kwargs: Any) -> Any:
        with _explained():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: Any) -> Any:
        with _explained():
            return super().invoke(ctx)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # As after `| head`; Typer ends quietly.
        raise
    except (RowqError, OSError) as error:
        remark(f"Error: {error}")
        raise typer.Exit(2 if isinstance(error, Usage) else 1) from None
    except Exception as error:
        # The parser quotes arguments that it does not expect, and one may be a URL.
        message = getattr(error, "message", None)
        if isinstance(message, str) and hasattr(error, "format_message"):
            lines = without_passwords(message).split("\n")
            vars(error)["message"] = "\n".join(map(printable, lines))
            raise
        if isinstance(error, typer.Exit | typer.Abort):
            raise
        remark(traceback.format_exc().rstrip())  # A fault of ours, whose text may quote a user's.
        raise typer.Exit(1) from None
