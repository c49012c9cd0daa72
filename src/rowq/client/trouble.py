"""The checks of queues, workers, schedules and streams, which doctor and the dashboard share."""

import shlex
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from rowq.client.address import Address
from rowq.model.figures import Count, Declared, Depth, ScheduleInfo, WorkerInfo
from rowq.model.flow import Flow
from rowq.model.streaming import ExportInfo, StreamInfo
from rowq.model.time import to_moment
from rowq.store import queues, schedules, workers
from rowq.store.connections.database import Database
from rowq.store.dialects import diagnostics
from rowq.store.messages import due
from rowq.store.pipeline import exports, mirrors, streams
from rowq.store.statement import Op, Tx
from rowq.store.workflows.tables import awaited_queues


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


class Roll(msgspec.Struct, frozen=True):
    """Who is at work, and who should be."""

    now: datetime
    patience: float
    workers: list[WorkerInfo]
    lost_workers: list[WorkerInfo]  # They stopped reporting, and did not sign off.
    declarations: list[Declared]
    schedules: list[ScheduleInfo]  # Those that are overdue.
    streams: list[StreamInfo]
    exports: list[ExportInfo]

    def is_silent(self, one: StreamInfo | ExportInfo) -> bool:
        return (self.now - one.seen_at).total_seconds() >= self.patience

    def is_overdue(self, schedule: ScheduleInfo) -> bool:
        return schedule.next_at is not None and schedule.next_at < self.now - _LATE

    def served(self) -> set[str]:
        """The queues that a worker or a stream takes from."""
        streamed = {one.queue for one in self.streams if not self.is_silent(one)}
        return streamed | {name for worker in self.workers for name in worker.queues}

    def within(self, reaches: Callable[[str], bool]) -> Self:
        """Only what concerns some queues. An export reads the history of all."""

        def narrowed(everyone: list[WorkerInfo]) -> list[WorkerInfo]:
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


def of_queue(address: Address, depth: Depth, roll: Roll) -> Flow[list[Finding]]:
    queue, ready, dead = address.queue, depth.counts["ready"], depth.counts["dead"]
    findings = []
    is_unserved = ready.value and not depth.paused and queue not in roll.served()
    if is_unserved and (yield from address.database.read(partial(_is_for_people, queue=queue))):
        text = f"{queue} has {_number(ready)} ready, for people to take."
        findings.append(Finding("note", "people", text))
    elif ready.value and (cause := _why_waiting(queue, depth, roll)):
        text = f"{queue} has {_number(ready)} ready, {cause[0]}."
        findings.append(Finding("warning", "queues", text, cause[1]))
    if ready.value and queue in roll.served():
        layout = yield from address.layout()
        finding = partial(due.unhandled_kinds, layout=layout, queue=queue, live=roll.declarations)
        if kinds := (yield from address.database.read_by_index(finding)):
            listed = ", ".join(sorted(map(repr, kinds)))
            text = f"No live worker of {queue} takes its due messages of kind {listed}."
            remedy = "Deploy a handler for them, or give a renamed task `aliases`."
            findings.append(Finding("warning", "queues", text, remedy))
    if dead.value:
        command = f"rowq count {shlex.quote(queue)} --state dead --by error"
        remedy = f"See why with `{command}`, then requeue or delete."
        findings.append(Finding("note", "queues", f"{queue} has {_number(dead)} dead.", remedy))
    return findings


def unreadable(queue: str, error: object) -> Finding:
    """An attached table may have been dropped or altered."""
    remedy = "Mend the table or, if it is gone for good, delete its row in rowq_queues."
    return Finding("warning", "queues", f"{queue} cannot be read: {error}", remedy)


def of_workflows(database: Database, roll: Roll) -> Flow[list[Finding]]:
    """This reads every child that a workflow waits for."""
    findings, served = [], roll.served()
    for queue, children, workflows, first in (yield from database.read(awaited_queues)):
        if queue not in served:
            others = f" and {workflows - 1:,} more" if workflows > 1 else ""
            text = f"{queue} has no worker, and holds up workflow {first}{others}"
            remedy = "Start `rowq worker` for it, unless people or `receive` take from it."
            findings.append(
                Finding("warning", "workflows", f"{text} with {children:,} ready.", remedy)
            )
    return findings


def of_workers(roll: Roll) -> Iterator[Finding]:
    if lost := [one for one in roll.lost_workers if one.seen_at > roll.now - _LATELY]:
        names = [f"process {one.pid} on {one.host}" for one in lost[:_MOST_NAMED]]
        more = f" and {len(lost) - len(names):,} more" if len(lost) > len(names) else ""
        text = f"These workers went silent without stopping: {', '.join(names)}{more}."
        remedy = "Look in their logs for a kill or a freeze. Their jobs return when the leases end."
        yield Finding("note", "workers", text, remedy)


def of_schedules(roll: Roll) -> Iterator[Finding]:
    for one in roll.schedules:
        text = f"The schedule {one.name} was due at {one.next_at:%Y-%m-%d %H:%M} UTC, and not sent."
        which = "with the database's URL" if one.saved else "that declares it"
        yield Finding("warning", "schedules", text, f"Start a worker {which}.")


def of_streams(roll: Roll) -> Iterator[Finding]:
    holding: list[tuple[StreamInfo | ExportInfo, str]] = [
        (one, f"The stream {one.name} holds {one.held:,} of {one.queue}'s messages")
        for one in roll.streams
        if one.held
    ]
    for export in roll.exports:
        if export.pending:
            rows = _number(Count(export.pending, export.pending >= MOST_PENDING))
            text = f"The export {export.name} keeps {rows} rows of history from being pruned"
            holding.append((export, text))
    for one, text in holding:
        if roll.is_silent(one):
            silence = f"and has been silent for {(roll.now - one.seen_at).total_seconds():,.0f} s"
            release = f"rowq pipeline release {shlex.quote(one.name)}"
            remedy = f"Start it again from its checkpoint, or give it up with `{release}`."
            yield Finding("warning", "streams", f"{text}, {silence}.", remedy)


def of_mirrors(database: Database, roll: Roll) -> Flow[list[Finding]]:
    """This counts every waiting change."""
    findings = []
    for one in (yield from database.read(mirrors.listing)):
        command = f"rowq pipeline mirror {shlex.quote(one.name)}"
        text = f"The mirror of {one.name} has {one.backlog:,} changes to take"
        text += f", the oldest for {one.oldest_age:,.0f} s" if one.oldest_age else ""
        if one.backlog and not (
            one.seen_at and (roll.now - one.seen_at).total_seconds() < roll.patience
        ):
            to = shlex.quote(one.location or "DIR")
            remedy = f"Run `{command} --to {to}`, or remove its triggers with `{command} --drop`."
            findings.append(Finding("warning", "mirrors", f"{text}, and nobody runs it.", remedy))
        elif one.oldest_age is not None and one.oldest_age >= roll.patience:
            remedy = "Give it more executors and --partitions, or a shorter --trigger."
            findings.append(Finding("warning", "mirrors", f"{text}.", remedy))
        else:
            findings.append(Finding("ok", "mirrors", f"{text}."))
    return findings


def _is_for_people(tx: Tx, queue: str) -> Op[bool]:
    settings = (yield from queues.settings_of(tx.dialect, [queue]))[queue]
    return bool(settings.outcomes or settings.stages)


def _why_waiting(queue: str, depth: Depth, roll: Roll) -> tuple[str, str] | None:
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


def _number(count: Count) -> str:
    return f"{count.value:,}{'+' * count.is_capped}"
