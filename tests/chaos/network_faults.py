"""The faults between the processes and a server. Each returns how often it took effect."""

from collections.abc import Callable
from random import Random

from tests.chaos.actors.part import LEASE_SECONDS
from tests.chaos.stage import Stage
from tests.support.proxy import Proxy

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
# Whose reply to cut. Some of a worker's exchanges carry nothing, so several are cut.
_REQUESTS = (*[("remote_worker", b"/exchange ")] * 8, *[("remote_producer", b"/send")] * 2)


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


def cut_replies(stage: Stage, chance: Random) -> int:
    """The server has done what was asked, and the client never hears of it."""
    for role, request in _REQUESTS:
        front = stage.fronts[chance.choice(stage.named(role)).role]
        before = front.commits_cut
        front.cut_after_request(request)
        stage.wait(f"{role} to send {request}", lambda f=front, n=before: f.commits_cut > n)
    return len(_REQUESTS)


def cut_everything(stage: Stage, _: Random) -> int:
    for proxy in stage.proxies.values():
        proxy.cut_all()
    return 1


def silence_everything(stage: Stage, _: Random) -> int:
    """New connections work. The server keeps the old ones, with their locks."""
    return int(sum(proxy.silence_open() for proxy in stage.proxies.values()) > 0)


def silence_a_claim(stage: Stage, chance: Random) -> int:
    """It holds the lock that every claim on a queue with `max_running` needs."""
    worker = chance.choice(stage.named("worker"))
    _cut_commit(Proxy.silence_before_commit, stage, worker.role, b"rowq_limits")
    return 1


def partition_worker(queue: str, stage: Stage, chance: Random) -> int:
    """It holds a group until it gives up by its own clock, or is caught beside the next holder."""
    group = f"stage-g{chance.getrandbits(32)}"
    name, run, worker = stage.catch_mid_job(queue, "lingers", group)
    stage.send(queue, "plain", group)

    def is_taken_over() -> bool:
        return any(one["by"] != worker.name for one in stage.seen("started", name=name))

    lease = LEASE_SECONDS * stage.plan.slack
    with (stage.proxies | stage.fronts)[worker.role].partition():
        if was_taken_over := stage.watch(is_taken_over, 5 * LEASE_SECONDS):
            stage.watch(lambda: stage.seen("left", run=run), 1.5 * lease)
    stage.open_gate(name)
    return int(was_taken_over)
