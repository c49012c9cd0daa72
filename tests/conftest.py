"""Runs each test that touches a database on each kind. CONTRIBUTING.md gives the rules."""

import compileall
import gc
import os
import re
import shutil
import signal
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, settings

from tests.support.databases import DatabaseHost, plain_engine
from tests.support.process import MissingServer, folder_in_memory
from tests.support.proxy import Proxy
from tests.support.servers import SERVERS, find_or_start

DATABASES = ("sqlite", *SERVERS)
INNODB = ("mysql", "mariadb")
# By default a test takes as many databases as can matter to its subject. They differ in locks,
# plans, JSON, logins and the schema.
ON_ALL_FOUR = tuple(
    f"tests/{path}"
    for path in (
        *("connections/", "databases/", "released/", "schema/", "support/", "cli/test_doctor.py"),
        *("cli/test_index.py", "queue/test_attached.py", "queue/test_callers_connections.py"),
        *("queue/test_faults.py", "queue/test_filters.py", "queue/test_group_runs.py"),
        *("queue/test_groups_and_limits.py", "queue/test_keys.py", "queue/test_model.py"),
        *("queue/test_open_transactions.py", "queue/test_receive.py", "queue/test_text.py"),
        *("tenants/test_costs.py", "tenants/test_races.py", "workflows/test_races.py"),
        "worker/test_guarantees.py",
    )
)
# The other subjects that have SQL of their own. Slow tests and the front ends take one database.
ON_TWO = tuple(
    f"tests/{path}"
    for path in (
        *("queue/", "spark/", "tenants/", "worker/", "workflows/"),
        *("server/test_bounded_reads.py", "server/test_confirmations.py"),
    )
)
LEFT_OUT = "A server is missing. "

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--databases",
        help=f"run each test on all of these that suit it: `all`, or some of {','.join(DATABASES)}"
        " (default: all four, but many tests take only one or two of them)",
    )


def pytest_configure(config: pytest.Config) -> None:
    # Where PYTHONDONTWRITEBYTECODE is set, as in many containers, each of the hundreds of processes
    # that tests start would compile rowq afresh. This writes the bytecode all the same.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        compileall.compile_dir(config.rootpath / "src", quiet=2)
    # A shell starts a background job with SIGINT ignored. The tests' processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if in_memory := folder_in_memory():  # For `tmp_path`, where SQLite flushes each commit.
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", in_memory)


# First, because xdist reads the groups in its own implementation of this hook.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    named = config.getoption("--databases")
    config.hook.pytest_deselected(items=[item for item in items if not _runs(item, named)])
    items[:] = [item for item in items if _runs(item, named)]
    # Spark's tests take longest, so they start at once: those that share a JVM on one worker, and
    # those that start their own on another.
    items.sort(key=lambda item: item.get_closest_marker("spark") is None)
    for item in items:
        if item.get_closest_marker("spark"):
            group = "spark" if "spark" in item.fixturenames else "own_jvm"
            item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Iterator[None]:
    # Lets pytest keep the tests' rewritten code, in spite of PYTHONDONTWRITEBYTECODE.
    with mock.patch.object(sys, "dont_write_bytecode", False):
        return (yield)


def pytest_collection_finish() -> None:
    gc.freeze()  # Or each full collection would walk every test, and all of Spark and pandas.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup() -> Iterator[None]:
    try:
        return (yield)
    except MissingServer as missing:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{LEFT_OUT}{missing}")


pytest_runtest_call = pytest_runtest_setup


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.items():
        if advice := reason.partition(LEFT_OUT)[2]:
            terminalreporter.write_line(f"{count:,} tests were left out: {advice}", yellow=True)


def _known(names: list[str]) -> set[str]:
    if unknown := set(names) - set(DATABASES):
        raise pytest.UsageError(f"Unknown databases {sorted(unknown)}; choose from {DATABASES}.")
    return set(names)


def _runs(item: pytest.Item, named: str | None) -> bool:
    chosen = set(DATABASES) if named in (None, "all") else _known(named.split(","))
    marker = item.get_closest_marker("databases")
    allowed = chosen & _known(list(marker.args)) if marker else chosen
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "database" not in parameters:
        return bool(allowed)
    is_marked_for_two = marker is not None and len(marker.args) <= 2
    if named or is_marked_for_two or item.nodeid.startswith(ON_ALL_FOUR):
        return parameters["database"] in allowed
    # By its name, so that each subject meets every database, and a test always meets the same.
    number = zlib.crc32(re.sub("|".join(DATABASES), "", item.name).encode())
    among = sorted(allowed - {INNODB[number % 2]} if allowed > set(INNODB) else allowed)
    count = 2 if item.nodeid.startswith(ON_TWO) and not item.get_closest_marker("slow") else 1
    return parameters["database"] in (among * 2)[number // 2 % len(among) :][:count]


class LazyServers(dict[str, DatabaseHost]):
    def __missing__(self, name: str) -> DatabaseHost:
        self[name] = find_or_start(name)
        return self[name]


@pytest.fixture(scope="session")
def servers() -> Iterator[LazyServers]:
    """Servers by name. Other tests share them: one that stops a server starts its own."""
    started = LazyServers()
    yield started
    for server in started.values():
        server.close()


@pytest.fixture(params=DATABASES)
def database(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def empty_url(database: str, servers: LazyServers, tmp_path: Path) -> Iterator[str]:
    """A new, unmigrated database."""
    if database == "sqlite":
        yield f"sqlite:///{tmp_path / 'empty.db'}"
        return
    created = servers[database].create_database()
    yield created
    servers[database].drop_database(created)


@pytest.fixture(scope="session")
def migrated_urls() -> dict[str, str]:
    return {}


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("migrated") / "rowq.db"
    _migrated(f"sqlite:///{path}")
    return path


@pytest.fixture
def url(
    database: str,
    servers: LazyServers,
    migrated_urls: dict[str, str],
    migrated_file: Path,
    tmp_path: Path,
) -> str:
    """A migrated database with no rows. It is reused: to alter rowq's schema, take `empty_url`."""
    if database == "sqlite":
        return f"sqlite:///{shutil.copy(migrated_file, tmp_path)}"
    if database in migrated_urls:
        servers[database].empty_database(migrated_urls[database])
    else:
        migrated_urls[database] = _migrated(servers[database].create_database())
    return migrated_urls[database]


def _migrated(url: str) -> str:
    import rowq

    broker = rowq.connect(url)
    try:
        broker.migrate()
    finally:
        broker.close()
    return url


@pytest.fixture
def broker(url: str):
    import rowq

    connected = rowq.connect(url)
    yield connected
    connected.close()


@pytest.fixture
def queue(broker):
    return broker.queue("jobs")


@pytest.fixture
def proxy(url: str) -> Iterator[Proxy]:
    with Proxy(url) as opened:
        yield opened


@pytest.fixture
def engine(url: str) -> Iterator[sa.Engine]:
    """The application's own way into the same database."""
    created = plain_engine(url)
    yield created
    created.dispose()
