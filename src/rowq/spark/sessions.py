"""Starts Spark quietly, checks that its cluster can run rowq, and explains its errors in a line."""

import logging
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession, functions as F, is_remote
from pyspark.sql.types import BinaryType

from rowq.model import errors, streaming
from rowq.model.errors import InvalidInput, RowqError
from rowq.spark.datasource import register
from rowq.spark.options import SQLITE_IS_LOCAL, Target
from rowq.text.times import parse_duration

logger = logging.getLogger("rowq.spark")

# Calls a function with each item, on executors, and returns the results in order.
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

PYTHON_LAUNCHER = os.path.join(os.path.dirname(__file__), "python.sh")
_WAIT_SETTING = "spark.rowq.executorWait"
_QUIET_SECONDS = 15.0
_ADVICE = (
    "Check that the cluster has live workers, that they can reach this machine, and that one has "
    "as much free as spark.executor.memory and spark.executor.cores ask for."
)
_OLDEST_JAVA = 17
_DEFAULTS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
_LOCAL_SQL_DEFAULTS = {"spark.sql.shuffle.partitions": "4"}
_LOOPBACK = re.compile(r"local|sc://(localhost|127\.0\.0\.1)([:/]|$)")
_OUR_ERROR = re.compile(r"^[\s|]*rowq\.model\.[\w.]+\.(\w+): (.*)$", re.MULTILINE)
_STREAM_PREFIX = re.compile(r"\[STREAM_FAILED\].*? terminated with exception: ")
_NO_MODULE = re.compile(r"No module named '(rowq|pyarrow|psycopg|pymysql)\b")
# Stack frames, and the lines that follow the cause whenever a JVM fails to start.
_NO_CAUSE = re.compile(r"^\t|Could not create the Java|A fatal exception has|bad array subscript")
_PYTHON_ERROR = re.compile(r"^[\w.]+(?:Error|Exception): .*$", re.MULTILINE)


def session(
    master: str | None = None,
    *,
    remote: str | None = None,
    conf: Mapping[str, str] | None = None,
    verbose: bool = False,
) -> SparkSession:
    """A session with the data source registered: local, unless spark-submit or an argument says
    otherwise. Spark's own log is shown only if `verbose`.

    A session that is already running keeps all of its settings, but for those in `conf`.
    """
    settings = dict(conf or {})
    master = master or settings.pop("spark.master", None)
    if master and remote:
        raise InvalidInput("Give a master or a remote, not both.")
    remote = remote or (None if master else os.environ.get("SPARK_REMOTE"))
    if not verbose:
        warnings.filterwarnings("ignore", category=FutureWarning, module="pyspark")
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).addFilter(lambda _: False)
    seconds = parse_duration(str(settings.pop(_WAIT_SETTING, "2m")), _WAIT_SETTING)
    with explained():
        running = _running_session()
        is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ and not master  # By spark-submit.
        if not (remote or is_submitted or is_remote()):
            _check_java()
        if running is not None and not remote:
            spark = _adopt(running, master, settings)
        elif remote:
            spark = _connect(remote, settings)
            if spark is not running:
                _fill_in(spark, _DEFAULTS)
                _await_executor(spark, seconds)
        elif is_submitted:
            spark = SparkSession.builder.config(map={**settings}).getOrCreate()
            _fill_in(spark, _DEFAULTS)
        else:
            spark = _launch(master or "local[*]", settings, verbose, seconds)
        register(spark)
    return spark


def _running_session() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkException:
        return None


def _adopt(spark: SparkSession, master: str | None, settings: dict[str, str]) -> SparkSession:
    if master is not None and master != (actual := spark.conf.get("spark.master", None)):
        logger.warning(
            "A Spark session is running on %r already, so %r is not used.", actual, master
        )
    for name, value in settings.items():
        try:
            spark.conf.set(name, value)
        except AnalysisException:
            if spark.conf.get(name, None) != value:
                logger.warning("A Spark session is running already, so %r cannot be set.", name)
    return spark


def _fill_in(spark: SparkSession, defaults: Mapping[str, str]) -> None:
    """Set what nobody has chosen, in `conf`, with spark-submit or in spark-defaults.conf."""
    for name, value in defaults.items():
        if spark.conf.get(name, None) is None:
            spark.conf.set(name, value)


def check_reach(url: str, master: str | None, remote: str | None) -> None:
    """Refuse SQLite for a cluster before starting on it. Executors check again."""
    is_here = _LOOPBACK.match(remote) if remote else _is_local(master)
    if not is_here and Target(url).is_sqlite:
        raise InvalidInput(SQLITE_IS_LOCAL)


def _is_local(master: str | None) -> bool:
    return master is None or re.fullmatch(r"local(-cluster)?(\[.*\])?", master) is not None


@contextmanager
def explained() -> Iterator[None]:
    """Raise a rowq error that crossed the JVM as itself, and any other as a RowqError."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        text = str(error)
        if ours := _OUR_ERROR.findall(text):
            name, message = ours[-1]
            kind = getattr(errors, name, None) or getattr(streaming, name, RowqError)
            raise kind(message) from error
        if missing := _NO_MODULE.search(text):
            raise RowqError(
                f"The Python that Spark runs has no module named {missing[1]}. Install rowq with "
                "extras on the driver and on every executor, and set PYSPARK_PYTHON to that Python."
            ) from error
        if "Python worker failed to connect back" in text:
            raise RowqError(
                "A Python process that Spark started did not answer in time. Either the machine is "
                "too busy, and you can run this again, or PYSPARK_PYTHON does not name a Python "
                "that can start: --verbose shows what it said."
            ) from error
        raise RowqError(f"Spark said: {_summary(text)}") from error


def executors_of(spark: SparkSession) -> Spread:
    """Spark only schedules the tasks, one for each item. No row passes through its JVM."""

    def spread(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if not items:
            return []
        task = F.udf(lambda n: pickle.dumps(work(items[n])), BinaryType(), useArrow=False)
        with explained():
            numbers = spark.range(len(items), numPartitions=len(items))
            rows = numbers.select("id", task.asNondeterministic()("id")).collect()
        return [pickle.loads(result) for _, result in sorted(rows)]

    return spread


def _summary(text: str) -> str:
    if "Traceback (most recent call last)" in text and (found := _PYTHON_ERROR.findall(text)):
        return str(found[-1])[:1000]
    lines = [line for line in _STREAM_PREFIX.sub("", text).splitlines() if line.strip()] or [""]
    is_wrapped = lines[0].startswith("An error occurred while calling") and len(lines) > 1
    return lines[is_wrapped].removeprefix(": ").partition(" SQLSTATE: ")[0][:1000]


def _connect(remote: str, settings: dict[str, str]) -> SparkSession:
    try:
        return SparkSession.builder.remote(remote).config(map={**settings}).getOrCreate()
    except ImportError as error:
        raise errors.MissingExtra(
            "Spark Connect needs more packages: pip install 'pyspark[connect]'"
        ) from error


def _launch(master: str, settings: dict[str, str], verbose: bool, wait: float) -> SparkSession:
    if python := settings.get("spark.pyspark.python"):  # PySpark reads it only under spark-submit.
        os.environ["PYSPARK_PYTHON"] = python
    spark = _start_jvm(master, settings, verbose)
    _fill_in(spark, _DEFAULTS | (_LOCAL_SQL_DEFAULTS if _is_local(master) else {}))
    if not _is_local(master) or master.startswith("local-cluster"):
        _await_executor(spark, wait)
    if "PYSPARK_PYTHON" not in os.environ:
        _choose_python(spark)
    return spark


def _start_jvm(master: str, settings: dict[str, str], verbose: bool) -> SparkSession:
    if _is_local(master):
        settings = _LOCAL_DEFAULTS | settings
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        # Spark would run the python3 on PATH, which may not have rowq.
        can_launch = os.name == "posix" and os.access(PYTHON_LAUNCHER, os.X_OK)
        os.environ.setdefault("PYSPARK_PYTHON", PYTHON_LAUNCHER if can_launch else sys.executable)
    elif (here := os.path.dirname(sys.executable)) not in os.get_exec_path()[:1]:
        # The driver plans a query in the Python that executors use, and python3 must be this one.
        os.environ["PATH"] = os.pathsep.join([here, *os.get_exec_path()])
    os.environ["PYSPARK_DRIVER_PYTHON"] = sys.executable
    if not verbose:
        settings = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"} | settings
    builder = SparkSession.builder.master(master).appName("rowq").config(map={**settings})
    with nullcontext() if verbose else _muted_children():
        return builder.getOrCreate()


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    if java is None:
        found = f"JAVA_HOME ({home}) has none" if home else "there is none on PATH"
    else:
        said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "(?:1\.)?(\d+)', said)
        if version is None or int(version[1]) >= _OLDEST_JAVA:
            return
        found = f"{java} is Java {version[1]}"
    raise RowqError(
        f"Spark needs Java {_OLDEST_JAVA} or later, and {found}. "
        "Install one, such as openjdk-17-jre-headless, and set JAVA_HOME to it."
    )


@contextmanager
def _muted_children() -> Iterator[None]:
    """A JVM started within this keeps a scratch file as its standard error."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        original = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        except PySparkException as error:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            said = " ".join([line for line in lines if not _NO_CAUSE.search(line)][-3:])
            raise RowqError(f"Spark did not start: {said or error}") from error
        finally:
            os.dup2(original, 2)
            os.close(original)


def _await_executor(spark: SparkSession, seconds: float) -> None:
    """Run a trivial job. By itself Spark would wait for ever, and say so only in its own log."""
    job: Future[object] = Future()

    def run() -> None:
        try:
            job.set_result(spark.range(1, numPartitions=1).collect())
        except BaseException as error:
            job.set_exception(error)

    thread = threading.Thread(target=run, name="rowq-first-job", daemon=True)
    thread.start()
    thread.join(min(seconds, _QUIET_SECONDS))
    if not job.done() and seconds > _QUIET_SECONDS:
        logger.warning(
            "Waiting up to %g s for the cluster to grant an executor. %s", seconds, _ADVICE
        )
        thread.join(seconds - _QUIET_SECONDS)
    if not job.done():
        spark.stop()
        raise RowqError(
            f"The cluster granted no executor in {seconds:g} s. {_ADVICE} "
            f"If it is only busy, wait longer with --conf {_WAIT_SETTING}=1h."
        )
    job.result()


def _choose_python(spark: SparkSession) -> None:
    """Use this program's own Python if executors have it, with rowq, at the same path.

    Otherwise Spark's choice stands, which is the python3 on each executor's PATH.
    """
    context = spark.sparkContext
    fallback, context.pythonExec = context.pythonExec, sys.executable
    with suppress(Py4JError, PySparkException):
        context.parallelize([0], 1).foreach(_needs_rowq)
        return
    context.pythonExec = fallback


def _needs_rowq(_: int) -> None:
    """An executor has to import this module to call this."""
