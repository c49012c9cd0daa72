"""The list of commands."""

import typer

from rowq.cli import schema
from rowq.cli.errors import ExplainingGroup

app = typer.Typer(
    cls=ExplainingGroup,
    help="A message and job queue in the SQL database that you already have.",
    no_args_is_help=True,
    add_completion=False,
    # Plain help loads quickly, and a plain traceback shows no variable that holds a password.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def _root() -> None:
    pass


app.command()(schema.migrate)
