"""What must happen after a fault, before the next may strike."""

import time

from tests.chaos.actors.part import AT_LEAST_ONCE, CONCURRENCY, REMOTE, STREAM
from tests.chaos.process import Actor
from tests.chaos.stage import CONSUMERS, PRODUCERS, PROMPT_QUEUES, Stage

_RUNS_BETWEEN_FAULTS = 30


def await_queues(stage: Stage, kind: str) -> None:
    """Note that a fault has ended, and give each queue a message to show its recovery with."""
    stage.record("fault_ended", kind=kind, queues=PROMPT_QUEUES, wall_clock=time.time())
    for queue in PROMPT_QUEUES:
        stage.send(queue, "plain")
    stage.wait(
        f"the queues to recover from '{kind}'",
        lambda: stage.idle(0.1) or not stage.count_live(f"priority = 100 AND queue <> '{STREAM}'"),
    )


def await_actors(stage: Stage, producers: tuple[str, ...] = PRODUCERS) -> None:
    """Those producers must be sending again, and every consumer working."""
    since = len(stage.records)
    for actor in stage.named(*producers):
        stage.wait(
            f"{actor.role} to send",
            lambda actor=actor: stage.seen("sent", since, by=actor.name, outcome="confirmed"),
        )
    for actor in stage.named(*CONSUMERS):
        _await_work(stage, actor, since)
    stage.wait("work to go on", lambda: len(stage.seen("ended", since)) >= _RUNS_BETWEEN_FAULTS)


def _await_work(stage: Stage, actor: Actor, since: int) -> None:
    """A worker's twin may be quicker to take every message, so that one's slots are filled."""

    def has(event: str) -> list[dict]:
        return stage.seen(event, since, by=actor.name)

    if "worker" in actor.role and not stage.watch(lambda: has("started"), 0.5):
        queue = REMOTE if actor.role.startswith("remote") else AT_LEAST_ONCE
        names = [stage.send(queue, "stalls") for _ in range(CONCURRENCY + 1)]
        stage.wait(f"{actor.role} to take a job", lambda: has("started"))
        for name in names:
            stage.open_gate(name)
    stage.wait(f"{actor.role} to work", lambda: has("ended"))
