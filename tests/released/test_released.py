"""What was released stays. `python -m tests.released` records what is new."""

import copy
import re
from pathlib import Path
from typing import Annotated

import typer

import rowq
from rowq.cli.app import app
from rowq.server.api import openapi
from rowq.spark import readers
from tests.released.surface import surface

HERE = Path(__file__).parent
RELEASED = set((HERE / "surface.txt").read_text().splitlines())


def broken(today):
    """The released facts that no longer hold. To require fewer arguments breaks nobody."""
    required = dict(filter(None, map(_requirement, today)))

    def asks_less(line):
        name, arguments = _requirement(line) or (None, None)
        return name in required and required[name] <= arguments

    return {line for line in RELEASED - today if not asks_less(line)}


def _requirement(line):
    found = re.fullmatch(r"(.*) requires only \((.*)\)", line)
    return found and (found[1], set(filter(None, found[2].split(", "))))


def test_the_released_surface_is_still_there():
    assert sorted(broken(surface())) == []


def test_whatever_is_public_has_been_recorded():
    assert sorted(surface() - RELEASED) == []


def test_each_kind_of_breaking_change_is_noticed(monkeypatch):
    def pause(queue: str, why: Annotated[str, typer.Option()]): ...

    document = copy.deepcopy(openapi.document())
    del document["paths"]["/v1/workers"]
    document["components"]["schemas"]["Receive"]["required"] = ["limit"]
    monkeypatch.setattr(openapi, "document", lambda: document)
    monkeypatch.delattr(rowq.Queue, "purge")
    monkeypatch.setattr(rowq.Ticket, "__init__", lambda self: None)
    monkeypatch.setattr(rowq.Broker, "topic", lambda self, title: None)
    monkeypatch.setattr(rowq.Broker, "ticket", lambda self, id, queue: None)
    monkeypatch.setattr(readers, "_BATCH_FILTERS", set(readers._BATCH_FILTERS) - {"since"})
    [command] = [info for info in app.registered_commands if info.name == "pause"]
    monkeypatch.setattr(command, "callback", pause)
    assert broken(surface()) >= {
        "rowq.Queue.purge",
        "rowq.Ticket.is_new",
        "rowq.Broker.topic(name) at 0",
        "rowq.Broker.ticket requires only (id)",
        "$ rowq pause --url",
        "$ rowq pause requires only (queue)",
        "GET /v1/workers",
        "JSON Receive requires only ()",
        "Spark option of a batch read: since",
    }
