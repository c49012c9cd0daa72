"""What keeps a backfill from losing or doubling rows, and the backfill that replaces them.

A *replay* merges by key or replaces what meets a condition. It is one Spark job and one commit, so
readers never see half of it. It needs no checkpoint, since to run it twice changes nothing.
"""

import time
from datetime import UTC, datetime, timedelta

from pyspark.sql import DataFrame

from rowq.client.broker import Broker
from rowq.model.errors import InvalidInput
from rowq.model.filters import Column
from rowq.model.row import STREAM
from rowq.model.streaming import StreamError
from rowq.pipeline import list_exports, list_streams, read
from rowq.spark import scanning
from rowq.spark.options import Options
from rowq.spark.outputs import DeltaOutput
from rowq.spark.scanning import history_scan
from rowq.store.pipeline import scans
from rowq.store.pipeline.scans import Scan

_GRACE = timedelta(minutes=1)  # So that "7 days ago" fits a retention of seven days.
_SECONDS_FOR_A_STREAM = 60


def check_window(broker: Broker, options: Options) -> None:
    """Refuse a window of which history may have lost the beginning."""
    since, queue, now = options.criteria().get("since"), options.queue(), datetime.now(UTC)
    settings = broker.queue(queue).settings()
    if not settings.history:
        raise InvalidInput(f"The queue {queue} keeps no history, so there is none to read.")
    if not isinstance(since, datetime):
        return
    # The oldest rows go first, by retention or when an export has taken them.
    oldest = _first_done(broker, scanning.select(queue, ["done"], {}, history=True)) or now
    if not list_exports(broker, most=1):
        if settings.retention is None:
            return
        oldest = min(oldest, now - timedelta(seconds=settings.retention))
    if since < oldest - _GRACE:
        raise InvalidInput(
            f"The history of {queue} is whole only from {oldest:%Y-%m-%dT%H:%M:%SZ}: what was done "
            "earlier may have been pruned. Pass that time or a later one as --since."
        )


def check_overlap(broker: Broker, options: Options, output: DeltaOutput) -> None:
    """Refuse to append what a stream may have written to the same table."""
    if not output.frames.has_others_rows():
        return
    taken = history_scan(options).narrowed(Column("holder", "=", STREAM))
    began = _first_done(broker, taken)
    if began or (options.text("until") is None and _held_batches(broker, options.queue())):
        raise InvalidInput(
            f"A stream has taken messages of this window, so {output.folder} could get their rows "
            f"twice. End the backfill with --until {began or datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            ", or replace those rows with --replace-where."
        )


def replay(broker: Broker, options: Options, rows: DataFrame, output: DeltaOutput) -> None:
    queue, since = options.queue(), options.criteria().get("since")

    def await_acks() -> None:
        """A held batch may be in the table and not yet in history, so its rows would be lost."""
        held, deadline = _held_batches(broker, queue), time.monotonic() + _SECONDS_FOR_A_STREAM
        while held := held & _held_batches(broker, queue):
            if time.monotonic() > deadline:
                raise StreamError(
                    f"The stream {min(held)[0]!r} holds messages that history lacks, so nothing "
                    "was replaced. Let it finish that batch, as --once does, and run this again."
                )
            time.sleep(0.5)

    rows = output.shaped(rows)
    output.check(rows.schema)
    if output.replace_where:
        assert isinstance(since, datetime)
        chosen = {name: one for name in ("queue", "kind", "tenant") if (one := options.text(name))}
        output.frames.replace(rows, output.replace_where, since, chosen, await_acks)
    else:
        output.frames.write(rows)


def _held_batches(broker: Broker, queue: str) -> set[tuple[str, int]]:
    found = list_streams(broker)
    return {(one.name, one.batch) for one in found if one.queue == queue and one.held}


def _first_done(broker: Broker, scan: Scan) -> datetime | None:
    now, age = datetime.now(UTC), read(broker, scans.lag, scan).oldest_age
    return None if age is None else now - timedelta(seconds=age)
