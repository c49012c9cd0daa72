"""`load` sends each file once, and when it watches, only whole files."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from types import SimpleNamespace

import pytest

import rowq
from rowq.spark import loading
from tests.spark.driving import count, payloads
from tests.spark.loading import in_process, load, rounds

on_sqlite = pytest.mark.databases("sqlite")


@pytest.fixture
def inbox(tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    return folder


def test_a_file_is_skipped_until_its_content_changes(url, inbox, queue):
    (first := inbox / "a.jsonl").write_text("1\n2\n")
    assert load(url, first) == (2, 2, 1, 0)
    (inbox / "b.jsonl").write_text("1\n2\n")
    assert load(url, inbox) == (2, 2, 1, 1)
    first.write_text("1\n2\n")
    assert load(url, inbox) == (0, 0, 0, 2)
    assert load(url, f"file:{inbox}/../inbox", executors=None) == (0, 0, 0, 2)
    before = first.stat()
    first.write_text("3\n4\n")
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(url, inbox) == (2, 2, 1, 1)
    assert load(url, inbox, again=True) == (4, 4, 2, 0)
    assert payloads(queue) == [1, 2, 1, 2, 3, 4, 3, 4, 1, 2]


@on_sqlite
def test_each_array_of_a_file_is_loaded_by_itself_and_a_refused_load_records_nothing(url, inbox):
    (inbox / "a.json").write_text('{"new": [1], "old": [2]}')
    (bad := inbox / "b.json").write_text("{")
    with pytest.raises(rowq.InvalidInput, match=r"b\.json"):
        load(url, inbox, records="new")
    bad.unlink()
    assert [load(url, inbox, records=name).sent for name in ("new", "old", "new")] == [1, 1, 0]


def test_two_loads_at_once_send_each_file_once(url, inbox, queue, engine):
    for n in range(5):
        (inbox / f"{n}.jsonl").write_text(str(n))
    both = Barrier(2, timeout=120)

    def together(work, items):
        results = in_process(work, items)
        both.wait()
        return results

    with ThreadPoolExecutor(2) as pool:
        loaded = pool.map(lambda _: load(url, inbox, executors=together), range(2))
        assert sorted(loaded) == [(0, 0, 0, 5), (5, 5, 5, 0)]
    assert (payloads(queue), count(engine, "rowq_staged")) == (list(range(5)), 0)


def test_a_load_that_is_killed_at_any_step_sends_each_file_once(url, inbox, queue):
    (inbox / "a.jsonl").write_text("1\n2\n")
    (inbox / "b.jsonl").write_text("3\n")
    for step in ("staged", "recorded", "sent", "committed"):
        command = [sys.executable, "-m", "tests.spark.killed_load", url, inbox, step]
        killed = subprocess.run(command, cwd=Path(__file__).parents[2])
        assert killed.returncode == -signal.SIGKILL
        assert payloads(queue) == ([1, 2, 3] if step == "committed" else []), step
    assert (load(url, inbox).skipped, payloads(queue)) == (2, [1, 2, 3])


def growing(path, text):
    """Executors during whose first round the file gets longer."""
    rest = [text]

    def run(work, items):
        results = in_process(work, items)
        with path.open("a") as file:
            file.write(rest.pop() if rest else "")
        return results

    return run


@on_sqlite
@pytest.mark.parametrize("more", ["2\n", '{"half'])
def test_a_file_that_changes_while_it_is_read_is_refused(url, inbox, queue, more):
    (path := inbox / "a.jsonl").write_text("1\n")
    with pytest.raises(rowq.InvalidInput, match="changed while it was read"):
        load(url, inbox, executors=growing(path, more))
    assert payloads(queue) == []


@on_sqlite
def test_watching_takes_a_file_once_it_is_quiet_and_closed(url, inbox, queue, monkeypatch):
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append)
    monkeypatch.setattr(loading, "time", clock)
    watch, path = rounds(url, inbox, settle=10), inbox / "a.jsonl"

    def sent_within(seconds):
        until, sent = sum(pauses) + seconds, 0
        while sum(pauses) < until:
            sent += next(watch).sent
        return sent

    assert sent_within(15) == 0
    for n in range(3):  # A writer that closes the file between its writes.
        with path.open("a") as file:
            file.write(f"{n}\n")
        assert sent_within(5) == 0
    with path.open("a"):  # One that has stalled.
        (inbox / "b.jsonl").write_text("9\n")
        assert sent_within(15) == 1
    assert (sent_within(5), sent_within(15)) == (3, 0)
    assert payloads(queue) == [9, 0, 1, 2]


@on_sqlite
def test_watching_tries_again_when_a_file_changes_as_it_is_read(url, inbox, queue):
    (path := inbox / "a.jsonl").write_text("1\n")
    watch = rounds(url, inbox, settle=0, executors=growing(path, "2\n"))
    assert [next(watch).sent for _ in range(3)] == [0, 2, 0]
    with pytest.raises(rowq.InvalidInput, match="--again cannot go with --watch"):
        rounds(url, inbox, settle=0, again=True)
