"""The commands, with a server's URL."""

import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rowq.cli.app import app
from tests.remote.conftest import TOKEN
from tests.support.waiting import wait_until

APPLICATION = """
import pathlib, time, rowq
broker = rowq.connect()

@broker.queue("jobs").handler
def handle(delivery):
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return delivery.payload * 2
"""


@pytest.mark.databases("sqlite")
def test_the_commands_send_find_and_edit(serve, tmp_path):
    environment = {"ROWQ_URL": serve(), "ROWQ_CLIENT_TOKEN": TOKEN}

    def rowq(line, code=0):
        result = CliRunner().invoke(app, line.split(), env=environment)
        assert result.exit_code == code, result.output
        return result.output

    (tmp_path / "orders.json").write_text('[{"n": 1}, {"n": 2}, {"n": 3}]')
    assert "Sent 3 messages" in rowq(f"send jobs --file {tmp_path / 'orders.json'}")
    assert rowq("count jobs --where n>1").strip() == "2"
    assert "Patched 1" in rowq("patch jobs --id 1 --id 9 --set name=z --yes")
    assert json.loads(rowq("show 1 --json"))["payload"]["name"] == "z"
    assert "Cancelled 1" in rowq("cancel jobs --where n=3 --yes")
    assert "Requeued 1" in rowq("requeue jobs --state cancelled")
    rowq("take jobs --as Ada")
    rowq("finish jobs 1 --as Ada")
    rowq("subscribe news jobs --where n>1")
    assert "jobs" in rowq('publish news {"n":2}') and "news" in rowq("topics")
    assert "5/" in rowq("configure jobs --rate 5/s")
    assert json.loads(rowq("stats --json"))["ready"] == len(rowq("list jobs --json").splitlines())
    for line in ("migrate", "doctor", "index jobs n", "serve --port 0"):
        assert "needs the database itself" in rowq(line, 1), line


@pytest.mark.slow
@pytest.mark.databases("postgresql")
def test_rowq_worker_is_listed_and_stops_gracefully_with_a_token_for_one_queue(
    serve, direct, tmp_path
):
    url = serve(tokens={TOKEN: {"scopes": "work", "queues": "jobs"}})
    (tmp_path / "far.py").write_text(APPLICATION)
    ticket = direct.queue("jobs").send(21)
    command = [sys.executable, "-m", "rowq", "worker", "far:broker", "--url", url]
    environment = os.environ | {"ROWQ_CLIENT_TOKEN": TOKEN}
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=log)
    try:
        wait_until(lambda: ticket.get().state == "running", 90)
        assert [one.queues for one in direct.workers()] == [["jobs"]]
        process.send_signal(signal.SIGTERM)
        (tmp_path / "go").touch()
        assert process.wait(60) == 0
    finally:
        process.kill()
    assert (ticket.wait(0), direct.workers()) == (42, [])
    assert TOKEN not in (tmp_path / "log").read_text()
