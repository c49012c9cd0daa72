import gzip
import os
import pty
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest

on_sqlite = pytest.mark.databases("sqlite")


def payloads(queue):
    return [message.payload for message in queue.find()]


def test_json_argument_is_sent_with_every_option(cli, queue):
    sent = cli.one(
        *("send", "jobs", '{"n": 18446744073709551617, "s": "😀"}', "--kind", "k", "--key", "a"),
        *("--at", "2099-01-31 09:30 Europe/Berlin", "--priority", "-5", "--group", "g"),
        *("--header", "a=b=c", "--max-attempts", 2, "--reply-to", "answers", "--ttl", "1h"),
    )
    message = queue.get(sent["id"])
    assert message.payload == {"n": 2**64 + 1, "s": "😀"}
    assert (message.kind, message.key, message.group, message.priority) == ("k", "a", "g", -5)
    assert (message.headers, message.max_attempts) == ({"a": "b=c"}, 2)
    assert (message.due_at, message.reply_to) == (
        datetime(2099, 1, 31, 8, 30, tzinfo=UTC),
        "answers",
    )
    assert message.expires_at is not None


def test_file_with_a_key_field_can_be_sent_twice(cli, queue, tmp_path):
    path = tmp_path / "orders.csv.gz"
    path.write_bytes(gzip.compress(b"id;who\n007;ann\n8;bo\n007;cy\n"))
    command = ("send", "jobs", "--file", path, "--key-field", "id", "--group-field", "who")
    assert cli.one(*command) == {"records": 3, "sent": 2, "duplicates": 1}
    assert "3 records had a key that was taken" in cli(*command).stdout
    assert [(one.key, one.group) for one in queue.find()] == [("007", "ann"), ("8", "bo")]


@on_sqlite
def test_text_in_another_code_page_is_not_sent_until_its_encoding_is_named(cli, queue):
    data = "city\nŞişli\n".encode("cp1254")
    said = cli("send", "jobs", input=data, status=1).stderr
    assert "--encoding windows-1254 if it should read 'Şişli'" in said
    cli("send", "jobs", "--encoding", "windows-1254", input=data)
    assert [one.payload for one in queue.find()] == [{"city": "Şişli"}]


@on_sqlite
def test_quote_and_records_reach_the_reader(cli, queue):
    cli("send", "jobs", "--quote", "none", input='a\tb\nx\t"y" z\n')
    cli("send", "jobs", "--records", "features", input='{"features": [1, 2]}')
    assert payloads(queue) == [{"a": "x", "b": '"y" z'}, 1, 2]


def test_late_bad_record_is_named_and_nothing_is_sent(cli, queue):
    error = cli("send", "jobs", input='{"n": 1}\n' * 3000 + '{"n": }\n', status=1).stderr
    assert "Line 3001" in error
    assert "Nothing was sent" in error
    assert queue.find().count() == 0


@on_sqlite
def test_a_time_of_day_is_the_next_such(cli, queue):
    passed = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(hours=1)
    cli("send", "jobs", "{}", "--at", f"{passed:%H:%M}")
    assert [one.due_at for one in queue.find()] == [passed + timedelta(days=1)]


@on_sqlite
def test_reader_options_reach_the_reader(cli, queue):
    text = "Report\nprice|name\n1,234|café\n1,234|total\n".encode("cp850")
    cli(
        *("send", "jobs", "--file", "-", "--format", "csv", "--encoding", "cp850", "--delay", "5m"),
        *("--delimiter", "pipe", "--header-line", 2, "--footer-rows", 1),
        *("--schema", "price DOUBLE", "--decimal", ","),
        input=text,
    )
    assert payloads(queue) == [{"price": 1.234, "name": "café"}]
    assert queue.stats().scheduled == 1


@on_sqlite
@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ('{"b": 1}', "finds no 'a'. The fields there: 'b'"),
        ('{"a": {"id": null}}', "not None"),
        ('{"a": {"id": ""}}', "not ''"),
        ('{"a": {"id": "%s"}}' % ("x" * 300), "longer than 255 bytes"),
    ],
    ids=["missing", "null", "empty", "long"],
)
def test_unusable_key_is_refused_by_line(cli, queue, second, cause):
    lines = f'{{"a": {{"id": 1}}}}\n\n{second}\n{{"a": {{"id": 2}}}}\n'
    error = cli("send", "jobs", "--key-field", "a.id", input=lines, status=1).stderr
    assert error.startswith("Error: Line 3: ")
    assert cause in error
    assert payloads(queue) == []


@on_sqlite
@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["hello"], 1, "is not JSON"),
        (["NaN"], 1, "JSON cannot carry"),
        ([__file__], 1, "--file PATH"),
        (["{}", "--file", "x"], 2, "not both"),
        (["--file", "nowhere.csv"], 1, "No such file"),
        (["--key", "a"], 2, "--key-field"),
        (["{}", "--delay", "soon"], 2, "5m"),
        (["{}", "--at", "01/02/2024"], 2, "year first"),
        (["--priority", "101"], 1, "Error: priority must be"),
        (["{}", "--header", "a"], 2, "NAME=TEXT"),
    ],
)
def test_mistake_is_explained_and_sends_nothing(cli, queue, arguments, status, cause):
    assert cause in cli("send", "jobs", *arguments, input="{}", status=status).stderr
    assert payloads(queue) == []


@on_sqlite
@pytest.mark.slow
def test_large_file_is_sent_in_less_memory_than_its_size(cli, tmp_path):
    path = tmp_path / "large.jsonl"
    path.write_text("{}\n")
    cli("send", "jobs", "--file", path)  # So that what a first send imports is not counted.
    path.write_text(f'{{"text": "{"x" * 20_000}"}}\n' * 3000)
    tracemalloc.start()
    try:
        assert cli.one("send", "jobs", "--file", path)["sent"] == 3000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


@on_sqlite
def test_progress_is_drawn_on_a_terminal_and_kept_out_of_the_result(spawn, url, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    ours, theirs = pty.openpty()
    command = ("send", "jobs", "--file", "a.csv", "--url", url)
    process = spawn(*command, stderr=theirs, env={"TERM": "xterm"})
    assert process.wait(60) == 0
    assert b"Sending" in os.read(ours, 65_536)
    assert process.log() == "Sent 2 messages to jobs.\n"
    os.close(ours), os.close(theirs)
