"""The names that a released manual shows are still there. surface.py explains the record."""

import copy
import shutil

import click

import rowq
from rowq.cli.app import app
from rowq.server.api import openapi
from rowq.spark import readers
from tests.released import surface


def test_the_released_surface_is_still_there():
    assert list(surface.breaks()) == []


def test_each_kind_of_breaking_change_is_noticed(monkeypatch):
    pause = [click.Argument(["queue"]), click.Option(["--why"], required=True)]
    document = copy.deepcopy(openapi.document())
    del document["paths"]["/v1/workers"]
    document["components"]["schemas"]["Receive"]["required"] = ["limit"]
    monkeypatch.setattr(openapi, "document", lambda: document)
    monkeypatch.delattr(rowq.Queue, "purge")
    monkeypatch.setattr(rowq.Broker, "topic", lambda self, title: None)
    monkeypatch.setattr(rowq.Broker, "ticket", lambda self, queue, id: None)
    monkeypatch.setattr(rowq.Broker, "temporary_queue", lambda self, idle=1: None)
    monkeypatch.setattr(readers, "_BATCH_FILTERS", set(readers._BATCH_FILTERS) - {"since"})
    monkeypatch.setattr(app.commands["pause"], "params", pause)
    assert set(surface.breaks()) >= {
        "rowq.Queue has lost purge",
        "rowq.Broker.topic() has lost name@0!",
        "rowq.Broker.ticket() has lost id@0!",
        "rowq.Broker.ticket() now requires queue",
        "rowq.Broker.temporary_queue() has changed idle@0=60 to idle@0=1",
        "$ rowq pause has lost --url",
        "$ rowq pause now requires --why",
        "routes of GET has lost /v1/workers",
        "POST /v1/queues/{queue}/receive takes now requires limit",
        "Spark options of a batch read has lost since",
    }


def test_a_release_records_only_the_new_names_that_its_manual_shows(monkeypatch, tmp_path):
    before = surface.released()
    monkeypatch.setattr(surface, "RECORD", tmp_path / "surface.txt")
    shutil.copy(surface.ROOT / "tests/released/surface.txt", surface.RECORD)
    for name in ("shown", "hidden"):
        monkeypatch.setattr(rowq.Queue, name, lambda self, size=3, odd=4: None, raising=False)
    (tmp_path / "README.md").write_text("Call `queue.shown(size=3)`. The odd rest is hidden.")

    surface.record(tmp_path)

    after = surface.released()
    assert list(map(str, after["rowq.Queue.shown()"])) == ["size@0=3"]
    assert "rowq.Queue.hidden()" not in after
    assert all(set(words) <= set(after[subject]) for subject, words in before.items())
