"""Starts Spark quietly, and says in one line what went wrong in it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from rowq.model import errors, streaming
from rowq.model.errors import InvalidInput, RowqError
from rowq.spark.datasource import register
from rowq.spark.target import SQLITE_IS_LOCAL, Target

PYTHON_LAUNCHER = os.path.join(os.path.dirname(__file__), "python.sh")
_OLDEST_JAVA = 17
_DEFAULTS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "4",
}
_LOOPBACK = re.compile(r"local|sc://(localhost|127\.0\.0\.1)([:/]|$)")
_OUR_ERROR = re.compile(r"^[\s|]*rowq\.model\.\w+\.(\w+): (.*)$", re.MULTILINE)
_STREAM_PREFIX = re.compile(r"\[STREAM_FAILED\].*? terminated with exception: ")
_PYTHON_ERROR = re.compile(r"^[\w.]+(?:Error|Exception): .*$", re.MULTILINE)


def session(
    master: str | None = None,
    *,
    remote: str | None = None,
    conf: Mapping[str, str] | None = None,
    verbose: bool = False,
) -> SparkSession:
    """A session with the data source registered: local, unless spark-submit or an argument says
    otherwise. Spark's own log is shown only if `verbose`."""
    settings = dict(conf or {})
    master = master or settings.pop("spark.master", None)
    if master and remote:
        raise InvalidInput("Give a master or a remote, not both.")
    remote = remote or (None if master else os.environ.get("SPARK_REMOTE"))
    if not verbose:
        warnings.filterwarnings("ignore", category=FutureWarning, module="pyspark")
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).addFilter(lambda _: False)
    with explained():
        if remote:
            spark = _connect(remote, _DEFAULTS | settings)
        elif "PYSPARK_GATEWAY_PORT" in os.environ and not master:  # Under spark-submit.
            spark = SparkSession.builder.config(map={**_DEFAULTS, **settings}).getOrCreate()
        else:
            spark = _launch(master or "local[*]", _DEFAULTS | settings, verbose)
        register(spark)
    return spark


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
        raise RowqError(f"Spark said: {_summary(text)}") from error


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


def _launch(master: str, settings: dict[str, str], verbose: bool) -> SparkSession:
    _check_java()
    if _is_local(master):
        settings = _LOCAL_DEFAULTS | settings
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        # Spark would run the python3 on PATH, which may not have rowq.
        can_launch = os.name == "posix" and os.access(PYTHON_LAUNCHER, os.X_OK)
        os.environ.setdefault("PYSPARK_PYTHON", PYTHON_LAUNCHER if can_launch else sys.executable)
    os.environ["PYSPARK_DRIVER_PYTHON"] = sys.executable
    if not verbose:
        settings = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"} | settings
    builder = SparkSession.builder.master(master).appName("rowq").config(map={**settings})
    if verbose:
        return builder.getOrCreate()
    with _muted_children():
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
            said = " ".join([line for line in lines if not line.startswith("\t")][-3:])
            raise RowqError(f"Spark did not start: {said or error}") from error
        finally:
            os.dup2(original, 2)
            os.close(original)
