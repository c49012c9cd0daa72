"""What keeps a backfill from losing or doubling rows, and the backfill that replaces them.

A *replay* merges by key or replaces what meets a condition. It is one Spark job and one commit, so
readers never see half of it. It needs no checkpoint, since to run it twice changes nothing.

A row may be replaced only if the replay reads its message. Its `_message` says which that is. For a
row without one, the replay must read every message from which the row could have come. So each
commit notes its `Origin` in the table's log, which says how many messages it had and where history
keeps them. The replay counts them there, and so notices a loss whatever has caused it.
"""

import json
import re
import time
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, functions as F
from pyspark.sql.types import StructType

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.filters import Column, Not
from rowq.model.row import STREAM
from rowq.model.streaming import StreamError
from rowq.model.time import EPOCH
from rowq.pipeline import list_exports, read
from rowq.spark import scanning
from rowq.spark.locations import exists, log_entries, reach
from rowq.spark.options import Options
from rowq.spark.outputs import DeltaOutput
from rowq.spark.scanning import history_scan
from rowq.store.pipeline import scans, streams
from rowq.store.pipeline.scans import Scan

if TYPE_CHECKING:
    from rowq.spark.delta.frames import Matching
    from rowq.spark.delta.table import Backfilled, Origin, Snapshot

_GRACE = timedelta(minutes=1)  # So that "7 days ago" fits a retention of seven days.
_SECONDS_FOR_A_STREAM = 60
_BY_A_STREAM = Column("holder", "=", STREAM)
_PASSES_OVER = "the replay passes over some messages. Leave out its filters"


def check_window(broker: Broker, options: Options) -> None:
    """Refuse a window of which history may have lost the beginning."""
    since, queue = options.criteria().get("since"), options.queue()
    if not broker.queue(queue).settings().history:
        raise InvalidInput(f"The queue {queue} keeps no history, so there is none to read.")
    if isinstance(since, datetime) and since < (oldest := _whole_from(broker, queue)) - _GRACE:
        raise InvalidInput(
            f"The history of {queue} is whole only from {oldest:%Y-%m-%dT%H:%M:%SZ}: what was done "
            "earlier may have been pruned. Pass that time or a later one as --since."
        )


def _whole_from(broker: Broker, queue: str) -> datetime:
    """The oldest rows of history go first, by retention or when an export has taken them."""
    now, retention = datetime.now(UTC), broker.queue(queue).settings().retention
    if list_exports(broker, most=1):
        return _oldest_kept(broker, queue) or now
    if retention is None:
        return EPOCH
    return min(_oldest_kept(broker, queue) or now, now - timedelta(seconds=retention))


def check_overlap(broker: Broker, options: Options, output: DeltaOutput) -> None:
    """Refuse to append what a stream may have written to the same table."""
    if not output.frames.has_others_rows():
        return
    taken = history_scan(options).narrowed(_BY_A_STREAM)
    began = read(broker, scans.first_ending, taken)
    if began or (options.text("until") is None and _held_claims(broker, options.queue())):
        raise InvalidInput(
            f"A stream has taken messages of this window, so {output.folder} could get their rows "
            f"twice. End the backfill with --until {began or datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            ", or replace those rows with --replace-where."
        )


def note_streams_origin(options: Options, output: DeltaOutput, stream: str) -> None:
    from rowq.spark.delta.table import Origin

    queue, target, checkpoint = options.queue(), options.target(), output.checkpoint
    merges = output.merges

    def origin(columns: StructType) -> Origin:
        if merges or _names_messages(columns):
            return Origin(queue)
        with target.connect() as broker:
            claims = tuple(read(broker, streams.claim_times, stream).items())
        return Origin(queue, claims=claims, is_stateful=_may_have_state(checkpoint))

    output.frames.origin = origin


def note_backfills_origin(broker: Broker, options: Options, output: DeltaOutput) -> None:
    from rowq.spark.delta.table import Backfilled, Origin

    queue, target, filters = options.queue(), options.target(), _digest(options)
    if output.merges:  # A merged table takes no --replace-where, so nothing would read a survey.
        output.frames.origin = lambda _: Origin(queue)
        return
    scan = history_scan(options, None if output.replace_where else _window_of(output.checkpoint))

    def survey(broker: Broker) -> tuple[Backfilled, ...]:
        if (since := read(broker, scans.first_ending, scan)) is None:
            return ()
        last = read(broker, scans.extent, scan).stop - 1
        return (Backfilled(since, last, _count(broker, queue, since, last), filters),)

    surveys = [survey(broker)]

    def origin(_: StructType) -> Origin:
        if len(surveys) == 1:  # History may have grown before Spark fixed the end of its read.
            with target.connect() as broker:
                surveys.append(survey(broker))
        return Origin(queue, tuple(dict.fromkeys(chain(*surveys))))

    output.frames.origin = origin


def _window_of(checkpoint: str) -> Mapping[str, str] | None:
    """A backfill goes on with the window that it began with, whatever "2 days ago" means by now."""
    if (place := reach(checkpoint)) and (offsets := log_entries(place, "offsets")):
        with place[0].open_input_stream(offsets[max(offsets)].path) as file:
            return dict(json.loads(file.read().splitlines()[-1])).get("window")
    return None


@dataclass
class Replay:
    broker: Broker
    options: Options
    output: DeltaOutput
    messages: DataFrame  # As they are read, before any query.
    unfiltered: Scan  # All that were done in the window.
    left_out: int  # The messages that do not fit the schema.

    def write(self, rows: DataFrame) -> None:
        output = self.output
        rows = output.shaped(rows)
        output.check(rows.schema)
        if output.replace_where:
            output.frames.replace(rows, output.replace_where, self._refuse_losses)
        else:
            output.frames.write(rows)

    def _refuse_losses(self, table: "Snapshot", matching: "Matching") -> None:
        self._await_acks()
        rows, origin = matching.rows(), F.lit(None).cast("STRUCT<id: BIGINT>")
        if _names_messages(rows.schema):
            origin = F.col("_message")
        origins = rows.select(origin.alias("origin")).select("origin.*")
        names: list[str] = [name for name in ("id", "queue") if name in origins.columns]
        unread = origins.join(self.messages.select(names), names, "left_anti")
        lost, total, first = unread.agg(F.count("id"), F.count("*"), F.min("id")).collect()[0]
        if lost:
            raise InvalidInput(
                f"This replay does not read message {first}, so its row would be lost, and there "
                f"are {lost:,} such rows. Pass an earlier --since or fewer filters, or narrow "
                "--replace-where, as with _message.tenant, _message.queue or _message.id."
            )
        if total and (doubt := self._doubt(table, matching)):
            raise InvalidInput(
                f"Rows that would be replaced have no _message, and could be lost: {doubt}. Or "
                "backfill a new folder, with a query that selects _message."
            )

    def _doubt(self, table: "Snapshot", matching: "Matching") -> str | None:
        """Why the table's rows might come from messages that the replay does not read."""
        since = self.options.criteria()["since"]
        assert isinstance(since, datetime)
        origins = table.origins(matching.files, since)
        if any(one.queue != self.options.queue() for one in origins):
            return (
                "another queue or program may have written them, or other rows that a compaction "
                "has put in their files. If they are not all this queue's, narrow --replace-where"
            )
        if any(one.is_stateful for one in origins):
            return "the stream's query keeps state, so they may come from any message. Keep them"
        if self.left_out:
            return "some messages do not fit the schema. Widen --schema"
        if (older := table.files_before(since)) is None:
            return "what the table had at --since has been vacuumed. Pass a later --since"
        if matching.among(older):
            return (
                "the table had such rows before --since. Pass an earlier --since, or narrow "
                "--replace-where to newer rows"
            )
        backfills = {part for one in origins for part in one.backfilled}
        return self._doubt_of_backfills(backfills, since) or self._doubt_of_streams(origins)

    def _doubt_of_backfills(self, backfills: "set[Backfilled]", since: datetime) -> str | None:
        broker, queue = self.broker, self.options.queue()
        for one in backfills:
            if _count(broker, queue, one.since, one.last_history_id) < one.messages:
                return "history has lost messages that a backfill added. Pass a later --since"
        if (oldest := min((one.since for one in backfills), default=since)) < since:
            return (
                "a backfill or a replay may have added older messages. Pass --since "
                f"{oldest.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ} or an earlier time"
            )
        if any(one.filters != _digest(self.options) for one in backfills):
            chosen = history_scan(self.options).test
            if read(broker, scans.extent, self.unfiltered.narrowed(chosen and Not(chosen)), 1):
                return _PASSES_OVER
        return None

    def _doubt_of_streams(self, origins: "list[Origin]") -> str | None:
        written: Counter[int] = Counter()
        for one in origins:
            written.update(dict(one.claims))

        def lacks(scan: Scan) -> int:
            kept = read(self.broker, scans.claim_times, scan.narrowed(_BY_A_STREAM))
            return (written - kept).total()

        if not written or not lacks(history_scan(self.options)):
            return None
        if not (lost := lacks(self.unfiltered)):
            return _PASSES_OVER
        return (
            f"since --since, history lacks {lost:,} of the messages that a stream wrote. They were "
            "pruned, deleted or requeued, or were dead letters. Narrow --replace-where"
        )

    def _await_acks(self) -> None:
        """A held batch may be in the table and not yet in history, so its rows would be lost."""
        broker, queue = self.broker, self.options.queue()
        held, deadline = _held_claims(broker, queue), time.monotonic() + _SECONDS_FOR_A_STREAM
        while held := held and held & _held_claims(broker, queue):
            if time.monotonic() > deadline:
                raise StreamError(
                    f"A stream of {queue} holds messages that history lacks, so nothing was "
                    "replaced. Let it finish that batch, as --once does, and run this again."
                )
            time.sleep(0.5)


def _may_have_state(checkpoint: str) -> bool:
    place = reach(checkpoint)
    return place is None or exists(place, "state")


def _names_messages(columns: StructType) -> bool:
    kinds = [one.dataType.simpleString() for one in columns if one.name == "_message"]
    return any(re.search(r"[<,]id:bigint", kind) for kind in kinds)


def _held_claims(broker: Broker, queue: str) -> set[int]:
    """With those of a batch that Spark has committed, and whose acks are not all through."""
    return set(read(broker, scans.claim_times, Scan(False, queue, _BY_A_STREAM)))


def _done(queue: str, since: datetime | None = None) -> Scan:
    return scanning.select(queue, ["done"], {"since": since} if since else {}, history=True)


def _oldest_kept(broker: Broker, queue: str) -> datetime | None:
    return read(broker, scans.first_ending, _done(queue))


def _count(broker: Broker, queue: str, since: datetime, last_history_id: int) -> int:
    scan = _done(queue, since).narrowed(Column("history_id", "<=", last_history_id))
    return read(broker, scans.lag, scan).backlog


def _digest(options: Options) -> int:
    return zlib.crc32(repr(options.test).encode())
