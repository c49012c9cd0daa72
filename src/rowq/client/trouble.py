"""The checks of queues, workers, schedules and streams, which doctor and the dashboard share."""

import shlex
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from rowq.client.calls import Address
from rowq.model import figures
from rowq.model.error_text import count_groups
from rowq.model.flow import Flow
from rowq.model.limits import fit_text
from rowq.model.streaming import ExportInfo, StreamInfo
from rowq.model.time import to_moment
from rowq.store import queues, schedules, workers
from rowq.store.connections.database import Database
from rowq.store.dialects import diagnostics
from rowq.store.messages import due
from rowq.store.pipeline import exports, mirrors, streams
from rowq.store.reads import overview
from rowq.store.statement import Op, Tx
from rowq.store.workflows.tables import awaited_queues, diverged


class Finding(msgspec.Struct, frozen=True):
    level: Literal["ok", "note", "warning", "error"]
    check: str
    text: str
    remedy: str | None = None


PATIENCE_SECONDS = 300  # After this a wait, or a stream's silence, counts as long.
MOST_PENDING = 10_000  # An export's backlog is counted this far.
_LATE = timedelta(seconds=schedules.CHECK_SECONDS)
_LATELY = timedelta(hours=1)
_MOST_NAMED = 5
# Failures are a warning from this many on, unless ten times as many jobs succeeded in `patience`.
_MANY_FAILURES = 10
_SAMPLED_ERRORS = 200


class Roll(msgspec.Struct, frozen=True):
    """Who is at work, and who should be."""

    now: datetime
    patience: float
    workers: list[figures.WorkerInfo]
    lost_workers: list[figures.WorkerInfo]  # They stopped reporting, and did not sign off.
    declarations: list[figures.Declared]
    schedules: list[figures.ScheduleInfo]  # Those that are overdue.
    streams: list[StreamInfo]
    exports: list[ExportInfo]

    def is_silent(self, one: StreamInfo | ExportInfo) -> bool:
        return (self.now - one.seen_at).total_seconds() >= self.patience

    def is_overdue(self, schedule: figures.ScheduleInfo) -> bool:
        return schedule.next_at is not None and schedule.next_at < self.now - _LATE

    def served(self) -> set[str]:
        """The queues that a worker or a stream takes from."""
        streamed = {one.queue for one in self.streams if not self.is_silent(one)}
        return streamed | {name for worker in self.workers for name in worker.queues}

    def within(self, reaches: Callable[[str], bool]) -> Self:
        """Only what concerns some queues. An export reads the history of all."""

        def narrowed(everyone: list[figures.WorkerInfo]) -> list[figures.WorkerInfo]:
            theirs = [replace(one, queues=list(filter(reaches, one.queues))) for one in everyone]
            return [one for one in theirs if one.queues]

        return replace(
            self,
            workers=narrowed(self.workers),
            lost_workers=narrowed(self.lost_workers),
            schedules=[one for one in self.schedules if reaches(one.queue)],
            streams=[one for one in self.streams if reaches(one.queue)],
            exports=[],
        )


def read_roll(database: Database, patience: float = PATIENCE_SECONDS) -> Flow[Roll]:
    def reading(tx: Tx) -> Op[Roll]:
        return Roll(
            now=to_moment((yield from diagnostics.now(tx.dialect))),
            patience=patience,
            workers=(yield from workers.alive(tx)),
            lost_workers=(yield from workers.lost(tx)),
            declarations=(yield from workers.declarations(tx)),
            schedules=(yield from schedules.overdue(tx)),
            streams=(yield from streams.listing(tx)),
            exports=(yield from exports.listing(tx, most=MOST_PENDING)),
        )

    return database.read(reading)


def of_queue(
    address: Address, depth: figures.Depth, endings: dict[str, figures.Endings], roll: Roll
) -> Flow[list[Finding]]:
    """`endings` are those of the last hour."""
    queue, ready, dead = address.queue, depth.counts["ready"], depth.counts["dead"]
    findings = yield from _failures(address, depth, endings, roll)
    is_unserved = ready.value and not depth.paused and queue not in roll.served()
    findings += (silent := list(_gone_silent(queue, depth, roll)))
    is_explained = is_unserved and silent
    if is_unserved and (yield from address.database.read(partial(_is_for_people, queue=queue))):
        text = f"{queue} has {_number(ready)} ready, for people to take."
        findings.append(Finding("note", "people", text))
    elif ready.value and not is_explained and (cause := _why_waiting(queue, depth, roll)):
        text = f"{queue} has {_number(ready)} ready, {cause[0]}."
        findings.append(Finding("warning", "queues", text, cause[1]))
    if ready.value and queue in roll.served():
        kinds = yield from address.read_by_index(due.unhandled_kinds, roll.declarations)
        if kinds:
            listed = ", ".join(sorted(map(repr, kinds)))
            text = f"No live worker of {queue} takes its due messages of kind {listed}."
            remedy = "Deploy a handler for them, or give a renamed task `aliases`."
            findings.append(Finding("warning", "queues", text, remedy))
    if dead.value and not any(one.check == "dead" for one in findings):
        command = f"rowq count {shlex.quote(queue)} --state dead --by error"
        remedy = f"See why with `{command}`, then requeue or delete."
        findings.append(Finding("note", "queues", f"{queue} has {_number(dead)} dead.", remedy))
    return findings


def of_mirrors(database: Database, roll: Roll) -> Flow[list[Finding]]:
    """This counts every waiting change."""
    findings = []
    for one in (yield from database.read(mirrors.listing)):
        command = f"rowq pipeline mirror {shlex.quote(one.name)}"
        text = f"The mirror of {one.name} has {one.backlog:,} changes to take"
        text += f", the oldest for {one.oldest_age:,.0f} s" if one.oldest_age else ""
        is_run = one.seen_at and (roll.now - one.seen_at).total_seconds() < roll.patience
        if one.backlog and not is_run:
            to = shlex.quote(one.location or "DIR")
            remedy = f"Run `{command} --to {to}`, or remove its triggers with `{command} --drop`."
            findings.append(Finding("warning", "mirrors", f"{text}, and nobody runs it.", remedy))
        elif one.oldest_age is not None and one.oldest_age >= roll.patience:
            remedy = "Give it more executors and --partitions, or a shorter --trigger."
            findings.append(Finding("warning", "mirrors", f"{text}.", remedy))
        else:
            findings.append(Finding("ok", "mirrors", f"{text}."))
    return findings


def _failures(
    address: Address, depth: figures.Depth, endings: dict[str, figures.Endings], roll: Roll
) -> Flow[list[Finding]]:
    ticks = endings["done"].ticks
    done = sum(n for tick, n in ticks.items() if tick * figures.TICK_SECONDS < roll.patience)
    failed = {"dead": endings["dead"].count, "retrying": depth.counts["retrying"]}
    grave = [state for state, one in failed.items() if one.value >= max(_MANY_FAILURES, done / 10)]
    if not grave and not failed["retrying"].value:
        return []
    name, findings = shlex.quote(address.queue), []
    rows = min(max(one.value for one in failed.values()), _SAMPLED_ERRORS)
    errors = yield from address.read_by_index(overview.errors, rows)
    for state, fate, edit in (
        ("dead", "that died in the last hour", "requeue them"),
        ("retrying", "that failed and wait to be retried", "reschedule them to retry at once"),
    ):
        if state in grave or (state == "retrying" and failed[state].value):
            groups = count_groups(errors[state][0])
            text = f"{address.queue} has {_number(failed[state])} {fate}."
            for group, _ in groups.most_common(1):
                which = "commonest error" if len(groups) > 1 else "error"
                text += f" The {which}: {fit_text(group or 'none was recorded', 200)}"
            command = f"rowq count {name} --state {state} --by error_group"
            remedy = f"See the errors with `{command}`. Mend their cause, then {edit}."
            findings.append(Finding("warning" if state in grave else "note", state, text, remedy))
    return findings


def _gone_silent(queue: str, depth: figures.Depth, roll: Roll) -> Iterator[Finding]:
    """Of those that took from the queue, and have left work behind."""
    is_unserved, ready = queue not in roll.served(), depth.counts["ready"].value
    for one in roll.streams:
        if one.queue == queue and roll.is_silent(one) and (one.held or (ready and is_unserved)):
            text = f"The stream {one.name} holds {one.held:,} of {queue}'s messages"
            yield _silence(one, text if one.held else f"The stream {one.name} reads {queue}", roll)
    lost = [one for one in roll.lost_workers if queue in one.queues and is_unserved]
    left = {state: depth.counts[state] for state in ("running", "ready", "retrying")}
    work = " and ".join(f"{_number(one)} {state}" for state, one in left.items() if one.value)
    if lost and work and (left["running"].value or lost[0].seen_at > roll.now - _LATELY):
        last = f"process {lost[0].pid} on {lost[0].host}"
        text = f"{queue} has {work}, and no worker: {last} went silent without stopping."
        remedy = (
            "Look in its log for a kill or a freeze, and start it again. The jobs that it was "
            "running then run again, once their leases end."
        )
        yield Finding("warning", "queues", text, remedy)


def unreadable(queue: str, error: object) -> Finding:
    """An attached table may have been dropped or altered."""
    remedy = "Mend the table or, if it is gone for good, delete its row in rowq_queues."
    return Finding("warning", "queues", f"{queue} cannot be read: {error}", remedy)


def of_workflows(database: Database, roll: Roll) -> Flow[list[Finding]]:
    """This reads every child that a workflow waits for."""
    findings, served = [], roll.served()
    for queue, children, workflows, first in (yield from database.read(awaited_queues)):
        if queue not in served:
            text = f"{queue} has no worker, and holds up workflow {first}{_and_more(workflows - 1)}"
            text += f" with {children:,} ready."
            remedy = "Start `rowq worker` for it, unless people or `receive` take from it."
            findings.append(Finding("warning", "workflows", text, remedy))
    for queue, error, count, first in (yield from database.read(diverged)):
        text = f"{queue}, workflow {first}{_and_more(count - 1)}: {error}"
        findings.append(Finding("warning", "workflows", text))
    return findings


def _and_more(count: int) -> str:
    return f" and {count:,} more" if count > 0 else ""


def of_workers(roll: Roll) -> Iterator[Finding]:
    if lost := [one for one in roll.lost_workers if one.seen_at > roll.now - _LATELY]:
        names = [f"process {one.pid} on {one.host}" for one in lost[:_MOST_NAMED]]
        more = _and_more(len(lost) - len(names))
        text = f"These workers went silent without stopping: {', '.join(names)}{more}."
        remedy = "Look in their logs for a kill or a freeze. Their jobs return when the leases end."
        yield Finding("note", "workers", text, remedy)


def of_schedules(roll: Roll) -> Iterator[Finding]:
    for one in roll.schedules:
        text = f"The schedule {one.name} was due at {one.next_at:%Y-%m-%d %H:%M} UTC, and not sent."
        which = "with the database's URL" if one.saved else "that declares it"
        yield Finding("warning", "schedules", text, f"Start a worker {which}.")


def of_exports(roll: Roll) -> Iterator[Finding]:
    for one in roll.exports:
        if one.pending and roll.is_silent(one):
            rows = _number(figures.Count(one.pending, one.pending >= MOST_PENDING))
            text = f"The export {one.name} keeps {rows} rows of history from being pruned"
            yield _silence(one, text, roll)


def _silence(one: StreamInfo | ExportInfo, text: str, roll: Roll) -> Finding:
    silence = f"and has been silent for {(roll.now - one.seen_at).total_seconds():,.0f} s"
    release = f"rowq pipeline release {shlex.quote(one.name)}"
    remedy = f"Start it again from its checkpoint, or give it up with `{release}`."
    return Finding("warning", "streams", f"{text}, {silence}.", remedy)


def _is_for_people(tx: Tx, queue: str) -> Op[bool]:
    settings = (yield from queues.settings_of(tx.dialect, [queue]))[queue]
    return bool(settings.outcomes or settings.stages or settings.second_person)


def _why_waiting(queue: str, depth: figures.Depth, roll: Roll) -> tuple[str, str] | None:
    """Why ready messages are not being taken, and the remedy."""
    name, age = shlex.quote(queue), depth.oldest_ready_age or 0
    if depth.paused:
        return "and is paused", f"Run `rowq resume {name}`."
    if queue not in roll.served() and not depth.counts["running"].value:
        return "and no worker", "Start `rowq worker`, unless people or `receive` take from it."
    if age >= roll.patience:
        return f"the oldest for {age:,.0f} s", (
            f"Add workers, look for limits with `rowq configure {name}`, or for a kind that has "
            f"no handler with `rowq count {name} --state ready --by kind`."
        )
    return None


def _number(count: figures.Count) -> str:
    return f"{count.value:,}{'+' * count.is_capped}"
