"""The arguments and options that several commands take, singly or as a group."""

import copy
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, get_args

import typer
from typer.core import TyperCommand

import rowq
from rowq.cli.output import WrongUsage, remark
from rowq.model.errors import InvalidInput

if TYPE_CHECKING:
    from rowq.files import ReadOptions


class OptionGroup:
    """The base of a dataclass whose fields are annotated as options."""

    heading: ClassVar[str | None] = None  # In the help of a CommandWithHeadings.


class CommandWithHeadings(TyperCommand):
    """Its help lists each group's options apart. Typer does that only when it draws with Rich."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for one in self.get_params(ctx):
            plain = "Arguments" if one.param_type_name == "argument" else "Other options"
            if record := one.get_help_record(ctx):
                heading = getattr(one, "rich_help_panel", None) or plain
                sections.setdefault(heading, []).append(record)
        for heading in sorted(sections, key="Other options".__eq__):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])


def _under(heading: str | None, parameter: inspect.Parameter) -> inspect.Parameter:
    kind, shared = get_args(parameter.annotation)
    info = copy.copy(shared)
    info.rich_help_panel = heading
    return parameter.replace(annotation=Annotated[kind, info])


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each OptionGroup parameter, and hand the command the group."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[type, list[str]]] = {}
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        kind = parameter.annotation
        if inspect.isclass(kind) and issubclass(kind, OptionGroup):
            fields = inspect.signature(kind, eval_str=True).parameters
            groups[name] = (kind, list(fields))
            parameters += [_under(kind.heading, field) for field in fields.values()]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**given: Any) -> None:
        for name, (kind, names) in groups.items():
            given[name] = kind(**{field: given.pop(field) for field in names})
        command(**given)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(call)["__signature__"] = inspect.Signature(flat)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


DEFAULT_URL = "sqlite:///rowq.db"


def option(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def count_option(name: str, help: str, low: int = 1, high: int | None = None) -> Any:
    return typer.Option(name, metavar="N", min=low, max=high, help=help)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def parsed_option(name: str, metavar: str, parse: Callable[[str], Any], help: str) -> Any:
    """An option whose InvalidInput is reported as wrong usage."""

    def parser(text: Any) -> Any:
        try:
            return parse(text) if isinstance(text, str) else text
        except InvalidInput as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(name, metavar=metavar, parser=parser, help=help)


def duration_option(name: str, help: str) -> Any:
    """Gives seconds: `Annotated[float, duration_option("--lease", "…")] = 30`."""
    return parsed_option(name, "DURATION", lambda text: _times().parse_duration(text), help)


def moment_option(name: str, help: str, *, ahead: bool = False) -> Any:
    """Gives an aware datetime."""
    return parsed_option(name, "TIME", lambda text: _times().parse_moment(text, ahead=ahead), help)


def _times() -> Any:
    from rowq.text import times

    return times


QueueName = Annotated[str, typer.Argument(metavar="QUEUE", help="table:NAME is an attached table.")]
Url = Annotated[
    str | None,
    typer.Option("--url", envvar="ROWQ_URL", metavar="URL", help="The database; else ./rowq.db."),
]
Json = Annotated[bool, flag("--json", "Print JSON, one value a line.")]
WhereTexts = Annotated[
    list[str] | None,
    option("--where", metavar="TEST", help="A test of the payload, as in 'total>100'. Repeatable."),
]


def database_url(url: str | None, *, creates: bool = False) -> str:
    """Only a command that sets up, sends or serves `creates` the default file. Any other would
    report on a new, empty database as if it were the one that was meant."""
    if url is not None:
        return url
    if not (creates or os.path.exists("rowq.db")):
        raise WrongUsage("Which database? Pass --url or set ROWQ_URL. There is no ./rowq.db here.")
    remark("Using ./rowq.db. Pass --url or set ROWQ_URL for another database.")
    return DEFAULT_URL


@contextmanager
def connected(url: str | None, *, creates: bool = False) -> Iterator["rowq.Broker"]:
    with rowq.connect(database_url(url, creates=creates)) as broker:
        yield broker


def absence_of_queue(broker: "rowq.Broker", name: str) -> str | None:
    """Says that there is no such queue, unless it has been used or a worker waits on it."""
    from rowq.model.people import no_such

    known = {queue.name for queue in broker.queues()}
    if name in known or name in (known := known.union(*(one.queues for one in broker.workers()))):
        return None
    return no_such("queue", name, known)


def where_of(texts: list[str] | None) -> dict[Any, dict[str, Any]] | None:
    from rowq.text.where import parse_where_text

    try:
        return parse_where_text(texts) if texts else None
    except InvalidInput as error:
        raise WrongUsage(f"--where: {error}") from None


def pairs_of(texts: list[str] | None, flag: str) -> dict[str, str]:
    parts = [text.partition("=") for text in texts or ()]
    if not all(name and equals for name, equals, _ in parts):
        raise WrongUsage(f"{flag} takes NAME=TEXT.")
    return {name: value for name, _, value in parts}


@dataclass
class ReaderOptions(OptionGroup):
    heading = "Reading files"

    format: Annotated[
        str | None, option("--format", metavar="NAME", help="csv, json, jsonl, xlsx or parquet.")
    ] = None
    encoding: Annotated[
        str | None, option("--encoding", metavar="NAME", help="The file's encoding.")
    ] = None
    delimiter: Annotated[
        str | None,
        option("--delimiter", metavar="CHAR", help="What separates CSV cells, or 'tab'."),
    ] = None
    header_line: Annotated[
        int | None,
        option("--header-line", metavar="N", help="The line that names the columns; 0 for none."),
    ] = None
    footer_rows: Annotated[
        int | None,
        option("--footer-rows", metavar="N", help="How many last rows are totals or notes."),
    ] = None
    schema: Annotated[
        str | None,
        option("--schema", metavar="DDL", help="Column types, as in 'id BIGINT, day DATE'."),
    ] = None
    decimal: Annotated[
        str | None, option("--decimal", metavar="MARK", help="The decimal mark: '.' or ','.")
    ] = None
    date_order: Annotated[
        str | None,
        option("--date-order", metavar="dmy|mdy", help="Whether the day or the month is first."),
    ] = None
    sheet: Annotated[
        str | None, option("--sheet", metavar="NAME", help="Which sheet of a workbook.")
    ] = None
    quote: Annotated[
        str | None,
        option("--quote", metavar="CHAR|none", help="What encloses a CSV cell, if anything does."),
    ] = None
    records: Annotated[
        str | None,
        option("--records", metavar="FIELD", help="The array of records in a JSON object."),
    ] = None

    def read_options(self) -> "ReadOptions":
        from rowq.files import ReadOptions

        return ReadOptions(**asdict(self))


VARIABLE = "ROWQ_SCHEMA_NAME"

SchemaName = Annotated[
    str | None,
    option("--schema-name", metavar="NAME", help=f"The PostgreSQL schema; else ${VARIABLE}."),
]


def with_schema_name(command: Callable[..., None]) -> Callable[..., None]:
    """While the command runs the name is in the environment, where each broker that it makes and
    each process that it starts will find it. A command that asks for the name gets it as well."""
    given_parameters = inspect.signature(command, eval_str=True).parameters
    if "url" not in given_parameters:
        return command

    @functools.wraps(command)
    def call(**given: Any) -> None:
        name = (given.get if "schema_name" in given_parameters else given.pop)("schema_name")
        if name is None:
            command(**given)
            return
        if not name:
            raise WrongUsage("--schema-name is empty. Give a schema's name, or leave it out.")
        before, os.environ[VARIABLE] = os.environ.get(VARIABLE), name
        try:
            command(**given)
        finally:
            del os.environ[VARIABLE]
            if before is not None:
                os.environ[VARIABLE] = before

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = {name: one.replace(kind=keyword) for name, one in given_parameters.items()}
    parameters["schema_name"] = inspect.Parameter(
        "schema_name", keyword, default=None, annotation=SchemaName
    )
    vars(call)["__signature__"] = inspect.Signature(list(parameters.values()))
    call.__annotations__ = {name: one.annotation for name, one in parameters.items()}
    return call
