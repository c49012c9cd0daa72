"""What `load` asks of the database: which files it has sent, and to send more of them."""

from collections.abc import Sequence

from rowq.client.broker import Broker
from rowq.pipeline.outages import read, write
from rowq.store.pipeline import loads, staging
from rowq.store.pipeline.loads import (
    FileKey as FileKey,
    StagedFile as StagedFile,
    Version as Version,
)


def versions(broker: Broker, keys: Sequence[FileKey]) -> dict[FileKey, Version]:
    return read(broker, lambda tx: loads.versions(tx, keys))


def files_of(broker: Broker, queue: str, delta_table: str) -> set[FileKey]:
    return read(broker, lambda tx: loads.files_of(tx, queue, delta_table))


def publish(
    broker: Broker,
    batch: staging.StagedBatch,
    queue: str,
    files: Sequence[StagedFile],
    forgotten: Sequence[FileKey],
    again: bool,
) -> int:
    while write(broker, staging.sweep):
        pass
    return write(broker, lambda tx: loads.publish(tx, batch, queue, files, forgotten, again))
