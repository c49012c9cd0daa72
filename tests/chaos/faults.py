"""The faults. Each returns how many times it was seen to take effect, which may be none."""

import re
import resource
import signal
from collections.abc import Callable
from functools import partial
from random import Random

from tests.chaos import network_faults as network
from tests.chaos.actors.part import (
    AT_LEAST_ONCE,
    AT_MOST_ONCE,
    EXACTLY_ONCE,
    HTTP,
    LEASE_SECONDS,
    REMOTE,
    WORKFLOWS,
)
from tests.chaos.stage import CONSUMERS, Stage
from tests.support.databases import answers
from tests.support.outages import connection_limit, read_only
from tests.support.proxy import Proxy
from tests.support.servers import Daemon

Fault = Callable[[Stage, Random], int]

_FEW_CONNECTIONS = 4


def faults_for(stage: Stage) -> dict[str, Fault]:
    faults: dict[str, Fault] = {
        "worker killed mid-job": partial(kill_worker, (EXACTLY_ONCE, AT_LEAST_ONCE)),
        "worker killed inside at_most_once": partial(kill_worker, (AT_MOST_ONCE,)),
        "worker killed inside a workflow's step": partial(kill_worker, (WORKFLOWS,)),
        "worker stopped mid-job": stop_worker,
        "worker frozen past its lease": partial(freeze_worker, AT_LEAST_ONCE),
        "process paused at a random instant": pause_at_random,
        "producer killed": partial(kill_one, "producer"),
        "rowq serve killed": partial(kill_one, "server"),
        "both servers killed": partial(kill_all, ("server",)),
        "remote worker killed mid-job": partial(kill_worker, (REMOTE,)),
        "remote worker frozen past its lease": partial(freeze_worker, REMOTE),
        "remote worker partitioned": partial(network.partition_worker, REMOTE),
        "reply to a remote client cut": network.cut_replies,
        "late ack over HTTP": ack_late,
    }
    if stage.server is None:
        faults["file quota filled"] = fill_quota
        # SQLite's crash: the next to open the file must recover its log.
        faults["every process killed"] = partial(
            kill_all, ("producer", "worker", "server", "spark", "mirror", "scribbler")
        )
    else:
        faults |= {
            # On SQLite such a handler holds the only write lock, so nobody can take over.
            "worker frozen inside exactly_once": partial(freeze_worker, EXACTLY_ONCE),
            "database killed": partial(take_down, "server", Daemon.kill),
            "database restarted": partial(take_down, "server", Daemon.stop),
            "cut before COMMIT": partial(network.cut_commits, Proxy.cut_before_commit),
            "cut after COMMIT": partial(network.cut_commits, Proxy.cut_after_commit),
            "every connection cut": network.cut_everything,
            "every connection silent": network.silence_everything,
            "connection silent inside a claim": network.silence_a_claim,
            "one worker partitioned": partial(network.partition_worker, AT_LEAST_ONCE),
            "database read-only": refuse_writes,
            "connection limit reached": limit_connections,
        }
    if stage.pgbouncer is not None:
        faults["PgBouncer killed"] = partial(take_down, "pgbouncer", Daemon.kill)
        faults["failover to a synchronous standby"] = fail_over
    if stage.plan.spark:
        faults["Spark killed"] = kill_spark
        faults["mirror killed"] = kill_mirror
    return {kind: fault for kind, fault in faults.items() if re.search(stage.plan.only, kind)}


def kill_one(role: str, stage: Stage, chance: Random) -> int:
    actor = chance.choice(stage.named(role))
    stage.kill(actor)
    stage.start([actor])
    return 1


def kill_all(roles: tuple[str, ...], stage: Stage, _: Random) -> int:
    actors = stage.named(*roles)
    for actor in actors:
        actor.signal(signal.SIGKILL)
    for actor in actors:
        stage.kill(actor)
    stage.start(actors)
    return 1


def kill_worker(queues: tuple[str, ...], stage: Stage, chance: Random) -> int:
    name, _, worker = stage.catch_mid_job(chance.choice(queues))
    stage.kill(worker)
    stage.open_gate(name)
    stage.start([worker])
    return 1


def stop_worker(stage: Stage, _: Random) -> int:
    """The job outlasts the grace period, so the worker must give its message back."""
    name, _, worker = stage.catch_mid_job(AT_LEAST_ONCE)
    stage.stop([worker])
    stage.open_gate(name)
    stage.start([worker])
    return 1


def freeze_worker(queue: str, stage: Stage, _: Random) -> int:
    """It wakes while another worker holds its message, and acks first."""
    name, run, worker = stage.catch_mid_job(queue)

    def is_taken_over() -> bool:
        return any(one["by"] != worker.name for one in stage.seen("started", name=name))

    stage.freeze(worker)
    # Nobody takes over if it froze holding a lock that they need.
    was_taken_over = stage.watch(is_taken_over, 5 * LEASE_SECONDS)
    stage.thaw(worker)
    stage.open_gate(run)
    [ended] = stage.wait("a thawed handler to end", lambda: stage.seen("ended", run=run))
    since = stage.records.index(ended, stage.fault_began_at)
    # A worker settles what has ended when it next claims.
    stage.watch(lambda: len(stage.seen("started", since, by=worker.name)) > 10, 5 * LEASE_SECONDS)
    stage.open_gate(name)
    return int(was_taken_over)


def pause_at_random(stage: Stage, chance: Random) -> int:
    """Pauses overlap, and catch transactions halfway. Some wake to find their connections gone."""
    actors = chance.sample(stage.named("producer", "server", *CONSUMERS), 3)
    for actor in actors:
        stage.freeze(actor)
        stage.idle(chance.uniform(0, LEASE_SECONDS / 2))
    for actor in actors:
        if chance.random() < 0.5 and actor.role in stage.proxies:
            stage.proxies[actor.role].cut_all()
        stage.idle(chance.uniform(0, LEASE_SECONDS / 2))
        stage.thaw(actor)
    return len(actors)


def ack_late(stage: Stage, _: Random) -> int:
    """A consumer keeps a receipt past its lease, and uses it once the message is held again."""
    name = stage.send(HTTP, "stalls")
    first = stage.wait("a consumer to receive", lambda: stage.seen("started", name=name))[0]

    def was_acked() -> bool:
        return any(stage.seen("ended", run=one["run"]) for one in stage.seen("started", name=name))

    stage.wait("a lapsed message to be received again", was_acked)
    return len(stage.seen("ended", run=first["run"]))


def take_down(which: str, end: Callable[[Daemon], None], stage: Stage, _: Random) -> int:
    """It stays down until some caller has run out of patience."""
    daemon, since = getattr(stage, which), len(stage.records)
    end(daemon)
    try:
        stage.wait("a send to be refused", lambda: stage.seen("sent", since, outcome="refused"))
    finally:
        daemon.start()
    return 1


def refuse_writes(stage: Stage, _: Random) -> int:
    """For longer than a lease, and with a job in hand whose ack must wait."""
    name, _, _ = stage.catch_mid_job(AT_LEAST_ONCE)
    with read_only(stage.url):
        stage.open_gate(name)
        stage.idle(1.2 * LEASE_SECONDS)
        stage.wait("a send to be refused", lambda: stage.seen("sent", outcome="refused"))
    return 1


def limit_connections(stage: Stage, chance: Random) -> int:
    """Everyone has to connect anew, and only a few can."""
    with connection_limit(stage.url, stage.user_url, _FEW_CONNECTIONS):
        network.cut_everything(stage, chance)
        stage.idle(1.2 * LEASE_SECONDS)
        return int(not answers(stage.user_url))


def fail_over(stage: Stage, _: Random) -> int:
    stage.fail_over()
    return 1


def fill_quota(stage: Stage, chance: Random) -> int:
    """No file may be written past a size that falls somewhere inside the write-ahead log."""
    since, size = len(stage.records), chance.randrange(64_000, 1_000_000)
    actors = stage.named("producer", "worker", "server")

    def is_felt() -> bool:
        errors = [one.get("error", "") for one in stage.seen("sent", since, outcome="refused")]
        return sum("disk" in error for error in errors) >= 10

    for actor in actors:
        actor.limit_files(size)
    try:
        stage.wait("the quota to refuse sends", is_felt)
    finally:
        for actor in actors:
            actor.limit_files(resource.RLIM_INFINITY)
    return 1


def kill_spark(stage: Stage, chance: Random) -> int:
    stage.await_stream()
    stage.idle(chance.random())  # To land anywhere in the next batch.
    return kill_one("spark", stage, chance)


def kill_mirror(stage: Stage, chance: Random) -> int:
    stage.await_mirror()
    stage.idle(2 * chance.random())  # To land anywhere in the next round.
    return kill_one("mirror", stage, chance)
