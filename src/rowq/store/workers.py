"""The list of workers. No lease depends on it."""

from collections.abc import Sequence

import msgspec

from rowq.model.figures import REPORT_SECONDS, Declared, WorkerInfo, WorkerReport
from rowq.model.payload import read_json, write_json
from rowq.model.time import to_moment
from rowq.store import queues
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table

WORKERS = Table("rowq_workers", name="name")
SILENT_SECONDS = 3 * REPORT_SECONDS
_MOST_LOST = 100


def report(tx: Tx, worker: WorkerReport, schedules: Sequence[str] = ()) -> Op[None]:
    facts = msgspec.structs.asdict(worker)
    facts["queues"] = write_json(worker.queues)
    tests = dict.fromkeys(worker.queues) | facts.pop("tests")
    facts["declared"] = msgspec.json.encode(Declared(tests, list(schedules))).decode()
    return WORKERS.put(tx.dialect, facts, seen_at=tx.dialect.now)


def sign_off(tx: Tx, name: str) -> Op[None]:
    yield from WORKERS.delete(tx.dialect, [(name,)])


def declarations(tx: Tx) -> Op[list[Declared]]:
    """Of the live workers."""
    records = yield from Binder().fetch(
        f"SELECT declared FROM rowq_workers WHERE seen_at > {tx.dialect.from_now(-SILENT_SECONDS)}"
    )
    return [msgspec.json.decode(declared, type=Declared) for (declared,) in records]


def alive(tx: Tx) -> Op[list[WorkerInfo]]:
    return _listed(tx, f"seen_at > {tx.dialect.from_now(-SILENT_SECONDS)} ORDER BY name")


def known_queues(tx: Tx) -> Op[set[str]]:
    """The queues that have been used, or that a worker waits on."""
    used = yield from queues.names(tx)
    return set(used).union(*[one.queues for one in (yield from alive(tx))])


def lost(tx: Tx) -> Op[list[WorkerInfo]]:
    """The latest of those that stopped reporting and did not sign off, as when they are killed."""
    since = tx.dialect.from_now(-SILENT_SECONDS)
    return _listed(tx, f"seen_at <= {since} ORDER BY seen_at DESC LIMIT {_MOST_LOST}")


def _listed(tx: Tx, where: str) -> Op[list[WorkerInfo]]:
    dialect = tx.dialect
    records = yield from Binder().fetch(
        "SELECT name, host, pid, queues, concurrency, running, "
        f"{dialect.micros('started_at')}, {dialect.micros('seen_at')} FROM rowq_workers "
        f"WHERE {where}"
    )
    return [
        WorkerInfo(
            name, host, pid, read_json(queues), slots, running, to_moment(started), to_moment(seen)
        )
        for name, host, pid, queues, slots, running, started, seen in records
    ]
