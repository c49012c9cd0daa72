"""Runs measures in alternating rounds, on servers of its own that flush every commit."""

import compileall
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from bench.child import ROOT, run_trial, without_password
from bench.environment import peers_python, setting_of
from bench.node import graphile_command
from bench.plan import Contestant, Measure
from bench.results import Result
from tests.support import release
from tests.support.servers import SERVERS, PostgreSQL, Server


class _CountingPostgreSQL(PostgreSQL):
    """It can count statements, but does so only in a database whose trial asks for it."""

    def _command(self) -> list[str | Path]:
        counting = [
            "--shared-preload-libraries=pg_stat_statements",
            "--pg_stat_statements.track=none",
        ]
        return [*super()._command(), *counting]


_SERVERS = SERVERS | {"postgresql": _CountingPostgreSQL}


@dataclass
class Heat:
    """One round of one measure on one database."""

    measure: Measure
    database: str
    contestants: list[Contestant]


def heats(
    measures: Sequence[Measure],
    databases: Sequence[str] | None,
    rounds: int | None,
    *,
    with_peers: bool,
    against: str | None,
) -> Iterator[Heat]:
    """Every first round comes before any second, so a run cut short still has every row."""
    for round_ in range(rounds or max(measure.rounds for measure in measures)):
        for measure in measures:
            if round_ >= (rounds or measure.rounds):
                continue
            for database in databases or measure.usually_on:
                entered = [
                    replace(one, commit=commit)
                    for one in measure.contestants
                    if database in one.databases and (with_peers or not one.is_peer)
                    for commit in ([None, against] if against and one.is_rowq else [None])
                ]
                if database in measure.possible_on:
                    yield Heat(measure, database, entered[::-1] if round_ % 2 else entered)


class Runner:
    def __init__(self, scale: float, timeout: float) -> None:
        self._scale, self._timeout = scale, timeout
        self._run = datetime.now(UTC).isoformat(timespec="seconds")
        self._servers: dict[str, Server] = {}
        self._sources: dict[str | None, Path] = {}  # By commit.
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def run(self, heat: Heat, contestant: Contestant) -> Result:
        """A failure becomes part of the result, so that the run goes on."""
        arguments = contestant.arguments(self._scale)
        result = Result(self._run, heat.measure.name, heat.database, contestant.name, arguments)
        result.commit = contestant.commit
        url = ""
        try:
            programs = self._programs_for(contestant)
            with self._fresh_database(heat.database) as url:
                result.setting = setting_of(contestant, heat.database, url)
                result.figures = run_trial(
                    f"bench.{contestant.trial}", url, timeout=self._timeout, **programs, **arguments
                )
        except Exception as error:
            result.error = without_password(f"{type(error).__name__}: {error}", url)
        return result

    def _programs_for(self, contestant: Contestant) -> dict[str, Any]:
        """Installs a peer or a commit's source, at its first round."""
        if contestant.runs_on_node:
            return graphile_command()
        if contestant.is_peer:
            return {"python": peers_python()}
        if (commit := contestant.commit) not in self._sources:
            source = ROOT / "src"
            if commit:
                folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="rowq-src-"))
                source = release.install(commit, Path(folder))
            compileall.compile_dir(source, quiet=2)  # Or a start-up's time would include that.
            self._sources[commit] = source
        return {"rowq_folder": self._sources[commit]}

    @contextmanager
    def _fresh_database(self, database: str) -> Iterator[str]:
        if database == "sqlite":
            with tempfile.TemporaryDirectory(prefix="rowq-sqlite-") as folder:
                yield f"sqlite:///{folder}/bench.db"
            return
        if database not in self._servers:
            self._servers[database] = self._stack.enter_context(_SERVERS[database](durable=True))
        url = self._servers[database].create_database()
        try:
            yield url
        finally:
            self._servers[database].drop_database(url)
