"""The checker passes sound evidence, and each of its rules catches the flaw that it is for."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from tests.chaos.checker import check
from tests.chaos.evidence import Evidence
from tests.chaos.ledger import children_of


class Story(Evidence):
    """Two grouped messages, an order, a rollback and a streamed row, all as promised."""

    def __init__(self) -> None:
        super().__init__([], [], [], [], [], [], lease=10)
        for name in ("first", "second"):
            self.send(name, "confirmed", group="g")
            self.work(name)
        self.send("ordered", "confirmed", style="transactional")
        self.orders.append({"name": "ordered"})
        self.work("ordered")
        self.send("undone", "rolled_back", style="transactional")
        self.send("streamed", "confirmed", queue="stream")
        self.end("streamed", None, "stream")
        self.parquet.append({"payload": payload("streamed")})
        self.mirrored, self.lake = [{"id": 1, "note": "a"}], [{"id": 1, "note": "a"}]

    def note(self, event, **facts):
        self.records.append({"event": event, "at": len(self.records), **facts})

    def send(self, name, outcome, *, queue="exactly_once", style="keyed", group=None, more=()):
        payloads = [payload(one) for one in (name, *more)]
        self.note("sending", name=name, queue=queue, style=style, group=group, payloads=payloads)
        if outcome:
            self.note("sent", name=name, outcome=outcome)

    def claim(self, name, run, **facts):
        claimed_at = f"{2000 + len(self.records)}-01-01"
        self.note("started", name=name, run=run, claimed_at=claimed_at, **facts)

    def run_once(self, *runs, **ending):
        self.send("once", "confirmed", queue="at_most_once")
        for run in runs:
            self.claim("once", run)
        self.end("once", runs[-1], "at_most_once", **ending)

    def hold_together(self, seconds, first_ends="left"):
        """A second worker takes a group over at 110, and the first runs on for `seconds`."""
        self.send("shared", "confirmed", queue="at_least_once", group="h")
        self.claim("shared", "cut off", by="worker0.1", group="h", at=100)
        self.claim("shared", "heir", by="worker1.1", group="h", at=110)
        self.note(first_ends, run="cut off", who="worker0.1", at=110 + seconds)
        self.note("ended", run="heir", by="worker1.1", at=200)
        self.end("shared", "heir", "at_least_once")

    def recover(self, seconds, started_at=101, queues=("at_least_once",)):
        """A fault ends at 100, and a message is stored as done `seconds` later."""
        self.note("fault_ended", kind="a fault", queues=queues, at=100, wall_clock=5_000)
        self.send("probe", "confirmed", queue="at_least_once")
        self.claim("probe", "probing", at=started_at)
        self.end("probe", "probing", "at_least_once", finished_at=5_000 + seconds)

    def run_for_a_tenant(self, jobs, acked_after=1):
        """They all run between 100 and 110."""
        for name in (f"job {number}" for number in range(jobs)):
            self.send(name, "confirmed", queue="tenants")
            self.records[-2]["tenant"] = "ada"
            self.claim(name, name, at=100)
            claimed_at = datetime.fromisoformat(self.records[-1]["claimed_at"]).timestamp()
            self.note("ended", run=name, at=110)
            self.end(name, name, "tenants", tenant="ada", finished_at=claimed_at + acked_after)

    def run_workflow(self, effects=("one", "two")):
        self.send("flow", "confirmed", queue="workflows")
        self.effects += [{"name": "flow", "run": run} for run in effects]
        for child in children_of("flow"):
            self.claim(child, child)
            self.end(child, child, "at_least_once")
        self.end("flow", " ".join(["one", "two", *children_of("flow")]), "workflows")

    def work(self, name):
        self.claim(name, f"run of {name}")
        self.note("ended", run=f"run of {name}")
        self.effects.append({"name": name, "run": f"run of {name}"})
        self.end(name, f"run of {name}")

    def end(self, name, run, queue="exactly_once", **facts):
        row = {"id": len(self.history), "queue": queue, "payload": payload(name), "result": run}
        self.history.append(row | {"state": "done", "last_error": None} | facts)


def payload(name):
    return {"name": name, "fate": "plain"}


def broken(story):
    return [promise for promise, violations in check(story).items() if violations]


FLAWS = {
    "no confirmed send is lost": {
        "missing": lambda s: s.send("lost", "confirmed"),
        "altered": lambda s: s.history[0]["payload"].update(extra=1),
        "with another's tenant": lambda s: s.history[0].update(tenant="bob"),
        "with another's id": lambda s: s.records[1].update(ids=[99]),
    },
    "no rolled-back or refused send appears": {
        "refused": lambda s: (s.send("ghost", "refused"), s.work("ghost")),
        "seen only by a handler": lambda s: s.claim("undone", "early"),
        "from a handler that rolled back": lambda s: s.work("first>"),
    },
    "a send happens whole, and once": {
        "half a batch": lambda s: (s.send("a", "in_doubt", more=["b"]), s.work("a")),
        "order without message": lambda s: s.orders.append({"name": "undone"}),
        "message without order": lambda s: s.orders.clear(),
        "id reused": lambda s: s.history[1].update(id=0),
        "child sent twice": lambda s: (s.run_workflow(), s.end(*["flow>http"] * 2, "http")),
        "key sent twice": lambda s: s.end("ordered", "run of ordered"),
    },
    "an exactly_once effect happens once": {
        "doubled": lambda s: s.effects.append({"name": "first", "run": "late"}),
        "missing": lambda s: s.effects.pop(),
    },
    "a workflow takes each step once": {
        "doubled": lambda s: s.run_workflow(("one", "again", "two")),
        "missing": lambda s: s.run_workflow(("one",)),
    },
    "a tenant keeps its limit": {"one too many": lambda s: s.run_for_a_tenant(3)},
    "an at_most_once job starts at most once": {"twice": lambda s: s.run_once("one", "two")},
    "only the last holder settles": {
        "superseded": lambda s: s.claim("ordered", "later"),
        "two endings": lambda s: s.history.append(s.history[2]),
        "false LeaseLost": lambda s: s.note("fenced", run="run of first"),
    },
    "group order holds": {
        "finished early": lambda s: s.history.reverse(),
        "overlapped": lambda s: s.events("ended")[0].update(at=99),
    },
    "a group has one holder": {
        "told too late": lambda s: s.hold_together(11),
        "never told, until it was killed": lambda s: s.hold_together(11, first_ends="killed"),
        "frozen for only a part of it": lambda s: (
            s.hold_together(30),
            s.note("thawed", who="worker0.1", since=90, at=125),
        ),
    },
    "a queue recovers within three leases": {
        "late": lambda s: s.recover(31),
        "only finished what it had begun": lambda s: s.recover(1, started_at=99),
        "another never did": lambda s: s.recover(1, queues=("at_least_once", "http")),
    },
    "the stream writes each message once": {
        "twice": lambda s: s.parquet.append(s.parquet[0]),
        "never": lambda s: s.parquet.clear(),
    },
    "a mirror ends equal to its table": {
        "stale": lambda s: s.mirrored[0].update(note="b"),
        "doubled": lambda s: s.lake.append(s.lake[0]),
        "lost": lambda s: s.lake.clear(),
    },
    "everything ends": {
        "still live": lambda s: s.live.append(s.history.pop()),
        "dead": lambda s: (s.history[2].update(state="dead"), s.effects.pop()),
        "at_most_once dead for no reason": lambda s: s.run_once("one", state="dead"),
        "a process died": lambda s: s.note("died", who="worker0.1", why="KeyError"),
        "stalled": lambda s: s.note("stalled", why="Waited"),
    },
}


def test_sound_evidence_breaks_no_promise():
    assert broken(Story()) == []


NEAR_MISSES = {
    "at_most_once dead with its worker": lambda s: s.run_once(
        "one", state="dead", last_error="Not finished, and at_most_once forbids another run"
    ),
    "a workflow": lambda s: s.run_workflow(),
    "a tenant at its limit": lambda s: s.run_for_a_tenant(2),
    "a tenant's jobs that had outlived their leases": lambda s: s.run_for_a_tenant(3, 5),
    "a holder told within a lease": lambda s: s.hold_together(9),
    "a holder killed before its heir began": lambda s: s.hold_together(-5, first_ends="killed"),
    "a holder that was frozen": lambda s: (
        s.hold_together(30),
        s.note("thawed", who="worker0.1", since=105, at=139),
    ),
    "recovery just in time": lambda s: s.recover(29),
}


@pytest.mark.parametrize("what", NEAR_MISSES)
def test_what_the_promises_allow_breaks_none(what):
    story = Story()
    NEAR_MISSES[what](story)

    assert broken(story) == []


@pytest.mark.parametrize("outcome", ["in_doubt", None])
def test_send_in_doubt_or_cut_short_by_a_kill_may_go_either_way(outcome):
    story = Story()
    story.send("committed", outcome)
    story.work("committed")
    story.send("never arrived", outcome)

    assert broken(story) == []


@pytest.mark.parametrize(
    ("promise", "flaw"), [(promise, flaw) for promise, flaws in FLAWS.items() for flaw in flaws]
)
def test_flaw_breaks_its_own_promise_and_no_other(promise, flaw):
    story = Story()
    FLAWS[promise][flaw](story)

    assert broken(story) == [promise]


def test_checker_imports_nothing_from_rowq():
    program = "import sys, tests.chaos.checker; sys.exit('rowq' in sys.modules)"

    assert subprocess.call([sys.executable, "-c", program], cwd=Path(__file__).parents[2]) == 0
