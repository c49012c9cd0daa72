"""One fault run on one database: work under faults, drain, and hand the records to the checker."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tests.chaos import checker
from tests.chaos.actors.part import LEASE_SECONDS
from tests.chaos.evidence import Evidence, gather
from tests.chaos.faults import Fault, faults_for
from tests.chaos.recovery import await_actors, await_queues
from tests.chaos.stage import CONSUMERS, ON_SPARK, PRODUCERS, Plan, Stage, Stalled

_MOST_TRIES = 10


@dataclass
class Report:
    plan: Plan
    seconds: float
    faults: dict[str, int]
    evidence: Evidence
    violations: dict[str, list[str]]

    @property
    def never_injected(self) -> list[str]:
        return [kind for kind, count in self.faults.items() if not count]

    @property
    def has_passed(self) -> bool:
        return not self.never_injected and not any(self.violations.values())


def run(plan: Plan, folder: Path) -> Report:
    began = time.monotonic()
    with ExitStack() as stack:
        stage = Stage(plan, folder, stack)
        faults = faults_for(stage)
        if not faults:
            raise SystemExit(f"No fault on {plan.database} has {plan.only!r} in its name.")
        injected = Counter(dict.fromkeys(faults, 0))
        try:
            _begin(stage)
            _torment(stage, faults, injected)
            _drain(stage)
        except Stalled as stall:
            stage.record("stalled", why=str(stall))
        for actor in stage.actors.values():
            stage.kill(actor)
        evidence = gather(stage.url, folder, LEASE_SECONDS * plan.slack)
    return Report(plan, time.monotonic() - began, injected, evidence, checker.check(evidence))


def _begin(stage: Stage) -> None:
    """Spark goes first, or the first faults would be over before it was streaming."""
    if stage.plan.spark:
        stage.start(stage.named(*ON_SPARK, "scribbler"))
        stage.await_stream()
        stage.await_mirror()
    stage.start(stage.named("server"))
    stage.start(stage.named(*PRODUCERS, *CONSUMERS))


def _torment(stage: Stage, faults: dict[str, Fault], injected: Counter[str]) -> None:
    """Each round has every kind of fault. The first is finished however long it takes."""
    chance = Random(stage.plan.seed)
    deadline = time.monotonic() + stage.plan.seconds
    for kind in chance.sample(list(faults), len(faults)):
        for _ in range(_MOST_TRIES):
            if not injected[kind]:
                injected[kind] += _inject(stage, kind, faults[kind], chance)
    while time.monotonic() < deadline:
        for kind in chance.sample(list(faults), len(faults)):
            if time.monotonic() < deadline:
                injected[kind] += _inject(stage, kind, faults[kind], chance)


def _inject(stage: Stage, kind: str, fault: Fault, chance: Random) -> int:
    await_actors(stage)
    stage.fault_began_at = len(stage.records)
    stage.record("fault", kind=kind)
    count = fault(stage, chance)
    await_queues(stage, kind)
    if stage.proxies:
        # rowq has had to get by without the connections that went silent. A Python producer also
        # has one of its own, on which rowq sets no deadline.
        await_actors(stage, producers=("rest_producer", "remote_producer"))
        for proxy in stage.proxies.values():
            proxy.cut_silenced()
    return count


def _drain(stage: Stage) -> None:
    await_actors(stage)
    stage.stop(stage.named(*PRODUCERS))
    stage.record("draining")
    if stage.plan.spark:
        stage.kill(stage.actors["scribbler"])  # It may be waiting on a silent connection.
        stage.await_stream()
        stage.await_mirror()
    while live := stage.count_live():
        stage.wait(f"{live} messages to end", lambda live=live: stage.count_live() < live)
    stage.stop(stage.named(*CONSUMERS))
    stage.stop(stage.named("server"))
