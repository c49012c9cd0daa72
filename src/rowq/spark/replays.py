"""What keeps a backfill from losing or doubling rows, and the backfill that replaces them.

A *replay* merges by key or replaces what meets a condition. It is one Spark job and one commit, so
readers never see half of it. It needs no checkpoint, since to run it twice changes nothing.

A row may be replaced only if the replay reads its message. Its `_message` says which that is. For a
row without one, the replay must read every message from which the row could have come. So each
commit notes in the table's log which queue it is from, and how far back in history it reaches.
"""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, functions as F

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.filters import Column, Not
from rowq.model.row import STREAM
from rowq.model.streaming import StreamError
from rowq.model.time import EPOCH
from rowq.pipeline import list_exports, list_streams, read
from rowq.spark import scanning
from rowq.spark.locations import listing, reach
from rowq.spark.options import Options
from rowq.spark.outputs import DeltaOutput
from rowq.spark.scanning import history_scan
from rowq.store import queues
from rowq.store.pipeline import scans
from rowq.store.pipeline.scans import Scan

if TYPE_CHECKING:
    from rowq.spark.delta.frames import Matching
    from rowq.spark.delta.table import Snapshot

_GRACE = timedelta(minutes=1)  # So that "7 days ago" fits a retention of seven days.
_SECONDS_FOR_A_STREAM = 60
_BY_A_STREAM = Column("holder", "=", STREAM)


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
    if began or (options.text("until") is None and _held_batches(broker, options.queue())):
        raise InvalidInput(
            f"A stream has taken messages of this window, so {output.folder} could get their rows "
            f"twice. End the backfill with --until {began or datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            ", or replace those rows with --replace-where."
        )


def note_origin(broker: Broker, options: Options, output: DeltaOutput, from_history: bool) -> None:
    from rowq.spark.delta.table import Origin

    oldest, checkpoint = None, None if output.replace_where else reach(output.checkpoint)
    if from_history and checkpoint and listing(checkpoint, "offsets"):
        # It goes on with the window that it began with, whatever "2 days ago" means by now.
        oldest = _oldest_kept(broker, options.queue())
    elif from_history:
        oldest = read(broker, scans.first_ending, history_scan(options))
    output.frames.origin = Origin(options.queue(), oldest)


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
        if re.search(r"[<,]id:bigint", dict(rows.dtypes).get("_message", "")):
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
        broker, queue, since = self.broker, self.options.queue(), self.options.criteria()["since"]
        assert isinstance(since, datetime)
        since = max(since, _whole_from(broker, queue))
        feeders = table.feeders(matching.files, since)
        # A second stream may read a queue of the same name in another database.
        streams = {stream for stream, _ in feeders if stream}
        if len(streams) > 1 or any(one.queue != queue for _, one in feeders):
            return (
                "another queue, stream or program may have written them, or other rows that a "
                "compaction has put in their files. If they are not all this queue's, narrow "
                "--replace-where"
            )
        backfilled = min(filter(None, (one.oldest for _, one in feeders)), default=None)
        if backfilled and backfilled < (_oldest_kept(broker, queue) or datetime.now(UTC)):
            return "history has lost messages that a backfill added. Pass a later --since"
        if backfilled and backfilled < since:
            return (
                "a backfill or a replay may have added older messages. Pass --since "
                f"{backfilled.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ} or an earlier time"
            )
        if any(one.dead_letter == queue for one in read(broker, queues.all_settings).values()):
            return "they may be of dead letters, which end in their own queues. Keep those rows"
        if self.left_out:
            return "some messages do not fit the schema. Widen --schema"
        taken, chosen = self.unfiltered.narrowed(_BY_A_STREAM), history_scan(self.options).test
        written = self.unfiltered if backfilled else taken
        if read(broker, scans.extent, written.narrowed(chosen and Not(chosen)), 1):
            return "the replay passes over some messages. Leave out its filters"
        # A stream acks each batch after its commit, so only one commit comes before the first ack.
        acked = read(broker, scans.first_ending, taken)
        consumers = {stream for stream, one in feeders if stream and not one.oldest}
        early = [at for at in table.commit_times(consumers) if since <= at <= (acked or at)]
        if len(early) > bool(acked):
            return "history has lost messages that the stream wrote. Pass a later --since"
        if (older := table.files_before(since)) is None:
            return "what the table had at --since has been vacuumed. Pass a later --since"
        if matching.among(older):
            return (
                "the table had such rows before --since, or before history begins. Pass an "
                "earlier --since, or narrow --replace-where to newer rows"
            )
        return None

    def _await_acks(self) -> None:
        """A held batch may be in the table and not yet in history, so its rows would be lost."""
        broker, queue = self.broker, self.options.queue()
        held, deadline = _held_batches(broker, queue), time.monotonic() + _SECONDS_FOR_A_STREAM
        while held := held & _held_batches(broker, queue):
            if time.monotonic() > deadline:
                raise StreamError(
                    f"The stream {min(held)[0]!r} holds messages that history lacks, so nothing "
                    "was replaced. Let it finish that batch, as --once does, and run this again."
                )
            time.sleep(0.5)


def _held_batches(broker: Broker, queue: str) -> set[tuple[str, int]]:
    found = list_streams(broker)
    return {(one.name, one.batch) for one in found if one.queue == queue and one.held}


def _oldest_kept(broker: Broker, queue: str) -> datetime | None:
    return read(broker, scans.first_ending, scanning.select(queue, ["done"], {}, history=True))
