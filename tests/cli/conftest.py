import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rowq.cli.app import app


class Cli:
    """Runs commands in this process, against one database."""

    def __init__(self, url):
        self.url = url

    def __call__(self, *arguments, input=None, status=0):
        arguments = list(map(str, arguments))
        environment = {"ROWQ_URL": self.url}
        result = CliRunner().invoke(app, arguments, input, environment, catch_exceptions=False)
        assert status in (None, result.exit_code), result.output
        return result

    def json(self, *arguments, **options):
        lines = self(*arguments, "--json", **options).stdout.splitlines()
        return list(map(json.loads, lines))

    def one(self, *arguments, **options):
        [value] = self.json(*arguments, **options)
        return value


@pytest.fixture
def cli(url):
    return Cli(url)


@pytest.fixture
def bare_cli(empty_url):
    """On a database that is not migrated."""
    return Cli(empty_url)


@pytest.fixture
def spawn(tmp_path: Path):
    """Starts `python -m rowq` in the test's folder. Its `log()` is what it has printed so far."""
    started = []

    def start(*arguments, env=None, **streams):
        environment = {name: value for name, value in os.environ.items() if name != "ROWQ_URL"}
        log = tmp_path / f"output-{len(started)}"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "rowq", *map(str, arguments)],
                cwd=tmp_path,
                env=environment | (env or {}),
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **streams},
            )
        process.log = log.read_text
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
