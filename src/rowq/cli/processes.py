"""The commands that keep running, `rowq worker` and `rowq serve`, and their logging."""

import importlib
import logging
import operator
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pkgutil import resolve_name
from typing import Any

import click

import rowq
from rowq.cli import options
from rowq.cli.options import Given, OptionGroup, bounded, command, duration, flag, option
from rowq.cli.output import WrongUsage, json_text, printable_lines, without_passwords
from rowq.model.error_text import RECORD_FIELDS
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief

logger = logging.getLogger("rowq.worker")

_LEVELS = click.Choice(("debug", "info", "warning", "error"), case_sensitive=False)
_LOGS = OptionGroup(
    "logs",
    "Logging",
    click.Option(["--log-level"], type=_LEVELS, help="The least that is logged; else info."),
    flag("--log-json", "Log one JSON object a line."),
)


@dataclass
class LogOptions:
    log_level: str | None = None
    log_json: bool = False

    def apply(self) -> None:
        """Log to standard error. The handlers and levels that the application has set stay, but
        for what an option that was given asks for."""
        root, own = logging.getLogger(), logging.getLogger("rowq")
        level = (self.log_level or "info").upper()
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


def _parse_size(text: str) -> int:
    """A bare number is refused, since other tools take it for bytes, kilobytes or megabytes."""
    found = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmgt])i?b?\s*", text, re.I | re.A)
    size = found and round(float(found[1]) * 1024 ** ("kmgt".index(found[2].lower()) + 1))
    if not size:
        raise InvalidInput(f"{brief(text)} is not a size. Give one with a unit, as in 512M or 2G.")
    return int(size)


@command(
    options.argument("app", "As in app:broker.", metavar="MODULE:BROKER"),
    options.repeated("--queue", "QUEUE", "Only this one. Repeatable.", name="queues"),
    bounded("--concurrency", "Jobs at once in each process.", default=8),
    bounded("--processes", "Worker processes.", high=1024, default=1),
    duration("--lease", "How soon a dead worker's messages return.", default="30s"),
    duration("--grace", "How long jobs get to finish after SIGTERM.", default="25s"),
    flag("--until-empty", "End when there is no more to do."),
    flag("--reload", "Start again when a Python file changes."),
    option("--health-port", "PORT", "For /live, /ready, /metrics.", type=click.IntRange(0, 65_535)),
    option("--health-host", "HOST", "Its address.", default="127.0.0.1"),
    bounded("--max-jobs", "Replace a process after this many jobs."),
    option("--max-memory", "SIZE", "Replace a larger process, as in 512M.", type=_parse_size),
    option("--url", "URL", "Use this database, not the broker's own."),
    _LOGS,
)
def worker(
    processes: int,
    until_empty: bool,
    reload: bool,
    health_port: int | None,
    health_host: str,
    max_jobs: int | None,
    max_memory: int | None,
    logs: Given,
    **for_each_process: Any,
) -> None:
    """Run handlers and schedules, in supervised processes."""
    from rowq.worker.process.child import ProcessPlan
    from rowq.worker.process.supervisor import Supervisor

    url, schema_name = options.shared_option("url"), options.shared_option("schema_name")
    if url == "":
        raise WrongUsage("--url is empty. Give a URL, or leave it out to use the broker's own.")
    recipe = _Recipe(url, schema_name, LogOptions(**logs), **for_each_process)
    recipe.logs.apply()
    plan = ProcessPlan(recipe.build, until_empty, max_jobs, max_memory, health_port is not None)
    watched = [os.curdir, os.path.dirname(recipe.app) or os.curdir] if reload else []
    supervisor = Supervisor(plan, processes, recipe.lease, recipe.grace, watched)
    with ExitStack() as stack:
        if health_port is not None:
            from rowq.worker.process.probes import serving_probes

            stack.enter_context(serving_probes(health_host, health_port, supervisor))
        supervisor.run()


@dataclass
class _Recipe:
    """Travels to each process through a pipe, so no password shows in a list of processes."""

    url: str | None
    schema_name: str | None
    logs: LogOptions
    app: str
    queues: list[str] | None
    concurrency: int
    lease: float
    grace: float

    def build(self) -> "rowq.Worker":
        from rowq.client.broker import handle_of

        if self.url is not None:
            os.environ["ROWQ_URL"] = self.url  # For what the application does while it loads.
        broker = import_broker(self.app)
        self.logs.apply()
        if self.url is not None:
            broker.bind(self.url)
        elif handle_of(broker).bound is None and not os.environ.get("ROWQ_URL"):
            logger.warning(options.USING_DEFAULT_URL)
            broker.bind(options.DEFAULT_URL)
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


@command(
    option("--host", "ADDRESS", "Any but loopback needs ROWQ_TOKEN.", default="127.0.0.1"),
    bounded("--port", "0 takes a free one.", 0, 65_535, default=8000),
    option("--account-id", "DIGITS", "The account in SQS's queue URLs.", default="000000000000"),
    option("--root-path", "/PREFIX", "What a proxy strips from each path.", default=""),
    bounded("--pool-size", "Database connections.", high=1000, default=10),
    flag("--access-log", "Log every request."),
    option("--identify", "MODULE:FUNCTION", "Tells who is logged in to your app."),
    option("--login-url", "URL", "That application's login page."),
    _LOGS,
)
def serve(pool_size: int, identify: str | None, logs: Given, **serving: Any) -> None:
    """Serve the REST API, the SQS protocol, the dashboard and metrics.

    ROWQ_TOKEN may do everything. ROWQ_SEND_TOKEN, ROWQ_WORK_TOKEN and ROWQ_READ_TOKEN may do only
    that, and ROWQ_LIMITED_TOKENS only on some queues. With no token, only this machine is answered.
    ROWQ_OIDC_ISSUER and its like let people sign in with OpenID Connect.
    """
    from rowq.server import app

    try:
        sys.path += [os.getcwd()] * bool(identify)
        function = resolve_name(identify) if identify else None
    except (ImportError, AttributeError, ValueError) as error:
        raise WrongUsage(f"--identify {identify} cannot be imported: {error}") from None
    if identify and not callable(function):
        raise WrongUsage(f"--identify {identify} is no function. Write MODULE:FUNCTION.")
    LogOptions(**logs).apply()
    with rowq.connect(options.database_url(creates=True), pool_size=pool_size) as broker:
        app.serve(broker, identify=function, **serving)
