"""The commands that keep running, `rowq worker` and `rowq serve`, and their logging."""

import enum
import importlib
import logging
import operator
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

import rowq
from rowq.cli.options import (
    DEFAULT_URL,
    OptionGroup,
    SchemaName,
    Url,
    count_option,
    database_url,
    duration_option,
    flag,
    grouped,
    option,
    parsed_option,
)
from rowq.cli.output import WrongUsage, json_text, printable_lines, without_passwords
from rowq.model.errors import InvalidInput
from rowq.model.message_log import RECORD_FIELDS
from rowq.worker.supervision import Limits, parse_size

if TYPE_CHECKING:
    from rowq import Worker
logger = logging.getLogger("rowq.worker")


class Level(enum.StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


@dataclass
class LogOptions(OptionGroup):
    """For a command decorated with `grouped`."""

    log_level: Annotated[
        Level | None,
        typer.Option(
            "--log-level",
            case_sensitive=False,
            show_default="info",
            help="The least that is logged.",
        ),
    ] = None
    log_json: Annotated[bool, flag("--log-json", "Log one JSON object a line.")] = False

    def apply(self) -> None:
        """Log to standard error. The handlers and levels that the application has set stay, but
        for what an option that was given asks for."""
        root, own = logging.getLogger(), logging.getLogger("rowq")
        level = (self.log_level or Level.info).upper()
        if not root.handlers and (self.log_level or root.level == logging.WARNING):
            root.setLevel(level)
        if self.log_level or not (own.level or root.isEnabledFor(logging.INFO)):
            own.setLevel(level)
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_Json() if self.log_json else _Text())
        if self.log_level:  # A framework's loggers have levels of their own, as Django's do.
            handler.setLevel(level)
        if self.log_json:
            # A collector reads the process's output, so text may go only to other places.
            for logger in (root, own):
                for other in list(logger.handlers):
                    if getattr(other, "stream", None) in (sys.stdout, sys.stderr):
                        logger.removeHandler(other)
            root.addHandler(handler)
            if not own.propagate:
                own.addHandler(handler)
        elif not root.handlers:
            if own.handlers:  # Those have rowq's records already.
                handler.addFilter(lambda record: record.name.partition(".")[0] != "rowq")
            handler.addFilter(lambda record: not _is_printed_already(record))
            root.addHandler(handler)


def _is_printed_already(record: logging.LogRecord) -> bool:
    """Whether a handler has printed it on its way to the root logger."""
    logger = logging.getLogger(record.name)
    while logger.parent is not None:
        for handler in logger.handlers:
            prints = getattr(handler, "stream", None) in (sys.stdout, sys.stderr)
            if prints and record.levelno >= handler.level and handler.filter(record):
                return True
        logger = logger.parent
    return False


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Further lines are indented, so that an error's text cannot pass for a record.
        text = printable_lines(without_passwords(super().format(record)), "    ")
        if job := _job_fields(record):
            text = f"({' '.join(f'{name}={value!r}' for name, value in job.items())}) {text}"
        return f"{_time(record)} {record.levelname} {record.name}[{record.process}] {text}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        texts = {"message": record.getMessage()}
        if record.exc_info:
            texts["traceback"] = record.exc_text or self.formatException(record.exc_info)
        fields = {"time": _time(record), "level": record.levelname.lower(), "logger": record.name}
        cleaned = {
            name: without_passwords(text).encode(errors="backslashreplace").decode()
            for name, text in texts.items()
        }
        return json_text({**fields, "pid": record.process, **_job_fields(record), **cleaned})


def _job_fields(record: logging.LogRecord) -> dict[str, object]:
    found = vars(record)
    return {name.removeprefix("rowq_"): found[name] for name in RECORD_FIELDS if name in found}


def _time(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@grouped
def worker(
    app: Annotated[str, typer.Argument(metavar="MODULE:BROKER", help="As in app:broker.")],
    *,
    queues: Annotated[
        list[str] | None, option("--queue", metavar="QUEUE", help="Only this one. Repeatable.")
    ] = None,
    concurrency: Annotated[int, count_option("--concurrency", "Jobs at once in each process.")] = 8,
    processes: Annotated[int, count_option("--processes", "Worker processes.", high=1024)] = 1,
    lease: Annotated[
        float, duration_option("--lease", "How soon a dead worker's messages return.")
    ] = 30,
    grace: Annotated[
        float, duration_option("--grace", "How long jobs get to finish after SIGTERM.")
    ] = 25,
    until_empty: Annotated[bool, flag("--until-empty", "End when there is no more to do.")] = False,
    max_jobs: Annotated[
        int | None, count_option("--max-jobs", "Replace a process after this many jobs.")
    ] = None,
    max_memory: Annotated[
        int | None,
        parsed_option("--max-memory", "SIZE", parse_size, "Replace a larger process, as in 512M."),
    ] = None,
    reload: Annotated[bool, flag("--reload", "Start again when a Python file changes.")] = False,
    health_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="PORT", help="For /live, /ready, /metrics."),
    ] = None,
    health_host: Annotated[
        str, option("--health-host", metavar="HOST", help="Its address.")
    ] = "127.0.0.1",
    logs: LogOptions,
    url: Annotated[
        str | None, option("--url", metavar="URL", help="Use this database, not the broker's own.")
    ] = None,
    schema_name: SchemaName = None,
) -> None:
    """Run handlers and schedules, in supervised processes."""
    from rowq.worker.process.child import ProcessPlan
    from rowq.worker.process.supervisor import Supervisor, watching_sources

    if url == "":
        raise WrongUsage("--url is empty. Give a URL, or leave it out to use the broker's own.")
    logs.apply()
    recipe = _Recipe(app, url, queues, concurrency, lease, grace, logs, schema_name)
    plan = ProcessPlan(
        recipe.build, until_empty, Limits(max_jobs, max_memory), health_port is not None
    )
    supervisor = Supervisor(plan, processes, lease=lease, grace=grace, reloads=reload)
    with ExitStack() as stack:
        if reload:
            # Python takes cached bytecode for current if the file's size and second are the same.
            os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
            folders = [os.curdir, os.path.dirname(app) or os.curdir]
            stack.enter_context(watching_sources(folders, supervisor.reload))
        if health_port is not None:
            from rowq.worker.process.probes import serving_probes

            stack.enter_context(serving_probes(health_host, health_port, supervisor))
        supervisor.run()


@dataclass
class _Recipe:
    """Travels to each process through a pipe, so no password shows in a list of processes."""

    app: str
    url: str | None
    queues: list[str] | None
    concurrency: int
    lease: float
    grace: float
    logs: LogOptions
    schema_name: str | None

    def build(self) -> "Worker":
        from rowq.client.broker import handle_of

        if self.url is not None:
            os.environ["ROWQ_URL"] = self.url  # For what the application does while it loads.
        broker = import_broker(self.app)
        self.logs.apply()
        if self.url is not None:
            broker.bind(self.url)
        elif handle_of(broker).bound is None and not os.environ.get("ROWQ_URL"):
            logger.warning("Using ./rowq.db. Pass --url or set ROWQ_URL for another database.")
            broker.bind(DEFAULT_URL)
        own = (bound := handle_of(broker).bound) and bound.schema_name
        if own and self.schema_name not in (None, own):
            raise WrongUsage(f"The application names the schema {own!r}. Leave out --schema-name.")
        return rowq.Worker(broker, self.queues, self.concurrency, self.lease, grace=self.grace)


def import_broker(target: str) -> "rowq.Broker":
    """The module may be a file's path. The name is `broker` unless given, and may be a factory."""
    where, _, name = target.rpartition(":") if ":" in target else (target, "", "broker")
    folder, module_name = os.path.split(where[:-3]) if where.endswith(".py") else ("", where)
    sys.path.insert(0, os.path.abspath(folder))
    with _explained(f"Cannot import {where!r}"):
        module = importlib.import_module(module_name)
    try:
        found = operator.attrgetter(name)(module)
    except AttributeError:
        brokers = [key for key, value in vars(module).items() if type(value) is rowq.Broker]
        advice = f"Try {where}:{brokers[0]}." if brokers else "Define it with rowq.connect()."
        raise InvalidInput(f"{where!r} has no {name!r}. {advice}") from None
    if callable(found):
        with _explained(f"Cannot call {target!r}"):
            found = found()
    if not isinstance(found, rowq.Broker):
        raise InvalidInput(f"{target!r} is a {type(found).__name__}, not what rowq.connect gives.")
    return found


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        libraries = ("<", os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__))
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        if isinstance(error, ModuleNotFoundError) and not own:
            place = ". Run rowq in its folder, or set PYTHONPATH"
        raise InvalidInput(f"{failure}: {type(error).__name__}: {error}{place}.") from None


@grouped
def serve(
    logs: LogOptions,
    url: Url = None,
    host: Annotated[
        str, option("--host", metavar="ADDRESS", help="Any but loopback needs ROWQ_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, count_option("--port", "0 takes a free one.", low=0, high=65_535)] = 8000,
    account_id: Annotated[
        str, option("--account-id", metavar="DIGITS", help="The account in SQS's queue URLs.")
    ] = "000000000000",
    root_path: Annotated[
        str, option("--root-path", metavar="/PREFIX", help="What a proxy strips from each path.")
    ] = "",
    pool_size: Annotated[int, count_option("--pool-size", "Database connections.", high=1000)] = 10,
    access_log: Annotated[bool, flag("--access-log", "Log every request.")] = False,
    identify: Annotated[
        str | None,
        option("--identify", metavar="MODULE:FUNCTION", help="Tells who is logged in to your app."),
    ] = None,
    login_url: Annotated[
        str | None, option("--login-url", metavar="URL", help="That application's login page.")
    ] = None,
) -> None:
    """Serve the REST API, the SQS protocol, the dashboard and metrics.

    ROWQ_TOKEN may do everything. ROWQ_SEND_TOKEN, ROWQ_WORK_TOKEN and ROWQ_READ_TOKEN may do only
    that, and ROWQ_LIMITED_TOKENS only on some queues. With no token, only this machine is answered.
    ROWQ_OIDC_ISSUER and its like let people sign in with OpenID Connect.
    """
    from pkgutil import resolve_name

    from rowq.server import app

    try:
        sys.path += [os.getcwd()] * bool(identify)
        function = resolve_name(identify) if identify else None
    except (ImportError, AttributeError, ValueError) as error:
        raise WrongUsage(f"--identify {identify} cannot be imported: {error}") from None
    if identify and not callable(function):
        raise WrongUsage(f"--identify {identify} is no function. Write MODULE:FUNCTION.")

    logs.apply()
    with rowq.connect(database_url(url, creates=True), pool_size=pool_size) as broker:
        app.serve(
            broker,
            host,
            port,
            account_id,
            access_log=access_log,
            root_path=root_path,
            identify=function,
            login_url=login_url,
        )
