import json
import re
import subprocess
import sys

import pytest
import sqlalchemy as sa

import rowq
from rowq.cli.app import app

on_sqlite = pytest.mark.databases("sqlite")

HOSTILE = "\x1b]0;t\x07\x9b2J\r\n\u202e[bold]x[/red]"
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
COMMANDS = app.commands


@on_sqlite
def test_users_text_cannot_drive_the_terminal(cli, broker):
    queue = broker.queue(HOSTILE)
    options = dict.fromkeys(("kind", "key", "group"), HOSTILE)
    dead = queue.send({HOSTILE: HOSTILE}, headers={HOSTILE: HOSTILE}, **options)
    queue.receive()[0].fail(ValueError(HOSTILE))
    queue.send(HOSTILE)
    broker.topic(HOSTILE).subscribe(HOSTILE, {HOSTILE: HOSTILE})
    for command in (
        ["stats"],
        ["doctor"],
        ["topics"],
        ["show", dead.id],
        ["list", HOSTILE, "--state", "all"],
        ["count", HOSTILE, "--state", "dead", "--by", "error"],
        ["configure", HOSTILE, "--tag", f"a={HOSTILE}"],
    ):
        for output in (cli(*command).output, cli(*command, "--json").output):
            assert "[bold]x[/red]" in output
            assert not CONTROLS.search(output), command
    assert cli.one("show", dead.id)["payload"] == {HOSTILE: HOSTILE}
    for command, status in ((["show", 99, HOSTILE], 2), (["unsubscribe", HOSTILE, "x"], 1)):
        assert not CONTROLS.search(cli(*command, status=status).output)


@on_sqlite
def test_no_argument_of_any_command_can_drive_the_terminal(cli, broker, tmp_path, monkeypatch):
    """Each parameter in turn is hostile, as are the required ones beside it."""
    monkeypatch.chdir(tmp_path)
    leaves = {(name,): command for name, command in COMMANDS.items()}
    leaves |= {("pipeline", name): leaf for name, leaf in COMMANDS["pipeline"].commands.items()}
    outputs = []
    # Those that keep running stop at their first log record or session; their logs have own tests.
    for slow in (
        "rowq.cli.processes.LogOptions.apply",
        "rowq.cli.pipeline.running",
    ):
        monkeypatch.setattr(slow, lambda *_: _raise(rowq.RowqError(HOSTILE)))
    for path, command in leaves.items():
        needed = [word for one in command.params if one.required for word in _hostile(one)]
        extras = [_hostile(one) for one in command.params if not one.required and one.name != "url"]
        for extra in [[], [f"--{HOSTILE}"], ["--url", HOSTILE], *filter(None, extras)]:
            outputs.append(cli(*path, *needed, *extra, status=None).output)
            assert not CONTROLS.search(outputs[-1]), (path, extra)
            assert "Traceback" not in outputs[-1], (path, extra)
    assert sum("\\x1b]0;t" in output for output in outputs) > len(outputs) / 2


def _hostile(parameter):
    if parameter.param_type_name == "argument":
        return [HOSTILE]
    return [] if parameter.is_flag else [parameter.opts[0], HOSTILE]


def _raise(error):
    raise error


@on_sqlite
def test_traceback_of_a_fault_shows_no_control_character_or_password(cli, monkeypatch):
    fault = RuntimeError(f"{HOSTILE} mysql://me:hunter2@db")
    monkeypatch.setattr(rowq.Queue, "pause", lambda _, **__: _raise(fault))
    output = cli("pause", "jobs", "--in-advance", status=1).output
    assert "Traceback" in output
    assert "me:***@db" in output
    assert not CONTROLS.search(output)


@pytest.mark.databases("postgresql", "mysql", "mariadb")
def test_password_is_in_no_output(cli):
    parsed = sa.make_url(cli.url)
    wrong = parsed.set(password="hunter2").render_as_string(hide_password=False)
    outputs = [
        cli("migrate").output,
        cli("doctor").output,
        cli("stats", "--help").output,
        cli("stats", "jobs", wrong, status=2).output,
        cli(wrong, status=2).output,
        cli("stats", "--url", wrong, status=1).output,
    ]
    assert not re.search(f"hunter2|:{re.escape(parsed.password)}@", "".join(outputs))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_explains_itself_and_takes_a_url(name):
    command = COMMANDS[name]
    for leaf in getattr(command, "commands", {name: command}).values():
        flags = {flag for parameter in leaf.params for flag in parameter.opts}
        assert leaf.help
        assert "--url" in flags or leaf.name == "report"


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rowq", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "requeue" in result.stdout
    assert not loaded & {"sqlalchemy", "rich", "pyspark", "starlette", "psycopg"}


def test_with_no_url_it_uses_a_local_file_and_says_so(spawn, tmp_path):
    process = spawn("send", "jobs", '"😀"', env={"PYTHONIOENCODING": "ascii"})
    assert process.wait(60) == 0
    assert "Using ./rowq.db" in process.log()
    assert (tmp_path / "rowq.db").exists()
    for flags, expected in (
        ([], r"\U0001f600"),
        (["--json"], json.dumps("😀", ensure_ascii=False)),
    ):
        process = spawn("list", "jobs", *flags, env={"PYTHONIOENCODING": "ascii"})
        assert process.wait(60) == 0
        assert expected in process.log()


@on_sqlite
def test_reader_that_leaves_early_causes_no_traceback(spawn, url, queue):
    queue.send_many(range(2000))
    process = spawn("list", "jobs", "--json", "--url", url, stdout=subprocess.PIPE)
    assert json.loads(process.stdout.readline())["payload"] == 0
    process.stdout.close()
    process.wait(60)
    assert process.log() == ""
