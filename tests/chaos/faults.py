"""The faults. Each returns how many times it was seen to take effect, which may be none."""

import resource
import signal
from collections.abc import Callable
from functools import partial
from random import Random

from tests.chaos.actors.part import AT_LEAST_ONCE, EXACTLY_ONCE, HTTP, LEASE_SECONDS
from tests.chaos.process import Actor
from tests.chaos.stage import Stage
from tests.support.proxy import Proxy
from tests.support.servers import Daemon

Fault = Callable[[Stage, Random], int]
Cut = Callable[[Proxy, bytes], None]

# Whose COMMIT to cut, known by a table that its transaction names.
_COMMITS = (
    ("producer", b"rowq_keys"),
    ("producer", b"chaos_orders"),
    ("worker", b"chaos_effects"),
    ("worker", b"rowq_history"),
    ("server", b"rowq_keys"),
    ("server", b"rowq_history"),
)


def faults_for(stage: Stage) -> dict[str, Fault]:
    faults: dict[str, Fault] = {
        "worker killed mid-job": kill_worker,
        "worker stopped mid-job": stop_worker,
        "worker frozen past its lease": partial(freeze_worker, AT_LEAST_ONCE),
        "process paused at a random instant": pause_at_random,
        "producer killed": partial(kill_one, "producer"),
        "rowq serve killed": partial(kill_one, "server"),
        "late ack over HTTP": ack_late,
    }
    if stage.server is None:
        faults |= {"file quota filled": fill_quota, "every process killed": kill_all}
    else:
        faults |= {
            # On SQLite such a handler holds the only write lock, so nobody can take over.
            "worker frozen inside exactly_once": partial(freeze_worker, EXACTLY_ONCE),
            "database killed": partial(take_down, stage.server, stage.server.kill),
            "database restarted": partial(take_down, stage.server, stage.server.stop),
            "cut before COMMIT": partial(cut_commits, Proxy.cut_before_commit),
            "cut after COMMIT": partial(cut_commits, Proxy.cut_after_commit),
            "every connection cut": cut_everything,
        }
    if stage.pgbouncer is not None:
        faults["PgBouncer killed"] = partial(take_down, stage.pgbouncer, stage.pgbouncer.kill)
    if stage.plan.spark:
        faults["Spark killed"] = kill_spark
    return {kind: fault for kind, fault in faults.items() if stage.plan.only in kind}


def kill_one(role: str, stage: Stage, chance: Random) -> int:
    actor = chance.choice(stage.named(role))
    actor.kill()
    stage.start([actor])
    return 1


def kill_all(stage: Stage, _: Random) -> int:
    """SQLite's crash: the next to open the file must recover its log."""
    actors = stage.named("producer", "worker", "server", "spark")
    for actor in actors:
        actor.signal(signal.SIGKILL)
    for actor in actors:
        actor.kill()
    stage.start(actors)
    return 1


def kill_worker(stage: Stage, chance: Random) -> int:
    name, _, worker = _catch_mid_job(stage, chance.choice((EXACTLY_ONCE, AT_LEAST_ONCE)))
    worker.kill()
    stage.open_gate(name)
    stage.start([worker])
    return 1


def stop_worker(stage: Stage, _: Random) -> int:
    """The job outlasts the grace period, so the worker must give its message back."""
    name, _, worker = _catch_mid_job(stage, AT_LEAST_ONCE)
    stage.stop([worker])
    stage.open_gate(name)
    stage.start([worker])
    return 1


def freeze_worker(queue: str, stage: Stage, _: Random) -> int:
    """It wakes while another worker holds its message, and acks first."""
    name, run, worker = _catch_mid_job(stage, queue)

    def is_taken_over() -> bool:
        return any(one["by"] != worker.name for one in stage.seen("started", name=name))

    worker.signal(signal.SIGSTOP)
    # Nobody takes over if it froze holding a lock that they need.
    was_taken_over = stage.watch(is_taken_over, 5 * LEASE_SECONDS)
    worker.signal(signal.SIGCONT)
    stage.open_gate(run)
    [ended] = stage.wait("a thawed handler to end", lambda: stage.seen("ended", run=run))
    since = stage.records.index(ended)
    # A worker settles what has ended when it next claims.
    stage.watch(lambda: len(stage.seen("started", since, by=worker.name)) > 10, 5 * LEASE_SECONDS)
    stage.open_gate(name)
    return int(was_taken_over)


def pause_at_random(stage: Stage, chance: Random) -> int:
    """Pauses overlap, and catch transactions halfway. Some wake to find their connections gone."""
    actors = chance.sample(stage.named("producer", "worker", "server", "rest_consumer"), 3)
    for actor in actors:
        actor.signal(signal.SIGSTOP)
        stage.idle(chance.uniform(0, LEASE_SECONDS / 2))
    for actor in actors:
        if chance.random() < 0.5 and actor.role in stage.proxies:
            stage.proxies[actor.role].cut_all()
        stage.idle(chance.uniform(0, LEASE_SECONDS / 2))
        actor.signal(signal.SIGCONT)
    return len(actors)


def ack_late(stage: Stage, _: Random) -> int:
    """A consumer keeps a receipt past its lease, and uses it once the message is held again."""
    name = stage.send_stalling(HTTP)
    first = stage.wait("a consumer to receive", lambda: stage.seen("started", name=name))[0]

    def was_acked() -> bool:
        return any(stage.seen("ended", run=one["run"]) for one in stage.seen("started", name=name))

    stage.wait("a lapsed message to be received again", was_acked)
    return len(stage.seen("ended", run=first["run"]))


def take_down(daemon: Daemon, end: Callable[[], None], stage: Stage, _: Random) -> int:
    """It stays down until some caller has run out of patience."""
    since = len(stage.records)
    end()
    try:
        stage.wait("a send to be refused", lambda: stage.seen("sent", since, outcome="refused"))
    finally:
        daemon.start()
    return 1


def cut_commits(cut: Cut, stage: Stage, chance: Random) -> int:
    targets = [(chance.choice(stage.named(role)).role, table) for role, table in _COMMITS]
    if stage.plan.spark:
        stage.await_stream()
        targets.append(("spark", b"rowq_history"))
    for role, table in targets:
        _cut_commit(cut, stage, role, table)
    return len(targets)


def _cut_commit(cut: Cut, stage: Stage, role: str, table: bytes) -> None:
    proxy = stage.proxies[role]
    before = proxy.commits_cut
    cut(proxy, table)
    if not stage.watch(lambda: proxy.commits_cut > before, 5):
        proxy.cut_all()  # A prepared statement names its table only once on each connection.
        stage.wait(f"{role} to commit to {table.decode()}", lambda: proxy.commits_cut > before)


def cut_everything(stage: Stage, _: Random) -> int:
    for proxy in stage.proxies.values():
        proxy.cut_all()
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


def _catch_mid_job(stage: Stage, queue: str) -> tuple[str, str, Actor]:
    """A stalling message, the run of it that has begun, and the worker in that run."""
    name = stage.send_stalling(queue)
    started = stage.wait("a worker to take a message", lambda: stage.seen("started", name=name))[0]
    return name, started["run"], stage.actors[started["by"].partition(".")[0]]
