"""Results in a JSON Lines file, each written as soon as it is known."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from bench.child import Figures


class Result(msgspec.Struct):
    run: str  # When the run began.
    measure: str
    database: str
    contestant: str
    arguments: dict[str, Any]
    figures: Figures = {}
    error: str | None = None
    setting: dict[str, str] = {}  # Versions and hardware.
    commit: str | None = None  # That of `--against`, if the trial ran its source.

    @property
    def label(self) -> str:
        return f"{self.contestant} at {self.commit}" if self.commit else self.contestant


def append(path: Path, result: Result) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(msgspec.json.encode(result) + b"\n")


def read(path: Path) -> list[Result]:
    return msgspec.json.Decoder(Result).decode_lines(path.read_bytes())


def latest(results: Iterable[Result]) -> list[Result]:
    """Of each measure on each database, its last run: a ratio never spans two runs."""
    found = list(results)
    last = {(one.measure, one.database): one.run for one in found}
    return [one for one in found if one.run == last[one.measure, one.database]]
