"""The terms in which measures are declared."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tests.support.servers import SERVERS

DATABASES = ("sqlite", *SERVERS)


@dataclass(frozen=True)
class Scaled:
    """An argument that `--scale` multiplies."""

    full: int
    least: int = 10

    def at(self, scale: float) -> int:
        return max(round(self.full * scale), self.least)


@dataclass(frozen=True)
class Contestant:
    name: str
    trial: str  # module:function, below `bench`.
    count: Scaled | None
    options: dict[str, Any] = field(default_factory=dict)
    databases: Sequence[str] = DATABASES
    is_rowq: bool = False  # Or a yardstick, whose figure does not depend on rowq's commit.
    commit: str | None = None  # Whose source it runs, in place of the working tree's.

    @property
    def is_peer(self) -> bool:
        return self.trial.startswith("peers.")

    @property
    def runs_on_node(self) -> bool:
        return self.trial.startswith("peers.with_graphile")

    def arguments(self, scale: float) -> dict[str, Any]:
        given = ({"count": self.count} if self.count else {}) | self.options
        return {name: one.at(scale) if type(one) is Scaled else one for name, one in given.items()}


@dataclass(frozen=True)
class Target:
    """A bound on a contestant's median, or on its ratio to the best of those `beside` it."""

    subject: str
    beside: Sequence[str] = ()
    must: float | None = None
    aim: float | None = None
    figure: str = "messages/s"
    databases: Sequence[str] = DATABASES


def more_is_better(figure: str) -> bool:
    return figure == "pruned/finished" or (figure.endswith("/s") and figure != "statements/s")


@dataclass(frozen=True)
class Measure:
    name: str
    about: str
    contestants: Sequence[Contestant]
    targets: Sequence[Target]
    rounds: int = 1
    usually_on: Sequence[str] = ("postgresql",)  # Without `--databases`.
    possible_on: Sequence[str] = DATABASES
