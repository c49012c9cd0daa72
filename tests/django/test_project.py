"""rowq.django in a real project. Most of its behaviour is in project/shop/cases_*.py."""

import json
import re
import subprocess
import sys

import pytest
import sqlalchemy as sa

from rowq.store.schema.upgrades import VERSION
from tests.django.managing import database_entry, manage
from tests.released import dump
from tests.support.databases import plain_engine
from tests.support.servers import PgBouncer
from tests.support.staging import rows

pytestmark = pytest.mark.slow

IN_MEMORY = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}


@pytest.fixture
def test_database(database, servers, tmp_path):
    """Django drops and makes it again. It is known here so that it goes even after a failure."""
    if database == "sqlite":
        yield {"NAME": str(tmp_path / "test.db")}
        return
    url = servers[database].create_database()
    yield {"NAME": sa.make_url(url).database}
    servers[database].drop_database(url)


def tables_of(url):
    engine = plain_engine(url, poolclass=sa.NullPool)
    return sa.inspect(engine).get_table_names()


def test_the_projects_cases_pass_under_djangos_runner_and_leave_the_real_database_alone(
    empty_url, test_database
):
    default = {**database_entry(empty_url), "TEST": test_database}
    settings = {"DATABASES": {"default": default, "other": IN_MEMORY}}
    if empty_url.startswith("postgresql"):  # The example project covers the default schema.
        settings["ROWQ"] = {"SCHEMA_NAME": "jobs", "POLL_INTERVAL": 0.05}
    printed = manage(settings, "test", "--noinput", "--pattern", "cases_*.py")
    assert int(re.search(r"Ran (\d+) tests", printed)[1]) > 30
    assert tables_of(empty_url) == []


@pytest.mark.databases("sqlite")
def test_migrate_check_fails_until_rowqs_tables_are_upgraded(empty_url):
    dump.load_release(empty_url, "5bcb1b5", "sqlite")
    settings = {"DATABASES": {"default": database_entry(empty_url)}}
    assert f"version_{VERSION}" in manage(settings, "migrate", "--check", "--plan", status=1)
    manage(settings, "migrate", "--run-syncdb")
    manage(settings, "migrate", "--check")


@pytest.mark.databases("sqlite")
def test_a_process_may_begin_by_waiting_for_a_stored_id(url, queue):
    ticket = queue.send(1)
    queue.receive()[0].ack("its result")
    code = f"from rowq.django import broker; print(broker.ticket({ticket.id}).wait(5))"
    settings = {"DATABASES": {"default": database_entry(url)}}
    assert "its result" in manage(settings, "shell", "-c", code)


@pytest.mark.databases("postgresql")
def test_migrate_send_and_work_follow_the_chosen_databases_options(empty_url):
    engine = plain_engine(empty_url, poolclass=sa.NullPool)
    with engine.begin() as conn:
        conn.exec_driver_sql("CREATE SCHEMA aside")
    entry = database_entry(empty_url, options="-c search_path=aside")
    settings = {"DATABASES": {"default": IN_MEMORY, "jobs": entry}, "ROWQ": {"DATABASE": "jobs"}}
    manage(settings, "migrate", "--database", "jobs", "--run-syncdb")
    payload = {"django_tasks": "default", "args": [1, 2], "kwargs": {}}
    manage(settings, "rowq", "send", "default", json.dumps(payload), "--kind", "shop.elsewhere.add")
    manage(settings, "rowq", "worker", "--until-empty", "--settings=settings")
    with engine.begin() as conn:
        result = conn.exec_driver_sql("SELECT result FROM aside.rowq_history").scalar_one()
    assert json.loads(result)["return_value"] == 3
    assert tables_of(empty_url) == []


@pytest.mark.databases("postgresql")
def test_two_customers_of_django_tenants_share_a_worker_and_no_rows(empty_url):
    entry = {**database_entry(empty_url), "CONN_MAX_AGE": 0}
    entry["ENGINE"] = "django_tenants.postgresql_backend"
    settings = {
        "DATABASES": {"default": entry},
        "DATABASE_ROUTERS": ["django_tenants.routers.TenantSyncRouter"],
        "SHARED_APPS": (
            shared := ["django_tenants", "django.contrib.contenttypes", "rowq.django", "saas"]
        ),
        "TENANT_APPS": ["saas"],
        "INSTALLED_APPS": shared,
        "TENANT_MODEL": "saas.Customer",
        "MIGRATION_MODULES": {"contenttypes": None},
        "TASKS": {},
        "ROOT_URLCONF": None,
    }
    printed = manage(settings, "shell", "-v0", "-c", "from saas.tasks import main; main()")
    assert json.loads(printed.splitlines()[-1]) == ["acme", "public", "zenith", "public"] * 6


@pytest.mark.databases("postgresql")
def test_assume_role_works_behind_pgbouncer(empty_url, servers):
    program = """
from django.core.management import call_command
from shop import tasks
import rowq

call_command("migrate", run_syncdb=True, verbosity=0)
tickets = [tasks.leave_traces.send() for _ in range(2)]
rowq.Worker(tasks.broker, concurrency=1).run(until_empty=True)
assert [ticket.wait(0)[1] for ticket in tickets] == [None, None]
call_command("rowq", "stats")
"""
    with PgBouncer(servers["postgresql"], pool_mode="session") as pooler:
        entry = database_entry(pooler.url_for(empty_url), assume_role="pg_database_owner")
        manage({"DATABASES": {"default": {**entry, "CONN_MAX_AGE": 0}}}, "shell", "-c", program)
    owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'"
    assert rows(plain_engine(empty_url, poolclass=sa.NullPool), owners) == [("pg_database_owner",)]


def test_system_checks_name_each_mistake():
    program = """
from django.conf import settings
from django.core.checks import run_checks
from django.db import connection
from django.test import modify_settings

def report():
    print(*(f"{one.id} {one.msg}" for one in run_checks() if "rowq" in one.id), sep=" | ")

for settings.ROWQ in ([], {"DB": 1}, {"DATABASE": "other"}, {"POLL_INTERVAL": -1}, {}):
    report()
print(connection.settings_dict["OPTIONS"])
connection.vendor = "mysql"
connection.settings_dict["OPTIONS"] = {"charset": "utf8mb3", "isolation_level": 4}
report()
connection.vendor = "postgresql"
report()
connection.vendor = "oracle"
with modify_settings(INSTALLED_APPS={"remove": "rowq.django"}):
    report()
"""
    backend = {"BACKEND": "rowq.django.Backend", "QUEUES": []}
    settings = {"DATABASES": {"default": IN_MEMORY}, "TASKS": {"default": backend}}
    lines = manage(settings, "shell", "-v0", "-c", program).splitlines()
    expected = [
        "must be a dict",
        "no 'DB'",
        "has only default",
        "poll_interval",
        "W004",
        "IMMEDIATE",
    ]
    expected += ["E003", "W002", "rowq runs on SQLite"]
    assert "E002" in lines[-1]
    for line, words in zip(lines, expected, strict=True):
        assert words in line


def test_a_flush_command_that_hides_rowqs_is_reported(tmp_path):
    (commands := tmp_path / "other/management/commands").mkdir(parents=True)
    (commands / "flush.py").write_text("from django.core.management.commands.flush import Command")
    apps = ["other", "rowq.django"]
    settings = {"DATABASES": {"default": IN_MEMORY}, "INSTALLED_APPS": apps, "TASKS": {}}
    settings["ROOT_URLCONF"] = None
    assert "rowq.W005" in manage(settings, "check", "--pythonpath", str(tmp_path))


def test_without_django_rowq_works_and_its_app_names_the_extra():
    program = """
import sys
sys.modules["django"] = sys.modules["asgiref"] = None
import rowq, rowq.cli.app, rowq.testing
[getattr(rowq, name) for name in rowq.__all__]
try:
    import rowq.django
except rowq.MissingExtra as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "rowq[django]" in done.stdout, done.stderr
