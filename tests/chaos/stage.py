"""One database, and the processes that work on it."""

import json
import signal
import sys
import time
import urllib.request
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

import rowq
from rowq import pipeline
from rowq.store.pipeline import mirrors
from tests.chaos.actors.part import (
    AT_LEAST_ONCE,
    AT_MOST_ONCE,
    EXACTLY_ONCE,
    HTTP,
    LEASE_SECONDS,
    MIRRORED,
    REMOTE,
    STREAM,
    TENANT_MAX_RUNNING,
    TENANTS,
    WORKFLOWS,
)
from tests.chaos.process import Actor
from tests.support.databases import autocommit
from tests.support.outages import create_user
from tests.support.process import free_port
from tests.support.proxy import Proxy
from tests.support.servers import SERVERS, PgBouncer, Server
from tests.support.standby import Standby

T = TypeVar("T")

# Those that can recover at once. A stream needs a JVM's start, and a workflow several turns.
PROMPT_QUEUES = (EXACTLY_ONCE, AT_LEAST_ONCE, AT_MOST_ONCE, HTTP, REMOTE, TENANTS)
PRODUCERS = ("producer", "rest_producer", "remote_producer")
CONSUMERS = ("worker", "rest_consumer", "remote_worker")
ON_SPARK = ("spark", "mirror")
PATIENCE_SECONDS = 240
_SPARK_PATIENCE_SECONDS = 900  # A JVM starts slowly on a busy machine.
_BEHIND_PGBOUNCER = ("producer1", "worker1", "server1")
_MAX_RUNNING = 6  # Claims on such a queue take turns, so one that stalls can stop the others.
_SMALL_SPARK = ("--master", "local[1]", "--partitions", 1)
_TABLES = sa.MetaData()
sa.Table("chaos_orders", _TABLES, sa.Column("name", sa.String(80), primary_key=True))
sa.Table(
    MIRRORED,
    _TABLES,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("note", sa.String(16)),
)
# No unique name: the table must not itself prevent a doubled effect.
sa.Table(
    "chaos_effects",
    _TABLES,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.String(80)),
    sa.Column("run", sa.String(16)),
)


@dataclass(frozen=True)
class Plan:
    database: str
    seed: int
    seconds: float
    spark: bool = True
    fencing: bool = True
    only: str = ""  # A pattern that a fault's name must contain.
    batch: int = 5  # The most messages in one send.
    pause: float = 0.02  # Seconds between a producer's sends.
    slack: int = 1  # Multiplies the time that the checker allows, for a busy machine.


class Stalled(Exception):
    """Something that should have happened did not, however long the run waited."""


class Stage:
    """Everything that it starts ends when `stack` does."""

    def __init__(self, plan: Plan, folder: Path, stack: ExitStack) -> None:
        self.plan, self.folder, self._stack = plan, folder, stack
        self.records: list[dict] = []
        self.actors: dict[str, Actor] = {}
        self.proxies: dict[str, Proxy] = {}  # By role, on the way to the database.
        self.fronts: dict[str, Proxy] = {}  # By role, on the way to the two servers.
        self.server: Server | None = None
        self.pgbouncer: PgBouncer | None = None
        self.fault_began_at = 0  # A place in `records`.
        self._queues = [*PROMPT_QUEUES, WORKFLOWS, *([STREAM] if plan.spark else [])]
        self._launched_at: dict[str, int] = {}
        self._frozen_since: dict[str, float] = {}
        self._ports = {"server0": free_port(), "server1": free_port()}
        self._stream_began_at = 0
        (folder / "gates").mkdir(parents=True)
        self.url = self._open_database()
        self._create_tables()
        self.user_url = create_user(self.url) if self.server else self.url
        self._cast()

    def named(self, *prefixes: str) -> list[Actor]:
        return [actor for role, actor in self.actors.items() if role.startswith(prefixes)]

    def start(self, actors: Iterable[Actor]) -> None:
        """Returns when they are up, except for Spark, which takes long."""
        actors = list(actors)
        for actor in actors:
            self._launch(actor)
        self.wait("actors to start", lambda: all(map(self._is_up, actors)))

    def stop(self, actors: Iterable[Actor]) -> None:
        for actor in actors:
            if (status := actor.stop(PATIENCE_SECONDS)) != 0:
                self.record("died", who=actor.name, why=f"Status {status} after SIGTERM")

    def kill(self, actor: Actor) -> None:
        actor.kill()
        self.record("killed", who=actor.name)

    def freeze(self, actor: Actor) -> None:
        self._frozen_since[actor.role] = time.monotonic()
        actor.signal(signal.SIGSTOP)

    def thaw(self, actor: Actor) -> None:
        actor.signal(signal.SIGCONT)
        self.record("thawed", who=actor.name, since=self._frozen_since.pop(actor.role))

    def fail_over(self) -> None:
        """Crash PostgreSQL under load, and carry on with its synchronous standby."""
        primary, standby = self.server, Standby(self.server)
        self._stack.callback(standby.close)
        standby.start()
        since = len(self.records)
        self.wait("work to reach the standby", lambda: len(self.seen("ended", since)) > 30)
        standby.take_over()
        self.server = standby
        self.url, self.user_url = map(standby.url_for, (self.url, self.user_url))
        self.pgbouncer.redirect(self.url)
        for role, proxy in self.proxies.items():
            if role not in _BEHIND_PGBOUNCER:
                proxy.redirect(self.url)
        primary.close()

    def wait(self, what: str, condition: Callable[[], T], seconds: int = PATIENCE_SECONDS) -> T:
        if not (value := self.watch(condition, seconds)):
            raise Stalled(f"Waited {seconds} s for {what}")
        return value

    def watch(self, condition: Callable[[], T], seconds: float) -> T:
        """The condition's first truthy value, or its last. Meanwhile the dead are restarted."""
        deadline = time.monotonic() + seconds
        while not (value := condition()) and time.monotonic() < deadline:
            for actor in self.actors.values():
                if actor.has_died:
                    self._revive(actor)
            time.sleep(0.03)
        return value

    def idle(self, seconds: float) -> None:
        self.watch(lambda: False, seconds)

    def seen(self, event: str, since: int | None = None, **facts: object) -> list[dict]:
        """Records from the place `since`, or else from the start of the present fault."""
        since = self.fault_began_at if since is None else since
        wanted = {"event": event, **facts}.items()
        return [record for record in self.records[since:] if wanted <= record.items()]

    def record(self, event: str, **facts: object) -> None:
        with (self.folder / "stage.jsonl").open("a") as log:
            print(json.dumps({"event": event, "at": time.monotonic(), **facts}), file=log)

    def send(self, queue: str, fate: str, group: str | None = None) -> str:
        """Send by plain SQL a message that goes ahead of the producers', and give its name.

        The holders of one that "stalls" or "lingers" wait at a gate.
        """
        name = f"stage-{time.monotonic_ns()}"
        payload = {"name": name, "fate": fate}
        self.record("sending", name=name, style="sql", queue=queue, group=group, payloads=[payload])
        insert = sa.text(
            "INSERT INTO rowq_messages (queue, kind, payload, group_key, priority)"
            " VALUES (:queue, :kind, :payload, :group, 100)"
        )
        kind = "workflow" if queue == WORKFLOWS else "sync"
        values = {"queue": queue, "kind": kind, "payload": json.dumps(payload), "group": group}
        self.wait("a send by SQL", lambda: self._try(insert, **values))
        self.record("sent", name=name, style="sql", outcome="confirmed")
        return name

    def catch_mid_job(
        self, queue: str, fate: str = "stalls", group: str | None = None
    ) -> tuple[str, str, Actor]:
        """A message that waits at its gate, the run of it that has begun, and that run's worker."""
        name = self.send(queue, fate, group)
        started, *_ = self.wait("a worker to take it", lambda: self.seen("started", name=name))
        return name, started["run"], self.actors[started["by"].partition(".")[0]]

    def open_gate(self, run_or_message: str) -> None:
        (self.folder / "gates" / run_or_message).touch()

    def count_live(self, where: str = "TRUE") -> int:
        with autocommit(self.url) as conn:
            return conn.scalar(sa.text(f"SELECT COUNT(*) FROM rowq_messages WHERE {where}"))

    def await_stream(self) -> None:
        """Until Spark has committed a batch in its present life."""

        def is_streaming() -> bool:
            return self._last_batch() > self._stream_began_at

        self.send(STREAM, "plain")  # So that there is something to commit.
        self.wait("Spark to commit a batch", is_streaming, _SPARK_PATIENCE_SECONDS)

    def await_mirror(self) -> None:
        """Until the mirror has taken every change that waits now."""

        def ask(query: str) -> int:
            with autocommit(self.url) as conn:
                return conn.scalar(sa.text(query)) or 0

        last = ask("SELECT MAX(id) FROM rowq_changes")
        waiting = f"SELECT COUNT(*) FROM rowq_changes WHERE id <= {last}"
        self.wait("the mirror", lambda: self.idle(0.2) or not ask(waiting), _SPARK_PATIENCE_SECONDS)

    def _try(self, statement: sa.TextClause, **values: object) -> bool:
        try:
            with autocommit(self.url) as conn:
                conn.execute(statement, values)
        except sa.exc.OperationalError as error:
            if "database is locked" not in str(error):
                raise
            return False
        return True

    def _last_batch(self) -> int:
        commits = (self.folder / "checkpoint" / "commits").glob("[0-9]*")
        return max((int(path.name) for path in commits), default=-1)

    def _launch(self, actor: Actor) -> None:
        if actor.role == "spark":
            self._stream_began_at = self._last_batch()
        self._launched_at[actor.role] = len(self.records)
        actor.start()

    def _revive(self, actor: Actor) -> None:
        actor.kill()
        # A Spark query ends at its source's first error, and resumes from its checkpoint.
        event = "stream_failed" if actor.role in ON_SPARK else "died"
        self.record(event, who=actor.name, why=actor.last_words())
        self._launch(actor)

    def _is_up(self, actor: Actor) -> bool:
        if actor.role not in self._ports:
            return actor.role in ON_SPARK or bool(
                self.seen("ready", self._launched_at[actor.role], by=actor.name)
            )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://127.0.0.1:{self._ports[actor.role]}/healthz"
        with suppress(OSError), direct.open(url, timeout=5):
            return True
        return False

    def _open_database(self) -> str:
        if self.plan.database == "sqlite":
            return f"sqlite:///{self.folder / 'rowq.db'}"
        self.server = SERVERS[self.plan.database](durable=True)
        self._stack.callback(self.server.close)
        self.server.start()
        if self.plan.database == "postgresql":
            self.pgbouncer = self._stack.enter_context(PgBouncer(self.server))
        return self.server.create_database()

    def _create_tables(self) -> None:
        with rowq.connect(self.url) as broker:
            broker.migrate()
            for name in self._queues:
                # No fault may use up a message, so that the checker knows how each must end.
                broker.queue(name).configure(
                    max_attempts=10_000, max_crashes=10_000, dedupe_window=86_400
                )
            broker.queue(AT_MOST_ONCE).configure(max_running=_MAX_RUNNING)
            broker.queue(TENANTS).configure(tenant_max_running=TENANT_MAX_RUNNING)
        with autocommit(self.url) as conn:
            _TABLES.create_all(conn)
        if self.plan.spark:
            with rowq.connect(self.url) as broker:  # The actors' user does not own the table.
                described = pipeline.read(broker, mirrors.describe, MIRRORED, None)
                pipeline.install_triggers(broker, described)

    def _cast(self) -> None:
        for number in range(2):
            self._add(f"producer{number}", "tests.chaos.actors.producer")
            self._add(f"worker{number}", "tests.chaos.actors.worker")
            self._add(f"remote_worker{number}", "tests.chaos.actors.worker")
        for role, port in self._ports.items():
            self._add(role, "rowq", "serve", "--port", port)
        self._add("remote_producer", "tests.chaos.actors.producer")
        self._add("rest_producer", "tests.chaos.actors.rest", "produce")
        self._add("rest_consumer", "tests.chaos.actors.rest", "consume")
        if self.plan.spark:
            places = ("--to", self.folder / "parquet", "--checkpoint", self.folder / "checkpoint")
            self._add("spark", "rowq", "pipeline", "run", STREAM, *places, *_SMALL_SPARK)
            lake = ("--to", self.folder / "lake", "--trigger", "1s")
            self._add("mirror", "rowq", "pipeline", "mirror", MIRRORED, *lake, *_SMALL_SPARK)
            self._add("scribbler", "tests.chaos.actors.scribbler")

    def _add(self, role: str, *arguments: object) -> None:
        environment = {
            "CHAOS_FOLDER": str(self.folder),
            "CHAOS_QUEUES": ",".join(self._queues),
            "CHAOS_SEED": str(self.plan.seed),
            "CHAOS_BATCH": str(self.plan.batch),
            "CHAOS_PAUSE": str(self.plan.pause),
            "ROWQ_URL": self._route(role),
            "CHAOS_WITHOUT_FENCING": "" if self.plan.fencing else "1",
            "ROWQ_DATABASE_TIMEOUT": str(LEASE_SECONDS * self.plan.slack),  # As by default.
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_SUBMIT_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # Quicker to start.
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": str(self.folder / "scratch"),  # A killed JVM leaves its own behind.
        }
        on_record = None if arguments[0] == "rowq" else self.records.append
        self.actors[role] = Actor(role, arguments, environment, self.folder, on_record)
        self._stack.callback(self.actors[role].kill)

    def _route(self, role: str) -> str:
        """Each actor has its own proxy, so that a fault can pick whose COMMIT to cut."""
        if role.startswith(("rest", "remote")):
            servers = (f"http://127.0.0.1:{port}" for port in self._ports.values())
            self.fronts[role] = self._stack.enter_context(Proxy(*servers))
            return self.fronts[role].url
        if self.server is None:
            return self.url
        is_pooled = self.pgbouncer is not None and role in _BEHIND_PGBOUNCER
        url = self.pgbouncer.url_for(self.user_url) if is_pooled else self.user_url
        self.proxies[role] = self._stack.enter_context(Proxy(url))
        return self.proxies[role].url
