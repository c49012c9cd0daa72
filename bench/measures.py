"""What is measured, beside whom, and against which targets. The most telling come first."""

from typing import Any

from bench.plan import DATABASES, Contestant, Measure, Scaled, Target

_SQLITE, _POSTGRESQL, _INNODB = ("sqlite",), ("postgresql",), ("mysql", "mariadb")
_USUAL, _MILLION = Scaled(100_000), Scaled(1_000_000)
_CLOSE_CALL = 5  # Rounds, where a ratio lies nearer to its target than one round's noise.
_MS, _PEAK, _GROWTH = "ms p50", "MB at peak", "MB of growth"


def _ours(name: str, trial: str, count: Scaled | None = _USUAL, **options: Any) -> Contestant:
    return Contestant(name, f"trials.{trial}", count, options, is_rowq=True)


def _yardstick(name: str, trial: str, count: Scaled = _USUAL, **options: Any) -> Contestant:
    return Contestant(name, f"trials.{trial}", count, options)


def _peer(
    name: str, trial: str, count: Scaled, on: tuple[str, ...] = _POSTGRESQL, **options: Any
) -> Contestant:
    return Contestant(name, f"peers.with_{trial}", count, options, on)


_DRAIN = Measure(
    "drain",
    "One worker process empties a queue with a handler that does nothing",
    [
        _ours("rowq", "drain:plain"),
        _peer("pgqueuer", "pgqueuer:drain", _USUAL, batch=1000, pool=4),
        _peer("awa-pg", "awa:drain", _USUAL, workers=4096, batch=2048),
        _peer("procrastinate", "procrastinate:drain", Scaled(2000, 100), concurrency=64),
        _peer("huey", "huey:drain", Scaled(5000, 100), _SQLITE, threads=1),
        _peer("firm-queue", "firm:drain", Scaled(1500, 100), _INNODB, threads=48),
    ],
    [
        Target("rowq", ["pgqueuer", "awa-pg"], 2, 3, databases=_POSTGRESQL),
        Target("rowq", ["procrastinate"], databases=_POSTGRESQL),
        Target("rowq", ["huey"], 10, 20, databases=_SQLITE),
        Target("rowq", ["firm-queue"], 15, 30, databases=_INNODB),
    ],
    rounds=_CLOSE_CALL,
    usually_on=DATABASES,
)

_EXACTLY_ONCE = Measure(
    "exactly-once",
    "Eight threads insert a row for each message, in the transaction that acks it",
    [
        _ours("rowq", "exactly_once:worker"),
        _ours("rowq, batch=100", "exactly_once:worker", batch=100),
        _yardstick("textbook loop", "exactly_once:textbook_loop"),
    ],
    [
        Target("rowq", ["textbook loop"], 0.9, 1.3),
        Target("rowq, batch=100", ["textbook loop"], 5, 15),
    ],
    rounds=3,
    possible_on=_POSTGRESQL + _INNODB,
)

_DJANGO = Measure(
    "django",
    "Each job of a Django project makes one query with the ORM",
    [
        _ours("default settings", "django_jobs:default_settings", Scaled(20_000)),
        _ours("kept connections", "django_jobs:kept_connections", Scaled(20_000)),
    ],
    [Target("default settings", ["kept connections"], 0.5, 0.8)],
    rounds=3,
    usually_on=DATABASES,
)

_BULK_SEND = Measure(
    "bulk-send",
    "One call sends every message",
    [
        _ours("rowq", "send:bulk"),
        _peer("awa-pg", "awa:bulk", _USUAL),
        _peer("pgqueuer", "pgqueuer:bulk", _USUAL),
    ],
    [
        Target("rowq", ["awa-pg", "pgqueuer"], 1.5, 2.2, databases=_POSTGRESQL),
    ],
    rounds=_CLOSE_CALL,
    usually_on=DATABASES,
)

_SINGLE_SEND = Measure(
    "single-send",
    "One sender commits each message by itself",
    [
        _ours("rowq", "send:single", Scaled(10_000)),
        _peer("pgqueuer", "pgqueuer:single", Scaled(10_000)),
    ],
    [Target("rowq", ["pgqueuer"], 1, 1.5, databases=_POSTGRESQL)],
    rounds=_CLOSE_CALL,
)

_LATENCY = Measure(
    "latency",
    "From a send in one process to the handler of an idle worker in another",
    [_ours("rowq", "send:latency", Scaled(40)), _peer("pgqueuer", "pgqueuer:latency", Scaled(40))],
    [Target("rowq", ["pgqueuer"], 1, 0.6, _MS, _POSTGRESQL)],
    rounds=3,
)

_HINDERED = [
    _ours("future messages", "drain:behind_future_messages", future=_MILLION),
    _ours("long history", "drain:with_history", history=Scaled(5_000_000)),
    _ours("open snapshot", "drain:under_a_snapshot"),
    _ours("after a burst", "drain:after_a_burst"),
]
_CLIFFS = Measure(
    "cliffs",
    "The drain again, where a queue in SQL tends to slow down",
    [_ours("plain", "drain:plain"), *_HINDERED],
    [Target(one.name, ["plain"], 0.75, 0.9) for one in _HINDERED],
    rounds=3,
)

# Each option's messages, its arguments, and the share of the plain rate that it must and may reach.
_SWITCHED_ON: dict[str, tuple[int, dict[str, Any], float, float]] = {
    "rate, never reached": (30_000, {"rate": 10_000_000}, 0.5, 0.9),
    "max_running=1000": (30_000, {"max_running": 1000}, 0.4, 0.8),
    "at_most_once": (5_000, {"guarantee": "at_most_once"}, 0.08, 0.2),
    "every message keyed": (30_000, {"keyed": True}, 0.55, 0.8),
    "1,000 groups": (30_000, {"groups": 1000}, 0.35, 0.6),
    "one group": (1_000, {"groups": 1}, 0.02, 0.05),
    "one group, in runs": (20_000, {"groups": 1, "batch": 100, "group_runs": True}, 0.25, 0.5),
    "200 queues": (30_000, {"queues": 200}, 0.5, 0.8),
}
_OPTIONS = Measure(
    "options",
    "The drain again, with a limit, keys, groups or many queues",
    [
        _ours("plain", "options:drain", Scaled(30_000)),
        *(
            _ours(name, "options:drain", Scaled(count), **options)
            for name, (count, options, _, _) in _SWITCHED_ON.items()
        ),
    ],
    [Target(name, ["plain"], must, aim) for name, (_, _, must, aim) in _SWITCHED_ON.items()],
    rounds=_CLOSE_CALL,
)

_NO_HISTORY = Measure(
    "no-history",
    "The drain beside a queue that deletes a job at its ack",
    [
        _ours("rowq, history=False", "options:drain", history=False),
        _peer("graphile-worker", "graphile:drain", _USUAL, concurrency=24, local_queue=2000),
        _ours("rowq", "options:drain"),
    ],
    [
        Target("rowq, history=False", ["graphile-worker"], 1.1, 1.5),
        Target("rowq", ["graphile-worker"], aim=1),
    ],
    rounds=_CLOSE_CALL,
    possible_on=_POSTGRESQL,
)


def _as_it_grows(name: str, about: str, trial: str, figure: str) -> Measure:
    sizes = [
        _ours("short", trial, Scaled(20_000)),
        _ours("ten times as long", trial, Scaled(200_000)),
    ]
    target = Target("ten times as long", ["short"], 2, 1.1, figure)
    return Measure(name, about, sizes, [target], possible_on=_POSTGRESQL)


_OTHER_KIND = _as_it_grows(
    "other-kind",
    "What is read for a trickle of one kind, behind a backlog of another",
    "reads:behind_another_kind",
    "tuples/message",
)

_HELD_SNAPSHOT = _as_it_grows(
    "held-snapshot",
    "What is read for a trickle, after a stream of messages under a snapshot that is still held",
    "reads:under_a_snapshot",
    "pages/message",
)

_LIMITED_RECEIVE = Measure(
    "limited-receive",
    "The time to receive one message from a queue with `max_running`",
    [
        _ours("none running", "costs:limited_claim", None, running=0),
        _ours("many running", "costs:limited_claim", None, running=Scaled(5000)),
    ],
    [Target("many running", ["none running"], 2, 1, _MS)],
    rounds=3,
)

_FLOOD = Measure(
    "tenant-flood",
    "Until 20 quiet tenants have all started, behind one tenant's flood of 50 ms jobs",
    [_ours("rowq", "tenants:behind_a_flood", Scaled(50_000))],
    [Target("rowq", must=1, figure="s")],
)

_TENANTS = Measure(
    "tenants",
    "The drain again, with the messages of 1,000 tenants",
    [
        _ours("plain", "tenants:drain", Scaled(30_000)),
        _ours("1,000 tenants", "tenants:drain", Scaled(30_000), tenants=1000),
        _ours("each with a limit", "tenants:drain", Scaled(30_000), tenants=1000, max_running=20),
    ],
    [Target("1,000 tenants", ["plain"], 0.6, 0.8), Target("each with a limit", ["plain"])],
    rounds=3,
)

_IDLE_TENANTS = Measure(
    "idle-tenants",
    "The time to receive one message, beside tenants that are idle, paused or at their limit",
    [
        _ours("few", "tenants:claim_beside_idle", Scaled(1_000)),
        _ours("a hundred times as many", "tenants:claim_beside_idle", Scaled(100_000)),
    ],
    [Target("a hundred times as many", ["few"], 2, 1, _MS)],
    rounds=_CLOSE_CALL,
)

_WORKFLOWS = Measure(
    "workflows",
    "Workflows of five steps that do nothing, sent one by one",
    [
        _ours("rowq", "workflows:five_steps", Scaled(2000)),
        _peer("dbos", "dbos:five_steps", Scaled(500), concurrency=16),
    ],
    [Target("rowq", ["dbos"], 4, 10, databases=_POSTGRESQL)],
    rounds=3,
)

_FAN_OUT = Measure(
    "fan-out",
    "One workflow sends children, and sums their results",
    [
        _ours("rowq", "workflows:fan_out", Scaled(1000)),
        _peer("dbos", "dbos:fan_out", Scaled(1000), concurrency=16),
    ],
    [Target("rowq", ["dbos"], 20, 50, databases=_POSTGRESQL)],
    rounds=3,
)

_WIDE_FAN_OUT = Measure(
    "wide-fan-out",
    "The fan-out again, with many more children",
    [
        _ours("wide", "workflows:fan_out", Scaled(10_000)),
        _ours("ten times as wide", "workflows:fan_out", Scaled(100_000)),
    ],
    [Target("ten times as wide", ["wide"], 12, 10, "s")],
    rounds=3,
)

_SLEEPING = Measure(
    "sleeping",
    "A worker with nothing to do, beside workflows that sleep for a day",
    [
        _ours("one", "workflows:sleeping", Scaled(1, 1), seconds=Scaled(10, 2)),
        _ours("many", "workflows:sleeping", seconds=Scaled(10, 2)),
    ],
    [
        Target("many", ["one"], 1.2, 1, "statements/s"),
        Target("many", ["one"], figure="% of a core"),
    ],
)

_SCHEDULES = Measure(
    "schedules",
    "Saved schedules: an idle worker beside them, and a tick of all at once",
    [
        _ours("one", "schedules:waiting", Scaled(1, 1), seconds=Scaled(10, 2)),
        _ours("many", "schedules:waiting", seconds=Scaled(10, 2)),
        _ours("bulk send", "send:bulk"),
        _ours("due together", "schedules:due_together", Scaled(10_000)),
    ],
    [
        Target("many", ["one"], 1.2, 1, "statements/s"),
        Target("due together", ["bulk send"], 0.1, 0.3),
    ],
)

_PRUNING = Measure(
    "pruning",
    "History that a worker prunes for each message that it finishes, at full speed",
    [_ours("rowq", "pruning:beside_a_drain", Scaled(60_000))],
    [Target("rowq", must=1, figure="pruned/finished")],
)

_SPARK_READ = Measure(
    "spark-read",
    "Spark reads history in two partitions",
    [
        _ours("rowq", "spark:read", _MILLION, source="rowq"),
        _yardstick("JDBC", "spark:read", _MILLION, source="jdbc"),
    ],
    [Target("rowq", ["JDBC"], 2, 1, "s")],
    rounds=3,
    possible_on=_POSTGRESQL,
)

_SPARK_WRITE = Measure(
    "spark-write",
    "Spark sends messages from two partitions",
    [
        _ours("rowq", "spark:write", _MILLION, sink="rowq"),
        _yardstick("JDBC", "spark:write", _MILLION, sink="jdbc"),
    ],
    [Target("rowq", ["JDBC"], 1.7, 1, "s")],
    rounds=3,
    possible_on=_POSTGRESQL,
)

_SPARK_LOAD = Measure(
    "spark-load",
    "`rowq pipeline load` of one JSON Lines file, beside `spark.read` with the JDBC writer",
    [
        _ours("rowq", "spark:load", Scaled(2_000_000), loader="rowq"),
        _yardstick("JDBC", "spark:load", Scaled(2_000_000), loader="jdbc"),
        _ours("rowq, a tenth of the file", "spark:load", Scaled(200_000), loader="rowq"),
    ],
    [
        Target("rowq", ["JDBC"], 1.5, 1, "s"),
        Target("rowq", ["rowq, a tenth of the file"], 1.2, figure=_PEAK),
    ],
    rounds=3,
    possible_on=_POSTGRESQL,
)

_SPARK_RUN = Measure(
    "spark-run",
    "`rowq pipeline run --schema` to Parquet, beside a JDBC read that then moves the rows",
    [
        _ours("rowq", "spark:run", Scaled(400_000), job="rowq"),
        _yardstick("JDBC", "spark:run", Scaled(400_000), job="jdbc"),
    ],
    [Target("rowq", ["JDBC"], 5, 3, "s")],
    rounds=3,
    possible_on=_POSTGRESQL,
)

_MERGE = Measure(
    "delta-merge",
    "100,000 changes are merged into a Delta table of 5,000,000 rows",
    [
        _ours("rowq", "lake:merge", Scaled(5_000_000, 1000), merger="rowq"),
        _yardstick("deltalake", "lake:merge", Scaled(5_000_000, 1000), merger="deltalake"),
    ],
    [Target("rowq", ["deltalake"], 2, 1, "s")],
    rounds=3,
    usually_on=_SQLITE,  # No database takes part.
    possible_on=_SQLITE,
)

_MIRROR_TRIGGERS = Measure(
    "mirror-triggers",
    "An application inserts and updates single rows, each in its own transaction",
    [
        _ours("mirrored", "lake:single_writes", Scaled(10_000), is_mirrored=True),
        _yardstick("plain", "lake:single_writes", Scaled(10_000), is_mirrored=False),
    ],
    [Target("mirrored", ["plain"], 1.5, figure="ms a write")],
    rounds=_CLOSE_CALL,
    usually_on=DATABASES,
)

_HTTP = Measure(
    "http",
    "Clients of `rowq serve` receive and ack, one message a request",
    [_ours("rowq", "http:receive_and_ack", None, seconds=Scaled(60, 2), clients=32)],
    [Target("rowq", must=250, aim=1000, figure="requests/s"), Target("rowq", figure="ms p99")],
)

_REMOTE = Measure(
    "remote",
    "One worker process empties a queue through `rowq serve`, which shares the machine",
    [_ours("remote", "remote:through_a_server"), _ours("direct", "drain:plain")],
    [Target("remote", ["direct"], 0.15, 0.4)],
    rounds=3,
)

_PAGES = Measure(
    "pages",
    "The dashboard's pages, on a long queue with a long history",
    [_ours("rowq", "http:pages", None, rows=Scaled(1_000_000, 1000))],
    [],
)

_MEMORY = Measure(
    "memory",
    "A worker's resident memory over many messages, and over large ones",
    [
        _ours("small payloads", "memory:worker", _MILLION),
        _ours("1 MiB payloads", "memory:worker", Scaled(500), payload_bytes=1024 * 1024),
    ],
    [
        Target("small payloads", must=150, figure=_PEAK),
        Target("small payloads", figure=_GROWTH),
        Target("1 MiB payloads", must=150, figure=_PEAK),
    ],
)

_SEND_FILE = Measure(
    "send-file",
    "`rowq send --file` on JSON Lines, and on ten times as much",
    [_ours("short file", "commands:send_file"), _ours("long file", "commands:send_file", _MILLION)],
    [Target("long file", ["short file"]), Target("long file", ["short file"], figure=_PEAK)],
)

_GROUPS = Measure(
    "groups",
    "The time to receive one message from a backlog",
    [
        _ours("no groups", "costs:claim"),
        _ours("one huge group", "costs:claim", group="0"),
        _ours("a group each", "costs:claim", group="n"),
    ],
    [Target(name, ["no groups"], figure=_MS) for name in ("one huge group", "a group each")],
)

_PROCESSES = Measure(
    "processes",
    "`rowq worker --processes N` empties a queue",
    [_ours(f"N={n}", "commands:worker_processes", processes=n) for n in (1, 4, 16)],
    [Target("N=4", ["N=1"]), Target("N=16", ["N=1"])],
)

_IDLE = Measure(
    "idle",
    "A worker with nothing to do, for `count` seconds",
    [
        _ours("rowq", "costs:idle_worker", Scaled(10, 2)),
        _ours("200 queues", "costs:idle_worker", Scaled(10, 2), queues=200),
    ],
    [
        Target("200 queues", must=20, figure="statements/s"),
        Target("200 queues", ["rowq"], aim=1, figure="statements/s"),
    ],
)

_START_UP = Measure(
    "start-up",
    "A new process, from start to exit",
    [
        contestant(name, "commands:start_up", Scaled(5, 1), command=command)
        for contestant, name, command in [
            (_yardstick, "bare Python", ["python", "-c", "pass"]),
            (_ours, "import rowq", ["python", "-c", "import rowq"]),
            (_ours, "rowq.connect", ["python", "-c", "import rowq; rowq.connect()"]),
            (_ours, "rowq --help", ["rowq", "--help"]),
        ]
    ],
    [],
    usually_on=_SQLITE,
)

_DELETE = Measure(
    "delete",
    "Deleting half of a queue by a payload filter, while a worker drains it",
    [
        _ours("short queue", "memory:delete_by_filter", Scaled(100_000, 10_000)),
        _ours("long queue", "memory:delete_by_filter", Scaled(1_000_000, 20_000)),
    ],
    [
        Target("long queue", ["short queue"], figure=_PEAK),
        Target("long queue", must=1, figure="drained/s"),
    ],
)

MEASURES = {
    measure.name: measure
    for measure in (
        _DRAIN,
        _EXACTLY_ONCE,
        _DJANGO,
        _BULK_SEND,
        _SINGLE_SEND,
        _LATENCY,
        _CLIFFS,
        _OPTIONS,
        _NO_HISTORY,
        _OTHER_KIND,
        _HELD_SNAPSHOT,
        _LIMITED_RECEIVE,
        _FLOOD,
        _TENANTS,
        _IDLE_TENANTS,
        _WORKFLOWS,
        _FAN_OUT,
        _WIDE_FAN_OUT,
        _SLEEPING,
        _SCHEDULES,
        _PRUNING,
        _SPARK_READ,
        _SPARK_WRITE,
        _SPARK_LOAD,
        _SPARK_RUN,
        _MERGE,
        _MIRROR_TRIGGERS,
        _HTTP,
        _REMOTE,
        _MEMORY,
        _SEND_FILE,
        _GROUPS,
        _PROCESSES,
        _IDLE,
        _START_UP,
        _DELETE,
        _PAGES,
    )
}
