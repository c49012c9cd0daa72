"""How a command declares its arguments and options, and those that several commands take.

Every command takes --url and --schema-name, and most take --json. Its function is not given those:
`connect` and the functions that print find them in Click's context.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

import rowq
from rowq.cli.output import WrongUsage, remark
from rowq.model.errors import InvalidInput
from rowq.model.people import no_such
from rowq.text.times import parse_duration, parse_moment
from rowq.text.where import parse_where_text

DEFAULT_URL = "sqlite:///rowq.db"
USING_DEFAULT_URL = "Using ./rowq.db. Pass --url or set ROWQ_URL for another database."
_SCHEMA_VARIABLE = "ROWQ_SCHEMA_NAME"

Given = dict[str, Any]


class OptionGroup:
    """Options that reach a command in the one dict `name`, and stand under a heading in its help.

    The dict has only those that were given. So it can be the keywords of a Python call, whose
    defaults then hold. Groups of one name share a dict.
    """

    def __init__(self, name: str, heading: str, *options: click.Option) -> None:
        self.name, self.heading, self.options = name, heading, options


class Command(click.Command):
    groups: Sequence[OptionGroup] = ()

    def invoke(self, ctx: click.Context) -> None:
        values = dict(ctx.params)
        for group in self.groups:
            given = values.setdefault(group.name, {})
            for one in group.options:
                value = values.pop(one.name)
                if ctx.get_parameter_source(one.name) is not ParameterSource.DEFAULT:
                    given[one.name] = value
        values.pop("as_json", None)
        del values["url"]
        if (schema_name := values.pop("schema_name")) == "":
            raise WrongUsage("--schema-name is empty. Give a schema's name, or leave it out.")
        if schema_name:  # Each broker that the command makes, in any process, finds it there.
            ctx.with_resource(environment(_SCHEMA_VARIABLE, schema_name))
        assert self.callback is not None
        self.callback(**values)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {group.heading: list(group.options) for group in self.groups}
        grouped = [one for group in self.groups for one in group.options]
        others = [one for one in self.get_params(ctx) if isinstance(one, click.Option)]
        sections = {"Options": [one for one in others if one not in grouped]} | sections
        for heading, options in sections.items():
            with formatter.section(heading):
                formatter.write_dl(list(filter(None, (o.get_help_record(ctx) for o in options))))


def command(
    *declared: click.Parameter | OptionGroup, name: str | None = None
) -> Callable[[Callable[..., None]], Command]:
    """A decorator that makes a command of a function, whose docstring is its help."""
    groups = [one for one in declared if isinstance(one, OptionGroup)]
    params = [one for one in declared if isinstance(one, click.Parameter)]
    params += [one for group in groups for one in group.options]
    params += [_SCHEMA_NAME] if any(one.name == "url" for one in params) else [_URL, _SCHEMA_NAME]

    def make(function: Callable[..., None]) -> Command:
        made = click.command(name, Command, params=list(params))(function)
        made.groups = groups
        return made

    return make


def argument(name: str, help: str | None = None, **settings: Any) -> click.Argument:
    return click.Argument([name], help=help, **settings)


def option(flag: str, metavar: str, help: str, *, name: str = "", **settings: Any) -> click.Option:
    """`name` is the function's parameter, where that is not named as the flag is. A function as
    the `type` parses the text, and its InvalidInput is reported as wrong usage."""
    names = [flag, name] if name else [flag]
    return click.Option(names, metavar=metavar, help=help, show_default=True, **settings)


def flag(flag: str, help: str) -> click.Option:
    return click.Option([flag], is_flag=True, help=help)


def switch(flag: str, help: str) -> click.Option:
    """A flag with a --no- form, for a group: without either form, the dict does not have it."""
    return click.Option([f"{flag}/--no-{flag[2:]}"], help=help)


def integer(flag: str, help: str, **settings: Any) -> click.Option:
    return option(flag, "N", help, type=int, **settings)


def bounded(
    flag: str, help: str, low: int = 1, high: int | None = None, **settings: Any
) -> click.Option:
    return option(flag, "N", help, type=click.IntRange(low, high), **settings)


def duration(flag: str, help: str, **settings: Any) -> click.Option:
    """Gives seconds."""
    return option(flag, "DURATION", help, type=parse_duration, **settings)


def moment(flag: str, help: str, *, ahead: bool = False, **settings: Any) -> click.Option:
    """Gives an aware datetime."""
    return option(flag, "TIME", help, type=lambda text: parse_moment(text, ahead=ahead), **settings)


def repeated(
    flag: str, metavar: str, help: str, parse: Callable[[list[str]], Any] = list, **settings: Any
) -> click.Option:
    """Gives what `parse` makes of all its texts, or None if there are none."""

    def parsed(_ctx: object, _option: object, texts: Sequence[str]) -> Any:
        try:
            return parse(list(texts)) if texts else None
        except InvalidInput as error:
            raise WrongUsage(f"{flag}: {error}") from None

    return option(flag, metavar, help, multiple=True, callback=parsed, **settings)


def pairs(texts: list[str]) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    if not all(name and equals for name, equals, _ in parts):
        raise InvalidInput("Write NAME=TEXT.")
    return {name: value for name, _, value in parts}


_URL = option("--url", "URL", "The database; else $ROWQ_URL, else ./rowq.db.", envvar="ROWQ_URL")
_SCHEMA_NAME = option("--schema-name", "NAME", f"The PostgreSQL schema; else ${_SCHEMA_VARIABLE}.")
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, one value a line.")
QUEUE = argument("queue", "table:NAME is an attached table.")
WHERE_HELP = "A test of the payload, as in 'total>100'. Repeatable."
WHERE = repeated("--where", "TEST", WHERE_HELP, parse_where_text)


def shared_option(name: str) -> str | None:
    """The running command's `url` or `schema_name`."""
    value: str | None = click.get_current_context().params[name]
    return value


def database_url(*, creates: bool = False) -> str:
    """Only a command that sets up, sends or serves `creates` the default file. Any other would
    report on a new, empty database as if it were the one that was meant."""
    if (url := shared_option("url")) is not None:
        return url
    if not (creates or os.path.exists("rowq.db")):
        raise WrongUsage("Which database? Pass --url or set ROWQ_URL. There is no ./rowq.db here.")
    remark(USING_DEFAULT_URL)
    return DEFAULT_URL


def connect(*, creates: bool = False) -> "rowq.Broker":
    """A broker on the command's database, which is closed when the command ends."""
    return click.get_current_context().with_resource(rowq.connect(database_url(creates=creates)))


def absence_of_queue(broker: "rowq.Broker", name: str) -> str | None:
    """Says that there is no such queue, unless it has been used or a worker waits on it."""
    known = {queue.name for queue in broker.queues()}
    if name in known or name in (known := known.union(*(one.queues for one in broker.workers()))):
        return None
    return no_such("queue", name, known)


@contextmanager
def environment(variable: str, value: str) -> Iterator[None]:
    before, os.environ[variable] = os.environ.get(variable), value
    try:
        yield
    finally:
        del os.environ[variable]
        if before is not None:
            os.environ[variable] = before
