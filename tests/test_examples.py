"""The examples, and the Python in the manual, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from rowq.server import create_app
from tests.server.serving import serving
from tests.support.databases import plain_engine

ROOT = Path(__file__).parent.parent
PRINTED = {
    "outbox": ["Confirmed order 1"],
    "attached_table": ["1 done None", "2 None None", "3 dead Fail: negative amount"],
    "review": ["approved by rule", "approved by reviewer", "approved by first line"],
    "import_file": ["Imported 4 of 5 orders, worth 1499.30", "Fail: order 1005 has no country"],
    "customer_reports": [
        "Refused: initech",
        "Report for acme, in Europe/Berlin",
        "Report for globex, in America/Denver",
    ],
    "order_approval": [
        "Order 1 is waiting for: approve",
        "Order 1: delivered at the door",
        "Order 2: refunded",
        "Booked: 2500",
    ],
}
PAGES = [
    "README.md",
    *(
        f"docs/{name}.md"
        for name in ("messages", "workers", "finding", "http", "people", "sign-in")
    ),
    *(f"docs/jobs/{name}.md" for name in ("tasks", "failures", "cron", "groups", "tenants")),
    "docs/jobs/workflows.md",
    "docs/frameworks/sqlalchemy.md",
    "docs/production/connections.md",
    "docs/production/deploying.md",
]


def run(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("name", PRINTED)
def test_an_example_prints_what_it_should(empty_url, tmp_path, name):
    url = plain_engine(empty_url).url.render_as_string(hide_password=False)
    assert run(tmp_path, ROOT / "examples" / f"{name}.py", url) == PRINTED[name]


def python_of(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    assert blocks
    return "\n".join(blocks)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_python_runs_from_top_to_bottom(tmp_path, page):
    script = tmp_path / "test_page.py"
    script.write_text(python_of(page))
    run(tmp_path, *(["-m", "pytest"] if "def test_" in script.read_text() else []), script)


@pytest.mark.databases("sqlite")
def test_the_sqs_pages_python_runs(broker, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    program = python_of("docs/sqs.md")
    assert "http://127.0.0.1:8000" in program
    with serving(create_app(broker, tokens={})) as address:
        printed = run(tmp_path, "-c", program.replace("http://127.0.0.1:8000", address))
    assert printed == ['{"total": 120}']


def test_the_manuals_forwarder_sends_once_although_the_first_copy_has_finished(tmp_path):
    checks = """
import rowq.testing
local.queue("outbox").send("hello", tenant="acme")
for _ in range(2):
    assert rowq.testing.drain(local, raise_errors=True) == 1
    for delivery in far.queue("mail").receive():
        print(delivery.payload, delivery.tenant)
        delivery.ack()
    local.queue("outbox").find("done").requeue()  # As if its ack had been lost.
"""
    assert run(tmp_path, "-c", python_of("docs/operations.md") + checks) == ["hello acme"]


def test_every_link_in_the_manual_leads_to_a_file():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_source_file_that_the_architecture_names_exists():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    paths = [ROOT / ("" if name.startswith("tests/") else "src/rowq") / name for name in named]
    assert [path for path in paths if not path.exists()] == []


def test_the_manuals_sql_runs(engine):
    [block] = re.findall(
        r"^```sql\n(.*?)^```", (ROOT / "docs/messages.md").read_text(), re.S | re.M
    )
    with engine.begin() as conn:
        *_, found = map(conn.exec_driver_sql, block.splitlines())
        assert [row.state for row in found] == ["ready"]


def test_every_test_that_the_guarantees_name_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    sources = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert named
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()
