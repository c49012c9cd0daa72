"""The manual's shell examples run from top to bottom, a page at a time.

To be quick, `rowq` runs in this process. A Spark job's arguments and input are checked, but it
stops where its session would start: tests/spark runs the jobs themselves. An example that needs the
reader's own server or project stands in a `text` block, and its feature's tests cover it.
"""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from click.testing import CliRunner

import rowq
from rowq.cli.app import app
from rowq.cli.processes import LogOptions
from rowq.server import create_app
from tests.server.serving import serving
from tests.test_examples import python_of

ROOT = Path(__file__).parents[2]
NOT_OURS = ("pip ", "make ", "spark-submit ")
# What a reader copies from one command's output into the next.
PLACEHOLDERS = {"RECEIPT": r'"receipt":"([^"]+)"', "ID": r"(?m)^id +(\d+)$"}


def commands_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.S | re.M)
    text = re.sub(
        r"='\{\n.*?\n\}'", lambda json: json[0].replace("\n", ""), "".join(blocks), flags=re.S
    )
    lines = text.replace("\\\n", "").splitlines()
    return [line for line in lines if line and not line.startswith(("#", *NOT_OURS))]


class Terminal:
    def __init__(self, monkeypatch, servers):
        self._monkeypatch, self._servers = monkeypatch, servers
        self._address = None
        self._copied = {}
        self.printed = ""
        monkeypatch.setattr("rowq.server.app.serve", self._serve)
        monkeypatch.setattr("rowq.cli.pipeline.running", self._stop_before_spark)

    def type(self, line):
        for name, value in self._copied.items():
            line = re.sub(rf"\b{name}\b", value, line)
        if exported := re.match(r"export (\w+)=", line):
            self._monkeypatch.setenv(exported[1], _sh(f"{line}\nprintenv {exported[1]}").strip())
            return
        programs = {"curl": self._curl, "python": self._python}
        output = programs.get(line.split()[0], self._rowq)(line)
        self.printed += output
        for name, pattern in PLACEHOLDERS.items():
            if found := re.search(pattern, output):
                self._copied[name] = found[1]

    def _curl(self, line):
        assert " localhost:8000/" in line
        line = line.replace("localhost:8000", self._address)
        return _sh(line.replace("curl", "curl --noproxy '*' --silent --fail-with-body", 1))

    def _python(self, line):
        return _sh(line.replace("python", shlex.quote(sys.executable), 1))

    def _rowq(self, line):
        feeder, _, command = line.rpartition(" | ")
        program, *arguments = [word for word in shlex.split(command, comments=True) if word != "&"]
        assert program == "rowq"
        url = (
            arguments[arguments.index("--url") + 1]
            if "--url" in arguments
            else os.getenv("ROWQ_URL")
        )
        assert (url or "sqlite:").startswith("sqlite:") or arguments[0] == "pipeline", (
            "Not our server."
        )
        result = CliRunner().invoke(app, arguments, feeder and _sh(feeder), catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
        return result.output

    def _serve(self, broker, *_, **__):
        """In a thread, and on a free port."""
        own = self._servers.enter_context(rowq.connect(broker.url))
        self._address = self._servers.enter_context(serving(create_app(own)))

    def _stop_before_spark(self, _cluster, _url):
        raise SystemExit(0)


def _sh(script):
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(python_of("docs/tutorial.md"))
    for name in [name for name in os.environ if name.startswith("ROWQ_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(LogOptions, "apply", lambda _: None)
    with closing(sqlite3.connect("shop.db")) as conn, conn:
        conn.execute("CREATE TABLE invoices (id INTEGER PRIMARY KEY, total INTEGER)")
        conn.execute("INSERT INTO invoices VALUES (1, 500), (2, 0)")
    with ExitStack() as servers:
        yield Terminal(monkeypatch, servers)


# What the text around the examples leads a reader to expect.
EXPECTED = {
    "cli.md": ["The order has no country", "Requeued 1 message.", "Enqueued 1 row"],
    "tutorial.md": ["server is busy", "Welcomed ada@example.com", "Welcomed grace@example.com"],
    "files.md": ["Sent 5 messages"],
    "http.md": ['{"id":1,"created":true}', '"payload":{"order": 7}', '{"queues":["orders"]}'],
}
# The figures' commands belong to the benchmark and the fault runs, which have their own tests.
PAGES = [
    page
    for page in sorted(ROOT.glob("docs/**/*.md"))
    if commands_of(page) and page.name not in ("guarantees.md", "performance.md")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_succeed(terminal, page):
    if page.name.startswith("spark"):  # The job that would have made it stops before Spark.
        Path("rowq.db").touch()
    for line in commands_of(page):
        terminal.type(line)
    assert [text for text in EXPECTED.get(page.name, ()) if text not in terminal.printed] == []
