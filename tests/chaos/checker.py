"""Holds a run's evidence against the promises. It imports nothing from rowq."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from operator import itemgetter

from tests.chaos.evidence import Evidence
from tests.chaos.ledger import Ledger, by, children_of, name_of, was_lost_once
from tests.chaos.timing_rules import groups_have_one_holder, queues_recover, tenants_keep_limits


def confirmed_sends_are_kept(ledger: Ledger) -> Iterator[str]:
    for name, send in ledger.sends.items():
        if ledger.verdict(send) != "confirmed":
            continue
        rows = ledger.present(send)
        for payload in send["payloads"]:
            kept = [
                (row["queue"], row.get("tenant"), row["payload"])
                for row in ledger.rows[payload["name"]]
            ]
            if (send["queue"], send.get("tenant"), payload) not in kept:
                yield f"{payload['name']} was confirmed, and is missing or altered"
        if set(ids := ledger.answers[name][-1].get("ids", ())) - {row["id"] for row in rows}:
            yield f"{name} was confirmed with the ids {ids}, which are not its own"
    for name in ledger.follow_ups():
        if not ledger.rows[name]:
            yield f"{name} was sent by a handler that committed, and is missing"


def undone_sends_never_appear(ledger: Ledger) -> Iterator[str]:
    sends = [send for send in ledger.sends.values() if ledger.verdict(send) != "undone"]
    possible = {payload["name"] for send in sends for payload in send["payloads"]}
    appeared = {name for seen in (ledger.rows, ledger.runs) for name in seen if seen[name]}
    for name in appeared - possible - ledger.follow_ups():
        yield f"{name} appeared, though its send was rolled back or refused"


def sends_are_atomic_and_single(ledger: Ledger) -> Iterator[str]:
    orders = {order["name"] for order in ledger.evidence.orders}
    for name, send in ledger.sends.items():
        found = {name_of(row) for row in ledger.present(send)}
        if 0 < len(found) < len(send["payloads"]):
            yield f"{name} was sent in part"
        if send["style"] == "transactional" and bool(found) != (name in orders):
            yield f"{name} and its order did not commit together"
    for name, rows in ledger.rows.items():
        if len({row["id"] for row in rows}) > 1:
            yield f"{name} became {len(rows)} messages"
    for id_, rows in by(ledger.evidence.live + ledger.evidence.history, itemgetter("id")).items():
        if len(set(map(name_of, rows))) > 1:
            yield f"The id {id_} was given to {len(rows)} messages"


def effects_happen_exactly_once(ledger: Ledger) -> Iterator[str]:
    done = ledger.done_on("exactly_once")
    for name in done.keys() | ledger.effects.keys() - ledger.done_on("workflows").keys():
        runs = [effect["run"] for effect in ledger.effects[name]]
        if runs != (acked := [done[name]["result"]] if name in done else []):
            yield f"{name} has the effects of the runs {runs}, and the ack of {acked}"


def workflows_take_each_step_once(ledger: Ledger) -> Iterator[str]:
    for name, row in ledger.done_on("workflows").items():
        effects = [effect["run"] for effect in ledger.effects[name]]
        answers = [ledger.done.get(child, {}).get("result") for child in children_of(name)]
        if row["result"].split() != effects + answers:
            yield f"{name} saw {row['result']}, but had the effects {effects} and answers {answers}"


def at_most_once_jobs_start_once(ledger: Ledger) -> Iterator[str]:
    for name, runs in ledger.runs.items():
        if len(runs) > 1 and any(row["queue"] == "at_most_once" for row in ledger.rows[name]):
            yield f"{name} was started {len(runs)} times"


def one_holder_settles(ledger: Ledger) -> Iterator[str]:
    acked, fenced = ({a["run"] for a in ledger.evidence.events(e)} for e in ("acked", "fenced"))
    for name, rows in ledger.rows.items():
        if len(rows) > len({row["id"] for row in rows}):
            yield f"{name} ended twice, or ended and is still live"
        winner = ledger.done[name]["result"] if name in ledger.done else None
        claims = {r["run"]: datetime.fromisoformat(r["claimed_at"]) for r in ledger.runs[name]}
        for run in claims.keys() & acked - {winner}:
            yield f"{name}: the run {run} was told that its ack held, but {winner} settled it"
        if name not in ledger.done or ledger.done[name]["queue"] in ("stream", "workflows"):
            continue
        if winner not in claims:
            yield f"{name} is done, but by no run of it"
        elif claims[winner] < max(claims.values()):
            yield f"{name} was settled by the run {winner} after another had claimed it"
        elif winner in fenced:
            yield f"{name}: the run {winner} was told that its lease was lost, but settled it"


def groups_keep_their_order(ledger: Ledger) -> Iterator[str]:
    places = {name_of(row): place for place, row in enumerate(ledger.evidence.history)}
    ended_at = {record["run"]: record["at"] for record in ledger.evidence.events("ended")}
    grouped = [send for send in ledger.sends.values() if send["group"]]
    for sends in by(grouped, itemgetter("queue", "group")).values():
        names = [name_of(row) for send in sends for row in ledger.present(send)]
        for first, second in pairwise(dict.fromkeys(names)):
            if second in places and places.get(first, len(places)) > places[second]:
                yield f"{second} finished before {first}"
            released_at = ended_at.get(ledger.done.get(first, {}).get("result"), 0)
            if any(run["at"] < released_at for run in ledger.runs[second]):
                yield f"{second} started before {first} had ended"


def the_stream_writes_each_once(ledger: Ledger) -> Iterator[str]:
    written = Counter(map(name_of, ledger.evidence.parquet))
    for name in ledger.done_on("stream").keys() | written.keys():
        if written[name] != 1 or not ledger.rows[name]:
            yield f"{name} is in the Parquet {written[name]} times"


def the_lake_equals_the_table(ledger: Ledger) -> Iterator[str]:
    table, lake = (
        Counter((row["id"], row["note"]) for row in rows)
        for rows in (ledger.evidence.mirrored, ledger.evidence.lake)
    )
    yield from (f"{row} is missing from the lake" for row in table - lake)
    yield from (f"{row} is in the lake twice, or not in the table" for row in lake - table)


def everything_ends(ledger: Ledger) -> Iterator[str]:
    evidence = ledger.evidence
    yield from (stall["why"] for stall in evidence.events("stalled"))
    yield from (f"{death['who']} died: {death['why']}" for death in evidence.events("died"))
    yield from (f"{name_of(row)} is still live: {row}" for row in evidence.live)
    for row in evidence.history:
        if row["state"] != _proper_end(row):
            yield f"{name_of(row)} is {row['state']}: {row['last_error']}"


def _proper_end(row: dict) -> str:
    fate = row["payload"]["fate"]
    if row["queue"] == "at_most_once" and (fate == "fails_once" or was_lost_once(row)):
        return "dead"
    return "dead" if fate == "dies" and row["queue"] not in ("stream", "workflows") else "done"


RULES = {
    "no confirmed send is lost": confirmed_sends_are_kept,
    "no rolled-back or refused send appears": undone_sends_never_appear,
    "a send happens whole, and once": sends_are_atomic_and_single,
    "an exactly_once effect happens once": effects_happen_exactly_once,
    "a workflow takes each step once": workflows_take_each_step_once,
    "an at_most_once job starts at most once": at_most_once_jobs_start_once,
    "only the last holder settles": one_holder_settles,
    "group order holds": groups_keep_their_order,
    "a group has one holder": groups_have_one_holder,
    "a tenant keeps its limit": tenants_keep_limits,
    "a queue recovers within three leases": queues_recover,
    "the stream writes each message once": the_stream_writes_each_once,
    "a mirror ends equal to its table": the_lake_equals_the_table,
    "everything ends": everything_ends,
}


def check(evidence: Evidence) -> dict[str, list[str]]:
    """The violations of each promise."""
    ledger = Ledger(evidence)
    return {promise: list(rule(ledger)) for promise, rule in RULES.items()}
